"""Runs worker processes for a local run, which take tasks as they become free.

Beam's own local workers each import Beam again, get a fixed share of the tasks, outlive a killed launcher,
and hang the run if one dies. `multiprocessing`'s pools cannot be stopped in the middle of a task, and
re-import the user's script.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any

import cloudpickle

from shardsmith.engine.tasks import TaskContext
from shardsmith.errors import ShardsmithError

_REPORT_SECONDS = 0.1
_BATCH_ROOM = 8 << 20
_BOOT = (
    "import sys; sys.path[:] = sys.argv[3:]; from transforms.processes import serve; "
    "serve(int(sys.argv[1]), int(sys.argv[2]))"
)


def can_fork() -> bool:
    """Forking saves each worker a second of imports, but is safe only before threads hold any locks."""
    return sys.platform == "linux" and threading.active_count() == 1 and "tensorflow" not in sys.modules


class Workers:
    def __init__(self, count: int, inherited: int) -> None:
        """Starts the processes, in which the descriptor `inherited` stays open."""
        # Workers wait on this pipe. It closes when we die, however we die, and then they exit.
        lifeline, self._lifeline = os.pipe()
        self._ids: dict[Connection, int] = {}
        self._spawned: list[subprocess.Popen[bytes]] = []
        fork = can_fork()
        for _ in range(count):
            ours, theirs = Pipe()
            self._ids[ours] = self._fork(ours, theirs, lifeline) if fork else self._spawn(theirs, lifeline, inherited)
            theirs.close()
        os.close(lifeline)
        self.idle = list(self._ids)  # a map that is under way, or was given up, keeps those that it is waiting for

    def _fork(self, ours: Connection, theirs: Connection, lifeline: int) -> int:
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # BLAS's idle threads
            process_id = os.fork()
        if process_id == 0:
            try:
                os.close(self._lifeline)
                for connection in (ours, *self._ids):
                    connection.close()
                serve(theirs.fileno(), lifeline)
            finally:
                os._exit(1)
        return process_id

    def _spawn(self, theirs: Connection, lifeline: int, inherited: int) -> int:
        descriptors = (theirs.fileno(), lifeline)
        command = [sys.executable, "-c", _BOOT, *map(str, descriptors), *sys.path]
        # In a session of its own, so that Ctrl-C does not interrupt its imports with a traceback.
        process = subprocess.Popen(
            command, pass_fds=(*descriptors, inherited), stdin=subprocess.DEVNULL, start_new_session=True
        )
        self._spawned.append(process)
        return process.pid

    def map(
        self,
        function: Callable[..., Any],
        tasks: Sequence[tuple[Any, int]],
        advance: Callable[[int], None],
        meanwhile: Callable[[], None] | None = None,
    ) -> Iterator[tuple[int, Any]]:
        """Yields each task's number and `function(item, context)`, as they finish. A task is an item and its threads.

        Some worker must be `idle`. `meanwhile` is called once the workers have their first tasks.
        """
        waiting = list(enumerate(tasks))[::-1]
        pickled, busy = cloudpickle.dumps(function), dict[Connection, int]()  # with the number of its task

        def start_next(connection: Connection, function: bytes | None) -> None:
            busy[connection], task = waiting.pop()
            connection.send((function, *task))

        try:
            while waiting and self.idle:
                start_next(connection := self.idle.pop(), pickled)
            if meanwhile:
                meanwhile()
            while busy:
                for connection in wait(busy):  # type: ignore[assignment]
                    kind, value = connection.recv()
                    if kind == "advanced":
                        advance(value)
                        continue
                    number = busy.pop(connection)
                    if kind == "failed":
                        raise value
                    if waiting:
                        start_next(connection, None)
                    else:
                        self.idle.append(connection)
                    yield number, value
        except (EOFError, OSError):
            raise ShardsmithError(
                f"Worker process {self._ids.get(connection)} died, perhaps for lack of memory. Run again, with "
                "a lower --direct_num_workers if it recurs: finished shards are kept."
            ) from None

    def close(self) -> None:
        os.close(self._lifeline)
        spawned = {process.pid: process for process in self._spawned}
        for process_id in self._ids.values():
            with suppress(ProcessLookupError):
                os.kill(process_id, signal.SIGKILL)
        for process_id in self._ids.values():
            with suppress(ChildProcessError):
                spawned[process_id].wait() if process_id in spawned else os.waitpid(process_id, 0)


def serve(descriptor: int, lifeline: int) -> None:
    """Does tasks for as long as a worker lives."""

    def exit_with_parent() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")  # the other cores have workers of their own
    # glibc keeps up to twice the largest block yet freed. Else each batch's pages would be returned and faulted in.
    bytes(_BATCH_ROOM)
    connection = Connection(descriptor)
    unreported, due = 0, 0.0

    def advance(samples: int) -> None:
        nonlocal unreported, due
        unreported += samples
        if unreported and (now := time.monotonic()) >= due:
            connection.send(("advanced", unreported))
            unreported, due = 0, now + _REPORT_SECONDS

    with suppress(EOFError, ConnectionError):
        while True:
            pickled, item, threads = connection.recv()
            try:
                if pickled is not None:
                    function = pickle.loads(pickled)
                reply = ("done", function(item, TaskContext(threads, advance)))
            except Exception as error:
                expected = isinstance(error, ShardsmithError)
                reply = ("failed", error if expected else RuntimeError(f"In a worker:\n{traceback.format_exc()}"))
            due = 0.0
            advance(0)
            connection.send(reply)
    os._exit(0)
