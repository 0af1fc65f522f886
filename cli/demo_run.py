"""Running the demo: start the stack, stream the fleet, wait for the workers, and sum up."""

import logging
import signal
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from kafka.errors import KafkaError

from ..infra.processes import ignore_signals, interrupt_on_signals
from ..infra.stack import Stack
from ..models.drift import Baseline
from ..models.errors import InputError
from ..models.images import encode_jpeg
from ..streams.alerts import AlertReader
from ..streams.baselines import open_observer
from ..streams.clients import admin_client
from ..streams.progress import lag
from ..streams.sections import CameraOverrides, CameraSettings, DriftSettings
from ..streams.sender import Sender
from ..streams.settings import Settings
from ..streams.topics import MONITORS, Topics, partition_counts
from ..training.simulator.fleet import FPS, Fleet, plan_fleet
from .console import with_progress
from .demo_view import DemoView
from .options import use_compute

DRAIN_SECONDS = 300

log = logging.getLogger(__name__)


def run_demo(settings: Settings, source: Path | None, seconds: float, *, keep: bool) -> None:
    interrupt_on_signals()
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(TemporaryDirectory(prefix="framewatch-demo-")))
        fleet = plan_fleet(seconds, source)
        settings = _demo_settings(settings, fleet, folder)
        _save_baseline(settings, fleet)
        if settings.broker:
            cleanup.callback(_delete_topics, settings)
        log.info("starting %s", "three workers" if settings.broker else "Apache Kafka and three workers")
        worker_log = cleanup.enter_context(_shown_on_failure(folder / "workers.log"))
        stack = cleanup.enter_context(Stack(settings, [*MONITORS, "console"], worker_log=worker_log))
        cleanup.callback(ignore_signals)
        stack.wait_for_workers()
        log.info("console: %s", stack.console_url)
        reader, view = cleanup.enter_context(AlertReader(stack.settings)), DemoView(fleet)
        try:
            with view:
                _stream(fleet, stack, reader, view)
                _drain(stack, reader, view)
        finally:
            view.print_summary()
        if keep:
            log.info("the console stays at %s until Ctrl-C", stack.console_url)
            with suppress(KeyboardInterrupt):
                signal.pause()


def _demo_settings(settings: Settings, fleet: Fleet, folder: Path) -> Settings:
    drift = DriftSettings(
        baseline=folder / "daylight.baseline",
        extractor=settings.drift.extractor,
        weights=settings.drift.weights,
        every_seconds=fleet.drift_every_seconds,
        window=16,
    )
    # On a shared cluster, its own topics keep the demo away from real cameras and their workers.
    prefix = f"{settings.topic_prefix}-demo-{uuid.uuid4().hex[:6]}" if settings.broker else settings.topic_prefix
    return settings.model_copy(
        update={
            "topic_prefix": prefix,
            "partitions": 4,
            "data_dir": folder / "kafka",
            "camera": CameraSettings(model=settings.camera.model, signal_loss_seconds=DRAIN_SECONDS),
            "drift": drift,
            "groups": {},
            "cameras": {"*": CameraOverrides(drift=False), fleet.drift_camera: CameraOverrides(drift=True)},
        }
    )


def _save_baseline(settings: Settings, fleet: Fleet) -> None:
    assert settings.drift.baseline
    observer = open_observer(settings, use_compute(settings))
    log.info("learning what daylight looks like")
    pictures = with_progress(fleet.daylight, len(fleet.daylight), "Baseline")
    daylight = observer.gather((observer.prepare(encode_jpeg(pixels)) for pixels in pictures), contiguous=True)
    Baseline(daylight).save(settings.drift.baseline)


def _stream(fleet: Fleet, stack: Stack, reader: AlertReader, view: DemoView) -> None:
    count, started = round(fleet.seconds * FPS), time.time()
    feeds = zip(*(camera.frames(count) for camera in fleet.cameras), strict=True)
    with Sender(stack.settings) as sender:
        for seq, pictures in enumerate(feeds):
            time.sleep(max(0, started + seq / FPS - time.time()))
            for camera, pixels in zip(fleet.cameras, pictures, strict=True):
                sender.send_frame(camera.name, pixels, seq, started + seq / FPS, pavement=camera.pavement)
            stack.supervise(restart=False)
            view.update(seq + 1, reader.poll(0.005))


def _drain(stack: Stack, reader: AlertReader, view: DemoView) -> None:
    deadline = time.monotonic() + DRAIN_SECONDS
    with admin_client(stack.settings) as admin:
        while any(lag(admin, stack.settings, monitor) for monitor in MONITORS):
            if time.monotonic() > deadline:
                raise TimeoutError(f"the workers did not finish within {DRAIN_SECONDS} s")
            stack.supervise(restart=False)
            view.update(view.frames, reader.poll(0.3))
    view.update(view.frames, list(reader.so_far()))


@contextmanager
def _shown_on_failure(path: Path) -> Iterator[IO[bytes]]:
    with path.open("ab") as file:
        try:
            yield file
        except Exception:
            log.error("%s", path.read_text(errors="replace")[-4000:].strip())
            raise


def _delete_topics(settings: Settings) -> None:
    with suppress(KafkaError, InputError), admin_client(settings) as admin:
        admin.delete_topics(list(partition_counts(admin, Topics(settings.topic_prefix))))
