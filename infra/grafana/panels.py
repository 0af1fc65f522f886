"""Grafana's JSON for the parts of a dashboard."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

Json = dict[str, Any]

_GRID_WIDTH = 24
_SIZES = {"stat": (6, 4), "timeseries": (12, 8), "table": (12, 8)}
_OPTIONS = {
    "stat": {
        "graphMode": "none",
        "colorMode": "value",
        "justifyMode": "auto",
        "textMode": "auto",
        "wideLayout": True,
        "showPercentChange": False,
        "percentChangeColorMode": "standard",
        "orientation": "auto",
        "reduceOptions": {"calcs": ["lastNotNull"]},
    },
    "timeseries": {
        "legend": {"displayMode": "list", "placement": "bottom", "showLegend": True, "calcs": []},
        "tooltip": {"mode": "multi", "sort": "desc"},
    },
    "table": {},
}
# Without this mapping, Grafana shows an empty result in the base threshold's colour.
_NO_DATA_MAPPING = {
    "type": "special",
    "options": {"match": "null+nan", "result": {"text": "No data", "color": "orange"}},
}


class Panel(NamedTuple):
    kind: Literal["stat", "timeseries", "table"]
    title: str
    query: str
    legend: str = ""
    unit: str = "short"
    limit: float | None = None
    """The value from which it is red. A panel without a limit is never green."""


def lay_out(panels: Iterable[Panel], datasource: Json) -> Iterator[Json]:
    """In rows, from the top left."""
    x = y = 0
    for number, panel in enumerate(panels, 1):
        width, height = _SIZES[panel.kind]
        yield {"id": number, "gridPos": {"x": x, "y": y, "w": width, "h": height}, **_panel(panel, datasource)}
        x = (x + width) % _GRID_WIDTH
        y += 0 if x else height


def target(query: str, datasource: Json, *, instant: bool) -> Json:
    return {"refId": "A", "datasource": datasource, "expr": query, "instant": instant, "range": not instant}


def annotation(name: str, query: str, title: str, colour: str, datasource: Json) -> Json:
    return {
        "name": name,
        "enable": True,
        "iconColor": colour,
        "datasource": datasource,
        "expr": query,
        "titleFormat": title,
        "tagKeys": "monitor",
        "step": "15s",
    }


def variable(label: str, metric: str, datasource: Json) -> Json:
    return {
        "type": "query",
        "name": label,
        "datasource": datasource,
        "query": f"label_values({metric}, {label})",
        "refresh": 2,
        "multi": True,
        "includeAll": True,
        "allValue": ".*",
        "current": {"text": "All", "value": "$__all"},
    }


def _panel(panel: Panel, datasource: Json) -> Json:
    steps: list[Json] = [{"color": "text", "value": None}]
    if panel.limit:
        steps = [{"color": "green", "value": None}, {"color": "red", "value": panel.limit}]
    defaults: Json = {"unit": panel.unit, "thresholds": {"mode": "absolute", "steps": steps}}
    if panel.kind == "stat":
        defaults["mappings"] = [_NO_DATA_MAPPING]
    if panel.kind == "timeseries":
        defaults["custom"] = {"lineWidth": 2, "thresholdsStyle": {"mode": "dashed" if panel.limit else "off"}}
    query = target(panel.query, datasource, instant=panel.kind != "timeseries")
    query |= {"format": "table"} if panel.kind == "table" else {"legendFormat": panel.legend}
    without_time = [{"id": "organize", "options": {"excludeByName": {"Time": True}}}]
    return {
        "type": panel.kind,
        "title": panel.title,
        "datasource": datasource,
        "targets": [query],
        "options": _OPTIONS[panel.kind],
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "transformations": without_time if panel.kind == "table" else [],
    }
