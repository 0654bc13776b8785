"""Keeps a local run's large elements in a temporary file, while tickets for them pass through the pipeline.

The in-process runner would hold up to five copies of each in memory until the run ends.
"""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

from shardsmith.spilling import Extent, Spill


class Ticket(Extent):
    """Says where a pickled value lies."""

    @classmethod
    def of(cls, value: Any, spill: Spill) -> "Ticket":
        data = pickle.dumps(value, 5)
        return cls(spill.descriptor, spill.add(data), len(data))

    def value(self) -> Any:
        return pickle.loads(self.read(0, self.size))

    def __bytes__(self) -> bytes:
        """Lets a ticket stand for a run of packed samples."""
        return self.value()


def collect(elements: Iterable[Any]) -> Iterator[Any]:
    return (each.value() if isinstance(each, Ticket) else each for each in elements)
