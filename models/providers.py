"""From a device's name to an ONNX Runtime session on it."""

import ctypes
import hashlib
import importlib
import io
import logging
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from platformdirs import user_cache_path

CPU, CUDA, TENSORRT = "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"
TITLES = {"cuda": "CUDA", "tensorrt": "TensorRT"}
MIN_DRIVER_VERSIONS = {12: 525, 13: 580}
"""The oldest NVIDIA driver for each CUDA major version."""

log = logging.getLogger(__name__)


def open_session(
    graph: Path | bytes,
    options: ort.SessionOptions,
    device: str,
    *,
    external_weights: Mapping[str, np.ndarray],
    half: bool = False,
    shapes: Sequence[str] = (),
) -> ort.InferenceSession:
    """`shapes` are those of the smallest and the largest input, like `pixels:1x3x64x64`, where they are known.

    `external_weights` are the initializers that the caller added to `options`.
    """
    if device == "cpu":
        return ort.InferenceSession(graph, options, providers=[CPU], enable_fallback=False)
    if device in TITLES:
        providers: list[tuple[str, dict[str, Any]]] = [(CUDA, {})]
        if device == "tensorrt":
            providers.insert(0, (TENSORRT, _tensorrt_options(_hash_model(graph, external_weights), half, shapes)))
        wanted = providers[0][0]
        if wanted not in ort.get_available_providers():
            raise RuntimeError(f"this build of ONNX Runtime has no {TITLES[device]} provider")
        session = ort.InferenceSession(graph, options, providers=providers, enable_fallback=False)
    else:
        hardware = _plugin_hardware(device)
        options.add_provider_for_devices([hardware], {})
        session, wanted = ort.InferenceSession(graph, options, enable_fallback=False), hardware.ep_name
    if session.get_providers()[0] != wanted:
        hint = "; the `cuda` extra installs NVIDIA's libraries" * (device == "cuda")
        raise RuntimeError(f"ONNX Runtime fell back to {session.get_providers()[0]}{hint}")
    return session


def _hash_model(graph: Path | bytes, external_weights: Mapping[str, np.ndarray]) -> str:
    """Return the SHA-256 of the graph and all its weights, including those in external data files."""
    if isinstance(graph, Path):
        graph = onnx.load(graph, "protobuf", load_external_data=not external_weights).SerializeToString()
    digest = hashlib.sha256(graph)
    for name in sorted(external_weights):
        digest.update(external_weights[name].tobytes())
    return digest.hexdigest()


def _tensorrt_options(model_digest: str, half: bool, shapes: Sequence[str]) -> dict[str, Any]:
    # ONNX Runtime's engine cache key covers file and tensor names but not weights, so each model has its own directory.
    cache_directory = user_cache_path("framewatch") / "tensorrt" / model_digest
    cache_directory.mkdir(parents=True, exist_ok=True)
    # An engine takes minutes to build. With the range of shapes given, one serves every batch size.
    options = {"trt_fp16_enable": half, "trt_engine_cache_enable": True, "trt_engine_cache_path": str(cache_directory)}
    if shapes:
        options |= {f"trt_profile_{end}_shapes": shapes[index] for end, index in (("min", 0), ("opt", -1), ("max", -1))}
    return options


def require_driver(device: str) -> None:
    """A quick refusal, before a graph is rewritten for a device that is not there."""
    if device not in TITLES:
        return
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise RuntimeError("no NVIDIA driver is installed") from error
    _check_driver_version(driver)
    # preload_dlls prints its diagnostics, and standard output is reserved for results.
    with redirect_stdout(io.StringIO()) as diagnostics:
        ort.preload_dlls()
    for line in diagnostics.getvalue().splitlines():
        log.info("ONNX Runtime: %s", line)


def _check_driver_version(driver: ctypes.CDLL) -> None:
    """Raise if the driver predates the CUDA major version of this ONNX Runtime build, which a CPU build lacks."""
    required_major = int((ort.cuda_version or "0").partition(".")[0])
    encoded_version = ctypes.c_int()  # 1000 * major + 10 * minor
    driver.cuDriverGetVersion(ctypes.byref(encoded_version))
    supported_major = encoded_version.value // 1000
    if supported_major < required_major:
        driver_version = MIN_DRIVER_VERSIONS.get(required_major)
        remedy = f"driver {driver_version} or newer" if driver_version else "a newer driver"
        raise RuntimeError(
            f"the NVIDIA driver supports CUDA {supported_major}, but ONNX Runtime needs CUDA {required_major};"
            f" install {remedy}"
        )


@cache
def _plugin_hardware(device: str) -> Any:
    """`device` is a plugin's library file, or the NAME of a package `onnxruntime-ep-NAME`."""
    package = device.isidentifier() and importlib.import_module(f"onnxruntime_ep_{device}")
    library = str(Path(package.get_library_path() if package else device).resolve())
    _register(library)
    found = [each for each in ort.get_ep_devices() if each.ep_metadata.get("library_path") == library]
    if not found:
        raise RuntimeError("the plugin finds no hardware that it can use")
    return found[0]


@cache
def _register(library: str) -> None:
    ort.register_execution_provider_library(Path(library).stem, library)
