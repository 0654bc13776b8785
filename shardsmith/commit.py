"""From finished tasks to a published dataset: check the budget, describe the result, claim the journal."""

import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

from shardsmith import catalog as catalogs
from shardsmith import journal, manifest, storage, survey
from shardsmith.catalog import Catalog
from shardsmith.errors import ShardsmithError
from shardsmith.job import Job
from shardsmith.manifest import Counts, Manifest, Part, Task
from shardsmith.parts import Note, assemble
from shardsmith.samples import Rejection
from shardsmith.staging import staging_folder
from shardsmith.summary import Summary, summarize
from shardsmith.survey import Survey
from shardsmith.tasks import TaskResult
from shardsmith.threads import ordered_map, run_all

_ATTEMPTS = 20


@dataclass(frozen=True)
class Draft:
    """The dataset as it is about to be."""

    output: str
    manifest: Manifest
    places: Mapping[str, str]  # where the files that have yet to be moved are

    def locate(self, name: str) -> str:
        """The path at which the file that will be called `name` can be read now."""
        return storage.join(self.output, self.places.get(name, name))


def commit(job: Job, catalog: Catalog, results: Iterable[TaskResult], rejections: Iterable[Rejection]) -> Summary:
    """Safe to repeat, and to run beside other commits: each attempt starts from what is there now."""
    parts, ordered, known_notes = assemble(job, catalog, results, rejections)
    if not job.writes:
        known_notes |= {result.task.fingerprint: list(result.notes) for result in ordered}
        rejected = _read_notes(Draft("", Manifest(), {}), parts, known_notes)["rejected"]
        _check(job, parts, rejected, "")
        return summarize(job, parts, ordered, rejected)

    for _ in range(_ATTEMPTS):
        found = survey.take_survey(job, catalog.splits)
        try:
            published = _attempt(job, catalog, parts, ordered, known_notes, found)
        except ShardsmithError:
            if not _overtaken(job, found):
                raise
        else:
            if published is not None:
                storage.delete(storage.join(job.output, manifest.FAILED_REJECTED))
                storage.remove_empty_folder(storage.join(job.output, manifest.FAILED_REJECTED.rpartition("/")[0]))
                return summarize(job, parts, ordered, published)
    raise ShardsmithError(f"Other runs keep committing to {job.output}. Run again once they have finished.")


def _overtaken(job: Job, found: Survey) -> bool:
    """Whether another commit has begun since the survey, which makes what it saw unreliable."""
    pending = storage.stat(storage.join(job.output, manifest.JOURNAL))
    return pending is not None or manifest.read_stored(job.output) != found.stored


def _attempt(
    job: Job,
    catalog: Catalog,
    parts: list[Part],
    results: Sequence[TaskResult],
    known_notes: Mapping[str, list[Note]],
    found: Survey,
) -> list[Note] | None:
    """This run's rejections once its parts are in the dataset, or None if another commit came between."""
    splits = list(catalog.splits)
    for split in splits:
        survey.check_settings(job, split, found.manifest)
    catalogs.check_class_ids(job, catalog.classes, catalogs.taken_class_ids(job, splits, found.manifest))
    merged = replace(found.manifest, parts=found.manifest.parts | {part.name: part for part in parts})
    draft = Draft(job.output, merged, dict(_staged_places(job, results, found)))
    _check_names_are_unique(job, merged)

    rejected = _read_notes(draft, parts, known_notes)["rejected"]
    log = storage.join(job.output, manifest.FAILED_REJECTED)
    try:
        _check(job, parts, rejected, log)
    except ShardsmithError:
        storage.write_bytes(log, manifest.json_lines(rejected))
        raise

    unchanged = not draft.places and manifest.serialize(merged) == found.stored
    if unchanged and merged.files <= found.files.keys():
        return None if _overtaken(job, found) else rejected
    side_files = _side_files(job, draft, known_notes)
    documents = {name: data for name, data in side_files.items() if data is not None}
    kept = set(merged.side_files) - side_files.keys()
    merged = replace(merged, side_files=tuple(sorted({*kept, *documents})))
    documents |= {manifest.notes_file(key): manifest.json_lines(notes) for key, notes in known_notes.items() if notes}
    survey.check_foreign_files(job, splits, found, [*draft.places, *documents])
    return rejected if _publish(replace(draft, manifest=merged), documents, parts, results, found) else None


def _staged_places(job: Job, results: Sequence[TaskResult], found: Survey) -> Iterator[tuple[str, str]]:
    committed = {task.fingerprint: task for part in found.manifest.parts.values() for task in part.tasks}
    for result in results:
        task = replace(result.task, shards=()) if result.is_piece else result.task
        if result.staged and found.holds(result.task, result.staged):
            places = result.staged.places
            yield from ((name, places[name]) for name in task.files)
        elif committed.get(task.fingerprint) != task or not found.holds(task):
            raise ShardsmithError(f"Another run changed {job.output} while this one was writing. Run again.")


