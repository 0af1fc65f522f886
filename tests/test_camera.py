import base64

import cv2
import numpy as np
import pytest
from skimage.metrics import mean_squared_error, structural_similarity
from support import jpegs, street

from framewatch.models.camera import CameraMonitor, CameraState, Predictor, similarity
from framewatch.models.camera.history import History
from framewatch.models.images import decode, encode_jpeg, resize
from framewatch.models.monitor import Frame
from framewatch.models.sources import Shot
from framewatch.training.camera.benign import CHANGES
from framewatch.training.simulator.faults import FAULTS
from framewatch.training.simulator.pavement import pavement, smooth_noise
from framewatch.training.simulator.street import Street

SPEEDS = {"moving": 8, "fixed": 0}


@pytest.fixture
def watch(predictor):
    def watch(images, fps=10, sensitivity=0.5, times=None):
        times = times or [index / fps for index in range(len(images))]
        shots = (Shot("", seconds, image) for seconds, image in zip(times, images, strict=True))
        outcomes = [outcome for _, outcome in CameraMonitor(predictor, sensitivity).scan(shots)]
        return [outcome.result for outcome in outcomes], [alert for outcome in outcomes for alert in outcome.alerts]

    return watch


def flagged(verdicts):
    return {verdict.seq: verdict.kind for verdict in verdicts if verdict.anomalous}


def spoil(frames, kind, places):
    return [
        FAULTS[kind](pixels, np.random.default_rng(4)) if index in places else pixels
        for index, pixels in enumerate(frames)
    ]


@pytest.mark.parametrize("seed", range(10))
def test_scores_equal_scikit_image(seed):
    rng = np.random.default_rng(seed)
    first = cv2.cvtColor(resize(street()[seed], (64, 64)), cv2.COLOR_BGR2GRAY)
    second = (first * rng.uniform(0.3, 2) + rng.normal(0, 3 * seed, first.shape)).clip(0, 255).astype(np.uint8)
    assert similarity.ssim(first, second) == pytest.approx(structural_similarity(first, second), abs=1e-4)
    assert similarity.mse(first, second) == pytest.approx(mean_squared_error(first, second))


@pytest.mark.parametrize("camera", SPEEDS)
@pytest.mark.parametrize("kind", FAULTS)
def test_a_lasting_fault_is_flagged_throughout_as_one_incident(watch, kind, camera):
    verdicts, alerts = watch(jpegs(spoil(street(speed=SPEEDS[camera]), kind, range(40, 90))))
    assert flagged(verdicts) == dict.fromkeys(range(40, 90), kind)
    assert [(alert.state, alert.kind, alert.seq) for alert in alerts] == [("opened", kind, 40), ("resolved", kind, 99)]


@pytest.mark.parametrize("how_past", [5, 30, 100])
def test_a_replayed_frame_names_its_original(watch, how_past):
    frames = list(street())
    frames[105] = frames[105 - how_past]
    verdicts, _ = watch(jpegs(frames))
    assert flagged(verdicts) == {105: "replay"}
    assert (verdicts[105].replay_of.seq, verdicts[105].replay_of.seconds_ago) == (105 - how_past, how_past / 10)


def test_a_loop_is_flagged_until_it_ends(watch):
    frames = street()
    verdicts, alerts = watch(jpegs([*frames[:40], *frames[30:40] * 5, *frames[90:]]))
    assert flagged(verdicts) == dict.fromkeys(range(40, 90), "replay")
    assert len(alerts) == 2


@pytest.mark.parametrize(("fps", "frames", "reach"), [(1, 400, 150), (25, 3000, 1500), (60, 5000, 3600)])
def test_history_reaches_a_minute_or_150_frames_and_no_further(fps, frames, reach):
    rng, parts, tail = np.random.default_rng(0), {}, bytearray()
    history, fingerprints = History(parts, tail), rng.uniform(0, 255, (frames, 16, 16)).astype(np.float32)
    for seq, fingerprint in enumerate(fingerprints):
        history.add(fingerprint, seq / fps, 0, seq)
    distances = history.distances(fingerprints[-reach])
    assert distances.min() < 0.05
    assert history.entry(distances.argmin())["seq"] == frames - reach
    assert len(history) < 1.05 * reach + 33
    assert np.array_equal(History(dict(parts), tail).distances(fingerprints[-reach]), distances)


