"""`framewatch drift`: baselines, and comparison with them."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option, Typer

from ..models.errors import EXIT_CHECK_FAILED, InputError
from . import drift_study
from .console import print_json, print_line, with_progress
from .options import Broker, Device, Json, Threads, load_settings, require_training, use_compute

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..models.drift import FeatureSet, Observer
    from ..streams.settings import Settings

app = Typer(help="Measure how far images have moved from a baseline, and what it will cost.", no_args_is_help=True)
app.add_typer(drift_study.app)
log = logging.getLogger(__name__)

IMAGES_HELP = "An image folder, a video, or an .npy of features."
Split = Annotated[str | None, Option(help="Read SOURCE as a VOC, YOLO or COCO dataset, and only this split.")]


@app.command()
def baseline(
    output: Annotated[Path, Option("--output", "-o", dir_okay=False, help="The baseline file to write.")],
    source: Annotated[Path | None, Argument(help=IMAGES_HELP)] = None,
    split: Split = None,
    camera: Annotated[str | None, Option(metavar="ID", help="Use this camera's recent frames, from Kafka.")] = None,
    minutes: Annotated[float, Option(min=0.1, max=1e6, help="How far back --camera goes.")] = 60,
    name: Annotated[str | None, Option(help="A name for this look, such as day or night.")] = None,
    add: Annotated[bool, Option("--add", help="Add a named look to the file, and keep its others.")] = False,
    extractor: Annotated[Literal["inception", "mobilenet"] | None, Option(help="Default: inception.")] = None,
    thumbnails: Annotated[bool, Option(help="Keep 200 small pictures, for reports.")] = True,
    broker: Broker = None,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Save what counts as normal."""
    from dataclasses import replace
    from functools import cache

    from ..models.drift.baseline import DEFAULT_LOOK, Baseline
    from ..models.drift.comparison import MIN_IMAGES
    from ..models.drift.duplicates import count_distinct_rows
    from ..models.drift.extractors import EXTERNAL
    from ..models.drift.reading import with_reencoding
    from ..models.files import check_output
    from ..streams.baselines import open_observer

    if (source is None) == (camera is None):
        raise InputError("give either SOURCE or --camera ID")
    check_output(output, *filter(None, [source]))
    settings = load_settings(broker=broker, device=device, threads=threads, drift__extractor=extractor)
    settings.drift.detector = None
    old, name = Baseline.load(output) if add else None, name or DEFAULT_LOOK
    if old and name in old.looks:
        raise InputError(f"{output} has a look named {name!r} already; give another --name")
    if not add and (others := _other_looks(output, name)):
        raise InputError(f"{output} holds the look {others[0]!r}, which would be lost; give --add, or delete the file")
    compute = use_compute(settings)
    observer = cache(lambda: open_observer(settings, compute, old))
    look = (
        _read(source, split, settings, observer) if source else _read_camera(camera or "", minutes, settings, observer)
    )
    distinct_count = count_distinct_rows(look)
    if 1 < distinct_count < MIN_IMAGES <= len(look):
        raise InputError(
            f"a baseline needs {MIN_IMAGES} distinct images or more, got {distinct_count} and their copies"
        )
    probe = None
    if look.recipe != EXTERNAL:
        look, probe = with_reencoding(look, observer().extractor), observer().extractor.probe
    look = look if thumbnails else replace(look, thumbnails=())
    if old:
        Baseline(old.looks | {name: look}, probe=old.probe, fit=old.fit).save(output)
    else:
        Baseline({name: look}, probe=probe).save(output)
    log.info("wrote %s: %d images", output, len(look))


@app.command()
def compare(
    file: Annotated[Path, Argument(help="A baseline.")],
    source: Annotated[Path, Argument(help=IMAGES_HELP)],
    split: Split = None,
    check: Annotated[
        bool, Option("--check", help="Exit with 1 on drift; with 2 on no verdict or over 5% unreadable.")
    ] = False,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write what moved, with pictures.")] = None,
    false_alarm_rate: Annotated[float | None, Option(help="Default: 0.01.")] = None,
    detector: Annotated[Path | None, Option(help="The study's detector, to use its confidence too.")] = None,
    json: Json = False,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Print FID, KID, RFID, RKID and whether SOURCE has drifted."""
    from msgspec import structs

    from ..models.drift import Baseline
    from ..models.drift.comparison import SourceComparison
    from ..models.files import check_output
    from ..streams.baselines import open_observer

    if report:
        check_output(report, file, source)
    flags = {"drift__false_alarm_rate": false_alarm_rate, "drift__detector": detector}
    settings = load_settings(device=device, threads=threads, **flags)
    reference, compute = Baseline.load(file, settings.drift.false_alarm_rate), use_compute(settings)
    images = _read(source, split, settings, lambda: open_observer(settings, compute, reference))
    comparison = SourceComparison(unreadable=images.unreadable_count, **structs.asdict(reference.compare(images)))
    if json:
        print_json(comparison)
    else:
        print_line(str(comparison))
    if report:
        from ..models.drift.report import write_report

        write_report(report, reference, images, comparison, f"{source} against {file.name}")
        log.info("wrote %s", report)
    if check and (comparison.drifted is None or images.exceeds_unreadable_limit):
        raise InputError(f"cannot check {source}: {comparison.note}")
    if check and comparison.drifted:
        raise Exit(EXIT_CHECK_FAILED)


def _other_looks(file: Path, name: str) -> list[str]:
    from ..models.drift.baseline_file import read_baseline

    # An empty file, as mktemp creates, holds nothing that could be lost.
    if not file.exists() or not file.stat().st_size:
        return []
    try:
        looks = read_baseline(file).looks
    except InputError as error:
        raise InputError(f"{error}. It was not overwritten: delete it, or give another --output") from error
    return [look_name for look_name in looks if look_name != name]


def _read(source: Path, split: str | None, settings: "Settings", observer: "Callable[[], Observer]") -> "FeatureSet":
    from ..models.drift.reading import read_features, read_images

    if split is None:
        return read_features(source, observer, settings.drift.every_seconds, with_progress)
    require_training()
    from ..training.datasets import read_dataset

    return read_images([image.path for image in read_dataset(source, split)], observer(), str(source), with_progress)


def _read_camera(camera: str, minutes: float, settings: "Settings", observer: "Callable[[], Observer]") -> "FeatureSet":
    from ..models.drift.reading import in_runs, observe_shots
    from ..streams.recent import RecentFrames

    frames = RecentFrames(settings, camera, 60 * minutes)
    # Reading twice costs far less than embedding frames that would not be kept.
    shots = in_runs(frames.sampled(), sum(1 for _ in frames.sampled()))
    return observe_shots(with_progress(shots, None), observer(), camera, contiguous=True)
