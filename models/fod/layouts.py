"""The output layouts of third-party detector exports: how to identify one, and how to decode it.

Different detectors share output shapes, so the values that a model returns for a probe image decide too.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from ..errors import InputError

BOX_FIELD_COUNT = 4
INDEXED_FIELD_COUNT = 6
"""A box, a score and a class index."""
MAX_NORMALIZED_COORDINATE = 1.5
MIN_PIXEL_EXTENT = 16
"""Pixel boxes reach at least this coordinate. Undecoded grid offsets and logarithmic sizes do not."""
PROBABILITY_TOLERANCE = 0.01
DENSE_CORNER_FRACTION = 0.95
"""If this fraction of all candidates has x2 > x1 and y2 > y1, the boxes are corners, not centres and sizes."""
MIN_INDEXED_CORNER_FRACTION = 0.5
MAX_MEDIAN_SCORE = 0.25
"""Most anchors are background, so a field with a higher median is not a class score."""
PYRAMID_STRIDES = ((8, 16, 32), (8, 16, 32, 64))

ScoreFormat = Literal["per_class", "objectness", "indexed"]
"""What follows a box: one score per class; objectness and one score per class; or a score and a class index."""


class Layout(NamedTuple):
    score_format: ScoreFormat
    class_count: int
    transposed: bool = False
    """The output is (fields, candidates), not (candidates, fields)."""
    normalized: bool = False
    """Coordinates are fractions of the input size, not pixels."""

    @property
    def has_corner_boxes(self) -> bool:
        return self.score_format == "indexed" and not self.normalized

    def decode(self, output: np.ndarray, input_wh: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the xyxy boxes in input pixels and the (candidates, classes) scores of one image's output."""
        rows = output.T if self.transposed else output
        boxes = rows[:, :4]
        if not self.has_corner_boxes:
            boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
        if self.normalized:
            boxes = boxes * np.tile(input_wh, 2)
        if self.score_format == "indexed":
            return boxes, (rows[:, 5:6] == np.arange(self.class_count)) * rows[:, 4:5]
        if self.score_format == "objectness":
            return boxes, rows[:, 5 : 5 + self.class_count] * rows[:, 4:5]
        return boxes, rows[:, 4 : 4 + self.class_count]


def identify_layout(
    outputs: Sequence[np.ndarray], properties: Mapping[str, str], name_count: int, input_wh: tuple[int, int]
) -> Layout:
    """Return the layout of `outputs[0]`, or raise InputError with the reason why it cannot be decoded.

    `outputs` are the results for a batch of probe images. `properties` is the ONNX metadata, and `name_count` the
    number of class names in it.
    """
    shape = outputs[0].shape
    if len(shape) != 3:
        raise InputError(f"its first output has the shape {shape}, expected 3 dimensions")
    if len(outputs) > 1 and any(output.shape == (*shape[:2], BOX_FIELD_COUNT) for output in outputs):
        raise InputError("its boxes and scores are separate outputs, as in DETR and YOLO-NAS")
    output = outputs[0][0].astype(np.float32)
    if not np.isfinite(output).all():
        raise InputError("its output for a probe image contains NaN or infinity")
    mask_count = _count_mask_coefficients(outputs, properties)
    if _has_class_indices(output, mask_count, name_count):
        return _identify_indexed_layout(output, properties, name_count)

    field_counts = [size - mask_count for size in output.shape]
    transposed = field_counts[0] == BOX_FIELD_COUNT + name_count if name_count else shape[1] < shape[2]
    field_count = field_counts[0] if transposed else field_counts[1]
    rows = (output.T if transposed else output)[:, :field_count]
    if name_count and not transposed and field_count == BOX_FIELD_COUNT + name_count and _is_normalized(rows):
        _validate_probabilities(rows[:, 4:])
        return Layout("per_class", name_count, normalized=True)
    class_count = field_count - BOX_FIELD_COUNT - (0 if transposed else 1)
    if class_count < 1 or name_count not in (0, class_count):
        raise InputError(f"its output {shape} does not fit boxes of {name_count or 'any'} classes")
    _validate_probabilities(rows[:, 4:])
    if not transposed:
        _reject_yolox(rows, properties, input_wh)
    elif not name_count and np.median(rows[:, 4:], axis=0).max() > MAX_MEDIAN_SCORE:
        raise InputError("it has no 'names' metadata, and one field is high for most candidates, like an OBB angle")
    _validate_center_boxes(rows)
    return Layout("per_class" if transposed else "objectness", class_count, transposed)


