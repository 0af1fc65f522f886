"""Building a worker's heartbeat from its stages."""

import time
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

from kafka.structs import TopicPartition

from ...models.monitor import State
from ..stage import Stage
from ..state import Entry, PartitionStates
from .messages import CameraCheck, Heartbeat, PartitionStatus, get_required_monitors


class HeartbeatBuilder:
    """Runs beside the stage threads, so it copies each collection in one step before it iterates."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self._stages = [stage for stage in stages if not stage.is_background]
        self._settings = stages[0].settings
        self._get_required_monitors = lru_cache(100_000)(partial(get_required_monitors, self._settings))

    def build(self, partition_counts: Mapping[str, int], lag_seconds: Mapping[TopicPartition, float]) -> Heartbeat:
        statuses = [
            self._build_status(stage, partition, states, lag_seconds[TopicPartition(stage.input_topic, partition)])
            for stage in self._stages
            for partition, states in list(stage.partitions.items())
            if (stage.input_topic, partition) in lag_seconds
        ]
        live_counts = {stage.input_topic: partition_counts[stage.input_topic] for stage in self._stages}
        return Heartbeat(self._stages[0].name, live_counts, statuses)

    def _build_status(
        self, stage: Stage, partition: int, states: PartitionStates[Any], lag_seconds: float
    ) -> PartitionStatus:
        entries = list(states.entries.items())
        trackers = (tracker for _, entry in entries for tracker in entry.state.incident_slots())
        open_incidents = [incident for tracker in trackers if (incident := tracker.open_id)]
        status = PartitionStatus(stage.input_topic, partition, round(lag_seconds, 1), open_incidents=open_incidents)
        if not stage.get_check_interval:
            return status
        for key, entry in entries:
            camera = stage.source_of(key)
            status.cameras[camera] = check = build_camera_check(stage, entry)
            if stage.name == "camera":
                check.error = stage.get_reader_error(camera) or check.error
                check.fault = _get_current_fault(entry.state)
                check.required_monitors = self._get_required_monitors(camera, pavement=entry.last_check.pavement)
        oldest_rejection = time.monotonic() - self._settings.coverage.max_lag_seconds / 4
        for key, (rejected_at, reason) in list(states.rejections.items()):
            if rejected_at > oldest_rejection:
                status.cameras.setdefault(key.decode(errors="replace"), CameraCheck()).error = reason
        return status


def _get_current_fault(state: State) -> str | None:
    """A reopened incident stays open for minutes after its fault has stopped."""
    trackers = state.incident_slots()
    return next((tracker.kind for tracker in trackers if tracker.open_id and tracker.fault_free_since is None), None)


def build_camera_check(stage: Stage, entry: Entry[Any]) -> CameraCheck:
    assert stage.get_check_interval
    checked_at = entry.last_check.timestamp
    return CameraCheck(
        age_seconds=None if checked_at is None else round(max(0, time.time() - checked_at), 1),
        interval_seconds=round(stage.get_check_interval(entry.state), 1),
        error=entry.last_check.error,
    )
