"""Carries out one plan: keeps what an earlier run finished, or encodes it into staging."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from shardsmith import storage
from shardsmith.core.catalog import Catalog, SplitEntry
from shardsmith.core.parts import ShardPlan, Work
from shardsmith.core.recipe import Recipe
from shardsmith.core.samples import NewShard, Outcome, Record, Sample, Skipped
from shardsmith.dataset import integrity, manifest
from shardsmith.dataset.manifest import Note, Staged, Task
from shardsmith.engine import appending, history
from shardsmith.engine.planning import PackedPlan, Position, can_keep, fingerprint
from shardsmith.engine.staging import TaskWriter
from shardsmith.formats import json_lines
from shardsmith.storage.stretches import Scratch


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
    notes: tuple[Note, ...] = ()  # only if they will not reach the dataset in a file of their own
    kept: appending.Kept | None = None  # of a shard that stays, whatever became of its sources
    keeps_shards: bool = False  # it was encoded again, and its shards came out as they are in the dataset


def earlier_work(
    recipe: Recipe, entry: SplitEntry, key: str, keep_committed: bool = True
) -> tuple[Task, Staged | None] | None:
    if keep_committed and (task := entry.committed.get(key)) and can_keep(recipe, task):
        return task, None
    if (staged := entry.staged.get(key)) and integrity.is_intact(recipe.output, staged.task, staged.places):
        return staged.task, staged
    return None


def is_committed_already(recipe: Recipe, entry: SplitEntry, task: Task) -> bool:
    """Says whether other code wrote the very shards that this task has just staged."""
    old = entry.committed.get(task.fingerprint)
    if old is None or old.code == task.code or old.shards != task.shards:
        return False
    return all(integrity.has_digest(storage.join(recipe.output, shard.name), shard.digest) for shard in old.shards)


def run_plan(
    recipe: Recipe, packed: PackedPlan, context: TaskContext, catalog: Catalog, scratch: Scratch
) -> TaskResult:
    work = Work(recipe.limits, context.threads, catalog, scratch=scratch)
    if (earlier := catalog.earlier.get(packed.split)) is None:
        return _carry_out(recipe, packed, context, catalog, work)
    old, index = earlier.shard_tasks, packed.position[1]
    if (review := catalog.reconciled.reviews.get((packed.split, index))) is not None:
        kept = appending.keep(recipe, catalog.splits[packed.split], old[index], review)
        context.advance(packed.samples)
        return TaskResult(packed.split, packed.position, old[index], None, reused=True, kept=kept)
    result = _carry_out(recipe, packed, context, catalog, work)
    if index >= len(old) and result.staged and not result.task.counts.written:
        notes = result.staged.places[manifest.notes_file(result.task.fingerprint)]
        return replace(result, notes=tuple(json_lines.read(storage.join(recipe.output, notes))))
    return result


def _carry_out(recipe: Recipe, packed: PackedPlan, context: TaskContext, catalog: Catalog, work: Work) -> TaskResult:
    entry, plan = catalog.splits[packed.split], packed.unpack(catalog)
    key = fingerprint(plan, entry.digest)
    is_piece = recipe.sharding.cut is not None
    if earlier := earlier_work(recipe, entry, key, packed.keep_committed):
        context.advance(packed.samples)
        return TaskResult(packed.split, packed.position, *earlier, reused=True, is_piece=is_piece)

    describe = functools.partial(recipe.encoder.describe, packed.split, catalog)
    with TaskWriter(recipe, entry.part, key, is_piece, describe) as writer:
        _encode(recipe, plan, writer, context, work)
        staged = writer.finish()
    notes = () if recipe.options.writes else tuple(writer.notes)
    same = is_committed_already(recipe, entry, staged.task)
    return TaskResult(packed.split, packed.position, staged.task, staged, same, is_piece, notes, keeps_shards=same)


def _encode(recipe: Recipe, plan: ShardPlan, writer: TaskWriter, context: TaskContext, work: Work) -> None:
    samples, is_stamped = len(plan.samples), not recipe.sharding.why_no_append
    done, last_key = 0, None
    for event in recipe.sharding.divide(plan, recipe.encoder.encode(plan, work)):
        if isinstance(event, NewShard):
            writer.start_shard(event)
            continue
        key = event.sample.key if isinstance(event, Record) else None
        is_further = isinstance(event, Record) and not event.inputs and key == last_key
        done, last_key = done + (not is_further), key
        if is_stamped and done <= samples:
            _add_stamped(writer, event, plan.samples[done - 1])
        else:
            writer.add(event)
        context.advance(not is_further and done <= samples)  # a video is one sample and many records
    if (is_stamped or recipe.sharding.cut) and done != samples:
        raise RuntimeError(f"{recipe.job} gave {done} outcomes for the {samples} samples of {plan.name}")
    context.advance(max(0, samples - done))


def _add_stamped(writer: TaskWriter, outcome: Outcome, sample: Sample) -> None:
    """Adds an outcome with what a later append needs to know the sample again, and to see whether it has changed."""
    stamp = history.stamp(sample)
    if isinstance(outcome, Record):
        group = {"group": sample.group} if sample.group else {}
        writer.add(outcome._replace(facts={**(outcome.facts or {}), "stamp": stamp, **group}))
        return
    writer.add(outcome)
    if isinstance(outcome, Skipped):
        writer.notes.append({"kind": "skipped", "path": sample.location})
    writer.notes[-1].update(key=sample.key, stamp=stamp)
