"""ONNX export that fails unless PyTorch and ONNX Runtime agree."""

import base64
import json
import logging
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
import torch

from ..models.files import replacing
from ..models.graph import needed_nodes
from ..models.runtime import METADATA_KEY, Compute, Model, get_thread_limit


class ExportMismatchError(RuntimeError):
    """The exported graph computes something other than the network."""


def export(
    network: torch.nn.Module,
    samples: np.ndarray,
    path: Path,
    metadata: Mapping[str, Any],
    tolerances: Mapping[str, float],
    *,
    weights_as: Literal["float32", "float16", "external"] = "float32",
    parts: Mapping[str, Path] | None = None,
) -> None:
    """Write `network`, checked on three or more uint8 `samples`.

    `tolerances` names the outputs in order, each with the largest absolute difference allowed.
    `parts` are exported models for the file to carry.
    """
    network = network.cpu().eval()
    graph = trace(network, samples[:2], list(tolerances), optimise=weights_as != "external")
    carried = {
        f"{METADATA_KEY}.{name}": base64.b64encode(file.read_bytes()).decode() for name, file in (parts or {}).items()
    }
    # The oldest format that can hold it, so that older workers can run it.
    version = 2 if parts else 1
    onnx.helper.set_model_props(graph, {METADATA_KEY: json.dumps({"format": version, **metadata}), **carried})
    if weights_as == "float16":
        _halve_weights(graph)
    weights = _detach_weights(graph, network) if weights_as == "external" else None
    with replacing(path) as scratch:
        scratch.write_bytes(graph.SerializeToString())
        model = Model(scratch, metadata["task"], Compute("cpu", get_thread_limit(), "float32"), weights)
        for batch in (samples[:1], samples):
            _check_agreement(network, model, batch, tolerances)


def trace(
    network: torch.nn.Module, samples: np.ndarray, outputs: list[str], *, optimise: bool = True
) -> onnx.ModelProto:
    for chatty in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(chatty).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            (torch.from_numpy(samples),),
            input_names=["pixels"],
            output_names=outputs,
            dynamic_shapes=({0: torch.export.Dim("batch")},),
            opset_version=19,
            optimize=optimise,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter notes stack traces, with the trainer's file paths, on every node.
    graph = model.graph
    for item in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        item.ClearField("metadata_props")
    return model


def _halve_weights(model: onnx.ModelProto) -> None:
    """Store weights as float16 and widen them on loading, as TensorFlow Lite's float16 quantisation does."""
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT and len(tensor.dims) > 1:
            name, halved = tensor.name, onnx.numpy_helper.to_array(tensor).astype(np.float16)
            tensor.CopyFrom(onnx.numpy_helper.from_array(halved, f"{name}.half"))
            model.graph.node.insert(0, onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT))


def _drop_zero_biases(graph: onnx.GraphProto) -> None:
    """Unoptimised, the exporter computes zeros for a missing bias, and ONNX Runtime then fuses no batch norm."""
    zeros = {node.output[0] for node in graph.node if node.op_type == "Expand"}
    for node in graph.node:
        if node.op_type == "Conv" and zeros & set(node.input[2:]):
            del node.input[2]
    needed = needed_nodes(list(graph.node), (output.name for output in graph.output))
    del graph.node[:]
    graph.node.extend(needed)


def _detach_weights(model: onnx.ModelProto, network: torch.nn.Module) -> dict[str, np.ndarray]:
    state, weights = network.state_dict(), {}
    _drop_zero_biases(model.graph)
    for tensor in model.graph.initializer:
        if tensor.name in state:
            weights[tensor.name] = state[tensor.name].numpy()
            tensor.ClearField("raw_data")
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="bound-when-loaded")
    return weights


def _check_agreement(
    network: torch.nn.Module, model: Model, batch: np.ndarray, tolerances: Mapping[str, float]
) -> None:
    with torch.no_grad():
        expected = network(torch.from_numpy(batch))
    expected = expected if isinstance(expected, tuple) else (expected,)
    for (name, tolerance), ours, theirs in zip(tolerances.items(), expected, model.run(batch), strict=True):
        difference = np.abs(ours.float().numpy() - theirs).max() if ours.shape == theirs.shape else np.inf
        if not difference <= tolerance:
            raise ExportMismatchError(
                f"PyTorch and ONNX Runtime differ by {difference:.3g} on {name!r}; {tolerance:g} is allowed"
            )
