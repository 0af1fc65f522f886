"""Notifications that are ready to be posted. One leaves this table only when it is delivered or discarded.

Each has a status: `queued`, `held`, or `retrying`, which is held with a retry requested. All notifications of an
incident have the same status and are posted by ascending `number`, so `opened` never follows its own `resolved`.
"""

import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from ...models.errors import InputError
from ...models.incidents import Alert
from .schema import open_queue_database

_IS_FIRST_OF_INCIDENT = "number = (SELECT min(number) FROM outgoing AS other WHERE other.incident = outgoing.incident)"


class Notification(NamedTuple):
    number: int
    is_held: bool
    alert: Alert


def enqueue_notification(database: sqlite3.Connection, alert_id: str, incident: str, body: bytes, now: float) -> None:
    """Append an encoded alert, within the caller's transaction."""
    database.execute(
        """INSERT INTO outgoing (id, incident, queued_at, alert, status) VALUES (:id, :incident, :now, :body,
        coalesce((SELECT status FROM outgoing WHERE incident = :incident LIMIT 1), 'queued'))""",
        {"id": alert_id, "incident": incident, "now": now, "body": body},
    )


class OutgoingQueue:
    """One connection, for one thread. Other threads and processes may open the same file."""

    def __init__(self, path: Path) -> None:
        self._database = open_queue_database(path)

    def close(self) -> None:
        self._database.close()

    def get_next(self) -> Notification | None:
        """Return the oldest queued notification, or else the oldest whose retry was requested."""
        return self._select("status = 'queued' ORDER BY number") or self._select("status = 'retrying' ORDER BY number")

    def get_probe(self, failing: Notification) -> Notification | None:
        """Return a queued notification of another incident: the newest of those with the fewest failures."""
        return self._select(
            f"status = 'queued' AND incident != ? AND {_IS_FIRST_OF_INCIDENT} ORDER BY failure_count, number DESC",
            failing.alert.incident,
        )

    def get_next_held(self) -> Notification | None:
        """Return the held notification whose last failure is the oldest."""
        return self._select(f"status = 'held' AND {_IS_FIRST_OF_INCIDENT} ORDER BY failed_at, number")

    def has_held(self) -> bool:
        return self._database.execute("SELECT 1 FROM outgoing WHERE status = 'held'").fetchone() is not None

    def record_delivery(self, notification: Notification) -> None:
        with self._database as database:
            database.execute("DELETE FROM outgoing WHERE number = ?", [notification.number])

    def record_failure(self, notification: Notification, error: str, now: float) -> None:
        with self._database as database:
            database.execute(
                "UPDATE outgoing SET failure_count = failure_count + 1, failed_at = ?, error = ? WHERE number = ?",
                [now, error, notification.number],
            )

    def hold_incident(self, notification: Notification) -> None:
        """Hold it and the later notifications of its incident, unless it was discarded during its post."""
        with self._database as database:
            database.execute(
                "UPDATE outgoing SET status = 'held' WHERE incident = (SELECT incident FROM outgoing WHERE number = ?)",
                [notification.number],
            )

    def request_retry(self, alert_ids: Sequence[str] | None = None) -> int:
        """Retry the held incidents of `alert_ids`, or all for None. Returns the number of notifications."""
        with self._database as database:
            database.execute("BEGIN IMMEDIATE")
            if alert_ids is None:
                return database.execute("UPDATE outgoing SET status = 'retrying' WHERE status != 'queued'").rowcount
            return self._retry_incidents(self._get_incidents(alert_ids))

    def discard_notifications(self, alert_ids: Sequence[str] | None = None) -> int:
        """Delete `alert_ids` and retry the rest of their incidents, or for None delete all that are held."""
        with self._database as database:
            database.execute("BEGIN IMMEDIATE")
            if alert_ids is None:
                return database.execute("DELETE FROM outgoing WHERE status != 'queued'").rowcount
            self._retry_incidents(self._get_incidents(alert_ids))
            rows = [[alert_id] for alert_id in alert_ids]
            return database.executemany("DELETE FROM outgoing WHERE id = ?", rows).rowcount

    def _get_incidents(self, alert_ids: Sequence[str]) -> set[str]:
        incidents = {row["id"]: row["incident"] for row in self._database.execute("SELECT id, incident FROM outgoing")}
        for alert_id in alert_ids:
            if alert_id not in incidents:
                raise InputError(f"no queued or held notification has the id {alert_id!r}")
        return {incidents[alert_id] for alert_id in alert_ids}

    def _retry_incidents(self, incidents: set[str]) -> int:
        return self._database.executemany(
            "UPDATE outgoing SET status = 'retrying' WHERE incident = ? AND status != 'queued'",
            [[incident] for incident in incidents],
        ).rowcount

    def _select(self, condition: str, *parameters: str) -> Notification | None:
        # The subquery keeps the alerts' images out of the sort.
        row = self._database.execute(
            "SELECT number, status, alert FROM outgoing "
            f"WHERE number = (SELECT number FROM outgoing WHERE {condition} LIMIT 1)",
            parameters,
        ).fetchone()
        if row is None:
            return None
        return Notification(row["number"], row["status"] != "queued", msgspec.json.decode(row["alert"], type=Alert))
