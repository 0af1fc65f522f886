"""Alert rules. Each query gives a series for each thing that is wrong, and none otherwise."""

from typing import NamedTuple

from .dashboards import DATASOURCE, FOLDER, TARGET_HISTORY
from .panels import Json, target

GROUP = "framewatch"
INTERVAL_SECONDS = 30
MAX_NOTIFICATION_AGE_SECONDS = 300


class Rule(NamedTuple):
    title: str
    query: str
    lasting: str
    severity: str
    summary: str


def _incidents(monitor: str) -> str:
    return f'max by (source, kind) (framewatch_open_incidents{{monitor="{monitor}"}})'


_MONITOR_UP = "min by (monitor) (framewatch_monitor_up)"
_MONITOR_COVERED = "min by (monitor) (framewatch_monitor_covered)"

RULES = {
    "camera": Rule("Camera fault", _incidents("camera"), "1m", "critical", "{{ $labels.source }}: {{ $labels.kind }}"),
    "debris": Rule("Debris", _incidents("fod"), "0s", "critical", "Debris in view of {{ $labels.source }}"),
    "drift": Rule("Drift", _incidents("drift"), "5m", "warning", "{{ $labels.source }} has drifted"),
    "accuracy": Rule(
        "Accuracy at risk",
        "max by (scope, source) (framewatch_drift_expected_ap_drop) > 0.1",
        "5m",
        "warning",
        "The detector is expected to lose more than 0.1 AP on {{ $labels.source }}",
    ),
    "unreachable": Rule(
        "Source not reachable",
        "1 - framewatch_reader_connected > 0",
        "2m",
        "critical",
        "{{ $labels.camera }} cannot be read",
    ),
    "coverage-missing": Rule(
        "No coverage metrics",
        "absent(framewatch_broker_up) or absent(framewatch_monitor_up)",
        "2m",
        "critical",
        "Coverage is unknown: the console is down, its metrics port is not scraped, or it expects no monitor",
    ),
    "broker": Rule(
        "Broker not reachable", "1 - min(framewatch_broker_up) > 0", "30s", "critical", "The console cannot reach Kafka"
    ),
    "down": Rule(
        "Monitor down",
        f"1 - {_MONITOR_UP} > 0 unless on () framewatch_broker_up == 0",
        "30s",
        "critical",
        "The {{ $labels.monitor }} monitor has partitions without a worker",
    ),
    "lag": Rule(
        "Monitor behind",
        f"1 - {_MONITOR_COVERED} > 0 and on (monitor) {_MONITOR_UP} == 1",
        "0s",
        "critical",
        "The {{ $labels.monitor }} monitor's lag exceeds coverage.max_lag_seconds; add workers",
    ),
    # A monitor that is down or behind gives one alert, not one for each of its cameras.
    "unchecked": Rule(
        "Camera unchecked",
        f"1 - min by (camera, monitor) (framewatch_camera_checked) > 0 unless on (monitor) {_MONITOR_COVERED} == 0",
        "1m",
        "critical",
        "The {{ $labels.monitor }} monitor has not checked {{ $labels.camera }} recently",
    ),
    "missing": Rule(
        "Worker not scraped",
        f"{_MONITOR_UP} == 1 unless on (monitor) framewatch_healthy",
        "2m",
        "critical",
        "The {{ $labels.monitor }} monitor is running, but none of its workers is scraped",
    ),
    "stalled": Rule(
        "Worker stalled", "1 - framewatch_healthy > 0", "1m", "critical", "{{ $labels.instance }} makes no progress"
    ),
    "held": Rule(
        "Notifications held",
        "sum(framewatch_notifications_held) > 0",
        "0s",
        "critical",
        "The forwarder holds notifications that it could not deliver",
    ),
    "delayed": Rule(
        "Notifications delayed",
        f"max(framewatch_notifications_oldest_seconds) > {MAX_NOTIFICATION_AGE_SECONDS}"
        " unless on () framewatch_notifications_held > 0",
        "0s",
        "critical",
        f"A notification has been queued for more than {MAX_NOTIFICATION_AGE_SECONDS} s",
    ),
    "forwarder": Rule(
        "Forwarder missing",
        "absent(framewatch_notifications_queued)"
        f" and on () max_over_time(framewatch_notifications_queued[{TARGET_HISTORY}])",
        "2m",
        "critical",
        "The notification forwarder has stopped, or is no longer scraped",
    ),
    "dead-letters": Rule(
        "Records refused",
        "sum by (monitor) (increase(framewatch_dead_letters_total[10m])) > 0",
        "10m",
        "warning",
        "The {{ $labels.monitor }} workers write dead letters",
    ),
    "dropped": Rule(
        "Frames dropped",
        "sum(increase(framewatch_reader_dropped_frames_total[5m])) > 0",
        "0s",
        "warning",
        "Live frames were dropped, because the broker did not take them in time",
    ),
    "model": Rule(
        "Model refused",
        "max by (monitor) (framewatch_models_refused) > 0",
        "0s",
        "warning",
        "A {{ $labels.monitor }} worker kept its old model",
    ),
}


def rule_group(datasource: str = DATASOURCE, organisation: int = 1, contact_point: str | None = None) -> Json:
    """Without a `contact_point` name, the rules use Grafana's notification policies."""
    rules = [_rule(name, rule, datasource) | {"orgID": organisation} for name, rule in RULES.items()]
    if contact_point:
        rules = [rule | {"notification_settings": {"receiver": contact_point}} for rule in rules]
    return {"title": GROUP, "folderUid": FOLDER, "interval": INTERVAL_SECONDS, "rules": rules}


def _rule(name: str, rule: Rule, datasource: str) -> Json:
    query = target(rule.query, {"type": "prometheus", "uid": datasource}, instant=True)
    above_zero = {"refId": "B", "type": "math", "expression": "$A > 0"}
    return {
        "uid": f"framewatch-{name}",
        "title": rule.title,
        "folderUID": FOLDER,
        "ruleGroup": GROUP,
        "condition": "B",
        "data": [
            {"refId": "A", "datasourceUid": datasource, "relativeTimeRange": {"from": 600, "to": 0}, "model": query},
            {"refId": "B", "datasourceUid": "__expr__", "relativeTimeRange": {"from": 0, "to": 0}, "model": above_zero},
        ],
        "for": rule.lasting,
        "noDataState": "OK",
        "execErrState": "Error",
        "labels": {"severity": rule.severity},
        "annotations": {"summary": rule.summary},
    }
