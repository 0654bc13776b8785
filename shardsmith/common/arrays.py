"""Groups the rows of NumPy columns by sorting, with no Python object for a row."""

import mmap
from collections.abc import Iterable

import numpy as np


def sparse_zeros(count: int, dtype: np.dtype) -> np.ndarray:
    """Gives zeros of which only the pages that are written to take memory. NumPy's own may take all at once."""
    return np.frombuffer(mmap.mmap(-1, count * dtype.itemsize + 1, mmap.MAP_PRIVATE), dtype, count)


def number_rows(*keys: np.ndarray) -> np.ndarray:
    """Gives rows that agree in all the keys one number, from 0 and in the keys' order."""
    order, is_first = _sorted(keys)
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(is_first) - 1
    return numbers


def first_alike(*keys: np.ndarray) -> np.ndarray:
    """Gives, for each row, the first row that agrees with it in all the keys."""
    order, is_first = _sorted(keys)
    firsts = order[_run_starts(is_first)]
    firsts[order] = firsts.copy()
    return firsts


def _sorted(keys: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Gives the rows in a stable order of their keys, and says of each place there whether its keys are new."""
    order = np.lexsort(keys[::-1])
    return order, _are_new(len(order), (key[order] for key in keys))


def _are_new(rows: int, sorted_keys: Iterable[np.ndarray]) -> np.ndarray:
    is_first = np.zeros(rows, bool)
    is_first[:1] = True
    for key in sorted_keys:
        is_first[1:] |= key[1:] != key[:-1]
    return is_first


def _run_starts(is_first: np.ndarray) -> np.ndarray:
    starts = np.arange(len(is_first))
    starts *= is_first
    return np.maximum.accumulate(starts, out=starts)


def turns(*keys: np.ndarray) -> np.ndarray:
    """Gives, for each row, how many earlier ones agree with it in all the keys."""
    order, is_first = _sorted(keys)
    counts = np.empty(len(order), np.int64)
    counts[order] = np.arange(len(order)) - _run_starts(is_first)
    return counts


def ranks(*keys: np.ndarray) -> np.ndarray:
    """Does as `turns` for rows that are sorted by the keys already."""
    return np.arange(len(keys[0])) - _run_starts(_are_new(len(keys[0]), keys))


def mixed(values: np.ndarray) -> np.ndarray:
    """Scrambles uint64, as SplitMix64 does, so that near values end up far apart and no two meet."""
    for shift, factor in ((30, 0xBF58_476D_1CE4_E5B9), (27, 0x94D0_49BB_1331_11EB)):
        values = (values ^ values >> np.uint64(shift)) * np.uint64(factor)
    return values ^ values >> np.uint64(31)


def among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Does as `np.isin` where the second is sorted already, in a fraction of its memory."""
    if not len(ordered):
        return np.zeros(len(values), bool)
    return ordered.take(ordered.searchsorted(values), mode="clip") == values


def find(wanted: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Gives the first position in `values` of each wanted value, or -1."""
    if not len(values):
        return np.full(len(wanted), -1)
    order = np.argsort(values, kind="stable")
    positions = order[np.searchsorted(values[order], wanted).clip(max=len(values) - 1)]
    return np.where(values[positions] == wanted, positions, -1)


def connect(key: np.ndarray, *others: np.ndarray) -> np.ndarray:
    """Gives each row the first row that a chain of shared keys leads to. A key of 0 is shared with none."""
    leaders, alone = first_alike(key), np.flatnonzero(key == 0)
    leaders[alone] = alone
    for other in others:
        firsts = first_alike(other)
        apart = np.flatnonzero((leaders[firsts] != leaders) & (other != 0))
        leaders = merge(leaders, apart, firsts[apart])
    return leaders


def merge(leaders: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Does union-find on whole arrays: hangs each group under the lowest that it touches, then flattens."""
    while (apart := leaders[left] != leaders[right]).any():
        left, right = leaders[left[apart]], leaders[right[apart]]
        np.minimum.at(leaders, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(above := leaders[leaders], leaders):
            leaders = above
    return leaders
