"""Measuring the tensors of a convolutional network on sample pictures."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import onnx
import onnxruntime as ort
from onnx import NodeProto

from ..models.calibration import Calibration
from ..models.graph import Graph, set_properties
from ..models.int8 import apply_gains
from ..models.runtime import CALIBRATION_KEY, get_thread_limit
from ..models.session import create_session_options

KEPT_SHARE = 0.9
"""Of the pictures: those in which nothing is clipped. An object is a few cells, so values are not counted singly."""
MOST_GAIN = 8
_COARSE = {"Conv", "Relu", "HardSwish", "HardSigmoid", "Add", "Mul", "Concat", "AveragePool", "ReduceMean"}
_COPYING = {"MaxPool", "Resize"}
_SCALE_FREE = {"Relu", "Add", "Resize", "MaxPool"}


class _Measures(NamedTuple):
    """Each by picture and channel."""

    least: np.ndarray
    mean: np.ndarray
    greatest: np.ndarray


def add_calibration(
    model: onnx.ModelProto,
    pictures: Sequence[np.ndarray],
    *,
    int8: bool,
    weights: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Store it in the model's metadata. `pictures` are as the network takes them."""
    text = msgspec.json.encode(_calibrate(Graph(model, weights), pictures, int8)).decode()
    set_properties(model, {CALIBRATION_KEY: text})


def _calibrate(graph: Graph, pictures: Sequence[np.ndarray], int8: bool) -> Calibration:
    body, gains = _body(graph), {}
    if int8:
        gains = _gains(graph, body, _measure(graph, body, pictures))
        apply_gains(graph, gains)
    measures = _measure(graph, body, pictures)
    ranges = {name: (-_reach(-least), _reach(greatest)) for name, (least, _, greatest) in measures.items()}
    for node in body:
        if node.op_type == "Relu":
            del ranges[node.input[0]]  # The rounding after it does its work.
        elif node.op_type in _COPYING:
            ranges[node.output[0]] = ranges[node.input[0]]
    if not int8:
        return Calibration(ranges, int8)
    read = {node.input[0] for node in body[1:] if node.op_type in ("Conv", "AveragePool")}
    means = {name: [*map(_short, measures[name].mean.mean(0))] for name in ranges if name in read}
    return Calibration(ranges, int8, *_colours(graph, body[0].input[0]), gains, means)


def _body(graph: Graph) -> list[NodeProto]:
    """From the first convolution on, up to the heads: their outputs must stay exact."""
    first = next(node for node in graph.nodes if node.op_type == "Conv")
    reached, made = [first], {first.output[0]}
    for node in graph.nodes:
        values = [name for name in node.input if name and name not in graph.constants]
        if node.op_type in _COARSE | _COPYING and values and made.issuperset(values):
            reached.append(node)
            made.add(node.output[0])
    needed, body = set(), []
    for node in reversed(reached):
        inner = node.output[0] in needed or node.op_type in ("Relu", "Concat")
        body += [node] * inner
        if inner or node.op_type == "Conv":
            needed.update(node.input)
    return body[::-1]


def _session(graph: Graph, outputs: Sequence[str]) -> ort.InferenceSession:
    options = create_session_options(get_thread_limit())
    return ort.InferenceSession(graph.serialise(outputs), options, providers=["CPUExecutionProvider"])


def _measure(graph: Graph, body: Sequence[NodeProto], pictures: Sequence[np.ndarray]) -> dict[str, _Measures]:
    names = [node.output[0] for node in body]
    session, rows = _session(graph, names), []
    for picture in pictures:
        tensors = map(np.asarray, session.run(None, {graph.input: picture[None]}))
        rows.append([[reduce(each, (0, 2, 3)) for reduce in (np.min, np.mean, np.max)] for each in tensors])
    return {name: _Measures(*np.stack(each, 1)) for name, each in zip(names, zip(*rows, strict=True), strict=True)}


def _gains(graph: Graph, body: Sequence[NodeProto], measures: dict[str, _Measures]) -> dict[str, list[float]]:
    """Tensors that are added, or follow from each other channel by channel, get the same gains."""
    groups = {name: {name} for name in measures}
    for node in body:
        if node.op_type in _SCALE_FREE:
            joined = set[str]().union(*(groups.get(name, ()) for name in (*node.input, *node.output)))
            groups |= dict.fromkeys(joined, joined)
    free = [node for node in graph.nodes if node.op_type == "Conv" or (node.op_type in _SCALE_FREE and node in body)]
    fixed = {name for node in graph.nodes if node not in free for name in (*node.input, *node.output)}
    touching = {name for node in graph.nodes if node.op_type == "Conv" for name in (node.input[0], node.output[0])}
    unrounded, gains = {node.input[0] for node in body if node.op_type == "Relu"}, {}
    for name in measures.keys() & touching:
        if not groups[name] & {*fixed, *graph.outputs}:
            rounded = (measures[each] for each in groups[name] - unrounded)
            reach = np.max([np.maximum(-each.least, each.greatest).max(0) for each in rounded], axis=0) + 1e-6
            # The square root leaves half of the imbalance to the weights that read these channels.
            gains[name] = [*map(_short, np.minimum(np.sqrt(reach.max() / reach), MOST_GAIN))]
    return dict(sorted(gains.items()))


def _colours(graph: Graph, entry: str) -> tuple[list[list[float]], list[float]]:
    """The map from pixels to `entry`, read off a black pixel and one of each colour."""
    probe = np.zeros((1, *graph.input_shape[1:]), np.uint8)
    probe[0, 0, 1:4] = 255 * np.eye(3)
    colours = np.asarray(_session(graph, [entry]).run(None, {graph.input: probe})[0])[0, :, 0, :4].astype(float)
    return ((colours[:, 1:] - colours[:, :1]) / 255).tolist(), colours[:, 0].tolist()


def _reach(greatest: np.ndarray) -> float:
    return _short(max(np.quantile(greatest.max(1), KEPT_SHARE), 0))


def _short(value: float) -> float:
    return float(f"{value:.3g}")
