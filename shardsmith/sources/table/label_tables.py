"""Reads a table of paths and labels as the input of `classification`. docs/tables.md gives the rules."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shardsmith import storage
from shardsmith.common.threads import batched
from shardsmith.core.class_ids import whole_number
from shardsmith.core.columns import Wanted
from shardsmith.core.parts import Source
from shardsmith.core.statistics import ClassStats, understood
from shardsmith.dataset import manifest
from shardsmith.errors import ShardsmithError
from shardsmith.formats import limits, tables, text_files
from shardsmith.formats.cells import Text, as_cell, trimmed
from shardsmith.formats.tables import TableRow
from shardsmith.samples import Cells, Listed, Rejection, Sample, Skipped
from shardsmith.sources.captions import Captions, caption_files
from shardsmith.sources.table import further_columns, long_tables, table_paths
from shardsmith.sources.table.entries import (
    TableEntry,
    has_several_labels,
    merge_rows,
    read_entries,
    warn_of_lookalikes,
    with_splits,
)
from shardsmith.sources.table.further_columns import WantedCells
from shardsmith.sources.table.label_cells import refuse_measurements
from shardsmith.sources.table.label_columns import Choices, LabelColumns, find_columns
from shardsmith.storage import FileRef

_EXTENSIONS = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json", ".xlsx", ".xls", ".ods")
_LEFT_OUT_AT_ONCE = 10_000


class TablePiece(NamedTuple):
    """Holds a piece of a table, whose files one worker looks for."""

    folders: Sequence[tuple[str, Sequence[TableEntry]]]
    settled: Sequence[Listed] = ()


class _Whole(NamedTuple):
    """Holds what the fate of one row needs to know of all the others."""

    root: str
    start: str  # of the keys
    needs_split: bool
    labelled: frozenset[str]  # the splits in which a row needs a label


class TableBlock(NamedTuple):
    """Holds some entries of a long table, which one worker finishes and looks for."""

    packed: Sequence[bytes]
    whole: _Whole


@dataclass(frozen=True, kw_only=True)
class LabelTable(Source):
    """Lists the images that a table names."""

    path: str
    columns: Choices = field(default_factory=Choices)
    separator: str | None = None  # between the labels in a cell
    root: str | None = None  # what paths are relative to
    text_encoding: str | None = None
    divides: bool = False  # a step gives splits to the rows that have none
    wants: Callable[[str], bool] | None = None  # a row with no such class is skipped, even if its file is missing
    dataset: str = ""  # the output, if this run may add to it: the keys that it has must stay valid
    job: str = ""
    appends: bool = False
    wanted: Wanted | None = None  # further columns

    @property
    def captions(self) -> Captions | None:
        return Captions.of(self.wanted, self.text_encoding)

    @property
    def is_named_like_one(self) -> bool:
        return self.path.lower().endswith(_EXTENSIONS)

    def fits(self) -> bool:
        return self.is_named_like_one and storage.stat(self.path) is not None

    def pieces(self) -> Iterator[TablePiece | TableBlock]:
        limit = limits.TABLE if self.wanted else limits.LONG_TABLE
        rows = tables.row_reader(self.path, text_files.read(self.path, limit), self.text_encoding, bool(self.wanted))
        first = (
            tables.held(self.path, rows()) if self.wanted else [*itertools.islice(rows(), long_tables.BLOCK_ROWS + 1)]
        )
        if self.wanted or len(first) <= long_tables.BLOCK_ROWS:
            return self.pieces_of(self.columns_of(self.path, first, self.columns))
        return self._blocks(rows)

    def _blocks(self, rows: Callable[[], Iterator[TableRow]]) -> Iterator[TablePiece | TableBlock]:
        table, excerpt = self.path, long_tables.excerpt(self.path, rows())
        columns = self.columns_of(table, excerpt.telling, self.columns)
        settled = self._opening(columns)
        root, columns = self._located(columns)
        some = read_entries(table, columns, self.separator, [], columns.like_rows(excerpt.sampled))
        sampled = [entry.path for entry in some]
        is_remote = any(storage.root(table_paths.resolve(root, path)) != "/" for path in sampled)
        blocks = long_tables.Blocks(table, root, sampled, is_remote)
        blocks.add(read_entries(table, columns, self.separator, settled, columns.like_rows(rows())))
        del rows  # and the table's text with it

        def in_its_group(entry: TableEntry) -> TableEntry:
            return entry._replace(split=entry.split or blocks.leaders.get(entry.group, entry).split)

        kinds = sorted(blocks.kinds.values())
        relative = dict(blocks.outermost)
        relative |= {
            full: full != path for path in sampled if (full := table_paths.resolve(root, path)) not in relative
        }
        whole = self._whole(root, relative, kinds, settled)
        further_columns.mention_unused(table, columns)
        yield from (TablePiece((), batch) for batch in batched(settled, _LEFT_OUT_AT_ONCE))
        follows = blocks.leaders and not all(entry.split for entry in kinds)
        yield from (TableBlock(packed, whole) for packed in blocks.take(in_its_group if follows else None))

    def read_rows(self, path: str) -> list[tables.TableRow]:
        return tables.held(path, tables.row_reader(path, None, self.text_encoding, typed=self.wanted is not None)())

    def columns_of(self, path: str, rows: Sequence[tables.TableRow], choices: Choices) -> LabelColumns:
        columns = find_columns(path, rows, choices, self.wanted)
        return further_columns.with_further(path, columns, self.wanted)

    def pieces_of(self, columns: LabelColumns) -> Iterator[TablePiece]:
        """Does as `pieces`, for rows that are in memory."""
        if self.wanted:
            found = [*columns.further, *further_columns.captions_to_find(self.wanted, columns.further)]
            self.wanted.check_found(found, self.path, columns.names)
        kept, settled = self.entries_of(columns)
        yield from _divided(kept, settled)

    def entries_of(
        self,
        columns: LabelColumns,
        split_of: Callable[[str], str] | None = None,
        texts: Sequence[FileRef] | None = None,
    ) -> tuple[dict[str, TableEntry], list[Listed]]:
        """Gives the images to look for, by path, and all that is settled without looking.

        `split_of` gives the split of a path whose row has none. `texts` are the files that may hold captions,
        if they are listed already.
        """
        table, settled = self.path, self._opening(columns)
        root, columns = self._located(columns)
        entries, relative = merge_rows(table, root, list(read_entries(table, columns, self.separator, settled)))
        if split_of:
            entries = [entry._replace(split=entry.split or split_of(entry.path)) for entry in entries]
        kept = self._kept(entries, relative, self._whole(root, relative, entries, settled), settled)
        if self.wanted:
            return self._with_values(self.wanted, columns, kept, texts, settled), settled
        further_columns.mention_unused(table, columns)
        return kept, settled

    def _located(self, columns: LabelColumns) -> tuple[str, LabelColumns]:
        if self.root:
            return self.root, columns
        root, tidy = table_paths.find_root(self.path, ("".join(cells[columns.path :][:1]) for _, cells in columns.rows))
        return root, columns._replace(tidy=tidy)

    def _opening(self, columns: LabelColumns) -> list[Listed]:
        if not (self.wants or self.separator):
            refuse_measurements(self.path, columns)
        return [understood(f"The table {self.path.rpartition('/')[2]} gives {columns.describe()}.")]

    def _whole(
        self, root: str, relative: Mapping[str, bool], entries: Sequence[TableEntry], settled: list[Listed]
    ) -> _Whole:
        """`entries` need only show each combination of labels and split, and `relative` the outermost paths."""
        earlier = manifest.growing_parts(self.dataset, self.job, self.appends).values()
        settled += warn_of_lookalikes(self.path, entries)
        labels = {label for entry in entries for label in entry.labels}
        if labels and all(whole_number(label) is not None for label in labels):
            settled.append(ClassStats(are_ids=True))
        has_lists = any(len(entry.labels) > 1 for entry in entries)
        return _Whole(
            root,
            table_paths.key_start(root, relative, self.dataset, earlier),
            not self.divides and any(entry.split for entry in entries),
            frozenset(() if has_lists else (entry.split for entry in entries if entry.labels)),
        )

    def _kept(
        self, entries: Sequence[TableEntry], relative: Mapping[str, bool], whole: _Whole, settled: list[Listed]
    ) -> dict[str, TableEntry]:
        table, names = self.path, table_paths.name_files(whole.root, whole.start, relative)
        if several := has_several_labels(table, entries, bool(self.separator) or "," in (self.columns.label or "")):
            settled.append(ClassStats(are_several=True))
        kept = {}
        for entry in with_splits(table, entries, whole.needs_split, settled):
            if self.wants and entry.labels and not any(map(self.wants, entry.labels)):
                settled.append(Skipped(1, entry.split))
            elif not (entry.labels or several) and entry.split in whole.labelled:
                detail = f"line {entry.line} of {table} gives it no label"
                settled.append(Rejection(entry.path, "no_class", detail, entry.split))
            else:
                kept[entry.path] = TableEntry(*entry[:5], *names[entry.path], entry.rows)
        return kept

    def _with_values(
        self,
        wanted: Wanted,
        columns: LabelColumns,
        entries: Mapping[str, TableEntry],
        texts: Sequence[FileRef] | None,
        settled: list[Listed],
    ) -> dict[str, TableEntry]:
        captions = {}
        if (reader := self.captions) and further_columns.captions_to_find(wanted, columns.further):
            files = caption_files(entries, table_paths.find_texts(entries) if texts is None else texts)
            if not files and texts is None:
                wanted.check_found(columns.further, self.path, columns.names)
            captions = reader.read_all(files)
        images = ((path, entry.split, entry.rows or [WantedCells(entry.line, {})]) for path, entry in entries.items())
        extras, listed = further_columns.settle_values(self.path, columns, wanted, images, captions)
        settled += listed
        return {path: entries[path]._replace(rows=(), extra=extra) for path, extra in extras.items()}

    def list_piece(self, piece: TablePiece | TableBlock) -> Iterator[Listed]:
        if isinstance(piece, TableBlock):
            settled: list[Listed] = []
            entries, relative = merge_rows(self.path, piece.whole.root, long_tables.unpack(piece.packed))
            for each in _divided(self._kept(entries, relative, piece.whole, settled), settled):
                yield from self.list_piece(each)
            return
        yield from piece.settled
        files = table_paths.look_up([(folder, [entry.path for entry in entries]) for folder, entries in piece.folders])
        for entry in (entry for _, entries in piece.folders for entry in entries):
            if file := files.get(entry.path):
                split_key = entry.split_key if self.divides else ""
                yield Sample(entry.key, entry.split, (file,), entry.labels, entry.extra, entry.group, (), split_key)
            else:
                yield self.missing(entry)

    def missing(self, entry: TableEntry) -> Rejection:
        detail = f"line {entry.line} of {self.path} names it, but there is no such file"
        return Rejection(entry.path, "missing", detail, entry.split)


def _divided(kept: Mapping[str, TableEntry], settled: Sequence[Listed]) -> Iterator[TablePiece]:
    yield from (TablePiece((), batch) for batch in batched(settled, _LEFT_OUT_AT_ONCE))
    for folders in table_paths.divide(list(kept)):
        yield TablePiece([(folder, [kept[path] for path in paths]) for folder, paths in folders])


def as_cells(row: Any) -> Cells:
    """Takes a dict or a named tuple, and writes its values as a table would hold them."""
    values = row._asdict() if hasattr(row, "_asdict") else row
    if not isinstance(values, Mapping):
        raise ShardsmithError(f"A row must be a dict with keys such as `path` and `label`, but one is {row!r:.80}.")
    return {str(name).strip(): _cell(value) for name, value in values.items()}


def _cell(value: Any) -> str:
    cell = as_cell(sorted(value, key=str) if isinstance(value, set) else value)
    return trimmed(cell) if isinstance(cell, Text) else cell


def pieces_of_rows(table: LabelTable, rows: Iterable[Cells]) -> Iterator[TablePiece]:
    """Rows come in no order, so they are sorted, and a message's line number counts in that order."""
    rows = list(rows)
    names = tuple(sorted({name for row in rows for name in row}))
    lines = sorted(filter(any, (tuple(row.get(name, "") for name in names) for row in rows)))
    if not lines:
        raise ShardsmithError(f"No row reached the dataset {table.dataset}".rstrip() + ", so nothing was written.")
    numbered = [TableRow(number, cells) for number, cells in enumerate([names, *lines])]
    return table.pieces_of(table.columns_of(table.path, numbered, table.columns))
