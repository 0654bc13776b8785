"""The one reader of the lists and tables that users supply."""

import csv
import io
from typing import NamedTuple

from shardsmith import storage
from shardsmith.errors import ShardsmithError


class Line(NamedTuple):
    number: int  # from 1
    text: str


class Row(NamedTuple):
    line: int
    cells: tuple[str, ...]


def _decode(data: bytes) -> str:
    if data[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return data.decode("utf-16")
    return data.decode("utf-8-sig", "surrogateescape")


def read_lines(path: str, data: bytes | None = None) -> list[Line]:
    """The lines that are not blank, stripped. `data` is the file's content, if it is at hand."""
    text = _decode(storage.read_bytes(path) if data is None else data)
    return [Line(number, line.strip()) for number, line in enumerate(text.splitlines(), 1) if line.strip()]


def read_rows(path: str, data: bytes | None = None) -> list[Row]:
    """A table's rows as stripped text, its header included, without blank rows and any title above it."""
    reader = csv.reader(io.StringIO(_decode(storage.read_bytes(path) if data is None else data), newline=""))
    rows = (Row(reader.line_num, tuple(cell.strip() for cell in cells)) for cells in reader)
    return [row for row in rows if any(row.cells)]


def read_class_names(path: str) -> list[str]:
    """One name a line, in the order of their ids."""
    lines: dict[str, int] = {}
    for number, name in read_lines(path):
        if name in lines:
            raise ShardsmithError(f"{path} names class {name!r} on both line {lines[name]} and line {number}.")
        lines[name] = number
    if not lines:
        raise ShardsmithError(f"{path} names no class. Write one name a line.")
    return list(lines)
