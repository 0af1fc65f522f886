"""Grafana's folder, data source and contact point, and their wiring in the Compose file."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml
from conftest import ROOT
from programs import program
from support import framewatch

from framewatch.infra.grafana.provisioning import provisioning_files
from framewatch.streams.exposition import SERVICES
from framewatch.streams.settings import Settings

PROMETHEUS_CONFIG = yaml.safe_load((ROOT / "infra" / "prometheus.yml").read_text())
GRAFANA_PROVISIONING = "/etc/grafana/provisioning"


def write_provisioning(directory, *options):
    """Run `grafana files`, and return each YAML file's content by the name of its parent directory."""
    framewatch("grafana", "files", directory, *options)
    return {path.parent.name: yaml.safe_load(path.read_text()) for path in directory.glob("*/*.yaml")}


def get_compose_services(**variables):
    command = [program("docker-compose"), "--env-file", os.devnull, "--profile", "*", "config", "--format", "json"]
    environment = {"PATH": os.environ["PATH"], "CONSOLE_TOKEN": "x" * 16, "GRAFANA_PASSWORD": "x", **variables}
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))["services"]


def get_mount_source(service, target):
    (source,) = [volume["source"] for volume in service["volumes"] if volume["target"] == target]
    return Path(source)


def test_dashboards_and_rules_find_their_folder_by_the_same_title(tmp_path):
    provisioning = write_provisioning(tmp_path)
    (provider,) = provisioning["dashboards"]["providers"]
    (group,) = provisioning["alerting"]["groups"]
    assert provider["folder"] == group["folder"]
    assert "folderUid" not in provider


@pytest.mark.parametrize(("options", "expected_interval"), [([], "60s"), (["--scrape-seconds", 5], "5s")])
def test_the_data_source_states_the_scrape_interval(tmp_path, options, expected_interval):
    (datasource,) = write_provisioning(tmp_path, *options)["datasources"]["datasources"]
    assert datasource["jsonData"] == {"timeInterval": expected_interval}


def test_every_rule_notifies_the_provisioned_contact_point(tmp_path):
    alerting = write_provisioning(tmp_path, "--webhook-variable", "PAGER_URL")["alerting"]
    (contact_point,) = alerting["contactPoints"]
    (receiver,) = contact_point["receivers"]
    assert receiver["settings"] == {"url": "$PAGER_URL"}
    receiver_names = {rule["notification_settings"]["receiver"] for rule in alerting["groups"][0]["rules"]}
    assert receiver_names == {contact_point["name"]}


def test_a_url_is_rejected_as_a_variable_name(tmp_path):
    result = framewatch("grafana", "files", tmp_path, "--webhook-variable", "https://pager.example/", status=2)
    assert "name of an environment variable" in result.stderr


@pytest.mark.parametrize("webhook_url", ["", "https://pager.example/hook"])
def test_compose_provisions_the_contact_point_only_with_a_url(webhook_url):
    grafana = get_compose_services(GRAFANA_WEBHOOK_URL=webhook_url)["grafana"]
    webhook_variable = "GRAFANA_WEBHOOK_URL" if webhook_url else None
    expected = provisioning_files("", "", webhook_variable=webhook_variable)["alerting/framewatch.yaml"]
    alerting_directory = get_mount_source(grafana, f"{GRAFANA_PROVISIONING}/alerting")
    assert [path.read_text() for path in alerting_directory.iterdir()] == [expected]
    assert grafana["environment"]["GRAFANA_WEBHOOK_URL"] == webhook_url


def test_the_compose_data_source_has_the_scrape_interval_of_its_prometheus():
    directory = get_mount_source(get_compose_services()["grafana"], GRAFANA_PROVISIONING)
    (datasource,) = yaml.safe_load((directory / "datasources" / "framewatch.yaml").read_text())["datasources"]
    assert datasource["jsonData"]["timeInterval"] == PROMETHEUS_CONFIG["global"]["scrape_interval"]


def test_compose_scrapes_every_service_that_serves_metrics():
    targets = [target for job in PROMETHEUS_CONFIG["scrape_configs"] for target in job["dns_sd_configs"]]
    scraped_ports = {target["names"][0]: target["port"] for target in targets}
    assert scraped_ports == {name: Settings().metrics.port + index for index, name in enumerate(SERVICES)}
    assert scraped_ports.keys() <= get_compose_services().keys()


@pytest.mark.parametrize(
    ("variables", "expected_monitors"), [({}, ["camera", "fod", "drift"]), ({"MONITORS": '["camera"]'}, ["camera"])]
)
def test_compose_expects_the_monitors_that_it_runs(monkeypatch, variables, expected_monitors):
    for name, value in get_compose_services(**variables)["console"]["environment"].items():
        monkeypatch.setenv(name, value)
    assert Settings.load().coverage.monitors == expected_monitors


def test_the_forwarder_uses_the_time_zone_of_the_host_unless_tz_is_set():
    forwarder = get_compose_services()["webhook"]
    assert get_mount_source(forwarder, forwarder["environment"]["TZ"]) == Path("/etc/localtime")
    assert get_compose_services(TZ="Asia/Tokyo")["webhook"]["environment"]["TZ"] == "Asia/Tokyo"
