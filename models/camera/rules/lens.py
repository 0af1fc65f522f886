"""Things in front of the lens: glare, a cover, lost focus."""

import cv2
import numpy as np

from ..blank import FLAT
from ..look import BURNT_OUT, largest_patch
from ..similarity import correlation
from .case import KNOWN_VIEW, Case

HALO = 160
"""The grey level that surrounds real glare."""
VEIL_LEVELS = 750
"""Turns the glare threshold into a rise of the black level."""


def is_dazzled(case: Case) -> bool:
    look, scores, ongoing = case.look, case.scores, case.ongoing == "dazzled"
    excess = scores.glare - min(case.usual.glare, case.lately.frame(-1).glare)
    limit = case.limits.glare * (0.5 if ongoing else 1)
    # Stray light lifts the blacks without adding contrast, as more light on the scene would.
    highest = case.lately.at(1)
    lifted = scores.black_level - highest.black_level > limit * VEIL_LEVELS
    if lifted and scores.contrast < (1.5 if ongoing else 1.15) * highest.contrast:
        return True
    if excess < limit or excess > 4.5 * limit:
        return excess > limit
    # A turn can bring a burnt-out sky into view, but that ends at roofs and trees, where glare fades out.
    burnt = look.square >= BURNT_OUT
    rim = cv2.dilate(largest_patch(burnt).astype(np.uint8), np.ones((5, 5), np.uint8)).astype(bool) & ~burnt
    if case.moving and excess < 3 * limit and rim.any() and np.quantile(look.square[rim], 0.25) < HALO:
        return False
    gains = case.gains[look.level < BURNT_OUT - 10]
    if ongoing or not len(gains):
        return True
    # More light on the whole scene burns out only what was bright already.
    was_dark = cv2.dilate(case.state.last_square, np.ones((3, 3), np.uint8)) * np.quantile(gains, 0.3) < 190
    return bool((was_dark & burnt).mean() > limit / 3)


def is_covered(case: Case) -> bool:
    look, fault = case.look, case.state.fault
    # Something that leaves may bare a plain surface, but one that the camera has seen.
    if case.nearest < KNOWN_VIEW or (not case.moving and 2 * case.nearest < case.latest):
        return False
    if fault and fault.kind == "covered" and fault.hidden.any():
        unchanged = (look.texture < 1.3 * FLAT) & (np.abs(look.level - fault.level) < 12)
        if unchanged[fault.hidden].mean() > 0.85:
            return True
    return case.scores.flat >= case.limits.cover and _cover_appeared(case)


def hidden_cells(case: Case) -> np.ndarray:
    """Cells of the largest featureless patch that had texture, or another brightness."""
    light = _light(case)
    had_texture = case.state.usual_cells[1] * min(light, 1) > 2 * FLAT
    return largest_patch(case.look.texture < FLAT) & (had_texture | (_shift(case, light) > 20))


def is_blurred(case: Case) -> bool:
    margin = case.limits.blur ** (0.7 if case.ongoing == "blurred" else 1)
    scores, usual, lowest = case.scores, case.usual, case.lately.at(0)
    soft = scores.sharpness * margin < usual.sharpness and scores.sharpness * margin**0.6 < lowest.sharpness
    smeared = scores.detail * margin**2 < usual.detail and scores.detail * margin < lowest.detail
    # A shadow's edge also lowers detail, but by adding contrast.
    return soft or (smeared and scores.contrast < 1.1 * case.lately.at(1).contrast)


def _cover_appeared(case: Case) -> bool:
    look, scores, state, share = case.look, case.scores, case.state, case.limits.cover
    last = case.lately.frame(-1)
    # No cover is reported without one of these, and plain sky or road would have every frame pay for the rest.
    unheard_of = scores.flat > max(case.long.at(0.9).flat, last.flat) + share / 2
    if scores.mse <= case.usual.mse or not (case.jumped or unheard_of):
        return False
    patch, light = largest_patch(look.texture < FLAT), _light(case)
    if patch.mean() < share or hidden_cells(case).mean() < 0.7 * share:
        return False
    if light < 0.7 and correlation(look.fingerprint, state.last_fingerprint) > 0.6:
        return False  # The same scene, darker.
    # A cover is out of focus, and so smoother than road or shadow.
    smooth, shifted = np.median(look.texture[patch]) < FLAT / 2, np.median(_shift(case, light)[patch]) > 40
    if case.jumped and scores.likeness < 0.85 * case.usual.likeness:
        return bool(shifted or scores.flat > case.usual.flat + share / 3)
    # In a turn over plain ground the error creeps up, while the patch stays as it was.
    sudden = scores.flat > last.flat or scores.mse > case.limits.surprise * last.mse
    if case.jumped and sudden and smooth and shifted and 0.8 < light < 1.25:
        return True
    # Where frames are far apart every error is large, so only the patch's size can tell.
    stale = state.skipped > state.clock.frames_in(0.5) or state.resumed
    return bool(case.moving and smooth and unheard_of and not stale)


def _light(case: Case) -> float:
    """How the light has changed lately, going by the cells that still show something."""
    ratios = ((case.look.level + 1) / (case.state.usual_cells[0] + 1))[case.look.texture >= FLAT]
    return float(np.median(ratios)) if len(ratios) else 1


def _shift(case: Case, light: float) -> np.ndarray:
    """Each cell's change of brightness that `light` does not explain."""
    level, usual = case.look.level, case.state.usual_cells[0]
    return np.minimum(np.abs(level - light * usual), np.abs(level - usual))
