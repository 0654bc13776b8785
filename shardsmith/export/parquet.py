"""Writes Parquet files and a card, as Hugging Face's `datasets` reads them from a folder or from the Hub."""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import yaml

from shardsmith.export import naming
from shardsmith.export.items import ExportedFields, Item
from shardsmith.export.target import File, Note, Split, Target
from shardsmith.schema import FeatureType, Field

_GROUP_ROWS = 100  # as `datasets` has it for images
_OBJECT_KEYS = {"boxes": "bbox", "labels": "category", "areas": "area", "is_crowd": "iscrowd", "masks": "mask"}


class _Column(NamedTuple):
    arrow: pa.DataType
    feature: dict[str, Any]  # its type in `datasets`


class Parquet(Target):
    name = "parquet"
    needs_images = False

    def cannot_hold(self, contents: ExportedFields) -> list[str]:
        return [name for name in contents.columns if name == "objects" and contents.objects]

    def scope(self, contents: ExportedFields, labels: tuple[int, ...], position: int) -> object:
        return position

    def write(self, split: Split, items: Iterable[Item], share: str, notes: list[Note]) -> Iterator[File]:
        columns, ids = self._columns(split.contents), self.ids()
        described = {"info": {"features": {name: column.feature for name, column in columns.items()}}}
        schema = pa.schema({name: each.arrow for name, each in columns.items()}, {"huggingface": json.dumps(described)})
        rows = [_row(item, split.contents, ids) for item in items]
        file = pa.BufferOutputStream()
        pq.write_table(pa.Table.from_pylist(rows, schema), file, _GROUP_ROWS, use_dictionary=False)
        yield f"data/{split.name}-{share}.parquet", file.getvalue().to_pybytes()

    def describe(self, notes: Sequence[tuple[Split, Sequence[Note]]]) -> Iterator[File]:
        files = [{"split": split.name, "path": f"data/{split.name}-*"} for split, _ in notes]
        card = yaml.safe_dump({"configs": [{"config_name": "default", "data_files": files}]}, sort_keys=False)
        yield "README.md", f"---\n{card}---\n".encode()

    def _columns(self, contents: ExportedFields) -> dict[str, _Column]:
        fields = contents.schema.fields
        label = _Column(pa.int64(), {"names": list(self.classes.values()), "_type": "ClassLabel"})
        columns = {name: _image(fields[name]) for name in contents.images}
        if contents.label:
            columns[contents.label] = label if contents.has_one_label else _list(label)
        if contents.objects:
            numbers = _list(_value("float64"))
            special = {"boxes": numbers, "keypoints": numbers, "labels": label, "masks": _image(None)}
            lists = {
                _OBJECT_KEYS.get(name, name): _list(special.get(name) or _array(fields[name], 1))
                for name in contents.objects
                if name != "keypoint_visibility"
            }
            arrow = pa.struct({name: each.arrow for name, each in lists.items()})
            columns["objects"] = _Column(arrow, {name: each.feature for name, each in lists.items()})
        return columns | {name: _array(fields[name]) for name in contents.columns}


def _image(field: Field | None) -> _Column:
    is_for_pillow = not field or field.type == FeatureType.MASK or (field.dtype, field.shape[2]) in _FOR_PILLOW
    return _Column(pa.struct({"bytes": pa.binary(), "path": pa.string()}), {"decode": is_for_pillow, "_type": "Image"})


_FOR_PILLOW = (("uint8", 1), ("uint8", 3), ("uint8", None), ("uint16", 1))


def _value(dtype: str) -> _Column:
    return _Column(pa.type_for_alias(dtype), {"dtype": dtype, "_type": "Value"})


def _list(item: _Column) -> _Column:
    return _Column(pa.list_(item.arrow), {"feature": item.feature, "_type": "Sequence"})  # old releases lack List


def _array(field: Field, first_axis: int = 0) -> _Column:
    column = _value(field.dtype)
    for _ in field.shape[first_axis:]:
        column = _list(column)
    return column


def _row(item: Item, contents: ExportedFields, ids: dict[int, int]) -> dict[str, Any]:
    row: dict[str, Any] = {
        name: {"bytes": data, "path": item.name if data is item.image else item.stem + naming.extension_for(data)}
        for name, data in item.files.items()
    }
    if contents.label:
        labels = [ids.get(label, -1) for label in item.labels]
        row[contents.label] = labels[0] if contents.has_one_label else labels
    if item.objects:
        objects = {name: values.tolist() for name, values in item.objects.items()} | {"boxes": item.pixel_boxes()}
        if "labels" in objects:
            objects["labels"] = [ids.get(label, -1) for label in item.objects["labels"].tolist()]
        if "masks" in objects:
            objects["masks"] = [{"bytes": data, "path": None} for data in objects["masks"]]
        if "keypoints" in objects:
            objects["keypoints"] = item.keypoints(in_pixels=True)
        row["objects"] = {_OBJECT_KEYS.get(name, name): values for name, values in objects.items()}
    return row | item.columns
