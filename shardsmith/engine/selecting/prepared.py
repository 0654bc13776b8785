"""Hands the images that the first pass has prepared to the write, so that none is checked, hashed or resized twice.

Each task of the first pass leaves a file of rows, with an index at its end, and the commit deletes them. A row ends in
a checksum of itself, the settings, and the image's path and bytes. So an image that has changed, or whose row is
damaged, is prepared again. A bucket gets no such files, since asking it for a row would cost more than the check.
"""

import bisect
import functools
import itertools
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

import msgspec
import numpy as np
import xxhash

from shardsmith import storage
from shardsmith.dataset.matching import token
from shardsmith.engine.selecting.cache import Cache
from shardsmith.errors import StorageError
from shardsmith.images.header import Header, Identity, Origin, Repair
from shardsmith.images.prepare import PreparedImage
from shardsmith.storage import FileRef

_SUFFIX = ".prepared"
_ENTRY = np.dtype([("key", "<u8"), ("end", "<u8")])  # of the index: the hash of a path, and where its row ends
_COUNT_BYTES = _CHECKSUM_BYTES = 8


@contextmanager
def keeping(cache: Cache) -> Iterator[Callable[[str, int, PreparedImage], None]]:
    """Gives a function that takes a file's path, the XXH3 of its bytes, and the image that was made of it."""
    if not _has_files(cache):
        yield lambda *_: None
        return
    index: list[tuple[int, int]] = []

    def keep(path: str, content: int, image: PreparedImage) -> None:
        body = _serialize(image)
        file.write(body + _checksum(body, cache.salt, path, content))
        index.append((token(path), (index[-1][1] if index else 0) + len(body) + _CHECKSUM_BYTES))

    with storage.create(storage.join(cache.folder, f"{cache.owner}-{uuid.uuid4().hex}{_SUFFIX}")) as file:
        yield keep
        file.write(np.array(index, _ENTRY).tobytes() + len(index).to_bytes(_COUNT_BYTES))


def _has_files(cache: Cache) -> bool:
    return cache.writes and not storage.store_of(cache.folder).IS_SERVICE


def _checksum(body: bytes, salt: bytes, path: str, content: int) -> bytes:
    return xxhash.xxh3_64_digest(body + salt + path.encode("utf-8", "surrogatepass"), content)


def _serialize(image: PreparedImage) -> bytes:
    """Leaves out the file's own bytes. It is no pickle, as others may be able to write to the output."""
    if image.source.origin:
        return msgspec.msgpack.encode(image._replace(source=image.source._replace(origin=None)))
    return msgspec.msgpack.encode((None, *image[1:]))


def _parse(body: bytes, file: bytes) -> PreparedImage:
    data, format, height, width, (*facts, signs, _), repairs, _, warning, bands, identity = msgspec.msgpack.decode(body)
    source = Header._make((*facts, tuple(signs), data and Origin(file)))
    repairs = tuple(map(Repair._make, repairs))
    return PreparedImage(
        data or file, format, height, width, source, repairs, None, warning, bands, Identity(*identity)
    )


class PreparedFiles(NamedTuple):
    """Names the files that this input's first passes have left. It is a `Recall`."""

    salt: bytes
    files: tuple[FileRef, ...]

    @classmethod
    def of(cls, cache: Cache) -> "PreparedFiles | None":
        listed = storage.list_folder(cache.folder)[0] if _has_files(cache) else []
        files = tuple(file for file in listed if file.name.startswith(cache.owner) and file.name.endswith(_SUFFIX))
        return cls(cache.salt, files) if files else None

    def open(self) -> "_RowFinder":
        return _finder_of(self)


class _RowFinder:
    """Finds a row by its image's path, in 20 bytes of memory for each."""

    def __init__(self, prepared: PreparedFiles) -> None:
        self._salt, self._files = prepared
        indexes = list(map(_read_index, self._files))
        self._firsts = [0, *itertools.accumulate(map(len, indexes))]
        joined = np.concatenate(indexes)
        self._ends, self._rows = joined["end"].copy(), joined["key"].argsort().astype(np.uint32)
        self._keys = joined["key"][self._rows].astype(np.uint64).data  # `bisect` is far quicker than NumPy on one key

    def __call__(self, path: str, data: bytes) -> PreparedImage | None:
        place = bisect.bisect_left(self._keys, key := token(path))
        if place == len(self._keys) or self._keys[place] != key:
            return None
        number = bisect.bisect(self._firsts, row := self._rows.item(place)) - 1
        file, end = self._files[number], self._ends.item(row)
        start = 0 if row == self._firsts[number] else self._ends.item(row - 1)
        try:
            found = storage.read(FileRef(file.path, end - start, file.version, start))
        except StorageError:  # a rival's commit has deleted it
            return None
        body = found[:-_CHECKSUM_BYTES]
        is_sound = found[-_CHECKSUM_BYTES:] == _checksum(body, self._salt, path, xxhash.xxh3_64_intdigest(data))
        return _parse(body, data) if is_sound else None


_finder_of = functools.lru_cache(1)(_RowFinder)  # a worker does many tasks of one run


def _read_index(file: FileRef) -> np.ndarray:
    """Gives no entries for a file that a killed run has left unfinished."""
    with suppress(StorageError):
        end = max(0, file.size - _COUNT_BYTES)
        size = int.from_bytes(storage.read(file._replace(offset=end, size=_COUNT_BYTES))) * _ENTRY.itemsize
        if 0 < size <= end:
            index = np.frombuffer(storage.read(file._replace(offset=end - size, size=size)), _ENTRY)
            if index["end"][-1] == end - size and (index["end"][1:] > index["end"][:-1]).all():
                return index
    return np.zeros(0, _ENTRY)
