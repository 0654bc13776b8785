"""The storage functions for Google Cloud Storage: one client per process, every request retried."""

import functools
import http.client
import io
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, TypeVar

# Otherwise each client fetches the bucket's metadata, which read-only roles may not even see.
os.environ.setdefault("DISABLE_GCS_PYTHON_CLIENT_OTEL_BUCKET_METADATA", "true")

import requests
import tenacity
import urllib3
from google.api_core import exceptions as api_errors
from google.api_core.retry import Retry
from google.auth import exceptions as auth_errors
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage
from google.cloud.storage.exceptions import DataCorruption, InvalidResponse

from shardsmith.errors import NotFoundError, StorageError
from shardsmith.storage.base import FileRef, RangeReader, Writer, changed_since_listing

T = TypeVar("T")

IS_SERVICE = True

_ATTEMPTS = int(os.environ.get("SHARDSMITH_GCS_ATTEMPTS", 9))
_TIMEOUT = float(os.environ.get("SHARDSMITH_GCS_TIMEOUT", 30))  # seconds of silence on a connection
_CONNECTIONS = 64
_CHUNK_BYTES = 8 << 20
_LIST_FIELDS = "items(name,size,generation),prefixes,nextPageToken"
_BROKEN_TRANSFER = (
    ConnectionError,
    TimeoutError,
    DataCorruption,
    auth_errors.TransportError,
    http.client.HTTPException,
    requests.RequestException,
    urllib3.exceptions.HTTPError,
)
_FAULTS = (*_BROKEN_TRANSFER, InvalidResponse, api_errors.GoogleAPIError, auth_errors.GoogleAuthError)
_client_lock = threading.Lock()
# Data loaders fork while other threads read, and a child must not inherit the lock held.
os.register_at_fork(
    before=_client_lock.acquire, after_in_parent=_client_lock.release, after_in_child=_client_lock.release
)


def _client() -> Any:
    with _client_lock:
        return _client_for(os.getpid(), os.environ.get("STORAGE_EMULATOR_HOST"))


@functools.cache
def _client_for(process_id: int, emulator: str | None) -> Any:
    """Keyed by process, because a forked child must not share its parent's connections."""
    client = storage.Client(project=None, credentials=AnonymousCredentials() if emulator else None)
    adapter = requests.adapters.HTTPAdapter(pool_maxsize=_CONNECTIONS)
    for scheme in ("http://", "https://"):
        client._http.mount(scheme, adapter)
    return client


def _split(path: str) -> tuple[str, str]:
    bucket, _, name = path.removeprefix("gs://").partition("/")
    return bucket, name


def _blob(path: str, generation: int | None = None) -> Any:
    bucket, name = _split(path)
    return _client().bucket(bucket).blob(name, generation=generation)


def _status(error: BaseException) -> int:
    if isinstance(error, InvalidResponse):
        return error.response.status_code
    return (error.code or 0) if isinstance(error, api_errors.GoogleAPICallError) else 0


def _is_passing(error: BaseException) -> bool:
    return isinstance(error, _BROKEN_TRANSFER) or _status(error) in (408, 429, 500, 502, 503, 504)


class _PreconditionFailed(StorageError):
    pass


@contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        status = _status(error)
        if status == 404:
            raise NotFoundError(f"Cannot {verb} {path}: no such bucket or object.") from error
        if status == 412:
            raise _PreconditionFailed(f"Cannot {verb} {path}: another run changed it.") from error
        if isinstance(error, auth_errors.DefaultCredentialsError | auth_errors.RefreshError):
            advice = "Run `gcloud auth application-default login`."
        elif status in (401, 403):
            advice = "Check this account's roles on the bucket."
        else:
            advice = "Run again: finished shards are kept."
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise StorageError(f"Cannot {verb} {path}: {cause}. {advice}") from error


