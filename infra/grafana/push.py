"""Installing the dashboards and rules in a running Grafana. Everything is addressed by UID."""

from collections.abc import Callable, Iterator
from typing import Any

from grafana_client.api import GrafanaApi
from grafana_client.client import GrafanaClientError, GrafanaException

from ...models.errors import InputError
from .dashboards import DASHBOARDS, DATASOURCE, FOLDER, dashboard_json
from .provisioning import CONTACT_POINT, FOLDER_TITLE, NO_CONTACT_POINT, build_webhook_receiver, datasource_json
from .rules import GROUP, rule_group

TIMEOUT_SECONDS = 30


def push(
    url: str,
    token: str,
    prometheus: str | None,
    datasource: str | None,
    scrape_seconds: int | None = None,
    webhook_url: str | None = None,
) -> Iterator[str]:
    """Yields what it has done. What is already as wanted is left alone."""
    if not url.startswith(("http://", "https://")):
        raise InputError("Grafana's address must start with http:// or https://")
    if webhook_url and not webhook_url.startswith(("http://", "https://")):
        raise InputError("--webhook must start with http:// or https://")
    grafana: Any = GrafanaApi.from_url(url.rstrip("/"), token, TIMEOUT_SECONDS)
    try:
        datasource = datasource or DATASOURCE
        yield from _push_datasource(grafana, prometheus, datasource, scrape_seconds)
        yield from _push_dashboards(grafana, datasource)
        if webhook_url:
            yield _push_contact_point(grafana, webhook_url)
        yield from _push_rules(grafana, datasource, CONTACT_POINT if webhook_url else None)
    except GrafanaException as error:
        remedy = "; the token needs the Admin role, or Editor with --datasource" * (error.status_code in (401, 403))
        raise InputError(f"Grafana refused: {error.message}{remedy}") from None
    except OSError as error:
        raise ConnectionError(f"Grafana cannot be reached: {type(error).__name__}") from None


def _push_datasource(
    grafana: Any, prometheus: str | None, datasource: str, scrape_seconds: int | None
) -> Iterator[str]:
    existing = _find(grafana.datasource.get_datasource_by_uid, datasource)
    if not (existing or prometheus):
        raise InputError(f"Grafana has no data source {datasource!r}; give --prometheus URL or --datasource UID")
    if not prometheus:
        return
    desired = datasource_json(prometheus, scrape_seconds)
    if not existing:
        grafana.datasource.create_datasource(desired)
        yield "added the data source"
        return
    # The default scrape interval does not replace a stored one.
    stored_options = existing.get("jsonData") or {}
    options = stored_options | desired["jsonData"] if scrape_seconds else desired["jsonData"] | stored_options
    updated = existing | {"url": prometheus, "jsonData": options}
    if updated != existing:
        grafana.datasource.update_datasource_by_uid(datasource, updated)
        yield "updated the data source"


def _push_dashboards(grafana: Any, datasource: str) -> Iterator[str]:
    if not _find(grafana.folder.get_folder, FOLDER):
        grafana.folder.create_folder(FOLDER_TITLE, FOLDER)
    for uid in DASHBOARDS:
        wanted, found = dashboard_json(uid, datasource), _find(grafana.dashboard.get_dashboard, uid)
        if found and _holds(found["dashboard"], wanted):
            yield f"{wanted['title']} is up to date"
        else:
            grafana.dashboard.update_dashboard({"dashboard": wanted, "folderUid": FOLDER, "overwrite": True})
            yield f"installed {wanted['title']}"


def _push_contact_point(grafana: Any, webhook_url: str) -> str:
    provisioning = grafana.alertingprovisioning
    desired = build_webhook_receiver(webhook_url) | {"name": CONTACT_POINT}
    existing = next((point for point in provisioning.get_contactpoints() if point["uid"] == desired["uid"]), None)
    if not existing:
        provisioning.create_contactpoint(desired)
        return "added the contact point"
    if _holds(existing, desired):
        return "the contact point is up to date"
    provisioning.update_contactpoint(desired["uid"], desired)
    return "updated the contact point"


def _get_contact_point_name(group: Any) -> str | None:
    """Return the contact point that the installed rules of `group` notify directly, if there is one."""
    settings = (rule.get("notification_settings") for rule in group["rules"])
    return next((setting["receiver"] for setting in settings if setting), None)


def _push_rules(grafana: Any, datasource: str, contact_point: str | None) -> Iterator[str]:
    """Without a `contact_point`, the installed rules keep theirs.

    Grafana 14 is to remove these routes; the provisioning files then remain.
    """
    rules = grafana.alertingprovisioning
    found = _find(rules.get_rule_group, FOLDER, GROUP)
    if found and not contact_point:
        contact_point = _get_contact_point_name(found)
    if not contact_point:
        yield f"{NO_CONTACT_POINT}; give --webhook URL"
    wanted = rule_group(datasource, contact_point=contact_point)
    if found and _holds(found, wanted):
        yield "the alert rules are up to date"
        return
    # Some versions refuse a group that names a rule they do not have yet.
    for rule in wanted["rules"]:
        if not _find(rules.get_alertrule, rule["uid"]):
            rules.create_alertrule(rule)
    rules.update_rule_group(FOLDER, GROUP, wanted)
    yield "installed the alert rules"


def _find(get: Callable[..., Any], *uids: str) -> Any:
    try:
        found = get(*uids)
    except GrafanaClientError as error:
        if error.status_code != 404:
            raise
        return None
    if not isinstance(found, dict):
        raise InputError("that address does not answer as Grafana does")
    return found


def _holds(found: Any, wanted: Any) -> bool:
    """Grafana adds fields of its own."""
    if isinstance(wanted, dict):
        return isinstance(found, dict) and all(_holds(found.get(key), value) for key, value in wanted.items())
    if isinstance(wanted, list):
        return isinstance(found, list) and len(found) == len(wanted) and all(map(_holds, found, wanted))
    return found == wanted
