"""Deciding which samples go into which shard, and in what order, from references alone."""

import bisect
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shardsmith.core.samples import Sample
from shardsmith.engine import packing
from shardsmith.engine.cataloguing import Catalog, SplitEntry, digest
from shardsmith.engine.listing import HELD, Bucket
from shardsmith.jobs.job import Job

_PIECE_BYTES = 32_000_000

Position = tuple[str, int]  # a group, and a place in it


@dataclass(frozen=True)
class ShardPlan:
    """A unit of work. Its fingerprint covers every field, so `extra` must be plain data."""

    name: str  # of its shard, or any unique name if `Job.produce` names the shards
    samples: Sequence[Sample]
    worker: int | None = None
    extra: Any = None


class PackedPlan(NamedTuple):
    """A ShardPlan as it travels."""

    split: str
    position: Position
    name: str
    worker: int | None
    extra: Any
    samples: int
    runs: Sequence[bytes]
    keep_committed: bool = True

    def unpack(self, catalog: Catalog) -> ShardPlan:
        return ShardPlan(self.name, packing.unpack(self.runs, catalog.classes), self.worker, self.extra)


def fingerprint(plan: ShardPlan, recipe: str) -> str:
    hasher = hashlib.sha256(digest(recipe, replace(plan, samples=())).encode())
    for sample in plan.samples:
        hasher.update(ascii((sample.key, *map(tuple, sample.files), *sample[3:])).encode())
    return hasher.hexdigest()[:32]


def join_fingerprint(piece_fingerprints: Sequence[str], index: int) -> str:
    return digest("joined", list(piece_fingerprints), index)


def shard_of(rank: int, samples: int, shards: int) -> int:
    """Shard i starts at rank i * samples // shards, which makes both shards and workers' shares even."""
    return ((rank + 1) * shards - 1) // samples


def _shard_at(rank: int, entry: SplitEntry) -> int:
    if entry.extension:
        return len(entry.extension.tasks) + bisect.bisect_right(entry.extension.ends, rank)
    return shard_of(rank, entry.samples, entry.shards)


Slice = tuple[tuple[str, int], tuple[int, int, bytes]]  # split and shard; first rank, count and entries


def slice_bucket(bucket: Bucket, runs: Iterable[bytes], catalog: Catalog) -> Iterator[Slice]:
    """Sorts one range of the hash and deals it out to the shards that it reaches."""
    split, name = bucket
    entry = catalog.splits[split]
    ordered = sorted(item for run in runs for item in packing.entries(run))
    if name.startswith(HELD):
        yield (split, int(name.removeprefix(HELD))), (0, len(ordered), packing.compress(b"".join(ordered)))
        return
    ranked = enumerate(ordered, entry.bucket_starts[name])
    for shard, members in itertools.groupby(ranked, lambda item: _shard_at(item[0], entry)):
        ranks, items = zip(*members, strict=True)
        yield (split, shard), (ranks[0], len(ranks), packing.compress(b"".join(items)))


def empty_slices(catalog: Catalog) -> Iterator[Slice]:
    """So that a shard which gets no sample is still written, or still kept."""
    for split, entry in catalog.splits.items():
        if entry.extension:
            yield from (((split, shard), (-1, 0, b"")) for shard in range(len(entry.extension.tasks)))
        elif entry.shards > entry.samples:
            yield from (((split, shard), (-1, 0, b"")) for shard in range(entry.shards))


def plan_shard(
    job: Job, shard: tuple[str, int], slices: Iterable[tuple[int, int, bytes]], catalog: Catalog
) -> PackedPlan:
    split, index = shard
    name, worker = _name_and_worker(job, split, index, catalog.splits[split])
    ordered = sorted(slices)
    samples = sum(size for _, size, _ in ordered)
    return PackedPlan(split, ("", index), name, worker, None, samples, [run for _, _, run in ordered])


def _name_and_worker(job: Job, split: str, index: int, entry: SplitEntry) -> tuple[str, int | None]:
    old = entry.extension.tasks if entry.extension else ()
    if index < len(old):
        return old[index].shards[0].name, old[index].shards[0].worker
    if entry.extension:
        worker = entry.extension.workers[index - len(old)]
    else:
        worker = index * job.workers // entry.shards if job.workers else None
    name = job.shard_name(split, index, len(old) + entry.shards)
    return name if worker is None else f"worker_{worker}/{name}", worker


def plan_group(job: Job, bucket: Bucket, runs: Iterable[bytes], catalog: Catalog) -> Iterator[PackedPlan]:
    """For a job that keeps an order of its own."""
    split = bucket[0]
    samples = sorted(packing.unpack(runs, catalog.classes), key=lambda sample: (job.sort_key(sample), sample.key))
    plans: Iterable[ShardPlan]
    keep_committed = True
    if job.planning == "joined":
        # A commit drops the pieces, so either all of them are still good or all are needed again.
        entry = catalog.splits[split]
        plans = list(_pieces(job, samples))
        first_file = join_fingerprint([fingerprint(plan, entry.recipe) for plan in plans], 0)
        keep_committed = entry.is_whole and first_file in entry.committed
    else:
        plans = job.arrange(split, samples, catalog)
    for index, plan in enumerate(plans):
        run = b"".join(packing.pack(sample, job.seed) for sample in plan.samples)
        position = (samples[0].group, index)
        yield PackedPlan(split, position, plan.name, plan.worker, plan.extra, len(plan.samples), [run], keep_committed)


def _pieces(job: Job, samples: Sequence[Sample]) -> Iterator[ShardPlan]:
    start = size = 0
    for end, sample in enumerate(samples, 1):
        size += job.estimate_bytes(sample)
        if size >= _PIECE_BYTES or end == len(samples):
            yield ShardPlan(f"piece-{start}", samples[start:end])
            start, size = end, 0
