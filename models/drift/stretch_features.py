"""The level and contrast of a stretched image, encoded into its features.

Stretching removes both before the network sees the pixels, and 8 bits could not hold them. Each is encoded as points
on circles of several periods: the distance between two images then depends only on their difference, and is bounded.
"""

import numpy as np

from ..bit_depth import Stretch

LEVEL_PERIODS_COUNTS = (700, 2600, 9700, 36_000, 200_000)
"""None is a multiple of another, so that no shift returns several circles to their start."""
CONTRAST_PERIODS_OCTAVES = (6, 24)
RADIUS_FEATURE_NORMS = 0.35
"""Each circle's radius, as a fraction of the norm of the image's features."""


def add_stretch_features(features: np.ndarray, stretch: Stretch) -> np.ndarray:
    """Return one image's `features` with the encoding added to the first elements."""
    level_turns = stretch.mean_counts / np.array(LEVEL_PERIODS_COUNTS)
    contrast_turns = np.log2(1 + stretch.std_counts) / np.array(CONTRAST_PERIODS_OCTAVES)
    angles = 2 * np.pi * np.concatenate([level_turns, contrast_turns])
    radius = stretch.weight * RADIUS_FEATURE_NORMS * np.linalg.norm(features)
    encoding = radius * np.concatenate([np.cos(angles), np.sin(angles)])
    return features + np.pad(encoding, (0, len(features) - len(encoding))).astype(features.dtype)
