"""What one frame looks like, measured once on the reduced decode."""

from typing import NamedTuple

import cv2
import numpy as np

from ..images import Picture, decode, resize
from .predictor import SIDE
from .similarity import correlation

DECODED_WH = (128, 80)
"""Larger than the predictor needs, so that blur shows."""
CELLS = 8
BURNT_OUT = 245
_DARKEST = 12


class Look(NamedTuple):
    picture: Picture
    source_wh: tuple[int, int]
    reduced: np.ndarray
    square: np.ndarray
    """64x64 uint8."""
    edges: np.ndarray
    """32x32 edge strength."""
    fingerprint: np.ndarray
    """16x16, unrounded: averaging leaves almost nothing of noise and re-encoding."""
    level: np.ndarray
    """8x8 brightness."""
    texture: np.ndarray
    """8x8 edge strength."""
    sharpness: float
    """Fine edges over coarse edges, which exposure does not change."""
    detail: float
    """Coarse edges over contrast: it falls under a blur so heavy that only noise is left to look sharp."""
    contrast: float
    black_level: float
    glare: float
    """The share of the picture that is burnt out."""


def look_at(picture: Picture) -> Look:
    reduced, source_wh = decode(picture, grey=True, at_least_wh=DECODED_WH)
    square = resize(reduced, (SIDE, SIDE))
    half = halve(square.astype(np.float32))
    edges, fingerprint = edges_of(half), halve(half)
    fine = cv2.norm(cv2.Laplacian(reduced, cv2.CV_16S)) / reduced.size**0.5
    coarse, contrast = cv2.norm(edges) / edges.size**0.5, cv2.meanStdDev(fingerprint)[1].item()
    return Look(
        picture,
        source_wh,
        reduced,
        square,
        edges,
        fingerprint,
        level=halve(fingerprint),
        texture=cells(edges),
        sharpness=fine / (coarse + 1e-3),
        detail=coarse / (contrast + 1e-3),
        contrast=contrast,
        black_level=float(np.partition(fingerprint, _DARKEST, axis=None)[_DARKEST]),
        glare=np.count_nonzero(square >= BURNT_OUT) / square.size,
    )


def halve(pixels: np.ndarray) -> np.ndarray:
    return cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def cells(pixels: np.ndarray) -> np.ndarray:
    return cv2.resize(pixels, (CELLS, CELLS), interpolation=cv2.INTER_AREA)


def edges_of(half: np.ndarray) -> np.ndarray:
    return np.abs(cv2.Laplacian(half, cv2.CV_32F))


def edge_likeness(edges: np.ndarray, square: np.ndarray) -> float:
    """How well `edges` correlate with those of a 64x64 picture, which light does not change."""
    return correlation(np.sqrt(edges), np.sqrt(edges_of(halve(square.astype(np.float32)))))


def largest_patch(mask: np.ndarray) -> np.ndarray:
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8), connectivity=4)
    return labels == 1 + stats[1:, cv2.CC_STAT_AREA].argmax() if count > 1 else mask
