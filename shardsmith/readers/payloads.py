"""Finds the records of a dataset in its shards, and reads them without TensorFlow."""

import bisect
import io
import itertools
import operator
from array import array
from collections.abc import Iterator

from shardsmith import storage
from shardsmith.dataset import manifest
from shardsmith.dataset.manifest import Part, Shard
from shardsmith.errors import NotFoundError, ShardsmithError, StorageError
from shardsmith.formats import tfrecord
from shardsmith.readers.shares import find_shards

_RESTORE = "Delete it and run the conversion again to restore it."


class Payloads:
    """The serialised records of a part, by position, with their checksums checked."""

    def __init__(self, folder: str, part: Part) -> None:
        self._folder = folder
        self._format = part.format
        self._shards = [shard for shard in part.shards if shard.records]
        self._starts = list(itertools.accumulate((shard.records for shard in self._shards), initial=0))
        self._offsets: dict[str, array[int]] = {}  # filled on first use; threads that race store equal values
        self.mean_bytes = sum(shard.bytes for shard in self._shards) // max(1, part.records)
        self._files = find_shards(folder, self._shards)

    def locate(self, position: int) -> str:
        shard, number = self._find(position)
        return f"Record {number} of {self._path(shard)}"

    def read(self, position: int) -> bytes:
        """Gives one record of an uncompressed part, for one request."""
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

    def read_run(self, start: int, stop: int) -> Iterator[bytes]:
        """Yields the records from `start` up to `stop`, which must lie in one shard, reading it in sequence."""
        shard, number = self._find(start)
        done = 0
        try:
            with storage.open_read(self._path(shard)) as stream:
                skip = number
                if number and self._format.compression == "none":
                    stream.seek(self._offsets_of(shard)[number])
                    skip = 0
                for payload in itertools.islice(self._format.read(stream), skip, skip + stop - start):
                    yield payload
                    done += 1
            if done < stop - start:
                raise tfrecord.DamagedRecord("the file ends before it")
        except tfrecord.DamagedRecord as damage:
            self._check_unchanged(shard)
            raise ShardsmithError(
                f"{self.locate(start + done)} is damaged: {damage}. Run `shardsmith verify {self._folder}`."
            ) from None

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
