"""Reads all the lists and tables that users supply. docs/tables.md says what it accepts.

The delimiter is found by our own rules, since CleverCSV 0.8.5 fails the round trip of random tables in our tests.
"""

import csv
import functools
import io
import itertools
import json
import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from shardsmith.errors import ShardsmithError
from shardsmith.formats import limits, text_files
from shardsmith.formats.cells import INVISIBLE, TEXT, Text, Trimmed, dtypes_for, trimmed

logger = logging.getLogger(__name__)

_LINE_END = re.compile(r"\r\r\n|\r\n|\r|\n")
_DELIMITERS = ",;\t|"
_ROWS_TO_JUDGE = 200
_CHARACTERS_AT_ONCE = 1 << 20
_LONGEST_TITLE = 20  # rows
_NUMBER_OR_FILE = re.compile(r"[-+]?[\d.,]+|.*\.[A-Za-z][A-Za-z0-9]{1,3}")
_OPENS_WITH_QUOTATION = re.compile(r'\s*"[^"]*"\s*[^"\s]')
_BETWEEN_OBJECTS = re.compile(r"[\s,\[\]]*")

csv.field_size_limit(max(csv.field_size_limit(), 1 << 30))  # a column that we never use may hold whole masks


class Line(NamedTuple):
    number: int  # from 1
    text: str


class TableRow(NamedTuple):
    line: int  # where it starts, from 1
    cells: tuple[str, ...]


def read_lines(path: str, data: bytes | None = None, encoding: str | None = None) -> list[Line]:
    """Gives the lines that are not blank, stripped. `data` is the file's content, if it is at hand."""
    lines = map(_stripped, _read_text(path, data, encoding)[0].split("\n"))
    return [Line(number, line) for number, line in enumerate(lines, 1) if line]


def read_rows(path: str, data: bytes | None = None, encoding: str | None = None, typed: bool = False) -> list[TableRow]:
    """Gives a table's rows as stripped text, its header included, without blank rows and any title above it.

    Spaces never divide cells. Short rows are filled up with empty cells, and a row that is too long keeps
    its own. JSON Lines gives its keys as the header, and a list as its JSON text. If `typed`, the cells are to be
    stored: JSON's strings are Text, and a bare cell such as `"Stop" sign` keeps its quotes.
    """
    return list(row_reader(path, data, encoding, typed)())


def held(path: str, rows: Iterable[TableRow]) -> list[TableRow]:
    """Gives all the rows of a table whose images are listed on one worker, if that has room for them."""
    kept, cells = [], 0
    for row in rows:
        kept.append(row)
        if (cells := cells + len(row.cells)) > limits.MOST_HELD_CELLS or len(kept) > limits.MOST_HELD_ROWS:
            raise ShardsmithError(
                f"{path} is over the limit of {limits.MOST_HELD_ROWS:,} rows or {limits.MOST_HELD_CELLS:,} cells for a "
                "table that is held whole. Divide it and use --append, or give just its paths and labels as the input."
            )
    return kept


def row_reader(
    path: str, data: bytes | None = None, encoding: str | None = None, typed: bool = False
) -> Callable[[], Iterator[TableRow]]:
    """Gives a function that goes through the rows of `read_rows` anew on each call. Only the table's text is held."""
    text, line_ends = _read_text(path, data, encoding, keeps_ends=typed)
    if path.lower().endswith((".json", ".jsonl", ".ndjson")) or re.match(r"\s*(\[\s*)?\{\s*[\"'}]", text):
        return functools.partial(_json_rows, path, text, typed)
    delimiter: str | None
    if declared := re.match(r'\s*"?sep=([^\n"])"?[^\w\n]*$', text, re.IGNORECASE | re.MULTILINE):  # Excel's convention
        delimiter, text = declared[1], "\n" * declared[0].count("\n") + text[declared.end() :]
    else:
        delimiter = _find_delimiter(path, text)
    split = functools.partial(_split, path, text, delimiter or ",", typed, line_ends)
    first = list(itertools.islice(split(), _ROWS_TO_JUDGE + _LONGEST_TITLE))
    margin = _margin(split())
    title = _title_length([TableRow(line, cells[margin:]) for line, cells in first]) if delimiter else 0
    if title:
        logger.info("Taking what stands above line %d of %s for a title.", first[title].line, path)
        margin = _margin(itertools.islice(split(), title, None))
    width = max(_usual_width(first[title:]), len(first[title].cells)) - margin if first else 0
    return lambda: _squared(path, itertools.islice(split(), title, None), margin, width, len(text))


