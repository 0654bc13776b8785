"""Finds the images that an edit names, and the shards that hold them, from the table of samples alone."""

import itertools
from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common import alerts
from shardsmith.common.alerts import warn
from shardsmith.common.names import some_of
from shardsmith.common.text import counted
from shardsmith.common.threads import ordered_map
from shardsmith.core.class_ids import whole_number
from shardsmith.dataset import edits, integrity, manifest, sample_table, snapshots
from shardsmith.dataset.edits import Edit, content_of
from shardsmith.dataset.logs import NEAR_COPY
from shardsmith.dataset.manifest import Draft, Note, Part, Task
from shardsmith.dataset.sample_table import Row
from shardsmith.dataset.snapshots import Snapshot
from shardsmith.editing import lists
from shardsmith.editing.lists import Hit, PathList
from shardsmith.engine import journal, origins, retention
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.formats.tables import Line
from shardsmith.schema import FeatureType

_SHARDS_AT_ONCE = 8


@dataclass(frozen=True)
class Request:
    dataset: str
    remove: str | None = None
    relabel: str | None = None
    purge: bool = False
    keep_versions: retention.Keep = None
    text_encoding: str | None = None

    @property
    def command(self) -> str:
        given = [f"--{name} {path}" for name in ("remove", "relabel") if (path := getattr(self, name))]
        return " ".join(["edit", *given, *(["--purge"] if self.purge else [])])


class Rewrite(NamedTuple):
    """Describes the work on one shard."""

    files: Draft  # where its task's files are
    part: Part  # with that one task, and any new classes
    labels: Mapping[str, tuple[str, ...] | None]  # of its images that change, by identity; None removes one
    is_current: bool  # or only old versions take the result

    @property
    def task(self) -> Task:
        return self.part.tasks[0]


@dataclass(frozen=True)
class EditPlan:
    request: Request
    manifests: Sequence[str]  # the keys of the versions that it changes, the current one last
    edits: Sequence[Edit]
    new_classes: Mapping[str, int]
    rewrites: Sequence[Rewrite]
    copies: Sequence[str]  # the paths of the records that change, though no entry names them
    warnings: Sequence[str] = ()


class _Shard(NamedTuple):
    version: Snapshot
    part: Part
    task: Task
    number: int  # in its task
    input: str

    def rows(self) -> list[Row]:
        """Gives the first row of each of its samples."""
        shard = self.task.shards[self.number]
        if (rows := sample_table.read_rows(self.version, self.task, shard)) is None:
            path = self.version.locate(manifest.sources_file(shard.name))
            fix = "Convert again to restore it" if self.version.is_current else f"Prune version {self.version.version}"
            raise ShardsmithError(f"{path}, which says what {shard.name} holds, is missing or damaged. {fix}.")
        return [next(run) for _, run in itertools.groupby(rows, lambda row: (row.key, row.path))]


def image_of(row: Row) -> Edit:
    return Edit(content_of(row.digest), row.path, row.size, None, bool(row.digest) and row.ctime is not None)


def task_identity(task: Task) -> tuple[str, ...]:
    """Gives a value that a task has in every version which shares its files."""
    return task.fingerprint, *task.digests.values()


def plan_edit(request: Request) -> EditPlan:
    with alerts.gathering(logs_at_once=False) as warnings:
        plan = _plan(request)
    return replace(plan, warnings=warnings)


def _plan(request: Request) -> EditPlan:
    dataset = request.dataset
    journal.finish_pending(dataset)
    log = snapshots.read_log(dataset)[0][0 if request.purge else -1 :]
    versions = [snapshots.open_version(dataset, version.number) for version in log]
    current, shards = versions[-1], list(shards_of(versions))
    gone = [edit for version in versions for edit in edits.read(version) if edit.labels is None]

    removals = lists.read_removals(request.remove, request.text_encoding) if request.remove else None
    relabels, cells = lists.read_relabels(request.relabel, request.text_encoding) if request.relabel else (None, {})
    contents, hits = _scan(shards, [removals, relabels])
    removed = [] if request.remove or request.relabel else gone
    if removals:  # what an earlier edit removed counts too, so that the same command can be given again
        inputs = {shard.input for shard in shards}
        hits[0] += [hit for input in sorted(inputs) for hit in removals.hits(gone, input)]
        removed = list(itertools.chain(*removals.resolve(hits[0], dataset).values()))
    if request.purge and not removed:
        raise UsageError(
            f"--purge finds nothing to erase: give --remove, as no record of {dataset} was removed before."
        )
    relabelled = list(_relabelled(relabels, cells, hits[1], current)) if relabels else []
    named = {image.path for image in (*removed, *relabelled)}
    if request.purge:
        removed += _near_copies({image.identity for image in removed}, shards)
    made = [*removed, *relabelled]
    made += _dropped_for(made, versions)
    changes, new_classes = _by_identity(made), _new_classes(current, relabelled)

    rewrites: list[Rewrite] = []
    copies, wanted = set(), set(map(hash, changes))
    for shard in (shard for shard, own in zip(shards, contents, strict=True) if not wanted.isdisjoint(own)):
        images = [image for image in map(image_of, shard.rows()) if image.identity in changes]
        made += [image._replace(labels=changes[image.identity]) for image in images]
        copies |= {image.path for image in images} - named
        rewrites += _rewrites(shard, {each.identity: changes[each.identity] for each in images}, new_classes)
    rewrites = [each for each in rewrites if each.is_current or request.purge]
    manifests = [each.manifest for each in log]
    return EditPlan(request, manifests, edits.merged([], made), new_classes, rewrites, sorted(copies))


