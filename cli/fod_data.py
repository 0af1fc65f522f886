"""`framewatch fod`: the commands that make training data."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from ..models.errors import InputError
from .console import print_json, print_line, with_progress
from .options import (
    Backbone,
    Backgrounds,
    Dataset,
    Device,
    Json,
    Seed,
    Split,
    Threads,
    load_settings,
    require_training,
    use_compute,
)

app = Typer()
log = logging.getLogger(__name__)

NewFolder = Annotated[Path, Option("--output", "-o", help="A new folder.")]
Format = Annotated[Literal["voc", "yolo", "coco"], Option(help="The format to write.")]


@app.command()
def masks(
    dataset: Dataset,
    output: NewFolder = Path("masks"),
    split: Split = None,
    method: Annotated[Literal["boxinst", "otsu"], Option(help="Otsu is the paper's baseline.")] = "boxinst",
    truth: Annotated[Path | None, Option(help="A folder of true masks, to score both methods by Dice.")] = None,
    truth_dataset: Annotated[Path | None, Option(help="The dataset of --truth, if it is another.")] = None,
    truth_split: Annotated[str | None, Option(help="Its split. Default: val.")] = None,
    steps: Annotated[int, Option(min=1)] = 600,
    backbone: Backbone = None,
    seed: Seed = 0,
    json: Json = False,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Make a mask for each box of a dataset, from the boxes alone."""
    require_training()
    from ..models.files import new_folder
    from ..training.datasets import read_dataset
    from ..training.fod.masks import Outliner, boxinst, mean_dice, otsu, read_masks, write_masks
    from ..training.loop import Run

    images = read_dataset(dataset, split)
    scored = read_dataset(truth_dataset, truth_split, default="val") if truth_dataset else images
    true_masks = list(read_masks(truth, scored)) if truth else []
    compute = use_compute(load_settings(device=device, threads=threads))
    outliners: dict[str, Outliner] = {"otsu": otsu}
    with new_folder(output) as folder, TemporaryDirectory() as scratch:
        if method == "boxinst":
            outliners[method] = boxinst(images, Run(Path(scratch, "masks"), steps, 16, seed, False, compute), backbone)
        write_masks(folder, images, outliners[method])
    log.info("wrote %d masks to %s", len(images), output)
    for name, outliner in outliners.items() if truth else ():
        dice = round(mean_dice(true_masks, outliner), 4)
        if json:
            print_json({"method": name, "dice": dice, "masks": len(true_masks)})
        else:
            print_line(f"{name}: mean Dice {dice:.3f} on {len(true_masks)} true masks")


@app.command()
def calibrate(
    model: Annotated[Path, Argument(help="A model made by `train fod`.")],
    dataset: Dataset,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    split: Split = None,
    backgrounds: Backgrounds = None,
    pictures: Annotated[int, Option(min=1, max=2000, help="How many randomised scenes to measure on.")] = 200,
) -> None:
    """Measure a model on its training pictures, so that it runs in int8 or float16."""
    require_training()
    from ..models.files import check_output
    from ..models.sources import list_images
    from ..training.datasets import class_names, read_dataset
    from ..training.fod.calibration import calibrate_detector
    from ..training.fod.synthesis.photos import Augmentation
    from ..training.fod.synthesis.scenes import Material, SceneMaker

    check_output(output, model)
    images, grounds = read_dataset(dataset, split), [file for each in backgrounds or [] for file in list_images(each)]
    if not class_names(images):
        raise InputError(f"{dataset}: holds no labelled object")
    calibrate_detector(model, output, SceneMaker(Material(images, grounds), Augmentation()), pictures)
    log.info("wrote %s", output)


@app.command()
def synthesize(
    dataset: Dataset,
    masks: Annotated[Path, Option(help="The folder that `fod masks` made for this dataset.")],
    backgrounds: Backgrounds = None,
    output: NewFolder = Path("synthetic"),
    split: Split = None,
    format: Format = "voc",
    side: Annotated[int, Option(min=96, max=2048, help="The images' width and height.")] = 300,
    per_batch: Annotated[int, Option(min=1, max=65, help="The most images per class and batch.")] = 65,
    randomised: Annotated[int, Option(min=0, help="Write this many of `train fod`'s own scenes instead.")] = 0,
    seed: Seed = 0,
) -> None:
    """Paste a dataset's objects on empty pavement, by the paper's Algorithm 1."""
    require_training()
    from ..models.files import check_new_folder
    from ..models.sources import list_images
    from ..training.datasets import read_classes, read_dataset
    from ..training.fod.masks import read_masks
    from ..training.fod.synthesis import sria, writing
    from ..training.fod.synthesis.cutouts import cut_out
    from ..training.fod.synthesis.photos import Augmentation
    from ..training.fod.synthesis.scenes import Material, SceneMaker

    if not backgrounds and not randomised:
        raise InputError("Algorithm 1 needs --backgrounds, a folder of empty pavement")
    check_new_folder(output)
    images, empty = read_dataset(dataset, split), [file for folder in backgrounds or [] for file in list_images(folder)]
    if not (cutouts := cut_out(read_masks(masks, images))):
        raise InputError(f"{masks}: no mask shows an object of 12 pixels or more")
    if randomised:
        maker = SceneMaker(Material(images, empty, cutouts), Augmentation(), seed)
        pictures = writing.randomised(maker, randomised, side, seed)
    else:
        pictures = sria.synthesize(cutouts, empty, side, seed, per_batch)
    classes = read_classes(dataset, format)
    count = writing.write_synthetic(output, format, with_progress(pictures, randomised or None, "Pasting"), classes)
    log.info("wrote %d images; look at %s", count, output / writing.SHEET)


@app.command()
def convert(dataset: Dataset, output: NewFolder, format: Format, split: Split = None) -> None:
    """Copy one split of a dataset into another format."""
    require_training()
    from ..training.datasets import convert_dataset

    count = convert_dataset(dataset, output, format, split)
    log.info("wrote %d images to %s", count, output)
