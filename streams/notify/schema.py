"""The SQLite file of one forwarder: its name, its lock and its formats."""

import re
import sqlite3
from pathlib import Path

from filelock import AcquireReturnProxy, FileLock, Timeout

from ...models.errors import InputError
from ..database import get_format, open_database, read_database
from ..settings import Settings

QUEUE_FORMAT = 2

_FORMAT_1 = """
CREATE TABLE seen (id TEXT UNIQUE);
CREATE TABLE waiting (number INTEGER PRIMARY KEY, arrived REAL, alert BLOB);
CREATE TABLE outgoing (number INTEGER PRIMARY KEY, alert BLOB);
CREATE TABLE outages (incident TEXT PRIMARY KEY, site TEXT, recovering INTEGER DEFAULT 0);
CREATE TABLE dark (incident TEXT PRIMARY KEY, outage TEXT REFERENCES outages);
"""

# `alert` is the last column, so that reading the others does not read its images. AUTOINCREMENT keeps the number of a
# notification that is discarded during its post from being reused.
_FORMAT_2 = """
CREATE TEMP TABLE old_waiting AS SELECT number, arrived, alert, CAST(alert AS TEXT) AS text FROM waiting;
CREATE TEMP TABLE old_outgoing AS SELECT number, alert, CAST(alert AS TEXT) AS text FROM outgoing;
DROP TABLE waiting;
DROP TABLE outgoing;

CREATE TABLE waiting (number INTEGER PRIMARY KEY, id TEXT, incident TEXT, source TEXT, kind TEXT, state TEXT,
    reason TEXT, arrived REAL, published REAL, is_system INTEGER DEFAULT 0, is_selected INTEGER DEFAULT 1,
    was_muted INTEGER DEFAULT 0, alert BLOB);
INSERT INTO waiting (number, id, incident, source, kind, state, arrived, published, alert)
    SELECT number, json_extract(text, '$.id'), json_extract(text, '$.incident'), json_extract(text, '$.source'),
        json_extract(text, '$.kind'), json_extract(text, '$.state'), arrived, arrived, alert FROM old_waiting;

CREATE TABLE outgoing (number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT, incident TEXT, queued_at REAL,
    status TEXT DEFAULT 'queued', failure_count INTEGER DEFAULT 0, failed_at REAL, error TEXT, alert BLOB);
CREATE INDEX outgoing_by_status ON outgoing (status, number);
CREATE INDEX outgoing_by_incident ON outgoing (incident, number);
INSERT INTO outgoing (number, id, incident, queued_at, alert)
    SELECT number, json_extract(text, '$.id'), json_extract(text, '$.incident'), strftime('%s', 'now'), alert
    FROM old_outgoing;

CREATE TABLE open_incidents (incident TEXT PRIMARY KEY, alert BLOB);
INSERT OR REPLACE INTO open_incidents
    SELECT json_extract(text, '$.incident'),
        json_set(text, '$.evidence', json_patch('{}', json_object('scope', json_extract(text, '$.evidence.scope'))))
    FROM (SELECT 0 AS stage, number, text FROM old_outgoing UNION ALL SELECT 1, number, text FROM old_waiting)
    ORDER BY stage, number;
DELETE FROM open_incidents
    WHERE json_extract(alert, '$.state') = 'resolved' OR json_extract(alert, '$.kind') = 'site_dark';

ALTER TABLE outages DROP COLUMN recovering;
ALTER TABLE outages ADD COLUMN reason TEXT DEFAULT 'recovered';
ALTER TABLE dark ADD COLUMN is_notified INTEGER DEFAULT 0;
CREATE INDEX dark_by_outage ON dark (outage);
CREATE TABLE broker_outage (incident TEXT);

DROP TABLE old_waiting;
DROP TABLE old_outgoing;
"""


def open_queue_database(path: Path) -> sqlite3.Connection:
    return open_database(path, _FORMAT_1, QUEUE_FORMAT, [_FORMAT_2])


def is_forwarder_name(name: str) -> bool:
    """The console keeps its history in the same directory, as `console.sqlite`."""
    return re.fullmatch(r"[A-Za-z0-9_-]{1,40}", name) is not None and name != "console"


def find_queue_files(settings: Settings) -> dict[str, Path]:
    """Return the existing file of each forwarder in `data_dir`, by the forwarder's name."""
    prefix = f"{settings.topic_prefix}."
    paths = sorted(settings.data_dir.expanduser().glob(f"{prefix}*.sqlite"))
    by_name = {path.stem.removeprefix(prefix): path for path in paths}
    return {name: path for name, path in by_name.items() if is_forwarder_name(name)}


def lock_queue_file(path: Path, message: str) -> AcquireReturnProxy:
    """Take the lock that a running forwarder holds, or raise InputError with `message`."""
    try:
        return FileLock(path.with_suffix(".lock"), timeout=0).acquire()
    except Timeout as error:
        raise InputError(message) from error


def prepare_queue_file(settings: Settings, name: str) -> Path:
    """Return the existing file of the forwarder `name`, migrated to QUEUE_FORMAT."""
    paths = find_queue_files(settings)
    if name not in paths:
        found = f"; choose --name from {', '.join(paths)}" if paths else "; check --data-dir and topic_prefix"
        raise InputError(f"no forwarder named {name!r} has run with data_dir {settings.data_dir}{found}")
    path = paths[name]
    with read_database(path) as database:
        version = get_format(database, path, QUEUE_FORMAT)
    if version < QUEUE_FORMAT:
        with lock_queue_file(path, f"the running forwarder {name!r} is of an older release; restart it first"):
            open_queue_database(path).close()
    return path
