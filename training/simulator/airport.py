"""Four invented airports as maps: the land around them, their paving and their lights.

Coordinates are metres from the landing threshold: x to the right, y along the runway.
"""

from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from .pavement import smooth_noise

Colour = tuple[int, int, int]

LAND_METRES = 6
"""For each pixel of the land, which repeats."""
LAND_SIDE = 3000
LAND_CORNER = (-9000, -12_000)
FIELD_XYXY = (-450, -700, 450, 5300)
"""The airfield, which has a finer map."""
FIELD_METRES = (0.5, 2)
WHITE, AMBER, GREEN, RED, BLUE = (235, 245, 255), (90, 180, 255), (90, 255, 60), (50, 50, 255), (255, 110, 40)


class Site(NamedTuple):
    seed: int
    length: float
    width: float
    paving: Colour
    verge: Colour
    plots: tuple[Colour, ...]
    water: float
    towns: float
    """Both as thresholds on a field of unit variance: lower is more."""


SITES = {
    "forest": Site(1, 3300, 45, (92, 90, 90), (70, 122, 98), ((38, 62, 36), (44, 78, 48), (70, 125, 105)), 1.1, 1.4),
    "desert": Site(2, 4250, 60, (72, 70, 72), (135, 170, 192), ((140, 178, 205), (128, 163, 188)), 0.7, 1.0),
    "city": Site(3, 3320, 45, (158, 162, 164), (72, 118, 92), ((60, 100, 72), (88, 128, 120), (50, 80, 55)), 2.2, -0.4),
    "farmland": Site(
        4, 2400, 45, (120, 122, 124), (66, 132, 96), ((90, 165, 190), (58, 125, 80), (72, 100, 128)), 2.0, 1.3
    ),
}


class Lights(NamedTuple):
    xy: np.ndarray
    bgr: np.ndarray


class Airport:
    def __init__(self, site: Site) -> None:
        self.site, rng = site, np.random.default_rng(site.seed)
        self.land, self.town_lights = _land(rng, site)
        self._field = _airfield(rng, site)
        self.runway_lights, self.approach_lights = _runway_lights(site), _approach_lights()
        self.field = lru_cache(None)(self._reduced_field)

    @property
    def corners(self) -> np.ndarray:
        return np.array([[-1, 0], [1, 0], [1, 1], [-1, 1]]) * (self.site.width / 2, self.site.length)

    def _reduced_field(self, across: int, along: int) -> np.ndarray:
        """BGRA. A far runway is seen at such a slant that the two directions need different reductions."""
        return cv2.resize(self._field, None, fx=1 / across, fy=1 / along, interpolation=cv2.INTER_AREA)


