"""A table of paths and labels as the input of `classification`. docs/tables.md gives the rules."""

import logging
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shardsmith import flags, storage
from shardsmith.common.threads import batched
from shardsmith.core.class_ids import LOOKALIKES_TOLD, lookalikes
from shardsmith.core.columns import Wanted
from shardsmith.core.parts import Source
from shardsmith.core.samples import SEVERAL_LABELS, Listed, Rejection, Sample, Skipped, understood
from shardsmith.core.splitting import choose_split
from shardsmith.dataset import manifest
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.formats import tables
from shardsmith.sources.captions import Captions, caption_files
from shardsmith.sources.table import further_columns, table_paths
from shardsmith.sources.table.further_columns import Cells
from shardsmith.sources.table.label_cells import label_reader, refuse_measurements
from shardsmith.sources.table.label_columns import Choices, Columns, find_columns, split_in_cell
from shardsmith.storage import FileRef

logger = logging.getLogger(__name__)


_EXTENSIONS = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson", ".json", ".xlsx", ".xls", ".ods")
_NOT_TEXT = re.compile("[\x00-\x08\n-\x1f\ud800-\udfff]")
_LEFT_OUT_AT_ONCE = 10_000


class Entry(NamedTuple):
    """One image, from one row or more."""

    line: int  # the first
    path: str
    labels: tuple[str, ...]
    split: str
    group: str
    key: str = ""
    rows: Sequence[Cells] = ()  # if further columns are wanted
    extra: Any = None  # what comes of them


class Batch(NamedTuple):
    """A piece of a table, whose files one worker looks for."""

    folders: Sequence[tuple[str, Sequence[Entry]]]
    settled: Sequence[Listed] = ()


