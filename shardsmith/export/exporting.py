"""Plans an export, and does its steps: divide and name, check, claim the output, write, describe.

No file is ever replaced. Each is created if it is absent, and must otherwise hold the very bytes already. So a
step can be repeated, by a runner or by the user after a kill.
"""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardsmith import storage
from shardsmith.common.names import some_of, split_order
from shardsmith.common.threads import ordered_map
from shardsmith.dataset.manifest import Part
from shardsmith.dataset.snapshots import open_version
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.export import naming
from shardsmith.export.coco import CocoTarget
from shardsmith.export.folders import Folders
from shardsmith.export.items import CROWDS, ExportedFields, Item, item_maker
from shardsmith.export.parquet import Parquet
from shardsmith.export.target import File, Note, Split, Target
from shardsmith.export.yolo import YoloTarget
from shardsmith.readers.origins import Origins
from shardsmith.readers.payloads import Payloads
from shardsmith.readers.shares import content_digest

TARGETS: dict[str, type[Target]] = {each.name: each for each in (Folders, YoloTarget, CocoTarget, Parquet)}
MARK = ".shardsmith-export"  # says which export a folder holds
_SHARE_BYTES = 128 << 20


@dataclass(frozen=True)
class ExportPlan:
    dataset: str
    version: int
    output: str
    target: Target
    splits: dict[str, tuple[Split, Part]]  # by the part's name
    mark: bytes


class ExportTask(NamedTuple):
    """Names consecutive records of one shard."""

    part: str
    start: int
    share: str
    names: list[tuple[str, str]]  # each record's stem, and its source's extension


def plan_export(dataset: str, output: str, to: str, splits: Sequence[str], without: Collection[str]) -> ExportPlan:
    """Raises for all that the manifest and the output show to be impossible."""
    manifest = (snapshot := open_version(dataset)).manifest
    chosen = [manifest.part(name) for name in splits or manifest.parts]
    parts = sorted((part for part in chosen if part.records), key=lambda part: split_order(part.name))
    if not parts:
        raise ShardsmithError(f"{dataset} has no records to export.")
    known = {CROWDS, *(name for part in parts for name in part.schema.fields)}
    if unknown := sorted(set(without) - known):
        raise UsageError(f"--without {unknown[0]}: the dataset has no such field. It has {', '.join(sorted(known))}.")
    target, names = TARGETS[to](_classes(parts)), naming.Names()
    planned = {
        part.name: (Split(names.take(part.name), ExportedFields.of(part.schema, bool(part.classes), without)), part)
        for part in parts
    }
    _check_fit(target, [split.contents for split, _ in planned.values()], without)
    identity = {"to": to, "without": sorted(without), "parts": {part.name: content_digest(part) for part in parts}}
    plan = ExportPlan(snapshot.output, snapshot.version, output, target, planned, json.dumps(identity).encode() + b"\n")
    _check_output(plan)
    return plan


def _classes(parts: Sequence[Part]) -> dict[int, str]:
    pairs = sorted({(label, name) for part in parts for name, label in part.classes.items()})
    if len(dict(pairs)) < len(pairs) or len({name for _, name in pairs}) < len(pairs):
        raise UsageError("The splits differ in their class ids. Export each to a folder of its own, with --split.")
    return dict(pairs)


def _check_fit(target: Target, contents: Sequence[ExportedFields], without: Collection[str]) -> None:
    if target.needs_images and not all(each.images for each in contents):
        raise UsageError(f"--to {target.name} needs one image in each record, and these have none. Use --to parquet.")
    if lost := list(dict.fromkeys(name for each in contents for name in target.cannot_hold(each))):
        others = [name for name, kind in TARGETS.items() if not any(map(kind({}).cannot_hold, contents))]
        raise UsageError(
            f"--to {target.name} cannot hold {some_of(lost)}. Leave that out with --without "
            f"{','.join([*without, *lost])}" + (f", or use --to {' or '.join(others)}." if others else ".")
        )
    if isinstance(target, YoloTarget | CocoTarget) and any(
        each.objects and "labels" not in each.objects for each in contents
    ):
        raise UsageError(f"--to {target.name} needs a class for each box. Add --without boxes, or use --to parquet.")


