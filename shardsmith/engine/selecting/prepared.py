"""Hands the images that the first pass has prepared to the write, so that none is checked, hashed or resized twice.

Each task of the first pass leaves a file of rows, with an index at its end, and the commit deletes them. A row has a
sample's images, each under a hash of its file and options, and ends in a checksum of itself, the settings and the
sample's path. So an image that has changed, or whose row is damaged, is prepared again.

A bucket gets no such files, since asking it for a row would cost more than the check. A local run spills them instead,
without the converted images, for which TMPDIR may have no room.
"""

import bisect
import functools
import io
import itertools
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np
import xxhash

from shardsmith import storage
from shardsmith.core.sample_files import Prepared, Recall
from shardsmith.dataset.matching import token
from shardsmith.engine.selecting.cache import Cache
from shardsmith.errors import StorageError
from shardsmith.images.header import Header, Identity, Origin, Repair
from shardsmith.images.options import ImageOptions
from shardsmith.images.prepare import PreparedImage
from shardsmith.spilling import Extent
from shardsmith.storage import FileRef

_SUFFIX = ".prepared"
_ENTRY = np.dtype([("key", "<u8"), ("end", "<u8")])  # of the index: the hash of a path, and where its row ends
_COUNT_BYTES = _CHECKSUM_BYTES = 8


@contextmanager
def keeping(cache: Cache, held: io.BytesIO | None) -> Iterator[Callable[[str, Sequence[Prepared]], None]]:
    """Gives a function that takes a sample's path and its images.

    If the output can have no file of rows, `held` gets it.
    """
    has_file = _has_files(cache)
    index: list[tuple[int, int]] = []

    def fits(each: Prepared) -> bool:
        """Says no to an image that has grown, so that the rows take no more room than the input."""
        return not each.image.source.origin or (has_file and len(each.image.data) <= len(each.file))

    def keep(path: str, prepared: Sequence[Prepared]) -> None:
        if file and (row := {_key(each.file, each.options): _bare(each.image) for each in prepared if fits(each)}):
            body = msgspec.msgpack.encode(row)  # no pickle, as others may be able to write to the output
            file.write(body + _checksum(body, cache.salt, path))
            index.append((token(path), (index[-1][1] if index else 0) + len(body) + _CHECKSUM_BYTES))

    name = f"{cache.owner}-{uuid.uuid4().hex}{_SUFFIX}"
    with storage.create(storage.join(cache.folder, name)) if has_file else nullcontext(held) as file:
        yield keep
        if file:
            file.write(np.array(index, _ENTRY).tobytes() + len(index).to_bytes(_COUNT_BYTES))


def _has_files(cache: Cache) -> bool:
    return cache.writes and not storage.store_of(cache.folder).IS_SERVICE


def _checksum(body: bytes, salt: bytes, path: str) -> bytes:
    return xxhash.xxh3_64_digest(body + salt + path.encode("utf-8", "surrogatepass"))


def _key(file: bytes, options: ImageOptions) -> int:
    return xxhash.xxh3_64_intdigest(file) ^ _options_token(options)


@functools.lru_cache
def _options_token(options: ImageOptions) -> int:
    return token(repr(options))


def _bare(image: PreparedImage) -> tuple[Any, ...]:
    """Leaves out the file's own bytes."""
    if image.source.origin:
        return image._replace(source=image.source._replace(origin=None))
    return None, *image[1:]


def _recall(row: Mapping[int, Any], file: bytes, options: ImageOptions) -> PreparedImage | None:
    if not (bare := row.get(_key(file, options))):
        return None
    data, format, height, width, (*facts, signs, _), repairs, _, warning, bands, identity = bare
    source = Header._make((*facts, tuple(signs), data and Origin(file)))
    repairs = tuple(map(Repair._make, repairs))
    return PreparedImage(
        data or file, format, height, width, source, repairs, None, warning, bands, Identity(*identity)
    )


class PreparedFiles(NamedTuple):
    """Names the files that this input's first passes have left. It is a `Handover`."""

    salt: bytes
    files: tuple[FileRef, ...]
    spilled: tuple[Extent, ...]

    @classmethod
    def of(cls, cache: Cache, spilled: Sequence[Extent]) -> "PreparedFiles | None":
        listed = storage.list_folder(cache.folder)[0] if _has_files(cache) else []
        files = tuple(file for file in listed if file.name.startswith(cache.owner) and file.name.endswith(_SUFFIX))
        return cls(cache.salt, files, tuple(spilled)) if files or spilled else None

    def open(self) -> "_RowFinder":
        return _finder_of(self)


class _RowFinder:
    """Finds a row by its sample's path, in 20 bytes of memory for each."""

    def __init__(self, prepared: PreparedFiles) -> None:
        self._salt = prepared.salt
        self._files: Sequence[FileRef | Extent] = (*prepared.files, *prepared.spilled)
        indexes = list(map(_read_index, self._files))
        self._firsts = [0, *itertools.accumulate(map(len, indexes))]
        joined = np.concatenate(indexes)
        self._ends, self._rows = joined["end"].copy(), joined["key"].argsort().astype(np.uint32)
        self._keys = joined["key"][self._rows].astype(np.uint64).data  # `bisect` is far quicker than NumPy on one key

    def __call__(self, path: str) -> Recall | None:
        place = bisect.bisect_left(self._keys, key := token(path))
        if place == len(self._keys) or self._keys[place] != key:
            return None
        number = bisect.bisect(self._firsts, row := self._rows.item(place)) - 1
        file, end = self._files[number], self._ends.item(row)
        start = 0 if row == self._firsts[number] else self._ends.item(row - 1)
        try:
            found = _read(file, start, end - start)
        except StorageError:  # a rival's commit has deleted it
            return None
        body = found[:-_CHECKSUM_BYTES]
        is_sound = found[-_CHECKSUM_BYTES:] == _checksum(body, self._salt, path)
        return functools.partial(_recall, msgspec.msgpack.decode(body)) if is_sound else None


_finder_of = functools.lru_cache(1)(_RowFinder)  # a worker does many tasks of one run


def _read(file: FileRef | Extent, start: int, size: int) -> bytes:
    if isinstance(file, Extent):
        return file.read(start, size)
    return storage.read(FileRef(file.path, size, file.version, start))


def _read_index(file: FileRef | Extent) -> np.ndarray:
    """Gives no entries for a file that a killed run has left unfinished."""
    with suppress(StorageError):
        end = max(0, file.size - _COUNT_BYTES)
        size = int.from_bytes(_read(file, end, _COUNT_BYTES)) * _ENTRY.itemsize
        if 0 < size <= end:
            index = np.frombuffer(_read(file, end - size, size), _ENTRY)
            if index["end"][-1] == end - size and (index["end"][1:] > index["end"][:-1]).all():
                return index
    return np.zeros(0, _ENTRY)
