"""Driver checks and provider options for CUDA and TensorRT, with the driver library mocked."""

import ctypes
import logging
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import TensorProto, helper, numpy_helper

from framewatch.models import providers
from framewatch.models.session import Session, StoredGraph

WEIGHT_COUNT = 4


def mock_driver(monkeypatch, encoded_version):
    """Make libcuda.so.1 load and report `encoded_version`. Every other library is missing."""

    def write_version(reference):
        ctypes.cast(reference, ctypes.POINTER(ctypes.c_int)).contents.value = encoded_version

    def load_library(name):
        if name != "libcuda.so.1":
            raise OSError("cannot open shared object file")
        return SimpleNamespace(cuDriverGetVersion=write_version)

    monkeypatch.setattr(ctypes, "CDLL", load_library)
    monkeypatch.setattr(ort, "cuda_version", "13.0")


def test_preload_diagnostics_go_to_the_log_and_not_to_standard_output(monkeypatch, capsys, caplog):
    mock_driver(monkeypatch, 13000)
    with caplog.at_level(logging.INFO):
        providers.require_driver("cuda")
    assert capsys.readouterr().out == ""
    assert "Failed to load libcublas.so.13" in caplog.text


def test_a_driver_older_than_the_cuda_build_is_rejected_with_the_required_version(monkeypatch):
    mock_driver(monkeypatch, 12090)
    with pytest.raises(RuntimeError, match=r"supports CUDA 12, but ONNX Runtime needs CUDA 13; install driver 580"):
        providers.require_driver("cuda")


def create_stored_graph(directory, weights, storage):
    """Save `input * weights` under the same file and tensor names, whatever the weights are."""
    values = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, WEIGHT_COUNT])] for name in ("in", "out")]
    node = helper.make_node("Mul", ["in", "weights"], ["out"])
    graph = helper.make_graph([node], "scale", *values, [numpy_helper.from_array(weights, "weights")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=10)
    directory.mkdir()
    path = directory / "model.onnx"
    is_external = storage in ("data file", "bound")
    onnx.save(model, path, save_as_external_data=is_external, location="weights.bin", size_threshold=0)
    source = path.read_bytes() if storage == "bytes" else path
    bound_weights = {"weights": weights} if storage == "bound" else {}
    return StoredGraph(source, onnx.load(path, load_external_data=False), bound_weights, None)


@pytest.mark.parametrize("storage", ["file", "bytes", "data file", "bound"])
def test_the_tensorrt_cache_directory_depends_on_the_weights(monkeypatch, tmp_path, storage):
    cache_directories = []

    class RecordingSession(ort.InferenceSession):
        def __init__(self, graph, options, providers, enable_fallback):
            cache_directories.append(Path(providers[0][1]["trt_engine_cache_path"]))
            super().__init__(graph, options, providers=["CPUExecutionProvider"])

        def get_providers(self):
            return [providers.TENSORRT]

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(ort, "InferenceSession", RecordingSession)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [providers.TENSORRT])
    for name, scale in [("original", 1), ("copy", 1), ("retrained", 2)]:
        stored = create_stored_graph(tmp_path / name, np.full(WEIGHT_COUNT, scale, np.float32), storage)
        Session(stored, "tensorrt", "float32", threads=1)
    original, copy, retrained = cache_directories
    assert copy == original
    assert retrained != original
    assert retrained.is_dir()
