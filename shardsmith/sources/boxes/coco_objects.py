"""Turns one image's COCO annotations into objects, on a worker."""

import marshal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardsmith.core import keypoints
from shardsmith.core.objects import (
    COCO,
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
from shardsmith.formats import json_lines, limits
from shardsmith.sources.boxes import reading
from shardsmith.sources.boxes.annotated import Labelled
from shardsmith.sources.boxes.box_formats import BOX_FORMATS, BoxFormat
from shardsmith.sources.boxes.reading import Reading, Witness
from shardsmith.sources.image_index import clean_name

Id = int | str
_BBOX_NAMES = ("a value of its bbox",) * 5


class CocoImage(NamedTuple):
    name: str
    height: Any
    width: Any
    path: str = ""  # where some tools say that it was


class Written(NamedTuple):
    id: Id
    category: Id
    bbox: Any
    area: Any
    iscrowd: Any
    has_outline: bool
    segmentation: Any = None  # or the bytes of its JSON
    rotation: Any = None
    is_panoptic: bool = False
    outline: Any = None  # packed
    keypoints: Any = None


class Share(NamedTuple):
    """Holds one image's entry, its annotations, and any fault that was found in them."""

    id: Id
    image: CocoImage
    objects: Sequence[bytes]  # each a marshalled Written, which takes a quarter of the memory
    fault: str


@dataclass(frozen=True)
class CocoObjects:
    """Turns one image's annotations into an Annotation and the objects' classes."""

    names: Mapping[Id, str]  # of the categories
    is_label_studios: bool
    keypoint_names: Mapping[Id, Sequence[str]]
    keypoint_count: int  # for each object, or 0

    def __call__(self, read_as: Reading, share: Share, key: str) -> Labelled:
        if share.fault:
            raise bad_annotation(share.fault)
        items = [Written(*marshal.loads(each)) for each in share.objects]
        mask_sizes: list[Size] = []  # of run lengths that stand in for a box
        instances = [self._instance(item, read_as.box_format, mask_sizes) for item in items]
        size, mask_size = declared_size(share.image.height, share.image.width), mask_sizes[-1] if mask_sizes else None
        if size and mask_size and mask_size != size:
            raise bad_annotation(
                f"a mask without a bbox is {mask_size[1]}x{mask_size[0]}, and the image {size[1]}x{size[0]}"
            )
        stretched = []
        if self.is_label_studios and size:  # it scales polygons, unlike rectangles, by the size that it declares
            drawn = (instance for instance, item in zip(instances, items, strict=True) if item.has_outline)
            stretched = [instance.id for instance in drawn if reading.is_within(instance.sides, size)]
        packed = [instance.pack() for instance in instances]
        measure = read_as.measure(size or mask_size, packed, stretched)
        annotation = Annotation(COCO, str(share.id), clean_name(share.image.name), measure, packed)
        return annotation, [self.names[item.category] for item in items]

    def _instance(self, item: Written, box_format: BoxFormat, mask_sizes: list[Size]) -> Instance:
        try:
            if values := _box_values(item, box_format):
                top, left, bottom, right = box_format.sides(values, _rotation(item) if item.rotation else 0)
            else:
                top, left, bottom, right = _bounds(item, mask_sizes)
            if (area := _area(item)) is None or box_format.in_percent:  # then it is of unknown unit
                area = (bottom - top) * (right - left)
            is_crowd = item.iscrowd != 0 and switch(item.iscrowd, "iscrowd")
            if item.category not in self.names:
                raise bad_annotation(f"there is no category {item.category!r}")
            points = self._keypoints(item) if self.keypoint_count else None
            return Instance(item.id, top, left, bottom, right, area, is_crowd, False, False, item.outline, points)
        except Unusable as fault:
            raise bad_annotation(f"annotation {item.id}: {fault.detail}") from None

    def _keypoints(self, item: Written) -> keypoints.Packed:
        names = self.keypoint_names[item.category]
        points = keypoints.in_threes(numbers(item.keypoints, ["a keypoint"] * len(item.keypoints)))
        if names and points and len(points) != len(names):
            raise bad_annotation(f"it has {len(points)} keypoints, and its category {len(names)}")
        return keypoints.pack(names, points, self.keypoint_count)


def witness_of(item: Written) -> Witness:
    """Raises Unusable unless the annotation has a plain box."""
    if not (values := _box_values(item, BOX_FORMATS["xywh"])):
        raise bad_annotation("it has no bbox")
    return Witness(values, _area(item), _polygon_bounds(item))


def parsed(value: Any) -> Any:
    try:
        return json_lines.parse_value(value) if isinstance(value, bytes) else value
    except (ValueError, RecursionError):
        raise bad_annotation(f"its segmentation has an overlong number, or {limits.TOO_DEEP}") from None


def _area(item: Written) -> float | None:
    return None if item.area in (None, "") else number(item.area, "its area")


def _box_values(item: Written, box_format: BoxFormat) -> list[float]:
    """Gives the numbers of its bbox, or none if the box is to be taken from an outline."""
    box = item.bbox
    if isinstance(box, list) and (len(box) == 4 or (len(box) == 5 and box_format.angle)):
        values = numbers(box, _BBOX_NAMES)
        return values if any(values) else []
    if not box or (isinstance(box, list) and (len(box) == 8 or (len(box) == 5 and item.has_outline))):
        return []
    if isinstance(box, list) and len(box) == 5:
        raise bad_annotation(
            "its bbox has five values; if the last is an angle, give a --box_format such as cxcywh_degrees"
        )
    raise bad_annotation(f"its bbox is {box!r:.60}, not a list of four numbers")


def _bounds(item: Written, mask_sizes: list[Size]) -> Sides:
    """Gives the box round a bbox of four corners, or round the segmentation."""
    from shardsmith.core import outlines

    if item.is_panoptic:
        raise bad_annotation("it is panoptic; give a file of objects, such as instances_val2017.json")
    outline = item.bbox if len(item.bbox or ()) == 8 else parsed(item.segmentation)
    if mask := outlines.run_lengths(outline):
        mask_sizes.append(mask[:2])
    return outlines.bounds(outline)


def _rotation(item: Written) -> float:
    """Gives the degrees by which CVAT turns a rectangle. The bbox of any other shape is round it already."""
    from shardsmith.core import outlines

    with suppress(Unusable):  # an attribute of the user's own may have this name
        if len(set(outlines.points(parsed(item.segmentation))[:, 0])) <= 2:
            return number(item.rotation, "its rotation")
    return 0


def _polygon_bounds(item: Written) -> Sides | None:
    with suppress(Unusable):  # without --masks, a broken outline does no harm
        if item.has_outline and isinstance(polygons := parsed(item.segmentation), list):
            from shardsmith.core import outlines

            return bounds if any(bounds := outlines.bounds(polygons)) else None
    return None
