"""The camera monitor: predict each frame, judge the one received, and learn only from good ones."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from itertools import count

import numpy as np

from ..errors import InputError
from ..images import is_damaged_jpeg
from ..incidents import REOPEN_SECONDS, SIGNAL_LOSS, Alert, Moment, PendingResolution
from ..monitor import Frame, Outcome
from ..overlap import ahead
from ..sources import Shot, in_batches
from .blank import blank_kind
from .calibration import SHARPNESS, WARM_UP_FRAMES, Scores, with_row
from .clock import Clock
from .look import Look, look_at
from .predictor import Predictor
from .rules import Case, hidden_cells, is_replay_timed_out, is_still, judge
from .scoring import score_frame
from .state import CameraState, Fault
from .verdict import Original, Verdict

NEW_SCENE_SECONDS = {"moving": 2, "fixed": 300}
"""How long another scene stays flagged before it is learned."""
FIRST_INTERVAL_SECONDS = 120
TIMEOUT_INTERVALS = 3
"""A slow camera's `signal_loss` timeout, in frame intervals."""
MAX_FRAME_TIMEOUT_SECONDS = 3 * 3600
"""Timestamps cannot raise the timeout above this, which suits an hourly webcam. `signal_loss_seconds` can."""
NO_NOISE = 0.02
REFERENCE_KINDS = ("scene_change", "blurred", "dazzled", "covered", "replay", "frozen")
"""Kinds that can be invisible without a comparison with the camera's earlier frames."""


