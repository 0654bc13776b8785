"""Turns a draft into the dataset's next version: stages its documents, flushes everything, and claims the journal."""

import datetime
import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from shardsmith import storage
from shardsmith.common import attempts
from shardsmith.common.text import counted, without_secrets
from shardsmith.common.threads import run_all
from shardsmith.dataset import manifest, versions
from shardsmith.dataset.manifest import MANIFEST, REPORT, Draft, Manifest, staging_folder
from shardsmith.dataset.versions import LOG, Version, kept_file
from shardsmith.engine import journal, retention
from shardsmith.engine.output_state import OutputState
from shardsmith.errors import NotFoundError, ShardsmithError
from shardsmith.readers import comparing

DOCUMENTS = "commit"  # how the names of a commit's own staged files start
_ATTEMPTS = 20
T = TypeVar("T")


@dataclass(frozen=True)
class Change:
    """Says what a commit is to do, besides putting its draft in place."""

    command: str  # for the log of versions
    staging: Sequence[str]  # the folders of `_meta/staging/` that are its own
    keep: retention.Keep = None
    syncs: bool = True
    receipts: Sequence[str] = ()  # of its staged tasks
    moves_records: bool = True  # from one shard to another
    old_versions: Sequence[Version] | None = None  # in place of those that it found, with other tags or manifests
    rewritten: Mapping[str, Draft] = field(default_factory=dict)  # those manifests and their staged files, by key
    deletions: Collection[str] = ()


class Committed(NamedTuple):
    version: int
    pruned: Sequence[int] = ()

    def lines(self) -> list[str]:
        numbers = ", ".join(map(str, self.pruned))
        return [f"pruned {counted(len(self.pruned), 'old version')}: {numbers}"] if self.pruned else []


def until_committed(read: Callable[[], OutputState], attempt: Callable[[OutputState], T | None], dataset: str) -> T:
    """Repeats an attempt, each time from what is there now, for as long as other commits come between."""
    for _ in range(_ATTEMPTS):
        found = read()
        try:
            if (result := attempt(found)) is not None:
                return result
        except ShardsmithError:
            if not found.is_outdated(dataset):
                raise
    raise ShardsmithError(f"Other runs keep committing to {dataset}. Run again once they have finished.")


def place(prefix: str, number: int, name: str) -> str:
    """Names a staged file. On GCS the extension decides its content type, which its move keeps."""
    return f"{prefix}.{number}{posixpath.splitext(name)[1]}"


def publish(draft: Draft, documents: Mapping[str, bytes], found: OutputState, change: Change) -> Committed | None:
    """Commits the draft, and gives None if another commit came between. An equal manifest makes no new version."""
    output = draft.output
    stored = found.stored if found.stored and draft.manifest is found.manifest else manifest.serialize(draft.manifest)
    log, retained = _next_log(draft, stored, found, change)
    contents = {**documents, LOG: versions.serialize(log)}
    if draft.manifest is not found.manifest:
        contents[MANIFEST] = stored
    contents |= {kept_file(key): manifest.serialize(each.manifest) for key, each in change.rewritten.items()}
    moves = {**draft.places, **_places_in_kept(change.rewritten.values(), draft.manifest, retained.keys)}

    prefix = f"{staging_folder(change.staging[0])}/{attempts.unique_name(DOCUMENTS)}"
    leaving = _leaving(draft.manifest, found) if stored != found.stored else {}
    aside = {kept_file(key): name for name, key in leaving.items() if kept_file(key) not in found.files}
    if marker := kept_file(leaving[MANIFEST]) if leaving else "":
        contents[marker] = found.stored or b""
    places = {name: place(prefix, number, name) for number, name in enumerate({**aside, **contents})}

    def stage(name: str) -> None:
        if name in contents:
            storage.write_bytes(storage.join(output, places[name]), contents[name])
        else:
            storage.link(storage.join(output, aside[name]), storage.join(output, places[name]))

    moves |= places
    in_kept = {name for name in (*found.files, *moves) if name.startswith(versions.KEPT + "/")}
    deletions = (found.manifest.files - draft.manifest.files) & found.files.keys()
    deletions |= in_kept - set(map(kept_file, retained.keys))
    deletions |= {*debris(found, change.staging, contents[LOG] != found.log), *change.deletions} - set(moves.values())
    entry = journal.Journal(
        before=journal.digest_of(found.stored),
        after=journal.digest_of(stored),
        moves=moves,
        deletions=sorted(deletions),
        receipts=change.receipts,
        logs=(journal.digest_of(found.log), journal.digest_of(contents[LOG])),
        withdrawals=_withdrawals(draft.manifest, found, leaving) if change.moves_records else (),
        marker=marker,
    )
    is_claimed = False
    try:
        run_all(stage, places)
        if change.syncs:
            sync(Draft(output, draft.manifest, moves), [*moves, *change.receipts])
        is_claimed = journal.claim(output, entry, change.syncs)
    except NotFoundError:  # a rival has taken a file that was to be set aside
        if not found.is_outdated(output):
            raise
    if is_claimed:
        journal.finish_pending(output, change.syncs)
    if not (is_logged := is_claimed and versions.read_stored(output) == contents[LOG]):
        run_all(storage.delete, [storage.join(output, file) for file in places.values()])
        storage.remove_empty_folder(storage.join(output, staging_folder(change.staging[0])))
        storage.remove_empty_folder(storage.join(output, manifest.STAGING))
    return Committed(log[-1].number, retained.pruned) if is_logged else None


