"""Carrying out one plan: keep what an earlier run finished, or encode it into staging."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from shardsmith import storage
from shardsmith.core.catalog import Catalog, SplitEntry
from shardsmith.core.parts import ShardPlan, Work
from shardsmith.core.recipe import Recipe
from shardsmith.core.samples import NewShard, Outcome, Record, Rejection, Sample
from shardsmith.dataset import manifest
from shardsmith.dataset.manifest import Staged, Task
from shardsmith.engine import appending, history
from shardsmith.engine.planning import PackedPlan, Position, fingerprint
from shardsmith.engine.staging import TaskWriter
from shardsmith.errors import ShardsmithError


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
    notes: tuple[dict[str, str], ...] = ()  # only if they will not reach the dataset in a file of their own
    review: appending.Review | None = None  # of a shard that is kept whatever became of its sources


def earlier_work(entry: SplitEntry, key: str, keep_committed: bool = True) -> tuple[Task, Staged | None] | None:
    if keep_committed and key in entry.committed:
        return entry.committed[key], None
    return (entry.staged[key].task, entry.staged[key]) if key in entry.staged else None


def run_plan(recipe: Recipe, packed: PackedPlan, context: TaskContext, catalog: Catalog) -> TaskResult:
    entry = catalog.splits[packed.split]
    plan = packed.unpack(catalog)
    if (earlier := catalog.earlier.get(packed.split)) is None:
        return _carry_out(recipe, packed, plan, context, catalog)

    old, index = earlier.shard_tasks, packed.position[1]
    if index < len(old) and (review := appending.review(recipe, earlier, index, plan.samples)):
        if old[index].fingerprint not in entry.committed:
            raise ShardsmithError(
                f"{storage.join(recipe.output, plan.name)}, or a file of it in {manifest.META}, is missing or damaged. "
                "To mend it, run without --append on the input that it came from."
            )
        context.advance(packed.samples)
        return TaskResult(packed.split, packed.position, old[index], None, reused=True, review=review)
    result = _carry_out(recipe, packed, plan, context, catalog)
    if index >= len(old) and result.staged and result.task.counts.rejected == packed.samples:
        notes = result.staged.places[manifest.notes_file(result.task.fingerprint)]
        return replace(result, notes=tuple(manifest.read_json_lines(storage.join(recipe.output, notes))))
    return result


def _add_stamped(writer: TaskWriter, outcome: Outcome, sample: Sample) -> None:
    """With what a later append needs to know the sample again, and to see whether it has changed."""
    if isinstance(outcome, Record):
        outcome = outcome._replace(facts={**(outcome.facts or {}), "stamp": history.stamp(sample)})
    writer.add(outcome)
    if isinstance(outcome, Rejection):
        writer.notes[-1].update(key=sample.key, stamp=history.stamp(sample))


def _carry_out(
    recipe: Recipe, packed: PackedPlan, plan: ShardPlan, context: TaskContext, catalog: Catalog
) -> TaskResult:
    entry = catalog.splits[packed.split]
    key = fingerprint(plan, entry.digest)
    is_piece = recipe.sharding.cut is not None
    if earlier := earlier_work(entry, key, packed.keep_committed):
        context.advance(packed.samples)
        return TaskResult(packed.split, packed.position, *earlier, reused=True, is_piece=is_piece)

    output = recipe.output if recipe.options.writes else None
    to_stamp = () if recipe.sharding.why_no_append else plan.samples
    outcomes = 0
    with TaskWriter(output, entry.part, key, recipe.format.seekable() if is_piece else recipe.format) as writer:
        work = Work(recipe.limits, context.threads, catalog)
        for event in recipe.sharding.divide(plan, recipe.encoder.encode(plan, work)):
            if isinstance(event, NewShard):
                writer.start_shard(event)
                continue
            if outcomes < len(to_stamp):
                _add_stamped(writer, event, to_stamp[outcomes])
            else:
                writer.add(event)
            outcomes += 1
            context.advance(outcomes <= packed.samples)  # a video is one sample and many records
        if (is_piece or to_stamp) and outcomes != packed.samples:
            raise RuntimeError(f"{recipe.job} gave {outcomes} outcomes for the {packed.samples} samples of {plan.name}")
        staged = writer.finish()
    context.advance(max(0, packed.samples - outcomes))
    notes = () if recipe.options.writes else tuple(writer.notes)
    return TaskResult(packed.split, packed.position, staged.task, staged, False, is_piece, notes)
