"""Says where records came from, by the table of samples, without reading any."""

import bisect
import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.threads import ordered_map
from shardsmith.dataset import manifest, sample_table
from shardsmith.dataset.manifest import Draft, Part, Shard
from shardsmith.dataset.sample_table import Row
from shardsmith.errors import ShardsmithError
from shardsmith.readers.payloads import Payloads


class Provenance(NamedTuple):
    key: str
    path: str
    source_size: tuple[int, int]  # of the file or the tile, before any resizing; zeros if the record has no image


class Origins:
    """Reads a part's share of the table of samples, each shard's when it is first needed."""

    def __init__(self, folder: str, part: Part, version: int) -> None:
        self._folder, self._part, self._version = folder, part, version
        self._shards = part.shards
        self._tasks = {shard.name: task for task in part.tasks for shard in task.shards}
        self._starts = list(itertools.accumulate((shard.records for shard in self._shards), initial=0))
        self._known: dict[int, list[Provenance]] = {}  # by shard; threads that race store equal values

    def of(self, position: int) -> Provenance:
        index = bisect.bisect_right(self._starts, position) - 1
        if index not in self._known:
            self._known[index] = self.of_shard(self._shards[index])
        return self._known[index][position - self._starts[index]]

    def of_shard(self, shard: Shard) -> list[Provenance]:
        return [Provenance(row.key, row.location, row.source_size or row.image[1:]) for row in self.rows(shard)]

    def shard_rows(self) -> Iterator[list[Row]]:
        return ordered_map(self.rows, self._shards, storage.threads_for(self._folder))

    def labels(self) -> list[tuple[int, ...]]:
        return [row.labels for rows in self.shard_rows() for row in rows]

    def keys(self) -> list[str]:
        return [row.key for rows in self.shard_rows() for row in rows]

    @functools.cached_property
    def _files(self) -> Payloads:
        return Payloads(self._folder, self._part, self._version, needed=())

    def rows(self, shard: Shard) -> list[Row]:
        data = self._files.read_side_file(name := manifest.sources_file(shard.name))
        if (rows := sample_table.read_rows(Draft(self._folder), self._tasks[shard.name], shard, data)) is None:
            path = storage.join(self._folder, name)
            raise ShardsmithError(f"{path} is damaged. Delete it and run the conversion again to restore it.")
        return rows
