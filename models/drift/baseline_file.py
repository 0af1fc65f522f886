"""A baseline on disk: one safetensors file, with a JSON description in its metadata."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ..errors import InputError
from ..files import replacing
from ..redaction import require_existing_path
from .accuracy import AccuracyFit
from .extractors import Recipe
from .observations import FeatureSet, spread_evenly
from .traits import TRAITS, get_stretched_mask

BASELINE_FORMAT = 3
"""Has the layout of format 2, and holds stretched images, which readers of format 2 would decode differently."""
_FORMAT_WITHOUT_STRETCHING = 2
KEPT_THUMBNAILS = 200
_METADATA_KEY = "framewatch.baseline"


class Stored(NamedTuple):
    looks: dict[str, FeatureSet]
    probe: np.ndarray | None = None
    fit: AccuracyFit | None = None


class _Version(Struct):
    format: int


class _Format1(Struct):
    extractor: str
    contiguous: bool


class _Look(Struct):
    name: str
    contiguous: bool
    reencoding_kid: float


class _Format2(_Version):
    recipe: Recipe
    looks: Annotated[list[_Look], Meta(min_length=1)]
    fit: AccuracyFit | None


def write_baseline(path: Path, stored: Stored) -> None:
    tensors = {} if stored.probe is None else {"probe": stored.probe}
    for index, look in enumerate(stored.looks.values()):
        pictured = [row for row, thumbnail in enumerate(look.thumbnails) if thumbnail]
        kept = {pictured[each] for each in spread_evenly(len(pictured), KEPT_THUMBNAILS)}
        thumbnails = [look.thumbnails[row] if row in kept else b"" for row in range(len(look))]
        tensors |= {
            f"{index}/features": np.ascontiguousarray(look.features),
            f"{index}/traits": np.ascontiguousarray(look.traits),
            f"{index}/thumbnails": np.frombuffer(b"".join(thumbnails), np.uint8),
            f"{index}/thumbnail_ends": np.cumsum([len(each) for each in thumbnails]),
        }
    looks = [_Look(name, look.contiguous, look.reencoding_kid) for name, look in stored.looks.items()]
    has_stretched_images = any(get_stretched_mask(look.traits).any() for look in stored.looks.values())
    version = BASELINE_FORMAT if has_stretched_images else _FORMAT_WITHOUT_STRETCHING
    about = _Format2(version, next(iter(stored.looks.values())).recipe, looks, stored.fit)
    with replacing(path) as scratch:
        scratch.write_bytes(save(tensors, {_METADATA_KEY: msgspec.json.encode(about).decode()}))


def read_baseline(path: Path) -> Stored:
    require_existing_path(path, "baseline file")
    if not path.is_file():
        raise InputError(f"{path}: no such baseline file")
    try:
        with safe_open(path, "numpy") as file:
            about = (file.metadata() or {})[_METADATA_KEY]
            if (version := msgspec.json.decode(about, type=_Version).format) <= BASELINE_FORMAT:
                return _read_format_1(file, about) if version == 1 else _read_format_2(file, about)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: not a baseline, or a damaged one; `drift baseline` makes one") from error
    raise InputError(f"{path}: baseline format {version} needs a newer Framewatch")


def _read_format_1(file: Any, text: str) -> Stored:
    about = msgspec.json.decode(text, type=_Format1)
    recipe = Recipe(*about.extractor.split(", ", 2))
    return Stored({"default": FeatureSet(_features(file, "features"), recipe, about.contiguous)})


def _read_format_2(file: Any, text: str) -> Stored:
    about, looks = msgspec.json.decode(text, type=_Format2), {}
    for index, look in enumerate(about.looks):
        features = _features(file, f"{index}/features")
        traits, data, ends = (file.get_tensor(f"{index}/{part}") for part in ("traits", "thumbnails", "thumbnail_ends"))
        if traits.shape not in ((0, TRAITS), (len(features), TRAITS)) or ends.shape != (len(features),):
            raise ValueError("the tables differ in length")
        thumbnails = [data[start:end].tobytes() for start, end in pairwise([0, *ends.tolist()])]
        looks[look.name] = FeatureSet(
            features, about.recipe, look.contiguous, traits, thumbnails, reencoding_kid=look.reencoding_kid
        )
    probe = file.get_tensor("probe") if "probe" in set(file.keys()) else None
    if probe is not None and any(probe.shape != look.features.shape[1:] for look in looks.values()):
        raise ValueError("the probe has another width")
    if about.fit and about.fit.look not in looks:
        raise ValueError("the fit belongs to no look")
    return Stored(looks, probe, about.fit)


def _features(file: Any, name: str) -> np.ndarray:
    features = file.get_tensor(name)
    if features.ndim != 2 or not features.size or not (np.abs(features) < 1e15).all():
        raise ValueError("not a table of finite numbers")
    return features
