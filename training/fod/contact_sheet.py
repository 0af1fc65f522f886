"""One picture that shows a fair sample of many, with their boxes."""

from collections.abc import Sequence

import cv2
import numpy as np

from ...models.images import encode_jpeg, resize
from ..datasets import Label

COLUMNS, ROWS, CELL = 8, 6, 224
GREEN = (0, 255, 0)


class ContactSheet:
    def __init__(self) -> None:
        self._cells: list[np.ndarray] = []
        self._offered, self._rng = 0, np.random.default_rng(0)

    def offer(self, pixels: np.ndarray, objects: Sequence[Label]) -> None:
        """Reservoir sampling: every picture has the same chance, however many follow."""
        self._offered += 1
        slot = len(self._cells) if len(self._cells) < COLUMNS * ROWS else int(self._rng.integers(self._offered))
        if slot < COLUMNS * ROWS:
            cell = resize(pixels, (CELL, CELL))
            draw_boxes(cell, objects, np.divide(CELL, pixels.shape[1::-1]))
            self._cells[slot : slot + 1] = [cell]

    def as_jpeg(self) -> bytes:
        cells = self._cells + [np.zeros((CELL, CELL, 3), np.uint8)] * (-len(self._cells) % COLUMNS)
        return encode_jpeg(
            np.vstack([np.hstack(cells[start : start + COLUMNS]) for start in range(0, len(cells), COLUMNS)])
        )


def draw_boxes(pixels: np.ndarray, objects: Sequence[Label], scale: np.ndarray | float = 1) -> None:
    for name, xyxy in objects:
        (left, top), corner = (np.reshape(xyxy, (2, 2)) * scale).round().astype(int).tolist()
        cv2.rectangle(pixels, (left, top), corner, GREEN, 1)
        cv2.putText(pixels, name, (left, max(top - 3, 10)), cv2.FONT_HERSHEY_SIMPLEX, 0.4, GREEN, 1, cv2.LINE_AA)
