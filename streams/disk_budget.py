"""The disk budget of the embedded broker, and what its clients can find out about it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from kafka.admin import OffsetSpec  # pyright: ignore[reportAttributeAccessIssue]
from kafka.structs import TopicPartition

from .clients import Admin
from .settings import Settings
from .topics import Topics

GIB = 2**30
MIN_HEADROOM_BYTES = GIB
"""Five seconds of writes at 200 MB/s. Kafka takes about three to free the space of evicted records."""
HEADROOM_FRACTION = 0.1
DATASET_FRACTION = 0.5
"""Of the usable bytes, for dataset images that no drift worker has processed."""
BLOCKED_RECORD_BYTES = "0"
"""The `max.message.bytes` that makes the broker reject every write to a topic."""

_RACK_PREFIX = "framewatch-disk-budget-"


@dataclass(frozen=True)
class DiskBudget:
    total_bytes: int

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        return cls(int(settings.disk_budget_gib * GIB))

    @classmethod
    def from_broker(cls, admin: Admin) -> Self | None:
        """Return the budget of the running broker, or None if it is not an embedded broker with a budget."""
        rack = admin.describe_cluster()["brokers"][0]["rack"] or ""
        return cls(int(rack.removeprefix(_RACK_PREFIX))) if rack.startswith(_RACK_PREFIX) else None

    @property
    def rack(self) -> str:
        """The value of `broker.rack`, a free-form label that every client can read and a single node does not use."""
        return f"{_RACK_PREFIX}{self.total_bytes}"

    @property
    def headroom_bytes(self) -> int:
        return max(MIN_HEADROOM_BYTES, int(HEADROOM_FRACTION * self.total_bytes))

    @property
    def usable_bytes(self) -> int:
        """The size above which records are evicted."""
        return self.total_bytes - self.headroom_bytes

    @property
    def dataset_bytes(self) -> int:
        return int(DATASET_FRACTION * self.usable_bytes)

    def get_target_bytes(self, available_bytes: int) -> int:
        """Return `usable_bytes`, or less if the file system can give the broker only `available_bytes` in all."""
        return min(self.usable_bytes, available_bytes - MIN_HEADROOM_BYTES)


def get_partition_sizes(admin: Admin) -> dict[TopicPartition, int]:
    """Return the size in bytes of every partition."""
    return {
        TopicPartition(topic["name"], partition["partition_index"]): partition["partition_size"]
        for broker in admin.describe_log_dirs()
        for directory in broker["log_dirs"]
        for topic in directory["topics"]
        for partition in topic["partitions"]
    }


def _get_offsets(admin: Admin, partitions: list[TopicPartition], spec: OffsetSpec) -> dict[TopicPartition, int]:
    results = admin.list_partition_offsets(dict.fromkeys(partitions, spec))
    return {partition: result.offset for partition, result in results.items()}


def get_drift_commits(admin: Admin, topics: Topics) -> dict[TopicPartition, int]:
    """Return the highest offset that a consumer group of the drift monitor has committed, by partition."""
    offsets: dict[TopicPartition, int] = {}
    for group in admin.list_groups():
        name = group["group_id"]
        if name.startswith(topics.group("drift")):
            for partition, commit in admin.list_group_offsets(name)[name].items():
                offsets[partition] = max(commit.offset, offsets.get(partition, 0))
    return offsets


def estimate_pending_dataset_bytes(admin: Admin, topics: Topics, sizes: Mapping[TopicPartition, int]) -> int:
    """Estimate the size of the unprocessed dataset images from their count and each partition's mean record size."""
    partitions = [key for key, size in sizes.items() if key.topic == topics.dataset_images and size]
    if not partitions:
        return 0
    commits = get_drift_commits(admin, topics)
    starts = _get_offsets(admin, partitions, OffsetSpec.EARLIEST)
    ends = _get_offsets(admin, partitions, OffsetSpec.LATEST)
    pending_bytes = 0
    for partition in partitions:
        pending_count = ends[partition] - max(starts[partition], commits.get(partition, 0))
        pending_bytes += sizes[partition] * pending_count // max(1, ends[partition] - starts[partition])
    return pending_bytes
