"""Samples as runs of bytes, so that millions pass through the shuffle as a few thousand elements.

An entry is the sample's place in the shuffle, a length and a pickle. Runs join by concatenation, and
entries sort into shuffled order without being opened. A compressed run is framed like one entry.
"""

import hashlib
import pickle
import zlib
from collections.abc import Iterable, Iterator, Mapping

from shardsmith.core.samples import Sample
from shardsmith.storage import FileRef

_HASH_BYTES = 12
_HEAD_BYTES = _HASH_BYTES + 4
_COMPRESSED = bytes(_HASH_BYTES)  # in place of a hash


def stable_hash(salt: str, key: str) -> bytes:
    """Decides the order of records and the division into splits: changing it changes every dataset."""
    return hashlib.blake2b(f"{salt}\0{key}".encode("utf-8", "surrogateescape"), digest_size=_HASH_BYTES).digest()


def pack(sample: Sample, seed: int) -> bytes:
    # Plain tuples pickle in a third of the time and the space.
    plain = (sample.key, sample.split, [tuple(file) for file in sample.files], *sample[3:])
    body = pickle.dumps(plain, 5)
    return stable_hash(str(seed), sample.key) + len(body).to_bytes(4) + body


def compress(run: bytes) -> bytes:
    """Paths repeat, and the in-process runner holds about five copies of all that it shuffles."""
    body = zlib.compress(run, 1)
    return _COMPRESSED + len(body).to_bytes(4) + body


def entries(run: bytes) -> Iterator[bytes]:
    start = 0
    while start < len(run):
        end = start + _HEAD_BYTES + int.from_bytes(run[start + _HASH_BYTES : start + _HEAD_BYTES])
        if run.startswith(_COMPRESSED, start):
            yield from entries(zlib.decompress(run[start + _HEAD_BYTES : end]))
        else:
            yield run[start:end]
        start = end


def unpack(runs: Iterable[bytes], class_ids: Mapping[str, int]) -> list[Sample]:
    samples = []
    for run in runs:
        for entry in entries(run):
            key, split, files, classes, extra, group, labels = pickle.loads(entry[_HEAD_BYTES:])
            labels = labels or tuple([class_ids[name] for name in classes])
            samples.append(Sample(key, split, tuple(map(FileRef._make, files)), classes, extra, group, labels))
    return samples
