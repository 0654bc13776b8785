"""Reads Parquet files a few rows at a time, so that memory follows the size of a page and not of a row group."""

import itertools
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from shardsmith import storage
from shardsmith.errors import ShardsmithError, StorageError, Unusable
from shardsmith.formats import limits
from shardsmith.storage import FileRef
from shardsmith.storage.base import RangeReader, changed_since_listing

_BUFFER_BYTES = 1 << 20
_BATCH_BYTES = 2 << 20
_MOST_IMAGES_AT_ONCE = 64  # a dictionary of repeated images makes a row group look far smaller than it is
_ROWS_AT_ONCE = 10_000
_LFS_POINTER = b"version https://git-lfs"


class Span(NamedTuple):
    """Describes row groups that follow one another."""

    groups: range
    rows: range  # numbered through the file, from 0


class ParquetFile:
    """Reads one Parquet file.

    A column is named by its path, such as `image.bytes`. Damage to its data raises Unusable.
    """

    def __init__(self, file: FileRef) -> None:
        import pyarrow.parquet

        self.file = file
        self._storage_fault: StorageError | None = None
        if file.zip_entry:
            raise ShardsmithError(f"{file.location} is a Parquet file inside a zip. Unzip {file.path} first.")
        if file.size == storage.UNREADABLE:
            raise ShardsmithError(f"{file.location} is a dangling link or a special file. Download it again.")
        # Arrow reads a local file itself, which spares a copy of each page.
        self._is_direct = file.offset is None and not storage.store_of(file.path).IS_SERVICE
        try:
            with self._explained():
                stream = pyarrow.OSFile(os.fsencode(file.path)) if self._is_direct else RangeReader(file, self._read)
                self._reader = pyarrow.parquet.ParquetFile(
                    stream, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
                )
                self.schema = self._reader.schema_arrow
                self._footer = self._reader.metadata
                self._leaves = {column.path: place for place, column in enumerate(self._reader.schema)}
                counts = list(map(self.rows_in, range(self._footer.num_row_groups)))
                if min(counts, default=0) < 0 or sum(counts) != self.rows:
                    raise ValueError("its footer's counts of rows disagree")
        except Unusable as fault:
            if RangeReader(file, storage.read).read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise ShardsmithError(f"{file.location} is only a Git LFS pointer. Run `git lfs pull`.") from None
            raise ShardsmithError(f"{file.location} is cut short, or {fault.detail} Download it again.") from None
        if max(counts, default=0) > limits.MOST_GROUP_ROWS:
            raise ShardsmithError(
                f"{file.location} is over the limit of {limits.MOST_GROUP_ROWS:,} rows in a row group. Write it again "
                "with smaller ones."
            )

    @property
    def rows(self) -> int:
        return self._footer.num_rows

    def spans(self, column: str, most_bytes: int, most_rows: int) -> Iterator[Span]:
        """Divides the file into spans that end once they have that much of the column."""
        self._check_chunks(column)
        first_group = first_row = row = size = 0
        for group in range(count := self._footer.num_row_groups):
            row += self.rows_in(group)
            size += self._bytes_of(column, group)
            if size >= most_bytes or row - first_row >= most_rows or group == count - 1:
                yield Span(range(first_group, group + 1), range(first_row, row))
                first_group, first_row, size = group + 1, row, 0

    def mean_bytes(self, column: str, groups: range) -> int:
        """Gives about how large a cell is, without reading any."""
        rows = sum(map(self.rows_in, groups))
        return max(1, sum(self._bytes_of(column, group) for group in groups) // max(1, rows))

    def read_rows(self, columns: Sequence[str], groups: range | None = None) -> Iterator[dict[str, Any]]:
        """Yields these small columns as Python's values. Of a struct it gives only the fields that are named."""
        groups = range(self._footer.num_row_groups) if groups is None else groups
        return self._in_batches(columns, groups, _ROWS_AT_ONCE, lambda batch: batch)

    def read_bytes(self, column: str, group: int) -> Iterator[bytes | None]:
        """Yields the cells of a binary column in one row group."""
        at_once = min(_MOST_IMAGES_AT_ONCE, 1 + _BATCH_BYTES // self.mean_bytes(column, range(group, group + 1)))
        return self._in_batches([column], range(group, group + 1), at_once, _only_field)

    def paths_without_bytes(self, column: str, groups: range) -> dict[int, str]:
        """Gives the `path` beside each empty cell of `NAME.bytes`, by its row's place in these groups."""
        name, found, start = column.removesuffix(".bytes"), dict[int, str](), 0
        for group in groups if f"{name}.path" in self._leaves else ():
            chunk = self._footer.row_group(group).column(self._leaves[column])
            counts = chunk.physical_type == "BYTE_ARRAY" and chunk.statistics  # of another type, Arrow would abort
            with suppress(Unusable):  # the damage is met again when the images are read
                if counts and counts.null_count:
                    rows = zip(
                        self.read_rows([f"{name}.path"], range(group, group + 1)),
                        self.read_bytes(column, group),
                        strict=False,
                    )
                    paths = ((row[name] or {}).get("path") if data is None else None for row, data in rows)
                    found |= {place: path for place, path in enumerate(paths, start) if isinstance(path, str)}
            start += self.rows_in(group)
        return found

    def rows_in(self, group: int) -> int:
        return self._footer.row_group(group).num_rows

    def _check_chunks(self, column: str) -> None:
        """Arrow aborts the process when asked about a chunk whose entry in the footer is damaged.

        It raises when told to read that chunk, so we start to read each from a stream that gives nothing.
        """
        import pyarrow.parquet

        requests: list[FileRef] = []

        def give_nothing(span: FileRef) -> bytes:
            requests.append(span)
            return b""

        probe = pyarrow.parquet.ParquetFile(
            RangeReader(self.file, give_nothing), metadata=self._footer, pre_buffer=False
        )
        for group in range(self._footer.num_row_groups):
            requests.clear()
            try:
                with self._explained():
                    probe.reader.read_row_group(group, [self._leaves[column]], use_threads=False)
            except Unusable as fault:
                if not requests:
                    raise ShardsmithError(
                        f"{self.file.location} is damaged: {fault.detail} Download it again."
                    ) from None

    def _bytes_of(self, column: str, group: int) -> int:
        return self._footer.row_group(group).column(self._leaves[column]).total_uncompressed_size

    def _in_batches(
        self, columns: Sequence[str], groups: range, at_once: int, select: Callable[[Any], Any]
    ) -> Iterator[Any]:
        left = sum(map(self.rows_in, groups))
        with self._explained():
            for batch in self._reader.iter_batches(at_once, groups, list(columns), use_threads=False) if left else ():
                self._check_version()
                left -= len(batch)
                yield from select(batch).to_pylist()
            if left:
                raise ValueError("it has another number of rows than its footer says")

    def _check_version(self) -> None:
        if self._is_direct and not storage.is_current(self.file):
            raise changed_since_listing(self.file)

    def _read(self, span: FileRef) -> bytes:
        try:
            return storage.read(span)
        except StorageError as fault:
            self._storage_fault = fault
            raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Arrow reports both damage and a failed read as OSError, and only damage may become a rejection."""
        import pyarrow

        try:
            yield
        except MemoryError:
            raise
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            if self._storage_fault:
                raise self._storage_fault from None
            self._check_version()
            if code := getattr(error, "errno", None):
                raise StorageError(f"Cannot read {self.file.path}: {os.strerror(code)}.") from error
            why = " ".join(str(error).split())[:200].rstrip(".")
            raise Unusable("damaged", f"its Parquet data cannot be read: {why}.") from None


def _only_field(batch: Any) -> Any:
    cells = batch.column(0)
    return cells.flatten()[0] if cells.type.num_fields else cells


def images(file: FileRef, column: str, first_group: int, end_group: int) -> Iterator[bytes | Unusable]:
    """Yields a block's item for each row of these groups. Damage costs only the rest of its own group."""
    import pyarrow

    opened = ParquetFile(file)
    for group in range(first_group, end_group):
        pyarrow.default_memory_pool().release_unused()  # or it keeps the pages of several groups
        left = opened.rows_in(group)
        try:
            for cell in itertools.islice(opened.read_bytes(column, group), left):
                left -= 1
                yield (
                    Unusable(
                        "missing",
                        f"its cell of {column} is empty, and has no path that leads to a file. Embed the images",
                    )
                    if cell is None
                    else cell
                )
        except Unusable as fault:
            yield from itertools.repeat(Unusable(fault.reason, fault.detail), left)
