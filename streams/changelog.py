"""Reading state topics back.

Kafka accepts writes from a worker that has lost its partitions, so a stale write can follow the new owner's. Each state
record therefore carries its writer's epoch: the end offset of the state partition when the writer was assigned to it.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaConsumer, TopicPartition

from .clients import connection
from .settings import Settings

EPOCH_HEADER = "epoch"


class Changelog:
    def __init__(self, settings: Settings) -> None:
        self._options = connection(settings)

    async def read(self, topic: str, partitions: Iterable[int]) -> AsyncIterator[tuple[int, dict[bytes, bytes]]]:
        """Each partition, with every key's latest value from its newest owner."""
        wanted = [TopicPartition(topic, partition) for partition in partitions]
        async with self._consumer() as consumer:
            for tp, end in (await consumer.end_offsets(wanted)).items():
                latest: dict[bytes, bytes] = {}
                epochs: dict[bytes, int] = {}
                if end:
                    consumer.assign([tp])
                while end and await consumer.position(tp) < end:
                    for record in (await consumer.getmany(tp, timeout_ms=200)).get(tp, ()):
                        assert record.key is not None  # A compacted topic takes no record without one.
                        # `repartition` and state formats up to 3 write no epoch. Such a record always applies.
                        header = dict(record.headers).get(EPOCH_HEADER)
                        epoch = int(header or 0)
                        if header and epoch < epochs.get(record.key, 0):
                            continue
                        epochs[record.key] = epoch
                        if record.value is None:
                            latest.pop(record.key, None)
                        else:
                            latest[record.key] = record.value
                yield tp.partition, latest

    async def has_records(self, topic: str, partition: int, offset: int, end: int) -> bool:
        """Whether the range holds more than transaction markers."""
        if offset >= end:
            return False
        async with self._consumer() as consumer:
            consumer.assign([tp := TopicPartition(topic, partition)])
            consumer.seek(tp, offset)
            while await consumer.position(tp) < end:
                if await consumer.getmany(tp, timeout_ms=20, max_records=1):
                    return True
        return False

    @asynccontextmanager
    async def _consumer(self) -> AsyncIterator[AIOKafkaConsumer]:
        consumer = AIOKafkaConsumer(
            **self._options,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            fetch_max_wait_ms=5,
            max_partition_fetch_bytes=2**23,
        )
        try:
            await consumer.start()
            yield consumer
        finally:
            await consumer.stop()
