"""Raising the partition count, and moving each source's state to where its records will now arrive."""

import asyncio
import time

from ..models.errors import InputError
from .changelog import Changelog
from .clients import admin_client
from .progress import commits, is_running, lag
from .sender import Sender
from .settings import Settings
from .state import SEPARATOR
from .topics import MONITORS, Topics, partition_counts, partition_of
from .wire import Outgoing


def repartition(settings: Settings, count: int) -> int:
    """Give the number of states moved. If it is interrupted, run it again."""
    topics = Topics(settings.topic_prefix)
    keyed = [topics.frames, topics.embeddings, *topics.state_inputs]
    with admin_client(settings) as admin:
        counts = partition_counts(admin, topics)
        if absent := [topic for topic in keyed if topic not in counts]:
            raise InputError(f"{absent[0]} does not exist; the `partitions` setting sizes new topics")
        if count < (most := max(counts[topic] for topic in keyed)):
            raise InputError(f"Kafka cannot remove partitions, and there are already {most}")
        for monitor in MONITORS:
            group = topics.group(monitor)
            if is_running(admin, group):
                raise InputError(f"{monitor} workers are running; stop them first")
            started = commits(admin, group)
            if started and counts[topics.frames] < count and (waiting := lag(admin, settings, monitor)):
                raise InputError(f"{waiting} records still wait for {monitor}; stop the senders and let it finish")
        if growing := {topic: count for topic in keyed if counts[topic] < count}:
            admin.create_partitions(growing)
            while any(partition_counts(admin, topics)[topic] < count for topic in growing):
                time.sleep(0.1)
            admin.wait_for_topics(list(growing))
    return sum(_move_states(settings, topic, count) for topic in topics.state_inputs)


def _move_states(settings: Settings, topic: str, count: int) -> int:
    async def read_all() -> list[tuple[int, dict[bytes, bytes]]]:
        return [each async for each in Changelog(settings).read(topic, range(count))]

    copies, deletions = [], []
    for old, saved in asyncio.run(read_all()):
        for key, value in saved.items():
            if (home := partition_of(key.partition(SEPARATOR)[0], count)) != old:
                copies.append(Outgoing(topic, key, value, partition=home))
                deletions.append(Outgoing(topic, key, None, partition=old))
    # Copies are confirmed before the originals go.
    for records in (copies, deletions):
        with Sender(settings) as sender:
            for record in records:
                sender.send(record)
    return sum(SEPARATOR not in record.key for record in copies)
