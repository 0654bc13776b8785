"""Reads from Google Cloud Storage. Every download names its generation, so no cache can answer with another."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from shardsmith.errors import NotFoundError, StorageError
from shardsmith.storage.base import FileRef, RangeReader, changed_since_listing
from shardsmith.storage.gcs_client import blob_at, name_of, once, request

_BUFFER_BYTES = 8 << 20


class StoredCompressed(StorageError):
    """The object has `Content-Encoding: gzip`, so its size and its ranges are not those of its content."""


def describe(path: str) -> Any:
    """Gives the object's current metadata, which is never cached, or raises NotFoundError."""

    def fetch() -> Any:
        blob = blob_at(path)
        blob.reload(**once())
        return blob

    if not name_of(path):
        raise NotFoundError(f"Cannot read {path}: it is a bucket, not an object.")
    return request("read", path, fetch)


def stat(path: str) -> FileRef | None:
    with suppress(NotFoundError):
        return _reference(path, describe(path))
    return None


def _reference(path: str, blob: Any) -> FileRef:
    return FileRef(path, blob.size, blob.generation)


def read(ref: FileRef) -> bytes:
    try:
        return _content(ref)
    except NotFoundError:
        raise changed_since_listing(ref) from None


def read_bytes(path: str) -> bytes:
    ref = _reference(path, describe(path))
    while True:
        try:
            return _content(ref)
        except NotFoundError:
            gone, ref = ref, _reference(path, describe(path))  # it was replaced between the two requests
            if ref == gone:
                raise


def open_read(path: str) -> BinaryIO:
    blob = describe(path)
    ref = _reference(path, blob)
    if blob.content_encoding == "gzip":
        return _open_inflated(ref, _BUFFER_BYTES)
    return io.BufferedReader(RangeReader(ref, read), _BUFFER_BYTES)


def open_listed(ref: FileRef, buffer_bytes: int) -> BinaryIO:
    stream = io.BufferedReader(RangeReader(ref, read), buffer_bytes)
    try:
        stream.peek(1)
    except StoredCompressed:
        return _open_inflated(ref, buffer_bytes)
    return stream


def _content(ref: FileRef) -> bytes:
    data, is_compressed = _download(ref)
    if not is_compressed:
        return data
    if ref.offset is not None:
        raise StoredCompressed(
            f"Cannot read {ref.path} in parts, because it is stored with Content-Encoding: gzip. "
            "Upload it again without gcloud's -z or -Z."
        )
    with _inflating(ref.path):
        return gzip.decompress(data)


def _download(ref: FileRef) -> tuple[bytes, bool]:
    """Gives the bytes as they are stored, and says whether they are to be inflated."""
    if ref.size == 0:
        return b"", False
    span = {} if ref.offset is None else {"start": ref.offset, "end": ref.offset + ref.size - 1}

    def fetch() -> tuple[bytes, bool]:
        blob = blob_at(ref.path, ref.version)
        data = blob.download_as_bytes(raw_download=True, single_shot_download=True, **span, **once())
        if len(data) != ref.size:
            if (current := stat(ref.path)) is None or current.version != ref.version:
                raise NotFoundError(f"Cannot read {ref.path}: it was replaced.")  # an emulator ignores the generation
            raise ConnectionError(f"received {len(data)} of {ref.size} bytes")
        return data, blob.content_encoding == "gzip"

    return request("read", ref.path, fetch)


def _open_inflated(ref: FileRef, buffer_bytes: int) -> Any:
    def read_stored(part: FileRef) -> bytes:
        try:
            return _download(part)[0]
        except NotFoundError:
            raise changed_since_listing(ref) from None

    stored = io.BufferedReader(RangeReader(ref, read_stored), buffer_bytes)
    return io.BufferedReader(_Inflated(ref.path, stored))


class _Inflated(gzip.GzipFile):
    """Inflates an object, and names it if that fails. Its BufferedReader reads through these two methods only."""

    def __init__(self, path: str, stored: BinaryIO) -> None:
        super().__init__(path, "rb", fileobj=stored)

    def read(self, size: int | None = -1) -> bytes:
        with _inflating(self.name):
            return super().read(size)

    def readinto(self, buffer: Any) -> int:
        with _inflating(self.name):
            return super().readinto(buffer)


@contextmanager
def _inflating(path: str) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise StorageError(
            f"Cannot read {path}: it is marked Content-Encoding: gzip, but is no whole gzip stream. Upload it again."
        ) from None
