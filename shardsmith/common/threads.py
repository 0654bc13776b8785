"""Runs ordered, bounded work on threads."""

import contextvars
import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

IO_THREADS = 32
_BYTES_AHEAD = 64 << 20


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, size)), [])


def ordered_map(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int = IO_THREADS,
    size_of: Callable[[T], int] | None = None,
    keep_busy: bool = False,
) -> Iterator[R]:
    """Does what `map` does on threads, working ahead of the consumer by a few items per thread.

    With `size_of`, it also stops working ahead at 64 MB. `keep_busy` allows one item per thread even
    then, which suits work that is bound by the processor.
    """
    if threads <= 1:
        yield from map(function, items)
        return
    least = threads if keep_busy else 1
    pending: deque[tuple[Future[R], int]] = deque()
    ahead = 0
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            size = size_of(item) if size_of else 0
            while len(pending) >= 4 * threads or (len(pending) >= least and ahead + size > _BYTES_AHEAD):
                ahead -= pending[0][1]
                yield pending.popleft()[0].result()
            pending.append((pool.submit(contextvars.copy_context().run, function, item), size))
            ahead += size
        while pending:
            yield pending.popleft()[0].result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def run_all(function: Callable[[T], object], items: Iterable[T], threads: int = IO_THREADS) -> None:
    deque(ordered_map(function, items, threads), maxlen=0)
