"""Sending the images that a camera saves into a directory."""

import hashlib
import logging
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping
from contextlib import closing
from functools import cache
from pathlib import Path

from ..models.errors import InputError
from ..models.redaction import require_existing_path
from ..models.sources import find_images, in_natural_order, read_image_file
from .sender import Sender
from .sent_files import FileMetadata, SentFileIndex
from .settings import Settings

SCAN_SECONDS = 1
FILES_PER_COMMIT = 100
"""The most files that are sent again after a crash."""
MAX_RECHECKS_PER_SCAN = 5000
"""Limits the reading of renamed or chmod-ed files, so that new files do not wait for all of them."""
MAX_MTIME_LEAD_NS = 86_400 * 10**9
"""A modification time that is further ahead of the file's ctime is false."""

log = logging.getLogger(__name__)


def watch_folder(folder: Path, camera: str, settings: Settings, sender: Sender) -> Iterator[int]:
    """Send each image file once, across restarts too, and yield how many each scan sent.

    A file is identified by its size, modification time and checksum, so renaming it or changing its mode does not
    send it again. It is read only when its path or metadata has changed.
    """
    identity = hashlib.sha256(repr((camera, folder.resolve())).encode()).hexdigest()[:16]
    # Forwarder names have no dot, so this cannot be taken for a notification queue.
    index_path = settings.data_file(f"folder-{identity}.index.sqlite")
    cursor_path = settings.data_file(f"folder-{identity}")
    try:
        with closing(SentFileIndex(index_path)) as index:
            watcher = _DirectoryWatcher(folder.absolute(), camera, sender, index, cursor_path)
            while True:
                require_existing_path(folder, "directory")
                if not folder.is_dir():
                    raise InputError(f"{folder}: is not a directory")
                yield watcher.send_new_files()
                time.sleep(SCAN_SECONDS)
    except sqlite3.Error as error:
        raise InputError(f"{index_path}: {error}") from error


class _DirectoryWatcher:
    """File names are relative to `directory`. `cursor_path` is where release 0.4.0 stored its progress."""

    def __init__(self, directory: Path, camera: str, sender: Sender, index: SentFileIndex, cursor_path: Path) -> None:
        self._directory = directory
        self._camera = camera
        self._sender = sender
        self._index = index
        self._cursor_path = cursor_path
        self._pending: dict[str, FileMetadata] = {}
        self._unreadable_names: set[str] = set()
        self._previous_unreadable_names: set[str] = set()

    def send_new_files(self) -> int:
        """Scan the directory once, and return the number of files sent."""
        self._previous_unreadable_names = self._unreadable_names
        self._unreadable_names = set()
        scanned = self._scan_directory()
        # An empty directory can be a mount point whose files come back later.
        if scanned and self._cursor_path.exists():
            self._migrate_cursor(scanned)
        self._index.mark_missing(scanned)
        self._index.commit()
        pending = {name: metadata for name, metadata in scanned.items() if name not in self._index}
        # A file that has changed since the previous scan may still be being written.
        stable_names = [name for name, metadata in pending.items() if self._pending.get(name) == metadata]
        self._pending = pending
        recheck_names = [name for name in stable_names if self._index.has_missing(pending[name])]
        deferred_names = set(recheck_names[MAX_RECHECKS_PER_SCAN:])
        paths = in_natural_order(Path(name) for name in stable_names if name not in deferred_names)
        sent_count = 0
        for start in range(0, len(paths), FILES_PER_COMMIT):
            batch_sent_count = sum(map(self._send_if_new, map(str, paths[start : start + FILES_PER_COMMIT])))
            if batch_sent_count:
                self._sender.outbox.flush()
            self._index.commit()
            sent_count += batch_sent_count
        return sent_count

    def _scan_directory(self) -> dict[str, FileMetadata]:
        prefix = str(self._directory).rstrip(os.sep) + os.sep
        scanned = {}
        for path in find_images(self._directory):
            name = str(path).removeprefix(prefix)
            try:
                scanned[name] = _read_metadata(path)
            except OSError as error:
                self._report_unreadable(name, error)
        return scanned

    def _send_if_new(self, name: str) -> bool:
        path = self._directory / name
        metadata = self._pending[name]
        try:
            content = read_image_file(path)
            if _read_metadata(path) != metadata:
                return False
        except (InputError, OSError) as error:
            # Not indexed, so the next scan tries again.
            self._report_unreadable(name, error)
            return False
        checksum = zlib.crc32(content)
        self._index.add(name, metadata, checksum)
        if self._index.remove_missing(metadata, checksum):
            return False
        captured_at_ns = _get_capture_time_ns(metadata)
        try:
            self._sender.send_frame(
                self._camera, content, captured_at_ns // 10**6, captured_at_ns / 10**9, session="folder"
            )
        except InputError as error:
            log.warning("camera %s: skipped %s: %s", self._camera, path, error)
            return False
        return True

    def _report_unreadable(self, name: str, error: Exception) -> None:
        """Log a file only in the first of consecutive scans that fail to read it."""
        if isinstance(error, FileNotFoundError):
            return
        self._unreadable_names.add(name)
        if name not in self._previous_unreadable_names:
            log.warning("camera %s: cannot read %s: %s", self._camera, self._directory / name, error)

    def _migrate_cursor(self, scanned: Mapping[str, FileMetadata]) -> None:
        """Index the files that release 0.4.0 has sent. Its cursor is the highest ctime among them, in nanoseconds."""
        try:
            cursor_ns = int(self._cursor_path.read_text())
        except ValueError as error:
            raise InputError(f"{self._cursor_path}: expected an integer; delete it to send all files again") from error

        @cache
        def is_moved_in_after_cursor(directory: Path) -> bool:
            """A move sets the directory's ctime and its parent's mtime, and leaves the files' ctimes unchanged."""
            if directory == self._directory:
                return False
            metadata = _read_metadata(directory)
            inode_changed = metadata.ctime_ns > max(cursor_ns, metadata.mtime_ns)
            parent_modified = _read_metadata(directory.parent).mtime_ns > cursor_ns
            return (inode_changed and parent_modified) or is_moved_in_after_cursor(directory.parent)

        for name, metadata in scanned.items():
            if metadata.ctime_ns <= cursor_ns and not is_moved_in_after_cursor((self._directory / name).parent):
                self._index.add(name, metadata, checksum=None)
        self._index.commit()
        self._cursor_path.unlink()


def _read_metadata(path: Path) -> FileMetadata:
    status = path.stat()
    return FileMetadata(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _get_capture_time_ns(metadata: FileMetadata) -> int:
    """Return the modification time or, if that is negative or in the future, the ctime."""
    is_plausible = 0 <= metadata.mtime_ns <= metadata.ctime_ns + MAX_MTIME_LEAD_NS
    return metadata.mtime_ns if is_plausible else metadata.ctime_ns
