"""A float32 graph rewritten in float16, for GPUs."""

import numpy as np
from onnx import TensorProto

from .calibration import Calibration
from .graph import Graph


def to_float16(graph: Graph, calibration: Calibration) -> None:
    """Each node with a known range works in float16. Boxes and probabilities have none, and keep their precision."""
    copies: dict[tuple[str, bool], str] = {}
    halved: set[str] = set()

    def converted(name: str, half: bool) -> str:
        if (name in halved) == half:
            return name
        if (name, half) not in copies:
            copy = copies[name, half] = f"{name}.{'float16' if half else 'float32'}"
            if name in graph.constants:
                graph.constant(copy, graph.constants[name], np.float16)
            else:
                graph.add("Cast", [name], copy, to=TensorProto.FLOAT16 if half else TensorProto.FLOAT)
        return copies[name, half]

    nodes = graph.take_nodes()
    activated = {node.input[0] for node in nodes if node.op_type == "Relu" and node.output[0] in calibration.ranges}
    for node in nodes:
        half = node.output[0] in calibration.ranges or node.output[0] in activated
        # The further inputs of these are axes and scales.
        values = 1 if node.op_type in ("Resize", "ReduceMean") else len(node.input)
        node.input[:values] = [converted(name, half) for name in node.input[:values]]
        graph.nodes.append(node)
        halved.update(node.output if half else ())