def _next_log(
    draft: Draft, stored: bytes, found: OutputState, change: Change
) -> tuple[list[Version], retention.Retained]:
    log = list(found.versions if change.old_versions is None else change.old_versions)
    if stored != found.stored:
        time = datetime.datetime.now(datetime.UTC).isoformat()
        counts = comparing.count_changes(Draft(draft.output, found.manifest), draft)
        about = (time, without_secrets(change.command), *counts)
        log.append(Version(versions.next_number(log), manifest.digest_of(stored), *about))
    manifests = retention.read_manifests(draft.output, found)
    manifests |= {key: each.manifest for key, each in change.rewritten.items()}
    retained = retention.retain(log[:-1], manifests, draft.manifest, found, change.keep)
    return [*retained.versions, log[-1]], retained


def _leaving(new: Manifest, found: OutputState) -> dict[str, str]:
    """Gives the keys of the files that give up their places, by name."""
    staying = versions.keys_of(new)
    return {name: key for name, key in found.keys.items() if staying.get(name) != key and name in found.files}


def _withdrawals(new: Manifest, found: OutputState, leaving: Collection[str]) -> list[str]:
    """Gives the old shards that must go before any new one comes, or a glob would find a record in both."""
    before, after = (
        {(shard.name, shard.digest) for part in each.parts.values() for shard in part.shards}
        for each in (found.manifest, new)
    )
    if len({name for name, _ in before ^ after}) == 1:  # one move replaces it
        return []
    return sorted(name for name, _ in before - after if name in leaving)


def _places_in_kept(rewritten: Iterable[Draft], current: Manifest, needed: Collection[str]) -> dict[str, str]:
    """Gives the staged files of old versions, but for those that the current one takes, by their final names."""
    at_top = versions.keys_of(current) if rewritten else {}
    return {
        kept_file(key): old.places[name]
        for old in rewritten
        for name, key in versions.keys_of(old.manifest).items()
        if name in old.places and key in needed and at_top.get(name) != key
    }


def sync(draft: Draft, more: Iterable[str]) -> None:
    """Flushes the draft's files where they are now, with every folder above them, since any may be new."""
    above = paths = {draft.locate(name) for name in (*draft.manifest.files, *more)}
    while above := set(map(storage.parent, above)) - paths:
        paths = paths | above
    storage.sync(paths)


def debris(found: OutputState, staging: Iterable[str], changes_dataset: bool) -> set[str]:
    """Gives what a commit with these folders of `_meta/staging/` clears away, and the drafts that commits have left.

    Another part may have a run in progress, so its files go only once their processes have ended. A rival on the
    same part starts over if the dataset changes. If not, it needs its documents, to find that its tasks are gone.
    """
    own = set(map(staging_folder, staging))
    folders = defaultdict(list)
    for path in found.files:
        if path.startswith(manifest.STAGING + "/"):
            folder, _, name = path.rpartition("/")
            folders[folder].append(name)
    ours = {manifest.META, versions.KEPT, *map(posixpath.dirname, found.manifest.files)}
    cleared = {path for path in found.files if storage.is_draft(path) and posixpath.dirname(path) in ours}
    for folder, names in folders.items():
        if (folder in own and changes_dataset) or all(map(attempts.is_abandoned, names)):
            cleared |= {f"{folder}/{name}" for name in names}
        elif folder in own:
            cleared |= {f"{folder}/{name}" for name in names if not _is_a_rivals(name)}
    return cleared


def _is_a_rivals(name: str) -> bool:
    return (name.startswith(DOCUMENTS) or storage.is_draft(name)) and not attempts.is_abandoned(name)


def with_side_files(draft: Draft, side_files: Mapping[str, bytes | None]) -> tuple[Draft, dict[str, bytes]]:
    """Gives the draft with the side files in its manifest, and the side files that must be written."""
    documents = {name: data for name, data in side_files.items() if data is not None}
    names = sorted((set(draft.manifest.side_files) - side_files.keys()) | documents.keys())
    digests = {name: digest for name, digest in draft.manifest.side_digests.items() if name not in side_files}
    # No run relies on the report, and `shardsmith report` replaces it.
    digests |= {name: manifest.digest_of(data) for name, data in documents.items() if name != REPORT}
    return replace(draft, manifest=replace(draft.manifest, side_files=tuple(names), side_digests=digests)), documents
