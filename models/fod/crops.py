"""Pictures of single objects."""

import cv2
import numpy as np

from ..images import resize

NAMING_SIDE = 128
NAMING_MARGIN = 1.15
LEAST_NAMING_SPAN = 20


def square_crop(pixels: np.ndarray, xyxy: np.ndarray, span: float, side: int) -> np.ndarray:
    """`span` pixels around a box's centre, scaled to `side`. Beyond the picture is the crop's mean colour."""
    (left, top), span = _square(pixels, xyxy, span)
    part = pixels[max(top, 0) : top + span, max(left, 0) : left + span]
    above, before = max(-top, 0), max(-left, 0)
    borders = (above, span - above - part.shape[0], before, span - before - part.shape[1])
    if any(borders):
        part = cv2.copyMakeBorder(part, *borders, cv2.BORDER_CONSTANT, value=cv2.mean(part))
    return resize(part, (side, side))


def naming_crop(pixels: np.ndarray, xyxy: np.ndarray, side: int = NAMING_SIDE) -> np.ndarray:
    """What the naming network sees, in RGB: every object at the same size."""
    return cv2.cvtColor(square_crop(pixels, xyxy, _naming_span(xyxy), side), cv2.COLOR_BGR2RGB)


def naming_square(pixels: np.ndarray, xyxy: np.ndarray) -> tuple[np.ndarray, int]:
    """Where that crop lies: its top left corner, twice as in a box, and its side."""
    corner, span = _square(pixels, xyxy, _naming_span(xyxy))
    return np.array(corner * 2), span


def box_in_crop(pixels: np.ndarray, xyxy: np.ndarray, span: float) -> list[float]:
    """In shares of the `square_crop` around it."""
    corner, span = _square(pixels, xyxy, span)
    return ((xyxy - corner * 2) / span).round(3).tolist()


def _naming_span(xyxy: np.ndarray) -> float:
    return max(NAMING_MARGIN * (xyxy[2:] - xyxy[:2]).max(), LEAST_NAMING_SPAN)


def _square(pixels: np.ndarray, xyxy: np.ndarray, span: float) -> tuple[list[int], int]:
    span = max(2, round(span))
    left, top, right, bottom = xyxy.tolist()
    axes = ((left + right, pixels.shape[1]), (top + bottom, len(pixels)))
    return [min(max(round((ends - span) / 2), 1 - span), length - 1) for ends, length in axes], span
