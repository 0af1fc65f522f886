"""Drift's second stage: a rolling window per camera and group, and one score per dataset batch."""

import logging
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

from msgspec import field, structs

from ..incidents import REOPEN_SECONDS, Alert, Incidents, Moment, PendingResolution
from ..monitor import Outcome, State
from .baseline import FALSE_ALARM_RATE, Baseline
from .batch_scoring import UNUSUAL_IMAGES, BatchScore, compare_with_baseline, start_scoring
from .batches import OpenBatch
from .comparison import Comparison
from .embedding import Embedding, Scope
from .evidence import Unusual, unusual_images
from .extractors import NETWORKS, Recipe
from .group_clock import GroupClock
from .learning import WARM_UP_WINDOWS, Learned
from .observations import FeatureSet, Observation
from .reading import MAX_SAMPLES
from .rolling import QUARTERS

WINDOW = 32
SCORES_PER_WINDOW = QUARTERS
BATCH_TIMEOUT_SECONDS = 600
MAX_IDLE_TIMEOUTS = 10
"""A batch that gets no image for this many timeouts is scored, even if the timestamps suggest a backlog."""
REOPEN_WINDOWS = 4
"""A slowly sampled source's incident can be reopened for this many windows, if that exceeds REOPEN_SECONDS."""
SCORING_POLL_SECONDS = 0.5
MAX_OPEN_BATCHES = 64
REMEMBERED_BATCHES = 1000

_BASELINE_REPLACED = PendingResolution(
    "adopted", "ended after the baseline or extractor was replaced", provisional=True
)

log = logging.getLogger(__name__)


class DriftResult(Comparison, kw_only=True):
    source: str
    scope: Scope = "camera"
    seq: int | None = None
    """A window's last frame."""
    batch: str | None = None
    unreadable: int = 0
    missing: int = 0
    missing_indices: list[tuple[int, int]] = []


class DriftState(State, kw_only=True):
    incidents: Incidents = field(default_factory=Incidents)
    samples: int = 0
    batches: dict[str, OpenBatch] = {}
    closed: list[str] = []
    """The batches that take no more images and wait for their scores, in order."""
    finished: list[str] = []
    recipe: Recipe = NETWORKS["inception"].recipe
    dimensions: int = NETWORKS["inception"].dimensions
    detector: str | None = None
    embedded_at: float = 0
    learned: Learned = field(default_factory=Learned)
    latest: Comparison | None = None
    group_clock: GroupClock | None = None

    @cached_property
    def scoring_jobs(self) -> dict[str, Future[BatchScore]]:
        """Not stored: after a restart, a closed batch is scored again from its parts."""
        return {}

    def relearn(self) -> None:
        self.incidents.set_pending_resolution(PendingResolution("accepted", provisional=True))
        self.reset_reference()

    def reset_reference(self) -> None:
        """Discard the window and the learnt baseline."""
        self.parts = {}
        self.learned = Learned(count=self.learned.count)
        self.latest = None

    def incident_slots(self) -> list[Incidents]:
        return [self.incidents]


class Watch(NamedTuple):
    """How one camera, group or dataset is judged. Without a baseline, cameras and groups learn one."""

    baseline: Baseline | None
    window: int = WINDOW


