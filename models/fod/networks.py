"""What a debris model says of tiles and of single objects, whichever kind of file it is."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ..runtime import Model
from .crops import naming_crop, naming_square
from .tiles import areas, intersections

NAMER = "namer"
NAMING_BATCH = 16
STRIDE = 8
REFINER_WEIGHT = 0.65


class Cells(NamedTuple):
    """One tile's raw candidates."""

    xyxy: np.ndarray
    scores: np.ndarray
    classes: np.ndarray
    """Each candidate's probability of each class; no columns if objects are named afterwards."""
    traffic: np.ndarray | None = None
    """A map, at `STRIDE`, of how surely each place shows an aircraft, vehicle or person."""


class Network(Protocol):
    classes: list[str]
    input_wh: tuple[int, int]
    min_score: float
    min_class_probability: float
    smallest_object: float

    def as_input(self, tiles: np.ndarray) -> np.ndarray:
        """One batch of uint8 RGB tiles, as the graph takes it."""
        ...

    def search(self, tiles: np.ndarray) -> list[Cells]: ...


class OwnNetwork:
    """A model made by `train fod`."""

    def __init__(self, model: Model) -> None:
        self._model, thresholds, preprocessing = model, model.metadata["thresholds"], model.metadata["preprocessing"]
        self.classes: list[str] = model.metadata["classes"]
        self.input_wh: tuple[int, int] = (preprocessing["side"],) * 2
        self.min_score: float = thresholds["min_score"]
        self.min_class_probability: float = thresholds["min_class_probability"]
        # Format 1 names objects as it finds them, and was trained on whole pictures only.
        self.smallest_object: float = preprocessing.get("smallest_object", np.inf)
        self.namer = Namer(model.part(NAMER)) if model.metadata["format"] > 1 else None

    def as_input(self, tiles: np.ndarray) -> np.ndarray:
        return tiles

    def search(self, tiles: np.ndarray) -> list[Cells]:
        outputs = zip(*self._model.run(tiles), strict=True)
        if not self.namer:
            return [Cells(xyxy, scores, softmax(logits)) for xyxy, scores, logits in outputs]
        grid = (self.input_wh[1] // STRIDE, -1)
        return [Cells(xyxy, scores, xyxy[:, :0], traffic.reshape(grid)) for xyxy, scores, traffic in outputs]


class Naming(NamedTuple):
    classes: np.ndarray
    factor: float
    """How much of the finder's score the object deserves."""
    xyxy: np.ndarray


class Namer:
    """A second look at each object, enlarged."""

    def __init__(self, model: Model) -> None:
        self.model, self.side = model, int(model.input.shape[1])

    def __call__(self, pixels: np.ndarray, boxes: Sequence[np.ndarray]) -> list[Naming]:
        answers = []
        for start in range(0, len(boxes), NAMING_BATCH):
            batch = boxes[start : start + NAMING_BATCH]
            outputs = self.model.run(np.stack([naming_crop(pixels, xyxy, self.side) for xyxy in batch]))
            for xyxy, classes, factor, shares in zip(batch, *outputs, strict=True):
                corner, span = naming_square(pixels, xyxy)
                answers.append(
                    Naming(classes, factor, _refined(xyxy, (corner + span * shares).clip(0, pixels.shape[1::-1] * 2)))
                )
        return answers


def _refined(found: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Two estimates beat either. A box far from the finder's has caught a neighbour."""
    pair = np.array([found, measured])
    agree = intersections(pair[:1], pair[1:]).item() > 0.4 * areas(pair).max()
    return found + REFINER_WEIGHT * agree * (measured - found)


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)