def _by_identity(made: Iterable[Edit]) -> dict[str, tuple[str, ...] | None]:
    def fate(edit: Edit) -> str:
        return f"gets the label {some_of(edit.labels)}" if edit.labels else "is removed"

    firsts: dict[str, Edit] = {}
    for edit in made:
        if (first := firsts.setdefault(edit.identity, edit)).labels != edit.labels:
            raise ShardsmithError(
                f"{edit.path} {fate(edit)}, but the same image, as {first.path}, {fate(first)}. Keep one entry."
            )
    return {identity: edit.labels for identity, edit in firsts.items()}


def shards_of(versions: Sequence[Snapshot]) -> Iterator[_Shard]:
    """Yields each shard once, with the latest version that has it."""
    seen = set()
    for version in reversed(versions):
        for part in version.manifest.parts.values():
            inputs = iter(origins.by_shard(part))
            for task in part.shard_tasks:
                own = [origins.input_of(next(inputs, part.input)) for _ in task.shards]
                if task_identity(task) not in seen:
                    seen.add(task_identity(task))
                    yield from (_Shard(version, part, task, number, input) for number, input in enumerate(own))


def _scan(shards: Sequence[_Shard], given: Sequence[PathList | None]) -> tuple[list[Iterable[int]], list[list[Hit]]]:
    """Gives a hash of each image of each shard, and what each list names. Only current records can be relabelled."""
    contents: list[Iterable[int]] = []
    hits: list[list[Hit]] = [[] for _ in given]
    threads = storage.threads_for(shards[0].version.output, _SHARDS_AT_ONCE) if shards else 1
    for shard, rows in zip(shards, ordered_map(_Shard.rows, shards, threads), strict=True):
        if rows and rows[0].keys:
            raise ShardsmithError(
                f"Each record of {shard.part.name} in {shard.version.output} is a batch of many images. Edit the "
                "dataset that the batches were made from, and make them again."
            )
        contents.append(array("q", [hash(content_of(row.digest) or row.path) for row in rows]))
        for own, entries in zip(hits, given[: None if shard.version.is_current else 1], strict=False):
            if entries:
                own += entries.hits(map(image_of, entries.shortlist(rows, shard.input)), shard.input)
    return contents, hits


def _dropped_for(made: Sequence[Edit], versions: Sequence[Snapshot]) -> list[Edit]:
    """Gives the near copies that `--dedupe` dropped the fate of the image that it kept, or they would come back."""
    parts = [(version, part) for version in versions for part in version.manifest.parts.values()]
    listings = {task_identity(part.tasks[0]): (version, part.tasks[0]) for version, part in parts}
    by_name = {name: edit for edit in made for name in (edit.path, edit.identity)}
    found = []
    for line in (line for version, task in listings.values() for line in notes_of(version, task)):
        if line["kind"] != "dropped" or line["reason"] != NEAR_COPY or line.get("digest") in by_name:
            continue
        if kept := by_name.get(line.get("kept_digest") or line["kept"]):
            size = line["file"][1] if "file" in line else None
            found.append(Edit(line.get("digest", ""), line["path"], size, kept.labels, "digest" in line))
    return found


def notes_of(version: Draft, task: Task) -> list[Note]:
    name = manifest.notes_file(task.fingerprint)
    if (notes := integrity.read_lines(version.output, task, name, version.places) if task.has_notes else []) is None:
        raise ShardsmithError(f"{version.locate(name)} is missing or damaged. Convert again to restore it.")
    return notes


