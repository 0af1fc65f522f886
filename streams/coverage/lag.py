"""Lag in seconds: how long a partition's oldest uncommitted record has waited."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from typing import NamedTuple

from kafka.structs import TopicPartition

from ..clients import Consumer, poll

FETCH_TIMEOUT_SECONDS = 3
MAX_SAMPLE_COUNT = 20_000
"""For each partition: over a day of heartbeats. Beyond it, lag is overstated and memory stays bounded."""

Offsets = Mapping[TopicPartition, int]


class _Sample(NamedTuple):
    end_offset: int
    observed_at: float
    is_first: bool


class LagMeter:
    """Times the end offsets on this process's clock, because producers choose their records' timestamps.

    Only the backlog that precedes a partition's first sample is dated by its timestamps.
    """

    def __init__(self) -> None:
        self._samples: dict[TopicPartition, deque[_Sample]] = {}

    def measure(
        self,
        positions: Mapping[TopicPartition, tuple[int, int]],
        fetch_timestamps: Callable[[Offsets], Mapping[TopicPartition, float]],
    ) -> dict[TopicPartition, float]:
        """Return each partition's lag, given its committed offset and end offset."""
        now = time.monotonic()
        samples_by_partition = {}
        for partition, (committed, end) in positions.items():
            samples = self._samples.get(partition, deque())
            if not samples or (end > samples[-1].end_offset and len(samples) < MAX_SAMPLE_COUNT):
                samples.append(_Sample(end, now, is_first=partition not in self._samples))
            while samples and samples[0].end_offset <= committed:
                samples.popleft()
            samples_by_partition[partition] = samples
        self._samples = samples_by_partition
        oldest = {partition: samples[0] for partition, samples in self._samples.items() if samples}
        lags = dict.fromkeys(positions, 0.0)
        lags |= {partition: now - sample.observed_at for partition, sample in oldest.items()}
        if undated := {partition: positions[partition][0] for partition, sample in oldest.items() if sample.is_first}:
            for partition, timestamp in fetch_timestamps(undated).items():
                lags[partition] = max(lags[partition], time.time() - timestamp)
        return lags


def fetch_record_timestamps(consumer: Consumer, offsets: Offsets) -> dict[TopicPartition, float]:
    """Return the timestamp of the first record at or after each offset. A partition without one is left out."""
    consumer.assign(list(offsets))
    consumer.resume(*offsets)
    for partition, offset in offsets.items():
        consumer.seek(partition, offset)
    timestamps: dict[TopicPartition, float] = {}
    deadline = time.monotonic() + FETCH_TIMEOUT_SECONDS
    while len(timestamps) < len(offsets) and time.monotonic() < deadline:
        for record in poll(consumer, 0.1):
            partition = TopicPartition(record.topic, record.partition)
            if partition not in timestamps:
                timestamps[partition] = record.timestamp
                consumer.pause(partition)
    consumer.pause(*offsets)
    return timestamps
