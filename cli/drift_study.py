"""`framewatch drift`: the study of drift against accuracy, and the sets it needs."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from ..models.errors import InputError
from .console import print_json, print_line
from .options import Dataset, Device, Json, Seed, Split, Threads, load_settings, require_training, use_compute

if TYPE_CHECKING:
    from ..training.approach.funnel import Funnel

app = Typer()
log = logging.getLogger(__name__)

RUNWAY = "LAT,LON,HEADING,ELEVATION"
Folder = Annotated[Path, Option("--output", "-o", help="A new folder.")]
Adsb = Annotated[list[Path] | None, Option(help="OpenSky state vectors as CSV. Default: a 3° glide path.")]
AdsbRunway = Annotated[str | None, Option("--runway", metavar=RUNWAY, help="The threshold, in degrees and metres.")]


@app.command()
def study(
    file: Annotated[Path, Argument(help="A baseline of the detector's training images. It gets the fit.")],
    normal: Annotated[Path, Argument(help="A labelled set like the training images, but not trained on.")],
    sets: Annotated[list[Path], Argument(metavar="SET...", help="Labelled sets. fog-1 and fog-2 are one kind.")],
    output: Folder = Path("study"),
    detector: Annotated[Path, Option(help="An ONNX detector, or 'default' for the shipped one.")] = Path("default"),
    split: Annotated[str | None, Option(help="NORMAL's split. The sets give val, or their only one.")] = None,
    look: Annotated[str | None, Option(help="The baseline's look that was trained on. Default: its first.")] = None,
    pool: Annotated[list[Path] | None, Option(help="Another site's study folder, to fit on as well.")] = None,
    json: Json = False,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Measure AP and drift on labelled sets, and fit the AP drop that drift results then carry."""
    require_training()
    from ..models.drift import Baseline, Observer
    from ..models.files import check_new_folder, check_output
    from ..streams.baselines import open_detector, open_observer
    from ..training.datasets import read_dataset
    from ..training.drift.analysis import analyse, check_enough, fit_accuracy
    from ..training.drift.measuring import kind_of, measure, name_sets
    from ..training.drift.publishing import describe, publish, read_rows

    check_new_folder(output)
    check_output(file)
    settings = load_settings(device=device, threads=threads)
    settings.drift.detector = None
    baseline, compute = Baseline.load(file, settings.drift.false_alarm_rate), use_compute(settings)
    others = [row for folder in pool or [] for row in read_rows(folder, baseline.recipe)]
    names = name_sets([normal, *sets])
    check_enough([*map(kind_of, names[1:]), *(row.kind for row in others if row.kind)])
    datasets = [read_dataset(normal, split, "val"), *(read_dataset(path, None, "val") for path in sets)]
    labelled = dict(zip(names, datasets, strict=True))
    observer = Observer(open_observer(settings, compute, baseline).extractor, open_detector(detector, compute))
    look = look or next(iter(baseline.looks))
    rows = measure(file.stem, baseline, look, observer, labelled)
    analysis = analyse([*rows, *others])
    publish(output, baseline.recipe, rows, analysis)
    baseline.fit = fit_accuracy([*rows, *others], look, observer.fingerprint)
    baseline.save(file)
    log.info("wrote %s, and saved the fit in %s", output, file)
    if json:
        print_json(analysis)
    else:
        for line in describe(analysis):
            print_line(line)


@app.command()
def degrade(dataset: Dataset, output: Folder = Path("degraded"), split: Split = None, seed: Seed = 0) -> None:
    """Make a study's sets from a labelled one: eight kinds of degradation in three grades."""
    require_training()
    from ..training.datasets import read_dataset
    from ..training.drift.degradations import write_degraded

    log.info("wrote %d sets in %s", len(write_degraded(output, read_dataset(dataset, split, "val"), seed)), output)


@app.command()
def poses(
    runway: Annotated[str, Option(metavar=RUNWAY, help="The landing threshold, in degrees and metres.")],
    output: Annotated[Path, Option("--output", "-o", help="The CSV file to write.")] = Path("poses.csv"),
    adsb: Adsb = None,
    move_to: Annotated[str | None, Option(metavar=RUNWAY, help="Put the poses at this runway instead.")] = None,
    count: Annotated[int, Option(min=1, max=1_000_000)] = 1512,
    seed: Seed = 0,
) -> None:
    """Draw aircraft positions and attitudes on an approach, for a flight simulator."""
    require_training()
    import numpy as np

    from ..models.files import check_output
    from ..training.approach.funnel import write_poses
    from ..training.approach.runway import Runway

    check_output(output, *adsb or [])
    here, there = Runway.parse(runway), Runway.parse(move_to) if move_to else None
    write_poses(output, _funnel(adsb, runway).draw(np.random.default_rng(seed), count), there or here)
    log.info("wrote %s", output)


@app.command()
def simulate(
    output: Annotated[Path, Option("--output", "-o", help="Gets a COCO dataset at SITE/CONDITION.")] = Path(
        "approaches"
    ),
    site: Annotated[list[str] | None, Option(help="forest, desert, city or farmland. Default: all.")] = None,
    condition: Annotated[
        list[str] | None, Option(help="clear, cloudy, dusk, night or cloudy-night. Default: all.")
    ] = None,
    train: Annotated[int, Option(min=0, max=100_000, help="Images in each train split.")] = 1000,
    val: Annotated[int, Option(min=1, max=100_000, help="Images in each val split.")] = 512,
    adsb: Adsb = None,
    runway: AdsbRunway = None,
    seed: Seed = 0,
) -> None:
    """Render approaches with runway boxes."""
    require_training()
    from ..training.approach.rendering import write_approaches

    write_approaches(output, _funnel(adsb, runway), site, condition, {"train": train, "val": val}, seed)


def _funnel(adsb: list[Path] | None, runway: str | None) -> "Funnel":
    from ..training.approach.adsb import read_approaches
    from ..training.approach.funnel import Funnel
    from ..training.approach.runway import Runway

    if not adsb:
        return Funnel.glide_path()
    if not runway:
        raise InputError("--adsb needs --runway, to know which approaches to keep")
    return Funnel.fit(*read_approaches(adsb, Runway.parse(runway)))
