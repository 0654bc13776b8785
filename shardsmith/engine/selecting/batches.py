"""Packs samples for their way to a SampleTable, with the columns that their names alone give."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardsmith.common.pickles import deflated, inflated
from shardsmith.core.recipe import Recipe
from shardsmith.core.splitting import point_of
from shardsmith.core.table import NAME, Role
from shardsmith.dataset import matching
from shardsmith.dataset.matching import token
from shardsmith.dataset.sample_table import Row
from shardsmith.engine import packing
from shardsmith.engine.history import rows_of
from shardsmith.engine.listing import Lister, Listing, PackedSample, packed
from shardsmith.samples import Listed, Sample
from shardsmith.storage import FileRef

TASK_SAMPLES, TASK_BYTES = 1000, 64 << 20  # of the first pass
MOST_SAMPLES = 50_000  # that are unpacked at once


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
    """Holds samples in the form in which they leave the table, so that the one worker there need open few of them."""

    items: bytes  # compressed: each PackedSample, or each record's path, size and version
    class_names: bytes  # compressed too
    splits: tuple[str, ...]  # what its column "split" counts in
    names: np.ndarray  # of NAME
    has_blocks: bool = False
    holding: Holding | None = None  # if it stands for records, and not for listed samples

    def packed(self) -> list[PackedSample]:
        return inflated(self.items)

    def classes(self) -> list[tuple[str, ...]]:
        return inflated(self.class_names)

    def samples(self, is_wanted: np.ndarray) -> list[Sample]:
        """Unpacks some of the batch. The Sample of an existing record has only what its row gives."""
        if not (places := np.flatnonzero(is_wanted).tolist()):
            return []
        items = inflated(self.items)
        if not self.holding:
            return [packing.sample_of(items[at][0]) for at in places]
        classes = self.classes()
        return [Sample("", self.holding.split, (FileRef(*items[at]),), classes[at]) for at in places]


def of_samples(recipe: Recipe, samples: Sequence[Sample]) -> Batch:
    splits = {split: number for number, split in enumerate({sample.split for sample in samples})}
    names = _names(rows_of(samples))
    names["split"] = [splits[sample.split] for sample in samples]
    names["key_point"] = [point_of(sample.split_key or sample.key) for sample in samples]
    states = zip(names["path"].tolist(), names["touch"].tolist(), samples, strict=True)
    names["state"] = matching.tokens([f"{path} {touch} {sample.labels}" for path, touch, sample in states])
    items, classes = [packed(recipe, sample) for sample in samples], [tuple(sample.classes) for sample in samples]
    has_blocks = any(sample.files[0].block for sample in samples if sample.files)
    return Batch(deflated(items), deflated(classes), tuple(splits), names, has_blocks)


def of_records(rows: Sequence[Row], classes: Sequence[Any], role: Role, holding: Holding, shard: str) -> Batch:
    """Makes a batch of a shard's samples, from each one's row and classes."""
    names = _names(rows)
    names["role"] = role
    names["key_point"] = names["key"]  # it has its split, so any value will do
    names["state"] = np.arange(len(rows), dtype=np.uint64) + np.uint64(token(f"{holding.dataset}/{shard}"))
    files = [(row.path, row.size or 0, row.version or 0) for row in rows]
    return Batch(deflated(files), deflated(classes), (holding.split,), names, holding=holding)


def _names(rows: Sequence[Row]) -> np.ndarray:
    names = matching.names_of(rows, NAME)
    names["key_length"] = [len(row.key) for row in rows]
    names["group_point"] = [point_of(row.group) if row.group else 0 for row in rows]
    return names


def _in_batches(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    """Cuts samples to the size of the first pass's tasks, but seldom within a block, which is read from its start."""
    batch: list[Sample] = []
    size, last_block = 0, None
    for sample in samples:
        block = sample.files[0].block if sample.files else None
        is_full = len(batch) >= TASK_SAMPLES or size >= TASK_BYTES
        if len(batch) == MOST_SAMPLES or (is_full and (block is None or block != last_block)):
            yield batch
            batch, size = [], 0
        batch.append(sample)
        size, last_block = size + sum([file.size for file in sample.files]), block
    if batch:
        yield batch


def set_apart(recipe: Recipe, listed: Iterable[Listed]) -> Listing:
    """Lists one piece. Its samples come back in batches, to wait until the whole input is listed."""
    lister = Lister(recipe)

    def samples() -> Iterator[Sample]:
        for item in listed:
            if isinstance(item, Sample):
                yield item
            else:
                lister.add(item)

    batches = [of_samples(recipe, some) for some in _in_batches(samples())]
    return lister.finish()._replace(batches=batches)


def spans(batches: Iterable[Batch]) -> Iterator[tuple[Batch, slice]]:
    """Gives each batch with its rows in their table."""
    start = 0
    for batch in batches:
        yield batch, slice(start, start := start + len(batch.names))
