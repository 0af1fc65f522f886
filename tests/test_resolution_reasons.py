"""Camera and drift incidents end with their true reason, and a returning fault is one incident."""

import cv2
import numpy as np
import pytest
from support import embeddings, features, jpegs, street

from framewatch.models.camera import CameraMonitor, CameraState
from framewatch.models.drift import Baseline, FeatureSet
from framewatch.models.drift.extractors import Recipe
from framewatch.models.drift.group_clock import MAX_LAG_SAMPLES, GroupClock
from framewatch.models.drift.learning import SETTLED_SECONDS
from framewatch.models.drift.monitor import DriftMonitor, DriftState, Watch
from framewatch.models.images import resize
from framewatch.models.monitor import Frame

BLACK = np.zeros((180, 320, 3), np.uint8)


def get_alerts(outcomes):
    return [alert for outcome in outcomes for alert in outcome.alerts]


def assert_resolved(alerts, kind, reason):
    assert [(alert.state, alert.kind, alert.reason) for alert in alerts] == [
        ("opened", kind, None),
        ("resolved", kind, reason),
    ]
    assert ("back to normal" in alerts[-1].summary) == (reason == "recovered")


class Camera:
    """One camera at 10 fps, with the alerts that it has raised."""

    def __init__(self, predictor):
        self.monitor = CameraMonitor(predictor)
        self.state = CameraState()
        self.alerts = []

    def send_images(self, images):
        first_seq = self.state.clock.seq + 1
        frames = [Frame("bus", image, seq, seq / 10) for seq, image in enumerate(jpegs(images, first_seq), first_seq)]
        self.alerts += get_alerts(self.monitor.process(frames, [self.state] * len(frames)))

    def lose_signal(self):
        self.alerts += get_alerts(self.monitor.on_silence("bus", self.state))


@pytest.fixture
def camera(predictor):
    return Camera(predictor)


def test_a_view_that_returns_is_recovered(camera):
    camera.send_images([*street(speed=0)[:30], *street(seed=53)[:5], *street(speed=0)[35:50]])
    assert_resolved(camera.alerts, "scene_change", "recovered")


def test_a_swapped_feed_that_is_relearnt_is_adopted_and_the_next_fault_is_not(camera):
    swapped = [street(seed=53)[0][::-1]] * 55
    camera.send_images([*street()[:30], *swapped[:40]])
    assert_resolved(camera.alerts, "scene_change", "adopted")
    camera.send_images([BLACK, *swapped[41:55]])
    assert_resolved(camera.alerts[2:], "black", "recovered")


def test_a_still_replay_that_times_out_is_adopted(camera):
    empty = street()[0]
    intruder = [cv2.rectangle(empty.copy(), (x - 90, 40), (x, 150), (20, 30, 90), -1) for x in range(0, 200, 4)]
    camera.send_images([empty] * 40 + intruder + [empty] * 65)
    assert_resolved(camera.alerts, "replay", "adopted")


def test_blur_that_is_learnt_at_another_resolution_is_adopted(camera):
    blurred = [cv2.GaussianBlur(image, (0, 0), 1.5) for image in street(speed=0)[30:50]]
    camera.send_images([*street(speed=0)[:30], *blurred[:5], *(resize(image, (352, 198)) for image in blurred[5:])])
    assert_resolved(camera.alerts, "blurred", "adopted")


def test_a_view_that_an_operator_accepts_is_accepted(camera):
    swapped = street(seed=53, speed=0)
    camera.send_images([*street(speed=0)[:30], *swapped[:5]])
    camera.state.relearn()
    camera.send_images(swapped[5:20])
    assert_resolved(camera.alerts, "scene_change", "accepted")


def test_a_fault_that_outlasts_an_accept_is_recovered(camera):
    camera.send_images([*street()[:10], BLACK])
    camera.state.relearn()
    camera.send_images([BLACK, *street()[12:25]])
    assert_resolved(camera.alerts, "black", "recovered")


def test_signal_loss_is_recovered_despite_an_accept(camera):
    camera.send_images(street()[:10])
    camera.lose_signal()
    camera.state.relearn()
    camera.send_images(street()[10:25])
    assert_resolved(camera.alerts, "signal_loss", "recovered")


def test_the_kind_is_black_again_after_signal_loss(camera):
    for _ in range(2):
        camera.send_images([BLACK] * 3)
        assert camera.state.open_kinds() == ["black"]
        camera.lose_signal()
    assert [alert.kind for alert in camera.alerts] == ["black", "signal_loss"] * 2
    assert len({alert.id for alert in camera.alerts}) == 4


def test_one_black_frame_every_3_seconds_is_one_incident(camera):
    camera.send_images([BLACK if index % 30 == 15 else image for index, image in enumerate(street())])
    assert [(alert.state, alert.occurrences) for alert in camera.alerts] == [
        ("opened", 1),
        ("resolved", 1),
        ("opened", 2),
    ]
    assert len({alert.incident for alert in camera.alerts}) == 1
    assert camera.state.incidents.occurrences == 4


