"""Checks that erased images are nowhere in a dataset's folder, and says where they may still be."""

from collections.abc import Iterable
from typing import Any

from shardsmith import storage
from shardsmith.audit.forgetting import forget, is_of_audit
from shardsmith.common.names import META, some_of
from shardsmith.common.text import counted
from shardsmith.dataset import manifest, snapshots, strays, versions
from shardsmith.dataset.edits import Edit
from shardsmith.editing.planning import image_of, shards_of
from shardsmith.errors import ShardsmithError

_PASSING = tuple(f"{META}/{folder}/" for folder in ("staging", "examined", "archives", "downloads", "failed"))


def is_passing(name: str) -> bool:
    """Says whether a file is a cache or a run's leftover, which may show any image of the input."""
    return name.startswith(_PASSING)


def check(dataset: str, edits: Iterable[Edit]) -> dict[str, Any]:
    """Raises if any version has a removed image, or if the folder has a file of ours that no version accounts for."""
    removed = {edit.identity: edit.path for edit in edits if edit.labels is None}
    forget(dataset)  # again, as an audit may have been running
    log = snapshots.read_log(dataset)[0]
    opened = [snapshots.open_version(dataset, version.number) for version in log]
    left = [
        shard.version.locate(shard.task.shards[0].name)
        for shard in shards_of(opened)
        if any(image_of(row).identity in removed for row in shard.rows())
    ]
    current = opened[-1].manifest
    known = {manifest.MANIFEST, versions.LOG, *current.files, *(versions.kept_file(each.manifest) for each in log)}
    known |= {place for version in opened for place in version.places.values()}
    files = strays.list_files(dataset, known)
    others = {name: file.path for name, file in files.items() if name not in known and not is_of_audit(name)}
    is_ours = {name for name in others if is_passing(name) or name.startswith(versions.KEPT) or storage.is_draft(name)}
    if left := left + sorted(others[name] for name in is_ours):
        raise ShardsmithError(
            f"The edit is committed, but {some_of(left)} may still hold an erased image. Another run may be writing "
            f"to {dataset}: let it end, and give the same command again."
        )
    store = (
        "the bucket's own soft delete, object versions and replicas"
        if storage.store_of(dataset).IS_SERVICE
        else "the disk's snapshots and freed blocks"
    )
    beyond = [
        f"the source files, such as {min(removed.values())}",
        "backups, exports and datasets made from this one",
        store,
    ]
    if others:
        beyond.append(f"{counted(len(others), 'file')} that Shardsmith did not write, such as {min(others.values())}")
    return {"images": len(removed), "versions": [version.number for version in log], "cannot_reach": beyond}
