"""The three dashboards. A status panel shows 0 only when the metrics that prove it are present."""

from typing import Any, NamedTuple

from .panels import Json, Panel, annotation, lay_out, variable

DATASOURCE = "framewatch-prometheus"
FOLDER = "framewatch"
TARGET_HISTORY = "1d"
"""How long a scrape target that has stopped answering is still attributed to its service."""
_SOURCES = '{source=~"$source"}'
_RATE = "[$__rate_interval]"


class Dashboard(NamedTuple):
    title: str
    panels: list[Panel]
    sources_from: str | None = None
    """The metric whose sources can be chosen from."""


def _drift(score: str) -> str:
    """The highest twenty, as a fleet's lines would hide each other."""
    return f"topk(20, max by (scope, source) (framewatch_drift_{score}{_SOURCES}))"


def _latency(quantile: float) -> str:
    return f"histogram_quantile({quantile}, sum by (le, monitor) (rate(framewatch_latency_seconds_bucket{_RATE})))"


def _or_zero_if_covered(count_query: str, monitor: str) -> str:
    """Return a query that gives `count_query`, or else 0 if `monitor` checks every camera and its workers are scraped.

    Incident series exist only during an incident, so their absence alone does not prove that there is none.
    """
    selector = f'{{monitor="{monitor}"}}'
    unscraped_workers = (
        f"(up == 0 and on (job, instance) max_over_time(framewatch_healthy{selector}[{TARGET_HISTORY}]))"
    )
    return (
        f"{count_query} or (0 * (min(framewatch_monitor_covered{selector}) == 1)"
        f" and on () framewatch_healthy{selector}"
        f" unless on () (framewatch_camera_checked{selector} == 0)"
        f" unless on () {unscraped_workers})"
    )


_CAMERAS_IN_TROUBLE = (
    'count(count by (camera) (framewatch_camera_state{state!~"ok|warming_up"}'
    ' or framewatch_camera_checked{monitor="camera"} == 0))'
)
_BEYOND = f"framewatch_drift_rkid{_SOURCES} / framewatch_drift_threshold{_SOURCES}"

