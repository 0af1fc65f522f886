"""What real pavement carries and debris is not: paint, cracks, joints, rubber, stains, patches and lights."""

import cv2
import numpy as np

from .pavement import smooth_noise

PAINTS = ((235, 235, 235), (235, 235, 235), (50, 190, 230), (70, 165, 235))
LAMPS = ((255, 255, 255), (255, 120, 40), (120, 255, 60), (40, 190, 255), (50, 50, 255))


def surface(rng: np.random.Generator, size_wh: tuple[int, int]) -> np.ndarray:
    """Bare ground, from smooth concrete to coarse or grooved asphalt."""
    cells = (rng.uniform(1.2, 2.5), rng.uniform(2.5, 6), 25, 110)
    shade = np.ones(size_wh[::-1], np.float32)
    for cell in cells:
        shade += smooth_noise(rng, size_wh, cell) * float(np.exp(rng.uniform(-4.8, -2.2)))
    if rng.random() < 0.25:
        stretched = (
            (max(2, size_wh[0] // 40), size_wh[1]) if rng.random() < 0.5 else (size_wh[0], max(2, size_wh[1] // 40))
        )
        shade += cv2.resize(smooth_noise(rng, stretched, rng.uniform(1.5, 8)), size_wh) * rng.uniform(0.02, 0.09)
    colour = rng.uniform(45, 215) * np.exp(rng.normal(0, rng.choice([0.02, 0.02, 0.12]), 3))
    return cv2.merge([cv2.convertScaleAbs(shade, alpha=level) for level in colour])


def add_wear(rng: np.random.Generator, pixels: np.ndarray, count: int) -> None:
    marks = (_paint, _paint, _crack, _crack, _joint, _rubber, _stain, _stain, _patch, _grit, _lights)
    for index in rng.integers(len(marks), size=count):
        marks[index](rng, pixels)


def tint(pixels: np.ndarray, cover: np.ndarray, colour: tuple[float, ...], opacity: float) -> None:
    """Lay a colour over the pixels, as thick as the uint8 `cover` says."""
    x, y, width, height = cv2.boundingRect(cover)
    if width:
        part, weight = pixels[y : y + height, x : x + width], cover[y : y + height, x : x + width]
        share = np.multiply(weight, opacity / 255, dtype=np.float32)
        paint = cv2.merge([np.full_like(weight, round(level)) for level in colour])
        part[:] = cv2.blendLinear(part, paint, 1 - share, share)


def _blank(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(pixels.shape[:2], np.uint8), np.array(pixels.shape[1::-1])


def _direction(rng: np.random.Generator) -> np.ndarray:
    angle = rng.uniform(0, 2 * np.pi)
    return np.array([np.cos(angle), np.sin(angle)])


def _across(rng: np.random.Generator, size: np.ndarray, bend: float = 0) -> np.ndarray:
    """Points of a line that runs out of the picture at both ends."""
    along, steps = _direction(rng), np.linspace(-1.5, 1.5, 120)[:, None]
    return rng.random(2) * size + size.max() * (steps * along + bend * steps**2 * along[::-1] * [1, -1])


def _stroke(cover: np.ndarray, points: np.ndarray, width: float, level: int = 255) -> None:
    cv2.polylines(cover, [points.astype(np.int32)], False, level, max(1, round(width)), cv2.LINE_AA)


def _worn(rng: np.random.Generator, cover: np.ndarray, wear: float) -> np.ndarray:
    grain = smooth_noise(rng, (cover.shape[1], cover.shape[0]), rng.uniform(2, 7))
    return cv2.multiply(cover, cv2.convertScaleAbs((1 - wear * (grain + 0.5)).clip(0, 1), alpha=255), scale=1 / 255)


def _paint(rng: np.random.Generator, pixels: np.ndarray) -> None:
    cover, size = _blank(pixels)
    width, line = np.exp(rng.uniform(1.1, 4)), _across(rng, size, rng.choice([0, 0, rng.uniform(0, 0.6)]))
    normal = (line[61] - line[59])[::-1] * [1, -1] / np.linalg.norm(line[61] - line[59])
    line = line[rng.integers(52, 62) :] if rng.random() < 0.35 else line
    for place in range(rng.choice([1, 1, 2, 3])):
        edge = line + normal * width * place * 1.8
        cv2.fillPoly(cover, [np.vstack([edge, edge[::-1] + normal * width]).astype(np.int32)], 255, cv2.LINE_AA)
    if rng.random() < 0.2:
        tint(pixels, cv2.dilate(cover, np.ones((9, 9), np.uint8)), (30, 30, 30), 0.8)
    tint(pixels, _worn(rng, cover, rng.uniform(0, 0.5)), PAINTS[rng.integers(len(PAINTS))], rng.uniform(0.4, 0.95))


def _crack(rng: np.random.Generator, pixels: np.ndarray) -> None:
    cover, size = _blank(pixels)
    sealed = rng.random() < 0.2
    line = _across(rng, size) + rng.normal(0, rng.uniform(1, 3.5), (120, 2)).cumsum(0)
    _stroke(cover, line, rng.uniform(3, 9) if sealed else rng.uniform(1, 2.4))
    for start in rng.integers(40, 80, rng.integers(5)):
        _stroke(cover, line[start] + (rng.normal(0, 2.5, (16, 2)) + 3 * _direction(rng)).cumsum(0), 1, 190)
    tint(pixels, cover if sealed else _worn(rng, cover, 0.45), (25, 25, 25), rng.uniform(0.3, 0.9))


def _joint(rng: np.random.Generator, pixels: np.ndarray) -> None:
    cover, size = _blank(pixels)
    line, width = _across(rng, size), rng.uniform(1, 5)
    _stroke(cover, line, width)
    _stroke(cover, line[60] + (line - line[60])[:, ::-1] * [1, -1] + _direction(rng) * 60, width)
    tint(pixels, cover, (35, 35, 35), rng.uniform(0.3, 0.9))


def _rubber(rng: np.random.Generator, pixels: np.ndarray) -> None:
    cover, size = _blank(pixels)
    line, step = _across(rng, size, rng.uniform(0, 0.25)), _direction(rng) * rng.uniform(3, 9)
    for rib in range(rng.integers(2, 9)):
        start = rng.integers(20, 55)
        _stroke(cover, line[start : start + 60] + rib * step, rng.uniform(2, 9), int(rng.integers(110, 255)))
    tint(pixels, _worn(rng, cv2.blur(cover, (3, 3)), 0.2), (22, 22, 22), rng.uniform(0.25, 0.8))


def _stain(rng: np.random.Generator, pixels: np.ndarray) -> None:
    """Oil, water and rust: the ground's own grain shows through."""
    size_wh, cell = (pixels.shape[1], pixels.shape[0]), np.exp(rng.uniform(2.3, 4.6))
    field = smooth_noise(rng, size_wh, cell) + smooth_noise(rng, size_wh, cell / 4) * rng.uniform(0.15, 0.4)
    cover = cv2.convertScaleAbs(((field - rng.uniform(0.6, 2)) * rng.uniform(0.7, 4)).clip(0, 1), alpha=255)
    colour = ((20, 20, 20), (20, 20, 20), (30, 60, 100), (220, 220, 220))[rng.integers(4)]
    tint(pixels, cover, colour, rng.uniform(0.12, 0.45))


def _patch(rng: np.random.Generator, pixels: np.ndarray) -> None:
    cover, size = _blank(pixels)
    corners = cv2.boxPoints((tuple(rng.random(2) * size), tuple(rng.uniform(130, 500, 2)), rng.uniform(0, 90)))
    cv2.fillPoly(cover, [corners.astype(np.int32)], 255, cv2.LINE_AA)
    tint(pixels, _worn(rng, cover, 0.15), (rng.choice([20, 200]),) * 3, rng.uniform(0.1, 0.4))


def _grit(rng: np.random.Generator, pixels: np.ndarray) -> None:
    cover, size = _blank(pixels)
    for place in rng.random((rng.integers(3, 60), 2)) * size:
        _stroke(cover, place + rng.uniform(-1.2, 1.2, (2, 2)), rng.uniform(1, 2.6), int(rng.integers(60, 255)))
    tint(pixels, cover, (rng.choice([25, 230]),) * 3, rng.uniform(0.3, 0.8))


def _lights(rng: np.random.Generator, pixels: np.ndarray) -> None:
    """A row of lit runway lights: a glow, perhaps on the flush disc of an inset fitting."""
    size, radius = np.array(pixels.shape[1::-1]), np.exp(rng.uniform(0.7, 2.9))
    step, flatness = _direction(rng) * radius * rng.uniform(8, 25), rng.uniform(0.4, 1)
    centres = rng.random(2) * size + np.arange(-3, 4)[:, None] * step

    def discs(share: float) -> np.ndarray:
        cover, axes = _blank(pixels)[0], (round(radius * share), round(radius * share * flatness))
        for x, y in centres:
            cv2.ellipse(cover, (int(x), int(y)), axes, 0, 0, 360, 255, -1, cv2.LINE_AA)
        return cover

    if rng.random() < 0.5:
        tint(pixels, discs(2.1), (30, 30, 30), 0.6)
        tint(pixels, discs(1.9), (rng.uniform(90, 190),) * 3, 0.8)
    glow = cv2.stackBlur(discs(1.3), (2 * round(1.5 * radius) + 1,) * 2)
    tint(pixels, glow, LAMPS[rng.integers(len(LAMPS))], 1)
    tint(pixels, cv2.blur(discs(0.5), (3, 3)), (255, 255, 255), 1)