def _land(rng: np.random.Generator, site: Site) -> tuple[np.ndarray, Lights]:
    size = (LAND_SIDE, LAND_SIDE)
    land = np.full((*size, 3), site.plots[0], np.uint8)
    grain = smooth_noise(rng, size, 500)
    for x, y in rng.integers(0, LAND_SIDE, (9000, 2)).tolist():
        corners = cv2.boxPoints(((x, y), tuple(rng.uniform(15, 90, 2)), float(40 * grain[y, x])))
        colour = np.multiply(site.plots[rng.integers(len(site.plots))], rng.uniform(0.85, 1.15))
        cv2.fillConvexPoly(land, corners.astype(np.int32), colour.tolist())
    water, towns = (smooth_noise(rng, size, 330) + 0.25 * smooth_noise(rng, size, 45) for _ in range(2))
    wet = water > site.water
    built = (towns > site.towns) & ~wet
    roofs = rng.uniform(70, 190, (500, 1000, 1)) * rng.uniform((0.85, 0.95, 1), (1, 1, 1.15), (500, 1000, 3))
    land[built] = land[built] // 3 + cv2.resize(roofs.astype(np.uint8), size, interpolation=0)[built] // 3 * 2
    for _ in range(60):
        angles = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.1, 40).cumsum()
        road = rng.uniform(0, LAND_SIDE, 2) + (50 * np.transpose([np.cos(angles), np.sin(angles)])).cumsum(0)
        cv2.polylines(land, [road.astype(np.int32)], False, [rng.uniform(90, 150)] * 3, int(rng.integers(1, 4)))
    land[wet] = (125, 92, 52)
    shade = 1 + 0.05 * smooth_noise(rng, size, 3) + 0.05 * smooth_noise(rng, size, 25)
    land = cv2.multiply(land, cv2.merge([shade] * 3), dtype=cv2.CV_8U)
    spots = rng.uniform((-6000, -15_000), (6000, 15_000), (40_000, 2))
    columns, rows = ((spots - LAND_CORNER) // LAND_METRES % LAND_SIDE).astype(int).T
    outside = ((spots < FIELD_XYXY[:2]) | (spots > FIELD_XYXY[2:])).any(1)
    lit = spots[outside & (built[rows, columns] | (rng.random(len(spots)) < 0.02)) & ~wet[rows, columns]]
    return land, Lights(lit, np.array([AMBER, WHITE])[rng.integers(2, size=len(lit))] * rng.random((len(lit), 1)))


def _airfield(rng: np.random.Generator, site: Site) -> np.ndarray:
    width, height = (np.subtract(FIELD_XYXY[2:], FIELD_XYXY[:2]) / FIELD_METRES).astype(int).tolist()
    field, half, side = np.full((height, width, 3), site.verge, np.uint8), site.width / 2, rng.choice([-1, 1])

    def paint(left: float, near: float, right: float, far: float, colour: ArrayLike) -> None:
        box = (np.sort([[left, near], [right, far]], 0) - FIELD_XYXY[:2]) / FIELD_METRES
        (x0, y0), (x1, y1) = box.round().astype(int)
        field[y0:y1, x0:x1] = colour

    taxiway = np.multiply(site.paving, 1.12)
    paint(side * 170, 0, side * 195, site.length, taxiway)
    for along in np.linspace(0, site.length - 30, 6):
        paint(0, along, side * 195, along + 30, taxiway)
    paint(side * 195, 0.3 * site.length, side * 420, 0.6 * site.length, (168, 172, 174))
    for along in rng.uniform(0.3, 0.6, 14) * site.length:
        paint(side * rng.uniform(290, 380), along, side * 430, along + 60, rng.uniform(90, 230))
    paint(-half, 0, half, site.length, site.paving)
    paint(-7, 250, 7, 900, np.multiply(site.paving, 0.7))
    for sign in (-1, 1):
        paint(sign * half, 0, sign * (half - 1), site.length, 225)
        paint(sign * 9, 400, sign * 18, 455, 230)
        for across in np.arange(2, half - 3, 3.5):
            paint(sign * across, 6, sign * (across + 2), 36, 230)
        for along in (150, 300, 600, 750, 900):
            paint(sign * 9, along, sign * 14, along + 22, 220)
    for along in np.arange(70, site.length - 70, 50):
        paint(-0.5, along, 0.5, along + 30, 230)
    shade = 1 + 0.03 * smooth_noise(rng, (width, height), 8) + 0.04 * smooth_noise(rng, (width, height), 150)
    field = cv2.multiply(field, cv2.merge([shade] * 3), dtype=cv2.CV_8U)
    # The airfield ends with its runway, and fades into the land.
    alpha = np.zeros((height, width), np.uint8)
    alpha[80 : int((site.length + 600 - FIELD_XYXY[1]) / FIELD_METRES[1]), 60:-60] = 255
    return np.dstack([field, cv2.blur(alpha, (100, 140))])


def _runway_lights(site: Site) -> Lights:
    half, along = site.width / 2, np.arange(0, site.length, 60)
    across = np.arange(-half, half + 1, 4)
    return _rows(
        [
            (-half - 1, along, WHITE),
            (half + 1, along, WHITE),
            (0, along, np.multiply(WHITE, 0.4)),
            (across, 0, GREEN),
            (across, site.length, RED),
            (-half - np.arange(15, 45, 9), 350, RED),
            (-182, along[::2], np.multiply(BLUE, 0.5)),
            (182, along[::2], np.multiply(BLUE, 0.5)),
        ]
    )


def _approach_lights() -> Lights:
    along = -np.arange(30, 901, 30)
    bars = [(np.linspace(-1, 1, 9) * (8 + distance / 40), -distance, WHITE) for distance in (150, 300, 450, 600)]
    return _rows([(-1.5, along, WHITE), (1.5, along, WHITE), *bars])


def _rows(rows: list) -> Lights:
    """From x, y and a colour for each row of lights."""
    points = [np.transpose(np.broadcast_arrays(x, y)) for x, y, _ in rows]
    return Lights(np.concatenate(points), np.repeat([row[2] for row in rows], [len(each) for each in points], 0))
