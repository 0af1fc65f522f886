"""Graphs rewritten in int8 and float16, against PyTorch and against the same graph in float32."""

from pathlib import Path

import msgspec
import numpy as np
import onnx
import pytest
import torch
from support import framewatch, json_lines, runway, street, write_images
from torch import nn

from framewatch.models.calibration import Calibration
from framewatch.models.drift import Baseline, Extractor, FeatureSet
from framewatch.models.fod import Detector
from framewatch.models.fod.detector import SHIPPED_MODEL
from framewatch.models.graph import Graph, properties
from framewatch.models.images import resize
from framewatch.models.int8 import to_int8
from framewatch.models.runtime import CALIBRATION_KEY, Compute, Model
from framewatch.training.calibration import add_calibration
from framewatch.training.datasets import Label, read_dataset, write_dataset
from framewatch.training.export import export
from framewatch.training.fod.evaluate import evaluate

EXACT = Compute("cpu", precision="float32")


class Branching(nn.Module):
    """Has each construction that is rewritten, and channels of very unequal size."""

    def __init__(self, padding):
        super().__init__()
        self.stem, self.depthwise = nn.Conv2d(3, 16, 3, 2, padding), nn.Conv2d(16, 16, 3, 1, 1, groups=16)
        self.mix, self.side, self.head = nn.Conv2d(16, 16, 1), nn.Conv2d(16, 8, 1), nn.Conv2d(24, 4, 1)
        with torch.no_grad():
            sizes = torch.logspace(-1.5, 0, 16)
            self.stem.weight *= sizes.view(16, 1, 1, 1)
            self.stem.bias *= sizes
            self.depthwise.weight /= sizes.view(16, 1, 1, 1)

    def forward(self, bgr):
        planes = (bgr.permute(0, 3, 1, 2)[:, [2, 1, 0]].float() - 114) / torch.tensor([50.0, 60, 70]).view(3, 1, 1)
        first = self.depthwise(self.stem(planes).relu()).relu()
        summed = first + self.mix(first)
        pooled = self.side(nn.functional.avg_pool2d(summed, 3, 1, 1)).relu()
        return self.head(torch.cat([nn.functional.max_pool2d(summed, 3, 1, 1), pooled], 1))


def error(output, expected):
    return np.linalg.norm(output - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize(("seed", "padding", "side"), [(0, 1, 32), (1, 1, 30), (2, 0, 32)])
def test_a_calibrated_network_gives_what_pytorch_gives(tmp_path, seed, padding, side):
    torch.manual_seed(seed)
    network, path = Branching(padding), tmp_path / "model.onnx"
    pictures = np.array([resize(frame, (side, side)) for frame in street()[:60]])
    export(network, pictures[:3], path, {"task": "camera"}, {"out": 1e-3})
    assert Model(path, "camera", Compute("cpu")).precision == "float32"
    add_calibration(model := onnx.load(path), pictures[::2], int8=True)
    onnx.save(model, path)
    expected = network(torch.from_numpy(pictures[1::2])).detach().numpy()
    for precision, least, most in (("int8", 1e-3, 0.03), ("float16", 1e-5, 0.003), ("float32", 0, 1e-5)):
        model = Model(path, "camera", Compute("cpu", precision=precision))
        (output,) = model.run(pictures[1::2])
        assert (model.precision, output.dtype) == (precision, np.float32)
        assert least <= error(output, expected) < most
        np.testing.assert_allclose(model.run(pictures[1:2])[0], output[:1], atol=1e-3)


def test_int8_sums_fit_the_16_bits_of_processors_without_vnni():
    model = onnx.load(SHIPPED_MODEL)
    to_int8(graph := Graph(model), msgspec.json.decode(properties(model)[CALIBRATION_KEY], type=Calibration))
    rewritten = onnx.load_model_from_string(graph.serialise()).graph
    codes = [onnx.numpy_helper.to_array(each) for each in rewritten.initializer if each.name.endswith("kernel.codes")]
    largest = [int(np.abs(each).max()) for each in codes if each.shape[1] > 1]
    assert len(largest) > 30
    assert 2 * 255 * max(largest) < 2**15


def test_int8_costs_the_detector_at_most_a_hundredth_of_map(data):
    images = read_dataset(data / "fod" / "foda_voc", "val_same_videos")[::2]
    exact, fast = (evaluate(Detector(None, compute), images).named.ap50 for compute in (EXACT, Compute("cpu")))
    assert fast > max(exact - 0.01, 0.97)


def test_int8_features_give_the_rfid_of_float32(data):
    day, night = (sorted((data / "conditions" / name).glob("*.jpg")) for name in ("webcam_day", "webcam_night"))
    scores = []
    for extractor in (Extractor(EXACT), Extractor(Compute("cpu"))):
        first, second = (
            FeatureSet(extractor.embed(extractor.prepare(file.read_bytes()) for file in files))
            for files in (day[::3], night[::8])
        )
        scores.append((extractor.recipe.precision, Baseline(first).compare(second).rfid))
    assert scores[1] == ("int8", pytest.approx(scores[0][1], rel=0.05))


def test_int8_features_stay_those_that_stored_baselines_hold():
    stored = np.load(Path(__file__).with_name("stored") / "inception-int8-probe.npy")
    assert error(Extractor(Compute("cpu")).probe, stored) < 0.005


def test_a_baseline_is_compared_in_its_own_precision(tmp_path):
    folder = write_images(tmp_path / "images", runway(16))
    for precision in ("float32", "int8"):
        made = {"FRAMEWATCH_PRECISION": "float32"} if precision == "float32" else {}
        framewatch("drift", "baseline", folder, "-o", precision, "--device", "cpu", env=made)
        assert Baseline.load(tmp_path / precision).recipe.precision == precision
        used = {"FRAMEWATCH_PRECISION": "float32"} if precision == "int8" else {}
        (result,) = json_lines(framewatch("drift", "compare", precision, folder, "--json", "--device", "cpu", env=used))
        assert result["fid"] < 1e-3


def test_an_older_detector_is_calibrated_and_keeps_its_fingerprint(tmp_path):
    model = onnx.load(SHIPPED_MODEL)
    kept = {each.key: each.value for each in model.metadata_props if "calibrat" not in each.key}
    assert CALIBRATION_KEY not in kept
    onnx.helper.set_model_props(model, kept)
    onnx.save(model, tmp_path / "old.onnx")
    labels = [Label("Screwdriver", (262, 142, 338, 198))]
    write_dataset(
        tmp_path / "set", "voc", "train", ((f"{n}.jpg", jpeg, labels, []) for n, jpeg in enumerate(runway(3)))
    )
    framewatch("fod", "calibrate", "old.onnx", "set", "-o", "new.onnx", "--pictures", 20)
    old, new = (Detector(tmp_path / name, Compute("cpu")) for name in ("old.onnx", "new.onnx"))
    assert (old.model.precision, new.model.precision, new.fingerprint) == ("float32", "int8", old.fingerprint)
    (before,), (after,) = (each.search(each.prepare(runway(1)[0])).detections for each in (old, new))
    np.testing.assert_allclose([*after.box, after.score * 50], [*before.box, before.score * 50], atol=2)
