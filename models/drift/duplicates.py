"""Removal of repeated images from a set.

KID and its threshold assume independent rows. Copies make a set look larger and less varied than it is, which both
biases KID and lowers the threshold.
"""

import numpy as np

from .observations import FeatureSet

MIN_DIMENSIONS = 16
"""In fewer dimensions, independent rows can coincide by chance."""
COPY_DISTANCE_RATIO = 0.01
"""Rows nearer than this fraction of the median distance from the centroid are copies. Covers batch rounding."""
MIN_DISTINCT_ROWS = 8
"""Fewer distinct rows cannot be calibrated: the set is a constant scene, and is left as it is."""
MAX_COPY_COUNT_RATIO = 8
"""An image with more copies than this multiple of the median, such as a placeholder, is part of the distribution."""
_PROJECTED_DIMENSIONS = 16
_BLOCK_ROWS = 512


def remove_duplicates(images: FeatureSet) -> FeatureSet:
    """Return `images` with one row for each repeated image. Video frames are calibrated in runs, and are all kept."""
    if images.contiguous or len(images) <= MIN_DISTINCT_ROWS or images.features.shape[1] < MIN_DIMENSIONS:
        return images
    original_indices = _find_original_indices(images.features)
    distinct_indices, copy_counts = np.unique(original_indices, return_counts=True)
    if not MIN_DISTINCT_ROWS <= len(distinct_indices) < len(images):
        return images
    dominant_indices = distinct_indices[copy_counts > MAX_COPY_COUNT_RATIO * np.median(copy_counts)]
    kept_indices = np.union1d(distinct_indices, np.flatnonzero(np.isin(original_indices, dominant_indices)))
    return images.select_rows(kept_indices.tolist())


def count_distinct_rows(images: FeatureSet) -> int:
    if images.contiguous or not len(images) or images.features.shape[1] < MIN_DIMENSIONS:
        return len(images)
    return len(np.unique(_find_original_indices(images.features)))


def _find_original_indices(features: np.ndarray) -> np.ndarray:
    """Return for each row the index of the first row that it is a copy of, or its own."""
    projection = np.random.default_rng(0).normal(size=(features.shape[1], _PROJECTED_DIMENSIONS))
    points = (features - features[0]) @ projection
    points -= points.mean(0)
    squared_norms = np.square(points).sum(1)
    squared_tolerance = (COPY_DISTANCE_RATIO * np.median(np.sqrt(squared_norms))) ** 2
    original_indices = []
    for start in range(0, len(points), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        squared_distances = squared_norms[block, None] + squared_norms - 2 * points[block] @ points.T
        np.fill_diagonal(squared_distances[:, start:], 0)
        original_indices.append((squared_distances <= squared_tolerance).argmax(1))
    return np.concatenate(original_indices)
