"""Regions that an operator has marked as not debris."""

from collections.abc import Mapping

import numpy as np

from .tiles import areas, intersections

SPOT_OVERLAP = 0.4
"""The IoU from which a detection is a silenced spot. A larger or smaller object there is still reported."""

Spots = Mapping[str, tuple[float, ...]]
"""xyxy boxes, by the id of the incident that was marked."""
SpotSizes = Mapping[str, tuple[int, int]]
"""The width and height of the frame in which each box was measured, by incident id."""


def scale_spots(spots: Spots, sizes: SpotSizes, frame_wh: tuple[int, int]) -> Spots:
    """Return the boxes in the pixels of a frame of `frame_wh`. `sizes` must have an entry for each spot."""
    scaled = {}
    for incident_id, (left, top, right, bottom) in spots.items():
        scale_x = frame_wh[0] / sizes[incident_id][0]
        scale_y = frame_wh[1] / sizes[incident_id][1]
        scaled[incident_id] = (left * scale_x, top * scale_y, right * scale_x, bottom * scale_y)
    return scaled


def is_silenced(xyxy: np.ndarray, spots: Spots) -> bool:
    if not spots:
        return False
    boxes = np.array(list(spots.values()))
    (shared,) = intersections(xyxy[None], boxes)
    return bool((shared > SPOT_OVERLAP * (areas(xyxy[None]) + areas(boxes) - shared)).any())
