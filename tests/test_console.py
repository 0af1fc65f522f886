import json
import os
import re
import shutil
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright
from programs import program
from support import alert, jpegs, runway, street, wait_for, write_images
from werkzeug.serving import make_server

from framewatch.models.drift.monitor import DriftResult
from framewatch.models.errors import InputError
from framewatch.models.runtime import Compute
from framewatch.streams.console import history as history_module
from framewatch.streams.console.access import console_listener
from framewatch.streams.console.app import make_app
from framewatch.streams.console.history import History
from framewatch.streams.control import ControlReader, Spot, publish
from framewatch.streams.monitors import fod_stages
from framewatch.streams.previews import Preview
from framewatch.streams.sections import ConsoleSettings
from framewatch.streams.settings import Settings
from framewatch.streams.state import PartitionStates
from framewatch.streams.wire import Incoming
from framewatch.training.datasets import read_dataset

TOKEN = "sixteen characters or more"
MARKUP = "<img src=x onerror=document.title='run'>/../?&#"
expect.set_options(timeout=60_000)


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "history")


@contextmanager
def browser_page():
    flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    executable = program("chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=flags, chromium_sandbox=os.geteuid() != 0)
        page, errors = browser.new_page(viewport={"width": 1360, "height": 760}), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        assert not errors


@pytest.mark.parametrize(
    ("method", "path", "headers", "status"),
    [
        ("GET", "/api/cameras", {}, 200),
        ("GET", "/api/cameras", {"Host": "[::1]:8640"}, 200),
        ("GET", "/api/cameras", {"Host": "rebound.example:8640"}, 421),
        ("GET", "/api/cameras", {"Host": "127.0.0.1.example"}, 421),
        ("GET", "/api/cameras", {"Host": "192.0.2.1"}, 421),
        ("GET", "/api/picture?camera=a", {"Sec-Fetch-Site": "cross-site"}, 403),
        ("GET", "/", {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": "navigate"}, 200),
        ("POST", "/api/acknowledge", {"Origin": "http://localhost:3000", "Content-Type": "application/json"}, 403),
        ("POST", "/api/acknowledge", {"Origin": "null", "Content-Type": "application/json"}, 403),
        ("POST", "/api/acknowledge", {"Content-Type": "text/plain"}, 403),
        ("POST", "/api/acknowledge", {"Origin": "http://localhost", "Content-Type": "application/json"}, 400),
    ],
)
def test_foreign_hosts_and_other_sites_are_refused(history, method, path, headers, status):
    assert make_app(Settings(), history).test_client().open(path, method=method, headers=headers).status_code == status


@pytest.mark.parametrize(
    "settings", [{"host": "0.0.0.0"}, {"host": "::"}, {"host": ""}, {"hostnames": ["ops.example"]}]
)
def test_beyond_loopback_it_does_not_start_without_a_token(settings):
    with pytest.raises(InputError, match="token"):
        console_listener(ConsoleSettings(**settings))


def test_with_a_token_every_route_but_the_page_needs_it(history):
    app = make_app(Settings(console={"token": TOKEN, "hostnames": ["Ops.example"]}), history)
    for rule in app.url_map.iter_rules():
        if rule.rule.startswith("/api/") and rule.endpoint != "login":
            method = "POST" if "POST" in rule.methods else "GET"
            wrong = {"Authorization": "Bearer wröng", "Cookie": "framewatch=x"}
            assert (
                app.test_client(use_cookies=False).open(rule.rule, method=method, json={}, headers=wrong).status_code
                == 401
            )
    for host in ("ops.example", "192.0.2.1:8640"):
        assert (
            app.test_client().get("/api/drift", headers={"Authorization": f"Bearer {TOKEN}", "Host": host}).status_code
            == 200
        )


def test_retention_keeps_open_incidents_and_training_data(history, monkeypatch):
    monkeypatch.setattr(history_module, "DRIFT_POINTS", 3)
    monkeypatch.setattr(history_module, "FRAME_BYTES", 10)
    now = time.time()
    for name, age in {"open": 40, "marked": 40, "old": 31, "third": 3, "second": 2, "newest": 1}.items():
        for state in ["opened", "resolved"][: 1 + (name != "open")]:
            history.add_alert(alert(name, state), now - age * 86_400)
        history.add_frame("incident-of-open", name, name[:4].encode())
        scores = dict.fromkeys(["fid", "kid", "rfid", "rkid", "threshold"], age)
        history.add_drift(DriftResult(source="gate", images=32, drifted=False, seq=age, **scores), now - age)
    history.mark("incident-of-marked", acknowledged=True, not_debris=True)
    history.prune(days=30, max_incidents=2)
    assert {row["source"] for row in history.incidents({}, 0)} == {"open", "marked", "second", "newest"}
    assert [point["rfid"] for point in history.drift_points("camera", "gate")] == [3, 2, 1]
    assert list(history.drifted_frames()) == [b"seco", b"newe"]


def test_a_repeated_alert_neither_reopens_nor_unacknowledges(history):
    history.add_alert(alert("gate"), 1)
    history.mark("incident-of-gate", acknowledged=True)
    for state in ("resolved", "opened"):
        history.add_alert(alert("gate", state), 2)
    incident = history.incident("incident-of-gate")
    assert (incident["resolved"], incident["acknowledged"], len(incident["alerts"])) == (1.8e9, 1, 2)


def test_a_returning_fault_reopens_its_incident_and_ends_with_a_reason_and_count(history):
    history.add_alert(alert("gate"), 1)
    history.add_alert(alert("gate", "resolved", reason="recovered"), 2)
    reopening = replace(alert("gate", occurrences=2, reopened=True, evidence={"received": "data:"}), id="reopening")
    history.add_alert(reopening, 3)
    assert history.incident("incident-of-gate")["reason"] is None
    assert history.list_open_incidents() == [replace(reopening, evidence={"scope": "camera"})]
    history.add_alert(replace(alert("gate", "resolved", reason="accepted", occurrences=20), id="end"), 4)
    incident = history.incident("incident-of-gate")
    assert (incident["reason"], incident["occurrences"]) == ("accepted", 20)
    assert history.list_open_incidents() == []


def test_history_format_1_is_migrated_whole(tmp_path):
    history = History(Path(shutil.copy(Path(__file__).with_name("stored") / "console-history-1", tmp_path)))
    columns = ("source", "resolved", "acknowledged", "reason", "occurrences")
    rows = {tuple(row[column] for column in columns) for row in history.incidents({}, 0)}
    assert rows == {("gate", None, 1, None, 1), ("bus", 1.8e9 + 5, 0, None, 1)}
    assert history.incident("incident-of-gate")["alerts"][0]["evidence"] == {"mse": 9.5}
    assert [alert.source for alert in history.list_open_incidents()] == ["gate"]
    assert history.picture("gate") == b"jpeg"
    assert list(history.drifted_frames()) == [b"frame"]


def test_a_thousand_cameras_in_chromium_behind_a_token(history):
    (picture,) = jpegs(street()[:1])
    with history.writing():
        for name in (*(f"cam-{number:03}" for number in range(999)), MARKUP):
            history.add_preview(Preview(name, "watching", picture), time.time())
        for name in ("cam-777", MARKUP):
            history.add_alert(alert(name, summary=MARKUP, evidence={"received": "http://127.0.0.1:9/spy"}), time.time())
    server = make_server("127.0.0.1", 0, make_app(Settings(console={"token": TOKEN}), history), threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with browser_page() as page:
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        page.goto(url := f"http://127.0.0.1:{server.port}/")
        for token, shown in (("wrong", "not the token"), (TOKEN, "1000 cameras · 2 open incidents")):
            page.get_by_label("Token").fill(token)
            page.get_by_role("button", name="Sign in").click()
            expect(page.locator("body")).to_contain_text(shown)
        tiles = page.locator(".tile strong")
        assert (tiles.count(), tiles.all_inner_texts()[:3]) == (60, [MARKUP, "cam-777", "cam-000"])
        expect(page.locator(".tile img").first).to_have_js_property("naturalWidth", 320)
        page.get_by_role("button", name="Next").click()
        expect(tiles.first).to_have_text("cam-058")
        page.get_by_label("Search").fill("CAM-99")
        expect(tiles).to_have_count(9)

        page.get_by_label("Search").fill("")
        page.get_by_role("link", name="Incidents").click()
        page.get_by_label("State").select_option("unacknowledged")
        page.locator(".row", has_text="cam-777").click()
        page.get_by_role("button", name="Acknowledge", exact=True).click()
        expect(page.locator(".row strong")).to_have_text([MARKUP])
        assert page.title() == "Framewatch"
        assert all(each.startswith(url) for each in requested)
    server.shutdown()


def test_daily_work_reaches_the_workers_and_ends_in_a_dataset(cluster, tmp_path):
    def states(source, monitor):
        return [
            each["state"] for each in cluster.read("alerts") if (each["source"], each["monitor"]) == (source, monitor)
        ]

    program("chromium")
    cluster.run(
        "drift",
        "baseline",
        write_images(tmp_path / "day", jpegs(street()[::3])),
        "-o",
        "base",
        "--extractor",
        "mobilenet",
    )
    (tmp_path / "framewatch.toml").write_text('drift.baseline = "base"\ncameras."*".drift = false')
    for service in (["worker", "camera"], ["worker", "fod"], ["worker", "drift"], ["console"]):
        cluster.start(*service)
    night = jpegs([frame // 5 for frame in street()[:20]])
    cluster.run("send", write_images(tmp_path / "night", night), "--dataset", "night")
    before, after = jpegs(street(50, 0)), jpegs([np.roll(frame, (40, 90), (0, 1)) for frame in street(50, 0)])
    cluster.send_frames("pole", before[:60] + after[:20])
    cluster.send_frames("runway", runway(6), fps=1, pavement="true")
    url = wait_for(lambda: re.search(r"console is at (\S+)", cluster.log()))[1]
    with browser_page() as page:
        page.goto(url)
        expect(page.locator(".tile", has_text="pole").locator("img")).to_have_js_property("naturalWidth", 240)
        page.get_by_role("link", name="Incidents").click()
        page.locator(".row", has_text="night").click()
        expect(page.locator("aside figure")).to_have_count(8)
        expect(page.locator("aside svg")).to_have_count(2)

        page.locator(".row", has_text="pole").click()
        expect(page.locator("aside figcaption").first).to_have_text("Expected")
        with page.expect_response("**/api/accept"):
            page.get_by_role("button", name="Accept new view").click()
        page.locator(".row", has_text="debris").click()
        expect(page.locator("aside .box")).to_be_visible()
        page.get_by_role("button", name="Not debris").click()
        expect(page.get_by_role("button", name="Watch this spot again")).to_be_visible()
    assert (states("pole", "camera")[-1] != "resolved", states("runway", "fod")) == (True, ["opened"])

    cluster.run("export", "collected")
    images = read_dataset(tmp_path / "collected")
    assert [(image.size_wh, image.objects) for image in images if "not-debris" in image.path.name] == [((192, 192), [])]
    assert [image.path.read_bytes() in night for image in images if "drifted" in image.path.name] == [True] * 8

    cluster.send_frames("pole", after[20:80], first=80)
    cluster.send_frames("runway", runway(8, [(300, 170), (110, 90)]), first=6, fps=1, pavement="true")
    for monitor in ("camera", "fod"):
        cluster.drain(monitor)
    assert states("pole", "camera")[-1] == "resolved"
    _, dismissed, other = (each for each in cluster.read("alerts") if each["monitor"] == "fod")
    assert (dismissed["evidence"]["reason"], other["evidence"]["detections"][0]["box"][0] < 110) == ("not_debris", True)
    assert len(cluster.read("detections")[-1]["detections"]) == 1


def test_camera_accept_is_acted_on_once_and_clears_the_cameras_spots(cluster):
    publish(cluster.settings, [Spot(camera, "incident", (0, 0, 9, 9)) for camera in ("runway", "other")])
    with ControlReader(cluster.settings) as controls:
        (stage,) = fod_stages(cluster.settings, Compute(), controls)
        stage.partitions[0] = PartitionStates(stage.state_type, {})
        records = [
            Incoming("t.frames", 0, at, at, b"runway", image, {"pavement": b"true"})
            for at, image in enumerate(runway(12))
        ]
        outputs = stage.process(records[:4])
        cluster.run("camera", "accept", "runway")
        wait_for(lambda: controls.poll(0.1) or not controls.spots("runway"))
        outputs += stage.process(records[4:])
    alerts = [json.loads(each.value) for each in outputs if each.topic == stage.topics.alerts]
    assert [(each["seq"], each["evidence"].get("reason")) for each in alerts] == [(2, None), (4, "accepted"), (6, None)]
    assert controls.spots("other")
