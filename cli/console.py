"""Output: data on standard output, everything else on standard error."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from rich.text import Text

    from ..models.incidents import Alert
    from ..streams.notify.inspection import UndeliveredNotification

T = TypeVar("T")

_STATE_STYLES = {"opened": "bold red", "updated": "yellow", "resolved": "green"}


def printable(text: str) -> str:
    """Names must not steer the terminal."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def print_line(text: str) -> None:
    print(printable(text), flush=True)


def print_json(value: Any) -> None:
    import msgspec

    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def with_progress(items: Iterable[T], total: int | None, what: str = "Reading") -> Iterable[T]:
    from rich.console import Console
    from rich.progress import track

    return track(items, what, total, transient=True, console=Console(stderr=True), disable=not sys.stderr.isatty())


def alert_line(alert: "Alert") -> "Text":
    from rich.text import Text

    from ..streams.notify.summary import format_summary

    details = f" {alert.monitor:<6} {alert.source:<12} {alert.kind:<12} {format_summary(alert)}"
    state = (f"{alert.state:<8}", _STATE_STYLES[alert.state])
    return Text.assemble((f"{alert.time.astimezone():%H:%M:%S} ", "dim"), state, printable(details))


def format_notification(notification: "UndeliveredNotification") -> str:
    alert = notification.alert
    since = f"{notification.since.astimezone():%Y-%m-%d %H:%M:%S}"
    line = f"{notification.id} {notification.status:<8} {since} {alert.state} {alert.kind} on {alert.source}"
    if notification.error:
        return f"{line}: {notification.error} (failures: {notification.failure_count})"
    return line
