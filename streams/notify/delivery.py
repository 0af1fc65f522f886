"""Posting queued notifications, and telling a receiver that is down from a notification that it cannot accept."""

import logging
import time
from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter

from .outgoing import Notification, OutgoingQueue
from .webhook import DeliveryError, ReceiverUnavailableError, RejectedError, Webhook

INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 60
INITIAL_HELD_RETRY_SECONDS = 10
MAX_HELD_RETRY_SECONDS = 600
FAILURES_BEFORE_PROBE = 3

log = logging.getLogger(__name__)


class _Backoff:
    def __init__(self, initial_seconds: float, max_seconds: float, clock: Callable[[], float]) -> None:
        self._initial_seconds = initial_seconds
        self._max_seconds = max_seconds
        self._clock = clock
        self._next_seconds = initial_seconds
        self._deadline = clock()

    def is_elapsed(self) -> bool:
        return self._clock() >= self._deadline

    def reset_delay(self) -> None:
        self._next_seconds = self._initial_seconds

    def start_delay(self, min_seconds: float = 0) -> float:
        seconds = max(self._next_seconds, min_seconds)
        self._deadline = self._clock() + seconds
        self._next_seconds = min(2 * self._next_seconds, self._max_seconds)
        return seconds


class DeliveryWorker:
    def __init__(
        self,
        queue: OutgoingQueue,
        webhook: Webhook,
        registry: CollectorRegistry,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._queue = queue
        self._webhook = webhook
        self._backoff = _Backoff(INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS, clock)
        self._held_backoff = _Backoff(INITIAL_HELD_RETRY_SECONDS, MAX_HELD_RETRY_SECONDS, clock)
        self._held_backoff.start_delay()
        self._consecutive_failure_count = 0
        self._delivered = Counter("framewatch_notifications_delivered", "Notifications accepted", registry=registry)
        self._failures = Counter("framewatch_notification_failures", "Posts that failed", registry=registry)
        # The URL, the secret or the receiver may have been corrected since the last run.
        queue.request_retry()

    def deliver_next(self) -> bool:
        """Attempt the next notification that is due. Return False if none is."""
        if not self._backoff.is_elapsed():
            return False
        notification = self._queue.get_next()
        if notification is None:
            return self._retry_held()
        error = self._post_notification(notification)
        if error is None:
            return True
        if isinstance(error, ReceiverUnavailableError):
            self._back_off(error)
        elif isinstance(error, RejectedError) or notification.is_held:
            self._hold_notification(notification, error)
        else:
            self._isolate_failure(notification, error)
        return True

    def _isolate_failure(self, notification: Notification, error: DeliveryError) -> None:
        """Hold `notification` only if the receiver accepts another between two of its failures."""
        self._consecutive_failure_count += 1
        is_probe_due = self._consecutive_failure_count >= FAILURES_BEFORE_PROBE
        probe = self._queue.get_probe(notification) if is_probe_due else None
        if probe is None:
            self._back_off(error)
            return
        probe_error = self._post_notification(probe)
        if probe_error:
            self._back_off(probe_error)
            return
        repeated_error = self._post_notification(notification)
        if isinstance(repeated_error, ReceiverUnavailableError):
            self._back_off(repeated_error)
        elif repeated_error:
            self._hold_notification(notification, repeated_error)

    def _retry_held(self) -> bool:
        """Retry one held notification per interval, and all of them if the receiver accepts it."""
        if not self._queue.has_held():
            self._held_backoff.reset_delay()
            self._held_backoff.start_delay()
            return False
        notification = self._queue.get_next_held() if self._held_backoff.is_elapsed() else None
        if notification is None:
            return False
        error = self._post_notification(notification)
        if error is None:
            self._queue.request_retry()
        elif error.retry_after_seconds:
            self._back_off(error)
        self._held_backoff.start_delay()
        return True

    def _post_notification(self, notification: Notification) -> DeliveryError | None:
        try:
            self._webhook.post(notification.alert)
        except DeliveryError as error:
            self._queue.record_failure(notification, str(error), time.time())
            self._failures.inc()
            return error
        self._queue.record_delivery(notification)
        self._delivered.inc()
        self._consecutive_failure_count = 0
        self._backoff.reset_delay()
        return None

    def _back_off(self, error: DeliveryError) -> None:
        seconds = self._backoff.start_delay(error.retry_after_seconds)
        log.warning("the webhook failed (%s); trying again in %.1f s", error, seconds)

    def _hold_notification(self, notification: Notification, error: DeliveryError) -> None:
        self._queue.hold_incident(notification)
        log.error("notification %s is held (%s); see `framewatch notifications`", notification.alert.id, error)
