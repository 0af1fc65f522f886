"""Zones and spots across resolutions, resolution reasons, and timeouts under false clocks."""

from functools import cache
from pathlib import Path

import msgspec
import numpy as np
import pytest
from support import framewatch, json_lines

from framewatch.models.fod import DebrisMonitor, DebrisState, Detector, Zone
from framewatch.models.fod.clock import SampleTimer
from framewatch.models.images import encode_jpeg, resize
from framewatch.models.incidents import Moment
from framewatch.models.monitor import Frame
from framewatch.streams.state import PartitionStates
from framewatch.training.simulator.pavement import drop_screwdriver, pavement

START_TIME = 1.8e9
SMALL_WH = (480, 270)
LARGE_WH = (720, 405)
LEFT_CENTER = (110, 80)
RIGHT_CENTER = (300, 170)
BOTH_CENTERS = (LEFT_CENTER, RIGHT_CENTER)


def make_rectangle(left, top, right, bottom):
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


SMALL_POLYGON = make_rectangle(240, 120, 380, 220)
"""Contains RIGHT_CENTER at SMALL_WH, and no object at LARGE_WH unless it is scaled."""
UHD_POLYGON = make_rectangle(1920, 960, 3840, 2160)


@cache
def render_image(centers=(), size_wh=SMALL_WH):
    """Return pavement with a screwdriver at each of `centers`, which are in SMALL_WH pixels."""
    pixels = pavement(np.random.default_rng(7), SMALL_WH)
    for center in centers:
        drop_screwdriver(pixels, center, 70, 0.6)
    return resize(pixels, size_wh)


@pytest.fixture(scope="module")
def detector():
    return Detector()


class MonitorHarness:
    """One camera's monitor and state. Every image is a sample."""

    def __init__(self, detector, zone=None):
        self.detector = detector
        self.zone = zone or Zone()
        self.spots = {}
        self.spot_sizes = {}
        self.state = DebrisState()
        self.seq = 0

    def process(self, image, count):
        options = {"get_spot_sizes": lambda _: self.spot_sizes} if self.spot_sizes else {}
        monitor = DebrisMonitor(self.detector, 0.5, lambda _: self.zone, lambda _: self.spots, **options)
        frames = [Frame("runway", image, seq, START_TIME + seq / 2) for seq in range(self.seq, self.seq + count)]
        self.seq += count
        return [alert for outcome in monitor.process(frames, [self.state] * count) for alert in outcome.alerts]

    def restart(self):
        states = PartitionStates(DebrisState, {})
        entry = states.entry(b"runway")
        entry.state = self.state
        entry.unsaved = True
        self.state = PartitionStates(DebrisState, dict(states.take_changes())).entry(b"runway").state


def get_center(alert):
    return alert.evidence["detections"][0].xyxy.reshape(2, 2).mean(0)


def get_transitions(alerts):
    return [(alert.kind, alert.state) for alert in alerts]


def test_zone_and_ground_points_are_scaled_from_zone_resolution(detector):
    ground_points = [(0, 0, 0, 0), (3840, 0, 48, 0), (3840, 2160, 48, 27), (0, 2160, 0, 27)]
    harness = MonitorHarness(detector, Zone([UHD_POLYGON], (), ground_points, (3840, 2160)))
    (alert,) = harness.process(render_image(BOTH_CENTERS), 3)
    assert get_center(alert) == pytest.approx(RIGHT_CENTER, abs=6)
    assert alert.evidence["detections"][0].metres[:2] == pytest.approx((30, 17), abs=0.6)
    assert alert.evidence["image_size"] == SMALL_WH


@pytest.mark.parametrize(
    ("zone", "expected_center"),
    [(Zone(include=[SMALL_POLYGON]), RIGHT_CENTER), (Zone(exclude=[SMALL_POLYGON]), LEFT_CENTER)],
)
def test_zone_is_scaled_from_its_first_valid_resolution_after_a_restart(detector, zone, expected_center):
    harness = MonitorHarness(detector, zone)
    harness.process(render_image(), 1)
    harness.restart()
    harness.process(render_image((), (640, 360)), 1)
    harness.restart()
    (alert,) = harness.process(render_image(BOTH_CENTERS, LARGE_WH), 3)
    assert get_center(alert) / 1.5 == pytest.approx(expected_center, abs=6)


