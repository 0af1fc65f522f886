"""All that touches private names of faust-streaming 0.15.3 and aiokafka 0.14.0."""

import asyncio
from collections.abc import Mapping
from typing import Any

from aiokafka import TopicPartition
from faust.transport.drivers import aiokafka as driver
from faust.types import TP

FETCH_WAIT_MS = 50


class ConsumerThread(driver.AIOKafkaConsumerThread):
    logger = driver.logger

    async def seek_to_committed(self) -> Mapping[TP, int]:
        """Rewind partitions whose commit is missing or beyond the end, where Faust would skip records."""
        offsets = dict(await super().seek_to_committed())
        committed = [TopicPartition(*tp) for tp, offset in offsets.items() if offset]
        ends = await self.call_thread(self._ensure_consumer().end_offsets, committed)
        # The topic was recreated or truncated. Faust would drop every record below the stale commit.
        offsets |= {TP(*tp): 0 for tp, end in ends.items() if offsets[TP(*tp)] > end}
        if uncommitted := [TopicPartition(*tp) for tp, offset in offsets.items() if not offset]:
            await self.seek_to_beginning(*uncommitted)
        return offsets

    def _create_worker_consumer(self, transport: Any) -> Any:
        """Faust's fixed 1.5 s would hold a frame back while the other partitions' fetch waits."""
        consumer = super()._create_worker_consumer(transport)
        consumer._fetch_max_wait_ms = FETCH_WAIT_MS
        return consumer


class Consumer(driver.Consumer):
    logger = driver.logger
    paused_topics: frozenset[str] = frozenset()

    def _new_consumer_thread(self) -> Any:
        return ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> Any:
        """Hand over a copy: if the live set empties, aiokafka fetches everything and Faust drops it."""
        partitions = {tp for tp in active_partitions or () if tp.topic not in self.paused_topics}
        if self.paused_topics:
            timeout = FETCH_WAIT_MS / 1000
        if not partitions:
            await asyncio.sleep(timeout)
            return {}
        return await super()._getmany(partitions, timeout)

    def on_buffer_full(self, tp: TP) -> None:
        """Block on the full queue; Faust would pause the partition and sleep for a second."""


class Transport(driver.Transport):
    Consumer = Consumer


def install(app: Any) -> None:
    app.transport = Transport(app.conf.broker_consumer, app, loop=app.loop)


async def commit(app: Any, offsets: Mapping[TP, int]) -> bool:
    """False if the group has moved on without this worker."""
    return await app.consumer._commit(offsets)


def set_topic_paused(app: Any, topic: str, *, paused: bool) -> None:
    """Stop or resume fetching one topic. Faust's own pause drops the records of a fetch that is in flight."""
    topics = app.consumer.paused_topics
    app.consumer.paused_topics = topics | {topic} if paused else topics - {topic}


async def committed_offset(app: Any, tp: TP) -> int | None:
    """Return None if the group never committed to the partition, or its commit has expired."""
    thread = app.consumer._thread
    return await thread.call_thread(thread._ensure_consumer().committed, TopicPartition(*tp))


def group_error(app: Any) -> BaseException | None:
    """A fatal group error that aiokafka keeps to itself until the next fetch, which may never come."""
    consumer = app.consumer._thread._consumer
    return getattr(getattr(consumer, "_coordinator", None), "_pending_exception", None)
