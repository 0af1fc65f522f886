"""Following the heartbeats topic, for the console, the forwarder and `doctor`."""

import logging
import time
from collections.abc import Generator
from contextlib import closing, suppress
from typing import NoReturn

from kafka.errors import GroupAuthorizationFailedError, KafkaError
from kafka.structs import TopicPartition

from ...models.errors import InputError
from ..clients import admin_client, open_consumer, poll
from ..progress import commits
from ..settings import Settings
from ..topics import MONITORS, Topics
from ..wire import read_json
from .messages import HEARTBEAT_TIMEOUT_INTERVALS, Heartbeat, get_heartbeat_interval
from .report import CoverageReport, CoverageTracker

REPORTS_PER_HEARTBEAT = 2.5
MIN_REPORT_TIMEOUT_SECONDS = 5

log = logging.getLogger(__name__)


class CoverageWatcher:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._topics = Topics(settings.topic_prefix)
        heartbeat_seconds = get_heartbeat_interval(settings)
        self.interval_seconds = heartbeat_seconds / REPORTS_PER_HEARTBEAT
        self._timeout_seconds = max(MIN_REPORT_TIMEOUT_SECONDS, HEARTBEAT_TIMEOUT_INTERVALS * heartbeat_seconds)
        now = time.monotonic()
        self._tracker = CoverageTracker(settings, now)
        self._latest = (now, self._tracker.build_report(now)._replace(contact_seconds=0))

    def get_report(self) -> CoverageReport:
        """Any thread may call it. A report expires, so a watcher that is cut off cannot keep saying ok."""
        built_at, report = self._latest
        age_seconds = time.monotonic() - built_at
        return report.with_broker_down(age_seconds) if age_seconds > self._timeout_seconds else report

    def run_poll_loop(self) -> NoReturn:
        while True:
            try:
                for report in self.iter_reports():
                    self._latest = (time.monotonic(), report)
            except (KafkaError, InputError, OSError) as error:
                log.debug("cannot read %s: %s", self._topics.heartbeats, error)
                time.sleep(self.interval_seconds)

    def iter_reports(self) -> Generator[CoverageReport, None, None]:
        """Yield a report after each interval, made of heartbeats sent from now on. Raises if the broker is lost."""
        self._find_known_monitors()
        partition = TopicPartition(self._topics.heartbeats, 0)
        timeout_ms = int(1000 * self._timeout_seconds)
        with closing(open_consumer(self._settings, fetch_max_wait_ms=500)) as consumer:
            consumer.assign([partition])
            consumer.seek(partition, consumer.end_offsets([partition], timeout_ms=timeout_ms)[partition])
            connected_at = time.monotonic()
            self._tracker.restart(connected_at)
            while True:
                deadline = time.monotonic() + self.interval_seconds
                while (remaining_seconds := deadline - time.monotonic()) > 0:
                    for record in poll(consumer, remaining_seconds):
                        if heartbeat := read_json(record, Heartbeat):
                            self._tracker.apply(heartbeat, time.monotonic())
                now = time.monotonic()
                # An empty poll does not tell a silent topic from a lost broker.
                consumer.end_offsets([partition], timeout_ms=timeout_ms)
                yield self._tracker.build_report(now)._replace(contact_seconds=now - connected_at)

    def _find_known_monitors(self) -> None:
        with admin_client(self._settings) as admin, suppress(GroupAuthorizationFailedError):
            self._tracker.add_known_monitors(name for name in MONITORS if commits(admin, self._topics.group(name)))
