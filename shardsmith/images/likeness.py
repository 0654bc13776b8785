"""Makes an image's signature, which is as much of its grey picture as it takes to know a copy.

It is made from pixels that are decoded already. Its sums are of whole numbers, so that neither their order nor the
processor changes a byte, and `jpeg_kernel/signature.c` gives the same several times sooner.

It is 258 bytes: the mean grey level, the contrast on a logarithmic scale, how much of the picture is plain, and the
rest of its 16 by 16 lowest cosine-transform coefficients. Those are a thumbnail, which can be cropped and turned.

Signatures stand in `_meta/sources/` as `phash`. Older datasets have 64 of these bytes there, in hex.
"""

import base64
import functools
import math
from collections.abc import Sequence

import numpy as np

from shardsmith.images import jpeg_kernel

REVISION = 3  # of the signature, for those who keep any
SIDE = 16
SIGNATURE_BYTES = 2 + SIDE * SIDE  # a multiple of 3, so that joined texts are still Base64
LEVEL, CONTRAST, PLAINNESS, COEFFICIENTS = 0, 1, 2, slice(3, None)
BLANK = bytes(SIGNATURE_BYTES)

_CONTRAST_STEPS = 16  # to each doubling
_FREQUENCIES = np.arange(SIDE)
_LEAST_SIDE = 8
_MOST_VALUES = 16_000  # more are averaged first, into 32 to 63 cells on a side
_LEAST_CELLS = 32
_LUMA = np.array([19595, 38470, 7471])  # JPEG's, in 16 bits, so that grey and colour decodes agree
_CELL_BITS, _GREY_BITS, _COSINE_BITS, _WAVE_BITS = 8, 6, 17, 14  # after the point

# Photos have most of their energy at the lowest frequencies. Unweighted, all landscapes would look alike.
_SQUARED_WEIGHTS = np.add.outer(_FREQUENCIES**2, _FREQUENCIES**2)
WEIGHTS = np.sqrt(_SQUARED_WEIGHTS).astype(np.float32)

# Where the bytes of an old hash lie in a signature.
OLD_BYTES = np.r_[LEVEL, CONTRAST, 2 + np.arange(SIDE * SIDE).reshape(SIDE, SIDE)[:8, :8].ravel()[1:-1]]

_OLD_TEXT_LENGTH = 2 * len(OLD_BYTES)
_NO_TEXT = base64.b64encode(BLANK).decode()


