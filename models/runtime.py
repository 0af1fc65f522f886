"""The one ONNX Runtime wrapper: device, precision, threads and model metadata."""

import base64
import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import cv2
import loky
import msgspec
import numpy as np
import onnx
from threadpoolctl import threadpool_limits

from .calibration import Calibration
from .errors import InputError
from .files import name_with_digest
from .fixed_batches import BATCH_SIZES
from .graph import properties
from .providers import CPU, TITLES, require_driver
from .session import Precision, Session, StoredGraph

METADATA_KEY = "framewatch"
CALIBRATION_KEY = f"{METADATA_KEY}.calibration"
MODEL_FORMAT = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Compute:
    """Where models run. `threads` defaults to the cores that affinity and the cgroup quota allow."""

    device: str = "auto"
    """auto, cpu, cuda, tensorrt, or a plugin provider's name or library file."""
    threads: int | None = None
    precision: Precision | Literal["auto"] = "auto"
    """auto is int8 on the CPU and float16 elsewhere. A model that is not calibrated for it runs in float32."""

    @cached_property
    def thread_count(self) -> int:
        return self.threads or loky.cpu_count()

    def limit_libraries(self) -> None:
        """Hold OpenCV and BLAS, whose pools belong to the whole process, to the same count."""
        cv2.setNumThreads(self.thread_count)
        threadpool_limits(self.thread_count)


AUTO = Compute()


def get_thread_limit() -> int:
    """Return the process-wide thread count that `Compute.limit_libraries` set."""
    return cv2.getNumThreads()


class Model:
    """A network with one input. Those that Framewatch exports take uint8, with a dynamic batch."""

    def __init__(
        self,
        path: Path,
        task: str,
        compute: Compute = AUTO,
        weights: Mapping[str, np.ndarray] | None = None,
        *,
        foreign: bool = False,
        graph: bytes | None = None,
        allow_int8: bool = True,
    ) -> None:
        """`weights` supplies the tensors of a graph that was saved without them.

        `foreign` allows a model without Framewatch's metadata. `graph` is run in place of the file's own.
        """
        if not path.is_file():
            raise InputError(f"{path}: no such model file")
        self.path, self.compute = path, compute
        try:
            parsed = onnx.load_model_from_string(graph or path.read_bytes())
            self.properties = properties(parsed)
            calibration = msgspec.json.decode(self.properties.pop(CALIBRATION_KEY, "null"), type=Calibration | None)
            self._session = _open(StoredGraph(graph or path, parsed, weights or {}, calibration), compute, allow_int8)
        except InputError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise InputError(f"{path}: not a usable ONNX model: {error}") from error
        self.input, self.provider, self.precision = self._session.input, self._session.provider, self._session.precision
        self.metadata = {} if foreign and METADATA_KEY not in self.properties else self._read_metadata(task)
        if not graph:
            where = f"{self.provider} in {self.precision}"
            log.info("%s model %s runs on %s, threads: %d", task, path.name, where, compute.thread_count)

    @cached_property
    def name(self) -> str:
        return name_with_digest(self.path)

    @property
    def batch_size(self) -> int:
        """The fewest inputs at a time that keep the device busy. More would only spill from the CPU's cache."""
        return self.compute.thread_count if self.provider == CPU else BATCH_SIZES[-1]

    def part(self, name: str) -> "Model":
        """A second network that the file carries, so that one file is the whole model."""
        graph = base64.b64decode(self.properties.pop(f"{METADATA_KEY}.{name}"))
        compute = replace(self.compute, device="cpu") if self.provider == CPU else self.compute
        return Model(self.path, name, compute, graph=graph)

    def run(self, batch: np.ndarray) -> list[np.ndarray]:
        return self._session.run(batch)

    def _read_metadata(self, task: str) -> dict[str, Any]:
        metadata = json.loads(self.properties.get(METADATA_KEY, "{}"))
        if metadata.get("task") != task:
            found = f"a {metadata['task']} model" if "task" in metadata else "a model without Framewatch metadata"
            raise InputError(f"{self.path}: expected a {task} model, got {found}")
        if metadata["format"] > MODEL_FORMAT:
            raise InputError(f"{self.path}: model format {metadata['format']} needs a newer Framewatch")
        return metadata


def _open(stored: StoredGraph, compute: Compute, allow_int8: bool) -> Session:
    def on(device: str) -> Session:
        precision = compute.precision if compute.precision != "auto" else "int8" if device == "cpu" else "float16"
        if not stored.calibration or (precision == "int8" and not (allow_int8 and stored.calibration.int8)):
            precision = "float32"
        if precision == "float16" and compute.precision == "auto":
            try:
                return Session(stored, device, precision, compute.thread_count)
            except Exception as error:  # Not every GPU has float16.
                log.info("not using float16: %s", error)
                precision = "float32"
        return Session(stored, device, precision, compute.thread_count)

    if compute.device != "cpu":
        device = "cuda" if compute.device == "auto" else compute.device
        try:
            require_driver(device)
            return on(device)
        except Exception as error:
            if compute.device != "auto":
                title = TITLES.get(device, "its provider")
                raise InputError(f"device {device!r} was asked for, but {title} does not load: {error}") from error
            log.info("not using CUDA: %s", error)
    return on("cpu")
