"""How a camera's view moved between two samples."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ..images import resize

THUMBNAIL_SIDE = 480
GRID = 6
LEAST_POINTS = 12
SURE_SHARE = 0.6
STILL_PIXELS = 0.4
FLAT = 1.5
BLINDING = 1.7
FLOW_STOP = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 10, 0.03)
"""A point that has not settled by then is lost, and those are what takes the time."""


class Motion(NamedTuple):
    still: bool
    matrix: np.ndarray | None
    """The ground's homography in source pixels; `None` if the view changed and could not be followed."""

    def move(self, xyxy: np.ndarray, source_wh: tuple[int, int]) -> np.ndarray:
        if self.still or self.matrix is None:
            return xyxy
        centre, half = (xyxy[:2] + xyxy[2:]) / 2, (xyxy[2:] - xyxy[:2]) / 2
        # Outside the picture a homography's errors run away, so a place there moves as the nearest edge does.
        seen = centre.clip(0, source_wh)
        mapped = self.matrix @ [*seen, 1]
        depth = max(mapped[2], 0.1)
        if (seen == centre).all():
            half = half * np.clip(abs(np.linalg.det(self.matrix) / depth**3) ** 0.5, 0.5, 2)
        centre, half = centre + mapped[:2] / depth - seen, half.clip(1, max(source_wh))
        return np.concatenate([centre - half, centre + half])


STILL, UNKNOWN = Motion(True, np.eye(3)), Motion(False, None)


class Thumbnail(NamedTuple):
    texture: np.ndarray
    """Grey levels over their surroundings' mean, so that light does not matter."""
    quality: tuple[float, ...]
    """Brightness, fine detail and coarse detail. One of them leaps when the camera is blinded."""

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Thumbnail":
        grey = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY)
        while max(grey.shape) > THUMBNAIL_SIDE and min(grey.shape) > 1:
            grey = resize(grey, (grey.shape[1] // 2, len(grey) // 2))
        grey = cv2.GaussianBlur(grey.astype(np.float32), (3, 3), 0)
        near, around = cv2.blur(grey, (5, 5)), cv2.blur(grey, (15, 15))
        texture = cv2.convertScaleAbs(((grey - around) / (around + 20) * 500 + 128).clip(0))
        # Medians, so that a few sharp edges do not hide that the rest is gone.
        parts = (grey, cv2.absdiff(grey, near), cv2.absdiff(near, around))
        return cls(texture, tuple(float(np.median(part[::4, ::4])) + 0.05 for part in parts))


def is_blinded(quality: tuple[float, ...], healthy: tuple[float, ...]) -> bool:
    """Covered, dazzled, blurred, drowned in noise or in the dark, compared with a time when it saw an object."""
    return any(not 1 / BLINDING < now / then < BLINDING for now, then in zip(quality, healthy, strict=False))


def motion_between(before: Thumbnail, now: Thumbnail, source_wh: tuple[int, int]) -> Motion:
    first, second = before.texture, now.texture
    if first.shape != second.shape or min(first.shape) < 24:
        return UNKNOWN
    if _same_view(first, second):
        return STILL
    points = cv2.goodFeaturesToTrack(first, 300, 0.001, max(first.shape) / 32)
    if points is None or len(points) < LEAST_POINTS:
        return UNKNOWN
    shift = cv2.phaseCorrelate(first.astype(np.float32), second.astype(np.float32))[0]
    inliers, matrix = _fit(first, second, points, shift)
    if inliers < SURE_SHARE * len(points) and np.linalg.norm(shift) > 1:
        _, matrix = max((inliers, matrix), _fit(first, second, points, (0, 0)), key=lambda fit: fit[0])
    if matrix is None or not _explains(matrix, first, second):
        return UNKNOWN
    if np.abs(cv2.perspectiveTransform(points, matrix) - points).max() < STILL_PIXELS:
        return STILL
    scale = np.diag([*np.divide(source_wh, first.shape[::-1]), 1])
    return Motion(False, scale @ matrix @ np.linalg.inv(scale))


def _same_view(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether a good part of the ground is where it was, whatever drives over the rest."""
    one, other = first.astype(np.float32) - 128, second.astype(np.float32) - 128
    shared, ones, others = (resize(product, (GRID, GRID)) for product in (one * other, one * one, other * other))
    textured = np.maximum(ones, others) > (2 * FLAT) ** 2
    matching = shared > 0.8 * np.sqrt(ones * others) + 1e-3
    # Paint along the way of travel, a bonnet and a clock stay put on a moving camera too, but in few cells.
    return (
        (matching & textured).sum() >= 0.4 * textured.sum()
        if textured.sum() > GRID
        else not (textured & ~matching).sum() > GRID
    )


def _explains(matrix: np.ndarray, first: np.ndarray, second: np.ndarray) -> bool:
    """Points also agree by chance, so the pictures themselves must."""
    size_wh = (second.shape[1], second.shape[0])
    shared = cv2.warpPerspective(np.ones_like(first), matrix, size_wh, flags=cv2.INTER_NEAREST) > 0
    one, other = (each[shared] - np.float32(128) for each in (cv2.warpPerspective(first, matrix, size_wh), second))
    return bool(shared.mean() > 0.15 and one @ other > 0.4 * np.linalg.norm(one) * np.linalg.norm(other))


def _fit(
    first: np.ndarray, second: np.ndarray, points: np.ndarray, guess: Sequence[float]
) -> tuple[int, np.ndarray | None]:
    start = (points + guess).astype(np.float32)
    moved, followed, _ = cv2.calcOpticalFlowPyrLK(
        first, second, points, start, criteria=FLOW_STOP, flags=cv2.OPTFLOW_USE_INITIAL_FLOW
    )
    good = followed.ravel() > 0
    if good.sum() < LEAST_POINTS:
        return 0, None
    matrix, inliers = cv2.findHomography(points[good], moved[good], cv2.RANSAC, 1.0, maxIters=300)
    count = 0 if matrix is None else int(inliers.sum())
    return (count, matrix) if count >= max(LEAST_POINTS, 0.25 * good.sum()) else (0, None)
