"""From heartbeats to the coverage of each monitor and camera. No I/O."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from ...models.incidents import SIGNAL_LOSS, MonitorName
from ..settings import Settings
from ..topics import MONITORS, Topics
from .messages import (
    HEARTBEAT_TIMEOUT_INTERVALS,
    CameraCheck,
    Heartbeat,
    PartitionStatus,
    get_heartbeat_interval,
    get_required_monitors,
)

BROKER_UNREACHABLE = "the broker is unreachable"

MonitorState = Literal["ok", "starting", "behind", "down"]
GapCause = Literal["monitor", "no_frames", "not_checked"]
"""The monitor is down or behind; the camera sends no usable frames; or frames arrive and yield no result."""


class MonitorCoverage(Struct, frozen=True):
    state: MonitorState
    summary: str
    lag_seconds: float
    """For a partition without a worker, this keeps growing from its last heartbeat."""
    silent_seconds: float
    """The longest time for which one of its partitions has had no heartbeat."""


class Gap(Struct, frozen=True):
    """Why one monitor is not checking one camera."""

    cause: GapCause
    summary: str


CameraCoverage = Mapping[MonitorName, Gap | None]
"""For each monitor that should check the camera, None if it does."""


class CoverageReport(NamedTuple):
    monitors: Mapping[MonitorName, MonitorCoverage]
    """The monitors that are expected to run."""
    cameras: Mapping[str, CameraCoverage]
    open_incidents: Collection[str] = frozenset()
    """The ids that workers hold open."""
    is_broker_up: bool = True
    contact_seconds: float = math.inf
    """For how long the broker has been reachable. Heartbeats could not arrive before that."""

    def get_problem(self) -> str | None:
        if not self.is_broker_up:
            return BROKER_UNREACHABLE
        return "; ".join(coverage.summary for coverage in self.monitors.values() if coverage.state != "ok") or None

    def get_gaps(self, camera: str) -> CameraCoverage:
        """Return the camera's coverage, also if no heartbeat or setting names it."""
        return self.cameras.get(camera) or {"camera": Gap("no_frames", self.get_problem() or "no worker reports it")}

    def list_checked_cameras(self) -> list[str]:
        return [camera for camera, gaps in self.cameras.items() if gaps and not any(gaps.values())]

    def with_broker_down(self, silent_seconds: float) -> "CoverageReport":
        down = MonitorCoverage("down", BROKER_UNREACHABLE, silent_seconds, silent_seconds)
        gap = Gap("monitor", BROKER_UNREACHABLE)
        cameras = {camera: dict.fromkeys(coverage, gap) for camera, coverage in self.cameras.items()}
        return CoverageReport(dict.fromkeys(self.monitors, down), cameras, is_broker_up=False)


class _Received(NamedTuple):
    status: PartitionStatus
    received_at: float


class _Observation(NamedTuple):
    """A camera's check, aged to the present, and the coverage of the partition that reported it."""

    check: CameraCheck
    age_seconds: float
    partition: MonitorCoverage


