"""Reads and writes `_meta/versions.json`, the log of the versions that a dataset keeps, and names their files.

A file of the current version lies under its own name. A commit first sets aside what it replaces, in `_meta/kept/`,
under the file's key: its digest. An old version's manifest lies there too.
"""

import dataclasses
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from shardsmith import storage
from shardsmith.common.names import META
from shardsmith.dataset import manifest, upgrades
from shardsmith.dataset.manifest import Manifest, Task
from shardsmith.errors import NotFoundError, ShardsmithError, UsageError

LOG = f"{META}/versions.json"
KEPT = f"{META}/kept"
NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}")  # a number, or a tag

_LOG_FORMAT = 1
_KEY = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class Version:
    """Describes one commit. What is not known, as of one that an earlier release made, is None."""

    number: int
    manifest: str  # its manifest's key
    time: str | None = None  # ISO 8601, in UTC
    command: str | None = None
    added: int | None = None  # records, since the version before
    removed: int | None = None
    changed: int | None = None
    tags: tuple[str, ...] = ()


def kept_file(key: str) -> str:
    return f"{KEPT}/{key}"


def task_keys(tasks: Iterable[Task]) -> dict[str, str]:
    """Gives the key of each of these tasks' files, by name."""
    return {name: digest or upgrades.key_of(name, [task]) for task in tasks for name, digest in task.digests.items()}


def keys_of(version: Manifest) -> dict[str, str]:
    """Gives the key of each file that is kept with a version. The report is not, since it can be made again."""
    tasks = [task for part in version.parts.values() for task in part.tasks]
    names = (name for name in version.side_files if name != manifest.REPORT)
    keys = task_keys(tasks) | {name: version.side_digests.get(name) or upgrades.key_of(name, tasks) for name in names}
    # A digest that was tampered with must not lead out of the folder.
    return {name: key if _KEY.fullmatch(key) else manifest.digest_of(key.encode()) for name, key in keys.items()}


def read_stored(dataset: str) -> bytes | None:
    try:
        return storage.read_bytes(storage.join(dataset, LOG))
    except NotFoundError:
        return None


def serialize(versions: Sequence[Version]) -> bytes:
    document = {"format_version": _LOG_FORMAT, "versions": [vars(version) for version in versions]}
    return json.dumps(document, indent=1).encode() + b"\n"


def parse(dataset: str, log: bytes | None, stored_manifest: bytes | None) -> list[Version]:
    """Gives the kept versions, the current one last.

    A manifest that the log lacks is the next version: an earlier release wrote it, or its commit is about to end.
    """
    path = storage.join(dataset, LOG)
    try:
        document: Any = json.loads(log) if log is not None else {"format_version": _LOG_FORMAT, "versions": []}
        if document["format_version"] > _LOG_FORMAT:
            raise ShardsmithError(f"{path} was written by a later release. Upgrade Shardsmith.")
        versions = msgspec.convert(document["versions"], list[Version])
        if not all(_KEY.fullmatch(version.manifest) for version in versions):
            raise ValueError
    except (ValueError, KeyError, TypeError, RecursionError):
        raise ShardsmithError(f"{path} is damaged. Restore it, or delete it to give up the old versions.") from None
    if stored_manifest is None:
        return versions
    key = manifest.digest_of(stored_manifest)
    return versions if versions and versions[-1].manifest == key else [*versions, Version(next_number(versions), key)]


def next_number(versions: Sequence[Version]) -> int:
    return versions[-1].number + 1 if versions else 1


def choose(dataset: str, versions: Sequence[Version], wanted: int | str | None) -> Version:
    """Gives the version of that number or tag, or the current one."""
    if wanted is None:
        return versions[-1]
    name = str(wanted)
    number = int(name) if name.isascii() and name.isdigit() else None
    for version in versions:
        if version.number == number or name in version.tags:
            return version
    if number and number < versions[-1].number:
        raise pruned(dataset, number)
    raise UsageError(f"{dataset} has no version {name!r}. `shardsmith versions {dataset}` lists those that it has.")


def pruned(dataset: str, number: int) -> ShardsmithError:
    return ShardsmithError(
        f"Version {number} of {dataset} has been pruned. `shardsmith versions {dataset}` lists those that are kept, "
        "and its --tag keeps one for good."
    )


def tagged(dataset: str, versions: Sequence[Version], number: int, tag: str) -> list[Version]:
    """Gives the versions with a tag on one of them. A tag never moves by itself, since experiments cite it."""
    if not NAME.fullmatch(tag) or tag.isdigit():
        raise UsageError(f"The tag {tag!r} must be of letters, digits, `_`, `.` and `-`, and not be a number.")
    for other in versions:
        if tag in other.tags and other.number != number:
            raise UsageError(f"{tag} names version {other.number} of {dataset}. Choose another, or --untag it first.")
    return [
        dataclasses.replace(each, tags=tuple(sorted({*each.tags, tag}))) if each.number == number else each
        for each in versions
    ]
