"""Why cameras cannot be read, as the camera worker learns it from the reader processes."""

import logging
import time
from contextlib import closing, suppress
from typing import NoReturn

from kafka.errors import KafkaError
from kafka.structs import TopicPartition

from ...models.errors import InputError
from ..clients import open_consumer, poll
from ..settings import Settings
from ..topics import Topics
from ..wire import read_json, read_name
from .messages import HEARTBEAT_TIMEOUT_INTERVALS, ReaderErrors, get_heartbeat_interval

MAX_REASON_LENGTH = 500

log = logging.getLogger(__name__)


class ReaderErrorListener:
    """Readers repeat a reason for as long as it holds, so one that is not repeated expires."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._interval_seconds = get_heartbeat_interval(settings)
        self._errors: dict[str, tuple[float, str]] = {}
        """By camera, the monotonic time of expiry and the reason."""

    def get_reason(self, camera: str) -> str | None:
        expires_at, reason = self._errors.get(camera, (0, None))
        return reason if time.monotonic() < expires_at else None

    def get_cameras(self) -> set[str]:
        return {camera for camera in self._errors if self.get_reason(camera)}

    def run_poll_loop(self) -> NoReturn:
        partition = TopicPartition(Topics(self._settings.topic_prefix).reader_errors, 0)
        while True:
            try:
                consumer = open_consumer(self._settings, auto_offset_reset="latest", fetch_max_wait_ms=1000)
                with closing(consumer):
                    consumer.assign([partition])
                    while True:
                        for message in filter(None, (read_json(record, ReaderErrors) for record in poll(consumer, 1))):
                            self._apply(message)
            except KafkaError as error:
                log.debug("cannot read %s: %s", partition.topic, error)
                time.sleep(self._interval_seconds)

    def _apply(self, message: ReaderErrors) -> None:
        now = time.monotonic()
        expires_at = now + HEARTBEAT_TIMEOUT_INTERVALS * self._interval_seconds
        unexpired = {camera: error for camera, error in self._errors.items() if error[0] > now}
        for camera, reason in message.reasons.items():
            # The id becomes a state key, so it must be as valid as one on the frames topic.
            with suppress(InputError):
                unexpired[read_name(camera.encode(), "the camera id")] = (expires_at, reason[:MAX_REASON_LENGTH])
        self._errors = unexpired
