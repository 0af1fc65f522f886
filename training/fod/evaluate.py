"""Scoring a detector as it is served: COCO's measures, and what happens at its threshold."""

import contextlib
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from matplotlib.figure import Figure
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ...models.errors import InputError
from ...models.files import replacing
from ...models.fod.detector import Detector, Findings
from ...models.sources import Source, readable
from ..datasets import Label, LabelledImage, class_names
from ..datasets.coco import as_coco
from ..datasets.labelled import read_picture, read_text

LOWEST_SCORE = 0.05
LEAST_CLASS_SCORE = 0.001
ANY = "any class"


class Measures(msgspec.Struct):
    """`None` where the data has nothing to measure it on."""

    ap50: float | None
    ap50_95: float | None
    ap_small: float | None
    ap_medium: float | None
    ap_large: float | None
    precision: float | None
    recall: float | None
    """At the detector's threshold and an IoU of 0.5."""


class Evaluation(msgspec.Struct):
    images: int
    objects: int
    threshold: float
    flagged: float
    """The share of images with a detection at the threshold."""
    named: Measures
    """One label per box, as served."""
    ranked: Measures
    """Every box scored for every class, as YOLO's own validation does."""
    any_class: Measures
    ap50_by_class: dict[str, float]
    curves: dict[str, list[float]]
    """Precision at each recall from 0 to 1, at an IoU of 0.5."""


class FalseAlarms(msgspec.Struct):
    images: int
    flagged: float
    detections: int


def evaluate(detector: Detector, images: Iterable[LabelledImage]) -> Evaluation:
    lowest, searched = min(LOWEST_SCORE, detector.min_score), []
    for image in images:
        searched.append((image, detector.search(read_picture(image.path, detector.prepare), min_score=lowest)))
    return score(
        [image for image, _ in searched], [found for _, found in searched], detector.classes, detector.min_score
    )


def score(
    images: Sequence[LabelledImage], found: Sequence[Findings], classes: Sequence[str], threshold: float
) -> Evaluation:
    boxes = [(number, *pair) for number, each in enumerate(found, 1) for pair in zip(*each, strict=True)]
    served = [(number, detection.label, detection.box, detection.score) for number, detection, _ in boxes]
    every_class = [
        (number, name, detection.box, weighted)
        for number, detection, probabilities in boxes
        for name, weighted in zip(classes, (detection.score * probabilities).tolist(), strict=True)
        if weighted >= LEAST_CLASS_SCORE
    ]
    names = sorted({*classes, *class_names(images)})
    named, curves = _measure(images, served, names, threshold)
    as_one = [_renamed(image, dict.fromkeys([*names, *(name for name, _ in image.crowds)], ANY)) for image in images]
    any_class, any_curve = _measure(as_one, [(number, ANY, *rest) for number, _, *rest in served], [ANY], threshold)
    return Evaluation(
        len(images),
        sum(len(image.objects) for image in images),
        threshold,
        round(float(np.mean([any(each.score >= threshold for each in detections) for detections, _ in found])), 4),
        named,
        msgspec.structs.replace(_measure(images, every_class, names, threshold)[0], precision=None, recall=None),
        any_class,
        {name: round(float(np.mean(curve)), 4) for name, curve in curves.items()},
        any_curve | curves,
    )


def false_alarms(detector: Detector, empty: Path) -> FalseAlarms:
    pictures = readable(Source(empty), detector.prepare, str(empty))
    counts = np.array([len(detector.search(picture).detections) for _, picture in pictures])
    return FalseAlarms(len(counts), round(float((counts > 0).mean()), 4), int(counts.sum()))


def map_classes(images: Sequence[LabelledImage], file: Path) -> list[LabelledImage]:
    """Rename classes by a JSON object. Those it leaves out or maps to null keep their names."""
    try:
        names = msgspec.json.decode(read_text(file), type=dict[str, str | None])
    except msgspec.DecodeError as error:
        raise InputError(
            f"{file}: expected a JSON object from the dataset's class names to the model's: {error}"
        ) from error
    return [_renamed(image, names) for image in images]


def draw_curves(evaluation: Evaluation, path: Path) -> None:
    figure = Figure((9, 6), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1), ylim=(0, 1.02), title="Precision and recall at IoU 0.5")
    lines = [
        axes.plot(np.linspace(0, 1, len(curve)), curve, linewidth=3 if name == ANY else 1)[0]
        for name, curve in evaluation.curves.items()
    ]
    labels = [f"{name} {np.mean(curve):.2f}" for name, curve in evaluation.curves.items()]
    for text in figure.legend(lines[:36], labels[:36], loc="outside right upper", fontsize="x-small").get_texts():
        text.set_parse_math(False)
    with replacing(path) as scratch:
        figure.savefig(scratch)


def _renamed(image: LabelledImage, names: Mapping[str, str | None]) -> LabelledImage:
    objects, crowds = (
        [Label(names.get(name) or name, xyxy) for name, xyxy in each] for each in (image.objects, image.crowds)
    )
    return replace(image, objects=objects, crowds=crowds)


def _measure(
    images: Sequence[LabelledImage], rows: Sequence[Any], classes: Sequence[str], threshold: float
) -> tuple[Measures, dict[str, list[float]]]:
    truth, ours = COCO(), COCO()
    content: Any = as_coco(images, classes)
    results = [
        {"id": number, "image_id": image, "category_id": classes.index(name) + 1}
        | {"bbox": list(box), "area": box[2] * box[3], "score": value}
        for number, (image, name, box, value) in enumerate(rows, 1)
    ]
    truth.dataset, ours.dataset = content, content | {"annotations": results}
    with contextlib.redirect_stdout(io.StringIO()):
        truth.createIndex()
        ours.createIndex()
        scorer: Any = COCOeval(truth, ours, "bbox")
        scorer.params.maxDets = [100]
        scorer.evaluate()
        scorer.accumulate()
    # By IoU, recall, class and size; -1 where there is no such object.
    precision = scorer.eval["precision"][..., 0]
    hits = reported = objects = 0
    for each in filter(None, scorer.evalImgs):
        if each["aRng"] == scorer.params.areaRng[0]:
            counted = (np.array(each["dtScores"]) >= threshold) & ~each["dtIgnore"][0].astype(bool)
            hits, reported = hits + int((each["dtMatches"][0][counted] > 0).sum()), reported + int(counted.sum())
            objects += int((each["gtIgnore"] == 0).sum())
    averages = [_mean(part) for part in (precision[0, ..., 0], *np.moveaxis(precision, 3, 0))]
    shares = [round(hits / total, 4) if total else None for total in (reported, objects)]
    curves = {
        name: curve.round(4).tolist()
        for name, curve in zip(classes, precision[0, ..., 0].T, strict=True)
        if curve[0] >= 0
    }
    return Measures(*averages, *shares), curves


def _mean(precision: np.ndarray) -> float | None:
    return round(float(precision[precision >= 0].mean()), 4) if (precision >= 0).any() else None
