"""Finds the records of a dataset in its shards, and reads them without TensorFlow."""

import bisect
import io
import itertools
from collections.abc import Iterator
from contextlib import suppress

from shardsmith import storage
from shardsmith.dataset import manifest
from shardsmith.dataset.manifest import Part, Shard
from shardsmith.errors import NotFoundError, ShardsmithError, StorageError
from shardsmith.formats.framing import Index
from shardsmith.formats.tfrecord import DamagedRecord
from shardsmith.readers.shares import find_shards
from shardsmith.storage import FileRef

_REQUEST_BYTES = 8 << 20  # what a run asks of a service at once, to the end of the record that passes it


def read_index(folder: str, part: Part, shard: Shard) -> Index:
    """Gives the index of an uncompressed shard, or says how to restore it."""
    path, has_checksums = storage.join(folder, manifest.index_file(shard.name)), part.format.needs_index
    try:
        data = storage.read_bytes(path)
    except NotFoundError:
        raise ShardsmithError(f"{path} is missing. Run the conversion again to restore it.") from None
    with suppress(ValueError):
        index = Index.parse(data, shard.records, has_checksums)
        first, last = index.offsets[0], index.offsets[-1]
        # Without checksums to tell one record from another, the frames must fill the file.
        if last <= shard.bytes if has_checksums else (first, last) == (0, shard.bytes):
            return index
    raise ShardsmithError(f"{path} is damaged. Delete it and run the conversion again to restore it.")


class Payloads:
    """Reads the serialised records of a part, by position, with their checksums checked, whatever its format."""

    def __init__(self, folder: str, part: Part) -> None:
        self._folder = folder
        self._part = part
        self._format = part.format
        self._is_compressed = part.compression != "none"
        self._shards = [shard for shard in part.shards if shard.records]
        self._starts = list(itertools.accumulate((shard.records for shard in self._shards), initial=0))
        self._indexes: dict[str, Index] = {}  # filled on first use; threads that race store equal values
        self.mean_bytes = part.record_bytes
        self._files = find_shards(folder, self._shards)

    def locate(self, position: int) -> str:
        shard, number = self._find(position)
        return f"Record {number} of {self._path(shard)}"

    def read(self, position: int) -> bytes:
        """Gives one record of an uncompressed part, for one request."""
        shard, number = self._find(position)
        frame = self._index_of(shard).frame(number)
        try:
            (payload,) = self._format.read(io.BytesIO(self._read_range(shard, frame.offset, frame.end)), [frame])
        except DamagedRecord as damage:
            raise self._damaged(position, str(damage)) from None
        except ValueError:
            raise self._damaged(position, "the index does not fit it") from None
        return payload

    def read_run(self, start: int, stop: int) -> Iterator[bytes]:
        """Yields the records from `start` up to `stop`, which must lie in one shard, in bounded memory."""
        shard, number = self._find(start)
        is_remote = storage.store_of(self._folder).IS_SERVICE and not self._is_compressed
        read = self._request_run if is_remote else self._open_run
        done = 0
        try:
            for payload in read(shard, number, number + stop - start):
                yield payload
                done += 1
        except DamagedRecord as damage:
            raise self._damaged(start + done, str(damage)) from None
        if done < stop - start:
            raise self._damaged(start + done, "the file ends before it")

    def _open_run(self, shard: Shard, start: int, stop: int) -> Iterator[bytes]:
        """Reads record by record, so that each is checked while it is in the CPU's cache."""
        index = None if self._is_compressed else self._index_of(shard)
        try:
            stream = storage.open_read(self._path(shard))
        except NotFoundError:
            self._find_again(shard)
            raise
        with stream:
            if not storage.is_current(self._files[shard.name]):
                self._find_again(shard)
            if index is None:
                yield from itertools.islice(self._format.read(stream, ()), start, stop)
            else:
                stream.seek(index.offsets[start])
                yield from itertools.islice(self._format.read(stream, index.frames(start, stop)), stop - start)

    def _request_run(self, shard: Shard, start: int, stop: int) -> Iterator[bytes]:
        """Asks for just the bytes of the run, in a few large ranges."""
        index = self._index_of(shard)
        while start < stop:
            end = bisect.bisect_left(index.offsets, index.offsets[start] + _REQUEST_BYTES, start + 1, stop)
            data = self._read_range(shard, index.offsets[start], index.offsets[end])
            yield from self._format.read(io.BytesIO(data), index.frames(start, end))
            start = end

    def _find(self, position: int) -> tuple[Shard, int]:
        which = bisect.bisect_right(self._starts, position) - 1
        return self._shards[which], position - self._starts[which]

    def _path(self, shard: Shard) -> str:
        return storage.join(self._folder, shard.name)

    def _damaged(self, position: int, cause: str) -> ShardsmithError:
        self._check_unchanged(self._find(position)[0])
        return ShardsmithError(f"{self.locate(position)} is damaged: {cause}. Run `shardsmith verify {self._folder}`.")

    def _check_unchanged(self, shard: Shard) -> None:
        if not any(shard in part.shards for part in manifest.read_manifest(self._folder).parts.values()):
            raise ShardsmithError(f"{self._folder} was converted again after it was opened. Open it again.")

    def _index_of(self, shard: Shard) -> Index:
        if shard.name not in self._indexes:
            try:
                self._indexes[shard.name] = read_index(self._folder, self._part, shard)
            except ShardsmithError:
                self._check_unchanged(shard)
                raise
        return self._indexes[shard.name]

    def _read_range(self, shard: Shard, start: int, end: int) -> bytes:
        file = self._files[shard.name]
        try:
            return storage.read(file._replace(offset=start, size=end - start))
        except StorageError:
            if storage.is_current(file):
                raise
        return storage.read(self._find_again(shard)._replace(offset=start, size=end - start))

    def _find_again(self, shard: Shard) -> FileRef:
        """Takes another version of the file, which serves if it is only a copy, as on another host's disk."""
        self._check_unchanged(shard)
        file = self._files[shard.name] = find_shards(self._folder, [shard])[shard.name]
        return file
