"""A camera worker's memory under load: `load.py [MINUTES]`. Exits with 1 over 600 MB, or if the memory still grows.

First 2 GB of 1080p frames wait for it. Then 1,000 cameras send at 2 fps of capture time, as fast as it keeps up.
"""

import subprocess
import sys
import time
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from common import DATA, print_table

from framewatch.infra import processes
from framewatch.infra.broker import EmbeddedBroker
from framewatch.models.images import encode_jpeg, resize
from framewatch.models.sources import Source
from framewatch.streams.clients import admin_client
from framewatch.streams.progress import lag
from framewatch.streams.sender import Sender
from framewatch.streams.settings import Settings
from framewatch.streams.topics import Topics
from framewatch.streams.wire import Outgoing, frame_headers

CAMERAS, FPS, BACKLOG_BYTES = 1000, 2, 2 * 10**9
MOST_MEGABYTES, MOST_GROWTH = 600, 0.03
WAITING_FRAMES = 30_000


def clip(size_wh: tuple[int, int], frames: int) -> list[bytes]:
    shots = islice(Source(DATA / "video" / "train" / "udacity_highway_day.mp4"), frames)
    return [encode_jpeg(resize(shot.picture, size_wh)) for shot in shots]


class Run:
    def __init__(self, broker: str, prefix: str) -> None:
        self.settings, self.sent = Settings(broker=broker, topic_prefix=prefix), 0
        self.samples: list[tuple[float, int, float]] = []

    def send(self, images: list[bytes], cameras: int, seq: int, sender: Sender) -> None:
        headers, topic = (
            frame_headers("s", seq, 1.8e9 + seq / FPS, pavement=False),
            Topics(self.settings.topic_prefix).frames,
        )
        for camera in range(cameras):
            sender.send(Outgoing(topic, b"camera-%d" % camera, images[(seq + camera) % len(images)], headers))
        self.sent += cameras

    def start_worker(self) -> subprocess.Popen:
        settings = {"BROKER": self.settings.broker, "TOPIC_PREFIX": self.settings.topic_prefix, "THREADS": "1"}
        # The cameras send only as fast as the worker reads.
        settings["CAMERA__SIGNAL_LOSS_SECONDS"] = "600"
        command = [sys.executable, "-m", "framewatch.cli", "worker", "camera"]
        self.worker = processes.spawn(command, None, {f"FRAMEWATCH_{name}": text for name, text in settings.items()})
        return self.worker

    def wait_until(self, waiting: int) -> None:
        with admin_client(self.settings) as admin:
            while True:
                left = lag(admin, self.settings, "camera")
                self.samples.append(
                    (time.monotonic(), self.sent - left, psutil.Process(self.worker.pid).memory_info().rss / 1e6)
                )
                if left <= waiting:
                    return
                time.sleep(1)

    def summary(self, name: str) -> list[object]:
        status = Path(f"/proc/{self.worker.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
        seconds, done, megabytes = np.transpose(self.samples)
        thirds = [round(part.mean()) for part in np.array_split(megabytes, 3)]
        processes.stop([self.worker])
        return [name, round(done[-1]), round(done[-1] / np.ptp(seconds)), round(peak), *thirds]


def backlog(broker: str) -> list[object]:
    run, images = Run(broker, "backlog"), clip((1920, 1080), 200)
    with Sender(run.settings) as sender:
        for seq in range(BACKLOG_BYTES // (64 * round(np.mean([len(image) for image in images]))) + 1):
            run.send(images, 64, seq, sender)
    run.start_worker()
    run.wait_until(0)
    return run.summary("2 GB backlog, 64 cameras at 1080p")


def soak(broker: str, minutes: float) -> list[object]:
    run, images = Run(broker, "soak"), clip((320, 180), 1200)
    deadline = time.monotonic() + 60 * minutes
    with Sender(run.settings) as sender:
        run.start_worker()
        for seq in count():
            run.send(images, CAMERAS, seq, sender)
            if seq % 5 == 0:
                run.wait_until(WAITING_FRAMES)
                print(f"{run.samples[-1][1]} frames, {run.samples[-1][2]:.0f} MB", file=sys.stderr)
            if time.monotonic() > deadline:
                return run.summary(f"{CAMERAS} cameras for {minutes:g} minutes")
    raise AssertionError


def main(minutes: float) -> bool:
    with TemporaryDirectory() as folder, EmbeddedBroker(Path(folder)) as broker:
        rows = [backlog(broker.address), soak(broker.address, minutes)]
    print_table(["Load", "Frames", "A second", "Peak MB", "Mean MB: first third", "second", "last"], rows)
    return max(row[3] for row in rows) > MOST_MEGABYTES or rows[1][6] > (1 + MOST_GROWTH) * rows[1][5]


if __name__ == "__main__":
    sys.exit(main(float(sys.argv[1]) if sys.argv[1:] else 30))
