"""How far the workers have got."""

import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from kafka.errors import CoordinatorLoadInProgressError, CoordinatorNotAvailableError, NotCoordinatorError
from kafka.structs import TopicPartition

from .clients import Admin, Consumer, open_consumer, partitions_of
from .settings import Settings
from .topics import Topics

COORDINATOR_SECONDS = 60


def is_running(admin: Admin, group: str) -> bool:
    return bool(_ask_coordinator(lambda: admin.describe_groups([group]))[group]["members"])


def commits(admin: Admin, group: str) -> dict[TopicPartition, int]:
    return {
        tp: commit.offset for tp, commit in _ask_coordinator(lambda: admin.list_group_offsets(group))[group].items()
    }


def lag(admin: Admin, settings: Settings, monitor: str) -> int:
    """Records that a monitor has not committed yet."""
    topics = Topics(settings.topic_prefix)
    inputs = [topics.frames, topics.dataset_images, topics.embeddings] if monitor == "drift" else [topics.frames]
    with closing(open_consumer(settings)) as consumer:
        partitions = [partition for topic in inputs for partition in partitions_of(consumer, topic)]
        return sum(end - done for done, end in positions(admin, consumer, topics.group(monitor), partitions).values())


def positions(
    admin: Admin, consumer: Consumer, group: str, partitions: list[TopicPartition]
) -> dict[TopicPartition, tuple[int, int]]:
    """For each partition, the offset that the group needs next, and the end."""
    # Commits first: what a committed record led to is then sure to be counted in the end offsets.
    committed = commits(admin, group)
    starts, ends = consumer.beginning_offsets(partitions), consumer.end_offsets(partitions)
    return {tp: (max(starts[tp], committed.get(tp, 0)), ends[tp]) for tp in partitions}


def _ask_coordinator(request: Callable[[], Any]) -> Any:
    """A new or restarted broker has no group coordinator for a moment."""
    deadline = time.monotonic() + COORDINATOR_SECONDS
    while True:
        try:
            return request()
        except (CoordinatorNotAvailableError, CoordinatorLoadInProgressError, NotCoordinatorError) as error:
            if time.monotonic() > deadline:
                raise ConnectionError(f"the cluster has no group coordinator: {error}") from error
            time.sleep(0.2)
