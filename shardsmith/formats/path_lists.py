"""Reads lists of files, as people type them, as spreadsheets save them and as our own logs have them."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from shardsmith.common.alerts import warn
from shardsmith.common.names import split_named
from shardsmith.errors import ShardsmithError
from shardsmith.formats import limits, tables, text_files
from shardsmith.formats.tables import Line, TableRow
from shardsmith.images import EXTENSIONS

_ENDING = rf"\.(?:{'|'.join(sorted(EXTENSIONS))})"
_IMAGE = re.compile(rf"{_ENDING}$", re.IGNORECASE)
_IMAGE_THEN_CELL = re.compile(rf"{_ENDING}\"? *[,;\t|]", re.IGNORECASE)
_IMAGE_THEN_REMARK = re.compile(rf"{_ENDING}[\"']?(?=\s)", re.IGNORECASE)
_COMMENT = re.compile(r"#(\s|#|$)")
_PATH_HEADING = re.compile(r"(image|img|file|imagefile)[ _-]*(path|name|uri|id)?s?|path|uri|name|fname|id", re.I)
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
_GROUP_KEYS = {"paths", "splits"}  # by which a log of copies is known under any name
_ROWS_TO_JUDGE = 200


def read_paths(path: str, encoding: str | None = None) -> list[Line]:
    """Gives each path as it is written, with its line. docs/copies.md says what the file may look like."""
    data = text_files.read(path, limits.LIST)
    if data.isascii() and b"\0" not in data:  # as our logs are, whatever the encoding of the user's tables
        encoding = "ascii"
    lines = [line for line in tables.read_lines(path, data, encoding) if not _COMMENT.match(line.text)]
    if lines and (names := _json_strings(lines)) is not None:
        return [Line(lines[0].number, name) for name in names]
    if path.lower().endswith(_TABLES) or any(_is_row(text) for _, text in lines[:_ROWS_TO_JUDGE]):
        rows = [row for row in tables.read_rows(path, data, encoding) if not _COMMENT.match(row.cells[0])]
        if rows and set(rows[0].cells) >= _GROUP_KEYS:
            return list(_harmful_copies(path, rows))
        if any(len(row.cells) > 1 for row in rows):
            return _path_column(path, rows)
        lines = [Line(row.line, row.cells[0]) for row in rows]
    has_heading = bool(lines and _PATH_HEADING.fullmatch(lines[0].text))
    return [Line(number, _bare(text)) for number, text in lines[has_heading:]]


def _json_strings(lines: Sequence[Line]) -> list[str] | None:
    """Reads the file as one JSON array of strings, if it is that."""
    if lines[0].text.startswith("["):
        with suppress(ValueError, RecursionError):
            values = json.loads("".join(text for _, text in lines))
            return values if all(isinstance(value, str) for value in values) else None
    return None


def _is_row(text: str) -> bool:
    """Says whether a line has cells. A comma alone does not show that, as a file's name may hold one."""
    cells = re.split(r"[,;\t|]", text)
    is_header = len(cells) > 1 and any(_PATH_HEADING.fullmatch(cell.strip(' "')) for cell in cells)
    return is_header or text.startswith('{"') or "\t" in text or bool(_IMAGE_THEN_CELL.search(text))


def _bare(text: str) -> str:
    """Takes away a label or a remark after the path, and the quotes that shells and file managers add."""
    found = _IMAGE_THEN_REMARK.search(text)
    if found and (text[found.end() :].lstrip().startswith("#") or not _IMAGE.search(text)):
        text = text[: found.end()]
    return text[1:-1] if len(text) > 2 and text[0] == text[-1] and text[0] in "\"'" else text


def _path_column(path: str, rows: Sequence[TableRow]) -> list[Line]:
    column, start = find_column(path, rows)
    header = rows[start - 1].cells if start else None
    # A row without a path is kept as it stands, so that it is reported as matching nothing.
    return [
        Line(line, (cells[column] if column < len(cells) else "") or ",".join(cells))
        for line, cells in rows[start:]
        if cells != header
    ]


def find_column(path: str, rows: Sequence[TableRow]) -> tuple[int, int]:
    """Gives the column of paths, and the index of the first row below any header."""
    top = rows[:_ROWS_TO_JUDGE]
    with_images = sorted({column for row in top for column, cell in enumerate(row.cells) if _IMAGE.search(cell)})
    for index, row in enumerate(top):
        if any(map(_IMAGE.search, row.cells)):
            break
        headings = [cell.lower() for cell in row.cells]
        if "path" in headings:
            return headings.index("path"), index + 1
        named = [column for column, cell in enumerate(headings) if _PATH_HEADING.fullmatch(cell)]
        if len(fitting := [column for column in named if column in with_images or not with_images]) == 1:
            return fitting[0], index + 1
    if len(with_images) != 1:
        raise ShardsmithError(
            f"{path} has {len(with_images) or 'no'} columns of images' paths. Write one path a line, or give the "
            'column that is meant the heading "path".'
        )
    return with_images[0], int(not any(map(_IMAGE.search, rows[0].cells)))


def _harmful_copies(path: str, rows: Sequence[TableRow]) -> Iterator[Line]:
    """Gives all copies whose labels disagree, and those of a leak that are outside the split that may keep it."""
    for line, cells in rows[1:]:
        group = dict(zip(rows[0].cells, cells, strict=False))
        try:
            copies = list(zip(json.loads(group["paths"]), json.loads(group["splits"]), strict=True))
            keeper = min((split for _, split in copies), key=_claim) if group.get("conflict") == "false" else None
            yield from (Line(line, str(name)) for name, split in copies if split != keeper)
            if int(group.get("count") or 0) > len(copies):
                message = "Line %d of %s names only %d of %s copies. Use --dedupe to reach them all."
                warn(message, line, path, len(copies), group["count"])
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise ShardsmithError(f"Line {line} of {path} is not a group of copies. Mend or remove it.") from None


def _claim(split: str) -> tuple[int, str]:
    """Sorts first the split that has the best claim to an image."""
    return {"test": 0, "validation": 1, "train": 3}.get(split_named(split) or "", 2), split