def test_state_format_3_gives_the_zone_its_stored_frame_size(detector):
    harness = MonitorHarness(detector, Zone([SMALL_POLYGON]))
    harness.state = msgspec.convert({"source_wh": SMALL_WH}, DebrisState)
    (alert,) = harness.process(render_image(BOTH_CENTERS, LARGE_WH), 3)
    assert get_center(alert) / 1.5 == pytest.approx(RIGHT_CENTER, abs=6)


def test_edited_zone_is_measured_on_the_current_frame(detector):
    harness = MonitorHarness(detector, Zone([SMALL_POLYGON]))
    harness.process(render_image(), 1)
    harness.zone = Zone([make_rectangle(360, 180, 570, 330)])
    (alert,) = harness.process(render_image(BOTH_CENTERS, LARGE_WH), 3)
    assert get_center(alert) / 1.5 == pytest.approx(RIGHT_CENTER, abs=6)


def test_invalid_zone_is_one_incident_and_the_whole_frame_is_searched(detector):
    harness = MonitorHarness(detector, Zone([UHD_POLYGON]))
    invalid, *debris = harness.process(render_image(BOTH_CENTERS), 4)
    assert get_transitions([invalid, *debris]) == [("invalid_zone", "opened")] + [("debris", "opened")] * 2
    assert "extends to 3840x2160 but the frame is 480x270; set zone_resolution" in invalid.summary
    harness.restart()
    assert harness.process(render_image(BOTH_CENTERS), 2) == []
    assert harness.state.open_kinds() == ["invalid_zone", "debris", "debris"]

    harness.zone = Zone([UHD_POLYGON], resolution=(3840, 2160))
    valid, excluded = harness.process(render_image(BOTH_CENTERS), 2)
    assert valid.incident == invalid.incident
    assert valid.reason == "recovered"
    assert excluded.incident == min(debris, key=lambda alert: get_center(alert)[0]).incident
    assert excluded.evidence["reason"] == "outside_zone"
    assert harness.state.open_kinds() == ["debris"]


def test_invalid_zone_resolves_when_the_frame_size_fits(detector):
    harness = MonitorHarness(detector, Zone([make_rectangle(0, 0, *LARGE_WH)]))
    assert get_transitions(harness.process(render_image(), 1)) == [("invalid_zone", "opened")]
    assert get_transitions(harness.process(render_image((), LARGE_WH), 1)) == [("invalid_zone", "resolved")]
    assert harness.process(render_image(), 1) == []


def test_incidents_that_open_on_one_frame_have_different_ids(detector):
    harness = MonitorHarness(detector)
    harness.process(render_image((RIGHT_CENTER,)), 2)
    harness.zone = Zone([UHD_POLYGON])
    invalid, debris = harness.process(render_image((RIGHT_CENTER,)), 1)
    assert invalid.incident != debris.incident


@pytest.mark.parametrize(
    ("options", "expected_error"),
    [
        ({"include": [make_rectangle(0, 0, 1920, 1080)]}, "extends to 1920x1080"),
        ({"exclude": [make_rectangle(600, 100, 700, 200)]}, "extends to 700x200"),
        ({"ground_points": [(0, 0, 0, 0), (960, 0, 9, 0), (960, 540, 9, 5), (0, 540, 0, 5)]}, "extends to 960x540"),
        ({"include": [make_rectangle(0, 0, 1, 1)]}, "leaves nothing"),
        ({"include": [[(0, 0), (100, 100), (200, 200)]]}, "leaves nothing"),
        ({"include": [make_rectangle(-90, -90, -5, -5)]}, "leaves nothing"),
        ({"include": [UHD_POLYGON], "resolution": (1280, 720)}, "leaves nothing"),
        ({"include": [SMALL_POLYGON], "exclude": [make_rectangle(200, 100, 400, 250)]}, "leaves nothing"),
        ({"exclude": [make_rectangle(0, 0, 300, 270), make_rectangle(200, 0, 480, 270)]}, "leaves nothing"),
    ],
)
def test_invalid_zone_falls_back_to_the_whole_frame(options, expected_error):
    fitted = Zone(**options).fit_to_frame(SMALL_WH)
    assert expected_error in fitted.error
    assert fitted.zone.holds(np.array([[10, 10, 20, 20], [290, 160, 310, 180]])).all()


