"""Coverage from end to end: real workers, readers and consoles, with a lag limit of a few seconds."""

import re
import shutil
import signal
import threading
import uuid
from contextlib import contextmanager

import httpx
from cluster import Cluster
from playwright.sync_api import expect
from support import jpegs, street, wait_for, write_video
from test_console import browser_page

from framewatch.infra.broker import EmbeddedBroker, free_port
from framewatch.streams.sender import Sender

SHORT_LIMIT = {"FRAMEWATCH_COVERAGE__MAX_LAG_SECONDS": "12"}


def get_sequence(cluster, source):
    alerts = cluster.read("alerts")
    return [(alert["kind"], alert["reason"] or alert["state"]) for alert in alerts if alert["source"] == source]


def get_console_url(cluster):
    return wait_for(lambda: re.search(r"console is at (\S+)", cluster.log()))[1]


@contextmanager
def stream_camera(cluster, camera):
    def send_frames():
        with Sender(cluster.settings) as sender:
            for seq, image in enumerate(jpegs(street(count=600))):
                sender.send_frame(camera, image, seq, 1.8e9 + seq / 10)
                if stopping.wait(0.3):
                    return

    stopping = threading.Event()
    thread = threading.Thread(target=send_frames, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()


def test_a_camera_that_never_connects_raises_signal_loss_with_the_readers_reason(cluster, tmp_path):
    cluster.env |= SHORT_LIMIT
    (tmp_path / "framewatch.toml").write_text(
        f'cameras.gate.source = "rtsp://viewer:hunter2@127.0.0.1:{free_port()}/live"\ncameras.late.source = "late.avi"'
    )
    cluster.start("cameras")
    wait_for(lambda: cluster.records("reader-errors"))
    cluster.worker("camera")
    wait_for(lambda: len(cluster.read("alerts")) == 2)
    (alert,) = (alert for alert in cluster.read("alerts") if alert["source"] == "gate")
    assert alert["kind"] == "signal_loss"
    assert alert["evidence"]["cause"] == re.search(r"camera gate: (.*); trying again", cluster.log())[1]
    assert alert["summary"].endswith(alert["evidence"]["cause"])
    assert "hunter2" not in str(alert)
    assert cluster.metric("camera", "camera_state") == {("gate", "signal_loss"): 1, ("late", "signal_loss"): 1}
    findings = cluster.run("doctor", status=1).stdout
    assert re.search(r"FAIL +cameras: 2 of 2 .*gate", findings)
    assert alert["evidence"]["cause"] in findings
    write_video(tmp_path / "partial.avi", street()[:30]).rename(tmp_path / "late.avi")
    wait_for(lambda: get_sequence(cluster, "late") == [("signal_loss", "opened"), ("signal_loss", "recovered")])


def test_a_stopped_monitor_is_one_incident_and_turns_nothing_green(cluster, tmp_path):
    cluster.env |= SHORT_LIMIT
    worker = cluster.worker("camera")
    with stream_camera(cluster, "bus"), browser_page() as page:
        wait_for(lambda: cluster.records("heartbeats"))
        first_console = cluster.start("console")
        page.goto(url := get_console_url(cluster))
        tile_state = page.locator(".tile span")
        expect(tile_state).to_have_text("ok")
        wait_for(lambda: httpx.get(f"{url}/health").status_code == 200)
        assert cluster.metric("console", "camera_checked") == {("bus", "camera"): 1}

        worker.send_signal(signal.SIGSTOP)
        second_port = str(free_port())
        cluster.start("console", FRAMEWATCH_CONSOLE__PORT=second_port, FRAMEWATCH_DATA_DIR=str(tmp_path / "second"))
        expect(tile_state).to_have_text("not checked")
        expect(page.locator("#coverage")).to_contain_text("the camera monitor is down")
        assert httpx.get(f"{url}/health").status_code == 503
        assert cluster.metric("console", "camera_checked") == {("bus", "camera"): 0}
        assert cluster.metric("console", "monitor_up") == {("camera",): 0}
        wait_for(lambda: get_sequence(cluster, "camera"))
        assert re.search(r"FAIL +camera workers", cluster.run("doctor", status=1).stdout)

        # Whichever console opened the incident, the remaining one must end it.
        first_console.kill()
        worker.kill()
        cluster.worker("camera")
        wait_for(lambda: get_sequence(cluster, "camera")[-1][1] == "recovered")
    assert [entry for entry in get_sequence(cluster, "camera") if entry[1] == "opened"] == [("monitor_down", "opened")]
    assert len({alert["incident"] for alert in cluster.read("alerts")}) == 1


def test_incidents_expire_after_the_brokers_data_is_wiped(tmp_path):
    def get_open_count():
        return httpx.get(f"{url}/api/incidents").json()["totals"]["open"]

    port = free_port()
    prefix = f"test-{uuid.uuid4().hex[:8]}"
    frames = [*street()[:20], street()[0] * 0]
    with EmbeddedBroker(tmp_path / "kafka", port) as broker, Cluster(broker.address, prefix, tmp_path) as cluster:
        cluster.env |= SHORT_LIMIT
        cluster.send_frames("bus", jpegs(frames))
        cluster.worker("camera")
        cluster.start("console")
        url = get_console_url(cluster)
        wait_for(lambda: httpx.get(f"{url}/health").status_code == 200 and get_open_count())
        (opened,) = (alert for alert in cluster.read("alerts") if alert["source"] == "bus")
        broker.process.kill()
        wait_for(lambda: httpx.get(f"{url}/health").text == "the broker is unreachable\n")
        assert httpx.get(f"{url}/api/cameras").json()["totals"]["unchecked"] == 1
    shutil.rmtree(tmp_path / "kafka")
    (tmp_path / "workers.log").unlink()
    with EmbeddedBroker(tmp_path / "kafka", port) as broker, Cluster(broker.address, prefix, tmp_path) as cluster:
        cluster.env |= SHORT_LIMIT
        cluster.worker("camera")
        cluster.start("console")
        url = get_console_url(cluster)
        assert get_open_count() >= 1
        wait_for(lambda: get_open_count() == 0)
        (resolved,) = (alert for alert in cluster.read("alerts") if alert["source"] == "bus")
    assert (resolved["incident"], resolved["reason"]) == (opened["incident"], "expired")