@dataclass(frozen=True, kw_only=True)
class LabelTable(Source):
    """It divides among splits by itself, since a row follows its group."""

    path: str
    columns: Choices = field(default_factory=Choices)
    separator: str | None = None  # between the labels in a cell
    root: str | None = None  # what paths are relative to
    text_encoding: str | None = None
    fractions: Mapping[str, float] | None = None
    defers: bool = False  # a step divides by the fractions instead, and is told each sample's group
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

    def pieces(self) -> Iterator[Batch]:
        return self.pieces_of(self.columns_of(self.path, self.read_rows(self.path), self.columns))

    def read_rows(self, path: str, data: bytes | None = None) -> list[tables.Row]:
        return tables.read_rows(path, data, self.text_encoding, typed=self.wanted is not None)

    def columns_of(self, path: str, rows: Sequence[tables.Row], choices: Choices) -> Columns:
        columns = find_columns(path, rows, choices, not self.fractions, self.wanted)
        return further_columns.with_further(path, columns, self.wanted)

    def pieces_of(self, columns: Columns) -> Iterator[Batch]:
        """Does as `pieces`, for rows that are in memory."""
        if self.wanted:
            found = [*columns.further, *further_columns.captions_to_find(self.wanted, columns.further)]
            self.wanted.check_found(found, self.path, columns.names)
        wanted, settled = self.entries_of(columns)
        yield from (Batch((), batch) for batch in batched(settled, _LEFT_OUT_AT_ONCE))
        for folders in table_paths.divide(list(wanted)):
            yield Batch([(folder, [wanted[path] for path in paths]) for folder, paths in folders])

    def entries_of(
        self,
        columns: Columns,
        split_of: Callable[[str], str] | None = None,
        texts: Sequence[FileRef] | None = None,
    ) -> tuple[dict[str, Entry], list[Listed]]:
        """Gives the images to look for, by path, and all that is settled without looking.

        `split_of` gives the split of a path whose row has none. `texts` are the files that may hold captions,
        if they are listed already.
        """
        table = self.path
        if not (self.wants or self.separator):
            refuse_measurements(table, columns)
        settled: list[Listed] = [understood(f"The table {table.rpartition('/')[2]} gives {columns.describe()}.")]
        rows = list(_read_entries(table, columns, self.separator, settled))
        root = self.root or table_paths.find_root(table, [row.path for row in rows])
        entries, relative = _merge(table, root, rows)
        if split_of:
            entries = [entry._replace(split=entry.split or split_of(entry.path)) for entry in entries]
        earlier = manifest.growing_parts(self.dataset, self.job, self.appends).values()
        names = table_paths.name_files(root, relative, self.dataset, earlier)

        several = _has_several_labels(table, entries)
        settled += _warn_of_lookalikes(table, entries)
        entries = _with_splits(table, entries, names, self.fractions, self.defers, settled)
        labelled = {entry.split for entry in entries if entry.labels}
        wanted = {}
        for entry in entries:
            if self.wants and entry.labels and not any(map(self.wants, entry.labels)):
                settled.append(Skipped(1, entry.split))
            elif not entry.labels and not several and entry.split in labelled:
                detail = f"line {entry.line} of {table} gives it no label"
                settled.append(Rejection(entry.path, "no_class", detail, entry.split))
            else:
                wanted[entry.path] = entry._replace(key=names[entry.path].key)

        if self.wanted:
            wanted = self._with_values(self.wanted, columns, wanted, texts, settled)
        else:
            further_columns.mention_unused(table, columns)
        return wanted, settled + [SEVERAL_LABELS] * several

    def _with_values(
        self,
        wanted: Wanted,
        columns: Columns,
        entries: Mapping[str, Entry],
        texts: Sequence[FileRef] | None,
        settled: list[Listed],
    ) -> dict[str, Entry]:
        captions = {}
        if (reader := self.captions) and further_columns.captions_to_find(wanted, columns.further):
            files = caption_files(entries, table_paths.find_texts(entries) if texts is None else texts)
            if not files and texts is None:
                wanted.check_found(columns.further, self.path, columns.names)
            captions = reader.read_all(files)
        images = ((path, entry.split, entry.rows or [Cells(entry.line, {})]) for path, entry in entries.items())
        extras, listed = further_columns.settle_values(self.path, wanted, images, captions)
        settled += listed
        return {path: entries[path]._replace(rows=(), extra=extra) for path, extra in extras.items()}

    def list_piece(self, piece: Batch) -> Iterator[Listed]:
        yield from piece.settled
        files = table_paths.look_up([(folder, [entry.path for entry in entries]) for folder, entries in piece.folders])
        for entry in (entry for _, entries in piece.folders for entry in entries):
            if file := files.get(entry.path):
                yield Sample(entry.key, entry.split, (file,), entry.labels, entry.extra, entry.group * self.defers)
            else:
                yield self.missing(entry)

    def missing(self, entry: Entry) -> Rejection:
        detail = f"line {entry.line} of {self.path} names it, but there is no such file"
        return Rejection(entry.path, "missing", detail, entry.split)


def _read_entries(table: str, columns: Columns, separator: str | None, settled: list[Listed]) -> Iterator[Entry]:
    """One for each row, with the path as it is written."""
    width, further = columns.width, columns.further.items()
    labels_of = label_reader(table, columns, separator)

    for line, cells in columns.rows:
        if len(cells) > width and not (separator and list(columns.labels) == [width - 1]):
            raise ShardsmithError(
                f"Line {line} of {table} has {len(cells)} cells, and the header has {width}. Put quotes round a cell "
                "that holds the delimiter, or give --label_separator if the last cells are further labels."
            )
        cells += ("",) * (width - len(cells))
        path = cells[columns.path]
        if not path:
            settled.append(Rejection(f"{table}:{line}", "no_path", "the row has no path"))
            continue
        try:
            labels = labels_of(cells)
            if odd := next(filter(_NOT_TEXT.search, (path, *labels)), None):
                raise ValueError(f"{odd[:60]!r} has a line break or a control character. Is a quote misplaced?")
            written = "" if columns.split is None else cells[columns.split]
            split = split_in_cell(written)
            group = "" if columns.group is None else cells[columns.group]
            split = _own_split(written) if split is None else split
            rows = [Cells(line, {name: cells[at] for name, at in further})] if further else ()
            yield Entry(line, table_paths.tidy(path), labels, split, group, "", rows)
        except ValueError as error:
            raise ShardsmithError(f"Line {line} of {table}: {error}") from None


