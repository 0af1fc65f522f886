"""What the console remembers, in SQLite."""

import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from sqlite3 import Connection
from typing import Any

import msgspec

from ...models.drift.monitor import DriftResult
from ...models.incidents import Alert
from ..database import open_database
from ..previews import Preview

HISTORY_FORMAT = 2
PAGE = 60
DRIFT_POINTS = 2000
FRAME_BYTES = 2**30
_SCHEMA = """
CREATE TABLE incidents (id TEXT PRIMARY KEY, monitor TEXT, source TEXT, scope TEXT, kind TEXT, summary TEXT,
    opened REAL, resolved REAL, changed REAL, acknowledged INTEGER DEFAULT 0, not_debris INTEGER DEFAULT 0);
CREATE INDEX incidents_by_change ON incidents (changed);
CREATE INDEX incidents_by_opening ON incidents (opened);
CREATE INDEX open_incidents ON incidents (source) WHERE resolved IS NULL;
CREATE TABLE alerts (id TEXT PRIMARY KEY, incident TEXT REFERENCES incidents ON DELETE CASCADE, body BLOB);
CREATE INDEX alerts_by_incident ON alerts (incident);
CREATE TABLE frames (incident TEXT REFERENCES incidents ON DELETE CASCADE, name TEXT, image BLOB,
    UNIQUE (incident, name));
CREATE TABLE cameras (id TEXT PRIMARY KEY, seen REAL, status TEXT, picture BLOB);
CREATE TABLE drift (scope TEXT, source TEXT, slot TEXT, time REAL, rfid REAL, rkid REAL, threshold REAL, ap_drop REAL,
    PRIMARY KEY (scope, source, slot)) WITHOUT ROWID;
CREATE TABLE drift_latest (scope TEXT, source TEXT, time REAL, excess REAL, summary TEXT, PRIMARY KEY (scope, source));
"""
_MIGRATIONS = [
    """
    ALTER TABLE incidents ADD COLUMN reason TEXT;
    ALTER TABLE incidents ADD COLUMN occurrences INTEGER DEFAULT 1;
    """
]
_STATES = {
    "open": "resolved IS NULL",
    "unacknowledged": "resolved IS NULL AND NOT acknowledged",
    "resolved": "resolved IS NOT NULL",
}
_CAMERA_NAMES = """
    trouble AS (SELECT source, group_concat(DISTINCT kind) AS kinds FROM incidents
        WHERE resolved IS NULL AND scope = 'camera' GROUP BY source),
    names AS (SELECT id FROM cameras UNION SELECT value FROM json_each(?) UNION SELECT source FROM trouble)"""

Rows = list[dict[str, Any]]


