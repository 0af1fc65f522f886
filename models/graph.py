"""An ONNX graph in a form that is easy to rewrite."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper


class Graph:
    """Nodes in order, and constants as arrays. Stored float16 is widened, and batch norms join their convolutions."""

    def __init__(self, model: onnx.ModelProto, weights: Mapping[str, np.ndarray] | None = None) -> None:
        """`model` is left as it is."""
        self._model, graph = model, model.graph
        self.input: str = graph.input[0].name
        self.input_shape: list[int] = [axis.dim_value for axis in graph.input[0].type.tensor_type.shape.dim]
        self.outputs: list[str] = [output.name for output in graph.output]
        stored = {each.name: numpy_helper.to_array(each) for each in graph.initializer if not each.external_data}
        self.constants = {**stored, **(weights or {})}
        self.nodes: list[NodeProto] = []
        makers: dict[str, NodeProto] = {}
        for node in map(copy, graph.node):
            if node.op_type == "Cast" and node.input[0] in self.constants:
                wider = helper.tensor_dtype_to_np_dtype(attributes(node)["to"])
                self.constants[node.output[0]] = self.constants[node.input[0]].astype(wider)
            elif node.op_type == "BatchNormalization" and makers[node.input[0]].op_type == "Conv":
                self._fold(node, makers[node.input[0]])
            else:
                self.nodes.append(node)
                makers[node.output[0]] = node

    def constant(self, name: str, value: Any, dtype: type | None = None) -> str:
        self.constants[name] = np.asarray(value, dtype)
        return name

    def add(self, operator: str, inputs: Sequence[str], output: str, **settings: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [output], **settings))
        return output

    def take_nodes(self) -> list[NodeProto]:
        """Empty the graph, to build it again."""
        nodes, self.nodes = self.nodes, []
        return nodes

    def kernel_and_bias(self, convolution: NodeProto) -> tuple[np.ndarray, np.ndarray]:
        kernel, *bias = (self.constants[name] for name in convolution.input[1:] if name)
        return kernel, bias[0] if bias else np.zeros(len(kernel), np.float32)

    def set_weights(self, convolution: NodeProto, kernel: np.ndarray, bias: np.ndarray) -> None:
        convolution.input[1:] = [
            self.constant(f"{convolution.output[0]}.{part}", values, np.float32)
            for part, values in (("kernel", kernel), ("bias", bias))
        ]

    def serialise(self, outputs: Sequence[str] | None = None) -> bytes:
        """With only what leads to `outputs`, by default its own."""
        nodes = needed_nodes(self.nodes, outputs or self.outputs)
        used = {name for node in nodes for name in node.input}
        graph = helper.make_graph(
            nodes,
            "rewritten",
            self._model.graph.input[:1],
            [onnx.ValueInfoProto(name=name) for name in outputs or self.outputs],
            [numpy_helper.from_array(array, name) for name, array in self.constants.items() if name in used],
        )
        model = helper.make_model(graph, opset_imports=self._model.opset_import, ir_version=self._model.ir_version)
        return model.SerializeToString()

    def _fold(self, norm: NodeProto, convolution: NodeProto) -> None:
        gain, shift, mean, variance = (self.constants[name] for name in norm.input[1:])
        gain = gain / np.sqrt(variance + attributes(norm).get("epsilon", 1e-5))
        kernel, bias = self.kernel_and_bias(convolution)
        convolution.output[0] = norm.output[0]
        self.set_weights(convolution, kernel * gain[:, None, None, None], (bias - mean) * gain + shift)


def properties(model: onnx.ModelProto) -> dict[str, str]:
    return {each.key: each.value for each in model.metadata_props}


def set_properties(model: onnx.ModelProto, added: Mapping[str, str]) -> None:
    helper.set_model_props(model, {**properties(model), **added})


def attributes(node: NodeProto) -> dict[str, Any]:
    return {each.name: helper.get_attribute_value(each) for each in node.attribute}


def needed_nodes(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> list[NodeProto]:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.output):
            needed.update(node.input)
            kept.append(node)
    return kept[::-1]
