"""FID and KID of a large window that moves on by a quarter at a time: only the new quarter's products are computed."""

import hashlib
from collections import OrderedDict
from dataclasses import dataclass, field

import numpy as np

from .distances import Distances, Sample, cubed, frechet, unbiased_kid

QUARTERS = 4
ROLLING_ROWS = range(128, 2049)
"""Smaller windows cost little anyway, and larger ones are cheaper from their covariance."""
KEPT_BYTES = 64 * 2**20


@dataclass
class _Quarter:
    rows: np.ndarray
    """Less the reference's mean. Then float32 products are good to six digits of the spread."""
    along_mean: np.ndarray
    cross: np.ndarray
    """With the reference's centred rows."""
    between: np.ndarray
    """Each row's mean kernel with the reference."""
    total: np.ndarray
    pairs: dict[bytes, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)
    """With itself and earlier quarters: the products of the rows, and of the `cross` matrices."""


class Rolling:
    """Quarters are known by their content, so any camera's window may come, and a restart changes no digit."""

    def __init__(self, reference: Sample) -> None:
        self._reference, centred = reference, reference.rows - reference.mean
        self._centred, self._along_mean = centred.astype(np.float32), self._lift(centred)
        self._quarters: OrderedDict[bytes, _Quarter] = OrderedDict()

    def distances(self, window: np.ndarray) -> Distances:
        reference, (count, dimensions) = self._reference, window.shape
        quarters = [self._quarter(rows) for rows in np.array_split(np.ascontiguousarray(window), QUARTERS)]
        products, squared = _assemble(quarters)
        quarter_bytes = count * (4 * dimensions + 8 * len(reference.rows) + 12 * count) // QUARTERS
        while len(self._quarters) > max(KEPT_BYTES // quarter_bytes, QUARTERS):
            self._quarters.popitem(last=False)
        along_mean, between = np.hstack([(each.along_mean, each.between) for _, each in quarters])
        gap = np.square(sum(each.total for _, each in quarters) / count).sum()
        variance = (np.trace(products) - count * gap) / (count - 1)
        squared -= squared.mean(0)
        squared -= squared.mean(1, keepdims=True)
        squared /= (count - 1) * (len(reference.rows) - 1)
        kernels = cubed(products + along_mean + along_mean[:, None], dimensions)
        within = (kernels.sum(1) - kernels.diagonal()) / (count - 1)
        fid = frechet(gap + variance + reference.total_variance, squared)
        return Distances(fid, *unbiased_kid(reference, within, between))

    def _lift(self, centred: np.ndarray) -> np.ndarray:
        """Two rows' product is that of their centred forms, plus this of each."""
        mean = self._reference.mean
        return centred @ mean + mean @ mean / 2

    def _quarter(self, rows: np.ndarray) -> tuple[bytes, _Quarter]:
        if (key := hashlib.sha256(rows.data).digest()) not in self._quarters:
            centred = rows - self._reference.mean
            short, along_mean = centred.astype(np.float32), self._lift(centred)
            cross = (short @ self._centred.T).astype(float)
            between = cubed(cross + self._along_mean + along_mean[:, None], rows.shape[1]).mean(1)
            self._quarters[key] = _Quarter(short, along_mean, cross, between, centred.sum(0))
        self._quarters.move_to_end(key)
        return key, self._quarters[key]


def _assemble(quarters: list[tuple[bytes, _Quarter]]) -> np.ndarray:
    """Both kinds of product, for all pairs of rows."""
    ends = np.cumsum([len(each.rows) for _, each in quarters])
    spans = [slice(end - len(each.rows), end) for end, (_, each) in zip(ends, quarters, strict=True)]
    whole, keys = np.empty((2, ends[-1], ends[-1])), {key for key, _ in quarters}
    for later, (_, quarter) in enumerate(quarters):
        quarter.pairs = {key: pair for key, pair in quarter.pairs.items() if key in keys}
        for earlier, (key, other) in enumerate(quarters[: later + 1]):
            if key not in quarter.pairs:
                quarter.pairs[key] = quarter.rows @ other.rows.T, quarter.cross @ other.cross.T
            for matrix, part in zip(whole, quarter.pairs[key], strict=True):
                matrix[spans[later], spans[earlier]], matrix[spans[earlier], spans[later]] = part, part.T
    return whole
