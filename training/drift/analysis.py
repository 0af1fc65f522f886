"""From a study's table to its correlations, its fitted lines, and how well they predict."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from scipy import stats

from ...models.drift.accuracy import COVERAGE, AccuracyFit, ExpectedDrop, Line
from ...models.errors import InputError

MEASURES = ("ap", "ap_small", "ap_medium", "ap_large")
SCORES = ("rfid", "rkid", "rkid_paper")
RIDGE = 0.3
LEAST_SETS, LEAST_KINDS = 4, 2


class Row(Struct, kw_only=True):
    """One set, as a line of the paper's Table 1."""

    site: str
    name: str
    kind: str | None
    """`None` for the site's set without drift."""
    ap: float
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    rfid: float
    rkid: float
    rkid_paper: float | None = None
    shift: float = 0
    confidence: float = 0
    images: int = 0


class Correlation(Struct):
    """Of a score with the absolute drop in a measure, over the drifted sets."""

    measure: str
    score: str
    pearson: float
    slope: float
    intercept: float
    points: list[tuple[float, float]]


class Validation(Struct):
    """Each kind of condition, predicted by a fit on the others."""

    predictors: str
    pearson: float | None
    absolute_error: float
    coverage: float
    width: float
    """Of the intervals, on average."""
    true: list[float]
    predicted: list[ExpectedDrop]


class Analysis(Struct):
    rows: list[Row]
    correlations: list[Correlation]
    validations: list[Validation]


class _Points(NamedTuple):
    predictors: np.ndarray
    normal_ap: np.ndarray
    lost: np.ndarray
    """As a share of `normal_ap`."""
    kinds: np.ndarray
    """Empty for a set without drift."""

    def where(self, chosen: np.ndarray) -> "_Points":
        return _Points(*(column[chosen] for column in self))

    def drifted_kinds(self) -> list[str]:
        return sorted(set(self.kinds.tolist()) - {""})


def analyse(rows: Sequence[Row]) -> Analysis:
    """Each site's rows must stand together, the one without drift first."""
    validations = [_validate(name, _points(rows, count)) for count, name in ((1, "shift"), (2, "shift and confidence"))]
    return Analysis(list(rows), correlate(rows), validations)


def correlate(rows: Sequence[Row]) -> list[Correlation]:
    found, pairs = [], [(row, normal) for row, normal in zip(rows, _normals(rows), strict=True) if row is not normal]
    for measure in MEASURES:
        for score in SCORES:
            values = [(getattr(row, score), getattr(normal, measure), getattr(row, measure)) for row, normal in pairs]
            points = [(x, before - after) for x, before, after in values if None not in (x, before, after)]
            if len(points) > 2 and (pearson := _pearson(*np.transpose(points))) is not None:
                slope, intercept = np.polyfit(np.array(points)[:, 0], np.array(points)[:, 1], 1).tolist()
                found.append(Correlation(measure, score, pearson, slope, intercept, points))
    return found


def fit_accuracy(rows: Sequence[Row], look: str, detector: str | None) -> AccuracyFit:
    """For the first row's site. The other sites lend their points."""
    return AccuracyFit(look, rows[0].ap, rows[0].confidence, detector, _fit(_points(rows, 1)), _fit(_points(rows, 2)))


def check_enough(kinds: Sequence[str]) -> None:
    if len(kinds) < LEAST_SETS or len(set(kinds)) < LEAST_KINDS:
        got = f"{len(kinds)} of {len(set(kinds))}"
        raise InputError(f"a fit needs {LEAST_SETS} drifted sets of {LEAST_KINDS} kinds or more, got {got}")


def _normals(rows: Sequence[Row]) -> list[Row]:
    normals: list[Row] = []
    for row in rows:
        normals.append(row if row.kind is None else normals[-1])
    return normals


def _points(rows: Sequence[Row], predictors: int) -> _Points:
    (ap, confidence), (normal_ap, normal_confidence) = (
        np.array([(row.ap, row.confidence) for row in each]).T for each in (rows, _normals(rows))
    )
    columns = [[row.shift for row in rows], 1 - confidence / normal_confidence.clip(1e-9)]
    kinds = np.array([row.kind or "" for row in rows])
    return _Points(np.transpose(columns[:predictors]), normal_ap, 1 - ap / normal_ap, kinds)


def _least_squares(points: _Points, margin: float = 0) -> Line:
    """Shift and confidence move together, so ridge regression weighs them, and a plain line scales their sum."""
    predictors, lost = points.predictors, points.lost
    scale = predictors.std(0).clip(1e-9)
    standard = (predictors - predictors.mean(0)) / scale
    weights = np.linalg.solve(standard.T @ standard + RIDGE * len(lost) * np.eye(len(scale)), standard.T @ lost) / scale
    intercept, gain = np.linalg.lstsq(np.c_[np.ones(len(lost)), predictors @ weights], lost)[0].tolist()
    return Line(intercept, (gain * weights).tolist(), predictors.min(0).tolist(), predictors.max(0).tolist(), margin)


def _fit(points: _Points) -> Line:
    errors = []
    for kind in points.drifted_kinds():
        line, left_out = _least_squares(points.where(points.kinds != kind)), points.where(points.kinds == kind)
        errors += [line.predict(1, x).value - lost for x, lost in zip(left_out.predictors, left_out.lost, strict=True)]
    # The sets of one kind err together, so it is the kinds that count as independent.
    quantile = stats.t.ppf((1 + COVERAGE) / 2, len(points.drifted_kinds()))
    return _least_squares(points, float(quantile * np.sqrt(np.mean(np.square(errors)))))


def _validate(name: str, points: _Points) -> Validation:
    """The interval, too, is made without the kind that it is tested on."""
    lines = {kind: _fit(points.where(points.kinds != kind)) for kind in points.drifted_kinds()}
    drifted = points.where(points.kinds != "")
    predicted = [lines[kind].predict(ap, x) for x, ap, _, kind in zip(*drifted, strict=True)]
    true = drifted.normal_ap * drifted.lost
    value, low, high = np.array([(each.value, each.low, each.high) for each in predicted]).T
    covered = (low <= true.clip(0) + 1e-4) & (true <= high + 1e-4)
    error, coverage, width = (float(each.mean()) for each in (np.abs(value - true), covered, high - low))
    return Validation(name, _pearson(value, true), error, coverage, width, true.tolist(), predicted)


def _pearson(first: np.ndarray, second: np.ndarray) -> float | None:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else None
