"""Reads CVAT's own XML, as its export "CVAT for images" writes it."""

import marshal
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

from shardsmith.common.text import counted
from shardsmith.core import keypoints
from shardsmith.core.objects import Size, bad_annotation, declared_size, number, numbers
from shardsmith.core.splitting import split_called
from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.formats import limits, xml_files
from shardsmith.sources.boxes import shapes
from shardsmith.sources.boxes.annotated import Labelled
from shardsmith.sources.boxes.documents import Described, DocumentContents, Documents, witnesses_among
from shardsmith.sources.boxes.download import Download
from shardsmith.sources.boxes.reading import Reading, Witness
from shardsmith.sources.boxes.shapes import Shape
from shardsmith.sources.image_index import ImageIndex
from shardsmith.storage import FileRef

_CONTENT = re.compile(r"<annotations\s*>.*<(meta|version|image|track)\b", re.DOTALL | re.IGNORECASE)
_NO_OBJECTS = ("tag", "polyline", "points")
_BOX = ("xtl", "ytl", "xbr", "ybr")
_ELLIPSE = ("cx", "cy", "rx", "ry")
_PATCH = ("top", "left", "height", "width")
_CUBOID = tuple(f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy")

Attributes = Mapping[str, str]
Drawn = tuple[str, Attributes, Sequence[Attributes]]  # an element's tag, its attributes, and its children's


def is_cvat(start: str) -> bool:
    return bool(_CONTENT.search(start))


@dataclass(frozen=True, kw_only=True)
class Cvat(Documents):
    name = "cvat"
    extensions = (".xml",)
    noun = "CVAT XML file"

    def is_document(self, file: FileRef, download: Download) -> bool:
        return is_cvat(download.start_of(file))

    def read(self, file: FileRef, images: ImageIndex, download: Download) -> DocumentContents:
        root, found, drawn = _parse(file, self.text_encoding)
        labels, skeletons = _labels(root, drawn)
        of_task = "" if self.split else root.findtext("meta/task/subset", "")
        described = {f"image {place}": _described(*image, of_task) for place, image in enumerate(found, 1)}
        count = max(map(len, skeletons.values()), default=0) if self.with_keypoints else 0
        return DocumentContents(
            words=f"CVAT's XML, with {counted(len(labels), 'label')} and without its tags, lines and points",
            images=described,
            read=_Shapes(self.with_masks, skeletons, count).annotate,
            witnesses=witnesses_among(described, _witnesses),
            class_ids={label: id for id, label in enumerate(labels, 1)},
            keypoints=count,
        )


def _parse(file: FileRef, encoding: str | None) -> tuple[Element, list[tuple[str, str, bytes]], set[str]]:
    """Gives the root, the name, subset and packed shapes of each image, and the labels that are drawn."""
    images, labels = [], set[str]()

    def take(image: Element) -> None:
        if image.tag == "image":
            drawn = [(each.tag, each.attrib, [point.attrib for point in each] if len(each) else ()) for each in image]
            written = marshal.dumps((image.get("height"), image.get("width"), drawn))  # small, and quick to pickle
            images.append((image.get("name", ""), image.get("subset", ""), written))
            labels.update(shape.get("label", "") for shape in image if shape.tag not in _NO_OBJECTS)
            image.clear()

    try:
        root = xml_files.parse(limits.CVAT.read(file), encoding, take)
    except Unusable as fault:
        raise ShardsmithError(f"Cannot read {file.location}: {fault.detail}.") from None
    if root.find("track") is not None or not images:
        raise ShardsmithError(f'{file.location} describes no images, or has tracks. Export it as "CVAT for images".')
    return root, images, labels


def _labels(root: Element, drawn: Iterable[str]) -> tuple[list[str], dict[str, list[str]]]:
    """Gives the classes in their order, and the names of each skeleton's points."""
    labels: dict[str, None] = {}
    skeletons: dict[str, dict[str, None]] = defaultdict(dict)
    for label in root.findall("meta//labels/label"):
        name, parent = (label.findtext(tag, "").strip() for tag in ("name", "parent"))
        if parent:
            skeletons[parent][name] = None
        elif name:
            labels[name] = None
    labels |= dict.fromkeys(sorted({name.strip() for name in drawn} - {""}))  # a script may have listed none
    return list(labels), {name: list(points) for name, points in skeletons.items()}


def _described(name: str, subset: str, written: bytes, of_task: str) -> Described:
    stated = (subset or of_task).strip()
    return Described(
        name, subset and f"{subset}/{name}", written, "" if stated in ("", "default") else split_called(stated)
    )


def _numbers(attributes: Attributes, names: Sequence[str]) -> list[float]:
    return numbers(list(map(attributes.get, names)), names)


def _points(attributes: Attributes) -> list[float]:
    values = re.split("[,;]", attributes.get("points", "").strip("; "))
    return numbers(values, ["a point"] * len(values))


def _witnesses(written: bytes) -> list[Witness]:
    height, width, drawn = marshal.loads(written)
    with suppress(Unusable):  # it is rejected when it is listed
        size = declared_size(height, width)
        return [Witness(_numbers(attributes, _BOX), size=size) for tag, attributes, _ in drawn[:50] if tag == "box"]
    return []


class _Shapes(NamedTuple):
    with_masks: bool
    skeletons: Mapping[str, Sequence[str]]
    keypoints: int  # for each object, or 0

    def annotate(self, read_as: Reading, written: bytes, key: str) -> Labelled:
        height, width, elements = marshal.loads(written)
        size, found = declared_size(height, width), []
        for place, drawn in enumerate(elements, 1):
            try:
                if drawn[0] not in _NO_OBJECTS and drawn[1].get("outside") != "1":
                    found.append(self._shape(place, drawn, size, read_as))
            except Unusable as fault:
                raise bad_annotation(f"shape {place}: {fault.detail}") from None
        none = keypoints.pack((), (), self.keypoints) if self.keypoints else None
        return shapes.annotate(found, key, size, read_as, self.with_masks, none)

    def _shape(self, place: int, drawn: Drawn, size: Size | None, read_as: Reading) -> Shape:
        tag, attributes, points = drawn
        if not (label := attributes.get("label", "").strip()):
            raise bad_annotation("it has no label")
        group = attributes.get("group_id")
        group = None if group in ("", "0") else group
        degrees = number(attributes["rotation"], "its rotation") if "rotation" in attributes else 0
        if tag == "box":
            return Shape(place, label, read_as.box_format.sides(_numbers(attributes, _BOX), degrees), group=group)
        if tag == "polygon":
            return Shape(place, label, shapes.bounds(polygon := _points(attributes)), [polygon], group=group)
        if tag == "ellipse":
            sides, polygon = shapes.ellipse(*_numbers(attributes, _ELLIPSE), degrees)  # type: ignore[call-arg]
            return Shape(place, label, sides, [polygon], group=group)
        if tag == "cuboid":
            return Shape(place, label, shapes.bounds(_numbers(attributes, _CUBOID)), group=group)
        if tag == "mask":
            top, left, height, width = map(int, _numbers(attributes, _PATCH))
            bitmap = _bitmap(attributes.get("rle", ""), top, left, (height, width), size) if self.with_masks else {}
            return Shape(place, label, (top, left, top + height, left + width), bitmap=bitmap, group=group)
        if tag == "skeleton":
            return self._skeleton(Shape(place, label, (0, 0, 0, 0), group=group), points)
        raise bad_annotation(f"<{tag:.40}> is no shape that we know")

    def _skeleton(self, shape: Shape, points: Sequence[Attributes]) -> Shape:
        """Completes a skeleton's shape, whose box goes round the points that are in the picture."""
        found = {}
        for point in points:
            if "points" in point and point.get("outside") != "1":
                top, left, *_ = shapes.bounds(_points(point))
                visibility = keypoints.HIDDEN if point.get("occluded") == "1" else keypoints.VISIBLE
                found[point.get("label", "").strip()] = left, top, visibility
        sides = shapes.bounds([value for point in found.values() for value in point[:2]] or [0, 0])
        if not self.keypoints:
            return shape._replace(sides=sides, keypoints=())
        names = self.skeletons.get(shape.label, ())
        if unknown := found.keys() - set(names):
            raise bad_annotation(f"its point {min(unknown)!r:.40} is not among the file's labels")
        in_order = [found.get(name, (0, 0, keypoints.UNLABELLED)) for name in names]
        return shape._replace(sides=sides, keypoints=keypoints.pack(names, in_order, self.keypoints))


def _bitmap(text: str, top: int, left: int, patch: Size, size: Size | None) -> dict[str, Any]:
    """Decodes a mask, whose runs go along the rows of its box."""
    import numpy as np

    from shardsmith.core import outlines

    outlines.check_patch(*patch, size)
    runs = [int(number(run, "a run length")) for run in text.split(",")]
    if min(runs) < 0 or sum(runs) != patch[0] * patch[1]:
        raise bad_annotation("its run lengths do not add up to the size of its box")
    return outlines.from_patch(np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(patch), top, left, size)
