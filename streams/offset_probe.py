"""Asking the broker for partitions' offset ranges, over one connection that stays open."""

import asyncio
import statistics
import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError, KafkaTimeoutError

from .clients import connection
from .settings import Settings

REQUEST_TIMEOUT_MS = 15_000
RETRY_SECONDS = 0.5
OUTAGE_SECONDS = 2
OUTAGE_LATENCY_RATIO = 3
"""A poll shows an outage if it takes OUTAGE_SECONDS longer than this many times the median poll."""
LATENCY_SAMPLE_COUNT = 5


class OffsetRange(NamedTuple):
    start: int
    end: int


class OffsetProbe:
    """Connecting takes several round trips, which a distant broker makes slower than any fixed timeout."""

    def __init__(self, settings: Settings) -> None:
        self._options = connection(settings)
        self._consumer: AIOKafkaConsumer | None = None
        self._connect_lock = asyncio.Lock()
        self._poll_seconds: deque[float] = deque(maxlen=LATENCY_SAMPLE_COUNT)

    async def get_ranges(self, topic: str, partitions: Iterable[int]) -> dict[int, OffsetRange]:
        """Return each partition's range. Retries until the broker answers."""
        requested = list(partitions)
        while True:
            try:
                return await self._request_ranges(topic, requested)
            except KafkaError as error:
                if not error.retriable and not isinstance(error, KafkaTimeoutError):
                    raise
                await asyncio.sleep(RETRY_SECONDS)

    async def poll_ranges(self, topic: str, partitions: Iterable[int]) -> dict[int, OffsetRange] | None:
        """Return each partition's range, or None if the broker was unreachable at some time during the request."""
        if not (requested := list(partitions)):
            return {}
        started_at = time.monotonic()
        try:
            ranges = await self._request_ranges(topic, requested)
        except KafkaError:
            return None
        # The client retries silently, so a short outage shows only as a slow answer.
        elapsed_seconds = time.monotonic() - started_at
        median_seconds = statistics.median(self._poll_seconds or [0])
        self._poll_seconds.append(elapsed_seconds)
        return None if elapsed_seconds > OUTAGE_SECONDS + OUTAGE_LATENCY_RATIO * median_seconds else ranges

    def get_partition_count(self, topic: str) -> int:
        """Return the count in the cached metadata, or 0 if the topic is not there."""
        return len(self._consumer.partitions_for_topic(topic) or ()) if self._consumer else 0

    async def close(self) -> None:
        if self._consumer:
            await self._consumer.stop()

    async def _request_ranges(self, topic: str, partitions: list[int]) -> dict[int, OffsetRange]:
        requested = [TopicPartition(topic, partition) for partition in partitions]
        consumer = await self._connect()
        starts = await consumer.beginning_offsets(requested)
        ends = await consumer.end_offsets(requested)
        return {tp.partition: OffsetRange(starts[tp], ends[tp]) for tp in requested}

    async def _connect(self) -> AIOKafkaConsumer:
        async with self._connect_lock:
            if not self._consumer:
                consumer = AIOKafkaConsumer(**self._options, request_timeout_ms=REQUEST_TIMEOUT_MS)
                try:
                    await consumer.start()
                except BaseException:
                    await consumer.stop()
                    raise
                self._consumer = consumer
            return self._consumer