def signature(pixels: np.ndarray, size: tuple[int, int]) -> bytes | None:
    """Takes uint8 pixels that show an image of `size`, maybe reduced. Gives None if they are too few to tell it by."""
    rows, columns, _ = shape = pixels.shape
    if rows < _LEAST_SIDE or columns < _LEAST_SIDE:
        return None
    if kernel := jpeg_kernel.KERNEL:
        return kernel.signature(np.ascontiguousarray(pixels), shape, size)
    down, across = (max(1, count // _LEAST_CELLS) if pixels.size > _MOST_VALUES else 1 for count in (rows, columns))
    cells = _averaged(pixels, down, across)
    waves = _transformed(cells, _extent(rows, size[0]) / down, _extent(columns, size[1]) / across)
    return _quantised(waves, _plainness(cells))


def stacked(signatures: Sequence[bytes | None]) -> np.ndarray:
    """Gives a row of bytes for each, all zero for None."""
    joined = bytearray().join([each or BLANK for each in signatures])
    return np.frombuffer(joined, np.uint8).reshape(-1, SIGNATURE_BYTES)


def spectra(rows: np.ndarray) -> np.ndarray:
    """Gives the coefficients that the signatures hold, in grey levels and of shape (n, SIDE, SIDE)."""
    waves = rows[:, 2:].view(np.int8).astype(np.float32)
    waves /= np.maximum(WEIGHTS.ravel(), 1)
    waves *= np.exp2(rows[:, CONTRAST, None] / np.float32(_CONTRAST_STEPS)) / 127
    waves[:, 0] = rows[:, LEVEL]
    return waves.reshape(-1, SIDE, SIDE)


def to_text(signature: bytes | None) -> str:
    return base64.b64encode(signature).decode() if signature and signature != BLANK else ""


def tones_from_texts(texts: Sequence[str]) -> np.ndarray:
    """Gives just the level and the contrast of `from_texts`, without decoding the rest."""
    old = [row for row, text in enumerate(texts) if len(text) == _OLD_TEXT_LENGTH]
    starts = base64.b64decode("".join([(text or _NO_TEXT)[:4] for text in texts]))
    rows = np.frombuffer(bytearray(starts), np.uint8).reshape(len(texts), 3)[:, : CONTRAST + 1]
    rows[old] = from_texts([texts[row] for row in old])[:, : CONTRAST + 1]
    return rows


def from_texts(texts: Sequence[str]) -> np.ndarray:
    """Reads signatures, old hashes and empty texts. An old hash gives a signature without its higher frequencies."""
    old = [row for row, text in enumerate(texts) if len(text) == _OLD_TEXT_LENGTH]
    joined = "".join([_NO_TEXT if len(text) in (0, _OLD_TEXT_LENGTH) else text for text in texts])
    rows = np.frombuffer(bytearray(base64.b64decode(joined)), np.uint8).reshape(len(texts), SIGNATURE_BYTES)
    if old:
        hashes = bytes.fromhex("".join([texts[row] for row in old]))
        rows[np.ix_(old, OLD_BYTES)] = np.frombuffer(hashes, np.uint8).reshape(len(old), -1)
    return rows


def _extent(count: int, length: int) -> float:
    """Gives how many rows or columns the image really spans: a reduced JPEG decode pads its last."""
    return next((length / factor for factor in (8, 4, 2) if -(-length // factor) == count), count)


def _averaged(pixels: np.ndarray, down: int, across: int) -> np.ndarray:
    """Gives the means of cells of so many rows and columns. The last may have fewer."""
    if down == across == 1:
        return pixels.astype(np.int64) << _CELL_BITS
    tops, lefts = np.arange(0, pixels.shape[0], down), np.arange(0, pixels.shape[1], across)
    strips = np.array([pixels[top : top + down].sum(0, np.uint32) for top in tops])
    areas = np.outer(np.diff(tops, append=pixels.shape[0]), np.diff(lefts, append=pixels.shape[1]))
    return (np.add.reduceat(strips, lefts, 1, np.int64) << _CELL_BITS) // areas[..., None]


def _plainness(cells: np.ndarray) -> int:
    """Gives the percentage of cells that equal their neighbour on the diagonal, as in drawings."""
    values, step = cells.ravel(), (cells.shape[1] + 1) * cells.shape[2]
    return (200 * int(np.count_nonzero(values[step:] == values[:-step])) // (len(values) - step) + 1) // 2


def _transformed(cells: np.ndarray, height: float, width: float) -> np.ndarray:
    rows, columns, channels = cells.shape
    waves = (cells[..., 0] if channels == 1 else cells @ _LUMA >> 16) >> _CELL_BITS - _GREY_BITS
    passes = (_cosines(columns, width), _COSINE_BITS), (_cosines(rows, height), _GREY_BITS + _COSINE_BITS - _WAVE_BITS)
    for cosines, dropped in passes:
        waves = (cosines @ waves.T).astype(np.int64) + (1 << dropped - 1) >> dropped  # doubles hold these sums exactly
    return waves.ravel()


@functools.lru_cache(1024)
def _cosines(cells: int, extent: float) -> np.ndarray:
    """Gives each cosine's integral over each cell, which makes the transform the same at any resolution."""
    edges, one = np.arange(cells + 1) / extent, 1 << _COSINE_BITS
    edges[-1] = 1
    return np.diff(np.floor(one * edges * np.sinc(np.outer(_FREQUENCIES, edges)) + (one + 0.5)))


def _quantised(waves: np.ndarray, plainness: int) -> bytes:
    contrast = math.sqrt((waves**2 * _SQUARED_WEIGHTS.ravel())[OLD_BYTES[2:] - 2].sum())
    if contrast <= 1 << _WAVE_BITS:  # under one grey level, so all but noise
        return BLANK
    level = waves[0] + (1 << _WAVE_BITS - 1) >> _WAVE_BITS
    steps = round(_CONTRAST_STEPS * math.log2(contrast / (1 << _WAVE_BITS)))
    coefficients = np.rint(waves * np.sqrt(_SQUARED_WEIGHTS.ravel()) * (127 / contrast)).clip(-127, 127)
    return bytes([level, steps, plainness]) + coefficients[1:].astype(np.int8).tobytes()
