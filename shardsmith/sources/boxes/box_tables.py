"""Reads tables with a row for each box, such as Roboflow's and Open Images'."""

import functools
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from shardsmith.common.alerts import warn
from shardsmith.common.names import split_named
from shardsmith.core.columns import Wanted, plain_name
from shardsmith.core.objects import Size, bad_annotation, declared_size, numbers
from shardsmith.errors import ShardsmithError, Unusable, UsageError
from shardsmith.formats import limits, tables, text_files
from shardsmith.formats.cells import THOUSANDS_POINT
from shardsmith.formats.tables import TableRow
from shardsmith.sources.boxes import open_images, shapes
from shardsmith.sources.boxes.annotated import Labelled
from shardsmith.sources.boxes.documents import ClassIds, Described, DocumentContents, Documents, witnesses_among
from shardsmith.sources.boxes.download import Download
from shardsmith.sources.boxes.reading import Reading, Witness
from shardsmith.sources.boxes.shapes import Shape
from shardsmith.sources.boxes.table_columns import BoxColumns, find_columns, has_boxes
from shardsmith.sources.image_index import ImageIndex, clean_name
from shardsmith.storage import FileRef

ONLY_CLASS = "object"
_NO_VALUE = ("", "nan", "NaN", "NA", "null", "None", "[]")
_BOX_NAMES = ("a value of its box",) * 4

PlainRow = tuple[int, tuple[str, ...]]  # a Row as a plain tuple, which pickles faster


class Rows(NamedTuple):
    columns: BoxColumns
    width: int
    has_decimal_commas: bool
    names: Mapping[str, str] = {}  # of the classes that the table gives only a code for

    def annotate(self, read_as: Reading, rows: Sequence[PlainRow], key: str) -> Labelled:
        found, size = [], None
        # An object is known by its place and not by its line, or a new row would change every later image.
        for place, (line, cells) in enumerate(rows, 1):
            try:
                if values := self._values(cells):
                    found.append(self._shape(place, cells, values, read_as))
                own = self._size(cells)
                if own and own != (size := size or own):
                    raise bad_annotation("its image's width and height differ from an earlier row's")
            except Unusable as fault:
                raise bad_annotation(f"line {line}: {fault.detail}") from None
        return shapes.annotate(found, key, size, read_as, with_masks=False)

    def witnesses(self, rows: Sequence[PlainRow]) -> list[Witness]:
        with suppress(Unusable):  # it is rejected when it is listed
            boxes = ((self._values(cells), self._size(cells)) for _, cells in rows[:50])
            return [Witness(values, size=size) for values, size in boxes if values]
        return []

    def label(self, cells: Sequence[str]) -> str:
        label = ONLY_CLASS if self.columns.label is None else cells[self.columns.label]
        is_whole = label.endswith(".0") and label[:-2].isdecimal()  # as pandas writes 1 in a column with gaps
        return label[:-2] if is_whole else label

    def _shape(self, place: int, cells: Sequence[str], values: Sequence[float], read_as: Reading) -> Shape:
        if not (label := self.label(cells)):
            raise bad_annotation("it has no class")
        crowd = self.columns.crowd  # Open Images writes -1 where it does not know
        is_crowd = crowd is not None and cells[crowd].lower() in ("1", "1.0", "true", "yes")
        return Shape(place, self.names.get(label, label), read_as.box_format.sides(values), is_crowd=is_crowd)

    def _values(self, cells: Sequence[str]) -> list[float]:
        """Gives the numbers of a row's box, or none if the row only says that its image has no objects."""
        if len(cells) > self.width:
            raise bad_annotation(f"it has {len(cells)} cells, and the first row {self.width}")
        written = self._numbers_at(self.columns.box, cells)
        if written[0] in _NO_VALUE and all(cell in _NO_VALUE for cell in written):
            return []
        if len(written) == 1 and len(written := re.split(r"[\s,;]+", written[0].strip("[]() "))) != 4:
            raise bad_annotation(f"its box has {len(written)} values, and not four")
        return numbers(written, _BOX_NAMES)

    def _size(self, cells: Sequence[str]) -> Size | None:
        return declared_size(*self._numbers_at(self.columns.size, cells)) if self.columns.size else None

    def _numbers_at(self, places: Sequence[int], cells: Sequence[str]) -> list[str]:
        return [cells[place].replace(",", ".") if self.has_decimal_commas else cells[place] for place in places]


_COLUMNS = "columns such as filename, xmin, ymin, xmax, ymax and class"
_WHOLE_NUMBER = re.compile("0|[1-9][0-9]{0,8}")
_DECIMAL_COMMA = re.compile(r"-?(0?,\d+|\d+,(\d\d?|\d{4,})|\d{4,},\d+)")  # which 1,234 need not be


