"""A scan as one self-contained HTML page: a timeline, and each alert with its pictures."""

import io
from array import array
from collections.abc import Sequence
from html import escape
from pathlib import Path

import numpy as np

from ..files import replacing
from ..incidents import Alert
from .verdict import Verdict

MAX_ALERTS = 1000
_POINTS = 2000

_STYLE = """
body { font: 15px system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #222 }
svg { width: 100%; height: auto }
section { display: flex; flex-wrap: wrap; gap: 1rem; border-top: 1px solid #ddd; padding: 1rem 0 }
section div { flex: 1 1 14rem } h2 { font-size: 1.1rem; margin: 0 } p { margin: .4rem 0 }
figure { margin: 0 } img { max-width: 100%; outline: 1px solid #ddd } figcaption { color: #666; font-size: .85rem }
"""


class Report:
    def __init__(self, name: str) -> None:
        self._name = name
        self._rows = array("d")
        self._alerts: list[tuple[float, Alert]] = []
        self._ends: dict[str, float] = {}
        self._raised = 0

    def add(self, seconds: float, verdict: Verdict, alerts: Sequence[Alert]) -> None:
        scores = [np.nan if score is None else score for score in (verdict.mse, verdict.ssim)]
        self._rows.extend([seconds, verdict.anomalous, *scores])
        for alert in alerts:
            if alert.state == "resolved":
                self._ends[alert.incident] = seconds
                continue
            self._raised += 1
            if len(self._alerts) < MAX_ALERTS:
                self._alerts.append((seconds, alert))

    def write(self, path: Path) -> None:
        rows, name = np.array(self._rows).reshape(-1, 4), escape(self._name)
        shown = f" (the first {MAX_ALERTS} are shown)" if self._raised > MAX_ALERTS else ""
        page = (
            f'<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
            f"<title>{name}</title><style>{_STYLE}</style><h1>{name}</h1>"
            f"<p>{len(rows)} frames, {int(rows[:, 1].sum())} flagged. Alerts: {self._raised}{shown}.</p>"
            f"{_timeline(rows)}{''.join(self._section(*item) for item in self._alerts)}</html>"
        )
        with replacing(path) as scratch:
            scratch.write_text(page, "utf-8")

    def _section(self, seconds: float, alert: Alert) -> str:
        evidence, end = alert.evidence, self._ends.get(alert.incident)
        scores = f"<p>MSE {evidence['mse']}, SSIM {evidence['ssim']}</p>" if evidence.get("mse") is not None else ""
        figures = "".join(
            f'<figure><img src="{escape(evidence[side])}" alt="{side} frame"><figcaption>{side}</figcaption></figure>'
            for side in ("expected", "received")
            if evidence.get(side)
        )
        return (
            f"<section><div><h2>{escape(alert.kind.replace('_', ' '))} at {seconds:.2f} s</h2>"
            f"<p>Frame {alert.seq}: {escape(alert.summary)}</p>{scores}"
            f"<p>{'Still open at the end' if end is None else f'Resolved at {end:.2f} s'}</p></div>{figures}</section>"
        )


def _timeline(rows: np.ndarray) -> str:
    from matplotlib.figure import Figure  # Slow to import.

    # Each point is the worst of its frames, so that one bad frame in an hour still shows.
    starts = np.arange(0, len(rows), -(-len(rows) // _POINTS))
    seconds, flagged = rows[starts, 0], np.maximum.reduceat(rows[:, 1], starts) > 0
    curves = {"MSE": np.fmax.reduceat(rows[:, 2], starts), "SSIM": np.fmin.reduceat(rows[:, 3], starts)}
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    for axes, (label, values) in zip((top, bottom), curves.items(), strict=True):
        axes.vlines(seconds[flagged], 0, 1, color="#f3b1ab", linewidth=2, transform=axes.get_xaxis_transform())
        axes.plot(seconds, values, linewidth=1)
        axes.set_ylabel(label)
    top.set_yscale("symlog")
    top.set_ylim(bottom=0)
    bottom.set_xlabel("seconds (flagged frames in red)")
    drawing = io.StringIO()
    figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return "<svg" + drawing.getvalue().partition("<svg")[2]
