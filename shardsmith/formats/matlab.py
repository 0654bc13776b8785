"""Reads the lists in a MATLAB file of version 5 to 7 as a table."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from shardsmith.formats import limits
from shardsmith.storage import FileRef

_HEADER_BYTES, _COMPRESSED = 128, 15
_TAG = struct.Struct("<II")  # an element's type and size


def inflated(file: FileRef) -> bytes:
    """Gives the file as it would be without compression, or nothing if it is over the limit or damaged."""
    left = limits.MATLAB.most
    data = limits.MATLAB.read(file) if 0 < file.size <= left else b""
    elements, start = [data[:_HEADER_BYTES]], _HEADER_BYTES
    with suppress(struct.error, zlib.error):
        while start < len(data) and left > 0:
            kind, size = _TAG.unpack_from(data, start)
            element, start = data[start : start + _TAG.size + size], start + _TAG.size + size
            elements.append(
                zlib.decompressobj().decompress(element[_TAG.size :], left) if kind == _COMPRESSED else element
            )
            left -= len(elements[-1])
        return b"".join(elements) if left > 0 else b""
    return b""


def read_cells(file: FileRef) -> list[tuple[str, ...]]:
    """Gives a header, and the rows of those lists that are as long as the longest list of texts. It may give none."""
    from scipy.io import loadmat

    try:
        columns = dict(_columns("", loadmat(io.BytesIO(inflated(file)), simplify_cells=True)))
    except Exception:  # SciPy names no exception for a damaged file, and raises many
        return []
    length = max((len(cells) for cells in columns.values() if isinstance(cells[0], str)), default=0)
    columns = {name: cells for name, cells in columns.items() if len(cells) == length}
    return [tuple(columns), *zip(*(map(_cell, cells) for cells in columns.values()), strict=True)] if columns else []


def _columns(name: str, value: Any) -> Iterator[tuple[str, list[Any]]]:
    """Takes a struct of lists, or a list of structs."""
    value = value.tolist() if hasattr(value, "tolist") else value
    items = value if isinstance(value, list) else [value]
    if isinstance(value, dict):
        yield from (found for key, each in value.items() if key[0] != "_" for found in _columns(key, each))
    elif items and isinstance(items[0], dict):
        yield from _columns(name, {key: [item[key] for item in items] for key in items[0]})
    elif items and all(isinstance(item, str | int | float) for item in items):
        yield name, items


def _cell(value: str | float) -> str:
    return str(value).strip() if isinstance(value, str) else str(value).removesuffix(".0")
