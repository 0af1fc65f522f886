"""False timestamps leave sampling, the camera rules and dataset batch timeouts working."""

import math

import msgspec
import numpy as np
import pytest
from support import embeddings, features, jpegs, street

from framewatch.models.camera import CameraMonitor, CameraState
from framewatch.models.clocks import FREQUENT_EVENT_COUNT
from framewatch.models.drift import Observer
from framewatch.models.drift.embedding import FrameEmbedder
from framewatch.models.drift.monitor import MAX_IDLE_TIMEOUTS, DriftMonitor, DriftState, Watch
from framewatch.models.monitor import Frame, SampledState, samples
from framewatch.models.runtime import Compute
from framewatch.streams.control import Controls
from framewatch.streams.monitors import drift_stages
from framewatch.streams.settings import Settings
from framewatch.streams.wire import Incoming, read_frame

NOW = 1.8e9
YEAR = 365 * 86_400
MAX_SAMPLES_PER_MINUTE = 61 + 2 * FREQUENT_EVENT_COUNT
"""Every frame of an alternating clock is a sample until its jumps count as frequent."""

# Each maps a frame's index and true time to the fields that the camera gets wrong.
FALSE_CLOCKS = {
    "constant": lambda index, seconds: {"captured_at": NOW},
    "crawling": lambda index, seconds: {"captured_at": NOW + seconds / 1000},
    "backward": lambda index, seconds: {"captured_at": NOW - seconds},
    "alternating": lambda index, seconds: {"captured_at": NOW + seconds + index % 2 * 3600},
    "a year apart": lambda index, seconds: {"captured_at": index * YEAR},
    "1970, then synchronized": lambda index, seconds: {"captured_at": seconds + (NOW if index > 3 else 0)},
    "a session per frame": lambda index, seconds: {"session": str(index)},
    "constant, a session per frame": lambda index, seconds: {"captured_at": NOW, "session": str(index)},
    "falling seq": lambda index, seconds: {"seq": 10_000 - index},
}


def make_frames(images, fps, clock=lambda index, seconds: {}):
    frames = []
    for index, image in enumerate(images):
        seconds = index / fps
        frame = Frame("bus", image, index, NOW + seconds, "s", received_at=NOW + seconds)
        frames.append(frame._replace(**clock(index, seconds)))
    return frames


def get_sampled_indices(frames, every_seconds=1, state=None):
    states = [state or SampledState()] * len(frames)
    return [index for index, _ in samples(frames, states, every_seconds, lambda image: image)]


@pytest.mark.parametrize("fps", [2, 10, 120])
@pytest.mark.parametrize("clock", FALSE_CLOCKS)
def test_a_false_clock_is_sampled_once_per_period(clock, fps):
    indices = get_sampled_indices(make_frames([b""] * 60 * fps, fps, FALSE_CLOCKS[clock]))
    assert 57 <= len(indices) <= MAX_SAMPLES_PER_MINUTE
    assert np.diff(indices).max() <= 2.5 * fps


@pytest.mark.parametrize("has_receive_time", [True, False])
@pytest.mark.parametrize("clock", FALSE_CLOCKS)
def test_frames_are_counted_when_the_receive_time_is_false_too(clock, has_receive_time):
    frames = make_frames([b""] * 600, 10, FALSE_CLOCKS[clock])
    frames = [frame._replace(received_at=frame.captured_at if has_receive_time else None) for frame in frames]
    indices = get_sampled_indices(frames)
    assert 54 <= len(indices) <= MAX_SAMPLES_PER_MINUTE
    assert np.diff(indices).max() <= 61


def test_a_racing_clock_is_sampled_on_every_frame():
    frames = make_frames([b""] * 50, 10, lambda index, seconds: {"captured_at": NOW + 1000 * seconds})
    assert get_sampled_indices(frames) == list(range(50))


