"""Eigen-CAM (Muhammad and Yeasin, 2020): the first principal component of a layer, as a heat map."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np
import onnx

from ...models.errors import InputError
from ...models.fod.detector import Detection, Detector
from ...models.fod.tiles import Tile, cut_tile, scale_levels
from ...models.images import Decoded, resize
from ...models.runtime import Compute, Model
from ..datasets import Label
from .contact_sheet import draw_boxes


class EigenCam:
    def __init__(self, detector: Detector, compute: Compute, layer: str | None = None) -> None:
        """`layer` names a tensor of the graph."""
        self._detector, graph = detector, onnx.load(detector.model.path)
        known = {name for node in graph.graph.node for name in node.output}
        if layer and layer not in known:
            raise InputError(f"{detector.model.path}: has no tensor named {layer!r}")
        graph.graph.output.add(name=layer or _default_layer(graph, own=bool(detector.model.metadata)))
        exact = replace(compute, precision="float32")
        self._model = Model(detector.model.path, "fod", exact, foreign=True, graph=graph.SerializeToString())

    def pictures(self, picture: Decoded) -> tuple[np.ndarray, np.ndarray]:
        """The heat over the whole picture, and stretched from 0 to 1 within each detection."""
        detections, heat = self._detector.search(picture).detections, self.heat(picture)
        scale = picture.pixels.shape[1] / picture.source_wh[0]
        boxed = within_boxes(heat, detections, scale)
        return _overlay(picture.pixels, heat, detections, scale), _overlay(picture.pixels, boxed, detections, scale)

    def heat(self, picture: Decoded) -> np.ndarray:
        """From 0 to 1, averaged over the scales that the detector searches."""
        tiles = self._detector.tiles(picture.source_wh)
        levels, heat = scale_levels(picture.pixels, tiles), np.zeros(picture.pixels.shape[:2], np.float32)
        for level_wh, level in levels.items():
            own = [tile for tile in tiles if tile.level_wh == level_wh]
            canvas = np.zeros(level_wh[::-1], np.float32)
            for tile, values in zip(
                own, first_component([self._activations(level, tile) for tile in own]), strict=True
            ):
                canvas[tile.window] = np.maximum(canvas[tile.window], cv2.resize(values, tile.size_wh))
            heat += resize(_stretched(canvas), (picture.pixels.shape[1], len(heat)))
        return _stretched(heat)

    def _activations(self, level: np.ndarray, tile: Tile) -> np.ndarray:
        """Without the padding, which would be the strongest component."""
        found = self._model.run(self._detector.network.as_input(cut_tile(level, tile)[None]))[-1]
        if found.ndim != 4:
            raise InputError(f"the layer has the shape {found.shape}, not (batch, channels, height, width)")
        columns, rows = np.ceil(np.divide(tile.size_wh, tile.input_wh) * found.shape[:1:-1]).astype(int)
        return found[0, :, :rows, :columns].astype(np.float32)


def first_component(activations: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Channel-first maps, projected on the direction in which they vary most together."""
    cells = np.hstack([each.reshape(len(each), -1) for each in activations]).T
    mean = cells.mean(0)
    direction = np.linalg.eigh((cells - mean).T @ (cells - mean))[1][:, -1]
    # A component has no sign. Objects are rare, so the long tail is the hot one.
    direction = direction if (((cells - mean) @ direction) ** 3).sum() >= 0 else -direction
    return [np.tensordot(direction, each - mean[:, None, None], 1).clip(0) for each in activations]


def within_boxes(heat: np.ndarray, detections: Sequence[Detection], scale: float) -> np.ndarray:
    boxed = np.zeros_like(heat)
    for detection in detections:
        left, top, right, bottom = (detection.xyxy * scale).astype(int)
        window = np.s_[top : bottom + 1, left : right + 1]
        boxed[window] = np.maximum(boxed[window], _stretched(heat[window]))
    return boxed


def _default_layer(model: onnx.ModelProto, *, own: bool) -> str:
    kernels = {tensor.name.removesuffix(".half"): tensor.dims for tensor in model.graph.initializer}
    convolutions = [node for node in model.graph.node if node.op_type == "Conv" and node.input[1] in kernels]
    if own:
        # The backbone's widest map. In later ones the first component is the distance to the picture's edge.
        return max(convolutions, key=lambda node: (kernels[node.input[1]][0], -kernels[node.input[1]][1])).input[0]
    # YOLOv8 ends in a convolution with one output that only decodes boxes.
    wide = [node for node in convolutions if kernels[node.input[1]][1] > 16]
    if not wide:
        raise InputError("cannot tell which layer to explain; name one with --layer")
    return wide[-1].input[0]


def _stretched(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / max(float(np.ptp(values)), 1e-12)


def _overlay(pixels: np.ndarray, heat: np.ndarray, detections: Sequence[Detection], scale: float) -> np.ndarray:
    mixed = cv2.addWeighted(pixels, 0.5, cv2.applyColorMap((255 * heat).astype(np.uint8), cv2.COLORMAP_TURBO), 0.5, 0)
    draw_boxes(
        mixed, [Label("unknown" if each.unknown else each.label, tuple(each.xyxy)) for each in detections], scale
    )
    return mixed
