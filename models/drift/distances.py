"""FID and unbiased KID between feature tables, without a matrix square root."""

from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

_BLOCK_ROWS = 512

T = TypeVar("T")


class _UnlockedCachedProperty(cached_property[T]):
    """Python 3.11 holds one lock for all instances, so a large batch would block the live windows for seconds."""

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        value = instance.__dict__[self.attrname] = self.func(instance)
        return value


class Distances(NamedTuple):
    fid: float
    kid: float
    kid_error: float
    """The standard error that comes from which rows the second table happens to hold."""


def cubed(products: np.ndarray, dimensions: int) -> np.ndarray:
    """KID's cubic kernel, with gamma = 1/d."""
    values = products / dimensions + 1
    return values * values * values


def kernel(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return cubed(left @ right.T, left.shape[1])


class Sample:
    """A feature table, and the statistics that every comparison with it reuses."""

    def __init__(self, features: np.ndarray) -> None:
        self.rows = np.asarray(features, np.float64)
        self.mean = self.rows.mean(0)

    @_UnlockedCachedProperty
    def factor(self) -> np.ndarray:
        """F with FᵀF equal to the covariance, and no more rows than dimensions."""
        centred = (self.rows - self.mean) / np.sqrt(len(self.rows) - 1)
        return np.asarray(np.linalg.qr(centred, mode="r")) if len(centred) > centred.shape[1] else centred

    @_UnlockedCachedProperty
    def total_variance(self) -> float:
        return float(np.square(self.factor).sum())

    @_UnlockedCachedProperty
    def own_kernels(self) -> np.ndarray:
        """Of each row with itself."""
        return (np.square(self.rows).mean(1) + 1) ** 3

    @_UnlockedCachedProperty
    def kernel_means(self) -> np.ndarray:
        """Of each row with the other rows."""
        return (_kernel_sums(self.rows, self.rows) - self.own_kernels) / (len(self.rows) - 1)

    @property
    def spread(self) -> float:
        """The variance among the rows, in the space in which KID is a squared distance."""
        return float(self.own_kernels.mean() - self.kernel_means.mean())


def distances(first: Sample, second: Sample) -> Distances:
    return Distances(fid(first, second), *kid_with_error(first, second))


def fid(first: Sample, second: Sample) -> float:
    cross = first.factor @ second.factor.T
    apart = np.square(first.mean - second.mean).sum() + first.total_variance + second.total_variance
    return frechet(apart, cross @ cross.T if len(cross) < cross.shape[1] else cross.T @ cross)


def frechet(gap_and_variances: float, squared_cross: np.ndarray) -> float:
    """The trace of sqrt(Σ₁Σ₂) is the nuclear norm of the centred features' cross-Gram matrix."""
    return max(float(gap_and_variances - 2 * np.sqrt(np.linalg.eigvalsh(squared_cross).clip(0)).sum()), 0)


def kid(first: Sample, second: Sample) -> float:
    return kid_with_error(first, second)[0]


def kid_with_error(first: Sample, second: Sample) -> tuple[float, float]:
    return unbiased_kid(first, second.kernel_means, _kernel_sums(second.rows, first.rows) / len(first.rows))


def unbiased_kid(first: Sample, within: np.ndarray, between: np.ndarray) -> tuple[float, float]:
    """With its error, from each other row's mean kernel with its own table and with `first`."""
    value = first.kernel_means.mean() + within.mean() - 2 * between.mean()
    return float(value), float(2 * np.std(within - between) / np.sqrt(len(between)))


def paired_kid(before: np.ndarray, after: np.ndarray) -> float:
    """Between two versions of the same images. Leaving out each image's pair with itself makes a few enough."""
    before, after = before.astype(float), after.astype(float)
    terms = kernel(before, before) + kernel(after, after) - 2 * kernel(before, after)
    return float(terms[~np.eye(len(terms), dtype=bool)].mean())


def nearest_distances(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """From each row to the nearest of `others`."""
    centre = others.mean(0)
    rows, others = rows - centre, others - centre
    lengths = np.square(others).sum(1)
    least = np.concatenate([(lengths - 2 * block @ others.T).min(1) for block in _blocks(rows)])
    return np.sqrt((least + np.square(rows).sum(1)).clip(0))


def _kernel_sums(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    return np.concatenate([kernel(block, right).sum(1) for block in _blocks(left)])


def _blocks(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + _BLOCK_ROWS] for start in range(0, len(rows), _BLOCK_ROWS)]
