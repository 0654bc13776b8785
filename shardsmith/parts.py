"""Putting a run's finished tasks together into the parts that it will commit."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardsmith.catalog import Catalog, digest
from shardsmith.job import Job
from shardsmith.manifest import Part, Task
from shardsmith.samples import Rejection
from shardsmith.staging import note
from shardsmith.tasks import TaskResult
from shardsmith.trees import natural_key

Note = dict[str, str]


class Assembly(NamedTuple):
    parts: list[Part]
    results: list[TaskResult]  # in reading order, each once
    known_notes: dict[str, list[Note]]  # of the tasks whose notes are in no file yet, by fingerprint


def assemble(job: Job, catalog: Catalog, results: Iterable[TaskResult], rejections: Iterable[Rejection]) -> Assembly:
    unique = {result.task.fingerprint: result for result in results}  # a bundle may have run twice
    ordered = sorted(unique.values(), key=lambda result: (natural_key(result.position[0]), result.position))
    listing_notes = _listing_notes(catalog, rejections)
    parts = [_make_part(job, catalog, split, ordered, listing_notes[split]) for split in catalog.splits]
    known_notes = {part.tasks[0].fingerprint: listing_notes[part.split] for part in parts}
    return Assembly(parts, ordered, known_notes)


def _listing_notes(catalog: Catalog, rejections: Iterable[Rejection]) -> dict[str, list[Note]]:
    notes: dict[str, list[Note]] = {split: [] for split in catalog.splits}
    for rejection in sorted(rejections):
        notes[catalog.owner(rejection.split)].append(note("rejected", *rejection[:3]))
    return notes


def _make_part(job: Job, catalog: Catalog, split: str, results: Sequence[TaskResult], notes: list[Note]) -> Part:
    """Its first task is the listing, which accounts for the files that never became samples."""
    entry = catalog.splits[split]
    listing = Task(digest("listing", entry.part, notes), entry.left_out)
    tasks = [
        replace(result.task, shards=()) if result.is_piece else result.task
        for result in results
        if result.split == split
    ]
    described = (job.settings(split), job.schema(split, catalog), catalog.classes)
    return Part(entry.part, job.name, split, job.input, *described, (listing, *tasks), job.part_info(split, catalog))