def _check_output(plan: ExportPlan) -> None:
    if storage.stat(plan.output):
        raise UsageError(f"{plan.output} is a file. Give a new or empty folder.")
    files, folders = storage.list_folder(plan.output)
    mark = next((file for file in files if file.name == MARK), None)
    names = [name for name in [*(file.name for file in files), *folders] if not name.startswith(".")]
    if storage.read(mark) != plan.mark if mark else names:
        held = "another export" if mark else some_of(names, 3)
        raise UsageError(f"{plan.output} holds {held}, and export replaces nothing. Give a new or empty folder.")


def divide(plan: ExportPlan) -> Iterator[ExportTask]:
    """Names every record, from the table of samples, and cuts the shards into tasks."""
    for split, part in plan.splits.values():
        size = max(1, _SHARE_BYTES // max(1, part.record_bytes))
        count = sum(-(-shard.records // size) for shard in part.shards)
        names, position, number = naming.Names(), 0, 0
        for rows in Origins(plan.dataset, part, plan.version).shard_rows():
            for first in range(0, len(rows), size):
                task = ExportTask(part.name, position, f"{number:05d}-of-{count:05d}", [])
                for row in rows[first : first + size]:
                    stem, extension = naming.stem_and_extension(row.location)
                    scope = plan.target.scope(split.contents, row.labels, position)
                    task.names.append((names.take(stem, scope), extension))
                    position += 1
                number += 1
                yield task


def flags_in(plan: ExportPlan, task: ExportTask) -> list[str]:
    """Names the fields that these records use and the format lacks. It reads them only if they may have any."""
    flags = [name for name in plan.target.lacks_flags if name in plan.splits[task.part][0].contents.objects]
    items = _items(plan, task) if flags else ()
    return sorted({name for item in items for name in flags if item.objects[name].any()})


def claim(plan: ExportPlan, flags: Iterable[list[str]]) -> None:
    """Marks the output as this export's, unless some records have `flags` that would be lost."""
    if lost := sorted({CROWDS if name == "is_crowd" else name for each in flags for name in each}):
        without = ",".join([*json.loads(plan.mark)["without"], *lost])
        raise UsageError(
            f"--to {plan.target.name} cannot hold {some_of(lost)}. Leave that out with --without {without}, or use "
            "--to coco or parquet."
        )
    _create(plan, [(MARK, plan.mark)])


def write(plan: ExportPlan, task: ExportTask, advance: Callable[[int], None]) -> tuple[str, int, list[Note]]:
    notes: list[Note] = []
    _create(plan, plan.target.write(plan.splits[task.part][0], _items(plan, task, advance), task.share, notes))
    return task.part, task.start, notes


def finish(plan: ExportPlan, written: Iterable[tuple[str, int, list[Note]]]) -> dict[str, Any]:
    """Writes what describes the whole, and gives each split's number of records."""
    notes: dict[str, list[Note]] = {name: [] for name in plan.splits}
    for name, _, some in sorted(written, key=lambda each: each[:2]):
        notes[name] += some
    _create(plan, plan.target.describe([(split, notes[name]) for name, (split, _) in plan.splits.items()]))
    storage.clear_drafts(plan.output)
    return {split.name: part.records for split, part in plan.splits.values()}


def _items(plan: ExportPlan, task: ExportTask, advance: Callable[[int], None] = lambda _: None) -> Iterator[Item]:
    split, part = plan.splits[task.part]
    payloads, make = Payloads(plan.dataset, part, plan.version), item_maker(split.contents)
    records = zip(payloads.read_run(task.start, task.start + len(task.names)), task.names, strict=True)
    for position, (payload, name) in enumerate(records, task.start):
        try:
            yield make(payload, *name)
        except ValueError as error:
            raise ShardsmithError(f"{payloads.locate(position)} cannot be exported: {error}.") from None
        advance(1)


def _create(plan: ExportPlan, files: Iterable[File]) -> None:
    def create(file: File) -> None:
        path = storage.join(plan.output, file[0])
        if not storage.create_if_absent(path, file[1]) and storage.read_bytes(path) != file[1]:
            raise ShardsmithError(f"{path} is there with other content, and export replaces nothing. Move it away.")

    for _ in ordered_map(create, files, storage.threads_for(plan.output), lambda file: len(file[1])):
        pass
