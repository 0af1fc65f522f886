"""MSE and SSIM of uint8 pictures, equal to scikit-image's with its defaults."""

import cv2
import numpy as np

_WINDOW = 7
_AREA, _ONES = _WINDOW**2, np.ones(_WINDOW, np.float32)
# Twice the usual C1 and C2, in the units of squared sums and of sample variances.
_CONSTANTS = np.array([2.55**2 * _AREA, 7.65**2 * (_AREA - 1)], np.float32).reshape(2, 1, 1) * 2 * _AREA


def mse(first: np.ndarray, second: np.ndarray) -> float:
    return cv2.norm(first, second, cv2.NORM_L2SQR) / first.size


def ssim(first: np.ndarray, second: np.ndarray) -> float:
    # Sum and difference need four window sums where the textbook form needs five. In float32 these are exact.
    terms = np.empty((4, *first.shape), np.float32)
    cv2.add(first, second, terms[0], dtype=cv2.CV_32F)
    cv2.subtract(first, second, terms[1], dtype=cv2.CV_32F)
    np.square(terms[:2], terms[2:])
    sums = cv2.sepFilter2D(terms.reshape(-1, first.shape[1]), -1, _ONES, _ONES).reshape(terms.shape)
    np.square(sums[:2], sums[:2])
    sums[2:] *= _AREA
    sums[2:] -= sums[:2]
    sums[0::2] += _CONSTANTS
    ratios = (sums[0::2] - sums[1::2]) / (sums[0::2] + sums[1::2])
    edge = _WINDOW // 2
    return cv2.mean((ratios[0] * ratios[1])[edge:-edge, edge:-edge])[0]


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's, of float arrays; 0 where either is constant."""
    left, right = first - cv2.mean(first)[0], second - cv2.mean(second)[0]
    return float(np.vdot(left, right) / (np.sqrt(np.vdot(left, left) * np.vdot(right, right)) + 1e-6))
