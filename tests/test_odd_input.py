"""A picture that crashed a monitor would crash its worker at every restart."""

import cv2
import msgspec
import numpy as np
import pytest
from support import street

from framewatch.models.camera import CameraMonitor, CameraState
from framewatch.models.fod import Detector
from framewatch.models.images import resize
from framewatch.models.monitor import Frame
from framewatch.training.simulator.faults import FAULTS


def odd_picture(rng, pixels):
    if rng.random() < 0.5:
        pixels = list(FAULTS.values())[rng.integers(len(FAULTS))](pixels, rng)
    if rng.random() < 0.5:
        pixels = cv2.convertScaleAbs(pixels, alpha=np.exp(rng.normal(-0.5, 1.5)), beta=rng.choice([0, 100, 232]))
    if rng.random() < 0.4:
        pixels = resize(pixels, rng.choice([1, 2, 7, 64, 333, 2500], 2, replace=False).tolist())
    return cv2.imencode(rng.choice([".jpg", ".png"]), pixels)[1].tobytes()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(8))
def test_the_camera_monitor_has_a_verdict_for_any_picture(predictor, seed):
    rng, state, seconds = np.random.default_rng(seed), CameraState(), 1.8e9
    monitor = CameraMonitor(predictor, sensitivity=seed / 7)
    for seq, pixels in enumerate(street(speed=8 * (seed % 2)) * 2):
        odd = rng.random() < 0.15 * (1 + seed // 2)
        seconds += rng.choice([0, -5, 1e-6, 1e6]) if odd and rng.random() < 0.3 else 0.1
        (outcome,) = monitor.process([Frame("bus", odd_picture(rng, pixels) if odd else pixels, seq, seconds)], [state])
        assert msgspec.json.decode(msgspec.json.encode(outcome.result))["anomalous"] in (True, False)
        assert np.isfinite(state.scores).all()


def test_boxes_stay_inside_any_picture():
    rng, detector, boxes = np.random.default_rng(0), Detector(min_score=0.02), 0
    for _ in range(60):
        picture = detector.prepare(odd_picture(rng, street()[0]))
        for x, y, width, height in (found.box for found in detector.detect([picture])[0]):
            assert 0 <= x < x + width <= picture.source_wh[0] + 1e-6
            assert 0 <= y < y + height <= picture.source_wh[1] + 1e-6
            boxes += 1
    assert boxes
