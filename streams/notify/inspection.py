"""Read-only views of a forwarder's file. Any thread or process may call these while the forwarder runs."""

import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from ...models.incidents import Alert
from ..database import get_format, read_database
from ..settings import Settings
from .schema import QUEUE_FORMAT, find_queue_files


class QueueStatus(NamedTuple):
    queued_count: int = 0
    held_count: int = 0
    deferred_count: int = 0
    """Alerts that wait for the end of maintenance or of `webhook.gather_seconds`."""
    oldest_queued_at: float | None = None
    oldest_undelivered_at: float | None = None
    """Of queued and held notifications together."""

    @property
    def total_count(self) -> int:
        return self.queued_count + self.held_count + self.deferred_count


class UndeliveredNotification(msgspec.Struct):
    id: str
    status: Literal["queued", "held", "deferred"]
    since: datetime
    failure_count: int
    error: str | None
    alert: Alert


def get_queue_status(path: Path) -> QueueStatus:
    with read_database(path) as database:
        database.execute("BEGIN")  # One snapshot for all queries.
        version = get_format(database, path, QUEUE_FORMAT)
        if version == 0:
            return QueueStatus()
        deferred_count = database.execute("SELECT count(*) FROM waiting").fetchone()[0]
        outgoing_count = database.execute("SELECT count(*) FROM outgoing").fetchone()[0]
        if version == 1:
            return QueueStatus(queued_count=outgoing_count, deferred_count=deferred_count)
        queued_count, oldest_queued_at, oldest_undelivered_at = database.execute(
            """SELECT (SELECT count(*) FROM outgoing WHERE status = 'queued'),
            (SELECT queued_at FROM outgoing WHERE status = 'queued' ORDER BY number LIMIT 1),
            (SELECT queued_at FROM outgoing ORDER BY number LIMIT 1)"""
        ).fetchone()
    held_count = outgoing_count - queued_count
    return QueueStatus(queued_count, held_count, deferred_count, oldest_queued_at, oldest_undelivered_at)


def get_queue_statuses(settings: Settings) -> dict[str, QueueStatus]:
    """Return the status of each forwarder in `data_dir`, by name. Nothing is created or migrated."""
    return {name: get_queue_status(path) for name, path in find_queue_files(settings).items()}


def list_notifications(path: Path) -> Iterator[UndeliveredNotification]:
    """Yield the queued and held notifications in order, and then the deferred ones."""
    with read_database(path) as database:
        database.execute("BEGIN")
        for query in (
            """SELECT id, iif(status = 'queued', 'queued', 'held'), queued_at, failure_count, error, alert
            FROM outgoing ORDER BY number""",
            "SELECT id, 'deferred', arrived, 0, NULL, alert FROM waiting WHERE is_selected ORDER BY number",
        ):
            for alert_id, status, timestamp, failure_count, error, body in database.execute(query):
                since = datetime.fromtimestamp(timestamp, UTC)
                alert = msgspec.json.decode(body, type=Alert)
                yield UndeliveredNotification(alert_id, status, since, failure_count, error, alert)


def list_open_incidents(path: Path) -> list[Alert]:
    """Return the latest alert of each incident that is open for the receiver, with only `scope` as evidence.

    That includes incidents whose notification is still undelivered or was merged into `site_dark`, and excludes the
    forwarder's own `site_dark` and `broker_unreachable`.
    """
    with read_database(path) as database:
        return read_open_incidents(database)


def read_open_incidents(database: sqlite3.Connection) -> list[Alert]:
    rows = database.execute("SELECT alert FROM open_incidents ORDER BY rowid")
    return [msgspec.json.decode(row["alert"], type=Alert) for row in rows]
