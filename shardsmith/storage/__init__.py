"""Files on local disks and on GCS, behind one set of functions. Paths are literal, never patterns."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO

from shardsmith.errors import UsageError
from shardsmith.storage import local, zipped
from shardsmith.storage.base import UNREADABLE, Backend, FileRef, Writer

__all__ = ["UNREADABLE", "FileRef", "Writer"]


def is_remote(path: str) -> bool:
    return path.startswith("gs://")


def _backend(path: str) -> Backend:
    if is_remote(path):
        from shardsmith.storage import gcs  # Google's client takes 0.4 s to import

        return gcs
    return local


def normalize(path: str | os.PathLike[str]) -> str:
    """An absolute path without a trailing slash, which means the same on every worker."""
    text = os.fspath(path)
    if not text:
        raise UsageError("the path is empty")
    if is_remote(text):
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
    return _backend(path).stat(path)


def is_folder(path: str) -> bool:
    return _backend(path).is_folder(path)


def list_folder(path: str) -> tuple[list[FileRef], list[str]]:
    """The files directly in a folder and the names of its subfolders, sorted. Empty if it is missing."""
    return _backend(path).list_folder(path)


def walk(path: str, exclude: str | None = None) -> Iterator[FileRef]:
    """Every file below a folder, except below `exclude`. Follows links, but not round a loop."""
    return _backend(path).walk(path, exclude)


def same_folder(first: str, second: str) -> bool:
    if is_remote(first) or is_remote(second):
        return first == second
    return os.path.realpath(first) == os.path.realpath(second)


def read(ref: FileRef) -> bytes:
    """Exactly the listed version's bytes, or an error. A damaged member of a zip archive raises Unusable."""
    read_range = _backend(ref.path).read
    return zipped.read(ref, read_range) if ref.zip_entry else read_range(ref)


def read_bytes(path: str) -> bytes:
    return _backend(path).read_bytes(path)


def open_read(path: str) -> BinaryIO:
    """A buffered, seekable stream."""
    return _backend(path).open_read(path)


def create(path: str) -> AbstractContextManager[Writer]:
    """Streams to a new file. An error removes it, but a kill may leave a part of it."""
    return _backend(path).create(path)


def write_bytes(path: str, data: bytes) -> None:
    """Creates or replaces a file in one step."""
    _backend(path).write_bytes(path, data)


def create_if_absent(path: str, data: bytes) -> bool:
    """Creates a file in one step. Of several callers at once, exactly one gets True."""
    return _backend(path).create_if_absent(path, data)


def move(source: str, target: str) -> None:
    """Replaces `target`. Does nothing if `source` is gone, so that it can be repeated."""
    _backend(source).move(source, target)


def delete(path: str, version: int | None = None) -> None:
    """Deletes the file if it is there and, when `version` is given, still has that version."""
    _backend(path).delete(path, version)


def remove_empty_folder(path: str) -> None:
    _backend(path).remove_empty_folder(path)
