"""What is usual for one camera: rolling statistics of its good frames."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

WARM_UP_FRAMES = 8
LONG_FRAMES = 150
MOVING = 0.3
"""`motion` that sensor noise alone does not reach."""
MOVING_PEAK = 2.4


class Scores(NamedTuple):
    mse: float
    ssim: float
    likeness: float
    """Correlation between the edges expected and received, which light does not change."""
    motion: float
    """Change since the last good frame in a typical cell: the camera's own movement, or else its noise."""
    peak: float
    """The same in the cell that changed most."""
    wander: float
    """Distance to the view of two seconds ago."""
    sharpness: float
    detail: float
    glare: float
    black_level: float
    contrast: float
    flat: float
    """The share of featureless cells."""


SHARPNESS = Scores._fields.index("sharpness")


class Range:
    """A table of scores, a row per frame."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows = rows

    @cached_property
    def _sorted(self) -> np.ndarray:
        return np.sort(self._rows, axis=0)

    def at(self, quantile: float) -> Scores:
        return Scores(*self._sorted[round(quantile * (len(self._rows) - 1))].tolist())

    def frame(self, index: int) -> Scores:
        return Scores(*self._rows[index].tolist())

    def is_moving(self, interval: float) -> bool:
        """The whole view changes in nearly every frame, and by more than an exposure that is settling."""
        calmest = self.at(0.15)
        return calmest.motion > MOVING * min(max(1, 8 * interval), 6) and calmest.peak > MOVING_PEAK


def with_row(table: np.ndarray, scores: Scores) -> np.ndarray:
    return np.concatenate([table[1 - LONG_FRAMES :], np.array([scores], np.float32)])
