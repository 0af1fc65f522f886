"""Faults between camera and broker: lost data, interference, another feed."""

import numpy as np

from ...images import is_damaged_jpeg
from ..blank import is_grainy
from .case import Case

_BOTTOM_ROWS = 14


def is_corrupt(case: Case) -> bool:
    ongoing = case.ongoing == "corrupt"
    if not (ongoing or case.scores.mse > 1.2 * case.usual.mse + 4):
        return False
    if (ongoing or case.jumped) and not case.state.sloppy_jpeg and is_damaged_jpeg(case.look.picture):
        return True
    # Video decoders fill what they lost with mid grey, or smear the last good row downwards.
    bottom = case.look.square[-_BOTTOM_ROWS:]
    if np.ptp(bottom, axis=0).mean() > 2:
        return False
    grey, streaked = abs(bottom.mean() - 128) < 3, np.abs(np.diff(bottom.mean(0))).mean() > 1
    return bool((grey or streaked) and np.ptp(case.state.last_square[-_BOTTOM_ROWS:], axis=0).mean() > 6)


def is_noisy(case: Case) -> bool:
    margin = case.limits.grain ** (0.6 if case.ongoing == "noise" else 1)
    return case.scores.sharpness > margin * case.lately.at(1).sharpness and is_grainy(case.look.picture)


def is_another_scene(case: Case) -> bool:
    scores, ongoing = case.scores, case.ongoing == "scene_change"
    if not ongoing and not (scores.mse > 100 and case.surprised):
        return False
    # Edges stay in place through a tunnel or the switch to infrared.
    if scores.likeness * case.limits.scene > case.long.at(0.25).likeness:
        return False
    # Unnoticed missing frames make a moving camera jump too, but not far, and not to another kind of picture.
    lowest, highest = case.long.at(0), case.long.at(1)
    as_sharp = lowest.sharpness / 1.1 < scores.sharpness < highest.sharpness * 1.1
    as_plain = lowest.flat - 0.12 < scores.flat < highest.flat + 0.12
    cut = ongoing or scores.mse > 2 * case.margin * case.long.at(0.95).mse
    return case.nearest > (0.6 if cut and not (as_sharp and as_plain) else 1.1) * highest.wander
