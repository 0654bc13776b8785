"""Makes an image's signature, which is as much of its grey picture as it takes to know a copy.

It is made from pixels that are decoded already.

It is 258 bytes: the mean grey level, the contrast on a logarithmic scale, how much of the picture is plain, and the
rest of its 16 by 16 lowest cosine-transform coefficients. Those are a thumbnail, which can be cropped and turned.

Signatures stand in `_meta/sources/` as `phash`. Older datasets have 64 of these bytes there, in hex.
"""

import base64
import functools
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

REVISION = 2  # of the signature, for those who keep any
SIDE = 16
SIGNATURE_BYTES = 2 + SIDE * SIDE  # a multiple of 3, so that joined texts are still Base64
LEVEL, CONTRAST, PLAINNESS, COEFFICIENTS = 0, 1, 2, slice(3, None)

_CONTRAST_STEPS = 16  # to each doubling
_FREQUENCIES = np.arange(SIDE)
_MOST_VALUES = 16_000  # beyond it, BLAS would wake threads on cores that have work of their own
_LEAST_CONTRAST = 1.0  # below it, an image is blank but for noise
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # JPEG's, so that grey and colour decodes agree

# Photos have most of their energy at the lowest frequencies. Unweighted, all landscapes would look alike.
WEIGHTS = np.hypot(*np.meshgrid(_FREQUENCIES, _FREQUENCIES)).astype(np.float32)

# Where the bytes of an old hash lie in a signature.
OLD_BYTES = np.r_[LEVEL, CONTRAST, 2 + np.arange(SIDE * SIDE).reshape(SIDE, SIDE)[:8, :8].ravel()[1:-1]]

_OLD_TEXT_LENGTH = 2 * len(OLD_BYTES)
_NO_TEXT = base64.b64encode(bytes(SIGNATURE_BYTES)).decode()


class Thumbnail(NamedTuple):
    """Holds as much of an image as its signature needs: at most 50 kB."""

    cells: np.ndarray  # of shape (rows, columns, 1 or 3)
    height: float  # how many rows the image really spans, as the last may be a partial one
    width: float


def thumbnail(pixels: np.ndarray, size: tuple[int, int]) -> Thumbnail | None:
    """Takes uint8 pixels that show an image of `size`, maybe reduced. Gives None if they are too few to tell it by."""
    rows, columns, _ = pixels.shape
    if rows < 8 or columns < 8:
        return None
    height, width = _extent(rows, size[0]), _extent(columns, size[1])
    if pixels.size > _MOST_VALUES:
        pixels, height = _shrink(pixels, height)
        pixels, width = _shrink(pixels.swapaxes(0, 1), width)
        pixels = pixels.swapaxes(0, 1)
    return Thumbnail(pixels, height, width)


def signatures(thumbnails: Sequence[Thumbnail | bytes | None]) -> np.ndarray:
    """Gives a row of bytes for each thumbnail, all zero for None or a blank image. Many at once cost least.

    Bytes are a signature already.
    """
    unsigned = [each for each in thumbnails if not isinstance(each, bytes)]
    if len(unsigned) == len(thumbnails):
        return _sign(unsigned)
    made = iter(_sign(unsigned) if unsigned else ())
    joined = bytearray().join([each if isinstance(each, bytes) else next(made) for each in thumbnails])
    return np.frombuffer(joined, np.uint8).reshape(-1, SIGNATURE_BYTES)


def _sign(thumbnails: Sequence[Thumbnail | None]) -> np.ndarray:
    waves, plainness = np.zeros((len(thumbnails), SIDE, SIDE), np.float32), np.zeros(len(thumbnails))
    alike: dict[tuple[Any, ...], dict[int, np.ndarray]] = defaultdict(dict)  # these are transformed together
    for row, each in enumerate(thumbnails):
        if each:
            alike[each.height, each.width, each.cells.shape][row] = each.cells
    for (height, width, _), by_row in alike.items():
        rows, cells = np.array(list(by_row)), np.array(list(by_row.values()))
        waves[rows], plainness[rows] = _transformed(cells, height, width), _plainness(cells)
    found = np.zeros((len(thumbnails), SIGNATURE_BYTES), np.float32)
    found[:, COEFFICIENTS] = (waves * WEIGHTS).reshape(-1, SIDE * SIDE)[:, 1:]
    lowest = found.take(OLD_BYTES[2:], 1)
    contrasts = np.maximum(np.sqrt(np.vecdot(lowest, lowest)), _LEAST_CONTRAST)
    found = (found * (127 / contrasts[:, None])).clip(-127, 127)
    found[:, LEVEL], found[:, CONTRAST] = waves[:, 0, 0], _CONTRAST_STEPS * np.log2(contrasts)
    found[:, PLAINNESS] = 100 * plainness
    found[contrasts == _LEAST_CONTRAST] = 0
    return np.rint(found).astype(np.int16).astype(np.uint8)


def spectra(rows: np.ndarray) -> np.ndarray:
    """Gives the coefficients that the signatures hold, in grey levels and of shape (n, SIDE, SIDE)."""
    waves = rows[:, 2:].view(np.int8).astype(np.float32)
    waves /= np.maximum(WEIGHTS.ravel(), 1)
    waves *= np.exp2(rows[:, CONTRAST, None] / np.float32(_CONTRAST_STEPS)) / 127
    waves[:, 0] = rows[:, LEVEL]
    return waves.reshape(-1, SIDE, SIDE)


def perceptual_hashes(thumbnails: Sequence[Thumbnail | bytes | None]) -> list[str]:
    """Gives each signature as text, which is empty for a blank image."""
    return to_texts(signatures(thumbnails))


def to_texts(rows: np.ndarray) -> list[str]:
    joined, length = base64.b64encode(rows.tobytes()).decode(), len(_NO_TEXT)
    texts = (joined[start : start + length] for start in range(0, len(joined), length))
    return ["" if text == _NO_TEXT else text for text in texts]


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


def _transformed(cells: np.ndarray, height: float, width: float) -> np.ndarray:
    """Takes a stack of thumbnails. Each has its own products, so its rounding does not depend on the others."""
    count, rows, columns, channels = cells.shape
    waves = _cosines(rows, height) @ cells.reshape(count, rows, -1).astype(np.float32, copy=False)
    if channels == 3:
        waves = (waves.reshape(count, -1, 3) @ _LUMA).reshape(count, -1, columns)
    return waves @ _cosines(columns, width).T


def _plainness(cells: np.ndarray) -> list[float]:
    """Gives for each of a stack the share of cells that equal their neighbour on the diagonal, as in drawings."""
    values, step = cells.reshape(len(cells), -1), (cells.shape[2] + 1) * cells.shape[3]
    return [int(np.count_nonzero(each)) / len(each) for each in values[:, step:] == values[:, :-step]]


@functools.lru_cache(4096)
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
    """Gives each cosine's integral over each cell, which makes the transform the same at any resolution."""
    edges = np.arange(cells + 1) / extent
    edges[-1] = 1
    return np.diff(edges * np.sinc(np.outer(_FREQUENCIES, edges))).astype(np.float32)
