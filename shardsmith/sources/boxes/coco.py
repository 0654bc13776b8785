"""COCO's JSON, read as a stream and paired with the images."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict

import msgspec

from shardsmith import storage
from shardsmith.core.objects import (
    COCO,
    DECLARED_IDS,
    Annotation,
    Instance,
    PackedInstance,
    bad_annotation,
    declared_size,
    make_sample,
    number,
    numbers,
    switch,
)
from shardsmith.core.samples import Fact, Listed, Rejection
from shardsmith.dataset import manifest
from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.formats import json_stream
from shardsmith.sources.boxes.finding import ImageIndex, clean_name

logger = logging.getLogger(__name__)


Id = int | str
_BBOX_NAMES = ("a value of its bbox",) * 4
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,40}")


class _Item(TypedDict, total=False):
    """Every key that is read. Outlines are most of a file, and stay unparsed until they are needed."""

    id: Any
    name: Any
    file_name: Any
    coco_url: Any
    height: Any
    width: Any
    image_id: Any
    category_id: Any
    bbox: Any
    area: Any
    iscrowd: Any
    segmentation: msgspec.Raw


@dataclass
class Document:
    images: dict[Id, tuple[str, Any, Any]] = field(default_factory=dict)  # name, height and width
    categories: dict[Id, str] = field(default_factory=dict)
    instances: dict[Id, list[PackedInstance]] = field(default_factory=lambda: defaultdict(list))  # by image
    labels: dict[Id, list[Id]] = field(default_factory=lambda: defaultdict(list))  # the categories of those
    faults: dict[Id, str] = field(default_factory=dict)  # by image


def read_document(path: str, with_masks: bool) -> Document:
    document, places = Document(), dict.fromkeys(("images", "annotations", "categories"), 0)
    with storage.open_read(path) as stream:
        for key, item in json_stream.list_items(stream, path, _Item):
            if key not in places:
                continue
            try:
                if not isinstance(item, dict):
                    raise bad_annotation("it is not an object")
                if key == "annotations":
                    _add_annotation(document, item, places[key], with_masks)
                elif key == "images":
                    name = _text(item, "file_name" if "file_name" in item or "coco_url" not in item else "coco_url")
                    _add(document.images, item, (name, item.get("height"), item.get("width")))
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


def _add_annotation(document: Document, item: dict[str, Any], place: int, with_masks: bool) -> None:
    image = _id(item, "image_id")
    name = item.get("id")
    if not isinstance(name, int | str):
        name = f"annotations[{place}]"
    try:
        top, left, bottom, right = _sides(item)
        area = item.get("area")
        area = (bottom - top) * (right - left) if area in (None, "") else number(area, "its area")
        is_crowd = item.get("iscrowd", 0) != 0 and switch(item["iscrowd"], "iscrowd")
        label, outline = _id(item, "category_id"), None
        if with_masks:
            from shardsmith.core import outlines

            outline = outlines.pack(_segmentation(item))
        document.instances[image].append(Instance(name, top, left, bottom, right, area, is_crowd, extra=outline).pack())
        document.labels[image].append(label)
    except Unusable as fault:
        document.faults.setdefault(image, f"annotation {name}: {fault.detail}")


def _segmentation(item: Mapping[str, Any]) -> Any:
    value = item.get("segmentation")
    try:
        return manifest.parse_json(bytes(value)) if isinstance(value, msgspec.Raw) else value
    except (ValueError, RecursionError):
        raise bad_annotation("its segmentation is nested too deeply, or holds an overlong number") from None


def _sides(item: Mapping[str, Any]) -> tuple[float, float, float, float]:
    box = item.get("bbox")
    if not box:  # some tools save a polygon alone
        from shardsmith.core import outlines

        return outlines.bounds(_segmentation(item))
    if not isinstance(box, list) or len(box) != 4:
        raise bad_annotation(f"its bbox is {box!r:.60}, not [x, y, width, height]")
    left, top, width, height = numbers(box, _BBOX_NAMES)
    return top, left, top + height, left + width


def list_coco(path: str, images: ImageIndex, split: str, with_masks: bool) -> Iterator[Listed]:
    document = read_document(path, with_masks)
    names = _class_names(document, path)
    numbered = all(isinstance(label, int) and abs(label) < 1 << 63 for label in names)
    yield Fact(DECLARED_IDS, {name: label if numbered else None for label, name in names.items()})

    owners: dict[str, Id] = {}
    entries = [(image, clean_name(name), size) for image, (name, *size) in document.images.items()]
    # An exact name has the first claim on a file.
    for image, name, size in sorted(entries, key=lambda entry: entry[1] not in images.files):
        instances, labels = document.instances.pop(image, []), document.labels.pop(image, [])
        fault = document.faults.pop(image, None)
        location = storage.join(images.path, name)
        try:
            key = images.find(name)
            location = images.files[key].location
            if owners.setdefault(key, image) != image:
                raise Unusable("duplicate_image", f"image {owners[key]} is this file too")
            if fault:
                raise bad_annotation(fault)
            for label, instance in zip(labels, instances, strict=True):
                if label not in names:
                    raise bad_annotation(f"annotation {instance[0]}: there is no category {label!r}")
            annotation = Annotation(COCO, str(image), name, declared_size(*size), instances)
            classes = [names[label] for label in labels]
            yield make_sample(key, split, images.files[key], annotation, classes)
        except Unusable as problem:
            yield Rejection(location, problem.reason, f"image {image} of {path}: {problem.detail}", split)
    for image in dict.fromkeys([*document.instances, *document.faults]):
        ids = "".join(f", annotation {item[0]}" for item in document.instances.get(image, [])[:20])
        yield Rejection(path, "missing_image", f"its images have no entry with the id {image!r}{ids}", split)
    yield from images.leftovers(owners)


def _class_names(document: Document, path: str) -> dict[Id, str]:
    """Unique names by id. Exports often begin with an unused category 0, which may share a class's name."""
    used = set().union(*document.labels.values())
    labels: dict[str, Id] = {}
    for label, name in sorted(document.categories.items(), key=lambda item: item[0] not in used):
        if label not in used and (label == 0 or name in labels):
            continue
        if name in labels:
            logger.warning("%s has two categories called %r. Calling the second '%s (%s)'.", path, name, name, label)
            name = f"{name} ({label})"
        labels[name] = label
    return {label: name for name, label in labels.items()}
