"""The funnel that aircraft approach in, as eight bins of one nautical mile, and poses drawn from it."""

import csv
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from ...models.errors import InputError
from ...models.files import replacing
from .runway import Runway

NAUTICAL_MILE = 1852
BINS = 8
LEAST_POINTS = 5
GLIDE_SLOPE = np.tan(np.radians(3))
CROSSING_HEIGHT = 15
LOWEST = 10
ROLL, PITCH, YAW = 10, 3, 3
"""The largest angles, in degrees."""
CLOSE_TILT = 15
"""How much further down the camera looks in the nearest bin."""

_CENTRES = (np.arange(BINS) + 0.5) * NAUTICAL_MILE

log = logging.getLogger(__name__)


class Pose(NamedTuple):
    """Metres from the threshold, and degrees from level flight along the runway: right, up and right are positive."""

    distance: float
    lateral: float
    height: float
    yaw: float
    pitch: float
    roll: float


class Funnel(NamedTuple):
    """Each bin's mean and standard deviation, in metres."""

    lateral_mean: np.ndarray
    lateral_spread: np.ndarray
    height_mean: np.ndarray
    height_spread: np.ndarray

    @classmethod
    def glide_path(cls) -> Self:
        """Three degrees, flown to within 0.25° sideways and 0.15° in height."""
        within_bin = GLIDE_SLOPE * NAUTICAL_MILE / np.sqrt(12)
        sideways, upwards = (np.radians(degrees) * _CENTRES for degrees in (0.25, 0.15))
        return cls(
            np.zeros(BINS), 3 + sideways, CROSSING_HEIGHT + GLIDE_SLOPE * _CENTRES, np.hypot(within_bin, upwards)
        )

    @classmethod
    def fit(cls, distances: np.ndarray, laterals: np.ndarray, heights: np.ndarray) -> Self:
        rows = []
        for index in range(BINS):
            if (count := (inside := distances // NAUTICAL_MILE == index).sum()) < LEAST_POINTS:
                where = f"{index} to {index + 1} NM from the threshold"
                raise InputError(f"only {count} approach positions lie {where}; each bin needs {LEAST_POINTS}")
            rows.append([stat for values in (laterals, heights) for stat in _moments(values[inside])])
        funnel = cls(*np.transpose(rows))
        if not -10 < (crossing := np.polyfit(_CENTRES[:3], funnel.height_mean[:3], 1)[1]) - CROSSING_HEIGHT < 20:
            log.warning("these approaches cross the threshold at %.0f m, not about 15 m; check the elevation", crossing)
        return funnel

    def draw(self, rng: np.random.Generator, count: int) -> list[Pose]:
        """The bins take turns, so that each has an equal share."""
        bins = np.arange(count) % BINS
        columns = (
            (bins + rng.random(count)) * NAUTICAL_MILE,
            rng.normal(self.lateral_mean[bins], self.lateral_spread[bins]),
            rng.normal(self.height_mean[bins], self.height_spread[bins]).clip(LOWEST),
            rng.uniform(-YAW, YAW, count),
            rng.uniform(-PITCH, PITCH, count) - CLOSE_TILT * (bins == 0),
            rng.uniform(-ROLL, ROLL, count),
        )
        return [Pose(*row) for row in np.transpose(columns).tolist()]


def write_poses(path: Path, poses: Sequence[Pose], runway: Runway) -> None:
    """The poses on the approach to `runway`, for a flight simulator."""
    distance, lateral, height, yaw, pitch, roll = np.transpose(poses)
    latitude, longitude = runway.place(distance, lateral)
    columns = {"latitude": latitude.round(7), "longitude": longitude.round(7)}
    others = {"altitude_m": runway.elevation + height, "heading": (runway.heading + yaw) % 360}
    others |= {"pitch": pitch, "roll": roll, "distance_m": distance, "lateral_m": lateral, "height_m": height}
    columns |= {name: values.round(2) for name, values in others.items()}
    with replacing(path) as scratch, scratch.open("w", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*(values.tolist() for values in columns.values()), strict=True)])


def _moments(values: np.ndarray) -> tuple[float, float]:
    return float(values.mean()), float(values.std(ddof=1))
