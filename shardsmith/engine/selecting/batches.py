"""Packs samples for their way to a Roster, with the columns that their names alone give."""

import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardsmith.common.threads import batched
from shardsmith.core.recipe import Recipe
from shardsmith.core.roster import NAME, Role
from shardsmith.core.samples import Listed, Sample
from shardsmith.core.splitting import point_of
from shardsmith.dataset import matching
from shardsmith.dataset.matching import token
from shardsmith.dataset.sample_table import Row, ctime_of
from shardsmith.engine.history import stamp
from shardsmith.engine.listing import Lister, Listing

_BATCH_SAMPLES = 50_000  # one folder may hold millions, and a batch is unpacked whole


class Holding(NamedTuple):
    """Says which shard of which dataset a batch of records is in."""

    dataset: str
    split: str
    origin: str = ""  # the input that it came from, if listed samples may be its own
    number: int | None = None  # of the shard, if its part keeps its shards
    is_replaced: bool = False  # the run writes its part anew
    may_follow: bool = False  # the run rewrites or removes it, if it came from the run's input
    is_known: bool = True  # its rows could be read


class Batch(NamedTuple):
    packed: bytes
    splits: tuple[str, ...]  # what its column "split" counts in
    names: np.ndarray  # of NAME
    has_stretches: bool = False
    holding: Holding | None = None  # if it stands for records, and not for listed samples

    def samples(self) -> list[Sample]:
        return pickle.loads(zlib.decompress(self.packed))


def of_samples(samples: Sequence[Sample]) -> Batch:
    has_stretches = any(sample.files[0].stretch for sample in samples if sample.files)
    return _batch(samples, Role.CANDIDATE, map(_hashes, samples))._replace(has_stretches=has_stretches)


def of_records(samples: Sequence[Sample], rows: Sequence[Row], role: Role, holding: Holding, shard: str) -> Batch:
    """Takes the first row of each of a shard's members, and a Sample that names it for the logs."""
    hashes = ((token(f"{holding.dataset}/{shard}:{at}"), *matching.names_of_row(row)) for at, row in enumerate(rows))
    return _batch(samples, role, hashes)._replace(holding=holding)


def _batch(samples: Sequence[Sample], role: Role, hashes: Iterable[tuple[int, ...]]) -> Batch:
    splits = {split: number for number, split in enumerate({sample.split for sample in samples})}
    rows = [
        (role, splits[sample.split], len(sample.key), *_points(sample), *own)
        for sample, own in zip(samples, hashes, strict=True)
    ]
    return Batch(zlib.compress(pickle.dumps(samples, 5), 1), tuple(splits), np.array(rows, NAME))


def _points(sample: Sample) -> tuple[int, int]:
    return point_of(sample.split_key or sample.key), point_of(sample.group) if sample.group else 0


def names_of(sample: Sample) -> tuple[int, ...]:
    size, version = sample.files[0][1:3] if sample.files else (None, None)
    return matching.names_of(sample.key, sample.location, size, version, stamp(sample), ctime_of(sample.files))


def _hashes(sample: Sample) -> tuple[int, ...]:
    names = names_of(sample)
    return token(f"{names[1]} {names[-1]} {sample.labels}"), *names


def set_apart(recipe: Recipe, listed: Iterable[Listed]) -> Listing:
    """Lists one piece, but for its samples, which wait in batches and in order."""
    lister = Lister(recipe)

    def samples() -> Iterator[Sample]:
        for item in listed:
            if isinstance(item, Sample):
                yield item
            else:
                lister.add(item)

    batches = [of_samples(some) for some in batched(samples(), _BATCH_SAMPLES)]
    return lister.finish()._replace(batches=batches)


def spans(batches: Iterable[Batch]) -> Iterator[tuple[Batch, slice]]:
    """Gives each batch with its rows in their roster."""
    start = 0
    for batch in batches:
        yield batch, slice(start, start := start + len(batch.names))
