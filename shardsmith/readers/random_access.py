"""A dataset as a sequence of NumPy samples, for PyTorch's DataLoader, Grain and plain Python."""

import copy
import hashlib
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, SupportsIndex, overload

from shardsmith import storage
from shardsmith.common.threads import ordered_map
from shardsmith.dataset import manifest
from shardsmith.dataset.manifest import Part
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.readers.payloads import Payloads
from shardsmith.readers.shares import choose

_REMOTE_THREADS = 16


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
