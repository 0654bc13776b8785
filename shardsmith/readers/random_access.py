"""A dataset as a sequence of NumPy samples, for PyTorch's DataLoader, Grain and plain Python."""

import bisect
import copy
import hashlib
import io
import itertools
import operator
import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, SupportsIndex, overload

from shardsmith import storage
from shardsmith.common.threads import ordered_map
from shardsmith.dataset import manifest
from shardsmith.dataset.manifest import Part, Shard
from shardsmith.errors import NotFoundError, ShardsmithError, StorageError, UsageError
from shardsmith.formats import tfrecord
from shardsmith.readers.shares import choose, find_shards

_REMOTE_THREADS = 16
_RESTORE = "Delete it and run the conversion again to restore it."


def open(dataset: str | os.PathLike[str], split: str | Sequence[str] = "train", *, decode: bool = True) -> "Samples":
    """Opens a split for reading in any order, without TensorFlow.

    Args:
      dataset: the folder that a job wrote, local or gs://. Its shards must be uncompressed.
      split: a split, or the name of a part when a split has several. A list of them is read as one.
      decode: if False, JPEGs and PNGs stay encoded, for a decoder of your own.
    """
    folder = storage.normalize(dataset)
    part = choose(manifest.read_manifest(folder), split)
    if part.compression != "none":
        raise UsageError(
            f"{part.name} of {folder} is compressed with {part.compression}, so its records can only be read in "
            "order. Use shardsmith.load, or convert again with --compression none --overwrite."
        )
    return Samples(folder, part, decode)


class Samples(Sequence[dict[str, Any]]):
    """What `shardsmith.load` yields, in the same order, as dicts of NumPy values. A slice reads nothing.

    It holds no file, connection or lock, so it can be pickled, forked and shared by threads.

    Attributes:
      classes: each class's id, by name.
    """

    def __init__(self, folder: str, part: Part, decode: bool) -> None:
        self.classes = part.classes
        self._schema = part.schema
        self._decode = decode
        self._payloads = Payloads(folder, part)
        self._positions = range(part.records)
        self._threads = storage.threads_for(folder, _REMOTE_THREADS)
        digest = hashlib.sha256("".join(shard.digest for shard in part.shards).encode()).hexdigest()
        self._identity = f"{part.name!r}, content={digest[:16]!r}"

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint, so it names the content and not the place.
        return f"Samples({self._identity}, positions={self._positions})"

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: SupportsIndex) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> "Samples": ...
    def __getitem__(self, index: SupportsIndex | slice) -> "dict[str, Any] | Samples":
        if isinstance(index, slice):
            view = copy.copy(self)
            view._positions = self._positions[index]
            return view
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"There is no sample {operator.index(index):,} among {len(self):,}.")
        from shardsmith.readers import numpy_records

        position = self._positions[index]
        payload = self._payloads.read(position)
        try:
            return numpy_records.decode(payload, self._schema, images=self._decode)
        except ValueError as error:
            raise ShardsmithError(f"{self._payloads.locate(position)} does not decode ({error}).") from None

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[dict[str, Any]]:
        """PyTorch asks for a whole batch through this, which lets requests to GCS overlap."""
        return list(ordered_map(self.__getitem__, indices, self._threads))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return ordered_map(self.__getitem__, range(len(self)), self._threads, lambda _: self._payloads.mean_bytes)


class Payloads:
    """The serialised records of an uncompressed part, by position. Each costs one read, with checksums checked."""

    def __init__(self, folder: str, part: Part) -> None:
        self._folder = folder
        self._shards = [shard for shard in part.shards if shard.records]
        self._starts = list(itertools.accumulate((shard.records for shard in self._shards), initial=0))
        self._offsets: dict[str, array[int]] = {}  # filled on first use; threads that race store equal values
        self.mean_bytes = sum(shard.bytes for shard in self._shards) // max(1, part.records)
        self._files = find_shards(folder, self._shards)

    def locate(self, position: int) -> str:
        shard, number = self._find(position)
        return f"Record {number} of {self._path(shard)}"

    def read(self, position: int) -> bytes:
        shard, number = self._find(position)
        try:
            start, end = self._offsets_of(shard)[number : number + 2]
            (payload,) = tfrecord.read_records(io.BytesIO(self._read_range(shard, start, end)))
        except (tfrecord.DamagedRecord, ValueError) as damage:
            self._check_unchanged(shard)
            cause = damage if isinstance(damage, tfrecord.DamagedRecord) else "the index does not fit it"
            raise ShardsmithError(
                f"{self.locate(position)} is damaged: {cause}. Run `shardsmith verify {self._folder}`."
            ) from None
        return payload

    def _find(self, position: int) -> tuple[Shard, int]:
        which = bisect.bisect_right(self._starts, position) - 1
        return self._shards[which], position - self._starts[which]

    def _path(self, shard: Shard) -> str:
        return storage.join(self._folder, shard.name)

    def _check_unchanged(self, shard: Shard) -> None:
        if not any(shard in part.shards for part in manifest.read_manifest(self._folder).parts.values()):
            raise ShardsmithError(f"{self._folder} was converted again after it was opened. Open it again.")

    def _offsets_of(self, shard: Shard) -> "array[int]":
        """Where each record starts, and where the last one ends."""
        if shard.name not in self._offsets:
            path = storage.join(self._folder, manifest.index_file(shard.name))
            try:
                offsets = array("q", [*map(int, storage.read_bytes(path).split()[::2]), shard.bytes])
            except NotFoundError:
                self._check_unchanged(shard)
                raise ShardsmithError(f"{path} is missing. Run the conversion again to restore it.") from None
            except (ValueError, OverflowError):
                offsets = array("q")
            if len(offsets) != shard.records + 1 or offsets[0] or any(map(operator.ge, offsets, offsets[1:])):
                self._check_unchanged(shard)
                raise ShardsmithError(f"{path} is damaged. {_RESTORE}")
            self._offsets[shard.name] = offsets
        return self._offsets[shard.name]

    def _read_range(self, shard: Shard, start: int, end: int) -> bytes:
        file = self._files[shard.name]
        try:
            return storage.read(file._replace(offset=start, size=end - start))
        except StorageError:
            if storage.stat(file.path) == file:
                raise
        # Another version of the file. It serves if it is only a copy, as on another host's disk.
        self._check_unchanged(shard)
        file = self._files[shard.name] = find_shards(self._folder, [shard])[shard.name]
        return storage.read(file._replace(offset=start, size=end - start))
