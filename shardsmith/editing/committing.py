"""Commits an edit's shards as the next version, and with `--purge` in the place of the old versions' too."""

import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from shardsmith import storage
from shardsmith.audit.forgetting import forget
from shardsmith.common import alerts, attempts
from shardsmith.common.hashing import digest
from shardsmith.common.names import META
from shardsmith.dataset import edits, hub_metadata, logs, manifest, snapshots, tfds_metadata
from shardsmith.dataset.edits import EDITS, Edit
from shardsmith.dataset.manifest import Draft, Note, Staged, Task, staging_folder
from shardsmith.dataset.snapshots import Snapshot
from shardsmith.editing import erasing
from shardsmith.editing.planning import EditPlan, notes_of, task_identity, with_classes
from shardsmith.editing.rewriting import STAGING, Rewritten
from shardsmith.engine import appending, output_state, publishing, staging
from shardsmith.engine.output_state import OutputState
from shardsmith.engine.publishing import Change, Committed
from shardsmith.formats import json_lines
from shardsmith.report import building

_MOST_REPORTED = 20_000  # records. The report of more would take longer than the edit


def commit_edit(plan: EditPlan, results: Iterable[Rewritten]) -> dict[str, Any]:
    """Gives what `--json` prints."""
    dataset = plan.request.dataset
    done = list({(each.old, each.is_current): each for each in results}.values())  # a bundle may have run twice
    if plan.request.purge:  # first, so that no kill leaves a purge committed and these behind
        forget(dataset, {edit.identity for edit in plan.edits if edit.labels is None})
    with alerts.gathering(logs_at_once=False) as warnings:
        attempt = functools.partial(_attempt, plan, done)
        committed = publishing.until_committed(lambda: output_state.read_dataset(dataset), attempt, dataset)
    current = [each for each in done if each.is_current and (each.removed or each.relabelled)]
    return {
        "action": "edited",
        "output": dataset,
        "version": committed.version,
        "removed": sum(each.removed for each in current),
        "relabelled": sum(each.relabelled for each in current),
        "copies": list(plan.copies),
        "rewritten_shards": len(current),
        "pruned": list(committed.pruned),
        "has_report": manifest.REPORT in manifest.read_current(dataset).side_files,
        "purge": erasing.check(dataset, plan.edits) if plan.request.purge else None,
        "warnings": list(dict.fromkeys([*plan.warnings, *warnings])),
    }


def _attempt(plan: EditPlan, done: Sequence[Rewritten], found: OutputState) -> Committed | None:
    request, dataset = plan.request, plan.request.dataset
    log = found.versions[0 if request.purge else -1 :]
    if [each.manifest for each in log] != list(plan.manifests):
        if set(plan.edits) <= set(edits.read(Draft(dataset, found.manifest))) and not _has_any(found, done):
            return Committed(found.versions[-1].number)  # this very step has run before
        raise appending.overtaken(dataset)
    if not all(found.holds(each.staged.task, each.staged) for each in done):
        raise appending.overtaken(dataset)

    changed = [each for each in done if each.removed or each.relabelled]
    for_current = {each.old: each.staged for each in changed if each.is_current}
    current = snapshots.open_version(dataset, log[-1].number)
    draft, documents = _edited(current, for_current, plan.edits, plan.new_classes)
    if draft.manifest != found.manifest or request.purge:
        draft, described = _described(draft, documents, request.purge)
        documents |= described
    change = Change(
        request.command,
        [STAGING],
        request.keep_versions,
        receipts=sorted(each.staged.prefix + staging.RECEIPT_SUFFIX for each in done),
        moves_records=False,
        deletions=set(building.FILES) - draft.manifest.files if draft.manifest != found.manifest else (),
    )
    if request.purge:
        for_old = {each.old: each.staged for each in changed if each.removed and not each.relabelled}
        change = _purging(change, plan, for_old, draft, found)
    return publishing.publish(draft, documents, found, change)


def _has_any(found: OutputState, done: Iterable[Rewritten]) -> bool:
    tasks = {task_identity(task) for part in found.manifest.parts.values() for task in part.tasks}
    return any(each.old in tasks and (each.removed or each.relabelled) for each in done)


