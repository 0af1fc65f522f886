"""The fleet dashboard's status panels and the alert rules, on a real Prometheus that scrapes mock processes."""

from contextlib import suppress
from itertools import count

import httpx
import pytest
import yaml
from programs import http_server, listens, program, started
from support import wait_for

from framewatch.infra.broker import free_port
from framewatch.infra.grafana.dashboards import DASHBOARDS, dashboard_json
from framewatch.infra.grafana.rules import RULES

HEALTHY_TARGETS = {
    "camera-1": {'healthy{monitor="camera"}': 1, 'camera_state{camera="gate",state="ok"}': 1},
    "camera-2": {'healthy{monitor="camera"}': 1, 'camera_state{camera="runway",state="ok"}': 1},
    "fod": {'healthy{monitor="fod"}': 1},
    "cameras": {'reader_connected{camera="gate"}': 1},
    "webhook": {"notifications_queued": 0, "notifications_held": 0, "notifications_oldest_seconds": 0},
    "console": {
        "broker_up": 1,
        'monitor_up{monitor="camera"}': 1,
        'monitor_up{monitor="fod"}': 1,
        'monitor_covered{monitor="camera"}': 1,
        'monitor_covered{monitor="fod"}': 1,
        'camera_checked{camera="gate",monitor="camera"}': 1,
        'camera_checked{camera="runway",monitor="camera"}': 1,
        'camera_checked{camera="runway",monitor="fod"}': 1,
    },
}
FOD_UNCHECKED = {'camera_checked{camera="runway",monitor="fod"}': 0}
FOD_BEHIND = FOD_UNCHECKED | {'monitor_covered{monitor="fod"}': 0}
FLEET_PANELS = dashboard_json("framewatch-fleet")["panels"]
STATUS_TITLES = [panel.title for panel in DASHBOARDS["framewatch-fleet"].panels if panel.limit]
SETTLE_TIMEOUT_SECONDS = 10
UNREACHABLE = None
NO_DATA = None

# Each scenario: changed samples by target, the status panels that are not 0, and the rules that fire.
SCENARIOS = {
    "healthy": ({}, {}, set()),
    "camera never sent a frame": (
        {"console": {'camera_checked{camera="new",monitor="camera"}': 0}},
        {"Cameras unchecked": 1, "Cameras in trouble": 1},
        {"unchecked"},
    ),
    "camera unchecked by one monitor": (
        {"console": FOD_UNCHECKED},
        {"Cameras unchecked": 1, "Debris on the ground": NO_DATA},
        {"unchecked"},
    ),
    "monitor behind": (
        {"console": FOD_BEHIND},
        {"Cameras unchecked": 1, "Monitors down or behind": 1, "Debris on the ground": NO_DATA},
        {"lag"},
    ),
    "debris is shown while behind": (
        {"console": FOD_BEHIND, "fod": {'open_incidents{monitor="fod",source="runway",kind="debris"}': 2}},
        {"Cameras unchecked": 1, "Monitors down or behind": 1, "Debris on the ground": 2},
        {"lag", "debris"},
    ),
    "monitor down": (
        {"console": FOD_BEHIND | {'monitor_up{monitor="fod"}': 0}, "fod": UNREACHABLE},
        {"Cameras unchecked": 1, "Monitors down or behind": 1, "Debris on the ground": NO_DATA},
        {"down"},
    ),
    "broker down": (
        {"console": dict.fromkeys(HEALTHY_TARGETS["console"], 0)},
        {
            "Broker not reachable": 1,
            "Monitors down or behind": 2,
            "Cameras unchecked": 2,
            "Cameras in trouble": 2,
            "Debris on the ground": NO_DATA,
        },
        {"broker"},
    ),
    "monitor not scraped": ({"fod": UNREACHABLE}, {"Debris on the ground": NO_DATA}, {"missing"}),
    "one replica not scraped": ({"camera-2": UNREACHABLE}, {"Cameras in trouble": NO_DATA}, set()),
    "console down": (
        {"console": UNREACHABLE},
        dict.fromkeys(set(STATUS_TITLES) - {"Sources not reachable", "Notifications held"}, NO_DATA),
        {"coverage-missing"},
    ),
    "notifications held": (
        {"webhook": {"notifications_held": 2, "notifications_oldest_seconds": 301}},
        {"Notifications held": 2},
        {"held"},
    ),
    "notifications delayed": ({"webhook": {"notifications_oldest_seconds": 301}}, {}, {"delayed"}),
    "forwarder down": ({"webhook": UNREACHABLE}, {"Notifications held": NO_DATA}, {"forwarder"}),
    "everything down": (
        dict.fromkeys(HEALTHY_TARGETS, UNREACHABLE),
        dict.fromkeys(STATUS_TITLES, NO_DATA),
        {"coverage-missing", "forwarder"},
    ),
}


