"""Divides an epoch's records among ranks and loader workers. It works on positions, and reads nothing."""

import hashlib
import itertools
from collections.abc import Sequence

Runs = list[range]
"""Positions of records in reading order. Each range lies within one shard."""


def draws(count: int, *key: object) -> list[bytes]:
    """Gives random values that depend on the key alone, so that no upgrade changes a checkpoint's order."""
    noise = hashlib.shake_128("/".join(map(str, key)).encode()).digest(8 * count)
    return [noise[start : start + 8] for start in range(0, len(noise), 8)]


def permutation(count: int, *key: object) -> list[int]:
    return sorted(range(count), key=draws(count, *key).__getitem__)


def stored(records_in_shards: Sequence[int]) -> Runs:
    edges = itertools.accumulate(records_in_shards, initial=0)
    return [range(start, stop) for start, stop in itertools.pairwise(edges) if stop > start]


def shuffled(runs: Runs, *key: object) -> Runs:
    """Puts the shards in a new order, and starts somewhere in the first.

    Without the second step, a rank would meet the same records in every epoch if there are few shards, and the
    same few would always be cut for equal lengths.
    """
    if not runs:
        return []
    first, *others = (runs[index] for index in permutation(len(runs), *key, "shards"))
    start = int.from_bytes(draws(1, *key, "start")[0]) % len(first)
    return [run for run in (first[start:], *others, first[:start]) if run]


def length(runs: Runs) -> int:
    return sum(map(len, runs))


def cut(runs: Runs, start: int, stop: int | None = None) -> Runs:
    """Slices the positions as if they were one list."""
    stop = length(runs) if stop is None else stop
    offsets = itertools.accumulate(map(len, runs), initial=0)
    pieces = (run[max(0, start - offset) : max(0, stop - offset)] for run, offset in zip(runs, offsets, strict=False))
    return [piece for piece in pieces if piece]


def share(runs: Runs, index: int, count: int, unit: int = 1) -> Runs:
    """Gives one of `count` consecutive shares, of whole units but for the last. Their units differ by at most one."""
    units = -(-length(runs) // unit)
    return cut(runs, index * units // count * unit, (index + 1) * units // count * unit)
