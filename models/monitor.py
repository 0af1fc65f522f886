"""What the three monitors share: frames in, results and alerts out, state in between."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple, Protocol, TypeVar

import msgspec
from msgspec import Struct

from .clocks import MIN_INTERVAL_SECONDS, ClockValidator, EventWindow
from .errors import InputError
from .images import Picture
from .incidents import Alert, Incidents
from .overlap import ahead, attempt

Origin = tuple[int, int]
"""A record's partition and offset."""
NOWHERE = (-1, -1)
ASSUMED_INTERVAL_SECONDS = 0.1
"""The frame interval that sampling assumes when neither of a camera's clocks is usable."""


class Frame(NamedTuple):
    source: str
    picture: Picture
    seq: int
    captured_at: float
    """Seconds since 1970."""
    session: str = ""
    origin: Origin = NOWHERE
    received_at: float | None = None
    """The Kafka record's timestamp, in seconds since 1970. It is the fallback for a false `captured_at`."""


class State(Struct, kw_only=True, dict=True):
    """All that a monitor remembers of one source. Stored states outlive releases: give new fields defaults."""

    parts: dict[str, bytes] = {}
    """Bulk data, saved once under its name. A name is never reused for other bytes."""
    accepted: str = ""
    """The last `camera accept` that has been acted on."""

    def relearn(self) -> None:
        """The camera has a new view, which an operator says is right."""

    def incident_slots(self) -> list[Incidents]:
        return []

    def open_kinds(self) -> list[str]:
        """One for each open incident."""
        return [each.kind for each in self.incident_slots() if each.open_id]


@dataclass
class Outcome:
    result: Struct | None = None
    alerts: list[Alert] = field(default_factory=list)
    error: str | None = None
    """Why the input could not be read."""


PreparedT = TypeVar("PreparedT")
StateT = TypeVar("StateT", bound=State, contravariant=True)
InputT = TypeVar("InputT", contravariant=True)


class Monitor(Protocol[InputT, StateT]):
    def process(self, inputs: Sequence[InputT], states: Sequence[StateT], /) -> list[Outcome]:
        """One outcome per input. Each input comes with its source's state, which is updated in place."""
        ...


class SamplingClock(Struct):
    """Divides one camera's stream into sampling periods, whatever its timestamps are."""

    validator: ClockValidator = msgspec.field(default_factory=ClockValidator)
    session: str = ""
    session_changes: EventWindow = msgspec.field(default_factory=EventWindow)
    fallback_seconds: float = 0
    """Stream time that has passed while the capture clock was false."""

    def advance(self, frame: Frame, every_seconds: float) -> tuple[str, int]:
        """Take the next frame and return the id of its period. Call it once for every frame."""
        self.session_changes.record(frame.session != self.session)
        self.session = frame.session
        session = "" if self.session_changes.is_frequent else frame.session
        if self.validator.advance(frame.captured_at, frame.received_at):
            return session, _get_period_index(frame.captured_at, every_seconds)
        interval = self.validator.receive_interval
        self.fallback_seconds += interval if interval >= MIN_INTERVAL_SECONDS else ASSUMED_INTERVAL_SECONDS
        # Negative, so that it never equals a period of capture time.
        return session, -1 - _get_period_index(self.fallback_seconds, every_seconds)


class SampledState(State, kw_only=True):
    last_sample: tuple[str, int] | None = None
    sampling_clock: SamplingClock = msgspec.field(default_factory=SamplingClock)


def _get_period_index(seconds: float, every_seconds: float) -> int:
    return math.floor(seconds / every_seconds + 1e-4)


def samples(
    frames: Sequence[Frame],
    states: Sequence[SampledState],
    every_seconds: float,
    prepare: Callable[[Picture], PreparedT],
    threads: int = 1,
) -> Iterator[tuple[int, PreparedT | InputError]]:
    """Yield the index and prepared image of each period's first readable frame, and each error before it."""
    slots = [state.sampling_clock.advance(frame, every_seconds) for frame, state in zip(frames, states, strict=True)]
    latest = {}
    likely = []
    for slot, state in zip(slots, states, strict=True):
        likely.append(slot != latest.get(id(state), state.last_sample))
        latest[id(state)] = slot
    # These are the samples unless one is unreadable.
    prepared = ahead(prepare, (frame.picture for frame in compress(frames, likely)), threads)
    for index, (slot, state) in enumerate(zip(slots, states, strict=True)):
        early = next(prepared)[1] if likely[index] else None
        if slot != state.last_sample:
            result = attempt(prepare, frames[index].picture) if early is None else early
            state.last_sample = state.last_sample if isinstance(result, InputError) else slot
            yield index, result
