import json
import time
from collections import Counter

import httpx
import jsonschema
import pytest
import yaml
from conftest import ROOT
from programs import http_server, listens, program, started
from support import framewatch, jpegs, runway, street, wait_for, write_images

from framewatch.infra.broker import free_port
from framewatch.infra.grafana.dashboards import DASHBOARDS, dashboard_json
from framewatch.infra.grafana.provisioning import build_webhook_receiver, provisioning_files
from framewatch.infra.grafana.rules import RULES, rule_group
from framewatch.models.drift import Baseline
from framewatch.models.drift.accuracy import AccuracyFit, Line
from framewatch.streams.control import Deployment, Version, publish
from framewatch.streams.health import Health
from framewatch.streams.schemas import schemas
from framewatch.streams.settings import Settings


def test_dashboards_and_rules_fit_grafanas_schemas(data):
    def check(value, file, definition):
        schema = json.loads((data / "grafana" / f"{file}.jsonschema.json").read_text())
        jsonschema.Draft7Validator(schema | {"$ref": f"#/definitions/{definition}"}).validate(value)

    check(rule_group(), "alerting", "RuleGroup")
    check(rule_group(contact_point="Framewatch"), "alerting", "RuleGroup")
    check(build_webhook_receiver("https://pager.example/"), "alerting", "ContactPoint")
    for rule in rule_group()["rules"]:
        check(rule["data"][0]["model"], "prometheus", "Dataquery")
    for dashboard in map(dashboard_json, DASHBOARDS):
        check(dashboard, "dashboard", "Dashboard")
        for panel in dashboard["panels"]:
            check(panel, "dashboard", "Panel")
            check(panel["targets"][0], "prometheus", "Dataquery")
            if panel["type"] != "table":
                check(panel["options"], panel["type"], "Options")
            if panel["type"] == "timeseries":
                check(panel["fieldConfig"]["defaults"]["custom"], "timeseries", "FieldConfig")
    with pytest.raises(jsonschema.ValidationError):
        check(rule_group() | {"rules": [{"title": "incomplete"}]}, "alerting", "RuleGroup")


def test_the_checked_in_provisioning_files_and_schemas_are_current():
    for name, content in provisioning_files("http://prometheus:9090", "/etc/grafana/provisioning", 15).items():
        assert yaml.safe_load((ROOT / "infra" / "provisioning" / name).read_text()) == json.loads(content)
    assert {path.stem: json.loads(path.read_text()) for path in (ROOT / "docs" / "schemas").iterdir()} == schemas()


def test_push_installs_once_and_mends_what_was_changed():
    stored, writes = {}, []
    homes = {"/api/datasources": "/uid/", "/api/folders": "/", "/api/v1/provisioning/alert-rules": "/"}
    contact_points_path = "/api/v1/provisioning/contact-points"
    homes[contact_points_path] = "/"

    def grafana(request):
        """Grafana's routes, as its HTTP API reference gives them."""
        if request.headers["Authorization"] != "Bearer hunter2":
            return 401, b'{"message": "Invalid API key"}'
        if request.command == "GET" and request.path == contact_points_path:
            return 200, json.dumps([body for path, body in stored.items() if contact_points_path in path]).encode()
        if request.command == "GET":
            return (200, json.dumps(stored[request.path]).encode()) if request.path in stored else (404, b"{}")
        body, path = json.loads(request.body), request.path
        if path == "/api/dashboards/db":
            assert (body["overwrite"], f"/api/folders/{body['folderUid']}" in stored) == (True, True)
            path, body = f"/api/dashboards/uid/{body['dashboard']['uid']}", {"dashboard": body["dashboard"] | {"id": 7}}
        elif request.command == "POST" and (path := f"{path}{homes[path]}{body['uid']}") in stored:
            return 409, b'{"message": "exists"}'
        stored[path] = body
        writes.append(path)
        return 200, b"{}"

    def push(*arguments, token="hunter2", status=0):
        writes.clear()
        return framewatch(
            "grafana", "push", url, *arguments, status=status, env={"FRAMEWATCH_GRAFANA__TOKEN": token}
        ).stderr

    with http_server(grafana) as url:
        assert "Admin role" in push(token="hunter3", status=2)
        assert "--prometheus" in push(status=2)
        assert "notify nobody" in push("--prometheus", "http://old:9090")
        assert len(writes) == 3 + len(DASHBOARDS) + len(RULES)
        push("--prometheus", "http://old:9090")
        assert writes == []
        stored["/api/dashboards/uid/framewatch-drift"]["dashboard"]["panels"].pop()
        push("--prometheus", "http://new:9090")
        assert writes == ["/api/datasources/uid/framewatch-prometheus", "/api/dashboards/uid/framewatch-drift"]

        datasource_path = "/api/datasources/uid/framewatch-prometheus"
        stored[datasource_path]["jsonData"] = {"httpMethod": "GET"}
        for options, expected_interval in [([], "60s"), (["--scrape-seconds", 15], "15s"), ([], "15s")]:
            push("--prometheus", "http://new:9090", *options)
            assert stored[datasource_path]["jsonData"] == {"httpMethod": "GET", "timeInterval": expected_interval}

        for webhook_url in ("https://pager.example/old", "https://pager.example/new"):
            push("--webhook", webhook_url)
            assert stored[f"{contact_points_path}/framewatch-webhook"]["settings"] == {"url": webhook_url}
        # A later push without --webhook rewrites the changed group and keeps its contact point.
        group_path = "/api/v1/provisioning/folder/framewatch/rule-groups/framewatch"
        stored[group_path]["rules"].pop()
        assert "notify nobody" not in push()
        assert stored[group_path] == rule_group(contact_point="Framewatch")


