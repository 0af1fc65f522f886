"""Training a next-frame predictor on clips and exporting it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...models.camera.predictor import SIDE
from ...models.camera.thresholds import Thresholds
from ...models.errors import InputError
from ...models.sources import list_clips
from ..export import export
from ..loop import Cosine, Run, Sampler, fit
from . import network, paper
from .samples import AugmentedSampler, PaperSampler, read_clip, simulated_clip

LEARNING_RATE = 3e-3
VALIDATION_SHARE = 0.1


def train_predictor(paths: Sequence[Path], simulated: int, run: Run, rate: float | None = None) -> None:
    clips = [read_clip(path) for path in list_clips(paths)] + [simulated_clip(seed) for seed in range(simulated)]
    torch.manual_seed(run.seed)
    predictor, sampler = network.MotionPredictor(), AugmentedSampler(clips, network.CONTEXT)
    schedule = Cosine(predictor, rate or LEARNING_RATE, run.steps)
    steps = fit(predictor, sampler, network.prediction_loss, schedule, run)
    metadata = _metadata(network.CONTEXT, "stretch", steps, run)
    export(predictor, _samples(sampler), run.output, metadata, {"expected": 0.05})


def train_paper_model(paths: Sequence[Path], run: Run, rate: float | None = None) -> None:
    clips = [read_clip(path) for path in list_clips(paths)]
    cuts = [len(clip.frames) - max(paper.CONTEXT + 1, round(VALIDATION_SHARE * len(clip.frames))) for clip in clips]
    if min(cuts) <= paper.CONTEXT:
        raise InputError(f"each clip needs {2 * paper.CONTEXT + 2} frames or more, to hold some out for validation")
    pairs = list(zip(clips, cuts, strict=True))
    sampler = PaperSampler([clip._replace(frames=clip.frames[:cut]) for clip, cut in pairs], paper.CONTEXT)
    held_out = PaperSampler([clip._replace(frames=clip.frames[cut:]) for clip, cut in pairs], paper.CONTEXT)
    torch.manual_seed(run.seed)
    predictor, epoch_steps = paper.ConvLstm(), max(1, paper.EPOCH_SAMPLES // run.batch_size)
    checked = min(100, run.steps * run.batch_size)
    schedule = paper.PaperSchedule(predictor, held_out, rate or paper.LEARNING_RATE, epoch_steps, checked)
    steps = fit(predictor, sampler, paper.cross_entropy, schedule, run)
    schedule.keep_best()
    metadata = _metadata(paper.CONTEXT, "pad", steps, run)
    export(predictor, _samples(sampler), run.output, metadata, {"expected": 0.5}, weights_as="float16")


def _samples(sampler: Sampler) -> np.ndarray:
    return np.stack([sampler(np.random.default_rng(seed))[0] for seed in range(3)])


def _metadata(context: int, fit: str, steps: int, run: Run) -> dict[str, Any]:
    return {
        "task": "camera",
        "preprocessing": {"side": SIDE, "channels": "grey", "context": context, "fit": fit},
        "thresholds": Thresholds()._asdict(),
        "training": {"steps": steps, "batch_size": run.batch_size},
    }
