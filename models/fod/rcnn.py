"""Faster R-CNN, as `train faster-rcnn` exports it."""

import numpy as np

from ..runtime import Model
from .networks import Cells

RCNN = "faster-rcnn"


class Rcnn:
    min_class_probability = 0.0
    smallest_object = np.inf
    """Its feature pyramid stands in for tiles."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.classes: list[str] = model.metadata["classes"]
        self.input_wh: tuple[int, int] = (model.metadata["preprocessing"]["side"],) * 2
        self.min_score: float = model.metadata["thresholds"]["min_score"]

    def as_input(self, tiles: np.ndarray) -> np.ndarray:
        return tiles

    def search(self, tiles: np.ndarray) -> list[Cells]:
        outputs = (self._model.run(tile[None]) for tile in tiles)
        # Label 0 is the background.
        return [Cells(xyxy, scores, np.eye(len(self.classes))[labels - 1]) for xyxy, scores, labels in outputs]
