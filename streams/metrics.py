"""Prometheus metrics, and the health check beside them."""

import time
from collections import Counter as Tally
from collections.abc import Iterator, Sequence
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    disable_created_metrics,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..models.camera import CameraState
from ..models.camera.calibration import WARM_UP_FRAMES
from ..models.drift.monitor import DriftState
from .coverage.heartbeats import build_camera_check
from .deployments import ModelSwitch
from .exposition import gauge
from .health import Health
from .stage import Stage
from .state import Entry
from .wire import Incoming, Outgoing

LATENCY_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)
DRIFT_SCORES = {
    "fid": "FID of the latest window or batch.",
    "kid": "Unbiased KID of the latest window or batch.",
    "rfid": "FID over its value without drift.",
    "rkid": "KID over its usual size without drift.",
    "threshold": "The RKID above which images have drifted.",
}


class Meter:
    def __init__(self, monitor: str, stages: Sequence[Stage], registry: CollectorRegistry) -> None:
        disable_created_metrics()
        common: dict[str, Any] = {"namespace": "framewatch", "registry": registry}
        records = Counter("records", "Records finished.", ["monitor", "topic"], **common)
        about = "From a record's timestamp until the broker has its results."
        latency = Histogram("latency_seconds", about, ["monitor", "topic"], buckets=LATENCY_BUCKETS, **common)
        self._by_topic = {
            stage.input_topic: [
                each.labels(monitor, stage.topics.short(stage.input_topic)) for each in (records, latency)
            ]
            for stage in stages
        }
        self._written = {
            stages[0].topics.dead_letters: Counter("dead_letters", "Records refused.", ["monitor"], **common).labels(
                monitor
            ),
            stages[0].topics.alerts: Counter("alerts", "Alerts raised.", ["monitor"], **common).labels(monitor),
        }

    def count(self, records: Sequence[Incoming], outputs: Sequence[Outgoing]) -> None:
        if not records:
            return
        by_topic: Any = self._by_topic[records[0].topic]
        (finished, latency), now = by_topic, time.time()
        finished.inc(len(records))
        for record in records:
            latency.observe(max(0, now - record.timestamp))
        for output in outputs:
            if counter := self._written.get(output.topic):
                counter.inc()


class WorkerCollector(Collector):
    """Reads the states when it is scraped, so a camera's series leave with its partition."""

    def __init__(self, monitor: str, switch: ModelSwitch, health: Health) -> None:
        self._monitor, self._switch, self._health = monitor, switch, health

    def collect(self) -> Iterator[GaugeMetricFamily]:
        monitor, stage = self._monitor, self._switch.stages[-1]
        lags = (((monitor, stage.topics.short(topic)), count) for topic, count in self._health.lag.items())
        yield gauge("lag_records", "Records waiting on this worker's partitions.", ["monitor", "topic"], lags)
        delays = (((monitor, stage.topics.short(topic)), lag) for topic, lag in self._health.lag_seconds.items())
        yield gauge("lag_seconds", "How long the oldest of those records has waited.", ["monitor", "topic"], delays)
        yield gauge("healthy", "1 while /health passes.", ["monitor"], [([monitor], not self._health.problem())])
        info = [((monitor, stage.model, stage.provider), 1)]
        yield gauge("model_info", "The model in use, and where it runs.", ["monitor", "model", "provider"], info)
        loaded = [((monitor, stage.model), self._switch.loaded_at)]
        yield gauge("model_loaded_timestamp_seconds", "When it was loaded.", ["monitor", "model"], loaded)
        refused = [([monitor], self._switch.refused)]
        yield gauge("models_refused", "Deployed files that this worker cannot use.", ["monitor"], refused)
        # Lists are taken in one step, as the worker goes on changing these. A source can be in two partitions.
        entries = [item for states in list(stage.partitions.values()) for item in list(states.entries.items())]
        latest_entries = dict(sorted(entries, key=lambda item: item[1].progress.timestamp))
        states = {key: entry.state for key, entry in latest_entries.items()}
        incidents = Tally(
            (monitor, stage.source_of(key), kind) for key, each in states.items() for kind in each.open_kinds()
        )
        yield gauge("open_incidents", "Incidents that are open.", ["monitor", "source", "kind"], incidents.items())
        cameras = (
            ((key.decode(), self._get_camera_state(stage, entry)), 1)
            for key, entry in latest_entries.items()
            if isinstance(entry.state, CameraState)
        )
        about = "1 for ok, warming_up, unchecked or the kind of fault."
        yield gauge("camera_state", about, ["camera", "state"], cameras)
        yield from _drift_gauges({key: each for key, each in states.items() if isinstance(each, DriftState)})

    def _get_camera_state(self, stage: Stage, entry: Entry[CameraState]) -> str:
        if kinds := entry.state.open_kinds():
            return kinds[0]
        check = build_camera_check(stage, entry)
        max_age_seconds = max(stage.settings.coverage.max_lag_seconds, check.interval_seconds)
        if self._health.problem() or check.age_seconds is None or check.age_seconds > max_age_seconds:
            return "unchecked"
        return "warming_up" if len(entry.state.scores) < WARM_UP_FRAMES else "ok"


def _drift_gauges(states: dict[bytes, DriftState]) -> Iterator[GaugeMetricFamily]:
    labels = ["scope", "source"]
    latest = [(key.decode().split("\t", 1), result) for key, state in states.items() if (result := state.latest)]
    for name, about in DRIFT_SCORES.items():
        yield gauge(f"drift_{name}", about, labels, ((source, getattr(result, name)) for source, result in latest))
    drops = [(source, result.expected_ap_drop) for source, result in latest if result.expected_ap_drop]
    for suffix, name in (("", "value"), ("_low", "low"), ("_high", "high")):
        values = ((source, getattr(drop, name)) for source, drop in drops)
        yield gauge(f"drift_expected_ap_drop{suffix}", "The AP that a study predicts is lost.", labels, values)


def worker_registry(monitor: str, switch: ModelSwitch, health: Health) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(WorkerCollector(monitor, switch, health))
    return registry
