"""Random views of real pictures, with their boxes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from ...datasets import LabelledImage, load

CACHE_BYTES = 400 * 2**20
LEAST_VISIBLE = 0.25


@dataclass(frozen=True)
class Augmentation:
    mosaic: float = 0.6
    """The share of pictures that are put together from up to four."""
    mixup: float = 0
    """The share that are laid over another."""
    rotation: float = 0
    shear: float = 0
    """The largest angles, in degrees."""
    perspective: float = 0
    """The largest change of scale per pixel."""
    randomise: bool = True
    """Paste objects, traffic and wear on any ground, and vary light and camera."""


@dataclass
class Scene:
    pixels: np.ndarray
    boxes: list[np.ndarray] = field(default_factory=list)
    labels: list[str | None] = field(default_factory=list)
    """`None` is debris of no class."""
    traffic: np.ndarray = field(init=False)
    """How much of each pixel is aircraft, vehicle or person, from 0 to 255."""

    def __post_init__(self) -> None:
        self.traffic = np.zeros(self.pixels.shape[:2], np.uint8)

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def xyxy(self) -> np.ndarray:
        return np.array(self.boxes, np.float32).reshape(-1, 4)


class Photos:
    """Keeps decoded pictures while there is room, the large ones being the slow ones."""

    def __init__(self) -> None:
        self._kept: dict[Path, np.ndarray] = {}
        self._room = CACHE_BYTES

    def __getitem__(self, path: Path) -> np.ndarray:
        if (pixels := self._kept.get(path)) is None:
            pixels = load(path).pixels
            if 300_000 < pixels.nbytes < self._room:
                self._kept[path], self._room = pixels, self._room - pixels.nbytes
        return pixels


def ground_view(rng: np.random.Generator, pixels: np.ndarray, size_wh: tuple[int, int], scale: float) -> np.ndarray:
    """A random part of a picture without objects, perhaps mirrored."""
    room = np.array(pixels.shape[1::-1])
    wanted = np.array(size_wh) / scale
    wanted = np.maximum(wanted * min(1, (room / wanted).min()), 1).astype(int)
    left, top = rng.integers(0, room - wanted + 1)
    part = pixels[top : top + wanted[1], left : left + wanted[0]]
    view = cv2.resize(part, size_wh, interpolation=cv2.INTER_AREA if scale < 0.5 else cv2.INTER_LINEAR)
    return cv2.flip(view, int(rng.integers(-1, 2))) if rng.random() < 0.7 else view


def labelled_view(
    rng: np.random.Generator,
    image: LabelledImage,
    pixels: np.ndarray,
    size_wh: tuple[int, int],
    scales: Sequence[float],
    augmentation: Augmentation,
    *,
    upright: bool = False,
) -> Scene:
    """A view around one of the objects, at a scale between the two given that leaves it visible."""
    xyxy = image.xyxy
    focus = xyxy[rng.integers(len(xyxy))] if len(xyxy) else np.array([0, 0, *image.size_wh])
    extent = focus[2:] - focus[:2]
    scale = max(np.exp(rng.uniform(*np.log(scales))), min(1, 9 / extent.max()))
    if len(xyxy) and not upright:
        scale = min(scale, 1.1 * min(size_wh) / extent.max())
    # Quarter turns and mirrors keep boxes tight, which free rotation does not.
    linear = np.diag(rng.choice([-1, 1], 2) * scale * np.exp(rng.uniform(-0.2, 0.2, 2)))
    linear = np.abs(linear) * [np.sign(linear[0, 0]), 1] if upright else linear[rng.permutation(2)]
    turn = cv2.getRotationMatrix2D((0, 0), augmentation.rotation * rng.uniform(-1, 1), 1)[:, :2]
    linear = (
        (np.eye(2) + np.tan(np.radians(augmentation.shear * rng.uniform(-1, 1, 2))) * np.eye(2)[::-1]) @ turn @ linear
    )
    slack = np.maximum(size_wh - np.abs(linear) @ extent, 0) + (10 if len(xyxy) else np.abs(linear) @ extent / 2)
    about_focus = np.eye(3)
    about_focus[:2, :2], about_focus[2, :2] = linear, augmentation.perspective * rng.uniform(-1, 1, 2) @ linear
    matrix = (
        _shift(np.array(size_wh) / 2 + rng.uniform(-0.5, 0.5, 2) * slack)
        @ about_focus
        @ _shift(-focus[:2] - extent / 2)
    )
    scene = Scene(warp(pixels, matrix, size_wh, scale))
    for name, (left, top, right, bottom) in image.objects:
        points = np.array([[left, top, 1], [right, top, 1], [right, bottom, 1], [left, bottom, 1]]) @ matrix.T
        corners = points[:, :2] / points[:, 2:].clip(1e-3)
        clipped = np.array([corners.min(0), corners.max(0)]).clip(0, size_wh)
        if np.ptp(clipped, axis=0).prod() > LEAST_VISIBLE * np.ptp(corners, axis=0).prod():
            scene.boxes.append(clipped.ravel().astype(np.float32))
            scene.labels.append(name)
    return scene


def warp(pixels: np.ndarray, matrix: np.ndarray, size_wh: tuple[int, int], scale: float) -> np.ndarray:
    """Apply a 3x3 matrix that is written for pixel edges, as boxes are."""
    while scale < 0.45 and min(pixels.shape[:2]) > 3:
        pixels, scale = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), 2 * scale
        matrix = matrix @ np.diag([2, 2, 1])
    for_centres = _shift(np.full(2, -0.5)) @ matrix @ _shift(np.full(2, 0.5))
    return cv2.warpPerspective(pixels, for_centres, size_wh, borderValue=cv2.mean(pixels[::16, ::16]))


def _shift(offset: np.ndarray) -> np.ndarray:
    matrix = np.eye(3)
    matrix[:2, 2] = offset
    return matrix
