"""A runway on the globe, and positions relative to it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from pyproj import Geod

from ...models.errors import InputError

_EARTH = Geod(ellps="WGS84")


@dataclass(frozen=True)
class Runway:
    latitude: float
    longitude: float
    """Of the landing threshold."""
    heading: float
    """Degrees from true north."""
    elevation: float
    """Metres."""

    @classmethod
    def parse(cls, text: str) -> Self:
        expected = "expected LATITUDE,LONGITUDE,HEADING,ELEVATION in degrees and metres, as 59.6483,17.9132,10.4,30"
        try:
            runway = cls(*map(float, text.replace("\N{MINUS SIGN}", "-").split(",")))
        except (TypeError, ValueError) as error:
            raise InputError(f"the runway {text!r}: {expected}") from error
        on_earth = abs(runway.latitude) <= 90 and abs(runway.longitude) <= 180 and -500 <= runway.elevation <= 5000
        if not (on_earth and 0 <= runway.heading <= 360):
            raise InputError(f"the runway {text!r} is out of range: {expected}")
        return runway

    def locate(self, latitudes: np.ndarray, longitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Metres before the threshold, and to the right of the extended centreline."""
        bearings, _, ranges = _EARTH.inv(*self._threshold(len(latitudes)), longitudes, latitudes)
        angles = np.radians(np.subtract(bearings, self.heading))
        return -ranges * np.cos(angles), ranges * np.sin(angles)

    def place(self, distances: np.ndarray, laterals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The latitudes and longitudes that `locate` came from."""
        bearings = self.heading + np.degrees(np.arctan2(laterals, -distances))
        longitudes, latitudes, _ = _EARTH.fwd(*self._threshold(len(distances)), bearings, np.hypot(distances, laterals))
        return np.asarray(latitudes), np.asarray(longitudes)

    def _threshold(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        return np.full(count, self.longitude), np.full(count, self.latitude)
