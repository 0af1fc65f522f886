"""Synthetic images as a dataset on disk."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from ....models.images import encode_jpeg
from ...datasets import Format, Label, write_dataset
from ..contact_sheet import ContactSheet
from .scenes import SceneMaker
from .sria import Synthetic

UNKNOWN = "unknown"
SHEET = "contact-sheet.jpg"


def randomised(maker: SceneMaker, count: int, side: int, seed: int) -> Iterator[Synthetic]:
    """The scenes that `train fod` makes as it goes."""
    for index in range(count):
        scene = maker.scene(np.random.default_rng([seed, index]), side)
        boxes = zip(scene.labels, scene.xyxy.tolist(), strict=True)
        yield Synthetic(f"scene{index:05}", scene.pixels, [Label(name or UNKNOWN, tuple(xyxy)) for name, xyxy in boxes])


def write_synthetic(
    root: Path, format: Format, images: Iterable[Synthetic], classes: Mapping[int, str] | None = None
) -> int:
    """`classes` are the source dataset's ids, which the result keeps so that the two can be merged."""
    sheet = ContactSheet()

    def files() -> Iterator[tuple[str, bytes, list[Label], list[Label]]]:
        for name, pixels, objects in images:
            sheet.offer(pixels, objects)
            yield f"{name}.jpg", encode_jpeg(pixels, 95), objects, []

    count = write_dataset(root, format, "train", files(), classes)
    (root / SHEET).write_bytes(sheet.as_jpeg())
    return count
