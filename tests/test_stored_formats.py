"""Files in `stored/` were written by a released format. They are never regenerated: migrate instead."""

from pathlib import Path

import msgspec
import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from support import embeddings, features, street

from framewatch.models.camera import CameraMonitor, CameraState
from framewatch.models.drift import Baseline, Observer
from framewatch.models.drift.accuracy import ExpectedDrop, Signals
from framewatch.models.drift.monitor import DriftMonitor, DriftState, Watch
from framewatch.models.errors import InputError
from framewatch.models.fod import DebrisMonitor, DebrisState, Detection, Detector
from framewatch.models.monitor import Frame
from framewatch.streams.state import PartitionStates
from framewatch.training.export import export
from framewatch.training.simulator.pavement import drop_screwdriver, pavement

STORED = Path(__file__).with_name("stored")


def saved(monitor):
    return msgspec.msgpack.decode((STORED / "state-1.msgpack").read_bytes())[monitor]


def test_a_camera_carries_on_from_state_format_1(predictor):
    """It was saved after 39 good frames and a black one; the picture is its frame 10."""
    entry = PartitionStates(CameraState, saved("camera")).entries[b"bus"]
    assert (entry.progress.offset, len(entry.state.history)) == (39, 39)
    frame = Frame("bus", (STORED / "frame-10.jpg").read_bytes(), 40, 1.8e9 + 4)
    (outcome,) = CameraMonitor(predictor).process([frame], [entry.state])
    assert outcome.result.replay_of.seq == 10
    assert [alert.state for alert in outcome.alerts] == ["updated"]


def test_debris_and_drift_open_whole_from_state_format_1():
    debris = PartitionStates(DebrisState, saved("fod")).entries[b"runway"].state
    assert (debris.incidents.kind, debris.last_sample) == ("debris", ("s", 9))
    drift = PartitionStates(DriftState, saved("drift")).entries[b"dataset\tshots"].state
    assert (drift.batches["b"].count, drift.batches["b"].arrived) == (2, bytearray([3, 0, 0]))
    assert [np.frombuffer(row, "<f4").tolist() for row in drift.parts.values()] == [[0] * 4, [1] * 4]


@pytest.mark.parametrize("still_there", [True, False])
def test_a_cameras_debris_incident_from_state_format_1_is_resolved_once(still_there):
    state, ground = (
        PartitionStates(DebrisState, saved("fod")).entries[b"runway"].state,
        pavement(np.random.default_rng(7), (480, 270)),
    )
    incident, littered = state.incidents.open_id, ground.copy()
    drop_screwdriver(littered, (300, 170), 80, 0.6)
    frames = [
        Frame("runway", pixels, seq, 1.8e9 + seq)
        for seq, pixels in enumerate([littered] * 4 * still_there + [ground] * 6)
    ]
    alerts = [
        alert
        for outcome in DebrisMonitor(Detector()).process(frames, [state] * len(frames))
        for alert in outcome.alerts
    ]
    assert {alert.incident for alert in alerts} == {incident}
    assert [alert.state for alert in alerts] == ["updated"] * still_there + ["resolved"]


def test_an_object_carries_on_from_state_format_2():
    """It was saved after four samples of a screwdriver on this ground."""
    state = (
        PartitionStates(DebrisState, msgspec.msgpack.decode((STORED / "state-2.msgpack").read_bytes())["fod"])
        .entries[b"runway"]
        .state
    )
    incident, ground = state.tracks[0].incident.open_id, pavement(np.random.default_rng(7), (480, 270))
    outcomes = DebrisMonitor(Detector()).process(
        [Frame("runway", ground, seq, 1.8e9 + seq) for seq in range(4, 10)], [state] * 6
    )
    assert [(alert.incident, alert.state, alert.seq) for outcome in outcomes for alert in outcome.alerts] == [
        (incident, "resolved", 8)
    ]


