"""Reads a table, or Parquet files, of images' URLs as the input of `classification`."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from shardsmith import storage
from shardsmith.common.text import without_secrets
from shardsmith.common.threads import batched
from shardsmith.core.statistics import ClassStats, InputStats
from shardsmith.errors import ShardsmithError
from shardsmith.formats import hugging_face
from shardsmith.formats.parquet import ParquetFile
from shardsmith.formats.tables import TableRow
from shardsmith.samples import Listed, Rejection, Sample
from shardsmith.sources.folders.explored import explored
from shardsmith.sources.layouts import Fit, InputLayout, unless_damaged
from shardsmith.sources.shards.finding import ShardInput, find_shards, hub_splits
from shardsmith.sources.shards.parquet_columns import image_columns
from shardsmith.sources.shards.parquet_rows import EXTENSION, read_rows
from shardsmith.sources.table.label_columns import LabelColumns
from shardsmith.sources.table.label_tables import LabelTable, as_cells
from shardsmith.sources.urls.columns import ROWS_TO_SEARCH, UrlColumn, find_url_column
from shardsmith.storage import FileRef, links
from shardsmith.trees import Tree

_PIECE = 10_000
_START_BYTES = 64 << 10


@dataclass(frozen=True)
class UrlList(InputLayout):
    """Follows the rules of any table for labels, splits and columns. Listing asks no server."""

    name: ClassVar[str] = "urls"
    reads_splits: ClassVar[bool] = True

    table: LabelTable
    sets_splits: bool = False  # a flag names or deals the splits, so a single one in the files' names gives way

    def fit(self, root: Tree) -> Fit:
        fits = bool(self._column_in(self.table.path, self._first_rows(root)))
        return Fit(fits, f"it has {'a' if fits else 'no'} column of URLs")

    def _first_rows(self, root: Tree) -> Sequence[TableRow]:
        if self.table.is_named_like_one and (file := storage.stat(self.table.path)):
            with storage.open_listed(file, _START_BYTES) as stream:  # spares a table of files a second reading
                has_urls = b"http" in stream.read(_START_BYTES).replace(b"\0", b"").lower()
            return self.table.read_rows(file.path) if has_urls else ()
        found = _parquet_files(root)
        if not found.shards or found.images or any(key.endswith(".tar") for key, _ in found.others):
            return ()  # beside the images themselves, URLs only say where they came from
        with unless_damaged():  # the layout of Parquet files names the damage
            opened = ParquetFile(found.shards[0][1])
            return () if image_columns(opened) else list(itertools.islice(_rows_of(opened), ROWS_TO_SEARCH))
        return ()

    def _column_in(self, path: str, rows: Sequence[TableRow]) -> UrlColumn | None:
        return find_url_column(path, rows, self.table.columns.path, self.table.root)

    def pieces(self, root: Tree) -> Iterator[list[Listed]]:
        found = ShardInput() if self.table.fits() else _parquet_files(root)
        if not found.shards:
            return batched(self._list(self.table.read_rows(self.table.path), {}), _PIECE)
        found, splits = hub_splits(explored(root), found, self.table.text_encoding)
        if self.sets_splits and len(set(splits.values())) == 1:
            splits = dict.fromkeys(splits, "")
        rows, split_of_line = _joined((file, splits[key]) for key, file in found.shards)
        declared = _class_names(ParquetFile(found.shards[0][1]))
        listed = self._list(rows, split_of_line, declared)
        return batched(itertools.chain(listed, found.list_others()), _PIECE)

    def _list(
        self, rows: list[TableRow], split_of_line: dict[int, str], declared: dict[str, Sequence[str]] | None = None
    ) -> Iterator[Listed]:
        """`declared` has the classes' names for the columns that hold their numbers."""
        table = replace(self.table, root="/", dataset="")  # a URL is its own key, and no file is looked for
        if not (column := self._column_in(table.path, rows)):
            raise ShardsmithError(f"{table.path} has no column of http(s) URLs. Check --input and --path_column.")
        columns = self._columns_of(rows, column)
        label = columns.names[columns.labels[0]] if columns.names and len(columns.labels) == 1 else ""
        if names := (declared or {}).get(label):
            columns = _with_class_names(columns, names)
            yield ClassStats({name: number for number, name in enumerate(names)})

        usable, found, splits = [], dict[str, links.Link](), dict[str, str]()
        checksums = column.checksums.items()
        for row in columns.rows:
            cells = row.cells + ("",) * (columns.width - len(row.cells))
            url, split = str(cells[columns.path]), split_of_line.get(row.line, "")
            try:
                name = links.name_of(url)
            except ValueError:
                detail = f"{without_secrets(url.partition('?')[0])[:80]!r} is no http(s) URL"
                yield Rejection(f"{table.path}:{row.line}", "no_url", detail, split)
                continue
            digests = tuple((algorithm, cells[at].lower()) for algorithm, at in checksums if cells[at])
            found.setdefault(name, links.Link(url, digests))
            splits[name] = split if splits.get(name, "train") == "train" else splits[name]  # held out once, always
            usable.append(row)

        entries, settled = table.entries_of(columns._replace(rows=usable, tidy=links.name_of), splits.__getitem__, ())
        yield from (InputStats(has_links=True), *settled)
        for name, entry in entries.items():
            files, split_key = (links.reference(found[name]),), name if table.divides else ""
            yield Sample(name, entry.split, files, entry.labels, entry.extra, entry.group, (), split_key)

    def _columns_of(self, rows: list[TableRow], column: UrlColumn) -> LabelColumns:
        """Leaves the checksums' columns unnamed, unless they are wanted, so that none is offered as the labels."""
        table, wanted = self.table, self.table.wanted
        if header := column.header:
            stored = wanted.pick(header.cells).values() if wanted else ()
            spent = [at for at in column.checksums.values() if header.cells[at] not in stored]
            unnamed = tuple("" if at in spent else cell for at, cell in enumerate(header.cells))
            rows = [header._replace(cells=unnamed), *(row for row in rows[rows.index(header) :] if row[1] != header[1])]
        columns = table.columns_of(table.path, rows, table.columns._replace(path=column.choice))
        if wanted:
            wanted.check_found(columns.further, table.path, columns.names)
        return columns