DASHBOARDS = {
    "framewatch-fleet": Dashboard(
        "Framewatch: fleet and incidents",
        [
            Panel("stat", "Cameras", "count(count by (camera) (framewatch_camera_checked or framewatch_camera_state))"),
            Panel("stat", "Cameras unchecked", "sum(1 - min by (camera) (framewatch_camera_checked))", limit=1),
            Panel("stat", "Cameras in trouble", _or_zero_if_covered(_CAMERAS_IN_TROUBLE, "camera"), limit=1),
            Panel(
                "stat",
                "Debris on the ground",
                _or_zero_if_covered('sum(framewatch_open_incidents{monitor="fod"})', "fod"),
                limit=1,
            ),
            Panel("stat", "Monitors down or behind", "sum(1 - min by (monitor) (framewatch_monitor_covered))", limit=1),
            Panel("stat", "Broker not reachable", "1 - min(framewatch_broker_up)", limit=1),
            Panel("stat", "Sources not reachable", "sum(1 - framewatch_reader_connected)", limit=1),
            Panel("stat", "Notifications held", "sum(framewatch_notifications_held)", limit=1),
            Panel("table", "Unchecked cameras", "1 - min by (camera, monitor) (framewatch_camera_checked) > 0"),
            Panel(
                "timeseries",
                "Lag of live frames",
                "max by (monitor) (framewatch_monitor_lag_seconds)",
                "{{monitor}}",
                "s",
            ),
            Panel("timeseries", "Cameras by state", "count by (state) (framewatch_camera_state)", "{{state}}"),
            Panel("timeseries", "Open incidents by kind", "sum by (kind) (framewatch_open_incidents)", "{{kind}}"),
            Panel("table", "Open incidents", "max by (monitor, source, kind) (framewatch_open_incidents)"),
            Panel(
                "timeseries",
                "Alerts a minute",
                f"60 * sum by (monitor) (rate(framewatch_alerts_total{_RATE}))",
                "{{monitor}}",
            ),
        ],
    ),
    "framewatch-drift": Dashboard(
        "Framewatch: drift",
        [
            Panel("stat", "Sources judged", f"count(framewatch_drift_rkid{_SOURCES}) or vector(0)"),
            Panel("stat", "Drifted", f"sum({_BEYOND} > bool 1)", limit=1),
            Panel("stat", "Highest RFID", f"max(framewatch_drift_rfid{_SOURCES})"),
            Panel("stat", "Largest expected AP drop", f"max(framewatch_drift_expected_ap_drop{_SOURCES})", limit=0.1),
            Panel(
                "timeseries",
                "RKID over its threshold",
                f"topk(20, max by (scope, source) ({_BEYOND}))",
                "{{source}}",
                limit=1,
            ),
            Panel("timeseries", "Expected AP drop", _drift("expected_ap_drop"), "{{source}}"),
            *(
                Panel("timeseries", score.upper(), _drift(score), "{{source}}")
                for score in ("rfid", "rkid", "fid", "kid")
            ),
        ],
        sources_from="framewatch_drift_rkid",
    ),
    "framewatch-pipeline": Dashboard(
        "Framewatch: pipeline health",
        [
            Panel("stat", "Workers", "count(framewatch_healthy) or vector(0)"),
            Panel("stat", "Workers stalled", "sum(1 - framewatch_healthy)", limit=1),
            Panel("stat", "Records waiting", "sum(framewatch_lag_records)"),
            Panel("stat", "Models refused", "sum(framewatch_models_refused)", limit=1),
            Panel(
                "timeseries",
                "Records a second",
                f"sum by (monitor, topic) (rate(framewatch_records_total{_RATE}))",
                "{{monitor}} {{topic}}",
            ),
            Panel(
                "timeseries", "Lag", "max by (monitor, topic) (framewatch_lag_seconds)", "{{monitor}} {{topic}}", "s"
            ),
            Panel("timeseries", "Latency, median", _latency(0.5), "{{monitor}}", "s"),
            Panel("timeseries", "Latency, 99th percentile", _latency(0.99), "{{monitor}}", "s"),
            Panel(
                "timeseries",
                "Dead letters a second",
                f"sum by (monitor) (rate(framewatch_dead_letters_total{_RATE}))",
                "{{monitor}}",
            ),
            Panel(
                "timeseries",
                "Live frames dropped a second",
                f"sum(rate(framewatch_reader_dropped_frames_total{_RATE}))",
                "dropped",
            ),
            Panel("timeseries", "Notifications queued", "sum(framewatch_notifications_queued)", "queued"),
            Panel(
                "timeseries",
                "Failed deliveries a minute",
                f"60 * sum(rate(framewatch_notification_failures_total{_RATE}))",
                "failures",
            ),
            Panel(
                "table", "Workers by model and provider", "count by (monitor, model, provider) (framewatch_model_info)"
            ),
            Panel(
                "timeseries",
                "Worker memory",
                "process_resident_memory_bytes * on (job, instance) group_right () (0 * framewatch_healthy + 1)",
                "{{monitor}} {{instance}}",
                "bytes",
            ),
        ],
    ),
}


def dashboard_json(uid: str, datasource: str = DATASOURCE) -> Json:
    title, panels, sources_from = DASHBOARDS[uid]
    source: Any = {"type": "prometheus", "uid": datasource}
    incidents = "max by (monitor, source, kind) (framewatch_open_incidents)"
    models = "1000 * min by (monitor, model) (framewatch_model_loaded_timestamp_seconds)"
    annotations = [
        annotation("Incidents", incidents, "{{kind}} on {{source}}", "red", source),
        annotation("Model changes", models, "{{monitor}} loaded {{model}}", "blue", source) | {"useValueForTime": True},
    ]
    return {
        "uid": uid,
        "title": title,
        "tags": ["framewatch"],
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-3h", "to": "now"},
        "templating": {"list": [variable("source", sources_from, source)] if sources_from else []},
        "annotations": {"list": annotations},
        "panels": list(lay_out(panels, source)),
    }
