"""Random light and camera faults."""

import cv2
import numpy as np

from ....models.images import encode_jpeg
from ...simulator.pavement import smooth_noise
from .cutouts import Cutout


def jitter_colours(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """The mild change of exposure and white balance that every recipe uses."""
    levels = (np.arange(256)[:, None] / 255) ** np.exp(rng.uniform(-0.35, 0.35))
    curve = levels * 255 * np.exp(rng.uniform(-0.35, 0.25)) * rng.uniform(0.93, 1.07, 3)
    return cv2.LUT(pixels, curve.clip(0, 255).astype(np.uint8)[None])


def relight(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """From a lamp at night to a sun that burns the concrete out."""
    level, chance = max(1.0, float(np.mean(cv2.mean(pixels)[:3]))), rng.random()
    wanted = rng.uniform(205, 262) if chance < 0.12 else rng.uniform(30, 70) if chance < 0.2 else level
    gain, size_wh, chance = min(wanted / level, 2.6), (pixels.shape[1], pixels.shape[0]), rng.random()
    if chance < 0.22:
        return cast_shadow(rng, pixels, gain)
    if chance < 0.5:
        light = np.exp(rng.uniform(0.15, 0.45) * smooth_noise(rng, size_wh, rng.uniform(90, 250)).clip(None, 1))
        return _lit(pixels, light * gain)
    return cv2.convertScaleAbs(pixels, alpha=gain)


def cast_shadow(rng: np.random.Generator, pixels: np.ndarray, gain: float = 1) -> np.ndarray:
    """The hard shadow of a building, a mast or a tree, lit by the blue sky alone."""
    size_wh, cover = (pixels.shape[1], pixels.shape[0]), np.zeros(pixels.shape[:2], np.uint8)
    if rng.random() < 0.3:
        field = smooth_noise(rng, size_wh, 160) + rng.uniform(0.1, 0.4) * smooth_noise(rng, size_wh, 14)
        cover = cv2.convertScaleAbs((field * 10).clip(0, 1), alpha=255)
    else:
        for _ in range(rng.integers(1, 3)):
            sides = (max(size_wh) * rng.uniform(1.5, 4), max(size_wh) * np.exp(rng.uniform(-4.2, 0)))
            corners = cv2.boxPoints((tuple(rng.random(2) * size_wh), sides, rng.uniform(0, 180)))
            cv2.fillPoly(cover, [corners.astype(np.int32)], 255, cv2.LINE_AA)
    cover = cv2.blur(cover, (int(rng.integers(1, 6)),) * 2)
    depth, blue = rng.uniform(0.3, 0.75), rng.uniform(0, 0.12)
    shade = np.multiply(cover, 1 / 255, dtype=np.float32)
    light = cv2.merge([float(gain) * (1 - shade * float(depth - blue * side)) for side in (1, 0, -0.5)])
    return cv2.multiply(pixels, light, dtype=cv2.CV_8U)


def drop_shadow(pixels: np.ndarray, cutout: Cutout, corner_xy: np.ndarray, depth: float, softness: int) -> None:
    alpha = cv2.blur(np.pad(cutout.bgra[..., 3], softness), (softness,) * 2)
    if windows := Cutout(alpha).overlap(pixels, corner_xy - softness):
        pixels[windows[0]] = _lit(pixels[windows[0]], 1 - np.multiply(alpha[windows[1]], depth / 255, dtype=np.float32))


def photograph(rng: np.random.Generator, pixels: np.ndarray) -> np.ndarray:
    """Blur, noise, lost colour and compression."""
    chance = rng.random()
    if chance < 0.25:
        pixels = cv2.GaussianBlur(pixels, (5, 5), rng.uniform(0.4, 1.1))
    elif chance < 0.32:
        pixels = cv2.blur(pixels, tuple(rng.permutation([1, rng.choice([3, 5])]).tolist()))
    elif chance < 0.42:
        pixels = cv2.addWeighted(pixels, 1.7, cv2.blur(pixels, (3, 3)), -0.7, 0)
    if rng.random() < 0.25:
        noise = rng.integers(0, 2 * (reach := int(rng.integers(2, 10))) + 1, pixels.shape, np.uint8)
        pixels = cv2.addWeighted(pixels, 1, noise, 1, -reach)
    if rng.random() < 0.06:
        pixels = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    if rng.random() < 0.4:
        pixels = np.asarray(cv2.imdecode(np.frombuffer(encode_jpeg(pixels, int(rng.integers(45, 95))), np.uint8), 1))
    return pixels


def _lit(pixels: np.ndarray, light: np.ndarray) -> np.ndarray:
    return cv2.multiply(pixels, cv2.merge([light.astype(np.float32)] * 3), dtype=cv2.CV_8U)
