"""Crops and turns a picture that is known only by its cosine-transform coefficients.

Each product here is of one picture's small matrices, so that no result depends on the others in its batch.
"""

import numpy as np

from shardsmith.images.likeness import SIDE

# What to cut from the two ends of an axis. For any crop of up to a tenth a side, one of these on the original shows
# nearly the same as one of these on the copy. Each has its mirror image in the list.
CUTS = np.array([(0, 0), (2, 2), (9, 9), (12, 12), (1, 10), (10, 1), (3, 7), (7, 3)]) / 100
TURNS = 8  # the ways to turn by right angles and mirror; 0 is as it is

_SIGNS = np.where(np.arange(SIDE) % 2, -1, 1).astype(np.float32)


def croppers(cuts: np.ndarray) -> np.ndarray:
    """Gives, for each pair of cuts, the matrix that takes an axis's coefficients to those of what is left of it."""
    cuts = cuts.astype(np.float32)
    start, length = cuts[..., 0, None, None], 1 - cuts.sum(-1)[..., None, None]
    new, old = np.indices((SIDE, SIDE), np.float32)
    waves = (old * length + new, old * length - new)
    integrals = sum(np.cos(np.pi * (old * start + wave / 2)) * np.sinc(wave / 2) for wave in waves)
    return integrals / np.where(old, 1, 2).astype(np.float32)


def all_crops(spectra: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """Applies every matrix to the rows with every matrix to the columns. The shape is (n, cuts, side, cuts, side)."""
    stacked = matrices.reshape(-1, SIDE)
    shape = matrices.shape[:2]
    return (stacked @ (spectra @ np.ascontiguousarray(stacked.T))).reshape(len(spectra), *shape, *shape)


def turned(spectra: np.ndarray, turn: int) -> np.ndarray:
    """Mirroring changes the sign of the odd frequencies, and a quarter turn swaps the axes as well."""
    signs = _SIGNS[: spectra.shape[-1]]
    spectra = spectra.swapaxes(-1, -2) if turn & 4 else spectra
    return spectra * np.outer(signs ** (turn >> 1 & 1), signs ** (turn & 1))
