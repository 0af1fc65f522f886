"""Following alerts."""

import time
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn, Self

from ..models.incidents import Alert
from .clients import STALL_SECONDS, follow, get_position, open_consumer, partitions_of, poll
from .settings import Settings
from .topics import Topics, create_topics
from .wire import Incoming, read_json

__all__ = ["Alert", "AlertReader", "consume_alerts", "read_alert"]

REMEMBERED_ALERTS = 100_000


class AlertReader:
    """Each alert once, however often it was delivered. It joins no group, so readers do not affect each other."""

    def __init__(self, settings: Settings, *, history: bool = True) -> None:
        topic = Topics(settings.topic_prefix).alerts
        create_topics(settings, required=[topic])
        self._consumer = open_consumer(settings)
        self._partitions = partitions_of(self._consumer, topic)
        self._consumer.assign(self._partitions)
        if not history:
            for partition, end in self._consumer.end_offsets(self._partitions).items():
                self._consumer.seek(partition, end)
        self._seen = _Seen()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._consumer.close()

    def __iter__(self) -> Iterator[Alert]:
        while True:
            yield from self.poll(0.5)

    def so_far(self) -> Iterator[Alert]:
        """The unread alerts that exist now."""
        ends = self._consumer.end_offsets(self._partitions)
        previous_remaining = 0
        progressed_at = time.monotonic()
        while remaining := sum(max(0, end - get_position(self._consumer, key)) for key, end in ends.items()):
            if remaining != previous_remaining:
                previous_remaining = remaining
                progressed_at = time.monotonic()
            elif time.monotonic() - progressed_at > STALL_SECONDS:
                raise TimeoutError(f"the broker sent nothing for {STALL_SECONDS} s")
            yield from self.poll(0.2)

    def poll(self, seconds: float) -> list[Alert]:
        alerts = filter(None, map(read_alert, poll(self._consumer, seconds)))
        return sorted((alert for alert in alerts if self._seen.add(alert.id)), key=lambda alert: alert.time)


def consume_alerts(handler: Callable[[Alert], object], group: str, settings: Settings | None = None) -> NoReturn:
    """Call `handler` with each alert, in order for each source. Processes of one `group` share the work.

    An alert is committed only after `handler` returns. If it raises, so does this, and the alert comes again.
    """
    settings, seen = settings or Settings.load(), _Seen()

    def handle(records: Sequence[Incoming]) -> None:
        for alert in filter(None, map(read_alert, records)):
            if seen.add(alert.id):
                handler(alert)

    topic = Topics(settings.topic_prefix).alerts
    create_topics(settings, required=[topic])
    follow(settings, group, [topic], handle, batch=1)


def read_alert(record: Incoming) -> Alert | None:
    return read_json(record, Alert)


class _Seen:
    def __init__(self) -> None:
        self._ids: OrderedDict[str, None] = OrderedDict()

    def add(self, alert_id: str) -> bool:
        """Whether it is new."""
        new, self._ids[alert_id] = alert_id not in self._ids, None
        if len(self._ids) > REMEMBERED_ALERTS:
            self._ids.popitem(last=False)
        return new
