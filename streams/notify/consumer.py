"""The forwarder's connection to Kafka: it stores alerts, reads mutes and records when the broker last answered."""

import logging
import time
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NoReturn

from kafka.errors import RetriableError  # pyright: ignore[reportAttributeAccessIssue]

from ..alerts import read_alert
from ..clients import CONNECT_TIMEOUT_MS, BrokerUnavailableError, connection, follow, open_consumer, partitions_of
from ..control import ControlReader, Controls
from ..settings import Settings
from ..topics import Topics
from ..wire import Incoming
from .filters import AlertFilter
from .inspection import get_queue_status
from .intake import AlertIntake

START_MARGIN_SECONDS = 60
"""Without history, alerts this much older than the first start still count: the workers may have started first."""
PROBE_INTERVAL_SECONDS = 1
RECONNECT_DELAY_SECONDS = 2
FULL_QUEUE_POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


class AlertConsumer:
    """`consume_forever` runs in one thread. Any thread may use the other public members."""

    def __init__(self, settings: Settings, name: str, path: Path, alert_filter: AlertFilter, *, history: bool) -> None:
        connection(settings)  # Raises for unreadable TLS files, which no retry corrects.
        self._settings = settings
        self._path = path
        self._intake = AlertIntake(path, alert_filter)
        self._topics = Topics(settings.topic_prefix)
        self._group = self._topics.group(f"{name}.{self._intake.id}")
        self._min_timestamp = 0 if history else self._intake.created - START_MARGIN_SECONDS
        self._last_contact_at = time.monotonic()
        self.has_connected = False
        self.controls = Controls()
        """Empty until `has_connected`. During an outage it keeps its last contents."""

    def get_failure_reason(self) -> str | None:
        seconds = time.monotonic() - self._last_contact_at
        if seconds <= self._settings.coverage.max_lag_seconds:
            return None
        return f"no contact with the broker for {seconds:.0f} s, so no alert can arrive"

    def consume_forever(self) -> NoReturn:
        """Reconnect after an outage. Errors that a retry cannot correct, such as a missing permission, are raised."""
        while True:
            try:
                self._consume_until_error()
            except (RetriableError, BrokerUnavailableError, TimeoutError) as error:
                log.warning("cannot read alerts; reconnecting: %s", error)
            time.sleep(RECONNECT_DELAY_SECONDS)

    def _consume_until_error(self) -> NoReturn:
        with ControlReader(self._settings) as controls, closing(open_consumer(self._settings)) as probe:
            self.controls = controls
            partitions = partitions_of(probe, self._topics.alerts)

            def poll_broker() -> None:
                controls.poll(0.01)
                # An empty poll does not tell an idle topic from a broker that is down. This request raises.
                if not self.has_connected or time.monotonic() - self._last_contact_at >= PROBE_INTERVAL_SECONDS:
                    probe.end_offsets(partitions, timeout_ms=CONNECT_TIMEOUT_MS)
                    self._last_contact_at = time.monotonic()
                    self.has_connected = True

            def store_records(records: Sequence[Incoming]) -> None:
                """Block while the queue is full, so that the rest of `records` stays uncommitted in Kafka."""
                poll_broker()
                while records := self._store_up_to_limit(records):
                    time.sleep(FULL_QUEUE_POLL_SECONDS)
                    poll_broker()

            follow(self._settings, self._group, [self._topics.alerts], store_records)

    def _store_up_to_limit(self, records: Sequence[Incoming]) -> Sequence[Incoming]:
        """Return the records that `webhook.max_queued` left no capacity for."""
        while records:
            capacity = self._settings.webhook.max_queued - get_queue_status(self._path).total_count
            if capacity <= 0:
                break
            recent = [record for record in records[:capacity] if record.timestamp >= self._min_timestamp]
            decoded = [(read_alert(record), record.timestamp) for record in recent]
            self._intake.add_alerts([(alert, timestamp) for alert, timestamp in decoded if alert], time.time())
            records = records[capacity:]
        return records
