"""Runs the whole search in one process, and holds the steps of it that `transforms.copies` shares."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import TypeVar

import numpy as np
import xxhash

from shardsmith.common.arrays import connect, merge, ranks
from shardsmith.common.threads import ordered_map, usable_cores
from shardsmith.copies import candidates
from shardsmith.copies.candidates import Candidates, Hashes
from shardsmith.copies.columns import by_share, taken
from shardsmith.copies.signatures import Signatures
from shardsmith.copies.verdict import are_copies
from shardsmith.spilling import Spill

_BATCH = 2048  # signatures that are hashed at a time
_PAIRS_AT_ONCE = 256
_MOST_THREADS = 4  # more would wait for the interpreter's lock
_MOST_BUCKETS = 512  # beyond that, the pieces are too small to read quickly
_IMAGES_PER_BUCKET = 2048
_STORED = np.dtype([("value", np.uint64), ("name", np.uint32)])

T = TypeVar("T")
R = TypeVar("R")
Pairs = tuple[np.ndarray, np.ndarray]


_last_search: dict[bytes, Pairs] = {}  # by a digest of its names: a run's report repeats the search of its first pass


def group_copies(digests: np.ndarray, signatures: Signatures) -> np.ndarray:
    """Gives, for each row, the first row of its group. A copy of a copy belongs to the group too.

    A digest of 0 is unknown, and so is a signature that is all zero.
    """
    names, rows = np.unique(signatures.names, return_index=True)  # one row for each signature
    rows, key = rows[names != 0], xxhash.xxh3_128_digest(names[names != 0])
    del names
    if (pairs := _last_search.get(key)) is None:
        pairs = _near_copies(signatures, rows)
        _last_search.clear()
        _last_search[key] = pairs
    return merge(connect(digests, signatures.names), rows[pairs[0]], rows[pairs[1]])


def _near_copies(signatures: Signatures, rows: np.ndarray) -> Pairs:
    """Gives pairs of places in `rows` that join each group. They depend on nothing but the set of signatures."""
    leaders = np.arange(len(rows))
    if len(rows) > 1:
        later, earlier, _ = _candidates(signatures, rows)

        def judge(some: np.ndarray) -> np.ndarray:
            return are_copies(signatures[rows[later[some]]], signatures[rows[earlier[some]]])

        leaders = confirm(leaders, later, earlier, judge)
    copies = np.flatnonzero(leaders != np.arange(len(rows)))
    return copies, leaders[copies]


def equal_pairs(keys: np.ndarray, ids: np.ndarray) -> Pairs:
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


def _candidates(signatures: Signatures, rows: np.ndarray) -> Candidates:
    """Names each image by its place in `rows`, which orders them as their names do and is half as long."""
    found: list[Candidates] = []
    for closest in _on_cores(candidates.find_candidates, _buckets(signatures, rows)):
        found.append(closest)
        if sum(len(piece.later) for piece in found) > 2 * candidates.MOST_PARTNERS * len(rows):
            found = [candidates.closest(found)]
    return candidates.closest(found)


def _buckets(signatures: Signatures, rows: np.ndarray) -> Iterator[Hashes]:
    """Yields one bucket at a time. The others wait in a temporary file, in which each batch has a piece of each."""
    count = min(-(-len(rows) // _IMAGES_PER_BUCKET), _MOST_BUCKETS)

    def hashed(start: int) -> tuple[np.ndarray, np.ndarray]:
        batch = signatures[rows[start : start + _BATCH]]
        hashes = candidates.hashes_of(np.arange(start, start + len(batch), dtype=np.uint32), batch)
        order, bounds = by_share(candidates.keys_of(hashes), count)
        stored = np.empty(len(order), _STORED)
        stored["value"], stored["name"] = taken(hashes, order)
        return stored, bounds * _STORED.itemsize

    with closing(Spill()) as spill:
        batches = _on_cores(hashed, range(0, len(rows), _BATCH))
        offsets = np.array([spill.add(stored.data) + bounds for stored, bounds in batches])
        for starts, ends in itertools.pairwise(offsets.T):
            stored = np.frombuffer(spill.read(starts.tolist(), (ends - starts).tolist()), _STORED)
            yield Hashes(stored["value"].copy(), stored["name"].copy())


def _on_cores(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Works on one item for each core, as NumPy lets other threads run."""
    return ordered_map(function, items, min(usable_cores(), _MOST_THREADS), lambda _: sys.maxsize, keep_busy=True)
