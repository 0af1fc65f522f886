"""Drawn things with transparent surroundings: scrap, tools, and aircraft, vehicles and people."""

from collections.abc import Sequence

import cv2
import numpy as np

from .pavement import smooth_noise

SIDE = 320
GLASS, TYRE = (55, 45, 40), (25, 25, 25)

Colour = tuple[float, ...]
Points = Sequence[Sequence[float]] | np.ndarray


class _Canvas:
    """Coordinates run from -1 to 1."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._bgra = rng, np.zeros((SIDE, SIDE, 4), np.uint8)

    def fill(self, points: Points, colour: Colour, mirrored: bool = False) -> None:
        for side in (1, -1)[: 1 + mirrored]:
            cv2.fillPoly(self._bgra, [_pixels(np.multiply(points, [1, side]))], (*colour, 255), cv2.LINE_AA)

    def box(self, xyxy: Sequence[float], colour: Colour, mirrored: bool = False) -> None:
        left, top, right, bottom = xyxy
        self.fill([(left, top), (right, top), (right, bottom), (left, bottom)], colour, mirrored)

    def line(self, points: Points, width: float, colour: Colour) -> None:
        """With a highlight, as on anything round."""
        shine = tuple(np.minimum(255, np.multiply(colour, 1.15) + self._rng.uniform(0, 50)))
        for share, shade in ((1, colour), (0.35, shine)):
            thickness = max(1, round(width * share * SIDE / 2))
            cv2.polylines(self._bgra, [_pixels(points)], False, (*shade, 255), thickness, cv2.LINE_AA)

    def disc(self, centre: Sequence[float], radius: float, colour: Colour | None) -> None:
        """Without a colour, a hole."""
        x, y = _pixels([centre])[0].tolist()
        cv2.circle(
            self._bgra, (x, y), round(radius * SIDE / 2), (*colour, 255) if colour else (0,) * 4, -1, cv2.LINE_AA
        )

    def finish(self) -> np.ndarray:
        """BGRA, with the colours multiplied by the opacity."""
        rng = self._rng
        shade = 1 + sum(
            smooth_noise(rng, (SIDE, SIDE), cell) * rng.uniform(0, 0.14) for cell in (rng.uniform(6, 40), 120)
        )
        self._bgra[..., :3] = (self._bgra[..., :3] * np.expand_dims(shade, 2)).clip(0, 255)
        x, y, width, height = cv2.boundingRect(self._bgra[..., 3].copy())
        return self._bgra[y : y + height, x : x + width].copy()


def scrap(rng: np.random.Generator) -> np.ndarray:
    canvas, kind = _Canvas(rng), rng.integers(5)
    if kind == 0:
        angles = np.sort(rng.uniform(0, 2 * np.pi, 3)) / 3 + np.arange(3)[:, None] * 2 * np.pi / 3
        rim = np.column_stack([np.cos(angles.ravel()), np.sin(angles.ravel())]) * rng.uniform(0.5, 0.95, (9, 1))
        rim *= [1, rng.uniform(0.4, 1)]
        canvas.fill(rim, _colour(rng))
        for start in rng.integers(0, 7, rng.integers(4)):
            canvas.fill(np.vstack([rim[start : start + 3], rng.uniform(-0.2, 0.2, 2)]), _colour(rng))
    elif kind == 1:
        turns = np.cumsum(rng.normal(rng.uniform(-0.15, 0.15), 0.06, 30))
        path = np.column_stack([np.cos(turns), np.sin(turns)]).cumsum(0)
        path -= path.mean(0)
        canvas.line(0.85 * path / np.abs(path).max(), rng.uniform(0.05, 0.14), _colour(rng))
    elif kind == 2:
        angles = np.linspace(0, 2 * np.pi, rng.choice([7, 30]))
        canvas.fill(0.9 * np.column_stack([np.cos(angles), np.sin(angles)]), _colour(rng))
        canvas.disc((0, 0), rng.uniform(0.5, 0.7), _colour(rng))
        canvas.disc((0, 0), rng.uniform(0.1, 0.45), None)
    else:
        metal, width = (rng.uniform(30, 220),) * 3, rng.uniform(0.07, 0.3)
        canvas.line([(-0.7, 0), (0.8, 0)], width, metal)
        for x in np.arange(-0.3, 0.8, rng.uniform(0.06, 0.2)) if rng.random() < 0.4 else ():
            canvas.line([(x, -width * 0.55), (x + 0.03, width * 0.55)], 0.03, tuple(np.multiply(metal, 0.5)))
        if kind == 3:
            canvas.box((-0.9, -width * rng.uniform(0.8, 1.6), rng.uniform(-0.78, -0.6), width), metal)
        else:
            canvas.line([(-0.7, 0), (rng.uniform(-0.3, 0.2), 0)], width + rng.uniform(0.1, 0.2), _colour(rng))
    return canvas.finish()


def tool(rng: np.random.Generator) -> np.ndarray:
    """Hand tools: thin, and of parts so unlike that each could pass for an object of its own."""
    canvas, kind, metal = _Canvas(rng), rng.integers(4), (rng.uniform(25, 210),) * 3
    grip, trim = _colour(rng), _colour(rng)
    if kind == 0:
        spread, bow = rng.uniform(0.12, 0.6), rng.uniform(0, 0.15)
        for side in (-1, 1):
            along = np.linspace(0, 1, 8)
            handle = np.column_stack([0.35 - 1.2 * along, side * (0.05 + spread * along + bow * np.sin(np.pi * along))])
            canvas.line(handle, 0.07, metal)
            canvas.line(handle[1:], 0.13, grip)
            canvas.line(handle[3:6], 0.06, trim)
            jaw = [(0.3, 0), (0.45, side * 0.15), (rng.uniform(0.7, 0.95), side * spread / 4), (0.55, side * 0.01)]
            canvas.fill(jaw, metal)
    elif kind == 1:
        width, reach = rng.uniform(0.09, 0.18), rng.uniform(0.2, 0.38)
        canvas.line([(-0.85, 0), (0.8, 0)], width, trim)
        canvas.line([(-0.85, 0), (rng.uniform(-0.6, 0.2), 0)], width + 0.03, grip)
        canvas.fill([(0.68, -reach), (0.88, -reach), (0.88, 0.1), (rng.uniform(0.7, 0.85), reach), (0.68, 0.1)], metal)
    elif kind == 2:
        end, width = rng.uniform(-0.3, 0.15), rng.uniform(0.13, 0.26)
        canvas.line([(0, 0), (0.93, 0)], rng.uniform(0.025, 0.055), metal if rng.random() < 0.8 else grip)
        canvas.line([(end, 0), (end + 0.15, 0)], width * 0.6, grip)
        canvas.line([(-0.8, 0), (end, 0)], width, grip)
        canvas.line([(-0.7, 0), (end - 0.15, 0)], width * rng.uniform(0.1, 0.7), trim)
    else:
        width = rng.uniform(0.08, 0.15)
        canvas.line([(-0.75, 0), (0.75, 0)], width, metal)
        for x in (-0.75, 0.75):
            canvas.disc((x, 0), width * 1.4, metal)
            canvas.disc((x * rng.choice([1, 1 + width]), 0), width * 0.8, None)
        if rng.random() < 0.3:
            canvas.line([(-0.75, 0), (0.3, 0)], width * 1.8, grip)
    return canvas.finish()


def traffic(rng: np.random.Generator) -> np.ndarray:
    canvas = _Canvas(rng)
    draw = (_aircraft_from_above, _aircraft_from_the_side, _car_from_above, _van_from_the_side, _person, _person)
    draw[rng.integers(len(draw))](canvas, rng)
    return canvas.finish()


def _aircraft_from_above(canvas: _Canvas, rng: np.random.Generator) -> None:
    body, wing, sweep, span = _livery(rng), (rng.uniform(130, 230),) * 3, rng.uniform(0, 0.45), rng.uniform(0.7, 0.95)
    for side in (-0.3, 0.3) if sweep > 0.1 else ():
        canvas.line([(0.08, side), (0.25, side)], 0.09, _colour(rng))
    canvas.fill([(0.25, 0), (0.1 - sweep, span), (-sweep, span), (-0.12, 0)], wing, True)
    canvas.fill([(-0.65, 0), (-0.85, 0.32), (-0.93, 0.32), (-0.85, 0)], wing, True)
    canvas.line([(-0.8, 0), (0.85, 0)], rng.uniform(0.12, 0.2), body)
    canvas.line([(-0.9, 0), (-0.65, 0)], 0.035, _colour(rng))
    canvas.box((0.78, 0, 0.82, 0.05), GLASS, True)


def _aircraft_from_the_side(canvas: _Canvas, rng: np.random.Generator) -> None:
    accent, girth = _colour(rng), rng.uniform(0.15, 0.22)
    for x in (-0.1, 0, 0.7):
        canvas.line([(x, 0), (x, 0.2)], 0.015, (90, 90, 90))
        canvas.disc((x, 0.2), 0.035, TYRE)
    canvas.fill([(-0.55, 0), (-0.85, -0.48), (-0.96, -0.48), (-0.86, 0)], accent)
    canvas.fill([(-0.96, -0.07), (-0.5, -girth / 2), (-0.5, girth / 2)], body := _livery(rng))
    canvas.line([(-0.5, 0), (0.82, 0)], girth, body)
    for x in np.arange(-0.5, 0.72, 0.045):
        canvas.disc((x, -0.025), 0.01, GLASS)
    canvas.box((0.8, -0.055, 0.89, -0.025), GLASS)
    canvas.fill([(0.25, 0.05), (-0.3, rng.uniform(-0.1, 0.3)), (-0.15, 0.06)], (150, 150, 150))
    canvas.line([(0.1, 0.13), (0.25, 0.13)], 0.09, accent)


def _car_from_above(canvas: _Canvas, rng: np.random.Generator) -> None:
    body, half, screen = _livery(rng), rng.uniform(0.3, 0.4), rng.uniform(0.3, 0.6)
    canvas.fill(
        [(-0.92, 0), (-0.9, half - 0.08), (-0.75, half), (0.7, half), (0.88, half - 0.1), (0.93, 0)], body, True
    )
    canvas.fill(
        [(screen + 0.04, 0), (screen, half - 0.05), (screen - 0.25, half - 0.1), (screen - 0.23, 0)], GLASS, True
    )
    canvas.box((-0.7, 0, rng.uniform(-0.6, -0.3), half - 0.09), GLASS, True)
    canvas.box((-0.5, half - 0.07, screen - 0.15, half - 0.03), GLASS, True)
    canvas.box((screen - 0.12, half, screen - 0.06, half + 0.07), body, True)
    canvas.box((-0.91, half - 0.2, -0.86, half - 0.08), (30, 30, 200), True)
    canvas.box((0.82, half - 0.22, 0.88, half - 0.11), (240, 240, 240), True)


def _van_from_the_side(canvas: _Canvas, rng: np.random.Generator) -> None:
    body, roof, back = _livery(rng), rng.uniform(-0.5, -0.28), rng.uniform(-0.9, 0)
    outline = [
        (-0.92, 0.25),
        (-0.92, -0.05),
        (back, -0.05),
        (back + 0.1, roof),
        (0.35, roof),
        (0.6, -0.05),
        (0.92, 0.02),
    ]
    canvas.fill([*outline, (0.92, 0.25)], body)
    canvas.fill([(back + 0.12, -0.06), (back + 0.17, roof + 0.04), (0.32, roof + 0.04), (0.5, -0.06)], GLASS)
    canvas.line([(0.1, roof + 0.03), (0.1, 0.2)], 0.03, tuple(np.multiply(body, 0.7)))
    canvas.box((-0.92, 0.06, 0.92, 0.1), _colour(rng))
    canvas.box((0.15, roof - 0.05, 0.22, roof), (0, 160, 255))
    for x in (-0.55, 0.58):
        canvas.disc((x, 0.25), 0.17, TYRE)
        canvas.disc((x, 0.25), 0.09, (160, 160, 160))


def _person(canvas: _Canvas, rng: np.random.Generator) -> None:
    skin, trousers = tuple(np.multiply((130, 160, 215), rng.uniform(0.3, 1.05))), tuple(np.multiply(_colour(rng), 0.5))
    shirt, stride, build = _colour(rng), rng.uniform(0, 0.3), rng.uniform(0.02, 0.09)
    vest = ((40, 240, 210), (20, 120, 255), shirt, shirt, shirt)[rng.integers(5)]
    for side in (-1, 1):
        foot, hand = (side * (stride + build), 0.86 - rng.uniform(0, 0.12)), (side * rng.uniform(0.1, 0.35), 0.02)
        canvas.line([(side * build, 0), (foot[0] * rng.uniform(0.3, 0.9), 0.45), foot], 0.16, trousers)
        canvas.line([foot, (foot[0] + 0.08, foot[1] + 0.02)], 0.09, TYRE)
        canvas.line([(side * 2 * build, -0.55), (side * rng.uniform(0.15, 0.3), -0.25), hand], 0.11, shirt)
        canvas.disc(hand, 0.055, skin)
    canvas.line([(0, -0.48), (0, -0.08)], 0.24 + 1.6 * build, vest)
    canvas.disc((0, -0.8), 0.115, (rng.uniform(15, 70),) * 3)
    canvas.disc((rng.uniform(-0.04, 0.04), -0.755), rng.uniform(0.04, 0.09), skin)


def _colour(rng: np.random.Generator) -> Colour:
    return tuple(rng.uniform(10, 245, 3) if rng.random() < 0.5 else rng.uniform(15, 235) * rng.uniform(0.9, 1.05, 3))


def _livery(rng: np.random.Generator) -> Colour:
    return (rng.uniform(200, 245),) * 3 if rng.random() < 0.5 else _colour(rng)


def _pixels(points: Points) -> np.ndarray:
    return np.round((np.asarray(points) + 1) * SIDE / 2).astype(np.int32)
