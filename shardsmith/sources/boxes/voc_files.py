"""Reads what one PASCAL VOC XML file says, in the shapes that labelling tools add to it too."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from xml.etree.ElementTree import Element

from shardsmith.core.objects import (
    VOC,
    Annotation,
    Instance,
    Sides,
    Size,
    bad_annotation,
    declared_size,
    number,
    numbers,
    switch,
)
from shardsmith.errors import Unusable
from shardsmith.formats import limits, xml_files
from shardsmith.sources.boxes.box_formats import BOX_FORMATS, BoxFormat
from shardsmith.sources.boxes.reading import Reading, Witness
from shardsmith.sources.image_index import clean_name
from shardsmith.storage import FileRef

USUAL = "xyxy"
_SIDES = ("xmin", "ymin", "xmax", "ymax")
_TURNED = ("cx", "cy", "w", "h", "angle")  # roLabelImg's
_COORDINATE = re.compile(r"([xy])(\d*|_\w+)")  # x, x1 or x_left_top
_NOT_SHAPES = ("part", "parts", "actions", "attributes", "point", "keypoints")


def read(file: FileRef, encoding: str | None = None) -> Element:
    root = xml_files.parse(limits.IMAGE_BOXES.read_or_reject(file), encoding)
    if root.tag == "annotations" and root.find("meta") is not None:
        raise bad_annotation("it is in CVAT's own format; give it as --annotations")
    if root.tag != "annotation":
        raise bad_annotation(f"it starts with <{root.tag:.40}>, and VOC files with <annotation>")
    return root


def text_of(element: Element, tag: str) -> str:
    return (element.findtext(tag) or element.get(tag) or "").strip()


def read_annotation(root: Element, key: str, read_as: Reading) -> tuple[Annotation, list[str]]:
    """Gives the annotation of the image at `key`, and each object's class."""
    instances, names = [], []
    for place, element in enumerate(_objects(root), 1):
        try:
            shapes = _shapes(element, read_as.box_format)
            difficult, truncated = [switch(text_of(element, tag), tag) for tag in ("difficult", "truncated")]
        except Unusable as fault:
            raise bad_annotation(f"object {place}: {fault.detail}") from None
        if not (name := text_of(element, "name")):
            if shapes:
                raise bad_annotation(f"object {place} has no name")
            continue
        pose = text_of(element, "pose") or "Unspecified"
        for sides in shapes or [(0.0, 0.0, 0.0, 0.0)]:
            instances.append(Instance(place, *sides, 0.0, False, difficult, truncated, pose).pack())
            names.append(name)
    filename = key.rpartition("/")[2]
    return Annotation(VOC, filename, filename, read_as.measure(_size(root), instances), instances), names


def witnesses(root: Element, image: FileRef) -> list[Witness]:
    boxes = (values for element in _objects(root) for values in _boxes(element))
    size = _size(root)
    return [Witness(values, size=size, image=image) for values in boxes]


def _size(root: Element) -> Size | None:
    size = root.find("size")
    return None if size is None else declared_size(text_of(size, "height"), text_of(size, "width"))


def _objects(root: Element) -> list[Element]:
    """Gives the <object> elements, without their parts and without those that LabelMe marks as deleted."""
    found = root.findall("object") + root.findall("objects/object")
    return [element for element in found if text_of(element, "deleted") != "1"]


def _boxes(element: Element) -> Iterator[list[float]]:
    for box in element.findall("bndbox") or [*element.findall("bbox"), *element.findall("box"), element]:
        if any(sides := [text_of(box, side) for side in _SIDES]):
            yield numbers(sides, _SIDES)


def _shapes(element: Element, box_format: BoxFormat) -> list[Sides]:
    """Gives an object's boxes, or else the box round whatever other shapes it has."""
    if boxes := list(_boxes(element)):
        return [box_format.sides(values, _rotation(element)) for values in boxes]
    shapes = [child for child in element if len(child) and child.tag not in _NOT_SHAPES]
    shapes = [shape for shape in shapes if any(map(str.isdigit, "".join(shape.itertext())))]
    found = [sides for shape in shapes if (sides := _round_turned(shape) or _round_points(shape))]
    if shapes and not found:
        raise bad_annotation(f"its <{shapes[0].tag:.40}> is no box, rotated box or polygon")
    tops, lefts, bottoms, rights = zip(*found, strict=True) if found else [()] * 4
    return [(min(tops), min(lefts), max(bottoms), max(rights))] if found else []


def _rotation(element: Element) -> float:
    """Gives the degrees by which CVAT turns the box."""
    for attribute in element.findall("attributes/attribute"):
        if text_of(attribute, "name") == "rotation":
            with suppress(Unusable):  # an attribute of the user's own may have this name
                return number(text_of(attribute, "value"), "its rotation")
    return 0


def _round_turned(shape: Element) -> Sides | None:
    if not text_of(shape, "angle") or not text_of(shape, "cx"):
        return None
    values = numbers([text_of(shape, tag) for tag in _TURNED], _TURNED)
    if abs(values[-1]) > 2 * math.pi + 0.01:
        raise bad_annotation(f"its angle is {values[-1]:g}, but a <{shape.tag:.40}> has it in radians")
    return BOX_FORMATS["cxcywh_radians"].sides(values)


def _round_points(shape: Element) -> Sides | None:
    along: dict[str, list[float]] = {"x": [], "y": []}
    for child in shape.iter():
        if found := _COORDINATE.fullmatch(child.tag):
            along[found[1]].append(number((child.text or "").strip(), child.tag))
    x, y = along.values()
    return (min(y), min(x), max(y), max(x)) if len(x) == len(y) > 1 else None


def stated_paths(root: Element) -> Sequence[str]:
    """Gives the ways in which the file says where its image is."""
    path, filename = clean_name(text_of(root, "path")), clean_name(text_of(root, "filename"))
    paths = [path] if path and (not filename or f"/{path}".endswith(f"/{filename}")) else []
    return [*paths, f"{text_of(root, 'folder')}/{filename}", filename] if filename else paths
