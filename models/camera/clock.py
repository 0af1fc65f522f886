"""A camera's stream time and frame rate."""

import math
from statistics import median_high, median_low

from msgspec import Struct, field

from ..clocks import MAX_INTERVAL_SECONDS, MIN_INTERVAL_SECONDS, ClockValidator, EventWindow
from ..monitor import Frame

UNKNOWN_INTERVAL_SECONDS = 1 / 60
"""The frame interval when no timestamp gives one. A high rate makes the rules wait longer rather than misfire."""
MAX_MISSING_FRAMES = 60
MAX_GAP_SECONDS = 1
"""A gap adds at most this to stream time, so that a false date cannot empty the history."""
GAP_INTERVALS = 2.5
"""A step of more frame intervals than this means missing frames. A shorter one is jitter."""
MIN_GAP_DETECTION_INTERVAL_SECONDS = 0.7 / 60
"""At shorter frame intervals, as in a burst, only a step over MAX_GAP_SECONDS means missing frames."""
INTERVAL_COUNT = 9


class Clock(Struct):
    """Stream time that only moves forward, whatever the sender's clock does."""

    seconds: float = 0
    session: str = ""
    seq: int = -1
    captured_at: float = 0
    intervals: list[float] = []
    interval: float = 0.1
    validator: ClockValidator = field(default_factory=ClockValidator)
    restarts: EventWindow = field(default_factory=EventWindow)
    received_at: float | None = None
    receive_intervals: list[float] = []
    incident_seconds: float = 0
    """Like `seconds`, but a step over MAX_GAP_SECONDS counts only as far as the receive time confirms it.
    A capture clock that runs fast then cannot split a returning fault into many incidents."""

    def advance(self, frame: Frame) -> int:
        """Take the next frame. Returns an estimate of the number of frames that are missing before it."""
        is_first = self.seq < 0
        elapsed = frame.captured_at - self.captured_at
        is_restart = not is_first and (frame.session != self.session or frame.seq < self.seq)
        is_trusted = self.validator.advance(frame.captured_at, frame.received_at)
        self.restarts.record(is_restart)
        if self.received_at is not None and frame.received_at is not None:
            self.receive_intervals = [*self.receive_intervals[1 - INTERVAL_COUNT :], self.validator.receive_interval]
        self.session = frame.session
        self.seq = frame.seq
        self.captured_at = frame.captured_at
        self.received_at = frame.received_at
        if is_first:
            return 0
        if not is_trusted:
            elapsed = self.validator.receive_interval
        # A restart relaxes the rules, so one on every frame must not count.
        if (is_restart and not self.restarts.is_frequent) or not 0 <= elapsed <= MAX_INTERVAL_SECONDS:
            self._add_seconds(self.interval)
            return MAX_MISSING_FRAMES
        return self._advance_by(elapsed)

    def get_arrival_interval(self) -> float | None:
        """Return the usual seconds between two frames' arrivals, or None before the second frame."""
        if not self.receive_intervals:
            return self.interval if self.intervals else None
        # After a backlog, a slow camera's rate is known as soon as one arrival confirms its capture interval.
        confirmed_interval = min(self.receive_intervals[-1], median_low(self.intervals or [0]))
        return max(median_low(self.receive_intervals), confirmed_interval)

    def frames_in(self, seconds: float, at_least: int = 1) -> int:
        return max(at_least, math.ceil(seconds / self.interval - 0.01))

    def _advance_by(self, elapsed: float) -> int:
        self.intervals = [*self.intervals[1 - INTERVAL_COUNT :], elapsed]
        median = median_high(self.intervals)
        if median >= MIN_INTERVAL_SECONDS:
            self.interval = median
            step = elapsed
        else:
            self.interval = UNKNOWN_INTERVAL_SECONDS
            step = max(elapsed, UNKNOWN_INTERVAL_SECONDS)
        self._add_seconds(min(step, max(self.interval, MAX_GAP_SECONDS)))
        gap_seconds = MAX_GAP_SECONDS if median < MIN_GAP_DETECTION_INTERVAL_SECONDS else GAP_INTERVALS * self.interval
        return min(round(elapsed / self.interval) - 1, MAX_MISSING_FRAMES) if elapsed > gap_seconds else 0

    def _add_seconds(self, step: float) -> None:
        self.seconds += step
        if self.received_at is not None:
            step = min(step, max(self.validator.receive_interval, MAX_GAP_SECONDS))
        self.incident_seconds += step
