"""Turns the report's search for copies into work that a runner shares out before the commit.

Another run may commit in between. So the result names the files that were searched, and the report takes it only if
they are exactly the dataset's.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from shardsmith import storage
from shardsmith.common.arrays import first_alike
from shardsmith.copies.batches import Groups, Signed
from shardsmith.dataset import manifest, sample_table
from shardsmith.dataset.manifest import Draft, Task
from shardsmith.errors import ShardsmithError
from shardsmith.report import contents


class Sources(NamedTuple):
    """Identifies the content of one shard's file in `_meta/sources/`."""

    name: str
    digest: str  # "" in format version 1
    shard_digest: str
    records: int
    is_decoded: bool


class Unread(NamedTuple):
    sources: Sources
    path: str  # where it lies until the commit
    first_id: int  # its records' ids count up from this


class Searched(NamedTuple):
    first_ids: Mapping[Sources, int]  # of the files that could be read
    groups: Groups

    def leaders(self, draft: Draft) -> np.ndarray | None:
        """Gives the first row of each row's group, or None if other files were searched than this draft's."""
        files = [
            each
            for part in contents.parts_in_order(draft)
            for each in sources_of(part.tasks, contents.is_decoded(part.settings))
        ]
        if not files or set(files) != self.first_ids.keys():
            return None
        ids = np.concatenate([_ids(self.first_ids[each], each.records) for each in files])
        return first_alike(self.groups.leaders_of(ids))


def sources_of(tasks: Iterable[Task], is_decoded: bool) -> Iterator[Sources]:
    for task in tasks:
        digests = task.digests
        for shard in task.shards:
            if shard.records:
                name = manifest.sources_file(shard.name)
                yield Sources(name, digests[name], shard.digest, shard.records, is_decoded)


def read_signed(file: Unread) -> Iterator[Signed]:
    """Yields the file's records in batches, and raises if it is not the file that it should be."""
    sources, data, first_id = file.sources, storage.read_bytes(file.path), file.first_id
    if sources.digest not in ("", manifest.digest_of(data)):
        raise ShardsmithError(f"{file.path} has changed.")
    for lines in sample_table.parse(file.path, data, sources.records):
        signatures = contents.signatures_of(lines) * sources.is_decoded
        yield Signed(_ids(first_id, len(lines)), contents.digests_of(lines), signatures)
        first_id += len(lines)


def _ids(first: int, count: int) -> np.ndarray:
    return np.arange(first, first + count, dtype=np.uint64)
