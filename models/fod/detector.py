"""Finding debris in pictures."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..images import Decoded, Picture, decode, upright_size
from ..runtime import AUTO, METADATA_KEY, Compute, Model
from ..sources import Shot, Source, readable
from .candidates import Candidates
from .networks import STRIDE, Naming, Network, OwnNetwork
from .rcnn import RCNN, Rcnn
from .tiles import Tile, cut_tile, plan_tiles, scale_levels
from .yolo import Yolo
from .zone import EVERYWHERE, Zone

SHIPPED_MODEL = Path(__file__).with_name("detector.onnx")
TRAFFIC_THRESHOLD = 0.7
ORIGINAL_KEY = f"{METADATA_KEY}.calibrated_from"


@dataclass(frozen=True)
class Detection:
    label: str
    unknown: bool
    """No class fits well; `label` is the nearest."""
    score: float
    box: tuple[float, float, float, float]
    """x, y, width and height in source pixels, from the top left."""

    @property
    def xyxy(self) -> np.ndarray:
        x, y, width, height = self.box
        return np.array([x, y, x + width, y + height])

    def __str__(self) -> str:
        x, y, width, height = self.box
        name = "unknown object" if self.unknown else self.label
        return f"{name} at ({x + width / 2:.0f}, {y + height / 2:.0f}), score {self.score:.2f}"


@dataclass(frozen=True)
class PlacedDetection(Detection):
    metres: tuple[float, float, float, float]
    """x and y of the centre on the ground, and the box's width and height there."""

    def __str__(self) -> str:
        return f"{super().__str__()}, on the ground at ({self.metres[0]:.1f}, {self.metres[1]:.1f}) m"


class Findings(NamedTuple):
    detections: list[Detection]
    """Best first."""
    classes: list[np.ndarray]
    """Each detection's probability of each class."""


@dataclass
class Searched:
    """What is known of one view. Tiles that are left in it are not searched again."""

    tiles: dict[Tile, Candidates | None] = field(default_factory=dict)
    traffic: tuple[Tile, np.ndarray | None] | None = None
    """The tile that shows the whole picture, and its map."""
    names: dict[bytes, Naming] = field(default_factory=dict)

    def under_traffic(self, xyxy: np.ndarray, source_wh: tuple[int, int]) -> np.ndarray:
        """Which boxes lie on an aircraft, vehicle or person that the whole picture shows."""
        assert self.traffic
        whole, traffic = self.traffic
        if traffic is None:
            return np.zeros(len(xyxy), bool)
        centres = (xyxy[:, :2] + xyxy[:, 2:]) / 2 * np.divide(whole.level_wh, source_wh) / STRIDE
        columns, rows = centres.astype(int).clip(0, np.subtract(traffic.shape[::-1], 1)).T
        return traffic[rows, columns] > TRAFFIC_THRESHOLD


class Search(NamedTuple):
    picture: Decoded
    zone: Zone
    searched: Searched
    min_score: float


