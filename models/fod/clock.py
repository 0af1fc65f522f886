"""The stream time between a camera's samples, which the debris timeouts count."""

from msgspec import Struct, field

from ..clocks import MIN_CLOCK_RATE, TimestampSeries
from ..monitor import Frame

MAX_STEP_SECONDS = 10
MAX_STEP_PERIODS = 2
"""A gap counts for at most the larger of these two limits, so that one outage does not expire an incident."""


class SampleTimer(Struct):
    """It is stored, so that a redelivered sample gets the same step after a restart."""

    captured: TimestampSeries = field(default_factory=TimestampSeries)
    received: TimestampSeries = field(default_factory=TimestampSeries)

    def advance(self, frame: Frame, every_seconds: float) -> float:
        """Return the seconds since the previous sample.

        They come from the capture time, or the receive time if that stalls or jumps, or else are `every_seconds`.
        """
        steps = [self.captured.advance(frame.captured_at)]
        if frame.received_at is not None:
            steps.append(self.received.advance(frame.received_at))
        for step in steps:
            if step is not None and step >= MIN_CLOCK_RATE * every_seconds:
                return min(step, max(MAX_STEP_SECONDS, MAX_STEP_PERIODS * every_seconds))
        return every_seconds
