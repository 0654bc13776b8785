"""Sorts a record's fields by what they are, as the formats need them: files, classes, objects and columns."""

import io
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from shardsmith.export import naming
from shardsmith.formats import record_keys
from shardsmith.images import jpeg, png
from shardsmith.readers import numpy_records
from shardsmith.readers.shaping import Shaping
from shardsmith.schema import FeatureType, Field, Schema

CROWDS = "crowds"  # leaving them out drops the objects, which would otherwise pass for single ones
_IMPLIED = ("filename", "source_id", "class_name", "class_names")  # by a file's name, or by a class id
_KEYPOINT_NAMES = Field(record_keys.KEYPOINT + "text", "string", (None,))


@dataclass(frozen=True)
class ExportedFields:
    """Names the fields of a part that are to be exported."""

    schema: Schema
    images: tuple[str, ...]  # masks among them; the first is the image
    label: str | None  # of one class id, or of several
    objects: tuple[str, ...]  # each has a row for each object
    columns: tuple[str, ...]
    has_crowds: bool

    @classmethod
    def of(cls, schema: Schema, has_classes: bool, without: Collection[str]) -> "ExportedFields":
        fields = {
            name: field
            for name, field in schema.fields.items()
            if name not in (*without, *_IMPLIED) and field.encoding != "absence"
        }
        if "keypoints" in without:
            fields.pop("keypoint_visibility", None)
        of_objects = [name for name in schema.names(FeatureType.OBJECTS) if name in fields]
        labels = [name for name in schema.names(FeatureType.CLASS_LABEL) if name in fields and has_classes]
        pictures = schema.names(FeatureType.IMAGE) + schema.names(FeatureType.MASK)
        images = [name for name in pictures if name in fields and len(fields[name].shape) == 3]
        columns = tuple(name for name in fields if name not in (*images, *labels[:1], *of_objects))
        objects = tuple(of_objects) if "boxes" in fields else ()
        return cls(schema, tuple(images), next(iter(labels), None), objects, columns, CROWDS not in without)

    @property
    def has_one_label(self) -> bool:
        return self.label is not None and not self.schema.fields[self.label].shape


class Item(NamedTuple):
    stem: str
    name: str  # of the image's file
    files: dict[str, bytes]  # by field
    labels: list[int]
    objects: dict[str, np.ndarray]
    columns: dict[str, Any]  # plain values, or None where one is missing
    source_id: str
    keypoint_names: list[list[str]]  # for each object

    @property
    def image(self) -> bytes:
        return next(iter(self.files.values()))

    @property
    def size(self) -> tuple[int, int]:
        if self.image.startswith((jpeg.SIGNATURE, png.SIGNATURE)):
            header = (jpeg if self.image.startswith(jpeg.SIGNATURE) else png).read_header(self.image)
            return header.height, header.width
        import tifffile

        page = tifffile.TiffFile(io.BytesIO(self.image)).pages.first
        return page.imagelength, page.imagewidth

    def pixel_boxes(self) -> list[list[float]]:
        """Gives each box as COCO has it: left, top, width and height."""
        top, left, bottom, right = (self.objects["boxes"].astype(float) * (self.size * 2)).T
        return np.stack([left, top, right - left, bottom - top], 1).round(4).tolist()

    def keypoints(self, in_pixels: bool) -> list[list[float]]:
        """Gives x, y and the visibility of each point in turn, for each object."""
        places = self.objects["keypoints"].astype(float)
        places = (places * self.size).round(4) if in_pixels else places.round(8)
        poses = zip(places.tolist(), self.objects["keypoint_visibility"].tolist(), strict=True)
        return [[n for (y, x), seen in zip(*pose, strict=True) for n in (x, y, seen)] for pose in poses]


def item_maker(contents: ExportedFields) -> Callable[[bytes, str, str], Item]:
    """Gives a function of a record, its stem and its source's extension. It raises ValueError for a bad record."""
    further = {"": _KEYPOINT_NAMES} if "keypoints" in contents.objects else {}
    schema = replace(contents.schema, fields={**contents.schema.fields, **further})
    decode = numpy_records.decoder(schema, Shaping(decode=False))

    def make(payload: bytes, stem: str, extension: str) -> Item:
        values = decode(payload)
        files = {name: _as_file(values[name], schema.fields[name]) for name in contents.images}
        is_crowd = values.get("is_crowd") if contents.objects and not contents.has_crowds else None
        kept = slice(None) if is_crowd is None else is_crowd == 0
        count = values["keypoints"].shape[1] if further else 0
        names = values[""].reshape(-1, count)[kept] if count and len(values[""]) else []
        return Item(
            stem,
            stem + (naming.extension_for(files[contents.images[0]], extension) if files else extension),
            files,
            np.ravel(values[contents.label]).tolist() if contents.label else [],
            {name: values[name][kept] for name in contents.objects},
            {
                name: None if values.get(f"{name}_is_missing") else _plain(name, values[name])
                for name in contents.columns
            },
            values.get("source_id", b"").decode(errors="replace"),
            [[name.decode(errors="replace") for name in pose] for pose in names],
        )

    return make


def _as_file(value: Any, field: Field) -> bytes:
    """Gives a stored file as it is, and an array in a format that keeps every value."""
    if isinstance(value, bytes):
        return value
    if field.type == FeatureType.MASK and 0 <= value.min() <= value.max() < 1 << 16:
        value = value.astype(np.uint8 if value.max() < 256 else np.uint16)
    file = io.BytesIO()
    if (value.dtype.name, value.shape[2]) in (("uint8", 1), ("uint8", 3), ("uint16", 1)):
        Image.fromarray(value[..., 0] if value.shape[2] == 1 else value).save(file, "PNG")
    else:
        import tifffile

        bands = "contig" if value.shape[2] > 1 else None
        tifffile.imwrite(file, value if bands else value[..., 0], photometric="minisblack", planarconfig=bands)
    return file.getvalue()


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, np.float32):
        return float(str(value))  # 0.1 as it was typed, and not 0.10000000149
    if isinstance(value, np.ndarray) and value.dtype.hasobject:
        return [_plain(name, each) for each in value]
    if not isinstance(value, bytes):
        return value.tolist()
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise ValueError(f"its {name} is not text. Leave it out with --without {name}") from None
