"""Publishing coverage incidents from the console and the forwarder, which do not fail with a monitor.

Each of those processes runs a watchdog. They share a consumer group on the one-partition state topic, and the member
that is assigned to it is the leader, so that one fault is one incident.
"""

import copy
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from typing import NoReturn

import msgspec
from kafka.errors import KafkaError
from kafka.structs import TopicPartition

from ...models.errors import InputError
from ...models.incidents import Alert, Incidents, MonitorName
from ..clients import FOREVER_MS, Consumer, open_consumer, poll, read_from
from ..outbox import Outbox
from ..serving import in_background
from ..settings import Settings
from ..topics import Topics
from ..wire import Outgoing, alert_record, read_json
from .incidents import CoverageIncidents, OrphanFinder, Subject
from .messages import COVERAGE_FORMAT
from .watcher import CoverageWatcher

SESSION_TIMEOUT_MS = 10_000
MEMBERSHIP_POLL_SECONDS = 0.1
ORPHAN_CHECKS_PER_LAG_LIMIT = 4

log = logging.getLogger(__name__)


class _StoredIncident(msgspec.Struct):
    monitor: MonitorName
    camera: str | None
    tracker: Incidents
    format: int = COVERAGE_FORMAT


class Watchdog:
    def __init__(self, settings: Settings, list_open_incidents: Callable[[], Iterable[Alert]]) -> None:
        """`list_open_incidents` gives the latest alert of each incident that this process's users see as open."""
        self._settings = settings
        self._list_open_incidents = list_open_incidents
        self._topics = Topics(settings.topic_prefix)
        self._state_partition = TopicPartition(self._topics.coverage_state, 0)
        self.watcher = CoverageWatcher(settings)
        self.problem: str | None = None
        """Why it cannot publish incidents."""

    def get_problem(self) -> str | None:
        """Return why a monitor is not covering its cameras, or else why this watchdog could not report that."""
        return self.watcher.get_report().get_problem() or self.problem

    def start(self) -> None:
        in_background(self.watcher.run_poll_loop)
        in_background(self._run_retry_loop)

    def _run_retry_loop(self) -> NoReturn:
        while True:
            try:
                self._run_session()
            except (KafkaError, InputError, OSError) as error:
                problem = f"cannot publish coverage incidents: {error}"
                if not self.problem:
                    log.warning("%s", problem)
                self.problem = problem
                time.sleep(self.watcher.interval_seconds)

    def _run_session(self) -> NoReturn:
        """Start from the stored state, so that an alert whose write failed is raised again."""
        incidents = CoverageIncidents(self._settings)
        orphans = OrphanFinder(self._settings)
        orphan_interval_seconds = self._settings.coverage.max_lag_seconds / ORPHAN_CHECKS_PER_LAG_LIMIT
        next_orphan_check = 0.0
        stored: dict[bytes | None, _StoredIncident] = {}
        next_offset = 0
        group = {"max_poll_interval_ms": FOREVER_MS, "session_timeout_ms": SESSION_TIMEOUT_MS}
        with ExitStack() as stack:
            outbox = stack.enter_context(closing(Outbox(self._settings, self._topics.alerts)))
            reader = stack.enter_context(closing(open_consumer(self._settings)))
            member = open_consumer(self._settings, group_id=self._topics.group("watchdog"), **group)
            stack.callback(member.close, timeout_ms=SESSION_TIMEOUT_MS)
            member.subscribe([self._topics.coverage_state])
            while True:
                poll(member, MEMBERSHIP_POLL_SECONDS)
                next_offset = self._read_state(reader, next_offset, stored, incidents)
                report = self.watcher.get_report()
                now = time.monotonic()
                if report.is_broker_up and member.assignment():
                    alerts = incidents.evaluate(report, now)
                    # After a crash between the two writes, the first incident expires as an orphan.
                    _send(outbox, [alert_record(self._topics.alerts, alert) for alert in alerts])
                    _send(outbox, self._build_state_changes(stored, incidents))
                if now >= next_orphan_check:
                    next_orphan_check = now + orphan_interval_seconds
                    own_ids = {tracker.open_id for tracker in incidents.trackers.values()}
                    candidates = [alert for alert in self._list_open_incidents() if alert.incident not in own_ids]
                    expired = orphans.expire(candidates if report.is_broker_up else [], report, now)
                    _send(outbox, [alert_record(self._topics.alerts, alert) for alert in expired])
                self.problem = None
                time.sleep(self.watcher.interval_seconds)

    def _read_state(
        self, reader: Consumer, offset: int, stored: dict[bytes | None, _StoredIncident], incidents: CoverageIncidents
    ) -> int:
        """Apply the records from `offset`, and return the next offset."""
        if reader.end_offsets([self._state_partition], timeout_ms=SESSION_TIMEOUT_MS)[self._state_partition] < offset:
            raise InputError(f"{self._topics.coverage_state} was created again")
        for record in read_from(reader, self._state_partition, offset):
            offset = record.offset + 1
            if previous := stored.pop(record.key, None):
                incidents.trackers.pop(Subject(previous.monitor, previous.camera), None)
            if current := record.value and read_json(record, _StoredIncident):
                if current.format > COVERAGE_FORMAT:
                    raise InputError(f"{record.topic} has format {current.format}, which needs a newer Framewatch")
                stored[record.key] = current
                incidents.trackers[Subject(current.monitor, current.camera)] = copy.deepcopy(current.tracker)
        return offset

    def _build_state_changes(
        self, stored: dict[bytes | None, _StoredIncident], incidents: CoverageIncidents
    ) -> list[Outgoing]:
        current = {
            f"{subject.monitor}\t{subject.camera or ''}".encode(): _StoredIncident(*subject, tracker)
            for subject, tracker in incidents.trackers.items()
        }
        changes: dict[bytes | None, bytes | None] = dict.fromkeys(stored.keys() - current.keys())
        for key, incident in current.items():
            if key not in stored or _get_outcome(stored[key].tracker) != _get_outcome(incident.tracker):
                changes[key] = msgspec.json.encode(incident)
        return [Outgoing(self._topics.coverage_state, key, value, partition=0) for key, value in changes.items()]


def _get_outcome(tracker: Incidents) -> tuple[object, ...]:
    """The fields that alerts depend on. The timers change with every report, and need not be stored each time."""
    return tracker.open_id, tracker.announced, tracker.occurrences


def _send(outbox: Outbox, records: Sequence[Outgoing]) -> None:
    for record in records:
        outbox.put(record)
    outbox.flush()
