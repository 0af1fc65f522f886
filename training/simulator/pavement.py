"""Pavement seen from above, and objects to drop on it."""

import cv2
import numpy as np


def smooth_noise(rng: np.random.Generator, size_wh: tuple[int, int], cell: float) -> np.ndarray:
    """A random field of about unit variance whose features are `cell` pixels wide."""
    coarse = rng.standard_normal((int(size_wh[1] / cell) + 2, int(size_wh[0] / cell) + 2), np.float32)
    return cv2.resize(coarse, size_wh, interpolation=cv2.INTER_CUBIC)


def pavement(rng: np.random.Generator, size_wh: tuple[int, int]) -> np.ndarray:
    """Empty concrete or asphalt, with stains, joints and paint."""
    shade = 1 + sum(smooth_noise(rng, size_wh, cell) * rng.uniform(0.01, 0.06) for cell in (1.5, 4, 30, 120))
    colour = rng.uniform(70, 190) * rng.uniform(0.96, 1.04, 3)
    pixels = np.clip(np.multiply.outer(shade, colour.astype(np.float32)), 0, 255).astype(np.uint8)
    add_markings(rng, pixels)
    return pixels


def add_markings(rng: np.random.Generator, pixels: np.ndarray) -> None:
    """Draw paint lines and cracks that run out of the picture, as no debris does."""
    size = np.array(pixels.shape[1::-1])
    marked = pixels.copy()
    for _ in range(rng.integers(1, 4)):
        angle = rng.uniform(0, np.pi)
        along = np.linspace(-1.5, 1.5, 90)[:, None] * size.max() * [np.cos(angle), np.sin(angle)]
        points = rng.uniform(0, 1, 2) * size + along
        if rng.random() < 0.5:
            colour, width = [(235, 235, 235), (50, 190, 230)][rng.integers(2)], rng.integers(4, 24)
        else:
            points += rng.normal(0, rng.uniform(0, 4), points.shape).cumsum(0)
            colour, width = (40, 40, 40), rng.integers(1, 3)
        cv2.polylines(marked, [points.astype(np.int32)], False, colour, int(width), cv2.LINE_AA)
    opacity = rng.uniform(0.4, 0.9)
    cv2.addWeighted(marked, opacity, pixels, 1 - opacity, 0, dst=pixels)


def drop_screwdriver(pixels: np.ndarray, centre_xy: tuple[int, int], length: int, angle: float) -> None:
    direction = np.array([np.cos(angle), np.sin(angle)]) * length

    def stroke(start: float, end: float, colour: tuple[int, int, int], width: float, shift: int = 0) -> None:
        ends = np.array([centre_xy + direction * place + shift for place in (start, end)], np.int32)
        cv2.polylines(pixels, [ends], False, colour, max(1, round(width * length)), cv2.LINE_AA)

    stroke(-0.5, -0.1, (45, 45, 45), 0.13, shift=2)
    stroke(-0.1, 0.5, (45, 45, 45), 0.03, shift=2)
    stroke(-0.1, 0.5, (205, 205, 210), 0.03)
    stroke(-0.5, -0.1, (40, 35, 190), 0.12)
    stroke(-0.48, -0.14, (120, 115, 240), 0.02, shift=-2)


def passing_debris(count: int) -> list[np.ndarray]:
    """Frames of a camera that moves over a screwdriver."""
    ground = pavement(np.random.default_rng(7), (320 + 4 * count, 320))
    drop_screwdriver(ground, (160 + 2 * count, 170), 80, 0.6)
    return [ground[:, 4 * index : 4 * index + 320].copy() for index in range(count)]
