"""Following each object by its place, from the first glimpse until it is seen to be gone."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct, field

from ..incidents import Incidents
from .confidence import View
from .detector import Detection
from .motion import is_blinded
from .patches import SIDE, compare, take_patch
from .tiles import areas, intersections

CONFIRM_SAMPLES = 3
CLEAR_SAMPLES = 5
GIVE_UP_SAMPLES = 2
LOST_SECONDS = 600
LEAST_REACH = 12
DRIFT = 0.1

Ending = Literal["removed", "lost", "crowded_out", "not_debris", "accepted", "outside_zone"]


class Track(Struct):
    xyxy: tuple[float, ...]
    merits: list[float] = []
    """The last scores, each over the score that it needed."""
    patch: bytes = b""
    quality: tuple[float, ...] = ()
    """The picture's, at the last sighting."""
    misses: int = 0
    """Samples since the last sighting; once confirmed, those in a row that showed the place bare."""
    in_sight: bool = True
    doubt: float = 0
    """Pixels by which the place may be off, after the camera moved."""
    away_seconds: float | None = None
    incident: Incidents = field(default_factory=Incidents)

    @property
    def box(self) -> np.ndarray:
        return np.array(self.xyxy)

    @property
    def confirmed(self) -> bool:
        return self.incident.open_id is not None

    @property
    def convincing(self) -> bool:
        return len(self.merits) >= CONFIRM_SAMPLES and float(np.median(self.merits)) >= 1

    def is_part_of(self, others: Sequence["Track"]) -> bool:
        """A handle that is boxed apart from its tool is no second object."""
        boxes = np.array([other.xyxy for other in others if other.confirmed]).reshape(-1, 4)
        return bool(_nested(self.box[None], boxes).any())

    def saw(self, detection: Detection, view: View, merit: float) -> None:
        self.xyxy, self.quality = tuple(detection.xyxy.tolist()), view.quality
        self.patch = take_patch(view.picture.pixels, detection.xyxy, view.picture.source_wh).tobytes()
        self.merits = [*self.merits[1 - CONFIRM_SAMPLES :], merit]
        self.misses, self.in_sight, self.doubt, self.away_seconds = 0, True, 0, None

    def missed(self, view: View, under_traffic: bool) -> Ending | None:
        """Only a clear sight of the bare place counts against a confirmed object."""
        if not self.confirmed:
            self.misses += 1
            return "lost" if self.misses >= GIVE_UP_SAMPLES else None
        blinded, sight = is_blinded(view.quality, self.quality), "hidden"
        centre = (self.box[:2] + self.box[2:]) / 2
        if (centre >= 0).all() and (centre < view.picture.source_wh).all() and not under_traffic:
            patch = np.frombuffer(self.patch, np.uint8).reshape(SIDE, SIDE)
            comparison = compare(patch, view.picture.pixels, self.box, view.picture.source_wh)
            sight = comparison.sight if comparison.clear or not blinded else "hidden"
        self.misses = self.misses + 1 if sight == "gone" else 0
        self.in_sight = sight == "there"
        # Whatever hides the place from a fixed camera will go away. A camera that moved on may never come back.
        if sight != "hidden":
            self.away_seconds = None
        elif not blinded and (self.away_seconds is not None or not view.motion.still):
            self.away_seconds = (self.away_seconds or 0) + view.seconds
        if self.misses >= CLEAR_SAMPLES:
            return "removed"
        return "lost" if (self.away_seconds or 0) >= LOST_SECONDS else None


def follow(tracks: Sequence[Track], detections: Sequence[Detection], view: View) -> dict[int, int]:
    """Move the tracks with the camera, and give each one's detection, by index. The nearest pairs go first."""
    if not tracks:
        return {}
    moved = np.array([view.motion.move(track.box, view.picture.source_wh) for track in tracks])
    for track, box in zip(tracks, moved, strict=True):
        track.xyxy, track.doubt = tuple(box.tolist()), track.doubt + DRIFT * float(np.abs(box - track.box).max())
    if not detections:
        return {}
    boxes = np.array([detection.xyxy for detection in detections])
    centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]).max(1)
    distances = np.linalg.norm(((moved[:, :2] + moved[:, 2:]) / 2)[:, None] - centres, axis=2)
    own_sizes = (moved[:, 2:] - moved[:, :2]).max(1, keepdims=True)
    # Debris lies still, which people do not. Once confirmed, it may be blown along.
    shares = np.array([[0.8 if track.confirmed else 0.25] for track in tracks])
    reach = np.maximum(shares * np.minimum(own_sizes, sizes), LEAST_REACH) + [[track.doubt] for track in tracks]
    if view.motion.matrix is None:
        # The view jumped: what was just in sight is more likely the same object than a new one.
        reach = np.where([[track.in_sight] for track in tracks], np.inf, reach)
    elif not view.motion.still:
        reach = reach + 0.25 * own_sizes
    # At the picture's edge, or half hidden, an object's box is only a part of it.
    partly = _nested(moved, boxes) & [[track.confirmed] for track in tracks]
    pairs: dict[int, int] = {}
    near = np.argwhere((distances <= reach) | partly).tolist()
    for track, detection in sorted(near, key=lambda pair: (not tracks[pair[0]].confirmed, distances[*pair])):
        if track not in pairs and detection not in pairs.values():
            pairs[track] = detection
    return pairs


def _nested(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each pair of boxes, whether the smaller lies mostly within the larger."""
    return intersections(first, second) > 0.6 * np.minimum(areas(first)[:, None], areas(second))
