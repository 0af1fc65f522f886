"""Cutting a picture into overlapping tiles at several scales."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from ..images import resize

SIDE = 320
PADDING = 114
SMALLEST_OBJECT = 16
"""The length in a tile's pixels down to which objects are found."""
OVERLAP = 40
"""An object up to this long is whole in some tile. A longer one is large enough for the next scale."""
SCALE_STEP = 3
LEAST_SHRINK = 0.85
SEAM = 2
SUPPRESSION_OVERLAP = 0.45


class Tile(NamedTuple):
    level_wh: tuple[int, int]
    """The size that the picture is scaled to."""
    x: int
    y: int
    input_wh: tuple[int, int]
    """The network's input, which the tile may not fill."""

    @property
    def size_wh(self) -> tuple[int, int]:
        return min(self.input_wh[0], self.level_wh[0] - self.x), min(self.input_wh[1], self.level_wh[1] - self.y)

    @property
    def window(self) -> tuple[slice, slice]:
        return slice(self.y, self.y + self.input_wh[1]), slice(self.x, self.x + self.input_wh[0])

    @property
    def xyxy(self) -> np.ndarray:
        """The tile itself, in its own pixels."""
        return np.array([0, 0, *self.size_wh])

    def to_source(self, xyxy: np.ndarray, source_wh: tuple[int, int]) -> np.ndarray:
        return (xyxy + (self.x, self.y) * 2) * np.divide(source_wh * 2, self.level_wh * 2)

    def cuts(self, xyxy: np.ndarray) -> np.ndarray:
        """Which boxes reach an edge of the tile that is not the picture's, by left, top, right and bottom."""
        inner = np.array([self.x, self.y, *np.subtract(self.level_wh, self.size_wh) - (self.x, self.y)]) > 0
        return np.hstack([xyxy[:, :2] < SEAM, xyxy[:, 2:] > np.subtract(self.input_wh, SEAM)]) & inner

    def slivers(self, xyxy: np.ndarray) -> np.ndarray:
        """Which boxes are cut so short that the next tile sees all of them, and more."""
        return np.any(self.cuts(xyxy) & (np.tile(xyxy[:, 2:] - xyxy[:, :2], 2) < OVERLAP - 2 * SEAM), axis=1)


@lru_cache(64)
def plan_tiles(source_wh: tuple[int, int], input_wh: tuple[int, int], smallest_object: float) -> tuple[Tile, ...]:
    """The whole picture first, then ever finer tiles until an object of `smallest_object` pixels can be found."""
    whole, scale, tiles = float(np.divide(input_wh, source_wh).min()), min(1, SMALLEST_OBJECT / smallest_object), []
    if whole < LEAST_SHRINK * scale:
        # A slightly smaller picture often needs far fewer tiles.
        options = [_grid(source_wh, scale * shrink, input_wh) for shrink in (1, 0.93, LEAST_SHRINK)]
        tiles = min(options, key=lambda grid: len(grid) * (1 if grid is options[0] else 1.3))
        while (scale := scale / SCALE_STEP) > 1.4 * whole:
            tiles = _grid(source_wh, scale, input_wh) + tiles
    return (*_grid(source_wh, whole, input_wh), *tiles)


def scale_levels(pixels: np.ndarray, tiles: Sequence[Tile]) -> dict[tuple[int, int], np.ndarray]:
    """The picture at each size that the tiles are cut from."""
    levels = {}
    for size_wh in sorted({tile.level_wh for tile in tiles}, reverse=True):
        # OpenCV averages areas quickly only when halving.
        while size_wh[0] <= pixels.shape[1] / 2 and size_wh[1] <= pixels.shape[0] / 2:
            pixels = resize(
                pixels[: len(pixels) // 2 * 2, : pixels.shape[1] // 2 * 2], (pixels.shape[1] // 2, len(pixels) // 2)
            )
        levels[size_wh] = pixels if pixels.shape[1::-1] == size_wh else cv2.resize(pixels, size_wh)
    return levels


def cut_tile(level: np.ndarray, tile: Tile) -> np.ndarray:
    """RGB input with the tile's BGR pixels at its top left."""
    rgb, (width, height) = cv2.cvtColor(level[tile.window], cv2.COLOR_BGR2RGB), tile.size_wh
    if tile.size_wh == tile.input_wh:
        return rgb
    return cv2.copyMakeBorder(
        rgb, 0, tile.input_wh[1] - height, 0, tile.input_wh[0] - width, cv2.BORDER_CONSTANT, value=[PADDING] * 3
    )


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that each pair of xyxy boxes shares."""
    return (
        (np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])).clip(0).prod(2)
    )


def areas(xyxy: np.ndarray) -> np.ndarray:
    return (xyxy[:, 2:] - xyxy[:, :2]).prod(1)


def suppress(xyxy: np.ndarray, scores: np.ndarray, limit: int) -> np.ndarray:
    """Indices of the boxes to keep, best first. Classes compete: one object has one box."""
    xywh = np.hstack([xyxy[:, :2], xyxy[:, 2:] - xyxy[:, :2]])
    return np.array(cv2.dnn.NMSBoxes(xywh.tolist(), (scores + 1e-6).tolist(), 0, SUPPRESSION_OVERLAP), int)[:limit]


def _grid(source_wh: tuple[int, int], scale: float, input_wh: tuple[int, int]) -> list[Tile]:
    width, height = (max(1, round(length * scale)) for length in source_wh)
    columns, rows = (
        np.linspace(0, max(0, length - side), max(1, math.ceil((length - OVERLAP) / (side - OVERLAP)))).round()
        for length, side in zip((width, height), input_wh, strict=True)
    )
    return [Tile((width, height), int(x), int(y), input_wh) for y in rows for x in columns]
