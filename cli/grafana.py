"""`framewatch grafana`."""

import logging
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ..models.errors import InputError
from .options import load_settings

app = Typer(help="Install the dashboards and alert rules.", no_args_is_help=True)
log = logging.getLogger(__name__)

ScrapeSeconds = Annotated[int | None, Option(min=1, max=300, help="Prometheus's scrape interval. Default: 60.")]


@app.command()
def push(
    url: Annotated[str, Argument(help="Grafana's address, such as http://localhost:3000.")],
    prometheus: Annotated[
        str | None, Option(metavar="URL", help="Add or update a data source for this server.")
    ] = None,
    datasource: Annotated[str | None, Option(metavar="UID", help="Use this existing Prometheus data source.")] = None,
    scrape_seconds: ScrapeSeconds = None,
    webhook: Annotated[
        str | None, Option(metavar="URL", envvar="GRAFANA_WEBHOOK_URL", help="Send the rules' alerts to this webhook.")
    ] = None,
) -> None:
    """Install or update them in a running Grafana. The token is FRAMEWATCH_GRAFANA__TOKEN."""
    from ..infra.grafana.push import push

    if not (token := load_settings().grafana.token):
        raise InputError("set FRAMEWATCH_GRAFANA__TOKEN to the token of a Grafana service account")
    if prometheus and datasource:
        raise InputError("give --prometheus or --datasource, not both")
    if scrape_seconds and not prometheus:
        raise InputError("--scrape-seconds needs --prometheus")
    for line in push(url, token.get_secret_value(), prometheus, datasource, scrape_seconds, webhook):
        log.info("%s", line)


@app.command()
def files(
    folder: Annotated[Path, Argument(help="Grafana's provisioning folder.")],
    prometheus: Annotated[str, Option(metavar="URL", help="As Grafana reaches it.")] = "http://localhost:9090",
    mounted_at: Annotated[str | None, Option(help="The folder's path as Grafana sees it, if that differs.")] = None,
    scrape_seconds: ScrapeSeconds = None,
    webhook_variable: Annotated[
        str | None, Option(metavar="NAME", help="Send alerts to the URL in this environment variable of Grafana.")
    ] = None,
) -> None:
    """Write them as provisioning files."""
    from ..infra.grafana.provisioning import NO_CONTACT_POINT, provisioning_files
    from ..models.files import replacing

    if webhook_variable is None:
        log.info("%s; give --webhook-variable NAME", NO_CONTACT_POINT)
    elif not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", webhook_variable):
        raise InputError("--webhook-variable takes the name of an environment variable, such as GRAFANA_WEBHOOK_URL")
    contents = provisioning_files(prometheus, mounted_at or str(folder.resolve()), scrape_seconds, webhook_variable)
    for name, content in contents.items():
        with replacing(folder / name) as scratch:
            scratch.write_text(content, "utf-8")
    log.info("wrote %s", folder)
