"""Records on their way to the broker, in bounded memory. Any thread may call it."""

import logging
import threading
import time
from collections import Counter, deque
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaError

from .clients import FOREVER_MS, RECONNECT_MS, connection
from .settings import Settings
from .topics import MAX_RECORD_BYTES
from .wire import Outgoing

BYTES_IN_FLIGHT = 8 * 2**20
PATIENCE_SECONDS = 10
_OVERHEAD = 1024

log = logging.getLogger(__name__)


class Outbox:
    """The producer retries what it has been given for ever, in order. Live frames queue in front of it."""

    def __init__(self, settings: Settings, live_topic: str | None) -> None:
        options: dict[str, Any] = {
            "delivery_timeout_ms": FOREVER_MS,
            "max_block_ms": FOREVER_MS,
            "reconnect_backoff_max_ms": RECONNECT_MS,
        }
        self._producer = KafkaProducer(**connection(settings), **options, max_request_size=MAX_RECORD_BYTES)
        # Without the topic's metadata, offering would block while the broker is away.
        if live_topic:
            self._producer.partitions_for(live_topic)
        self._lock, self._room = threading.Lock(), settings.sender.buffer_mib * 2**20
        self._in_flight: deque[tuple[Any, int]] = deque()
        self._live: deque[Outgoing] = deque()
        self._bytes_in_flight = self._live_bytes = self._handed_over = self._confirmed = 0
        self._moved_at = self._warned_at = time.monotonic()
        self.dropped: Counter[bytes | None] = Counter()
        """Live frames, by key."""

    @property
    def buffered_bytes(self) -> int:
        return self._live_bytes + self._bytes_in_flight

    @property
    def stalled_seconds(self) -> float:
        return time.monotonic() - self._moved_at if self._in_flight else 0

    def put(self, record: Outgoing) -> None:
        """Waits for room, so nothing is dropped."""
        while True:
            self.pump()
            with self._lock:
                if self._bytes_in_flight < BYTES_IN_FLIGHT:
                    return self._hand_over(record)
            time.sleep(0.002)

    def offer(self, record: Outgoing) -> None:
        """Never waits. When the buffer is full, the oldest frames in it are dropped."""
        with self._lock:
            self._live.append(record)
            self._live_bytes += _size(record)
            while self._live_bytes > self._room and len(self._live) > 1:
                self.dropped[self._next_live().key] += 1
        self.pump()

    def flush(self) -> None:
        """Wait until the broker has confirmed all that the producer has been given so far."""
        self.pump()
        wanted = self._handed_over
        while self._confirmed < wanted:
            time.sleep(0.002)
            self.pump()

    def pump(self) -> None:
        with self._lock:
            while self._in_flight and self._in_flight[0][0].is_done:
                future, size = self._in_flight[0]
                if future.failed():
                    raise ConnectionError(f"the broker did not take a record: {future.exception}")
                self._in_flight.popleft()
                self._bytes_in_flight -= size
                self._confirmed, self._moved_at = self._confirmed + 1, time.monotonic()
            while self._live and self._bytes_in_flight < BYTES_IN_FLIGHT:
                self._hand_over(self._next_live())
            if min(self.stalled_seconds, time.monotonic() - self._warned_at) > PATIENCE_SECONDS:
                self._warned_at, dropped = time.monotonic(), self.dropped.total()
                log.warning("waiting for the broker%s", f"; {dropped} live frames dropped so far" if dropped else "")

    def close(self) -> None:
        self._producer.close(timeout=3)

    def _next_live(self) -> Outgoing:
        self._live_bytes -= _size(self._live[0])
        return self._live.popleft()

    def _hand_over(self, record: Outgoing) -> None:
        try:
            future = self._producer.send(record.topic, record.value, record.key, list(record.headers), record.partition)
        except KafkaError as error:
            raise ConnectionError(f"the broker did not take a record: {error}") from error
        if not self._in_flight:
            self._moved_at = time.monotonic()
        self._in_flight.append((future, _size(record)))
        self._bytes_in_flight, self._handed_over = self._bytes_in_flight + _size(record), self._handed_over + 1


def _size(record: Outgoing) -> int:
    return len(record.value or b"") + _OVERHEAD
