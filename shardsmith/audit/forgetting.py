"""Erases what audits have kept of images that are purged."""

from collections.abc import Collection, Iterator

from shardsmith import storage
from shardsmith.audit import vectors
from shardsmith.dataset import findings, matching, snapshots
from shardsmith.dataset.edits import content_of
from shardsmith.dataset.findings import AUDIT, PlacedRow
from shardsmith.errors import ShardsmithError


def is_of_audit(name: str) -> bool:
    return name == AUDIT or name.startswith(f"{vectors.VECTORS}/")


def forget(dataset: str, removed: Collection[str] = ()) -> None:
    """Keeps only the vectors, findings and neighbours of images that some version has, bar these `Edit.identity`s."""

    def staying() -> Iterator[PlacedRow]:
        for version in snapshots.read_log(dataset)[0]:
            places = findings.all_places(snapshots.open_version(dataset, version.number))
            yield from (each for each in places if (content_of(each.first.digest) or each.first.path) not in removed)

    if storage.is_folder(storage.join(dataset, vectors.VECTORS)):
        vectors.keep_only(
            dataset, (matching.short_digest(each.first.digest) for each in staying() if each.first.digest)
        )
    path = storage.join(dataset, AUDIT)
    try:
        stored = findings.read_file(path)
    except ShardsmithError:  # it is damaged, and might name anything
        storage.delete(path)
        return
    if stored and (kept := findings.holding(stored, staying())) != stored:
        findings.write(path, kept)
