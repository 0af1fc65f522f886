"""The demo's script: which cameras there are, and what happens to them when."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ...models.errors import InputError
from ...models.images import decode, resize
from ...models.sources import Source
from .faults import FAULTS, add_sensor_noise
from .pavement import drop_screwdriver, pavement
from .street import Street

FPS = 10
SIZE_WH = (480, 270)
BASELINE_FRAMES = 96
ATTACKS = ("black", "replay", "covered", "frozen", "noise", "dazzled", "white", "blurred", "solid_colour")
ATTACK_SECONDS, ATTACK_SPACING, FIRST_ATTACK = 1.5, 4, 3
REPLAY_FRAMES = 25

Scene = Callable[[float], np.ndarray]
"""From seconds to BGR pixels."""


class Injection(NamedTuple):
    camera: str
    monitor: str
    kind: str
    start: float
    end: float


@dataclass
class Camera:
    name: str
    scene: Scene
    pavement: bool = False
    attacks: list[Injection] = field(default_factory=list)

    def frames(self, count: int) -> Iterator[np.ndarray]:
        rng, genuine = np.random.default_rng(0), deque(maxlen=REPLAY_FRAMES)
        for index in range(count):
            seconds = index / FPS
            attack = next((attack for attack in self.attacks if attack.start <= seconds < attack.end), None)
            if attack is None:
                pixels = self.scene(seconds)
                genuine.append(pixels)
            elif attack.kind == "frozen":
                pixels = genuine[-1]
            elif attack.kind == "replay":
                pixels = genuine[index - round(attack.start * FPS)]
            else:
                pixels = FAULTS[attack.kind](self.scene(seconds), np.random.default_rng(1))
            yield add_sensor_noise(pixels, rng)


@dataclass
class Fleet:
    seconds: float
    cameras: list[Camera]
    injections: list[Injection]
    drift_camera: str
    drift_every_seconds: float
    daylight: list[np.ndarray]
    """What the drift camera sees before night falls."""


def plan_fleet(seconds: float, video: Path | None = None) -> Fleet:
    # Looping a short video would be a true replay attack.
    frames = _read_video(video, seconds) if video else []
    seconds = len(frames) / FPS or seconds
    drift_step = min(max(round(seconds * FPS / BASELINE_FRAMES), 1), FPS)
    if frames:
        scenes = {f"video-{number}": lambda time: frames[round(time * FPS)] for number in (1, 2, 3)}
        daylight = frames[::drift_step]
        drift_camera = "video-dusk"

        def at_dusk(time: float, darkness: float, /) -> np.ndarray:
            return _night(frames[round(time * FPS)], darkness)

    else:
        names = ("bus-12", "van-7", "tram-3")
        scenes = {name: Street(100 + index, 7 + 2 * index, SIZE_WH).render for index, name in enumerate(names)}
        drift_camera, at_dusk = "gate-a", Street(110, 0, SIZE_WH).render
        daylight = [at_dusk(1000 + index * drift_step / FPS, 0) for index in range(BASELINE_FRAMES)]

    attacked = [Camera(name, scene) for name, scene in scenes.items()]
    _schedule_attacks(attacked, seconds)
    debris = Injection("runway-09", "fod", "debris", 0.3 * seconds, 0.75 * seconds)
    night = Injection(drift_camera, "drift", "night falls", 0.4 * seconds, seconds)
    dusk = Camera(
        drift_camera, lambda time: at_dusk(time, float(np.clip((time - night.start) / (0.15 * seconds), 0, 1)))
    )
    injections = [*(attack for camera in attacked for attack in camera.attacks), debris, night]
    rng = np.random.default_rng(1)
    return Fleet(
        seconds,
        [*attacked, Camera(debris.camera, _runway(debris), pavement=True), dusk],
        sorted(injections, key=lambda injection: injection.start),
        drift_camera,
        drift_step / FPS,
        [add_sensor_noise(pixels, rng) for pixels in daylight],
    )


def _schedule_attacks(cameras: list[Camera], seconds: float) -> None:
    """Spread as many of the attacks as fit, with time for each camera to recover."""
    room = seconds - FIRST_ATTACK - ATTACK_SECONDS
    kinds = ATTACKS[: max(0, int(room / ATTACK_SPACING * len(cameras) + 1))] if room >= 0 else ()
    for index, kind in enumerate(kinds):
        camera, start = (
            cameras[index % len(cameras)],
            FIRST_ATTACK + index * max(room / len(kinds), ATTACK_SPACING / len(cameras)),
        )
        start = round(start * FPS) / FPS
        camera.attacks.append(Injection(camera.name, "camera", kind, start, start + ATTACK_SECONDS))


def _runway(debris: Injection) -> Scene:
    empty = pavement(np.random.default_rng(7), SIZE_WH)
    littered = empty.copy()
    drop_screwdriver(littered, (300, 170), 80, 0.6)
    return lambda seconds: littered if debris.start <= seconds < debris.end else empty


def _night(pixels: np.ndarray, darkness: float) -> np.ndarray:
    curve = 255 * (np.arange(256)[:, None] / 255) ** (1 + 1.5 * darkness) * (1 - darkness * np.array([0.8, 0.65, 0.5]))
    return cv2.LUT(pixels, curve.astype(np.uint8)[None])


def _read_video(path: Path, seconds: float) -> list[np.ndarray]:
    frames = []
    for shot in islice(Source(path, FPS), round(min(seconds, 120) * FPS)):
        pixels = decode(shot.picture).pixels
        scale = min(1, 640 / max(pixels.shape[:2]))
        frames.append(resize(pixels, (round(pixels.shape[1] * scale), round(pixels.shape[0] * scale))))
    if len(frames) < 2 * FPS:
        raise InputError(f"{path}: the demo needs a video of at least two seconds")
    return frames
