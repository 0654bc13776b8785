"""Reads one file of records, in any container and however it is compressed, and makes references to its records."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

from shardsmith import storage
from shardsmith.dataset import manifest
from shardsmith.dataset.manifest import Part, Shard
from shardsmith.errors import ShardsmithError
from shardsmith.formats import containers, salvage, tfrecord
from shardsmith.formats.containers import array_record, webdataset
from shardsmith.formats.framing import Index
from shardsmith.formats.salvage import Loss, Sound
from shardsmith.storage import FileRef, archives, blocks, zipped
from shardsmith.storage.base import RangeReader

_ZIP_HEADER = struct.Struct("<26xHH")  # then a name and extra fields, of these lengths
_BLOCK_BYTES, _REMOTE_BLOCK_BYTES = 1 << 20, 4 << 20
_SNIFFED_BYTES = 4096  # enough of a compressed stream to give its first record's length


class TFRecordFile(NamedTuple):
    """Describes a TFRecord file's bytes, and the compressions around its records, from the outside in."""

    file: FileRef
    compressions: tuple[str, ...] = ()

    @property
    def needs_unpacking(self) -> bool:
        return bool(self.compressions)

    def scan(self, longest: int) -> Iterator[Sound | Loss]:
        raw: Any = blocks.open_file(self.file) if self.compressions else RangeReader(self.file, storage.read)
        read = _inflated(raw, self.compressions).read1 if self.compressions else raw.read
        size = _REMOTE_BLOCK_BYTES if storage.threads_for(self.file.path) > 1 else _BLOCK_BYTES
        for records, found in enumerate(salvage.scan(iter(lambda: read(size), b""), longest)):
            if isinstance(found, Loss) and found.reason == salvage.DAMAGED_STREAM:
                unread = records * (self.file.size - raw.tell()) // max(1, raw.tell())
                found = found._replace(records=min(1 + unread, salvage.MOST_ESTIMATED))
            yield found

    def reference(self, record: Sound, number: int, sound_before: int, longest: int) -> FileRef:
        """Refers to a record that `scan` gave: as a range of bytes or, if compressed, as an item to be unpacked."""
        file, size, name = self.file, len(record.payload), f"record {number}"
        if self.compressions:
            return blocks.SequentialBlock(file, _payloads, (self.compressions, longest)).item(sound_before, size, name)
        member = f"{file.member}/{name}".removeprefix("/")
        return FileRef(file.path, size, file.version, (file.offset or 0) + record.offset, member, ctime=file.ctime)


class ContainerFile(NamedTuple):
    """Describes an ArrayRecord or WebDataset file, whose records the engine must unpack in sequence."""

    file: FileRef
    container: str
    index_file: FileRef | None = None  # that our manifest gives it, with each record's checksum
    records: int = 0  # by that manifest

    @property
    def compressions(self) -> tuple[str, ...]:
        return ()

    @property
    def needs_unpacking(self) -> bool:
        return True

    def scan(self, longest: int) -> Iterator[Sound | Loss]:
        for number, found in enumerate(self._indexed(self.index_file) if self.index_file else self._unindexed()):
            if isinstance(found, str):
                yield Loss(1, "damaged_record", found, -1)
            elif len(found) > longest:
                yield Loss(1, "oversized", f"{len(found)} bytes is over --max_file_bytes {longest}", -1)
            else:
                yield Sound(number, found)

    def reference(self, record: Sound, number: int, sound_before: int, longest: int) -> FileRef:
        block = blocks.SequentialBlock(self.file, _contents, (*self[1:], longest))
        return block.item(sound_before, len(record.payload), f"record {number}")

    def _indexed(self, index: FileRef) -> Iterator[bytes | str]:
        """Yields each payload, or what is wrong with it."""
        try:
            frames = Index.parse(storage.read(index), self.records, has_checksums=True).frames()
        except ValueError as error:
            raise ShardsmithError(f"{index.location} is damaged ({error}). Convert its dataset again.") from None
        format = containers.format_named(self.container)
        with _opened(self.file) as stream:
            for frame in frames:
                stream.seek(frame.offset)
                try:
                    yield from format.read(stream, [frame])
                except tfrecord.DamagedRecord as damage:
                    yield str(damage)

    def _unindexed(self) -> Iterator[bytes | str]:
        read = array_record.read_file if self.container == array_record.ArrayRecord.name else webdataset.read_file
        with _opened(self.file) as stream:
            try:
                yield from read(stream)
            except tfrecord.DamagedRecord as damage:
                yield f"{damage}, so this record and any after it are lost"