class History:
    """Any thread may call it."""

    def __init__(self, path: Path) -> None:
        self._database = open_database(path, _SCHEMA, HISTORY_FORMAT, _MIGRATIONS)
        self._lock = threading.RLock()
        self.id: str = self._rows("SELECT id FROM about")[0]["id"]
        self._depth = 0

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, however deeply it is nested."""
        with self._lock:
            self._depth += 1
            try:
                yield self._database
                if self._depth == 1:
                    self._database.commit()
            except BaseException:
                self._database.rollback()
                raise
            finally:
                self._depth -= 1

    def add_alert(self, alert: Alert, arrived: float) -> bool:
        """Whether it is new."""
        moment, ended = alert.time.timestamp(), alert.state == "resolved"
        with self.writing() as database:
            scope = str(alert.evidence.get("scope", "camera"))
            first = [alert.incident, alert.monitor, alert.source, scope, alert.kind, alert.summary, moment]
            columns = "id, monitor, source, scope, kind, summary, opened"
            database.execute(f"INSERT OR IGNORE INTO incidents ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?)", first)
            stored = [alert.id, alert.incident, msgspec.json.encode(alert)]
            if not database.execute("INSERT OR IGNORE INTO alerts VALUES (?, ?, ?)", stored).rowcount:
                return False
            # A fault that returns reopens its incident.
            reopen = "resolved = NULL, kind = :kind, summary = :summary, acknowledged = 0"
            change = "resolved = :moment" if ended else reopen
            values = {
                "reason": alert.reason,
                "occurrences": alert.occurrences,
                "moment": moment,
                "kind": alert.kind,
                "summary": alert.summary,
                "now": arrived,
                "id": alert.incident,
            }
            common = "reason = :reason, occurrences = :occurrences, changed = :now"
            database.execute(f"UPDATE incidents SET {change}, {common} WHERE id = :id", values)
        return True

    def add_frame(self, incident: str, name: str, image: bytes) -> None:
        with self.writing() as database:
            database.execute("INSERT OR IGNORE INTO frames VALUES (?, ?, ?)", [incident, name, image])

    def add_preview(self, preview: Preview, arrived: float) -> None:
        with self.writing() as database:
            row = [preview.camera, arrived, preview.status, preview.picture]
            database.execute("INSERT OR REPLACE INTO cameras VALUES (?, ?, ?, ?)", row)

    def add_drift(self, result: DriftResult, arrived: float) -> None:
        subject, drop = [result.scope, result.source], result.expected_ap_drop and result.expected_ap_drop.value
        excess = (result.rkid or 0) / result.threshold if result.threshold else None
        with self.writing() as database:
            summary = (
                str(result) if None not in (result.fid, result.kid, result.rfid, result.rkid, excess) else result.note
            )
            database.execute(
                "INSERT OR REPLACE INTO drift_latest VALUES (?, ?, ?, ?, ?)", [*subject, arrived, excess, summary]
            )
            if excess is not None:
                point = [
                    result.batch or f"{arrived}/{result.seq}",
                    arrived,
                    result.rfid,
                    result.rkid,
                    result.threshold,
                    drop,
                ]
                database.execute("INSERT OR IGNORE INTO drift VALUES (?, ?, ?, ?, ?, ?, ?, ?)", [*subject, *point])

    def mark(self, incident: str, *, acknowledged: bool, not_debris: bool | None = None) -> None:
        with self.writing() as database:
            change = "UPDATE incidents SET acknowledged = ?, not_debris = coalesce(?, not_debris) WHERE id = ?"
            database.execute(change, [acknowledged, not_debris, incident])

    def prune(self, days: float, max_incidents: int) -> None:
        """Open incidents stay, and so do those marked as not debris, which are training data."""
        now, done = time.time(), "resolved IS NOT NULL AND NOT not_debris"
        oldest = now - days * 86_400
        with self.writing() as database:
            surplus = f"SELECT id FROM incidents WHERE {done} ORDER BY changed DESC LIMIT -1 OFFSET ?"
            database.execute(
                f"DELETE FROM incidents WHERE {done} AND changed < ? OR id IN ({surplus})", [oldest, max_incidents]
            )
            sizes = "SELECT rowid AS number, sum(length(image)) OVER (ORDER BY rowid DESC) AS total FROM frames"
            database.execute(
                f"DELETE FROM frames WHERE rowid IN (SELECT number FROM ({sizes}) WHERE total > ?)", [FRAME_BYTES]
            )
            database.execute("DELETE FROM cameras WHERE seen < ?", [oldest])
            subjects = database.execute("SELECT scope, source FROM drift_latest").fetchall()
            database.execute("DELETE FROM drift_latest WHERE time < ?", [oldest])
        # One source at a time, so that pages need not wait.
        for scope, source in subjects:
            with self.writing() as database:
                own = "FROM drift WHERE scope = :scope AND source = :source"
                surplus = f"SELECT slot {own} ORDER BY time DESC LIMIT -1 OFFSET {DRIFT_POINTS}"
                values = {"scope": scope, "source": source, "oldest": oldest}
                database.execute(f"DELETE {own} AND (time < :oldest OR slot IN ({surplus}))", values)

    def totals(self, listed: Collection[str] = (), checked: Collection[str] = ()) -> dict[str, Any]:
        """`listed` cameras count even if they have never sent a frame. `checked` are those among them with coverage."""
        counts = (
            f"(SELECT count(*) FROM incidents WHERE {test}) AS {name}"
            for name, test in _STATES.items()
            if name != "resolved"
        )
        query = f"WITH {_CAMERA_NAMES} SELECT (SELECT count(*) FROM names) AS cameras, {', '.join(counts)}"
        totals = self._rows(query, _to_json_array(listed))[0]
        return totals | {"unchecked": totals["cameras"] - len(checked)}

    def cameras(self, search: str, page: int, listed: Collection[str], checked: Collection[str] = ()) -> Rows:
        """Those with an incident first, then those that are not `checked`."""
        query = f"""WITH {_CAMERA_NAMES}
            SELECT id, seen, status, kinds FROM names LEFT JOIN cameras USING (id) LEFT JOIN trouble ON source = id
            WHERE instr(lower(id), lower(?)) ORDER BY kinds IS NULL, id IN (SELECT value FROM json_each(?)), id"""
        return self._page(query, [_to_json_array(listed), search, _to_json_array(checked)], page)

    def list_open_incidents(self) -> list[Alert]:
        """Return the latest alert of each open incident, with its evidence reduced to the scope."""
        body = "json_set(CAST(body AS TEXT), '$.evidence', json_object('scope', scope))"
        latest = "SELECT max(rowid) FROM alerts WHERE incident = incidents.id"
        query = f"SELECT {body} AS body FROM incidents JOIN alerts ON alerts.rowid = ({latest}) WHERE resolved IS NULL"
        return [msgspec.json.decode(row["body"], type=Alert) for row in self._rows(query)]

    def incidents(self, filters: Mapping[str, str], page: int) -> Rows:
        query = f"""SELECT * FROM incidents WHERE {_STATES.get(filters.get("state", ""), "1")} AND ? IN ('', monitor)
            AND ? IN ('', source)
            AND instr(lower(source || ' ' || kind), lower(?)) ORDER BY opened DESC"""
        return self._page(query, [filters.get(name, "").strip() for name in ("monitor", "source", "search")], page)

    def incident(self, incident: str) -> dict[str, Any] | None:
        if not (found := self._rows("SELECT * FROM incidents WHERE id = ?", incident)):
            return None
        alerts = self._rows("SELECT body FROM alerts WHERE incident = ? ORDER BY rowid", incident)
        return found[0] | {"alerts": [msgspec.json.decode(row["body"]) for row in alerts]}

    def picture(self, camera: str) -> bytes | None:
        return next((row["picture"] for row in self._rows("SELECT picture FROM cameras WHERE id = ?", camera)), None)

    def drift_sources(self, search: str, page: int) -> Rows:
        query = "SELECT * FROM drift_latest WHERE instr(lower(source), lower(?)) ORDER BY excess > 1 DESC, source"
        return self._page(query, [search], page)

    def drift_points(self, scope: str, source: str) -> Rows:
        query = "SELECT time, rfid, rkid, threshold, ap_drop FROM drift WHERE scope = ? AND source = ? ORDER BY time"
        return self._rows(query, scope, source)

    def not_debris(self) -> Iterator[dict[str, Any]]:
        return filter(
            None, (self.incident(row["id"]) for row in self._rows("SELECT id FROM incidents WHERE not_debris"))
        )

    def drifted_frames(self) -> Iterator[bytes]:
        for row in self._rows("SELECT rowid FROM frames ORDER BY rowid"):
            yield from (each["image"] for each in self._rows("SELECT image FROM frames WHERE rowid = ?", row["rowid"]))

    def _page(self, query: str, values: list[str], page: int) -> Rows:
        """One row more than a page, if there is a next one."""
        return self._rows(f"{query} LIMIT ? OFFSET ?", *values, PAGE + 1, PAGE * page)

    def _rows(self, query: str, *values: object) -> Rows:
        with self._lock:
            return [dict(row) for row in self._database.execute(query, values)]


def _to_json_array(names: Collection[str]) -> str:
    return msgspec.json.encode(list(names)).decode()
