"""Which notifications a sequence of alerts produces: maintenance, site outages, filters and stored files."""

import random
import shutil
import sqlite3
import uuid
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace
from support import alert

from framewatch.models.errors import InputError
from framewatch.streams.notify import intake as intake_module
from framewatch.streams.notify.filters import AlertFilter
from framewatch.streams.notify.inspection import get_queue_status, get_queue_statuses, list_open_incidents
from framewatch.streams.notify.intake import AlertIntake
from framewatch.streams.notify.outgoing import OutgoingQueue
from framewatch.streams.notify.routing import Policy, Router
from framewatch.streams.notify.schema import QUEUE_FORMAT, lock_queue_file, prepare_queue_file
from framewatch.streams.sections import matches
from framewatch.streams.settings import Settings

NOW = 1.8e9
FORMAT_1_FILE = Path(__file__).parent / "stored" / "notifications-1.sqlite"
SYSTEM = {"scope": "system"}


class RoutingHarness:
    """Each call reopens the file, as a restart would. Times are in seconds after NOW."""

    def __init__(self, path):
        self.path = path
        self.alert_filter = AlertFilter()
        self.mutes = [("gate*", 0, 100)]
        self.notifications = []

    def route(self, seconds, *alerts, published=None):
        """Return the resulting notifications as text. `published` gives each alert's record timestamp."""
        timestamps = [NOW + offset for offset in published or [seconds] * len(alerts)]
        with closing(AlertIntake(self.path, self.alert_filter)) as intake:
            intake.add_alerts(zip(alerts, timestamps, strict=True), NOW + seconds)
        policy = Policy(self._is_muted, lambda camera: "north" if camera.startswith("north") else "fleet", 10)
        with closing(Router(self.path, policy, self.alert_filter)) as router:
            router.route_alerts(NOW + seconds)
        start = len(self.notifications)
        with closing(OutgoingQueue(self.path)) as queue:
            while notification := queue.get_next():
                self.notifications.append(notification.alert)
                queue.record_delivery(notification)
        return [f"{posted.state} {posted.kind} {posted.source}" for posted in self.notifications[start:]]

    def count_rows(self, *tables):
        with closing(sqlite3.connect(self.path)) as database:
            return sum(database.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables)

    def _is_muted(self, source, timestamp):
        return any(matches(source, [pattern]) and start <= timestamp - NOW < end for pattern, start, end in self.mutes)


@pytest.fixture
def harness(tmp_path):
    return RoutingHarness(tmp_path / "framewatch.webhook.sqlite")


def make_alert(*arguments, **fields):
    """An alert with a unique id, as those of a reopened incident have."""
    return replace(alert(*arguments, **fields), id=str(uuid.uuid4()))


def make_losses(*cameras, state="opened", **fields):
    return [make_alert(camera, state, "signal_loss", **fields) for camera in cameras]


def test_maintenance_drops_what_ends_within_it_and_defers_what_outlasts_it(harness):
    assert harness.route(-5, alert("gate-0")) == ["opened black gate-0"]
    assert harness.route(1, alert("gate-1"), alert("gate-2"), alert("roof"), alert("roof")) == ["opened black roof"]
    assert harness.route(50, alert("gate-0", "resolved"), alert("gate-1", "resolved")) == ["resolved black gate-0"]
    assert harness.route(101) == ["opened black gate-2"]
    assert harness.route(200, alert("gate-3"), alert("gate-3", "resolved"), published=[5, 60]) == []


def test_a_camera_timestamp_inside_a_past_window_drops_nothing(harness):
    alerts = [alert("gate-1", at=NOW + 5), alert("gate-1", "resolved", at=NOW + 60)]
    assert harness.route(200, *alerts) == ["opened black gate-1", "resolved black gate-1"]


def test_an_incident_from_before_maintenance_is_deferred_and_not_dropped(harness):
    assert harness.route(50, alert("gate-1"), alert("gate-1", "resolved"), published=[-60, -30]) == []
    assert harness.route(101) == ["opened black gate-1", "resolved black gate-1"]


def test_an_incident_that_spans_two_windows_is_notified(harness):
    harness.mutes.append(("gate*", 1000, 1100))
    assert len(harness.route(2000, alert("gate-1"), alert("gate-1", "resolved"), published=[50, 1050])) == 2


def test_extending_a_mute_keeps_its_incidents_muted(harness):
    harness.route(10, alert("gate-1"))
    harness.mutes = [("gate*", 50, 300)]
    assert harness.route(200, alert("gate-1", "resolved")) == []
    assert harness.route(301) == []


def test_maintenance_applies_to_each_occurrence_of_a_reopened_incident(harness):
    harness.route(-5, make_alert("gate-1"))
    states = ["updated", "resolved", "opened", "resolved", "opened"]
    alerts = [make_alert("gate-1", state) for state in states]
    assert harness.route(50, *alerts) == ["resolved black gate-1"]
    assert harness.route(101) == ["opened black gate-1"]
    assert harness.notifications[1:] == [alerts[1], alerts[4]]