def _count_mask_coefficients(outputs: Sequence[np.ndarray], properties: Mapping[str, str]) -> int:
    """A segmentation model appends one coefficient per prototype mask to each candidate."""
    # YOLOv5 writes no task. The second output of a 'detect' model is a feature map.
    if properties.get("task", "segment") == "segment" and len(outputs) > 1 and outputs[1].ndim == 4:
        return outputs[1].shape[1]
    return 0


def _has_class_indices(output: np.ndarray, mask_count: int, name_count: int) -> bool:
    """Tell a class index from the last score of a one-class YOLOv5 or a two-class RT-DETR, which have 6 fields too."""
    if output.shape[1] - mask_count != INDEXED_FIELD_COUNT:
        return False
    indices = output[:, 5]
    if name_count:
        return bool(np.isin(indices, np.arange(name_count)).all())
    # The only class score of a one-class YOLOv5 saturates at 1.
    return bool((indices == indices.round()).all() and not (indices == 1).all())


def _identify_indexed_layout(output: np.ndarray, properties: Mapping[str, str], name_count: int) -> Layout:
    if not name_count:
        raise InputError("it does not say what its classes are; export it again with Ultralytics")
    _validate_probabilities(output[:, 4])
    if properties.get("head") == "RTDETRDecoder":
        return Layout("indexed", name_count, normalized=True)
    # NMS pads its result with zeros. RT-DETR always returns all of its queries.
    rows = output[output[:, 4] > 0]
    if not len(rows):
        if "task" not in properties:
            raise InputError("it has no 'task' metadata and no box for a probe image, so its box format is unknown")
        return Layout("indexed", name_count)
    corner_fraction = _get_corner_fraction(rows)
    if _is_normalized(rows):
        if corner_fraction >= DENSE_CORNER_FRACTION:
            raise InputError("its boxes are normalized corners, expected corners in pixels")
        return Layout("indexed", name_count, normalized=True)
    # Ultralytics' pixel boxes are always corners, but YOLO26 can regress negative sizes on background.
    if properties.get("author") != "Ultralytics" and corner_fraction < MIN_INDEXED_CORNER_FRACTION:
        raise InputError("its boxes are not corners, expected rows of x1, y1, x2, y2, score and class index")
    return Layout("indexed", name_count)


def _reject_yolox(rows: np.ndarray, properties: Mapping[str, str], input_wh: tuple[int, int]) -> None:
    """YOLOX has the fields of YOLOv5 but takes BGR from 0 to 255. It has one candidate per grid cell, not three."""
    width, height = input_wh
    cell_counts = [
        sum(math.ceil(width / stride) * math.ceil(height / stride) for stride in strides) for strides in PYRAMID_STRIDES
    ]
    is_yolov5 = "stride" in properties
    is_yolov6 = (rows[:, 4] == 1).all()
    if len(rows) in cell_counts and not is_yolov5 and not is_yolov6:
        raise InputError("its output has one row per grid cell, as in YOLOX or a transposed YOLOv8")


def _validate_probabilities(scores: np.ndarray) -> None:
    if (scores < -PROBABILITY_TOLERANCE).any() or (scores > 1 + PROBABILITY_TOLERANCE).any():
        raise InputError(
            f"its scores range from {scores.min():.3g} to {scores.max():.3g}, expected 0 to 1; "
            "they may be logits, keypoints, angles or mask coefficients"
        )


def _validate_center_boxes(rows: np.ndarray) -> None:
    extent = np.abs(rows[:, :4]).max(initial=0)
    if 0 < extent < MIN_PIXEL_EXTENT:
        raise InputError(f"its largest box coordinate is {extent:.3g}, so its boxes are normalized or undecoded")
    if _get_corner_fraction(rows) >= DENSE_CORNER_FRACTION:
        raise InputError("its boxes are corners, expected centre x, centre y, width and height")


def _is_normalized(rows: np.ndarray) -> bool:
    return bool(0 < np.abs(rows[:, :4]).max(initial=0) <= MAX_NORMALIZED_COORDINATE)


def _get_corner_fraction(rows: np.ndarray) -> float:
    """Return the fraction of rows whose first four fields are valid as x1, y1, x2, y2."""
    return np.count_nonzero((rows[:, 2:4] > rows[:, :2]).all(1)) / max(len(rows), 1)