def test_a_freeze_on_a_moving_camera_is_caught_through_fresh_noise(watch):
    frames = street()
    verdicts, _ = watch(jpegs([*frames[:40], *[frames[39]] * 50, *frames[90:]]))
    assert flagged(verdicts) == dict.fromkeys(range(41, 90), "frozen")


def test_a_fixed_camera_is_frozen_when_its_noise_vanishes(watch):
    images = jpegs([street()[0]] * 100)
    verdicts, _ = watch([*images[:40], *[images[39]] * 30, *images[70:]])
    assert verdicts[39].status == "watching"
    assert flagged(verdicts) == dict.fromkeys(range(49, 70), "frozen")


def test_a_quiet_scene_with_identical_frames_passes_and_says_what_it_cannot_see(watch):
    verdicts, alerts = watch([encode_jpeg(street()[0])] * 100)
    assert not alerts
    assert (verdicts[0].status, verdicts[-1].status) == ("warming_up", "cannot_see_freezes")


@pytest.mark.parametrize("fps", [2, 10, 30])
def test_a_vehicle_that_stops_and_starts_is_not_frozen(watch, fps):
    scene, times = Street(51, 1, (320, 180)), np.arange(20 * fps) / fps
    travelled = np.cumsum(np.interp(times, [6, 9, 15, 19], [8, 0, 0, 8])) / fps
    assert not watch(jpegs([scene.render(metres) for metres in travelled]), fps)[1]


@pytest.mark.parametrize("camera", SPEEDS)
@pytest.mark.parametrize("change", CHANGES)
def test_harmless_changes_raise_nothing(watch, change, camera):
    frames = [
        (index / 10, CHANGES[change](pixels, index / 10 - 4) if index >= 40 else pixels)
        for index, pixels in enumerate(street(speed=SPEEDS[camera]))
    ]
    times, sent = zip(*(frame for frame in frames if frame[1] is not None), strict=True)
    assert not flagged(watch(jpegs(sent), times=times)[0])


def test_slow_dusk_and_regular_traffic_raise_nothing(watch):
    scene = Street(52, 0, (320, 180))
    assert not watch(jpegs([scene.render(index / 10, min(1, index / 300)) for index in range(450)]))[1]


def test_a_blinking_lamp_is_not_a_replay(watch):
    off = street()[0]
    on = cv2.circle(off.copy(), (160, 60), 12, (40, 40, 255), -1)
    assert not watch(jpegs([on if index % 25 < 3 else off for index in range(10, 150)]))[1]


