"""Reads one worker's share in sequence, a window ahead, and shuffles the records within each window."""

import itertools
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

from shardsmith.dataset.manifest import Part
from shardsmith.readers.payloads import Payloads
from shardsmith.readers.streaming import order

_LANES = 4
_MOST_IN_WINDOW = 1024
_MOST_IN_STORED_ORDER = 128  # such a window only serves to read ahead
_WINDOW_BYTES = 128 << 20
_ASSUMED_COMPRESSION = 4

_Record = tuple[int, bytes]  # its position and its payload
_Windows = Generator[Iterator[_Record], None, None]


class Mixing(NamedTuple):
    """Says how a share is read: as `lanes` equal parts side by side, each giving `step` records to a window."""

    lanes: int
    step: int
    key: tuple[object, ...] | None  # what shuffles the windows, if anything
    on_threads: bool  # they pay only for requests and for inflating, since the system itself reads ahead in a file


def mixing_for(part: Part, key: tuple[object, ...] | None, is_remote: bool) -> Mixing:
    is_compressed = part.compression != "none"
    fitting = _WINDOW_BYTES // max(1, part.record_bytes * (_ASSUMED_COMPRESSION if is_compressed else 1))
    window = min(fitting, _MOST_IN_WINDOW if key else _MOST_IN_STORED_ORDER)
    # A lane that starts inside a compressed shard must inflate all that lies before.
    lanes = _LANES if key and not is_compressed and window >= _LANES else 1
    return Mixing(lanes, max(1, window // lanes), key, is_remote or is_compressed)


def read(payloads: Payloads, share: order.Runs, mixing: Mixing, done: int) -> Iterator[_Record]:
    """Yields the share's records after the first `done`. It reads none of the windows that those filled."""
    first, done = divmod(done, mixing.lanes * mixing.step)  # only the last window can be short
    rests = [order.cut(order.share(share, lane, mixing.lanes), first * mixing.step) for lane in range(mixing.lanes)]
    lanes = [_read_lane(payloads, runs) for runs in rests]
    numbers = itertools.count(first)
    with closing((_windows_on_threads if mixing.on_threads else _windows)(lanes, mixing.step)) as windows:
        window = list(next(windows))
        while window:
            if mixing.key:
                window = [window[index] for index in order.permutation(len(window), *mixing.key, next(numbers))]
            window, done = window[done:][::-1], 0
            coming, following = next(windows), list[_Record]()
            while window:
                yield window.pop()
                if not mixing.on_threads:  # the new record takes the memory of the old, and fresh memory is slow
                    following += itertools.islice(coming, 1)
            window = [*following, *coming]


def _read_lane(payloads: Payloads, runs: order.Runs) -> Iterator[_Record]:
    for run in runs:
        yield from zip(run, payloads.read_run(run.start, run.stop), strict=True)


def _windows(lanes: list[Iterator[_Record]], step: int) -> _Windows:
    """Yields windows without end, each of which is read as its records are asked for."""
    while True:
        yield itertools.chain.from_iterable(itertools.islice(lane, step) for lane in lanes)


def _windows_on_threads(lanes: list[Iterator[_Record]], step: int) -> _Windows:
    """Yields windows without end, each of which a thread for each lane begins to read at once."""
    pool = ThreadPoolExecutor(len(lanes), "shardsmith-read-ahead")
    try:
        while True:
            yield itertools.chain.from_iterable(pool.map(lambda lane: list(itertools.islice(lane, step)), lanes))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
