"""Drift's first stage: pictures become features, wherever there is a free worker."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct, field

from ..errors import InputError
from ..images import Picture
from ..monitor import NOWHERE, Frame, Origin, Outcome, SampledState, State, samples
from ..overlap import ahead
from .extractors import NETWORKS, Recipe
from .observations import PACKED_EXTRAS, Observation, Observer, Prepared

MAX_BATCH_IMAGES = 1_000_000

Scope = Literal["camera", "group", "dataset"]


class DatasetImage(NamedTuple):
    source: str
    picture: Picture
    batch: str
    seq: int
    """The index in the batch."""
    total: int
    sent_at: float
    origin: Origin = NOWHERE


class Embedding(Struct, kw_only=True):
    source: str
    session: str
    """For a dataset image, its batch."""
    seq: int
    captured_at: float
    batch_size: int | None = None
    """`None` for a camera's frame."""
    features: bytes = b""
    """A packed `Observation`. Empty for an unreadable dataset image, which still counts towards its batch."""
    recipe: Recipe = NETWORKS["inception"].recipe
    dimensions: int = NETWORKS["inception"].dimensions
    detector: str | None = None
    group: str | None = None
    """Set on the copy of a camera's embedding that goes to a group's window."""
    made_at: float = field(default_factory=time.time)
    origin: Origin = NOWHERE
    """The position of a camera's frame in the frames topic."""

    @property
    def scope(self) -> Scope:
        return "dataset" if self.batch_size is not None else "group" if self.group else "camera"

    @property
    def subject(self) -> str:
        """Whose window it joins."""
        return self.group or self.source

    def get_deduplication_key(self) -> tuple[object, ...]:
        """Return a key that is equal only for embeddings of one frame, even if a camera repeats all its headers."""
        key: tuple[object, ...] = (self.session, self.seq, self.captured_at)
        if self.group:
            key += (self.source,)
        if self.origin != NOWHERE:
            key += self.origin
        return key

    def is_whole(self) -> bool:
        if self.batch_size is not None and not 0 <= self.seq <= self.batch_size <= MAX_BATCH_IMAGES:
            return False
        if not self.features:
            return bool(self.batch_size)
        beyond = len(self.features) - 4 * self.dimensions
        return self.dimensions > 0 and (beyond == 0 or beyond >= PACKED_EXTRAS)


def _blank(observer: Observer, source: str, session: str, seq: int, captured_at: float) -> Embedding:
    return Embedding(
        source=source,
        session=session,
        seq=seq,
        captured_at=captured_at,
        recipe=observer.extractor.recipe,
        dimensions=observer.extractor.network.dimensions,
        detector=observer.fingerprint,
    )


class Embeddings(Struct):
    copies: list[Embedding]
    """One for each window that the picture joins."""


Windows = Callable[[str], Mapping[str | None, Observer]]
"""For a camera, the observer that suits each of its groups; `None` is its own window."""


class FrameEmbedder:
    def __init__(self, observer: Observer, every_seconds: float, windows_of: Windows | None = None) -> None:
        """The observers of `windows_of` differ from `observer` in precision at most."""
        self._observer, self._every_seconds = observer, every_seconds
        self._windows_of: Windows = windows_of or (lambda _: {None: observer})

    def process(self, frames: Sequence[Frame], states: Sequence[SampledState]) -> list[Outcome]:
        outcomes, observer = [Outcome() for _ in frames], self._observer
        prepared = dict(samples(frames, states, self._every_seconds, observer.prepare, observer.threads))
        windows = {index: self._windows_of(frames[index].source) for index in prepared}
        observed = _observe(prepared, {index: each.values() for index, each in windows.items()})
        for index, picture in prepared.items():
            if isinstance(picture, InputError):
                outcomes[index].error = str(picture)
                continue
            frame = frames[index]
            copies = []
            for group, window_observer in windows[index].items():
                embedding = _blank(window_observer, frame.source, frame.session, frame.seq, frame.captured_at)
                embedding.group = group
                embedding.origin = frame.origin
                embedding.features = observed[index, window_observer]._replace(origin=frame.origin).pack()
                copies.append(embedding)
            outcomes[index].result = Embeddings(copies)
        return outcomes


class DatasetEmbedder:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def process(self, images: Sequence[DatasetImage], _: Sequence[State]) -> list[Outcome]:
        observer, outcomes = self._observer, []
        decoded = ahead(observer.prepare, (image.picture for image in images), observer.threads)
        prepared = {index: picture for index, (_, picture) in enumerate(decoded)}
        observed = _observe(prepared, dict.fromkeys(prepared, (observer,)))
        for index, image in enumerate(images):
            embedding = _blank(observer, image.source, image.batch, image.seq, image.sent_at)
            embedding.batch_size, observation = image.total, observed.get((index, observer))
            embedding.features = observation._replace(origin=image.origin).pack() if observation else b""
            outcomes.append(Outcome(Embeddings([embedding]), error=None if observation else str(prepared[index])))
        return outcomes


def _observe(
    prepared: Mapping[int, Prepared | InputError], observers: Mapping[int, Collection[Observer]]
) -> dict[tuple[int, Observer], Observation]:
    """Each observer takes all the readable pictures that want it, as one batch."""
    observed = {}
    for observer in {observer for wanted in observers.values() for observer in wanted}:
        pictures = {
            (index, observer): picture
            for index, picture in prepared.items()
            if observer in observers[index] and not isinstance(picture, InputError)
        }
        observed |= zip(pictures, observer.observe(pictures.values()), strict=True)
    return observed
