"""An airport seen from an approaching aircraft, in five conditions."""

from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..approach.funnel import NAUTICAL_MILE, Pose
from .airport import FIELD_METRES, FIELD_XYXY, LAND_CORNER, LAND_METRES, Airport, Colour, Lights
from .faults import add_sensor_noise
from .pavement import smooth_noise

SIDE = 600
LONG_LENS = (10, -3)
"""Field of view and tilt, in degrees: a runway eight miles off is ten pixels wide."""
WIDE_LENS = (42, 0)
"""Within a mile, where the pose itself looks down."""
CLOUD_HEIGHT = 1500
CLOUD_METRES = 40
_STEEPEST = 0.6
"""The sine of the angle from the horizon at which the haze table ends."""


class Condition(NamedTuple):
    light: tuple[float, float, float]
    horizon: Colour
    zenith: Colour
    cloud: Colour | None
    visibility: float
    """The metres in which haze takes two thirds of the contrast."""
    lamps: float
    approach_lights: float
    """The chance that they are on."""


CONDITIONS = {
    "clear": Condition((1, 1, 1), (232, 214, 196), (222, 160, 105), None, 42_000, 0, 0),
    "cloudy": Condition((0.8, 0.77, 0.74), (186, 180, 176), (196, 172, 150), (158, 152, 150), 17_000, 0, 0.5),
    "dusk": Condition((0.34, 0.33, 0.42), (84, 104, 150), (112, 70, 56), None, 42_000, 0.45, 1),
    "night": Condition((0.12, 0.095, 0.08), (26, 18, 15), (14, 7, 4), None, 42_000, 1, 1),
    "cloudy-night": Condition((0.07, 0.065, 0.065), (20, 22, 26), (10, 9, 9), (22, 26, 32), 17_000, 1, 1),
}


def render(
    airport: Airport, pose: Pose, condition: Condition, rng: np.random.Generator
) -> tuple[np.ndarray, tuple[float, ...] | None]:
    """BGR pixels, and the runway's xyxy box if it is in view."""
    camera = _Camera(pose)
    pixels = _paste(airport.land, LAND_METRES, LAND_CORNER, camera.plane(0), cv2.BORDER_WRAP)
    pixels = _add_airfield(pixels, airport, camera)
    pixels = _add_air(pixels, camera, condition, rng)
    lights = [(airport.town_lights, 0.8 * condition.lamps), (airport.runway_lights, condition.lamps)]
    lights.append((airport.approach_lights, max(condition.lamps, 0.3) * (rng.random() < condition.approach_lights)))
    if lit := [Lights(xy, bgr * power) for (xy, bgr), power in lights if power]:
        pixels = _add_lights(pixels, Lights(*map(np.concatenate, zip(*lit, strict=True))), camera, condition)
    return add_sensor_noise(pixels, rng), camera.box(airport.corners)


