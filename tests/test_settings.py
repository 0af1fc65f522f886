import io
import traceback
from datetime import UTC, datetime

import pytest

from framewatch.models.errors import InputError
from framewatch.streams.settings import ON_STDIN, Settings

FILE = """
topic_prefix = "file"
partitions = 3
threads = 5
[drift]
window = 64
[cameras."gate-*"]
sensitivity = 0.2
[cameras."gate-[1]"]
sensitivity = 0.9
[cameras."*"]
drift = false
[cameras.roof]
source = "rtsp://admin:hunter2@127.0.0.1/live"
[topics.overrides.frames]
config = {retention.ms = 60000, preallocate = false}
[[maintenance]]
start = 23:00:00
end = 01:30:00
[[maintenance]]
start = 2027-01-05T02:00:00Z
end = 2027-01-05T04:00:00Z
"""


def test_flags_beat_variables_which_beat_the_file(tmp_path, monkeypatch):
    (tmp_path / "framewatch.toml").write_text(FILE, "utf-8-sig", newline="\r\n")
    monkeypatch.setenv("FRAMEWATCH_TOPIC_PREFIX", "variable")
    monkeypatch.setenv("FRAMEWATCH_PARTITIONS", "7")
    monkeypatch.setenv("FRAMEWATCH_TEST_DATA", "not a setting")
    settings = Settings.load(topic_prefix="flag", threads=None, drift__baseline="day")
    assert (settings.topic_prefix, settings.partitions, settings.threads) == ("flag", 7, 5)
    assert (settings.drift.baseline.name, settings.drift.window) == ("day", 64)


def test_per_camera_settings_reach_a_child_process_unchanged(tmp_path, monkeypatch):
    (tmp_path / "framewatch.toml").write_text(FILE.replace("gate-*", "Gate-*"))
    settings = Settings.load(drift__baseline="day", broker="a:1, b:2")
    (tmp_path / "framewatch.toml").unlink()
    monkeypatch.setenv("FRAMEWATCH_THREADS", "9")
    monkeypatch.setenv(ON_STDIN, "1")
    monkeypatch.setattr("sys.stdin", io.StringIO(settings.model_dump_json()))
    assert Settings.load() == settings


@pytest.mark.parametrize(("camera", "expected"), [("gate-2", 0.2), ("gate-1", 0.9), ("gate-[1]", 0.9), ("bus", 0.5)])
def test_the_most_specific_camera_entry_wins(tmp_path, camera, expected):
    (tmp_path / "framewatch.toml").write_text(FILE)
    assert Settings.load().for_camera(camera, "sensitivity", 0.5) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("partitons = 3", "did you mean 'partitions'"),
        ("[camera]\nsensitivty = 1", "did you mean 'sensitivity'"),
        ("[camera]\nsensitivity = 7", "camera.sensitivity"),
        ('[cameras.gate]\nsorce = "rtsp://a:hunter2@b"', "did you mean 'source'"),
        ('[cameras."gate-*"]\nsource = "rtsp://a:hunter2@b"', "pattern"),
        ('[console]\ntoken = "hunter2"', "console.token"),
        ('[kafka]\npassword = "hunter2"', "both username and password"),
        ("[[maintenance]]\nstart = 02:00:00\nend = 2027-01-01T03:00:00", "both have a date"),
        ("disk_budget_gib = 1", "disk_budget_gib"),
        ('[topics]\nconfig = {cleanup.policy = "delete"}', "topics: cleanup.policy cannot be overridden"),
        ('[topics.config]\n"max.message.bytes" = "8 MiB"', "max.message.bytes must be a whole number"),
        ('broker = "localhost"', "HOST:PORT"),
        ("broker = localhost", "framewatch.toml.*line 1"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, text, message):
    (tmp_path / "framewatch.toml").write_text(text)
    with pytest.raises(InputError, match=message) as caught:
        Settings.load()
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("moment", "expected"),
    [
        ("03T22:59", False),
        ("03T23:00", True),
        ("04T01:29", True),
        ("04T01:30", False),
        ("04T23:30", False),
        ("03T00:30", False),
    ],
)
def test_a_weekly_maintenance_window_runs_past_midnight(moment, expected):
    (window,) = Settings(
        maintenance=[{"cameras": ["gate-*"], "start": "23:00Z", "end": "01:30Z", "days": ["sun"]}]
    ).maintenance
    seconds = datetime.fromisoformat(f"2027-01-{moment}").replace(tzinfo=UTC).timestamp()
    assert (window.covers("gate-1", seconds), window.covers("roof", seconds)) == (expected, False)
