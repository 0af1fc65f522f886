"""A street seen from a moving vehicle or from a fixed pole, by day or night."""

import math

import cv2
import numpy as np

from .pavement import smooth_noise

_LOT_METRES = 9
_LOTS_IN_VIEW = 16
_TEXTURE_CELLS = 512


class Street:
    """The same seed gives the same street; no stretch of it repeats."""

    def __init__(self, seed: int, speed: float, size_wh: tuple[int, int] = (640, 360)) -> None:
        """`speed` is in metres a second; 0 is a fixed camera that watches traffic."""
        self._seed, self._speed, self.size_wh = seed, speed, size_wh
        width, height = size_wh
        rng = np.random.default_rng(seed)
        self._focal, self._horizon = 0.8 * width, int(0.45 * height)
        self._height = 1.5 if speed else 4.5
        side = (_TEXTURE_CELLS, _TEXTURE_CELLS)
        self._texture = 1 + 0.05 * smooth_noise(rng, side, 3) + 0.07 * smooth_noise(rng, side, 25)
        self._depth = (self._focal * self._height / (np.arange(height - self._horizon) + 1))[:, None]
        clouds = (smooth_noise(rng, (width, self._horizon), 60) * 0.3 + 0.2).clip(0, 1)[..., None]
        self._sky = (np.array([225, 180, 140]) * (1 - clouds) + 232 * clouds).astype(np.uint8)

    def render(self, seconds: float, darkness: float = 0) -> np.ndarray:
        """The BGR view at a time; `darkness` runs from 0 at noon to 1 at night."""
        travelled = self._speed * seconds
        sway = 1.2 * math.sin(travelled / 23) + 0.5 * math.sin(travelled / 7.3)
        pixels = np.vstack([self._sky, self._ground(travelled, sway)])
        daylight = 1 - 0.8 * darkness
        pixels = cv2.convertScaleAbs(pixels, alpha=daylight)

        def face(x: float, y: float, depth: float, wide: float, tall: float, colour: np.ndarray) -> None:
            scale = self._focal / depth
            left, bottom = self.size_wh[0] / 2 + (x - sway) * scale, self._horizon + (self._height - y) * scale
            corners = np.array([[left, bottom], [left + wide * scale, bottom - tall * scale]]) * 16
            start, end = corners.astype(int).tolist()
            cv2.rectangle(pixels, start, end, colour.tolist(), -1, cv2.LINE_AA, 4)

        first_lot = int(travelled / _LOT_METRES) + 1
        for lot in reversed(range(first_lot, first_lot + _LOTS_IN_VIEW)):
            rng, depth = np.random.default_rng([self._seed, lot]), lot * _LOT_METRES - travelled + 3
            for side in (-1, 1):
                wide, tall = rng.uniform(4, 9), rng.uniform(3, 14)
                x = side * (rng.uniform(7, 10) + wide / 2) - wide / 2
                face(x, 0, depth, wide, tall, (rng.uniform(60, 190) + rng.uniform(-25, 25, 3)) * daylight)
                glass = np.array([70, 55, 45]) * (1 - darkness) + np.array([110, 190, 225]) * darkness
                for floor in np.arange(1.2, tall - 1.5, 3):
                    for window in np.arange(0.7, wide - 1.5, 2.2):
                        face(x + window, floor, depth, 1, 1.3, glass)
        newest = int(seconds / 3)
        for car in range(newest + 4, newest, -1):
            rng = np.random.default_rng([self._seed, car, 1])
            lane, depth = rng.uniform(-4.6, -3.6), 3 + (car * 3 - seconds) * 11
            face(lane, 0.2, depth, 1.8, 1.3, rng.uniform(30, 210, 3) * daylight)
            for lamp in (0.1, 1.4):
                face(lane + lamp, 0.6, depth, 0.3, 0.2, np.array([215, 235, 240]))
        return pixels

    def _ground(self, travelled: float, sway: float) -> np.ndarray:
        across = (np.arange(self.size_wh[0]) - self.size_wh[0] / 2) * self._depth / self._focal + sway
        along = np.broadcast_to(self._depth + travelled, across.shape)
        columns, rows = [(axis * 4 % _TEXTURE_CELLS).astype(np.float32) for axis in (across, along)]
        shade = cv2.remap(self._texture, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
        paint = (np.abs(np.abs(across) - 5) < 0.1) | ((np.abs(across + 1.8) < 0.08) & (along % 7.7 < 3))
        surface = np.where(paint, 2, np.abs(across) > 5.5)
        colours = np.array([[105, 102, 100], [70, 125, 95], [205, 205, 205]], np.float32)[surface]
        return (colours * shade[..., None]).clip(0, 255).astype(np.uint8)
