"""Tries again the links that failed for a passing reason, and copies the rest of their shard as it is."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from shardsmith import storage
from shardsmith.core.parts import ShardPlan, Work
from shardsmith.core.recipe import Recipe
from shardsmith.dataset import integrity, manifest, sample_table
from shardsmith.dataset.manifest import Counts, Draft, Note, Task
from shardsmith.engine import history, writing
from shardsmith.engine.staging import TaskWriter
from shardsmith.formats.framing import Index
from shardsmith.samples import NewShard, Sample
from shardsmith.storage import links


class Unfinished(NamedTuple):
    """Holds an intact task, committed or staged, whose shard lacks some images that may be there now."""

    dataset: Draft
    task: Task
    paths: frozenset[str]  # of those images
    notes: list[Note]  # about the others


def unfinished(dataset: Draft, task: Task) -> Unfinished | None:
    if not task.counts.rejected or len(task.shards) != 1:
        return None
    notes = integrity.read_lines(dataset.output, task, manifest.notes_file(task.fingerprint), dataset.places) or []
    paths = frozenset(note["path"] for note in notes if note.get("reason") in links.RETRIED)
    return Unfinished(dataset, task, paths, [note for note in notes if note["path"] not in paths]) if paths else None


def complete(
    recipe: Recipe, old: Unfinished, plan: ShardPlan, listed: list[Sample], work: Work, writer: TaskWriter
) -> None:
    """Writes the shard as it would have been had nothing failed. `listed` is as for `writing.write`."""
    task, shard = old.task, old.task.shards[0]
    table = sample_table.read_file(old.dataset, task, shard)
    if table is None or (rows := sample_table.read_rows(old.dataset, task, shard, table)) is None:
        raise history.damaged(recipe.output, task)
    lines = defaultdict(list)
    for row, line in zip(rows, table.splitlines(keepends=True), strict=True):
        lines[row.path].append(line)

    again = replace(plan, samples=[sample for sample in plan.samples if sample.location in old.paths])
    outcomes, payloads = writing.outcomes_by_sample(recipe, again, work), _payloads(recipe, old)
    writer.start_shard(NewShard(shard.name, shard.worker))
    writer.take_over(task.counts + Counts(rejected=-len(again.samples)), task.tallies, old.notes, task.fields)
    for sample in listed:
        for outcome in next(outcomes) if sample.location in old.paths else ():
            writing.add_stamped(writer, outcome, sample)
        for line in lines[sample.location]:
            writer.append(next(payloads), line, task.fields)


def _payloads(recipe: Recipe, old: Unfinished) -> Iterator[bytes]:
    shard = old.task.shards[0]
    stored = storage.read_bytes(old.dataset.locate(manifest.index_file(shard.name)))
    index = Index.parse(stored, shard.records, recipe.format.needs_index)
    with storage.open_read(old.dataset.locate(shard.name)) as stream:
        stream.seek(index.offsets[0])
        yield from itertools.islice(recipe.format.read(stream, index.frames(0, shard.records)), shard.records)
