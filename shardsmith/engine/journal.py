"""The step that changes a dataset. Anyone may repeat it, at any time, and several at once.

Each move takes a file that only this journal names, and each deletion names a version. So a process that
is still working on a journal after another has finished it changes nothing.
"""

import dataclasses
import hashlib
import json
from dataclasses import dataclass

from shardsmith import storage
from shardsmith.common.threads import run_all
from shardsmith.dataset import manifest
from shardsmith.errors import NotFoundError, ShardsmithError


@dataclass(frozen=True)
class Journal:
    before: str  # digests of the manifest
    after: str
    moves: dict[str, str]  # each final name, and where its file is staged; the manifest is among them
    deletions: dict[str, int]  # name and version


def digest_of(stored_manifest: bytes | None) -> str:
    return "" if stored_manifest is None else hashlib.sha256(stored_manifest).hexdigest()


def claim(dataset: str, journal: Journal) -> bool:
    data = json.dumps(dataclasses.asdict(journal)).encode()
    return storage.create_if_absent(storage.join(dataset, manifest.JOURNAL), data)


def finish_pending(dataset: str) -> bool:
    """Carries out the dataset's journal, and returns whether there was one."""
    path = storage.join(dataset, manifest.JOURNAL)
    file = storage.stat(path)
    if file is None:
        return False
    try:
        journal = Journal(**json.loads(storage.read_bytes(path)))
        manifest.check_names([*journal.moves, *journal.moves.values(), *journal.deletions])
    except NotFoundError:
        return True
    except (ValueError, TypeError, AttributeError):
        raise ShardsmithError(f"{path} is damaged. Convert into an empty folder.") from None
    if storage.stat(path) != file:
        return True

    # A journal that another commit overtook before it was claimed has moved nothing, and is just dropped.
    if _current_digest(dataset) in (journal.before, journal.after):
        _apply(dataset, journal)
        if _current_digest(dataset) != journal.after and storage.stat(path) == file:
            raise ShardsmithError(
                f"The commit in {path} cannot be finished, because its staged files were deleted. "
                "Convert into an empty folder."
            )
    storage.delete(path, file.version)
    return True


def _current_digest(dataset: str) -> str:
    return digest_of(manifest.read_stored(dataset))


def _apply(dataset: str, journal: Journal) -> None:
    def move(name: str) -> None:
        storage.move(storage.join(dataset, journal.moves[name]), storage.join(dataset, name))

    def delete(name: str) -> None:
        storage.delete(storage.join(dataset, name), journal.deletions[name])

    threads = storage.threads_for(dataset)
    run_all(move, [name for name in journal.moves if name != manifest.MANIFEST], threads)
    run_all(delete, journal.deletions, threads)
    move(manifest.MANIFEST)

    emptied = {name.rpartition("/")[0] for name in [*journal.moves.values(), *journal.deletions]}
    for folder in sorted((emptied - {""}) | {manifest.STAGING}, reverse=True):
        storage.remove_empty_folder(storage.join(dataset, folder))