def read_name_lines(path: str, data: bytes | None = None, encoding: str | None = None) -> list[Line]:
    """Does as `read_lines`, for a file that has a class on each line."""
    lines = read_lines(path, text_files.read(path, limits.CLASS_LIST) if data is None else data, encoding)
    if long := next((line for line in lines if len(line.text) > limits.CLASS_NAME.most), None):
        raise limits.CLASS_NAME.refusal(f"Line {long.number} of {path}")
    return lines


def read_class_names(path: str, encoding: str | None = None) -> list[str]:
    """Gives the names, which are one a line, in the order of their ids."""
    lines: dict[str, int] = {}
    for number, text in read_name_lines(path, encoding=encoding):
        quoted = re.fullmatch(r'"((?:[^"]|"")+)"', text)  # as a spreadsheet saves a name with a comma
        name = quoted[1].replace('""', '"').strip() if quoted else text
        if name in lines:
            raise ShardsmithError(f"{path} names class {name!r} on both line {lines[name]} and line {number}.")
        lines[name] = number
    if not lines:
        raise ShardsmithError(f"{path} names no class. Write one name a line.")
    return list(lines)


def _read_text(
    path: str, data: bytes | None, encoding: str | None, keeps_ends: bool = False
) -> tuple[str, Sequence[str]]:
    """Gives the text with every line ended by a line feed, and how they were ended if any had a carriage return."""
    data = text_files.read(path, limits.TABLE) if data is None else data
    text_files.check_lines(path, data)
    text = text_files.decode(path, data, encoding)
    line_ends = _LINE_END.findall(text) if keeps_ends and '"' in text and "\r" in text else ()
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n").rstrip("\0")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ShardsmithError(f"Line {line} of {path} is not text: it has a zero byte. Give --text_encoding.")
    return text.replace("\n\ufeff", "\n").rstrip("\x1a"), line_ends


def _stripped(cell: str) -> str:
    return cell.strip().strip(INVISIBLE).strip()


