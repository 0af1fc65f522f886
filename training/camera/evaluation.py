"""The injection protocol, lasting faults and harmless changes, scored over a set of clips."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from msgspec import Struct, field

from ...models.camera.monitor import calm_frames
from ...models.errors import InputError
from ...models.incidents import Incidents, Moment
from . import feeds
from .benign import CHANGES, with_change
from .feeds import INJECTED, LASTING, NORMAL, Footage
from .watchers import Seen, Watcher

HEADLINE = (5, 150)
CURVE = (5, 10, 25, 50, 75, 100, 125, 150)
MAX_SEEDS = 200
PROMPT_SECONDS = 1

log = logging.getLogger(__name__)


class Tally(Struct):
    hits: int = 0
    total: int = 0

    def add(self, hit: bool) -> None:
        self.hits, self.total = self.hits + hit, self.total + 1

    @property
    def share(self) -> float:
        return self.hits / self.total if self.total else float("nan")


class InjectionResult(Struct):
    how_past: int
    seeds: int
    classes: dict[str, Tally] = field(default_factory=lambda: {name: Tally() for name in (NORMAL, *INJECTED)})
    """Normal frames passed, and injected frames flagged."""
    f1_macro: float | None = None


class LastingResult(Struct):
    flagged: Tally = field(default_factory=Tally)
    prompt: Tally = field(default_factory=Tally)
    """Runs with an incident open within a second."""
    passed_afterwards: Tally = field(default_factory=Tally)


class ClipResult(Struct):
    clip: str
    frames: int
    incidents: int
    mean_mse: float | None


class Evaluation(Struct):
    injections: list[InjectionResult]
    untouched: list[ClipResult] = field(default_factory=list)
    lasting: dict[str, LastingResult] = field(default_factory=lambda: {kind: LastingResult() for kind in LASTING})
    harmless: dict[str, Tally] = field(default_factory=lambda: {change: Tally() for change in CHANGES})
    """Runs without an incident."""
    response_ms: dict[str, float] = field(default_factory=dict)


def evaluate(
    watch: Watcher, clips: Sequence[Footage], reaches: Sequence[int], injections: int, lasting: int
) -> Evaluation:
    if all(len(clip) <= clip.clean_frames for clip in clips):
        raise InputError(f"nothing to score: a clip needs more than {feeds.CLEAN_FRAMES} frames")
    plans = {how_past: _plan(clips, how_past, injections) for how_past in reaches}
    result = Evaluation([InjectionResult(how_past, len(plans[how_past])) for how_past in reaches])
    responses = []
    for index, clip in enumerate(clips):
        log.info("%s: %d frames", clip.name, len(clip))
        seen = list(watch(feeds.untouched(clip)))
        errors = [frame.mse for frame in seen if frame.mse is not None]
        result.untouched.append(
            ClipResult(clip.name, len(clip), _incidents(seen, clip), float(np.mean(errors)) if errors else None)
        )
        responses += [1000 * frame.response_seconds for frame in seen if frame.mse is not None]
        for table in result.injections if len(clip) > clip.clean_frames else ():
            for seed, plan in enumerate(plans[table.how_past]):
                for frame in watch(
                    feeds.injected(clip, plan[index], table.how_past, np.random.default_rng([seed, index]))
                ):
                    if frame.truth:
                        table.classes[frame.truth].add(frame.flagged == (frame.truth != NORMAL))
        _run_lasting(watch, clip, lasting, result, np.random.default_rng(index))
        clip.release()
    for table in result.injections:
        table.f1_macro = f1_macro(table.classes)
    if responses:
        result.response_ms = {name: float(getattr(np, name)(responses)) for name in ("max", "min", "mean", "std")}
    return result


def f1_macro(classes: dict[str, Tally]) -> float | None:
    """As in the paper: a flagged frame counts as its true class, and a false alarm is charged to "past"."""
    if not all(tally.total for tally in classes.values()):
        return None
    errors = {name: tally.total - tally.hits for name, tally in classes.items()}
    wrongly_named = {NORMAL: sum(errors[name] for name in INJECTED), "past": errors[NORMAL]}
    scores = [
        2 * tally.hits / (tally.hits + tally.total + wrongly_named.get(name, 0)) for name, tally in classes.items()
    ]
    return float(np.mean(scores))


def _plan(clips: Sequence[Footage], how_past: int, injections: int) -> list[list[dict[int, str]]]:
    """By seed and clip, until each class that these clips allow has enough injections."""
    possible = INJECTED if any(clip.replayable(how_past) for clip in clips) else INJECTED[:-1]
    plans, counts = [], Counter()
    while min(counts[kind] for kind in possible) < injections and len(plans) < MAX_SEEDS:
        rng = np.random.default_rng([how_past, len(plans)])
        plans.append([feeds.plan_injections(clip, how_past, rng) for clip in clips])
        counts.update(kind for plan in plans[-1] for kind in plan.values())
    return plans


def _run_lasting(watch: Watcher, clip: Footage, runs: int, result: Evaluation, rng: np.random.Generator) -> None:
    starts = feeds.fault_starts(clip)
    for kind, tallies in result.lasting.items():
        for start in rng.permutation(starts)[:runs].tolist():
            seen = list(watch(feeds.with_fault(clip, kind, start, int(rng.integers(2**32)))))
            during = [frame for frame in seen if frame.truth == kind]
            tallies.prompt.add(
                any(frame.flagged for frame in during if frame.seconds - during[0].seconds < PROMPT_SECONDS)
            )
            for frame in seen:
                if frame.truth == kind:
                    tallies.flagged.add(frame.flagged)
                elif frame.truth:
                    tallies.passed_afterwards.add(not frame.flagged)
    anywhere = range(feeds.CLEAN_FRAMES, len(clip) - round(feeds.FAULT_SECONDS * clip.fps))
    for change, tally in result.harmless.items():
        for start in rng.permutation(anywhere)[:runs].tolist():
            tally.add(not any(frame.flagged for frame in watch(with_change(clip, change, start)) if frame.truth))


def _incidents(seen: Iterable[Seen], clip: Footage) -> int:
    incidents, moment = Incidents(), Moment("camera", clip.name, "", 0, 0)
    for frame in seen:
        incidents.observe(
            "fault" if frame.flagged else None, moment, open_after=1, resolve_after=calm_frames(1 / clip.fps)
        )
    return incidents.count