@pytest.mark.parametrize("seed", range(30))
def test_true_capture_times_decide_the_samples_at_any_upload_speed(seed):
    rng = np.random.default_rng(seed)
    fps = rng.choice([1 / 3600, 1, 5, 30, 120, 240])
    speed = rng.choice([0.25, 1, 20, 1e6])
    intervals = rng.uniform(0.9, 1.1, 1000) / fps
    pauses = 30 * (rng.random(1000) < 0.005)
    capture_times = (NOW + np.cumsum(intervals)).tolist()
    receive_times = (NOW + np.cumsum(intervals / speed + pauses)).round(3).tolist()
    frames = [
        Frame("bus", b"", index, capture_times[index], str(index // 300), received_at=receive_times[index])
        for index in range(1000)
    ]
    periods = [(frame.session, math.floor(frame.captured_at / 0.5 + 1e-4)) for frame in frames]
    expected = [index for index in range(1000) if index == 0 or periods[index] != periods[index - 1]]
    assert get_sampled_indices(frames, 0.5) == expected


def test_timestamps_in_whole_seconds_are_trusted():
    frames = make_frames([b""] * 300, 30, lambda index, seconds: {"captured_at": NOW + index // 30})
    assert get_sampled_indices(frames) == list(range(0, 300, 30))


def test_a_clock_that_runs_again_is_trusted_again():
    frames = make_frames([b""] * 200, 10, lambda index, seconds: {"captured_at": NOW + max(seconds - 10.05, 0)})
    assert get_sampled_indices(frames)[-5:] == [151, 161, 171, 181, 191]


@pytest.mark.parametrize("clock", FALSE_CLOCKS)
def test_samples_do_not_depend_on_batches_or_restarts(clock):
    frames = make_frames([b""] * 300, 10, FALSE_CLOCKS[clock])
    state = SampledState()
    indices = []
    for start in range(0, len(frames), 7):
        indices += [start + index for index in get_sampled_indices(frames[start : start + 7], state=state)]
        state = msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=SampledState)
    assert indices == get_sampled_indices(frames)


@pytest.mark.parametrize(("timestamp", "expected"), [(NOW, NOW), (-0.001, None)])
def test_the_record_timestamp_is_the_receive_time(timestamp, expected):
    record = Incoming("frames", 0, 0, timestamp, b"bus", b"", {"captured_at": b"1970-01-01T00:00:05Z"})
    assert read_frame(record).received_at == expected


@pytest.fixture(scope="module")
def attacked_images():
    """A moving camera's feed with a replay at frame 50 and a swapped feed from frame 70."""
    return jpegs([*street()[:50], street()[40], *street()[51:70], *[street(seed=53)[0][::-1]] * 30])


@pytest.mark.parametrize("clock", FALSE_CLOCKS)
def test_camera_rules_and_timers_work_on_a_false_clock(predictor, attacked_images, clock):
    frames = make_frames(attacked_images, 10, FALSE_CLOCKS[clock])
    verdicts = [outcome.result for outcome in CameraMonitor(predictor).process(frames, [CameraState()] * len(frames))]
    flagged = {index: verdict.kind for index, verdict in enumerate(verdicts) if verdict.anomalous}
    assert flagged == {50: "replay"} | dict.fromkeys(range(70, 90), "scene_change")
    assert verdicts[50].replay_of.seconds_ago == 1


def test_seconds_ago_is_right_at_120_fps(predictor):
    frames = make_frames(jpegs([*street()[:70], street()[10]]), 120)
    outcomes = CameraMonitor(predictor).process(frames, [CameraState()] * len(frames))
    assert outcomes[-1].result.replay_of.seconds_ago == 0.5


def test_a_racing_clock_does_not_split_a_returning_fault(predictor):
    images = [image * 0 if index % 10 == 9 else image for index, image in enumerate(street()[:60])]
    frames = make_frames(images, 10, lambda index, seconds: {"captured_at": NOW + 3600 * index})
    outcomes = CameraMonitor(predictor).process(frames, [CameraState()] * len(frames))
    assert [alert.state for outcome in outcomes for alert in outcome.alerts] == ["opened", "resolved", "opened"]


def test_frames_with_equal_headers_have_distinct_deduplication_keys(extractor):
    frames = [Frame("bus", street()[index], 0, NOW, "s", (0, index), NOW + 5 * index) for index in range(2)]
    embedder = FrameEmbedder(Observer(extractor), every_seconds=1)

    def get_keys():
        outcomes = embedder.process(frames, [SampledState()] * len(frames))
        return [outcome.result.copies[0].get_deduplication_key() for outcome in outcomes]

    keys = get_keys()
    assert keys[0] != keys[1]
    assert get_keys() == keys


@pytest.mark.parametrize(
    ("incomplete_sent_at", "get_later_sent_at", "expected_timeouts"),
    [
        pytest.param(0, lambda index: 0, 1, id="constant"),
        pytest.param(YEAR, lambda index: 100 + index, 1, id="future"),
        pytest.param(0, lambda index: -index - 1, MAX_IDLE_TIMEOUTS, id="backward"),
        pytest.param(0, lambda index: index % 2 * 2 - 1, MAX_IDLE_TIMEOUTS, id="alternating"),
    ],
)
def test_an_incomplete_batch_times_out_on_a_false_clock(incomplete_sent_at, get_later_sent_at, expected_timeouts):
    incomplete = embeddings(features(5), 6, "incomplete")
    later = embeddings(features(300), 301, "later", start=5)
    for embedding in incomplete:
        embedding.captured_at = incomplete_sent_at
    for embedding in later:
        embedding.captured_at = get_later_sent_at(embedding.seq)
    monitor = DriftMonitor(lambda *_: Watch(None), batch_timeout_seconds=20)
    outcomes = monitor.process(incomplete + later, [DriftState()] * 305)[5:]
    results = {index: outcome.result.batch for index, outcome in enumerate(outcomes) if outcome.result}
    assert results == {20 * expected_timeouts: "incomplete"}


def test_the_drift_stage_tells_embeddings_with_equal_headers_apart():
    *_, stage = drift_stages(Settings(), Compute("cpu", 1), Controls())
    identities = []
    for offset in (0, 1, 0):
        (embedding,) = embeddings(features(1), origin=(0, offset))
        record = Incoming(stage.input_topic, 0, 0, NOW, b"camera\tgate", msgspec.msgpack.encode(embedding), {})
        identities.append(stage.parse(record).identity)
    assert identities[0] != identities[1]
    assert identities[0] == identities[2]
