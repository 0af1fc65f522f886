"""`watch_folder`, driven one scan at a time. test_readers.py runs it against a broker."""

import hashlib
import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from framewatch.models.errors import InputError
from framewatch.streams import folders
from framewatch.streams.settings import Settings
from framewatch.streams.wire import frame_headers

CTIME_RESOLUTION_SECONDS = 0.02


class RecordingSender:
    def __init__(self):
        self.outbox = self
        self.contents = []
        self.capture_times = []
        self.capacity = float("inf")

    def send_frame(self, camera, content, seq, captured_at, *, session):
        if len(self.contents) >= self.capacity:
            raise ConnectionError("the broker is unreachable")
        frame_headers(session, seq, captured_at, pavement=False)
        self.contents.append(content.decode())
        self.capture_times.append(captured_at)

    def flush(self):
        pass


class WatcherHarness:
    def __init__(self, root):
        self.directory = root / "watched"
        self.directory.mkdir()
        self.settings = Settings(data_dir=root / "data")
        self.sender = RecordingSender()
        self.scans = self._create_scans()

    def _create_scans(self):
        return folders.watch_folder(self.directory, "gate", self.settings, self.sender)

    def restart(self):
        self.scans.close()
        self.scans = self._create_scans()

    def scan(self, scan_count=3):
        """Return the contents that the scans sent."""
        start = len(self.sender.contents)
        for _ in range(scan_count):
            next(self.scans)
        return self.sender.contents[start:]

    def write_file(self, name, content=None, mtime_ns=None):
        path = self.directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content or path.stem)
        if mtime_ns is not None:
            os.utime(path, ns=(0, mtime_ns))
        return path

    def write_cursor(self, newest_sent_file):
        """Write the progress file of release 0.4.0."""
        identity = hashlib.sha256(repr(("gate", self.directory.resolve())).encode()).hexdigest()[:16]
        self.settings.data_file(f"folder-{identity}").write_text(str(newest_sent_file.stat().st_ctime_ns))
        time.sleep(CTIME_RESOLUTION_SECONDS)


@pytest.fixture
def watcher(tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "SCAN_SECONDS", 0)
    harness = WatcherHarness(tmp_path)
    yield harness
    harness.scans.close()


def test_a_directory_that_is_moved_in_is_sent_in_natural_order(watcher):
    watcher.write_file("../staging/10.jpg")
    watcher.write_file("../staging/9.jpg")
    time.sleep(CTIME_RESOLUTION_SECONDS)
    watcher.write_file("first.jpg")
    assert watcher.scan() == ["first"]
    (watcher.directory.parent / "staging").rename(watcher.directory / "day")
    assert watcher.scan() == ["9", "10"]


@pytest.mark.parametrize(
    "change",
    [
        lambda path: path.chmod(0o600),
        lambda path: path.rename(path.with_name("renamed.jpg")),
        lambda path: path.parent.rename(path.parent.with_name("archive")),
        lambda path: shutil.copy2(shutil.move(path, "backup.jpg"), path),
    ],
    ids=["chmod", "rename", "rename directory", "restore from backup"],
)
def test_a_file_whose_content_is_unchanged_is_not_sent_again(watcher, change):
    path = watcher.write_file("day/a.jpg")
    assert watcher.scan() == ["a"]
    time.sleep(CTIME_RESOLUTION_SECONDS)
    change(path)
    assert watcher.scan() == []
    watcher.restart()
    assert watcher.scan() == []


def test_an_overwritten_file_is_sent_if_its_content_or_mtime_differs(watcher):
    for content, mtime_ns in [("one", 0), ("two", 0), ("two", 10**9)]:
        watcher.write_file("latest.jpg", content, mtime_ns)
        assert watcher.scan() == [content]
        time.sleep(CTIME_RESOLUTION_SECONDS)


def test_a_file_is_sent_only_after_it_stops_growing(watcher):
    for length in range(1, 4):
        watcher.write_file("a.jpg", "x" * length)
        assert watcher.scan(1) == []
    assert next(watcher.scans) == 1
    assert watcher.sender.contents == ["xxx"]


@pytest.mark.parametrize("mtime_seconds", [-(10**12), -1, 10**10, 10**12])
def test_a_false_mtime_is_replaced_by_the_ctime(watcher, monkeypatch, mtime_seconds):
    path = watcher.write_file("a.jpg")
    status = path.stat()
    # Most file systems clamp such times, but network shares report them.
    times = {"st_mtime": mtime_seconds, "st_mtime_ns": mtime_seconds * 10**9, "st_ctime_ns": status.st_ctime_ns}
    false_status = os.stat_result(tuple(status), times)
    stat = Path.stat
    monkeypatch.setattr(Path, "stat", lambda self, **options: false_status if self == path else stat(self, **options))
    assert watcher.scan() == ["a"]
    assert watcher.sender.capture_times == [pytest.approx(status.st_ctime, abs=1e-3)]
    watcher.restart()
    assert watcher.scan() == []