def _parquet_files(root: Tree) -> ShardInput:
    return find_shards(explored(root), EXTENSION, outright=False)


def _rows_of(file: ParquetFile, names: Sequence[str] = ()) -> Iterator[TableRow]:
    """Yields the header, and then each row as a table would hold it."""
    names = tuple(names or file.schema.names)
    yield TableRow(0, names)
    for number, cells in enumerate(map(as_cells, read_rows(file, file.schema.names)), 1):
        yield TableRow(number, tuple(cells.get(name.strip(), "") for name in names))


def _joined(files: Iterable[tuple[FileRef, str]]) -> tuple[list[TableRow], dict[int, str]]:
    """Gives the rows of all the files under one header, numbered through, and the split of each by its file."""
    opened = [(ParquetFile(file), split) for file, split in files]
    names = tuple(dict.fromkeys(name for file, _ in opened for name in file.schema.names))
    rows, splits = [TableRow(0, names)], {}
    for file, split in opened:
        for _, cells in itertools.islice(_rows_of(file, names), 1, None):
            splits[len(rows)] = split
            rows.append(TableRow(len(rows), cells))
    return rows, splits


def _class_names(file: ParquetFile) -> dict[str, Sequence[str]]:
    features = hugging_face.in_schema(file.schema.metadata)
    return {column: found.names for column, feature in features.items() if (found := hugging_face.names_of(feature))}


def _with_class_names(columns: LabelColumns, names: Sequence[str]) -> LabelColumns:
    """Hugging Face writes -1 where there is no label."""
    named, at = {"-1": ""} | {str(number): name for number, name in enumerate(names)}, columns.labels[0]
    rows = [
        TableRow(line, (*cells[:at], named.get(cells[at], cells[at]), *cells[at + 1 :])) for line, cells in columns.rows
    ]
    return columns._replace(rows=rows)
