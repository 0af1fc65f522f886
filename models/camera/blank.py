"""Frames that show no scene at all. They need no calibration, so they are caught from the first frame."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..images import Picture, decode
from .look import Look, edge_likeness

FLAT = 3.5
"""Edge strength below which a cell is featureless. Plain concrete has twice this somewhere."""
_EVEN_LEVELS = 5
_BLACK, _DIM, _WHITE = 32, 70, 230


def blank_kind(look: Look, earlier: Sequence[np.ndarray]) -> str | None:
    """`earlier` are 64x64 pictures of what the camera should show."""
    if _is_noise(look):
        return "noise"
    # The top and bottom rows may hold a camera's own caption.
    texture, level = look.texture[1:-1].max(), look.level[1:-1]
    if texture > FLAT:
        return None
    # Plain pavement at dusk has faint edges, but they are where they were.
    if texture > FLAT / 3 and level.mean() < _DIM and any(edge_likeness(look.edges, each) > 0.4 for each in earlier):
        return None
    if np.ptp(level) > _EVEN_LEVELS:
        return "covered"
    colour = np.median(decode(look.picture, at_least_wh=(16, 16)).pixels.reshape(-1, 3), axis=0)
    return "black" if colour.max() < _BLACK else "white" if colour.min() > _WHITE else "solid_colour"


def _is_noise(look: Look) -> bool:
    spread = cv2.meanStdDev(look.reduced)[1].item()
    return spread >= 2 and look.contrast < 0.33 * spread and is_grainy(look.picture, share=0.6)


def is_grainy(picture: Picture, share: float = 0.1) -> bool:
    """Whether neighbouring pixels differ by `share` of all variance. In gravel they do not, at full size."""
    pixels = decode(picture, grey=True).pixels
    variance = cv2.meanStdDev(pixels)[1].item() ** 2
    step = cv2.norm(pixels[1:], pixels[:-1], cv2.NORM_L2SQR) / pixels.size if len(pixels) > 1 else 0
    return variance > 15**2 and step > 2 * share * variance
