"""Holds paths in compressed blocks, since a million strings would take much of a worker's memory."""

import bisect
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from shardsmith.common.pickles import deflated, inflated

_BLOCK_PATHS = 128  # that are unpacked to give one


class Block(NamedTuple):
    paths: int
    data: bytes


def packed(paths: Sequence[str]) -> list[Block]:
    runs = (paths[start : start + _BLOCK_PATHS] for start in range(0, len(paths), _BLOCK_PATHS))
    return [Block(len(run), deflated(run)) for run in runs]


@functools.lru_cache(16)
def _unpacked(block: Block) -> Sequence[str]:
    return inflated(block.data)


class Paths:
    def __init__(self, blocks: Sequence[Block]) -> None:
        self._blocks = blocks
        self._starts = [0, *itertools.accumulate(block.paths for block in blocks)]

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[str]:
        return itertools.chain.from_iterable(map(_unpacked, self._blocks))

    def __getitem__(self, row: int) -> str:
        number = bisect.bisect(self._starts, row) - 1
        return _unpacked(self._blocks[number])[row - self._starts[number]]

    def of(self, rows: Iterable[int]) -> dict[int, str]:
        """Gives many, by their rows, and unpacks no block twice."""
        return {row: self[row] for row in sorted(rows)}