@pytest.mark.parametrize(("pattern", "expected_count"), [("camera", 1), ("cam*", 1), ("?*", 1), ("*", 0)])
def test_only_the_pattern_for_all_cameras_mutes_a_system_alert(harness, pattern, expected_count):
    harness.mutes = [(pattern, 0, 100)]
    alerts = [make_alert("camera", kind="monitor_down", incident="down", evidence=SYSTEM), make_alert("camera")]
    assert harness.route(1, *alerts) == ["opened monitor_down camera"] * expected_count


def test_a_source_filter_does_not_hide_system_alerts(harness):
    harness.alert_filter = AlertFilter(sources=["roof"])
    alerts = [make_alert("fod", kind="monitor_behind", evidence=SYSTEM), make_alert("yard")]
    assert harness.route(1, *alerts) == ["opened monitor_behind fod"]


def test_a_site_outage_is_one_notification_and_one_resolution(harness):
    assert harness.route(0, *make_losses("north-1", "north-2"), alert("north-9")) == ["opened black north-9"]
    assert harness.route(5, *make_losses("north-3", "roof")) == []
    assert harness.route(16) == ["opened site_dark north", "opened signal_loss roof"]
    assert harness.route(40, *make_losses("north-1", state="resolved"), alert("north-3", "updated")) == [
        "updated black north-3"
    ]
    assert harness.route(52, *make_losses("north-2", state="resolved")) == ["resolved site_dark north"]
    assert harness.notifications[-1].summary == "all cameras are back"
    assert harness.notifications[-1].reason == "recovered"


@pytest.mark.parametrize(("camera_count", "expected_count"), [(2, 2), (3, 1), (1000, 1)])
def test_cameras_without_a_site_are_gathered_from_three(harness, camera_count, expected_count):
    harness.route(0, *make_losses(*map(str, range(camera_count))))
    assert len(harness.route(10)) == expected_count


def test_cameras_that_stay_dark_do_not_suppress_later_losses(harness):
    harness.route(0, *make_losses("north-1", "north-2"))
    harness.route(10)
    harness.route(1000, *make_losses("north-3"))
    assert harness.route(1010) == ["opened signal_loss north-3"]
    assert harness.route(1020, *make_losses("north-3", state="resolved")) == ["resolved signal_loss north-3"]
    harness.route(2000, *make_losses("north-4", "north-5"))
    assert harness.route(2010) == ["opened site_dark north"]
    assert harness.route(2020, *make_losses("north-4", "north-5", state="resolved")) == ["resolved site_dark north"]
    assert harness.notifications[-1].summary.endswith("with an open signal_loss: 2")


def test_a_camera_with_an_open_incident_joins_the_outage_and_still_gets_its_resolution(harness):
    assert harness.route(0, alert("north-1"), *make_losses("north-1", state="updated")) == ["opened black north-1"]
    harness.route(1, *make_losses("north-2"))
    assert harness.route(10) == ["opened site_dark north"]
    assert harness.notifications[-1].evidence == {"cameras": ["north-1", "north-2"]}
    assert harness.route(20, *make_losses("north-1", "north-2", state="resolved")) == [
        "resolved signal_loss north-1",
        "resolved site_dark north",
    ]


def test_an_update_that_is_still_a_signal_loss_does_not_end_the_outage(harness):
    harness.route(0, *make_losses("north-1", "north-2"))
    harness.route(10)
    assert harness.route(20, *make_losses("north-1", "north-2", state="updated")) == []


@pytest.mark.parametrize("reasons", [("expired", "recovered"), ("recovered", "expired"), ("expired", "accepted")])
def test_an_outage_with_an_expired_camera_ends_as_expired(harness, reasons):
    harness.route(0, *make_losses("north-1", "north-2"))
    harness.route(10)
    harness.route(20, *make_losses("north-1", state="resolved", reason=reasons[0]))
    harness.route(30, *make_losses("north-2", state="resolved", reason=reasons[1]))
    assert harness.notifications[-1].reason == "expired"
    assert harness.notifications[-1].summary.startswith("not all cameras recovered")


def test_reopened_incidents_start_an_outage_with_new_ids(harness):
    for start in (0, 30):
        harness.route(start, *make_losses("north-1", "north-2"))
        assert harness.route(start + 10) == ["opened site_dark north"]
        assert harness.route(start + 20, *make_losses("north-1", "north-2", state="resolved")) == [
            "resolved site_dark north"
        ]
    assert len({posted.id for posted in harness.notifications}) == 4


def test_open_incidents_have_their_latest_alert_without_evidence(harness):
    update = make_alert("roof", "updated", "replay", evidence={"scope": "group", "image": "QUJD"})
    losses = make_losses("north-1", "north-2")
    harness.route(0, alert("roof"), alert("yard"), update, alert("yard", "resolved"), *losses)
    assert harness.route(10) == ["opened site_dark north"]
    with closing(AlertIntake(harness.path, AlertFilter())) as intake:
        intake.open_broker_outage("no contact", NOW)
    assert list_open_incidents(harness.path) == [replace(update, evidence={"scope": "group"}), *losses]


