"""Holds the signatures that are to be searched in a temporary file, since ImageNet's take 330 MB."""

import itertools
from array import array
from collections.abc import Iterable

import numpy as np
import xxhash

from shardsmith.images.likeness import SIGNATURE_BYTES
from shardsmith.spilling import Spill


def names_of(signatures: np.ndarray) -> np.ndarray:
    """Gives a uint64 that stands for each signature, or 0 for one that is all zero or has no bytes."""
    names = np.fromiter(map(xxhash.xxh3_64_intdigest, np.ascontiguousarray(signatures)), np.uint64, len(signatures))
    return names * signatures.any(1)


class Signatures:
    """Takes rows of signatures batch by batch, and gives back any of them."""

    def __init__(self, batches: Iterable[np.ndarray] = ()) -> None:
        self._spill, self._names = Spill(), array("Q")
        for batch in batches:
            self.add(batch)

    def add(self, signatures: np.ndarray) -> None:
        self._spill.add(signatures.tobytes())
        self._names.frombytes(names_of(signatures).tobytes())

    @property
    def names(self) -> np.ndarray:
        return np.frombuffer(self._names, np.uint64)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        joined = self._spill.read((rows * SIGNATURE_BYTES).tolist(), itertools.repeat(SIGNATURE_BYTES))
        return np.frombuffer(joined, np.uint8).reshape(len(rows), SIGNATURE_BYTES)
