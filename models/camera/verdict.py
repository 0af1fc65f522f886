"""What the camera monitor says of a frame, and the evidence that goes with its alerts."""

from datetime import datetime
from typing import Any, Literal

import numpy as np
from msgspec import Struct, structs

from ..images import Picture, data_url, resize, shrink

EVIDENCE_SIDE = 320

Status = Literal["warming_up", "watching", "cannot_see_freezes"]

DESCRIPTIONS = {
    "black": "the picture is black",
    "white": "the picture is white",
    "solid_colour": "the picture is one colour",
    "noise": "the picture is drowned in noise",
    "replay": "an earlier frame came again",
    "frozen": "the picture has stopped changing",
    "blurred": "the picture has lost its sharpness",
    "covered": "something hides the view",
    "dazzled": "glare burns out the view",
    "corrupt": "the picture is damaged",
    "scene_change": "the feed was swapped or the camera turned",
}


class Original(Struct):
    """The frame that a replay repeats."""

    seq: int
    captured_at: datetime
    seconds_ago: float


class Verdict(Struct):
    camera: str
    seq: int
    anomalous: bool
    kind: str | None
    mse: float | None
    ssim: float | None
    status: Status
    replay_of: Original | None = None
    model: str | None = None

    def summary(self) -> str:
        if self.replay_of:
            return f"repeats frame {self.replay_of.seq}, from {self.replay_of.seconds_ago:.1f} s earlier"
        return DESCRIPTIONS[self.kind] if self.kind else "no fault"

    def evidence(self, expected: np.ndarray | None, received: Picture) -> dict[str, Any]:
        pixels = shrink(received, EVIDENCE_SIDE)
        return {
            "mse": self.mse,
            "ssim": self.ssim,
            "replay_of": self.replay_of and structs.asdict(self.replay_of),
            "expected": None if expected is None else data_url(resize(expected, (pixels.shape[1], len(pixels)))),
            "received": data_url(pixels),
        }
