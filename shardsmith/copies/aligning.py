"""Finds the turn and the crop that lay one picture on another."""

import functools
from typing import NamedTuple

import numpy as np

from shardsmith.copies import views
from shardsmith.images.likeness import SIDE, WEIGHTS

_ROUGH_SIDE = 6  # frequencies by which the first guess is made
_ZOOMS = np.array([0, 0.05, 0.1])  # cut from every side of the second picture
_LEAST_ROUGH_COSINE = 0.88  # copies reach 0.94, or 0.9 if they are brightened by half

_STEP = 0.005  # of an axis, to which cuts are rounded
_MOST_CUT = 0.14
_BLURS = (6, 9, 12)  # the frequencies at which each round of refining fades out
_DAMPING = np.eye(4, dtype=np.float32) / 100


class Aligned(NamedTuple):
    rows: np.ndarray  # the pairs that are at least roughly alike
    first: np.ndarray  # the coefficients of what both pictures show
    second: np.ndarray
    cuts: np.ndarray  # from the top, bottom, left and right of the first picture, or if negative, of the second


def align(first: np.ndarray, second: np.ndarray) -> Aligned:
    """Lays each picture of `second` on its fellow in `first`. Both are coefficients of shape (n, SIDE, SIDE)."""
    cosines, turns, cuts = _guess(first, second)
    rows = np.flatnonzero(cosines >= _LEAST_ROUGH_COSINE)
    first, second, turns, cuts = first[rows], second[rows], turns[rows], cuts[rows]
    for turn in range(1, views.TURNS):
        second[turns == turn] = views.turned(second[turns == turn], turn)
    for blur in _BLURS:
        cuts = (cuts + _correction(_cropped(first, cuts), _cropped(second, -cuts), blur)).clip(-_MOST_CUT, _MOST_CUT)
    return Aligned(rows, _cropped(first, cuts), _cropped(second, -cuts), cuts)


def lengths(pictures: np.ndarray) -> np.ndarray:
    """Gives each picture's norm, in a shape that it can be divided by. It is never zero."""
    flat = pictures.reshape(*pictures.shape[:-2], pictures.shape[-2] * pictures.shape[-1])
    return np.sqrt(np.vecdot(flat, flat) + 1e-12)[..., None, None]


def _guess(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Tries each crop of the first on each turn of a few zooms of the second. Gives the best cosine, turn and cuts."""

    def directions(pictures: np.ndarray) -> np.ndarray:
        weighted = pictures.reshape(len(pictures), -1, _ROUGH_SIDE**2) * WEIGHTS[:_ROUGH_SIDE, :_ROUGH_SIDE].ravel()
        return weighted * (1 / np.sqrt(np.vecdot(weighted, weighted) + 1e-12))[..., None]

    crops, zooms = _rough_croppers()
    zoomed = zooms @ second[:, None] @ zooms.swapaxes(1, 2)
    ours = directions(views.all_crops(first, crops).swapaxes(2, 3))
    theirs = directions(np.stack([views.turned(zoomed, turn) for turn in range(views.TURNS)], 1))
    cosines = (ours @ theirs.swapaxes(1, 2)).reshape(len(first), -1)
    down, across, turns, zoom = np.unravel_index(cosines.argmax(1), (len(crops), len(crops), views.TURNS, len(zooms)))
    return cosines.max(1), turns, np.hstack([views.CUTS[down], views.CUTS[across]]) - _ZOOMS[zoom, None]


def _correction(first: np.ndarray, second: np.ndarray, blur: float) -> np.ndarray:
    """Takes one Gauss-Newton step: the change of cuts that best explains the difference between the pictures."""
    weights = WEIGHTS * np.exp(-((WEIGHTS / blur) ** 2) / 2)
    first, second = first / lengths(first * weights), second / lengths(second * weights)
    middle, slopes = (first + second)[:, None] / 2, _slopes()
    changes = np.hstack([slopes @ middle, middle @ slopes.swapaxes(1, 2)]) * weights
    changes = changes.reshape(len(first), 4, SIDE * SIDE)
    difference = ((second - first) * weights).reshape(len(first), SIDE * SIDE, 1)
    return np.linalg.solve(changes @ changes.swapaxes(1, 2) + _DAMPING, changes @ difference)[..., 0]


def _cropped(spectra: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    top, bottom, left, right = np.rint(np.maximum(cuts, 0) / _STEP).astype(int).T
    return _croppers()[top, bottom] @ spectra @ _croppers()[left, right].swapaxes(1, 2)


@functools.cache
def _rough_croppers() -> tuple[np.ndarray, np.ndarray]:
    zooms = np.column_stack([_ZOOMS, _ZOOMS])
    return views.croppers(views.CUTS)[:, :_ROUGH_SIDE], views.croppers(zooms)[:, :_ROUGH_SIDE]


@functools.cache
def _croppers() -> np.ndarray:
    steps = round(_MOST_CUT / _STEP) + 1
    return views.croppers(np.moveaxis(np.indices((steps, steps)), 0, -1) * _STEP)


@functools.cache
def _slopes() -> np.ndarray:
    """Gives how an axis's coefficients change as it is cut at its start, and at its end."""
    return (views.croppers(np.eye(2) * _STEP) - views.croppers(np.eye(2) * -_STEP)) / (2 * _STEP)
