"""The camera monitor's `signal_loss` timeout and alert."""

import time

import pytest
from support import jpegs, street

from framewatch.models.camera import CameraMonitor, CameraState
from framewatch.models.camera.monitor import MAX_FRAME_TIMEOUT_SECONDS
from framewatch.models.monitor import Frame


def get_alerts(outcomes):
    return [alert for outcome in outcomes for alert in outcome.alerts]


def test_a_camera_that_never_sent_a_frame_raises_signal_loss_and_recovers(predictor):
    monitor = CameraMonitor(predictor)
    state = CameraState()
    assert monitor.patience(state) is None
    started_at = time.time()
    (opened,) = get_alerts(monitor.on_silence("gate", state))
    assert (opened.state, opened.kind, opened.seq) == ("opened", "signal_loss", None)
    assert started_at - 0.001 <= opened.time.timestamp() <= time.time() + 0.001
    assert get_alerts(monitor.on_silence("gate", state)) == []
    frames = [Frame("gate", image, seq, seq / 10) for seq, image in enumerate(jpegs(street()[:12]))]
    (resolved,) = get_alerts(monitor.process(frames, [state] * len(frames)))
    assert (resolved.incident, resolved.reason) == (opened.incident, "recovered")


def test_incidents_of_cameras_without_state_have_distinct_ids(predictor):
    monitor = CameraMonitor(predictor)
    alerts = [get_alerts(monitor.on_silence(camera, CameraState()))[0] for camera in ("gate", "gate", "apron")]
    assert len({alert.incident for alert in alerts}) == 3


def test_the_frame_timeout_is_known_during_signal_loss(predictor):
    monitor = CameraMonitor(predictor)
    state = CameraState()
    frames = [Frame("gate", image, seq, seq * 60) for seq, image in enumerate(jpegs(street()[:3]))]
    monitor.process(frames, [state] * len(frames))
    monitor.on_silence("gate", state)
    assert monitor.patience(state) is None
    assert monitor.get_frame_timeout(state) == 180


def process_times(monitor, state, times, first_seq=0):
    """Process one frame for each (captured_at, received_at) in `times`."""
    frames = [
        Frame("gate", street()[seq], seq, captured_at, received_at=received_at)
        for seq, (captured_at, received_at) in enumerate(times, first_seq)
    ]
    return get_alerts(monitor.process(frames, [state] * len(frames)))


NOW = 1.8e9
HOUR = 3600
YEAR = 365 * 86_400


@pytest.mark.parametrize(
    ("times", "expected_timeout"),
    [
        pytest.param([(seq * YEAR, NOW + seq) for seq in range(9)], 10, id="a year apart"),
        pytest.param([(seq * YEAR, None) for seq in range(9)], 10, id="a year apart without a receive time"),
        pytest.param([(seq * YEAR, seq * YEAR) for seq in range(9)], 10, id="both a year apart"),
        pytest.param([(5, NOW), (NOW + 1, NOW + 1)], 10, id="1970, then synchronized"),
        pytest.param([(5, 5), (NOW, NOW)], 10, id="both 1970, then synchronized"),
        pytest.param([(NOW + seq * HOUR, NOW + seq) for seq in range(9)], 10, id="racing"),
        pytest.param([(NOW, NOW), (NOW + 1, NOW + 1), (NOW + HOUR, NOW + HOUR)], 10, id="an outage"),
        pytest.param([(NOW + seq * HOUR,) * 2 for seq in range(2)], 3 * HOUR, id="hourly"),
        pytest.param([(0, NOW + seq * HOUR) for seq in range(9)], 3 * HOUR, id="hourly and stuck"),
        pytest.param(
            [(NOW + seq * HOUR, NOW + max(seq, 7) * HOUR) for seq in range(9)], 3 * HOUR, id="hourly after a backlog"
        ),
        pytest.param([(NOW + seq * 24 * HOUR,) * 2 for seq in range(9)], MAX_FRAME_TIMEOUT_SECONDS, id="daily"),
    ],
)
def test_the_timeout_follows_arrivals_and_is_capped(predictor, times, expected_timeout):
    monitor = CameraMonitor(predictor)
    state = CameraState()
    process_times(monitor, state, times)
    assert monitor.patience(state) == expected_timeout


def test_the_setting_can_exceed_the_cap(predictor):
    assert CameraMonitor(predictor, signal_loss_seconds=100_000).get_frame_timeout(CameraState()) == 100_000


def test_signal_loss_is_dated_by_the_receive_time(predictor):
    monitor = CameraMonitor(predictor)
    state = CameraState()
    process_times(monitor, state, [(seq, NOW + seq) for seq in range(3)])
    (opened,) = get_alerts(monitor.on_silence("gate", state))
    (resolved,) = process_times(monitor, state, [(seq, NOW + seq) for seq in range(60, 63)], first_seq=3)
    assert opened.time.timestamp() == NOW + 2 + 10
    assert resolved.time.timestamp() == NOW + 62


def test_returning_signal_loss_is_one_incident(predictor):
    monitor = CameraMonitor(predictor)
    state = CameraState()
    alerts = []
    for outage_index in range(8):
        times = [(NOW + 60 * outage_index + second,) * 2 for second in range(5)]
        alerts += process_times(monitor, state, times, first_seq=5 * outage_index)
        assert monitor.patience(state) == 10
        alerts += get_alerts(monitor.on_silence("gate", state))
    assert [alert.state for alert in alerts] == ["opened", "resolved", "opened"]
    assert len({alert.incident for alert in alerts}) == 1
    assert state.incidents.occurrences == 8
