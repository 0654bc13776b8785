"""Judges how much a run would read, from an even sample of its listing."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from shardsmith.core.catalog import Bucket, Catalog
from shardsmith.engine import packing

_MOST_UNPACKED = 20_000


class Workload(NamedTuple):
    """Counts what one pass over the samples reads."""

    samples: int = 0
    files: int = 0  # a member of an archive and an item of a stretch count as one each
    bytes: int = 0
    stretch_bytes: int = 0  # the share of `bytes` that is unpacked to scratch files first


def measure(catalog: Catalog, runs: Iterable[tuple[Bucket, bytes]]) -> Workload:
    """Gives exact figures for a small input. Of a large one it unpacks every nth sample, and scales up."""
    total = catalog.census.buckets.total()
    entries = (entry for bucket, run in runs if bucket in catalog.census.buckets for entry in packing.entries(run))
    chosen = packing.Packed(list(itertools.islice(entries, 0, None, total // _MOST_UNPACKED + 1)), catalog.ids)
    files = [file for sample in chosen for file in sample.files]
    size = sum(max(0, file.size) for file in files)
    in_stretches = sum(file.size for file in files if file.stretch)
    return Workload(total, *(amount * total // max(1, len(chosen)) for amount in (len(files), size, in_stretches)))