def _opened(file: FileRef) -> BinaryIO:
    return io.BytesIO(archives.read_whole(file)) if file.zip_entry else blocks.open_file(file)


def _contents(file: FileRef, *arguments: Any) -> Iterator[bytes]:
    *described, longest = arguments
    return (found.payload for found in ContainerFile(file, *described).scan(longest) if isinstance(found, Sound))


def _payloads(file: FileRef, compressions: tuple[str, ...], longest: int) -> Iterator[bytes]:
    return (found.payload for found in TFRecordFile(file, compressions).scan(longest) if isinstance(found, Sound))


def _inflated(stream: Any, compressions: tuple[str, ...]) -> Any:
    for compression in compressions:
        stream = tfrecord.inflating(stream, compression)
    return stream


def sniff(file: FileRef) -> tuple[TFRecordFile | ContainerFile, bytes]:
    """Tells how a file is stored, and gives the first bytes of what it holds."""
    if file.size <= 0:
        return TFRecordFile(file), b""
    stored = _in_zip(file) if file.zip_entry else TFRecordFile(file)
    if array_record.is_start(start := _start_of(stored)):
        return ContainerFile(file, array_record.ArrayRecord.name), start
    if webdataset.is_start(start):
        return ContainerFile(file, webdataset.WebDataset.name), start
    if (compression := tfrecord.detect_compression(start := start[: tfrecord.PAYLOAD_OFFSET])) != "none":
        packed = TFRecordFile(stored.file, (*stored.compressions, compression))
        if tfrecord.is_head(inner := _start_of(packed, tfrecord.PAYLOAD_OFFSET)) or compression == "gzip":
            stored, start = packed, inner  # zlib's sign is met by chance
    return stored, start


def holds_records(stored: TFRecordFile | ContainerFile, start: bytes) -> bool:
    """Says whether a file holds records, from what `sniff` gave for it."""
    return isinstance(stored, ContainerFile) or tfrecord.is_head(start)


def shard_of(
    dataset: str, part: Part, shard: Shard, file: FileRef, index: FileRef | None = None
) -> TFRecordFile | ContainerFile:
    """Describes a shard of ours. `index` is that of the shard, if a listing has it."""
    if part.shard_format == containers.DEFAULT or file.size <= 0:
        return sniff(file)[0]
    if not (index or file.member):
        index = storage.stat(storage.join(dataset, manifest.index_file(shard.name)))
    return ContainerFile(file, part.shard_format, index, shard.records)


def _start_of(stored: TFRecordFile, size: int = 32) -> bytes:
    first = stored.file._replace(size=min(stored.file.size, _SNIFFED_BYTES))
    with suppress(tfrecord.DamagedRecord):
        stream = _inflated(RangeReader(first, storage.read), stored.compressions)
        return stream.read(size)
    return b""


def _in_zip(member: FileRef) -> TFRecordFile:
    """Gives the member's data as it lies in the archive, so that it can be streamed. Each record has its checksum."""
    span, size, method, _ = member.zip_entry
    header = storage.read(FileRef(member.path, min(span, _ZIP_HEADER.size), member.version, member.offset))
    start = min(span, _ZIP_HEADER.size + sum(_ZIP_HEADER.unpack(header.ljust(_ZIP_HEADER.size, b"\0"))))
    data = member._replace(size=min(size, span - start), offset=(member.offset or 0) + start, zip_entry=())
    return TFRecordFile(data, ("deflate",) if method == zipped.DEFLATED else ())
