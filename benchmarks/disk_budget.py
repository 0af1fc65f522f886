"""The peak disk usage of the embedded broker under ten 1080p cameras at 30 fps, against its budget.

python benchmarks/disk_budget.py [--budget-gib 4] [--frame-kb 600] [--seconds 60]
"""

import argparse
import os
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from common import print_table

from framewatch.infra.disk_report import build_disk_report
from framewatch.infra.stack import Stack
from framewatch.streams.clients import admin_client, open_consumer, partitions_of, poll, read_from
from framewatch.streams.disk_budget import GIB, DiskBudget
from framewatch.streams.sender import Sender
from framewatch.streams.settings import Settings
from framewatch.streams.topics import Topics
from framewatch.streams.wire import Outgoing

CAMERA_COUNT = 10
FPS = 30
SAMPLE_INTERVAL_SECONDS = 0.1
READ_INTERVAL_SECONDS = 0.2


def measure_directory(directory: Path) -> int:
    """Return the allocated bytes. The status of `du` is ignored, because files are deleted while it runs."""
    output = subprocess.run(["du", "-sk", directory], capture_output=True, text=True).stdout
    return 1024 * int(output.split()[0])


def measure_peak(directory: Path, stop_requested: threading.Event) -> int:
    peak_bytes = 0
    while not stop_requested.wait(SAMPLE_INTERVAL_SECONDS):
        peak_bytes = max(peak_bytes, measure_directory(directory))
    return peak_bytes


def read_oldest_frames(settings: Settings, stop_requested: threading.Event) -> None:
    """Imitate a worker that is far behind: it fetches from the segments that are being deleted."""
    with closing(open_consumer(settings)) as consumer:
        consumer.assign(partitions_of(consumer, Topics(settings.topic_prefix).frames))
        while not stop_requested.wait(READ_INTERVAL_SECONDS):
            poll(consumer, READ_INTERVAL_SECONDS)


def send_frames(stack: Stack, frame_bytes: int, seconds: float) -> float:
    """Return the rate in bytes per second that the broker has acknowledged."""
    topic = Topics(stack.settings.topic_prefix).frames
    payload = os.urandom(frame_bytes)
    tick_count = 0
    with Sender(stack.settings) as sender:
        started_at = time.monotonic()
        while time.monotonic() - started_at < seconds:
            time.sleep(max(0, started_at + tick_count / FPS - time.monotonic()))
            for camera in range(CAMERA_COUNT):
                sender.send(Outgoing(topic, f"camera-{camera}".encode(), payload))
            stack.supervise(restart=False)
            tick_count += 1
    return tick_count * CAMERA_COUNT * frame_bytes / (time.monotonic() - started_at)


def measure_retention(settings: Settings, free_bytes: int) -> tuple[float, float]:
    """Return the minutes of frames that `doctor` reports, and the mean age of the partitions' oldest frames."""
    with admin_client(settings) as admin:
        report = build_disk_report(admin, settings, DiskBudget.from_settings(settings), free_bytes)
    ages = []
    with closing(open_consumer(settings)) as consumer:
        for partition in partitions_of(consumer, Topics(settings.topic_prefix).frames):
            if oldest := next(read_from(consumer, partition, 0), None):
                ages.append(time.time() - oldest.timestamp)
    return (report.frame_seconds or 0) / 60, sum(ages) / len(ages) / 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget-gib", type=float, default=4)
    parser.add_argument("--frame-kb", type=int, default=600)
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    stop_requested = threading.Event()
    with (
        TemporaryDirectory() as directory,
        Stack(Settings(broker=None, data_dir=Path(directory), disk_budget_gib=arguments.budget_gib), []) as stack,
        ThreadPoolExecutor() as pool,
    ):
        peak = pool.submit(measure_peak, Path(directory), stop_requested)
        reader = pool.submit(read_oldest_frames, stack.settings, stop_requested)
        try:
            rate = send_frames(stack, 1000 * arguments.frame_kb, arguments.seconds)
            minutes = measure_retention(stack.settings, shutil.disk_usage(directory).free)
        finally:
            stop_requested.set()
        reader.result()
        values = [arguments.budget_gib, rate / 1e6, rate * arguments.seconds / GIB, peak.result() / GIB, *minutes]
    columns = ["Budget, GiB", "MB/s", "Written, GiB", "Peak, GiB", "Minutes by `doctor`", "Minutes kept"]
    print_table(columns, [[f"{value:.2f}" for value in values]])


if __name__ == "__main__":
    main()
