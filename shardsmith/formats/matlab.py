"""Reads the lists in a MATLAB file of version 5 to 7 as a table. SciPy's reader ends the process on a damaged one."""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from shardsmith.formats import limits
from shardsmith.storage import FileRef

_HEADER_BYTES = 128
_TAG = struct.Struct("<II")  # an element's type and size
_ARRAY, _COMPRESSED, _UTF8 = 14, 15, 16  # types of elements
_NUMBERS: Any = {1: "b", 2: "B", 3: "h", 4: "H", 5: "i", 6: "I", 7: "f", 9: "d", 12: "q", 13: "Q", 17: "H", 18: "I"}
_CELL, _STRUCT, _CHAR = 1, 2, 4  # classes of arrays
_DAMAGE = (struct.error, zlib.error, ValueError, LookupError, TypeError, ArithmeticError, RecursionError)


def read(file: FileRef) -> bytes:
    """Gives nothing for a file that is over the limit."""
    return limits.MATLAB.read(file) if 0 < file.size <= limits.MATLAB.most else b""


def inflated(data: bytes) -> bytes:
    """Gives a file's variables without compression, or nothing if they are over the limit or damaged."""
    left, variables = limits.MATLAB.most, []
    with suppress(*_DAMAGE):
        for kind, body in _elements(memoryview(data)[_HEADER_BYTES:], is_padded=False):
            plain = (
                zlib.decompressobj().decompress(body, left)
                if kind == _COMPRESSED
                else _TAG.pack(kind, len(body)) + body
            )
            if (left := left - len(plain)) <= 0:
                return b""
            variables.append(plain)
        return b"".join(variables)
    return b""


def cells_of(data: bytes) -> list[tuple[str, ...]]:
    """Gives a header, and the rows of those lists that are as long as the longest list of texts. It may give none."""
    columns: dict[str, list[Any]] = {}
    with suppress(*_DAMAGE):
        arrays = (_array(body) for kind, body in _elements(memoryview(inflated(data)), False) if kind == _ARRAY)
        columns = dict(_columns("", [dict(arrays)]))
    length = max((len(cells) for cells in columns.values() if isinstance(cells[0], str)), default=0)
    columns = {name: cells for name, cells in columns.items() if len(cells) == length}
    return [tuple(columns), *zip(*(map(_cell, cells) for cells in columns.values()), strict=True)] if columns else []


def _elements(data: memoryview, is_padded: bool = True) -> Iterator[tuple[int, memoryview]]:
    start = 0
    while start < len(data):
        kind, size = _TAG.unpack_from(data, start)
        if kind >> 16:  # it is small enough to share its tag
            yield kind & 0xFFFF, data[start + 4 : start + 4 + min(4, kind >> 16)]
            start += _TAG.size
        else:
            yield kind, data[start + _TAG.size : start + _TAG.size + size]
            start += _TAG.size + size + (-size % 8 if is_padded else 0)


def _array(data: memoryview) -> tuple[str, list[Any]]:
    """Gives an array's name and its items: numbers, the rows of a text, arrays, or dicts of arrays."""
    if not data:
        return "", []
    (_, flags), (_, shape), (_, name), *rest = _elements(data)
    items: list[Any] = []
    if flags[0] == _CELL:
        items = [_array(body)[1] for _, body in rest]
    elif flags[0] == _STRUCT:
        width, names = rest[0][1].cast("i")[0], bytes(rest[1][1])
        fields = [names[at : at + width].partition(b"\0")[0].decode() for at in range(0, len(names), width)]
        values = [_array(body)[1] for _, body in rest[2:]]
        items = [
            dict(zip(fields, values[at : at + len(fields)], strict=True))
            for at in range(0, len(values), len(fields) or 1)
        ]
    elif rest and flags[0] == _CHAR:
        kind, body = rest[0]
        text = str(body, "utf-8") if kind == _UTF8 else "".join(map(chr, body.cast(_NUMBERS[kind])))
        rows = min(shape.cast("i")[0], len(text))
        items = [text[row::rows] for row in range(rows)]
    elif rest and rest[0][0] in _NUMBERS and math.prod(shape.cast("i")) in shape.cast("i"):  # a matrix is no list
        items = rest[0][1].cast(_NUMBERS[rest[0][0]]).tolist()
    return str(name, "utf-8"), items


def _columns(name: str, items: list[Any]) -> Iterator[tuple[str, list[Any]]]:
    """Takes a list of values or of structs, or one struct of such lists."""
    if items and all(isinstance(item, list) and len(item) == 1 for item in items):
        yield from _columns(name, [item[0] for item in items])
    elif items and all(isinstance(item, dict) for item in items):
        for key, first in items[0].items():
            yield from _columns(key, [item[key] for item in items] if items[1:] else first)
    elif items and all(isinstance(item, str | int | float) for item in items):
        yield name, items


def _cell(value: str | float) -> str:
    return value.strip() if isinstance(value, str) else str(value).removesuffix(".0")
