"""One frame set against its camera's past: what every rule starts from."""

import numpy as np

from ..calibration import Range, Scores
from ..look import Look, halve
from ..state import CameraState
from ..thresholds import Thresholds

SAME_FRAME = 0.5
"""Grey levels by which noise and re-encoding can move a fingerprint."""
KNOWN_VIEW = 4
"""Grey levels within which a view is one that the camera has had."""
LATELY_SECONDS = 2


class Case:
    def __init__(
        self, look: Look, scores: Scores, distances: np.ndarray, state: CameraState, limits: Thresholds
    ) -> None:
        """`distances` are to each frame in the history, oldest first."""
        self.look, self.scores, self.distances, self.state, self.limits = look, scores, distances, state, limits
        self.nearest, self.latest = float(distances.min()), float(distances[-1])
        self.ongoing = state.fault.kind if state.fault else None
        self.long = Range(state.scores)
        self.lately = Range(state.scores[-state.clock.frames_in(LATELY_SECONDS, at_least=6) :])
        self.usual, self.moving = self.lately.at(0.5), self.lately.is_moving(state.clock.interval)
        # The longer since the last good frame, the less a moving camera can be predicted.
        gap = state.skipped + state.resumed
        self.margin = limits.surprise * ((1 + gap) ** 2 if self.moving else 1 + min(gap, 1))

    @property
    def surprised(self) -> bool:
        """MSE and SSIM are both outside this camera's own range."""
        highest_mse, lowest_ssim = self.long.at(0.95).mse, self.long.at(0.05).ssim
        ssim_limit = max(1 - self.margin * (1 - lowest_ssim), lowest_ssim / self.margin)
        return self.scores.mse > self.margin * highest_mse + 4 and self.scores.ssim < ssim_limit

    @property
    def jumped(self) -> bool:
        """MSE is well above what it has been lately."""
        return self.scores.mse > self.margin * self.lately.at(0.75).mse + 4

    @property
    def gains(self) -> np.ndarray:
        """Each cell's brightness over that in the last good frame."""
        return (self.look.level + 1) / (halve(self.state.last_fingerprint) + 1)
