"""Carrying out one plan: keep what an earlier run finished, or encode it into staging."""

from collections.abc import Callable
from dataclasses import dataclass

from shardsmith.catalog import Catalog, SplitEntry
from shardsmith.job import Job
from shardsmith.manifest import Task
from shardsmith.planning import PackedPlan, Position, fingerprint
from shardsmith.samples import NewShard
from shardsmith.staging import Staged, TaskWriter, WriteRecord


def _unwatched(samples: int) -> None:
    pass


@dataclass(frozen=True)
class TaskContext:
    threads: int = 1  # how many cores the task may use
    advance: Callable[[int], None] = _unwatched  # told of samples done; raises once the run is stopped


@dataclass(frozen=True)
class TaskResult:
    split: str
    position: Position
    task: Task
    staged: Staged | None  # None if the task's files are in the dataset already
    reused: bool
    is_piece: bool = False  # its records reach the dataset through a join
    notes: tuple[dict[str, str], ...] = ()  # only from a run that stores nothing


def earlier_work(entry: SplitEntry, key: str, keep_committed: bool = True) -> tuple[Task, Staged | None] | None:
    if keep_committed and key in entry.committed:
        return entry.committed[key], None
    return (entry.staged[key].task, entry.staged[key]) if key in entry.staged else None


def run_plan(
    job: Job, write_record: WriteRecord, packed: PackedPlan, context: TaskContext, catalog: Catalog
) -> TaskResult:
    entry = catalog.splits[packed.split]
    plan = packed.unpack(catalog)
    key = fingerprint(plan, entry.recipe)
    is_piece = job.planning == "joined"
    if earlier := earlier_work(entry, key, packed.keep_committed):
        context.advance(packed.samples)
        return TaskResult(packed.split, packed.position, *earlier, reused=True, is_piece=is_piece)

    output = job.output if job.writes else None
    outcomes = 0
    with TaskWriter(output, entry.part, key, "none" if is_piece else job.compression, write_record) as writer:
        for event in job.produce(plan, catalog, context.threads):
            if isinstance(event, NewShard):
                writer.start_shard(event)
            else:
                writer.add(event)
                outcomes += 1
                context.advance(outcomes <= packed.samples)  # a video is one sample and many records
        if job.planning != "arranged" and outcomes != packed.samples:
            raise RuntimeError(f"{job.name} gave {outcomes} outcomes for the {packed.samples} samples of {plan.name}")
        staged = writer.finish()
    context.advance(max(0, packed.samples - outcomes))
    notes = () if job.writes else tuple(writer.notes)
    return TaskResult(packed.split, packed.position, staged.task, staged, False, is_piece, notes)
