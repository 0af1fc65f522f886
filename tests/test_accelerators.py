"""What a GPU is given: fixed batches across cameras, decoded ahead. A software renderer stands in for the hardware."""

import threading
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from programs import program
from support import framewatch, jpegs, json_lines, runway, street

from framewatch.infra import provider_check
from framewatch.models.camera import CameraMonitor, CameraState, Predictor
from framewatch.models.camera.predictor import SHIPPED
from framewatch.models.errors import InputError
from framewatch.models.fixed_batches import BATCH_SIZES, FixedBatches
from framewatch.models.fod import DebrisMonitor, DebrisState, Detector
from framewatch.models.monitor import Frame, SampledState, samples
from framewatch.models.overlap import ahead
from framewatch.models.runtime import Compute, Model
from framewatch.streams.settings import Settings


@pytest.fixture
def software_gpu():
    if not find_spec("onnxruntime_ep_webgpu"):
        pytest.skip("the WebGPU plugin is not installed")
    folder = Path(program("chromium")).parents[1] / "lib" / "chromium"
    drivers = {"VK_ICD_FILENAMES": str(folder / "vk_swiftshader_icd.json"), "LD_LIBRARY_PATH": str(folder)}
    return drivers | {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}


def test_a_plugin_provider_agrees_with_the_cpu(software_gpu):
    sizes = ["--batch-size", 3, "--batch-size", 33]
    done = framewatch(
        "model", "check", "camera", "--device", "webgpu", *sizes, "--seconds", 0, "--json", env=software_gpu
    )
    rows = [(row["provider"], row["batch_size"], row["difference"] < 1e-4) for row in json_lines(done)]
    assert rows == [("WebGpuExecutionProvider", 3, True), ("WebGpuExecutionProvider", 33, True)]


def test_the_check_times_every_model_and_batch_size():
    sizes = ["--batch-size", 1, "--batch-size", 2]
    rows = json_lines(framewatch("model", "check", "--device", "cpu", *sizes, "--seconds", 0, "--json"))
    models = [("camera", "float32"), ("fod", "int8"), ("fod namer", "float32"), ("drift", "int8")]
    assert [(row["model"], row["precision"]) for row in rows[::2]] == models
    assert all(row["agrees"] and row["frames_a_second"] > 0 for row in rows)


@pytest.mark.parametrize("factor", [1.03, np.nan])
def test_the_check_fails_a_provider_that_computes_something_else(monkeypatch, factor):
    run = Model.run
    monkeypatch.setattr(
        Model, "run", lambda model, batch: [run(model, batch)[0] * (factor if model.compute.precision == "auto" else 1)]
    )
    (row,) = provider_check.check_provider(Settings(), Compute("cpu"), street()[:4], ["camera"], [2], 0)
    assert not row.agrees


@pytest.mark.parametrize(
    ("device", "message"),
    [
        ("tensorrt", "TensorRT does not load"),
        ("gpu", "expected auto, cpu, cuda, tensorrt"),
        (__file__, "does not load"),
    ],
)
def test_a_device_that_cannot_be_used_is_refused(device, message):
    done = framewatch("model", "check", "camera", "--device", device, status=2, env={"CUDA_VISIBLE_DEVICES": ""})
    assert message in done.stderr


def test_any_batch_runs_in_the_warmed_sizes_and_keeps_its_outputs():
    session = ort.InferenceSession(SHIPPED["default"], providers=["CPUExecutionProvider"])
    fixed, rng = FixedBatches(session, (3, 64, 64), np.uint8), np.random.default_rng(0)
    batches = [rng.integers(0, 256, (size, 3, 64, 64), np.uint8) for size in (*BATCH_SIZES, *rng.integers(1, 80, 8))]
    outputs = [fixed.run(batch)[0] for batch in batches]
    for batch, output in zip(batches, outputs, strict=True):
        np.testing.assert_allclose(output, session.run(None, {"pixels": batch})[0], atol=0.01)


def test_cameras_share_the_detectors_batches_and_get_their_own_results(monkeypatch):
    feeds = [runway(4, [(100 + 60 * camera, 150)]) for camera in range(5)]
    frames = [Frame(str(camera), feed[seq], seq, seq) for seq in range(4) for camera, feed in enumerate(feeds)]

    def watch(detector, step):
        monitor, states = DebrisMonitor(detector), {frame.source: DebrisState() for frame in frames}
        batches = (frames[start : start + step] for start in range(0, len(frames), step))
        return [each for batch in batches for each in monitor.process(batch, [states[one.source] for one in batch])]

    alone, detector, sizes = watch(Detector(None, Compute("cpu", 1)), 1), Detector(None, Compute("cpu", 2)), []
    monkeypatch.setattr(Model, "batch_size", 32)
    search = detector.network.search
    monkeypatch.setattr(detector.network, "search", lambda tiles: sizes.append(len(tiles)) or search(tiles))
    together = watch(detector, len(frames))
    assert sizes[0] == 5 * len(detector.tiles((480, 270)))
    assert [each.result for each in together] == [each.result for each in alone]
    assert len({alert.source for each in together for alert in each.alerts}) == 5


def test_threads_change_no_verdict():
    images = jpegs(street()[:40])
    images[20], images[30] = images[5], b"broken"
    frames = [Frame("bus", image, seq, seq / 10) for seq, image in enumerate(images)]
    one, three = (
        CameraMonitor(Predictor(compute=Compute("cpu", threads))).process(frames, [CameraState()] * len(frames))
        for threads in (1, 3)
    )
    assert one == three
    assert (one[20].result.kind, bool(one[30].error)) == ("replay", True)


def test_decoding_goes_on_while_the_caller_works_but_not_far():
    started, second = [], threading.Event()

    def work(item):
        started.append(item)
        return second.set() if item == 1 else item

    assert next(ahead(work, range(1000), 2)) == (0, 0)
    assert second.wait(10)
    assert len(started) <= 5


def test_what_was_read_before_a_source_failed_is_not_lost():
    def source():
        yield from range(3)
        raise InputError("the stream stopped")

    results = []
    with pytest.raises(InputError, match="stopped"):
        results.extend(ahead(str, source(), 4))
    assert results == [(0, "0"), (1, "1"), (2, "2")]


@pytest.mark.parametrize("seed", range(10))
def test_a_sample_is_the_first_readable_frame_of_its_period(seed):
    rng, states = np.random.default_rng(seed), {name: SampledState() for name in "ab"}
    frames = [Frame(str(rng.choice([*states])), b"x" * int(rng.random() < 0.6), seq, seq / 5) for seq in range(60)]

    def prepare(picture):
        if not picture:
            raise InputError("empty")
        return picture

    firsts = {(frame.source, frame.seq // 5): frame.seq for frame in reversed(frames) if frame.picture}
    found = samples(frames, [states[frame.source] for frame in frames], 1, prepare, threads=1 + seed % 2)
    assert [index for index, result in found if result == b"x"] == sorted(firsts.values())
