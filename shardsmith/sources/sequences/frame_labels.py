"""Reads a recording's CSV, whose rows have a file name or a frame number, then any number of integers."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from shardsmith.common.names import some_of
from shardsmith.core.statistics import RecordingStats
from shardsmith.errors import ShardsmithError
from shardsmith.formats import tables
from shardsmith.formats.tables import TableRow
from shardsmith.trees import is_image

Label = tuple[int, ...]

# pandas writes 1 as 1.0 and NumPy as 1.000000e+00. But 1.000 and 1,000 may be a thousand, and are refused.
_NUMBER = re.compile(r"[-+]?[0-9]{1,19}(?![.,][0-9]{3}$)(?:[.,][0-9]+)?(?:[eE][-+]?[0-9]{1,2})?")
_BOOLEANS = {"true": 1, "false": 0}
_FRAME_COLUMN = re.compile(r"frame|file|image|img|path|name", re.IGNORECASE)


class LabelRow(NamedTuple):
    line: int
    frame: str
    label: Label


def _integer(cell: str) -> int | None:
    if cell.isdecimal() and len(cell) < 19:
        return int(cell)
    text = cell.replace("\N{MINUS SIGN}", "-")
    if not _NUMBER.fullmatch(text):
        return _BOOLEANS.get(text.lower())
    number = Decimal(text.replace(",", "."))
    return int(number) if number == int(number) and abs(number) < 1 << 63 else None


def _is_header(row: TableRow) -> bool:
    first, *rest = row.cells
    if is_image(first.replace("\\", "/").rpartition("/")[2]) or _integer(first) is not None:
        return False
    return not (re.search("[0-9]", first) and any(_integer(cell) is not None for cell in rest))


def _without_empty_columns(rows: list[TableRow]) -> list[TableRow]:
    filled = {column for row in rows for column, cell in enumerate(row.cells) if cell}
    return [
        TableRow(line, tuple(cell for column, cell in enumerate(cells) if column in filled)) for line, cells in rows
    ]


def _frame_first(rows: list[TableRow]) -> list[TableRow]:
    """Moves the column of files' names to the front, if the rows below the header start with a label."""
    first = rows[1].cells if len(rows) > 1 else ()
    named = [column for column, cell in enumerate(first) if is_image(cell.rpartition("/")[2])]
    if len(named) != 1 or _integer(first[0]) is None:
        return rows
    (at,) = named
    return [TableRow(line, (*cells[at : at + 1], *cells[:at], *cells[at + 1 :])) for line, cells in rows]


def read_labels(path: str, encoding: str | None = None) -> tuple[tuple[str, ...], list[LabelRow]]:
    """Gives what the header calls the labels, if there is one, and the rows."""
    rows = _without_empty_columns(tables.read_rows(path, encoding=encoding))
    names: tuple[str, ...] = ()
    if rows and _is_header(header := rows[0]):
        rows = [header, *(row for row in rows if row.cells != header.cells)]  # files that were joined repeat it
        if not header.cells[0] and _FRAME_COLUMN.match(header.cells[1]):  # after pandas's row numbers
            rows = [TableRow(row.line, row.cells[1:]) for row in rows]
        header, *rows = _frame_first(rows)
        names = tuple(name.casefold() for name in header.cells[1:])
    if not rows:
        raise ShardsmithError(f"{path} has no labels in it. Write a row for each frame, or remove the file.")
    labels = []
    for line, (frame, *cells) in rows:
        values = [_integer(cell) for cell in cells]
        if not frame:
            raise ShardsmithError(f"Line {line} of {path} names no frame. Start it with a file name or a number.")
        if None in values:
            column = values.index(None)
            raise ShardsmithError(
                f"Line {line} of {path} has {cells[column]!r} in column {column + 2}, where a whole number belongs."
            )
        if len(cells) != len(rows[0].cells) - 1:
            raise ShardsmithError(
                f"Line {line} of {path} has {len(cells)} labels, and line {rows[0].line} has "
                f"{len(rows[0].cells) - 1}. Give every frame the same number."
            )
        labels.append(LabelRow(line, frame, tuple(value for value in values if value is not None)))
    return names, labels


def check_column_order(stats: RecordingStats) -> None:
    """Raises if two recordings have the same columns in another order, since labels go by their place."""
    seen: dict[tuple[str, ...], tuple[str, Sequence[str]]] = {}
    for path, names in sorted(stats.headers.items()):
        other, usual = seen.setdefault(tuple(sorted(names)), (path, names))
        if names != usual:
            raise ShardsmithError(
                f"{other} has the columns {some_of(usual, 12)}, but {path} has {some_of(names, 12)}. Put them in one "
                "order."
            )


def stem(name: str) -> str:
    """Gives what a row and a file must share: the name without its folders and its extension."""
    name = unicodedata.normalize("NFC", name.replace("\\", "/").rpartition("/")[2])
    return name.rpartition(".")[0] if is_image(name) else name


def _index(path: str, rows: Sequence[LabelRow], keys: Iterable[str | int]) -> dict[str | int, LabelRow]:
    indexed: dict[str | int, LabelRow] = {}
    for key, row in zip(keys, rows, strict=True):
        first = indexed.setdefault(key, row)
        if first.label != row.label:
            raise ShardsmithError(
                f"Lines {first.line} and {row.line} of {path} give frame {row.frame} different labels. Keep one."
            )
    return indexed


def match_files(
    path: str, rows: Sequence[LabelRow], numbers: Mapping[str, int]
) -> tuple[dict[str, Label], list[LabelRow]]:
    """Gives the labels by stem, and the rows whose frame is not there. `numbers` has each frame's number, by stem."""
    given = [number for row in rows if (number := _integer(row.frame)) is not None]
    by_number = len(given) == len(rows)
    indexed = _index(path, rows, given if by_number else [stem(row.frame) for row in rows])
    first, last = min(numbers.values()), max(numbers.values())
    if by_number and min(given) - first == max(given) - last != 0:
        raise ShardsmithError(
            f"{path} labels frames {min(given)} to {max(given)}, but the files are numbered {first} to {last}. "
            "Renumber the rows, or start each with its file's name."
        )
    keys = {name: number if by_number else name for name, number in numbers.items()}
    labels = {name: indexed.pop(key).label for name, key in keys.items() if key in indexed}
    if not labels:
        raise ShardsmithError(
            f"{path} labels none of the frames beside it: line {rows[0].line} has {rows[0].frame!r}, and the "
            f"first frame is {next(iter(numbers))!r}. Start each row with a frame's file name or number."
        )
    return labels, list(indexed.values())


def match_video(path: str, rows: Sequence[LabelRow], video: str, count: int) -> dict[int, Label]:
    """Gives the labels by frame, counted from 0. The rows may count from 1 if they go up to the last frame."""
    numbers = []
    for row in rows:
        number = _integer(row.frame)
        if number is None and (found := re.fullmatch(r"(?:.*[^0-9.,:])?([0-9]{1,18})", stem(row.frame))):
            number = int(found[1])
        if number is None or number < 0:
            raise ShardsmithError(f"Line {row.line} of {path} has {row.frame!r}, where a frame's number belongs.")
        numbers.append(number)
    low, high = min(numbers), max(numbers)
    base = int(low > 0 and high == count)
    if high - base >= count or (low > 0 and not base):
        raise ShardsmithError(
            f"{path} labels frames {low} to {high}, but {video} has {count} frames. Number the rows from 0 to "
            f"{count - 1}, or from 1 to {count}."
        )
    return {int(number) - base: row.label for number, row in _index(path, rows, numbers).items()}
