"""Finds out what an output folder holds now, and whether a run may write there."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from shardsmith import storage
from shardsmith.common.threads import ordered_map
from shardsmith.core.recipe import Recipe
from shardsmith.core.splitting import BY_NAME
from shardsmith.dataset import manifest, snapshots, strays, versions
from shardsmith.dataset.manifest import Manifest, Part, Staged, Task, staging_folder
from shardsmith.dataset.versions import Version
from shardsmith.engine import journal, origins
from shardsmith.engine.staging import RECEIPT_SUFFIX
from shardsmith.errors import NotFoundError, ShardsmithError
from shardsmith.storage import FileRef


@dataclass(frozen=True)
class OutputState:
    manifest: Manifest = field(default_factory=Manifest)
    stored: bytes | None = None  # the manifest's file
    files: Mapping[str, FileRef] = field(default_factory=dict)  # by name relative to the dataset
    log: bytes | None = None  # the file of the versions
    versions: Sequence[Version] = ()

    @property
    def keys(self) -> dict[str, str]:
        """Gives the key of each of the current version's files, with its manifest, by name."""
        own = {manifest.MANIFEST: manifest.digest_of(self.stored)} if self.stored else {}
        return versions.keys_of(self.manifest) | own

    def is_outdated(self, dataset: str) -> bool:
        """Says whether another commit has begun since the output was listed, which makes what it saw unreliable."""
        pending = storage.stat(storage.join(dataset, manifest.JOURNAL))
        return pending is not None or _read_stored(dataset) != (self.log, self.stored)

    def holds(self, task: Task, staged: Staged | None = None) -> bool:
        """Says whether all of a task's files are there, in their final places or staged."""
        places = staged.places if staged else {name: name for name in task.files}
        return all(place in self.files for place in places.values()) and all(
            self.files[places[shard.name]].size == shard.bytes for shard in task.shards
        )

    def touched(self, tasks: Iterable[Task]) -> frozenset[str]:
        """Gives the shards that were written after the manifest: copied here, or damaged since."""
        names = {self.files[shard.name]: shard.name for task in tasks for shard in task.shards}
        later = storage.written_after(self.files[manifest.MANIFEST], list(names)) if names else ()
        return frozenset(names[file] for file in later)


def read(recipe: Recipe, splits: Iterable[str]) -> OutputState:
    """Reads the output's manifest and lists its files.

    It first finishes a pending commit, unless the run must not write.
    """
    if not recipe.output:
        return OutputState()
    patterns = [pattern for split in splits for pattern in recipe.sharding.naming.shard_patterns(split)]
    return read_folder(recipe.output, patterns, finishes=recipe.publishes, syncs=recipe.options.syncs)


def read_folder(dataset: str, patterns: Iterable[str] = (), finishes: bool = True, syncs: bool = True) -> OutputState:
    # In this order: any commit that overlaps the listing below then shows as a changed log or manifest.
    log, stored = _read_stored(dataset)
    while finishes and journal.finish_pending(dataset, syncs):
        log, stored = _read_stored(dataset)
    current = Manifest() if stored is None else manifest.parse(stored, storage.join(dataset, manifest.MANIFEST))
    files = strays.list_files(dataset, [*patterns, *current.files, manifest.MANIFEST])
    return OutputState(current, stored, files, log, versions.parse(dataset, log, stored))


def read_dataset(dataset: str) -> OutputState:
    """Does as `read_folder`, but raises unless there is a dataset."""
    if (found := read_folder(dataset)).stored is None:
        raise snapshots.no_dataset(dataset)
    return found


def _read_stored(dataset: str) -> tuple[bytes | None, bytes | None]:
    return versions.read_stored(dataset), manifest.read_stored(dataset)


def effective(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Leaves out what is unset, so that a flag added by a later release changes nothing for older parts."""
    return {name: value for name, value in sorted(settings.items()) if value is not None and value is not False}


def check_settings(recipe: Recipe, splits: Collection[str], current: Manifest) -> None:
    """Raises if the run would replace, add to or remove a part that was built otherwise."""
    if recipe.options.overwrite:
        return
    written = [(split, current.parts.get(recipe.part_name(split))) for split in splits]
    for split, part in written + [(part.split, part) for part in origins.stale_parts(recipe, splits, current)]:
        if part:
            _check_part(recipe, split, part)


def _check_part(recipe: Recipe, split: str, part: Part) -> None:
    old, new = effective(part.settings), effective(recipe.settings(split))
    if new.get("split_by") == BY_NAME:  # records keep their splits, so this only stops the search for copies
        old["split_by"] = BY_NAME
    changes = [
        f"--{name} was {old.get(name, 'unset')}, is now {new.get(name, 'unset')}"
        for name in sorted(old.keys() | new.keys())
        if old.get(name) != new.get(name)
    ]
    if part.job != recipe.job:
        changes = [f"the job was {part.job}, is now {recipe.job}"]
    if changes:
        fix = "Give --append the same ones" if recipe.options.append else "Add --overwrite to replace it"
        raise ShardsmithError(
            f"{recipe.output} holds {part.name} built with other settings ({'; '.join(changes)}). "
            f"{fix}, or choose another --output."
        )


def check_foreign_files(recipe: Recipe, splits: Iterable[str], state: OutputState, targets: Iterable[str] = ()) -> None:
    """Stops at a file that we did not write and that a trainer would read, or that we would replace."""
    patterns = {pattern for split in splits for pattern in recipe.sharding.naming.shard_patterns(split)}
    targeted = set(targets)
    foreign = sorted(
        name
        for name in state.files.keys() - state.manifest.files
        if name in targeted or strays.would_be_read(name, patterns)
    )
    if foreign:
        more = f" and {len(foreign) - 1} more like it" if len(foreign) > 1 else ""
        raise ShardsmithError(
            f"{state.files[foreign[0]].path}{more} would pass for a part of the dataset, but Shardsmith "
            "did not write it. Move it away, or choose another --output."
        )


def committed_tasks(part_name: str, state: OutputState) -> dict[str, Task]:
    """Gives the part's tasks whose files are all there, by fingerprint. Nothing has read those files yet."""
    part = state.manifest.parts.get(part_name)
    return {task.fingerprint: task for task in (part.tasks if part else ()) if state.holds(task)}


def staged_tasks(part_name: str, code: str, state: OutputState) -> dict[str, Staged]:
    """Gives the tasks that earlier runs of this code finished but did not commit, by fingerprint."""

    def read_receipt(name: str) -> Staged | None:
        try:
            task = msgspec.convert(json.loads(storage.read_bytes(state.files[name].path)), Task)
        except (NotFoundError, ValueError):
            return None
        return Staged(name.removesuffix(RECEIPT_SUFFIX), task)

    folder = staging_folder(part_name) + "/"
    receipts = sorted(name for name in state.files if name.startswith(folder) and name.endswith(RECEIPT_SUFFIX))
    found = filter(None, ordered_map(read_receipt, receipts))
    return {each.task.fingerprint: each for each in found if each.task.code == code and state.holds(each.task, each)}
