"""Reads objects that are a field of a sample: a column in Parquet, as on Hugging Face, or in a WebDataset's JSON."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from shardsmith.core.objects import bad_annotation, declared_size, number, numbers, switch
from shardsmith.core.statistics import ClassStats, InputStats, understood
from shardsmith.errors import ShardsmithError, Unusable, UsageError
from shardsmith.formats import hugging_face
from shardsmith.formats.cells import as_cell
from shardsmith.formats.parquet import ParquetFile
from shardsmith.formats.recognising import foreign_format
from shardsmith.sources.boxes import reading, shapes, voc_splits
from shardsmith.sources.boxes.annotated import AnnotatedImages, Labelled
from shardsmith.sources.boxes.box_tables import ONLY_CLASS
from shardsmith.sources.boxes.download import Download, download_of, spread, with_extension
from shardsmith.sources.boxes.reading import Reading, Witness
from shardsmith.sources.boxes.sidecars import Sidecars, splits_in_words
from shardsmith.sources.image_index import ImageIndex, split_of, stem
from shardsmith.sources.layouts import Fit, Item, Pending
from shardsmith.sources.shards import parquet_rows
from shardsmith.sources.shards.labels import ClassNamer, usual_label
from shardsmith.sources.shards.members import JSON, MemberReader
from shardsmith.sources.shards.parquet_rows import RowGroups
from shardsmith.storage import FileRef
from shardsmith.trees import Entry, Tree, is_image

_BOX_FIELDS = ("bbox", "bboxes", "box", "boxes")
_MORE_LABELS = ("categories", "name", "names")
_ROWS_CHECKED = 100


class _ObjectColumn(NamedTuple):
    name: str  # "" if the sample itself has the lists
    box: str  # the names of its fields
    label: str
    class_names: Sequence[str]

    def objects(self, row: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Takes a list of structs, or a struct of lists."""
        if not isinstance(cell := (row.get(self.name) if self.name else row) or [], dict):
            cell = cell if isinstance(cell, list) else [cell]
            return [item if isinstance(item, dict) else {} for item in cell]
        count = len(boxes) if isinstance(boxes := cell.get(self.box) or [], list) else 1
        lists = {field: items for field, items in cell.items() if isinstance(items, list) and len(items) == count}
        return [{field: items[place] for field, items in lists.items()} for place in range(count)]

    def values(self, item: Mapping[str, Any]) -> list[float]:
        if not isinstance(box := item.get(self.box), list) or len(box) != 4:
            raise bad_annotation(f"its box is {box!r:.60}, not a list of four numbers")
        return numbers(box, ["a value of its box"] * 4)

    def annotate(self, read_as: Reading, row: Mapping[str, Any], key: str) -> Labelled:
        found = []
        for place, item in enumerate(self.objects(row), 1):
            if (
                len(names := ClassNamer(self.class_names).classes(item.get(self.label) if self.label else ONLY_CLASS))
                != 1
            ):
                raise bad_annotation(f"object {place} does not have one class")
            sides = read_as.box_format.sides(self.values(item))
            is_crowd = switch(item.get("iscrowd", item.get("is_crowd")), "iscrowd")
            found.append(shapes.Shape(place, names[0], sides, is_crowd=is_crowd))
        return shapes.annotate(found, key, declared_size(row.get("height"), row.get("width")), read_as, False)

    def witnesses(self, row: Mapping[str, Any], image: FileRef) -> list[Witness]:
        with suppress(Unusable):  # it is rejected when it is listed
            size = declared_size(row.get("height"), row.get("width"))
            items = [(item, item.get("area")) for item in self.objects(row)[:50]]
            areas = [
                (item, number(area, "its area") if isinstance(area, int | float) else None) for item, area in items
            ]
            return [Witness(self.values(item), area, size=size, image=image) for item, area in areas]
        return []


def _box_field(fields: Iterable[str]) -> str | None:
    return next((name for name in fields if name.lower() in _BOX_FIELDS), None)


