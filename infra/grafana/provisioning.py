"""The files that Grafana loads when it starts. JSON is valid YAML, so they are all written as JSON."""

import json

from .dashboards import DASHBOARDS, DATASOURCE, dashboard_json
from .panels import Json
from .rules import rule_group

FOLDER_TITLE = "Framewatch"
CONTACT_POINT = "Framewatch"
NO_CONTACT_POINT = "the rules use Grafana's notification policies, which notify nobody in a new installation"
DEFAULT_SCRAPE_SECONDS = 60
"""Prometheus's default. A value below the real scrape interval leaves rate panels empty."""
_PLACED_BY_THE_GROUP = ("orgID", "folderUID", "ruleGroup")


def datasource_json(url: str, scrape_seconds: int | None = None) -> Json:
    # Grafana derives $__rate_interval from timeInterval, and assumes 15 s without it.
    options = {"timeInterval": f"{scrape_seconds or DEFAULT_SCRAPE_SECONDS}s"}
    return {
        "uid": DATASOURCE,
        "name": "Framewatch",
        "type": "prometheus",
        "access": "proxy",
        "url": url,
        "jsonData": options,
    }


def build_webhook_receiver(url: str) -> Json:
    return {"uid": "framewatch-webhook", "type": "webhook", "settings": {"url": url}}


def provisioning_files(
    prometheus: str, mounted_at: str, scrape_seconds: int | None = None, webhook_variable: str | None = None
) -> dict[str, str]:
    """Return each file's content by its path within the provisioning directory.

    `webhook_variable` names the environment variable from which Grafana reads the contact point's URL.
    """
    group = rule_group(contact_point=CONTACT_POINT if webhook_variable else None)
    rules = [{key: value for key, value in rule.items() if key not in _PLACED_BY_THE_GROUP} for rule in group["rules"]]
    alerting = {"orgId": 1, "name": group["title"], "folder": FOLDER_TITLE, "interval": f"{group['interval']}s"}
    alerting_file = {"apiVersion": 1, "groups": [alerting | {"rules": rules}]}
    if webhook_variable:
        receiver = build_webhook_receiver(f"${webhook_variable}")
        alerting_file["contactPoints"] = [{"orgId": 1, "name": CONTACT_POINT, "receivers": [receiver]}]
    # No folderUid: Grafana provisions rules first and gives their folder a random UID, so both must use the title.
    provider = {"name": "framewatch", "type": "file", "folder": FOLDER_TITLE}
    datasource = datasource_json(prometheus, scrape_seconds)
    options = {"path": f"{mounted_at}/dashboards/framewatch"}
    files = {
        "datasources/framewatch.yaml": {"apiVersion": 1, "datasources": [datasource]},
        "dashboards/framewatch.yaml": {"apiVersion": 1, "providers": [provider | {"options": options}]},
        "alerting/framewatch.yaml": alerting_file,
        **{f"dashboards/framewatch/{uid}.json": dashboard_json(uid) for uid in DASHBOARDS},
    }
    return {name: json.dumps(content, indent=1) + "\n" for name, content in files.items()}
