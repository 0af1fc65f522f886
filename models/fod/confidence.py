"""How high a detection must score to become an incident, given what its place looked like before."""

import math
from typing import NamedTuple

import numpy as np

from ..images import Decoded
from .changes import changed_places, is_new
from .detector import Detection
from .motion import Motion
from .tiles import OVERLAP

NEWCOMER_SHARE = 0.7
"""Of the threshold: enough on ground that was bare a moment ago."""
SMALL_NEWCOMER_SHARE = 0.15
"""The same for an object of so few pixels that the network cannot be sure."""
FIXTURE_SHARE = 0.3
"""Of the way from the threshold to 1: needed by a mark that lay there unreported, and only looks different now."""
MOST_FAINT_NEWCOMERS = 30
"""More at once are the first drops of rain, or snow."""
MANY_TILES = 121


class View(NamedTuple):
    """One sample of a camera."""

    picture: Decoded
    tile_count: int
    seconds: float
    """Since the last sample."""
    motion: Motion
    quality: tuple[float, ...]
    reduced: np.ndarray
    earlier: np.ndarray | None
    """The reduced picture of some seconds ago."""


def worth_naming(view: View, threshold: float, xyxy: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Of the many faint candidates on any pavement, only small ones at a place that just changed can count."""
    strong = scores >= NEWCOMER_SHARE * threshold
    faint = ~strong & ((xyxy[:, 2:] - xyxy[:, :2]).max(1) <= OVERLAP)
    if view.earlier is not None and faint.any() and view.motion.still:
        centres = (xyxy[faint, :2] + xyxy[faint, 2:]) / 2 / view.picture.source_wh
        changed = changed_places(view.reduced, view.earlier, centres)
        strong[faint] = changed & (changed.sum() <= MOST_FAINT_NEWCOMERS)
    return strong


def needed_score(detection: Detection, view: View, threshold: float) -> float:
    shares = detection.xyxy / np.tile(view.picture.source_wh, 2)
    new = is_new(view.reduced, view.earlier, shares) if view.earlier is not None and view.motion.still else None
    small = max(detection.box[2:]) <= OVERLAP
    if new:
        return threshold * (SMALL_NEWCOMER_SHARE if small else NEWCOMER_SHARE)
    # Where nothing is known of the place: the more tiles there are, the more stones will pass by chance.
    share = 1 if new is False else small * min(1, math.log(view.tile_count, MANY_TILES))
    return threshold + share * FIXTURE_SHARE * (1 - threshold)