def make_baseline(name, shift=0.0, **feature_set_fields):
    baseline = Baseline(FeatureSet(features(400, shift=shift), **feature_set_fields))
    baseline.name = name
    return baseline


def process_drift(state, baseline, arrivals, every_seconds=1):
    monitor = DriftMonitor(lambda *_: Watch(baseline), every_seconds=every_seconds)
    return get_alerts(monitor.process(arrivals, [state] * len(arrivals)))


NORMAL_ROWS = features(200, seed=1)
SHIFTED_ROWS = features(200, shift=1, seed=2)


def test_drift_that_passes_is_recovered():
    alerts = process_drift(DriftState(), None, embeddings([*NORMAL_ROWS, *SHIFTED_ROWS, *NORMAL_ROWS]))
    assert_resolved(alerts, "drift", "recovered")


def test_drift_that_is_learnt_is_adopted():
    rows = [*NORMAL_ROWS, *features(300, shift=1)]
    assert_resolved(process_drift(DriftState(), None, embeddings(rows), every_seconds=10), "drift", "adopted")


def test_drift_that_an_operator_accepts_is_accepted():
    state = DriftState()
    alerts = process_drift(state, None, embeddings([*NORMAL_ROWS, *SHIFTED_ROWS]))
    state.relearn()
    alerts += process_drift(state, None, embeddings(SHIFTED_ROWS))
    assert_resolved(alerts, "drift", "accepted")


@pytest.mark.parametrize("batch_size", [None, 200], ids=["camera", "dataset"])
def test_drift_that_ends_with_a_new_baseline_is_adopted(batch_size):
    state = DriftState()
    alerts = process_drift(state, make_baseline("old"), embeddings(SHIFTED_ROWS, batch_size, "first"))
    alerts += process_drift(state, make_baseline("new", shift=1), embeddings(SHIFTED_ROWS, batch_size, "second"))
    assert_resolved(alerts, "drift", "adopted")
    assert "baseline or extractor was replaced" in alerts[-1].summary


def test_drift_that_outlasts_a_new_baseline_is_recovered():
    state = DriftState()
    alerts = process_drift(state, make_baseline("old"), embeddings(SHIFTED_ROWS))
    alerts += process_drift(state, make_baseline("new"), embeddings([*SHIFTED_ROWS, *NORMAL_ROWS]))
    assert_resolved(alerts, "drift", "recovered")


def test_drift_that_ends_with_a_new_extractor_is_adopted():
    state = DriftState()
    alerts = process_drift(state, None, embeddings([*NORMAL_ROWS, *SHIFTED_ROWS]))
    alerts += process_drift(state, None, embeddings(SHIFTED_ROWS, recipe=Recipe("new")))
    assert_resolved(alerts, "drift", "adopted")


def test_returning_drift_is_one_incident_with_a_count():
    rows = [*SHIFTED_ROWS[:40], *NORMAL_ROWS[:100]] * 4 + [*NORMAL_ROWS] * 2
    alerts = process_drift(DriftState(), make_baseline("baseline"), embeddings(rows))
    assert [(alert.state, alert.occurrences) for alert in alerts] == [
        ("opened", 1),
        ("resolved", 1),
        ("opened", 2),
        ("resolved", 4),
    ]
    assert len({alert.incident for alert in alerts}) == 1


@pytest.mark.parametrize("camera_count", [1, 20])
def test_a_group_adopts_drift_after_the_same_time_for_any_camera_count(camera_count):
    every_seconds = 60
    arrivals = embeddings([*NORMAL_ROWS, *features(40 * camera_count + 100, shift=1)], group="site")
    for index, embedding in enumerate(arrivals):
        embedding.source = f"camera-{index % camera_count}"
        embedding.captured_at = index // camera_count * every_seconds
    alerts = process_drift(DriftState(), None, arrivals, every_seconds)
    elapsed_seconds = alerts[-1].time.timestamp() - arrivals[200].captured_at
    # One window passes until the last new reference is stored, one until the resolution, and scores are 8 apart.
    max_delay_seconds = (2 * 32 + 8) * every_seconds / camera_count + 2 * every_seconds
    assert SETTLED_SECONDS <= elapsed_seconds <= SETTLED_SECONDS + max_delay_seconds
    assert_resolved(alerts, "drift", "adopted")


def test_a_group_clock_counts_a_backlog_once_and_outlives_its_cameras():
    clock = GroupClock()
    for camera in "a" * 500 + "b" * 500 + "c" * 500:
        clock.advance(camera)
    assert clock.sample_count == 500
    for _ in range(3 * MAX_LAG_SAMPLES):
        clock.advance("d")
    assert clock.sample_count == 3 * MAX_LAG_SAMPLES
    assert list(clock.camera_counts) == ["d"]
    for _ in range(MAX_LAG_SAMPLES + 10):
        clock.advance("e")
    assert clock.sample_count == 3 * MAX_LAG_SAMPLES + 10
