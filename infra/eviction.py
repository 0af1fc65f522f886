"""Measuring a Kafka log directory, and choosing the segments to delete from it."""

import heapq
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

from kafka.structs import TopicPartition

from ..streams.topics import Topics

RESULT_FRACTION = 0.05
"""Of the target size, what each result topic keeps in preference to frames."""

_BLOCK_BYTES = 512


class Segment(NamedTuple):
    """A closed log segment. Kafka does not delete a partition's active segment on request."""

    modified_at: float
    partition: TopicPartition
    end_offset: int
    size_bytes: int


@dataclass
class DiskUsage:
    total_bytes: int = 0
    """Without the files that Kafka is about to delete."""
    segments: dict[TopicPartition, list[Segment]] = field(default_factory=dict)
    """In offset order. Every partition has an entry."""

    def find_topic_sets(self) -> list[Topics]:
        """Return one entry for each `topic_prefix` in use. Topics of other applications are never evicted."""
        names = {partition.topic for partition in self.segments}
        candidates = [Topics(name.rpartition(".")[0]) for name in sorted(names) if name.endswith(".frames")]
        return [topics for topics in candidates if topics.camera_state in names]

    def list_segments(self, topic: str) -> list[Segment]:
        """Return the closed segments of `topic`, oldest first."""
        return list(heapq.merge(*(value for key, value in self.segments.items() if key.topic == topic)))


def get_result_topics(topics: Topics) -> tuple[str, ...]:
    return topics.verdicts, topics.detections, topics.embeddings, topics.drift, topics.dead_letters


def measure_usage(log_directory: Path) -> DiskUsage:
    usage = DiskUsage()
    for entry in list(os.scandir(log_directory)):
        topic, _, index = entry.name.rpartition("-")
        if entry.is_dir() and index.isdecimal():
            with suppress(FileNotFoundError):
                _measure_partition(entry.path, TopicPartition(topic, int(index)), usage)
    return usage


def _measure_partition(directory: str, partition: TopicPartition, usage: DiskUsage) -> None:
    sizes: dict[str, int] = defaultdict(int)
    modified_at = {}
    for entry in list(os.scandir(directory)):
        base_offset, _, extension = entry.name.partition(".")
        if extension.endswith("deleted"):
            continue
        with suppress(FileNotFoundError):
            status = entry.stat()
            # Index files are preallocated as sparse files, so only their allocated blocks count.
            size_bytes = status.st_blocks * _BLOCK_BYTES
            if extension == "log":
                size_bytes = max(size_bytes, status.st_size)
                modified_at[base_offset] = status.st_mtime
            sizes[base_offset] += size_bytes
    usage.total_bytes += sum(sizes.values())
    usage.segments[partition] = [
        Segment(modified_at[base_offset], partition, int(next_offset), sizes[base_offset])
        for base_offset, next_offset in pairwise(sorted(modified_at))
    ]


def select_evictions(usage: DiskUsage, target_bytes: int, commits: Mapping[TopicPartition, int]) -> list[Segment]:
    """Return the segments whose deletion brings `usage` down to `target_bytes`, or as close to it as is allowed.

    `commits` are the drift monitor's offsets: dataset images and embeddings are evicted only below them.
    """
    excess_bytes = usage.total_bytes - target_bytes
    evictions = []
    for segment in _iter_eviction_order(usage, target_bytes, commits) if excess_bytes > 0 else ():
        evictions.append(segment)
        excess_bytes -= segment.size_bytes
        if excess_bytes <= 0:
            break
    return evictions


def is_committed(segment: Segment, commits: Mapping[TopicPartition, int]) -> bool:
    return segment.end_offset <= commits.get(segment.partition, 0)


def _iter_eviction_order(
    usage: DiskUsage, target_bytes: int, commits: Mapping[TopicPartition, int]
) -> Iterator[Segment]:
    """Yield results beyond their fraction, then images, then the other results; each class oldest first."""
    surplus_results: list[Sequence[Segment]] = []
    images: list[Sequence[Segment]] = []
    other_results: list[Sequence[Segment]] = []
    for topics in usage.find_topic_sets():
        for topic in (topics.frames, topics.dataset_images, *get_result_topics(topics)):
            segments = usage.list_segments(topic)
            if topic in (topics.dataset_images, topics.embeddings):
                segments = [segment for segment in segments if is_committed(segment, commits)]
            if topic in (topics.frames, topics.dataset_images):
                images.append(segments)
            else:
                surplus_count = len(segments) - _count_within(reversed(segments), RESULT_FRACTION * target_bytes)
                surplus_results.append(segments[:surplus_count])
                other_results.append(segments[surplus_count:])
    for sequences in (surplus_results, images, other_results):
        yield from heapq.merge(*sequences)


def _count_within(segments: Iterable[Segment], max_bytes: float) -> int:
    return sum(total <= max_bytes for total in accumulate(segment.size_bytes for segment in segments))
