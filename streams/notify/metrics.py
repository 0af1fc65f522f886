"""The health check and the gauges of a forwarder's queue."""

import time
from collections.abc import Iterator
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..exposition import gauge
from ..settings import Settings
from .inspection import QueueStatus, get_queue_status


class QueueCollector(Collector):
    def __init__(self, path: Path) -> None:
        self._path = path

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = get_queue_status(self._path)
        oldest_seconds = _get_age_seconds(status.oldest_undelivered_at)
        for name, description, value in (
            ("queued", "Notifications that are next to be posted", status.queued_count),
            ("held", "Notifications set aside because the receiver does not accept them", status.held_count),
            ("oldest_seconds", "Age of the oldest queued or held notification", oldest_seconds),
        ):
            yield gauge(f"notifications_{name}", description, [], [([], value)])


def get_queue_failure_reason(status: QueueStatus, settings: Settings) -> str | None:
    """Return why a forwarder with this `status` is unhealthy, or None."""
    reasons = []
    if status.held_count:
        reasons.append(f"held notifications: {status.held_count} (see `framewatch notifications`)")
    if status.total_count >= settings.webhook.max_queued:
        reasons.append(f"the queue is at webhook.max_queued ({settings.webhook.max_queued}), so alerts wait in Kafka")
    queued_seconds = _get_age_seconds(status.oldest_queued_at)
    if queued_seconds > settings.metrics.stall_seconds:
        reasons.append(f"queued notifications: {status.queued_count}, the oldest for {queued_seconds:.0f} s")
    return "; ".join(reasons) or None


def _get_age_seconds(timestamp: float | None) -> float:
    return 0 if timestamp is None else max(time.time() - timestamp, 0)
