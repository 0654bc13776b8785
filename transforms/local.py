"""Uses every core of this machine from a pipeline that runs in this process."""

import functools
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Protocol

import apache_beam as beam
from apache_beam.options.pipeline_options import StandardOptions
from apache_beam.transforms.window import GlobalWindows

from shardsmith.common.threads import IO_THREADS, lent_processes, ordered_map
from shardsmith.engine.tasks import TaskContext
from shardsmith.errors import ShardsmithError
from shardsmith.report import building
from shardsmith.spilling import Extent, Spill
from transforms import processes
from transforms.parking import Ticket

_WORTH_SPAWNING = 3000  # samples; starting a fresh interpreter costs about as much as this many

_active: dict[str, "LocalRun"] = {}


class ProgressListener(Protocol):
    def start(self, total: int, doing: str) -> None: ...
    def advance(self, samples: int) -> None: ...


class LocalRun:
    """While it is open, steps that carry its `id` share its processes and report to it.

    On any other runner those steps find no such run, and do each task where the runner puts it.
    """

    def __init__(self, cores: int, use_processes: bool, progress: ProgressListener) -> None:
        self.id = uuid.uuid4().hex
        self.outcome: Any = None
        self.spill = Spill()
        self._cores = cores
        self._use_processes = use_processes and cores > 1
        self._progress = progress
        self._workers: processes.Workers | None = None

    def __enter__(self) -> "LocalRun":
        if self._use_processes and processes.can_fork():  # now, before Beam starts its threads
            self._workers = processes.Workers(self._cores, self.spill.descriptor)
        _active[self.id] = self
        self._lending = lent_processes.set(self._spread)
        return self

    def __exit__(self, *_: object) -> None:
        del _active[self.id]
        lent_processes.reset(self._lending)
        if self._workers:
            self._workers.close()
        self.spill.close()

    def _advance(self, samples: int) -> None:
        if self.id not in _active:
            raise ShardsmithError("The run was stopped.")
        self._progress.advance(samples)

    def map(
        self, function: Callable[..., Any], items: Sequence[Any], samples: int, waits: bool, doing: str
    ) -> Iterator[Any]:
        if samples:
            self._progress.start(samples, doing)
        if waits:
            return ordered_map(lambda item: function(item, TaskContext(1, self._advance)), items, IO_THREADS)
        if self._use_processes and not self._workers and len(items) > 1 and samples >= _WORTH_SPAWNING:
            self._workers = processes.Workers(self._cores, self.spill.descriptor)
        if not (self._workers and self._workers.idle):
            return (function(item, TaskContext(self._cores, self._advance)) for item in items)
        # The last tasks, too few for all the processes, share out the spare cores as threads.
        last = len(items) % self._cores
        threads = [1] * (len(items) - last) + [-(-self._cores // max(1, last))] * last
        tasks = list(zip(items, threads, strict=True))
        done = self._workers.map(function, tasks, self._advance, building.warm_up if samples else None)
        return (result for _, result in done)

    def _spread(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        """Yields in order, for a step that runs on one worker and has a loop of its own.

        After a fault or a worker's death it does the rest itself, so the step ends as it would without workers.
        """
        done: Iterator[tuple[int, Any]] = iter(())
        if self._workers and self._workers.idle:
            # The items go with the function, so that what they share is pickled once.
            tasks = [(number, 1) for number in range(len(items))]
            done = self._workers.map(lambda number, _: function(items[number]), tasks, self._advance)
        early: dict[int, Any] = {}
        for turn, item in enumerate(items):
            with suppress(StopIteration, ShardsmithError, RuntimeError):
                while turn not in early:
                    early.update([next(done)])
            yield early.pop(turn) if turn in early else function(item)


def is_local(pipeline: beam.Pipeline) -> bool:
    """Says whether the runner keeps its shuffles in one machine's memory. A search for copies then does without any."""
    return type(pipeline.runner).__name__ in StandardOptions.LOCAL_RUNNERS


def deliver(outcome: Any, run_id: str) -> None:
    if run := _active.get(run_id):
        run.outcome = outcome


def park(value: Any, run_id: str) -> Any:
    """Gives a ticket for a large value, which later steps `collect`, or the value itself outside a LocalRun."""
    return Ticket.of(value, run.spill) if (run := _active.get(run_id)) else value


def spill(data: bytes, run_id: str) -> Extent:
    """Puts bytes where the LocalRun's workers can read any part of them."""
    file = _active[run_id].spill
    return Extent(file.descriptor, file.add(data), len(data))


def _call(function: Callable[..., Any], side_inputs: tuple[Any, ...], item: Any, context: TaskContext) -> Any:
    return function(item, context, *side_inputs)


class RunTasks(beam.DoFn):
    """Gives `function(element, context, *side_inputs)` for each element.

    `samples_of` sizes a task for the progress bar, which `doing` names. `waits` says that tasks mostly wait for the
    network.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        run_id: str,
        samples_of: Callable[[Any], int] | None = None,
        waits: bool = False,
        doing: str = "Converting",
    ) -> None:
        self._function = function
        self._run_id = run_id
        self._samples_of = samples_of
        self._waits = waits
        self._doing = doing

    def start_bundle(self) -> None:
        self._held: list[Any] = []

    def process(self, element: Any, *side_inputs: Any) -> Iterator[Any]:
        if self._run_id in _active:
            self._held.append(element)
            self._side_inputs = side_inputs
        else:
            yield self._function(element, TaskContext(), *side_inputs)

    def finish_bundle(self) -> Iterator[Any]:
        items, self._held = self._held, []
        if items:
            function = functools.partial(_call, self._function, self._side_inputs)
            samples = sum(map(self._samples_of, items)) if self._samples_of else 0
            for result in _active[self._run_id].map(function, items, samples, self._waits, self._doing):
                yield GlobalWindows.windowed_value(result)
