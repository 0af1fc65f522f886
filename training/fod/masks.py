"""Objects' masks from their boxes: making, storing and scoring them."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch

from ...models.errors import InputError
from ...models.fod.tiles import areas
from ..datasets import LabelledImage, load
from ..loop import Cosine, Run, fit
from .boxinst import BoxSampler, MaskLoss, MaskNetwork, outline

MAX_OBJECTS = 255

Outliner = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From BGR pixels and one xyxy box to a boolean mask of the picture's size."""


def boxinst(images: Sequence[LabelledImage], run: Run, backbone: Path | None = None) -> Outliner:
    if not any(image.objects for image in images):
        raise InputError("the dataset has no boxes to learn masks from")
    torch.manual_seed(run.seed)
    network = MaskNetwork(backbone)
    fit(network, BoxSampler(images), MaskLoss(run.steps), Cosine(network, 2e-3, run.steps), run)
    return partial(outline, network)


def otsu(pixels: np.ndarray, xyxy: np.ndarray) -> np.ndarray:
    """The paper's baseline: split the box's grey levels in two, and take the part that is rarer on its edge."""
    window, mask = _window(xyxy), np.zeros(pixels.shape[:2], bool)
    bright = cv2.threshold(cv2.cvtColor(pixels[window], cv2.COLOR_BGR2GRAY), 0, 1, cv2.THRESH_OTSU)[1] > 0
    edge = np.concatenate([bright[0], bright[-1], bright[:, 0], bright[:, -1]])
    mask[window] = ~bright if edge.mean() > 0.5 else bright
    return mask


def draw_masks(images: Sequence[LabelledImage], outliner: Outliner) -> Iterator[np.ndarray]:
    """A grey picture per image: 0 is ground, 255 the first object, 254 the second, and so on."""
    for image in images:
        pixels = load(image.path).pixels
        levels = np.zeros(pixels.shape[:2], np.uint8)
        boxes = image.xyxy[:MAX_OBJECTS]
        # Small objects go on top, or a large one's mask would swallow them.
        for index in np.argsort(-areas(boxes)):
            window = _window(boxes[index])
            levels[window][_without_specks(outliner(pixels, boxes[index])[window])] = MAX_OBJECTS - index
        yield levels


def write_masks(folder: Path, images: Sequence[LabelledImage], outliner: Outliner) -> None:
    for file, levels in zip(mask_files(folder, images), draw_masks(images, outliner), strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(cv2.imencode(".png", levels)[1].tobytes())


def mask_files(folder: Path, images: Sequence[LabelledImage]) -> list[Path]:
    """Named after the pictures, and in their subfolders if names repeat."""
    if len({image.path.stem for image in images}) == len(images):
        return [folder / f"{image.path.stem}.png" for image in images]
    common = os.path.commonpath([image.path.absolute() for image in images])
    return [folder / f"{image.path.absolute().relative_to(common)}.png" for image in images]


def read_masks(folder: Path, images: Sequence[LabelledImage]) -> Iterator[tuple[LabelledImage, np.ndarray]]:
    """The images that have a mask in `folder`, each with its grey levels."""
    found = [(image, file) for image, file in zip(images, mask_files(folder, images), strict=True) if file.is_file()]
    if not found:
        raise InputError(f"{folder}: holds no mask named after a picture of the dataset")
    for image, file in found:
        pixels, size_wh = load(file)
        if size_wh != image.size_wh:
            raise InputError(f"{file}: the mask has another size than {image.path}")
        levels = pixels.max(axis=2)
        # Other tools mark a lone object with 1 or with a colour.
        yield image, np.where(levels > levels.max() // 2, np.uint8(255), 0) if len(image.objects) == 1 else levels


def mean_dice(truth: Sequence[tuple[LabelledImage, np.ndarray]], outliner: Outliner) -> float:
    scores = []
    for image, levels in truth:
        ours, theirs = next(draw_masks([image], outliner)) > 0, levels > 0
        total = ours.sum() + theirs.sum()
        scores.append(2 * (ours & theirs).sum() / total if total else 1)
    return float(np.mean(scores))


def _window(xyxy: np.ndarray) -> tuple[slice, slice]:
    (left, top), (right, bottom) = np.floor(xyxy[:2]).astype(int), np.ceil(xyxy[2:]).astype(int)
    return slice(top, bottom), slice(left, right)


def _without_specks(mask: np.ndarray) -> np.ndarray:
    _, parts, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    areas = stats[:, cv2.CC_STAT_AREA]
    return mask & (areas >= 0.1 * areas[1:].max(initial=0))[parts]