def test_health_fails_when_records_wait_unfinished_or_the_broker_is_gone(monkeypatch):
    now = 0
    monkeypatch.setattr("framewatch.streams.health.time.monotonic", lambda: now)
    health, problems = Health(Settings(), "group"), []
    for now, done, lag in [(10, 5, 0), (100, 5, 0), (105, 5, 3), (160, 6, 3), (165, 6, 3), (230, 6, 9), (235, 7, 8)]:  # noqa: B007
        health.note(Counter(frames=done), Counter(frames=lag))
        problems.append(bool(health.problem()))
    now = 300
    assert not health.has_given_up()
    assert (problems, "no contact" in health.problem()) == ([False] * 5 + [True, False], True)
    for now in (300, 490):  # noqa: B007
        health.note(Counter(frames=7), Counter(frames=8))
    assert health.has_given_up()


def test_a_cameras_series_leave_a_worker_with_its_partition(cluster):
    def cameras(index):
        return {camera for camera, _ in cluster.metric("camera", "camera_state", index)}

    fleet = {f"bus-{number}" for number in range(12)} | {'a"b\\c{}'}
    for camera in fleet:
        cluster.send_frames(camera, jpegs(street()[:1]))
    cluster.worker("camera")
    wait_for(lambda: cameras(0) == fleet)
    cluster.worker("camera")
    wait_for(lambda: cameras(1) and cameras(0) and cameras(0) == fleet - cameras(1))


@pytest.fixture
def webhook_url():
    with http_server(lambda _: (200, b"")) as url:
        yield url


