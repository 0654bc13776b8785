"""Implements the Store for whatever fsspec reaches. A `Service` makes the single requests; all rules are here."""

import io
import itertools
import mimetypes
import os
import threading
import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeVar

import tenacity

from shardsmith.common.text import format_bytes
from shardsmith.errors import AccessDeniedError, NotFoundError, ShardsmithError, StorageError, UsageError
from shardsmith.storage.base import PROBES, FileRef, PreconditionFailed, RangeReader, Writer, changed_since_listing

T = TypeVar("T")

PART_BYTES = 16 << 20  # the same for every part but the last, as R2 demands
MOST_PARTS = 10_000
_BUFFER_BYTES = 8 << 20
_TAG_BITS = 31
_PASSING = (408, 409, 429, 500, 502, 503, 504)
# Always the same names, so that a check clears away what a killed one left.
_PROBE_TRIES = 8  # other runs' checks may delete the probe between two of them


class Head(NamedTuple):
    """Describes the current version of an object."""

    size: int
    etag: str
    modified: float  # seconds since 1970

    @property
    def version(self) -> int:
        """Puts the second before a hash of the ETag, which alone has no order and on S3 repeats with the content."""
        return int(self.modified) << _TAG_BITS | _tag(self.etag)


def _tag(etag: str) -> int:
    return zlib.crc32(etag.strip('"').encode()) >> (32 - _TAG_BITS)


class Page(NamedTuple):
    files: dict[str, Head]  # by name below the folder
    folders: list[str]
    token: str | None = None  # for the next page


class Failure(NamedTuple):
    """Says what went wrong, in words that hold no key and no endpoint."""

    status: int  # HTTP's, or the nearest to it
    cause: str


class Service(Protocol):
    """Makes one try at each request, and raises its library's own errors."""

    ACCESS_ADVICE: str

    def failure(self, error: Exception) -> Failure | None:
        """Gives None for an error that no request explains."""

    def head(self, path: str) -> Head | None:
        """Gives None for a folder."""

    def page(self, folder: str, recursive: bool, token: str | None) -> Page: ...

    def get(self, path: str, span: range | None) -> tuple[bytes, str | None]:
        """Gives the bytes, and their ETag if the reply has one."""

    def put(self, path: str, data: bytes, if_absent: bool) -> None: ...
    def begin_upload(self, path: str) -> str: ...
    def put_part(self, path: str, upload: str, number: int, data: bytes) -> str: ...
    def finish_upload(self, path: str, upload: str, parts: Sequence[str]) -> None: ...
    def abort_upload(self, path: str, upload: str) -> None: ...
    def copy(self, source: str, target: str) -> None: ...
    def move(self, source: str, target: str) -> None: ...
    def delete(self, path: str, etag: str | None) -> None: ...


