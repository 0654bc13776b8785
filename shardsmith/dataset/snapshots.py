"""Opens one version of a dataset, and finds its files wherever later commits have put them."""

import functools
import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from shardsmith import storage
from shardsmith.dataset import manifest, upgrades, versions
from shardsmith.dataset.manifest import JOURNAL, MANIFEST, Draft, Manifest
from shardsmith.dataset.versions import Version, kept_file
from shardsmith.errors import NotFoundError, ShardsmithError, UsageError
from shardsmith.storage import FileRef

_WORTH_LISTING = 3  # files


@dataclass(frozen=True, kw_only=True)
class Snapshot(Draft):
    """Is one version of a dataset. Its `places` hold until the next commit; `find` follows a file through any."""

    version: int
    is_current: bool = True
    is_committing: bool = False


def split_version(path: str) -> tuple[str, str | None]:
    """Takes DATASET@VERSION apart. A file or a folder that is really called so is left whole."""
    folder, _, name = path.rpartition("@")
    if not (folder and versions.NAME.fullmatch(name)) or storage.stat(path) or storage.is_folder(path):
        return path, None
    folder = storage.normalize(folder)
    return (folder, name) if storage.stat(storage.join(folder, MANIFEST)) else (path, None)


def is_dataset(path: str) -> bool:
    folder = split_version(path)[0]
    return any(storage.stat(storage.join(folder, name)) for name in (MANIFEST, JOURNAL))


def read_log(folder: str) -> tuple[list[Version], bytes]:
    """Gives the kept versions and the current one's manifest, as they were at one moment."""
    log = versions.read_stored(folder)
    while True:
        stored, before = manifest.read_stored(folder), log
        if (log := versions.read_stored(folder)) == before:
            break
    if stored is None:
        if storage.stat(storage.join(folder, JOURNAL)):
            raise unfinished(folder)
        raise no_dataset(folder)
    return versions.parse(folder, log, stored), stored


def open_version(dataset: str | os.PathLike[str], version: int | str | None = None) -> Snapshot:
    """Opens DATASET or DATASET@VERSION. While a commit is in progress, the current version is the one before it."""
    folder, named = split_version(storage.normalize(dataset))
    if named is not None and version is not None:
        raise UsageError(f"{dataset} names a version already. Leave out version={version!r}.")
    while True:
        log, stored = read_log(folder)
        chosen = versions.choose(folder, log, version if named is None else named)
        current = manifest.parse(stored, storage.join(folder, MANIFEST))
        is_current = chosen.manifest == log[-1].manifest
        if not (is_committing := _is_committing(folder)) and is_current:
            return Snapshot(folder, current, version=chosen.number)
        found = current if is_current else read_kept(folder, chosen)
        kept = {file.name for file in storage.list_folder(storage.join(folder, versions.KEPT))[0]}
        if read_log(folder)[0] == log:
            break
    if found is None:
        path = storage.join(folder, kept_file(chosen.manifest))
        raise ShardsmithError(f"{path}, the manifest of version {chosen.number}, is missing or damaged. Restore it.")
    at_top = versions.keys_of(current)
    keys = versions.keys_of(found)
    places = {name: kept_file(key) for name, key in keys.items() if key in kept or at_top.get(name) != key}
    return Snapshot(folder, found, places, version=chosen.number, is_current=is_current, is_committing=is_committing)


def open_settled(folder: str) -> Snapshot:
    """Opens the current version for a caller that goes by its files' names, which a commit in progress is changing."""
    if (snapshot := open_version(folder)).is_committing:
        raise unfinished(folder)
    return snapshot


def read_manifest(dataset: str | os.PathLike[str], version: int | str | None = None) -> Manifest:
    """Gives the manifest of a dataset's current version, or of the one with that number or tag."""
    return open_version(dataset, version).manifest


def report_folder(version: Draft) -> str:
    """Gives the folder below which a version's report and audit lie. That of an old one lasts until the next commit."""
    if isinstance(version, Snapshot) and not version.is_current:
        return storage.join(version.output, kept_file(f"report-{version.version}"))
    return version.output


def read_kept(folder: str, version: Version) -> Manifest | None:
    """Gives an old version's manifest, or None if it is missing or damaged."""
    path = storage.join(folder, kept_file(version.manifest))
    try:
        data = storage.read_bytes(path)
    except NotFoundError:
        return None
    return manifest.parse(data, path) if manifest.digest_of(data) == version.manifest else None


def _is_committing(folder: str) -> bool:
    try:
        journal = storage.read_bytes(storage.join(folder, JOURNAL))
    except NotFoundError:
        return False
    if not upgrades.sets_files_aside(journal):
        raise unfinished(folder)
    return True


def no_dataset(folder: str) -> ShardsmithError:
    return ShardsmithError(f"{folder} is not a finished Shardsmith dataset: it has no {MANIFEST}.")


def unfinished(folder: str) -> ShardsmithError:
    return ShardsmithError(
        f"{folder} has an unfinished commit ({JOURNAL}). Wait for the run that writes it, or run the "
        "conversion again to finish it."
    )


def find(folder: str, keys: Mapping[str, str], version: int | None = None) -> dict[str, FileRef]:
    """Gives, by name, the files that have these keys now. It leaves out a missing one, and raises for a pruned one.

    A commit sets a file aside before it touches the name, and drops that copy only after it has replaced the
    manifest. So under one manifest, a file that was seen at its name, and then had no copy, is the right one.
    """
    while True:
        before = storage.stat(storage.join(folder, MANIFEST))
        at_top = _stat_all(folder, keys)
        kept = _stat_all(folder, {kept_file(key) for key in keys.values()})
        current = _current_keys(folder, before) if before else {}
        if storage.stat(storage.join(folder, MANIFEST)) == before:
            break
    found = {}
    for name, key in keys.items():
        if kept_file(key) not in kept and current.get(name) != key:
            raise _gone(folder, name, version)
        if file := kept.get(kept_file(key)) or at_top.get(name):
            found[name] = file
    return found


@functools.lru_cache(maxsize=4)
def _current_keys(folder: str, _: FileRef) -> dict[str, str]:
    return versions.keys_of(manifest.read_current(folder))


def _stat_all(folder: str, names: Collection[str]) -> dict[str, FileRef]:
    paths = {storage.join(folder, name): name for name in names}
    files: Iterable[FileRef | None] = map(storage.stat, paths)
    if len(paths) >= _WORTH_LISTING:
        files = (file for each in set(map(storage.parent, paths)) for file in storage.list_folder(each)[0])
    return {paths[file.path]: file for file in files if file and file.path in paths}


def _gone(folder: str, name: str, version: int | None) -> ShardsmithError:
    if version is None:
        return ShardsmithError(f"Another run changed {folder} while this one was reading it. Run again.")
    log = read_log(folder)[0]
    if version < log[-1].number and all(each.number != version for each in log):
        return versions.pruned(folder, version)
    return purged(folder, version, name)


def purged(folder: str, version: int, name: str = "records") -> ShardsmithError:
    return ShardsmithError(
        f"Version {version} of {folder} no longer has the {name} that it had when it was opened: records were "
        "purged from it, or its files were deleted. Open it again."
    )
