"""The camera monitor, between the decode that it cannot avoid and the paper's pipeline."""

import cv2
import numpy as np

from framewatch.models.camera import CameraMonitor, CameraState, Predictor
from framewatch.models.camera.predictor import SHIPPED
from framewatch.models.monitor import Frame

from .timing import (
    FULL_HD,
    ONE_CORE,
    SMALL,
    Results,
    as_folder,
    command_line,
    each_of,
    footage,
    ms,
    opponent,
    race,
    timed,
)

CAMERAS = 16
FLOOR, PAPER, SINGLY, TOGETHER = (
    "Reduced decode and resize alone",
    "The paper's pipeline",
    "Library, frame by frame",
    f"Library, {CAMERAS} cameras a batch",
)


def decode_alone(image: bytes, flag: int = cv2.IMREAD_REDUCED_GRAYSCALE_8) -> None:
    cv2.resize(cv2.imdecode(np.frombuffer(image, np.uint8), flag), (64, 64), interpolation=cv2.INTER_AREA)


def column(results: Results, size_wh: tuple[int, int], flag: int) -> dict[str, float]:
    images, monitor = footage(size_wh), CameraMonitor(Predictor("default", ONE_CORE))
    folder = as_folder(results.scratch / f"camera-{size_wh[0]}", images)

    def watch(cameras: int, frames: int) -> None:
        states, apart = [CameraState() for _ in range(cameras)], len(images) // CAMERAS // 2
        for seq in range(frames):
            monitor.process([Frame(str(n), images[seq + n * apart], seq, seq / 30) for n in range(cameras)], states)

    files = [folder / f"{index}.jpg" for index in range(8)]
    contestants = {
        FLOOR: each_of(lambda image: decode_alone(image, flag), images),
        PAPER: lambda: float(opponent("paper_pipeline", SHIPPED["paper"], *files)),
        SINGLY: timed(lambda: watch(1, len(images)), len(images)),
        TOGETHER: timed(lambda: watch(CAMERAS, 300), CAMERAS * 300),
        "`camera scan`": command_line(len(images), "camera", "scan", folder, "--fps", 30, "--json"),
    }
    return race(contestants)


def measure(results: Results) -> None:
    large = column(results, FULL_HD, cv2.IMREAD_REDUCED_GRAYSCALE_8)
    small = column(results, SMALL, cv2.IMREAD_REDUCED_GRAYSCALE_4)
    results.table("camera", "Camera, ms a frame", {"640x320": small, "1080p, upscaled": large})
    ours, work = large[TOGETHER], "Camera monitor, 1080p JPEG, one core"
    results.target(
        work, ms(ours), f"reduced decode and resize alone: {ms(large[FLOOR])}", ours / large[FLOOR], most=1.5
    )
    results.target("The same", ms(ours), f"the paper's pipeline: {ms(large[PAPER])}", large[PAPER] / ours, least=100)