@dataclass(frozen=True, kw_only=True)
class BoxTable(Documents):
    name = "table"
    reads_splits = True
    extensions = (".csv", ".tsv")
    noun = f"table with {_COLUMNS}"

    def is_document(self, file: FileRef, download: Download) -> bool:
        is_named = self.one_file and file.name.lower().endswith(self.extensions)  # then we say what it lacks
        return bool(is_named or has_boxes(download.start_of(file)))

    def read(self, file: FileRef, images: ImageIndex, download: Download) -> DocumentContents:
        self.refuse_shapes("a table of boxes")
        is_open_images = open_images.is_table(download.start_of(file))
        data = open_images.rows_of(images, file) if is_open_images else text_files.read(file, limits.BOX_TABLE)
        written = tables.row_reader(file.location, data, self.text_encoding)()
        shared = functools.lru_cache(1 << 14)(str)  # most cells repeat a name, a class or a number
        rows = tables.held(file.location, (TableRow(line, tuple(map(shared, cells))) for line, cells in written))
        header = rows[0].cells if rows else ()
        if not (columns := find_columns(header)):
            raise UsageError(f"{file.location} starts with {', '.join(header) or 'nothing':.200}. Give it {_COLUMNS}.")
        if columns.label is None:
            warn("%s has no column called class or label, so every box is an %r.", file.location, ONLY_CLASS)
        if columns.has_header:
            rows = [row for row in rows if row.cells != header]  # tables that were joined repeat it
        described, faults = _by_image(rows, columns)

        if self.wanted and columns.has_header:
            described = _with_cells(file, described, header, columns, self.wanted)
        reader = Rows(columns, len(header), _has_decimal_commas(rows, columns))
        if reader.has_decimal_commas:
            _refuse_thousands(file, rows, columns)
        labels = {reader.label(row.cells) for row in rows} - {""}
        codes = open_images.names_file(file, download, self.annotations) if is_open_images else None
        names = open_images.class_names(codes, self.text_encoding) if codes else {}
        reader = reader._replace(names={label: names[label] for label in labels & names.keys()})
        witnesses = witnesses_among(described, reader.witnesses)
        if columns.order == "xyxy" and _sizes_are_the_boxes([witness for _, witness in witnesses]):
            reader = reader._replace(columns=columns._replace(size=()))
            witnesses = witnesses_among(described, reader.witnesses)
        used = ", ".join(header[place] for place in (columns.image, columns.label, *columns.box) if place is not None)
        return DocumentContents(
            words=f"a table of boxes, {f'by its columns {used}' if columns.has_header else 'without a header'}",
            images=described,
            read=reader.annotate,
            witnesses=witnesses,
            usual=columns.order,
            is_named=columns.is_named,
            class_ids={label: int(label) if _WHOLE_NUMBER.fullmatch(label) else None for label in labels},
            has_groups=columns.crowd is not None and plain_name(header[columns.crowd]) == "isgroupof",
            faults=faults,
            also_read=[codes.location] if codes else [],
        )

    def declared_ids(self, merged: ClassIds) -> ClassIds | None:
        """Gives numeric classes their numbers as ids, plus one if they start at 0, which is the background's id."""
        numbers = {name: label for name, label in merged.items() if label is not None}
        return {name: label + ("0" in numbers) for name, label in numbers.items()} if numbers == merged else None


def _has_decimal_commas(rows: Sequence[TableRow], columns: BoxColumns) -> bool:
    cells = (row.cells[place] for row in rows for place in columns.box)
    return len(columns.box) == 4 and any("," in cell and _DECIMAL_COMMA.fullmatch(cell) for cell in cells)


def _refuse_thousands(file: FileRef, rows: Sequence[TableRow], columns: BoxColumns) -> None:
    for line, cell in ((row.line, row.cells[place]) for row in rows for place in (*columns.box, *columns.size)):
        if "." in cell and THOUSANDS_POINT.fullmatch(cell):
            raise ShardsmithError(
                f"{file.location} has decimal commas, and line {line} has {cell}. Save it without thousands marks."
            )


def _sizes_are_the_boxes(witnesses: Sequence[Witness]) -> bool:
    """Says whether a width and a height beside the corners are those of the box, and not of the image."""
    sized = [(witness.values, witness.size) for witness in witnesses if witness.size]
    alike = sum(abs(box[3] - box[1] - size[0]) <= 1.5 >= abs(box[2] - box[0] - size[1]) for box, size in sized)
    return alike == len(sized) > 0 and any(min(box[:2]) > 2 for box, _ in sized)


def _by_image(rows: Sequence[TableRow], columns: BoxColumns) -> tuple[dict[str, Described], list[tuple[str, str]]]:
    """Gives the images, each called by its first line, and the faults of the rows that belong to none."""
    written: dict[str, list[PlainRow]] = defaultdict(list)
    for line, cells in rows:
        written[cells[columns.image]].append((line, cells))
    images: dict[str, list[PlainRow]] = defaultdict(list)
    for name, own in written.items():
        images[clean_name(name)] += own
    faults = [("bad_annotation", f"line {line}: it names no image") for line, _ in images.pop("", [])]
    place = columns.split
    if place is not None and not any(map(split_named, {row.cells[place] for row in rows})):
        place = None
    described = {}
    for name, own in images.items():
        splits = {""} if place is None else {split_named(cells[place]) for _, cells in own}
        if len(splits) > 1 or (split := splits.pop()) is None:
            problem = f"the rows of {name!r:.80} do not give one split, such as train, val or test"
            faults.append(("bad_annotation", f"line {own[0][0]}: {problem}"))
        else:
            described[f"the image on line {own[0][0]}"] = Described(name, "", own, split)
    return described, faults


def _with_cells(
    file: FileRef, images: Mapping[str, Described], header: Sequence[str], columns: BoxColumns, wanted: Wanted
) -> dict[str, Described]:
    """Gives each image the columns on which all its rows agree. The others describe boxes."""
    used = {columns.image, *columns.box, columns.label, *columns.size, columns.split, columns.crowd}
    places = {name: at for at, name in enumerate(header) if name and (at not in used or wanted.names(name))}
    for called, image in images.items():
        for name in [name for name, at in places.items() if len({cells[at] for _, cells in image.written} - {""}) > 1]:
            if wanted.names(name):
                raise ShardsmithError(
                    f"In {file.location}, {name!r} differs between the boxes of {called}. --columns stores one value "
                    "for each image, so leave that one out."
                )
            del places[name]
    return {
        called: image._replace(
            cells={name: max(cells[at] for _, cells in image.written) for name, at in places.items()}
        )
        for called, image in images.items()
    }
