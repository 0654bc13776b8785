"""Tables with a row for each box, such as Roboflow's and Open Images'."""

import logging
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from shardsmith.common.names import split_named
from shardsmith.common.text import format_bytes
from shardsmith.core.objects import Size, bad_annotation, declared_size, numbers
from shardsmith.errors import ShardsmithError, Unusable, UsageError
from shardsmith.formats import tables
from shardsmith.formats.tables import Row
from shardsmith.sources.boxes import open_images, shapes
from shardsmith.sources.boxes.annotated import Labelled
from shardsmith.sources.boxes.documents import ClassIds, Contents, Described, Documents
from shardsmith.sources.boxes.download import Download, spread
from shardsmith.sources.boxes.finding import ImageIndex, clean_name
from shardsmith.sources.boxes.reading import Reading, Witness
from shardsmith.sources.boxes.shapes import Shape
from shardsmith.sources.boxes.table_columns import Columns, find_columns, has_boxes
from shardsmith.storage import FileRef, archives

logger = logging.getLogger(__name__)

_LARGEST_FILE = 512 << 20  # it is parsed whole
_COLUMNS = "columns such as filename, xmin, ymin, xmax, ymax and class"
_ONLY_CLASS = "object"
_DECIMAL_COMMA = re.compile(r"-?(0?,\d+|\d+,(\d\d?|\d{4,})|\d{4,},\d+)")  # which 1,234 need not be
_NO_VALUE = ("", "nan", "NaN", "NA", "null", "None", "[]")
_BOX_NAMES = ("a value of its box",) * 4

Cells = tuple[int, tuple[str, ...]]  # a Row as a plain tuple, which pickles faster


@dataclass(frozen=True, kw_only=True)
class BoxTable(Documents):
    name = "table"
    extensions = (".csv", ".tsv")
    noun = f"table with {_COLUMNS}"

    def is_document(self, file: FileRef, download: Download) -> bool:
        is_named = self.one_file and file.name.lower().endswith(self.extensions)  # then we say what it lacks
        return bool(is_named or has_boxes(download.start_of(file)))

    def read(self, file: FileRef, images: ImageIndex, download: Download) -> Contents:
        self.refuse_shapes("a table of boxes")
        is_open_images = open_images.is_table(download.start_of(file))
        data = open_images.rows_of(images, file, _LARGEST_FILE) if is_open_images else None
        if (file.size if data is None else len(data)) > _LARGEST_FILE:
            raise ShardsmithError(
                f"{file.location} has over {format_bytes(_LARGEST_FILE)} of boxes. Divide it, and use --append."
            )
        rows = tables.read_rows(file.location, data or archives.read_whole(file), self.text_encoding)
        if not rows or not (columns := find_columns(rows[0].cells)):
            found = ", ".join(rows[0].cells) if rows else "nothing"
            raise UsageError(f"{file.location} starts with {found:.200}. Give it {_COLUMNS}.")
        header, rows = rows[0].cells, rows[columns.has_header :]
        if columns.label is None:
            logger.warning("%s has no column called class or label, so every box is an %r.", file.location, _ONLY_CLASS)
        codes = open_images.names_file(file, download, self.annotations) if is_open_images else None
        names = open_images.class_names(codes, self.text_encoding) if codes else {}
        reader = _Rows(columns, len(header), _has_decimal_commas(rows, columns), {})
        labels = set(map(reader.label, (row.cells for row in rows))) - {""}
        reader = reader._replace(names={label: names[label] for label in labels & names.keys()})
        described, faults = _by_image([row for row in rows if row.cells != header or not columns.has_header], columns)
        used = [header[place] for place in (columns.image, columns.label, *columns.box) if place is not None]
        return Contents(
            words=f"a table of boxes, by its columns {', '.join(used)}"
            if columns.has_header
            else "a table of an image, a box and a class",
            images=described,
            read=reader.annotate,
            witnesses=[
                (called, each)
                for called in spread(list(described), 100)
                for each in reader.witnesses(described[called].written)
            ],
            usual=columns.order,
            is_named=columns.is_named,
            class_ids=_numeric_ids(labels),
            faults=faults,
            also_read=[codes.location] if codes else [],
        )