def _check_names_are_unique(job: Job, merged: Manifest) -> None:
    owners: dict[str, str] = {}
    for part in merged.parts.values():
        for shard in part.shards:
            if shard.name in owners:
                raise ShardsmithError(
                    f"{storage.join(job.output, shard.name)} would belong to both {owners[shard.name]} and "
                    f"{part.name}. Choose another --output."
                )
            owners[shard.name] = part.name


def _read_notes(draft: Draft, parts: Iterable[Part], known: Mapping[str, list[Note]]) -> dict[str, list[Note]]:
    def read(task: Task) -> list[Note]:
        if task.fingerprint in known:
            return known[task.fingerprint]
        return list(manifest.read_json_lines(draft.locate(manifest.notes_file(task.fingerprint))))

    by_kind: dict[str, list[Note]] = {"rejected": [], "repaired": []}
    for notes in ordered_map(read, [task for part in parts for task in part.tasks if task.has_notes]):
        for line in notes:
            by_kind[line["kind"]].append({key: line[key] for key in ("path", "reason", "detail")})
    return {kind: sorted(lines, key=lambda line: tuple(line.values())) for kind, lines in by_kind.items()}


def rejection_budget(max_rejected: int | str | None, candidates: int) -> int:
    if max_rejected is None:
        return max(10, candidates // 100)
    return max_rejected if isinstance(max_rejected, int) else int(Fraction(max_rejected[:-1]) * candidates / 100)


def _check(job: Job, parts: Sequence[Part], rejected: list[Note], log: str) -> None:
    counts = sum((part.counts for part in parts), Counts())
    budget = rejection_budget(job.max_rejected, counts.written + counts.rejected)
    first = "The first is {path} ({reason}: {detail}). ".format(**rejected[0]) if rejected else ""
    first += f"All are listed in {log}. " if log and rejected else ""
    if not counts.written:
        raise ShardsmithError(
            f"Nothing to write: of the inputs in {job.input}, {counts.rejected:,} were rejected and "
            f"{counts.skipped:,} skipped. {first}".rstrip()
        )
    if counts.rejected > budget:
        raise ShardsmithError(
            f"{counts.rejected:,} files were rejected and --max_rejected allows {budget:,}, so nothing was "
            f"published. {first}Mend them, or run again with --max_rejected {counts.rejected}: finished "
            "shards are kept."
        )
    job.check_parts(parts)


def _side_files(job: Job, draft: Draft, known_notes: Mapping[str, list[Note]]) -> dict[str, bytes | None]:
    """By name. None removes a file that an earlier commit wrote."""
    notes = _read_notes(draft, draft.manifest.parts.values(), known_notes)
    return {
        manifest.REJECTED: manifest.json_lines(notes["rejected"]),
        manifest.REPAIRED: manifest.json_lines(notes["repaired"]),
        **job.side_files(draft),
    }


def _publish(
    draft: Draft, documents: Mapping[str, bytes], parts: Sequence[Part], results: Sequence[TaskResult], found: Survey
) -> bool:
    stored = manifest.serialize(draft.manifest)
    prefix = f"{staging_folder(parts[0].name)}/commit-{uuid.uuid4().hex[:12]}"
    contents = {**documents, manifest.MANIFEST: stored}
    places = {name: f"{prefix}.{number}" for number, name in enumerate(contents)}
    run_all(lambda name: storage.write_bytes(storage.join(draft.output, places[name]), contents[name]), contents)

    moves = {**draft.places, **places}
    stale = (found.manifest.files - draft.manifest.files) & found.files.keys()
    # Another run may be about to commit its own staged files. It starts over only if the manifest changes.
    debris = _staged_files(found, parts, None if stored != found.stored else results) - set(moves.values())
    deletions = {name: found.files[name].version for name in sorted(stale | debris)}
    entry = journal.Journal(journal.digest_of(found.stored), journal.digest_of(stored), moves, deletions)
    if journal.claim(draft.output, entry):
        journal.finish_pending(draft.output)
        if manifest.read_stored(draft.output) == stored:
            return True
    run_all(storage.delete, [storage.join(draft.output, place) for place in places.values()])
    return False


def _staged_files(found: Survey, parts: Sequence[Part], only_of: Sequence[TaskResult] | None) -> set[str]:
    folders = {staging_folder(part.name) for part in parts}
    names = {name for name in found.files if name.rpartition("/")[0] in folders}
    if only_of is None:
        return names
    prefixes = {result.staged.prefix.rpartition("/")[2] for result in only_of if result.staged}
    return {name for name in names if name.rpartition("/")[2].partition(".")[0] in prefixes}
