"""Topic names and their creation."""

import time
from collections.abc import Collection, Iterable
from typing import Any, get_args

from aiokafka.partitioner import DefaultPartitioner
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import RetriableError  # pyright: ignore[reportAttributeAccessIssue]

from ..models.errors import InputError
from ..models.incidents import MonitorName
from .clients import RETRY_BACKOFF_SECONDS, Admin, BrokerUnavailableError, admin_client
from .settings import Settings
from .topic_creation import MAX_RECORD_BYTES as MAX_RECORD_BYTES
from .topic_creation import create_topic

MONITORS: tuple[MonitorName, ...] = get_args(MonitorName)
CREATE_TIMEOUT_SECONDS = 120

_DAY_MS = 86_400_000
_BOUNDED = {"retention.bytes": 2**30, "segment.bytes": 2**27}
_SHORT_LIVED = {"retention.ms": 600_000, "retention.bytes": 2**23, "segment.bytes": 2**23}
_STATE = {"cleanup.policy": "compact", "segment.bytes": 2**25, "segment.ms": 60_000}


class Topics:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.frames = f"{prefix}.frames"
        self.dataset_images = f"{prefix}.dataset-images"
        self.verdicts = f"{prefix}.verdicts"
        self.detections = f"{prefix}.detections"
        self.embeddings = f"{prefix}.embeddings"
        self.drift = f"{prefix}.drift"
        self.alerts = f"{prefix}.alerts"
        self.dead_letters = f"{prefix}.dead-letters"
        self.previews = f"{prefix}.previews"
        self.control = f"{prefix}.control"
        self.models = f"{prefix}.models"
        self.heartbeats = f"{prefix}.heartbeats"
        self.reader_errors = f"{prefix}.reader-errors"
        self.coverage_state = f"{prefix}.coverage-state"
        self.camera_state = f"{prefix}.camera-state"
        self.fod_state = f"{prefix}.fod-state"
        self.sampling_state = f"{prefix}.drift-sampling-state"
        self.drift_state = f"{prefix}.drift-state"

    def short(self, topic: str) -> str:
        return topic.removeprefix(f"{self.prefix}.")

    def group(self, monitor: str) -> str:
        return f"{self.prefix}.{monitor}"

    @property
    def state_inputs(self) -> dict[str, str]:
        """Each state topic, with the input topic whose partitions it mirrors."""
        by_camera = dict.fromkeys((self.camera_state, self.fod_state, self.sampling_state), self.frames)
        return by_camera | {self.drift_state: self.embeddings}

    @property
    def configs(self) -> dict[str, dict[str, Any]]:
        return {
            self.frames: {"retention.ms": _DAY_MS, **_BOUNDED},
            # No byte limit: a dataset arrives far faster than it is embedded, and must wait whole.
            self.dataset_images: {"retention.ms": 7 * _DAY_MS, "segment.bytes": 2**27},
            **{
                name: {"retention.ms": 7 * _DAY_MS, **_BOUNDED}
                for name in (self.verdicts, self.detections, self.embeddings)
            },
            **{
                name: {"retention.ms": 30 * _DAY_MS, **_BOUNDED}
                for name in (self.drift, self.alerts, self.dead_letters)
            },
            **dict.fromkeys([self.previews, self.heartbeats, self.reader_errors], _SHORT_LIVED),
            **dict.fromkeys([self.control, self.models, self.coverage_state, *self.state_inputs], _STATE),
        }

    @property
    def single_partition_topics(self) -> tuple[str, ...]:
        return self.control, self.models, self.heartbeats, self.reader_errors, self.coverage_state


def partition_of(key: bytes, count: int) -> int:
    """Where Kafka's own clients, and ours, send a key."""
    return DefaultPartitioner()(key, list(range(count)), [])


def partition_counts(admin: Admin, topics: Topics) -> dict[str, int]:
    """For those of our topics that exist."""
    existing = sorted(set(admin.list_topics()) & set(topics.configs))
    described = admin.describe_topics(existing) if existing else []
    return {topic["name"]: len(topic["partitions"]) for topic in described}


def topic_configs(admin: Admin, names: Iterable[str]) -> dict[str, dict[str, str]]:
    resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in names]
    described = admin.describe_configs(resources, config_filter="all")["topic"]
    return {name: {key: entry["value"] for key, entry in config.items()} for name, config in described.items()}


def create_topics(settings: Settings, required: Collection[str] | None = None) -> dict[str, str]:
    """Create the topics that are missing. Existing ones stay as they are.

    Raises InputError if a topic in `required` (default: all) is unavailable. Returns the other unavailable topics, each
    with its error message.
    """
    topics = Topics(settings.topic_prefix)
    short_names = [topics.short(name) for name in topics.configs]
    if unknown := sorted(settings.topics.overrides.keys() - short_names):
        raise InputError(f"bad setting: topics.overrides: no topic {unknown[0]!r}; expected {', '.join(short_names)}")
    deadline = time.monotonic() + CREATE_TIMEOUT_SECONDS
    while True:
        try:
            with admin_client(settings) as admin:
                rejections = _create_missing_topics(admin, settings)
            break
        except RetriableError as error:
            if time.monotonic() > deadline:
                message = f"the topics were not ready within {CREATE_TIMEOUT_SECONDS} s: {error}"
                raise BrokerUnavailableError(message) from error
            time.sleep(RETRY_BACKOFF_SECONDS)
    if failed := [name for name in rejections if required is None or name in required]:
        raise InputError(f"cannot create the topics {', '.join(failed)}: {rejections[failed[0]]}")
    return {name: f"cannot create the topic {name}: {reason}" for name, reason in rejections.items()}


def _create_missing_topics(admin: Admin, settings: Settings) -> dict[str, str]:
    """Return the reason for each topic that the broker rejected."""
    topics = Topics(settings.topic_prefix)
    counts = partition_counts(admin, topics)
    missing = {name: config for name, config in topics.configs.items() if name not in counts}
    rejections = {}
    for name, config in missing.items():
        partition_count = counts.get(topics.state_inputs.get(name, topics.frames), settings.partitions)
        if name in topics.single_partition_topics:
            partition_count = 1
        overrides = settings.topics.get_overrides(topics.short(name))
        if reason := create_topic(admin, name, partition_count, config, overrides):
            rejections[name] = reason
    if created := missing.keys() - rejections.keys():
        admin.wait_for_topics(list(created), timeout_ms=1000 * CREATE_TIMEOUT_SECONDS)
        counts = partition_counts(admin, topics)
    check_partitions(topics, counts)
    return rejections


def check_partitions(topics: Topics, counts: dict[str, int]) -> None:
    for state, source in topics.state_inputs.items():
        if state in counts and counts[state] < counts.get(source, 0):
            remedy = f"stop the workers and run `framewatch repartition {counts[source]}`"
            raise InputError(f"{source} has {counts[source]} partitions but {state} has {counts[state]}; {remedy}")
