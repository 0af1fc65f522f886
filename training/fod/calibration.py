"""Calibrating a debris model, so that it can run in int8 on a CPU and in float16 on a GPU."""

import base64
from pathlib import Path

import cv2
import numpy as np
import onnx

from ...models.errors import InputError
from ...models.files import replacing
from ...models.fod import Detector
from ...models.fod.detector import ORIGINAL_KEY
from ...models.fod.networks import NAMER
from ...models.graph import properties, set_properties
from ...models.images import resize
from ...models.runtime import METADATA_KEY, Compute, get_thread_limit
from ..calibration import add_calibration
from .synthesis.closeups import closeup
from .synthesis.scenes import SceneMaker


def calibrate_detector(source: Path, target: Path, maker: SceneMaker, pictures: int) -> None:
    """The weights stay as they are, so a study of `source` holds for `target` too."""
    detector = Detector(source, Compute("cpu", get_thread_limit(), "float32"))
    if not detector.namer:
        raise InputError(f"{source}: only a model with a namer, as `train fod` makes, can be calibrated")
    model, rng, side = onnx.load(source), np.random.default_rng(0), detector.network.input_wh[0]
    scenes = [cv2.cvtColor(maker.scene(rng, side).pixels, cv2.COLOR_BGR2RGB) for _ in range(pictures)]
    add_calibration(model, scenes, int8=True)
    key = f"{METADATA_KEY}.{NAMER}"
    namer = onnx.load_model_from_string(base64.b64decode(properties(model)[key]))
    crops = [resize(closeup(rng, maker)[0], (detector.namer.side, detector.namer.side)) for _ in range(pictures)]
    # In eight bits, one name in seven changes, and no time is saved.
    add_calibration(namer, crops, int8=False)
    carried = base64.b64encode(namer.SerializeToString()).decode()
    set_properties(model, {key: carried, ORIGINAL_KEY: detector.fingerprint})
    with replacing(target) as scratch:
        scratch.write_bytes(model.SerializeToString())
