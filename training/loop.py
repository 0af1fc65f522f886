"""The training loop that every network shares: schedule, checkpoints, progress and curves."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from matplotlib.figure import Figure
from torch.utils.data import DataLoader, Dataset

from ..models.errors import InputError
from ..models.files import replacing
from ..models.providers import TITLES
from ..models.runtime import AUTO, Compute

CHECKPOINT_SECONDS = 60

Sampler = Callable[[np.random.Generator], tuple[np.ndarray, ...]]
Loss = Callable[[torch.nn.Module, Sequence[torch.Tensor]], torch.Tensor]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    output: Path
    steps: int
    batch_size: int
    seed: int = 0
    resume: bool = False
    compute: Compute = AUTO

    @property
    def checkpoint(self) -> Path:
        return self.output.with_suffix(".checkpoint")

    @property
    def device(self) -> torch.device:
        name = self.compute.device
        if name in TITLES and not torch.cuda.is_available():
            raise InputError(f"device {name!r} was asked for, but PyTorch finds no usable GPU")
        return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")

    def stage(self, name: str, steps: int, after: "Run | None" = None) -> "Run":
        """A further network of the same job. Its checkpoint counts only if the stage it builds on is older."""
        run = replace(self, output=self.output.with_suffix(f".{name}{self.output.suffix}"), steps=steps)
        usable = self.resume and run.checkpoint.is_file()
        if usable and after:
            usable = run.checkpoint.stat().st_mtime >= after.checkpoint.stat().st_mtime
        return replace(run, resume=usable)


class _Seeded(Dataset):
    """Each sample depends on its number alone, so a resumed run sees what an unbroken one would."""

    def __init__(self, sampler: Callable[[np.random.Generator], Any], seed: int) -> None:
        self._sampler, self._seed = sampler, seed

    def __getitem__(self, index: int) -> Any:
        return self._sampler(np.random.default_rng([self._seed, index]))


def batches(
    sampler: Callable[[np.random.Generator], Any], run: Run, numbers: range, collate: Callable | None = None
) -> Iterator[Any]:
    """For a GPU, the other cores make them, on one thread each."""
    workers = run.compute.thread_count - 1 if run.device.type == "cuda" else 0
    if workers:
        Compute(threads=1).limit_libraries()
    samples = _Seeded(sampler, run.seed)
    try:
        yield from DataLoader(
            samples, run.batch_size, sampler=numbers, num_workers=workers, collate_fn=collate, pin_memory=bool(workers)
        )
    finally:
        run.compute.limit_libraries()


class Schedule(Protocol):
    optimiser: torch.optim.Optimizer

    def before_step(self, step: int) -> bool:
        """Set the learning rate; False ends the run. What must outlast a resume goes in the optimiser."""
        ...


class Cosine:
    """AdamW with a short warm-up and cosine decay."""

    def __init__(self, network: torch.nn.Module, peak: float, steps: int) -> None:
        self.optimiser: torch.optim.Optimizer = torch.optim.AdamW(network.parameters(), peak, weight_decay=0.02)
        self._peak, self._steps = peak, steps

    def before_step(self, step: int) -> bool:
        progress = step / self._steps
        share = min(1, progress / 0.03) * (0.505 + 0.495 * math.cos(math.pi * progress))
        self.optimiser.param_groups[0]["lr"] = self._peak * share
        return True


def half_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it; elsewhere emulation would be slower than float32."""
    native = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


def fit(
    network: torch.nn.Module, sampler: Sampler, loss_of: Loss, schedule: Schedule, run: Run, until: int | None = None
) -> int:
    """Train `network` in place, up to step `until` or the run's end, and give the number of steps it has had."""
    device, optimiser = run.device, schedule.optimiser
    torch.set_num_threads(run.compute.thread_count)
    network.to(device).train()
    done, curve = _restore(run, network, optimiser) if run.resume else (0, [])
    until = until or run.steps
    numbers = range(done * run.batch_size, until * run.batch_size)
    if done < until:
        log.info("training on %s from step %d of %d", device, done, run.steps)
    saved_step, saved_at = done, time.monotonic()
    for step, batch in enumerate(batches(sampler, run, numbers), done + 1):
        if not schedule.before_step(step):
            break
        loss = loss_of(network, [tensor.to(device, non_blocking=True) for tensor in batch])
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 5, error_if_nonfinite=True)
        optimiser.step()
        done = step
        curve.append((step, loss.item(), optimiser.param_groups[0]["lr"]))
        elapsed = time.monotonic() - saved_at
        if elapsed > CHECKPOINT_SECONDS or step == until:
            state = {"step": step, "network": network.state_dict(), "optimiser": optimiser.state_dict(), "curve": curve}
            with replacing(run.checkpoint) as scratch:
                torch.save(state, scratch)
            _draw_curves(np.array(curve), run.output.with_suffix(".curves.png"))
            pace, mean_loss = (step - saved_step) / elapsed, np.mean([row[1] for row in curve[saved_step - step :]])
            progress = (step, run.steps, mean_loss, pace * run.batch_size, (run.steps - step) / pace / 60)
            log.info("step %d/%d  loss %.4f  %.0f samples/s  %.0f min left", *progress)
            saved_step, saved_at = step, time.monotonic()
    network.cpu().eval()
    return done


def _restore(
    run: Run, network: torch.nn.Module, optimiser: torch.optim.Optimizer
) -> tuple[int, list[tuple[int, float, float]]]:
    if not run.checkpoint.is_file():
        raise InputError(f"{run.checkpoint}: no checkpoint to resume from")
    saved = torch.load(run.checkpoint, map_location="cpu", weights_only=True)
    try:
        network.load_state_dict(saved["network"])
    except RuntimeError as error:
        raise InputError(
            f"{run.checkpoint}: belongs to another network or other classes; start without --resume"
        ) from error
    optimiser.load_state_dict(saved["optimiser"])
    return saved["step"], saved.get("curve", [])


def _draw_curves(curve: np.ndarray, path: Path) -> None:
    figure = Figure((8, 5), layout="constrained")
    loss, rate = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    parts = np.array_split(curve, min(len(curve), 100))
    steps, losses, rates = np.array([part.mean(0) for part in parts]).T
    loss.plot(steps, losses)
    rate.plot(steps, rates)
    loss.set(ylabel="loss")
    rate.set(xlabel="step", ylabel="learning rate")
    with replacing(path) as scratch:
        figure.savefig(scratch)
