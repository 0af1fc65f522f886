import os

import numpy as np
import onnx
import pytest
import torch
from support import framewatch, json_lines, street, write_video

from framewatch.models.camera import Predictor
from framewatch.training.camera import paper
from framewatch.training.loop import Cosine, Run, fit


def test_train_camera_learns_from_a_video(tmp_path):
    clip = write_video(tmp_path / "drive.avi", street())
    framewatch("train", "camera", clip, "-o", "model.onnx", "--steps", 150, "--batch-size", 16)
    trained, naive = (
        np.mean(
            [line["mse"] for line in json_lines(framewatch("camera", "scan", clip, "--json", "--model", model))[3:]]
        )
        for model in ("model.onnx", "previous-frame")
    )
    assert trained < 0.9 * naive


def test_the_papers_network_has_its_published_size():
    assert sum(parameter.numel() for parameter in paper.ConvLstm().parameters()) == 742_465


def test_the_papers_output_is_its_3d_convolution_at_the_last_step():
    network, context = paper.ConvLstm().eval(), torch.rand(2, 5, 8, 8) * 255
    volume = torch.stack(network.layers((context / 255).split(1, 1)), 2)
    torch.testing.assert_close(network.logits(context), network.output(volume)[:, 0, -1])


def test_the_papers_recipe_exports_float16_weights(tmp_path):
    clip = write_video(tmp_path / "drive.avi", street()[:20])
    framewatch("train", "camera", clip, "--network", "paper", "-o", "model.onnx", "--steps", 1, "--batch-size", 1)
    largest = max(onnx.load(tmp_path / "model.onnx").graph.initializer, key=lambda tensor: len(tensor.raw_data))
    assert largest.data_type == onnx.TensorProto.FLOAT16
    assert (Predictor(tmp_path / "model.onnx").context, Predictor(tmp_path / "model.onnx").fit) == (5, "pad")


def test_the_papers_schedule_lowers_the_rate_and_then_stops():
    def sampler(rng):
        return rng.integers(0, 256, (5, 4, 4), np.uint8), np.zeros((4, 4), np.float32)

    schedule = paper.PaperSchedule(paper.ConvLstm(), sampler, 0.001, epoch_steps=1, samples=1)
    assert [schedule.before_step(step) for step in range(1, 9)] == [True] * 7 + [False]
    assert schedule.optimiser.param_groups[0]["lr"] == pytest.approx(0.0001)


def test_a_resumed_run_ends_where_an_unbroken_one_does(tmp_path):
    def train(*runs):
        for run in runs:
            torch.manual_seed(0)
            network = torch.nn.Linear(3, 1)
            schedule = Cosine(network, 0.1, 20)
            fit(
                network,
                lambda rng: (rng.random(3, np.float32),),
                lambda net, batch: net(batch[0]).square().mean(),
                schedule,
                run,
            )
        return network.weight

    broken = train(Run(tmp_path / "a.onnx", 8, 4), Run(tmp_path / "a.onnx", 20, 4, resume=True))
    torch.testing.assert_close(broken, train(Run(tmp_path / "b.onnx", 20, 4)))


def test_a_stage_starts_again_when_the_one_before_it_has_trained_further(tmp_path):
    run = Run(tmp_path / "model.onnx", 10, 4, resume=True)
    first = run.stage("first", 10)
    first.checkpoint.touch()
    assert not run.stage("second", 5, after=first).resume
    run.stage("second", 5).checkpoint.touch()
    assert run.stage("second", 5, after=first).resume
    os.utime(first.checkpoint, (4e9, 4e9))
    assert not run.stage("second", 5, after=first).resume
