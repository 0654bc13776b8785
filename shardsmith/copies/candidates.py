"""Finds the pairs that are worth a verdict: those with two hashes that begin alike and differ in few bits.

An image is known here by a name, a number that orders images by their content alone. The caps make the work linear
however many images look alike, and none of them depends on how the hashes were shared among buckets.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardsmith.common.arrays import ranks
from shardsmith.copies.columns import joined, shared_out, taken
from shardsmith.copies.hashing import HASHES_PER_IMAGE, crop_hashes

MOST_PARTNERS = 8  # verdicts for each image

_KEY_BITS = 23  # that must be equal
_MOST_DIFFERENT_BITS = 8
_MOST_NEIGHBOURS = 64  # that a hash is compared with
_MOST_MATCHES = 3  # after which it is compared with no more
_BATCH = 4096


class Hashes(NamedTuple):
    values: np.ndarray
    names: np.ndarray


class Candidates(NamedTuple):
    later: np.ndarray  # the greater name
    earlier: np.ndarray
    distances: np.ndarray  # in bits


def hashes_of(names: np.ndarray, signatures: np.ndarray) -> Hashes:
    return Hashes(crop_hashes(signatures).ravel(), names.repeat(HASHES_PER_IMAGE))


def keys_of(hashes: Hashes) -> np.ndarray:
    """Gives what decides each one's bucket."""
    return hashes.values >> np.uint64(64 - _KEY_BITS)


def hashes_by_bucket(names: np.ndarray, signatures: np.ndarray, buckets: int) -> Iterator[tuple[int, Hashes]]:
    """Yields the images' hashes in large pieces, each with the number of its bucket."""
    for start in range(0, len(names), _BATCH):
        hashes = hashes_of(names[start : start + _BATCH], signatures[start : start + _BATCH])
        yield from shared_out(hashes, keys_of(hashes), buckets)


def find_candidates(bucket: Hashes) -> Candidates:
    """Compares each hash with those that follow it when sorted. The bucket must come in the order of its names."""
    values, names = taken(bucket, _order_by_first_half(bucket.values))
    run_ends = np.append((values[1:] ^ values[:-1]) >> np.uint64(64 - _KEY_BITS) != 0, True)
    active = np.flatnonzero(~run_ends)
    ours, owners, matches = values[active], names[active], np.zeros(len(active), np.uint8)
    found = []
    for step in range(1, _MOST_NEIGHBOURS + 1):
        others = active + step
        distances = np.bitwise_count(ours ^ values.take(others))
        partners = names.take(others)
        close = np.flatnonzero((distances <= _MOST_DIFFERENT_BITS) & (owners != partners))
        pair = owners[close], partners[close]
        found.append(Candidates(np.maximum(*pair), np.minimum(*pair), distances[close]))
        matches[close] += 1
        going_on = np.flatnonzero(~run_ends.take(others) & (matches < _MOST_MATCHES))
        active, ours, owners, matches = active[going_on], ours[going_on], owners[going_on], matches[going_on]
        if not len(active):
            break
    return closest(found)


def _order_by_first_half(values: np.ndarray) -> np.ndarray:
    """Sorts in two passes of 16 bits, which NumPy does by counting and in a fraction of the time of one sort."""
    order = np.argsort((values >> 32).astype(np.uint16), kind="stable")
    return order.take(np.argsort((values >> 48).astype(np.uint16).take(order), kind="stable"))


def closest(pieces: Sequence[Candidates]) -> Candidates:
    """Keeps each image's closest partners, in that order.

    Only earlier partners count. So the first of many equal copies spends its verdicts on the image's other versions.
    """
    pairs = joined(pieces)
    pairs = taken(pairs, np.lexsort((pairs.distances, pairs.earlier, pairs.later)))
    pairs = taken(pairs, ranks(pairs.later, pairs.earlier) == 0)
    pairs = taken(pairs, np.lexsort((pairs.distances, pairs.later)))
    return taken(pairs, ranks(pairs.later) < MOST_PARTNERS)
