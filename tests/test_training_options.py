"""`--resume` and `--threads` of the training commands."""

import cv2
import numpy as np
import onnx
import onnxruntime as ort
import pytest
import torch
from support import street, write_video
from threadpoolctl import threadpool_limits

from framewatch.cli import train
from framewatch.models.errors import InputError
from framewatch.models.images import encode_jpeg
from framewatch.models.runtime import Compute
from framewatch.training.calibration import add_calibration
from framewatch.training.datasets import Label, write_dataset
from framewatch.training.export import export


@pytest.fixture(autouse=True)
def restore_thread_limits():
    """The commands set process-wide limits."""
    opencv_thread_count = cv2.getNumThreads()
    torch_thread_count = torch.get_num_threads()
    with threadpool_limits():
        yield
    cv2.setNumThreads(opencv_thread_count)
    torch.set_num_threads(torch_thread_count)


@pytest.fixture
def dataset(tmp_path):
    labels = [Label("bolt", (20, 20, 60, 60))]
    items = [(f"{index}.jpg", encode_jpeg(frame), labels, []) for index, frame in enumerate(street()[:3])]
    write_dataset(tmp_path / "dataset", "coco", "train", items)
    return tmp_path / "dataset"


@pytest.mark.parametrize("trainer", ["fod", "camera", "paper"])
def test_resume_without_a_checkpoint_keeps_the_existing_model(tmp_path, dataset, trainer):
    output = tmp_path / "model.onnx"
    output.write_bytes(b"a trained model")
    options = {"output": output, "steps": 1, "batch_size": 2, "resume": True}
    clip = write_video(tmp_path / "drive.avi", street()[:20])
    with pytest.raises(InputError, match="no checkpoint to resume from"):
        if trainer == "fod":
            train.fod([dataset], **options)
        else:
            train.camera([clip], network="paper" if trainer == "paper" else "default", **options)
    assert output.read_bytes() == b"a trained model"


class TinyNetwork(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.Conv2d(4, 1, 1))

    def forward(self, pixels):
        return self.layers(pixels.permute(0, 3, 1, 2).float() / 255)


def test_threads_limit_the_sessions_of_export_and_calibration(monkeypatch, tmp_path):
    thread_counts = []

    class RecordingSession(ort.InferenceSession):
        def __init__(self, *arguments, **keywords):
            super().__init__(*arguments, **keywords)
            thread_counts.append(self.get_session_options().intra_op_num_threads)

    monkeypatch.setattr(ort, "InferenceSession", RecordingSession)
    Compute(threads=3).limit_libraries()
    images = np.random.default_rng(0).integers(0, 256, (3, 16, 16, 3), np.uint8)
    export(TinyNetwork(), images, tmp_path / "model.onnx", {"task": "camera"}, {"out": 1e-3})
    assert thread_counts == [3]
    thread_counts.clear()
    add_calibration(onnx.load(tmp_path / "model.onnx"), list(images), int8=True)
    assert set(thread_counts) == {3}
