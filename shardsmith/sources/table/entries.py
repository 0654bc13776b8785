"""Turns a table's rows into one entry for each image, with its labels and its split."""

import functools
import logging
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from shardsmith import flags
from shardsmith.common.alerts import warn
from shardsmith.common.text import counted
from shardsmith.core.class_ids import lookalikes
from shardsmith.core.statistics import ClassStats
from shardsmith.errors import ShardsmithError
from shardsmith.formats.tables import TableRow
from shardsmith.samples import Cells, Listed, Rejection
from shardsmith.sources.table import table_paths
from shardsmith.sources.table.further_columns import WantedCells
from shardsmith.sources.table.label_cells import label_reader
from shardsmith.sources.table.label_columns import LabelColumns, split_in_cell

logger = logging.getLogger(__name__)

_NOT_TEXT = re.compile("[\x00-\x08\n-\x1f\ud800-\udfff]")


class TableEntry(NamedTuple):
    """Describes one image, from one row or more."""

    line: int  # the first
    path: str
    labels: tuple[str, ...]
    split: str
    group: str
    key: str = ""
    split_key: str = ""
    rows: Sequence[WantedCells] = ()  # if further columns are wanted
    extra: Cells | list[Cells] | None = None  # what comes of them


def read_entries(
    table: str,
    columns: LabelColumns,
    separator: str | None,
    settled: list[Listed],
    rows: Iterable[TableRow] | None = None,
) -> Iterator[TableEntry]:
    """Yields an entry for each row, with the path as it is written. `rows` are all, if `columns` holds only some."""
    width, further = columns.width, columns.further.items()
    labels_of = label_reader(table, columns, separator)

    heading = columns.names[columns.split] if columns.names and columns.split is not None else ""
    split_of = functools.cache(lambda cell: split_in_cell(cell, heading))
    for line, cells in columns.rows if rows is None else rows:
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
            is_plain = path.isprintable() and "".join(labels).isprintable()
            if not is_plain and (odd := next(filter(_NOT_TEXT.search, (path, *labels)), None)):
                raise ValueError(f"{odd[:60]!r} has a line break or a control character. Is a quote misplaced?")
            written = "" if columns.split is None else cells[columns.split]
            split = split_of(written)
            group = "" if columns.group is None else cells[columns.group]
            split = _own_split(written) if split is None else split
            own = [WantedCells(line, {name: cells[at] for name, at in further})] if further else ()
            yield TableEntry(line, (columns.tidy or table_paths.tidy)(path), labels, split, group, "", "", own)
        except ValueError as error:
            raise ShardsmithError(f"Line {line} of {table}: {error}") from None


def _own_split(cell: str) -> str:
    try:
        return flags.split_name(cell.lower())
    except ValueError as error:
        raise ValueError(f"{error}. Mend it, or give --split_column.") from None


def merge_rows(table: str, root: str, rows: Sequence[TableEntry]) -> tuple[list[TableEntry], dict[str, bool]]:
    """Gives one entry for each file, with its full path, and by that path whether it was written as a relative one."""
    entries: dict[str, TableEntry] = {}
    relative: dict[str, bool] = {}
    merged_labels: dict[str, set[str]] = {}
    for line, written, labels, split, group, _, _, cells, _ in rows:
        path = table_paths.resolve(root, written)
        relative[path] = relative.get(path) or path != written
        if first := entries.get(path):
            for role, old, new in (("split", first.split, split), ("group", first.group, group)):
                if old and new and old != new:
                    raise ShardsmithError(
                        f"Lines {first.line} and {line} of {table} put {written} in both {role} {old!r} and "
                        f"{role} {new!r}. Keep one of them."
                    )
            merged_labels.setdefault(path, set()).update(first.labels, labels)
            line, split, group = first.line, first.split or split, first.group or group
            cells = operator.iadd(first.rows, cells)  # in place, since one image may have very many
        entries[path] = TableEntry(line, path, labels, split, group, rows=cells)
    entries |= {path: entries[path]._replace(labels=tuple(sorted(own))) for path, own in merged_labels.items()}
    if len(entries) < len(rows) and not rows[0].rows:
        logger.info("%d rows of %s name an image again, and are merged.", len(rows) - len(entries), table)
    return list(entries.values()), relative


def has_several_labels(table: str, entries: Sequence[TableEntry], is_asked_for: bool) -> bool:
    several = [entry for entry in entries if len(entry.labels) > 1]
    if several and not is_asked_for:
        message = "%s gives %s several labels (line %d: %s), so every record holds a list of labels."
        warn(message, table, counted(len(several), "image"), several[0].line, ", ".join(several[0].labels[:5]))
    return bool(several)


def warn_of_lookalikes(table: str, entries: Sequence[TableEntry]) -> list[Listed]:
    """Labels stay as written, so a slip in typing one makes a class of its own."""
    lines = {label: entry.line for entry in reversed(entries) for label in entry.labels}
    by_split = {(entry.split, label) for entry in entries for label in entry.labels}
    if not (pair := lookalikes(sorted(lines, key=lines.__getitem__), by_split)):
        return []
    message = "%s has both %a (line %d) and %a (line %d). They look alike, but are two classes."
    warn(message, table, pair[0], lines[pair[0]], pair[1], lines[pair[1]])
    return [ClassStats(told_lookalikes=True)]


def claim_group(table: str, leaders: dict[str, TableEntry], entry: TableEntry) -> None:
    if (first := leaders.setdefault(entry.group, entry)).split != entry.split:
        raise ShardsmithError(
            f"Lines {first.line} and {entry.line} of {table} put group {entry.group!r} in both {first.split} and "
            f"{entry.split}. Keep a group in one split, or give --group_column none."
        )


def with_splits(
    table: str, entries: Sequence[TableEntry], needs_split: bool, settled: list[Listed]
) -> list[TableEntry]:
    """A row without a split follows its group. If that has none either, it is rejected if it `needs_split`."""
    leaders: dict[str, TableEntry] = {}
    for entry in entries:
        if entry.group and entry.split:
            claim_group(table, leaders, entry)
    placed = []
    for entry in entries:
        if split := entry.split or leaders.get(entry.group, entry).split:
            placed.append(entry if entry.split else entry._replace(split=split))
        elif not needs_split:
            placed.append(entry)
        else:
            detail = f"line {entry.line} of {table} gives it no split; --splits would choose one"
            settled.append(Rejection(entry.path, "no_split", detail))
    return placed
