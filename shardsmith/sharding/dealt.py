"""Which images go into which batch."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardsmith.core.samples import Sample
from shardsmith.engine.packing import stable_hash


class Batch(NamedTuple):
    worker: int
    step: int  # from 1
    samples: list[Sample]
    new: int  # how many of them, from the start, belong to the first epoch


def deal(samples: Sequence[Sample], seed: int, workers: int, batch_size: int, steps: int) -> Iterator[Batch]:
    """Each worker gets a share of its own, and goes through it in a new order each epoch."""
    shuffled = _shuffled(samples, str(seed))
    for worker in range(workers):
        share = shuffled[worker::workers]
        stream = _epochs(share, f"{seed}/{worker}")
        for before in range(steps):
            new = max(0, min(batch_size, len(share) - before * batch_size))
            yield Batch(worker, before + 1, list(itertools.islice(stream, batch_size)), new)


def _epochs(share: Sequence[Sample], salt: str) -> Iterator[Sample]:
    for epoch in itertools.count():
        yield from _shuffled(share, f"{salt}/{epoch}")


def _shuffled(samples: Sequence[Sample], salt: str) -> list[Sample]:
    return sorted(samples, key=lambda sample: stable_hash(salt, sample.key))
