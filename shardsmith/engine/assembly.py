"""Putting a run's finished tasks together into the parts that it will commit."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.hashing import digest
from shardsmith.common.names import natural_key
from shardsmith.core.catalog import Catalog
from shardsmith.core.recipe import Recipe
from shardsmith.core.samples import Rejection
from shardsmith.dataset.manifest import CHANGE_TALLIES, CHANGED, Counts, Part, Task
from shardsmith.engine import appending
from shardsmith.engine.staging import note
from shardsmith.engine.tasks import TaskResult

logger = logging.getLogger(__name__)

Note = dict[str, str]


class Assembly(NamedTuple):
    parts: list[Part]
    results: list[TaskResult]  # in reading order, each once
    known_notes: dict[str, list[Note]]  # of the tasks whose notes are in no file yet, by fingerprint


def assemble(
    recipe: Recipe, catalog: Catalog, results: Iterable[TaskResult], rejections: Iterable[Rejection]
) -> Assembly:
    unique = {result.task.fingerprint: result for result in results}  # a bundle may have run twice
    ordered = sorted(unique.values(), key=lambda result: (natural_key(result.position[0]), result.position))
    listing_notes = _listing_notes(catalog, rejections)
    ordered = _without_fruitless_appends(catalog, ordered, listing_notes)
    known_notes = {}
    for result in ordered:
        if result.review:
            listing_notes[result.split] += result.review.changes
            if result.review.amended:
                known_notes[result.task.fingerprint] = result.review.amended[1]
    parts = [_make_part(recipe, catalog, split, ordered, listing_notes[split]) for split in catalog.splits]
    known_notes |= {part.tasks[0].fingerprint: listing_notes[part.split] for part in parts}
    _warn_of_changes(recipe, parts)
    return Assembly(parts, ordered, known_notes)


def _without_fruitless_appends(
    catalog: Catalog, results: list[TaskResult], listing_notes: dict[str, list[Note]]
) -> list[TaskResult]:
    """If every new sample of a split was rejected, it gains no shard, and the listing accounts for them."""
    for split, earlier in catalog.earlier.items():
        if split in catalog.splits:
            added = [result for result in results if result.split == split][len(earlier.shard_tasks) :]
            if all(result.notes for result in added):
                listing_notes[split] += [line for result in added for line in result.notes]
                results = [result for result in results if result not in added]
    return results


def _warn_of_changes(recipe: Recipe, parts: Sequence[Part]) -> None:
    for part in parts:
        changed, vanished = (part.tasks[0].tallies.get(name, 0) for name in CHANGE_TALLIES.values())
        if changed or vanished:
            message = "%s: %d sources have changed and %d have vanished. Their records stay as they were: see %s."
            logger.warning(message, part.name, changed, vanished, storage.join(recipe.output, CHANGED))


def _listing_notes(catalog: Catalog, rejections: Iterable[Rejection]) -> dict[str, list[Note]]:
    notes: dict[str, list[Note]] = {split: [] for split in catalog.splits}
    for rejection in sorted(rejections):
        notes[catalog.owner(rejection.split)].append(note("rejected", *rejection[:3]))
    return notes


def _make_part(recipe: Recipe, catalog: Catalog, split: str, results: Sequence[TaskResult], notes: list[Note]) -> Part:
    """Its first task is the listing, which accounts for the files that never became samples."""
    entry = catalog.splits[split]
    changes = Counter(CHANGE_TALLIES[line["reason"]] for line in notes if line["kind"] == "changed")
    counts = entry.left_out + Counts(rejected=sum("key" in line for line in notes))  # of a fruitless append
    listing = Task(digest("listing", entry.part, notes), counts, tallies=dict(sorted(changes.items())))
    tasks = [_as_committed(result) for result in results if result.split == split]
    schema, info = recipe.encoder.describe(split, catalog)
    if understood := catalog.census.understood:
        info = {**info, "understood": understood}
    described = (recipe.settings(split), schema, catalog.classes)
    part = Part(entry.part, recipe.job, split, recipe.input, *described, (listing, *tasks), dict(info))
    return appending.with_history(recipe, catalog, part)


def _as_committed(result: TaskResult) -> Task:
    if result.review and result.review.amended:
        return result.review.amended[0]
    return replace(result.task, shards=()) if result.is_piece else result.task
