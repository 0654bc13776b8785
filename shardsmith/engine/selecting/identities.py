"""Hands the plain images' identities from the first pass to the write, so that none is checked or hashed twice.

Each task of the first pass leaves a file, of keys and then rows, and the commit deletes them. A row ends in a checksum
of itself, the settings, and the image's path and bytes. So an image that has changed, or whose row is damaged, is
checked in full. A bucket gets no such files, since asking it for a row would cost more than the check.
"""

import bisect
import functools
import itertools
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import xxhash

from shardsmith import storage
from shardsmith.dataset.matching import token
from shardsmith.engine.selecting.cache import Cache
from shardsmith.engine.selecting.scanning import Checked
from shardsmith.errors import StorageError
from shardsmith.images.header import Identity
from shardsmith.images.likeness import SIGNATURE_BYTES
from shardsmith.storage import FileRef

_SUFFIX = ".identities"
_KEY_BYTES, _DIGEST_BYTES, _CHECKSUM_BYTES = 8, 32, 8
_ROW_BYTES = _DIGEST_BYTES + SIGNATURE_BYTES + _CHECKSUM_BYTES


def _checksum(body: bytes, salt: bytes, path: str, content: int) -> bytes:
    return xxhash.xxh3_64_digest(body + salt + path.encode("utf-8", "surrogatepass"), content)


def keep(cache: Cache, checked: Sequence[Checked]) -> None:
    if checked and _has_files(cache):
        pieces = [np.array([token(each.path) for each in checked], "<u8").tobytes()]
        for path, content, identity in checked:
            body = bytes.fromhex(identity.sha256) + identity.signature
            pieces += body, _checksum(body, cache.salt, path, content)
        storage.write_bytes(storage.join(cache.folder, f"{cache.owner}-{uuid.uuid4().hex}{_SUFFIX}"), b"".join(pieces))


def _has_files(cache: Cache) -> bool:
    return cache.writes and not storage.store_of(cache.folder).IS_SERVICE


class Identities(NamedTuple):
    """Names the files that this input's first passes have left. It is a `Recall`."""

    salt: bytes
    files: tuple[FileRef, ...]

    @classmethod
    def of(cls, cache: Cache) -> "Identities | None":
        listed = storage.list_folder(cache.folder)[0] if _has_files(cache) else []
        files = tuple(file for file in listed if file.name.startswith(cache.owner) and file.name.endswith(_SUFFIX))
        return cls(cache.salt, files) if files else None

    def open(self) -> "_Index":
        return _index_of(self)


class _Index:
    """Finds a row by its image's path, in 12 bytes of memory for each."""

    def __init__(self, identities: Identities) -> None:
        self._salt, self._files = identities
        keys = [_keys(file) for file in self._files]
        self._starts = [0, *itertools.accumulate(map(len, keys))]
        joined = np.concatenate(keys)
        self._rows = joined.argsort().astype(np.uint32)
        self._keys = joined[self._rows].astype(np.uint64).data  # `bisect` on this is far quicker than NumPy on one key

    def __call__(self, path: str, data: bytes) -> Identity | None:
        place = bisect.bisect_left(self._keys, key := token(path))
        if place == len(self._keys) or self._keys[place] != key:
            return None
        number = bisect.bisect(self._starts, row := self._rows.item(place)) - 1
        file, start, end = self._files[number], self._starts[number], self._starts[number + 1]
        offset = (end - start) * _KEY_BYTES + (row - start) * _ROW_BYTES
        try:
            found = storage.read(FileRef(file.path, _ROW_BYTES, file.version, offset))
        except StorageError:  # a rival's commit has deleted it
            return None
        body = found[:-_CHECKSUM_BYTES]
        if found[-_CHECKSUM_BYTES:] != _checksum(body, self._salt, path, xxhash.xxh3_64_intdigest(data)):
            return None
        return Identity(body[:_DIGEST_BYTES].hex(), body[_DIGEST_BYTES:])


_index_of = functools.lru_cache(1)(_Index)  # a worker does many tasks of one run


def _keys(file: FileRef) -> np.ndarray:
    data = b""
    with suppress(StorageError):
        data = storage.read(file._replace(offset=0, size=max(0, file.size) // (_KEY_BYTES + _ROW_BYTES) * _KEY_BYTES))
    return np.frombuffer(data, "<u8")
