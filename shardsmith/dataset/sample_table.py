"""Reads and writes the table of samples in `_meta/sources/`, which has a row for each record.

Rows that an earlier release wrote are upgraded as they are read. docs/dataset.md gives the columns.
"""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from shardsmith import storage
from shardsmith.dataset import integrity, manifest, upgrades
from shardsmith.dataset.manifest import Draft, Shard, Task
from shardsmith.errors import NotFoundError, ShardsmithError
from shardsmith.storage import FileRef

_BATCH_BYTES = 1 << 20


class Row(msgspec.Struct, gc=False):
    """Describes one record. Of a sample's several records, such as its tiles, the first describes the source."""

    key: str
    path: str
    size: int | None = None
    version: int | None = None
    ctime: int | None = None  # of all its files, by `ctime_of`; None from an earlier release
    labels: tuple[int, ...] = ()
    group: str = ""
    stamp: str = ""
    annotation: str = ""  # a digest of its boxes, mask or columns
    sha256: str = ""  # of the image as it is stored, or of the record if it has no image
    source_sha256: str = ""  # of the source file, if that differs
    phash: str = ""  # the signature of the source image
    image: tuple[str, int, int] = ("", 0, 0)  # the source's format, and the stored height and width
    source_size: tuple[int, int] | None = None  # before any resizing or tiling
    signs: tuple[str, ...] = ()
    tallies: dict[str, int] = {}  # its share of its task's
    keys: tuple[str, ...] = ()  # of its samples, if the record is a batch
    has_record: bool = True  # if not, it is made from the note of a rejected or skipped sample

    @property
    def digest(self) -> str:
        """Gives the SHA-256 of the source image. In an old row that of the stored one stands for it."""
        return self.source_sha256 or self.sha256

    @property
    def location(self) -> str:
        """Gives the path for people. A video's frames share one file, so theirs end in #<number>."""
        return f"{self.path}#{self.key.rpartition('#')[2]}" if self.image[0] == "VIDEO" else self.path


class Member(NamedTuple):
    """Holds the rows of a sample that a shard accounts for. One that was rejected or skipped has no record."""

    rows: Sequence[Row]

    @property
    def records(self) -> int:
        return len(self.rows) if self.row.has_record else 0

    @property
    def row(self) -> Row:
        """Gives one row for the whole sample, with the classes of all its tiles."""
        if len(self.rows) == 1:
            return self.rows[0]
        labels = dict.fromkeys(label for row in self.rows for label in row.labels)
        return msgspec.structs.replace(self.rows[0], labels=tuple(labels))


_ENCODER, _DECODER = msgspec.json.Encoder(), msgspec.json.Decoder(Row)


def ctime_of(files: Iterable[FileRef]) -> int:
    return sum(file.ctime for file in files) % (1 << 63)


def row_of(
    key: str, files: Sequence[FileRef], labels: Sequence[int], group: str, further: Mapping[str, Any], phash: str
) -> dict[str, Any]:
    """Gives a row as it is stored. `further` has what the encoder and the engine say of the record."""
    row: dict[str, Any] = {"key": key, "path": files[0].location if files else key}
    if files:
        row["size"], row["version"], row["ctime"] = files[0].size, files[0].version, ctime_of(files)
    if labels:
        row["labels"] = labels
    if group:
        row["group"] = group
    row.update(further)
    if phash:
        row["phash"] = phash
    return row


def serialize(rows: Sequence[Mapping[str, Any]]) -> bytes:
    """Gives the rows' lines, in ASCII. msgspec is five times as fast as `json`, but cannot escape other characters."""
    with suppress(UnicodeEncodeError, TypeError):
        if (lines := _ENCODER.encode_lines(rows)).isascii():
            return lines
    return "".join(json.dumps(row, separators=(",", ":")) + "\n" for row in rows).encode()


def parse(path: str, data: bytes, records: int) -> Iterator[list[Row]]:
    """Yields a file's rows in batches, which parse twice as fast as single lines."""
    try:
        if data.count(b"\n") != records or (data and not data.endswith(b"\n")):
            raise ValueError
        start = 0
        while start < len(data):
            end = data.index(b"\n", min(start + _BATCH_BYTES, len(data) - 1))
            rows, start = _parse_batch(data[start:end]), end + 1
            records -= len(rows)
            if not rows or records < 0 or (records and start == len(data)):  # a line is blank, or has two rows
                raise ValueError
            yield rows
    except (ValueError, TypeError):
        raise ShardsmithError(f"{path} is damaged. Delete the file and convert again.") from None


def _parse_batch(data: bytes) -> list[Row]:
    try:
        return _DECODER.decode_lines(data)
    except msgspec.DecodeError:  # it refuses the surrogates of a name that is not UTF-8
        known, rows = Row.__struct_fields__, map(json.loads, data.split(b"\n"))
        return [Row(**{name: _frozen(row[name]) for name in known if name in row}) for row in rows]


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def read_file(dataset: Draft, task: Task, shard: Shard) -> bytes | None:
    """Gives a shard's share of the table as it is stored, or None if it is missing or is not what was written."""
    name = manifest.sources_file(shard.name)
    try:
        data = storage.read_bytes(dataset.locate(name))
    except NotFoundError:
        return None
    return data if task.digests[name] in ("", manifest.digest_of(data)) else None


def read_rows(dataset: Draft, task: Task, shard: Shard, data: bytes | None = None) -> list[Row] | None:
    """Gives the rows of a shard's records, or None if they are missing or damaged. `data` is their file, if at hand."""
    if data is None and (data := read_file(dataset, task, shard)) is None:
        return None
    try:
        rows = [row for batch in parse(shard.name, data, shard.records) for row in batch]
    except ShardsmithError:
        return None
    for row in rows:
        if row.ctime is None:
            upgrades.complete_row(row, task, shard)
    return rows


def read_samples(dataset: Draft, task: Task, shard: Shard, data: bytes | None = None) -> list[Member] | None:
    """Gives the samples that have records in a shard, in their order, or None if its rows are missing or damaged."""
    if (rows := read_rows(dataset, task, shard, data)) is None:
        return None
    return [Member(list(run)) for _, run in itertools.groupby(rows, lambda row: (row.key, row.path))]


def read_members(dataset: Draft, task: Task) -> list[Member] | None:
    """Gives the samples of a task that wrote one shard, and then those that it rejected or skipped."""
    samples, notes = read_samples(dataset, task, task.shards[0]), integrity.read_notes(dataset.output, task)
    if samples is None or notes is None:
        return None
    unwritten = (
        Row(note["key"], note["path"], ctime=note.get("ctime"), stamp=note["stamp"], has_record=False)
        for note in notes
        if "key" in note
    )
    return samples + [Member([row]) for row in unwritten]


def samples_in(members: Iterable[Member]) -> list[tuple[Row, int]]:
    """Gives each sample's first row and its number of records, which is 0 for a sample inside a batch."""
    found = []
    for member in members:
        keys = dict.fromkeys(key for row in member.rows for key in row.keys)
        found += [(Row(key, key, 0), 0) for key in keys] or [(member.row, member.records)]
    return found
