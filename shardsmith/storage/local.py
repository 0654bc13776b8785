"""Implements the storage functions for local disks."""

import errno
import os
import re
import shutil
import sys
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from operator import itemgetter
from stat import S_ISDIR, S_ISREG
from typing import BinaryIO

from shardsmith.common import attempts
from shardsmith.common.threads import run_all
from shardsmith.errors import AccessDeniedError, NotFoundError, StorageError
from shardsmith.storage.base import UNREADABLE, FileRef, Writer, changed_since_listing

IS_SERVICE = False

# What network file systems report for faults that pass.
_PASSING = {errno.EIO, errno.ESTALE, errno.EAGAIN, errno.ETIMEDOUT}
_CANNOT_FLUSH = {errno.EINVAL, errno.ENOTSUP, errno.ENOTTY, errno.EROFS}  # a folder, or the drive, on some mounts
_RETRY_PAUSES = (0.1, 0.5, 2.0)
_WRITE_BYTES = 1 << 20  # Linux caches longer writes in huge pages, which a virtual machine is slow to get
_SEND_BYTES = 8 << 20
_SYNC_THREADS = 16  # a file system serves requests that wait together with one flush
_ABSENT = (FileNotFoundError, NotADirectoryError)
_FULL = "Free some space and run again: finished shards are kept."
_ADVICE = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EACCES: "Check its permissions.",
    errno.EPERM: "Check its permissions.",
    errno.EROFS: "Choose a folder that can be written to.",
    errno.ENOTDIR: "A part of that path is a file, not a folder.",
    errno.EEXIST: "A part of that path is a file, not a folder.",
}


def _failure(verb: str, path: str, error: OSError) -> StorageError:
    kind = NotFoundError if isinstance(error, _ABSENT) and verb == "read" else StorageError
    advice = _ADVICE.get(error.errno or 0, "")
    return kind(f"Cannot {verb} {path}: {error.strerror or error}. {advice}".rstrip())


@contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _failure(verb, path, error) from error


def stat(path: str) -> FileRef | None:
    with _explained("read", path), suppress(*_ABSENT):
        status = os.stat(path)
        if S_ISREG(status.st_mode):
            return FileRef(path, status.st_size, status.st_mtime_ns, ctime=status.st_ctime_ns)
    return None


def is_folder(path: str) -> bool:
    return os.path.isdir(path)


def list_folder(path: str) -> tuple[list[FileRef], list[str]]:
    files, folders, prefix = [], [], os.path.join(path, "")
    with _explained("list", path), suppress(*_ABSENT), _entries(path) as entries:
        for entry in entries:
            own = prefix + entry.name
            try:
                status = entry.stat()
            except OSError as error:
                if not isinstance(error, _ABSENT) and error.errno != errno.ELOOP:
                    raise
                if entry.is_symlink():
                    files.append(FileRef(own, UNREADABLE, 0))
                continue
            if S_ISREG(status.st_mode):
                files.append(FileRef(own, status.st_size, status.st_mtime_ns, ctime=status.st_ctime_ns))
            elif not S_ISDIR(status.st_mode):
                files.append(FileRef(own, UNREADABLE, 0))
            elif not (entry.is_symlink() and _leads_back(own)):
                folders.append(entry.name)
    return sorted(files, key=itemgetter(0)), sorted(folders)


@contextmanager
def _entries(folder: str) -> Iterator[Iterable[os.DirEntry[str]]]:
    """Lists by a descriptor, so that the system need not follow the folder's path again for each file."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as entries:
            yield entries
    finally:
        os.close(descriptor)


def _leads_back(link: str) -> bool:
    """Says whether the link's target holds any folder on the way to the link, which makes a loop."""
    target = os.path.join(os.path.realpath(link), "")
    folder = link
    while folder != (folder := os.path.dirname(folder)):
        if os.path.join(os.path.realpath(folder), "").startswith(target):
            return True
    return False


def walk(path: str, exclude: str | None) -> Iterator[FileRef]:
    excluded = os.path.realpath(exclude) if exclude else None
    pending = [path]
    while pending:
        folder = pending.pop()
        if excluded is None or os.path.realpath(folder) != excluded:
            files, folders = list_folder(folder)
            yield from files
            pending.extend(os.path.join(folder, name) for name in reversed(folders))


def read(ref: FileRef) -> bytes:
    pauses = iter(_RETRY_PAUSES)
    while True:
        try:
            return _read_once(ref)
        except _ABSENT:
            raise changed_since_listing(ref) from None
        except OSError as error:
            if error.errno not in _PASSING or (pause := next(pauses, None)) is None:
                raise _failure("read", ref.path, error) from error
            time.sleep(pause)


def _read_once(ref: FileRef) -> bytes:
    start = ref.offset or 0
    descriptor = os.open(ref.path, os.O_RDONLY)
    try:
        data = os.pread(descriptor, ref.size, start)
        while len(data) < ref.size and (more := os.pread(descriptor, ref.size - len(data), start + len(data))):
            data += more
        status = os.fstat(descriptor)  # after the read, to catch a write during it too
    finally:
        os.close(descriptor)
    resized = ref.offset is None and status.st_size != ref.size
    if resized or len(data) != ref.size or status.st_mtime_ns != ref.version:
        raise changed_since_listing(ref)
    return data


def read_bytes(path: str) -> bytes:
    with _explained("read", path), open(path, "rb") as file:
        return file.read()


