"""When a supervised process is restarted."""

import math
import time

INITIAL_BACKOFF_SECONDS = 1
MAX_BACKOFF_SECONDS = 60
STABLE_UPTIME_SECONDS = 60
"""A process that ran for this long has started successfully, and its backoff is reset."""
MAX_BAD_INPUT_EXITS = 5
"""Consecutive exits for bad input. The retries cover a file that is being replaced or a port that is being freed."""


class RestartPolicy:
    """Exponential backoff for one process."""

    def __init__(self) -> None:
        self.is_running = False
        self._started_at = 0.0
        self._restart_at = math.inf
        self._start_count = 0
        self._bad_input_count = 0
        self._backoff_seconds = INITIAL_BACKOFF_SECONDS

    def record_start(self) -> None:
        self.is_running = True
        self._started_at = time.monotonic()
        self._restart_at = math.inf
        self._start_count += 1

    def record_exit(self, *, is_bad_input: bool = False) -> float | None:
        """Schedule the restart and return its delay in seconds, or None if the process is not restarted."""
        self.is_running = False
        if self._is_stable():
            self._backoff_seconds = INITIAL_BACKOFF_SECONDS
            self._bad_input_count = 0
        self._bad_input_count = self._bad_input_count + 1 if is_bad_input else 0
        if self._bad_input_count >= MAX_BAD_INPUT_EXITS:
            return None
        delay = self._backoff_seconds
        self._backoff_seconds = min(2 * delay, MAX_BACKOFF_SECONDS)
        self._restart_at = time.monotonic() + delay
        return delay

    def is_restart_due(self) -> bool:
        return time.monotonic() >= self._restart_at

    def is_starting_up(self) -> bool:
        """Return whether this is the first run of the process, and it has not become stable."""
        return self._start_count == 1 and not self._is_stable()

    def _is_stable(self) -> bool:
        return time.monotonic() - self._started_at >= STABLE_UPTIME_SECONDS