def _own_split(cell: str) -> str:
    try:
        return flags.split_name(cell.lower())
    except ValueError as error:
        raise ValueError(f"{error}. Mend it, or give --split_column.") from None


def _merge(table: str, root: str, rows: Sequence[Entry]) -> tuple[list[Entry], dict[str, bool]]:
    """One entry for each file, with its full path, and by that path whether it was written as a relative one."""
    entries: dict[str, Entry] = {}
    relative: dict[str, bool] = {}
    for line, written, labels, split, group, _, cells, _ in rows:
        path = table_paths.resolve(root, written)
        relative[path] = relative.get(path) or path != written
        if first := entries.get(path):
            for role, old, new in (("split", first.split, split), ("group", first.group, group)):
                if old and new and old != new:
                    raise ShardsmithError(
                        f"Lines {first.line} and {line} of {table} put {written} in both {role} {old!r} and "
                        f"{role} {new!r}. Keep one of them."
                    )
            line, labels = first.line, tuple(sorted({*first.labels, *labels}))
            split, group = first.split or split, first.group or group
            cells = operator.iadd(first.rows, cells)  # in place, since one image may have very many
        entries[path] = Entry(line, path, labels, split, group, "", cells)
    if len(entries) < len(rows):
        logger.info("%d rows of %s name an image again, and are merged.", len(rows) - len(entries), table)
    return list(entries.values()), relative


def _has_several_labels(table: str, entries: Sequence[Entry]) -> bool:
    several = [entry for entry in entries if len(entry.labels) > 1]
    if several:
        message = "%d images of %s have several labels (line %d: %s), so every record holds a list of labels."
        logger.warning(message, len(several), table, several[0].line, ", ".join(several[0].labels[:5]))
    return bool(several)


def _warn_of_lookalikes(table: str, entries: Sequence[Entry]) -> list[Listed]:
    """Labels stay as written, so a slip in typing one makes a class of its own."""
    lines = {label: entry.line for entry in reversed(entries) for label in entry.labels}
    if not (pair := lookalikes(sorted(lines, key=lines.__getitem__))):
        return []
    message = "%s has both %a (line %d) and %a (line %d). They look alike, but are two classes."
    logger.warning(message, table, pair[0], lines[pair[0]], pair[1], lines[pair[1]])
    return [LOOKALIKES_TOLD]


def _with_splits(
    table: str,
    entries: Sequence[Entry],
    names: Mapping[str, table_paths.Name],
    fractions: Mapping[str, float] | None,
    defers: bool,
    settled: list[Listed],
) -> list[Entry]:
    """A row without a split follows its group, or else `--splits`."""
    leaders: dict[str, Entry] = {}
    for entry in entries:
        if entry.group and entry.split and (first := leaders.setdefault(entry.group, entry)).split != entry.split:
            raise ShardsmithError(
                f"Lines {first.line} and {entry.line} of {table} put group {entry.group!r} in both {first.split} and "
                f"{entry.split}. Keep a group in one split, or give --group_column none."
            )
    has_splits = any(entry.split for entry in entries)
    if fractions and entries and all(entry.split for entry in entries):
        raise UsageError(f"{table} gives every image a split already. Drop --splits, or give --split_column none.")
    placed = []
    for entry in entries:
        if split := entry.split or leaders.get(entry.group, entry).split:
            placed.append(entry if entry.split else entry._replace(split=split))
        elif fractions and not defers:
            placed.append(entry._replace(split=choose_split(entry.group or names[entry.path].lasting, fractions)))
        elif defers or not has_splits:
            placed.append(entry)
        else:
            detail = f"line {entry.line} of {table} gives it no split; --splits would choose one"
            settled.append(Rejection(entry.path, "no_split", detail))
    return placed
