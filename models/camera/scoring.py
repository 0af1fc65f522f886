"""A frame measured against the one expected and the ones before."""

import cv2
import numpy as np

from . import similarity
from .blank import FLAT
from .calibration import Scores
from .look import Look, edge_likeness, edges_of, halve
from .state import CameraState

TEXTURED_CELLS = 24


def score_frame(
    look: Look, view: np.ndarray, expected: np.ndarray, distances: np.ndarray, state: CameraState
) -> Scores:
    last = state.last_fingerprint
    exposure = (cv2.mean(look.fingerprint)[0] + 1) / (cv2.mean(last)[0] + 1)
    change = halve(np.abs(look.fingerprint - exposure * last)).ravel()
    # Only texture shows motion.
    telling = np.sort(change[look.texture.argsort(axis=None, kind="stable")[-TEXTURED_CELLS:]])
    edges = look.edges if view is look.square else edges_of(halve(view.astype(np.float32)))
    return Scores(
        mse=similarity.mse(expected, view),
        ssim=similarity.ssim(expected, view),
        likeness=edge_likeness(edges, expected),
        motion=float(telling[TEXTURED_CELLS * 2 // 5]),
        peak=float(change.max()),
        wander=float(distances[-min(len(distances), state.clock.frames_in(2))]),
        sharpness=look.sharpness,
        detail=look.detail,
        glare=look.glare,
        black_level=look.black_level,
        contrast=look.contrast,
        flat=np.count_nonzero(look.texture < FLAT) / look.texture.size,
    )
