"""Implements the storage functions for Google Cloud Storage."""

import functools
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from shardsmith.errors import AccessDeniedError, NotFoundError, StorageError
from shardsmith.storage import gcs_downloads
from shardsmith.storage.base import PROBES, FileRef, PreconditionFailed, Writer
from shardsmith.storage.gcs_client import blob_at, bucket_of, name_of, once, request
from shardsmith.storage.gcs_failures import RETENTION_ADVICE, status_of
from shardsmith.storage.gcs_uploads import Upload

IS_SERVICE = True

# Always the same names, so that a check clears away what a killed one left, and a bucket never keeps more than one.

stat = gcs_downloads.stat
read = gcs_downloads.read
read_bytes = gcs_downloads.read_bytes
open_read = gcs_downloads.open_read
open_listed = gcs_downloads.open_listed


def _pages(path: str, delimiter: str | None, fields: str = "size,generation") -> Iterator[tuple[list[Any], list[str]]]:
    """Yields the objects and the subfolders' names of each page of a listing."""
    prefix = f"{name}/" if (name := name_of(path)) else ""
    wanted = f"items(name,{fields}),prefixes,nextPageToken"

    def fetch(token: str | None) -> tuple[list[Any], list[str], str | None]:
        listing = bucket_of(path).list_blobs(
            prefix=prefix, delimiter=delimiter, page_token=token, fields=wanted, **once()
        )
        page = next(listing.pages)
        blobs = [blob for blob in page if not blob.name.endswith("/")]  # consoles create those to stand for folders
        return blobs, [folder[len(prefix) : -1] for folder in page.prefixes], listing.next_page_token

    token = None
    with suppress(NotFoundError):
        while True:
            blobs, folders, token = request("list", path, functools.partial(fetch, token))
            yield blobs, folders
            if not token:
                return


def _path_of(blob: Any) -> str:
    return f"gs://{blob.bucket.name}/{blob.name}"


def _listed(blob: Any) -> FileRef:
    return FileRef(_path_of(blob), blob.size, blob.generation)


def is_folder(path: str) -> bool:
    return any(blobs or folders for blobs, folders in _pages(path, "/"))


def list_folder(path: str) -> tuple[list[FileRef], list[str]]:
    files: list[FileRef] = []
    folders: set[str] = set()
    for blobs, names in _pages(path, "/"):
        files += map(_listed, blobs)
        folders.update(names)
    if "" in folders:
        raise StorageError(f"Objects under {path}// have a doubled slash in their names. Rename them.")
    return sorted(files), sorted(folders)


def walk(path: str, exclude: str | None) -> Iterator[FileRef]:
    for blobs, _ in _pages(path, None):
        yield from (file for file in map(_listed, blobs) if not (exclude and file.path.startswith(exclude + "/")))


def written_after(mark: FileRef, files: Sequence[FileRef]) -> list[FileRef]:
    """Asks for the times, because the generations of different objects have no order."""
    created = {
        _listed(blob): blob.time_created
        for folder in {posixpath.dirname(file.path) for file in (mark, *files)}
        for blobs, _ in _pages(folder, "/", "size,generation,timeCreated")
        for blob in blobs
    }
    return [file for file in files if not (mark in created and file in created and created[file] <= created[mark])]


@contextmanager
def create(path: str, will_sync: bool, if_generation_match: int | None = None) -> Iterator[Writer]:
    upload = Upload(path, if_generation_match)
    try:
        yield upload
        upload.finish()
    except BaseException:
        upload.abandon()
        raise


def write_bytes(path: str, data: bytes) -> None:
    with create(path, will_sync=False) as file:
        file.write(data)


def create_if_absent(path: str, data: bytes, synced: bool) -> bool:
    try:
        with create(path, synced, if_generation_match=0) as file:
            file.write(data)
    except PreconditionFailed:
        # A retry fails the condition too when the first try arrived and only its reply was lost.
        with suppress(NotFoundError):
            return read_bytes(path) == data
        return False
    return True


def move(source: str, target: str) -> None:
    """Renames in one step, which leaves no deleted copy to be billed."""
    try:
        request("write", target, lambda: bucket_of(source).move_blob(blob_at(source), name_of(target), **once()))
    except StorageError as error:
        # An emulator may not know the request. If it is the source that is gone, the copy does nothing either.
        if status_of(error.__cause__) not in (404, 405, 501):
            raise
        with suppress(NotFoundError):
            copy(source, target)
            delete(source, None)


def copy(source: str, target: str) -> None:
    def rewrite(token: str | None) -> str | None:
        return blob_at(target).rewrite(blob_at(source), token=token, **once())[0]

    token = None
    while token := request("write", target, functools.partial(rewrite, token)):
        pass


def delete(path: str, version: int | None) -> None:
    with suppress(NotFoundError, PreconditionFailed):
        request("delete", path, lambda: blob_at(path).delete(if_generation_match=version, **once()))


def check_output(folder: str) -> None:
    """Tries each kind of request, and first those that write nothing."""
    with suppress(AccessDeniedError):  # the roles for objects do not show a bucket's settings
        _check_bucket(folder)
    probe, moved = (f"{folder}/{name}" for name in PROBES)
    is_folder(folder)
    stat(probe)
    delete(probe, None)  # is refused for want of a role even if there is no such object
    write_bytes(probe, b"")
    try:
        with suppress(NotFoundError):  # another run's check has taken it
            blob = gcs_downloads.describe(probe)
            if blob.retention_expiration_time or blob.event_based_hold:
                raise StorageError(f"The bucket retains new objects, and now the empty {probe}. {RETENTION_ADVICE}")
        move(probe, moved)
    except BaseException:
        with suppress(StorageError):
            delete(probe, None)
        raise
    delete(moved, None)


def _check_bucket(folder: str) -> None:
    def fetch() -> Any:
        bucket = bucket_of(folder)
        bucket.reload(**once())
        return bucket

    bucket = request("write", folder, fetch)
    if bucket.retention_period or bucket.default_event_based_hold:
        setting = "a retention policy" if bucket.retention_period else "a default hold"
        raise StorageError(f"Cannot write {folder}: the bucket has {setting}. {RETENTION_ADVICE}")
