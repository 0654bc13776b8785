"""A perceptual hash that survives resizing and re-encoding, taken from pixels that are decoded already.

It is 64 bytes: the mean grey level, the contrast on a logarithmic scale, and the direction of the 62 lowest
cosine-transform coefficients. The usual hash keeps only their signs, which among a million photos match by
chance; with magnitudes, a candidate pair can be confirmed. Hashes stand in `_meta/sources/`, so a change
here needs a new ENCODER_REVISION.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

HASH_BYTES = 64

_CONTRAST_STEPS = 16  # to each doubling
_FREQUENCIES = np.arange(8)
_MOST_VALUES = 32_000  # beyond it, BLAS would wake threads on cores that have work of their own
_LEAST_CONTRAST = 1.0  # below it, an image is blank but for noise
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # JPEG's, so that grey and colour decodes agree

# Photos have most of their energy at the lowest frequencies. Unweighted, all landscapes would look alike.
_WEIGHTS = np.hypot(*np.meshgrid(_FREQUENCIES, _FREQUENCIES)).astype(np.float32).ravel()[1:-1]


class Glimpse(NamedTuple):
    """As much of an image as its hash needs: at most 50 kB."""

    cells: np.ndarray  # of shape (rows, columns, 1 or 3)
    height: float  # how many rows the image really spans, as the last may be a partial one
    width: float


def glimpse(pixels: np.ndarray, size: tuple[int, int]) -> Glimpse | None:
    """Of uint8 pixels that show an image of `size`, maybe reduced. None if they are too few to tell it by."""
    rows, columns, _ = pixels.shape
    if rows < 8 or columns < 8:
        return None
    height, width = _extent(rows, size[0]), _extent(columns, size[1])
    if pixels.size > _MOST_VALUES:
        pixels, height = _shrink(pixels, height)
        pixels, width = _shrink(pixels.swapaxes(0, 1), width)
        pixels = pixels.swapaxes(0, 1)
    return Glimpse(pixels, height, width)


def perceptual_hashes(glimpses: Sequence[Glimpse]) -> list[str]:
    """In hex, and empty for a blank image. Many at once cost a fraction of one after each decode."""
    spectra = np.array([_spectrum(*each) for each in glimpses], np.float32).reshape(-1, HASH_BYTES)
    shapes = spectra[:, 1:-1] * _WEIGHTS
    contrasts = np.maximum(np.linalg.norm(shapes, axis=1), _LEAST_CONTRAST)
    columns = [spectra[:, 0], _CONTRAST_STEPS * np.log2(contrasts), shapes * (127 / contrasts[:, None])]
    hashes = np.rint(np.column_stack(columns)).astype(np.int16).astype(np.uint8)
    is_blank = (contrasts == _LEAST_CONTRAST).tolist()
    return ["" if blank else row.tobytes().hex() for row, blank in zip(hashes, is_blank, strict=True)]


def _spectrum(cells: np.ndarray, height: float, width: float) -> np.ndarray:
    rows, columns, channels = cells.shape
    waves = _cosines(rows, height).dot(cells.reshape(rows, -1).astype(np.float32, copy=False))
    if channels == 3:
        waves = waves.reshape(-1, 3).dot(_LUMA).reshape(-1, columns)
    return waves.dot(_cosines(columns, width).T)


def _extent(cells: int, length: int) -> float:
    """A reduced JPEG decode pads its last cell."""
    for factor in (8, 4, 2):
        if -(-length // factor) == cells:
            return length / factor
    return cells


def _shrink(pixels: np.ndarray, extent: float) -> tuple[np.ndarray, float]:
    """Averages runs of rows, down to between 32 and 64 of them. The last run may be short."""
    factor = max(1, len(pixels) // 32)
    pixels = np.ascontiguousarray(pixels)
    whole = len(pixels) // factor * factor
    total = np.uint16 if pixels.dtype == np.uint8 and factor <= 256 else np.float32  # narrow sums are faster
    means = pixels[:whole].reshape(-1, factor, *pixels.shape[1:]).sum(1, total) / np.float32(factor)
    if whole < len(pixels):
        means = np.concatenate([means, pixels[whole:].mean(0, np.float32, keepdims=True)])
    return means, extent / factor


@functools.lru_cache(4096)
def _cosines(cells: int, extent: float) -> np.ndarray:
    """Each cosine's integral over each cell, which makes the transform the same at any resolution."""
    edges = np.arange(cells + 1) / extent
    edges[-1] = 1
    return np.diff(edges * np.sinc(np.outer(_FREQUENCIES, edges))).astype(np.float32)
