"""Attacks and failures to inject into a feed."""

from collections.abc import Callable
from functools import cache

import cv2
import numpy as np

from .pavement import smooth_noise

Fault = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""Spoils BGR pixels. A generator with the same seed gives the same spoiling, as in a lasting fault."""


def add_sensor_noise(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Gaussian noise of two grey levels, cut from a stored run at a fresh place."""
    bank = _noise_bank(pixels.size)
    start = rng.integers(len(bank) - pixels.size)
    return cv2.add(pixels, bank[start : start + pixels.size].reshape(pixels.shape), dtype=cv2.CV_8U)


@cache
def _noise_bank(size: int) -> np.ndarray:
    return np.rint(np.random.default_rng(0).standard_normal(size + 2**21, np.float32) * 2).astype(np.int8)


def _blur(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), pixels.shape[1] * rng.uniform(0.005, 0.015))


def _cover_half(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An unfocused, unevenly lit object over the left, right, top or bottom half."""
    height, width = pixels.shape[:2]
    mask = np.zeros((height, width), np.float32)
    halves = (np.s_[:, : width // 2], np.s_[:, width // 2 :], np.s_[: height // 2], np.s_[height // 2 :])
    mask[halves[rng.integers(4)]] = 1
    mask = cv2.blur(mask, (int(rng.integers(1, width // 20)),) * 2)
    shade = rng.uniform(5, 110) * (1 + 0.08 * smooth_noise(rng, (width, height), width / 2))
    cover = np.multiply.outer(shade, rng.uniform(0.8, 1.2, 3)).clip(0, 255).astype(np.uint8)
    return cv2.blendLinear(cover, pixels, mask, 1 - mask)


def _dazzle(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A lamp or laser: a burnt-out spot in a wide halo."""
    height, width = pixels.shape[:2]
    across, down = ((np.linspace(0, 1, side, dtype=np.float32) - rng.uniform(0.25, 0.75)) for side in (width, height))
    spread = rng.uniform(0.18, 0.32)
    glare = rng.uniform(300, 500) * np.outer(*(np.exp(-(axis**2) / (2 * spread**2)) for axis in (down, across)))
    return cv2.add(pixels, cv2.cvtColor(glare.clip(0, 255).astype(np.uint8), cv2.COLOR_GRAY2BGR))


def _corrupt(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """What decoders show after lost packets: the last good row smeared down, or grey."""
    row, broken = int(len(pixels) * rng.uniform(0.25, 0.65)), pixels.copy()
    broken[row:] = pixels[row] if rng.random() < 0.5 else 128
    return broken


def _solid_colour(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.full_like(pixels, rng.integers(0, 256, 3))


FAULTS: dict[str, Fault] = {
    "black": lambda pixels, _: np.zeros_like(pixels),
    "white": lambda pixels, _: np.full_like(pixels, 255),
    "solid_colour": _solid_colour,
    "noise": lambda pixels, rng: rng.integers(0, 256, pixels.shape, np.uint8),
    "blurred": _blur,
    "covered": _cover_half,
    "dazzled": _dazzle,
    "corrupt": _corrupt,
}
