"""How long the embedded broker's disk budget keeps frames."""

import time
from collections.abc import Mapping
from contextlib import closing
from typing import NamedTuple

from kafka.structs import TopicPartition

from ..streams.clients import Admin, Consumer, find_first_since, open_consumer
from ..streams.disk_budget import DiskBudget, estimate_pending_dataset_bytes, get_partition_sizes
from ..streams.settings import Settings
from ..streams.topics import Topics, topic_configs

RATE_WINDOW_SECONDS = 60
MIN_RATE_WINDOW_SECONDS = 1


class DiskReport(NamedTuple):
    used_bytes: int
    frame_capacity_bytes: int
    """What the other topics leave for frames."""
    frame_bytes_per_second: float
    frame_seconds: float | None
    """How long a frame is kept at the current rate. None if no frames arrive."""


def build_disk_report(admin: Admin, settings: Settings, budget: DiskBudget, free_bytes: int) -> DiskReport:
    topics = Topics(settings.topic_prefix)
    sizes = get_partition_sizes(admin)
    used_bytes = sum(sizes.values())
    image_bytes = sum(size for key, size in sizes.items() if key.topic in (topics.frames, topics.dataset_images))
    reserved_bytes = used_bytes - image_bytes + estimate_pending_dataset_bytes(admin, topics, sizes)
    capacity_bytes = max(0, budget.get_target_bytes(used_bytes + free_bytes) - reserved_bytes)
    frame_sizes = {key: size for key, size in sizes.items() if key.topic == topics.frames and size}
    with closing(open_consumer(settings)) as consumer:
        rates = _measure_write_rates(consumer, frame_sizes)
    if not rates:
        return DiskReport(used_bytes, capacity_bytes, 0, None)
    limits_seconds = [capacity_bytes / sum(rates)]
    config = topic_configs(admin, [topics.frames])[topics.frames]
    if int(config["retention.ms"]) >= 0:
        limits_seconds.append(int(config["retention.ms"]) / 1000)
    if int(config["retention.bytes"]) >= 0:
        limits_seconds.append(int(config["retention.bytes"]) / max(rates))
    return DiskReport(used_bytes, capacity_bytes, sum(rates), min(limits_seconds))


def _measure_write_rates(consumer: Consumer, sizes: Mapping[TopicPartition, int]) -> list[float]:
    """Return the bytes per second of each partition that was written to in the last RATE_WINDOW_SECONDS."""
    rates = []
    for partition, size_bytes in sizes.items():
        first = find_first_since(consumer, partition, time.time() - RATE_WINDOW_SECONDS)
        if first is None:
            continue
        first_offset, first_timestamp = first
        start = consumer.beginning_offsets([partition])[partition]
        end = consumer.end_offsets([partition])[partition]
        window_seconds = time.time() - first_timestamp
        if first_offset > start:  # An older record shows that the partition was in use before the window.
            window_seconds = RATE_WINDOW_SECONDS
        mean_record_bytes = size_bytes / max(1, end - start)
        rates.append((end - first_offset) * mean_record_bytes / max(window_seconds, MIN_RATE_WINDOW_SECONDS))
    return rates
