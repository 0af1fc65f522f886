"""Coverage for `doctor`, which has not been listening and so waits for the next heartbeats."""

from collections.abc import Iterator
from contextlib import closing

from ..models.incidents import MonitorName
from ..streams.clients import Admin
from ..streams.coverage.report import CoverageReport
from ..streams.coverage.watcher import CoverageWatcher
from ..streams.progress import is_running, lag
from ..streams.settings import Settings
from ..streams.topics import MONITORS, Topics
from .findings import Finding

MAX_LISTED_CAMERAS = 10


def check_coverage(admin: Admin, settings: Settings) -> Iterator[Finding]:
    topics = Topics(settings.topic_prefix)
    running: set[MonitorName] = {monitor for monitor in MONITORS if is_running(admin, topics.group(monitor))}
    report = _wait_for_heartbeats(settings, running)
    for monitor in MONITORS:
        subject = f"{monitor} workers"
        coverage = report.monitors.get(monitor)
        record_count = lag(admin, settings, monitor)
        waiting = f"{record_count} records wait"
        if monitor not in running:
            # Before the first start, an absent worker is the next step and not a fault.
            has_work = record_count or any(monitor in gaps for gaps in report.cameras.values())
            level = "FAIL" if coverage and has_work else "warn"
            yield Finding(level, subject, f"none runs, and {waiting}; start `framewatch worker {monitor}`")
        elif not coverage:
            yield Finding("warn", subject, "running, but coverage.monitors leaves it out")
        elif coverage.state == "behind":
            yield Finding("FAIL", subject, f"{coverage.summary}, and {waiting}; add workers, or lower the cameras' fps")
        else:
            yield Finding("ok" if coverage.state == "ok" else "FAIL", subject, f"{coverage.summary}; {waiting}")
    yield _check_cameras(report)


def _wait_for_heartbeats(settings: Settings, running: set[MonitorName]) -> CoverageReport:
    with closing(CoverageWatcher(settings).iter_reports()) as reports:
        report = next(reports)
        while any(report.monitors[name].state == "starting" for name in running if name in report.monitors):
            report = next(reports)
    return report


def _check_cameras(report: CoverageReport) -> Finding:
    unchecked = sorted(report.cameras.keys() - set(report.list_checked_cameras()))
    if not unchecked:
        total = len(report.cameras)
        return Finding("ok", "cameras", f"all {total} are being checked" if total else "none is configured or sending")
    details = []
    for camera in unchecked[:MAX_LISTED_CAMERAS]:
        gap = next(filter(None, report.get_gaps(camera).values()))
        details.append(f"{camera} ({gap.summary})")
    if len(unchecked) > MAX_LISTED_CAMERAS:
        details.append("and more")
    return Finding(
        "FAIL", "cameras", f"{len(unchecked)} of {len(report.cameras)} are not checked: {', '.join(details)}"
    )
