"""Commands that run or feed the pipeline."""

import logging
import os
import time
from contextlib import suppress
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from ..models.errors import InputError
from .console import alert_line
from .options import (
    Baseline,
    Broker,
    DataDir,
    Device,
    Fps,
    Port,
    Sensitivity,
    Threads,
    load_settings,
    use_compute,
)

app = Typer()
log = logging.getLogger(__name__)


@app.command()
def up(
    broker: Broker = None,
    port: Port = 9092,
    data_dir: DataDir = None,
    baseline: Baseline = None,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Run the broker, the workers, the cameras and the console, and show alerts, until Ctrl-C."""
    from rich.console import Console

    from ..infra.processes import ignore_suspend_signal, interrupt_on_signals
    from ..infra.stack import Stack
    from ..streams.alerts import AlertReader
    from ..streams.topics import MONITORS

    settings = load_settings(broker=broker, data_dir=data_dir, drift__baseline=baseline, device=device, threads=threads)
    if not settings.drift.baseline:
        log.info("cameras without a drift baseline learn their own")
    optional = {"cameras": settings.fed_cameras, "webhook": settings.webhook.url}
    services = [*MONITORS, "console", *(name for name, wanted in optional.items() if wanted)]
    interrupt_on_signals()
    ignore_suspend_signal()
    with (
        suppress(KeyboardInterrupt),
        Stack(settings, services, port) as stack,
        AlertReader(stack.settings, history=False) as reader,
    ):
        stack.wait_for_workers()
        log.info("console: %s", stack.console_url)
        log.info("ready: framewatch send SOURCE --camera ID --broker %s", stack.settings.broker)
        terminal = Console(soft_wrap=True)
        while True:
            stack.supervise()
            for alert in reader.poll(0.5):
                terminal.print(alert_line(alert))


@app.command("broker")
def run_broker(port: Port = 9092, data_dir: DataDir = None) -> None:
    """Run the embedded Apache Kafka alone, with its topics created."""
    from ..infra.broker import EmbeddedBroker
    from ..infra.processes import ignore_suspend_signal, interrupt_on_signals
    from ..streams.topics import create_topics

    settings = load_settings(data_dir=data_dir)
    interrupt_on_signals()
    ignore_suspend_signal()
    with suppress(KeyboardInterrupt), EmbeddedBroker.from_settings(settings, port) as broker:
        settings = settings.model_copy(update={"broker": broker.address})
        broker.wait_until_ready(settings)
        create_topics(settings)
        log.info("ready: Kafka listens on %s and keeps its data in %s", broker.address, settings.data_dir)
        while True:
            broker.check()
            time.sleep(0.5)


@app.command()
def worker(
    monitor: Annotated[Literal["camera", "fod", "drift"], Argument(help="Which monitor to run.")],
    broker: Broker = None,
    baseline: Baseline = None,
    model: Annotated[str | None, Option(help="Another model for camera or fod.")] = None,
    sensitivity: Sensitivity = None,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Run one worker. Start more, here or elsewhere, to share the load."""
    from ..streams.worker import run_worker

    if model and monitor == "drift":
        raise InputError("--model is for the camera and fod workers")
    flags = {f"{monitor}__model": model, "drift__baseline": baseline, "camera__sensitivity": sensitivity}
    settings = load_settings(broker=broker, device=device, threads=threads, **flags)
    run_worker(monitor, settings, use_compute(settings))


@app.command()
def send(
    source: Annotated[str, Argument(help="A video, an image or folder, a device number, or an RTSP URL.")],
    camera: Annotated[str | None, Option(metavar="ID", help="Send as this camera's frames.")] = None,
    dataset: Annotated[str | None, Option(metavar="NAME", help="Send as one batch of this dataset.")] = None,
    pavement: Annotated[bool, Option("--pavement", help="Look for debris on this camera.")] = False,
    fps: Fps = None,
    realtime: Annotated[bool, Option("--realtime", help="Send a file at the speed it was recorded.")] = False,
    broker: Broker = None,
) -> None:
    """Send frames or dataset images into Kafka."""
    from ..models.sources import Source
    from ..streams.sender import Sender

    if (camera is None) == (dataset is None):
        raise InputError("give either --camera ID or --dataset NAME")
    if dataset is not None and (pavement or realtime):
        raise InputError("--pavement and --realtime are for --camera")
    pictures = Source(source, fps)
    with Sender(load_settings(broker=broker)) as sender:
        if camera is not None:
            sent = sender.send_camera(camera, pictures, pavement=pavement, realtime=realtime)
        else:
            sent = sender.send_dataset(dataset or "", pictures)
    log.info("sent %d %s", sent, "frames" if camera else "images")


@app.command()
def cameras(broker: Broker = None) -> None:
    """Read the cameras that framewatch.toml lists, and send their frames."""
    import cv2

    from ..infra.processes import interrupt_on_signals
    from ..streams.readers import run_readers

    # There is a thread for each camera already.
    cv2.setNumThreads(1)
    interrupt_on_signals()
    with suppress(KeyboardInterrupt):
        run_readers(load_settings(broker=broker))
    # The readers' threads may be inside a decoder, which does not survive the interpreter's clean-up.
    os._exit(0)


@app.command()
def console(
    host: Annotated[str | None, Option(help="Default: 127.0.0.1. Any other address needs console.token.")] = None,
    port: Annotated[int | None, Option(help="Default: 8640, or ten above if that is taken.")] = None,
    data_dir: DataDir = None,
    broker: Broker = None,
) -> None:
    """Serve the web console."""
    from ..infra.processes import interrupt_on_signals
    from ..streams.console.app import run_console

    interrupt_on_signals()
    with suppress(KeyboardInterrupt):
        run_console(load_settings(broker=broker, data_dir=data_dir, console__host=host, console__port=port))


@app.command()
def repartition(count: Annotated[int, Argument(min=1, max=10_000)], broker: Broker = None) -> None:
    """Raise the partition count and move each camera's state along. Stop senders and workers first."""
    from ..streams.repartition import repartition

    log.info("moved %d states", repartition(load_settings(broker=broker), count))
