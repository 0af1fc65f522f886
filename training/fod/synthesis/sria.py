"""Algorithm 1 of Farooq et al.: six batches of synthetic images per class."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....models.fod.tiles import areas, intersections
from ...datasets import Label
from .cutouts import Cutout
from .photos import LEAST_VISIBLE, Photos, ground_view
from .scenes import pick

MOST_PER_BATCH = 65
ROTATION_DEGREES = 45
SCALES = (0.25, 0.6)
MOST_OCCLUDED = 0.6
MOST_INSTANCES = 6
PLACING_ATTEMPTS = 20


class Batch(NamedTuple):
    rotate: bool = False
    scale: bool = False
    occlude: bool = False
    instances: bool = False


BATCHES = (
    Batch(occlude=True),
    Batch(rotate=True, scale=True, occlude=True),
    Batch(instances=True),
    Batch(scale=True, rotate=True, instances=True),
    Batch(rotate=True, occlude=True),
    Batch(scale=True, occlude=True),
)
"""Every batch also truncates."""


class Synthetic(NamedTuple):
    name: str
    pixels: np.ndarray
    objects: list[Label]


def synthesize(
    cutouts: Mapping[str, Sequence[Cutout]], backgrounds: Sequence[Path], side: int, seed: int, most_per_batch: int
) -> Iterator[Synthetic]:
    photos, groups = Photos(), list(cutouts.values())
    for class_number, own in enumerate(groups):
        for batch_number, batch in enumerate(BATCHES, 1):
            rng = np.random.default_rng([seed, class_number, batch_number])
            for index in range(rng.integers(1, most_per_batch + 1)):
                background = photos[pick(rng, backgrounds)]
                pixels = ground_view(
                    rng, background, (side, side), side / min(background.shape[:2]) * rng.uniform(1, 1.5)
                )
                chosen = [pick(rng, own) for _ in range(rng.integers(1, MOST_INSTANCES + 1) if batch.instances else 1)]
                if batch.occlude:
                    chosen.append(pick(rng, pick(rng, groups)))
                objects = _compose(rng, pixels, chosen, batch)
                yield Synthetic(f"class{class_number:02}-batch{batch_number}-{index:02}", pixels, objects)


def _compose(rng: np.random.Generator, pixels: np.ndarray, cutouts: Sequence[Cutout], batch: Batch) -> list[Label]:
    placed: list[Label] = []
    for cutout in cutouts:
        # Scale is the object's longer side as a share of the image's, so that small objects do not vanish.
        wanted = rng.uniform(*SCALES) * len(pixels) if batch.scale else min(cutout.size_wh.max(), len(pixels))
        spin, *tilt = rng.uniform(-ROTATION_DEGREES, ROTATION_DEGREES, 3) * batch.rotate
        cutout = cutout.turned(wanted / cutout.size_wh.max(), spin, (tilt[0], tilt[1]))
        corner = _place(rng, pixels, cutout, np.array([label.xyxy for label in placed]).reshape(-1, 4), batch.occlude)
        if corner is not None and (xyxy := cutout.paste(pixels, corner, blend=False)) is not None:
            placed.append(Label(str(cutout.label), tuple(xyxy.tolist())))
    return placed


def _place(
    rng: np.random.Generator, pixels: np.ndarray, cutout: Cutout, others: np.ndarray, occlude: bool
) -> np.ndarray | None:
    solid = cutout.bgra[..., 3] > 127
    for _ in range(PLACING_ATTEMPTS):
        # An occluder lands on or beside the object before it.
        area = (
            others[-1] + np.array([-1, -1, 1, 1]) * np.tile(cutout.size_wh, 2) / 2 if occlude and len(others) else None
        )
        centre = rng.uniform(0, len(pixels), 2) if area is None else rng.uniform(area[:2], area[2:])
        corner = np.round(centre - cutout.size_wh / 2).astype(int)
        covered = intersections(np.array([[*corner, *corner + cutout.size_wh]]), others) / areas(others)
        windows = cutout.overlap(pixels, corner)
        if (
            windows
            and solid[windows[1]].sum() >= LEAST_VISIBLE * solid.sum()
            and (covered <= MOST_OCCLUDED * occlude).all()
        ):
            return corner
    return None
