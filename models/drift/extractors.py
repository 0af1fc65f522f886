"""The networks that turn pictures into features."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct, structs
from safetensors import SafetensorError
from safetensors.numpy import load_file

from ..bit_depth import Stretch
from ..errors import InputError
from ..images import Picture, decode_with_stretch, resize
from ..runtime import AUTO, Compute, Model
from .stretch_features import add_stretch_features

WEIGHTS_FILE = "model.safetensors"

ExtractorName = Literal["inception", "mobilenet"]

log = logging.getLogger(__name__)


class Recipe(Struct, frozen=True):
    """How features were made. Only those of one recipe can be compared."""

    extractor: str
    precision: str = ""
    preprocessing: str = ""

    def __str__(self) -> str:
        return ", ".join(filter(None, (self.extractor, self.precision, self.preprocessing)))


EXTERNAL = Recipe("features from an .npy file")


class Network(NamedTuple):
    timm_name: str
    revision: str
    side: int
    dimensions: int

    @property
    def recipe(self) -> Recipe:
        return Recipe(self.timm_name, "float32", f"stretched to {self.side} px")


NETWORKS: dict[ExtractorName, Network] = {
    "inception": Network("inception_v3.tv_in1k", "393d84cc85c467d8fbc0dc81a65c04e87a32572c", 299, 2048),
    "mobilenet": Network("mobilenetv3_large_100.ra_in1k", "96f46a1c52932f27492dff66c72378eb99b443a7", 224, 960),
}


def graph_file(name: ExtractorName) -> Path:
    return Path(__file__).with_name(f"{name}.onnx")


def load_weights(name: ExtractorName, folder: Path | None = None) -> dict[str, np.ndarray]:
    path = folder / WEIGHTS_FILE if folder else _hub_weights(NETWORKS[name])
    try:
        stored = load_file(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f"{path}: cannot read the weights: {error}") from error
    tensors = graph_file(name).with_suffix(".txt").read_text().split()
    if missing := [tensor for tensor in tensors if tensor not in stored]:
        raise InputError(f"{path}: not the weights of timm/{NETWORKS[name].timm_name}; {missing[0]} is missing")
    return {tensor: stored[tensor] for tensor in tensors}


class ExtractorInput(NamedTuple):
    pixels: np.ndarray
    source_wh: tuple[int, int]
    stretch: Stretch | None = None


class Extractor:
    def __init__(
        self,
        compute: Compute = AUTO,
        weights_folder: Path | None = None,
        name: ExtractorName = "inception",
        int8: bool | None = None,
    ) -> None:
        """`int8` overrules the precision of `compute`, to match a baseline."""
        self.network, compute = NETWORKS[name], replace(compute, precision="int8") if int8 else compute
        weights = load_weights(name, weights_folder)
        self.model = Model(graph_file(name), "drift", compute, weights, allow_int8=int8 is not False)
        # Features in float16 are as near to those in float32 as two GPUs' are to each other.
        precision = "int8" if self.model.precision == "int8" else "float32"
        self.recipe = structs.replace(self.network.recipe, precision=precision)

    def prepare(self, picture: Picture) -> ExtractorInput:
        side = self.network.side
        (pixels, source_wh), stretch = decode_with_stretch(picture, at_least_wh=(2 * side, 2 * side))
        return ExtractorInput(resize(pixels, (side, side)), source_wh, stretch)

    def embed(self, prepared: Iterable[ExtractorInput]) -> np.ndarray:
        """One row of features for each prepared picture."""
        inputs = iter(prepared)
        rows = []
        while chunk := list(islice(inputs, self.model.batch_size)):
            outputs = self.model.run(np.stack([image.pixels for image in chunk]))[0]
            for image, features in zip(chunk, outputs, strict=True):
                rows.append(add_stretch_features(features, image.stretch) if image.stretch else features)
        return np.array(rows, np.float32)

    @cached_property
    def probe(self) -> np.ndarray:
        """A fixed picture's features, which tell other weights or arithmetic under the same name."""
        down, across, channel = np.indices((self.network.side, self.network.side, 3))
        return self.embed([self.prepare(((down * across // 40 + 70 * channel) % 256).astype(np.uint8))])[0]


def _hub_weights(network: Network) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache  # Slow to import; every worker imports this.

    repository = f"timm/{network.timm_name}"
    cached = try_to_load_from_cache(repository, WEIGHTS_FILE, revision=network.revision)
    if isinstance(cached, str):
        return Path(cached)
    log.info("downloading the weights of %s, once", repository)
    try:
        return Path(hf_hub_download(repository, WEIGHTS_FILE, revision=network.revision))
    except Exception as error:  # The hub client passes on its HTTP library's errors.
        remedy = f"put its {WEIGHTS_FILE} in a folder and set FRAMEWATCH_DRIFT__WEIGHTS to that folder"
        raise InputError(f"cannot download {repository} ({error}); {remedy}") from error