def open_read(path: str) -> BinaryIO:
    with _explained("read", path):
        return open(path, "rb")


@contextmanager
def create(path: str, will_sync: bool) -> Iterator[Writer]:
    with _explained("write", path):
        file = _open_new(path)
    try:
        yield _FileWriter(file, path, will_sync)
        with _explained("write", path):
            file.close()
    except BaseException:
        with suppress(OSError):
            file.close()
        with suppress(OSError):
            os.unlink(path)
        raise


def _open_new(path: str) -> BinaryIO:
    # Another run may remove the folder, while it is empty, between our two steps.
    for _ in range(3):
        with suppress(FileNotFoundError):
            return open(path, "wb", buffering=1 << 16)
        os.makedirs(os.path.dirname(path), exist_ok=True)
    return open(path, "wb", buffering=1 << 16)


class _FileWriter:
    def __init__(self, file: BinaryIO, path: str, will_sync: bool) -> None:
        self._file = file
        self._path = path
        self._sends_early = will_sync and hasattr(os, "posix_fadvise")
        self._sent = self._written = 0

    def write(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _WRITE_BYTES):
                self._file.write(memoryview(data)[start : start + _WRITE_BYTES])
            self._written += len(data)
            if self._sends_early and self._written - self._sent >= _SEND_BYTES:
                self._send()
        except OSError as error:
            raise _failure("write", self._path, error) from error

    def _send(self) -> None:
        """Starts writing to the disk without waiting. An `fsync` on a thread would take a fault's report with it."""
        self._file.flush()
        os.posix_fadvise(self._file.fileno(), self._sent, self._written - self._sent, os.POSIX_FADV_DONTNEED)
        self._sent = self._written


def sync(paths: Sequence[str]) -> None:
    run_all(_sync, [*paths, *sorted({os.path.dirname(path) for path in paths})], _SYNC_THREADS)


def _sync(path: str) -> None:
    # A folder above the output need not be readable.
    with _explained("write", path), suppress(*_ABSENT, PermissionError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if sys.platform == "darwin":  # where `fsync` leaves the bytes in the drive's own cache
                import fcntl

                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in _CANNOT_FLUSH:
                raise
        finally:
            os.close(descriptor)


def is_draft(path: str) -> bool:
    """Says whether a file has yet to get its name. A process that is killed leaves it behind."""
    return re.fullmatch(r"\.[0-9a-f]{32}(-on[-\w]+)?\.tmp", os.path.basename(path)) is not None


def clear_drafts(folder: str) -> None:
    """Deletes the drafts that ended processes have left at any depth. A bucket has none, and gives no file here."""
    for parent, _, names in os.walk(folder):
        for name in filter(is_draft, names):
            if attempts.has_owner(name) and attempts.is_abandoned(name):
                delete(os.path.join(parent, name), None)


def _draft_beside(path: str) -> str:
    return os.path.join(os.path.dirname(path), f".{attempts.unique_name(uuid.uuid4().hex)}.tmp")


@contextmanager
def _draft(path: str, data: bytes) -> Iterator[str]:
    draft = _draft_beside(path)
    with _explained("write", path):
        try:
            with _open_new(draft) as file:
                file.write(data)
            yield draft
        finally:
            with suppress(OSError):
                os.unlink(draft)


def write_bytes(path: str, data: bytes) -> None:
    with _draft(path, data) as draft:
        os.replace(draft, path)


def create_if_absent(path: str, data: bytes, synced: bool) -> bool:
    with _draft(path, data) as draft:
        if synced:
            _sync(draft)
        try:
            os.link(draft, path)
        except (FileExistsError, FileNotFoundError):  # or the winner has cleared our draft away
            return False
        except OSError as error:
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
                raise
            # exFAT and some FUSE mounts have no hard links. There, two claims at one instant can both win.
            if os.path.exists(path):
                return False
            os.replace(draft, path)
    return True


def move(source: str, target: str) -> None:
    with suppress(OSError):  # the folder is there for all but the first of many
        return os.replace(source, target)
    with _explained("write", target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        try:
            os.replace(source, target)
        except FileNotFoundError:
            if os.path.exists(source):
                raise


def copy(source: str, target: str) -> None:
    with open_read(source) as stream, create(target, will_sync=False) as file:
        shutil.copyfileobj(stream, file, _WRITE_BYTES)


def link(source: str, target: str) -> None:
    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        os.link(source, target)
    except OSError:  # not every file system has hard links, and any other fault will strike again
        copy(source, target)


def delete(path: str, version: int | None) -> None:
    with _explained("delete", path), suppress(*_ABSENT):
        if version is None:
            os.unlink(path)
        elif os.stat(path).st_mtime_ns == version:
            # A disk has no conditional delete, so the file is taken first, and put back if it is a newer one.
            os.replace(path, taken := _draft_beside(path))
            if os.stat(taken).st_mtime_ns != version and not os.path.exists(path):
                os.replace(taken, path)
            os.unlink(taken)


def remove_empty_folder(path: str) -> None:
    with suppress(OSError):
        os.rmdir(path)


def check_output(folder: str) -> None:
    nearest = os.path.abspath(folder)
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    if not os.path.isdir(nearest):
        raise StorageError(f"Cannot write {folder}: {nearest} is a file, not a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise AccessDeniedError(f"Cannot write {folder}: this user may not change {nearest}. Check its permissions.")
