"""What an output folder holds now, and whether a run may write there."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from shardsmith import storage
from shardsmith.common.threads import ordered_map
from shardsmith.core.recipe import Recipe
from shardsmith.dataset import manifest
from shardsmith.dataset.manifest import Manifest, Shard, Staged, Task, staging_folder
from shardsmith.engine import journal
from shardsmith.engine.staging import RECEIPT_SUFFIX
from shardsmith.errors import NotFoundError, ShardsmithError
from shardsmith.storage import FileRef


@dataclass(frozen=True)
class Survey:
    manifest: Manifest = field(default_factory=Manifest)
    stored: bytes | None = None  # the manifest's file
    files: Mapping[str, FileRef] = field(default_factory=dict)  # by name relative to the dataset

    def holds(self, task: Task, staged: Staged | None = None) -> bool:
        """Whether all of a task's files are there, in their final places or staged."""
        places = staged.places if staged else {name: name for name in task.files}
        return all(place in self.files for place in places.values()) and all(
            self.files[places[shard.name]].size == shard.bytes for shard in task.shards
        )


def take_survey(recipe: Recipe, splits: Iterable[str]) -> Survey:
    """Finishes a pending commit first, unless the run must not write."""
    if not recipe.output:
        return Survey()
    # In this order: any commit that overlaps the listing below then shows as a changed manifest.
    stored = manifest.read_stored(recipe.output)
    while recipe.publishes and journal.finish_pending(recipe.output):
        stored = manifest.read_stored(recipe.output)
    current = Manifest() if stored is None else manifest.parse(stored, storage.join(recipe.output, manifest.MANIFEST))

    # The output may hold the input too, so look only where shards can be.
    patterns = [pattern for split in splits for pattern in recipe.sharding.naming.shard_patterns(split)]
    wanted = {name.split("/")[0] for name in [*patterns, *current.files, manifest.MANIFEST] if "/" in name}
    files, folders = storage.list_folder(recipe.output)
    for folder in folders:
        if any(fnmatchcase(folder, pattern) or folder == pattern for pattern in wanted):
            files += storage.walk(storage.join(recipe.output, folder))
    start = len(storage.join(recipe.output, "x")) - 1
    return Survey(current, stored, {file.path[start:]: file for file in files})


def effective(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Without what is unset, so that a flag added by a later release changes nothing for older parts."""
    return {name: value for name, value in sorted(settings.items()) if value is not None and value is not False}


def check_settings(recipe: Recipe, split: str, current: Manifest) -> None:
    part = current.parts.get(recipe.part_name(split))
    if part is None or recipe.options.overwrite:
        return
    old, new = effective(part.settings), effective(recipe.settings(split))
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


def check_foreign_files(recipe: Recipe, splits: Iterable[str], survey: Survey, targets: Iterable[str] = ()) -> None:
    """Stops at a file that we did not write and that a trainer would read, or that we would replace."""
    patterns = {pattern for split in splits for pattern in recipe.sharding.naming.shard_patterns(split)}
    targeted = set(targets)
    foreign = sorted(
        name
        for name in survey.files.keys() - survey.manifest.files
        if name in targeted or any(_matches(name, pattern) for pattern in patterns)
    )
    if foreign:
        more = f" and {len(foreign) - 1} more like it" if len(foreign) > 1 else ""
        raise ShardsmithError(
            f"{survey.files[foreign[0]].path}{more} would pass for a part of the dataset, but Shardsmith "
            "did not write it. Move it away, or choose another --output."
        )


def _matches(name: str, pattern: str) -> bool:
    hidden = name.rpartition("/")[2].startswith(".")
    return not hidden and name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)


def committed_tasks(part_name: str, survey: Survey) -> dict[str, Task]:
    """The part's tasks that need not be done again, by fingerprint."""

    def untouched(shard: Shard) -> bool:
        file = survey.files[shard.name]
        if file.version <= survey.files[manifest.MANIFEST].version:
            return True
        with storage.open_read(file.path) as stream:  # copied here, or damaged since
            return hashlib.file_digest(stream, manifest.shard_hasher).hexdigest() == shard.digest  # type: ignore[call-overload]

    part = survey.manifest.parts.get(part_name)
    tasks = part.tasks if part else ()
    return {task.fingerprint: task for task in tasks if survey.holds(task) and all(map(untouched, task.shards))}


def staged_tasks(part_name: str, survey: Survey) -> dict[str, Staged]:
    """The tasks that earlier runs finished but did not commit, by fingerprint."""

    def read_receipt(name: str) -> Staged | None:
        try:
            task = Task.from_json(json.loads(storage.read_bytes(survey.files[name].path)))
        except (NotFoundError, ValueError, KeyError, TypeError):
            return None
        return Staged(name.removesuffix(RECEIPT_SUFFIX), task)

    folder = staging_folder(part_name) + "/"
    receipts = sorted(name for name in survey.files if name.startswith(folder) and name.endswith(RECEIPT_SUFFIX))
    found = filter(None, ordered_map(read_receipt, receipts))
    return {staged.task.fingerprint: staged for staged in found if survey.holds(staged.task, staged)}
