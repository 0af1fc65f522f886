"""Graphs with the inputs, outputs and metadata of YOLO exports, which box the red pixels of a picture."""

import numpy as np
import onnx
import pytest
import torch
from support import framewatch, json_lines

from framewatch.models.errors import InputError
from framewatch.models.fod import Detector
from framewatch.models.images import encode_jpeg

NAMES = {"names": "{0: 'person', 1: 'Bolt', 2: 'Nut'}"}


class RedFinder(torch.nn.Module):
    def __init__(self, layout, class_index):
        super().__init__()
        self.layout, self.class_index = layout, class_index

    def forward(self, images):
        red = ((images[:, 0] - images[:, 2]).float() > 0.5).float()
        spans = [(red.amax(axis), torch.arange(red.shape[3 - axis])) for axis in (1, 2)]
        low = torch.stack([(places + 9999 * (1 - seen)).amin(1) for seen, places in spans], 1)
        high = torch.stack([((places + 1) * seen).amax(1) for seen, places in spans], 1)
        score, one = 0.9 * red.amax((1, 2))[:, None], torch.ones_like(low[:, :1])
        xywh, classes = [(low + high) / 2, high - low], one * (torch.arange(3) == self.class_index)
        row = {
            "v5": [*xywh, score, classes],
            "v8": [*xywh, score * classes],
            "v8-seg": [*xywh, score * classes, one.repeat(1, 32)],
            "v26": [low, high, score, one * self.class_index],
        }[self.layout]
        rows = (torch.cat(row, 1)[:, None] * (torch.arange(300) == 7)[:, None]).to(images.dtype)
        if self.layout == "v8-seg":
            return rows.transpose(1, 2), images[:, :1, :4, :4].repeat(1, 32, 1, 1)
        return rows.transpose(1, 2) if self.layout == "v8" else rows


def export(path, layout, properties=NAMES, shape=(1, 3, 640, 640), dtype=torch.float32, class_index=1):
    torch.onnx.export(RedFinder(layout, class_index), (torch.zeros(shape, dtype=dtype),), path, dynamo=False)
    model = onnx.load(path)
    onnx.helper.set_model_props(model, properties)
    onnx.save(model, path)
    return path


def picture(width, height, x, y, size):
    pixels = np.full((height, width, 3), 90, np.uint8)
    pixels[y : y + size, x : x + size] = (0, 0, 255)
    return pixels


pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")


@pytest.mark.parametrize("layout", ["v5", "v8", "v8-seg", "v26"])
@pytest.mark.parametrize("options", [{}, {"shape": (2, 3, 384, 640)}, {"dtype": torch.float16}])
def test_each_layout_gives_the_box_in_source_pixels(tmp_path, layout, options):
    detector = Detector(export(tmp_path / "model.onnx", layout, **options))
    (found,) = detector.detect([detector.prepare(picture(320, 160, 200, 50, 30))])[0]
    assert (found.label, found.unknown, found.score) == ("Bolt", False, pytest.approx(0.9, abs=0.001))
    np.testing.assert_allclose(found.box, (200, 50, 30, 30), atol=0.6)


@pytest.mark.parametrize("seed", range(25))
def test_an_object_anywhere_on_the_tiles_is_one_box(tmp_path, seed):
    rng = np.random.default_rng(seed)
    size, (width, height) = int(rng.choice([16, 30, 60, 150, 400])), rng.integers(500, 1400, 2)
    x, y = rng.integers(0, (width - size, height - size))
    detector = Detector(export(tmp_path / "model.onnx", "v8", shape=(1, 3, 160, 160)))
    (found,) = detector.detect([detector.prepare(picture(width, height, x, y, size))])[0]
    np.testing.assert_allclose(found.box, (x, y, size, size), atol=9)


def test_people_are_not_debris(tmp_path):
    detector = Detector(export(tmp_path / "model.onnx", "v8", class_index=0))
    assert detector.detect([detector.prepare(picture(320, 160, 200, 50, 30))]) == [[]]


def test_an_old_export_without_names_runs_from_the_command_line(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encode_jpeg(picture(320, 160, 200, 48, 32)))
    done = framewatch("fod", "detect", "a.jpg", "--json", "--model", export(tmp_path / "model.onnx", "v5", {}))
    assert [found["label"] for found in json_lines(done)[0]["detections"]] == ["class1"]


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"task": "pose"}, "its task is 'pose'"),
        ({"names": "['a']"}, "does not fit"),
        ({"names": "{0:"}, "cannot be read"),
    ],
)
def test_other_models_are_refused_with_the_reason(tmp_path, properties, message):
    with pytest.raises(InputError, match=message):
        Detector(export(tmp_path / "model.onnx", "v8", properties))
