"""Features of folders, videos and `.npy` tables."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..images import Picture, decode, encode_jpeg
from ..sources import Shot, Source, count_unsupported_images, read_files, readable
from .distances import paired_kid
from .extractors import Extractor
from .observations import FeatureSet, Observer, Prepared
from .traits import get_stretched_mask

MAX_SAMPLES = 5000
MAX_DIMENSIONS = 8192
FEWEST_FRAMES, MOST_FRAMES = 256, 2000
_RUN = 100
_REENCODED = 12

Progress = Callable[[Iterable[Shot], int | None], Iterable[Shot]]

log = logging.getLogger(__name__)


def _silently(shots: Iterable[Shot], _: int | None) -> Iterable[Shot]:
    return shots


def is_table(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def read_features(
    path: Path, observer: Callable[[], Observer], every_seconds: float = 1, progress: Progress = _silently
) -> FeatureSet:
    """Features of an `.npy` table, an image folder or a video: at most 5,000 rows."""
    if is_table(path):
        return FeatureSet(_read_table(path))
    source = Source(path)
    if source.files:
        images = read_images(source.files, observer(), source.name, progress)
        sampled_fraction = min(1, MAX_SAMPLES / len(source.files))
        unsupported_count = round(sampled_fraction * count_unsupported_images(path))
        return replace(images, unreadable_count=images.unreadable_count + unsupported_count)
    video, shots = _sample_video(path, every_seconds)
    frames = observe_shots(progress(shots, None), observer(), source.name, contiguous=True)
    missing_count = round(len(frames) * video.missing_fraction / (1 - video.missing_fraction))
    return replace(frames, unreadable_count=frames.unreadable_count + missing_count)


def read_images(files: Sequence[Path], observer: Observer, name: str, progress: Progress = _silently) -> FeatureSet:
    chosen = [files[index] for index in _subset(len(files))]
    return observe_shots(progress(read_files(chosen), len(chosen)), observer, name, contiguous=False)


def observe_shots(shots: Iterable[Shot], observer: Observer, name: str, *, contiguous: bool) -> FeatureSet:
    names = []
    shot_count = 0

    def count_shots() -> Iterator[Shot]:
        nonlocal shot_count
        for shot in shots:
            shot_count += 1
            yield shot

    def prepare(picture: Picture) -> Prepared:
        # A worker gets a video's frames as the sender's JPEG files, and a still camera's features would show that.
        return observer.prepare(picture if isinstance(picture, bytes) else encode_jpeg(picture))

    def prepared() -> Iterator[Prepared]:
        for shot, picture in readable(count_shots(), prepare, name, observer.threads):
            names.append(shot.name)
            yield picture

    images = observer.gather(prepared(), contiguous)
    return replace(images, names=names, unreadable_count=shot_count - len(images))


def with_reencoding(look: FeatureSet, extractor: Extractor) -> FeatureSet:
    """Note how far the sender's encoding would move a folder's images. For a still view it can be all the variety."""
    # JPEG cannot hold the samples of a stretched image, so it never arrives in that form.
    is_stretched = get_stretched_mask(look.traits)
    encodable = look.select_rows(np.flatnonzero(~is_stretched).tolist()) if is_stretched.any() else look
    some = encodable.thinned(_REENCODED)
    paths = [Path(name) for name in some.names]
    if len(paths) < 2 or look.contiguous or not all(path.is_file() for path in paths):
        return look
    sent = extractor.embed(extractor.prepare(encode_jpeg(decode(path.read_bytes()).pixels)) for path in paths)
    return replace(look, reencoding_kid=max(paired_kid(some.features, sent), 0))


def in_runs(shots: Iterable[Shot], expected: float) -> Iterator[Shot]:
    """Of a long recording, evenly spread runs of consecutive samples."""
    stride = max(1, math.ceil(expected / MOST_FRAMES))
    return islice((shot for index, shot in enumerate(shots) if index // _RUN % stride == 0), MAX_SAMPLES)


def _sample_video(path: Path, every_seconds: float) -> tuple[Source, Iterator[Shot]]:
    """Never further apart than a worker's samples, whose windows would otherwise look too alike to be normal."""
    seconds = Source(path).duration()
    fps = max(1 / every_seconds, FEWEST_FRAMES / seconds if seconds else 0)
    video = Source(path, fps)
    return video, in_runs(video, seconds * fps)


def _read_table(path: Path) -> np.ndarray:
    try:
        table = np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: not a readable .npy array of numbers: {error}") from error
    if table.ndim != 2 or table.dtype.kind not in "fiu" or not 0 < table.shape[1] <= MAX_DIMENSIONS:
        expected = f"numbers in the shape (images, 1 to {MAX_DIMENSIONS} features)"
        raise InputError(f"{path}: expected {expected}, got {table.dtype} {table.shape}")
    kept = _subset(len(table))
    features = np.array(table[kept], np.promote_types(table.dtype, np.float32))
    if len(bad := np.flatnonzero(~(np.abs(features) < 1e15).all(1))):
        raise InputError(f"{path}: row {kept[bad[0]]} holds NaN, infinity or a value beyond 1e15")
    return features


def _subset(count: int) -> Sequence[int]:
    if count <= MAX_SAMPLES:
        return list(range(count))
    log.info("using a random %d of %d", MAX_SAMPLES, count)
    return sorted(np.random.default_rng(0).choice(count, MAX_SAMPLES, replace=False).tolist())