class ObjectStore:
    IS_SERVICE = True

    def __init__(self, service: Service) -> None:
        self.service = service

    def request(self, verb: str, path: str, send: Callable[..., T], *arguments: Any) -> T:
        """Calls `send(path, *arguments)`, and retries it. The clients' own retries give up on a body that is cut."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(self._is_passing),
            stop=tenacity.stop_after_attempt(_setting("SHARDSMITH_STORE_ATTEMPTS", 9)),
            wait=tenacity.wait_random_exponential(multiplier=0.25, max=16),
            reraise=True,
        )
        try:
            return retrying(send, path, *arguments)
        except Exception as error:
            if not (failure := self._failure(error)):
                raise
            kind, explanation = self._explain(failure)
        raise kind(f"Cannot {verb} {path}: {explanation}")  # unchained, as the client's error may show a signed URL

    def _failure(self, error: BaseException) -> Failure | None:
        is_theirs = isinstance(error, Exception) and not isinstance(error, ShardsmithError)
        return self.service.failure(error) if is_theirs else None  # type: ignore[arg-type]

    def _is_passing(self, error: BaseException) -> bool:
        return (failure := self._failure(error)) is not None and failure.status in _PASSING

    def _explain(self, failure: Failure) -> tuple[type[StorageError], str]:
        cause = " ".join(failure.cause.split()).rstrip(".")
        if failure.status == 404:
            return NotFoundError, "no such bucket or object."
        if failure.status in (412, 416):
            return PreconditionFailed, "another run changed it."
        if failure.status in (401, 403):
            return AccessDeniedError, f"{cause}. {self.service.ACCESS_ADVICE}"
        return StorageError, f"{cause}.{' Run again: finished shards are kept.' if failure.status in _PASSING else ''}"

    def _head(self, path: str) -> Head | None:
        with suppress(NotFoundError):
            return self.request("read", path, self.service.head)
        return None

    def stat(self, path: str) -> FileRef | None:
        head = self._head(path)
        return FileRef(path, head.size, head.version) if head else None

    def _pages(self, path: str, recursive: bool) -> Iterator[tuple[list[FileRef], list[str]]]:
        """Leaves out the objects whose names end in a slash, which consoles create to stand for folders."""
        token = None
        with suppress(NotFoundError):
            while True:
                heads, folders, token = self.request("list", path, self.service.page, recursive, token)
                files = (FileRef(f"{path}/{name}", head.size, head.version) for name, head in heads.items())
                yield [file for file in files if file.name], folders
                if not token:
                    return

    def is_folder(self, path: str) -> bool:
        return any(files or folders for files, folders in self._pages(path, recursive=False))

    def list_folder(self, path: str) -> tuple[list[FileRef], list[str]]:
        pages = list(self._pages(path, recursive=False))
        folders = {name for _, names in pages for name in names}
        if "" in folders:
            raise StorageError(f"Objects under {path}// have a doubled slash in their names. Rename them.")
        return sorted(file for files, _ in pages for file in files), sorted(folders)

    def walk(self, path: str, exclude: str | None) -> Iterator[FileRef]:
        for files, _ in self._pages(path, recursive=True):
            yield from (file for file in files if not (exclude and file.path.startswith(exclude + "/")))

    def written_after(self, mark: FileRef, files: Sequence[FileRef]) -> list[FileRef]:
        return [file for file in files if file.version >> _TAG_BITS > mark.version >> _TAG_BITS]

    def read(self, ref: FileRef) -> bytes:
        if ref.size == 0:
            return b""
        span = None if ref.offset is None else range(ref.offset, ref.offset + ref.size)
        with suppress(NotFoundError, PreconditionFailed):
            data, etag = self.request("read", ref.path, self.service.get, span)
            if len(data) == ref.size and (etag is None or _tag(etag) == ref.version % (1 << _TAG_BITS)):
                return data
        raise changed_since_listing(ref)

    def read_bytes(self, path: str) -> bytes:
        return self.request("read", path, self.service.get, None)[0]

    def open_read(self, path: str) -> BinaryIO:
        if not (file := self.stat(path)):
            raise NotFoundError(f"Cannot read {path}: no such bucket or object.")
        return io.BufferedReader(RangeReader(file, self.read), _BUFFER_BYTES)

    @contextmanager
    def create(self, path: str, will_sync: bool) -> Iterator[Writer]:
        upload = _MultipartUpload(self, path)
        try:
            yield upload
            upload.finish()
        except BaseException:
            upload.abort()
            raise

    def write_bytes(self, path: str, data: bytes) -> None:
        self.request("write", path, self.service.put, data, False)

    def create_if_absent(self, path: str, data: bytes, synced: bool) -> bool:
        if self._claim(path, data):
            return True
        # A retry fails the condition too when the first try arrived and only its reply was lost.
        with suppress(NotFoundError):
            return self.read_bytes(path) == data
        return False

    def _claim(self, path: str, data: bytes) -> bool:
        with suppress(PreconditionFailed):
            self.request("write", path, self.service.put, data, True)
            return True
        return False

    def copy(self, source: str, target: str) -> None:
        self.request("copy", source, self.service.copy, target)

    def move(self, source: str, target: str) -> None:
        with suppress(NotFoundError):
            self.request("move", source, self.service.move, target)

    def delete(self, path: str, version: int | None) -> None:
        head = None if version is None else self._head(path)
        if version is None or (head and head.version == version):
            with suppress(NotFoundError, PreconditionFailed):
                self.request("delete", path, self.service.delete, head.etag if head else None)

    def check_output(self, folder: str) -> None:
        probe, moved = (f"{folder}/{name}" for name in PROBES)
        self.is_folder(folder)
        try:
            if all(self._claim(probe, b"") for _ in range(_PROBE_TRIES)):
                raise StorageError(
                    f"Cannot write {folder}: its server ignores create-if-absent (If-None-Match), so two runs could "
                    "mix their shards. Upgrade the server, or convert elsewhere and copy the dataset here."
                )
            self.move(probe, moved)
        except BaseException:
            with suppress(StorageError):
                self.delete(probe, None)
            raise
        if file := self.stat(moved):  # or another run's check has taken it
            self.delete(moved, file.version)


class _MultipartUpload:
    """Sends a small object in one request, and a larger one in parts, of which nothing shows until the last."""

    def __init__(self, store: ObjectStore, path: str) -> None:
        self._store, self._service, self._path = store, store.service, path
        self._id = ""
        self._parts: list[str] = []
        self._pending = bytearray()

    def write(self, data: bytes) -> None:
        for start in range(0, len(data), PART_BYTES):
            self._pending += data[start : start + PART_BYTES]
            if len(self._pending) > PART_BYTES:  # so something is always left for the last part
                self._send_part()

    def _send_part(self) -> None:
        if len(self._parts) == MOST_PARTS:
            most = format_bytes(MOST_PARTS * PART_BYTES)
            raise StorageError(f"Cannot write {self._path}: it is over {most}. Ask for more shards.")
        self._id = self._id or self._request(self._service.begin_upload)
        part = bytes(memoryview(self._pending)[:PART_BYTES])
        del self._pending[:PART_BYTES]
        self._parts.append(self._request(self._service.put_part, self._id, len(self._parts) + 1, part))

    def finish(self) -> None:
        if not self._id:
            self._store.write_bytes(self._path, bytes(self._pending))
            return
        size = len(self._parts) * PART_BYTES + len(self._pending)
        self._send_part()
        try:
            self._request(self._service.finish_upload, self._id, self._parts)
        except NotFoundError:  # the upload is also gone if a try finished it, and only the reply was lost
            if not ((file := self._store.stat(self._path)) and file.size == size):
                raise

    def abort(self) -> None:
        if self._id:
            with suppress(StorageError):
                self._request(self._service.abort_upload, self._id)

    def _request(self, send: Callable[..., T], *arguments: Any) -> T:
        return self._store.request("write", self._path, send, *arguments)


def bucket_and_name(path: str) -> tuple[str, str]:
    bucket, _, name = path.partition("://")[2].partition("/")
    return bucket, name


def content_type(path: str) -> str:
    """Lets a browser show the report. A move keeps the type."""
    return mimetypes.types_map.get(os.path.splitext(path)[1], "application/octet-stream")


def timeout() -> int:
    """Gives the seconds of silence on a connection after which a try is given up."""
    return _setting("SHARDSMITH_STORE_TIMEOUT", 30)


def _setting(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not text.isdecimal() or not int(text):
        raise UsageError(f"{variable} is {text!r}. Set it to a positive whole number, such as {default}.")
    return int(text)


_clients: dict[tuple[Any, ...], Any] = {}
_clients_lock = threading.Lock()


def client(connect: Callable[..., T], *settings: Any) -> T:
    """Gives this process's result of `connect(*settings)`. A forked child cannot use its parent's event loop."""
    with _clients_lock:
        if (key := (os.getpid(), connect, settings)) not in _clients:
            _clients[key] = connect(*settings)
        return _clients[key]


def _disown_clients() -> None:
    """Keeps a child from closing its parent's clients at exit, which waits for a thread that the child lacks."""
    _clients_lock.release()
    for reference in itertools.chain.from_iterable(map(weakref.getweakrefs, _clients.values())):
        if isinstance(reference, weakref.ref) and isinstance(reference.__callback__, weakref.finalize):
            reference.__callback__.detach()


os.register_at_fork(before=_clients_lock.acquire, after_in_parent=_clients_lock.release, after_in_child=_disown_clients)
