import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from support import framewatch

from framewatch.models.camera.predictor import SHIPPED
from framewatch.models.errors import InputError
from framewatch.models.providers import CPU, CUDA
from framewatch.models.runtime import Compute, Model
from framewatch.training.export import ExportMismatchError, export

SAMPLES = np.arange(12, dtype=np.uint8).reshape(3, 4)


def test_auto_says_which_provider_runs(caplog):
    caplog.set_level("INFO")
    model = Model(SHIPPED["default"], "camera")
    assert model.provider == (CUDA if torch.cuda.is_available() else CPU)
    assert f"runs on {model.provider}" in caplog.text


def test_cuda_fails_when_it_does_not_load():
    done = framewatch("fod", "detect", "any.jpg", "--device", "cuda", status=2, env={"CUDA_VISIBLE_DEVICES": ""})
    assert "CUDA does not load" in done.stderr


def test_a_provider_that_cannot_start_is_not_reported_as_running(monkeypatch):
    """With a driver present but no usable GPU, ONNX Runtime itself would fall back in silence."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = (
        "from framewatch.models import runtime; from framewatch.models.camera.predictor import SHIPPED;"
        "runtime.require_driver = lambda _: None;"
        "runtime.Model(SHIPPED['default'], 'camera', runtime.Compute('cuda'))"
    )
    assert "CUDA does not load" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr


def test_threads_follow_the_cgroup_quota(monkeypatch, tmp_path):
    if sys.platform == "linux":
        (tmp_path / "cpu.max").write_text("100000 100000\n")
        real_open, real_exists = open, os.path.exists

        def moved(path):
            return tmp_path / "cpu.max" if path == "/sys/fs/cgroup/cpu.max" else path

        monkeypatch.setattr("builtins.open", lambda path, *rest, **named: real_open(moved(path), *rest, **named))
        monkeypatch.setattr(os.path, "exists", lambda path: real_exists(moved(path)))
        assert Compute().thread_count == 1
    assert Compute(threads=3).thread_count == 3


@pytest.mark.parametrize(
    ("path", "message"), [(SHIPPED["default"], "expected a fod model"), (Path(__file__), "not a usable")]
)
def test_the_wrong_file_is_refused(path, message):
    with pytest.raises(InputError, match=message):
        Model(path, "fod")


class Doubles(torch.nn.Module):
    def __init__(self, exported_factor):
        super().__init__()
        self.exported_factor = exported_factor

    def forward(self, pixels):
        return pixels.float() * (self.exported_factor if torch.compiler.is_exporting() else 2)


def test_an_export_that_disagrees_fails_and_keeps_the_old_file(tmp_path):
    path = tmp_path / "model.onnx"
    export(Doubles(2), SAMPLES, path, {"task": "camera"}, {"out": 1e-3})
    with pytest.raises(ExportMismatchError, match="differ"):
        export(Doubles(2.01), SAMPLES, path, {"task": "camera"}, {"out": 1e-3})
    assert np.array_equal(Model(path, "camera").run(SAMPLES)[0], SAMPLES * 2)
    assert list(tmp_path.iterdir()) == [path]


def test_a_newer_model_format_is_refused(tmp_path):
    model = onnx.load(SHIPPED["default"])
    onnx.helper.set_model_props(model, {"framewatch": '{"format": 99, "task": "camera"}'})
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(InputError, match="newer Framewatch"):
        Model(tmp_path / "model.onnx", "camera")
