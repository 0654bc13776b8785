"""Runs the whole search in one process, and holds the steps of it that `transforms.copies` shares."""

import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import TypeVar

import numpy as np
import xxhash

from shardsmith.common.arrays import merge
from shardsmith.common.threads import ordered_map, usable_cores
from shardsmith.copies import candidates
from shardsmith.copies.candidates import Candidates, Hashes
from shardsmith.copies.columns import ranks
from shardsmith.copies.verdict import are_copies

_BATCH = 2048  # signatures that are hashed at a time
_PAIRS_AT_ONCE = 256
_MOST_THREADS = 4  # more would wait for the interpreter's lock
_MOST_BUCKETS = 128  # each may be an open file
_IMAGES_PER_BUCKET = 2048
_MOST_BYTES_IN_MEMORY = 64 << 20  # of hashes; more go to temporary files
_STORED = np.dtype([("value", np.uint64), ("name", np.uint32)])

T = TypeVar("T")
R = TypeVar("R")


def group_copies(digests: np.ndarray, signatures: np.ndarray) -> np.ndarray:
    """Gives, for each row, the first row of its group. A copy of a copy belongs to the group too.

    A digest of 0 is unknown, and so is a signature that is all zero or has no bytes.
    """
    leaders = np.arange(len(digests))
    known, signed = np.flatnonzero(digests), np.flatnonzero(signatures.any(1))
    names = names_of(signatures)[signed]
    rows = signed[np.unique(names, return_index=True)[1]]  # one for each signature, in the order of the names
    leaders = merge(leaders, *equal_pairs(digests[known], known))
    leaders = merge(leaders, *equal_pairs(names, signed))
    if len(rows) < 2:
        return leaders
    pairs = _candidates(signatures, rows)
    later, earlier = rows[pairs.later], rows[pairs.earlier]
    return confirm(leaders, later, earlier, lambda some: are_copies(signatures[later[some]], signatures[earlier[some]]))


def names_of(signatures: np.ndarray) -> np.ndarray:
    """Gives a uint64 that stands for each signature."""
    return np.fromiter(map(xxhash.xxh3_64_intdigest, np.ascontiguousarray(signatures)), np.uint64, len(signatures))


def equal_pairs(keys: np.ndarray, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs the first id that has each key with every other that has it."""
    _, firsts, owners = np.unique(keys, return_index=True, return_inverse=True)
    leaders = ids[firsts[owners]]
    return leaders[leaders != ids], ids[leaders != ids]


def confirm(
    leaders: np.ndarray, later: np.ndarray, earlier: np.ndarray, judge: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Merges the groups of the pairs that `judge`, given their positions, finds to be copies.

    Each image's best partner goes first. A pair that is in one group by its turn needs no verdict.
    """
    turns = ranks(later)
    for turn in range(candidates.MOST_PARTNERS):
        due = np.flatnonzero((turns == turn) & (leaders[later] != leaders[earlier]))
        if len(due):
            verdicts = list(_on_cores(judge, np.split(due, range(_PAIRS_AT_ONCE, len(due), _PAIRS_AT_ONCE))))
            due = due[np.concatenate(verdicts)]
            leaders = merge(leaders, later[due], earlier[due])
    return leaders


def _candidates(signatures: np.ndarray, rows: np.ndarray) -> Candidates:
    """Names each image by its place in `rows`, which orders them as their names do and is half as long."""
    found: list[Candidates] = []
    for closest in _on_cores(candidates.find_candidates, _buckets(signatures, rows)):
        found.append(closest)
        if sum(len(piece.later) for piece in found) > 2 * candidates.MOST_PARTNERS * len(rows):
            found = [candidates.closest(found)]
    return candidates.closest(found)


def _buckets(signatures: np.ndarray, rows: np.ndarray) -> Iterator[Hashes]:
    """Yields one bucket at a time. The others wait in temporary files, if they are large."""
    count = min(-(-len(rows) // _IMAGES_PER_BUCKET), _MOST_BUCKETS)

    def hashed(start: int) -> list[tuple[int, np.ndarray]]:
        batch = signatures[rows[start : start + _BATCH]]
        names, pieces = np.arange(start, start + len(batch), dtype=np.uint32), []
        for number, hashes in candidates.hashes_by_bucket(names, batch, count):
            pieces.append((number, stored := np.empty(len(hashes.names), _STORED)))
            stored["value"], stored["name"] = hashes
        return pieces

    with ExitStack() as stack:
        in_memory = _MOST_BYTES_IN_MEMORY // count
        files = [stack.enter_context(tempfile.SpooledTemporaryFile(in_memory)) for _ in range(count)]
        for pieces in _on_cores(hashed, range(0, len(rows), _BATCH)):
            for number, stored in pieces:
                files[number].write(stored.data)
        for file in files:
            file.seek(0)
            stored = np.frombuffer(file.read(), _STORED)
            file.close()
            yield Hashes(stored["value"].copy(), stored["name"].copy())


def _on_cores(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Works on one item for each core, as NumPy lets other threads run."""
    return ordered_map(function, items, min(usable_cores(), _MOST_THREADS), lambda _: sys.maxsize, keep_busy=True)
