"""`framewatch fod`: the commands that run a detector."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from ..models.errors import EXIT_BAD_INPUT, InputError
from . import fod_data
from .console import print_json, print_line, with_progress
from .options import Dataset, Device, Json, Split, Threads, load_settings, require_training, use_compute

if TYPE_CHECKING:
    from ..models.fod import Detector
    from ..streams.settings import Settings
    from ..training.fod.evaluate import Evaluation

app = Typer(help="Find debris on pavement, and make data to train on.", no_args_is_help=True)
log = logging.getLogger(__name__)

Paths = Annotated[list[Path], Argument(metavar="PATH...", help="Images, folders or videos.")]
MinScore = Annotated[float | None, Option(help="Default: the threshold stored in the model.")]
DebrisModel = Annotated[Path | None, Option(help="A model made by `train fod`, or a YOLO export.")]
Smallest = Annotated[float | None, Option(help="The object length in pixels to search down to. Default 16.")]


@app.command()
def detect(
    paths: Paths,
    min_score: MinScore = None,
    model: DebrisModel = None,
    smallest_object: Smallest = None,
    camera: Annotated[str | None, Option(help="Use this camera's polygons and ground points.")] = None,
    json: Json = False,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Print the debris in each image, with boxes in source pixels."""
    from ..models.fod import Zone
    from ..models.sources import Source

    detector, settings = _detector(model, min_score, smallest_object, device, threads)
    zone, failed = settings.zone_of(camera) if camera else Zone(), False
    for path in paths:
        try:
            for shot, detections in detector.scan(Source(path), zone):
                if json:
                    print_json({"image": shot.name, "detections": detections, "model": detector.name})
                else:
                    print_line(f"{shot.name}: {'; '.join(map(str, detections)) or 'no debris'}")
        except InputError as error:
            log.error("error: %s", error)
            failed = True
    if failed:
        raise Exit(EXIT_BAD_INPUT)


@app.command()
def evaluate(
    dataset: Dataset,
    split: Split = None,
    empty: Annotated[Path | None, Option(help="Pictures or a video without debris, to count false alarms.")] = None,
    class_map: Annotated[Path | None, Option(help="JSON from the dataset's class names to the model's.")] = None,
    curves: Annotated[Path | None, Option(help="Draw precision-recall curves into this PNG, SVG or PDF.")] = None,
    min_score: MinScore = None,
    model: DebrisModel = None,
    smallest_object: Smallest = None,
    json: Json = False,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Score a detector on a labelled dataset, by default its split 'val'."""
    require_training()
    import msgspec

    from ..models.files import check_output
    from ..training.datasets import class_names, read_dataset
    from ..training.fod import evaluate as scoring

    if curves:
        if curves.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"{curves}: --curves needs a name that ends in .png, .svg or .pdf")
        check_output(curves)
    images = read_dataset(dataset, split, default="val")
    images = scoring.map_classes(images, class_map) if class_map else images
    detector, _ = _detector(model, min_score, smallest_object, device, threads)
    if foreign := sorted({*class_names(images)} - {*detector.classes}):
        log.warning("the model has no class named %s; --class-map renames classes", ", ".join(map(repr, foreign)))
    alarms = scoring.false_alarms(detector, empty) if empty else None
    evaluation = scoring.evaluate(detector, with_progress(images, len(images), "Searching"))
    if curves:
        scoring.draw_curves(evaluation, curves)
    if json:
        print_json(msgspec.structs.asdict(evaluation) | {"empty": alarms})
        return
    _print_evaluation(evaluation)
    if alarms:
        print_line(f"Empty pavement: {alarms.flagged:.1%} of {alarms.images} images flagged, {alarms.detections} boxes")


@app.command()
def explain(
    paths: Paths,
    output: Annotated[Path, Option("--output", "-o", help="A new folder for the pictures.")] = Path("explained"),
    layer: Annotated[str | None, Option(help="A tensor of the ONNX graph. Default: one that suits the model.")] = None,
    min_score: MinScore = None,
    model: DebrisModel = None,
    smallest_object: Smallest = None,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Draw Eigen-CAM heat maps: over the whole image, and normalised within each detection."""
    require_training()
    from ..models.files import new_folder
    from ..models.images import encode_jpeg
    from ..models.sources import Source, readable
    from ..training.fod.explain import EigenCam

    sources = [Source(path) for path in paths]
    detector, settings = _detector(model, min_score, smallest_object, device, threads)
    cam, count = EigenCam(detector, use_compute(settings), layer), 0
    with new_folder(output) as scratch:
        for source in sources:
            for shot, picture in with_progress(readable(source, detector.prepare, source.name), None, "Explaining"):
                count += 1
                for kind, pixels in zip(("whole", "boxes"), cam.pictures(picture), strict=True):
                    (scratch / f"{count}-{Path(shot.name).stem[:50]}.{kind}.jpg").write_bytes(encode_jpeg(pixels))
    log.info("wrote %d pictures to %s", 2 * count, output)


app.add_typer(fod_data.app)


def _detector(
    model: Path | None, min_score: float | None, smallest_object: float | None, device: str | None, threads: int | None
) -> "tuple[Detector, Settings]":
    from ..models.fod import Detector

    settings = load_settings(
        fod__model=model, fod__min_score=min_score, fod__smallest_object=smallest_object, device=device, threads=threads
    )
    fod = settings.fod
    return Detector(fod.model, use_compute(settings), fod.min_score, fod.smallest_object), settings


def _print_evaluation(evaluation: "Evaluation") -> None:
    import msgspec

    def row(name: str, cells: list[str]) -> None:
        print_line(f"{name:<22}" + "".join(f"{cell:>10}" for cell in cells))

    print_line(f"{evaluation.images} images, {evaluation.objects} objects, threshold {evaluation.threshold:g}")
    row("", ["AP50", "AP50-95", "small", "medium", "large", "precision", "recall"])
    views = {"One label per box": evaluation.named, "All labels ranked": evaluation.ranked}
    for name, measures in (views | {"Ignoring class": evaluation.any_class}).items():
        row(name, ["-" if value is None else f"{value:.3f}" for value in msgspec.structs.astuple(measures)])
    for name, value in evaluation.ap50_by_class.items():
        row(f"  {name}", [f"{value:.3f}"])
    print_line(f"Debris reported in {evaluation.flagged:.1%} of the images")
