"""Reading the cameras that the settings list, each on a thread of its own."""

import logging
import random
import time
from collections.abc import Iterator
from functools import partial
from typing import NoReturn

import cv2
from prometheus_client import CollectorRegistry
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from ..models.errors import InputError
from ..models.sources import Source
from .coverage.messages import ReaderErrors, StatusPublisher, get_heartbeat_interval
from .exposition import gauge, serve_metrics
from .folders import watch_folder
from .sender import Sender
from .serving import in_background
from .settings import Settings
from .topics import Topics
from .wire import read_name

FIRST_PAUSE, LONGEST_PAUSE = 0.5, 30
STEADY_SECONDS = 10
"""A connection that lasted this long starts the backoff anew."""

log = logging.getLogger(__name__)


class Reader:
    def __init__(self, camera: str, settings: Settings, sender: Sender) -> None:
        read_name(camera.encode(), f"the camera id {camera!r}")
        self.camera, self._settings, self._sender = camera, settings, sender
        self.connected, self.frames, self.failures = False, 0, 0
        self.error: str | None = None
        """Why the source cannot be read now."""

    def run(self) -> None:
        """Until a file has been sent whole; other sources have no end."""
        pause = FIRST_PAUSE
        while True:
            started = time.monotonic()
            try:
                for frames in self._read():
                    if not self.connected:
                        log.info("camera %s: reading", self.camera)
                    self.connected = True
                    self.frames += frames
                    self.error = None
                log.info("camera %s: sent to its end", self.camera)
                return
            except ConnectionError:
                raise
            except (InputError, OSError, cv2.error) as error:
                # OpenCV's own text could quote the URL.
                reason = "the decoder failed" if isinstance(error, cv2.error) else str(error)
                if reason != self.error:
                    log.warning("camera %s: %s; trying again until it works", self.camera, reason)
                self.error = reason
            steady = self.connected and time.monotonic() - started > STEADY_SECONDS
            self.connected, self.failures = False, self.failures + 1
            pause = FIRST_PAUSE if steady else pause
            # Cameras that failed together should not all come back at one moment.
            time.sleep(pause * random.uniform(0.7, 1))
            pause = min(2 * pause, LONGEST_PAUSE)

    def _read(self) -> Iterator[int]:
        entry, setting = self._settings.cameras[self.camera], partial(self._settings.for_camera, self.camera)
        if not entry.source:
            assert entry.watch
            return watch_folder(entry.watch, self.camera, self._settings, self._sender)
        source = Source(entry.source.get_secret_value(), setting("fps", None))
        frames = self._sender.stream(self.camera, source, pavement=setting("pavement", False), realtime=not source.live)
        return (1 for _ in frames)


class _ReadersCollector(Collector):
    def __init__(self, readers: list[Reader], sender: Sender) -> None:
        self._readers, self._outbox = readers, sender.outbox

    def collect(self) -> Iterator[Metric]:
        connected = (([reader.camera], reader.connected) for reader in self._readers)
        yield gauge("reader_connected", "1 while the camera's source can be read.", ["camera"], connected)
        yield gauge(
            "sender_buffered_bytes", "What the broker has not confirmed.", [], [([], self._outbox.buffered_bytes)]
        )
        counters = {
            "frames": ("Frames read.", lambda reader: reader.frames),
            "failures": ("Connections that failed or broke.", lambda reader: reader.failures),
            "dropped_frames": (
                "Live frames lost to a full buffer.",
                lambda reader: self._outbox.dropped[reader.camera.encode()],
            ),
        }
        for name, (about, value_of) in counters.items():
            family = CounterMetricFamily(f"framewatch_reader_{name}", about, labels=["camera"])
            for reader in self._readers:
                family.add_metric([reader.camera], value_of(reader))
            yield family


def _run_error_report_loop(settings: Settings, readers: list[Reader]) -> NoReturn:
    """Give the camera workers the reasons for their `signal_loss` alerts."""
    publisher = StatusPublisher(settings, Topics(settings.topic_prefix).reader_errors)
    while True:
        time.sleep(get_heartbeat_interval(settings) / 2)
        if reasons := {reader.camera: reason for reader in readers if (reason := reader.error)}:
            publisher.publish(ReaderErrors(reasons))


def run_readers(settings: Settings) -> NoReturn:
    sender, registry = Sender(settings), CollectorRegistry()
    readers = [Reader(camera, settings, sender) for camera in settings.fed_cameras]
    if not readers:
        log.warning("no camera in framewatch.toml has a `source` or a folder to `watch`")
    registry.register(_ReadersCollector(readers, sender))

    def problem() -> str | None:
        stalled = sender.outbox.stalled_seconds
        return f"the broker has taken nothing for {stalled:.0f} s" if stalled > settings.metrics.stall_seconds else None

    serve_metrics(settings, "cameras", registry, problem)
    for reader in readers:
        in_background(reader.run)
    in_background(partial(_run_error_report_loop, settings, readers))
    try:
        while True:
            sender.outbox.pump()
            time.sleep(0.05)
    finally:
        sender.outbox.close()
