"""ONNX exports of YOLOv5, YOLOv8 and later, and of Ultralytics' RT-DETR, run as they are."""

import ast
from typing import Annotated, Any

import msgspec
import numpy as np

from ..errors import InputError
from ..runtime import Model
from ..session import INPUT_TYPES
from .layouts import identify_layout
from .networks import Cells
from .tiles import PADDING, SMALLEST_OBJECT

DEFAULT_SIDE = 640
MAX_METADATA_SIZE = 8192
"""The largest `imgsz` or `batch` that is accepted."""
TRAFFIC = {"person", "bicycle", "car", "motorcycle", "airplane", "aeroplane", "aircraft", "bus", "truck", "vehicle"}
"""Classes that are never debris, as a model trained on COCO and its like spells them."""

Size = Annotated[int, msgspec.Meta(ge=1, le=MAX_METADATA_SIZE)]


class Yolo:
    min_score = 0.25
    """Ultralytics' default."""
    min_class_probability = 0.5
    smallest_object: float = SMALLEST_OBJECT

    def __init__(self, model: Model) -> None:
        """Raises InputError, with the file name and the reason, unless the model's output can be decoded."""
        self._model = model
        try:
            self._validate_signature()
            self.input_wh = self._read_input_size()
            batch_axis = model.input.shape[0]
            self._batch: int | None = batch_axis if isinstance(batch_axis, int) else None
            names = self._read_class_names()
            # Ultralytics 8.3 fails on fewer images than its unrolled NMS was exported with.
            exported_batch = self._batch or self._read_property("batch", Size, 1)
            self._layout = identify_layout(self._run_probe(exported_batch), model.properties, len(names), self.input_wh)
            if self._batch is None and self._has_unrolled_nms():
                self._batch = exported_batch
            if self._batch != 1:
                self._validate_batching()
        except InputError as error:
            message = f"{model.path}: neither a Framewatch debris model nor a supported YOLO or RT-DETR export: {error}"
            raise InputError(message) from error
        self.classes: list[str] = names or [f"class{index}" for index in range(self._layout.class_count)]
        self._debris = np.array([name.lower() not in TRAFFIC for name in self.classes])

    def search(self, tiles: np.ndarray) -> list[Cells]:
        step, rows = self._batch or len(tiles), []
        for start in range(0, len(tiles), step):
            batch = tiles[start : start + step]
            rows += list(self._model.run(self.as_input(batch))[0][: len(batch)])
        return [self._read(each.astype(np.float32, copy=False)) for each in rows]

    def as_input(self, tiles: np.ndarray) -> np.ndarray:
        if len(tiles) < (self._batch or 0):
            tiles = np.resize(tiles, (self._batch or 0, *tiles.shape[1:]))
        planes = np.multiply(tiles.transpose(0, 3, 1, 2), 1 / 255, dtype=np.float32, order="C")
        return planes.astype(INPUT_TYPES[self._model.input.type], copy=False)

    def _read(self, output: np.ndarray) -> Cells:
        xyxy, confidences = self._layout.decode(output, self.input_wh)
        scores = confidences.max(1)
        if not self._debris.all():
            scores = np.where(self._debris[confidences.argmax(1)], scores, -1)
        return Cells(xyxy, scores, confidences / np.maximum(confidences.sum(1, keepdims=True), 1e-12))

    def _validate_signature(self) -> None:
        shape = self._model.input.shape
        input_type = self._model.input.type
        if len(shape) != 4 or shape[1] != 3 or INPUT_TYPES.get(input_type) not in (np.float32, np.float16):
            raise InputError(f"its input is {input_type} {shape}, not float (batch, 3, height, width)")
        task = self._model.properties.get("task", "detect")
        if task not in ("detect", "segment"):
            raise InputError(f"its task is {task!r}, not 'detect' or 'segment'")

    def _read_input_size(self) -> tuple[int, int]:
        """Return (width, height): the graph's static axes, or else the `imgsz` metadata."""
        default_hw = self._read_property("imgsz", tuple[Size, Size], (DEFAULT_SIDE, DEFAULT_SIDE))
        axes = zip(self._model.input.shape[2:], default_hw, strict=True)
        height, width = (size if isinstance(size, int) else default for size, default in axes)
        return width, height

    def _read_class_names(self) -> list[str]:
        names = self._read_property("names", list[Any] | dict[int, Any], [])
        if isinstance(names, dict) and sorted(names) != list(range(len(names))):
            raise InputError(f"the keys of its metadata 'names' are not 0 to {len(names) - 1}")
        return [str(names[index]) for index in range(len(names))]

    def _has_unrolled_nms(self) -> bool:
        """`nms=True` traces a loop over `batch` images. Later images get no boxes, although the axis is dynamic."""
        return self._layout.has_corner_boxes and bool(self._read_property("args", dict[str, Any], {}).get("nms", True))

    def _validate_batching(self) -> None:
        image_count = self._batch or 2
        output = self._run_probe(image_count)[0]
        if len(output) != image_count or output[0].any() != output[-1].any():
            raise InputError(f"it does not return a result for each of {image_count} images; export it with batch 1")

    def _run_probe(self, image_count: int) -> list[np.ndarray]:
        """Return the outputs for `image_count` copies of a grey image with one red rectangle."""
        width, height = self.input_wh
        images = np.full((image_count, height, width, 3), PADDING, np.uint8)
        images[:, height // 2 : height * 3 // 4, width // 2 : width * 3 // 4] = (255, 0, 0)
        try:
            return [np.asarray(output) for output in self._model.run(self.as_input(images))]
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise InputError(f"it does not run on {image_count} image(s) of {width}x{height}: {error}") from error

    def _read_property(self, name: str, expected_type: Any, default: Any) -> Any:
        """Ultralytics writes its metadata as Python literals."""
        if name not in self._model.properties:
            return default
        try:
            return msgspec.convert(ast.literal_eval(self._model.properties[name]), expected_type, strict=False)
        except (ValueError, TypeError, SyntaxError, RecursionError, msgspec.ValidationError) as error:
            raise InputError(f"its metadata {name!r} cannot be read: {error}") from error