class DriftMonitor:
    def __init__(
        self,
        watch: Callable[[Scope, str], Watch],
        false_alarm_rate: float = FALSE_ALARM_RATE,
        batch_timeout_seconds: float = BATCH_TIMEOUT_SECONDS,
        every_seconds: float = 1,
    ) -> None:
        # Time is counted in samples, which no false date can change.
        self._every_seconds = every_seconds
        self._watch, self._false_alarm_rate, self._timeout = watch, false_alarm_rate, batch_timeout_seconds

    def process(self, embeddings: Sequence[Embedding], states: Sequence[DriftState]) -> list[Outcome]:
        outcomes = []
        for embedding, state in zip(embeddings, states, strict=True):
            _adopt_recipe(embedding, state)
            outcome = self._collect(embedding, state) if embedding.batch_size else self._roll(embedding, state)
            if late := self._overdue_batch(embedding, state):
                state.closed.append(late)
            if not (outcome.result or outcome.error):
                outcome = self._finish_next_batch(embedding.source, state) or outcome
            outcomes.append(outcome)
        return outcomes

    def patience(self, state: DriftState) -> float | None:
        if state.closed:
            return SCORING_POLL_SECONDS
        return self._timeout if state.batches else None

    def on_silence(self, source: str, state: DriftState) -> list[Outcome]:
        """Return the scores that are ready. If none is pending, the incomplete batches have timed out."""
        state.closed = state.closed or list(state.batches)
        return list(iter(lambda: self._finish_next_batch(source, state), None))

    def _roll(self, embedding: Embedding, state: DriftState) -> Outcome:
        baseline, size = self._watch(embedding.scope, embedding.subject)
        stream_seconds = _advance_sample_count(embedding, state) * self._every_seconds
        state.parts[str(state.samples)] = embedding.features
        state.parts.pop(str(state.samples - size), None)
        learning = not (baseline or state.learned.normal)
        if state.samples % (size if learning else size // SCORES_PER_WINDOW):
            return Outcome()
        names = [name for name in state.parts if name.isdecimal()]
        # The setting may have been larger once.
        for name in names[:-size]:
            del state.parts[name]
        if len(names) < size:
            return Outcome()
        window = _gather((state.parts[name] for name in names[-size:]), state, contiguous=True)
        is_adopted = False
        if learning:
            state.learned.warm_up(state.parts, window, self._false_alarm_rate)
            note = f"no baseline: learning its own, window {len(state.learned.known)} of {WARM_UP_WINDOWS}"
            comparison = Comparison(images=size, note=note)
        elif baseline:
            comparison = compare_with_baseline(baseline, window)
        else:
            comparison = state.learned.compare(state.parts, window, stream_seconds)
            if comparison.drifted and state.learned.is_adoption_due(stream_seconds):
                state.learned.accept()
                is_adopted = True
        result = DriftResult(
            source=embedding.subject, scope=embedding.scope, seq=embedding.seq, **structs.asdict(comparison)
        )
        session = f"{embedding.source}/{embedding.session}" if embedding.group else embedding.session
        moment = Moment("drift", embedding.subject, session, embedding.seq, embedding.captured_at)
        # Windows overlap, so one odd stretch is seen several times: wait for agreement.
        observe = partial(
            state.incidents.observe,
            moment=moment,
            open_after=2,
            resolve_after=SCORES_PER_WINDOW,
            stream_seconds=stream_seconds,
            reopen_seconds=max(REOPEN_SECONDS, REOPEN_WINDOWS * size * self._every_seconds),
        )

        def find_outliers() -> list[Unusual]:
            reference_sets = baseline.looks.values() if baseline else state.learned.looks(state.parts, window)
            return unusual_images(window, reference_sets, UNUSUAL_IMAGES)

        outcome = _alert(result, state, baseline, observe, find_outliers)
        if is_adopted:
            state.incidents.set_pending_resolution(PendingResolution("adopted"))
        if any(alert.state == "resolved" for alert in outcome.alerts):
            state.learned.accept()
        elif not (result.drifted or state.incidents.open_id):
            state.learned.dismiss(state.parts)
        return outcome

    def _collect(self, embedding: Embedding, state: DriftState) -> Outcome:
        name, index, size = embedding.session, embedding.seq, embedding.batch_size
        assert size is not None
        if name in state.finished or name in state.closed:
            return Outcome()
        if name not in state.batches and len(state.batches) >= MAX_OPEN_BATCHES:
            return Outcome(error=f"dataset {embedding.source!r} already has {MAX_OPEN_BATCHES} incomplete batches")
        sent_at = _get_send_time(embedding)
        batch = state.batches.setdefault(name, OpenBatch(size, bytearray(size // 8 + 1), sent_at))
        if size != batch.size:
            return Outcome(error=f"image {index} of batch {name!r} gives count {size}; others gave {batch.size}")
        if not batch.admit(index):
            return Outcome()
        batch.last_at = max(batch.last_at, sent_at)
        if not embedding.features:
            batch.unreadable += 1
        elif index * MAX_SAMPLES % size < MAX_SAMPLES:  # Spreads MAX_SAMPLES evenly over a larger batch.
            state.parts[f"{index:07}/{name}"] = embedding.features
        if batch.count == size:
            state.closed.append(name)
        return Outcome()

    def _overdue_batch(self, embedding: Embedding, state: DriftState) -> str | None:
        """A dataset that keeps sending is never silent, so its later batches time an earlier one out."""
        # A long pause may be the workers' own, after which any partition can come first.
        pause = min(max(embedding.made_at - state.embedded_at, 0), self._timeout / 10)
        state.embedded_at = max(state.embedded_at, embedding.made_at)
        sent_at = _get_send_time(embedding)
        for name, batch in state.batches.items():
            is_own_image = name == embedding.session
            batch.idle_seconds = 0 if is_own_image else batch.idle_seconds + pause
            batch.passed_over = 0 if is_own_image or sent_at < batch.last_at else batch.passed_over + pause
        timed_out = (name for name, batch in state.batches.items() if self._is_timed_out(batch))
        return next((name for name in timed_out if name not in state.closed), None)

    def _is_timed_out(self, batch: OpenBatch) -> bool:
        return batch.passed_over > self._timeout or batch.idle_seconds > MAX_IDLE_TIMEOUTS * self._timeout

    def _finish_next_batch(self, source: str, state: DriftState) -> Outcome | None:
        """Return the outcome of the oldest closed batch, or None if there is none or its score is not ready."""
        if not state.closed:
            return None
        name = state.closed[0]
        if name not in state.scoring_jobs:
            state.scoring_jobs[name] = start_scoring(
                _gather_batch(name, state), self._watch("dataset", source).baseline
            )
        if not state.scoring_jobs[name].done():
            return None
        score = state.scoring_jobs.pop(name).result()
        batch = state.batches.pop(name)
        state.closed.remove(name)
        state.finished = [*state.finished, name][-REMEMBERED_BATCHES:]
        for part in _list_batch_parts(name, state):
            del state.parts[part]
        result = DriftResult(
            source=source,
            scope="dataset",
            batch=name,
            unreadable=batch.unreadable,
            missing=batch.size - batch.count,
            missing_indices=batch.gaps(),
            **structs.asdict(score.comparison),
        )
        moment = Moment("drift", source, name, None, batch.last_at)
        observe = partial(state.incidents.observe, moment=moment, open_after=1, resolve_after=1)
        return _alert(result, state, score.baseline, observe, lambda: score.outliers)


def _advance_sample_count(embedding: Embedding, state: DriftState) -> int:
    """Count `embedding`, and return the source's stream time in sampling periods."""
    if embedding.group:
        # State from before there was a group clock has its timers relative to `samples`.
        state.group_clock = state.group_clock or GroupClock(state.samples)
        state.group_clock.advance(embedding.source)
    state.samples += 1
    return state.group_clock.sample_count if state.group_clock else state.samples


def _get_send_time(embedding: Embedding) -> float:
    """A dataset image cannot have been sent after it was embedded, whatever its sender's clock says."""
    return min(embedding.captured_at, embedding.made_at)


def _adopt_recipe(embedding: Embedding, state: DriftState) -> None:
    """Features of two extractors cannot share a window."""
    state.detector = embedding.detector
    if (state.recipe, state.dimensions) == (embedding.recipe, embedding.dimensions):
        return
    if state.parts:
        log.warning("%s: starting anew with %s, after %s", embedding.subject, embedding.recipe, state.recipe)
    for part in state.parts:
        if batch := state.batches.get(part.partition("/")[2]):
            batch.unreadable += 1
    state.recipe, state.dimensions = embedding.recipe, embedding.dimensions
    state.incidents.set_pending_resolution(_BASELINE_REPLACED)
    state.reset_reference()


def _gather(rows: Iterable[bytes], state: DriftState, *, contiguous: bool) -> FeatureSet:
    observations = (Observation.unpack(row, state.dimensions) for row in rows)
    return replace(FeatureSet.gather(observations, state.recipe, contiguous), detector=state.detector)


def _list_batch_parts(name: str, state: DriftState) -> list[str]:
    return sorted(part for part in state.parts if part.partition("/")[2] == name)


def _gather_batch(name: str, state: DriftState) -> FeatureSet:
    batch = state.batches[name]
    parts = _list_batch_parts(name, state)
    sampled_fraction = min(1, MAX_SAMPLES / batch.size)
    return replace(
        _gather((state.parts[part] for part in parts), state, contiguous=False),
        names=[f"index {int(part.partition('/')[0])}" for part in parts],
        unreadable_count=round(sampled_fraction * batch.unreadable),
    )


def _alert(
    result: DriftResult,
    state: DriftState,
    baseline: Baseline | None,
    observe: Callable[[str | None], Alert | None],
    find_outliers: Callable[[], list[Unusual]],
) -> Outcome:
    result.model = baseline.name if baseline else f"learned with {state.recipe.extractor}"
    if result.drifted is None:
        return Outcome(result)
    if state.latest and state.latest.model != result.model:
        state.incidents.set_pending_resolution(_BASELINE_REPLACED)
    state.latest = result
    alert = observe("drift" if result.drifted else None)
    if alert is None:
        return Outcome(result)
    alert.summary = f"{alert.summary}; {result}" if alert.reason else str(result)
    alert.evidence = structs.asdict(result)
    if result.drifted:
        alert.evidence["unusual"] = find_outliers()
    return Outcome(result, [alert])
