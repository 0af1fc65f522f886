"""Simulated approaches as datasets on disk."""

import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from ...models.errors import InputError
from ...models.files import check_new_folder
from ...models.images import encode_jpeg
from ..datasets import Item, Label, write_splits
from ..simulator.airport import SITES, Airport
from ..simulator.cockpit import CONDITIONS, render
from .funnel import Funnel

RUNWAY = "runway"

log = logging.getLogger(__name__)


def write_approaches(
    root: Path,
    funnel: Funnel,
    sites: Sequence[str] | None,
    conditions: Sequence[str] | None,
    sizes: Mapping[str, int],
    seed: int = 0,
) -> None:
    """A COCO dataset at `root/SITE/CONDITION` for each pair; `None` is all. `sizes` counts each split's images."""
    sites, conditions = _chosen(sites, SITES), _chosen(conditions, CONDITIONS)
    for site in sites:
        for condition in conditions:
            check_new_folder(root / site / condition)
    for site in sites:
        airport = Airport(SITES[site])
        for condition in conditions:
            splits = {split: _pictures(airport, condition, funnel, split, size, seed) for split, size in sizes.items()}
            write_splits(root / site / condition, {split: items for split, items in splits.items() if sizes[split]})
            log.info("wrote %s", root / site / condition)


def _chosen(names: Sequence[str] | None, known: Collection[str]) -> list[str]:
    if unknown := [name for name in names or () if name not in known]:
        raise InputError(f"the simulator has no {unknown[0]!r}; choose from {', '.join(known)}")
    return [name for name in known if names is None or name in names]


def _pictures(airport: Airport, condition: str, funnel: Funnel, split: str, count: int, seed: int) -> Iterator[Item]:
    # Every set has poses of its own, so no validation view is also trained on in another light.
    rng = np.random.default_rng([seed, airport.site.seed, *f"{condition}/{split}".encode()])
    for index, pose in enumerate(funnel.draw(rng, count)):
        pixels, xyxy = render(airport, pose, CONDITIONS[condition], rng)
        yield f"{split}{index:05}.jpg", encode_jpeg(pixels), [Label(RUNWAY, xyxy)] if xyxy else [], []
