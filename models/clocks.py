"""Checks on a camera's timestamps, and the fallbacks for when they are false.

There are three sources of time, in order of preference: the capture time, the receive time (the Kafka record's
timestamp) and the frame count. Each is the same on redelivery, so results do not depend on when a worker runs.
"""

from msgspec import Struct, field

MIN_INTERVAL_SECONDS = 0.003
"""A shorter step is not a frame interval. It admits 240 fps with timestamps in whole milliseconds."""
MAX_INTERVAL_SECONDS = 32 * 86_400
"""A longer step is a clock that was set."""
EVENT_WINDOW_FRAMES = 16
FREQUENT_EVENT_COUNT = 4
"""Restarts or clock jumps are ignored while this many of the last EVENT_WINDOW_FRAMES frames had one."""
STALL_SECONDS = 1
"""The capture clock is stalled once it lags its minimum progress by more than this."""
MAX_LAG_SECONDS = 2 * STALL_SECONDS
"""Bounds the time until a clock that runs again is trusted."""
REPEATED_TIMESTAMP_LAG_SECONDS = 1 / 60
REPEATED_TIMESTAMP_LAG_RATIO = 0.5
"""A repeated timestamp adds this fraction of the receive interval to the lag, and at least the constant above.
Timestamps in whole seconds stay within STALL_SECONDS up to 60 fps."""
MIN_CLOCK_RATE = 0.1
"""Capture seconds per receive second. A recording may be uploaded this slowly."""


class EventWindow(Struct):
    """Which of the last EVENT_WINDOW_FRAMES frames had some event, one bit per frame."""

    bits: int = 0

    def record(self, has_event: bool) -> None:
        self.bits = (self.bits << 1 | has_event) % (1 << EVENT_WINDOW_FRAMES)

    @property
    def is_frequent(self) -> bool:
        return self.bits.bit_count() >= FREQUENT_EVENT_COUNT


class TimestampSeries(Struct):
    """One clock's timestamps, one per frame."""

    latest: float | None = None
    jumps: EventWindow = field(default_factory=EventWindow)

    def advance(self, timestamp: float) -> float | None:
        """Return the seconds since the previous timestamp, or None if it is the first or the clock jumps."""
        previous = self.latest
        self.latest = timestamp
        if previous is None:
            return None
        step = timestamp - previous
        is_jump = not 0 <= step <= MAX_INTERVAL_SECONDS
        self.jumps.record(is_jump)
        return None if is_jump or self.jumps.is_frequent else step


class ClockValidator(Struct):
    """Decides frame by frame whether a camera's capture clock can be trusted.

    A clock that runs fast is trusted, because a recording that is sent in a burst looks the same.
    """

    captured: TimestampSeries = field(default_factory=TimestampSeries)
    received: TimestampSeries = field(default_factory=TimestampSeries)
    lag_seconds: float = 0
    receive_interval: float = 0
    """Between the last two frames, in seconds. 0 if there is no receive time or it jumps."""

    def advance(self, captured_at: float, received_at: float | None) -> bool:
        """Take the next frame's timestamps. Returns False while the capture clock is stalled or keeps jumping."""
        self.receive_interval = 0 if received_at is None else self.received.advance(received_at) or 0
        step = self.captured.advance(captured_at)
        if step is not None:
            self.lag_seconds = min(max(self.lag_seconds + self._get_lag_change(step), 0), MAX_LAG_SECONDS)
        return self.lag_seconds <= STALL_SECONDS and not self.captured.jumps.is_frequent

    def _get_lag_change(self, step: float) -> float:
        if step < MIN_INTERVAL_SECONDS:
            return max(REPEATED_TIMESTAMP_LAG_SECONDS, REPEATED_TIMESTAMP_LAG_RATIO * self.receive_interval)
        # The limit keeps one long pause of the sender from counting as a stall.
        return MIN_CLOCK_RATE * min(self.receive_interval, MAX_LAG_SECONDS) - step
