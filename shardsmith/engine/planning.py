"""Asks the Sharding for its plans, group by group, and names each plan by a fingerprint."""

import hashlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import xxhash

from shardsmith.common.hashing import digest, spell, spell_each, unnamed
from shardsmith.core.parts import Group, ShardPlan
from shardsmith.core.recipe import Recipe
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.statistics import Bucket
from shardsmith.dataset import integrity
from shardsmith.dataset.manifest import Task
from shardsmith.engine import packing
from shardsmith.engine.listing import HELD
from shardsmith.samples import Sample

Position = tuple[str, int]  # a group, and a place in it


class PackedPlan(NamedTuple):
    """Holds a ShardPlan with its samples packed, or the share of one that comes from one group."""

    split: str
    position: Position
    name: str
    worker: int | None = None
    step: int = 0
    inputs: int | None = None
    samples: int = 0
    runs: Sequence[packing.Run] = ()
    start: int = 0  # orders the shares
    keep_committed: bool = True

    def unpack(self, run_plan: RunPlan) -> ShardPlan:
        samples = (
            list(map(run_plan.respelt, self.as_listed(run_plan))) if run_plan.spellings else self.as_listed(run_plan)
        )
        return ShardPlan(self.name, samples, self.worker, self.step, self.inputs)

    def as_listed(self, run_plan: RunPlan) -> list[Sample]:
        return packing.unpack(self.runs, run_plan.ids)


def fingerprint(plan: ShardPlan, split_digest: str) -> str:
    """Names a plan by all that shapes its records. A change to this converts every dataset again."""
    hasher = hashlib.sha256(spell((split_digest, plan.name, plan.worker, plan.step, plan.inputs)).encode())
    for text in spell_each(map(_state, plan.samples)):
        hasher.update(text.encode())
    return hasher.hexdigest()[:32]


def _state(sample: Sample) -> tuple[Any, ...]:
    files = [(file.path, file.size, file.version, file.offset, file.member, file.zip_entry) for file in sample.files]
    files += [file.block.arguments for file in sample.files if file.block]
    return sample.key, *files, sample.classes, unnamed(sample.details), sample.group, sample.labels


def join_fingerprint(piece_fingerprints: Sequence[str], index: int) -> str:
    return digest("joined", list(piece_fingerprints), index)


def ctimes(plan: ShardPlan) -> str:
    """Gives a digest that changes when any of the plan's files is touched, or "" if their store cannot tell."""
    values = [file.ctime for sample in plan.samples for file in sample.files]
    return xxhash.xxh3_64_hexdigest(array("q", values).tobytes()) if any(values) else ""


def can_keep(recipe: Recipe, committed: Task) -> bool:
    """Says whether a committed task was made by this code and is undamaged. `--plan` does not read it to check."""
    return committed.code == recipe.code and (recipe.options.plan or integrity.is_intact(recipe.output, committed))


def plan_bucket(recipe: Recipe, bucket: Bucket, runs: Iterable[packing.Run], run_plan: RunPlan) -> Iterator[PackedPlan]:
    split, name = bucket
    entry = run_plan.splits[split]
    samples = packing.Packed(sorted(item for run in runs for item in packing.entries(run)), run_plan.ids)
    if name.startswith(HELD):
        kept = _kept_shard(run_plan, split, int(name.removeprefix(HELD)))
        yield kept._replace(samples=len(samples), runs=[packing.pack_all(samples)])
        return
    start, group = entry.bucket_starts[name], samples[0].group
    plans = recipe.sharding.arrange(Group(split, samples, start), run_plan)
    keep_committed = True
    if recipe.sharding.cut:
        # A commit drops the pieces, so either all of them are still good or all are needed again.
        plans = list(plans)
        pieces = [entry.committed.get(fingerprint(plan, entry.digest)) for plan in plans]
        is_untouched = all(piece and piece.ctimes == ctimes(plan) for piece, plan in zip(pieces, plans, strict=True))
        first_file = join_fingerprint([piece.fingerprint for piece in pieces if piece], 0)
        keep_committed = entry.is_whole and is_untouched and first_file in entry.committed
        keep_committed = keep_committed and all(can_keep(recipe, task) for task in entry.committed.values())
    for index, plan in enumerate(plans):
        position = (group, index) if plan.number is None else ("", plan.number)
        packed = (len(plan.samples), [packing.pack_all(plan.samples)], start, keep_committed)
        yield PackedPlan(split, position, plan.name, plan.worker, plan.step, plan.inputs, *packed)


def kept_shards(run_plan: RunPlan) -> Iterator[PackedPlan]:
    """Yields an empty plan for each existing shard of a part that is appended to, so that none is forgotten."""
    for split in run_plan.splits.keys() & run_plan.earlier.keys():
        yield from (_kept_shard(run_plan, split, index) for index in range(len(run_plan.earlier[split].shard_tasks)))


def _kept_shard(run_plan: RunPlan, split: str, index: int) -> PackedPlan:
    shard = run_plan.earlier[split].shard_tasks[index].shards[0]
    return PackedPlan(split, ("", index), shard.name, shard.worker)


def merge(shares: Iterable[PackedPlan]) -> PackedPlan:
    ordered = sorted(shares, key=lambda share: share.start)
    runs = [run for share in ordered for run in share.runs]
    return ordered[0]._replace(samples=sum(share.samples for share in ordered), runs=runs)


def all_plans(
    recipe: Recipe, run_plan: RunPlan, runs: Iterable[tuple[Bucket, packing.Run]]
) -> Mapping[str, list[PackedPlan]]:
    """Does on one worker what `PlanShards` does on many, and gives the plans by split."""
    buckets, shares, plans = defaultdict(list), defaultdict(list), defaultdict(list)
    for bucket, run in runs:
        buckets[bucket].append(run)
    arranged = (plan for bucket, each in buckets.items() for plan in plan_bucket(recipe, bucket, each, run_plan))
    for share in (*arranged, *kept_shards(run_plan)):
        shares[share.split, share.position].append(share)
    for (split, _), each in shares.items():
        plans[split].append(merge(each))
    return plans