def _request(verb: str, path: str, send: Callable[[], T]) -> T:
    """Retries here, not in the client, which gives up on a corrupt or cut body."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_passing),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        wait=tenacity.wait_random_exponential(multiplier=0.25, max=16),
        reraise=True,
    )
    with _explained(verb, path):
        return retrying(send)


_ONCE: dict[str, Any] = {"retry": None, "timeout": _TIMEOUT}


def stat(path: str) -> FileRef | None:
    if not _split(path)[1]:
        return None
    blob = _request("read", path, lambda: _blob(path))
    try:
        _request("read", path, lambda: blob.reload(**_ONCE))
    except NotFoundError:
        return None
    return FileRef(path, blob.size, blob.generation)


def _pages(path: str, delimiter: str | None) -> Iterator[tuple[list[FileRef], list[str]]]:
    bucket, name = _split(path)
    prefix = f"{name}/" if name else ""

    def fetch(token: str | None) -> tuple[list[FileRef], list[str], str | None]:
        listing = _client().list_blobs(
            bucket, prefix=prefix, delimiter=delimiter, page_token=token, fields=_LIST_FIELDS, **_ONCE
        )
        page = next(listing.pages)
        files = [
            FileRef(f"gs://{bucket}/{blob.name}", blob.size, blob.generation)
            for blob in page
            if not blob.name.endswith("/")  # the placeholder that consoles create for a folder
        ]
        return files, [folder[len(prefix) : -1] for folder in page.prefixes], listing.next_page_token

    token = None
    with suppress(NotFoundError):
        while True:
            files, folders, token = _request("list", path, functools.partial(fetch, token))
            yield files, folders
            if not token:
                return


def is_folder(path: str) -> bool:
    return any(files or folders for files, folders in _pages(path, "/"))


def list_folder(path: str) -> tuple[list[FileRef], list[str]]:
    pages = list(_pages(path, "/"))
    folders = {name for _, names in pages for name in names}
    if "" in folders:
        raise StorageError(f"Objects under {path}// have a doubled slash in their names. Rename them.")
    return sorted(file for files, _ in pages for file in files), sorted(folders)


def walk(path: str, exclude: str | None) -> Iterator[FileRef]:
    for files, _ in _pages(path, None):
        yield from (file for file in files if not (exclude and file.path.startswith(exclude + "/")))


def read(ref: FileRef) -> bytes:
    if ref.size == 0:
        return b""
    span = {} if ref.offset is None else {"start": ref.offset, "end": ref.offset + ref.size - 1}

    def download() -> bytes:
        blob = _blob(ref.path, ref.version)
        data = blob.download_as_bytes(single_shot_download=True, **span, **_ONCE)
        if len(data) != ref.size and blob.content_encoding != "gzip":
            if (current := stat(ref.path)) is None or current.version != ref.version:
                raise changed_since_listing(ref)
            raise ConnectionError(f"received {len(data)} of {ref.size} bytes")
        return data

    try:
        return _request("read", ref.path, download)
    except NotFoundError:
        raise changed_since_listing(ref) from None


def read_bytes(path: str) -> bytes:
    return _request("read", path, lambda: _blob(path).download_as_bytes(**_ONCE))


def open_read(path: str) -> BinaryIO:
    file = stat(path)
    if file is None:
        raise NotFoundError(f"Cannot read {path}: no such bucket or object.")
    return io.BufferedReader(RangeReader(file, read), _CHUNK_BYTES)


class _Upload:
    """One request for a small object, and a resumable upload once it outgrows a chunk."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._start = bytearray()
        self._stream: Any = None

    def write(self, data: bytes) -> None:
        if self._stream is None:
            self._start += data
            if len(self._start) <= _CHUNK_BYTES:
                return
            data, self._start = bytes(self._start), bytearray()
        with _explained("write", self._path):
            if self._stream is None:
                retry = Retry(_is_passing, initial=0.25, maximum=16, timeout=_ATTEMPTS * _TIMEOUT)
                self._stream = _blob(self._path).open(
                    "wb", chunk_size=_CHUNK_BYTES, ignore_flush=True, retry=retry, timeout=_TIMEOUT
                )
            self._stream.write(data)

    def finish(self) -> None:
        if self._stream is None:
            write_bytes(self._path, bytes(self._start))
        else:
            with _explained("write", self._path):
                self._stream.close()

    def abandon(self) -> None:
        if self._stream is not None:
            with suppress(*_FAULTS):
                self._stream.terminate()


@contextmanager
def create(path: str, will_sync: bool) -> Iterator[Writer]:
    upload = _Upload(path)
    try:
        yield upload
        upload.finish()
    except BaseException:
        upload.abandon()
        raise


def sync(paths: Sequence[str]) -> None:
    """An object is durable by the time that its upload succeeds."""


def _upload(path: str, data: bytes, **conditions: int) -> None:
    kind = "application/octet-stream"
    _request("write", path, lambda: _blob(path).upload_from_string(data, kind, **conditions, **_ONCE))


def write_bytes(path: str, data: bytes) -> None:
    _upload(path, data)


def create_if_absent(path: str, data: bytes, synced: bool) -> bool:
    try:
        _upload(path, data, if_generation_match=0)
    except _PreconditionFailed:
        # A retry fails the condition too when the first try arrived and only its reply was lost.
        with suppress(NotFoundError):
            return read_bytes(path) == data
        return False
    return True


def move(source: str, target: str) -> None:
    def rewrite(token: str | None) -> str | None:
        return _blob(target).rewrite(_blob(source), token=token, **_ONCE)[0]

    with suppress(NotFoundError):
        token = None
        while token := _request("write", target, functools.partial(rewrite, token)):
            pass
        delete(source, None)


def delete(path: str, version: int | None) -> None:
    with suppress(NotFoundError, _PreconditionFailed):
        _request("delete", path, lambda: _blob(path).delete(if_generation_match=version, **_ONCE))


def remove_empty_folder(path: str) -> None:
    """A folder on GCS is gone with its last object."""
