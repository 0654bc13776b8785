"""Follows each sample of the shards that a run replaces into those that replace them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardsmith.dataset import matching, sample_table
from shardsmith.dataset.manifest import Draft, Part, Task
from shardsmith.engine import origins
from shardsmith.engine.history import rows_of
from shardsmith.samples import Sample


class SampleList(NamedTuple):
    identities: np.ndarray
    splits: list[str]
    paths: list[str]
    records: list[int]


@dataclass
class Losses:
    dropped: int = 0  # records
    moved: int = 0  # to another split
    some_dropped: str = ""
    some_moved: str = ""


def of_tasks(dataset: Draft, tasks: Iterable[tuple[Part, Task]]) -> SampleList:
    tables = []
    splits, paths, records = list[str](), list[str](), list[int]()
    origin_of: dict[str, str] = {}
    for part, task in tasks:
        for shard in task.shards:
            if shard.name not in origin_of:
                origin_of |= zip((each.name for each in part.shards), origins.by_shard(part), strict=False)
            samples = sample_table.samples_in(sample_table.read_samples(dataset, task, shard) or ())
            tables.append(matching.identities((row for row, _ in samples), origin_of[shard.name], part.split))
            splits += [part.split] * len(samples)
            paths += (row.path for row, _ in samples)
            records += (count for _, count in samples)
    return SampleList(matching.joined(tables), splits, paths, records)


def of_samples(samples: Mapping[str, Iterable[Sample]]) -> SampleList:
    """Makes the list from the samples of each split, without reading their files."""
    rows = {split: rows_of(list(each)) for split, each in samples.items()}
    identities = matching.joined(matching.identities(each, "", split) for split, each in rows.items())
    return SampleList(identities, [split for split, each in rows.items() for _ in each], [], [])


def compare(
    old: SampleList, new: SampleList, own: Collection[str], gone: Collection[str]
) -> tuple[dict[str, Losses], frozenset[str]]:
    """Gives, by split, the old samples that the new ones lack, and the inputs that have moved."""
    partners, moved_inputs = matching.match(old.identities, new.identities, own, gone)
    now = dict(zip(partners.tolist(), new.splits, strict=True))
    # Another input may hold the same image in another split, or under other labels.
    is_kept = np.isin(old.identities["digest"], new.identities["digest"]) & (old.identities["digest"] != 0)
    is_elsewhere = is_kept & ~np.isin(old.identities["input"], list(map(np.uint64, map(matching.token, own))))
    losses: dict[str, Losses] = defaultdict(Losses)
    for row, (split, path, records) in enumerate(zip(*old[1:], strict=True)):
        lost = losses[split]
        if row not in now and not is_elsewhere[row]:
            lost.dropped += records
            lost.some_dropped = min(lost.some_dropped or path, path)
        elif now.get(row, split) != split:
            lost.moved += records
            lost.some_moved = min(lost.some_moved or path, path)
    return losses, moved_inputs
