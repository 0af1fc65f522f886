"""Each network on the chosen device: how far its outputs are from the CPU's in float32, and how fast it runs."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
from msgspec import Struct

from ..models.camera import Predictor
from ..models.camera.look import look_at
from ..models.drift import Extractor
from ..models.fod import Detector
from ..models.images import resize
from ..models.runtime import Compute, Model
from ..streams.settings import Settings

TOLERANCES = {"float32": 0.01, "float16": 0.03, "int8": 0.2}
"""GPUs multiply even float32 in reduced precision."""

Networks = dict[str, tuple[Model, np.ndarray]]
"""By name, with some inputs."""


class Checked(Struct):
    model: str
    provider: str
    precision: str
    batch_size: int
    frames_a_second: float
    difference: float
    """The worst output's root mean square error, over the root mean square of its values."""
    agrees: bool


def check_provider(
    settings: Settings,
    compute: Compute,
    pictures: Sequence[np.ndarray],
    monitors: Sequence[str],
    batch_sizes: Sequence[int],
    seconds: float,
) -> Iterator[Checked]:
    """`pictures` are consecutive BGR frames. Each speed is measured for `seconds`, without decoding."""
    for monitor in monitors:
        reference = _NETWORKS[monitor](settings, replace(compute, device="cpu", precision="float32"), pictures)
        for name, (model, inputs) in _NETWORKS[monitor](settings, compute, pictures).items():
            fixed = model.input.shape[0]
            for size in [fixed] if isinstance(fixed, int) else batch_sizes:
                batch = np.resize(inputs, (size, *inputs.shape[1:]))
                difference = max(map(_difference, model.run(batch), reference[name][0].run(batch)))
                speed = round(size * _runs_a_second(model, batch, seconds), 1)
                agrees = difference <= TOLERANCES[model.precision]
                yield Checked(name, model.provider, model.precision, size, speed, float(f"{difference:.2g}"), agrees)


def _camera(settings: Settings, compute: Compute, pictures: Sequence[np.ndarray]) -> Networks:
    predictor = Predictor(settings.camera.model, compute)
    views = [predictor.view(look.square, look.source_wh) for look in map(look_at, pictures)]
    contexts = [np.take(views, range(start, start + predictor.context), 0, mode="clip") for start in range(len(views))]
    return {"camera": (predictor.model, np.array(contexts))} if predictor.model else {}


def _debris(settings: Settings, compute: Compute, pictures: Sequence[np.ndarray]) -> Networks:
    detector, rgb = Detector(settings.fod.model, compute), [cv2.cvtColor(each, cv2.COLOR_BGR2RGB) for each in pictures]
    tiles = detector.network.as_input(np.array([resize(each, detector.network.input_wh) for each in rgb]))
    networks = {"fod": (detector.model, tiles)}
    if detector.namer:
        side = detector.namer.side
        networks["fod namer"] = detector.namer.model, np.array([resize(each, (side, side)) for each in rgb])
    return networks


def _drift(settings: Settings, compute: Compute, pictures: Sequence[np.ndarray]) -> Networks:
    extractor = Extractor(compute, settings.drift.weights, settings.drift.extractor or "inception")
    return {"drift": (extractor.model, np.array([extractor.prepare(each).pixels for each in pictures]))}


_NETWORKS: dict[str, Callable[[Settings, Compute, Sequence[np.ndarray]], Networks]] = {
    "camera": _camera,
    "fod": _debris,
    "drift": _drift,
}


def _difference(output: np.ndarray, expected: np.ndarray) -> float:
    if output.shape != expected.shape or not np.isfinite(output).all():
        return np.inf
    # A map of probabilities that are all near zero would make any error look large.
    size = max(float(np.linalg.norm(expected.astype(float))), 0.05 * expected.size**0.5, 1e-9)
    return float(np.linalg.norm(output.astype(float) - expected)) / size


def _runs_a_second(model: Model, batch: np.ndarray, seconds: float) -> float:
    started, runs = time.perf_counter(), 0
    while not runs or time.perf_counter() - started < seconds:
        model.run(batch)
        runs += 1
    return runs / (time.perf_counter() - started)
