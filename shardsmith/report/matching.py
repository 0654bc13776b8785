"""Grouping copies of an image in the time of a few sorts, however many copies there are.

Exact copies collapse into one first. The rest are sorted several times, each time by other bits of a SimHash
of the perceptual hash, and each image is compared with a few neighbours. So no step looks at all pairs.
"""

import hashlib
from collections.abc import Iterator

import numpy as np

# Halved or re-encoded photos keep a cosine above 0.995; unrelated ones rarely reach 0.8.
_LEAST_COSINE = 0.99
_MOST_LEVEL_CHANGE = 2  # of the mean grey level, and of the contrast's step

_ROUNDS = 24
_KEY_BITS = 20
_NEIGHBOURS = 8
_BATCH = 1 << 15


def group_copies(digests: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """For each row, the first row of its group. A copy of a copy belongs to the group too."""
    rows = np.arange(len(digests))
    _, firsts, owners = np.unique(digests, return_index=True, return_inverse=True)
    leaders = np.where(digests == 0, rows, firsts[owners])
    hashed = np.flatnonzero(hashes.any(1))
    # Not the leaders' own hashes: a leader may be in a part that was not decoded.
    distinct = hashed[np.unique(leaders[hashed], return_index=True)[1]]
    if len(distinct) < 2:
        return leaders

    # Sorting by level first keeps copies next to each other even where many images share a key.
    distinct = distinct[np.lexsort((hashes[distinct, 1], hashes[distinct, 0]))]
    levels = hashes[distinct, :2].astype(np.int16)
    for left, right in _candidates(_simhashes(hashes, distinct)):
        alike = (np.abs(levels[left] - levels[right]) <= _MOST_LEVEL_CHANGE).all(1)
        left, right = distinct[left[alike]], distinct[right[alike]]
        apart = leaders[left] != leaders[right]
        left, right = left[apart], right[apart]
        if len(left):
            same = _cosines(hashes, left, right) >= _LEAST_COSINE
            leaders = _merge(leaders, left[same], right[same])
    return leaders


def _fixed_noise(purpose: bytes, rows: int, columns: int) -> np.ndarray:
    """NumPy's generators may change between releases, and the groups must not."""
    return np.frombuffer(hashlib.shake_128(purpose).digest(rows * columns), np.uint8).reshape(rows, columns)


def _directions(hashes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Small whole numbers, so that sums of their products are exact in any order."""
    return hashes[rows, 2:].view(np.int8).astype(np.float32)


def _batches(count: int) -> Iterator[slice]:
    return (slice(start, start + _BATCH) for start in range(0, count, _BATCH))


def _simhashes(hashes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Which side of 64 planes each direction is on. A bit differs with probability angle / pi."""
    planes = _fixed_noise(b"planes", hashes.shape[1] - 2, 64) - np.float32(127.5)
    sides = [np.packbits(_directions(hashes, rows[batch]) @ planes > 0, 1) for batch in _batches(len(rows))]
    return np.concatenate(sides).view("<u8").ravel()


def _candidates(simhashes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    for noise in _fixed_noise(b"keys", _ROUNDS, 64):
        mask = sum(1 << int(bit) for bit in np.argsort(noise, kind="stable")[:_KEY_BITS])
        keys = simhashes & np.uint64(mask)
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
        starts = np.arange(len(keys))
        for step in range(1, _NEIGHBOURS + 1):
            starts = starts[starts < len(keys) - step]
            starts = starts[keys[starts] == keys[starts + step]]
            if not len(starts):
                break
            yield order[starts], order[starts + step]


def _cosines(hashes: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    def of(batch: slice) -> np.ndarray:
        a, b = _directions(hashes, left[batch]), _directions(hashes, right[batch])
        return np.vecdot(a, b) / np.sqrt(np.vecdot(a, a) * np.vecdot(b, b))

    return np.concatenate([of(batch) for batch in _batches(len(left))])


def _merge(leaders: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Union-find on whole arrays: hang each group under the lowest that it touches, then flatten."""
    while (apart := leaders[left] != leaders[right]).any():
        left, right = leaders[left[apart]], leaders[right[apart]]
        np.minimum.at(leaders, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(above := leaders[leaders], leaders):
            leaders = above
    return leaders
