"""Coverage reports and incidents from heartbeats, on a simulated clock."""

import numpy as np
import pytest
from kafka import TopicPartition
from support import alert, jpegs, street

from framewatch.models.runtime import Compute
from framewatch.streams.control import Controls
from framewatch.streams.coverage.heartbeats import HeartbeatBuilder
from framewatch.streams.coverage.incidents import CoverageIncidents, OrphanFinder
from framewatch.streams.coverage.lag import LagMeter
from framewatch.streams.coverage.messages import CameraCheck, Heartbeat, PartitionStatus
from framewatch.streams.coverage.report import CoverageTracker
from framewatch.streams.idle_timers import IdleTimers
from framewatch.streams.monitors import camera_stages
from framewatch.streams.settings import Settings
from framewatch.streams.state import PartitionStates
from framewatch.streams.wire import Incoming

FRAMES = "framewatch.frames"
PARTITION = TopicPartition(FRAMES, 0)


def make_heartbeat(monitor, lag_seconds=0, partitions=(0, 1), open_incidents=(), **cameras):
    statuses = [PartitionStatus(FRAMES, partition, lag_seconds) for partition in partitions]
    statuses[0].cameras = cameras
    statuses[0].open_incidents = list(open_incidents)
    return Heartbeat(monitor, {FRAMES: 2}, statuses)


def make_check(age_seconds=0, **fields):
    return CameraCheck(age_seconds, **{"interval_seconds": 10, "required_monitors": ("camera", "fod")} | fields)


class Simulation:
    def __init__(self, **settings):
        self.settings = Settings(**settings)
        self.now = 0
        self.tracker = CoverageTracker(self.settings, self.now)
        self.incidents = CoverageIncidents(self.settings)
        self.alerts = []

    def run(self, seconds, *heartbeats):
        """Repeat `heartbeats` every 5 s, and return the last report."""
        for _ in range(seconds):
            if self.now % 5 == 0:
                for heartbeat in heartbeats:
                    self.tracker.apply(heartbeat, self.now)
            self.now += 1
            report = self.tracker.build_report(self.now)
            self.alerts += self.incidents.evaluate(report, self.now)
        return report

    def get_sequence(self):
        return [(alert.source, alert.kind, alert.reason or alert.state) for alert in self.alerts]


CAMERA = make_heartbeat("camera", runway=make_check())
FOD = make_heartbeat("fod", runway=make_check())


def test_a_camera_is_checked_only_while_every_required_monitor_checks_it():
    simulation = Simulation(cameras={"unplugged": {"source": "rtsp://127.0.0.1:9/x"}, "gate-*": {"fps": 1}})
    report = simulation.run(1)
    assert list(report.cameras) == ["unplugged"]
    assert report.get_problem() == "waiting for the camera monitor"
    assert simulation.run(9, CAMERA).list_checked_cameras() == []
    report = simulation.run(10, CAMERA, FOD)
    assert report.list_checked_cameras() == ["runway"]
    assert report.get_problem() is None
    assert report.with_broker_down(20).list_checked_cameras() == []
    report = simulation.run(15, CAMERA)
    assert report.cameras["runway"]["camera"] is None
    assert "the fod monitor is down" in report.cameras["runway"]["fod"].summary


def test_a_monitor_that_is_down_is_one_incident_within_the_lag_limit():
    simulation = Simulation()
    simulation.run(20, CAMERA, FOD)
    simulation.run(35, CAMERA)
    simulation.run(20, CAMERA, FOD)
    assert simulation.alerts == []
    simulation.run(55, CAMERA)
    assert simulation.get_sequence() == [("fod", "monitor_down", "opened")]
    simulation.run(600, CAMERA)
    simulation.run(20, CAMERA, make_heartbeat("fod", 650, runway=make_check()))
    simulation.run(20, CAMERA, make_heartbeat("fod", 45, runway=make_check()))
    assert simulation.get_sequence()[1:] == [("fod", "monitor_behind", "updated")]
    simulation.run(5, CAMERA, FOD)
    assert simulation.get_sequence()[2:] == [("fod", "monitor_behind", "recovered")]
    assert len({alert.incident for alert in simulation.alerts}) == 1


def test_one_lost_partition_is_an_incident_and_unchecks_only_its_cameras():
    simulation = Simulation(coverage={"monitors": ["camera"]})
    first = make_heartbeat("camera", partitions=[0], bus=make_check())
    simulation.run(10, first, make_heartbeat("camera", partitions=[1], van=make_check()))
    report = simulation.run(50, first)
    assert report.list_checked_cameras() == ["bus"]
    assert "some of its partitions" in report.get_problem()
    assert simulation.get_sequence() == [("camera", "monitor_down", "opened")]


def test_lag_above_the_limit_is_an_incident_although_results_keep_coming():
    simulation = Simulation()
    simulation.run(5, CAMERA, make_heartbeat("fod", 1e9, runway=make_check()))
    simulation.run(60, CAMERA, make_heartbeat("fod", 59, runway=make_check()))
    assert simulation.alerts == []
    report = simulation.run(10, CAMERA, make_heartbeat("fod", 61, runway=make_check()))
    assert simulation.get_sequence() == [("fod", "monitor_behind", "opened")]
    assert report.list_checked_cameras() == []


def test_monitors_that_never_ran_are_expected_only_if_something_requires_them():
    plain = make_heartbeat("camera", bus=make_check(required_monitors=("camera", "drift")))
    assert list(Simulation().run(5, plain).monitors) == ["camera"]
    assert list(Simulation(drift={"baseline": "day"}).run(5, plain).monitors) == ["camera", "drift"]
    assert list(Simulation().run(5, CAMERA).monitors) == ["camera", "fod"]
    assert list(Simulation(coverage={"monitors": ["camera"]}).run(5, CAMERA, FOD).monitors) == ["camera"]


