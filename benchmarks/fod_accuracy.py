"""A debris model on every validation set: `fod_accuracy.py [MODEL]`."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
from common import DATA, print_table

from framewatch.models.fod import DebrisMonitor, DebrisState, Detector
from framewatch.models.monitor import Frame
from framewatch.models.sources import Source, list_images
from framewatch.training.datasets import LabelledImage, load, read_dataset
from framewatch.training.fod.evaluate import LOWEST_SCORE, evaluate, false_alarms, map_classes, score

FOD = DATA / "fod"
TRAFFIC_CLIPS = ("train/opencv_vtest_fixed", "val/motorway_sunny", "val/kitti_queue_stop", "val/station_platform_fixed")


def validation_sets() -> dict[str, list[LabelledImage]]:
    sets = {split: read_dataset(FOD / "foda_voc", split) for split in ("val_same_videos", "val", "ood_dark")}
    for name, splits in (("ood_tools_yolo", "val"), ("ood_screws_yolo", "val,test")):
        sets[name] = map_classes(read_dataset(FOD / name, splits), FOD / name / "class_map.json")
    return sets


def in_sun(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A sharp shadow over half of the picture, in linear light. Written apart from the training's shadows."""
    height, width = pixels.shape[:2]
    angle, (x, y) = rng.uniform(0, 2 * np.pi), rng.uniform(0.3, 0.7, 2) * (width, height)
    rows, columns = np.mgrid[:height, :width]
    shaded = ((columns - x) * np.cos(angle) + (rows - y) * np.sin(angle) + 0.5).clip(0, 1)[..., None]
    return expose(pixels, (1 - shaded) * [1.9, 2.1, 2.2] + shaded * [0.33, 0.25, 0.2])


def overexposed(pixels: np.ndarray, _: np.random.Generator) -> np.ndarray:
    """The ground's median at 245 of 255."""
    return expose(pixels, (245 / np.median(pixels)) ** 2.2)


def expose(pixels: np.ndarray, light: np.ndarray | float) -> np.ndarray:
    return (pixels * np.power(light, 1 / 2.2)).clip(0, 255).astype(np.uint8)


def set_rows(detector: Detector, sets: dict[str, list[LabelledImage]]) -> Iterator[list[object]]:
    for name, images in sets.items():
        result = evaluate(detector, images)
        values = (
            result.named.ap50,
            result.named.ap50_95,
            result.ranked.ap50,
            result.ranked.ap50_95,
            result.any_class.ap50,
        )
        yield [f"`{name}`", len(images), *(f"{value:.3f}" for value in values), f"{result.flagged:.1%}"]
    alarms = false_alarms(detector, FOD / "empty_val")
    yield ["`empty_val`", alarms.images, *"-----", f"{alarms.flagged:.1%}"]


def light_row(detector: Detector, images: list[LabelledImage], change: Callable[..., np.ndarray]) -> list[str]:
    rng = np.random.default_rng(0)

    def search(path: Path, min_score: float | None) -> object:
        jpeg = cv2.imencode(".jpg", change(load(path).pixels, rng))[1].tobytes()
        return detector.search(detector.prepare(jpeg), min_score=min_score)

    result = score(images, [search(image.path, LOWEST_SCORE) for image in images], detector.classes, detector.min_score)
    empty = np.mean([bool(search(path, None).detections) for path in list_images(FOD / "empty_val")])
    return [f"{result.named.ap50:.3f}", f"{result.any_class.ap50:.3f}", f"{result.flagged:.1%}", f"{empty:.1%}"]


def traffic_rows(detector: Detector) -> Iterator[list[object]]:
    """Whole street scenes, so bollards and signs count against it too."""
    for clip in TRAFFIC_CLIPS:
        monitor, state = DebrisMonitor(detector), DebrisState()
        frames = (Frame(clip, shot.picture, 0, shot.seconds) for shot in Source(DATA / "video" / f"{clip}.mp4", 2))
        outcomes = [monitor.process([frame], [state])[0] for frame in frames]
        boxes = np.mean([len(outcome.result.detections) for outcome in outcomes if outcome.result])
        opened = sum(alert.state == "opened" for outcome in outcomes for alert in outcome.alerts)
        yield [f"`{Path(clip).name}`", len(outcomes) // 2, f"{boxes:.2f}", opened]


if __name__ == "__main__":
    detector, sets = Detector(Path(sys.argv[1]) if sys.argv[1:] else None), validation_sets()
    ranked = ["mAP50, all labels ranked", "mAP50-95, all labels ranked"]
    print_table(
        ["Set", "Images", "mAP50", "mAP50-95", *ranked, "AP50 ignoring class", "Flagged"], set_rows(detector, sets)
    )
    lights = {"Sun and a hard shadow": in_sun, "Overexposed": overexposed}
    print_table(
        ["`val`, relit", "mAP50", "AP50 ignoring class", "Flagged", "`empty_val` flagged"],
        ([name, *light_row(detector, sets["val"], change)] for name, change in lights.items()),
    )
    print_table(["Clip with traffic", "Seconds", "Boxes a sample", "Incidents"], traffic_rows(detector))
