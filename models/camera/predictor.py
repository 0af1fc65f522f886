"""Running a next-frame predictor."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..images import resize
from ..runtime import AUTO, Compute, Model
from .thresholds import Thresholds

SIDE = 64
SHIPPED = {"default": Path(__file__).with_name("predictor.onnx"), "paper": Path(__file__).with_name("convlstm.onnx")}
PREVIOUS_FRAME = "previous-frame"


def pad_to_square(square: np.ndarray, source_wh: tuple[int, int]) -> np.ndarray:
    """Give a stretched square its aspect ratio back, centred between black bars."""
    width, height = (max(1, round(SIDE * side / max(source_wh))) for side in source_wh)
    left, top = (SIDE - width) // 2, (SIDE - height) // 2
    padded = np.zeros((SIDE, SIDE), np.uint8)
    padded[top : top + height, left : left + width] = resize(square, (width, height))
    return padded


class Predictor:
    def __init__(self, model: str | Path = "default", compute: Compute = AUTO) -> None:
        """`model` is an ONNX file, "default", "paper", or "previous-frame" for no network at all."""
        self.model = None if model == PREVIOUS_FRAME else Model(SHIPPED.get(str(model), Path(model)), "camera", compute)
        preprocessing = self.model.metadata["preprocessing"] if self.model else {"context": 1, "fit": "stretch"}
        self.thresholds = Thresholds(**self.model.metadata["thresholds"]) if self.model else Thresholds()
        self.name = self.model.name if self.model else PREVIOUS_FRAME
        self.threads = compute.thread_count
        self.context: int = preprocessing["context"]
        self.fit: str = preprocessing["fit"]

    def view(self, square: np.ndarray, source_wh: tuple[int, int]) -> np.ndarray:
        """A frame, already stretched to a square, as this predictor takes it."""
        return pad_to_square(square, source_wh) if self.fit == "pad" else square

    def predict(self, contexts: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
        """From each camera's recent views, oldest first, the next as uint8."""
        batch = np.array([[*[views[0]] * self.context, *views][-self.context :] for views in contexts])
        if self.model is None:
            return batch[:, -1]
        return np.rint(self.model.run(batch)[0]).astype(np.uint8)