class CoverageTracker:
    """All times are those of one monotonic clock."""

    def __init__(self, settings: Settings, started_at: float) -> None:
        self._settings = settings
        self._started_at = started_at
        self._frames_topic = Topics(settings.topic_prefix).frames
        self._max_lag_seconds = settings.coverage.max_lag_seconds
        self._timeout_seconds = HEARTBEAT_TIMEOUT_INTERVALS * get_heartbeat_interval(settings)
        self._configured_cameras = {
            camera: get_required_monitors(settings, camera)
            for camera, entry in settings.cameras.items()
            if entry.source or entry.watch or _is_camera_id(camera)
        }
        self._known_monitors: set[MonitorName] = {"camera"}
        if _is_drift_configured(settings):
            self._known_monitors.add("drift")
        self._partition_counts: dict[MonitorName, dict[str, int]] = {}
        self._latest: dict[MonitorName, dict[tuple[str, int], _Received]] = {name: {} for name in MONITORS}

    def restart(self, now: float) -> None:
        """Begin waiting for heartbeats now, after a time in which none could be received."""
        self._started_at = now

    def add_known_monitors(self, monitors: Iterable[MonitorName]) -> None:
        """Expect these monitors, because they have run on this cluster."""
        self._known_monitors.update(monitors)

    def apply(self, heartbeat: Heartbeat, now: float) -> None:
        self._known_monitors.add(heartbeat.monitor)
        counts = self._partition_counts[heartbeat.monitor] = heartbeat.partition_counts
        received = {(status.topic, status.partition): _Received(status, now) for status in heartbeat.partitions}
        merged = self._latest[heartbeat.monitor] | received
        # A recreated topic can have fewer partitions.
        self._latest[heartbeat.monitor] = {
            key: value for key, value in merged.items() if key[1] < counts.get(key[0], 0)
        }

    def build_report(self, now: float) -> CoverageReport:
        observations = {monitor: self._observe_cameras(monitor, now) for monitor in MONITORS}
        required = dict(self._configured_cameras)
        for camera, observation in observations["camera"].items():
            required[camera] = observation.check.required_monitors or ("camera",)
        if any("fod" in monitors for monitors in required.values()):
            self._known_monitors.add("fod")
        configured_monitors = self._settings.coverage.monitors
        expected = self._known_monitors if configured_monitors is None else configured_monitors
        monitors: dict[MonitorName, MonitorCoverage] = {
            name: self._assess_monitor(name, now) for name in MONITORS if name in expected
        }
        for monitor in MONITORS:
            # Without the camera monitor's report, a monitor's own is the only sign that it applies to a camera.
            for camera in observations[monitor].keys() - observations["camera"].keys():
                required[camera] = (*required.get(camera, ("camera",)), monitor)
        cameras: dict[str, CameraCoverage] = {
            camera: {
                monitor: self._find_gap(
                    monitor, monitors[monitor], observations[monitor].get(camera), observations["camera"].get(camera)
                )
                for monitor in required_monitors
                if monitor in monitors
            }
            for camera, required_monitors in required.items()
        }
        statuses = (received.status for latest in self._latest.values() for received in latest.values())
        return CoverageReport(
            monitors, cameras, {incident for status in statuses for incident in status.open_incidents}
        )

    def _assess_monitor(self, monitor: MonitorName, now: float) -> MonitorCoverage:
        received = list(self._latest[monitor].values())
        partition_count = sum(self._partition_counts.get(monitor, {}).values())
        return self._assess(monitor, received, now, is_complete=0 < partition_count <= len(received))

    def _assess(
        self, monitor: MonitorName, received: Collection[_Received], now: float, *, is_complete: bool = True
    ) -> MonitorCoverage:
        heard_at = [item.received_at for item in received]
        if not is_complete:
            heard_at.append(self._started_at)
        silent_seconds = now - min(heard_at)
        if silent_seconds > self._timeout_seconds:
            lag_seconds = max(
                [silent_seconds, *(item.status.lag_seconds + now - item.received_at for item in received)]
            )
            is_partial = any(now - item.received_at <= self._timeout_seconds for item in received)
            extent = "is down on some of its partitions" if is_partial else "is down"
            summary = f"the {monitor} monitor {extent}: no heartbeat for {silent_seconds:.0f} s"
            return MonitorCoverage("down", summary, lag_seconds, silent_seconds)
        lag_seconds = max((item.status.lag_seconds for item in received), default=0)
        if lag_seconds > self._max_lag_seconds:
            summary = f"the {monitor} monitor is {lag_seconds:.0f} s behind"
            return MonitorCoverage("behind", summary, lag_seconds, silent_seconds)
        if not is_complete:
            return MonitorCoverage("starting", f"waiting for the {monitor} monitor", lag_seconds, silent_seconds)
        return MonitorCoverage("ok", f"running, {lag_seconds:.0f} s behind", lag_seconds, silent_seconds)

    def _observe_cameras(self, monitor: MonitorName, now: float) -> dict[str, _Observation]:
        latest = self._latest[monitor].values()
        # A drift result also needs the embeddings topic, on a partition that the camera's key does not determine.
        downstream = [item for item in latest if item.status.topic != self._frames_topic]
        observations: dict[str, _Observation] = {}
        for item in latest:
            partition = self._assess(monitor, [item, *downstream], now)
            for camera, check in item.status.cameras.items():
                age_seconds = math.inf if check.age_seconds is None else check.age_seconds + now - item.received_at
                # A camera that moved to another partition leaves older state behind.
                if camera not in observations or age_seconds < observations[camera].age_seconds:
                    observations[camera] = _Observation(check, age_seconds, partition)
        return observations

    def _find_gap(
        self, monitor: MonitorName, coverage: MonitorCoverage, own: _Observation | None, frames: _Observation | None
    ) -> Gap | None:
        """`own` is `monitor`'s observation of the camera, and `frames` is the camera monitor's."""
        partition = own.partition if own else coverage
        if partition.state != "ok":
            return Gap("monitor", partition.summary)
        frame_timeout = max(self._max_lag_seconds, frames.check.interval_seconds if frames else 0)
        sampling_period = own.check.interval_seconds if own and monitor != "camera" else 0
        fault = frames.check.fault if frames else None
        if frames and fault == SIGNAL_LOSS:
            return Gap("no_frames", ": ".join(filter(None, ["no frames arrive", frames.check.error])))
        if own and own.age_seconds <= frame_timeout + sampling_period:
            return None
        if fault == "corrupt":
            return Gap("no_frames", "its frames cannot be decoded")
        if monitor == "camera" and own and own.check.error:
            return Gap("not_checked", own.check.error)
        if not frames or frames.age_seconds > frame_timeout:
            return Gap("no_frames", "no recent frame has been checked")
        error = own.check.error if own else None
        return Gap("not_checked", error or f"the {monitor} workers skip its frames; check their settings")


def _is_camera_id(name: str) -> bool:
    return not any(character in name for character in "*?[")


def _is_drift_configured(settings: Settings) -> bool:
    has_camera_setting = any(camera.drift or camera.baseline for camera in settings.cameras.values())
    return bool(settings.drift.baseline or settings.groups or has_camera_setting)