def _parse(lines: Iterator[str] | Sequence[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict)


def _split(path: str, text: str, delimiter: str, typed: bool, line_ends: Sequence[str]) -> Iterator[TableRow]:
    """Yields the rows that are not blank, each up to its last cell that is not empty."""
    lines: list[str] = []  # of the row that is being read
    last = text.count("\n") + 1
    strip = _stripped if any(mark in text for mark in INVISIBLE) else str.strip

    def read() -> Iterator[str]:
        for line in _lines(text):
            lines.append(line)
            yield line

    has_quotes = '"' in text
    reader, start = _parse(read() if has_quotes or typed else _lines(text), delimiter), 0
    for raw in reader:
        if has_quotes and (len(lines) > 1 or reader.line_num == last):
            _check_quotes(path, start + 1, lines, delimiter)
            if line_ends:  # a break inside a cell is the cell's own
                ends = [*line_ends[start : reader.line_num - 1], "\n"]
                raw = next(_parse([line[:-1] + end for line, end in zip(lines, ends, strict=False)], delimiter))
        elif typed and '"' in lines[0] and len(pieces := lines[0].split(delimiter)) == len(raw):
            raw = [new if _OPENS_WITH_QUOTATION.match(new) else old for old, new in zip(raw, pieces, strict=True)]
        if len(raw) > limits.MOST_COLUMNS:
            _check_width(path, start + 1, len(raw))
        cells = list(map(strip, raw))
        if typed and cells != raw:
            row = "".join(lines)
            cells = [_as_written(cell, row) for cell in raw]
        lines.clear()
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield TableRow(start + 1, tuple(cells))
        start = reader.line_num


def _lines(text: str) -> Iterator[str]:
    """Gives every line with its line feed, and copies only a little of the text at a time."""
    start = 0
    while end := text.find("\n", start + _CHARACTERS_AT_ONCE) + 1:
        yield from io.StringIO(text[start:end])
        start = end
    yield from io.StringIO(text[start:] + "\n")


def _as_written(cell: str, row: str) -> str:
    """Blanks inside quotes belong to a text. Outside them, and round a number, they only lay the table out."""
    is_quoted = '"' + _LINE_END.sub("\n", cell).replace('"', '""') + '"' in row
    text = trimmed(cell if is_quoted else cell.strip())
    return text if isinstance(text, Trimmed) and dtypes_for(text) == TEXT else str(text)


def _check_width(path: str, line: int, columns: int) -> None:
    if columns > limits.MOST_COLUMNS:
        raise ShardsmithError(
            f"Line {line} of {path} is over the limit of {limits.MOST_COLUMNS:,} columns. Write one row a line."
        )


def _check_quotes(path: str, line: int, lines: Sequence[str], delimiter: str) -> None:
    """A stray quote would otherwise swallow the rows after it."""
    padding = re.compile(f'"[ \xa0]+(?={re.escape(delimiter)}|$)')
    try:
        list(_parse([padding.sub('"', text) for text in lines], delimiter, strict=True))
    except csv.Error:
        if len(lines) > 1 or lines[0].count('"') % 2:
            raise ShardsmithError(f"Line {line} of {path} opens a quote that is not closed. Close it.") from None


def _find_delimiter(path: str, text: str) -> str | None:
    """Gives the delimiter that divides the most rows, and most evenly, or None for a single column."""
    numbered = enumerate(io.StringIO(text[: 1 << 22]), 1)
    filled = ((number, line) for number, line in numbered if re.search(r'[^\s,;|"]', line))
    sample = dict(itertools.islice(filled, _ROWS_TO_JUDGE))
    lines = list(sample.values())
    scores = {delimiter: _score(lines, delimiter) for delimiter in _DELIMITERS}
    best = [delimiter for delimiter, score in scores.items() if score == max(scores.values())]
    if not scores[best[0]]:
        return None
    if len(best) > 1 and "|" in best:
        best.remove("|")
    if len(best) == 1:
        return best[0]
    if "\t" in best:  # unless the tabs only pad the other delimiter
        return best[0] if any(best[0] + "\t" in line or "\t" + best[0] in line for line in lines) else "\t"
    if not any(re.search(r"(?<!\d),|,(?!\d)", line) for line in lines if ";" in line):  # decimal commas
        return ";"
    number = next((number for number, line in sample.items() if "," in line and ";" in line), min(sample))
    raise ShardsmithError(
        f"Line {number} of {path} could be divided at its commas or at its semicolons. "
        "Add a first line that says which: sep=, or sep=;"
    )


def _score(lines: Sequence[str], delimiter: str) -> tuple[int, ...]:
    rows = [cells for cells in _parse(lines, delimiter) if len(cells) > 1]
    if 2 * len(rows) < len(list(_parse(lines, delimiter))) - min(len(rows), 3) or not rows:
        return ()
    usual = Counter(map(len, rows)).most_common(1)[0][1]
    stray_quotes = sum('"' in cell for cells in rows for cell in cells)
    only_trailing = sum(not "".join(cells[1:]).strip() for cells in rows)
    return len(rows) + usual, -stray_quotes, -only_trailing


def _margin(rows: Iterable[TableRow]) -> int:
    """Counts the empty columns to the left of a table."""
    margin = None
    for _, cells in rows:
        own = next(at for at, cell in enumerate(cells) if cell)
        if not (margin := own if margin is None else min(margin, own)):
            break
    return margin or 0


def _usual_width(rows: Sequence[TableRow]) -> int:
    widths = Counter(len(row.cells) for row in rows[:_ROWS_TO_JUDGE])
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _shape(cell: str) -> str:
    return re.sub(r"\d+", "0", cell)


def _title_length(rows: Sequence[TableRow]) -> int:
    """Counts the rows above the table. In doubt there are none, since a caller can refuse a row but not miss one."""
    width = max(2, _usual_width(rows))
    first = next((index for index, row in enumerate(rows[:_LONGEST_TITLE]) if len(row.cells) >= width), 0)
    if not first:
        return 0
    starts = {_shape(row.cells[0]) for row in rows[first : first + _ROWS_TO_JUDGE]}
    is_header = not any(map(_NUMBER_OR_FILE.fullmatch, rows[first].cells))
    for index, (_, cells) in enumerate(rows[:first]):
        if _shape(cells[0]) in starts and cells[0]:
            return index
        is_sentence = len(cells) == 1 and " " in cells[0] and not _NUMBER_OR_FILE.fullmatch(cells[0])
        if not (is_header or is_sentence or cells[0].startswith("# ")):
            return index
    return first


def _is_too_sparse(columns: int, rows: int, characters: int) -> bool:
    """Says whether filling up the rows would make a table that is vastly larger than its file."""
    return columns * rows > max(limits.MOST_CELLS_A_CHARACTER * characters, limits.MOST_COLUMNS)


def _squared(path: str, rows: Iterable[TableRow], margin: int, width: int, characters: int) -> Iterator[TableRow]:
    for count, row in enumerate(rows, 1):
        if margin or len(row.cells) < width:
            if _is_too_sparse(width, count, characters):
                raise ShardsmithError(
                    f"{path} starts with {width:,} columns, and its other rows have far fewer. Write one row a line."
                )
            row = TableRow(row.line, row.cells[margin:] + ("",) * (margin + width - len(row.cells)))
        yield row


def _json_rows(path: str, text: str, typed: bool) -> Iterator[TableRow]:
    objects = functools.partial(_json_objects, path, text, Decimal if typed else str)
    as_cell = _typed_json_cell if typed else _json_cell
    keys: dict[str, None] = {}
    for count, (_, found) in enumerate(objects(), 1):
        keys |= dict.fromkeys(found)
        if _is_too_sparse(len(keys), count, len(text)):
            raise ShardsmithError(f"The objects in {path} do not share their keys. Write one object a row.")
    header = tuple(map(_stripped, keys))
    for line, found in objects():
        if any(cells := tuple([as_cell(found.get(key)) for key in keys])):
            if header:
                yield TableRow(line, header)
                header = ()
            yield TableRow(line, cells)


def _json_objects(path: str, text: str, number: type) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields objects that follow one another or lie in an array. Numbers stay as they are written."""
    constants = {} if number is str else {word: number(word) for word in ("Infinity", "-Infinity")}
    decoder = json.JSONDecoder(parse_int=number, parse_float=number, parse_constant=constants.get)
    line, counted, end = 1, 0, 0
    while (start := _BETWEEN_OBJECTS.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            found, end = decoder.raw_decode(text, start)
            if text.count("[", start, end) + text.count("{", start, end) > limits.MOST_LEVELS:
                limits.check_nesting(found)
        except (json.JSONDecodeError, RecursionError, ArithmeticError) as error:
            cause = limits.TOO_DEEP if isinstance(error, RecursionError) else getattr(error, "msg", "a number is vast")
            raise ShardsmithError(f"Line {line} of {path} is not valid JSON ({cause}). Mend it.") from None
        if not isinstance(found, dict):
            raise ShardsmithError(f"Line {line} of {path} is not a JSON object. Write one object a line.")
        _check_width(path, line, len(found))
        yield line, found


def _json_cell(value: Any) -> str:
    if isinstance(value, str):
        return _stripped(value)
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _typed_json_cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return Text(json.dumps(value, ensure_ascii=False, default=_json_number))
    if isinstance(value, str):
        return trimmed(value)
    return str(value) if isinstance(value, Decimal) else _json_cell(value)


def _json_number(number: Decimal) -> int | float:
    return int(number) if number.as_tuple().exponent == 0 and number.adjusted() < 100 else float(number)
