"""Whether a worker is making progress, judged by what the broker says it has committed."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import NoReturn

from kafka.errors import KafkaError
from kafka.structs import TopicPartition

from ..models.errors import InputError
from .clients import Admin, Consumer, admin_client, open_consumer
from .coverage.lag import LagMeter, fetch_record_timestamps
from .coverage.messages import get_heartbeat_interval
from .progress import positions
from .settings import Settings
from .topics import Topics

GIVE_UP = 3
"""In times `metrics.stall_seconds`."""
STARTUP_POLL_SECONDS = 0.25

OnPoll = Callable[[Mapping[str, int], Mapping[TopicPartition, float]], bool]
"""Called with each topic's partition count, and the lag in seconds of this worker's partitions.

Returns False to be called again soon, because a partition's state is not loaded yet.
"""

log = logging.getLogger(__name__)


class Health:
    def __init__(self, settings: Settings, group: str, topics: Sequence[str] = ()) -> None:
        """`topics` are those whose deletion invalidates the worker's offsets or state."""
        self._settings, self._group = settings, group
        self._topics = list(topics)
        self._dataset_topic = Topics(settings.topic_prefix).dataset_images
        self._topic_ids: dict[str, object] = {}
        self._topic_problem: str | None = None
        self._needs_restart = False
        self._lag_meter = LagMeter()
        self.lag_seconds: dict[str, float] = {}
        """By topic, the largest on this worker's partitions."""
        self._partitions: list[TopicPartition] | None = None
        self._heard_at, self._done, self._stuck_since = time.monotonic(), Counter[str](), dict[str, float]()
        self.lag = Counter[str]()
        """By topic, on this worker's partitions."""

    def assign(self, partitions: Iterable[tuple[str, int]] | None) -> None:
        """`None` while the group is rebalancing."""
        self._partitions = None if partitions is None else [TopicPartition(*each) for each in partitions]

    def problem(self) -> str | None:
        if self._topic_problem:
            return self._topic_problem
        now, patience = time.monotonic(), self._settings.metrics.stall_seconds
        if now - self._heard_at > patience:
            return f"no contact with the broker and the group for {now - self._heard_at:.0f} s"
        for topic, since in self._stuck_since.items():
            if now - since > patience:
                return f"{self.lag[topic]} records wait on {topic}, and none was finished for {now - since:.0f} s"
        for topic, lag_seconds in self.lag_seconds.items():
            if lag_seconds > self._settings.coverage.max_lag_seconds and topic != self._dataset_topic:
                return f"{lag_seconds:.0f} s behind on {topic}"
        return None

    def has_given_up(self) -> bool:
        """Return True if a topic was deleted, or no commit has advanced for long although the broker was reachable."""
        return self._needs_restart or any(
            self._heard_at - since > GIVE_UP * self._settings.metrics.stall_seconds
            for since in self._stuck_since.values()
        )

    def keep_watching(self, on_poll: OnPoll) -> NoReturn:
        pause = min(get_heartbeat_interval(self._settings), self._settings.metrics.stall_seconds / 5)
        while True:
            try:
                with admin_client(self._settings) as admin, closing(open_consumer(self._settings)) as consumer:
                    while True:
                        started_at = time.monotonic()
                        is_ready = self._poll_offsets(admin, consumer, on_poll)
                        interval = pause if is_ready else min(pause, STARTUP_POLL_SECONDS)
                        time.sleep(max(0, started_at + interval - time.monotonic()))
            except (KafkaError, InputError, OSError) as error:
                log.debug("cannot read the offsets: %s", error)
                time.sleep(pause)

    def note(self, done: Counter[str], lag: Counter[str]) -> None:
        now = self._heard_at = time.monotonic()
        stuck = (topic for topic in +lag if done[topic] == self._done[topic])
        self._stuck_since = {topic: self._stuck_since.get(topic, now) for topic in stuck}
        self._done, self.lag = done, lag

    def _poll_offsets(self, admin: Admin, consumer: Consumer, on_poll: OnPoll) -> bool:
        """Return False while the worker has no assignment, or has not loaded it."""
        partition_counts = self._check_topics(admin)
        partitions = self._partitions
        if partitions is None or self._topic_problem:
            self.lag = Counter()
            self.lag_seconds = {}
            return False
        offsets = positions(admin, consumer, self._group, partitions)
        partition_lags = self._lag_meter.measure(offsets, partial(fetch_record_timestamps, consumer))
        done, lag = Counter[str](), Counter[str]()
        lag_seconds: dict[str, float] = {}
        for partition, (offset, end) in offsets.items():
            done[partition.topic] += offset
            lag[partition.topic] += end - offset
            lag_seconds[partition.topic] = max(lag_seconds.get(partition.topic, 0), partition_lags[partition])
        self.note(done, lag)
        self.lag_seconds = lag_seconds
        return on_poll(partition_counts, partition_lags)

    def _check_topics(self, admin: Admin) -> dict[str, int]:
        """Return the partition counts. The consumer itself notices neither a deleted topic nor its replacement."""
        described = {topic["name"]: topic for topic in admin.describe_topics(self._topics) if not topic["error_code"]}
        for name, topic in described.items():
            if self._topic_ids.setdefault(name, topic.get("topic_id")) != topic.get("topic_id"):
                self._topic_problem = f"the topic {name} was deleted and created again"
                self._needs_restart = True
        if not self._needs_restart:
            missing = [name for name in self._topics if name not in described]
            self._topic_problem = f"the topic {missing[0]} does not exist" if missing else None
            # A restart creates it. Until the timeout, an administrator can do that with other settings.
            timeout = self._settings.metrics.stall_seconds
            self._needs_restart = bool(missing) and time.monotonic() - self._heard_at > timeout
        return {name: len(topic["partitions"]) for name, topic in described.items()}
