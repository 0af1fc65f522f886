"""A float32 graph rewritten with ONNX's quantising pairs, which the CPU provider fuses into integer kernels."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import NodeProto, helper

from .calibration import Calibration
from .graph import Graph, attributes

GREY = 114
"""The pixel value that stands for zero, and so pads the first convolution."""
LARGEST_WEIGHT = 64
"""x86 processors without VNNI add two products in 16 bits, except in depthwise convolutions."""


def apply_gains(graph: Graph, gains: Mapping[str, Sequence[float]]) -> None:
    """Convolutions multiply the channels that they make and divide those that they read, so no output changes."""
    for node in graph.nodes:
        if node.op_type == "Conv" and gains.keys() & {node.input[0], node.output[0]}:
            kernel, bias = graph.kernel_and_bias(node)
            before, after = (np.array(gains.get(each[0], [1]), np.float32) for each in (node.input, node.output))
            factors = after[:, None] / (before[:, None] if _is_depthwise(kernel) else before)
            graph.set_weights(node, kernel * factors[..., None, None], bias * after)


def to_int8(graph: Graph, calibration: Calibration) -> None:
    apply_gains(graph, calibration.gains)
    ranges, nodes, steps = calibration.ranges, graph.take_nodes(), dict[str, float]()
    first = next(node for node in nodes if node.op_type == "Conv")
    regrouped = _read_pixels(graph, first, calibration)
    steps[first.input[0]] = 1
    for node in nodes:
        source, output = next(iter(node.input), ""), node.output[0]
        if node.op_type == "AveragePool" and output in ranges:
            _pool_by_convolution(graph, node, len(calibration.means[source]))
        if node.op_type == "Conv" and source in steps and (source in calibration.means or node is first):
            _round_weights(graph, node, steps[source], calibration.means.get(source))
        graph.nodes.append(node)
        if output in ranges:
            low, high = ranges[output]
            step = steps[output] = max(high - low, 1e-6) / 255
            grid, node.output[0] = _grid(graph, output, step, round(-low / step)), f"{output}.exact"
            codes = graph.add("QuantizeLinear", [node.output[0], *grid], f"{output}.codes")
            if regrouped:
                rows = graph.add("Transpose", [codes], f"{output}.rows", perm=[0, 2, 3, 1])
                codes, regrouped = _as_planes(graph, rows, regrouped), None
            graph.add("DequantizeLinear", [codes, *grid], output)


def _is_depthwise(kernel: np.ndarray) -> bool:
    return kernel.shape[1] == 1


def _grid(graph: Graph, name: str, step: float, zero: int) -> list[str]:
    return [graph.constant(f"{name}.step", step, np.float32), graph.constant(f"{name}.zero", zero, np.uint8)]


def _round_weights(graph: Graph, convolution: NodeProto, input_step: float, means: Sequence[float] | None) -> None:
    kernel, bias = graph.kernel_and_bias(convolution)
    largest = 127 if _is_depthwise(kernel) else LARGEST_WEIGHT
    # A dead channel has next to no weights, and its bias must still fit 32 bits.
    steps = np.maximum(np.abs(kernel).max((1, 2, 3)) / largest, np.abs(bias) / input_step / 2**30 + 1e-12)
    exact = kernel / steps[:, None, None, None]
    codes = np.rint(exact)
    if means:
        # Rounding shifts each channel's mean, which the bias can put right.
        lost = np.einsum("ochw->oc", exact - codes)
        bias = bias + steps * (lost[:, 0] * means if _is_depthwise(kernel) else lost @ np.array(means, np.float32))
    bias_steps = steps * np.float32(input_step)
    parts = {
        "kernel": (codes.astype(np.int8), steps),
        "bias": (np.rint(bias / bias_steps).astype(np.int32), bias_steps),
    }
    del convolution.input[1:]
    for part, (values, scales) in parts.items():
        name = f"{convolution.output[0]}.{part}"
        inputs = [
            graph.constant(f"{name}.codes", values),
            graph.constant(f"{name}.steps", scales, np.float32),
            graph.constant(f"{name}.zeros", np.zeros(len(values), values.dtype)),
        ]
        convolution.input.append(graph.add("DequantizeLinear", inputs, f"{name}.rounded", axis=0))


def _read_pixels(graph: Graph, convolution: NodeProto, calibration: Calibration) -> int | None:
    """Pixels are eight bits already, so their normalisation is folded into the first convolution.

    If its output then holds two places in one, give the channels of one place.
    """
    matrix, (kernel, bias) = np.array(calibration.colour_matrix), graph.kernel_and_bias(convolution)
    bias = bias + kernel.sum((2, 3)) @ (matrix.sum(1) * GREY + calibration.colour_offset)
    kernel, settings, regrouped = np.einsum("ochw,cp->ophw", kernel, matrix), attributes(convolution), None
    halves = (kernel.shape[2:], settings["strides"], settings["pads"]) == ((3, 3), [2, 2], [1] * 4)
    if halves and graph.input_shape[2] % 4 == 0:
        # The fast kernel wants channels in fours. So take four pixels as one, and give two outputs for them.
        wide = np.zeros((2, len(kernel), 3, 3, 8))
        wide[0, ..., 3:6] = wide[1, ..., 5:8] = kernel
        regrouped, bias = len(kernel), np.tile(bias, 2)
        kernel = wide.reshape(-1, 3, 3, 2, 4).transpose(0, 4, 1, 2, 3).reshape(-1, 12, 3, 2)
        convolution.CopyFrom(
            helper.make_node("Conv", convolution.input, convolution.output, strides=[2, 1], pads=[1, 1, 1, 0])
        )
    graph.set_weights(convolution, kernel, bias)
    name, planes = f"{graph.input}.centred", _as_planes(graph, graph.input, kernel.shape[1])
    convolution.input[0] = graph.add("DequantizeLinear", [planes, *_grid(graph, name, 1, GREY)], name)
    return regrouped


def _as_planes(graph: Graph, rows: str, channels: int) -> str:
    """The same bytes with another number of channels to a place. On the CPU, the transposes cancel."""
    shape = graph.constant(f"{rows}.shape", [0, 0, -1, channels], np.int64)
    regrouped = graph.add("Reshape", [rows, shape], f"{rows}.regrouped")
    return graph.add("Transpose", [regrouped], f"{rows}.planes", perm=[0, 3, 1, 2])


def _pool_by_convolution(graph: Graph, pool: NodeProto, channels: int) -> None:
    """The integer pool is ten times slower than a depthwise convolution."""
    settings = attributes(pool)
    kernel = np.ones((channels, 1, *settings["kernel_shape"]))
    kept = {key: settings[key] for key in ("pads", "strides")}
    pool.CopyFrom(helper.make_node("Conv", pool.input, pool.output, group=channels, **kept))
    graph.set_weights(pool, kernel / kernel[0].size, np.zeros(channels))