def _near_copies(identities: Collection[str], shards: Sequence[_Shard]) -> list[Edit]:
    import numpy as np

    from shardsmith.copies.search import group_copies
    from shardsmith.copies.signatures import Signatures
    from shardsmith.dataset.matching import token
    from shardsmith.images import likeness

    images: dict[str, Edit] = {}
    signatures = Signatures()
    for shard in shards:
        fresh = {image.identity: (image, row.phash) for row in shard.rows() for image in [image_of(row)]}
        fresh = {identity: each for identity, each in fresh.items() if identity not in images}
        images |= {identity: image for identity, (image, _) in fresh.items()}
        signatures.add(likeness.from_texts([text for _, text in fresh.values()]))
    leaders = group_copies(np.array(list(map(token, images)), np.uint64), signatures)
    is_named = np.array([identity in identities for identity in images], bool)
    return list(itertools.compress(images.values(), np.isin(leaders, leaders[is_named]) & ~is_named))


def label_fields(part: Part) -> tuple[str, str] | None:
    """Names the fields of the ids and the names of an image's classes, if a later run would take them from an edit."""
    is_ours_to_label = "label_offset" in part.settings and not part.schema.names(FeatureType.OBJECTS, FeatureType.MASK)
    pairs = [("label", "class_name"), ("labels", "class_names")] if is_ours_to_label else []
    return next((pair for pair in pairs if set(pair) <= part.schema.fields.keys()), None)


def _relabelled(
    table: PathList, cells: Mapping[str, Sequence[Line]], hits: Iterable[Hit], current: Snapshot
) -> Iterator[Edit]:
    parts = [part for part in current.manifest.parts.values() if label_fields(part)]
    if not parts:
        raise _cannot_relabel(current.output)
    classes = {name for part in parts for name in part.classes}
    takes_several = any("labels" in part.schema.fields for part in parts)
    for entry, images in table.resolve(hits, current.output).items():
        labels = lists.labels_in(table.path, cells[entry], classes, takes_several)
        yield from (image._replace(labels=labels) for image in images)


def _cannot_relabel(what: str) -> ShardsmithError:
    return ShardsmithError(
        f"--relabel changes the labels that `classification` wrote, and {what} has none. Correct the input, and "
        "convert it again."
    )


def _new_classes(current: Snapshot, relabelled: Iterable[Edit]) -> dict[str, int]:
    ids = {name: label for part in current.manifest.parts.values() for name, label in part.classes.items()}
    names = sorted({name for image in relabelled for name in image.labels or ()} - ids.keys())
    are_ids = all(whole_number(name) == label for name, label in ids.items())
    for name in names:
        number = whole_number(name) if are_ids else None
        ids[name] = max(ids.values(), default=-1) + 1 if number is None or number in ids.values() else number
    if names:
        warn("The dataset gains %s: %s.", counted(len(names), "class", "classes"), some_of(names))
    return {name: ids[name] for name in names}


def with_classes(part: Part, new_classes: Mapping[str, int]) -> Part:
    if not (new_classes and label_fields(part)):
        return part
    return replace(part, classes=dict(sorted({**part.classes, **new_classes}.items(), key=lambda item: item[::-1])))


def _rewrites(
    shard: _Shard, labels: Mapping[str, tuple[str, ...] | None], new_classes: Mapping[str, int]
) -> Iterator[Rewrite]:
    """Yields what the current version needs of a shard, and what the old ones do, which are never relabelled."""
    version, part, task = shard[:3]
    if part.is_in_time_order or len(task.shards) > 1:
        raise ShardsmithError(
            f"The records of {part.name} in {version.output} are frames in time order, which cannot be edited one by "
            "one. Change the recording, and convert again with --keep_versions 1."
        )
    if version.is_current and any(labels.values()) and not label_fields(part):
        raise _cannot_relabel(f"{part.name} of {version.output}")
    classes = {name: label for each in version.manifest.parts.values() for name, label in each.classes.items()}
    files = Draft(version.output, places={name: version.places[name] for name in task.files if name in version.places})
    alone = replace(part, tasks=(task,), classes={**classes, **part.classes, **new_classes})
    removals = {identity: None for identity, new in labels.items() if new is None}
    if version.is_current:
        yield Rewrite(files, alone, labels, is_current=True)
    if removals and (not version.is_current or removals != labels):
        yield Rewrite(files, alone, removals, is_current=False)
