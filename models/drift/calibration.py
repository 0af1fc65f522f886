"""What FID and KID come to without any drift, found by holding windows out of the baseline."""

from typing import NamedTuple

import numpy as np

from .distances import Sample, fid, kernel

POOL = 2000
KID_DRAWS = 4000
SEQUENCE_LIKENESS = 0.7
_TINY = 1e-12


class Normal(NamedTuple):
    fid: float
    kid_scale: float
    """The mean size of KID. Its mean would not do: that is zero."""
    kid_threshold: float
    single_kid: float
    """One window's KID: what the paper divides by."""
    kid_mean: float
    """Zero for independent images, and more for the frames of a video."""

    @classmethod
    def of(cls, fid: float, kids: np.ndarray, false_alarm_rate: float, independent: float | None = None) -> "Normal":
        """`independent` is how many separate windows the `kids` amount to, if they are few."""
        threshold = np.quantile(kids, 1 - false_alarm_rate, method="higher")
        if independent:
            # The worst of k independent windows is passed once in k. An exponential tail reaches the rate asked for.
            reach = max(1, np.log(false_alarm_rate) / -np.log(max(independent, 4)))
            threshold = kids.mean() + reach * (threshold - kids.mean())
        return cls(
            fid=max(float(fid), _TINY),
            kid_scale=max(float(np.abs(kids).mean()), _TINY),
            kid_threshold=max(float(threshold), 1e-9),
            single_kid=float(kids[0]) or _TINY,
            kid_mean=float(kids.mean()),
        )


def calibrate(rows: np.ndarray, contiguous: bool, size: int, false_alarm_rate: float) -> Normal:
    """The normal scores of `size` new images against all of `rows`."""
    rng, total = np.random.default_rng(0), len(rows)
    if total > POOL:
        rows = rows[:POOL] if contiguous else rows[rng.choice(total, POOL, replace=False)]
    held = min(size, len(rows) // 2)
    windows = _draw_windows(rng, len(rows), held, contiguous)
    kids = _held_out_kids(rows, windows)
    picks = windows[:: max(1, len(windows) // int(np.clip(2000 // held, 3, 16)))]
    normal_fid = _mean_fid(rows, picks, thinning=1)
    # Holding out leaves smaller samples than will be compared, and both scores grow as samples shrink.
    rest = len(rows) - held
    exponent = np.log2(_mean_fid(rows, picks, thinning=2) / normal_fid).clip(0, 1)
    normal_fid *= ((1 / total + 1 / size) / (1 / rest + 1 / held)) ** exponent
    if contiguous:
        return Normal.of(normal_fid, kids, false_alarm_rate, independent=len(rows) / held)
    return Normal.of(normal_fid, kids * _kid_spread(total, size) / _kid_spread(rest, held), false_alarm_rate)


def is_sequence(rows: np.ndarray) -> bool:
    """Whether neighbours are far more alike than any two rows, as in a folder of a video's frames."""
    shuffled = np.random.default_rng(0).permutation(rows)
    neighbours, any_two = (np.median(np.linalg.norm(np.diff(each, axis=0), axis=1)) for each in (rows, shuffled))
    return bool(neighbours < SEQUENCE_LIKENESS * any_two)


def _draw_windows(rng: np.random.Generator, count: int, size: int, contiguous: bool) -> np.ndarray:
    """One row of membership flags per window."""
    if contiguous:
        offsets = np.arange(count) - np.arange(count - size + 1)[:, None]
        return (offsets >= 0) & (offsets < size)
    return rng.permuted(np.tile(np.arange(count) < size, (KID_DRAWS, 1)), axis=1)


def _held_out_kids(rows: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Each window's KID against the other rows, all from one kernel matrix."""
    pairs = kernel(rows, rows)
    # KID ignores a constant, and without it float32 is exact enough.
    pairs = (pairs - pairs.mean()).astype(np.float32)
    np.fill_diagonal(pairs, 0)
    reach = windows.astype(np.float32) @ pairs
    within = reach.sum(1, np.float64, where=windows)
    between = reach.sum(1, np.float64) - within
    outside = pairs.sum(dtype=np.float64) - within - 2 * between
    size = int(windows[0].sum())
    rest = len(rows) - size
    return within / (size * (size - 1)) + outside / (rest * (rest - 1)) - 2 * between / (size * rest)


def _mean_fid(rows: np.ndarray, windows: np.ndarray, thinning: int) -> float:
    rng = np.random.default_rng(1)

    def part(members: np.ndarray) -> Sample:
        return Sample(rows[rng.permutation(np.flatnonzero(members))[::thinning]])

    return max(float(np.mean([fid(part(~window), part(window)) for window in windows])), _TINY)


def _kid_spread(first: int, second: int) -> float:
    """Proportional to KID's standard deviation between two samples of one distribution."""
    return (1 / (first * (first - 1)) + 1 / (second * (second - 1)) + 2 / (first * second)) ** 0.5
