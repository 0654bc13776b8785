"""Reads LabelMe's JSON files, one for each image."""

import base64
import json
import math
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

import msgspec

from shardsmith.core.objects import Size, bad_annotation, declared_size, numbers
from shardsmith.core.statistics import understood
from shardsmith.errors import ShardsmithError, Unusable, UsageError
from shardsmith.formats import label_map, limits, text_files
from shardsmith.sources.boxes import reading, shapes, voc_splits
from shardsmith.sources.boxes.annotated import Labelled
from shardsmith.sources.boxes.download import Download, download_of, spread, with_extension
from shardsmith.sources.boxes.reading import Reading, Witness
from shardsmith.sources.boxes.shapes import Shape
from shardsmith.sources.boxes.sidecars import Sidecars, splits_in_words
from shardsmith.sources.image_index import ImageIndex, clean_name
from shardsmith.sources.layouts import Fit, Item
from shardsmith.storage import FileRef
from shardsmith.trees import Entry, Tree

_CONTENT = re.compile(r'"shapes"\s*:\s*\[|"imageData"\s*:')
_SET_FLAG = re.compile(r'"flags"\s*:\s*\{[^{}]*:\s*true')
_NO_SHAPES = re.compile(r'"shapes"\s*:\s*\[\s*\]')
_NO_OBJECTS = ("point", "points", "line", "linestrip")
_POLYGONS = ("polygon", "oriented_rectangle", "rotation", "quadrilateral")


class _LabelMeFile(TypedDict, total=False):
    """Lists every key that is read. Most of a file is a copy of its image, which is passed over."""

    shapes: Any
    imagePath: Any
    imageHeight: Any
    imageWidth: Any


_DECODER = msgspec.json.Decoder(_LabelMeFile)


def is_labelme(start: str) -> bool:
    return start.startswith("{") and bool(_CONTENT.search(start))


@dataclass(frozen=True, kw_only=True)
class LabelMe(Sidecars):
    name = "labelme"

    def fit(self, root: Tree) -> Fit:
        download = download_of(root, self.input)
        starts = list(filter(is_labelme, (download.start_of(file) for _, file in spread(self._files(download)))))
        has_only_flags = any(map(_SET_FLAG.search, starts)) and all(map(_NO_SHAPES.search, starts))
        fits = bool(starts) and not has_only_flags
        return Fit(fits, f"it has {'' if fits else 'no '}JSON files with shapes")

    def without_namesake(self, entry: Entry, images: ImageIndex, download: Download) -> str | None:
        if not is_labelme(download.start_of(entry[1])):
            return None
        stated = str(_parse(entry[1], self.text_encoding).get("imagePath")).replace("\\", "/")
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(entry[0]), stated))
        return beside if beside in images.files else images.find(clean_name(stated))

    def _files(self, download: Download) -> list[Entry]:
        return with_extension(download.notes(self.annotations), ".json")

    def list_download(self, download: Download) -> Iterator[Item]:
        self.refuse_shapes("LabelMe's JSON", masks=False)
        images = ImageIndex(download.files, self.input.path)
        pairs, faults = self.pair(self._files(download), images, download)
        if not pairs and not faults:
            raise UsageError(f"{self.where} holds no LabelMe JSON files. Give --annotations a folder of them.")

        def witnesses(file: FileRef, key: str) -> list[Witness]:
            size, drawn = _read(file, self.text_encoding, with_masks=False)
            corners = ((left, top, right, bottom) for top, left, bottom, right in (shape.sides for shape in drawn))
            return [Witness(values, size=size, image=images.files[key]) for values in corners]

        told = self.told._replace(box_format=self.told.box_format or "xyxy")
        if told.box_format not in ("xyxy", "xyxyn"):
            raise UsageError("LabelMe's shapes are points, so --box_format can only be xyxy or xyxyn.")
        read_as = reading.choose(self.look_at_some(pairs, witnesses), "xyxy", told, self.where)
        read_as = read_as._replace(is_told=bool(self.told.box_format))
        membership = voc_splits.by_folder(pairs, self.split, "image")
        divided = splits_in_words(membership.splits, membership.origin)
        yield understood(
            f"Reading LabelMe's JSON files, {divided}: each shape with an area is an object, points, lines and "
            f"{label_map.IGNORE} are left out, and {read_as.words}."
        )
        read = partial(_annotate, read_as, self.with_masks, self.text_encoding)
        yield from self.list_pairs(read, pairs, faults, membership.splits, images)
        yield from self.leftovers(pairs, faults, images, download)


