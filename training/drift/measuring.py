"""A detector's AP on labelled sets, beside their drift from its training images."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ...models.drift import Baseline, FeatureSet, Observer
from ...models.drift.comparison import MIN_IMAGES
from ...models.drift.observations import Prepared, spread_evenly
from ...models.drift.reading import MAX_SAMPLES
from ...models.errors import InputError
from ..datasets import LabelledImage, class_names
from ..datasets.labelled import read_picture
from ..fod.evaluate import Measures, score
from .analysis import Row

log = logging.getLogger(__name__)


def name_sets(paths: Sequence[Path]) -> list[str]:
    """By their last component, and as many before it as tell them apart."""
    parts = [path.resolve().parts for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        if len(set(names := ["/".join(each[-depth:]) for each in parts])) == len(paths):
            return names
    raise InputError("a set is given twice")


def kind_of(name: str) -> str:
    """`north/fog-2` is fog."""
    last = name.rpartition("/")[2]
    return re.sub(r"[-_ .]*[\d.]+$", "", last.removesuffix(".json").removesuffix(".yaml")) or last


def measure(
    site: str, baseline: Baseline, look: str, observer: Observer, sets: Mapping[str, Sequence[LabelledImage]]
) -> list[Row]:
    """The first of `sets` is the one without drift."""
    assert observer.detector
    if look not in baseline.looks:
        raise InputError(f"the baseline has no look {look!r}; choose from {', '.join(baseline.looks)}")
    for name, images in sets.items():
        if len(images) < MIN_IMAGES or not set(class_names(images)) & set(observer.detector.classes):
            known = ", ".join(observer.detector.classes[:8])
            raise InputError(
                f"{name}: a set needs {MIN_IMAGES} images, and objects of the detector's classes ({known})"
            )
    trained_on, rows, normal_kid = Baseline(baseline.looks[look], baseline.false_alarm_rate), [], None
    for name, images in sets.items():
        features, measures = _search(observer, [images[index] for index in spread_evenly(len(images), MAX_SAMPLES)])
        if not (rows or measures.ap50_95):
            raise InputError(f"{name}: the detector's AP is 0 without drift, so it has nothing to lose")
        scores, signals = trained_on.compare(features), trained_on.signals(next(iter(trained_on.looks)), features)
        assert scores.rfid is not None and scores.rkid is not None and scores.kid is not None
        normal_kid = normal_kid or scores.kid
        row = Row(
            site=site,
            name=name,
            kind=kind_of(name) if rows else None,
            ap=measures.ap50_95 or 0.0,
            ap_small=measures.ap_small,
            ap_medium=measures.ap_medium,
            ap_large=measures.ap_large,
            rfid=scores.rfid,
            rkid=scores.rkid,
            rkid_paper=scores.kid / normal_kid if normal_kid else None,
            shift=signals.shift,
            confidence=signals.confidence or 0,
            images=len(features),
        )
        rows.append(row)
        log.info("%s: AP %.3f, RFID %.1f", name, row.ap, row.rfid)
    return rows


def _search(observer: Observer, images: Sequence[LabelledImage]) -> tuple[FeatureSet, Measures]:
    assert observer.detector
    found = []

    def prepared() -> Iterator[Prepared]:
        for image in images:
            picture, findings = read_picture(image.path, observer.prepare_searched)
            found.append(findings)
            yield picture

    features = observer.gather(prepared(), contiguous=False)
    return features, score(images, found, observer.detector.classes, observer.detector.min_score).named