class Format1Detector(torch.nn.Module):
    def forward(self, pixels):
        one = torch.ones_like(pixels[:, 0, :1, :1], dtype=torch.float32)
        return one * torch.tensor([32.0, 16, 64, 48]), 0.8 * one[..., 0], one * torch.tensor([0.0, 3])


def test_a_detector_of_model_format_1_names_objects_itself_on_the_whole_picture(tmp_path):
    metadata = {"task": "fod", "classes": ["Bolt", "Nut"], "preprocessing": {"side": 320}}
    metadata["thresholds"] = {"min_score": 0.41, "min_class_probability": 0.5}
    outputs = dict.fromkeys(["boxes", "scores", "class_logits"], 1e-3)
    export(Format1Detector(), np.zeros((3, 320, 320, 3), np.uint8), tmp_path / "old.onnx", metadata, outputs)
    detector = Detector(tmp_path / "old.onnx")
    found = detector.detect([detector.prepare(np.zeros((1080, 1920, 3), np.uint8))])
    assert (detector.model.metadata["format"], found) == (1, [[Detection("Nut", False, 0.8, (192, 96, 192, 192))]])


def test_baseline_format_1_opens():
    (look,) = Baseline.load(STORED / "baseline-1").looks.values()
    assert look.features.tolist() == np.arange(64).reshape(16, 4).tolist()
    assert (str(look.recipe), look.contiguous) == ("test", True)


def test_an_inception_baseline_of_format_1_still_suits_the_extractor(tmp_path, extractor):
    about = {"format": 1, "extractor": "inception_v3.tv_in1k, float32, stretched to 299 px", "contiguous": False}
    rows = np.random.default_rng(0).random((20, 2048), np.float32)
    save_file({"features": rows}, tmp_path / "old", {"framewatch.baseline": msgspec.json.encode(about).decode()})
    baseline, observer = Baseline.load(tmp_path / "old"), Observer(extractor)
    baseline.require_extractor(extractor)
    window = observer.gather(map(observer.prepare, street()[:16]), contiguous=True)
    assert (baseline.compare(window).drifted, baseline.compare(window).changes) == (True, [])


def test_baseline_format_2_opens_whole():
    baseline = Baseline.load(STORED / "baseline-2")
    assert [(name, len(look), look.contiguous) for name, look in baseline.looks.items()] == [
        ("day", 16, True),
        ("night", 17, False),
    ]
    day = baseline.looks["day"]
    assert (day.features[1].tolist(), day.traits[1, 0], day.thumbnails[1]) == ([4, 5, 6, 7], 6, b"picture 1")
    assert (baseline.probe.tolist(), baseline.recipe.precision) == ([1] * 4, "float32")
    assert baseline.fit.predict(Signals(0.5), None) == ExpectedDrop(0.2, 0.12, 0.28, False, False)


def test_a_learned_baseline_carries_on_from_state_format_3():
    """It was saved after a day of `features(200, 8)` and the first 40 samples of a night, shifted by 1."""
    records = msgspec.msgpack.decode((STORED / "state-3.msgpack").read_bytes())["drift"]
    state = PartitionStates(DriftState, records).entries[b"camera\tgate"].state
    incident, day, night = state.incidents.open_id, features(80, 8, seed=5), features(80, 8, 1, seed=6)
    outcomes = DriftMonitor(lambda *_: Watch(None)).process(embeddings([*day, *night]), [state] * 160)
    assert [(alert.incident, alert.state) for each in outcomes for alert in each.alerts] == [(incident, "resolved")]


def test_newer_formats_are_refused_by_name(tmp_path):
    with pytest.raises(InputError, match="newer Framewatch"):
        PartitionStates(CameraState, {b"bus": msgspec.msgpack.encode({"format": 5})})
    (tmp_path / "newer").write_bytes((STORED / "baseline-1").read_bytes().replace(b'format\\": 1', b'format\\": 9'))
    with pytest.raises(InputError, match="newer Framewatch"):
        Baseline.load(tmp_path / "newer")
