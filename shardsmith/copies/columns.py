"""Treats named tuples of arrays as tables, since a million rows as Python objects would not fit in a worker."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T", bound=tuple[Any, ...])

_ODD_MIXER = np.uint64(0x9E37_79B9_7F4A_7C15)


def taken(table: T, rows: np.ndarray | slice) -> T:
    return type(table)(*(column[rows] for column in table))


def joined(pieces: Iterable[T]) -> T:
    """Puts one or more tables end to end."""
    tables = list(pieces)
    return type(tables[0])(*map(np.concatenate, zip(*tables, strict=True)))


def shared_out(table: T, keys: np.ndarray, shares: int) -> Iterator[tuple[int, T]]:
    """Yields each share that has rows, with its number. Rows keep their order, and equal uint64 keys stay together."""
    if shares == 1:
        yield from [(0, table)] if len(keys) else []
        return
    order, bounds = by_share(keys, shares)
    table = taken(table, order)
    for number, (start, end) in enumerate(itertools.pairwise(bounds.tolist())):
        if end > start:
            yield number, taken(table, slice(start, end))


def by_share(keys: np.ndarray, shares: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives the rows share after share, and where each share starts among them and the last one ends."""
    numbers = (keys * _ODD_MIXER >> 48).astype(np.uint16) % np.uint16(shares)  # which sort in linear time
    return np.argsort(numbers, kind="stable"), np.r_[0, np.bincount(numbers, minlength=shares).cumsum()]