def _has_decimal_commas(rows: Sequence[Row], columns: Columns) -> bool:
    cells = (row.cells[place] for row in rows for place in columns.box)
    return len(columns.box) == 4 and any("," in cell and _DECIMAL_COMMA.fullmatch(cell) for cell in cells)


def _by_image(rows: Sequence[Row], columns: Columns) -> tuple[dict[str, Described], list[tuple[str, str]]]:
    """Gives the images, each called by its first line, and the faults of the rows that belong to none."""
    written: dict[tuple[str, str], list[Cells]] = defaultdict(list)
    for line, cells in rows:
        written[cells[columns.image], "" if columns.split is None else cells[columns.split]].append((line, cells))
    has_splits = any(split_named(split) for _, split in written)
    images: dict[tuple[str, str], list[Cells]] = defaultdict(list)
    faults = []
    for (name, split), own in written.items():
        if not name or (has_splits and not split_named(split)):
            problem = f"{split!r:.40} is no split, such as train, val or test" if name else "it names no image"
            faults += [("bad_annotation", f"line {line}: {problem}") for line, _ in own]
        else:
            images[clean_name(name), split_named(split) or ""] += own
    return {
        f"the image on line {own[0][0]}": Described(name, "", own, split) for (name, split), own in images.items()
    }, faults


def _numeric_ids(labels: set[str]) -> ClassIds | None:
    """Classes that are numbers keep them. If they start at 0, which is the background's id, each gets one more."""
    if not labels or not all(re.fullmatch("0|[1-9][0-9]{0,8}", label) for label in labels):
        return None
    return {label: int(label) + ("0" in labels) for label in labels}


class _Rows(NamedTuple):
    """Reads the rows of one table."""

    columns: Columns
    width: int
    has_decimal_commas: bool
    names: Mapping[str, str]  # of the classes that the table gives only a code for

    def annotate(self, read_as: Reading, rows: Sequence[Cells], key: str) -> Labelled:
        found, sizes, crowd = [], set(), self.columns.crowd
        for line, cells in rows:
            try:
                sizes.add(self._size(cells))
                if values := self._values(cells):
                    if not (label := self.label(cells)):
                        raise bad_annotation("it has no class")
                    is_crowd = crowd is not None and cells[crowd].lower() in ("1", "1.0", "true", "yes")
                    found.append(
                        Shape(
                            f"on line {line}",
                            self.names.get(label, label),
                            read_as.box_format.sides(values),
                            is_crowd=is_crowd,
                        )
                    )
                if len(sizes - {None}) > 1:
                    raise bad_annotation(
                        "its width and height, which are taken for the image's, differ from an earlier row's"
                    )
            except Unusable as fault:
                raise bad_annotation(f"line {line}: {fault.detail}") from None
        return shapes.annotate(found, key, next(filter(None, sizes), None), read_as, with_masks=False)

    def witnesses(self, rows: Sequence[Cells]) -> list[Witness]:
        with suppress(Unusable):  # it is rejected when it is listed
            return [
                Witness(values, size=self._size(cells)) for _, cells in rows[:50] if (values := self._values(cells))
            ]
        return []

    def label(self, cells: Sequence[str]) -> str:
        label = _ONLY_CLASS if self.columns.label is None else cells[self.columns.label]
        return (
            label[:-2] if label.endswith(".0") and label[:-2].isdecimal() else label
        )  # as pandas writes 1 beside a gap

    def _values(self, cells: Sequence[str]) -> list[float]:
        """Gives none for a row that only says that its image has no objects."""
        if len(cells) > self.width:
            raise bad_annotation(f"it has {len(cells)} cells, and the first row {self.width}")
        written = [cells[place] for place in self.columns.box]
        if written[0] in _NO_VALUE and all(cell in _NO_VALUE for cell in written):
            return []
        if len(written) == 1 and len(written := re.split(r"[\s,;]+", written[0].strip("[]() "))) != 4:
            raise bad_annotation(f"its box has {len(written)} values, and not four")
        return numbers([cell.replace(",", ".") for cell in written] if self.has_decimal_commas else written, _BOX_NAMES)

    def _size(self, cells: Sequence[str]) -> Size | None:
        size = [cells[place] for place in self.columns.size]
        return (
            declared_size(*(cell.replace(",", ".") if self.has_decimal_commas else cell for cell in size))
            if size
            else None
        )
