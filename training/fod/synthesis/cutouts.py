"""Objects cut from labelled pictures, to turn, scale and paste."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ....models.images import resize
from ...datasets import LabelledImage, load
from ..masks import MAX_OBJECTS

LARGEST_SIDE = 400
MOST_PER_CLASS = 400


@dataclass(frozen=True)
class Cutout:
    bgra: np.ndarray
    """Colours are multiplied by opacity, so that resampling leaves no fringe of the old ground."""
    label: str | None = None
    slack: float = 0
    """Pixels that the labeller left between the object and each side of its box."""

    @property
    def size_wh(self) -> np.ndarray:
        return np.array(self.bgra.shape[1::-1])

    def turned(self, scale: float, degrees: float, tilt_degrees: tuple[float, float] = (0, 0)) -> "Cutout":
        """Scaled, rotated in the picture's plane, and tilted out of it about the x and y axes."""
        bgra, step = self.bgra, scale
        while step < 0.6 and min(bgra.shape[:2]) > 3:
            bgra, step = cv2.resize(bgra, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), step * 2
        size = np.array(bgra.shape[1::-1])
        corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * size / 2
        rotation = cv2.Rodrigues(np.radians([*tilt_degrees, 0.0]))[0] @ cv2.Rodrigues(np.radians([0.0, 0, degrees]))[0]
        in_space = corners @ rotation[:, :2].T
        seen = step * in_space[:, :2] / (1 + in_space[:, 2:] / (3 * size.max()))
        seen -= seen.min(0)
        matrix = cv2.getPerspectiveTransform((corners + size / 2 - 0.5).astype(np.float32), seen.astype(np.float32))
        warped = cv2.warpPerspective(bgra, matrix, (int(seen[:, 0].max()) + 2, int(seen[:, 1].max()) + 2))
        x, y, width, height = cv2.boundingRect((warped[..., 3] > 24).view(np.uint8))
        return replace(self, bgra=warped[y : y + height, x : x + width] if width else warped, slack=self.slack * scale)

    def paste(self, pixels: np.ndarray, corner_xy: np.ndarray, *, blend: bool = True) -> np.ndarray | None:
        """Give the xyxy box of what lands on the picture, if anything does."""
        if not (windows := self.overlap(pixels, corner_xy)):
            return None
        ground, bgra = pixels[windows[0]], self.bgra[windows[1]]
        colours, alpha = cv2.cvtColor(bgra, cv2.COLOR_BGRA2BGR), cv2.cvtColor(bgra[..., 3], cv2.COLOR_GRAY2BGR)
        if blend:
            ground[:] = cv2.add(cv2.multiply(ground, 255 - alpha, scale=1 / 255), colours)
        else:
            np.copyto(ground, cv2.divide(colours, alpha, scale=255), where=alpha > 127)
        x, y, width, height = cv2.boundingRect((bgra[..., 3] > (50 if blend else 127)).view(np.uint8))
        x, y = x + windows[0][1].start, y + windows[0][0].start
        return np.array([x, y, x + width, y + height], np.float32) if width else None

    def overlap(self, pixels: np.ndarray, corner_xy: np.ndarray) -> tuple[tuple[slice, slice], ...] | None:
        """Where picture and cut-out meet, as an index into each."""
        start = np.maximum(corner_xy, 0)
        end = np.minimum(corner_xy + self.size_wh, pixels.shape[1::-1])
        if (end <= start).any():
            return None
        spans = ((start, end), (start - corner_xy, end - corner_xy))
        return tuple((slice(int(low[1]), int(high[1])), slice(int(low[0]), int(high[0]))) for low, high in spans)


def cut_out(masked: Iterable[tuple[LabelledImage, np.ndarray]], keep: float = 0.75) -> dict[str, list[Cutout]]:
    """The cleanest share of each class's objects. The paper picks its masks by eye."""
    rated = defaultdict(list)
    for image, levels in masked:
        pixels = load(image.path).pixels
        for index, (name, xyxy) in enumerate(image.objects[:MAX_OBJECTS]):
            mask = (levels == MAX_OBJECTS - index).view(np.uint8)
            x, y, width, height = cv2.boundingRect(mask)
            if max(width, height) < 12:
                continue
            window = (slice(max(0, y - 6), y + height + 6), slice(max(0, x - 6), x + width + 6))
            slack = max(0, (xyxy[2] - xyxy[0] - width + xyxy[3] - xyxy[1] - height) / 4)
            touches_edge = min(x, y, image.size_wh[0] - x - width, image.size_wh[1] - y - height) < 2
            flaws = _ground_share(pixels[window], mask[window]) + 2 * slack / max(width, height) + 0.2 * touches_edge
            rated[name].append((flaws, _lift(pixels[window], mask[window], name, slack)))
            if len(rated[name]) > 2 * MOST_PER_CLASS / keep:
                rated[name] = sorted(rated[name], key=lambda pair: pair[0])[: int(MOST_PER_CLASS / keep)]
    return {
        name: [cutout for _, cutout in sorted(pairs, key=lambda pair: pair[0])][
            : min(MOST_PER_CLASS, max(1, round(keep * len(pairs))))
        ]
        for name, pairs in sorted(rated.items())
    }


def _lift(pixels: np.ndarray, mask: np.ndarray, name: str, slack: float) -> Cutout:
    # The outermost pixels are partly ground.
    alpha = np.minimum(255 * mask, cv2.GaussianBlur(255 * mask, (3, 3), 0))
    bgra = np.dstack([cv2.multiply(pixels, cv2.merge([alpha] * 3), scale=1 / 255), alpha])
    x, y, width, height = cv2.boundingRect(mask)
    shrink = min(1, LARGEST_SIDE / max(width, height))
    size_wh = (max(1, round(width * shrink)), max(1, round(height * shrink)))
    return Cutout(resize(bgra[y : y + height, x : x + width], size_wh), name, slack * shrink)


def _ground_share(pixels: np.ndarray, mask: np.ndarray) -> float:
    """How much of a mask has the colour of the ground around it."""
    if mask.all():
        return 1
    smooth = cv2.blur(pixels, (3, 3)).astype(np.float32)
    return float((np.abs(smooth[mask > 0] - np.median(smooth[mask == 0], 0)).max(1) < 14).mean())
