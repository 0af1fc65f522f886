"""The rules that name what is wrong with a frame, given what is usual for its camera.

A fault is entered on strong evidence and held on weaker, against statistics that stand still meanwhile.
"""

from .case import Case
from .freeze import is_frozen, is_still
from .lens import hidden_cells, is_blurred, is_covered, is_dazzled
from .link import is_another_scene, is_corrupt, is_noisy
from .replay import is_replay, is_replay_timed_out

__all__ = ["Case", "hidden_cells", "is_replay_timed_out", "is_still", "judge"]

_RULES = {
    "replay": is_replay,
    "corrupt": is_corrupt,
    "dazzled": is_dazzled,
    "covered": is_covered,
    "blurred": is_blurred,
    "noise": is_noisy,
    "frozen": is_frozen,
    "scene_change": is_another_scene,
}
# The fault in progress is asked first, so that its name does not flicker. The catch-all stays last.
_ORDERS = {first: [*{first: None, **_RULES}] for first in _RULES if first != "scene_change"}


def judge(case: Case) -> str | None:
    return next((kind for kind in _ORDERS.get(case.ongoing or "", _RULES) if _RULES[kind](case)), None)
