"""What workers and camera readers publish about themselves, and how often."""

import logging
from typing import Any

import msgspec
from kafka import KafkaProducer
from kafka.errors import KafkaError

from ...models.incidents import MonitorName
from ..clients import RECONNECT_MS, connection
from ..settings import Settings
from ..topics import MAX_RECORD_BYTES

COVERAGE_FORMAT = 1
MAX_HEARTBEAT_INTERVAL_SECONDS = 5
HEARTBEATS_PER_LAG_LIMIT = 12
HEARTBEAT_TIMEOUT_INTERVALS = 3
SEND_TIMEOUT_MS = 10_000

log = logging.getLogger(__name__)


class CameraCheck(msgspec.Struct, omit_defaults=True):
    age_seconds: float | None = None
    """Since the monitor's last result for the camera. None if there has been none."""
    interval_seconds: float = 0
    """The camera's frame timeout, or the monitor's sampling period."""
    error: str | None = None
    fault: str | None = None
    """The kind of fault that the camera monitor sees now."""
    required_monitors: tuple[MonitorName, ...] = ()
    """Set by the camera monitor, which sees every camera."""


class PartitionStatus(msgspec.Struct):
    topic: str
    partition: int
    lag_seconds: float
    cameras: dict[str, CameraCheck] = {}
    open_incidents: list[str] = []


class Heartbeat(msgspec.Struct):
    """One worker's live partitions. It holds durations and no times, so that hosts' clocks need not agree."""

    monitor: MonitorName
    partition_counts: dict[str, int]
    """Of the monitor's live input topics, across all its workers."""
    partitions: list[PartitionStatus]
    format: int = COVERAGE_FORMAT


class ReaderErrors(msgspec.Struct):
    """The cameras that one reader process cannot read now."""

    reasons: dict[str, str]
    format: int = COVERAGE_FORMAT


def get_heartbeat_interval(settings: Settings) -> float:
    return min(MAX_HEARTBEAT_INTERVAL_SECONDS, settings.coverage.max_lag_seconds / HEARTBEATS_PER_LAG_LIMIT)


def get_required_monitors(settings: Settings, camera: str, *, pavement: bool = False) -> tuple[MonitorName, ...]:
    """Return the monitors that the settings apply to `camera`. `pavement` is its records' header."""
    monitors: list[MonitorName] = ["camera"]
    if settings.for_camera(camera, "pavement", pavement):
        monitors.append("fod")
    if settings.for_camera(camera, "drift", True) or settings.groups_of(camera):
        monitors.append("drift")
    return tuple(monitors)


class StatusPublisher:
    """Sends messages that the next one replaces, so a failure is logged and nothing is retried or queued."""

    def __init__(self, settings: Settings, topic: str) -> None:
        self._settings = settings
        self._topic = topic
        self._producer: Any = None
        self._last_error: str | None = None

    def publish(self, message: Heartbeat | ReaderErrors) -> None:
        try:
            self._producer = self._producer or self._open_producer()
            self._producer.send(self._topic, msgspec.json.encode(message), partition=0).get(SEND_TIMEOUT_MS / 1000)
            self._last_error = None
        except KafkaError as error:
            if type(error).__name__ != self._last_error:
                log.warning("cannot write to %s: %s", self._topic, error)
            self._last_error = type(error).__name__

    def _open_producer(self) -> Any:
        options: dict[str, Any] = {
            "enable_idempotence": False,
            "retries": 0,
            "max_block_ms": SEND_TIMEOUT_MS,
            "request_timeout_ms": SEND_TIMEOUT_MS,
            "reconnect_backoff_max_ms": RECONNECT_MS,
            "max_request_size": MAX_RECORD_BYTES,
        }
        return KafkaProducer(**connection(self._settings), **options)
