"""Reads Parquet files whose rows have an image and a column of its objects, as Hugging Face's datasets do."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardsmith.core.objects import bad_annotation, declared_size, numbers, switch
from shardsmith.core.statistics import ClassStats, InputStats, understood
from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.formats import hugging_face
from shardsmith.formats.cells import as_cell
from shardsmith.formats.parquet import ParquetFile
from shardsmith.sources.boxes import reading, shapes
from shardsmith.sources.boxes.annotated import AnnotatedImages, Labelled
from shardsmith.sources.boxes.reading import Reading, Witness
from shardsmith.sources.layouts import Fit, Item, Pending
from shardsmith.sources.shards import parquet_rows
from shardsmith.sources.shards.labels import ClassNamer, usual_label
from shardsmith.sources.shards.parquet_rows import RowGroups
from shardsmith.trees import Tree

_BOX_FIELDS = ("bbox", "bboxes", "box", "boxes")
_ROWS_CHECKED = 100


class _ObjectColumn(NamedTuple):
    name: str
    box: str  # the names of its fields
    label: str
    class_names: Sequence[str]

    def objects(self, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Takes a list of structs, or a struct of lists."""
        if not isinstance(cell := row.get(self.name) or [], dict):
            return [item or {} for item in cell]
        count = len(cell[self.box] or ())
        lists = {field: items for field, items in cell.items() if isinstance(items, list) and len(items) == count}
        return [{field: items[place] for field, items in lists.items()} for place in range(count)]

    def values(self, item: Mapping[str, Any]) -> list[float]:
        if not isinstance(box := item.get(self.box), list) or len(box) != 4:
            raise bad_annotation(f"its box is {box!r:.60}, not a list of four numbers")
        return numbers(box, ["a value of its box"] * 4)

    def annotate(self, read_as: Reading, row: Mapping[str, Any], key: str) -> Labelled:
        found = []
        for place, item in enumerate(self.objects(row), 1):
            if len(names := ClassNamer(self.class_names).classes(item.get(self.label))) != 1:
                raise bad_annotation(f"object {place} does not have one class")
            sides = read_as.box_format.sides(self.values(item))
            is_crowd = switch(item.get("iscrowd", item.get("is_crowd")), "iscrowd")
            found.append(shapes.Shape(place, names[0], sides, is_crowd=is_crowd))
        return shapes.annotate(found, key, declared_size(row.get("height"), row.get("width")), read_as, False)


def _find_objects(file: ParquetFile, encoding: str | None) -> _ObjectColumn | None:
    for column in file.schema:
        kind = getattr(column.type, "value_type", column.type)
        fields = [kind.field(place).name for place in range(kind.num_fields)]
        box = next((name for name in fields if name.lower() in _BOX_FIELDS), None)
        if box and (label := usual_label(fields)):
            own = hugging_face.names_of(hugging_face.in_schema(file.schema.metadata).get(column.name), label)
            names = own or hugging_face.names_in_card(file.file.path, encoding).get(f"{column.name}.{label}")
            return _ObjectColumn(column.name, box, label, names.names if names else ())
    return None


class _BoxRows(NamedTuple):
    rows: RowGroups
    column: _ObjectColumn
    read_as: Reading


@dataclass(frozen=True, kw_only=True)
class ParquetBoxes(AnnotatedImages):
    name = "parquet"

    def fit(self, root: Tree) -> Fit:
        first = None if self.annotations else parquet_rows.first_file(root)
        fits = bool(first and _find_objects(first, self.text_encoding))
        return Fit(fits, f"it has {'' if fits else 'no '}Parquet files with a column of objects")

    def pieces(self, root: Tree) -> Iterator[Any]:
        self.refuse_shapes("Parquet's column of objects")
        spans, others = parquet_rows.divide(root, self.input.path, self.text_encoding)
        files = {each.file: _find_objects(ParquetFile(each.file), self.text_encoding) for each in spans}
        columns = {column for column in files.values() if column}
        if len(columns) != 1:
            raise ShardsmithError(
                f"The Parquet files of {self.input.path} do not have one column of objects, with a bbox and a category "
                "and the same class names. Give --input the files that do."
            )
        (column,) = columns
        first = next(each for each in spans if files[each.file])
        witnesses = list(_witnesses(first, column))
        read_as = reading.choose(witnesses, "xywh", self.told, first.file.location)
        names = column.class_names
        yield [
            understood(f"Reading Parquet files, with objects in column {column.name!r}: {read_as.words}."),
            ClassStats({name: label for label, name in enumerate(names, 1)}) if names else ClassStats(are_ids=True),
            InputStats(has_blocks=True),
            *others,
        ]
        yield from (_BoxRows(each, column, read_as) for each in spans)

    def list_piece(self, piece: Any) -> Iterable[Item]:
        if not isinstance(piece, _BoxRows):
            return piece
        rows, column, read_as = piece
        further = self.wanted.pick(rows.plain, {column.name}) if self.wanted else {}
        return [
            Pending(
                lambda row, key: column.annotate(read_as, row, key),
                row.values,
                row.key,
                row.images[0],
                row.split,
                f"column {column.name!r}: ",
                {name: as_cell(row.values.get(own)) for name, own in further.items()} or None,
            )
            for row in rows.read([column.name, "height", "width", *further.values()])
        ]


def _witnesses(rows: RowGroups, column: _ObjectColumn) -> Iterator[Witness]:
    for row in itertools.islice(rows.read([column.name, "height", "width"]), _ROWS_CHECKED):
        with suppress(Unusable):  # it is rejected when it is listed
            size = declared_size(row.values.get("height"), row.values.get("width"))
            for item in column.objects(row.values)[:50]:
                area = item.get("area") if isinstance(item.get("area"), int | float) else None
                yield Witness(column.values(item), area, size=size, image=row.images[0])
