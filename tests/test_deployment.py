"""The Compose file, its services outside Docker, and `doctor`."""

import json
import os
import re
import subprocess
import sys

import pytest
import yaml
from cluster import Cluster
from conftest import ROOT
from kafka.admin import ConfigResource
from programs import http_server, program
from support import framewatch, jpegs, street, wait_for, write_images

from framewatch.infra.broker import EmbeddedBroker, free_port
from framewatch.streams.clients import admin_client

SECRETS = {"CONSOLE_TOKEN": "sixteen characters or more", "GRAFANA_PASSWORD": "hunter2"}


def compose_config(**env):
    command = [program("docker-compose"), "--env-file", os.devnull, "--profile", "*", "config", "--format", "json"]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, env={"PATH": os.environ["PATH"], **env})


@pytest.fixture(scope="module")
def services():
    done = compose_config(**SECRETS)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_there_is_no_default_password(missing):
    done = compose_config(**SECRETS | {missing: ""})
    assert (done.returncode, f"set {missing}" in done.stderr) == (1, True)


def test_every_service_is_unprivileged_checked_and_on_loopback(services):
    image_user = re.search(r"^USER (\S+)", (ROOT / "infra" / "Dockerfile").read_text(), re.MULTILINE)[1]
    for name, service in services.items():
        assert (image_user if "build" in service else service["user"]) not in ("0", "root")
        assert service["healthcheck"]["test"] and any(volume["type"] == "volume" for volume in service["volumes"])
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        if name.endswith("-gpu"):
            twin = services[name.removesuffix("-gpu")]
            assert (service["command"], service["environment"]) == (
                twin["command"],
                twin["environment"] | {"FRAMEWATCH_DEVICE": "cuda"},
            )
    assert not any("ports" in services[name] for name in ("camera", "fod", "drift"))


def test_prometheus_takes_its_flags_and_file_and_scrapes_the_ports_that_are_served(services, tmp_path):
    file = ROOT / "infra" / "prometheus.yml"
    for target in yaml.safe_load(file.read_text())["scrape_configs"][0]["dns_sd_configs"]:
        assert f":{target['port']}/health" in services[target["names"][0]]["healthcheck"]["test"][-1]
    flags = [
        flag.replace("=/etc/prometheus", f"={file.parent}").replace("=/prometheus", f"={tmp_path}")
        for flag in services["prometheus"]["command"]
    ]
    # It reads flags and file before it listens, and stopping there keeps it from looking the services' names up.
    done = subprocess.run(
        [program("prometheus"), *flags, "--web.listen-address=127.0.0.1:99999"],
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert "Unable to start web listener" in done.stderr


def test_the_services_start_outside_docker_and_pass_their_health_checks(services, tmp_path):
    first = 20_000 + free_port() % 1000 * 10
    ports = {
        str(port): str(first + index)
        for index, port in enumerate([9461, 9462, 9463, 9464, 9465, 8640, 19092, 9092, 9093])
    }

    def local(text):
        text = re.sub(r"\b\d{4,5}\b", lambda number: ports.get(number[0], number[0]), text)
        return (
            re.sub(r"kafka:|(?<=//):", "127.0.0.1:", text)
            .replace("0.0.0.0", "127.0.0.1")
            .replace("/var/lib/kafka/data", "logs")
        )

    kafka = {
        name.removeprefix("KAFKA_").lower().replace("_", "."): local(value)
        for name, value in services["kafka"]["environment"].items()
    }
    ours, posted = {name: each for name, each in services.items() if "build" in each and "gpu" not in name}, []
    write_images(tmp_path / "drop", jpegs([street()[0] * 0]))
    with (
        EmbeddedBroker(tmp_path / "kafka", int(ports["9092"]), kafka) as broker,
        Cluster(broker.address, "framewatch", tmp_path) as cluster,
        http_server(lambda request: posted.append(request.body) or (200, b"")) as url,
    ):
        (tmp_path / "framewatch.toml").write_text(
            f'cameras.drop.watch = "drop"\nwebhook.url = "{url}"\nmetrics.port = {first}'
        )
        for service in ours.values():
            cluster.start(*service["command"], **{name: local(value) for name, value in service["environment"].items()})
        wait_for(lambda: posted)
        for service in ours.values():
            check = [sys.executable, *map(local, service["healthcheck"]["test"][2:])]
            wait_for(lambda check=check: subprocess.run(check, capture_output=True).returncode == 0)
        assert json.loads(posted[0])["data"]["kind"] == "black"
        wait_for(lambda: cluster.log().count("is ready") >= 3)
        findings = cluster.run("doctor").stdout
        assert [line.split()[0] for line in findings.splitlines()] == ["ok"] * 11
        assert "cameras: all 1 are being checked" in findings

        with admin_client(cluster.settings) as admin:
            admin.alter_configs([ConfigResource("TOPIC", "framewatch.frames", {"retention.bytes": "-1"})])
        report = framewatch("doctor", status=1, env=cluster.env | {"FRAMEWATCH_FOD__MODEL": "missing.onnx"}).stdout
        assert re.findall(r"FAIL  (.*?):", report) == ["framewatch.frames", "fod model"]
        assert "set retention.bytes=" in report
