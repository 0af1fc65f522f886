"""Randomised close-ups of single objects, as the naming network is served them."""

import cv2
import numpy as np

from ....models.fod.crops import naming_crop, naming_square
from .cutouts import Cutout
from .light import jitter_colours, photograph, relight
from .photos import Scene, labelled_view
from .scenes import SceneMaker, drop, pick

PASTED_SHARE = 0.45


def closeup(rng: np.random.Generator, maker: SceneMaker) -> tuple[np.ndarray, str | None]:
    """An RGB crop and its object's class."""
    pixels, xyxy, label = _object(rng, maker, PASTED_SHARE, turn=True)
    return naming_crop(pixels, xyxy + rng.normal(0, 0.04, 4) * (xyxy[2:] - xyxy[:2]).max()), label


def misplaced_closeup(rng: np.random.Generator, maker: SceneMaker) -> tuple[np.ndarray, np.ndarray]:
    """An RGB crop around a box that is a little off, and the true box in shares of the crop."""
    pixels, xyxy, _ = _object(rng, maker, PASTED_SHARE / 2, turn=False)
    error = rng.normal(0, rng.choice([0.03, 0.08]), 4) * (np.tile(xyxy[2:] - xyxy[:2], 2) + 15)
    guess = (xyxy + error).clip(0, pixels.shape[1::-1] * 2)
    corner, span = naming_square(pixels, guess)
    return naming_crop(pixels, guess), ((xyxy - corner) / span).astype(np.float32)


def _object(
    rng: np.random.Generator, maker: SceneMaker, pasted_share: float, turn: bool
) -> tuple[np.ndarray, np.ndarray, str | None]:
    while True:
        pasted = maker.augmentation.randomise and rng.random() < pasted_share
        scene = _pasted(rng, maker, maker.any_object(rng)) if pasted else _photographed(rng, maker, turn)
        if scene.boxes:
            break
    pixels, index = jitter_colours(rng, scene.pixels), int(rng.integers(len(scene.boxes)))
    if maker.augmentation.randomise:
        pixels = photograph(rng, relight(rng, pixels) if rng.random() < 0.6 else pixels)
    return pixels, scene.xyxy[index], scene.labels[index]


def _pasted(rng: np.random.Generator, maker: SceneMaker, cutout: Cutout) -> Scene:
    length = min(np.exp(rng.uniform(np.log(18), np.log(150))), 2 * cutout.size_wh.max())
    side = int(1.4 * length) + 12
    scene = Scene(maker.ground(rng, (max(side, 96), max(side, 96)))[:side, :side].copy())
    drop(rng, scene, cutout, length, side * (rng.uniform(0.1, 0.9, 2) if rng.random() < 0.3 else np.full(2, 0.5)))
    return scene


def _photographed(rng: np.random.Generator, maker: SceneMaker, turn: bool) -> Scene:
    image = pick(rng, maker.material.images)
    scene = labelled_view(rng, image, maker.photos[image.path], (192, 192), (0.4, 1.3), maker.augmentation)
    if turn and len(scene.boxes) == 1 and maker.augmentation.randomise and rng.random() < 0.6:
        # The crop is square, so a turn about the object's centre needs no new box.
        matrix = cv2.getRotationMatrix2D(scene.xyxy.reshape(2, 2).mean(0).tolist(), rng.uniform(-45, 45), 1)
        scene.pixels = cv2.warpAffine(scene.pixels, matrix, scene.size_wh, borderValue=cv2.mean(scene.pixels))
    return scene
