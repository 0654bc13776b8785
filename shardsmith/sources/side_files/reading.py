"""Reads a side file of any shape as rows, each about one of the input's images."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shardsmith.errors import ShardsmithError
from shardsmith.formats import limits, matlab, tables, text_files
from shardsmith.formats.cells import as_cell
from shardsmith.formats.parquet import ParquetFile
from shardsmith.formats.tables import TableRow
from shardsmith.sources.boxes.download import spread
from shardsmith.sources.image_index import ImageIndex
from shardsmith.sources.shards.parquet_rows import read_rows
from shardsmith.sources.side_files import finding
from shardsmith.sources.table.label_columns import names_image
from shardsmith.storage import FileRef

_ROWS_TRIED, _COLUMNS_TRIED = 2000, 50
_LARGEST_JSON = 64 << 20  # a larger one is no plain list


class SideTable(NamedTuple):
    file: FileRef
    header: Sequence[str]  # empty if it has none
    name_column: int
    rows: Sequence[tuple[str, Sequence[str]]]  # each image's location, with its cells

    def further(self) -> list[int]:
        width = max(len(cells) for _, cells in self.rows)
        return [at for at in range(width) if at != self.name_column]

    def column(self, at: int) -> dict[str, str]:
        return {image: cells[at] for image, cells in self.rows if at < len(cells) and cells[at]}

    def heading(self, at: int) -> str:
        return self.header[at] if at < len(self.header) else ""


def _at_spaces(text: str) -> tuple[str, ...]:
    end = found.end() if (found := finding.IMAGE_NAME.search(text)) and not re.match(r"[0-9]+\s", text) else 0
    return tuple(filter(None, [text[:end], *text[end:].split()]))


def at_spaces(written: Sequence[TableRow]) -> list[TableRow]:
    """Divides rows of one cell at their spaces, but for those in an image's name or a label, and drops the comments."""
    rows = [row for row in written if not row.cells[0].startswith("#")]
    if any(any(row.cells[1:]) for row in rows):
        return rows
    rows = [TableRow(line, _at_spaces(cells[0])) for line, cells in rows]
    if len(rows) > 2 and rows[0].cells == (str(len(rows) - 2),):  # a count, above a header that may lack the first name
        line, header = rows[1]
        return [TableRow(line, ("image", *header)[-max(len(header), len(rows[2].cells)) :]), *rows[2:]]
    body = [cells for at, (_, cells) in enumerate(rows) if cells[1:] and (at or re.search("[.0-9]", cells[0]))]
    if len(set(map(len, body))) > 1 and any(re.search("[^-.0-9]", cells[1]) for cells in body):
        return [TableRow(line, (*cells[:1], " ".join(cells[1:]))) for line, cells in rows]
    return rows


def read_cells(file: FileRef, encoding: str | None, typed: bool = False) -> list[TableRow]:
    """Gives no rows for a file that is no table, and holds no lists that could be written as one."""
    name, cells = file.name.lower(), list[tuple[str, ...]]()
    if name.endswith(finding.TABLES):
        rows = tables.row_reader(file.location, text_files.read(file, limits.TABLE), encoding, typed)
        return tables.held(file.location, rows())
    if name.endswith(".parquet"):
        names = (opened := ParquetFile(file)).schema.names
        cells = [tuple(names), *(tuple(as_cell(row[name]) for name in names) for row in read_rows(opened, names))]
    elif finding.is_matlab(file):
        cells = matlab.cells_of(matlab.read(file))
    elif name.endswith(".json") and file.size <= _LARGEST_JSON:
        with suppress(ValueError, RecursionError, KeyError, TypeError, AttributeError):
            value = json.loads(text_files.decode(file.location, data := text_files.read(file, limits.TABLE), encoding))
            if isinstance(value, list) and value and isinstance(value[0], dict):
                is_flat = not any(isinstance(cell, dict | list) for cell in value[0].values())
                return tables.read_rows(file.location, data, encoding) if is_flat else []
            is_coco = isinstance(value, dict) and {"images", "annotations", "categories"} <= value.keys()
            cells = list(_coco_cells(value) if is_coco else _json_cells(value))
    return [TableRow(*row) for row in enumerate(cells, 1)]


def _coco_cells(document: Mapping[str, Any]) -> Iterator[tuple[str, ...]]:
    """Takes COCO's JSON if it labels whole images. Raises ValueError if it has objects."""
    images = {image["id"]: image["file_name"] for image in document["images"]}
    classes = {category["id"]: category["name"] for category in document["categories"]}
    if not document["annotations"] or any(
        each.get("bbox") or each.get("segmentation") for each in document["annotations"]
    ):
        raise ValueError("it has objects")
    yield "file_name", "label"
    yield from ((str(images[each["image_id"]]), str(classes[each["category_id"]])) for each in document["annotations"])


