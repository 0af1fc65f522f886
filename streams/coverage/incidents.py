"""From coverage reports to incidents. No I/O."""

import time
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from ...models.incidents import Alert, Incidents, Moment, MonitorName, build_resolved_alert
from ..settings import Settings
from .messages import get_heartbeat_interval
from .report import CoverageReport, MonitorCoverage

DOWN_FRACTION = 0.75
"""Of `coverage.max_lag_seconds`: the silence that opens `monitor_down`. A restart or a rebalance takes less."""
RECOVERED_LAG_FRACTION = 0.5
"""Of `coverage.max_lag_seconds`: the lag below which a monitor has recovered."""
UNMONITORED_FRACTION = 0.5
"""Of `coverage.max_lag_seconds`: how long a camera's gap lasts before it opens `unmonitored`."""
BEHIND_HEARTBEATS = 1.5
"""`monitor_behind` needs a second heartbeat, as a worker's first can rest on false record timestamps."""
REOPEN_LAG_LIMITS = 5
"""In multiples of `coverage.max_lag_seconds`: a fault that returns this soon reopens its incident."""


class Subject(NamedTuple):
    monitor: MonitorName
    camera: str | None = None
    """None for the monitor as a whole."""


class _Fault(NamedTuple):
    kind: str
    summary: str
    delay_seconds: float
    """How long it must last before it is reported."""


class CoverageIncidents:
    def __init__(self, settings: Settings) -> None:
        self._max_lag_seconds = settings.coverage.max_lag_seconds
        self._behind_delay_seconds = BEHIND_HEARTBEATS * get_heartbeat_interval(settings)
        self._faulty_since: dict[Subject, float] = {}
        self.trackers: dict[Subject, Incidents] = {}
        """The caller stores and restores these."""

    def evaluate(self, report: CoverageReport, now: float) -> list[Alert]:
        """Return the alerts that `report` causes. `now` is monotonic."""
        faults = dict(self._find_faults(report))
        self._faulty_since = {subject: self._faulty_since.get(subject, now) for subject in faults}
        alerts = []
        for subject in {**self.trackers, **faults}:
            fault = faults.get(subject)
            if fault and now - self._faulty_since[subject] >= fault.delay_seconds:
                alert = self._observe(subject, fault)
            elif subject not in self.trackers:
                continue
            elif self._has_recovered(subject, report):
                alert = self._observe(subject, None)
            else:
                alert = self._expire_if_removed(subject, report)
            if alert:
                alert.evidence = {"scope": "system" if subject.camera is None else "camera"}
                alerts.append(alert)
        return alerts

    def _find_faults(self, report: CoverageReport) -> Iterator[tuple[Subject, _Fault]]:
        for monitor, coverage in report.monitors.items():
            if fault := self._find_monitor_fault(coverage, report.contact_seconds):
                yield Subject(monitor), fault
        for camera, gaps in report.cameras.items():
            for monitor, gap in gaps.items():
                # The other causes have an incident of their own.
                if gap and gap.cause == "not_checked":
                    summary = f"not checked by the {monitor} monitor: {gap.summary}"
                    delay_seconds = UNMONITORED_FRACTION * self._max_lag_seconds
                    yield Subject(monitor, camera), _Fault("unmonitored", summary, delay_seconds)

    def _find_monitor_fault(self, coverage: MonitorCoverage, contact_seconds: float) -> _Fault | None:
        if coverage.state == "behind":
            return _Fault("monitor_behind", coverage.summary, self._behind_delay_seconds)
        silent_seconds = min(coverage.silent_seconds, contact_seconds)
        if coverage.state == "down" and silent_seconds > DOWN_FRACTION * self._max_lag_seconds:
            return _Fault("monitor_down", coverage.summary, 0)
        return None

    def _has_recovered(self, subject: Subject, report: CoverageReport) -> bool:
        if subject.camera is not None:
            gaps = report.cameras.get(subject.camera, {})
            return subject.monitor in gaps and gaps[subject.monitor] is None
        if not (coverage := report.monitors.get(subject.monitor)):
            return False
        return coverage.state == "ok" and coverage.lag_seconds <= RECOVERED_LAG_FRACTION * self._max_lag_seconds

    def _expire_if_removed(self, subject: Subject, report: CoverageReport) -> Alert | None:
        # Until heartbeats have had time to arrive, the report is incomplete.
        if report.contact_seconds < self._max_lag_seconds:
            return None
        if subject.monitor not in report.monitors:
            summary = f"the {subject.monitor} monitor is no longer expected to run"
        elif subject.camera is None or report.get_problem():
            return None
        elif subject.monitor not in report.cameras.get(subject.camera, {}):
            summary = f"the {subject.monitor} monitor no longer applies to this camera"
        else:
            return None
        if alert := self.trackers.pop(subject).resolve(_build_moment(subject), "expired"):
            alert.summary = summary
        return alert

    def _observe(self, subject: Subject, fault: _Fault | None) -> Alert | None:
        alert = self.trackers.setdefault(subject, Incidents()).observe(
            fault.kind if fault else None,
            _build_moment(subject),
            open_after=1,
            resolve_after=1,
            reopen_seconds=REOPEN_LAG_LIMITS * self._max_lag_seconds,
        )
        if alert and fault:
            alert.summary = fault.summary
        return alert


class OrphanFinder:
    """Finds incidents that nothing will resolve, because the state that held them is gone."""

    def __init__(self, settings: Settings) -> None:
        self._timeout_seconds = settings.coverage.max_lag_seconds
        self._missing_since: dict[str, float] = {}

    def expire(self, candidates: Iterable[Alert], report: CoverageReport, now: float) -> list[Alert]:
        """Resolve the orphans among `candidates`, which are the latest alerts of incidents that seem open."""
        # A monitor that is down may still hold the incident in its saved state.
        silent = {name for name, coverage in report.monitors.items() if coverage.state in ("down", "starting")}
        missing = {
            alert.incident: alert
            for alert in candidates
            if alert.monitor not in silent and alert.incident not in report.open_incidents
        }
        self._missing_since = {incident: self._missing_since.get(incident, now) for incident in missing}
        alerts = []
        for incident, latest in missing.items():
            # The timeout leaves time for a real resolution to arrive, and for a heartbeat to list a new incident.
            if now - self._missing_since[incident] > self._timeout_seconds:
                del self._missing_since[incident]
                alert = build_resolved_alert(latest, "expired", datetime.now(UTC))
                alert.summary = "no worker tracks this incident any more; a fault that persists opens a new one"
                alert.evidence = {"scope": latest.evidence.get("scope", "camera")}
                alerts.append(alert)
        return alerts


def _build_moment(subject: Subject) -> Moment:
    source = subject.monitor if subject.camera is None else subject.camera
    return Moment(subject.monitor, source, "coverage", None, time.time())