def test_resolutions_that_a_filter_hides_still_end_incidents_and_outages(harness):
    harness.alert_filter = AlertFilter(sources=["north*"], states=["opened"])
    harness.route(0, *make_losses("north-1", "north-2", "roof"))
    assert harness.route(10) == ["opened site_dark north"]
    assert [latest.source for latest in list_open_incidents(harness.path)] == ["north-1", "north-2"]
    assert harness.route(20, *make_losses("north-1", "north-2", state="resolved")) == []
    assert harness.count_rows("waiting", "dark", "outages", "open_incidents") == 0


def test_open_incidents_are_bounded(harness, monkeypatch):
    monkeypatch.setattr(intake_module, "MAX_OPEN_INCIDENTS", 2)
    harness.route(0, *map(alert, "abcd"))
    assert [latest.source for latest in list_open_incidents(harness.path)] == ["c", "d"]


@pytest.mark.parametrize("seed", range(8))
def test_random_sequences_leave_the_receiver_with_the_true_state(harness, seed):
    rng = random.Random(seed)
    cameras = ["north-1", "north-2", "north-3", "gate-1", "roof"]
    harness.mutes = [("gate*", 0, 100), ("north-[12]", 60, 140)]
    open_kinds = {}
    for seconds in range(0, 200, 5):
        alerts = []
        for camera in rng.choices(cameras, k=rng.randrange(6)):
            if camera in open_kinds and rng.random() < 0.6:
                alerts.append(make_alert(camera, "resolved", open_kinds.pop(camera)))
                continue
            state = "updated" if camera in open_kinds else "opened"
            open_kinds[camera] = rng.choice(["black", "signal_loss"])
            alerts.append(make_alert(camera, state, open_kinds[camera]))
        harness.route(seconds, *alerts)
    for seconds in range(300, 1000, 100):
        harness.route(seconds)
    assert {latest.source: latest.kind for latest in list_open_incidents(harness.path)} == open_kinds

    latest_by_incident = {posted.incident: posted for posted in harness.notifications}
    notified_kinds = defaultdict(set)
    for posted in latest_by_incident.values():
        if posted.state != "resolved":
            for camera in posted.evidence.get("cameras", [posted.source]):
                notified_kinds[camera].add(posted.kind.replace("site_dark", "signal_loss"))
    for camera, kind in open_kinds.items():
        assert kind in notified_kinds[camera]

    harness.route(1000, *(make_alert(camera, "resolved", kind) for camera, kind in open_kinds.items()))
    final_states = {posted.incident: posted.state for posted in harness.notifications}
    assert set(final_states.values()) == {"resolved"}
    assert harness.count_rows("waiting", "dark", "outages", "open_incidents") == 0


def test_a_file_of_release_0_4_0_migrates_with_nothing_lost(harness):
    shutil.copy(FORMAT_1_FILE, harness.path)
    with closing(AlertIntake(harness.path, AlertFilter())) as intake:
        assert intake.id == "0eee8e5c106f"
    assert [(latest.source, latest.evidence) for latest in list_open_incidents(harness.path)] == [
        ("tor/süd", {"scope": "group"}),
        ("gate-1", {}),
    ]
    assert harness.route(20, alert("delivered")) == [
        "opened black tor/süd",
        "opened black roof",
        "resolved black roof",
        "opened site_dark north",
    ]
    assert harness.notifications[0] == alert("tor/süd", summary="größer", evidence={"scope": "group", "image": "QUJD"})
    assert harness.route(30, *make_losses("north-1", "north-2", state="resolved")) == ["resolved site_dark north"]
    assert harness.notifications[-1].incident == harness.notifications[-2].incident
    assert harness.route(101) == ["opened black gate-1"]


def test_a_file_that_an_older_forwarder_has_open_is_not_migrated(harness, tmp_path):
    shutil.copy(FORMAT_1_FILE, harness.path)
    with lock_queue_file(harness.path, ""), pytest.raises(InputError, match="older release"):
        prepare_queue_file(Settings(data_dir=tmp_path), "webhook")
    assert get_queue_status(prepare_queue_file(Settings(data_dir=tmp_path), "webhook")).queued_count == 4


def test_statuses_are_read_without_creating_or_changing_a_file(harness, tmp_path):
    harness.route(1, alert("gate-1"))
    for name in ("framewatch.old", "framewatch.console", "framewatch.staging.webhook", "other.webhook"):
        shutil.copy(FORMAT_1_FILE, tmp_path / f"{name}.sqlite")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    statuses = get_queue_statuses(Settings(data_dir=tmp_path))
    assert {name: status[:3] for name, status in statuses.items()} == {"old": (4, 0, 1), "webhook": (0, 0, 1)}
    assert get_queue_statuses(Settings(data_dir=tmp_path / "missing")) == {}
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_newer_file_is_refused(harness):
    with closing(sqlite3.connect(harness.path)) as database:
        database.execute(f"PRAGMA user_version = {QUEUE_FORMAT + 1}")
    with pytest.raises(InputError, match="newer Framewatch"):
        harness.route(0)
