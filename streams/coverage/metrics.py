"""Coverage as Prometheus metrics."""

from collections.abc import Callable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ..exposition import gauge
from .report import CoverageReport


class CoverageCollector(Collector):
    def __init__(self, get_report: Callable[[], CoverageReport]) -> None:
        self._get_report = get_report

    def collect(self) -> Iterator[GaugeMetricFamily]:
        report = self._get_report()
        yield gauge("broker_up", "1 while the console can reach the broker.", [], [([], report.is_broker_up)])
        monitors = [([name], coverage) for name, coverage in report.monitors.items()]
        up = ((labels, coverage.state in ("ok", "behind")) for labels, coverage in monitors)
        yield gauge("monitor_up", "1 while every partition has a worker.", ["monitor"], up)
        covered = ((labels, coverage.state == "ok") for labels, coverage in monitors)
        yield gauge("monitor_covered", "1 while it is up and within coverage.max_lag_seconds.", ["monitor"], covered)
        lags = ((labels, coverage.lag_seconds) for labels, coverage in monitors)
        yield gauge("monitor_lag_seconds", "The largest lag on any of its live partitions.", ["monitor"], lags)
        checked = (
            ([camera, monitor], gap is None) for camera, gaps in report.cameras.items() for monitor, gap in gaps.items()
        )
        yield gauge("camera_checked", "1 while the monitor is checking the camera.", ["camera", "monitor"], checked)
