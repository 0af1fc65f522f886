"""SQLite files that carry a format number, and their migration to the current format."""

import sqlite3
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock

from ..models.errors import InputError

BUSY_TIMEOUT_SECONDS = 30


def open_database(path: Path, schema: str, version: int, migrations: Sequence[str] = ()) -> sqlite3.Connection:
    """Open a file in format `version`, creating or migrating it first if necessary.

    `schema` is the SQL script that creates format 1, and `migrations[0]` converts format 1 to 2, and so on. A new file
    runs all of them, so that new and migrated files are identical. They run in one transaction, with foreign keys
    off so that a script can rebuild a table. A script must not contain BEGIN or COMMIT.

    Each file has a table `about`, with an `id` that names its consumer group and the time it was `created`.
    """
    assert version == len(migrations) + 1, "each format after the first needs one migration"
    path.touch(0o600)
    with _translate_errors(path):
        database = sqlite3.connect(path, timeout=BUSY_TIMEOUT_SECONDS, check_same_thread=False)
        try:
            if get_format(database, path, version) < version:
                _migrate_database(database, path, [schema + _build_about_script(), *migrations])
        except BaseException:
            database.close()  # Rolls back a failed migration.
            raise
        database.execute("PRAGMA foreign_keys = ON")
    database.row_factory = sqlite3.Row
    return database


@contextmanager
def read_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Open an existing file read-only, in the format that it has. Another process may be writing to it."""
    # Without a write-ahead log the file is complete, and `mode=ro` would create the log and its index.
    options = "mode=ro" if Path(f"{path}-wal").exists() else "mode=ro&immutable=1"
    uri = f"{path.absolute().as_uri()}?{options}"
    with _translate_errors(path), closing(sqlite3.connect(uri, timeout=BUSY_TIMEOUT_SECONDS, uri=True)) as database:
        database.row_factory = sqlite3.Row
        yield database


def get_format(database: sqlite3.Connection, path: Path, max_version: int) -> int:
    """Return the file's format, or 0 for an empty file. Raises InputError if it is above `max_version`."""
    version = database.execute("PRAGMA user_version").fetchone()[0]
    if version > max_version:
        raise InputError(f"{path}: format {version} needs a newer Framewatch")
    return version


def _migrate_database(database: sqlite3.Connection, path: Path, scripts: Sequence[str]) -> None:
    # `executescript` commits an open transaction, so SQLite's own lock cannot cover both the check and the scripts.
    with FileLock(f"{path}-migration"):
        remaining = ";\n".join(scripts[get_format(database, path, len(scripts)) :])
        database.execute("PRAGMA journal_mode = WAL")
        database.executescript(f"BEGIN IMMEDIATE; {remaining};\nPRAGMA user_version = {len(scripts)}; COMMIT;")


def _build_about_script() -> str:
    return f";\nCREATE TABLE about AS SELECT '{uuid.uuid4().hex[:12]}' AS id, {time.time()} AS created"


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path}: {error}") from error
