"""Draws records for the page. Pictures are always made anew from the pixels that a trainer would get."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from shardsmith import storage
from shardsmith.common.threads import ordered_map
from shardsmith.dataset.findings import class_names
from shardsmith.dataset.manifest import Part
from shardsmith.errors import ShardsmithError
from shardsmith.report import columns, gallery, pictures
from shardsmith.report.pictures import Drawn, PictureLimits
from shardsmith.schema import FeatureType, Schema
from shardsmith.viewer import values
from shardsmith.viewer.catalog import Catalog

SMALL = PictureLimits(side=256, quality=85, bytes=1 << 20, boxes=100, points=400, images=4)
FULL = PictureLimits(side=2048, quality=95, bytes=8 << 20, boxes=5000, points=10_000, images=64)
_LONGEST_CAPTION = 200


def has_overlays(schema: Schema) -> bool:
    return bool(schema.names(FeatureType.OBJECTS, FeatureType.MASK)) or gallery.is_batch(schema)


def draw_rows(catalog: Catalog, rows: Iterable[int], most: PictureLimits, overlays: bool) -> dict[int, dict[str, Any]]:
    """Gives each row its pictures and values, or the `error` that kept it from being read."""

    def draw_group(group: list[int]) -> dict[int, dict[str, Any]]:
        drawn = {}
        try:
            for row, payload in zip(group, catalog.read(group), strict=True):
                is_large = catalog.contents.sizes[row].max() > most.side
                drawn[row] = _draw(catalog.contents.part(row), payload, is_large, most, overlays)
        except ShardsmithError as error:
            return {row: drawn.get(row, {"error": str(error)}) for row in group}
        return drawn

    def size_of(group: list[int]) -> int:
        return catalog.contents.part(group[0]).record_bytes

    groups = ordered_map(draw_group, catalog.in_one_read(rows), storage.threads_for(catalog.snapshot.output), size_of)
    return {row: drawn for group in groups for row, drawn in group.items()}


def _draw(part: Part, payload: bytes, is_large: bool, most: PictureLimits, overlays: bool) -> dict[str, Any]:
    schema = part.schema
    are_files = all(schema.fields[name].encoding == "image" for name in schema.names(FeatureType.IMAGE))
    try:
        sample = gallery.decode(payload, schema, most.side if is_large and are_files else None)
    except ValueError as error:
        return {"error": f"The record does not decode: {error}."}
    masks = (*schema.names(FeatureType.MASK), gallery.PAINTED)
    shown = sample if overlays else {name: value for name, value in sample.items() if name not in masks}
    card = {
        "pictures": [_as_json(each, overlays) for each in gallery.draw_record(part, shown, most)],
        "captions": columns.captions(columns.values_of(part, sample)),
    }
    if most is not FULL:
        texts = {name: values.text_of(sample, name)[:_LONGEST_CAPTION] for name in values.columns_of(part)}
        return card | {"values": texts}
    names = [name for name, field in schema.fields.items() if not field.has_pixels and field.encoding != "absence"]
    return card | {"values": {name: values.text_of(sample, name) for name in names}, "legend": _legend(part, sample)}


def _as_json(picture: Drawn, overlays: bool) -> dict[str, Any]:
    boxes, points = ([each._asdict() for each in kind if overlays] for kind in (picture.boxes, picture.points))
    return picture._asdict() | {"boxes": boxes, "points": points}


def _legend(part: Part, sample: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Gives the name and the colour of each class in the record's mask."""
    image = next(iter(gallery.image_fields(part, sample).values()), None)
    if image is None or (mask := gallery.mask_of(part.schema, sample, image)) is None:
        return []
    labels, names = np.unique(mask[mask > 0]).tolist()[:256], class_names(part)
    return [(names.get(label, str(label)), pictures.css_colour(label, in_mask=True)) for label in labels]
