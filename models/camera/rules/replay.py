"""A frame that has come before."""

import cv2
import numpy as np

from ..look import CELLS, halve
from ..similarity import correlation
from .case import KNOWN_VIEW, SAME_FRAME, Case

LOOKALIKES = 4
"""A view with more near copies than this in the history is one where the camera dwelt."""
STILL_REPLAY_SECONDS = 5
_TELLING_CELLS = 8


def is_replay(case: Case) -> bool:
    nearest, margin, fault = case.nearest, case.limits.replay, case.state.fault
    continuing = _continues_replay(case)
    apart = _is_far_from_latest(case)
    if not (continuing or apart):
        return False
    lookalike = float(np.partition(case.distances, LOOKALIKES)[LOOKALIKES])
    if nearest > SAME_FRAME:
        return _is_loose_match(case, rival=min(lookalike, case.latest))
    # A view that the camera has often had can come back by itself; a passing one cannot.
    passing = lookalike > margin * nearest + 0.1
    if passing and case.moving:
        return True
    if fault and continuing:
        return (apart or lookalike > KNOWN_VIEW / 2) if passing else (apart and not is_replay_timed_out(case))
    # Like things take the same path before a fixed camera, but not so exactly.
    if case.latest < (4 if case.jumped else 8) * margin * nearest or _is_blinking(case):
        return False
    if passing:
        return True
    # Something that leaves the view changes no more of it than it did while there.
    widened = case.scores.motion > case.limits.surprise * case.lately.at(0.75).motion
    return (case.jumped or (widened and case.scores.mse > case.usual.mse)) and not _is_relit(case)


def is_replay_timed_out(case: Case) -> bool:
    """Return True if the frame continues a replay that has been flagged for STILL_REPLAY_SECONDS."""
    fault = case.state.fault
    if fault is None or fault.frames < case.state.clock.frames_in(STILL_REPLAY_SECONDS):
        return False
    return _continues_replay(case) and _is_far_from_latest(case)


def _continues_replay(case: Case) -> bool:
    fault = case.state.fault
    return fault is not None and fault.kind == "replay" and case.nearest < 2 * fault.match_distance + 0.05


def _is_far_from_latest(case: Case) -> bool:
    return case.latest > max(0.8, case.limits.replay * case.nearest)


def _is_loose_match(case: Case, rival: float) -> bool:
    """The original was retouched, or never arrived while its neighbours did."""
    if case.moving and rival > 3 * case.limits.replay * case.nearest:
        return True
    age = len(case.distances) - int(case.distances.argmin())
    # Whatever leaves a fixed view was as surprising when it came.
    unheard_of = case.moving or case.scores.mse > case.margin * case.long.at(1).mse
    return bool(
        age > 3 and case.surprised and unheard_of and not _is_relit(case) and 0.8 < np.median(case.gains) < 1.25
    )


def _is_blinking(case: Case) -> bool:
    """A lamp changes little of the view, and passes through nothing in between."""
    changed = (halve(cv2.absdiff(case.look.fingerprint, case.state.last_fingerprint)) > KNOWN_VIEW).mean()
    return changed < 0.07 and not SAME_FRAME < np.partition(case.distances, 1)[1] < 0.9 * case.latest


def _is_relit(case: Case) -> bool:
    """Much of the picture is brighter or darker, yet shows the same things: a light switch, or infrared."""
    if (np.abs(np.log(case.gains)) > 0.15).mean() < 0.4:
        return False
    now, before = (
        square.astype(np.float32).reshape(CELLS, -1, CELLS, len(square) // CELLS).swapaxes(1, 2).reshape(CELLS**2, -1)
        for square in (case.look.square, case.state.last_square)
    )
    telling = (now - before).std(1).argsort(kind="stable")[-_TELLING_CELLS:]
    return bool(np.median([abs(correlation(now[cell], before[cell])) for cell in telling]) > 0.6)
