"""Puts files on local disks and in buckets behind one set of functions. Paths are literal, never patterns."""

import functools
import importlib
import io
import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, BinaryIO

from shardsmith.common.text import without_secrets
from shardsmith.common.threads import IO_THREADS
from shardsmith.errors import StorageError, UsageError
from shardsmith.storage import local, zipped
from shardsmith.storage.base import BILLING_VARIABLE, UNREADABLE, FileRef, RangeReader, Store, Writer, billing_project
from shardsmith.storage.local import clear_drafts, is_draft

__all__ = [
    "BILLING_VARIABLE",
    "UNREADABLE",
    "FileRef",
    "Store",
    "Writer",
    "billing_project",
    "clear_drafts",
    "is_draft",
]

EXTRAS = {"s3": "s3", "az": "azure"}  # by scheme: the extra that brings its client, and the module that calls it

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+]+)://")


def scheme_of(path: str) -> str:
    """Gives "" for a local path."""
    return found[1] if not path.startswith("/") and (found := _URL.match(path)) else ""


def is_in_bucket(path: str) -> bool:
    return scheme_of(path) in ("gs", *EXTRAS)


def _is_gcs(path: str) -> bool:
    return path.startswith("gs://")


def _gcs() -> Any:
    from shardsmith.storage import gcs  # Google's client takes 0.4 s to import

    return gcs


@functools.cache
def _object_store(scheme: str) -> Any:
    from shardsmith.storage.objects import ObjectStore

    try:
        return ObjectStore(importlib.import_module(f"{__name__}.{EXTRAS.get(scheme, 'read_only')}"))
    except ModuleNotFoundError as error:
        fix = f"Install Shardsmith with its extra `{EXTRAS[scheme]}`, or run" if scheme in EXTRAS else "Run"
        package = {"s3": "s3fs", "az": "adlfs"}.get(scheme, "fsspec")
        raise StorageError(f"{scheme}:// needs the package {package}. {fix} `pip install {package}`.") from error


def store_of(path: str) -> Store:
    if not (scheme := scheme_of(path)):
        return local
    return _gcs() if scheme == "gs" else _object_store(scheme)


def threads_for(path: str, most: int = IO_THREADS) -> int:
    """Says how many requests to keep in flight. On a local disk, threads only cost."""
    return most if store_of(path).IS_SERVICE else 1


def needs_our_client(path: str) -> bool:
    """Says whether TensorFlow would fail at the path: it knows only GCS, and there no emulator and no payer."""
    if _is_gcs(path):
        return bool(os.environ.get("STORAGE_EMULATOR_HOST") or billing_project())
    return bool(scheme_of(path))


def root(path: str) -> str:
    """Gives the bucket or the disk that a path starts from, or "" if the path is relative."""
    return "/".join(path.split("/")[:3]) if scheme_of(path) else "/" if path.startswith("/") else ""


def parent(path: str) -> str:
    """Gives the folder above. The top of a disk or a bucket is its own parent."""
    return path if path == root(path) else posixpath.dirname(path)


def tidy(path: str) -> str:
    """Drops needless steps and slashes. A relative path stays relative."""
    if scheme := scheme_of(path):
        return f"{scheme}:/" + posixpath.normpath("/" + path.partition("://")[2].lstrip("/"))
    return posixpath.normpath(path)


def can_exist(path: str) -> bool:
    """Says whether the store allows a file of this name. Asking it for one that it does not is an error."""
    name = path.encode("utf-8", "surrogateescape")
    if _is_gcs(path):
        return len(name) < 1100 and path != root(path)
    if scheme_of(path):
        return 1 < len(name) - len(root(path)) <= 1025
    return len(name) <= 255 or (len(name) <= 4000 and max(map(len, name.split(b"/"))) <= 255)


def normalize(path: str | os.PathLike[str]) -> str:
    """Gives an absolute path without a trailing slash, which means the same on every worker."""
    text = os.fspath(path)
    if not text:
        raise UsageError("the path is empty")
    if scheme_of(text) in ("", "file"):
        return os.path.abspath(os.path.expanduser(text.removeprefix("file://")))
    if not is_in_bucket(text):
        _check_scheme(text)
    elif not root(text).partition("://")[2]:
        raise UsageError(f"{text} names no bucket")
    if "@" in root(text) or (without_secrets(text) != text and scheme_of(text) not in ("gs", "s3")):
        raise UsageError(
            f"{text} has a user or a query, which the dataset would record. Give credentials in the service's settings."
        )
    return text.rstrip("/")


def _check_scheme(url: str) -> None:
    store_of(url)  # says what to install
    import fsspec

    if scheme_of(url) not in fsspec.available_protocols() or "::" in url.replace(root(url), ""):
        raise UsageError(f"{url} is neither a local path, gs://, s3://, az:// nor a plain URL that fsspec knows")


