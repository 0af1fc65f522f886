"""Graded degradations, to make a study's sets from one labelled set."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from ...models.files import new_folder
from ...models.images import decode, encode_jpeg, resize
from ..datasets import Item, LabelledImage, load, write_dataset
from ..simulator.pavement import smooth_noise

GRADES = (1, 2, 3)
_SIDE = 300
"""Lengths below are pixels of a picture this small, and grow with the picture."""

Degradation = Callable[[np.ndarray, int, np.random.Generator], np.ndarray]


def _scale(pixels: np.ndarray) -> float:
    return min(pixels.shape[:2]) / _SIDE


def _noisy(pixels: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    return cv2.add(pixels, rng.standard_normal(pixels.shape, np.float32) * sigma, dtype=cv2.CV_8U)


def _blur(pixels: np.ndarray, grade: int, _: np.random.Generator) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), (1.2, 2.5, 4.5)[grade - 1] * _scale(pixels))


def _shake(pixels: np.ndarray, grade: int, rng: np.random.Generator) -> np.ndarray:
    reach = max(1, round((3, 7, 12)[grade - 1] * _scale(pixels)))
    kernel, angle = np.zeros((2 * reach + 1,) * 2, np.uint8), rng.uniform(0, np.pi)
    ends = (reach + np.outer([-reach, reach], [np.cos(angle), np.sin(angle)])).round().astype(np.int32)
    cv2.polylines(kernel, [ends], False, 255, 1, cv2.LINE_AA)
    return cv2.filter2D(pixels, -1, kernel / kernel.sum())


def _darkness(pixels: np.ndarray, grade: int, rng: np.random.Generator) -> np.ndarray:
    return _noisy(cv2.convertScaleAbs(pixels, alpha=(0.4, 0.18, 0.08)[grade - 1]), 2.5, rng)


def _fog(pixels: np.ndarray, grade: int, rng: np.random.Generator) -> np.ndarray:
    depth = (0.7, 1.4, 2.1)[grade - 1] * np.exp(0.15 * smooth_noise(rng, pixels.shape[1::-1], 100 * _scale(pixels)))
    return _noisy(cv2.blendLinear(pixels, np.full_like(pixels, 205), np.exp(-depth), 1 - np.exp(-depth)), 1.5, rng)


def _rain(pixels: np.ndarray, grade: int, rng: np.random.Generator) -> np.ndarray:
    streaks, slant = np.zeros_like(pixels), rng.uniform(-0.4, 0.4)
    starts = rng.uniform(-0.05, 1, ((200, 700, 2000)[grade - 1], 2)) * pixels.shape[1::-1]
    ends = starts + rng.uniform(8, 25, (len(starts), 1)) * _scale(pixels) * [slant, 1]
    lines = list(np.stack([starts, ends], 1).astype(np.int32))
    cv2.polylines(streaks, lines, False, (75, 72, 70), max(1, round(_scale(pixels))), cv2.LINE_AA)
    return cv2.addWeighted(pixels, 1 - 0.12 * grade, cv2.blur(streaks, (2, 3)), 1, 0)


def _compression(pixels: np.ndarray, grade: int, _: np.random.Generator) -> np.ndarray:
    small = resize(pixels, (max(1, pixels.shape[1] * 2 // 3), max(1, len(pixels) * 2 // 3)))
    return resize(decode(encode_jpeg(small, (30, 12, 5)[grade - 1])).pixels, pixels.shape[1::-1])


DEGRADATIONS: dict[str, Degradation] = {
    "blur": _blur,
    "shake": _shake,
    "noise": lambda pixels, grade, rng: _noisy(pixels, (8, 20, 40)[grade - 1], rng),
    "darkness": _darkness,
    "glare": lambda pixels, grade, _: cv2.convertScaleAbs(pixels, alpha=(1.7, 2.6, 4)[grade - 1]),
    "fog": _fog,
    "rain": _rain,
    "compression": _compression,
}


def write_degraded(root: Path, images: Sequence[LabelledImage], seed: int = 0) -> list[Path]:
    """A COCO dataset at `root/KIND-GRADE` for each kind and grade."""

    def degraded(kind: str, grade: int) -> Iterator[Item]:
        rng = np.random.default_rng([seed, grade, *kind.encode()])
        for image in images:
            pixels = DEGRADATIONS[kind](load(image.path).pixels, grade, rng)
            yield f"{image.path.stem}.jpg", encode_jpeg(pixels, 95), image.objects, image.crowds

    names = {f"{kind}-{grade}": (kind, grade) for kind in DEGRADATIONS for grade in GRADES}
    with new_folder(root) as scratch:
        for name, recipe in names.items():
            write_dataset(scratch / name, "coco", "val", degraded(*recipe))
    return [root / name for name in names]
