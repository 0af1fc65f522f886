"""Where on a camera's picture debris counts, and where that is on the ground."""

import hashlib
from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import cv2
import numpy as np

from ..errors import InputError
from .tiles import Tile

Points = Sequence[Sequence[float]]

LARGEST_MISFIT = 0.05
"""Of the ground points' spread."""
MAX_OVERSHOOT_FRACTION = 0.1
"""Of the frame's width or height. A point further outside shows that the zone was measured at another resolution."""
MAX_RASTER_COORDINATE = 2**24
"""In pixels. Polygons are clipped to this, because OpenCV rasterizes 32-bit integer coordinates."""


class FittedZone(NamedTuple):
    """A configured zone, adapted to one frame size."""

    zone: "Zone"
    """In the frame's pixels. The whole frame if `error` is set."""
    digest: str
    """Of the configured zone."""
    reference_wh: tuple[float, float] | None
    """The resolution in which the configured zone was measured, if it is known."""
    error: str | None = None
    """Why the configured zone cannot be applied, and how to correct it."""


class Zone:
    def __init__(
        self,
        include: Sequence[Points] = (),
        exclude: Sequence[Points] = (),
        ground_points: Points = (),
        resolution: Sequence[float] = (),
    ) -> None:
        """Polygons are in source pixels. A ground point is x and y in pixels, then x and y in metres.

        `resolution` is the width and height of the image on which the points were measured, if it is known.
        """
        self._include, self._exclude = ([np.array(each, np.float32) for each in group] for group in (include, exclude))
        self._ground = ground_matrix(ground_points) if ground_points else None
        self._ground_pixels = np.array([point[:2] for point in ground_points], np.float32).reshape(-1, 2)
        self._resolution = (float(resolution[0]), float(resolution[1])) if resolution else None
        polygons = [[polygon.tolist() for polygon in group] for group in (self._include, self._exclude)]
        definition = repr((polygons, self._ground_pixels.tolist(), self._resolution))
        self.digest = hashlib.sha256(definition.encode()).hexdigest()
        """Identifies the configured pixel coordinates and resolution. It is stored in the camera's state."""

    def fit_to_frame(self, frame_wh: tuple[int, int], reference_wh: tuple[float, float] | None = None) -> FittedZone:
        """Scale the zone to `frame_wh` from its `resolution`, or else from `reference_wh`.

        If neither is known, the zone must fit the frame as it is, and `frame_wh` becomes the reference.
        """
        reference_wh = self._resolution or reference_wh
        frame_size = f"{frame_wh[0]}x{frame_wh[1]}"
        extent = np.vstack([(0, 0), *self._include, *self._exclude, self._ground_pixels]).max(0)
        if reference_wh is None and (extent > np.multiply(frame_wh, 1 + MAX_OVERSHOOT_FRACTION)).any():
            error = (
                f"the zone extends to {extent[0]:.0f}x{extent[1]:.0f} but the frame is {frame_size}; "
                "set zone_resolution to the width and height of the image on which the zone was measured"
            )
            return FittedZone(EVERYWHERE, self.digest, None, error)
        zone = self._scale(np.divide(frame_wh, reference_wh or frame_wh))
        if zone._is_empty(frame_wh):
            error = (
                f"the zone, which extends to {extent[0]:.0f}x{extent[1]:.0f}, leaves nothing of the {frame_size} "
                "frame to search; correct include, exclude or zone_resolution, which are in pixels"
            )
            return FittedZone(EVERYWHERE, self.digest, reference_wh, error)
        return FittedZone(zone, self.digest, reference_wh or frame_wh)

    def holds(self, xyxy: np.ndarray) -> np.ndarray:
        """Which boxes have their centre in the zone."""
        if not (self._include or self._exclude):
            return np.ones(len(xyxy), bool)
        centres = ((xyxy[:, :2] + xyxy[:, 2:]) / 2).tolist()

        def within(polygons: Sequence[np.ndarray]) -> np.ndarray:
            hits = [any(cv2.pointPolygonTest(each, centre, False) >= 0 for each in polygons) for centre in centres]
            return np.array(hits, bool)

        return ~within(self._exclude) & (within(self._include) | (not self._include))

    def reached(self, tiles: Sequence[Tile], source_wh: tuple[int, int]) -> Sequence[Tile]:
        """Without the tiles that lie clear of every included polygon."""
        if not self._include:
            return tiles
        bounds = [(polygon.min(0), polygon.max(0)) for polygon in self._include]
        places = ((tile, tile.to_source(tile.xyxy, source_wh)) for tile in tiles)
        return [
            tile
            for tile, xyxy in places
            if any((low <= xyxy[2:]).all() and (high >= xyxy[:2]).all() for low, high in bounds)
        ]

    def metres(self, xyxy: np.ndarray) -> tuple[float, float, float, float] | None:
        """A box's centre on the ground, then its width and height there. `None` without points or over the horizon."""
        if self._ground is None:
            return None
        (left, top, right, bottom), (x, y) = xyxy, (xyxy[:2] + xyxy[2:]) / 2
        mapped = np.array([[x, y, 1], [left, y, 1], [right, y, 1], [x, top, 1], [x, bottom, 1]]) @ self._ground.T
        if (mapped[:, 2] <= 0).any():
            return None
        centre, *edges = mapped[:, :2] / mapped[:, 2:]
        sizes = (np.linalg.norm(edges[1] - edges[0]), np.linalg.norm(edges[3] - edges[2]))
        east, north, width, height = (round(float(value), 3) for value in (*centre, *sizes))
        return east, north, width, height

    def _scale(self, factors_xy: np.ndarray) -> "Zone":
        zone = copy(self)
        zone._include = [(polygon * factors_xy).astype(np.float32) for polygon in self._include]
        zone._exclude = [(polygon * factors_xy).astype(np.float32) for polygon in self._exclude]
        zone._ground_pixels = self._ground_pixels * factors_xy
        zone._resolution = None
        if self._ground is not None:
            zone._ground = self._ground / [*factors_xy, 1]
        return zone

    def _is_empty(self, frame_wh: tuple[int, int]) -> bool:
        """Return True if no 3x3 block of the frame's pixels is in the zone, so that a line or a point is empty."""
        if not (self._include or self._exclude):
            return False
        mask = np.full(frame_wh[::-1], 0 if self._include else 1, np.uint8)
        for polygons, value in ((self._include, 1), (self._exclude, 0)):
            # One call for several polygons would leave their overlap unfilled.
            for polygon in polygons:
                vertices = polygon.clip(-MAX_RASTER_COORDINATE, MAX_RASTER_COORDINATE).round().astype(np.int32)
                cv2.fillPoly(mask, [vertices], [value])
        return not cv2.erode(mask, np.ones((3, 3), np.uint8), borderValue=[0]).any()