class _Camera:
    def __init__(self, pose: Pose) -> None:
        self.pose, (view, tilt) = pose, WIDE_LENS if pose.distance < NAUTICAL_MILE else LONG_LENS
        self.focal = SIDE / 2 / np.tan(np.radians(view / 2))
        # In the camera's frame x is right, y is down and z is ahead.
        steps = (((1, 0, 0), tilt), ((0, 0, 1), pose.roll), ((1, 0, 0), pose.pitch), ((0, 1, 0), pose.yaw))
        turns = [cv2.Rodrigues(-np.radians(degrees) * np.array(axis, float))[0] for axis, degrees in steps]
        lens = np.array([[self.focal, 0, (SIDE - 1) / 2], [0, self.focal, (SIDE - 1) / 2], [0, 0, 1]])
        self._from_world = np.linalg.multi_dot([lens, *turns, np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])])

    def plane(self, height: float) -> np.ndarray:
        """From (x, y, 1) on a level plane to (column, row, 1) times depth."""
        distance, lateral, altitude, *_ = self.pose
        return self._from_world @ np.array([[1, 0, -lateral], [0, 1, distance], [0, 0, height - altitude]])

    def project(self, xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Ground points' pixels and depths."""
        seen = np.c_[xy, np.ones(len(xy))] @ self.plane(0).T
        return seen[:, :2] / seen[:, 2:].clip(1e-3), seen[:, 2]

    def elevations(self) -> np.ndarray:
        """Nearly the sine of each pixel's angle above the horizon."""
        (across, down, offset), steps = np.linalg.inv(self._from_world)[2].tolist(), np.arange(SIDE, dtype=np.float32)
        return np.add.outer(down * steps, across * steps + offset)

    def box(self, corners: np.ndarray) -> tuple[float, ...] | None:
        outline = (self.project(corners)[0] + 0.5).astype(np.float32)
        picture = np.array([[0, 0], [SIDE, 0], [SIDE, SIDE], [0, SIDE]], np.float32)
        area, visible = cv2.intersectConvexConvex(outline, picture)
        if area < 4:
            return None
        points = visible.reshape(-1, 2).clip(0, SIDE)
        return tuple(round(float(value), 2) for value in (*points.min(0), *points.max(0)))


def _paste(texture: np.ndarray, metres: ArrayLike, corner: ArrayLike, plane: np.ndarray, border: int) -> np.ndarray:
    """A map whose pixels are `metres` wide, as the camera sees it."""
    to_metres = np.eye(3)
    to_metres[:2] = np.c_[np.multiply(np.eye(2), metres), np.divide(metres, 2) + corner]
    return cv2.warpPerspective(texture, plane @ to_metres, (SIDE, SIDE), borderMode=border)


def _add_airfield(pixels: np.ndarray, airport: Airport, camera: _Camera) -> np.ndarray:
    reach = camera.pose.distance + 300
    footprint = reach / camera.focal * np.array([1, reach / camera.pose.height])
    reductions = 2 ** np.log2(footprint / FIELD_METRES).round().clip(0, 5).astype(int)
    texture = airport.field(*reductions.tolist())
    field = _paste(texture, reductions * FIELD_METRES, FIELD_XYXY[:2], camera.plane(0), cv2.BORDER_CONSTANT)
    alpha = np.multiply(field[..., 3], 1 / 255, dtype=np.float32)
    return cv2.blendLinear(cv2.cvtColor(field, cv2.COLOR_BGRA2BGR), pixels, alpha, 1 - alpha)


def _add_air(pixels: np.ndarray, camera: _Camera, condition: Condition, rng: np.random.Generator) -> np.ndarray:
    """Light, haze, sky and clouds."""
    elevations, sun = camera.elevations(), np.exp(rng.normal(0, 0.08))
    sines = np.linspace(-1, 1, 256) * np.abs(np.linspace(-1, 1, 256)) * _STEEPEST
    index = cv2.convertScaleAbs(np.sign(elevations) * np.sqrt(np.abs(elevations) / _STEEPEST), alpha=127.5, beta=127.5)
    visibility = condition.visibility * np.exp(rng.normal(0, 0.2))
    clear = np.where(sines < 0, np.exp(-camera.pose.height / np.abs(sines) / visibility), 0)[:, None]
    height = (1 - np.exp(-sines.clip(0) / 0.08))[:, None]
    air = (np.multiply(condition.horizon, 1 - height) + np.multiply(condition.zenith, height)) * (1 - clear) * sun
    gains, airs = (
        cv2.applyColorMap(index, table.clip(0, 255).astype(np.uint8)[:, None])
        for table in (clear * condition.light * sun * 200, air)
    )
    if condition.cloud is None:
        return cv2.add(cv2.multiply(pixels, gains, scale=1 / 200), airs)
    corner = rng.uniform((-32_000, -4e4), (-8000, 0))
    shadow, cover = (
        _paste(_clouds(), CLOUD_METRES, corner, camera.plane(level), cv2.BORDER_WRAP) for level in (0, CLOUD_HEIGHT)
    )
    gains = cv2.multiply(gains, cv2.merge([255 - shadow // 4] * 3), scale=1 / 255)
    pixels = cv2.add(cv2.multiply(pixels, gains, scale=1 / 200), airs)
    share = (elevations / 0.05).clip(0, 1) * cover / np.float32(255)
    return cv2.blendLinear(np.full_like(pixels, np.multiply(condition.cloud, sun)), pixels, share, 1 - share)


def _add_lights(pixels: np.ndarray, lights: Lights, camera: _Camera, condition: Condition) -> np.ndarray:
    spots, depths = camera.project(lights.xy)
    seen = (depths > 10) & ((spots >= 0) & (spots <= SIDE - 1)).all(1)
    (columns, rows), depths = spots[seen].round().astype(int).T, depths[seen, None]
    glow = np.zeros(pixels.shape, np.float32)
    power = (camera.focal / depths).clip(0.2, 4) * 3.5 * np.exp(-depths / condition.visibility)
    np.add.at(glow, (rows, columns), (lights.bgr[seen] * power).astype(np.float32))
    glow = cv2.GaussianBlur(glow, (5, 5), 0.8)
    return cv2.add(pixels, cv2.addWeighted(glow, 1, cv2.blur(glow, (9, 9)), 0.3, 0), dtype=cv2.CV_8U)


@cache
def _clouds() -> np.ndarray:
    rng = np.random.default_rng(0)
    cover = sum(smooth_noise(rng, (1000, 1000), cell) * weight for cell, weight in ((90, 1), (25, 0.5), (7, 0.25)))
    return np.clip(160 + 110 * cover, 0, 255).astype(np.uint8)
