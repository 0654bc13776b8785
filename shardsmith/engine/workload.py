"""Judges how much a run would read, from an even sample of its listing."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from shardsmith.core.run_plan import RunPlan
from shardsmith.core.statistics import Bucket
from shardsmith.engine import packing

_MOST_UNPACKED = 20_000


class Workload(NamedTuple):
    samples: int = 0
    files: int = 0  # a member of an archive and an item of a block count as one each
    bytes: int = 0
    block_bytes: int = 0  # the share of `bytes` that is unpacked to scratch files first


def measure(run_plan: RunPlan, runs: Iterable[tuple[Bucket, packing.Run]]) -> Workload:
    """Gives exact figures for a small input. Of a large one it unpacks every nth sample, and scales up."""
    total = run_plan.stats.buckets.total()
    entries = (entry for bucket, run in runs if bucket in run_plan.stats.buckets for entry in packing.entries(run))
    chosen = packing.Packed(list(itertools.islice(entries, 0, None, total // _MOST_UNPACKED + 1)), run_plan.ids)
    files = [file for sample in chosen for file in sample.files]
    size = sum(max(0, file.size) for file in files)
    in_blocks = sum(file.size for file in files if file.block)
    return Workload(total, *(amount * total // max(1, len(chosen)) for amount in (len(files), size, in_blocks)))
