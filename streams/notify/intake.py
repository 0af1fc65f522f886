"""Storing alerts in the table `waiting`, once each, and tracking which incidents are open."""

import uuid
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from ...models.incidents import Alert, AlertState
from .filters import SYSTEM_SCOPE, AlertFilter, is_system_alert
from .schema import open_queue_database

BROKER_UNREACHABLE = "broker_unreachable"
REMEMBERED_ALERTS = 100_000
MAX_OPEN_INCIDENTS = 100_000


class AlertIntake:
    """One connection, for one thread."""

    def __init__(self, path: Path, alert_filter: AlertFilter) -> None:
        self._database = open_queue_database(path)
        self._filter = alert_filter
        self.id, self.created = self._database.execute("SELECT id, created FROM about").fetchone()

    def close(self) -> None:
        self._database.close()

    def add_alerts(self, alerts: Iterable[tuple[Alert, float]], now: float) -> None:
        """Store alerts, each with the timestamp of its Kafka record. Pass those that the filter rejects too."""
        with self._database as database:
            for alert, published in alerts:
                if not database.execute("INSERT OR IGNORE INTO seen VALUES (?)", [alert.id]).rowcount:
                    continue
                is_selected = self._filter.accepts_notification(alert)
                # A rejected alert is never posted, but it can end a tracked incident or a site outage.
                if is_selected or self._is_tracked(alert.incident):
                    self._insert_alert(alert, min(max(published, 0), now), now, is_selected=is_selected)
                    self._track_incident(alert)
            database.execute("DELETE FROM seen WHERE rowid <= (SELECT max(rowid) FROM seen) - ?", [REMEMBERED_ALERTS])
            database.execute(
                """DELETE FROM open_incidents
                WHERE rowid <= (SELECT rowid FROM open_incidents ORDER BY rowid DESC LIMIT 1 OFFSET ?)""",
                [MAX_OPEN_INCIDENTS],
            )

    def open_broker_outage(self, summary: str, now: float) -> None:
        """Add the `opened` alert of `broker_unreachable`, unless that incident is open, even from an earlier run."""
        if self._get_broker_outage():
            return
        incident = str(uuid.uuid4())
        with self._database as database:
            database.execute("INSERT INTO broker_outage VALUES (?)", [incident])
            self._insert_broker_alert(incident, "opened", summary, now)

    def resolve_broker_outage(self, now: float) -> None:
        incident = self._get_broker_outage()
        if not incident:
            return
        with self._database as database:
            database.execute("DELETE FROM broker_outage")
            self._insert_broker_alert(incident, "resolved", "the broker is reachable again", now)

    def _get_broker_outage(self) -> str | None:
        row = self._database.execute("SELECT incident FROM broker_outage").fetchone()
        return row["incident"] if row else None

    def _insert_broker_alert(self, incident: str, state: AlertState, summary: str, now: float) -> None:
        alert = Alert(
            id=str(uuid.uuid5(uuid.UUID(incident), state)),
            incident=incident,
            monitor="camera",
            source="kafka",
            kind=BROKER_UNREACHABLE,
            state=state,
            time=datetime.fromtimestamp(now, UTC),
            seq=None,
            summary=summary,
            evidence={"scope": SYSTEM_SCOPE},
            reason="recovered" if state == "resolved" else None,
        )
        self._insert_alert(alert, now, now, is_selected=self._filter.accepts_state(state))

    def _insert_alert(self, alert: Alert, published: float, now: float, *, is_selected: bool) -> None:
        self._database.execute(
            """INSERT INTO waiting (id, incident, source, kind, state, reason, arrived, published, is_system,
            is_selected, alert) VALUES (:id, :incident, :source, :kind, :state, :reason, :arrived, :published,
            :is_system, :is_selected, :alert)""",
            msgspec.structs.asdict(alert)
            | {
                "arrived": now,
                "published": published,
                "is_system": is_system_alert(alert),
                "is_selected": is_selected,
                "alert": msgspec.json.encode(alert),
            },
        )

    def _is_tracked(self, incident: str) -> bool:
        # Format 1 stored only the ids of an outage's members, so they can be missing from `open_incidents`.
        query = "SELECT 1 FROM open_incidents WHERE incident = :id UNION ALL SELECT 1 FROM dark WHERE incident = :id"
        return self._database.execute(query, {"id": incident}).fetchone() is not None

    def _track_incident(self, alert: Alert) -> None:
        if alert.state == "resolved":
            self._database.execute("DELETE FROM open_incidents WHERE incident = ?", [alert.incident])
            return
        evidence = {"scope": alert.evidence["scope"]} if "scope" in alert.evidence else {}
        body = msgspec.json.encode(msgspec.structs.replace(alert, evidence=evidence))
        self._database.execute("INSERT OR REPLACE INTO open_incidents VALUES (?, ?)", [alert.incident, body])
