"""Reads one worker's share in sequence, a window ahead, and shuffles the records within each window."""

import itertools
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, NamedTuple

from shardsmith.readers.streaming import order
from shardsmith.readers.streaming.order import Runs

_LANES = 4
_MOST_IN_WINDOW = 1024
_MOST_IN_STORED_ORDER = 128  # such a window only serves to read ahead
_WINDOW_BYTES = 128 << 20

Record = tuple[int, bytes]  # its position and its payload
_Key = tuple[object, ...] | None  # what shuffles the windows, if anything
_Windows = Generator[Iterator[Record], None, None]


class ShuffleWindowing(NamedTuple):
    """Says how a share is read: as `lanes` equal parts side by side, each giving `step` records to a window."""

    lanes: int
    step: int
    on_threads: bool  # they pay only for requests and for inflating, since the system itself reads ahead in a file


def windowing_for(record_bytes: int, shuffles: bool, is_compressed: bool, is_remote: bool) -> ShuffleWindowing:
    window = min(_WINDOW_BYTES // max(1, record_bytes), _MOST_IN_WINDOW if shuffles else _MOST_IN_STORED_ORDER)
    # A lane that starts inside a compressed shard must inflate all that lies before.
    lanes = _LANES if shuffles and not is_compressed and window >= _LANES else 1
    return ShuffleWindowing(lanes, max(1, window // lanes), is_remote or is_compressed)


def read(
    read_run: Callable[[Any], Iterator[Record]], share: Runs, way: ShuffleWindowing, key: _Key, done: int
) -> Iterator[Record]:
    """Yields the share's records after the first `done`. It reads none of the windows that those filled."""
    first, done = divmod(done, way.lanes * way.step)  # only the last window can be short
    lanes: list[Iterator[Record]] = [
        itertools.chain.from_iterable(map(read_run, window + rest))
        for window, rest in _from_window(share, way, first, 0)
    ]
    numbers = itertools.count(first)
    with closing((_windows_on_threads if way.on_threads else _windows)(lanes, way.step)) as windows:
        window = list(next(windows))
        while window:
            if key:
                window = [window[index] for index in order.permutation(len(window), *key, next(numbers)).tolist()]
            window, done = window[done:][::-1], 0
            coming, following = next(windows), list[Record]()
            while window:
                yield window.pop()
                if not way.on_threads:  # the new record takes the memory of the old, and fresh memory is slow
                    following += itertools.islice(coming, 1)
            window = [*following, *coming]


def remaining(share: Runs, way: ShuffleWindowing, key: _Key, done: int) -> Runs:
    """Gives the positions that `read` would yield, lane by lane."""
    number, done = divmod(done, way.lanes * way.step)
    lanes = _from_window(share, way, number, way.step)
    window = order.flat([run for own, _ in lanes for run in own])
    left = sorted(order.permutation(len(window), *key, number)[done:]) if key else slice(done, None)
    return [window[left], *(run for _, rest in lanes for run in rest)]


def _from_window(share: Runs, way: ShuffleWindowing, number: int, size: int) -> list[list[Runs]]:
    """Gives each lane from the start of this window on: its first `size` positions, and the rest."""
    start = number * way.step
    return [order.split(lane, [start, start + size, order.length(lane)]) for lane in order.divide(share, way.lanes)]


def _windows(lanes: list[Iterator[Record]], step: int) -> _Windows:
    """Yields windows without end, each of which is read as its records are asked for."""
    while True:
        yield itertools.chain.from_iterable(itertools.islice(lane, step) for lane in lanes)


def _windows_on_threads(lanes: list[Iterator[Record]], step: int) -> _Windows:
    """Yields windows without end, each of which a thread for each lane begins to read at once."""
    pool = ThreadPoolExecutor(len(lanes), "shardsmith-read-ahead")
    try:
        while True:
            yield itertools.chain.from_iterable(pool.map(lambda lane: list(itertools.islice(lane, step)), lanes))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
