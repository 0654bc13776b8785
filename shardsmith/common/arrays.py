"""Groups the rows of NumPy columns by sorting, with no Python object for a row."""

import numpy as np


def number_rows(*keys: np.ndarray) -> np.ndarray:
    """Gives rows that agree in all the keys one number, from 0 and in the keys' order."""
    order = np.lexsort(keys[::-1])
    is_first = np.zeros(len(order), bool)
    for key in keys:
        is_first[1:] |= key[order[1:]] != key[order[:-1]]
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(is_first)
    return numbers


def first_alike(*keys: np.ndarray) -> np.ndarray:
    """Gives, for each row, the first row that agrees with it in all the keys."""
    numbers = number_rows(*keys)
    return np.unique(numbers, return_index=True)[1][numbers]


def turns(key: np.ndarray) -> np.ndarray:
    """Gives, for each row, how many earlier ones have its key."""
    order = np.argsort(key, kind="stable")
    counts = np.empty(len(key), np.int64)
    counts[order] = np.arange(len(key)) - np.searchsorted(key[order], key[order])
    return counts


def find(wanted: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Gives the first position in `among` of each wanted value, or -1."""
    if not len(among):
        return np.full(len(wanted), -1)
    order = np.argsort(among, kind="stable")
    positions = order[np.searchsorted(among[order], wanted).clip(max=len(among) - 1)]
    return np.where(among[positions] == wanted, positions, -1)


def connect(*keys: np.ndarray) -> np.ndarray:
    """Gives each row the first row that a chain of shared keys leads to. A key of 0 is shared with none."""
    rows = np.arange(len(keys[0]))
    left = np.tile(rows, len(keys))
    right = np.concatenate([np.where(key == 0, rows, first_alike(key)) for key in keys])
    return merge(rows, left, right)


def merge(leaders: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Does union-find on whole arrays: hangs each group under the lowest that it touches, then flattens."""
    while (apart := leaders[left] != leaders[right]).any():
        left, right = leaders[left[apart]], leaders[right[apart]]
        np.minimum.at(leaders, np.maximum(left, right), np.minimum(left, right))
        while not np.array_equal(above := leaders[leaders], leaders):
            leaders = above
    return leaders