@pytest.mark.parametrize("other_light", [lambda pixels: CHANGES["infrared"](pixels, 0), lambda pixels: pixels // 3])
def test_switching_the_light_back_is_not_a_replay(watch, other_light):
    view = street()[0]
    assert not watch(jpegs(([view] * 40 + [other_light(view)] * 40) * 2))[1]


def test_an_empty_scene_replayed_over_an_intruder_is_caught(watch):
    empty = street()[0]
    frames = [cv2.rectangle(empty.copy(), (4 * step - 90, 40), (4 * step, 150), (20, 30, 90), -1) for step in range(50)]
    verdicts, _ = watch(jpegs([empty] * 40 + frames + [empty] * 10))
    assert flagged(verdicts) == dict.fromkeys(range(90, 100), "replay")


def test_empty_pavement_is_a_scene(watch):
    assert not watch(jpegs([pavement(np.random.default_rng(3), (640, 360))] * 30))[1]


def test_plain_pavement_at_dusk_is_still_a_scene(watch):
    texture = 1 + 0.025 * smooth_noise(np.random.default_rng(0), (640, 360), 20)[..., None].repeat(3, 2)
    assert not watch(jpegs([(texture * level).astype(np.uint8) for level in np.linspace(150, 35, 120)]))[1]


def test_a_restarted_sender_raises_nothing(predictor):
    images, monitor, state = jpegs(street()), CameraMonitor(predictor), CameraState()
    frames = [Frame("bus", image, seq, 1.8e9 + seq / 10, "a") for seq, image in enumerate(images[:50])]
    frames += [Frame("bus", image, seq, seq / 10, "b") for seq, image in enumerate(images[80:])]
    assert not any(outcome.result.anomalous for outcome in monitor.process(frames, [state] * len(frames)))


@pytest.mark.parametrize("kind", ["black", "covered"])
def test_a_camera_blind_from_the_start_is_reported_and_not_learned(watch, kind):
    hand = np.tile(np.linspace(20, 70, 320).astype(np.uint8)[:, None], (180, 1, 3))
    verdicts, _ = watch(jpegs([hand * (kind == "covered")] * 40 + list(street()[:40])))
    assert flagged(verdicts) == dict.fromkeys(range(40), kind)


def test_a_swapped_fixed_feed_is_flagged_until_the_view_returns(watch):
    frames = street(speed=0)
    verdicts, _ = watch(jpegs([*frames[:40], *street(seed=53)[:50], *frames[90:]]))
    assert flagged(verdicts) == dict.fromkeys(range(40, 90), "scene_change")


def test_a_jpeg_with_data_missing_is_corrupt(watch):
    images = jpegs(street())
    images[50] = images[50][:3000] + images[50][-2000:]
    assert flagged(watch(images)[0]) == {50: "corrupt"}


def test_bad_frames_teach_nothing(predictor):
    monitor, state = CameraMonitor(predictor), CameraState()
    frames = [
        Frame("bus", image, seq, seq / 10) for seq, image in enumerate(jpegs(spoil(street(), "dazzled", range(40, 90))))
    ]
    monitor.process(frames[:40], [state] * 40)
    before = state.scores.copy(), np.array(state.context), len(state.history)
    monitor.process(frames[40:90], [state] * 50)
    np.testing.assert_equal((state.scores, np.array(state.context), len(state.history)), before)


def test_sensitivity_moves_the_line(watch):
    frames = list(street())
    frames[60] = cv2.GaussianBlur(frames[60], (0, 0), 1.2)
    assert [bool(flagged(watch(jpegs(frames), sensitivity=level)[0])) for level in (0, 1)] == [False, True]


def test_an_alert_carries_both_pictures(watch):
    _, (opened, _) = watch(jpegs(spoil(street(), "white", [50])))
    expected, received = (
        decode(base64.b64decode(opened.evidence[side].split(",")[1]), grey=True).pixels
        for side in ("expected", "received")
    )
    assert received.min() > 240
    assert np.abs(expected - decode(street()[50], grey=True).pixels.astype(int)).mean() < 15
    assert opened.evidence["mse"] > 1000


@pytest.mark.parametrize("seed", range(3))
def test_verdicts_do_not_depend_on_batching(predictor, watch, seed):
    feeds = {f"camera-{index}": jpegs(spoil(street(50 + index)[:50], "blurred", [30])) for index in range(3)}
    rng, monitor = np.random.default_rng(seed), CameraMonitor(predictor)
    queues, states = (
        {name: iter(enumerate(images)) for name, images in feeds.items()},
        {name: CameraState() for name in feeds},
    )
    order = rng.permutation(list(feeds) * 50).tolist()
    frames = [Frame(name, image, seq, seq / 10) for name in order for seq, image in [next(queues[name])]]
    verdicts = []
    while frames:
        size = rng.integers(1, 20)
        batch, frames = frames[:size], frames[size:]
        verdicts += [outcome.result for outcome in monitor.process(batch, [states[frame.source] for frame in batch])]
    for name, images in feeds.items():
        mixed = [(verdict.kind, verdict.mse, verdict.ssim) for verdict in verdicts if verdict.camera == name]
        assert mixed == [(verdict.kind, verdict.mse, verdict.ssim) for verdict in watch(images)[0]]


def test_the_model_can_change_under_a_running_camera(predictor):
    state, frames = CameraState(), [Frame("bus", image, seq, seq / 10) for seq, image in enumerate(jpegs(street()))]
    CameraMonitor(predictor).process(frames[:40], [state] * 40)
    outcomes = CameraMonitor(Predictor("paper")).process(frames[40:46], [state] * 6)
    assert not any(outcome.result.anomalous for outcome in outcomes)
    assert outcomes[-1].result.ssim > 0.3


@pytest.mark.parametrize("count", [1, 40, 300])
def test_distances_to_the_history_are_exact_whether_or_not_it_is_indexed(count):
    rng, history = np.random.default_rng(count), History({}, bytearray())
    stored = rng.uniform(0, 255, (count, 16, 16)).astype(np.float32)
    stored[0, 0, :3] = 128, 128.00001, 127.99999
    for seq, fingerprint in enumerate(stored):
        history.add(fingerprint, seq / 30, 0, seq)
    expected = np.sqrt(np.square((stored - 128).astype(np.float16) - (stored[0] - 128.0)).mean((1, 2)))
    np.testing.assert_allclose(history.distances(stored[0]), expected, rtol=1e-4, atol=1e-5)