@pytest.mark.parametrize(
    ("camera_check", "fod_check", "is_checked", "incident"),
    [
        (make_check(), make_check(100, error="internal error"), False, "fod monitor: internal error"),
        (make_check(), None, False, "fod monitor: the fod workers skip its frames; check their settings"),
        (make_check(None, error="over the limit"), None, False, "camera monitor: over the limit"),
        (make_check(20, fault="signal_loss"), make_check(20), False, None),
        (make_check(100, fault="corrupt", error="cut short"), make_check(100, error="cut short"), False, None),
        (make_check(3000, interval_seconds=10_800), make_check(3000), True, None),
        (make_check(), make_check(200, interval_seconds=300), True, None),
    ],
    ids=["failing", "skipped", "rejected", "silent", "corrupt", "hourly", "sparse samples"],
)
def test_a_camera_whose_frames_yield_no_result_is_unmonitored(camera_check, fod_check, is_checked, incident):
    simulation = Simulation()
    fod = make_heartbeat("fod", runway=fod_check) if fod_check else make_heartbeat("fod")
    report = simulation.run(60, make_heartbeat("camera", runway=camera_check), fod)
    assert bool(report.list_checked_cameras()) is is_checked
    assert [alert.summary for alert in simulation.alerts] == ([f"not checked by the {incident}"] if incident else [])
    simulation.run(5, CAMERA, FOD)
    assert [alert.reason for alert in simulation.alerts] == ([None, "recovered"] if incident else [])


def test_an_unmonitored_camera_that_no_longer_needs_the_monitor_expires():
    simulation = Simulation()
    simulation.run(60, CAMERA, make_heartbeat("fod"))
    simulation.run(5, make_heartbeat("camera", runway=make_check(required_monitors=("camera",))), make_heartbeat("fod"))
    assert simulation.get_sequence() == [("runway", "unmonitored", "opened"), ("runway", "unmonitored", "expired")]


def test_an_incident_expires_only_when_its_running_monitor_does_not_hold_it():
    simulation = Simulation()
    finder = OrphanFinder(simulation.settings)
    candidates = [alert("held"), alert("wiped"), alert("runway", monitor="fod")]
    for candidate, number in zip(candidates, "123", strict=True):
        candidate.incident = number * 32
    heartbeat = make_heartbeat("camera", open_incidents=["1" * 32], runway=make_check())
    expired = [finder.expire(candidates, simulation.run(25, heartbeat), simulation.now) for _ in range(4)]
    assert expired[:3] == [[], [], []]
    assert [(alert.source, alert.state, alert.reason) for alert in expired[3]] == [("wiped", "resolved", "expired")]


@pytest.mark.parametrize("seed", range(5))
def test_lag_is_the_waiting_time_whatever_the_timestamps_say(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    arrival_times = np.sort(rng.uniform(1, 600, 300))
    meter = LagMeter()
    committed = 0
    for now in range(0, 700, 5):
        monkeypatch.setattr("framewatch.streams.coverage.lag.time.monotonic", lambda now=now: now)
        end = int(np.searchsorted(arrival_times, now))
        committed = min(end, committed + int(rng.integers(0, 5)))
        lags = meter.measure({PARTITION: (committed, end)}, lambda offsets: dict.fromkeys(offsets, 0))
        expected = now - arrival_times[committed] if committed < end else 0
        assert expected - 5 <= lags[PARTITION] <= expected


def test_a_backlog_from_before_the_start_is_dated_by_its_timestamps(monkeypatch):
    monkeypatch.setattr("framewatch.streams.coverage.lag.time.time", lambda: 1000)
    meter = LagMeter()
    lags = [
        meter.measure({PARTITION: (committed, 900)}, lambda offsets: offsets)[PARTITION] for committed in (0, 500, 900)
    ]
    assert lags == [1000, 500, 0]


def test_a_heartbeat_tells_checked_cameras_from_rejected_and_unreadable_ones():
    (stage,) = camera_stages(Settings(cameras={"unplugged": {"source": "x.mp4"}}), Compute("cpu", 1), Controls())
    stage.partitions[0] = PartitionStates(stage.state_type, {})
    IdleTimers(stage).add_expected_sources(partition_count=1)
    (image,) = jpegs(street()[:1])
    inputs = [(b"runway", image, {"pavement": b"true"}), (b"broken", b"x", {}), (b"rejected", image, {"seq": b"x"})]
    stage.process([Incoming(FRAMES, 0, offset, 1.8e9, *fields) for offset, fields in enumerate(inputs)])
    stage.partitions[0] = restored = PartitionStates(stage.state_type, dict(stage.partitions[0].take_changes()))
    IdleTimers(stage).add_expected_sources(partition_count=1)
    stage.process([Incoming(FRAMES, 0, 3, 1.8e9, *inputs[2])])
    (status,) = HeartbeatBuilder([stage]).build({FRAMES: 1}, {PARTITION: 0}).partitions
    assert {camera for camera, check in status.cameras.items() if check.age_seconds is not None} == {"runway"}
    assert {camera for camera, check in status.cameras.items() if check.error} == {"broken", "rejected"}
    assert status.cameras["runway"].required_monitors == ("camera", "fod", "drift")
    assert status.cameras["unplugged"].required_monitors == ("camera", "drift")
    assert status.open_incidents == [restored.entries[b"broken"].state.incidents.open_id]