class CameraMonitor:
    def __init__(
        self,
        predictor: Predictor | None = None,
        sensitivity: float | Callable[[str], float] = 0.5,
        signal_loss_seconds: float = 10,
    ) -> None:
        """`sensitivity` runs from 0 to 1, and may be a function of the camera id."""
        self._predictor = predictor or Predictor()
        self._sensitivity = sensitivity if callable(sensitivity) else lambda _: sensitivity
        self._limits_at = lru_cache(64)(self._predictor.thresholds.at_sensitivity)
        self._signal_loss_seconds = signal_loss_seconds

    def process(self, frames: Sequence[Frame], states: Sequence[CameraState]) -> list[Outcome]:
        outcomes, pictures = {}, (frame.picture for frame in frames)
        # One step at a time for the whole batch keeps that step's code in the processor's cache.
        looks = [look for _, look in ahead(look_at, pictures, self._predictor.threads if len(frames) > 1 else 1)]
        for indices in _rounds(states):
            known = [index for index in indices if states[index].can_predict(self._predictor.fit)]
            predictions = self._predictor.predict([states[index].context for index in known]) if known else []
            expected = dict(zip(known, predictions, strict=True))
            for index in indices:
                outcomes[index] = self._watch(frames[index], looks[index], states[index], expected.get(index))
        return [outcomes[index] for index in range(len(frames))]

    def scan(self, shots: Iterable[Shot], camera: str = "camera") -> Iterator[tuple[Shot, Outcome]]:
        """Watch one recording from its start."""
        state, numbers = CameraState(), count()
        for batch in in_batches(shots):
            frames = [Frame(camera, shot.picture, next(numbers), shot.seconds) for shot in batch]
            yield from zip(batch, self.process(frames, [state] * len(frames)), strict=True)

    def get_frame_timeout(self, state: CameraState) -> float:
        """Return the seconds without a frame after which the camera counts as silent, whatever its fault."""
        interval = state.clock.get_arrival_interval()
        timeout = FIRST_INTERVAL_SECONDS if interval is None else TIMEOUT_INTERVALS * interval
        return max(self._signal_loss_seconds, min(timeout, MAX_FRAME_TIMEOUT_SECONDS))

    def patience(self, state: CameraState) -> float | None:
        if state.clock.seq < 0 or (state.fault and state.fault.kind == SIGNAL_LOSS):
            return None
        return self.get_frame_timeout(state)

    def on_silence(self, source: str, state: CameraState) -> list[Outcome]:
        """Raise `signal_loss`. `state` may be that of a camera that has never sent a frame."""
        clock = state.clock
        timeout = self.get_frame_timeout(state)
        if clock.seq < 0:
            moment = Moment("camera", source, "", None, time.time())
            summary = "no frame has been received"
        else:
            moment = Moment("camera", source, clock.session, clock.seq, clock.captured_at + timeout)
            summary = f"no frame for {timeout:.0f} s"
        state.fault = Fault(SIGNAL_LOSS)
        alerts = _alerts(state, SIGNAL_LOSS, moment)
        for alert in alerts:
            alert.summary = summary
            _use_receive_time(alert, clock, timeout)
        return [Outcome(alerts=alerts)]

    def _watch(self, frame: Frame, look: Look | InputError, state: CameraState, expected: np.ndarray | None) -> Outcome:
        state.skipped += state.clock.advance(frame)
        moment = Moment("camera", frame.source, frame.session, frame.seq, frame.captured_at)
        if isinstance(look, InputError):
            state.skipped += 1
            if state.fault and state.fault.kind == SIGNAL_LOSS:
                state.fault = None
            alerts = _alerts(state, "corrupt", moment)
            for alert in alerts:
                alert.summary = str(look)
            return Outcome(alerts=alerts, error=str(look))
        verdict = self._decide(frame, state, look, expected)
        alerts = _alerts(state, verdict.kind, moment)
        # The fault is cleared on a flagged frame only when a new scene is learnt. That frame may open the incident.
        if verdict.anomalous and state.fault is None:
            state.incidents.set_pending_resolution(PendingResolution("adopted"))
        for alert in alerts:
            alert.evidence = verdict.evidence(expected, frame.picture)
            if alert.state != "resolved":
                alert.summary = verdict.summary()
            elif alert.kind == SIGNAL_LOSS:
                _use_receive_time(alert, state.clock)
        return Outcome(verdict, alerts)

    def _decide(self, frame: Frame, state: CameraState, look: Look, expected: np.ndarray | None) -> Verdict:
        view = self._predictor.view(look.square, look.source_wh)
        distances = state.history.distances(look.fingerprint)
        scores = None if expected is None else score_frame(look, view, expected, distances, state)
        kind, case = blank_kind(look, () if expected is None else (expected, state.last_square)), None
        is_resized = not kind and look.source_wh != state.source_wh
        if is_resized:
            # Another resolution shows other detail.
            state.scores[:, SHARPNESS], state.source_wh = look.sharpness, look.source_wh
        ready = min(len(state.scores), len(distances)) >= WARM_UP_FRAMES
        if scores and ready and not kind:
            limits = self._limits_at(self._sensitivity(frame.source))
            case = Case(look, scores, distances, state, limits)
            kind = judge(case)
        still = case is not None and is_still(case)
        state.note_stillness(still)
        sees_freezes = state.shows_noise or (case is not None and case.moving) or kind is not None
        verdict = Verdict(
            camera=frame.source,
            seq=frame.seq,
            anomalous=kind is not None,
            kind=kind,
            mse=round(scores.mse, 2) if scores else None,
            ssim=round(scores.ssim, 4) if scores else None,
            status="warming_up" if not ready else "watching" if sees_freezes else "cannot_see_freezes",
            replay_of=_original(state, int(distances.argmin())) if kind == "replay" else None,
            model=self._predictor.name,
        )
        if (
            state.fault
            and not kind
            and _is_fault_adopted(state.fault, case, has_reference=ready, is_resized=is_resized)
        ):
            state.incidents.set_pending_resolution(PendingResolution("adopted"))
        if kind:
            _flag(state, kind, look, case)
        elif still:
            state.fault = None
        else:
            self._learn(frame, state, look, view, scores)
        return verdict

    def _learn(self, frame: Frame, state: CameraState, look: Look, view: np.ndarray, scores: Scores | None) -> None:
        # Another predictor makes other errors. Waiting for a good frame keeps a fault from being learnt as normal.
        if state.model not in ("", self._predictor.name):
            state.scores = state.scores[:0]
        warming_up, state.model = len(state.scores) < WARM_UP_FRAMES, self._predictor.name
        # After a break, the error measures the break and not the camera.
        if scores and (not state.skipped or warming_up):
            state.scores = with_row(state.scores, scores)
            state.note_noise(present=scores.motion > NO_NOISE)
        if warming_up:
            state.sloppy_jpeg = is_damaged_jpeg(look.picture)
        share = np.float32(min(1, (1 + state.skipped) / state.clock.frames_in(1, at_least=3)) if scores else 1)
        state.usual_cells = state.usual_cells + share * (np.array([look.level, look.texture]) - state.usual_cells)
        state.context = [*state.context, view][-self._predictor.context :] if scores and not state.skipped else [view]
        state.history.add(look.fingerprint, state.clock.seconds, frame.captured_at, frame.seq)
        state.fit, state.last_square = self._predictor.fit, look.square
        state.fault, state.skipped, state.resumed = None, 0, state.skipped > 0


