"""Turns finished tasks into a published dataset: passes the gates, describes the result, and publishes it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

from shardsmith import storage
from shardsmith.common import alerts
from shardsmith.common.alerts import warn
from shardsmith.common.threads import ordered_map, run_all
from shardsmith.core.recipe import Recipe
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.statistics import InputStats
from shardsmith.dataset import edits, hub_metadata, integrity, logs, manifest, tfds_metadata, versions
from shardsmith.dataset.logs import Copies
from shardsmith.dataset.manifest import REPORT, Draft, Manifest, Note, Part, Task
from shardsmith.engine import appending, gates, output_state, publishing, replacing, staging, unpacking
from shardsmith.engine import run_planning as run_plans
from shardsmith.engine.assembly import assemble
from shardsmith.engine.output_state import OutputState
from shardsmith.engine.summary import Summary, summarize
from shardsmith.engine.tasks import TaskResult
from shardsmith.errors import ShardsmithError
from shardsmith.formats import json_lines
from shardsmith.report import building
from shardsmith.samples import Rejection

if TYPE_CHECKING:
    from shardsmith.report.searching import Searched


_NOT_LOGGED = ("kind", "key", "stamp", "ctime", "input", "digest", "kept_digest")  # of a note; they are for later runs


class _Published(NamedTuple):
    rejected: list[Note]  # by this run
    copies: Copies | None
    has_report: bool
    remarks: Sequence[str]
    version: int | None = None


def commit(
    recipe: Recipe,
    run_plan: RunPlan,
    results: Iterable[TaskResult],
    rejections: Iterable[Rejection],
    searched: "Searched | None" = None,
) -> Summary:
    """Publishes a run. Each attempt starts from what is there now, so it may be repeated or run beside others."""
    _clear_scratch(recipe, run_plan)
    with alerts.gathering(logs_at_once=False) as warnings:
        parts, ordered, known_notes = assemble(recipe, run_plan, results, rejections)
        if recipe.options.writes:
            published = _publish(recipe, run_plan, parts, ordered, known_notes, searched, warnings)
        else:
            known_notes |= {result.task.fingerprint: list(result.notes) for result in ordered}
            published = _Published(_read_notes(Draft(""), parts, known_notes)["rejected"], None, False, ())
            gates.check_counts(recipe, run_plan, parts, published.rejected)
            if recipe.options.fail_on_leak:
                warn("--fail_on_leak has no effect on a run that writes nothing.")
    summary = summarize(recipe, run_plan, parts, ordered, published.rejected, published.remarks, warnings)
    remarks = (*(building.flagged_lines(recipe.output) if recipe.options.writes else ()), *summary.remarks)
    return replace(
        summary, copies=published.copies, has_report=published.has_report, remarks=remarks, version=published.version
    )


def _clear_scratch(recipe: Recipe, run_plan: RunPlan) -> None:
    """Deletes what was stored only for the write, which a run that then fails a gate must not leave behind either."""
    unpacking.clear(recipe, run_plan)
    if recipe.spool and run_plan.stats[InputStats].has_links:
        recipe.spool.clear()
    if run_plan.prepared:
        run_all(storage.delete, [file.path for file in run_plan.prepared.files], 1)


def _publish(
    recipe: Recipe,
    run_plan: RunPlan,
    parts: Sequence[Part],
    results: Sequence[TaskResult],
    known_notes: Mapping[str, list[Note]],
    searched: "Searched | None",
    warnings: list[str],
) -> _Published:
    """Commits, and tries again if another run came between. Only the successful attempt adds to `warnings`."""
    said = len(warnings)

    def attempt(found: OutputState) -> _Published | None:
        del warnings[said:]
        return _attempt(recipe, run_plan, parts, results, known_notes, found, searched)

    published = publishing.until_committed(lambda: output_state.read(recipe, run_plan.splits), attempt, recipe.output)
    gates.clear_failure(recipe.output)
    return published


def _draft(
    recipe: Recipe, run_plan: RunPlan, parts: Sequence[Part], results: Sequence[TaskResult], found: OutputState
) -> Draft:
    """Gives the dataset that was found, with this run's parts in it. It raises if they do not fit there."""
    splits = list(run_plan.splits)
    output_state.check_settings(recipe, splits, found.manifest)
    if run_plan.edits not in (None, edits.digest_of(found.manifest)):  # this run would undo the latest
        raise appending.overtaken(recipe.output)
    appending.check_not_overtaken(recipe, run_plan, parts, found.manifest)
    run_plans.check_class_ids(recipe, run_plan.classes, run_plans.taken_class_ids(recipe, splits, found.manifest))
    merged = replace(found.manifest, parts=found.manifest.parts | {part.name: part for part in parts})
    draft = Draft(recipe.output, merged, dict(_staged_places(recipe, results, found)))
    _check_names_are_unique(recipe, merged)
    return draft


def _is_in_place(draft: Draft, parts: Sequence[Part], side_files: Iterable[str], found: OutputState) -> bool:
    """Says whether the output equals this draft and these side files already, so that no commit is needed."""
    digests = draft.manifest.side_digests | {
        name: each for part in parts for name, each in part.tasks[0].digests.items()
    }
    return (
        not draft.places
        and manifest.serialize(draft.manifest) == found.stored
        and draft.manifest.files <= found.files.keys()
        and set(side_files) <= set(draft.manifest.side_files)
        and not publishing.debris(found, [part.name for part in parts], changes_dataset=False)
        and all(integrity.has_digest(draft.locate(name), digest) for name, digest in digests.items())
    )


