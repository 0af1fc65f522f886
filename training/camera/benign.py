"""Things that happen to healthy cameras, which must not be taken for attacks."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np

from ...models.images import resize
from .feeds import NORMAL, Footage, Sent, transmit

Change = Callable[[np.ndarray, float], np.ndarray | None]
"""From pixels and the seconds since the change began, to what is sent; `None` drops the frame."""


def _tunnel(pixels: np.ndarray, seconds: float) -> np.ndarray:
    """A quarter of the light for three seconds, then a moment of overexposure at the exit."""
    return cv2.convertScaleAbs(pixels, alpha=float(np.interp(seconds, [0, 0.3, 3, 3.3, 4], [1, 0.25, 0.25, 1.5, 1])))


def _infrared(pixels: np.ndarray, _: float) -> np.ndarray:
    """Grey, with bright foliage, a dark sky, a lamp's fall-off and softer focus."""
    height, width = pixels.shape[:2]
    fall_off = np.outer(*(np.cos(np.linspace(-0.8, 0.8, side, dtype=np.float32)) for side in (height, width)))
    grey = cv2.transform(pixels, np.array([[-0.4, 0.9, 0.45]])) * fall_off
    return cv2.cvtColor(cv2.GaussianBlur(grey, (0, 0), width / 800).astype(np.uint8), cv2.COLOR_GRAY2BGR)


CHANGES: dict[str, Change] = {
    "tunnel": _tunnel,
    "infrared": _infrared,
    "dropped frames": lambda pixels, seconds: None if seconds % 3 < 1.5 else pixels,
    "half resolution": lambda pixels, _: resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2)),
}


def with_change(footage: Footage, change: str, start: int) -> Iterator[Sent]:
    rng = np.random.default_rng(start)
    for place in footage.around(start):
        since, pixels = footage.seconds[place] - footage.seconds[start], footage.frames[place]
        if (sent := CHANGES[change](pixels, since) if since >= 0 else pixels) is not None:
            yield transmit(sent, footage.seconds[place], NORMAL if since >= 0 else None, rng)
