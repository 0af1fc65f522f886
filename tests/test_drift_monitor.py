import numpy as np
import pytest
from support import embeddings, features

from framewatch.models.drift import Baseline, FeatureSet, learning
from framewatch.models.drift import monitor as drift_monitor
from framewatch.models.drift.batches import OpenBatch
from framewatch.models.drift.extractors import Recipe
from framewatch.models.drift.monitor import DriftMonitor, DriftState, Watch


@pytest.fixture(scope="module")
def baseline():
    return Baseline(FeatureSet(features(400)))


def run(baseline, arrivals, state=None):
    return DriftMonitor(lambda *_: Watch(baseline)).process(arrivals, [state or DriftState()] * len(arrivals))


def alerts_of(outcomes):
    return [alert for outcome in outcomes for alert in outcome.alerts]


def results_of(outcomes):
    return [outcome.result for outcome in outcomes if outcome.result]


def test_one_shift_is_one_incident_over_overlapping_windows(baseline):
    rows = np.vstack([features(100, seed=1), features(200, shift=0.3, seed=2), features(100, seed=3)])
    opened, resolved = alerts_of(run(baseline, embeddings(rows), state := DriftState()))
    assert 100 < opened.seq < 132
    assert 300 < resolved.seq < 365
    assert len(state.parts) == 32


def days(count, dusk=300, night=400):
    """Day, a gradual dusk, night and dawn, a little longer each time."""
    shifts = np.concatenate(
        [
            np.r_[
                np.zeros(300 + 13 * day), np.linspace(0, 2, dusk + 20 * day), np.full(night, 2), np.linspace(2, 0, dusk)
            ]
            for day in range(count)
        ]
    )
    # At night, half the features fade and the others grow.
    return features(len(shifts)) * (1 + np.outer(shifts, [-0.45, 0.45] * 32)).astype(np.float32)


@pytest.mark.parametrize("dusk", [1, 300])
def test_a_camera_without_a_baseline_learns_one_and_alarms_only_at_its_first_dusk(dusk):
    outcomes = run(None, embeddings(days(4, dusk)))
    opened, resolved = alerts_of(outcomes)
    assert 300 < opened.seq < 340 + dusk < 700 + dusk < resolved.seq < 800 + 2 * dusk
    first, *_, last = results_of(outcomes)
    assert (first.drifted, "learning its own" in first.note) == (None, True)
    assert (last.drifted, last.baseline, "no baseline" in last.note) == (False, "learned", True)


def test_a_learning_camera_still_notices_what_it_has_never_shown():
    rows = np.vstack([days(2), features(100, seed=1), features(100, seed=2) * np.float32([2, 0] * 32)])
    assert [alert.state for alert in alerts_of(run(None, embeddings(rows)))] == ["opened", "resolved", "opened"]


def test_a_lasting_new_look_is_accepted_once_it_has_settled():
    opened, resolved = alerts_of(run(None, embeddings(np.vstack([features(200), features(2200, shift=1, seed=1)]))))
    assert 0 < resolved.seq - opened.seq - learning.SETTLED_SECONDS < 100


def test_a_learning_camera_remembers_a_bounded_number_of_looks(monkeypatch):
    monkeypatch.setattr(learning, "MAX_LOOKS", 8)
    views = [features(64, seed=seed) + 2 * features(1, seed=seed) for seed in range(1, 30)]
    run(None, embeddings(np.vstack([features(200), *views])), state := DriftState())
    assert len(state.parts) == 32 + 8


def test_another_extractor_starts_a_new_window(baseline):
    arrivals = embeddings(features(31, 8), recipe=Recipe("old")) + embeddings(features(33, seed=1))
    assert [result.drifted for result in results_of(run(baseline, arrivals))] == [False]
    (result,) = results_of(run(baseline, embeddings(features(32, 8), recipe=Recipe("old"))))
    assert (result.drifted, "these are old" in result.note) == (None, True)


def test_a_batch_is_scored_once_whatever_the_order_and_repeats(baseline):
    rows, state = features(50, shift=0.3, seed=1), DriftState()
    arrivals = [embeddings(rows, 50)[index] for index in np.random.default_rng(0).permutation([*range(50)] * 3)]
    (result,) = results_of(run(baseline, arrivals, state))
    assert result.fid == baseline.compare(FeatureSet(rows)).fid
    assert not state.parts


def test_a_batch_without_a_baseline_says_so():
    (result,) = results_of(run(None, embeddings(features(20), 20)))
    assert (result.images, result.drifted, "--baseline" in result.note) == (20, None, True)


def test_a_large_batch_keeps_a_bounded_sample(baseline, monkeypatch):
    monkeypatch.setattr(drift_monitor, "MAX_SAMPLES", 20)
    assert run(baseline, embeddings(features(77), 77))[-1].result.images == 20


def test_an_incomplete_batch_times_out_with_what_is_missing(baseline):
    monitor, state, arrivals = DriftMonitor(lambda *_: Watch(baseline)), DriftState(), embeddings(features(31), 50)
    monitor.process(arrivals[:7] + arrivals[8:], [state] * 30)
    assert monitor.patience(state)
    (result,) = results_of(monitor.on_silence("gate", state))
    assert (result.images, result.missing, result.missing_indices) == (30, 20, [(7, 7), (31, 49)])
    assert monitor.patience(state) is None


@pytest.mark.parametrize("first", [0, 1])
def test_the_gaps_are_exactly_the_missing_indices(first):
    for seed in range(50):
        rng = np.random.default_rng(seed)
        size = int(rng.integers(2, 70))
        arrived = {first + size - 1, *(first + rng.integers(size, size=size // 2)).tolist()}
        batch = OpenBatch(size, bytearray(size // 8 + 1), 0)
        assert all(map(batch.admit, arrived))
        missing = {index for start, end in batch.gaps() for index in range(start, end + 1)}
        assert missing == set(range(first, first + size)) - arrived


def test_later_batches_time_out_an_earlier_one_but_a_backlog_or_a_pause_does_not(baseline):
    stuck, later = embeddings(features(30), 31, "stuck"), embeddings(features(700), 701, "later", start=100)
    assert [(each.batch, each.missing) for each in results_of(run(baseline, stuck + later))] == [("stuck", 1)]
    assert not results_of(run(baseline, stuck + embeddings(features(5), 6, "after a pause", start=9000)))
    for each in later:
        each.captured_at = -1
    assert not results_of(run(baseline, stuck + later))


@pytest.mark.parametrize("seed", range(6))
def test_a_rolling_window_scores_as_a_fresh_one_and_the_same_after_a_restart(seed):
    rng = np.random.default_rng(seed)
    size, dimensions, offset = 4 * int(rng.integers(32, 60)) + seed % 2, (48, 400)[seed % 2], (0, 1000)[seed // 5]
    look = FeatureSet(features(300, dimensions, offset, seed))
    stream = features(3 * size, dimensions, offset, seed + 50) + np.linspace(0, 0.3, 3 * size, dtype="f")[:, None]
    running = Baseline(look)
    for start in range(0, 2 * size, size // 4):
        window = FeatureSet(stream[start : start + size], contiguous=True)
        rolled, fresh = running.compare(window, rolling=True), running.compare(window)
        assert (rolled.fid, rolled.rkid) == pytest.approx((fresh.fid, fresh.rkid), rel=1e-4, abs=1e-3 * bool(offset))
    assert rolled == Baseline(look).compare(window, rolling=True)
