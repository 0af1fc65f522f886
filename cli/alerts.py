"""`framewatch alerts`, `notifications` and `mute`."""

import logging
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Annotated, get_args

from typer import Argument, Option, Typer

from ..models.errors import InputError
from .console import alert_line, format_notification, print_json, print_line
from .options import Broker, DataDir, Json, load_settings

if TYPE_CHECKING:
    from ..streams.notify.filters import AlertFilter

_OTHER_KINDS = (
    "signal_loss",
    "debris",
    "drift",
    "frames_lost",
    "monitor_down",
    "monitor_behind",
    "unmonitored",
    "invalid_zone",
)
"""The kinds of alert besides the camera faults in `DESCRIPTIONS`."""

app = Typer()
log = logging.getLogger(__name__)


@app.command()
def alerts(
    monitor: Annotated[list[str] | None, Option(help="camera, fod or drift. Each filter may be repeated.")] = None,
    source: Annotated[
        list[str] | None, Option(help="A camera, group or dataset, or a pattern such as 'gate-*'.")
    ] = None,
    kind: Annotated[list[str] | None, Option(help="Such as replay, debris or drift.")] = None,
    state: Annotated[list[str] | None, Option(help="opened, updated or resolved.")] = None,
    history: Annotated[bool, Option("--history/--new", help="Start with the alerts already stored.")] = True,
    follow: Annotated[bool, Option(help="Keep waiting for alerts.")] = True,
    json: Json = False,
    forward: Annotated[bool, Option("--forward", help="Send them to webhook.url instead of printing them.")] = False,
    webhook: Annotated[str | None, Option(metavar="URL", help="Send them to this URL.")] = None,
    format: Annotated[str | None, Option(metavar="cloudevents|slack", help="What the webhook gets.")] = None,
    name: Annotated[str, Option(help="Tells several forwarders apart.")] = "webhook",
    data_dir: DataDir = None,
    broker: Broker = None,
) -> None:
    """Follow alerts, or forward them to a webhook."""
    from rich.console import Console

    from ..infra.processes import interrupt_on_signals
    from ..streams.alerts import AlertReader
    from ..streams.notify.forwarder import forward_alerts
    from ..streams.notify.schema import is_forwarder_name

    alert_filter = _build_filter(monitor or [], source or [], kind or [], state or [])
    settings = load_settings(broker=broker, data_dir=data_dir, webhook__url=webhook, webhook__format=format)
    if forward or webhook:
        if not settings.webhook.url:
            raise InputError("--forward needs the setting webhook.url")
        if json or not follow or not is_forwarder_name(name):
            raise InputError("forwarding takes neither --json nor --no-follow, and a --name of letters and digits")
        interrupt_on_signals()
        with suppress(KeyboardInterrupt):
            forward_alerts(settings, name, alert_filter, history=history)
        return
    console = Console(soft_wrap=True)
    with suppress(KeyboardInterrupt), AlertReader(settings, history=history) as reader:
        for alert in filter(alert_filter.accepts_alert, reader if follow else reader.so_far()):
            if json:
                print_json(alert)
            else:
                console.print(alert_line(alert))


@app.command("notifications")
def manage_notifications(
    ids: Annotated[list[str] | None, Argument(metavar="[ID]...", help="For --retry or --discard.")] = None,
    retry: Annotated[bool, Option("--retry", help="Post held notifications again.")] = False,
    discard: Annotated[bool, Option("--discard", help="Delete notifications without delivering them.")] = False,
    all_held: Annotated[bool, Option("--all", help="Every held notification, instead of IDs.")] = False,
    name: Annotated[str, Option(help="The forwarder's --name.")] = "webhook",
    json: Json = False,
    data_dir: DataDir = None,
) -> None:
    """List the webhook's undelivered notifications, or retry or discard them."""
    from ..streams.notify.inspection import list_notifications
    from ..streams.notify.outgoing import OutgoingQueue
    from ..streams.notify.schema import prepare_queue_file

    if retry and discard:
        raise InputError("give either --retry or --discard, not both")
    if (retry or discard) and bool(ids) == all_held:
        raise InputError("--retry and --discard need either IDs or --all")
    if not (retry or discard) and (ids or all_held):
        raise InputError("IDs and --all need --retry or --discard")
    path = prepare_queue_file(load_settings(data_dir=data_dir), name)
    if retry or discard:
        with closing(OutgoingQueue(path)) as queue:
            count = queue.request_retry(ids or None) if retry else queue.discard_notifications(ids or None)
        if json:
            print_json({"retried" if retry else "discarded": count})
        else:
            log.info("notifications %s: %d", "to be retried" if retry else "discarded", count)
        return
    count = 0
    for notification in list_notifications(path):
        count += 1
        if json:
            print_json(notification)
        else:
            print_line(format_notification(notification))
    log.info("undelivered notifications: %d", count)


@app.command()
def mute(
    cameras: Annotated[str, Argument(help="A camera id, or a pattern such as 'gate-*'.")],
    minutes: Annotated[float, Option(min=0, max=525_600, help="0 ends an earlier mute of the same pattern.")] = 60,
    broker: Broker = None,
) -> None:
    """Hold back notifications for maintenance, from now."""
    from ..streams.control import mute

    mute(load_settings(broker=broker), cameras, 60 * minutes)
    log.info("%s: muted for %g minutes", cameras, minutes)


def _build_filter(monitors: list[str], sources: list[str], kinds: list[str], states: list[str]) -> "AlertFilter":
    from ..models.camera.verdict import DESCRIPTIONS
    from ..models.incidents import AlertState, MonitorName
    from ..streams.notify.filters import AlertFilter

    chosen = {"monitor": monitors, "kind": kinds, "state": states}
    known = (
        get_args(MonitorName),
        (*DESCRIPTIONS, *_OTHER_KINDS),
        get_args(AlertState),
    )
    for (name, values), allowed in zip(chosen.items(), known, strict=True):
        if unknown := [value for value in values if value not in allowed]:
            raise InputError(f"there is no {name} {unknown[0]!r}; choose from {', '.join(allowed)}")
    return AlertFilter(monitors, sources, kinds, states)
