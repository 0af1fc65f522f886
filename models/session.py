"""One graph, opened on one device in one precision."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import onnx
import onnxruntime as ort

from .calibration import Calibration
from .fixed_batches import BATCH_SIZES, FixedBatches
from .float16 import to_float16
from .graph import Graph
from .int8 import to_int8
from .providers import open_session

INPUT_TYPES = {"tensor(uint8)": np.uint8, "tensor(float)": np.float32, "tensor(float16)": np.float16}

Precision = Literal["float32", "float16", "int8"]


class StoredGraph(NamedTuple):
    source: Path | bytes
    parsed: onnx.ModelProto
    weights: Mapping[str, np.ndarray]
    calibration: Calibration | None


class Session:
    def __init__(self, stored: StoredGraph, device: str, precision: Precision, threads: int) -> None:
        options, source = create_session_options(threads), stored.source
        external_weights = stored.weights if precision == "float32" else {}
        if precision != "float32":
            assert stored.calibration
            graph = Graph(stored.parsed, stored.weights)
            (to_int8 if precision == "int8" else to_float16)(graph, stored.calibration)
            source = graph.serialise()
        elif stored.weights:
            self._weights = [ort.OrtValue.ortvalue_from_numpy(array) for array in stored.weights.values()]
            options.add_external_initializers(list(stored.weights), self._weights)
        declared = stored.parsed.graph.input[0]
        batch, *item = (axis.dim_value for axis in declared.type.tensor_type.shape.dim)
        sizes = BATCH_SIZES if not batch and all(item) else ()
        shapes = [f"{declared.name}:{'x'.join(map(str, (size, *item)))}" for size in sizes]
        self._session = open_session(
            source, options, device, external_weights=external_weights, half=precision == "float16", shapes=shapes
        )
        self.input, self.precision = self._session.get_inputs()[0], precision
        self.provider: str = self._session.get_providers()[0]
        self._name, self._fixed = self.input.name, None
        # cuDNN loads on the first run, so only a run proves a provider.
        if device != "cpu" and sizes:
            self._fixed = FixedBatches(self._session, item, INPUT_TYPES[self.input.type])
        elif device != "cpu":
            self.run(np.zeros((batch or 1, *(size or 64 for size in item)), INPUT_TYPES[self.input.type]))

    def run(self, batch: np.ndarray) -> list[np.ndarray]:
        outputs: Any = self._fixed.run(batch) if self._fixed else self._session.run(None, {self._name: batch})
        return outputs


def create_session_options(threads: int) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Idle threads must not spin: workers share their cores.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options
