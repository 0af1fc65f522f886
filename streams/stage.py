"""A monitor between its topics: records in, records out, no I/O."""

import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from ..models.errors import InputError
from ..models.incidents import Incidents, Moment, MonitorName
from ..models.monitor import Monitor, Outcome, State
from .failures import describe_failure, is_machine_failure
from .settings import Settings
from .state import Entry, PartitionStates, Snapshot, encode_state
from .topics import Topics
from .wire import MAX_NAME_BYTES, DeadLetter, Incoming, Outgoing, alert_record, marked_as_pavement

FRAMES_LOST = "frames_lost"
MAX_REJECTED_SOURCES = 1000
"""For each partition."""

Snapshots = dict[int, tuple[Entry[Any], Snapshot]]
"""By the entry's `id`."""


log = logging.getLogger(__name__)


class Parsed(NamedTuple):
    value: Any
    """The monitor's input; it has a `source`."""
    identity: int | None = None
    """The same for a record that its producer sent twice."""


@dataclass
class Stage:
    name: MonitorName
    settings: Settings
    input_topic: str
    parse: Callable[[Incoming], Parsed | None]
    """`None` passes a record over."""
    monitor: Monitor[Any, Any]
    write_result: Callable[[Any], list[Outgoing]]
    state_topic: str | None = None
    state_type: type[State] = State
    writes_dead_letters: bool = True
    is_background: bool = False
    """Its input is bulk data, which yields to live frames and does not count as lag."""
    source_of: Callable[[bytes], str] = bytes.decode
    """From a record's key."""
    accepted: Callable[[Any], str] = lambda _: ""
    """The latest `camera accept` for an input's source."""
    also_write: Callable[[Any, Outcome], list[Outgoing]] = lambda *_: []
    """From an input and its outcome."""
    on_failure: Callable[[Any], Outcome] = lambda _: Outcome()
    """The outcome that stands in for an input on which the monitor raised an exception."""
    get_expected_sources: Callable[[], Collection[str]] = frozenset
    """The sources that must be sending, even if they never have."""
    get_reader_error: Callable[[str], str | None] = lambda _: None
    """Why a source's reader cannot read it now."""
    get_check_interval: Callable[[Any], float] | None = None
    """From a camera's state, the seconds that may pass between results. Set on the stage that reads frames."""
    model: str = ""
    provider: str = ""
    partitions: dict[int, PartitionStates[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.topics = Topics(self.settings.topic_prefix)

    def process(self, records: Sequence[Incoming]) -> list[Outgoing]:
        """Run the monitor. A record on which it raises becomes a dead letter, and changes no state."""
        batch, isolated = [], []
        for record in records:
            entry = self._find_entry(record)
            # A source that keeps failing must not roll back the others in every batch.
            (isolated if entry and entry.has_failed else batch).append(record)
        return self._process_atomically(batch) + self._process_individually(isolated)

    def adopt(self, other: "Stage") -> None:
        """Use another model from the next batch on."""
        self.monitor, self.model, self.provider = other.monitor, other.model, other.provider

    def get_resume_offset(self, partition: int) -> int | None:
        """Return the offset after the last record in the saved state, if the state reflects every record."""
        if not (self.state_topic and self.writes_dead_letters):
            return None
        progresses = (entry.progress for entry in self.partitions[partition].entries.values())
        return max((progress.offset + 1 for progress in progresses if progress.partition == partition), default=None)

    def report_loss(self, partition: int, first: int, count: int) -> list[Outgoing]:
        """Records that retention deleted unread. It is over when it is known, so the incident opens and resolves."""
        source = f"{self.input_topic}/{partition}"
        incidents = Incidents()
        summary = f"retention deleted {count} records before the {self.name} workers read them"
        log.warning("%s: %s", source, summary)
        # The id must not depend on when it is noticed.
        moment = Moment(self.name, source, str(count), first, 0)
        opened = incidents.observe(FRAMES_LOST, moment, open_after=1, resolve_after=1)
        # The records never come back, so the incident expires and does not recover.
        alerts = list(filter(None, [opened, incidents.resolve(moment, "expired")]))
        for alert in alerts:
            alert.time = datetime.now(UTC)
            alert.summary = summary
            alert.evidence = {"count": count, "scope": "topic"}
        return self.write_outcome(Outcome(alerts=alerts))

    def take_state_changes(self, partitions: Iterable[int] | None = None) -> list[Outgoing]:
        return [
            Outgoing(self.state_topic, key, value, partition=partition)
            for partition in partitions or self.partitions
            for key, value in self.partitions[partition].take_changes()
            if self.state_topic
        ]

    def has_capacity(self) -> bool:
        return sum(len(states.entries) for states in self.partitions.values()) < self.settings.max_cameras

    def write_outcome(self, outcome: Outcome) -> list[Outgoing]:
        results = self.write_result(outcome.result) if outcome.result else []
        for alert in outcome.alerts:
            alert.model = getattr(outcome.result, "model", self.model)
        return results + [alert_record(self.topics.alerts, alert) for alert in outcome.alerts]

    def _process_individually(self, records: Sequence[Incoming]) -> list[Outgoing]:
        return [output for record in records for output in self._process_atomically([record])]

    def _process_atomically(self, records: Sequence[Incoming]) -> list[Outgoing]:
        snapshots: Snapshots = {}
        try:
            outputs = self._process_batch(records, snapshots)
            for entry, _ in snapshots.values():
                # State that cannot be saved must fail here, where its record is known, and not at the checkpoint.
                encode_state(entry.state)
            return outputs
        except Exception as error:
            if is_machine_failure(error):
                raise
            for entry, snapshot in snapshots.values():
                entry.restore_snapshot(snapshot)
            if len(records) == 1:
                return self._reject_failed(records[0], error)
        return self._process_individually(records)

    def _process_batch(self, records: Sequence[Incoming], snapshots: Snapshots) -> list[Outgoing]:
        """Add to `snapshots` each entry as it was before the batch changed it."""
        outputs, admitted = [], []
        for record in records:
            try:
                if (parsed := self.parse(record)) and (state := self._admit(record, parsed, snapshots)):
                    admitted.append((record, parsed.value, state))
            except InputError as error:
                self._remember_rejection(record, str(error))
                outputs += self._reject(record, str(error), None)
        outcomes = self.monitor.process([value for _, value, _ in admitted], [state for _, _, state in admitted])
        for (record, value, _), outcome in zip(admitted, outcomes, strict=True):
            outputs += self.write_outcome(outcome) + self.also_write(value, outcome)
            self._update_last_check(record, outcome)
            if outcome.error:
                outputs += self._reject(record, outcome.error, value)
        return outputs

    def _find_entry(self, record: Incoming) -> Entry[Any] | None:
        return self.partitions[record.partition].entries.get(record.key or b"") if self.state_topic else None

    def _update_last_check(self, record: Incoming, outcome: Outcome) -> None:
        if not (entry := self._find_entry(record)):
            return
        entry.last_check.pavement = marked_as_pavement(record)
        if outcome.error:
            entry.last_check.error = outcome.error
        elif outcome.result:
            entry.last_check.error = None
            entry.last_check.timestamp = time.time()

    def _remember_rejection(self, record: Incoming, reason: str) -> None:
        if not (self.state_topic and record.key):
            return
        rejections = self.partitions[record.partition].rejections
        key = record.key[:MAX_NAME_BYTES]
        rejections.pop(key, None)
        rejections[key] = (time.monotonic(), reason)
        if len(rejections) > MAX_REJECTED_SOURCES:
            del rejections[next(iter(rejections))]

    def _admit(self, record: Incoming, parsed: Parsed, snapshots: Snapshots) -> State | None:
        if not self.state_topic:
            return self.state_type()
        assert record.key
        if record.key not in self.partitions[record.partition].entries and not self.has_capacity():
            limit = self.settings.max_cameras
            raise InputError(f"this worker already has {limit} cameras; add workers, or raise max_cameras")
        entry: Entry[State] = self.partitions[record.partition].entry(record.key)
        if id(entry) not in snapshots:
            snapshots[id(entry)] = (entry, entry.take_snapshot())
        if not entry.progress.admit(record, parsed.identity):
            return None
        entry.unsaved, entry.heard_at, entry.overdue_at_offset = True, time.monotonic(), None
        if (accepted := self.accepted(parsed.value)) not in ("", entry.state.accepted):
            entry.state.accepted = accepted
            entry.state.relearn()
        return entry.state

    def _reject(self, record: Incoming, reason: str, value: Any) -> list[Outgoing]:
        log.warning("%s partition %d offset %d: %s", record.topic, record.partition, record.offset, reason)
        return self._write_dead_letter(record, reason, value) if self.writes_dead_letters else []

    def _reject_failed(self, record: Incoming, error: Exception) -> list[Outgoing]:
        """Every monitor writes this dead letter, because the record may have worked in the others."""
        reason = describe_failure(error)
        entry = self._find_entry(record)
        position = f"{record.topic} partition {record.partition} offset {record.offset}"
        log.error("%s: %s", position, reason, exc_info=None if entry and entry.has_failed else error)
        if entry:
            # The identity stays unrecorded, so that `dead-letters --replay` is not taken for a duplicate.
            entry.progress.admit(record, None)
            entry.last_check.error = reason
            entry.heard_at = time.monotonic()
            entry.has_failed = True
            entry.unsaved = True
        try:
            parsed = self.parse(record)
        except Exception:  # The parser itself failed.
            parsed = None
        if not parsed:
            return self._write_dead_letter(record, reason, None)
        return self._write_dead_letter(record, reason, parsed.value) + self.write_outcome(self.on_failure(parsed.value))

    def _write_dead_letter(self, record: Incoming, reason: str, value: Any) -> list[Outgoing]:
        key = (record.key or b"")[:MAX_NAME_BYTES] or None
        source = value.source if value else (key.decode(errors="replace") if key else None)
        seq = value.seq if value else None
        letter = DeadLetter(self.name, reason, source, seq, record.topic, record.partition, record.offset)
        return [Outgoing(self.topics.dead_letters, key, msgspec.json.encode(letter))]
