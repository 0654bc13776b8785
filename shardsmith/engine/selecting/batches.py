"""Packs samples for their way to a Roster, with the columns that their names alone give."""

import pickle
import zlib
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import xxhash

from shardsmith.common.hashing import spell
from shardsmith.common.threads import batched
from shardsmith.core.recipe import Recipe
from shardsmith.core.roster import NAME, Role
from shardsmith.core.samples import Listed, Sample
from shardsmith.core.splitting import point_of
from shardsmith.engine.listing import Lister, Listing

_BATCH_SAMPLES = 50_000  # one folder may hold millions, and a batch is unpacked whole


class KnownBy(IntEnum):
    """Says how a dataset's record may be found again among the listed samples."""

    NOTHING = 0
    PATH = 1
    CONTENT = 2  # or path


class Batch(NamedTuple):
    packed: bytes
    splits: tuple[str, ...]  # what its column "split" counts in
    names: np.ndarray  # of NAME
    dataset: str = ""  # if it stands for records of one, and not for listed samples
    known_by: KnownBy = KnownBy.NOTHING

    def samples(self) -> list[Sample]:
        return pickle.loads(zlib.decompress(self.packed))


def token(value: Any) -> int:
    """Hashes text or plain data to 64 bits."""
    return xxhash.xxh3_64_intdigest((value if type(value) is str else spell(value)).encode("utf-8", "surrogatepass"))


def make_batch(samples: Sequence[Sample], role: Role = Role.CANDIDATE) -> Batch:
    splits = {split: number for number, split in enumerate({sample.split for sample in samples})}
    names = np.array([(role, splits[sample.split], *_hashes(sample)) for sample in samples], NAME)
    return Batch(zlib.compress(pickle.dumps(samples, 5), 1), tuple(splits), names)


def _hashes(sample: Sample) -> tuple[int, ...]:
    key = sample.key
    files = [f"{file.location}\0{file.size}\0{file.version}" for file in sample.files] or [key]
    state = token((*files, sample.classes, sample.labels, sample.extra))
    group = point_of(sample.group) if sample.group else 0
    return len(key), token(key), point_of(key), group, token(sample.location), token(files[0]), state


def set_apart(recipe: Recipe, listed: Iterable[Listed]) -> tuple[Listing, list[Batch]]:
    """Divides one piece into what is settled already, and its samples, which stay in order."""
    lister = Lister(recipe)

    def samples() -> Iterator[Sample]:
        for item in listed:
            if isinstance(item, Sample):
                yield item
            else:
                lister.add_other(item)

    batches = [make_batch(some) for some in batched(samples(), _BATCH_SAMPLES)]
    return lister.finish(), batches
