"""One partition's states, and the compacted records that keep them.

A source is saved as a head under its key, plus one record per bulk part under `key NUL name`. Parts go
out before the head that names them and are deleted after the head that drops them, so the log is
whole wherever a crash cuts it.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from ..models.errors import InputError
from ..models.monitor import State
from .wire import Incoming

STATE_FORMAT = 4
SEPARATOR = b"\0"
REMEMBERED_RECORDS = 256

StateT = TypeVar("StateT", bound=State)


class Progress(msgspec.Struct):
    """How far a source's state has got, to tell a redelivered record from a new one."""

    partition: int = -1
    offset: int = -1
    timestamp: float = 0
    recent: list[int] = []

    def admit(self, record: Incoming, identity: int | None) -> bool:
        # An old offset with a newer timestamp means that the topic was created anew.
        if record.partition == self.partition and record.offset <= self.offset and record.timestamp <= self.timestamp:
            return False
        self.partition, self.offset = record.partition, record.offset
        self.timestamp = max(self.timestamp, record.timestamp)
        if identity is not None:
            if identity in self.recent:
                return False
            self.recent = [*self.recent[1 - REMEMBERED_RECORDS :], identity]
        return True


class LastCheck(msgspec.Struct):
    """When the monitor last produced a result for a source. Coverage is derived from it."""

    timestamp: float | None = None
    """The worker's wall clock, which no camera can set."""
    error: str | None = None
    """Why the source's input has produced no result since."""
    pavement: bool = False
    """Whether the source's latest record had the `pavement` header."""


class _Head(msgspec.Struct):
    format: int
    progress: Progress
    parts: list[str]
    state: msgspec.Raw
    last_check: LastCheck = msgspec.field(default_factory=LastCheck)


class Snapshot(NamedTuple):
    """A copy of one source's state that later changes do not affect."""

    encoded_state: bytes
    parts: dict[str, bytes]
    progress: Progress


@dataclass
class Entry(Generic[StateT]):
    state: StateT
    progress: Progress = field(default_factory=Progress)
    last_check: LastCheck = field(default_factory=LastCheck)
    saved_parts: set[str] = field(default_factory=set)
    unsaved: bool = False
    heard_at: float = field(default_factory=time.monotonic)
    overdue_at_offset: int | None = None
    has_failed: bool = False
    """The monitor has raised an exception on this source since the partition was assigned."""

    def get_last_seen_time(self, now: float) -> float:
        """The worker's own clock covers for record timestamps that are false."""
        record_time = self.progress.timestamp if self.progress.timestamp <= now else 0
        return max(record_time, self.last_check.timestamp or 0)

    def take_snapshot(self) -> Snapshot:
        return Snapshot(encode_state(self.state), dict(self.state.parts), msgspec.structs.replace(self.progress))

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        self.state = _decode_state(snapshot.encoded_state, type(self.state))
        self.state.parts = snapshot.parts
        self.progress = snapshot.progress


class PartitionStates(Generic[StateT]):
    def __init__(self, state_type: type[StateT], saved: dict[bytes, bytes]) -> None:
        """`saved` is the latest value of each key in the state topic's partition."""
        self._state_type = state_type
        self.entries = {key: self._load(key, saved) for key in saved if SEPARATOR not in key}
        self.rejections: dict[bytes, tuple[float, str]] = {}
        """By key, the monotonic time and reason of the latest record that never reached the monitor. Not saved."""
        self._forgotten: list[bytes] = []
        for name in saved:
            key, separator, part = name.partition(SEPARATOR)
            if separator:
                self.entry(key).saved_parts.add(part.decode())

    def entry(self, key: bytes) -> Entry[StateT]:
        if key not in self.entries:
            self.entries[key] = Entry(self._state_type())
        return self.entries[key]

    def forget(self, key: bytes) -> None:
        parts = self.entries.pop(key).saved_parts
        self._forgotten += [key, *(key + SEPARATOR + name.encode() for name in parts)]

    def discard_offsets_from(self, end_offset: int) -> None:
        """Offsets that the input partition has not reached belong to a deleted topic, and mark no redelivery."""
        for entry in self.entries.values():
            if entry.progress.offset >= end_offset:
                entry.progress.partition = -1
                entry.progress.timestamp = 0

    def mark_all_unsaved(self) -> None:
        """Make the next `take_changes` write every head and part again."""
        for entry in self.entries.values():
            entry.unsaved = True
            entry.saved_parts -= entry.state.parts.keys()

    def take_changes(self) -> Iterator[tuple[bytes, bytes | None]]:
        """The records that bring the log up to date, in the order they must be written."""
        forgotten, self._forgotten = self._forgotten, []
        yield from ((key, None) for key in forgotten)
        for key, entry in self.entries.items():
            if not entry.unsaved:
                continue
            parts, prefix = entry.state.parts, key + SEPARATOR
            yield from ((prefix + name.encode(), data) for name, data in parts.items() if name not in entry.saved_parts)
            state = msgspec.Raw(encode_state(entry.state))
            yield key, _encoder.encode(_Head(STATE_FORMAT, entry.progress, list(parts), state, entry.last_check))
            yield from ((prefix + name.encode(), None) for name in entry.saved_parts - parts.keys())
            entry.saved_parts, entry.unsaved = set(parts), False

    def _load(self, key: bytes, saved: dict[bytes, bytes]) -> Entry[StateT]:
        if (version := msgspec.msgpack.decode(saved[key])["format"]) > STATE_FORMAT:
            raise InputError(f"the state of {key.decode()!r} has format {version}, which needs a newer Framewatch")
        head = msgspec.msgpack.decode(saved[key], type=_Head)
        state = _decode_state(head.state, self._state_type)
        names = {name: key + SEPARATOR + name.encode() for name in head.parts}
        # A frozen worker that wakes can write a stale head, whose oldest parts are gone.
        state.parts = {name: saved[record] for name, record in names.items() if record in saved}
        return Entry(state, head.progress, head.last_check)


def encode_state(state: State) -> bytes:
    """Encode everything but the parts."""
    return _encoder.encode(msgspec.structs.replace(state, parts={}))


def _decode_state(encoded: bytes | msgspec.Raw, state_type: type[StateT]) -> StateT:
    return msgspec.msgpack.decode(encoded, type=state_type, dec_hook=_decode_array)


def _encode_array(array: Any) -> Any:
    if isinstance(array, np.generic):
        return array.item()
    return array.dtype.str, array.shape, array.tobytes()


def _decode_array(_: type, encoded: Any) -> np.ndarray:
    dtype, shape, data = encoded
    return np.frombuffer(data, dtype).reshape(shape).copy()


_encoder = msgspec.msgpack.Encoder(enc_hook=_encode_array)