class Detector:
    def __init__(
        self,
        model: Path | None = None,
        compute: Compute = AUTO,
        min_score: float | None = None,
        smallest_object: float | None = None,
    ) -> None:
        """`smallest_object` is the length in source pixels to search down to."""
        self.model = Model(model or SHIPPED_MODEL, "fod", compute, foreign=True)
        self.network = _network(self.model)
        self.name, self.classes = self.model.name, self.network.classes
        self.min_score = self.network.min_score if min_score is None else min_score
        self._smallest_object = smallest_object or self.network.smallest_object
        self.namer = self.network.namer if isinstance(self.network, OwnNetwork) else None
        self.fingerprint = self.model.properties.get(ORIGINAL_KEY, self.name.rpartition("@")[2])
        """Names the weights, which calibration does not change."""

    def prepare(self, picture: Picture) -> Decoded:
        source_wh = upright_size(picture) if isinstance(picture, bytes) else decode(picture).source_wh
        # EXIF may turn the picture after it is reduced, so only its shorter side is asked for.
        shorter = min(self.tiles(source_wh)[-1].level_wh)
        return decode(picture, at_least_wh=(shorter, shorter))

    def tiles(self, source_wh: tuple[int, int], zone: Zone = EVERYWHERE) -> Sequence[Tile]:
        """The whole picture first, the finest tiles last."""
        whole, *finer = plan_tiles(source_wh, self.network.input_wh, self._smallest_object)
        return [whole, *zone.reached(finer, source_wh)]

    def detect(self, pictures: Sequence[Decoded], zone: Zone = EVERYWHERE) -> list[list[Detection]]:
        """Each prepared picture's detections, best first."""
        searches = [Search(picture, zone, Searched(), self.min_score) for picture in pictures]
        self.search_tiles(searches)
        return [self.conclude(search).detections for search in searches]

    def scan(self, source: Source, zone: Zone = EVERYWHERE) -> Iterator[tuple[Shot, list[Detection]]]:
        """Each readable picture's detections. A live source is never waited on to fill a batch.

        `zone` is scaled from its resolution to each image. Raises InputError if it cannot be applied to one.
        """
        fit_zone = lru_cache(zone.fit_to_frame)

        def create_search(shot: Shot, image: Decoded) -> Search:
            fitted = fit_zone(image.source_wh)
            if fitted.error:
                raise InputError(f"{shot.name}: {fitted.error}")
            return Search(image, fitted.zone, Searched(), self.min_score)

        pictures = readable(source, self.prepare, source.name, 1 if source.live else self.model.compute.thread_count)
        for first in pictures:
            source_wh = first[1].source_wh
            tile_count = len(self.tiles(source_wh, fit_zone(source_wh).zone))
            image_count = 1 if source.live else max(self.model.batch_size // tile_count, 1)
            batch = [first, *islice(pictures, image_count - 1)]
            searches = [create_search(shot, image) for shot, image in batch]
            self.search_tiles(searches)
            for (shot, _), search in zip(batch, searches, strict=True):
                yield shot, self.conclude(search).detections

    def search(self, picture: Decoded, zone: Zone = EVERYWHERE, min_score: float | None = None) -> Findings:
        search = Search(picture, zone, Searched(), self.min_score if min_score is None else min_score)
        self.search_tiles([search])
        return self.conclude(search)

    def search_tiles(self, searches: Sequence[Search]) -> None:
        """Run the network on the tiles that are not known yet, in batches that span the pictures."""
        waiting = (each for search in searches for each in self._unknown_tiles(search))
        while batch := list(islice(waiting, self.model.batch_size)):
            found = self.network.search(np.stack([pixels for _, _, pixels in batch]))
            for (search, tile, _), cells in zip(batch, found, strict=True):
                search.searched.tiles[tile] = Candidates.of(tile, cells, search.picture.source_wh, search.min_score)
                if tile == self.tiles(search.picture.source_wh)[0]:
                    search.searched.traffic = tile, cells.traffic

    def conclude(self, search: Search, sieve: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None) -> Findings:
        """`sieve` is given the candidates' boxes and scores, and says which are worth going on with."""
        picture, zone, searched, min_score = search
        tiles = self.tiles(picture.source_wh, zone)
        if not (parts := [part for tile in tiles if (part := searched.tiles[tile])]):
            return Findings([], [])
        found = Candidates.gather(parts)
        if len(tiles) > 1:
            # A tile may show no more of a vehicle than its mirror, so the whole picture has the last word.
            covered = searched.under_traffic(found.xyxy, picture.source_wh) & (found.scales > tiles[0].level_wh[0])
            found = found.select(~covered)
        wanted = zone.holds(found.xyxy) & (sieve(found.xyxy, found.scores) if sieve else True)
        found = found.select(wanted).joined()
        if self.namer and len(found.scores):
            found = found.named(self._name(picture, found.xyxy, searched), _enlargement(picture))
            found = found.doubted(tiles[0].level_wh[0], picture.source_wh[0]) if len(tiles) > 1 else found
        found = found.select(found.scores >= min_score).distinct()
        rows = zip(found.xyxy, found.scores, found.classes, strict=True)
        return Findings([self._describe(*row, zone) for row in rows], list(found.classes))

    def _unknown_tiles(self, search: Search) -> Iterator[tuple[Search, Tile, np.ndarray]]:
        picture, zone, searched, _ = search
        tiles = [tile for tile in self.tiles(picture.source_wh, zone) if tile not in searched.tiles]
        levels = scale_levels(picture.pixels, tiles)
        return ((search, tile, cut_tile(levels[tile.level_wh], tile)) for tile in tiles)

    def _name(self, picture: Decoded, xyxy: np.ndarray, searched: Searched) -> list[Naming]:
        assert self.namer
        keys, boxes = [box.tobytes() for box in xyxy], xyxy / _enlargement(picture)
        new = {key: box for key, box in zip(keys, boxes, strict=True) if key not in searched.names}
        names = searched.names | dict(zip(new, self.namer(picture.pixels, list(new.values())), strict=True))
        searched.names = {key: names[key] for key in keys}
        return [names[key] for key in keys]

    def _describe(self, xyxy: np.ndarray, score: float, classes: np.ndarray, zone: Zone) -> Detection:
        best, (left, top, right, bottom) = int(classes.argmax()), xyxy.round(1).tolist()
        unknown = bool(classes[best] < self.network.min_class_probability)
        box = (left, top, round(right - left, 1), round(bottom - top, 1))
        fields = (self.classes[best], unknown, round(float(score), 4), box)
        return PlacedDetection(*fields, metres) if (metres := zone.metres(xyxy)) else Detection(*fields)


def _network(model: Model) -> Network:
    if not model.metadata:
        return Yolo(model)
    return Rcnn(model) if model.metadata.get("network") == RCNN else OwnNetwork(model)


def _enlargement(picture: Decoded) -> np.ndarray:
    """From a box in the decoded pixels to one in the source's."""
    return np.divide(picture.source_wh * 2, picture.pixels.shape[1::-1] * 2)
