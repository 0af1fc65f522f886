"""Keeping the embedded broker within its disk budget.

Kafka limits only single partitions, and cameras fill partitions unevenly, so a limit for the whole directory needs a
thread that measures it and asks the broker to delete records.
"""

import logging
import shutil
import threading
import time
from collections import Counter
from pathlib import Path

from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import KafkaError, RetriableError  # pyright: ignore[reportAttributeAccessIssue]
from kafka.structs import TopicPartition

from ..streams.clients import Admin, BrokerUnavailableError, admin_client
from ..streams.disk_budget import BLOCKED_RECORD_BYTES, GIB, DiskBudget, get_drift_commits
from ..streams.settings import Settings
from ..streams.topics import MAX_RECORD_BYTES, Topics, topic_configs
from .eviction import DiskUsage, get_result_topics, is_committed, measure_usage, select_evictions

BROKER_PROPERTIES = {
    # The defaults are 30 s, 5 minutes and 1 minute, and cameras write up to 200 MB in each second of them.
    "log.initial.task.delay.ms": 0,
    "log.retention.check.interval.ms": 500,
    # Not 0: a fetch that is still reading a deleted segment fails with an I/O error.
    "log.segment.delete.delay.ms": 2000,
}
MIN_INTERVAL_SECONDS = 0.5
MAX_INTERVAL_SECONDS = 2
RECONCILE_INTERVAL_SECONDS = 30
LOG_INTERVAL_SECONDS = 600
IMAGE_SEGMENT_FRACTION = 0.1
RESULT_SEGMENT_FRACTION = 0.025
"""Of the usable bytes, the most that the active segments of one topic take. They cannot be evicted."""
MIN_RESULT_SEGMENT_BYTES = 4 * 2**20
DATASET_BLOCK_FACTOR = 1.2
"""Senders check a batch against an estimate, so writes are blocked only this far above `DiskBudget.dataset_bytes`."""

log = logging.getLogger(__name__)


