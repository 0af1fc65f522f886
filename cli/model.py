"""`framewatch model`."""

import logging
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, Typer

from ..models.errors import EXIT_CHECK_FAILED, InputError
from .console import print_json, print_line
from .options import Broker, Device, Json, Threads, load_settings, use_compute

app = Typer(help="Check models on a device, or replace one on the running workers.", no_args_is_help=True)
log = logging.getLogger(__name__)

Monitor = Annotated[Literal["camera", "fod", "drift"], Argument(help="Whose model. For drift it is the baseline.")]
Replaces = Annotated[Path | None, Option(help="A baseline file of some cameras or groups. Default: drift.baseline.")]


@app.command()
def deploy(monitor: Monitor, file: Path, replaces: Replaces = None, broker: Broker = None) -> None:
    """Try a file out, and then have every worker switch to it."""
    from ..streams.deployments import deploy

    settings = load_settings(broker=broker)
    entries = (settings.drift, *settings.cameras.values(), *settings.groups.values())
    if replaces and replaces.name not in {entry.baseline.name for entry in entries if entry.baseline}:
        raise InputError(f"no camera or group in the settings has the baseline {replaces.name}")
    log.info("deployed %s", deploy(settings, use_compute(settings), _slot(monitor, replaces), file))


@app.command()
def rollback(monitor: Monitor, replaces: Replaces = None, broker: Broker = None) -> None:
    """Go back to the version before."""
    from ..streams.deployments import roll_back

    version = roll_back(load_settings(broker=broker), _slot(monitor, replaces))
    log.info("back to %s", version or "the file in each worker's settings")


@app.command()
def status(broker: Broker = None) -> None:
    """List what has been deployed, newest first."""
    from ..streams.control import ControlReader
    from ..streams.topics import MONITORS

    with ControlReader(load_settings(broker=broker)) as controls:
        for slot in sorted({*MONITORS, *controls.deployments}):
            versions = [*map(str, reversed(controls.deployments.get(slot, []))), "the settings' file"]
            print_line(f"{slot}: {', before that '.join(versions)}")


@app.command()
def check(
    monitors: Annotated[list[str] | None, Argument(metavar="[camera|fod|drift]...", help="Default: all.")] = None,
    source: Annotated[Path | None, Option(help="A video or folder to take frames from. Default: drawn ones.")] = None,
    batch_size: Annotated[list[int] | None, Option(min=1, max=256, help="Repeatable. Default: 1, 4, 16, 32.")] = None,
    seconds: Annotated[float, Option(min=0, max=600, help="How long to time each row.")] = 1,
    precision: Annotated[str | None, Option(metavar="auto|float32|float16|int8")] = None,
    json: Json = False,
    device: Device = None,
    threads: Threads = None,
) -> None:
    """Compare a device's outputs with the CPU's, and time each model. Exits with 1 if they differ."""
    from itertools import islice

    from ..infra.provider_check import check_provider
    from ..models.fixed_batches import BATCH_SIZES
    from ..models.images import shrink
    from ..models.sources import Source, readable
    from ..streams.topics import MONITORS
    from ..training.simulator.pavement import passing_debris

    if unknown := sorted({*(monitors or ())} - {*MONITORS}):
        raise InputError(f"no monitor is named {unknown[0]!r}; choose from {', '.join(MONITORS)}")
    settings, agreed = load_settings(device=device, threads=threads, precision=precision), True
    shots = readable(Source(source), lambda picture: shrink(picture, 640), str(source)) if source else ()
    pictures = [pixels for _, pixels in islice(shots, BATCH_SIZES[-1])] or passing_debris(BATCH_SIZES[-1])
    compute, sizes = use_compute(settings), batch_size or BATCH_SIZES
    for row in check_provider(settings, compute, pictures, monitors or MONITORS, sizes, seconds):
        agreed &= row.agrees
        if json:
            print_json(row)
        else:
            where, verdict = f"{row.provider} in {row.precision}", "ok" if row.agrees else "FAIL"
            speed = f"batch {row.batch_size:<3} {row.frames_a_second:>9,.1f} frames/s"
            print_line(f"{verdict:<4} {row.model:<9} {where:<34} {speed}  differs by {row.difference:.2%}")
    if not agreed:
        raise Exit(EXIT_CHECK_FAILED)


def _slot(monitor: str, replaces: Path | None) -> str:
    if replaces and monitor != "drift":
        raise InputError("--replaces is for drift baselines")
    return f"drift/{replaces.name}" if replaces else monitor
