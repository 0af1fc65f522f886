"""The boxes from all tiles of one picture, and the steps that leave one for each object."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .networks import Cells, Naming
from .tiles import Tile, areas, intersections, suppress

MAX_DETECTIONS = 100
CONTAINED = 0.7
LARGEST_WHOLE = 100
"""In areas of one of its details."""
SMALL_IN_TILE_SHARE = 0.75


class Candidates(NamedTuple):
    xyxy: np.ndarray
    """In source pixels."""
    scores: np.ndarray
    classes: np.ndarray
    cut: np.ndarray
    """Whether the box ends at a seam."""
    scales: np.ndarray
    """The picture's width at the scale where the box was found."""

    @classmethod
    def of(cls, tile: Tile, cells: Cells, source_wh: tuple[int, int], min_score: float) -> "Candidates | None":
        """One tile's, or `None` if it has none."""
        if not len(likely := np.flatnonzero(cells.scores >= min_score)):
            return None
        xyxy = np.minimum(np.maximum(cells.xyxy[likely], 0), tile.size_wh * 2, dtype=float)
        kept = np.flatnonzero((xyxy[:, 2:] - xyxy[:, :2] >= 1).all(1))
        kept = kept[suppress(xyxy[kept], cells.scores[likely[kept]], MAX_DETECTIONS)]
        xyxy, likely, cut = xyxy[kept], likely[kept], np.zeros(len(kept), bool)
        if tile.size_wh != tile.level_wh:
            whole = ~tile.slivers(xyxy)
            xyxy, likely, cut = xyxy[whole], likely[whole], np.any(tile.cuts(xyxy[whole]), axis=1)
        scales = np.full(len(xyxy), tile.level_wh[0])
        return cls(tile.to_source(xyxy, source_wh), cells.scores[likely], cells.classes[likely], cut, scales)

    @classmethod
    def gather(cls, parts: Sequence["Candidates"]) -> "Candidates":
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, index: np.ndarray) -> "Candidates":
        return Candidates(*(column[index] for column in self))

    def joined(self) -> "Candidates":
        """Pieces at seams give way to a box that holds them, or grow into one."""
        if len(self.scores) < 2:
            return self
        kept = self.select(suppress(self.xyxy, np.where(self.cut, 0.6, 1) * self.scores, MAX_DETECTIONS))
        boxes, scores, _, cut, scales = kept
        size, shared, alive = areas(boxes), intersections(boxes, boxes), np.ones(len(boxes), bool)
        for piece in (index for index in np.argsort(size) if cut[index]):
            others = alive & (scores > 0.6 * scores[piece])
            others[piece] = False
            if (others & (shared[piece] > CONTAINED * size[piece])).any():
                alive[piece] = False
            elif (halves := others & cut & (scales == scales[piece]) & (shared[piece] > 0)).any():
                other, alive[piece] = int(np.argmax(halves * shared[piece])), False
                pair = boxes[[piece, other]]
                boxes[other] = *pair[:, :2].min(0), *pair[:, 2:].max(0)
        return kept.select(alive)

    def named(self, names: Sequence[Naming], enlargement: np.ndarray) -> "Candidates":
        classes, factors, xyxy = map(np.array, zip(*names, strict=True))
        return self._replace(xyxy=xyxy * enlargement, scores=self.scores * factors, classes=classes)

    def doubted(self, whole_width: int, source_width: int) -> "Candidates":
        """Many tiles are many chances for a stone to pass as a small object, so those lose some of their score."""
        lengths = (self.xyxy[:, 2:] - self.xyxy[:, :2]).max(1) / source_width
        # Small means both within its tile and within the whole picture; 1 is small and 2 is not.
        sizes = np.maximum(lengths * self.scales / 64, lengths * whole_width / 20)
        shares = np.where(self.scales > whole_width, np.interp(sizes, (1, 2), (SMALL_IN_TILE_SHARE, 1)), 1)
        return self._replace(scores=self.scores * shares)

    def distinct(self) -> "Candidates":
        """Best first, without details of something that a coarser scale sees whole and nearly as surely."""
        if len(self.scores) < 2:
            return self
        size = areas(self.xyxy)[:, None]
        within = (intersections(self.xyxy, self.xyxy) > CONTAINED * size) & (LARGEST_WHOLE * size > size.T)
        rival = (self.scales < self.scales[:, None]) & (self.scores > 0.75 * self.scores[:, None])
        wholes = self.select(~np.any(within & rival, axis=1))
        return wholes.select(suppress(wholes.xyxy, wholes.scores, len(wholes.scores)))
