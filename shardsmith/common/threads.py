"""Counts the cores, and runs ordered, bounded work on threads."""

import contextvars
import itertools
import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

IO_THREADS = 32
_BYTES_AHEAD = 64 << 20
_ROOT = Path("/")

ProcessMap = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]
lent_processes: contextvars.ContextVar[ProcessMap | None] = contextvars.ContextVar("lent_processes", default=None)


def usable_cores() -> int:
    """A container with 2 CPUs on a node of 64 sees all 64, and has the memory for far fewer workers."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([visible, *map(math.ceil, _quotas())])


def _quotas() -> Iterator[float]:
    """Yields the quota, in cores, of this process's control group and of each one above it that has one."""
    memberships = []
    with suppress(OSError):
        memberships = (_ROOT / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines()
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        if not controllers:  # cgroup v2
            mount, names = _ROOT / "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, names = _ROOT / "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        # A container may be told its group's path on the host, and have that very group at the top of the mount.
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError):
                quota, period = " ".join((mount / folder / name).read_text() for name in names).split()
                if quota not in ("max", "-1"):
                    yield int(quota) / int(period)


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


def spread(function: Callable[[T], R], items: Sequence[T], threads: int = 1) -> Iterator[R]:
    """Does as `ordered_map`. But work for one thread goes to a local run's idle processes, so it must pickle."""
    lent = lent_processes.get()
    return lent(function, items) if lent and threads <= 1 and len(items) > 1 else ordered_map(function, items, threads)


def run_all(function: Callable[[T], object], items: Iterable[T], threads: int = IO_THREADS) -> None:
    deque(ordered_map(function, items, threads), maxlen=0)
