"""Each command's seconds and peak memory on a usual input and on ten times that: `scale.py [WORD]`."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir
from datetime import UTC, datetime
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import msgspec
from common import DATA, print_table

from framewatch.infra.broker import EmbeddedBroker
from framewatch.models.images import encode_jpeg
from framewatch.models.incidents import Alert
from framewatch.models.sources import Source
from framewatch.streams.sender import Sender
from framewatch.streams.settings import Settings
from framewatch.streams.wire import DeadLetter, Outgoing, alert_record
from framewatch.training.datasets import read_dataset, write_dataset

BACKGROUNDS = DATA / "fod" / "backgrounds" / "road"
# A child's resource usage would start from our own peak.
WITH_PEAK = """
import atexit
atexit.register(lambda: open("peak", "w").write(open("/proc/self/status").read()))
import framewatch.cli.__main__
"""
COMMANDS = [
    ("300 frames", "camera scan clip.avi --json --report scan.html"),
    ("300 frames", "camera evaluate clip.avi --how-past 5 --injections 1 --lasting 0"),
    ("300 frames", "send clip.avi --camera bus"),
    ("1,000 images", "send images --dataset shots"),
    ("100 images", "fod detect labelled/images --json"),
    ("100 images", "fod evaluate labelled"),
    ("10 images", "fod explain few/images"),
    ("100 images", "fod convert labelled -o converted --format yolo --split val"),
    ("100 images", "fod masks labelled --split val --method otsu"),
    (
        "100 scenes",
        f"fod synthesize labelled --split val --masks masks --backgrounds {BACKGROUNDS} --randomised {{100}}",
    ),
    ("100 images", "train fod labelled --split val --masks masks --steps 5 --min-score 0.5"),
    ("300 frames", "train camera clip.avi --steps 20"),
    ("10,000 images", "drift baseline many -o large.baseline --extractor mobilenet"),
    ("1,000 images", "drift compare large.baseline images --report report.html"),
    ("10 images", "drift degrade few"),
    ("1,512 poses", "drift poses --runway 59.6,17.9,10,30 --count {1512}"),
    ("50 images", "drift simulate --site city --condition dusk --train 0 --val {50}"),
    ("2,000 alerts", "alerts --no-follow --json"),
    ("2,000 letters", "dead-letters --json"),
]


def prepare(times: int, settings: Settings) -> None:
    video = cv2.VideoWriter("clip.avi", cv2.VideoWriter.fourcc(*"MJPG"), 25, (640, 360))
    Path("images").mkdir()
    shots = islice(cycle(Source(DATA / "video" / "train" / "udacity_highway_day.mp4")), 1000 * times)
    for index, shot in enumerate(shots):
        if index < 300 * times:
            video.write(shot.picture)
        Path(f"images/{index}.jpg").write_bytes(encode_jpeg(shot.picture))
    video.release()
    for copy in range(10):
        Path(f"many/{copy}").mkdir(parents=True)
        for file in Path("images").iterdir():
            Path(f"many/{copy}/{file.name}").hardlink_to(file)
    labelled = read_dataset(DATA / "fod" / "foda_voc", "train")
    for name, count in (("labelled", 100 * times), ("few", 10 * times)):
        chosen = labelled[:: len(labelled) // count][:count]
        write_dataset(
            Path(name), "coco", "val", ((each.path.name, each.path.read_bytes(), each.objects, []) for each in chosen)
        )
    with Sender(settings) as sender:
        for index in range(2000 * times):
            alert = Alert(
                id=str(index),
                incident="i",
                monitor="camera",
                source="bus",
                kind="black",
                state="opened",
                time=datetime.now(UTC),
                seq=index,
            )
            sender.send(alert_record(f"{settings.topic_prefix}.alerts", alert))
            letter = msgspec.json.encode(DeadLetter("camera", "the image is empty", "bus", index, "frames", 0, index))
            sender.send(Outgoing(f"{settings.topic_prefix}.dead-letters", b"bus", letter))


def measure(command: str, times: int, settings: Settings) -> str:
    """A number in braces grows with the input."""
    words = [str(times * int(word[1:-1])) if word.startswith("{") else word for word in command.split()]
    env = os.environ | {
        "FRAMEWATCH_BROKER": str(settings.broker),
        "FRAMEWATCH_TOPIC_PREFIX": settings.topic_prefix,
        "FRAMEWATCH_THREADS": "1",
    }
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", WITH_PEAK, *words], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    seconds, kilobytes = time.perf_counter() - started, int(Path("peak").read_text().partition("VmHWM:")[2].split()[0])
    if done.returncode:
        sys.exit(f"{command}: {done.stderr}")
    return f"{seconds:.1f} s, {kilobytes * 1024 / 1e6:.0f} MB"


def rows(folder: Path, broker: str, word: str) -> Iterator[list[str]]:
    sizes = {times: Settings(broker=broker, topic_prefix=f"times-{times}", partitions=2) for times in (1, 10)}
    for times, settings in sizes.items():
        (folder / str(times)).mkdir()
        with chdir(folder / str(times)):
            prepare(times, settings)
    for usual, command in (each for each in COMMANDS if word in each[1]):
        row = [f"`{' '.join(command.split()[:2])}`", usual]
        for times, settings in sizes.items():
            with chdir(folder / str(times)):
                row.append(measure(command, times, settings))
        yield row


if __name__ == "__main__":
    with TemporaryDirectory() as scratch, EmbeddedBroker(Path(scratch, "kafka")) as kafka:
        print_table(
            ["Command", "Usual input", "Usual", "Ten times"], rows(Path(scratch), kafka.address, "".join(sys.argv[1:]))
        )