EVERYWHERE = Zone()


def ground_matrix(points: Points) -> np.ndarray:
    """The homography from pixels to metres, positive below the horizon."""
    if len(points) < 4:
        raise InputError("four or more points are needed")
    pixels, metres = np.hsplit(np.array(points, float), 2)
    # OpenCV fits in float32, which would round map coordinates to half a metre.
    origin = metres.mean(0)
    matrix = cv2.findHomography(pixels, metres - origin)[0]
    if matrix is None or not _spread_out(pixels) or not _spread_out(metres):
        raise InputError("the points must include four of which no three lie on a line")
    mapped = np.column_stack([pixels, np.ones(len(pixels))]) @ matrix.T
    misfit = np.abs(mapped[:, :2] / mapped[:, 2:] - (metres - origin)).max()
    if np.ptp(np.sign(mapped[:, 2])) or misfit > LARGEST_MISFIT * np.ptp(metres, axis=0).max():
        raise InputError("the points do not fit flat ground; are two of them swapped?")
    return np.array([[1, 0, origin[0]], [0, 1, origin[1]], [0, 0, 1]]) @ matrix * np.sign(mapped[0, 2])


def _spread_out(points: np.ndarray) -> bool:
    """Whether the points span an area even without any one of them."""
    rests = (np.delete(points, index, 0) for index in range(len(points)))
    spans = (np.linalg.svd(rest - rest.mean(0), compute_uv=False) for rest in rests)
    return all(narrow > 1e-4 * wide for wide, narrow in spans)
