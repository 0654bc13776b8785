"""Measures how blurred a picture is, whatever its size, its contrast and the amount of plain or soft background."""

import cv2
import numpy as np

from shardsmith.images import geometry

_SIDE = 256  # a longer side is shrunk to this; a shorter one is never enlarged, which would blur it
_PROBE = 1.5  # pixels
_MOST = 8.0
_LEAST_SLOPE = 1.0  # grey levels a pixel


def blur_of(pixels: np.ndarray) -> float:
    """Gives the width in pixels of the sharpest edges, in the direction where they are softest, or 0 without any.

    A Gaussian of deviation p flattens an edge of deviation s by sqrt(1 + p²/s²), from which s follows.
    """
    small = geometry.resize(pixels, geometry.fit_within(pixels.shape[:2], _SIDE))
    grey = small.astype(np.float32).mean(2)
    if min(grey.shape) < 8:
        return 0.0
    sharp, soft = _steepest(grey), _steepest(cv2.GaussianBlur(grey, (0, 0), _PROBE))
    has_edges = soft > max(_LEAST_SLOPE, soft.max() / 10)
    ratios = sharp[has_edges] / soft[has_edges]
    return float(_PROBE / np.sqrt(max(ratios.min() ** 2 - 1, (_PROBE / _MOST) ** 2))) if len(ratios) else 0.0


def _steepest(grey: np.ndarray) -> np.ndarray:
    """Gives a mean that the steepest slopes decide: across, down and along both diagonals."""
    here = grey[:-1, :-1]
    steps = (grey[:-1, 1:] - here, grey[1:, :-1] - here, grey[1:, 1:] - here, grey[1:, :-1] - grey[:-1, 1:])
    return np.array([np.square(np.square(np.square(step))).mean(dtype=np.float64) ** (1 / 8) for step in steps])
