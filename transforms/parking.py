"""Keeps a local run's large elements in a temporary file, while tickets for them pass through the pipeline.

The in-process runner would hold up to five copies of each in memory until the run ends.
"""

import os
import pickle
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from shardsmith.spilling import Spill


class Ticket(NamedTuple):
    """Says where a value lies. It is good in the run's workers too, which inherit the descriptor."""

    descriptor: int
    offset: int
    size: int

    @classmethod
    def of(cls, value: Any, spill: Spill) -> "Ticket":
        data = pickle.dumps(value, 5)
        return cls(spill.descriptor, spill.add(data), len(data))

    def value(self) -> Any:
        return pickle.loads(os.pread(self.descriptor, self.size, self.offset))

    def __bytes__(self) -> bytes:
        """Lets a ticket stand for a run of packed samples."""
        return self.value()


def collect(elements: Iterable[Any]) -> Iterator[Any]:
    return (each.value() if isinstance(each, Ticket) else each for each in elements)
