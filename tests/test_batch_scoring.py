"""A large dataset batch is scored beside the live windows, and gives the result that inline scoring gives."""

import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from support import embeddings, features, wait_for

from framewatch.models.drift import Baseline, FeatureSet, batch_scoring, distances
from framewatch.models.drift.extractors import EXTERNAL
from framewatch.models.drift.monitor import DriftMonitor, DriftState, Watch
from framewatch.streams.state import PartitionStates

BASELINE = Baseline(FeatureSet(features(300, 16), EXTERNAL))
LARGE_BATCH = embeddings(features(300, 16, shift=1, seed=1), 300, "large", start=0.0)
SMALL_BATCH = embeddings(features(40, 16, seed=2), 40, "small", start=300.0)


@pytest.fixture
def monitor():
    return DriftMonitor(lambda *_: Watch(BASELINE))


def process(monitor, inputs, state):
    return [outcome for outcome in monitor.process(inputs, [state] * len(inputs)) if outcome.result]


def test_live_windows_go_on_while_a_large_batch_is_scored_and_a_restart_loses_nothing(monitor, monkeypatch):
    def compare_when_released(baseline, images):
        assert released.wait(30)
        return compare(baseline, images)

    with monkeypatch.context() as patch:
        patch.setattr(batch_scoring, "MAX_INLINE_IMAGES", 300)
        expected = process(monitor, LARGE_BATCH + SMALL_BATCH, DriftState())
    assert [alert.state for outcome in expected for alert in outcome.alerts] == ["opened", "resolved"]
    released = threading.Event()
    compare = batch_scoring.compare_with_baseline
    monkeypatch.setattr(batch_scoring, "compare_with_baseline", compare_when_released)
    states = PartitionStates(DriftState, {})
    entry = states.entry(b"dataset")
    assert process(monitor, LARGE_BATCH + SMALL_BATCH + LARGE_BATCH[:1], entry.state) == []
    assert monitor.on_silence("gate", entry.state) == []
    assert process(monitor, embeddings(features(32, 16, seed=3)), DriftState())
    released.set()
    entry.unsaved = True
    restored = PartitionStates(DriftState, dict(states.take_changes())).entries[b"dataset"].state
    assert monitor.patience(restored) < 1
    outcomes = wait_for(lambda: monitor.on_silence("gate", restored))
    assert msgspec.json.encode(outcomes) == msgspec.json.encode(expected)
    assert (restored.parts, monitor.patience(restored)) == ({}, None)


def test_one_samples_statistics_do_not_block_anothers(monkeypatch):
    def compute_together(left, right):
        both_started.wait(10)
        return left.sum(1)

    both_started = threading.Barrier(2)
    monkeypatch.setattr(distances, "_kernel_sums", compute_together)
    with ThreadPoolExecutor(2) as executor:
        means = list(executor.map(lambda count: distances.Sample(features(count)).kernel_means, [4, 8]))
    assert [len(rows) for rows in means] == [4, 8]


def test_a_batch_that_cannot_be_scored_gets_a_result_without_a_verdict(monitor, monkeypatch):
    monkeypatch.setattr(batch_scoring, "compare_with_baseline", lambda *_: 1 / 0)
    (outcome,) = process(monitor, SMALL_BATCH, DriftState())
    assert outcome.result.drifted is None
    assert "ZeroDivisionError" in outcome.result.note
