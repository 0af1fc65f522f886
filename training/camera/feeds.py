"""Test feeds made from clips: untouched, with single frames injected, or with a lasting fault."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ...models.images import decode, encode_jpeg, resize
from ...models.sources import Source, list_clips, readable
from ..simulator.faults import FAULTS, add_sensor_noise

NORMAL = "normal"
INJECTED = ("black", "white", "solid_colour", "past")
LASTING = ("frozen", "loop", "blurred", "covered", "dazzled")
CLEAN_SHARE, CLEAN_FRAMES = 0.1, 30
INJECTED_SHARE = 0.05
PAST_DIFFERENCE = 3
FAULT_SECONDS, LOOP_SECONDS = 5, 2.5
JPEG_QUALITY = 85
MAX_FRAMES, MAX_WIDTH = 5000, 640


class Footage:
    """A clip, up to 5,000 frames and 640 px wide. Its pixels are in memory only until `release`."""

    def __init__(self, path: Path, fps: float | None) -> None:
        self.name, self._source = path.name, Source(path, fps)
        self.seconds, thumbnails = [], []
        for seconds, pixels in self._read():
            self.seconds.append(seconds)
            thumbnails.append(resize(decode(pixels, grey=True).pixels, (64, 64)))
        self.thumbnails = np.array(thumbnails)
        self.fps = (len(self) - 1) / self.seconds[-1] if self.seconds[-1] else 1
        self.clean_frames = max(CLEAN_FRAMES, round(CLEAN_SHARE * len(self)))

    def __len__(self) -> int:
        return len(self.seconds)

    @cached_property
    def frames(self) -> list[np.ndarray]:
        return [pixels for _, pixels in self._read()]

    def release(self) -> None:
        self.__dict__.pop("frames", None)

    def _read(self) -> Iterator[tuple[float, np.ndarray]]:
        for shot, (pixels, (width, height)) in readable(islice(self._source, MAX_FRAMES), decode, self.name):
            yield (
                shot.seconds,
                resize(pixels, (MAX_WIDTH, height * MAX_WIDTH // width)) if width > MAX_WIDTH else pixels,
            )

    def difference(self, first: int, second: int) -> float:
        return cv2.mean(cv2.absdiff(self.thumbnails[first], self.thumbnails[second]))[0]

    def around(self, start: int) -> range:
        """Six seconds or a clean start before `start`, the length of a fault, and two seconds more."""
        first = max(0, start - max(CLEAN_FRAMES, round(6 * self.fps)))
        return range(first, min(len(self), start + round((FAULT_SECONDS + 2) * self.fps)))

    def replayable(self, how_past: int) -> list[int]:
        """The scored places where the frame from `how_past` before would be visibly wrong."""
        places = range(max(self.clean_frames, how_past), len(self))
        return [place for place in places if self.difference(place, place - how_past) >= PAST_DIFFERENCE]


def read_footage(paths: Sequence[Path], fps: float | None) -> list[Footage]:
    return [Footage(path, fps) for path in list_clips(paths)]


class Sent(NamedTuple):
    image: bytes
    seconds: float
    truth: str | None
    """`None` for the clean start, which calibrates and is not scored."""


def untouched(footage: Footage) -> Iterator[Sent]:
    """The clip as `framewatch send` delivers it, with no noise added."""
    for place, pixels in enumerate(footage.frames):
        yield Sent(encode_jpeg(pixels), footage.seconds[place], NORMAL if place >= footage.clean_frames else None)


def plan_injections(footage: Footage, how_past: int, rng: np.random.Generator) -> dict[int, str]:
    """5% of the frames after the clean start are replaced, in equal shares."""
    scored = np.arange(footage.clean_frames, len(footage))
    counts = rng.multinomial(rng.binomial(len(scored), INJECTED_SHARE), [1 / len(INJECTED)] * len(INJECTED))
    plan = dict.fromkeys(rng.permutation(footage.replayable(how_past))[: counts[-1]].tolist(), "past")
    free = rng.permutation([place for place in scored if place not in plan]).tolist()
    plan |= dict(zip(free, np.repeat(INJECTED[:-1], counts[:-1]).tolist(), strict=False))
    return plan


def injected(footage: Footage, plan: dict[int, str], how_past: int, rng: np.random.Generator) -> Iterator[Sent]:
    for place, pixels in enumerate(footage.frames):
        if kind := plan.get(place):
            pixels = footage.frames[place - how_past] if kind == "past" else FAULTS[kind](pixels, rng)
        yield transmit(pixels, footage.seconds[place], kind or (NORMAL if place >= footage.clean_frames else None), rng)


def with_fault(footage: Footage, kind: str, start: int, seed: int) -> Iterator[Sent]:
    rng, length = np.random.default_rng(seed), round(FAULT_SECONDS * footage.fps)
    loop = max(5, round(LOOP_SECONDS * footage.fps))
    for place in footage.around(start):
        pixels, faulty = footage.frames[place], start <= place < start + length
        if faulty and kind in ("frozen", "loop"):
            pixels = footage.frames[start - 1 if kind == "frozen" else start - loop + (place - start) % loop]
        elif faulty:
            pixels = FAULTS[kind](pixels, np.random.default_rng(seed))
        yield transmit(pixels, footage.seconds[place], kind if faulty else NORMAL if place >= start else None, rng)


def fault_starts(footage: Footage) -> list[int]:
    """The places where the camera is moving and five seconds of the clip remain."""
    fps = footage.fps
    step, first = max(1, round(fps / 2)), max(CLEAN_FRAMES, round(2 * LOOP_SECONDS * fps))

    def moving(place: int) -> bool:
        """Most of the picture's strongest edges have shifted in half a second."""
        now = footage.thumbnails[place]
        edges = np.abs(cv2.Laplacian(now, cv2.CV_16S))
        return np.median(cv2.absdiff(now, footage.thumbnails[place - step])[edges >= np.quantile(edges, 0.75)]) >= 5

    places = range(first, len(footage) - round(FAULT_SECONDS * fps))
    return [place for place in places if moving(place - 1) and moving(place - 1 - 3 * step)]


def transmit(pixels: np.ndarray, seconds: float, truth: str | None, rng: np.random.Generator) -> Sent:
    """Every frame gets fresh noise and its own encoding, so that hashes cannot help."""
    return Sent(encode_jpeg(add_sensor_noise(pixels, rng), JPEG_QUALITY), seconds, truth)
