"""What the demo shows: live status and alerts, then what was injected and what was caught."""

from collections.abc import Sequence
from typing import Self

from rich import box
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from ..models.incidents import Alert
from ..training.simulator.fleet import FPS, Fleet, Injection
from .console import alert_line


class DemoView:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self.frames = fleet, 0
        self._alerts: list[Alert] = []
        self._console = Console()
        self._live = Live(console=self._console, transient=True, auto_refresh=False)

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def update(self, frames: int, alerts: Sequence[Alert]) -> None:
        self.frames = frames
        self._alerts += alerts
        for alert in alerts:
            self._console.print(alert_line(alert), soft_wrap=True)
        if self._console.is_terminal:
            self._live.update(self._status(), refresh=True)

    def print_summary(self) -> None:
        injected = [injection for injection in self._fleet.injections if injection.start * FPS < self.frames]
        raised = [alert for alert in self._alerts if alert.state != "resolved"]
        table = Table("camera", "injected", "at", "caught as", "after", box=box.SIMPLE_HEAD)
        caught = 0
        for injection in injected:
            first = next((alert for alert in raised if _answers(alert, injection)), None)
            outcome = (
                (first.kind, f"{(first.seq or 0) / FPS - injection.start:.1f} s") if first else ("[red]missed", "")
            )
            table.add_row(injection.camera, injection.kind, f"{injection.start:.1f} s", *outcome)
            caught += first is not None
        stray = sum(not any(_answers(alert, injection) for injection in injected) for alert in raised)
        self._console.print(table)
        frames = self.frames * len(self._fleet.cameras)
        self._console.print(
            f"Caught {caught} of {len(injected)} injected faults in {frames} frames. Other alerts: {stray}."
        )

    def _status(self) -> Table:
        now = self.frames / FPS
        title = f"{now:.0f} of {self._fleet.seconds:.0f} s" if now < self._fleet.seconds else "waiting for the workers"
        table = Table("camera", "frames", "injected now", "open incidents", title=title, box=box.SIMPLE_HEAD)
        latest = {alert.incident: alert for alert in self._alerts}.values()
        for camera in self._fleet.cameras:
            active = [
                each.kind
                for each in self._fleet.injections
                if each.camera == camera.name and each.start <= now <= each.end
            ]
            kinds = [alert.kind for alert in latest if alert.source == camera.name and alert.state != "resolved"]
            status = Text(", ".join(kinds), "bold red") if kinds else Text("none", "green")
            table.add_row(camera.name, str(self.frames), ", ".join(active), status)
        return table


def _answers(alert: Alert, injection: Injection) -> bool:
    during = injection.start - 1e-6 <= (alert.seq or 0) / FPS < injection.end
    return during and (alert.source, alert.monitor) == (injection.camera, injection.monitor)
