import json
import os
import subprocess
import sys
import time
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from framewatch.models.drift.embedding import Embedding
from framewatch.models.drift.extractors import EXTERNAL
from framewatch.models.images import encode_jpeg
from framewatch.models.incidents import Alert
from framewatch.training.simulator.faults import add_sensor_noise
from framewatch.training.simulator.pavement import drop_screwdriver, pavement
from framewatch.training.simulator.street import Street

FRAMEWATCH = [sys.executable, "-m", "framewatch.cli"]
POISONED_FRAMEWATCH = [sys.executable, str(Path(__file__).with_name("poisoned_cli.py"))]


def framewatch(*arguments, status=0, env=None):
    command = [*FRAMEWATCH, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env={**os.environ, **(env or {})})
    assert done.returncode == status, done.stderr or done.stdout
    assert "Traceback" not in done.stderr
    return done


def json_lines(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


def wait_for(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)
    return result


@cache
def street(seed=50, speed=8, count=120, fps=10):
    """Frames of a street that no shipped model has seen."""
    scene = Street(seed, speed, (320, 180))
    return tuple(scene.render(index / fps) for index in range(count))


def jpegs(frames, seed=0):
    rng = np.random.default_rng(seed)
    return [encode_jpeg(add_sensor_noise(pixels, rng), 85) for pixels in frames]


def features(count, dimensions=64, shift=0.0, seed=0):
    mixing = np.random.default_rng(99).normal(size=(dimensions, dimensions)) / np.sqrt(dimensions)
    return (np.abs(np.random.default_rng(seed).normal(size=(count, dimensions)) @ mixing) + shift).astype(np.float32)


def embeddings(rows, batch_size=None, session="s", start=0, **fields):
    """One a second."""
    common = {"source": "gate", "session": session, "batch_size": batch_size, "recipe": EXTERNAL} | fields
    return [
        Embedding(
            seq=seq, captured_at=start + seq, made_at=start + seq, features=row.tobytes(), dimensions=len(row), **common
        )
        for seq, row in enumerate(rows)
    ]


def write_video(path, frames, fps=10):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), fps, frames[0].shape[1::-1])
    for pixels in frames:
        writer.write(pixels)
    writer.release()
    return path


def write_images(folder, images):
    folder.mkdir(parents=True, exist_ok=True)
    for index, image in enumerate(images):
        (folder / f"frame{index}.jpg").write_bytes(image)
    return folder


def alert(source, state="opened", kind="black", incident=None, at=1.8e9, monitor="camera", **fields):
    incident = incident or f"incident-of-{source}"
    common = {"monitor": monitor, "source": source, "kind": kind, "state": state, "seq": 1}
    return Alert(id=f"{incident}-{state}", incident=incident, time=datetime.fromtimestamp(at, UTC), **common, **fields)


def runway(count, objects=((300, 170),)):
    """JPEG frames of pavement with screwdrivers on it."""
    pixels = pavement(np.random.default_rng(7), (480, 270))
    for centre in objects:
        drop_screwdriver(pixels, centre, 80, 0.6)
    return jpegs([pixels] * count)
