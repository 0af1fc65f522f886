"""What a worker keeps of a camera's recent pictures. It is not stored: after a restart, a few samples rebuild it."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from .changes import Changes
from .confidence import View
from .detector import Detection, Searched
from .motion import STILL, Thumbnail, is_blinded, motion_between
from .sample import Sample
from .spots import Spots
from .tiles import Tile, intersections
from .tracks import CONFIRM_SAMPLES, Track
from .zone import FittedZone

SNAPSHOT_SAMPLES = 10


class Memory:
    def __init__(self, tiles: Sequence[Tile], fitted_zone: FittedZone) -> None:
        self.fitted_zone = fitted_zone
        self.tiles, self.searched = tiles, Searched()
        self.settled: list[Detection] | None = None
        """The last sample's detections, if the same picture again would decide nothing."""
        self.spots: Spots = {}
        self._changes, self._snapshots = Changes(), deque[np.ndarray](maxlen=2)
        self._thumbnail: Thumbnail | None = None
        self._samples = 0

    def look(self, sample: Sample, step_seconds: float, tracks: Sequence[Track]) -> View | None:
        """Take in a sample, and forget what was found in the tiles that need a new search.

        `None` if nothing has changed since a sample that was settled.
        """
        reduced = sample.reduced(self.tiles[-1])
        stale = {*self._changes.stale(reduced, self.tiles), *self._in_doubt(sample.source_wh, tracks)}
        for tile in stale:
            self.searched.tiles.pop(tile, None)
        # The first samples have no past: whatever they show may be debris that lay there before.
        earlier = self._snapshots[0] if len(self._snapshots) == 2 else None
        if self._samples % SNAPSHOT_SAMPLES == 0:
            self._snapshots.append(reduced)
        self._samples += 1
        if self.settled is not None and not stale:
            return None
        picture = sample.whole
        thumbnail = Thumbnail.of(reduced if max(reduced.shape) >= 400 else picture.pixels)
        blind = bool(tracks) and all(is_blinded(thumbnail.quality, track.quality) for track in tracks)
        followed = self._thumbnail if tracks and not blind else None
        motion = motion_between(followed, thumbnail, picture.source_wh) if followed else STILL
        self._thumbnail = self._thumbnail if blind else thumbnail
        return View(picture, len(self.tiles), step_seconds, motion, thumbnail.quality, reduced, earlier)

    def _in_doubt(self, source_wh: tuple[int, int], tracks: Sequence[Track]) -> list[Tile]:
        """One search, repeated from memory, would confirm itself."""
        boxes = [track.xyxy for track in tracks if not track.confirmed and len(track.merits) < CONFIRM_SAMPLES]
        if not boxes:
            return []
        places = np.array([tile.to_source(tile.xyxy, source_wh) for tile in self.tiles])
        return [self.tiles[int(index)] for index in np.flatnonzero(intersections(places, np.array(boxes)).any(1))]