def _annotate(read_as: Reading, with_masks: bool, encoding: str | None, file: FileRef, key: str) -> Labelled:
    size, drawn = _read(file, encoding, with_masks)
    return shapes.annotate(drawn, key, size, read_as, with_masks, fills_boxes=True)


def _parse(file: FileRef, encoding: str | None) -> _LabelMeFile:
    data = limits.LABELME.read_or_reject(file)
    try:
        limits.check_nesting(document := _decode(data, encoding))
    except json.JSONDecodeError as error:
        raise bad_annotation(
            f"the JSON is malformed at line {error.lineno}, column {error.colno}: {error.msg}"
        ) from None
    except RecursionError:
        raise bad_annotation(limits.TOO_DEEP) from None
    except (ShardsmithError, ValueError) as error:
        raise text_files.as_unusable(error, "bad_annotation") from None
    return document if isinstance(document, dict) else {}  # type: ignore[return-value]


def _decode(data: bytes, encoding: str | None) -> Any:
    if encoding is None:
        with suppress(msgspec.DecodeError, ValueError):  # the standard decoder takes more, and says where it stops
            return _DECODER.decode(data)
    return json.loads(text_files.decode("this file", data, encoding), strict=False)


def _read(file: FileRef, encoding: str | None, with_masks: bool) -> tuple[Size | None, list[Shape]]:
    document = _parse(file, encoding)
    if not isinstance(listed := document.get("shapes"), list):
        raise bad_annotation("it has no list of shapes, as LabelMe's files do")
    size, drawn = declared_size(document.get("imageHeight"), document.get("imageWidth")), []
    for place, item in enumerate(listed, 1):
        try:
            if not isinstance(item, dict):
                raise bad_annotation("it is not an object")
            if _kind(item) not in _NO_OBJECTS and item.get("label") != label_map.IGNORE:
                drawn.append(_shape(place, item, size, with_masks))
        except Unusable as fault:
            raise bad_annotation(f"shape {place}: {fault.detail}") from None
    return size, drawn


def _kind(item: dict[str, Any]) -> str:
    return str(item.get("shape_type") or "polygon").strip().lower()


def _shape(place: int, item: dict[str, Any], size: Size | None, with_masks: bool) -> Shape:
    kind, pairs, label, group = _kind(item), item.get("points"), item.get("label"), item.get("group_id")
    if not isinstance(label, str | int) or not (label := str(label).strip()):
        raise bad_annotation("it has no label")
    if not isinstance(pairs, list) or not all(type(pair) is list and len(pair) == 2 for pair in pairs):
        raise bad_annotation("its points are not pairs of x and y")
    points = numbers([value for pair in pairs for value in pair], ("a point's x", "a point's y") * len(pairs))
    shape = Shape(place, label, shapes.bounds(points), group=None if group is None else str(group))
    if kind == "rectangle":
        return shape
    if kind in _POLYGONS:
        return shape._replace(polygons=[points])
    if kind == "circle" and len(pairs) == 2:
        radius = math.dist(points[:2], points[2:])
        sides, polygon = shapes.ellipse(points[0], points[1], radius, radius)
        return shape._replace(sides=sides, polygons=[polygon])
    if kind == "mask":  # its points are its first pixel and its last
        top, left, bottom, right = map(int, shape.sides)
        bitmap = _bitmap(item.get("mask"), top, left, size) if with_masks else {}
        return shape._replace(sides=(top, left, bottom + 1, right + 1), bitmap=bitmap)
    raise bad_annotation(f"it is a {kind!r:.40} of {len(pairs)} points, which is no shape that we know")


def _bitmap(text: Any, top: int, left: int, size: Size | None) -> dict[str, Any]:
    from shardsmith.core import outlines
    from shardsmith.images import png

    try:
        data = base64.b64decode(text)
        header = png.read_header(data)
    except (TypeError, ValueError, Unusable):
        raise bad_annotation("its mask is not a PNG in base64") from None
    outlines.check_patch(header.height, header.width, size)
    return outlines.from_patch(png.decode(data, header).max(axis=2), top, left, size)
