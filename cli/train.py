"""`framewatch train`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option, Typer

from ..models.errors import InputError
from .options import Backbone, Backgrounds, Device, Seed, Split, Threads, load_settings, require_training, use_compute

if TYPE_CHECKING:
    from ..training.loop import Run

app = Typer(help="Train a model with PyTorch and export it as ONNX.", no_args_is_help=True)
log = logging.getLogger(__name__)

Output = Annotated[Path, Option("--output", "-o", help="The ONNX file to write.")]
Steps = Annotated[int, Option(min=1)]
Resume = Annotated[bool, Option("--resume", help="Go on from the checkpoint beside the output.")]


@app.command()
def camera(
    clips: Annotated[list[Path], Argument(metavar="CLIP...", help="Videos, folders of videos, or folders of frames.")],
    output: Output = Path("predictor.onnx"),
    network: Annotated[
        Literal["default", "paper"], Option(help="'paper' is the ConvLSTM, with its recipe.")
    ] = "default",
    steps: Steps = 10_000,
    batch_size: Annotated[int | None, Option(min=1, help="Default: 32, or the paper's 10.")] = None,
    learning_rate: Annotated[float | None, Option(min=0, help="Default: 0.003, or the paper's 0.001.")] = None,
    simulated: Annotated[int, Option(min=0, help="Simulated drives to add, for the default network.")] = 0,
    resume: Resume = False,
    seed: Seed = 0,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Train a next-frame predictor on healthy footage."""
    run = _plan(output, clips, steps, batch_size or (10 if network == "paper" else 32), seed, resume, device, threads)
    from ..training.camera.train import train_paper_model, train_predictor

    if network == "paper":
        train_paper_model(clips, run, learning_rate)
    else:
        train_predictor(clips, simulated, run, learning_rate)
    log.info("wrote %s", output)


@app.command()
def fod(
    datasets: Annotated[list[Path], Argument(metavar="DATASET...", help="VOC, YOLO or COCO datasets.")],
    output: Output = Path("detector.onnx"),
    split: Split = None,
    backgrounds: Backgrounds = None,
    masks: Annotated[Path | None, Option(help="Masks from `fod masks`. Default: make them first.")] = None,
    traffic: Annotated[Path | None, Option(help="A dataset of aircraft, vehicles and people: not debris.")] = None,
    randomise: Annotated[bool, Option(help="Paste objects and wear on any ground, in any light.")] = True,
    mosaic: Annotated[float, Option(min=0, max=1, help="The share of pictures made of up to four.")] = 0.6,
    mixup: Annotated[float, Option(min=0, max=1, help="The share laid over another. The paper: 0.2.")] = 0,
    rotation: Annotated[float, Option(min=0, max=180, help="The largest angle. The paper: 45.")] = 0,
    shear: Annotated[float, Option(min=0, max=45, help="The largest angle. The paper: 45.")] = 0,
    perspective: Annotated[float, Option(min=0, max=0.001, help="Change of scale per pixel. The paper: 0.001.")] = 0,
    min_score: Annotated[float | None, Option(min=0, max=1, help="The threshold to store. Default: chosen.")] = None,
    backbone: Backbone = None,
    steps: Steps = 11_000,
    batch_size: Annotated[int, Option(min=1)] = 16,
    resume: Resume = False,
    seed: Seed = 0,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Train the debris detector from pretrained backbones."""
    run = _plan(output, datasets, steps, batch_size, seed, resume, device, threads)
    from ..training.fod.material import Sources
    from ..training.fod.synthesis.photos import Augmentation
    from ..training.fod.train import train_fod

    sources = Sources(datasets, split, backgrounds or [], masks, traffic, backbone)
    train_fod(sources, Augmentation(mosaic, mixup, rotation, shear, perspective, randomise), run, min_score)
    log.info("wrote %s", output)


@app.command("faster-rcnn")
def faster_rcnn(
    datasets: Annotated[list[Path], Argument(metavar="DATASET...", help="VOC, YOLO or COCO datasets.")],
    output: Output = Path("faster-rcnn.onnx"),
    split: Split = None,
    weights: Annotated[Path | None, Option(help="A torchvision state dict, its classes in alphabetical order.")] = None,
    side: Annotated[int, Option(min=64, max=4096, help="Pictures are scaled to fit a square of this size.")] = 800,
    backbone: Backbone = None,
    steps: Annotated[int, Option(min=0, help="0 only exports --weights.")] = 5000,
    batch_size: Annotated[int, Option(min=1)] = 4,
    resume: Resume = False,
    seed: Seed = 0,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Train or export the drift paper's Faster R-CNN R50-FPN."""
    if not (steps or weights):
        raise InputError("--steps 0 needs --weights to export")
    inputs = [*datasets, *filter(None, [weights])]
    run = _plan(output, inputs, steps, batch_size, seed, resume, device, threads)
    from ..training.datasets import read_dataset
    from ..training.drift.rcnn import make_rcnn

    make_rcnn([image for path in datasets for image in read_dataset(path, split)], side, run, weights, backbone)
    log.info("wrote %s", output)


def _plan(
    output: Path,
    inputs: list[Path],
    steps: int,
    batch_size: int,
    seed: int,
    resume: bool,
    device: str | None,
    threads: int | None,
) -> "Run":
    require_training()
    from ..models.files import check_output
    from ..training.loop import Run

    check_output(output, *inputs)
    return Run(output, steps, batch_size, seed, resume, use_compute(load_settings(device=device, threads=threads)))