def _find_objects(file: ParquetFile, encoding: str | None) -> _ObjectColumn | None:
    for column in file.schema:
        kind = getattr(column.type, "value_type", column.type)
        fields = [kind.field(place).name for place in range(kind.num_fields)]
        if (box := _box_field(fields)) and (label := usual_label(fields)):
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
        rows = itertools.islice(first.read([column.name, "height", "width"]), _ROWS_CHECKED)
        witnesses = [each for row in rows for each in column.witnesses(row.values, row.images[0])]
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
        further = self.wanted.pick(rows.columns.plain, {column.name}) if self.wanted else {}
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


def _objects_in(row: Mapping[str, Any]) -> _ObjectColumn | None:
    """Finds a list of objects, or a list of boxes beside one of labels. One bare box goes with a label of the image."""
    for name, cell in [("", row), *row.items()]:
        fields = cell[0] if isinstance(cell, list) and cell else cell
        if not (isinstance(fields, dict) and (box := _box_field(fields)) and isinstance(boxes := fields[box], list)):
            continue
        if fields is not cell or (boxes and isinstance(boxes[0], list)):
            return _ObjectColumn(name, box, usual_label(fields) or min(fields.keys() & _MORE_LABELS, default=""), ())
    return None


@dataclass(frozen=True, kw_only=True)
class JsonBoxes(Sidecars):
    name = "webdataset"

    def fit(self, root: Tree) -> Fit:
        download = download_of(root, self.input)
        stems = {stem(key) for key, _ in download.entries if is_image(key)}
        files = [file for key, file in self._files(download) if stem(key) in stems]
        starts = ((file, download.start_of(file)) for file in spread(files))
        fits = bool(
            self._column(file for file, start in starts if not (foreign_format("", start) or '"images"' in start))
        )
        return Fit(fits, f"it has {'a' if fits else 'no'} JSON file with boxes beside each image")

    def without_namesake(self, entry: Entry, images: ImageIndex, download: Download) -> None:
        return None

    def _files(self, download: Download) -> list[Entry]:
        return with_extension(download.notes(self.annotations), ".json")

    def _json(self, file: FileRef) -> dict[str, Any]:
        return MemberReader(text_encoding=self.text_encoding).json(file)

    def _column(self, files: Iterable[FileRef]) -> _ObjectColumn | None:
        rows = MemberReader(text_encoding=self.text_encoding).jsons({JSON: file} for file in files)
        return next(filter(None, map(_objects_in, rows)), None)

    def _annotate(self, column: _ObjectColumn, read_as: Reading, file: FileRef, key: str) -> Labelled:
        if _objects_in(row := self._json(file)) not in (column, None):
            raise bad_annotation("its objects are under other keys than those of the first samples")
        return column.annotate(read_as, row, key)

    def list_download(self, download: Download) -> Iterator[Item]:
        self.refuse_shapes("a sample's JSON")
        images = ImageIndex(download.files, self.input.path)
        pairs, faults = self.pair(self._files(download), images, download)
        if not (column := self._column(spread([file for _, file in sorted(pairs.items())]))):
            raise UsageError(f"No JSON file beside the images of {self.where} has a list of boxes. Check --input.")
        seen = self.look_at_some(pairs, lambda file, key: column.witnesses(self._json(file), images.files[key]))
        read_as = reading.choose(seen, "xywh", self.told, self.where, has_usual=False)
        placed = {key: f"{split_of(key) or 'unsplit'}/{key}" if file.member else key for key, file in pairs.items()}
        membership = voc_splits.by_folder(placed.values(), self.split, "image")
        splits = {key: membership.splits[name] for key, name in placed.items()}
        divided = splits_in_words(splits, membership.origin)
        said = f"Reading {column.box!r} in each sample's JSON, {divided}: {read_as.words}."
        yield from (understood(said), ClassStats(are_ids=True))
        yield from self.list_pairs(partial(self._annotate, column, read_as), pairs, faults, splits, images)
        yield from self.leftovers(pairs, faults, images, download)
