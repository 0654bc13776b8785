"""Files on local disks and on GCS, behind one set of functions. Paths are literal, never patterns."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO

from shardsmith.common.threads import IO_THREADS
from shardsmith.errors import UsageError
from shardsmith.storage import local, zipped
from shardsmith.storage.base import UNREADABLE, FileRef, Store, Writer

__all__ = ["UNREADABLE", "FileRef", "Store", "Writer"]


def _is_gcs(path: str) -> bool:
    return path.startswith("gs://")


def store_of(path: str) -> Store:
    if _is_gcs(path):
        from shardsmith.storage import gcs  # Google's client takes 0.4 s to import

        return gcs
    return local


def threads_for(path: str, most: int = IO_THREADS) -> int:
    """How many requests to keep in flight. On a local disk, threads only cost."""
    return most if store_of(path).IS_SERVICE else 1


def is_emulated(path: str) -> bool:
    """Whether only our own client can reach the path. TensorFlow's would go to the real service."""
    return _is_gcs(path) and bool(os.environ.get("STORAGE_EMULATOR_HOST"))


def root(path: str) -> str:
    """The bucket or the disk that a path starts from, or "" if the path is relative."""
    return "/".join(path.split("/")[:3]) if _is_gcs(path) else "/" * path.startswith("/")


def parent(path: str) -> str:
    """The top of a disk or a bucket is its own parent."""
    return path if path == root(path) else posixpath.dirname(path)


def tidy(path: str) -> str:
    """Drops needless steps and slashes. A relative path stays relative."""
    return "gs:/" + posixpath.normpath("/" + path[5:].lstrip("/")) if _is_gcs(path) else posixpath.normpath(path)


def can_exist(path: str) -> bool:
    """Whether the store allows a file of this name. Asking it for one that it does not is an error."""
    name = path.encode("utf-8", "surrogateescape")
    if _is_gcs(path):
        return len(name) < 1100 and path != root(path)
    return len(name) <= 255 or (len(name) <= 4000 and max(map(len, name.split(b"/"))) <= 255)


def normalize(path: str | os.PathLike[str]) -> str:
    """An absolute path without a trailing slash, which means the same on every worker."""
    text = os.fspath(path)
    if not text:
        raise UsageError("the path is empty")
    if _is_gcs(text):
        if not text[5:].partition("/")[0]:
            raise UsageError(f"{text} names no bucket")
        return text.rstrip("/")
    if text.partition("://")[0].isalnum() and "://" in text:
        raise UsageError(f"{text} is neither a local path nor gs://")
    return os.path.abspath(os.path.expanduser(text))


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *filter(None, names)]) or "/"


def stat(path: str) -> FileRef | None:
    """The file's current version, or None if there is no such file."""
    return store_of(path).stat(path)


def is_folder(path: str) -> bool:
    return store_of(path).is_folder(path)


def list_folder(path: str) -> tuple[list[FileRef], list[str]]:
    """The files directly in a folder and the names of its subfolders, sorted. Empty if it is missing."""
    return store_of(path).list_folder(path)


def walk(path: str, exclude: str | None = None) -> Iterator[FileRef]:
    """Every file below a folder, except below `exclude`. Follows links, but not round a loop."""
    return store_of(path).walk(path, exclude)


def same_folder(first: str, second: str) -> bool:
    if _is_gcs(first) or _is_gcs(second):
        return first == second
    return os.path.realpath(first) == os.path.realpath(second)


def read(ref: FileRef) -> bytes:
    """Exactly the listed version's bytes, or an error. A damaged member of a zip archive raises Unusable."""
    if ref.stretch:
        return ref.stretch.read(ref)
    read_range = store_of(ref.path).read
    return zipped.read(ref, read_range) if ref.zip_entry else read_range(ref)


def read_bytes(path: str) -> bytes:
    return store_of(path).read_bytes(path)


def open_read(path: str) -> BinaryIO:
    """A buffered, seekable stream."""
    return store_of(path).open_read(path)


def create(path: str, will_sync: bool = False) -> AbstractContextManager[Writer]:
    """Streams to a new file. An error removes it, but a kill may leave a part of it.

    With `will_sync` the bytes start for the disk as they come, so that a later `sync` has little to wait for.
    """
    return store_of(path).create(path, will_sync)


def sync(paths: Iterable[str]) -> None:
    """Returns once these files, and the folders that name them, would survive a power cut. Any may be missing."""
    if paths := list(paths):
        store_of(paths[0]).sync(paths)


def write_bytes(path: str, data: bytes) -> None:
    """Creates or replaces a file in one step."""
    store_of(path).write_bytes(path, data)


def create_if_absent(path: str, data: bytes, synced: bool = False) -> bool:
    """Creates a file in one step. Of several callers at once, exactly one gets True.

    With `synced`, not even a power cut leaves the name without the bytes.
    """
    return store_of(path).create_if_absent(path, data, synced)


def move(source: str, target: str) -> None:
    """Replaces `target`. Does nothing if `source` is gone, so that it can be repeated."""
    store_of(source).move(source, target)


def delete(path: str, version: int | None = None) -> None:
    """Deletes the file if it is there and, when `version` is given, still has that version."""
    store_of(path).delete(path, version)


def remove_empty_folder(path: str) -> None:
    store_of(path).remove_empty_folder(path)
