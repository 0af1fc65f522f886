"""`framewatch camera`."""

import logging
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from ..models.errors import InputError
from .console import print_json, print_line
from .options import Broker, CameraModel, Device, Fps, Json, Sensitivity, Threads, load_settings, use_compute

app = Typer(help="Check that a feed is real and healthy.", no_args_is_help=True)
log = logging.getLogger(__name__)


@app.command()
def scan(
    source: Annotated[str, Argument(help="A video, a folder of frames, a device number, or an RTSP URL.")],
    fps: Fps = None,
    json: Json = False,
    report: Annotated[Path | None, Option(help="Write an HTML timeline with each alert's pictures.")] = None,
    model: CameraModel = None,
    sensitivity: Sensitivity = None,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Judge every frame of a recording. Without --json, print its incidents."""
    from msgspec import structs

    from ..models.camera import CameraMonitor, Predictor, Verdict
    from ..models.camera.report import Report
    from ..models.files import check_output
    from ..models.sources import Source

    settings = load_settings(camera__model=model, camera__sensitivity=sensitivity, device=device, threads=threads)
    shots = Source(source, fps)
    if report:
        check_output(report, Path(source))
    predictor = Predictor(settings.camera.model, use_compute(settings))
    monitor = CameraMonitor(predictor, settings.camera.sensitivity)
    timeline, frames, flagged, unreadable = Report(shots.name), 0, 0, 0
    try:
        for shot, outcome in monitor.scan(shots, shots.name):
            verdict = outcome.result
            if not isinstance(verdict, Verdict):
                log.warning("%s: %s", shot.name, outcome.error)
                verdict, unreadable = (
                    Verdict(shots.name, frames, True, "corrupt", None, None, "watching", model=predictor.name),
                    unreadable + 1,
                )
            frames, flagged = frames + 1, flagged + verdict.anomalous
            if report:
                timeline.add(shot.seconds, verdict, outcome.alerts)
            if json:
                fields = {
                    name: value for name, value in structs.asdict(verdict).items() if name not in ("camera", "seq")
                }
                print_json({"frame": verdict.seq, "seconds": round(shot.seconds, 3), **fields})
            else:
                for alert in outcome.alerts:
                    print_line(
                        f"{shot.seconds:8.2f} s  frame {alert.seq:<6} {alert.state:<8} {alert.kind:<12} {alert.summary}"
                    )
    finally:
        # A live source ends only by failing or by Ctrl-C.
        if report and frames:
            timeline.write(report)
    if unreadable == frames:
        raise InputError(f"{shots.name}: no readable image")
    log.info("%d frames, %d flagged, %d of them unreadable", frames, flagged, unreadable)


@app.command()
def evaluate(
    clips: Annotated[list[Path], Argument(metavar="CLIP...", help="Healthy videos, or folders of them.")],
    fps: Fps = None,
    how_past: Annotated[list[int] | None, Option(min=1, help="How far back replays reach; may be repeated.")] = None,
    injections: Annotated[int, Option(min=1, help="Pool seeds until each class has this many.")] = 100,
    lasting: Annotated[int, Option(min=0, help="Runs per clip of each lasting fault and harmless change.")] = 3,
    rule: Annotated[
        Literal["default", "paper"], Option(help="'paper' uses its MSE and SSIM thresholds alone.")
    ] = "default",
    plot: Annotated[Path | None, Option(help="Write the how-past curve as an image.")] = None,
    json: Json = False,
    model: CameraModel = None,
    sensitivity: Sensitivity = None,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Inject attacks into healthy clips, and report what is caught."""
    from ..models.camera import Predictor
    from ..models.files import check_output
    from ..training.camera import evaluation, tables
    from ..training.camera.feeds import read_footage
    from ..training.camera.watchers import monitor_watcher, paper_watcher

    settings = load_settings(camera__model=model, camera__sensitivity=sensitivity, device=device, threads=threads)
    if plot:
        tables.check_plot_name(plot)
        check_output(plot, *clips)
    predictor = Predictor(settings.camera.model, use_compute(settings))
    watcher = paper_watcher(predictor) if rule == "paper" else monitor_watcher(predictor, settings.camera.sensitivity)
    reaches = sorted(set(how_past or (evaluation.CURVE if plot else evaluation.HEADLINE)))
    result = evaluation.evaluate(watcher, read_footage(clips, fps), reaches, injections, lasting)
    if json:
        print_json(result)
    else:
        tables.show(result)
    if plot:
        tables.plot_curve(result, plot)


@app.command()
def accept(camera: Annotated[str, Argument(metavar="ID")], broker: Broker = None) -> None:
    """Relearn a camera that was re-aimed: what it shows from now on is right."""
    from ..streams.control import accept_camera

    accept_camera(load_settings(broker=broker), camera)
    log.info("%s will be relearnt from its next frame", camera)