@pytest.mark.parametrize(
    "options",
    [
        {"include": [make_rectangle(-20, -20, 500, 290)]},
        {"include": [make_rectangle(0, 100, 480, 104)]},
        {"include": [make_rectangle(0, 100, 1e8, 1e8)], "resolution": SMALL_WH},
    ],
)
def test_overshooting_or_narrow_zone_is_valid(options):
    assert Zone(**options).fit_to_frame(SMALL_WH).error is None


@pytest.mark.parametrize("seed", range(10))
def test_scaling_preserves_containment_and_ground_coordinates(seed):
    rng = np.random.default_rng(seed)
    ground_points = [(400, 300, 0, 60), (600, 300, 30, 60), (950, 900, 30, 0), (50, 900, 0, 0)]
    zone = Zone([rng.uniform(0, 1000, (6, 2))], [rng.uniform(300, 700, (3, 2))], ground_points, (1000, 1000))
    frame_wh = tuple(rng.integers(200, 3000, 2).tolist())
    scaled_zone = zone.fit_to_frame(frame_wh).zone
    boxes = np.tile(rng.uniform(300, 990, (200, 2)), 2) + np.array([0, 0, 10, 10])
    scaled_boxes = boxes * np.tile(frame_wh, 2) / 1000
    assert scaled_zone.holds(scaled_boxes).tolist() == zone.holds(boxes).tolist()
    assert scaled_zone.metres(scaled_boxes[0]) == pytest.approx(zone.metres(boxes[0]), abs=0.002)


def test_detect_command_scales_a_zone_or_rejects_it():
    Path("a.jpg").write_bytes(encode_jpeg(render_image(BOTH_CENTERS)))
    Path("framewatch.toml").write_text(
        f'[cameras."rwy-*"]\ninclude = [{[list(point) for point in UHD_POLYGON]}]\n'
        "[cameras.rwy-2]\nzone_resolution = [3840, 2160]\n"
    )
    rejected = framewatch("fod", "detect", "a.jpg", "--camera", "rwy-1", status=2)
    assert "a.jpg: the zone extends to 3840x2160 but the frame is 480x270" in rejected.stderr
    (result,) = json_lines(framewatch("fod", "detect", "a.jpg", "--camera", "rwy-2", "--json"))
    assert [detection["box"][0] for detection in result["detections"]] == [pytest.approx(267, abs=10)]


@pytest.mark.parametrize("has_size", [True, False])
def test_spot_is_scaled_to_a_new_resolution(detector, has_size):
    harness = MonitorHarness(detector)
    (opened,) = harness.process(render_image((RIGHT_CENTER,)), 3)
    if has_size:
        # The operator answers only after the resolution has changed.
        harness.process(render_image((RIGHT_CENTER,), LARGE_WH), 1)
        harness.spot_sizes[opened.incident] = opened.evidence["image_size"]
    harness.spots[opened.incident] = tuple(opened.evidence["detections"][0].xyxy.tolist())
    (resolved,) = harness.process(render_image((RIGHT_CENTER,), LARGE_WH), 4)
    assert resolved.evidence["reason"] == "not_debris"
    harness.restart()
    (other,) = harness.process(render_image(BOTH_CENTERS, LARGE_WH), 4)
    assert get_center(other) / 1.5 == pytest.approx(LEFT_CENTER, abs=6)


def test_spot_with_a_size_of_zero_counts_as_measured_on_the_current_frame(detector):
    harness = MonitorHarness(detector)
    harness.spots["incident"] = (265, 145, 335, 195)
    harness.spot_sizes["incident"] = (0, 0)
    (alert,) = harness.process(render_image(BOTH_CENTERS), 3)
    assert get_center(alert) == pytest.approx(LEFT_CENTER, abs=6)


