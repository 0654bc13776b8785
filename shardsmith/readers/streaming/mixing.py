"""Reading one worker's share in sequence, a window ahead, and shuffling the records within each window."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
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


class Mixing(NamedTuple):
    """Says how a share is read: as `lanes` equal parts side by side, each giving `step` records to a window."""

    lanes: int
    step: int
    key: tuple[object, ...] | None  # what shuffles the windows, if anything


def mixing_for(part: Part, key: tuple[object, ...] | None) -> Mixing:
    is_compressed = part.compression != "none"
    fitting = _WINDOW_BYTES // max(1, part.record_bytes * (_ASSUMED_COMPRESSION if is_compressed else 1))
    window = min(fitting, _MOST_IN_WINDOW if key else _MOST_IN_STORED_ORDER)
    # A lane that starts inside a compressed shard must inflate all that lies before.
    lanes = _LANES if key and not is_compressed and window >= _LANES else 1
    return Mixing(lanes, max(1, window // lanes), key)


def read(payloads: Payloads, share: order.Runs, mixing: Mixing, done: int, threads: int) -> Iterator[_Record]:
    """Yields the share's records after the first `done`. It reads none of the windows that those filled."""
    first, done = divmod(done, mixing.lanes * mixing.step)  # only the last window can be short
    rests = [order.cut(order.share(share, lane, mixing.lanes), first * mixing.step) for lane in range(mixing.lanes)]
    lanes = [_read_lane(payloads, runs) for runs in rests]
    for number, window in enumerate(_windows(lanes, mixing.step, threads), first):
        if mixing.key:
            window[:] = [window[index] for index in order.permutation(len(window), *mixing.key, number)]
        del window[:done]
        done = 0
        window.reverse()
        while window:  # popped, so that the next window can have its memory
            yield window.pop()


def _read_lane(payloads: Payloads, runs: order.Runs) -> Iterator[_Record]:
    for run in runs:
        yield from zip(run, payloads.read_run(run.start, run.stop), strict=True)


def _windows(lanes: list[Iterator[_Record]], step: int, threads: int) -> Iterator[list[_Record]]:
    """Yields each window while other threads read the next."""
    pool = ThreadPoolExecutor(threads, "shardsmith-read-ahead")

    def start_reading() -> Iterator[list[_Record]]:
        return pool.map(lambda lane: list(itertools.islice(lane, step)), lanes)

    try:
        coming = start_reading()
        while window := list(itertools.chain.from_iterable(coming)):
            coming = start_reading()
            yield window
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
