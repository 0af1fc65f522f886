"""Small grey pictures of an object's place, to tell whether it has gone or is only hidden."""

from typing import Literal, NamedTuple

import cv2
import numpy as np

from .crops import square_crop

SIDE = 40
SEARCH = 3
SPAN = 2.5
LEAST_SPAN = 80
NOISE = 0.012
"""Of the grey level: texture below this is taken for none."""

Sight = Literal["there", "gone", "hidden"]


class Comparison(NamedTuple):
    sight: Sight
    clear: bool
    """The ground's grain shows as well as it did, so this holds however poor the rest of the picture is."""


def take_patch(pixels: np.ndarray, xyxy: np.ndarray, source_wh: tuple[int, int], margin: int = 0) -> np.ndarray:
    """From the picture at any scale, around a box in source pixels."""
    scale, side = pixels.shape[1] / source_wh[0], SIDE + 2 * margin
    return cv2.cvtColor(square_crop(pixels, xyxy * scale, _span(xyxy) * scale * side / SIDE, side), cv2.COLOR_BGR2GRAY)


def compare(patch: np.ndarray, pixels: np.ndarray, xyxy: np.ndarray, source_wh: tuple[int, int]) -> Comparison:
    """A patch that shows an object, against the same place in another picture."""
    half = np.ceil((xyxy[2:] - xyxy[:2]) / 2 * SIDE / _span(xyxy)).astype(int) + 1
    inside = np.zeros((SIDE, SIDE), bool)
    inside[SIDE // 2 - half[1] : SIDE // 2 + half[1], SIDE // 2 - half[0] : SIDE // 2 + half[0]] = True
    # Shadows and the filter below spread an object beyond its box.
    ring = cv2.dilate(inside.view(np.uint8), np.ones((7, 7), np.uint8)) == 0
    border = ring & (cv2.dilate(inside.view(np.uint8), np.ones((13, 13), np.uint8)) > 0)
    first, wide = _log(patch), _log(take_patch(pixels, xyxy, source_wh, SEARCH))
    grain, wide_grain = _grain(first), _grain(wide)
    fits = cv2.matchTemplate(wide_grain, grain * ring, cv2.TM_CCORR)
    row, column = np.unravel_index(fits.argmax(), fits.shape)
    textured = grain[ring].std() > NOISE
    window = np.s_[row : row + SIDE, column : column + SIDE] if textured else np.s_[SEARCH:-SEARCH, SEARCH:-SEARCH]
    second, other_grain = wide[window], wide_grain[window]
    difference = second - first - np.median((second - first)[ring])
    # Medians, because the edge of a painted line survives a blur that would hide a bolt.
    sharpness = np.median(np.abs(other_grain[ring])) / (np.median(np.abs(grain[ring])) + 1e-4)
    if textured:
        strength, other_strength = grain[ring].std(), other_grain[ring].std()
        alike = (grain * other_grain)[ring].mean() > 0.55 * strength * max(strength, other_strength)
    else:
        alike = other_grain[ring].std() < 2 * NOISE and difference[ring].std() < 0.06
    # Whatever stands on the place reaches beyond it.
    trodden = (np.abs(difference[border]) > 0.25).mean() > 0.12
    if not alike or sharpness < 0.55 or trodden:
        return Comparison("hidden", False)
    return Comparison(_inner_sight(first, second, inside, ring), bool(textured and 0.8 < sharpness < 1.5))


def _inner_sight(first: np.ndarray, second: np.ndarray, inside: np.ndarray, ring: np.ndarray) -> Sight:
    """What became of the box, when the ground around it is the same."""
    shape, other_shape = (each - np.median(each[~inside]) for each in (first, second))
    # Other light, or a burnt-out highlight, makes all contrast a little stronger or weaker.
    contrast = np.clip((shape * other_shape).sum() / (np.square(shape).sum() + 1e-6), 0.7, 1.4)
    difference = other_shape - shape * (contrast if abs(np.log(contrast)) < 0.35 else 1)
    lost = -difference[inside] @ shape[inside] / (np.square(shape[inside]).sum() + 1e-6)
    changed = np.square(difference[inside]).mean() / (np.square(difference[ring]).mean() + 1e-6)
    left = np.square(difference[inside]).sum() / (np.square(shape[inside]).sum() + 1e-6)
    # Paint in the box stays when the object goes; then it tells that the box changed and its surroundings did not.
    if not ((lost > 0.5 and changed > 3) or (left > 0.06 and changed > 8)):
        return "there"
    covered = np.square(other_shape[inside]).mean() > np.square(shape[inside]).mean() + 3 * second[ring].var()
    return "hidden" if covered else "gone"


def _span(xyxy: np.ndarray) -> float:
    return max(SPAN * (xyxy[2:] - xyxy[:2]).max(), LEAST_SPAN)


def _log(patch: np.ndarray) -> np.ndarray:
    """Light multiplies, so in logarithms it only adds."""
    return np.log(patch.astype(np.float32) + 10)


def _grain(patch: np.ndarray) -> np.ndarray:
    """Clipped, so that a shadow's edge does not outweigh the ground's texture."""
    return (patch - cv2.blur(patch, (5, 5))).clip(-0.08, 0.08)
