"""Training the debris detector: the finder, the namer and the refiner in turn, exported as one file."""

import logging
import math
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import torch

from ...models.errors import InputError
from ...models.fod import Detector
from ...models.fod.crops import NAMING_SIDE
from ...models.fod.networks import NAMER
from ...models.fod.tiles import PADDING, SIDE, SMALLEST_OBJECT
from ..datasets import class_names
from ..export import export
from ..loop import Cosine, Run, fit
from .calibration import calibrate_detector
from .finder import Finder, FinderSampler, finder_loss
from .material import Sources, gather
from .namer import Namer, NamerSampler, namer_loss
from .refiner import Refiner, SecondLook, refiner_loss
from .synthesis.closeups import misplaced_closeup
from .synthesis.photos import Augmentation
from .synthesis.scenes import Mix, SceneMaker
from .threshold import choose_threshold

PHASES = ((0.4, Mix(0.45, 0)), (0.8, Mix(0.42, 0.3)), (1, Mix(0.6, 0.3)))
"""Up to each share of the steps: lone objects first, piles next, and last more photographs, whose boxes are exact."""
TOOLS_MIX, TOOLS_SHARE = Mix(0.35, 0.4, 0.4), 0.15
NAMING_SHARE = 0.3
"""The steps of the namer and of the refiner, each as a share of the finder's."""
MIN_CLASS_PROBABILITY = 0.5
CALIBRATION_PICTURES = 200

log = logging.getLogger(__name__)


def train_fod(sources: Sources, augmentation: Augmentation, run: Run, min_score: float | None = None) -> None:
    finding = run.stage("finder", run.steps)
    if run.resume and run.output.exists() and not finding.resume:
        raise InputError(
            f"{finding.checkpoint}: no checkpoint to resume from; training from step 0 would overwrite {run.output}."
            " Give another --output, or omit --resume to replace that file"
        )
    material, held_out = gather(sources, run, paste=augmentation.randomise)
    classes, maker = class_names(material.images), SceneMaker(material, augmentation, run.seed)
    torch.manual_seed(run.seed)
    # Both now, so that missing weights show before the training and not after it.
    finder, namer = Finder(sources.backbone), Namer(len(classes), sources.backbone)

    log.info("training the finder")
    _train_finder(finder, maker, finding)

    log.info("training the namer")
    naming = run.stage(NAMER, max(1, round(NAMING_SHARE * run.steps)), after=finding)
    sampler = NamerSampler(maker, classes, finder, min(run.steps, 10_000), run)
    if not naming.resume:
        namer.fit_head(sampler, min(max(4 * run.steps, 32), 8000), run)
    fit(namer, sampler, namer_loss, Cosine(namer, 1.5e-4, naming.steps), naming)

    log.info("training the refiner")
    refiner, refining = Refiner(), run.stage("refiner", naming.steps, after=naming)
    schedule = Cosine(refiner, 5e-3, refining.steps)
    fit(refiner, partial(misplaced_closeup, maker=maker), partial(refiner_loss, namer), schedule, refining)

    if augmentation.randomise:
        log.info("training the finder on tools")
        _train_on_tools(finder, maker, run.stage("tools", math.ceil(TOOLS_SHARE * run.steps), after=finding))

    metadata = {
        "task": "fod",
        "classes": classes,
        "preprocessing": {"side": SIDE, "channels": "RGB", "fit": "top left", "padding": PADDING}
        | {"smallest_object": SMALLEST_OBJECT},
        "thresholds": {"min_score": 0, "min_class_probability": MIN_CLASS_PROBABILITY},
        "training": {"images": len(material.images), "steps": run.steps, "batch_size": run.batch_size}
        | asdict(augmentation),
    }
    samples = [maker.scene(np.random.default_rng(seed), SIDE).pixels for seed in range(3)]
    with TemporaryDirectory() as scratch:
        part, plain, draft = (Path(scratch, f"{name}.onnx") for name in (NAMER, "plain", "draft"))
        crops = np.stack([cv2.resize(pixels, (NAMING_SIDE,) * 2) for pixels in samples])
        tolerances = dict.fromkeys(["classes", "factor", "box"], 0.05)
        export(SecondLook(namer, refiner), crops, part, {"task": NAMER}, tolerances, weights_as="float16")

        def save(path: Path) -> None:
            _export_finder(finder, np.stack(samples), plain, metadata, part)
            calibrate_detector(plain, path, maker, min(run.steps, CALIBRATION_PICTURES))

        if min_score is None:
            save(draft)
            trial, scenes = Detector(draft, run.compute), SceneMaker(held_out, augmentation)
            min_score = choose_threshold(trial, scenes, min(run.steps, 1000))
        log.info("threshold %.2f", min_score)
        metadata["thresholds"]["min_score"] = min_score
        save(run.output)


def _train_finder(finder: Finder, maker: SceneMaker, run: Run) -> None:
    schedule, resume = Cosine(finder, 2e-3, run.steps), run.resume
    for share, maker.mix in PHASES:
        until = math.ceil(share * run.steps)
        fit(finder, FinderSampler(maker), finder_loss, schedule, replace(run, resume=resume), until)
        resume = True
    maker.mix = Mix()


def _train_on_tools(finder: Finder, maker: SceneMaker, run: Run) -> None:
    """A few photographed tools do not teach that a handle and its head are one object, or that pliers are no person."""
    maker.mix = TOOLS_MIX
    fit(finder, FinderSampler(maker), finder_loss, Cosine(finder, 5e-4, run.steps), replace(run, seed=run.seed + 1))


def _export_finder(finder: Finder, samples: np.ndarray, path: Path, metadata: dict[str, Any], namer: Path) -> None:
    # Weights are rounded to float16, and cells on bare ground guess boxes many hundred pixels wide.
    tolerances = {"boxes": 24, "scores": 0.05, "traffic": 0.05}
    export(finder, samples, path, metadata, tolerances, weights_as="float16", parts={NAMER: namer})
