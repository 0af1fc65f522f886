"""A picture that has stopped changing."""

from ..calibration import MOVING, MOVING_PEAK
from .case import SAME_FRAME, Case

FREEZE_SECONDS = {"moving": 0.2, "fixed": 1}


def is_frozen(case: Case) -> bool:
    needed = case.state.clock.frames_in(FREEZE_SECONDS["moving" if case.moving else "fixed"])
    return case.state.still_frames + 1 >= needed and is_still(case)


def is_still(case: Case) -> bool:
    """The frame has not changed, on a camera whose frames always do."""
    scores, usual, last, margin = case.scores, case.usual, case.lately.frame(-1), case.limits.stillness
    # Noise is small and spread evenly; any real change stands out somewhere.
    if scores.peak > min(3 * SAME_FRAME, max(0.7 * SAME_FRAME, 3.5 * scores.motion, last.peak / 60)):
        return False
    if not case.moving:
        return case.state.shows_noise and scores.peak * 2 * margin < case.long.at(0).peak
    # A vehicle slows down before it stands; a freeze cuts in at full speed.
    before = case.lately.frame(-2)
    slowing = last.motion < max(0.55 * before.motion, 0.2 * usual.motion) and last.peak < 0.7 * max(
        before.peak, usual.peak
    )
    at_speed = not slowing and last.motion > MOVING and last.peak > MOVING_PEAK
    return at_speed and scores.motion * margin < usual.motion and scores.peak * 2 * margin < last.peak
