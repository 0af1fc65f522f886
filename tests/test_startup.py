"""The broker, `up` and the demo as users start and stop them."""

import re
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
from cluster import Cluster
from conftest import ROOT
from support import FRAMEWATCH, framewatch, jpegs, street, wait_for, write_images, write_video

from framewatch.infra.broker import free_port
from framewatch.infra.jars import fetch_jars
from framewatch.streams.clients import admin_client
from framewatch.streams.settings import Settings


@contextmanager
def running(log, *arguments, until):
    with log.open("w") as output:
        process = subprocess.Popen([*FRAMEWATCH, *map(str, arguments)], stdout=output, stderr=output)
    try:
        wait_for(lambda: process.poll() is not None or until in log.read_text(), 180)
        assert process.poll() is None, log.read_text()
        yield process
    finally:
        process.terminate()
        process.wait(60)


def children(process):
    return psutil.Process(process.pid).children(recursive=True)


def alive(processes):
    return [process for process in processes if process.is_running() and process.status() != psutil.STATUS_ZOMBIE]


def test_the_broker_is_loopback_only_and_keeps_its_data(tmp_path):
    folder, log, counts = tmp_path / "data, ночь", tmp_path / "log", []
    for _ in range(2):
        port = free_port()
        with running(log, "broker", "--port", port, "--data-dir", folder, until="ready") as process:
            (java,) = children(process)
            listening = {
                link.laddr.ip.removeprefix("::ffff:") for link in java.net_connections() if link.status == "LISTEN"
            }
            assert listening == {"127.0.0.1"}
            assert "in use" in framewatch("broker", "--port", 0, "--data-dir", folder, status=2).stderr
            assert "--port" in framewatch("broker", "--port", port, "--data-dir", tmp_path / "other", status=2).stderr
            with Cluster(f"127.0.0.1:{port}", "framewatch", tmp_path) as cluster:
                cluster.send_frames("bus", [b"picture"])
                counts.append(len(cluster.records("frames")))
        assert (process.returncode, alive([java])) == (0, [])
    assert counts == [1, 2]


def test_a_damaged_jar_is_fetched_again(tmp_path):
    cache = next(folder for folder in fetch_jars()[0].parents if folder.name == "jars")
    jar = fetch_jars(shutil.copytree(cache, tmp_path / "jars"))[1]
    whole = jar.read_bytes()
    jar.write_bytes(whole[:100])
    fetch_jars(tmp_path / "jars")
    assert jar.read_bytes() == whole


def test_up_shows_alerts_restarts_workers_and_takes_everything_with_it(tmp_path):
    port, log = free_port(), tmp_path / "log"
    write_images(tmp_path / "drop", jpegs([street()[0] * 0 + 255]))
    # A fleet's settings are too long for an environment variable.
    fleet = "".join(f'cameras.camera-{number}.site = "north"\n' for number in range(1500))
    (tmp_path / "framewatch.toml").write_text(f'{fleet}cameras.drop.watch = "drop"')
    with running(
        log, "up", "--port", port, "--data-dir", tmp_path / "kafka", until="ready: framewatch send"
    ) as process:
        next(child for child in children(process) if child.cmdline()[-1] == "camera").terminate()
        wait_for(lambda: "restarting it" in log.read_text())
        with Cluster(f"127.0.0.1:{port}", "framewatch", tmp_path) as cluster:
            cluster.send_frames("bus", jpegs([street()[0] * 0]))
        wait_for(lambda: re.search(r"opened +camera bus +black", log.read_text()))
        wait_for(lambda: re.search(r"opened +camera drop +white", log.read_text()))
        console = re.search(r"console: (\S+)", log.read_text())[1]
        # Configured cameras count even if they have never sent a frame.
        wait_for(lambda: httpx.get(f"{console}/api/cameras").json()["totals"]["cameras"] == 1502)
        wait_for(lambda: sum(bool(row["seen"]) for row in httpx.get(f"{console}/api/cameras").json()["rows"]) == 2)
        started = children(process)
        assert len(started) == 6
        # Only Linux can tie children to a parent that is killed outright.
        process.send_signal(signal.SIGKILL if sys.platform == "linux" else signal.SIGTERM)
        wait_for(lambda: not alive(started), 30)


def test_ctrl_c_ends_a_demo_of_the_users_video_and_leaves_nothing(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    video, log = write_video(tmp_path / "drive.avi", street(count=220)), tmp_path / "log"
    with running(log, "demo", "--source", video, until="opened") as process:
        started = children(process)
        for _ in range(2):
            process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert (len(started), alive(started)) == (5, [])
    assert re.search(r"video-1 +black +3.0 s +black", log.read_text())
    assert not list(scratch.glob("framewatch-demo-*"))


def test_the_demo_runs_from_a_wheel_without_torch(tmp_path, broker):
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=shutil.ignore_patterns(".*", "build", "*.egg-info"))
    uv, environment = Path(sys.executable).with_name("uv"), tmp_path / "env"
    subprocess.run([uv, "build", "-q", "--wheel", "-o", tmp_path / "dist", source], check=True)
    shutil.rmtree(source)
    subprocess.run([uv, "venv", "-q", "--python", sys.executable, environment], check=True)
    subprocess.run(
        [uv, "pip", "install", "-q", "--python", environment, *(tmp_path / "dist").glob("*.whl")], check=True
    )
    installed = {path.name for path in environment.glob("lib/*/site-packages/*")}
    assert "framewatch" in installed
    assert not installed & {"torch", "models", "cli"}

    command = [environment / "bin" / "framewatch", "demo", "--seconds", "16", "--broker", broker]
    done = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr
    assert "Caught 11 of 11 injected faults in 800 frames. Other alerts: 0." in done.stdout
    with admin_client(Settings(broker=broker)) as admin:
        wait_for(lambda: not any("-demo-" in topic for topic in admin.list_topics()))