class MockFleet:
    """Serves each target's samples, and queries the Prometheus on `prometheus_port` that scrapes them."""

    def __init__(self, prometheus_port):
        self._client = httpx.Client(base_url=f"http://127.0.0.1:{prometheus_port}")
        self._revisions = count(1)
        self._targets = {}

    def respond(self, request):
        samples = self._targets.get(request.path.lstrip("/"))
        if samples is UNREACHABLE:
            return 503, b""
        request.send_response(200)
        request.send_header("Content-Type", "text/plain; version=0.0.4")
        request.end_headers()
        request.wfile.write("".join(f"framewatch_{name} {value}\n" for name, value in samples.items()).encode())
        return None

    def apply_changes(self, changes):
        """Serve the healthy samples with `changes`, and wait until Prometheus has scraped every target."""
        revision = next(self._revisions)
        self._targets = {
            name: samples | changes.get(name, {}) | {"revision": revision}
            for name, samples in HEALTHY_TARGETS.items()
            if changes.get(name, {}) is not UNREACHABLE
        }
        wait_for(lambda: self.query_values("framewatch_revision") == [revision] * len(self._targets))

    def query_values(self, query):
        response = self._client.post("/api/v1/query", data={"query": query})
        if response.status_code == httpx.codes.SERVICE_UNAVAILABLE:
            return []
        return [float(series["value"][1]) for series in response.raise_for_status().json()["data"]["result"]]


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    directory = tmp_path_factory.mktemp("prometheus")
    port = free_port()
    fleet = MockFleet(port)
    with http_server(fleet.respond) as url:
        targets = [
            {"targets": [url.removeprefix("http://")], "labels": {"__metrics_path__": f"/{name}", "instance": name}}
            for name in HEALTHY_TARGETS
        ]
        job = {"job_name": "framewatch", "scrape_interval": "300ms", "static_configs": targets}
        config_file = directory / "prometheus.yml"
        config_file.write_text(yaml.safe_dump({"scrape_configs": [job]}))
        flags = [f"--config.file={config_file}", f"--storage.tsdb.path={directory / 'data'}"]
        with started(program("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"):
            wait_for(lambda: listens(port))
            fleet.apply_changes({})
            yield fleet


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_status_panels_and_rules_report_coverage(fleet, scenario):
    changes, expected_panels, expected_rules = SCENARIOS[scenario]
    queries = {panel["title"]: panel["targets"][0]["expr"] for panel in FLEET_PANELS}

    def get_status():
        panels = {title: next(iter(fleet.query_values(queries[title])), NO_DATA) for title in STATUS_TITLES}
        # A rule fires for each series above 0.
        rules = {name for name, rule in RULES.items() if any(value > 0 for value in fleet.query_values(rule.query))}
        return panels, rules

    fleet.apply_changes(changes)
    expected_status = (dict.fromkeys(STATUS_TITLES, 0) | expected_panels, expected_rules)
    # On a busy machine a scrape can time out, which hides a target until the next one.
    with suppress(AssertionError):
        wait_for(lambda: get_status() == expected_status, SETTLE_TIMEOUT_SECONDS)
        return
    assert get_status() == expected_status


@pytest.mark.parametrize("uid", DASHBOARDS)
def test_an_empty_result_is_never_shown_in_green(uid):
    stat_panels = [panel for panel in dashboard_json(uid)["panels"] if panel["type"] == "stat"]
    assert stat_panels
    for panel in stat_panels:
        (mapping,) = panel["fieldConfig"]["defaults"]["mappings"]
        assert mapping["options"] == {"match": "null+nan", "result": {"text": "No data", "color": "orange"}}
        assert panel["targets"][0]["instant"]
