"""Choosing the score from which a detection is reported."""

import numpy as np

from ...models.fod import Detector
from ...models.fod.tiles import SIDE, intersections
from .synthesis.scenes import SceneMaker

LOWEST_THRESHOLD = 0.15
FALSE_ALARM_COST = 50
"""In missed objects. These scenes hold several objects each, and a runway next to none."""


def choose_threshold(detector: Detector, maker: SceneMaker, pictures: int) -> float:
    """The score with the least cost, ignoring class, on randomised scenes of held-out photographs."""
    rng, found = np.random.default_rng(0), []
    for _ in range(pictures):
        scene, seen = maker.scene(rng, SIDE), set()
        for detection in detector.search(detector.prepare(scene.pixels), min_score=LOWEST_THRESHOLD).detections:
            (shared,) = intersections(detection.xyxy[None], scene.xyxy)
            if not shared.any():
                found.append((detection.score, -FALSE_ALARM_COST))
            elif shared.argmax() not in seen:
                seen.add(shared.argmax())
                found.append((detection.score, 1))
    if not found:
        return LOWEST_THRESHOLD
    scores, gains = np.array(sorted(found, reverse=True)).T
    return round(float(scores[gains.cumsum().argmax()]), 2)