class DiskBudgetEnforcer(threading.Thread):
    """`settings.broker` is the address of the broker that writes to `log_directory`."""

    def __init__(self, settings: Settings, log_directory: Path) -> None:
        super().__init__(name="disk-budget", daemon=True)
        self._settings = settings
        self._log_directory = log_directory
        self._budget = DiskBudget.from_settings(settings)
        self._stop_requested = threading.Event()
        self._commits: dict[TopicPartition, int] = {}
        self._reconciled_state: object = None
        self._reconciled_at = 0.0
        self._logged_at: dict[str, float] = {}

    def stop(self) -> None:
        self._stop_requested.set()
        self.join(MIN_INTERVAL_SECONDS)

    def run(self) -> None:
        while not self._stop_requested.is_set():
            try:
                with admin_client(self._settings) as admin:
                    while not self._stop_requested.wait(self._enforce(admin)):
                        pass
            except (RetriableError, BrokerUnavailableError) as error:
                log.debug("the disk budget waits for the broker: %s", error)
            except (KafkaError, OSError) as error:
                self._log_error("cannot enforce disk_budget_gib: %s", error)
            self._stop_requested.wait(MIN_INTERVAL_SECONDS)

    def _enforce(self, admin: Admin) -> float:
        """Run one check, and return the number of seconds until the next."""
        usage = measure_usage(self._log_directory)
        available_bytes = usage.total_bytes + shutil.disk_usage(self._log_directory).free
        target_bytes = self._budget.get_target_bytes(available_bytes)
        for topics in usage.find_topic_sets():
            self._update_commits(admin, usage, topics)
        evictions = select_evictions(usage, target_bytes, self._commits)
        if evictions:
            admin.delete_records({segment.partition: segment.end_offset for segment in evictions})
        remaining_bytes = usage.total_bytes - sum(segment.size_bytes for segment in evictions)
        is_full = remaining_bytes > target_bytes
        if is_full:
            self._log_error(
                "the broker holds %.1f GiB that cannot be evicted (alerts, state, models, unprocessed dataset images "
                "and active segments), and keeps only the newest frames; raise disk_budget_gib or free disk space",
                remaining_bytes / GIB,
            )
        self._reconcile_configs(admin, usage, block_datasets=is_full or self._are_datasets_over_limit(usage))
        is_near_target = usage.total_bytes > target_bytes - self._budget.headroom_bytes
        return MIN_INTERVAL_SECONDS if is_near_target else MAX_INTERVAL_SECONDS

    def _update_commits(self, admin: Admin, usage: DiskUsage, topics: Topics) -> None:
        segments = usage.list_segments(topics.dataset_images) + usage.list_segments(topics.embeddings)
        if not segments:
            return
        try:
            commits = get_drift_commits(admin, topics)
        except RetriableError as error:  # The coordinator is loading. Frames can be evicted without it.
            log.debug("cannot read the drift monitor's offsets: %s", error)
            return
        self._commits |= {segment.partition: commits.get(segment.partition, 0) for segment in segments}

    def _are_datasets_over_limit(self, usage: DiskUsage) -> bool:
        pending_bytes = sum(
            segment.size_bytes
            for topics in usage.find_topic_sets()
            for segment in usage.list_segments(topics.dataset_images)
            if not is_committed(segment, self._commits)
        )
        is_over_limit = pending_bytes > DATASET_BLOCK_FACTOR * self._budget.dataset_bytes
        if is_over_limit:
            self._log_error(
                "the broker rejects dataset images while %.1f GiB of them wait for a drift worker", pending_bytes / GIB
            )
        return is_over_limit

    def _reconcile_configs(self, admin: Admin, usage: DiskUsage, *, block_datasets: bool) -> None:
        """Adapt the topics to the budget, whichever release created them and whatever the budget was then."""
        partition_counts = Counter(partition.topic for partition in usage.segments)
        state = (partition_counts, block_datasets)
        if state == self._reconciled_state and time.monotonic() - self._reconciled_at < RECONCILE_INTERVAL_SECONDS:
            return
        resources = []
        for topics in usage.find_topic_sets():
            names = {topics.frames, topics.dataset_images, *get_result_topics(topics)} & partition_counts.keys()
            for name, actual in topic_configs(admin, names).items():
                if not actual:  # The topic is being created or deleted.
                    return
                expected = self._get_expected_config(topics, name, partition_counts[name], actual)
                if name == topics.dataset_images and block_datasets:
                    expected["max.message.bytes"] = BLOCKED_RECORD_BYTES
                if changes := {key: value for key, value in expected.items() if actual[key] != value}:
                    resources.append(ConfigResource(ConfigResourceType.TOPIC, name, changes))
        if resources:
            for name, result in admin.alter_configs(resources, raise_on_unknown=False)["topic"].items():
                if result != "OK":
                    raise KafkaError(f"cannot alter the config of {name}: {result}")
        self._reconciled_state = state
        self._reconciled_at = time.monotonic()

    def _get_expected_config(
        self, topics: Topics, name: str, partition_count: int, actual: dict[str, str]
    ) -> dict[str, str]:
        defaults = topics.configs[name]
        if name in (topics.frames, topics.dataset_images):
            segment_bytes = max(IMAGE_SEGMENT_FRACTION * self._budget.usable_bytes / partition_count, MAX_RECORD_BYTES)
        else:
            segment_bytes = RESULT_SEGMENT_FRACTION * self._budget.usable_bytes / partition_count
            segment_bytes = max(segment_bytes, MIN_RESULT_SEGMENT_BYTES)
        expected = {"segment.bytes": min(int(segment_bytes), defaults["segment.bytes"])}
        if name == topics.frames and actual["retention.bytes"] == str(defaults["retention.bytes"]):
            expected["retention.bytes"] = -1  # The busy partitions may use all of the budget.
        if actual["max.message.bytes"] == BLOCKED_RECORD_BYTES:
            expected["max.message.bytes"] = MAX_RECORD_BYTES
        overrides = self._settings.topics.get_overrides(topics.short(name)).config
        return {key: overrides.get(key, str(value)) for key, value in expected.items()}

    def _log_error(self, message: str, argument: object) -> None:
        """Log `message` at most once in LOG_INTERVAL_SECONDS."""
        now = time.monotonic()
        if message not in self._logged_at or now - self._logged_at[message] > LOG_INTERVAL_SECONDS:
            self._logged_at[message] = now
            log.error(message, argument)
