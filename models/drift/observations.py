"""What the drift monitor keeps of each picture, and of a set of them."""

import math
import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple, Self

import numpy as np

from ..fod.detector import Detector, Findings
from ..images import Picture, data_url, encode_jpeg
from ..monitor import NOWHERE, Origin
from .extractors import EXTERNAL, Extractor, ExtractorInput, Recipe
from .traits import TRAITS, properties_of, thumbnail_of

LOWEST_SCORE = 0.05
MAX_UNREADABLE_FRACTION = 0.05
_ORIGIN = struct.Struct("<iq")
PACKED_EXTRAS = 4 * TRAITS + _ORIGIN.size


class Observation(NamedTuple):
    features: np.ndarray
    traits: np.ndarray
    thumbnail: bytes
    """A JPEG file, or nothing."""
    origin: Origin = NOWHERE

    def pack(self) -> bytes:
        numbers = np.concatenate([self.features, self.traits]).astype("<f4")
        return numbers.tobytes() + _ORIGIN.pack(*self.origin) + self.thumbnail

    @classmethod
    def unpack(cls, data: bytes, dimensions: int) -> Self:
        """Up to state format 2 there were only the features."""
        features, rest = np.frombuffer(data, "<f4", dimensions), data[4 * dimensions :]
        if not rest:
            return cls(features, np.full(TRAITS, np.nan, np.float32), b"")
        return cls(
            features, np.frombuffer(rest, "<f4", TRAITS), rest[PACKED_EXTRAS:], _ORIGIN.unpack_from(rest, 4 * TRAITS)
        )


@dataclass(frozen=True)
class FeatureSet:
    features: np.ndarray
    recipe: Recipe = EXTERNAL
    contiguous: bool = False
    """Rows are consecutive video frames, so neighbours are not independent."""
    traits: np.ndarray = field(default_factory=lambda: np.empty((0, TRAITS), np.float32))
    """A row for each image, or none."""
    thumbnails: Sequence[bytes] = ()
    names: Sequence[str] = ()
    origins: Sequence[Origin] = ()
    detector: str | None = None
    """The fingerprint of the detector whose confidence is among the traits."""
    reencoding_kid: float = 0
    """What the sender's JPEG encoding alone would do to these images."""
    unreadable_count: int = 0
    """Images of the source that could not be read, and have no row."""

    def __len__(self) -> int:
        return len(self.features)

    @property
    def exceeds_unreadable_limit(self) -> bool:
        return self.unreadable_count > MAX_UNREADABLE_FRACTION * (len(self) + self.unreadable_count)

    @classmethod
    def gather(cls, observations: Iterable[Observation], recipe: Recipe, contiguous: bool) -> Self:
        features, traits, thumbnails, origins = tuple(zip(*observations, strict=True)) or ((), (), (), ())
        return cls(
            np.array(features), recipe, contiguous, np.array(traits).reshape(-1, TRAITS), thumbnails, origins=origins
        )

    def picture(self, row: int) -> str | None:
        return data_url(self.thumbnails[row]) if self.thumbnails and self.thumbnails[row] else None

    def thinned(self, count: int) -> Self:
        """At most `count` rows, evenly spread."""
        return self.select_rows(spread_evenly(len(self), count))

    def select_rows(self, rows: list[int]) -> Self:
        thumbnails, names = ([each[row] for row in rows] if each else () for each in (self.thumbnails, self.names))
        traits = self.traits[rows] if len(self.traits) else self.traits
        return replace(
            self, features=self.features[rows], traits=traits, thumbnails=thumbnails, names=names, origins=()
        )


class Prepared(NamedTuple):
    picture: ExtractorInput
    confidence: float


class Observer:
    """With a detector, its confidence is noted too."""

    def __init__(self, extractor: Extractor, detector: Detector | None = None) -> None:
        self.extractor, self.detector = extractor, detector
        self.threads = extractor.model.compute.thread_count

    @property
    def fingerprint(self) -> str | None:
        return self.detector.fingerprint if self.detector else None

    def prepare(self, picture: Picture) -> Prepared:
        return self.prepare_searched(picture)[0]

    def prepare_searched(self, picture: Picture) -> tuple[Prepared, Findings]:
        found, confidence = Findings([], []), math.nan
        if self.detector:
            found = self.detector.search(self.detector.prepare(picture), min_score=LOWEST_SCORE)
            confidence = max(
                (each.score * float(classes.max()) for each, classes in zip(*found, strict=True)), default=0
            )
        return Prepared(self.extractor.prepare(picture), confidence), found

    def observe(self, prepared: Iterable[Prepared]) -> Iterator[Observation]:
        pictures = iter(prepared)
        while chunk := list(islice(pictures, self.extractor.model.batch_size)):
            rows = self.extractor.embed(picture for picture, _ in chunk)
            for (picture, confidence), features in zip(chunk, rows, strict=True):
                thumbnail = thumbnail_of(picture)
                traits = np.array([*properties_of(picture, thumbnail), confidence], np.float32)
                yield Observation(features, traits, encode_jpeg(thumbnail, 70))

    def gather(self, prepared: Iterable[Prepared], contiguous: bool) -> FeatureSet:
        gathered = FeatureSet.gather(self.observe(prepared), self.extractor.recipe, contiguous)
        return replace(gathered, detector=self.fingerprint)


def spread_evenly(total: int, count: int) -> list[int]:
    return [index * total // count for index in range(count)] if count < total else list(range(total))
