"""Properties of a picture that a person can name, to say what has changed."""

import math

import cv2
import numpy as np
from msgspec import Struct

from ..bit_depth import COUNTS_PER_GREY_LEVEL, WIDE_RANGE_COUNTS
from ..images import resize
from .extractors import ExtractorInput

PROPERTIES = ("brightness", "contrast", "colour", "warmth", "sharpness")
CONFIDENCE = len(PROPERTIES)
"""The last trait is a detector's confidence. Traits that are not known are NaN."""
TRAITS = CONFIDENCE + 1
THUMBNAIL_SIDE = 96
LEAST_SPREAD = 1.0
"""All properties are in grey levels, of which nobody sees a fraction."""
NOTABLE_SPREADS = 0.8
STRETCHED_PROPERTIES = {"sample_mean": 0, "sample_std": 1, "sharpness": 4}
"""By column, the properties of a stretched image. Its colour and warmth are NaN, which identifies its row."""
_CONTRAST_COLUMN = PROPERTIES.index("contrast")
_COLOUR_COLUMN = PROPERTIES.index("colour")
_MAX_NARROW_CONTRAST_GREY_LEVELS = WIDE_RANGE_COUNTS / COUNTS_PER_GREY_LEVEL / 4
"""The sample range spans about four standard deviations."""
_MAX_STORED_COUNTS = float(np.finfo(np.float16).max)
"""Learned baselines store traits as float16."""


class Change(Struct):
    property: str
    baseline: float
    now: float
    spreads: float
    """The difference, in standard deviations among the baseline's images."""

    def __str__(self) -> str:
        return f"{self.property} {self.baseline:.0f} to {self.now:.0f}"


def thumbnail_of(prepared: ExtractorInput) -> np.ndarray:
    """In the source's proportions."""
    width, height = (max(1, round(THUMBNAIL_SIDE * side / max(prepared.source_wh))) for side in prepared.source_wh)
    return resize(cv2.resize(prepared.pixels, (2 * width, 2 * height)), (width, height))


def properties_of(image: ExtractorInput, thumbnail: np.ndarray) -> list[float]:
    grey = cv2.cvtColor(image.pixels, cv2.COLOR_BGR2GRAY)
    sharpness = cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))[1].item()
    if image.stretch:
        counts = np.clip([image.stretch.mean_counts, image.stretch.std_counts], -_MAX_STORED_COUNTS, _MAX_STORED_COUNTS)
        return [*counts.tolist(), math.nan, math.nan, sharpness]
    brightness, contrast = (value.item() for value in cv2.meanStdDev(grey))
    blue, green, red = cv2.split(thumbnail)
    colour = cv2.mean(cv2.subtract(cv2.max(cv2.max(blue, green), red), cv2.min(cv2.min(blue, green), red)))[0]
    return [brightness, contrast, colour, cv2.mean(red)[0] - cv2.mean(blue)[0], sharpness]


def get_stretched_mask(traits: np.ndarray) -> np.ndarray:
    return np.isnan(traits[:, _COLOUR_COLUMN]) & ~np.isnan(traits[:, 0])


def may_predate_stretching(traits: np.ndarray) -> bool:
    """Return True if these could be narrow-range images that release 0.4.0 reduced to their high byte."""
    if not len(traits):
        return True
    if get_stretched_mask(traits).any():
        return False
    return bool(np.median(traits[:, _CONTRAST_COLUMN]) < _MAX_NARROW_CONTRAST_GREY_LEVELS)


def compare_properties(baseline: np.ndarray, now: np.ndarray) -> list[Change]:
    """Every property that both sides know, the most moved first. Stretched images are compared with each other."""
    plain_tables = [traits[~np.isnan(traits[:, _COLOUR_COLUMN])] for traits in (baseline, now)]
    stretched_tables = [traits[get_stretched_mask(traits)] for traits in (baseline, now)]
    plain_changes = _compare_columns({name: column for column, name in enumerate(PROPERTIES)}, *plain_tables)
    stretched_changes = _compare_columns(STRETCHED_PROPERTIES, *stretched_tables)
    changes = {change.property: change for change in stretched_changes + plain_changes}
    return sorted(changes.values(), key=lambda change: -math.fabs(change.spreads))


def _compare_columns(columns: dict[str, int], baseline: np.ndarray, now: np.ndarray) -> list[Change]:
    if not (len(baseline) and len(now)):
        return []
    baseline, now = (traits[:, list(columns.values())].astype(float) for traits in (baseline, now))
    spreads = (now.mean(0) - baseline.mean(0)) / np.maximum(baseline.std(0), LEAST_SPREAD)
    return list(map(Change, columns, *np.round([baseline.mean(0), now.mean(0), spreads], 2).tolist()))


def notable_changes(baseline: np.ndarray, now: np.ndarray) -> list[Change]:
    return [change for change in compare_properties(baseline, now) if abs(change.spreads) >= NOTABLE_SPREADS]