def test_removed_object_is_recovered(detector):
    harness = MonitorHarness(detector)
    harness.process(render_image((RIGHT_CENTER,)), 3)
    (resolved,) = harness.process(render_image(), 5)
    assert resolved.reason == "recovered"
    assert resolved.summary == "removed"


def test_incident_past_the_limit_is_expired(detector, monkeypatch):
    monkeypatch.setattr("framewatch.models.fod.monitor.MAX_INCIDENTS", 1)
    *_, dropped = MonitorHarness(detector).process(render_image(BOTH_CENTERS), 3)
    assert dropped.reason == "expired"


@pytest.mark.parametrize("decision", ["not_debris", "accepted"])
@pytest.mark.parametrize("is_state_format_1", [False, True])
def test_operator_decision_ends_the_incident_on_an_unchanged_image(detector, decision, is_state_format_1):
    harness = MonitorHarness(detector)
    if is_state_format_1:
        image = render_image()
        moment = Moment("fod", "runway", "", 0, START_TIME)
        opened = harness.state.incidents.observe("debris", moment, open_after=1, resolve_after=1)
        harness.process(image, 1)
    else:
        image = render_image((RIGHT_CENTER,))
        (opened,) = harness.process(image, 10)
    if decision == "accepted":
        harness.state.relearn()
    else:
        harness.spots[opened.incident] = (265, 145, 335, 195)
    (resolved,) = harness.process(image, 1)
    assert resolved.incident == opened.incident
    assert resolved.reason == "accepted"
    assert resolved.evidence == {"reason": decision}


CAPTURE_CLOCKS = {
    "correct": lambda seq: START_TIME + seq / 2,
    "stuck": lambda seq: START_TIME,
    "creeping": lambda seq: START_TIME + seq / 1000,
    "backward": lambda seq: START_TIME - seq / 2,
    "one_year_per_frame": lambda seq: START_TIME + seq * 365 * 86_400,
    "alternating_with_1970": lambda seq: seq % 2 * START_TIME,
    "set_after_1970": lambda seq: seq / 2 + (START_TIME if seq > 20 else 0),
}


@pytest.mark.parametrize("clock_name", CAPTURE_CLOCKS)
def test_lost_timeout_is_independent_of_the_capture_clock(detector, monkeypatch, clock_name):
    monkeypatch.setattr("framewatch.models.fod.tracks.LOST_SECONDS", 12)
    first_hidden_seq = 16
    images = [render_image((RIGHT_CENTER,))] * first_hidden_seq + [render_image()[::-1, ::-1]] * 30
    frames = [
        Frame("runway", image, seq, CAPTURE_CLOCKS[clock_name](seq), received_at=START_TIME + seq / 2)
        for seq, image in enumerate(images)
    ]
    outcomes = DebrisMonitor(detector).process(frames, [DebrisState()] * len(frames))
    _, resolved = [alert for outcome in outcomes for alert in outcome.alerts]
    assert resolved.reason == "expired"
    assert resolved.evidence["reason"] == "lost"
    assert resolved.seq == first_hidden_seq + 23


@pytest.mark.parametrize(
    ("every_seconds", "capture_step", "receive_step", "expected_step"),
    [(0.5, 3, 0.01, 3), (0.5, 3600, 3600, 10), (60, 60, 60, 60), (0.5, 0, 4, 4), (0.5, 0, 0, 0.5), (0.5, -5, -5, 0.5)],
)
def test_sample_step_is_the_same_after_a_restart(every_seconds, capture_step, receive_step, expected_step):
    timer = SampleTimer()
    timer.advance(Frame("runway", b"", 0, START_TIME, received_at=START_TIME), every_seconds)
    restored = msgspec.msgpack.decode(msgspec.msgpack.encode(timer), type=SampleTimer)
    frame = Frame("runway", b"", 1, START_TIME + capture_step, received_at=START_TIME + receive_step)
    assert restored.advance(frame, every_seconds) == expected_step
