"""Listing dead letters, and sending their records again."""

import time
from collections.abc import Iterable, Iterator
from contextlib import closing

from kafka.structs import TopicPartition

from .clients import open_consumer, partitions_of, read_from
from .sender import Sender
from .settings import Settings
from .topics import Topics, create_topics
from .wire import DeadLetter, Outgoing, read_json


def read_dead_letters(settings: Settings, seconds: float | None = None) -> Iterator[DeadLetter]:
    """One for each record, however often it was written."""
    create_topics(settings, required=[Topics(settings.topic_prefix).dead_letters])
    since, seen = time.time() - seconds if seconds else 0, set()
    with closing(open_consumer(settings)) as consumer:
        for partition in partitions_of(consumer, Topics(settings.topic_prefix).dead_letters):
            for record in read_from(consumer, partition, 0):
                letter = read_json(record, DeadLetter) if record.timestamp >= since else None
                if letter and (place := (letter.topic, letter.partition, letter.offset)) not in seen:
                    seen.add(place)
                    yield letter


def replay(settings: Settings, letters: Iterable[DeadLetter]) -> tuple[int, int]:
    """Give how many records were sent again, and how many are no longer there."""
    topics, wanted, sent = Topics(settings.topic_prefix), {}, 0
    for letter in letters:
        wanted.setdefault(TopicPartition(letter.topic, letter.partition), set()).add(letter.offset)
    with Sender(settings) as sender, closing(open_consumer(settings)) as consumer:
        inputs = (topics.frames, topics.dataset_images, topics.embeddings)
        for partition in wanted.keys() & {each for topic in inputs for each in partitions_of(consumer, topic)}:
            offsets = wanted[partition]
            last = max(offsets)
            for record in read_from(consumer, partition, min(offsets)):
                if record.offset in offsets:
                    headers = [(name, value or b"") for name, value in record.headers.items()]
                    sender.send(Outgoing(record.topic, record.key, record.value or b"", headers, record.partition))
                    sent += 1
                if record.offset >= last:
                    break
    return sent, sum(map(len, wanted.values())) - sent
