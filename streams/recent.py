"""A camera's recent frames, read back from the frames topic."""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress

from kafka.structs import TopicPartition

from ..models.errors import InputError
from ..models.monitor import Frame, SamplingClock
from ..models.sources import Shot
from .clients import Consumer, find_first_since, open_consumer, partitions_of, read_from
from .settings import Settings
from .topics import Topics, create_topics, partition_of
from .wire import read_frame


class RecentFrames:
    def __init__(self, settings: Settings, camera: str, seconds: float) -> None:
        create_topics(settings, required=[Topics(settings.topic_prefix).frames])
        self._settings, self._key, self._since = settings, camera.encode(), time.time() - seconds

    def __iter__(self) -> Iterator[Frame]:
        topic = Topics(self._settings.topic_prefix).frames
        with closing(open_consumer(self._settings)) as consumer:
            partitions = partitions_of(consumer, topic)
            usual, found = partitions.pop(partition_of(self._key, len(partitions))), False
            # Some clients hash keys in another way, but reading every partition can mean many gigabytes.
            for candidates in ([usual], partitions):
                for frame in self._read(consumer, candidates):
                    found = True
                    yield frame
                if found:
                    return
        raise InputError(f"{topic} holds no recent frame of the camera {self._key.decode()!r}")

    def sampled(self) -> Iterator[Shot]:
        """The frames that a drift worker takes."""
        clock = SamplingClock()
        last_period = None
        for frame in self:
            period = clock.advance(frame, self._settings.drift.every_seconds)
            if period != last_period:
                last_period = period
                yield Shot(f"{frame.source}#{frame.seq}", frame.captured_at, frame.picture)

    def _read(self, consumer: Consumer, partitions: Sequence[TopicPartition]) -> Iterator[Frame]:
        for partition in partitions:
            if first := find_first_since(consumer, partition, self._since):
                offset, _ = first
                for record in read_from(consumer, partition, offset):
                    if record.key == self._key:
                        with suppress(InputError):  # The camera worker has reported it.
                            yield read_frame(record)
