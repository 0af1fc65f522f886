"""`framewatch demo`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from .options import Broker, Device, load_settings


def demo(
    source: Annotated[Path | None, Option(help="Attack this video instead of simulated streets.")] = None,
    seconds: Annotated[float, Option(min=1, max=3600, help="How long to stream.")] = 30,
    keep: Annotated[bool, Option("--keep", help="Keep the console up afterwards, until Ctrl-C.")] = False,
    broker: Broker = None,
    device: Device = None,
) -> None:
    """Run everything on this machine, with faults injected."""
    from .demo_run import run_demo

    run_demo(load_settings(broker=broker, device=device), source, seconds, keep=keep)
