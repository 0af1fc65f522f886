"""The persistent index of the files that a directory watcher has sent."""

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from .database import open_database

INDEX_FORMAT = 1
MISSING_RETENTION_SECONDS = 7 * 86_400
"""How long a missing file is remembered, in case it was renamed or its network share is mounted again."""

# `path` is relative to the watched directory, and NULL while the file is missing. `mtime_ns` is text because a false
# one can exceed 64 bits. `checksum` is NULL for a file that was indexed without being read.
_SCHEMA = """
CREATE TABLE files (
    path BLOB UNIQUE, size INTEGER, mtime_ns TEXT, ctime_ns INTEGER, checksum INTEGER, missing_since REAL
);
CREATE INDEX missing_by_metadata ON files (size, mtime_ns, checksum) WHERE missing_since IS NOT NULL;
CREATE INDEX missing_by_time ON files (missing_since) WHERE missing_since IS NOT NULL;
"""
_SELECT_MISSING = "SELECT rowid FROM files WHERE missing_since IS NOT NULL AND size = ? AND mtime_ns = ?"


class FileMetadata(NamedTuple):
    size: int
    mtime_ns: int
    ctime_ns: int


class SentFileIndex:
    """Changes are stored by `commit`. Memory holds only the files that are in the directory now."""

    def __init__(self, path: Path) -> None:
        self._database = open_database(path, _SCHEMA, INDEX_FORMAT)
        rows = self._database.execute("SELECT path, size, mtime_ns, ctime_ns FROM files WHERE path IS NOT NULL")
        self._metadata_by_path = {
            os.fsdecode(relative_path): FileMetadata(size, int(mtime_ns), ctime_ns)
            for relative_path, size, mtime_ns, ctime_ns in rows
        }

    def __contains__(self, relative_path: str) -> bool:
        return relative_path in self._metadata_by_path

    def add(self, relative_path: str, metadata: FileMetadata, checksum: int | None) -> None:
        row = (os.fsencode(relative_path), metadata.size, str(metadata.mtime_ns), metadata.ctime_ns, checksum)
        self._database.execute("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?, NULL)", row)
        self._metadata_by_path[relative_path] = metadata

    def mark_missing(self, scanned: Mapping[str, FileMetadata]) -> None:
        """Mark each indexed file as missing unless `scanned` has it at the same path with the same metadata."""
        now = time.time()
        missing_paths = [path for path, metadata in self._metadata_by_path.items() if scanned.get(path) != metadata]
        for path in missing_paths:
            del self._metadata_by_path[path]
        self._database.executemany(
            "UPDATE files SET path = NULL, missing_since = ? WHERE path = ?",
            ((now, os.fsencode(path)) for path in missing_paths),
        )
        self._database.execute("DELETE FROM files WHERE missing_since < ?", (now - MISSING_RETENTION_SECONDS,))

    def has_missing(self, metadata: FileMetadata) -> bool:
        """Return whether a missing file had the size and modification time of `metadata`."""
        return self._database.execute(_SELECT_MISSING, (metadata.size, str(metadata.mtime_ns))).fetchone() is not None

    def remove_missing(self, metadata: FileMetadata, checksum: int) -> bool:
        """Remove one missing file of this size, modification time and checksum. Return whether there was one."""
        statement = f"DELETE FROM files WHERE rowid = ({_SELECT_MISSING} AND checksum IS ?)"
        return any(
            self._database.execute(statement, (metadata.size, str(metadata.mtime_ns), stored_checksum)).rowcount
            for stored_checksum in (checksum, None)
        )

    def commit(self) -> None:
        self._database.commit()

    def close(self) -> None:
        self._database.close()
