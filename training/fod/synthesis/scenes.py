"""An endless supply of randomised scenes: real photographs, and objects and traffic pasted on any ground."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from ....models.fod.tiles import PADDING, SIDE, areas, intersections
from ...datasets import LabelledImage
from ...simulator import sprites
from ...simulator.wear import add_wear, surface
from .cutouts import Cutout
from .light import drop_shadow, jitter_colours, photograph, relight
from .photos import Augmentation, Photos, Scene, ground_view, labelled_view

DRAWN_SPRITES = 400
LEAST_CONTRAST = 14

T = TypeVar("T")


@dataclass(frozen=True)
class Material:
    images: Sequence[LabelledImage]
    backgrounds: Sequence[Path] = ()
    cutouts: Mapping[str, Sequence[Cutout]] = field(default_factory=dict)
    traffic_images: Sequence[LabelledImage] = ()
    traffic_cutouts: Mapping[str, Sequence[Cutout]] = field(default_factory=dict)


class Mix(NamedTuple):
    photos: float = 0.45
    """The share of labelled photographs. Most of the rest is ground with objects pasted on it."""
    piles: float = 0.3
    """The share of that ground with several objects close together."""
    tools: float = 0
    """The share of pasted objects that are drawn tools."""


def pick(rng: np.random.Generator, items: Sequence[T]) -> T:
    return items[int(rng.integers(len(items)))]


class SceneMaker:
    def __init__(self, material: Material, augmentation: Augmentation, seed: int = 0) -> None:
        self.material, self.augmentation, self.photos = material, augmentation, Photos()
        self.mix = Mix()
        rng, drawn = np.random.default_rng(seed), range(DRAWN_SPRITES * augmentation.randomise)
        self._scrap = [Cutout(sprites.scrap(rng), None, 2) for _ in drawn]
        real = [each for group in material.traffic_cutouts.values() for each in group if each.size_wh.min() > 24]
        self._traffic = [group for group in ([Cutout(sprites.traffic(rng)) for _ in drawn], real) if group]
        self._tools = [Cutout(sprites.tool(rng), None, 2) for _ in drawn]
        self._objects = list(material.cutouts.values())

    def scene(self, rng: np.random.Generator, side: int) -> Scene:
        scene = self._mosaic(rng, side)
        if rng.random() < self.augmentation.mixup:
            other, share = self._mosaic(rng, side), rng.beta(32, 32)
            scene.pixels = cv2.addWeighted(scene.pixels, share, other.pixels, 1 - share, 0)
            scene.boxes, scene.labels = scene.boxes + other.boxes, scene.labels + other.labels
            scene.traffic = np.maximum(scene.traffic, other.traffic)
        if self.augmentation.randomise:
            scene.pixels = photograph(rng, scene.pixels)
        if rng.random() < 0.1:
            # The grey bar that pads a served picture to a square.
            start = int(max([rng.uniform(0.4, 0.8) * side, *scene.xyxy[:, 3]]))
            scene.pixels[start:], scene.traffic[start:] = PADDING, 0
        return scene

    def ground(self, rng: np.random.Generator, size_wh: tuple[int, int]) -> np.ndarray:
        if self.material.backgrounds and rng.random() < 0.7:
            scale = rng.choice([1, 1, 1 / 3, np.exp(rng.uniform(-1, 0.5))])
            pixels = ground_view(rng, self.photos[pick(rng, self.material.backgrounds)], size_wh, scale)
            add_wear(rng, pixels, rng.choice([0, 0, 0, 1, 2]))
        else:
            pixels = surface(rng, size_wh)
            add_wear(rng, pixels, int(rng.integers(4)))
        return pixels

    def any_object(self, rng: np.random.Generator) -> Cutout:
        if self.mix.tools and rng.random() < self.mix.tools:
            return pick(rng, self._tools)
        return pick(rng, pick(rng, self._objects) if self._objects and rng.random() < 0.82 else self._scrap)

    def add_traffic(self, rng: np.random.Generator, scene: Scene, length: float) -> None:
        cutout = pick(rng, pick(rng, self._traffic))
        degrees = rng.normal(0, 8) if rng.random() < 0.7 else rng.uniform(0, 360)
        cutout = _recoloured(rng, cutout).turned(length / cutout.size_wh.max(), degrees, tuple(rng.uniform(-30, 30, 2)))
        cutout = replace(cutout, bgra=cv2.flip(cutout.bgra, 1)) if rng.random() < 0.5 else cutout
        corner = np.round(rng.uniform(0.1, 0.9, 2) * scene.size_wh - cutout.size_wh / 2).astype(int)
        drop_shadow(
            scene.pixels, cutout, corner + (rng.normal(0, 0.04, 2) * length).astype(int), rng.uniform(0, 0.7), 5
        )
        cutout.paste(scene.pixels, corner)
        if windows := cutout.overlap(scene.pixels, corner):
            scene.traffic[windows[0]] = np.maximum(scene.traffic[windows[0]], cutout.bgra[windows[1]][..., 3])

    def _mosaic(self, rng: np.random.Generator, side: int) -> Scene:
        split = rng.random() < self.augmentation.mosaic
        cuts = [[int(side * rng.uniform(0.36, 0.64))] if split and rng.random() < 0.8 else [] for _ in "xy"]
        scene = Scene(np.empty((side, side, 3), np.uint8))
        for top, bottom in pairwise([0, *cuts[1], side]):
            for left, right in pairwise([0, *cuts[0], side]):
                part = self._part(rng, (right - left, bottom - top))
                scene.pixels[top:bottom, left:right], scene.traffic[top:bottom, left:right] = part.pixels, part.traffic
                scene.boxes += list(part.xyxy + np.tile([left, top], 2))
                scene.labels += part.labels
        return scene

    def _part(self, rng: np.random.Generator, size_wh: tuple[int, int]) -> Scene:
        chance = rng.random()
        if not self.augmentation.randomise:
            empty = bool(self.material.backgrounds) and chance < 0.15
            background = self.photos[pick(rng, self.material.backgrounds)] if empty else None
            scene = self._photo(rng, size_wh) if background is None else Scene(ground_view(rng, background, size_wh, 1))
        elif chance < self.mix.photos:
            scene = self._photo(rng, size_wh)
            if rng.random() < 0.25:
                self._wear_around_objects(rng, scene)
            self._scatter(rng, scene, rng.choice([0, 0, 1]))
        elif chance < self.mix.photos + 0.05 and self.material.traffic_images:
            scene = self._traffic_photo(rng, size_wh)
        else:
            scene = Scene(self.ground(rng, size_wh))
            if rng.random() < 0.2:
                self.add_traffic(rng, scene, np.exp(rng.uniform(3.6, 6.2)))
            if self.mix.piles and rng.random() < self.mix.piles:
                self._pile(rng, scene)
            self._scatter(rng, scene, rng.poisson(np.prod(size_wh) ** 0.5 / 85) * (rng.random() < 0.8))
        scene.pixels = jitter_colours(rng, scene.pixels)
        if self.augmentation.randomise:
            scene.pixels = relight(rng, scene.pixels)
        return scene

    def _photo(self, rng: np.random.Generator, size_wh: tuple[int, int]) -> Scene:
        image = pick(rng, self.material.images)
        # From below the whole-picture view up to the tiles, which are served at their own size.
        fitted = SIDE / max(image.size_wh)
        scales = (0.45 * fitted, max(1.4 * fitted, 1.1))
        return labelled_view(rng, image, self.photos[image.path], size_wh, scales, self.augmentation)

    def _traffic_photo(self, rng: np.random.Generator, size_wh: tuple[int, int]) -> Scene:
        image = pick(rng, self.material.traffic_images)
        scales = (0.8 * SIDE / max(image.size_wh), 2)
        view = labelled_view(rng, image, self.photos[image.path], size_wh, scales, Augmentation(), upright=True)
        scene = Scene(view.pixels)
        for left, top, right, bottom in view.xyxy.round().astype(int):
            scene.traffic[top:bottom, left:right] = 255
        return scene

    def _wear_around_objects(self, rng: np.random.Generator, scene: Scene) -> None:
        worn = scene.pixels.copy()
        add_wear(rng, worn, int(rng.integers(1, 3)))
        keep = np.zeros(worn.shape[:2], np.float32)
        for left, top, right, bottom in scene.xyxy.astype(int):
            keep[top:bottom, left:right] = 1
        keep = cv2.blur(keep, (9, 9))
        scene.pixels = cv2.blendLinear(scene.pixels, worn, keep, 1 - keep)

    def _scatter(self, rng: np.random.Generator, scene: Scene, count: int) -> None:
        for _ in range(count):
            cutout, largest = self.any_object(rng), np.log(0.95 * min(scene.size_wh))
            length = rng.uniform(11, 24) if rng.random() < 0.35 else np.exp(rng.uniform(min(3, largest), largest))
            drop(rng, scene, cutout, min(length, 2.2 * cutout.size_wh.max()), rng.random(2) * scene.size_wh)

    def _pile(self, rng: np.random.Generator, scene: Scene) -> None:
        length, centre = rng.uniform(0.2, 0.55) * min(scene.size_wh), rng.uniform(0.3, 0.7, 2) * scene.size_wh
        for _ in range(rng.integers(3, 8)):
            # Long things lie across each other's boxes, which is what makes a pile hard.
            cutout = min((self.any_object(rng) for _ in range(2)), key=lambda each: cv2.mean(each.bgra)[3])
            drop(rng, scene, cutout, length * rng.uniform(0.7, 1.3), centre + rng.normal(0, 0.6 * length, 2), 0.55)


def drop(
    rng: np.random.Generator, scene: Scene, cutout: Cutout, length: float, centre_xy: np.ndarray, overlap: float = 0.3
) -> None:
    """Lay an object down at any angle, unless it would hide another or could not be seen."""
    if rng.random() < 0.5:
        cutout = replace(cutout, bgra=cv2.flip(cutout.bgra, 1))
    tilt = tuple(rng.uniform(-40, 40, 2))
    cutout = _recoloured(rng, cutout.turned(length / np.hypot(*cutout.size_wh) * 1.15, rng.uniform(0, 360), tilt))
    corner = np.round(centre_xy - cutout.size_wh / 2).astype(int)
    if not (windows := cutout.overlap(scene.pixels, corner)) or scene.traffic[windows[0]].any():
        return
    bgra, ground = cutout.bgra[windows[1]], scene.pixels[windows[0]]
    solid, others = bgra[..., 3] > 100, scene.xyxy
    (shared,) = intersections(np.array([[*corner, *corner + cutout.size_wh]]), others)
    crowded = shared > overlap * np.minimum(areas(others), cutout.size_wh.prod())
    if crowded.any() or solid.sum() < max(12, 0.3 * np.count_nonzero(cutout.bgra[..., 3] > 100)):
        return
    hidden = cv2.multiply(ground, cv2.cvtColor(bgra[..., 3], cv2.COLOR_GRAY2BGR), scale=1 / 255)
    if (
        max(cv2.mean(cv2.absdiff(cv2.cvtColor(bgra, cv2.COLOR_BGRA2BGR), hidden), solid.view(np.uint8)))
        < LEAST_CONTRAST
    ):
        return
    if rng.random() < 0.65:
        offset = np.round(rng.normal(0, 0.7 + 0.035 * length, 2)).astype(int)
        drop_shadow(
            scene.pixels, cutout, corner + offset, rng.uniform(0.15, 0.7), int(rng.integers(1, 3 + int(length // 25)))
        )
    if (xyxy := cutout.paste(scene.pixels, corner)) is not None:
        slack = min(cutout.slack, 0.03 * length) + 0.5
        scene.boxes.append((xyxy + np.array([-1, -1, 1, 1]) * slack).clip(0, scene.size_wh * 2))
        scene.labels.append(cutout.label)


def _recoloured(rng: np.random.Generator, cutout: Cutout) -> Cutout:
    """Tools and cars come in every colour, and metal mirrors whatever is above it."""
    matrix = np.eye(4)
    mixing = np.eye(3)[rng.permutation(3)] if rng.random() < 0.2 else np.eye(3)
    matrix[:3, :3] = mixing * np.exp(rng.normal(0, 0.25) + rng.normal(0, 0.04, 3))
    return replace(cutout, bgra=cv2.transform(cutout.bgra, matrix))
