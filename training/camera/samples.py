"""Short runs of frames from footage, at random frame rates and with added camera motion."""

import logging
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ...models.camera.predictor import SIDE, pad_to_square
from ...models.errors import InputError
from ...models.images import Picture, decode, resize
from ...models.sources import Source
from ..simulator.street import Street

STORED_SIDE = 160
MAX_CLIP_FRAMES = 20_000
MIN_CLIP_FRAMES = 8

log = logging.getLogger(__name__)


class Clip(NamedTuple):
    frames: np.ndarray
    """Grey, stretched to squares."""
    source_wh: tuple[int, int]


def read_clip(path: Path) -> Clip:
    try:
        clip = _store(shot.picture for shot in islice(Source(path), MAX_CLIP_FRAMES))
    except InputError as error:
        raise InputError(f"clip {path}: {error}") from error
    count = len(clip.frames)
    if count < MIN_CLIP_FRAMES:
        raise InputError(f"{path}: a clip needs {MIN_CLIP_FRAMES} frames or more, got {count}")
    log.info("%s: %d frames%s", path, count, " (the limit)" if count == MAX_CLIP_FRAMES else "")
    return clip


def simulated_clip(seed: int) -> Clip:
    street = Street(seed, speed=4 + 3 * (seed % 4), size_wh=(480, 270))
    return _store(street.render(index / 15, darkness=0.8 * (seed % 3 == 2)) for index in range(200))


def _store(pictures: Iterable[Picture]) -> Clip:
    frames, size = [], (STORED_SIDE, STORED_SIDE)
    source_wh = size
    for picture in pictures:
        pixels, source_wh = decode(picture, grey=True, at_least_wh=size)
        frames.append(resize(pixels, size))
    return Clip(np.array(frames), source_wh)


class _ClipSampler:
    def __init__(self, clips: Sequence[Clip], context: int) -> None:
        self._clips, self._length = clips, context + 1
        weights = np.sqrt([len(clip.frames) for clip in clips])
        self._shares = weights / weights.sum()

    def _draw(self, rng: np.random.Generator) -> Clip:
        """Consecutive frames of one clip, thinned up to nine times."""
        frames, source_wh = self._clips[rng.choice(len(self._clips), p=self._shares)]
        stride = min(int(np.exp(rng.uniform(0, 2.2))), (len(frames) - 1) // (self._length - 1))
        start = rng.integers(len(frames) - stride * (self._length - 1))
        return Clip(frames[start::stride][: self._length], source_wh)


class PaperSampler(_ClipSampler):
    """Sliding windows with the aspect ratio kept, and no augmentation."""

    def __call__(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        frames, source_wh = self._draw(rng)
        views = np.array([pad_to_square(resize(frame, (SIDE, SIDE)), source_wh) for frame in frames])
        return views[:-1], views[-1].astype(np.float32)


class AugmentedSampler(_ClipSampler):
    def __call__(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        frames = self._draw(rng).frames[:: 1 if rng.random() < 0.8 else -1]
        views = np.array([self._view(frame, pose) for frame, pose in zip(frames, self._poses(rng), strict=True)])
        if rng.random() < 0.5:
            views = views[:, :, ::-1]
        if rng.random() < 0.1:
            views = views.transpose(0, 2, 1)
        levels = 255 * (views / 255) ** np.exp(rng.uniform(-0.4, 0.4)) * rng.uniform(0.5, 1.3)
        if rng.random() < 0.15:  # A change of light, which is not motion.
            levels *= np.exp(rng.normal(0, rng.uniform(0, 0.3), (self._length, 1, 1)).cumsum(0))
        levels = (levels + rng.normal(0, rng.uniform(0, 0.6), levels.shape)).round().clip(0, 255)
        return levels[:-1].astype(np.uint8), levels[-1].astype(np.float32)

    def _poses(self, rng: np.random.Generator) -> np.ndarray:
        """Per frame, the crop's centre and size as shares of the picture."""
        size = rng.uniform(0.55, 1, 2)
        start = np.concatenate([0.5 + rng.uniform(-0.5, 0.5, 2) * (1 - size), size])
        if rng.random() < 0.55:
            return np.tile(start, (self._length, 1))
        velocity = np.exp(rng.uniform(-5.5, -3)) * rng.normal(size=3) * [1, 0.3, 1]
        steps = (velocity * (1 + rng.normal(0, 0.1, (self._length, 3))))[:, [0, 1, 2, 2]].cumsum(0)
        return start + steps - steps.mean(0)

    @staticmethod
    def _view(frame: np.ndarray, pose: np.ndarray) -> np.ndarray:
        scale, corner = pose[2:] * STORED_SIDE / (2 * SIDE), (pose[:2] - pose[2:] / 2) * STORED_SIDE
        matrix = np.column_stack([np.diag(scale), corner])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        doubled = cv2.warpAffine(frame, matrix, (2 * SIDE, 2 * SIDE), flags=flags, borderMode=cv2.BORDER_REFLECT)
        return resize(doubled, (SIDE, SIDE))
