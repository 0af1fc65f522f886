"""Conversion of 16-bit, 32-bit and floating-point samples to uint8.

Thermal and machine vision cameras fill a small part of the 16-bit range, so the high byte of their samples is almost
constant. Such an image is stretched. The stretch depends only on the image, so every process gets the same pixels.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from .errors import InputError

UINT16_MAX = 65_535
COUNTS_PER_GREY_LEVEL = 257
NARROW_RANGE_COUNTS = 4096
WIDE_RANGE_COUNTS = 8192
"""Between the two ranges the stretch fades out linearly, so that a video near either limit does not flicker."""
RANGE_PERCENTILES = (2, 98)
STRETCHED_RANGE_GREY_LEVELS = 176
MAX_GAIN_GREY_LEVELS_PER_COUNT = 1.0
"""Keeps sensor noise from being stretched into texture."""
UNIT_RANGE_LIMITS = (-0.25, 1.25)
"""Floats within these limits are intensities from 0 to 1. Resampling and sharpening overshoot that range."""
COUNTS_PER_FLOAT_UNIT = 100
"""For other floats, such as temperatures. Radiometric cameras count in centikelvin."""
MAX_ABSOLUTE_SAMPLE = 1e12
MAX_MEASURED_PIXELS = 2**15
_MID_GREY = 128


class Stretch(NamedTuple):
    """The level and contrast that stretching removed from an image."""

    mean_counts: float
    std_counts: float
    weight: float
    """1 for a full stretch. Approaches 0 as the sample range approaches WIDE_RANGE_COUNTS."""


def convert_to_uint8(samples: np.ndarray) -> tuple[np.ndarray, Stretch | None]:
    """Return uint8 pixels of the same shape, and the stretch if one was applied."""
    if samples.dtype == np.uint8:
        return samples, None
    counts = samples if samples.dtype == np.uint16 else _convert_to_counts(samples)
    measured = _subsample_pixels(counts).astype(np.float64)
    low, high = np.percentile(measured, RANGE_PERCENTILES).tolist()
    weight = _get_stretch_weight(measured, low, high)
    if weight == 0:
        return (counts.clip(0, UINT16_MAX).astype(np.uint16, copy=False) >> 8).astype(np.uint8), None
    gain = min(MAX_GAIN_GREY_LEVELS_PER_COUNT, STRETCHED_RANGE_GREY_LEVELS / max(high - low, 1))
    offset = _MID_GREY - gain * (low + high) / 2
    if samples.dtype.kind == "u":
        offset = min(offset, 0)  # Unsigned samples near zero stay black.
    scale = weight * gain + (1 - weight) / COUNTS_PER_GREY_LEVEL
    pixels = cv2.addWeighted(counts, scale, counts, 0, weight * offset, dtype=cv2.CV_8U)
    return pixels, Stretch(float(measured.mean()), float(measured.std()), weight)


def _get_stretch_weight(measured: np.ndarray, low: float, high: float) -> float:
    lowest, highest = (limit * UINT16_MAX for limit in UNIT_RANGE_LIMITS)
    if low < lowest or high > highest:
        return 1.0
    if low >= 0 and not (measured % COUNTS_PER_GREY_LEVEL).any():
        return 0.0  # An 8-bit image that was saved at a higher depth.
    return float(np.interp(high - low, (NARROW_RANGE_COUNTS, WIDE_RANGE_COUNTS), (1, 0)))


def _convert_to_counts(samples: np.ndarray) -> np.ndarray:
    """Return float32 samples on the scale of a 16-bit image."""
    if samples.dtype.kind != "f":
        return samples.astype(np.float32)
    # NaN, infinity and the largest float mark missing data.
    valid = np.abs(samples) < MAX_ABSOLUTE_SAMPLE
    if not valid.any():
        raise InputError(f"every sample of the image is NaN, infinite or beyond {MAX_ABSOLUTE_SAMPLE:g}")
    lowest_valid = samples.min(where=valid, initial=np.inf)
    counts = np.where(valid, samples, lowest_valid).astype(np.float32, copy=False)
    counts *= _get_counts_per_unit(_subsample_pixels(counts))
    return np.rint(counts, out=counts)


def _get_counts_per_unit(measured: np.ndarray) -> int:
    low, high = np.percentile(measured, RANGE_PERCENTILES)
    if UNIT_RANGE_LIMITS[0] <= low <= high <= UNIT_RANGE_LIMITS[1]:
        return UINT16_MAX
    if (measured % 1).any():
        return COUNTS_PER_FLOAT_UNIT
    is_8_bit = 0 <= measured.min() <= measured.max() <= np.iinfo(np.uint8).max
    return COUNTS_PER_GREY_LEVEL if is_8_bit else 1


def _subsample_pixels(samples: np.ndarray) -> np.ndarray:
    stride = math.ceil(math.sqrt(samples.shape[0] * samples.shape[1] / MAX_MEASURED_PIXELS))
    return samples[::stride, ::stride]
