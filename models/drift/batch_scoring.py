"""Scoring a dataset batch. A large one takes many seconds, so it is scored on another thread than the live windows."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import NamedTuple

from .baseline import Baseline
from .comparison import Comparison
from .evidence import Unusual, unusual_images
from .observations import FeatureSet

UNUSUAL_IMAGES = 8
MAX_INLINE_IMAGES = 256

log = logging.getLogger(__name__)


class BatchScore(NamedTuple):
    comparison: Comparison
    outliers: list[Unusual]
    baseline: Baseline | None


def compare_with_baseline(baseline: Baseline, images: FeatureSet) -> Comparison:
    if images.recipe != baseline.recipe:
        return Comparison(images=len(images), note=f"the baseline holds {baseline.recipe}; these are {images.recipe}")
    return baseline.compare(images, rolling=images.contiguous)


def start_scoring(images: FeatureSet, baseline: Baseline | None) -> Future[BatchScore]:
    """Return a future that is already done, unless the batch has more than MAX_INLINE_IMAGES images."""
    if baseline and len(images) > MAX_INLINE_IMAGES:
        return _get_executor().submit(_score_batch, images, baseline)
    future: Future[BatchScore] = Future()
    future.set_result(_score_batch(images, baseline))
    return future


def _score_batch(images: FeatureSet, baseline: Baseline | None) -> BatchScore:
    """An exception becomes the result's note: no single record caused it, and a retry would fail again."""
    note = "no baseline: give the drift worker one with --baseline"
    try:
        if baseline:
            comparison = compare_with_baseline(baseline, images)
            outliers = unusual_images(images, baseline.looks.values(), UNUSUAL_IMAGES) if comparison.drifted else []
            return BatchScore(comparison, outliers, baseline)
    except MemoryError:
        raise
    except Exception as error:
        log.exception("cannot score a batch of %d images", len(images))
        note = f"no verdict: scoring failed with {error!r}"
    return BatchScore(Comparison(images=len(images), note=note), [], baseline)


@cache
def _get_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "batch-scoring")
