"""The AP that a detector is expected to lose, from a study's fit."""

import math
from typing import Annotated, NamedTuple, Self

import numpy as np
from msgspec import Meta, Struct

COVERAGE = 0.9
_NORMAL_QUANTILE = 1.645
_SLACK = 0.05
"""How far beyond the study's range still counts as within it, as a share of that range."""


class ExpectedDrop(Struct):
    value: float
    """In COCO's AP, which runs from 0 to 1."""
    low: float
    high: float
    extrapolating: bool
    """The images are further out than any set of the study."""
    uses_confidence: bool

    def __str__(self) -> str:
        beyond = ", beyond the study's range" * self.extrapolating
        return f"expected AP drop {self.value:.2f} ({self.low:.2f} to {self.high:.2f}{beyond})"


class Signals(NamedTuple):
    """Each with its standard error."""

    shift: float
    """The distance between the sets' means, in the baseline's standard deviations, in KID's space."""
    shift_error: float = 0
    confidence: float | None = None
    confidence_error: float = 0

    @classmethod
    def of(cls, kid: float, kid_error: float, spread: float, confidences: np.ndarray) -> Self:
        shift, further = (math.sqrt(max(value, 0) / max(spread, 1e-12)) for value in (kid, max(kid, 0) + kid_error))
        if len(confidences) < 2:
            return cls(shift, further - shift)
        error = confidences.std(ddof=1) / math.sqrt(len(confidences))
        return cls(shift, further - shift, float(confidences.mean()), float(error))


Predictors = Annotated[list[float], Meta(min_length=1, max_length=2)]


class Line(Struct):
    """The share of its AP that a detector loses, from the shift and perhaps the share of confidence that it loses."""

    intercept: float
    slopes: Predictors
    lowest: Predictors
    highest: Predictors
    margin: float
    """Half the interval's width, from the errors on kinds of condition that were left out of the fit."""

    def __post_init__(self) -> None:
        if not len(self.slopes) == len(self.lowest) == len(self.highest):
            raise ValueError("the predictors differ in number")

    def predict(self, ap: float, values: np.ndarray, errors: np.ndarray | float = 0) -> ExpectedDrop:
        share = float(np.clip(self.intercept + values @ self.slopes, 0, 1))
        margin = math.hypot(self.margin, *(_NORMAL_QUANTILE * np.multiply(errors, self.slopes)))
        slack = _SLACK * np.subtract(self.highest, self.lowest) + _NORMAL_QUANTILE * errors
        outside = bool(np.any((values < self.lowest - slack) | (values > self.highest + slack)))
        value, low, high = (ap * np.clip([share, share - margin, share + margin], 0, 1)).round(4).tolist()
        return ExpectedDrop(value, low, high, outside, len(self.slopes) > 1)


class AccuracyFit(Struct):
    look: str
    """The one that the detector was trained on."""
    ap: float
    confidence: float
    """Both without drift."""
    detector: str | None
    by_shift: Line
    with_confidence: Line

    def predict(self, signals: Signals, detector: str | None) -> ExpectedDrop:
        """Confidence counts only if it is the studied detector's."""
        shift, shift_error, confidence, confidence_error = signals
        if confidence is None or detector != self.detector or not self.confidence:
            return self.by_shift.predict(self.ap, np.array([shift]), np.array([shift_error]))
        values, errors = (shift, 1 - confidence / self.confidence), (shift_error, confidence_error / self.confidence)
        return self.with_confidence.predict(self.ap, np.array(values), np.array(errors))
