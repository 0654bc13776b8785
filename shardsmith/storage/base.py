"""Defines what Shardsmith needs from a file system."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any, BinaryIO, NamedTuple, Protocol

from shardsmith.errors import StorageError


class PreconditionFailed(StorageError):
    """The object was there already, or was not the version that the request named."""


class FileRef(NamedTuple):
    """Refers to one version of a file, or of a byte range inside one."""

    path: str
    size: int  # UNREADABLE for a dangling link or a special file
    version: int  # modification time in nanoseconds, GCS generation or `Head.version`; `written_after` orders them
    offset: int | None = None  # where the `size` bytes start, if they are not the whole file
    member: str = ""  # what the range is called inside the file
    zip_entry: tuple[int, ...] = ()  # how a member of a zip archive is stored; see `zipped.read`
    block: Any = (
        None  # the SequentialBlock that it is an item of; then `offset` is its number, and `size` may be a guess
    )
    ctime: int = 0  # on a local disk. It shows an edit that keeps the size and the time, but also any chmod or link

    @property
    def location(self) -> str:
        """Gives the name to show to people."""
        return f"{self.path}/{self.member}" if self.member else self.path

    @property
    def name(self) -> str:
        return (self.member or self.path).rpartition("/")[2]


UNREADABLE = -1
BILLING_VARIABLE = "GOOGLE_CLOUD_QUOTA_PROJECT"  # Google's own libraries read it too
PROBES = (".shardsmith-probe", ".shardsmith-probe-moved")  # written to a bucket to try what it allows


def billing_project() -> str | None:
    """Gives the project that pays for requests to GCS, if one is named. A Requester Pays bucket needs one."""
    return os.environ.get(BILLING_VARIABLE) or None


class Writer(Protocol):
    def write(self, data: bytes, /) -> object: ...


class Store(Protocol):
    """Holds bytes. A path's scheme chooses its store, so one run may read from one and write to another.

    Each method's contract is that of its namesake in `shardsmith.storage`. A store is thread-safe, retries what
    is worth retrying, and raises only StorageError.
    """

    IS_SERVICE: bool  # every machine sees the same files, and each request waits for the network

    def stat(self, path: str) -> FileRef | None: ...
    def is_folder(self, path: str) -> bool: ...
    def list_folder(self, path: str) -> tuple[list[FileRef], list[str]]: ...
    def walk(self, path: str, exclude: str | None) -> Iterator[FileRef]: ...
    def read(self, ref: FileRef) -> bytes: ...
    def read_bytes(self, path: str) -> bytes: ...
    def open_read(self, path: str) -> BinaryIO: ...
    def create(self, path: str, will_sync: bool) -> AbstractContextManager[Writer]: ...
    def write_bytes(self, path: str, data: bytes) -> None: ...
    def create_if_absent(self, path: str, data: bytes, synced: bool) -> bool: ...
    def move(self, source: str, target: str) -> None: ...
    def copy(self, source: str, target: str) -> None: ...
    def delete(self, path: str, version: int | None) -> None: ...
    def check_output(self, folder: str) -> None: ...


def changed_since_listing(ref: FileRef) -> StorageError:
    return StorageError(f"{ref.path} was changed or deleted after it was listed. Run again once the input has settled.")


class RangeReader(io.RawIOBase):
    """Streams one version of a file, or of a range in one, and can seek. Each read is one call of `read`."""

    def __init__(self, file: FileRef, read: Callable[[FileRef], bytes]) -> None:
        self._file = file
        self._read = read
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._file.size)[whence]) < 0:
            raise OSError("before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        left = max(0, self._file.size - self._position)
        size = left if size < 0 else min(size, left)
        start, self._position = (self._file.offset or 0) + self._position, self._position + size
        return self._read(self._file._replace(offset=start, size=size)) if size else b""

    readall = read

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
