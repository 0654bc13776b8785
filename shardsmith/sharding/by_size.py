"""Files of a size, by iDS's rule."""

from collections import Counter
from collections.abc import Iterable

_RECORD_OVERHEAD = 33  # iDS measures a record with `sys.getsizeof`; counting the same keeps its files' limits


class SizeSplitter:
    """A file closes after the record that takes its uncompressed size to the limit or past it."""

    def __init__(self, limit: float) -> None:
        self._limit = limit
        self._number = 0
        self._size = 0

    def file_for(self, record_size: int) -> int:
        """The number of the file that the next record goes into."""
        number = self._number
        self._size += record_size + _RECORD_OVERHEAD
        if self._size >= self._limit:
            self._number, self._size = number + 1, 0
        return number


def records_per_file(record_sizes: Iterable[int], limit: float) -> list[int]:
    return list(Counter(map(SizeSplitter(limit).file_for, record_sizes)).values())