def join(folder: str, *names: str) -> str:
    return "/".join([folder.rstrip("/"), *filter(None, names)]) or "/"


def stat(path: str) -> FileRef | None:
    """Gives the file's current version, or None if there is no such file."""
    return store_of(path).stat(path)


def is_current(file: FileRef) -> bool:
    """Says whether a whole file still has the size and the version that it was listed with."""
    now = stat(file.path)
    return now is not None and (now.size, now.version) == (file.size, file.version)


def is_folder(path: str) -> bool:
    return store_of(path).is_folder(path)


def list_folder(path: str) -> tuple[list[FileRef], list[str]]:
    """Gives the files directly in a folder and the names of its subfolders, sorted. A missing folder has none."""
    return store_of(path).list_folder(path)


def walk(path: str, exclude: str | None = None) -> Iterator[FileRef]:
    """Yields every file below a folder, except below `exclude`. It follows links, but not round a loop."""
    return store_of(path).walk(path, exclude)


def written_after(mark: FileRef, files: Sequence[FileRef]) -> list[FileRef]:
    """Gives those of the listed files that were written later than `mark`, or that may have been."""
    if _is_gcs(mark.path):  # there, the versions of different objects have no order
        return _gcs().written_after(mark, files)
    if scheme := scheme_of(mark.path):  # there, times are in whole seconds, and a commit takes less
        return _object_store(scheme).written_after(mark, files)
    return [file for file in files if file.version > mark.version]


def same_folder(first: str, second: str) -> bool:
    if scheme_of(first) or scheme_of(second):
        return first == second
    return os.path.realpath(first) == os.path.realpath(second)


def read(ref: FileRef) -> bytes:
    """Gives exactly the listed version's bytes, or raises. A damaged member of a zip archive raises Unusable."""
    if ref.block:
        return ref.block.read(ref)
    read_range = store_of(ref.path).read
    return zipped.read(ref, read_range) if ref.zip_entry else read_range(ref)


def read_bytes(path: str) -> bytes:
    """Gives the bytes of the file's current version."""
    return store_of(path).read_bytes(path)


def open_read(path: str) -> BinaryIO:
    """Gives a buffered, seekable stream."""
    return store_of(path).open_read(path)


def open_listed(ref: FileRef, buffer_bytes: int = 1 << 20) -> BinaryIO:
    """Gives a buffered stream over the listed version of a file, or of a range in one, to be read from its start.

    Unlike a read by ranges, it also serves an object that GCS stores compressed.
    """
    if _is_gcs(ref.path):
        return _gcs().open_listed(ref, buffer_bytes)
    return io.BufferedReader(RangeReader(ref, store_of(ref.path).read), buffer_bytes)


def create(path: str, will_sync: bool = False) -> AbstractContextManager[Writer]:
    """Streams to a new file. An error removes it, but a kill may leave a part of it.

    With `will_sync` the bytes start for the disk as they come, so that a later `sync` has little to wait for.
    """
    return store_of(path).create(path, will_sync)


def sync(paths: Iterable[str]) -> None:
    """Returns once these files, and the folders that name them, would survive a power cut. Any may be missing."""
    if (paths := list(paths)) and store_of(paths[0]) is local:  # an object is durable once it is uploaded
        local.sync(paths)


def write_bytes(path: str, data: bytes) -> None:
    """Creates or replaces a file in one step."""
    store_of(path).write_bytes(path, data)


def create_if_absent(path: str, data: bytes, synced: bool = False) -> bool:
    """Creates a file in one step. Of several callers at once, exactly one gets True.

    With `synced`, not even a power cut leaves the name without the bytes.
    """
    return store_of(path).create_if_absent(path, data, synced)


def move(source: str, target: str) -> None:
    """Replaces `target`, on the same disk or bucket. Does nothing if `source` is gone, so that it can be repeated."""
    store_of(source).move(source, target)


def copy(source: str, target: str) -> None:
    """Copies a file within one disk or bucket, or raises NotFoundError. A kill may leave a part of `target`."""
    store_of(source).copy(source, target)


def link(source: str, target: str) -> None:
    """Does as `copy` to a new name, but shares the bytes where a disk can. Neither file may be written to later."""
    (local.link if store_of(source) is local else copy)(source, target)


def delete(path: str, version: int | None = None) -> None:
    """Deletes the file if it is there and, when `version` is given, still has that version."""
    store_of(path).delete(path, version)


def remove_empty_folder(path: str) -> None:
    if store_of(path) is local:  # elsewhere a folder is gone with its last object
        local.remove_empty_folder(path)


def check_output(folder: str) -> None:
    """Checks that a commit could create, read, list, move and delete files in the folder, which need not exist.

    Raises AccessDeniedError if this account may not, though another might, and any other StorageError if it would
    fail for every account. It leaves nothing behind, but for one empty object in a bucket that retains new objects
    and does not show this account its settings.
    """
    store_of(folder).check_output(folder)
