"""Makes the hashes by which copies meet: one for each of an image's 64 crops, the same however it is turned or lit.

A hash is the signs of a crop's 8 by 8 lowest coefficients, with the lowest and steadiest in its first bits. The crop
is first turned to a standard position: brighter at the left than at the right, at the top than at the bottom, and more
so across than down. Where that is a close call, some of an image's crops fall each way.
"""

import numpy as np

from shardsmith.copies import views
from shardsmith.images import likeness

HASHES_PER_IMAGE = len(views.CUTS) ** 2

_SIDE = 8  # a row of signs is a byte
_BATCH = 64  # images whose crops stay in the processor's cache
_CROPPERS = views.croppers(views.CUTS)[:, :_SIDE]


def _bits() -> np.ndarray:
    """Gives each coefficient's bit. The mean has none, and nor have the two that the standard position fixes."""
    order = np.argsort(likeness.WEIGHTS[:_SIDE, :_SIDE].ravel(), kind="stable")[3:]
    bits = np.zeros(_SIDE * _SIDE, np.uint64)
    bits[order] = [1 << (63 - place) for place in range(len(order))]
    return bits.reshape(_SIDE, _SIDE)


_BITS = _bits()
_ODD_COLUMNS, _ODD_ROWS = _BITS[:, 1::2].sum(), _BITS[1::2].sum()

# For each row of coefficients, the bits that its byte of signs sets: as it is, and from 256 on with the axes swapped.
_BYTES = np.unpackbits(np.arange(256, dtype=np.uint8)[None], axis=0).astype(np.uint64)
_BITS_OF_ROWS = np.hstack([_BITS @ _BYTES, _BITS.T @ _BYTES])


def crop_hashes(signatures: np.ndarray) -> np.ndarray:
    """Gives uint64 of shape (n, HASHES_PER_IMAGE)."""
    count, cuts = len(signatures), len(views.CUTS)
    signs = np.empty((count, cuts, _SIDE, cuts), np.uint8)
    across, down = np.empty((2, count, cuts, cuts), np.float32)
    for start in range(0, count, _BATCH):
        batch = slice(start, start + _BATCH)
        crops = views.all_crops(likeness.spectra(signatures[batch]), _CROPPERS)
        signs[batch] = np.packbits(crops > 0).reshape(crops.shape[:-1])
        across[batch], down[batch] = crops[:, :, 0, :, 1], crops[:, :, 1, :, 0]

    swap = np.abs(down) > np.abs(across)
    offsets = swap * np.uint16(256)
    hashes = (np.where(swap, down, across) < 0) * _ODD_COLUMNS ^ (np.where(swap, across, down) < 0) * _ODD_ROWS
    for row, table in enumerate(_BITS_OF_ROWS):
        hashes ^= table.take(signs[:, :, row] + offsets)
    return hashes.reshape(count, HASHES_PER_IMAGE)