def _edited(
    version: Snapshot, staged: Mapping[tuple[str, ...], Staged], made: Sequence[Edit], new_classes: Mapping[str, int]
) -> tuple[Draft, dict[str, bytes]]:
    """Gives a version with these tasks in it, and its documents that change. Its places are the staged files."""
    gone = {edit.path for edit in made if edit.labels is None}
    places: dict[str, str] = {}
    notes: dict[str, bytes] = {}

    def edited(task: Task) -> Task:
        if new := staged.get(task_identity(task)):
            places.update(new.places)
            return new.task
        if task.shards or (lines := _without(gone, notes_of(version, task))) is None:
            return task
        task = replace(task, fingerprint=digest("edited", task.fingerprint, lines)).with_notes(lines)
        task = replace(task, counts=replace(task.counts, repaired=sum(line["kind"] == "repaired" for line in lines)))
        notes.update({manifest.notes_file(task.fingerprint): json_lines.serialize(lines)} if lines else {})
        return task

    parts = {
        name: replace(with_classes(part, new_classes), tasks=tuple(map(edited, part.tasks)))
        for name, part in version.manifest.parts.items()
    }
    side_files: dict[str, bytes | None] = {EDITS: edits.serialize(edits.merged(edits.read(version), made))}
    for kind, lines in building.read_logs(version).items():
        if (kept := _without(gone, lines, kind)) is not None:
            name = logs.LOGS[kind]
            side_files[name] = json_lines.serialize(kept) if kept or name in logs.ALWAYS_WRITTEN else None
    draft = Draft(version.output, replace(version.manifest, parts=parts), places)
    draft, documents = publishing.with_side_files(draft, side_files)
    return draft, documents | notes


def _without(gone: Collection[str], lines: list[Note], kind: str = "") -> list[Note] | None:
    """Drops the lines on removed images and their copies, which the report would draw. It gives None if none is."""

    def is_of_one(line: Note) -> bool:
        paths = [line.get("path"), line.get("kept"), *line.get("paths", ())]
        return line.get("kind", kind) in ("repaired", "dropped", "conflict") and any(path in gone for path in paths)

    kept = [line for line in lines if not is_of_one(line)]
    return kept if len(kept) < len(lines) else None


def _described(draft: Draft, documents: Mapping[str, bytes], purges: bool) -> tuple[Draft, dict[str, bytes]]:
    """Gives the current version its metadata and its report anew."""
    files: dict[str, bytes | None] = dict.fromkeys(building.FILES)
    if purges or sum(part.records for part in draft.manifest.parts.values()) <= _MOST_REPORTED:
        report = building.make_report(draft, building.read_logs(draft, documents))
        if report.fault:
            alerts.warn("The dataset gets no report; `shardsmith report` tries again. The cause: %s", report.fault)
        files = report.files
    return publishing.with_side_files(draft, tfds_metadata.side_files(draft) | hub_metadata.side_files(draft) | files)


def _purging(
    change: Change, plan: EditPlan, staged: Mapping[tuple[str, ...], Staged], new: Draft, found: OutputState
) -> Change:
    """Adds the old versions, without the removed images, to a commit, and has it delete all that is not a version's."""
    dataset, removals = new.output, [edit for edit in plan.edits if edit.labels is None]
    prefix = f"{staging_folder(STAGING)}/{attempts.unique_name(publishing.DOCUMENTS)}"
    log, rewritten = list(found.versions), {}
    written: list[str] = []
    for at, version in enumerate(log[: -1 if new.manifest == found.manifest else None]):
        old, documents = _edited(snapshots.open_version(dataset, version.number), staged, removals, {})
        metadata = tfds_metadata.side_files(old) if tfds_metadata.describes(old.manifest) else {}
        old, described = publishing.with_side_files(
            old, metadata | hub_metadata.side_files(old) | dict.fromkeys(building.FILES)
        )
        places = dict(old.places)
        for name, data in (documents | described).items():
            written.append(publishing.place(prefix, len(written), name))
            storage.write_bytes(storage.join(dataset, places.setdefault(name, written[-1])), data)
        log[at] = replace(version, manifest=manifest.digest_of(manifest.serialize(old.manifest)))
        rewritten[log[at].manifest] = replace(old, places=places)
    unversioned = [name for name in found.files if name.startswith(f"{META}/") and erasing.is_passing(name)]
    deletions = {*change.deletions, *written, *unversioned}
    return replace(change, old_versions=log, rewritten=rewritten, deletions=deletions)
