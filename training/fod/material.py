"""Gathering what the detector learns from, with masks made where none are given."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ...models.errors import InputError
from ...models.sources import list_images
from ..datasets import LabelledImage, class_names, read_dataset
from ..loop import Run
from .masks import boxinst, draw_masks, read_masks
from .synthesis.cutouts import Cutout, cut_out
from .synthesis.scenes import Material

HELD_OUT_SHARE = 0.03
MASK_STEPS = 600


@dataclass(frozen=True)
class Sources:
    datasets: Sequence[Path]
    split: str | None = None
    backgrounds: Sequence[Path] = ()
    masks: Path | None = None
    traffic: Path | None = None
    """A dataset of aircraft, vehicles and people."""
    backbone: Path | None = None


def gather(sources: Sources, run: Run, *, paste: bool) -> tuple[Material, Material]:
    """What to train on, and the same with other labelled images, held out to choose a threshold on."""
    images = [image for path in sources.datasets for image in read_dataset(path, sources.split)]
    if not class_names(images) or len(images) < 2:
        raise InputError(f"{sources.datasets[0]}: training needs at least two images and one labelled object")
    backgrounds = [file for folder in sources.backgrounds for file in list_images(folder)]
    traffic = read_dataset(sources.traffic) if sources.traffic else []
    held_out = _hold_out(images, np.random.default_rng(run.seed))
    training = [image for image in images if image.path not in held_out]
    material = Material(training, backgrounds, traffic_images=traffic)
    if paste:
        material = replace(
            material,
            cutouts=_cutouts(training, sources.masks, run.stage("masks", min(run.steps, MASK_STEPS)), sources),
            traffic_cutouts=_cutouts(traffic, None, run.stage("traffic", min(run.steps, MASK_STEPS // 2)), sources),
        )
    return material, replace(material, images=[image for image in images if image.path in held_out] or training)


def _hold_out(images: Sequence[LabelledImage], rng: np.random.Generator) -> set[Path]:
    """Never a class's first picture, so that every class is learnt."""
    shuffled = [images[index] for index in rng.permutation(len(images))]
    needed = set({name: image.path for image in shuffled for name in image.labels}.values())
    spare = [image.path for image in shuffled if image.path not in needed]
    return set(spare[: max(1, round(HELD_OUT_SHARE * len(images)))])


def _cutouts(
    images: Sequence[LabelledImage], masks: Path | None, run: Run, sources: Sources
) -> dict[str, list[Cutout]]:
    if masks:
        return cut_out(read_masks(masks, images))
    if not class_names(images):
        return {}
    return cut_out(zip(images, draw_masks(images, boxinst(images, run, sources.backbone)), strict=True))
