import itertools

import numpy as np
import onnx
import pytest
from support import features, jpegs, runway, street, wait_for

from framewatch.models.camera.predictor import SHIPPED
from framewatch.models.drift import Baseline, FeatureSet
from framewatch.models.files import name_with_digest
from framewatch.models.fod.detector import SHIPPED_MODEL
from framewatch.models.runtime import Compute
from framewatch.streams import deployments
from framewatch.streams.control import Deployment, Version, publish


def altered(path, factor):
    """The shipped predictor, with its weights scaled."""
    model = onnx.load(SHIPPED["default"])
    for tensor in model.graph.initializer:
        if len(tensor.dims) == 4 and tensor.data_type == onnx.TensorProto.FLOAT:
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor) * np.float32(factor), tensor.name)
            )
    onnx.save(model, path)
    return path


def in_use(cluster, monitor):
    return next(iter(cluster.metric(monitor, "model_info")))[0]


def test_a_model_is_replaced_and_rolled_back_between_frames_and_a_bad_one_never_runs(cluster, tmp_path):
    images, sent = jpegs(street(count=600)), 0
    old, new = name_with_digest(SHIPPED["default"]), name_with_digest(altered(tmp_path / "new.onnx", 0.9))

    def stream_until(model):
        nonlocal sent
        while [verdict["model"] for verdict in cluster.read("verdicts")[-35:]] != [model] * 35:
            assert sent < len(images)
            sent += len(cluster.send_frames("bus", images[sent : sent + 20], first=sent))
            cluster.drain("camera")

    worker = cluster.worker("camera")
    stream_until(old)
    (tmp_path / "cut.onnx").write_bytes(SHIPPED["default"].read_bytes()[:5000])
    for file, message in (
        ("cut.onnx", "not a usable"),
        (SHIPPED_MODEL, "expected a camera"),
        (altered(tmp_path / "nan.onnx", np.nan), "does not run"),
    ):
        assert message in cluster.run("model", "deploy", "camera", file, status=2).stderr
    cluster.run("model", "deploy", "camera", "new.onnx")
    (tmp_path / "new.onnx").unlink()
    stream_until(new)
    assert f"camera: {new}, before that the settings' file" in cluster.run("model", "status").stdout

    worker.terminate()
    cluster.worker("camera")
    assert next(iter(cluster.metric("camera", "model_info", index=1)))[0] == new
    cluster.run("model", "rollback", "camera")
    stream_until(old)
    publish(cluster.settings, [Deployment("camera", [Version("../lost.onnx", "0" * 64, 1, 0)])])
    wait_for(lambda: cluster.metric("camera", "models_refused", index=1) == {("camera",): 1})
    cluster.send_frames("bus", jpegs([street()[0] * 0]), first=sent)
    cluster.drain("camera")

    verdicts = cluster.read("verdicts")
    assert [verdict["seq"] for verdict in verdicts] == list(range(sent + 1))
    assert [model for model, _ in itertools.groupby(verdict["model"] for verdict in verdicts)] == [old, new, old]
    assert [(alert["kind"], alert["model"]) for alert in cluster.read("alerts")] == [("black", old)]


def test_a_detector_of_several_chunks_takes_over_an_open_incident(cluster, tmp_path):
    (tmp_path / "copy.onnx").write_bytes(SHIPPED_MODEL.read_bytes())
    cluster.worker("fod")
    cluster.send_frames("runway", runway(5), fps=1, pavement="true")
    cluster.drain("fod")
    deployments.deploy(cluster.settings, Compute(), "fod", tmp_path / "copy.onnx")
    wait_for(lambda: in_use(cluster, "fod").startswith("copy.onnx@"))
    cluster.send_frames("runway", runway(2) + runway(6, []), first=5, fps=1, pavement="true")
    cluster.drain("fod")
    alerts = [(each["state"], each["model"].partition("@")[0]) for each in cluster.read("alerts")]
    assert alerts == [("opened", "detector.onnx"), ("resolved", "copy.onnx")]


@pytest.mark.parametrize("slot", ["drift", "drift/gate.baseline"])
def test_a_baseline_is_replaced_for_those_who_use_it_and_old_files_leave_the_topic(
    cluster, tmp_path, cheap_observer, monkeypatch, slot
):
    monkeypatch.setattr(deployments, "KEPT_VERSIONS", 2)
    for seed, name in enumerate(["all", "gate.baseline", "first", "second", "third"]):
        Baseline(FeatureSet(features(16, 960, seed=seed), cheap_observer.extractor.recipe)).save(tmp_path / name)
    settings = cluster.settings.load(
        **cluster.settings.model_dump()
        | {"drift": {"baseline": "all"}, "cameras": {"gate": {"baseline": "gate.baseline"}}}
    )
    for name in ("first", "second", "third"):
        deployments.deploy(settings, Compute(), slot, tmp_path / name)
    assert deployments.roll_back(settings, slot).name == "second"
    watch = deployments.ModelSwitch("drift", settings, Compute()).start()[-1].monitor._watch
    names = [watch("camera", camera).baseline.name.partition("@")[0] for camera in ("roof", "gate")]
    assert names == (["second", "gate.baseline"] if slot == "drift" else ["all", "second"])
    assert (
        sum(value is not None for value in {each.key: each.value for each in cluster.records("models")}.values()) == 1
    )
