"""Which records of which shards a reader takes, and whether those shards are there."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from shardsmith import storage
from shardsmith.dataset.manifest import Part, Shard
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.storage import FileRef


class Stretch(NamedTuple):
    """Consecutive records of one shard."""

    shard: Shard
    skip: int
    take: int


def share(part: Part, worker_index: int, num_workers: int, equal_lengths: bool) -> list[Stretch]:
    if not 0 <= worker_index < num_workers:
        raise UsageError(
            f"worker_index is {worker_index}, and must be at least 0 and below num_workers, {num_workers}."
        )
    shards = part.shards
    if part.settings.get("workers") == num_workers:
        by_worker = [[shard for shard in shards if shard.worker == worker] for worker in range(num_workers)]
        lengths = [sum(shard.records for shard in own) for own in by_worker]
        shards, start = by_worker[worker_index], 0
    else:
        starts = [worker * part.records // num_workers for worker in range(num_workers + 1)]
        lengths = [after - before for before, after in itertools.pairwise(starts)]
        start = starts[worker_index]
    end = start + (min(lengths) if equal_lengths else lengths[worker_index])

    stretches, first = [], 0
    for shard in shards:
        skip, stop = max(0, start - first), min(shard.records, end - first)
        if stop > skip:
            stretches.append(Stretch(shard, skip, stop - skip))
        first += shard.records
    return stretches


def find_shards(folder: str, shards: Sequence[Shard]) -> dict[str, FileRef]:
    """Gives each shard's file by name. It raises for a missing or cut one now, rather than hours into training."""
    folders = {storage.join(folder, shard.name.rpartition("/")[0]) for shard in shards}
    listed = {file.path: file for path in folders for file in storage.list_folder(path)[0]}
    found = {}
    for shard in shards:
        file = listed.get(path := storage.join(folder, shard.name))
        if file is None or file.size != shard.bytes:
            state = f"has {file.size:,} bytes, not {shard.bytes:,}" if file else "is missing"
            raise ShardsmithError(f"{path} {state}. Run the conversion again to restore it.")
        found[shard.name] = file
    return found
