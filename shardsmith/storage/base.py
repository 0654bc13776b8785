"""What the engine needs from a file system."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, NamedTuple, Protocol

from shardsmith.errors import StorageError


class FileRef(NamedTuple):
    """One version of a file, or of a byte range inside one."""

    path: str
    size: int  # UNREADABLE for a dangling link or a special file
    version: int  # modification time in nanoseconds, or the GCS generation; later writes are larger
    offset: int | None = None  # where the `size` bytes start, if they are not the whole file
    member: str = ""  # what the range is called inside the file
    zip_entry: tuple[int, ...] = ()  # how a member of a zip archive is stored; see `zipped.read`

    @property
    def location(self) -> str:
        """The name to show to people."""
        return f"{self.path}/{self.member}" if self.member else self.path

    @property
    def name(self) -> str:
        return (self.member or self.path).rpartition("/")[2]


UNREADABLE = -1


class Writer(Protocol):
    def write(self, data: bytes, /) -> object: ...


class Backend(Protocol):
    """Documented in `shardsmith.storage`. Implementations are thread-safe and raise only StorageError."""

    def stat(self, path: str) -> FileRef | None: ...
    def is_folder(self, path: str) -> bool: ...
    def list_folder(self, path: str) -> tuple[list[FileRef], list[str]]: ...
    def walk(self, path: str, exclude: str | None) -> Iterator[FileRef]: ...
    def read(self, ref: FileRef) -> bytes: ...
    def read_bytes(self, path: str) -> bytes: ...
    def open_read(self, path: str) -> BinaryIO: ...
    def create(self, path: str) -> AbstractContextManager[Writer]: ...
    def write_bytes(self, path: str, data: bytes) -> None: ...
    def create_if_absent(self, path: str, data: bytes) -> bool: ...
    def move(self, source: str, target: str) -> None: ...
    def delete(self, path: str, version: int | None) -> None: ...
    def remove_empty_folder(self, path: str) -> None: ...


def changed_since_listing(ref: FileRef) -> StorageError:
    return StorageError(f"{ref.path} was changed or deleted after it was listed. Run again once the input has settled.")
