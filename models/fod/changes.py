"""Which tiles of a camera's picture have changed, so that the others need no new search."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from .tiles import Tile, scale_levels

REDUCTION = 4
LEAST_CHANGE = 7
"""Grey levels at a quarter of the tile's size, where the faintest object that can be found still shows about ten."""
LEAST_NEW_CONTRAST = 0.04
NOISE_MULTIPLE = 7
MOST_NOISE = 3
LIGHT_RANGE = 1.3
SETTLING_SAMPLES = 2
REFRESH_SAMPLES = 120
BURST_SAMPLES = 20
"""Refreshes come this far apart, so that the samples between need not be decoded in full."""


@dataclass
class _Seen:
    pixels: np.ndarray
    level: float
    fresh_for: int
    settling: int


class Changes:
    def __init__(self) -> None:
        self._seen: dict[Tile, _Seen] = {}
        self._samples = 0

    def stale(self, reduced: np.ndarray, tiles: Sequence[Tile]) -> list[Tile]:
        """The tiles to search now, judged on the picture at a quarter of the finest tiles' scale."""
        small = [_reduced(tile) for tile in tiles]
        levels, stale = scale_levels(reduced, small), []
        self._samples += 1
        for number, (tile, small_tile) in enumerate(zip(tiles, small, strict=True)):
            pixels, seen = levels[small_tile.level_wh][small_tile.window], self._seen.get(tile)
            level = sum(cv2.mean(pixels)) + 1
            if seen is None or _differs(seen, pixels, level):
                # One unlucky look at a new object must not stand for minutes. Refreshes are spread out.
                self._seen[tile] = _Seen(
                    pixels.copy(), level, REFRESH_SAMPLES // 2 + number % (REFRESH_SAMPLES // 2), SETTLING_SAMPLES
                )
            elif seen.settling:
                seen.settling -= 1
            elif seen.fresh_for > 0 or self._samples % BURST_SAMPLES:
                seen.fresh_for -= 1
                continue
            else:
                self._seen[tile] = _Seen(pixels.copy(), level, REFRESH_SAMPLES, 0)
            stale.append(tile)
        return stale


def reduce_for_changes(pixels: np.ndarray, finest: Tile) -> np.ndarray:
    small = _reduced(finest)
    return scale_levels(pixels, [small])[small.level_wh]


def reduced_size(finest: Tile) -> tuple[int, int]:
    return _reduced(finest).level_wh


@lru_cache(4096)
def _reduced(tile: Tile) -> Tile:
    level_w, level_h, input_w, input_h = (max(1, size // REDUCTION) for size in (*tile.level_wh, *tile.input_wh))
    return Tile((level_w, level_h), tile.x // REDUCTION, tile.y // REDUCTION, (input_w, input_h))


def _differs(seen: _Seen, pixels: np.ndarray, level: float) -> bool:
    """Smooth changes of light and the sensor's noise do not count."""
    gain = level / seen.level
    if not 1 / LIGHT_RANGE < gain < LIGHT_RANGE:
        return True
    detail = _new_detail(pixels, seen.pixels, gain)
    return detail.max() > max(LEAST_CHANGE, NOISE_MULTIPLE * min(cv2.mean(detail)[0], MOST_NOISE))


def changed_places(reduced: np.ndarray, earlier: np.ndarray, shares_xy: np.ndarray) -> np.ndarray:
    """A quick look at many places, given as shares of the picture: which may hold something new."""
    detail = _new_detail(reduced, earlier, (sum(cv2.mean(reduced)) + 1) / (sum(cv2.mean(earlier)) + 1))
    columns, rows = (shares_xy * reduced.shape[1::-1]).astype(int).clip(0, np.subtract(reduced.shape[1::-1], 1)).T
    return cv2.dilate(detail, np.ones((7, 7), np.uint8))[rows, columns].max(1) > LEAST_CHANGE * 0.7


def is_new(reduced: np.ndarray, earlier: np.ndarray, shares_xyxy: np.ndarray) -> bool | None:
    """Whether a box changed while the ground around it did not; `None` if the ground changed too."""
    corners = shares_xyxy.reshape(2, 2) * reduced.shape[1::-1]
    (left, top), (right, bottom) = (np.floor(corners[0]).astype(int) - 1).clip(0), np.ceil(corners[1]).astype(int) + 1
    margin = max(8, (right - left) // 2, (bottom - top) // 2)
    x, y = max(0, left - margin), max(0, top - margin)
    # Light multiplies, so in logarithms it only adds.
    now, then = (np.log(each[y : bottom + margin, x : right + margin] + np.float32(10)) for each in (reduced, earlier))
    now, then = (each - np.array(cv2.mean(each)[:3], np.float32) for each in (now, then))
    # Other light also makes all contrast a little stronger or weaker.
    blue, green, red = cv2.split(now - then * min(max(np.vdot(now, then) / (np.vdot(then, then) + 1e-6), 0.75), 1.33))
    strongest = np.maximum(np.maximum(np.abs(blue), np.abs(green)), np.abs(red))
    change = np.maximum(np.abs(blue + green + red) / 3, 0.6 * strongest)
    inside = np.zeros(change.shape, bool)
    inside[top - y : bottom - y, left - x : right - x] = True
    if inside.all() or not inside.any():
        return None
    around = np.percentile(change[~inside], 98)
    if change[inside].max() > max(LEAST_NEW_CONTRAST, 2.5 * around):
        return True
    return False if around < 2 * LEAST_NEW_CONTRAST else None


def _new_detail(pixels: np.ndarray, before: np.ndarray, gain: float) -> np.ndarray:
    # JPEG keeps colour coarsely, which in blue and red would look like change.
    difference = cv2.cvtColor(cv2.addWeighted(pixels, 1, before, -gain, 128), cv2.COLOR_BGR2YCrCb)
    return cv2.absdiff(difference, cv2.blur(difference, (9, 9)))
