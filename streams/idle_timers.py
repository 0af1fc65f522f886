"""What happens when a source sends nothing: its monitor's idle timeout, and the expiry of its state. No I/O."""

import logging
import math
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Protocol, runtime_checkable

from ..models.incidents import SIGNAL_LOSS, Moment
from ..models.monitor import Outcome
from .failures import describe_failure, is_machine_failure
from .stage import Stage
from .state import Entry, PartitionStates
from .topics import partition_of
from .wire import Outgoing

MIN_EXPIRY_UPTIME_SECONDS = 3600
FIRST_FRAME_FRACTION = 1 / 2
FAILED_READER_FRACTION = 1 / 6
"""Of `coverage.max_lag_seconds`: the timeouts for a camera's first frame. The first covers a reader's start."""

log = logging.getLogger(__name__)
_get_partition = lru_cache(100_000)(partition_of)


@runtime_checkable
class IdleTimeoutHandler(Protocol):
    """A monitor that also acts when a source says nothing."""

    def patience(self, state: Any, /) -> float | None: ...

    def on_silence(self, source: str, state: Any, /) -> list[Outcome]: ...


class IdleTimers:
    """Unless a method says otherwise, the stage must not be processing a batch during a call."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._restarted_at = -math.inf

    @property
    def has_timeouts(self) -> bool:
        return isinstance(self._stage.monitor, IdleTimeoutHandler)

    def add_expected_sources(self, partition_count: int) -> None:
        """Give state to each expected source that has sent nothing, so that its silence is timed too."""
        if not partition_count:
            return
        for source in self._stage.get_expected_sources():
            key = source.encode()
            states = self._stage.partitions.get(_get_partition(key, partition_count))
            if states and key not in states.entries and self._stage.has_capacity():
                states.entry(key)

    def find_idle_sources(self) -> dict[int, list[bytes]]:
        """By partition, the sources that have been silent for longer than their timeout. Any thread may call it."""
        found = {}
        now = time.monotonic()
        if isinstance(self._stage.monitor, IdleTimeoutHandler):
            for partition, states in list(self._stage.partitions.items()):
                for key, entry in list(states.entries.items()):
                    timeout = self._get_idle_timeout(self._stage.monitor, key, entry)
                    if timeout and now - max(entry.heard_at, self._restarted_at) > timeout:
                        found.setdefault(partition, []).append(key)
        return found

    def report_idle_sources(self, partition: int, keys: Sequence[bytes], position: int, end: int) -> list[Outgoing]:
        """A source is silent only once all that had arrived when it fell overdue has been read."""
        outputs = []
        for key in keys:
            entry = self._stage.partitions[partition].entries[key]
            entry.overdue_at_offset = entry.overdue_at_offset or end
            if position < entry.overdue_at_offset:
                continue
            entry.unsaved = True
            snapshot = entry.take_snapshot()
            try:
                outputs += self._run_idle_handler(self._stage.partitions[partition], key)
            except Exception as error:
                if is_machine_failure(error):
                    raise
                log.exception(
                    "%s: the idle timeout failed, and runs again after another timeout", self._stage.source_of(key)
                )
                entry.restore_snapshot(snapshot)
                entry.last_check.error = describe_failure(error)
                entry.heard_at = time.monotonic()
        return outputs

    def evict_expired_sources(self) -> list[Outgoing]:
        """End the incidents of sources that have sent nothing for weeks, and drop their state."""
        outputs = []
        now = time.time()
        max_age_days = self._stage.settings.forget_after_days
        max_age_seconds = max_age_days * 86_400
        # After a long stop, everything is old. A camera that is still there soon says so.
        unheard_since = time.monotonic() - min(max_age_seconds, MIN_EXPIRY_UPTIME_SECONDS)
        expected_sources = self._stage.get_expected_sources()
        for states in self._stage.partitions.values():
            for key, entry in list(states.entries.items()):
                is_expired = now - entry.get_last_seen_time(now) > max_age_seconds and entry.heard_at < unheard_since
                if not is_expired or self._stage.source_of(key) in expected_sources:
                    continue
                moment = Moment(self._stage.name, self._stage.source_of(key), "", None, now)
                endings = (tracker.resolve(moment, "expired") for tracker in entry.state.incident_slots())
                alerts = list(filter(None, endings))
                for alert in alerts:
                    if entry.progress.offset < 0:
                        alert.summary = "no longer configured, and never sent a frame"
                    else:
                        alert.summary = f"forgotten after {max_age_days:g} days without a frame"
                outputs += self._stage.write_outcome(Outcome(alerts=alerts))
                states.forget(key)
        return outputs

    def restart_timers(self) -> None:
        """Any thread may call it."""
        self._restarted_at = time.monotonic()

    def _get_idle_timeout(self, monitor: IdleTimeoutHandler, key: bytes, entry: Entry[Any]) -> float | None:
        if entry.progress.offset >= 0 or entry.state.open_kinds():
            return monitor.patience(entry.state)
        settings = self._stage.settings
        if self._stage.get_reader_error(self._stage.source_of(key)):
            return FAILED_READER_FRACTION * settings.coverage.max_lag_seconds
        return max(FIRST_FRAME_FRACTION * settings.coverage.max_lag_seconds, settings.camera.signal_loss_seconds)

    def _run_idle_handler(self, states: PartitionStates[Any], key: bytes) -> list[Outgoing]:
        assert isinstance(self._stage.monitor, IdleTimeoutHandler)
        source = self._stage.source_of(key)
        entry = states.entries[key]
        cause = self._stage.get_reader_error(source)
        rejected_at, rejection = states.rejections.get(key, (-math.inf, None))
        if rejected_at > entry.heard_at:
            cause = f"its records are rejected: {rejection}"
        outputs = []
        for outcome in self._stage.monitor.on_silence(source, entry.state):
            for alert in outcome.alerts:
                if cause and alert.kind == SIGNAL_LOSS:
                    alert.summary += f": {cause}"
                    alert.evidence["cause"] = cause
            outputs += self._stage.write_outcome(outcome)
        return outputs