def calm_frames(interval: float) -> int:
    """Good frames in a row that resolve an incident: a second's worth, from 3 to 25."""
    return min(max(round(1 / interval), 3), 25)


def _rounds(states: Sequence[CameraState]) -> list[list[int]]:
    """Split a batch so that each round has one frame per camera: a prediction needs the verdict before it."""
    rounds: list[list[int]] = []
    turns: dict[int, int] = {}
    for index, state in enumerate(states):
        turn = turns[id(state)] = turns.get(id(state), -1) + 1
        if turn == len(rounds):
            rounds.append([])
        rounds[turn].append(index)
    return rounds


def _flag(state: CameraState, kind: str, look: Look, case: Case | None) -> None:
    fault = state.fault if state.fault and state.fault.kind == kind else Fault(kind)
    fault.frames, fault.level = fault.frames + 1, look.level
    state.fault, state.skipped = fault, state.skipped + 1
    if case and kind == "covered" and not fault.hidden.any():
        fault.hidden = hidden_cells(case)
    if case and kind == "replay":
        fault.match_distance = fault.match_distance or case.nearest
    if case and kind == "scene_change":
        hold = NEW_SCENE_SECONDS["moving" if case.long.is_moving(state.clock.interval) else "fixed"]
        if fault.frames >= state.clock.frames_in(hold):
            state.reset_reference()


def _is_fault_adopted(fault: Fault, case: Case | None, *, has_reference: bool, is_resized: bool) -> bool:
    """Return True if an unflagged frame ends `fault` because the reference changes, not because the image did."""
    if case is None:
        # A predictor with another input format learns one frame without comparing it.
        return has_reference and fault.kind in REFERENCE_KINDS
    return (is_resized and fault.kind == "blurred") or is_replay_timed_out(case)


def _use_receive_time(alert: Alert, clock: Clock, offset_seconds: float = 0) -> None:
    """Date `alert` from the last frame's receive time, which is right even if the camera's clock is false."""
    if clock.received_at is not None:
        alert.time = datetime.fromtimestamp(clock.received_at + offset_seconds, UTC)


def _original(state: CameraState, index: int) -> Original:
    entry = state.history.entry(index)
    seconds_ago = round(float(state.clock.seconds - entry["clock"]), 2)
    return Original(int(entry["seq"]), datetime.fromtimestamp(entry["captured_at"], UTC), seconds_ago)


def _alerts(state: CameraState, kind: str | None, moment: Moment) -> list[Alert]:
    alert = state.incidents.observe(
        kind,
        moment,
        open_after=1,
        resolve_after=calm_frames(state.clock.interval),
        stream_seconds=state.clock.incident_seconds,
        reopen_seconds=REOPEN_SECONDS,
        skip_backoff=kind == SIGNAL_LOSS,
    )
    return [alert] if alert else []
