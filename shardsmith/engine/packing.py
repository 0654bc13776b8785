"""Packs samples as runs of bytes, so that millions pass through the shuffle as a few thousand elements.

An entry is the sample's order in its group, a length, a pickle and its split. Runs join by concatenation, and
entries sort without being opened. A compressed run is framed like one entry.
"""

import functools
import pickle
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, SupportsBytes

from isal import isal_zlib

from shardsmith.common.hashing import HASH_BYTES
from shardsmith.samples import Sample
from shardsmith.storage import FileRef

Run = SupportsBytes  # a runner may keep the bytes elsewhere until they are asked for

_HEAD = struct.Struct(f">{HASH_BYTES}sI")
_HEAD_BYTES = _HEAD.size
_COMPRESSED = bytes(HASH_BYTES)  # in place of an order
# Unlike `_make`, these run no Python code.
_file_of, _sample_of = functools.partial(tuple.__new__, FileRef), functools.partial(tuple.__new__, Sample)
_pickled_type, _unpickled_type = functools.lru_cache(pickle.dumps), functools.lru_cache(pickle.loads)


def pack(sample: Sample, order: bytes = b"") -> bytes:
    # Plain tuples pickle in a third of the time and the space.
    kind = _pickled_type(type(sample.annotation)) if isinstance(sample.annotation, tuple) else None
    annotation = tuple(sample.annotation or ()) if kind else sample.annotation
    plain = (sample.key, list(map(tuple, sample.files)), *sample[3:7], kind, annotation)
    body = b"%b\0%b" % (pickle.dumps(plain, 5), sample.split.encode())
    return _HEAD.pack(order.ljust(HASH_BYTES, b"\xff"), len(body)) + body


def with_split(entry: bytes, split: str) -> bytes:
    body = entry[_HEAD_BYTES : entry.rindex(0) + 1] + split.encode()
    return _HEAD.pack(entry[:HASH_BYTES], len(body)) + body


def sample_of(entry: bytes, class_ids: Mapping[str, int] | None = None) -> Sample:
    key, files, classes, extra, group, labels, kind, annotation = pickle.loads(entry[_HEAD_BYTES:])  # up to its end
    annotation = tuple.__new__(_unpickled_type(kind), annotation) if kind else annotation
    if not labels and class_ids is not None:
        labels = tuple([class_ids[name] for name in classes])
    split, files = entry[entry.rindex(0) + 1 :].decode(), tuple(map(_file_of, files))
    return _sample_of((key, split, files, classes, extra, group, labels, "", annotation))


def compress(run: bytes) -> bytes:
    """Paths repeat, and the in-process runner holds about five copies of all that it shuffles."""
    body = isal_zlib.compress(run, 1)
    return _HEAD.pack(_COMPRESSED, len(body)) + body


def entries(stored: Run) -> Iterator[bytes]:
    run, start = bytes(stored), 0
    while start < len(run):
        order, size = _HEAD.unpack_from(run, start)
        end = start + _HEAD_BYTES + size
        if order == _COMPRESSED:
            yield from entries(isal_zlib.decompress(run[start + _HEAD_BYTES : end]))
        else:
            yield run[start:end]
        start = end


class Packed(Sequence[Sample]):
    """Holds samples that are unpacked, and given their class ids, only when they are looked at.

    A slice unpacks none.
    """

    def __init__(self, packed: list[bytes], class_ids: Mapping[str, int]) -> None:
        self.entries = packed
        self._class_ids = class_ids

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return Packed(self.entries[index], self._class_ids)
        return sample_of(self.entries[index], self._class_ids)


def unpack(runs: Iterable[Run], class_ids: Mapping[str, int]) -> list[Sample]:
    return [sample_of(entry, class_ids) for run in runs for entry in entries(run)]


def pack_all(samples: Sequence[Sample]) -> bytes:
    return compress(b"".join(samples.entries if isinstance(samples, Packed) else map(pack, samples)))