def test_an_unreadable_file_is_logged_once_and_sent_when_it_can_be_read(watcher, monkeypatch, caplog):
    def fail_to_read(path):
        raise OSError("Input/output error")

    watcher.write_file("a.jpg")
    (watcher.directory / "loop.jpg").symlink_to("loop.jpg")
    with monkeypatch.context() as patch:
        patch.setattr(folders, "read_image_file", fail_to_read)
        assert watcher.scan(5) == []
    assert watcher.scan() == ["a"]
    assert caplog.text.count("Input/output error") == 1


def test_a_failure_repeats_only_the_uncommitted_files(watcher, monkeypatch):
    monkeypatch.setattr(folders, "FILES_PER_COMMIT", 2)
    for number in range(5):
        watcher.write_file(f"{number}.jpg")
    watcher.sender.capacity = 3
    with pytest.raises(ConnectionError):
        watcher.scan()
    watcher.sender.capacity = float("inf")
    watcher.restart()
    assert watcher.scan() == ["2", "3", "4"]


def test_a_new_file_does_not_wait_for_all_rechecks(watcher, monkeypatch):
    monkeypatch.setattr(folders, "MAX_RECHECKS_PER_SCAN", 2)
    paths = [watcher.write_file(f"{number}.jpg") for number in range(6)]
    watcher.scan()
    time.sleep(CTIME_RESOLUTION_SECONDS)
    for path in paths:
        path.chmod(0o600)
    watcher.write_file("new.jpg")
    read_paths = []
    monkeypatch.setattr(folders, "read_image_file", lambda path: read_paths.append(path) or path.read_bytes())
    assert watcher.scan(2) == ["new"]
    assert len(read_paths) == 3
    assert watcher.scan(5) == []
    assert len(read_paths) == 7


def test_a_missing_file_is_remembered_until_the_retention_ends(watcher, monkeypatch):
    path = watcher.write_file("a.jpg")
    watcher.scan()
    for missing_days, expected in [(6, []), (8, ["a"])]:
        path.rename("unmounted.jpg")
        watcher.scan()
        with monkeypatch.context() as patch:
            later = time.time() + missing_days * 86_400
            patch.setattr(time, "time", lambda later=later: later)
            watcher.scan()
        Path("unmounted.jpg").rename(path)
        assert watcher.scan() == expected


def test_the_cursor_of_release_0_4_is_migrated_without_repeating_or_losing_files(watcher):
    watcher.write_file("../staging/nested/moved.jpg")
    watcher.write_file("monday/a.jpg")
    sent_path = watcher.write_file("tuesday/b.jpg")
    watcher.write_cursor(sent_path)
    watcher.write_file("tuesday/unsent.jpg", mtime_ns=0)
    (watcher.directory.parent / "staging").rename(watcher.directory / "wednesday")
    assert watcher.scan() == ["unsent", "moved"]
    sent_path.chmod(0o600)
    watcher.restart()
    assert watcher.scan() == []


def test_the_cursor_is_not_migrated_while_the_directory_is_empty(watcher):
    watcher.write_cursor(watcher.write_file("a.jpg"))
    watcher.directory.rename("share")
    watcher.directory.mkdir()
    watcher.scan()
    Path("share").replace(watcher.directory)
    assert watcher.scan() == []


def test_an_index_of_a_newer_format_is_rejected(watcher):
    watcher.scan()
    watcher.restart()
    (index_path,) = watcher.settings.data_dir.glob("*.sqlite")
    with closing(sqlite3.connect(index_path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="format 99"):
        watcher.scan()


@pytest.mark.parametrize("seed", range(5))
def test_random_file_operations_send_each_file_once(watcher, seed):
    rng = np.random.default_rng(seed)
    expected = []
    for step in range(40):
        paths = sorted(watcher.directory.rglob("*.jpg"))
        operation = rng.choice(["write", "chmod", "rename", "delete", "restart"]) if paths else "write"
        if operation == "write":
            expected.append(watcher.write_file(f"{step % 3}/{step:02}.jpg", mtime_ns=0).read_text())
            watcher.scan(2)
        elif operation == "restart":
            watcher.restart()
        elif operation == "chmod":
            rng.choice(paths).chmod(0o640)
        elif operation == "rename":
            rng.choice(paths).rename(watcher.directory / f"renamed-{step}.jpg")
        else:
            rng.choice(paths).unlink()
        watcher.scan(rng.integers(3))
    watcher.scan()
    assert watcher.sender.contents == expected
