"""What operators and the drift monitor have collected, as a dataset."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...models.errors import InputError
from ...models.fod import Detector
from ...models.images import read_header
from ..datasets import Item, Label, write_dataset

log = logging.getLogger(__name__)


def write_feedback(root: Path, not_debris: Iterable[bytes], drifted: Iterable[bytes], detector: Detector) -> int:
    """Pictures that are not debris have no objects. Drifted frames get the detector's own boxes, to be corrected."""

    def items() -> Iterator[Item]:
        count = 0
        for kind, images in (("not-debris", not_debris), ("drifted", drifted)):
            for image in images:
                try:
                    suffix = read_header(image).format.lower().replace("jpeg", "jpg")
                    found = detector.search(detector.prepare(image)).detections if kind == "drifted" else []
                except InputError as error:
                    log.warning("skipped a %s picture: %s", kind, error)
                    continue
                count += 1
                yield (
                    f"{kind}-{count:05}.{suffix}",
                    image,
                    [Label(each.label, tuple(each.xyxy.tolist())) for each in found],
                    [],
                )
        if not count:
            raise InputError("the console has no drifted frames and nothing marked as not debris")

    return write_dataset(root, "coco", "train", items())
