"""Downloads a task's links far ahead of need, so that a slow server holds up nothing but its own image."""

import asyncio
import hashlib
import itertools
import json
import os
import tempfile
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

from shardsmith import storage
from shardsmith.common.threads import run_all
from shardsmith.errors import NotFoundError, StorageError, Unusable
from shardsmith.storage import FileRef, links

T = TypeVar("T")

MOST_BYTES = 100 * 10**6
_AHEAD = 4096  # URLs
_BODIES_IN_A_FILE = 512
_FAULT = b"\0rejected\0"  # starts a kept file that holds a rejection


class Spool(NamedTuple):
    """Names the folder in which a first pass leaves what it has downloaded, for the pass that writes."""

    folder: str
    is_first_pass: bool = False

    def path_of(self, file: FileRef) -> str:
        return storage.join(self.folder, f"{file.version:016x}{hashlib.sha256(ascii(file.path).encode()).hexdigest()}")

    def find(self, file: FileRef) -> bytes | None:
        """Raises a kept rejection, but only once and not to a first pass, so that a later run asks the server."""
        with suppress(NotFoundError):
            if not (data := storage.read_bytes(self.path_of(file))).startswith(_FAULT):
                return data or None
            if not self.is_first_pass:
                storage.delete(self.path_of(file))
                raise Unusable(*json.loads(data[len(_FAULT) :]))
        return None

    def keep(self, file: FileRef, outcome: bytes | Unusable) -> None:
        if isinstance(outcome, Unusable):
            outcome = _FAULT + json.dumps([outcome.reason, outcome.detail]).encode()
        elif outcome.startswith(_FAULT):  # a server's bytes must not pass for our own
            return
        storage.write_bytes(self.path_of(file), outcome)

    def clear(self) -> None:
        run_all(storage.delete, (file.path for file in storage.walk(self.folder)), storage.threads_for(self.folder))
        storage.remove_empty_folder(self.folder)


class _Overflow:
    """Holds some waiting bodies in a file that has no name, and goes with the last of them."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)


class _Body:
    def __init__(self, overflow: _Overflow) -> None:
        self._overflow = overflow
        self._spans: list[tuple[int, int]] = []

    def clear(self) -> None:
        self._spans.clear()

    def write(self, chunk: bytes) -> None:
        file = self._overflow.file
        with suppress(OSError):
            self._spans.append((len(chunk), file.tell()))
            if file.write(chunk) == len(chunk):
                return
        raise StorageError(f"Cannot write downloads to {tempfile.gettempdir()}. Make room, or set TMPDIR elsewhere.")

    def read(self) -> bytes:
        return b"".join(os.pread(self._overflow.file.fileno(), *span) for span in self._spans)


class Downloads:
    """Gives the bytes of the links that `ahead` has passed on. One thread uses it."""

    def __init__(self, max_file_bytes: int, allow_private_hosts: bool, spool: Spool | None) -> None:
        self._rules = min(max_file_bytes, MOST_BYTES), allow_private_hosts
        self._spool = spool
        self._started: dict[FileRef, deque[Future[_Body]]] = {}

    def ahead(self, items: Iterable[T], files_of: Callable[[T], Sequence[FileRef]]) -> Iterator[T]:
        """Yields the items. From the first that has a link, it keeps the downloads of those to come going."""
        items = iter(items)
        for item in items:
            if (files := files_of(item)) and links.is_link(files[0]):
                yield from self._ahead(itertools.chain([item], items), files_of)
                return
            yield item

    def _ahead(self, items: Iterator[T], files_of: Callable[[T], Sequence[FileRef]]) -> Iterator[T]:
        from shardsmith.storage import web  # aiohttp takes 0.2 s to import

        if self._spool and not (self._spool.is_first_pass or storage.is_folder(self._spool.folder)):
            self._spool = None
        fetcher, waiting = web.Fetcher(*self._rules), deque[T]()
        try:
            for number, item in enumerate(items):
                if number % _BODIES_IN_A_FILE == 0:
                    overflow = _Overflow()
                for file in filter(links.is_link, files_of(item)):
                    future = asyncio.run_coroutine_threadsafe(self._get(fetcher, file, _Body(overflow)), fetcher.loop)
                    self._started.setdefault(file, deque()).append(future)
                waiting.append(item)
                if len(waiting) > _AHEAD:
                    yield waiting.popleft()
            yield from waiting
        finally:
            for future in itertools.chain.from_iterable(self._started.values()):
                future.cancel()
            asyncio.run_coroutine_threadsafe(fetcher.close(), fetcher.loop)

    async def _get(self, fetcher: Any, file: FileRef, body: _Body) -> _Body:
        if not (spool := self._spool):
            await fetcher.fetch(file.block.url, body)
        elif data := await asyncio.to_thread(spool.find, file):
            body.write(data)
        else:
            await _fetch_and_keep(fetcher, file, body, spool)
        return body

    def read(self, file: FileRef) -> bytes:
        future = self._started[file].popleft()
        if not self._started[file]:
            del self._started[file]
        data = future.result().read()
        for algorithm, expected in file.block.checksums:
            if (found := hashlib.new(algorithm, data, usedforsecurity=False).hexdigest()) != expected:
                raise Unusable("wrong_checksum", f"its {algorithm} is {found}, and not the listed {expected:.70}")
        return data


async def _fetch_and_keep(fetcher: Any, file: FileRef, body: _Body, spool: Spool) -> None:
    try:
        await fetcher.fetch(file.block.url, body)
    except Unusable as fault:
        if spool.is_first_pass:
            await asyncio.to_thread(spool.keep, file, fault)
        raise
    if spool.is_first_pass:
        await asyncio.to_thread(lambda: spool.keep(file, body.read()))