def _attempt(
    recipe: Recipe,
    run_plan: RunPlan,
    parts: Sequence[Part],
    results: Sequence[TaskResult],
    known_notes: Mapping[str, list[Note]],
    found: OutputState,
    searched: "Searched | None",
) -> _Published | None:
    """Puts this run's parts into the dataset. It gives None if another commit came between."""
    draft = _draft(recipe, run_plan, parts, results, found)
    rejected = _read_notes(draft, parts, known_notes)["rejected"]
    gates.check_counts(recipe, run_plan, parts, rejected, found.manifest)

    remarks, stale = replacing.after_run(recipe, run_plan, found.manifest, parts, draft)
    staying = {name: part for name, part in draft.manifest.parts.items() if name not in stale}
    draft = replace(draft, manifest=replace(draft.manifest, parts=staying))

    metadata = tfds_metadata.side_files(draft) | hub_metadata.side_files(draft)
    keep = recipe.options.keep_versions
    prunes = isinstance(keep, int) and any(not version.tags for version in found.versions[:-keep])
    is_in_place = not prunes and _is_in_place(draft, parts, [*metadata, *building.FILES], found)
    copies = building.stored_copies(recipe.output) if is_in_place else None
    if copies is not None and not recipe.options.fail_on_leak:  # a gate does not take a stored list's word
        return _leave_in_place(recipe, draft, found, _Published(rejected, copies, True, remarks))

    notes = _read_notes(draft, draft.manifest.parts.values(), known_notes)
    report = building.make_report(draft, notes, searched)
    if report.fault and found.is_outdated(recipe.output):
        return None
    gates.check_report(recipe, report)
    published = _Published(rejected, report.copies, report.files[REPORT] is not None, remarks)
    if copies is not None and copies == report.copies and not report.fault:
        return _leave_in_place(recipe, draft, found, published)

    draft, documents = publishing.with_side_files(draft, _side_files(recipe, draft, notes) | metadata | report.files)
    documents |= {manifest.notes_file(key): json_lines.serialize(notes) for key, notes in known_notes.items() if notes}
    # `shardsmith report` may have written its files although the manifest does not list them.
    output_state.check_foreign_files(
        recipe, list(run_plan.splits), found, {*draft.places, *documents} - {*building.FILES}
    )
    if (committed := publishing.publish(draft, documents, found, _change(recipe, parts, draft))) is None:
        return None
    return published._replace(version=committed.version, remarks=[*remarks, *committed.lines()])


def _leave_in_place(recipe: Recipe, draft: Draft, found: OutputState, published: _Published) -> _Published | None:
    if recipe.options.syncs:  # an earlier run may have had --no_sync
        publishing.sync(draft, [manifest.MANIFEST, versions.LOG])
    return None if found.is_outdated(recipe.output) else published._replace(version=found.versions[-1].number)


def _change(recipe: Recipe, parts: Sequence[Part], draft: Draft) -> publishing.Change:
    options = recipe.options
    switches = [f"--{name}" for name in ("append", "overwrite") if getattr(options, name)]
    receipts = sorted(set(map(staging.receipt_of, draft.places.values())))
    command = " ".join([recipe.job, recipe.input, *switches])
    return publishing.Change(command, [part.name for part in parts], options.keep_versions, options.syncs, receipts)


def _staged_places(recipe: Recipe, results: Sequence[TaskResult], found: OutputState) -> Iterator[tuple[str, str]]:
    committed = {task.fingerprint: task for part in found.manifest.parts.values() for task in part.tasks}
    shards = {shard.name: shard for part in found.manifest.parts.values() for shard in part.shards}
    for result in results:
        task = result.task.without_shards() if result.is_piece else result.task
        old = committed.get(task.fingerprint)
        if result.staged and found.holds(result.task, result.staged):
            stays = {shard.name for shard in task.shards if result.keeps_shards and shards.get(shard.name) == shard}
            places = result.staged.places
            yield from ((name, places[name]) for name in task.files if name not in stays)
        elif old != task or not found.holds(task):
            raise appending.overtaken(recipe.output)


def _check_names_are_unique(recipe: Recipe, merged: Manifest) -> None:
    owners: dict[str, str] = {}
    for part in merged.parts.values():
        for shard in part.shards:
            if shard.name in owners:
                raise ShardsmithError(
                    f"{storage.join(recipe.output, shard.name)} would belong to both {owners[shard.name]} and "
                    f"{part.name}. Choose another --output."
                )
            owners[shard.name] = part.name


def _read_notes(draft: Draft, parts: Iterable[Part], known: Mapping[str, list[Note]]) -> dict[str, list[Note]]:
    def read(task: Task) -> list[Note]:
        if task.fingerprint in known:
            return known[task.fingerprint]
        name = manifest.notes_file(task.fingerprint)
        if (lines := integrity.read_lines(draft.output, task, name, draft.places)) is None:
            message = "%s is missing or damaged, so the logs lack its lines. Convert its part again to restore it."
            warn(message, draft.locate(name))
        return lines or []

    by_kind: dict[str, list[Note]] = {kind: [] for kind in logs.LOGS}
    for notes in ordered_map(read, [task for part in parts for task in part.tasks if task.has_notes]):
        for line in notes:
            if line["kind"] in by_kind:
                by_kind[line["kind"]].append({key: value for key, value in line.items() if key not in _NOT_LOGGED})
    return {kind: sorted(lines, key=lambda line: tuple(line.values())) for kind, lines in by_kind.items()}


def _side_files(recipe: Recipe, draft: Draft, notes: Mapping[str, list[Note]]) -> dict[str, bytes | None]:
    """Gives the files by name. None removes a file that an earlier commit wrote."""
    files = {
        name: json_lines.serialize(notes[kind]) if notes[kind] or name in logs.ALWAYS_WRITTEN else None
        for kind, name in logs.LOGS.items()
    }
    return files | dict(recipe.side_files(draft) if recipe.side_files else {})