def test_every_query_gives_the_expected_data_from_a_prometheus_that_scrapes_the_pipeline(
    cluster, tmp_path, cheap_observer, webhook_url
):
    executable, port, line = program("prometheus"), free_port(), Line(0.5, [0], [0], [9], 0.1)
    day = cheap_observer.gather(map(cheap_observer.prepare, jpegs(street()[::3])), False)
    Baseline(day, fit=AccuracyFit("default", 0.8, 0, None, line, line)).save(tmp_path / "base")
    (tmp_path / "framewatch.toml").write_text(
        'drift.baseline = "base"\ncameras."*".drift = false\ncameras.absent.source = "absent.mp4"\n'
        "coverage.max_lag_seconds = 600"
    )
    services = ["camera", "fod", "drift", "cameras", "webhook", "console"]
    workers = {name: cluster.worker(name) for name in services[:3]}
    cluster.start("cameras")
    cluster.start("console")
    cluster.start("alerts", "--forward", FRAMEWATCH_WEBHOOK__URL=webhook_url)
    targets = [cluster.address_of(name).removeprefix("http://") for name in services]
    config = {
        "global": {"scrape_interval": "1s"},
        "scrape_configs": [{"job_name": "framewatch", "static_configs": [{"targets": targets}]}],
    }
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))

    def ask(query):
        query = query.replace("$__rate_interval", "5m").replace("$source", ".*")
        answer = httpx.post(f"http://127.0.0.1:{port}/api/v1/query", data={"query": query})
        if answer.status_code == 503:
            return {}
        found = answer.raise_for_status().json()["data"]["result"]
        return {
            " ".join(text for label, text in each["metric"].items() if label not in ("job", "instance")): float(
                each["value"][1]
            )
            for each in found
        }

    with started(executable, "--config.file=prometheus.yml", f"--web.listen-address=127.0.0.1:{port}"):
        wait_for(lambda: listens(port) and ask("sum(up)") == {"": len(services)})
        cluster.send_frames("bus", jpegs(street()[:40]))
        cluster.send_frames("van", jpegs([street()[0] * 0]))
        cluster.send_frames("runway", runway(4), fps=1, pavement="true")
        cluster.send("frames", None, b"no key")
        cluster.run(
            "send",
            write_images(tmp_path / "night", jpegs([frame // 5 for frame in street()[:20]])),
            "--dataset",
            "night",
        )
        publish(cluster.settings, [Deployment("fod", [Version("lost.onnx", "0" * 64, 1, 0)])])
        for monitor in services[:3]:
            cluster.drain(monitor)
        wait_for(
            lambda: (
                ask("sum(framewatch_lag_records) + sum(framewatch_open_incidents) + sum(framewatch_models_refused)")
                == {"": 4}
            )
        )
        wait_for(lambda: ask("sum(framewatch_camera_checked)") == {"": 4})
        wait_for(lambda: ask("sum(framewatch_monitor_covered)") == {"": 3})
        time.sleep(2)
        dashboards = list(map(dashboard_json, DASHBOARDS))
        panels = {panel["title"]: ask(panel["targets"][0]["expr"]) for each in dashboards for panel in each["panels"]}
        incidents, models = (ask(each["expr"]) for each in dashboards[0]["annotations"]["list"])
        rules = {name: ask(rule.query) for name, rule in RULES.items()}
        # Those that a healthy pipeline cannot fire are run with their limit lowered.
        quiet = {name: ask(RULES[name].query.rpartition(">")[0] + ">= 0") for name in ("stalled", "dropped")}
        assert httpx.get(f"http://{targets[0]}/health").text == "ok\n"
        workers["drift"].kill()
        assert wait_for(lambda: ask(RULES["down"].query)) == {"drift": 1}

    (drift,), monitors = cluster.read("drift"), {"camera", "fod", "drift"}
    topics = {"camera frames", "fod frames", "drift frames", "drift dataset-images", "drift embeddings"}
    scores = {name.upper(): {"dataset night": pytest.approx(drift[name])} for name in ("fid", "kid", "rfid", "rkid")}
    counts = {
        "Cameras": 4,
        "Cameras unchecked": 1,
        "Cameras in trouble": 2,
        "Monitors down or behind": 0,
        "Broker not reachable": 0,
        "Notifications held": 0,
        "Notifications queued": 0,
        "Failed deliveries a minute": 0,
        "Debris on the ground": 1,
        "Sources not reachable": 1,
        "Drifted": 1,
    }
    counts |= {
        "Sources judged": 1,
        "Highest RFID": pytest.approx(drift["rfid"]),
        "Largest expected AP drop": 0.4,
        "Workers": 3,
    }
    counts |= {"Workers stalled": 0, "Records waiting": 0, "Models refused": 1, "Live frames dropped a second": 0}
    exact = scores | {title: {"": count} for title, count in counts.items()}
    exact |= {
        "Cameras by state": {"ok": 1, "black": 1, "warming_up": 1, "unchecked": 1},
        "Open incidents by kind": {"black": 1, "debris": 1, "drift": 1},
        "Open incidents": {"black camera van": 1, "debris fod runway": 1, "drift drift night": 1},
        "RKID over its threshold": {"dataset night": pytest.approx(drift["rkid"] / drift["threshold"])},
        "Expected AP drop": {"dataset night": 0.4},
        "Lag": dict.fromkeys(topics, 0),
        "Unchecked cameras": {"absent camera": 1},
    }
    positive = dict.fromkeys(
        ["Alerts a minute", "Latency, median", "Latency, 99th percentile", "Worker memory"], monitors
    )
    positive |= {"Records a second": topics, "Dead letters a second": {"camera"}}
    assert {title: panels.pop(title) for title in exact} == exact
    assert {title: {key for key, value in panels.pop(title).items() if value > 0} for title in positive} == positive
    assert [name.split("@")[0] for name in sorted(panels.pop("Workers by model and provider"))] == [
        "base",
        "detector.onnx",
        "predictor.onnx",
    ]
    assert panels.pop("Lag of live frames").keys() == monitors
    assert not panels
    assert incidents == exact["Open incidents"]
    assert [value / 1000 for value in models.values()] == pytest.approx([time.time()] * 3, abs=600)
    assert {name: set(found) for name, found in rules.items() if found} == {
        "camera": {"black van"},
        "debris": {"debris runway"},
        "drift": {"drift night"},
        "accuracy": {"dataset night"},
        "unreachable": {"absent"},
        "unchecked": {"absent camera"},
        "dead-letters": {"camera"},
        "model": {"fod"},
    }
    assert quiet == {"stalled": dict.fromkeys(monitors, 0), "dropped": {"": 0}}
    for topic, schema in schemas().items():
        records = cluster.records(topic.removesuffix("-headers"))
        assert records
        for record in records:
            headers = {name: text.decode() for name, text in record.headers}
            jsonschema.validate(headers if topic.endswith("-headers") else json.loads(record.value), schema)
