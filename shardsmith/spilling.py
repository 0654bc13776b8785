"""Moves data that grows with the dataset out of memory."""

import functools
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from shardsmith.errors import ShardsmithError


class Extent(NamedTuple):
    """Says where some bytes lie in an open Spill. It is good in any process that has inherited the descriptor."""

    descriptor: int
    offset: int
    size: int

    def read(self, start: int, size: int) -> bytes:
        return os.pread(self.descriptor, size, self.offset + start)


class Spill:
    """A temporary file that only grows. It has no name, so no kill leaves it behind."""

    def __init__(self) -> None:
        try:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        except OSError as error:
            raise _failure(error) from error
        self._lock = threading.Lock()
        self.descriptor = self._file.fileno()
        self.close = weakref.finalize(self, _close, self._file)

    def add(self, data: bytes | memoryview) -> int:
        """Gives the offset at which it has put the data."""
        try:
            with self._lock:
                offset = self._file.tell()
                self._file.write(data)
                self._file.flush()
        except OSError as error:
            raise _failure(error) from error
        return offset

    def read(self, offsets: Iterable[int], sizes: Iterable[int]) -> bytearray:
        """Gives these pieces, joined. Any thread may call it."""
        return bytearray().join(map(functools.partial(os.pread, self.descriptor), sizes, offsets))


def _close(file: Any) -> None:
    with suppress(OSError):  # a write that failed is tried again here
        file.close()


def _failure(error: OSError) -> ShardsmithError:
    return ShardsmithError(
        f"Cannot write a temporary file: {error.strerror or error}. Set TMPDIR to a folder that has room, and run "
        "again: finished shards are kept."
    )
