"""COCO's JSON, read as a stream."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypedDict

import msgspec

from shardsmith import storage
from shardsmith.core.objects import Instance, PackedInstance, Sides, Size, bad_annotation, number, numbers, switch
from shardsmith.dataset import manifest
from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.formats import json_stream
from shardsmith.sources.boxes.box_formats import BoxFormat
from shardsmith.sources.boxes.reading import Witness

Id = int | str
_BBOX_NAMES = ("a value of its bbox",) * 5
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,40}")
_DIGIT = re.compile(rb"[0-9]")
_FIRST_WITNESSES, _WITNESS_STEP = 500, 499  # the first annotations, and then one in so many


class _Item(TypedDict, total=False):
    """Every key that is read. Outlines are most of a file, and stay unparsed until they are needed."""

    id: Any
    name: Any
    file_name: Any
    coco_url: Any
    path: Any
    height: Any
    width: Any
    image_id: Any
    category_id: Any
    bbox: Any
    area: Any
    iscrowd: Any
    attributes: Any
    segmentation: msgspec.Raw
    segments_info: msgspec.Raw


class Image(NamedTuple):
    name: str
    height: Any
    width: Any
    path: Any = None  # where some tools say that it was


@dataclass
class Document:
    images: dict[Id, Image] = field(default_factory=dict)
    categories: dict[Id, str] = field(default_factory=dict)
    is_label_studios: bool = False
    witnesses: list[tuple[Id, Witness]] = field(default_factory=list)  # each with its image
    # The rest are by image.
    instances: dict[Id, list[PackedInstance]] = field(default_factory=lambda: defaultdict(list))
    labels: dict[Id, list[Id]] = field(default_factory=lambda: defaultdict(list))  # the categories of those
    outlined: dict[Id, list[bool]] = field(default_factory=lambda: defaultdict(list))  # whether those have outlines
    mask_sizes: dict[Id, Size] = field(default_factory=dict)  # of run lengths that stand in for a box
    faults: dict[Id, str] = field(default_factory=dict)


def read_document(path: str, box_format: BoxFormat, with_masks: bool, encoding: str | None = None) -> Document:
    document, places = Document(), Counter[str]()
    with storage.open_read(path) as stream:
        for key, item in json_stream.list_items(stream, path, _Item, ["info"], encoding):
            if key == "info" and isinstance(item, dict):
                document.is_label_studios = item.get("contributor") == "Label Studio"
            if key not in ("images", "annotations", "categories"):
                continue
            try:
                if not isinstance(item, dict):
                    raise bad_annotation("it is not an object")
                if key == "annotations":
                    _add_annotation(document, item, places[key], box_format, with_masks)
                elif key == "images":
                    name = _text(item, "file_name" if "file_name" in item or "coco_url" not in item else "coco_url")
                    _add(document.images, item, Image(name, item.get("height"), item.get("width"), item.get("path")))
                else:
                    _add(document.categories, item, _text(item, "name"))
            except Unusable as fault:
                raise ShardsmithError(f"{path} is malformed at {key}[{places[key]}]: {fault.detail}.") from None
            places[key] += 1
    for key in ("images", "categories"):
        if not places[key] and (key == "images" or places["annotations"]):
            raise ShardsmithError(
                f"{path} lists no {key}. Give a COCO file of objects, such as instances_val2017.json."
            )
    return document


def _id(item: Mapping[str, Any], key: str) -> Id:
    """7, 7.0 and "7" are one id."""
    value = item.get(key)
    if type(value) is int:
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    text = _text(item, key)
    return int(text) if _WHOLE_NUMBER.fullmatch(text) else text


def _text(item: Mapping[str, Any], key: str) -> str:
    value = item.get(key)
    if not isinstance(value, str | int) or not (text := str(value).strip()):
        raise bad_annotation(f"it has no usable {key}")
    return text


def _add(table: dict[Id, Any], item: Mapping[str, Any], value: Any) -> None:
    if table.setdefault(key := _id(item, "id"), value) != value:
        raise bad_annotation(f"an earlier entry has the id {key!r} too")


def _add_annotation(
    document: Document, item: dict[str, Any], place: int, box_format: BoxFormat, with_masks: bool
) -> None:
    image = _id(item, "image_id")
    name = item.get("id")
    if not isinstance(name, int | str):
        name = f"annotations[{place}]"
    try:
        values = _box_values(item, box_format)
        if values:
            top, left, bottom, right = box_format.sides(values, _rotation(item) if "attributes" in item else 0)
        else:
            top, left, bottom, right = _bounds(document, image, item)
        area = item.get("area")
        area = None if area in (None, "") or box_format.in_percent else number(area, "its area")  # of unknown unit
        if len(values) == 4 and (place < _FIRST_WITNESSES or not place % _WITNESS_STEP):
            document.witnesses.append((image, Witness(values, area, _polygon_bounds(item))))
        if area is None:
            area = (bottom - top) * (right - left)
        is_crowd = item.get("iscrowd", 0) != 0 and switch(item["iscrowd"], "iscrowd")
        label, outline = _id(item, "category_id"), None
        if with_masks:
            from shardsmith.core import outlines

            outline = outlines.pack(_segmentation(item))
        document.instances[image].append(Instance(name, top, left, bottom, right, area, is_crowd, extra=outline).pack())
        document.labels[image].append(label)
        document.outlined[image].append(_has_outline(item))
    except Unusable as fault:
        document.faults.setdefault(image, f"annotation {name}: {fault.detail}")


def _box_values(item: Mapping[str, Any], box_format: BoxFormat) -> list[float]:
    """Gives the numbers of its bbox, or none if the box is to be taken from an outline."""
    box = item.get("bbox")
    if isinstance(box, list) and (len(box) == 4 or (len(box) == 5 and box_format.angle)):
        values = numbers(box, _BBOX_NAMES)
        return values if any(values) else []
    if not box or (isinstance(box, list) and (len(box) == 8 or (len(box) == 5 and _has_outline(item)))):
        return []
    if isinstance(box, list) and len(box) == 5:
        raise bad_annotation(
            "its bbox has five values; if the last is an angle, give a --box_format such as cxcywh_degrees"
        )
    raise bad_annotation(f"its bbox is {box!r:.60}, not a list of four numbers")


def _bounds(document: Document, image: Id, item: Mapping[str, Any]) -> Sides:
    """Gives the box round a bbox of four corners, or round the segmentation."""
    from shardsmith.core import outlines

    if "segments_info" in item:
        raise bad_annotation("it is panoptic; give a file of objects, such as instances_val2017.json")
    outline = item["bbox"] if len(item.get("bbox") or ()) == 8 else _segmentation(item)
    if mask := outlines.run_lengths(outline):
        document.mask_sizes[image] = mask[:2]
    return outlines.bounds(outline)


def _rotation(item: Mapping[str, Any]) -> float:
    """Gives the degrees by which CVAT turns a rectangle. The bbox of any other shape is round it already."""
    with suppress(Unusable):  # an attribute of the user's own may have this name
        if isinstance(attributes := item["attributes"], dict) and attributes.get("rotation"):
            from shardsmith.core import outlines

            if len(set(outlines.points(_segmentation(item))[:, 0])) <= 2:
                return number(attributes["rotation"], "its rotation")
    return 0


def _polygon_bounds(item: Mapping[str, Any]) -> Sides | None:
    with suppress(Unusable):  # without --masks, a broken outline does no harm
        if _has_outline(item) and isinstance(polygons := _segmentation(item), list):
            from shardsmith.core import outlines

            return bounds if any(bounds := outlines.bounds(polygons)) else None
    return None


def _has_outline(item: Mapping[str, Any]) -> bool:
    value = item.get("segmentation")
    if isinstance(value, msgspec.Raw):
        return _DIGIT.search(memoryview(value)) is not None
    return value not in (None, "", [], [[]], {})


def _segmentation(item: Mapping[str, Any]) -> Any:
    value = item.get("segmentation")
    try:
        return manifest.parse_json(bytes(value)) if isinstance(value, msgspec.Raw) else value
    except (ValueError, RecursionError):
        raise bad_annotation("its segmentation is nested too deeply, or holds an overlong number") from None