def _json_cells(value: Any) -> Iterator[tuple[str, ...]]:
    """Takes `[name, ...]`, `{name: value}` or `{value: [name, ...]}`. Raises ValueError for any other JSON."""
    for key, items in value.items() if isinstance(value, Mapping) else [("", value)]:
        for item in items if isinstance(items, list) else [items]:
            if not isinstance(item, str | int):
                raise ValueError("it is nested")
            yield (key, str(item)) if key else (str(item),)


def find_names(file: FileRef, written: Sequence[TableRow], index: ImageIndex) -> tuple[Sequence[TableRow], int] | None:
    """Gives the rows, divided as suits them, and the column that names the most images, if any names one."""

    def hits(rows: Sequence[TableRow], at: int) -> tuple[int, bool]:
        cells = {row.cells[at] for row in spread(rows, _ROWS_TRIED) if at < len(row.cells)}
        count = sum(1 + names_image(cell) for cell in cells if cell and index.meant(cell, file.location))
        return count, any(rows[0].cells[at : at + 1])  # pandas numbers the rows under no heading

    ways = [(rows, at) for rows in (written, at_spaces(written)) if rows for at in range(_width(rows))]
    best = max(ways, key=lambda way: hits(*way), default=None)
    return best if best and hits(*best)[0] else None


def _width(rows: Sequence[TableRow]) -> int:
    return min(_COLUMNS_TRIED, max(len(row.cells) for row in rows[:_ROWS_TRIED]))


def images_of(file: FileRef, rows: Sequence[TableRow], at: int, index: ImageIndex, split: str | None) -> list[str]:
    """Gives the location of each row's image, or "" for none. It raises for a name that could mean two."""
    images = []
    for line, cells in rows:
        found = index.meant(cells[at], file.location, split) if any(cells[at : at + 1]) else []
        if len(found) > 1:
            first, second = (location.removeprefix(f"{index.path}/") for location in found[:2])
            raise ShardsmithError(
                f"Line {line} of {file.location} could mean {first} or {second}. Write the whole path."
            )
        images.append("".join(found))
    return images


def match(
    file: FileRef, written: Sequence[TableRow], index: ImageIndex, numbered: Mapping[str, str]
) -> SideTable | None:
    """Gives None unless the file names half of the images, half of its rows name one, or it is a split's list.

    `numbered` gives the images by the numbers that another list has given them.
    """
    rows: Sequence[TableRow] = at_spaces(written) if numbered else ()
    if rows and rows[-1].cells[0] in numbered:
        at, images = 0, [numbered.get(row.cells[0], "") for row in rows]
    elif found := find_names(file, written, index):
        rows, at = found
        images = images_of(file, rows, at, index, finding.split_of_list(file.name))
    else:
        return None
    named = [(image, row.cells) for image, row in zip(images, rows, strict=True) if image]
    has_header = not images[0] and not any(names_image(cell) or cell.isdecimal() for cell in rows[0].cells)
    is_enough = finding.split_of_list(file.name) or 2 * len(named) >= min(len(rows) - has_header, len(index.files))
    if not (named and is_enough) or _has_lines_between(rows, named):
        return None
    return SideTable(file, rows[0].cells if has_header else (), at, named)


def _has_lines_between(rows: Sequence[TableRow], named: Sequence[tuple[str, Sequence[str]]]) -> bool:
    """Says whether the names stand alone on their lines, with lines of numbers after each. That is no table."""
    numbers = sum(bool(re.fullmatch(r"[0-9]+ [-0-9. ]+", " ".join(cells))) for _, cells in rows[:_ROWS_TRIED])
    return names_image("".join(named[0][1])) and 3 * numbers >= len(rows[:_ROWS_TRIED])


def names_images(file: FileRef, index: ImageIndex) -> bool:
    """Says whether a file that is no table names images near its start. Of a text file's names, half must."""
    text = finding.text_of(file)
    if file.name.lower().endswith(finding.TABLES):
        words = set(filter(names_image, finding.WORD.findall(text)))
        return 2 * sum(bool(index.meant(word, file.location)) for word in words) >= len(words) > 0
    strings = set(re.findall(r'[">]([^"<>\n]{1,1000})(?=["<])', text))
    return any(
        index.meant(each, file.location) for each in strings if names_image(each) or re.search(r"\D.*\d\d", each)
    )
