"""Timing contestants in turns, on one core, and what is recorded of it."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import cycle, islice
from pathlib import Path
from statistics import median

from common import DATA

from framewatch.models.images import encode_jpeg, resize
from framewatch.models.runtime import Compute
from framewatch.models.sources import Source

ONE_CORE = Compute("cpu", 1)
CORES = sorted(os.sched_getaffinity(0))
"""Whatever is measured runs on the last. The broker and the sender get the first."""
ROOT = Path(__file__).parents[2]
FRAMEWATCH = [sys.executable, "-m", "framewatch.cli"]
MOTORWAY = DATA / "video" / "val" / "motorway_sunny.mp4"
SMALL, FULL_HD = (640, 320), (1920, 1080)

Timed = Callable[[], float]
"""Does its work, and gives the milliseconds an item."""


@dataclass
class Results:
    scratch: Path
    targets: list[list[str]] = field(default_factory=list)
    tables: dict[str, list[list[str]]] = field(default_factory=dict)
    """By name, with their headings."""
    costs: dict[str, float] = field(default_factory=dict)
    """For the sizing page."""
    missed: bool = False

    def target(self, work: str, ours: str, opponent: str, ratio: float, least: float = 0, most: float = 0) -> None:
        met = ratio <= most if most else ratio >= least
        result = f"{ratio:.0f}x" if ratio >= 30 else f"{ratio:.3g}x"
        self.outcome(work, ours, opponent, result, f"at most {most:.3g}x" if most else f"{least:.3g}x", met)

    def outcome(self, work: str, ours: str, opponent: str, result: str, wanted: str, met: bool) -> None:
        self.missed |= not met
        self.targets.append([work, ours, opponent, result if met else f"**{result}, missed**", wanted])
        print(*self.targets[-1], sep=" | ", file=sys.stderr, flush=True)

    def table(self, name: str, title: str, columns: Mapping[str, Mapping[str, float]]) -> None:
        rows = dict.fromkeys(row for column in columns.values() for row in column)
        cells = ([row, *(digits(each[row]) if row in each else "-" for each in columns.values())] for row in rows)
        self.tables[name] = [[title, *columns], *cells]


def digits(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def ms(value: float) -> str:
    return f"{digits(value)} ms"


def timed(work: Callable[[], object], count: int = 1) -> Timed:
    def run() -> float:
        started = time.perf_counter()
        work()
        return 1000 * (time.perf_counter() - started) / count

    return run


def each_of(work: Callable[..., object], items: Iterable[object]) -> Timed:
    listed = list(items)
    return timed(lambda: [work(item) and None for item in listed], len(listed))


def race(contestants: Mapping[str, Timed], rounds: int = 3) -> dict[str, float]:
    """Medians. They take turns, so that a slow minute of the machine slows them all."""
    times = [[run() for run in contestants.values()] for _ in range(rounds)]
    return dict(zip(contestants, map(median, zip(*times, strict=True)), strict=True))


def run(*command: object, cwd: Path | None = None, **settings: str) -> str:
    env = {
        f"FRAMEWATCH_{name.upper()}": value for name, value in ({"threads": "1", "device": "cpu"} | settings).items()
    }
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd, env=os.environ | env)
    if done.returncode:
        sys.exit(f"{command}: {done.stderr}")
    return done.stdout


def command_line(count: int, *arguments: object, **settings: str) -> Timed:
    """Start-up included."""
    return timed(lambda: run(*FRAMEWATCH, *arguments, **settings), count)


def opponent(script: str, *arguments: object, cwd: Path | None = None) -> str:
    """The last word that it prints."""
    python = ROOT / ".venv" / "opponents" / "bin" / "python"
    return run(python, ROOT / "benchmarks" / "opponents" / f"{script}.py", *arguments, cwd=cwd).split()[-1]


@cache
def footage(size_wh: tuple[int, int], count: int = 1000) -> list[bytes]:
    return [encode_jpeg(resize(shot.picture, size_wh)) for shot in islice(cycle(Source(MOTORWAY)), count)]


def as_folder(folder: Path, images: Iterable[bytes]) -> Path:
    folder.mkdir()
    for index, image in enumerate(images):
        (folder / f"{index}.jpg").write_bytes(image)
    return folder
