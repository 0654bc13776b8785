"""Instance masks from COCO's polygons and run lengths."""

from typing import Any

import numpy as np
from pycocotools import mask as coco_masks

from shardsmith.core.objects import bad_annotation, number

# COCO's rasteriser first rounds each coordinate to fifths of a pixel, so nothing is lost by storing those.
_STEPS = 5
_FARTHEST = 1 << 24


def _polygons(segmentation: Any) -> list[list[Any]]:
    """Those that enclose something. One polygon may stand without the list around it."""
    if not isinstance(segmentation, list):
        raise bad_annotation("its segmentation is neither polygons nor run lengths")
    polygons = segmentation if all(isinstance(polygon, list) for polygon in segmentation) else [segmentation]
    if any(len(polygon) % 2 for polygon in polygons):
        raise bad_annotation("a polygon has an odd number of coordinates")
    return [polygon for polygon in polygons if len(polygon) >= 6]


def _coordinates(polygon: list[Any]) -> np.ndarray:
    try:
        values = np.array(polygon, float)
    except (TypeError, ValueError, OverflowError):
        values = None
    if values is None or values.ndim != 1 or not abs(values).max() < _FARTHEST:
        raise bad_annotation("a polygon has a coordinate that is not a number of pixels")
    return values


def bounds(segmentation: Any) -> tuple[float, float, float, float]:
    """The top, left, bottom and right of the polygons. Without any, a box with no area."""
    if not isinstance(segmentation, list) or not (polygons := _polygons(segmentation)):
        return 0.0, 0.0, 0.0, 0.0
    x, y = np.concatenate([_coordinates(polygon) for polygon in polygons]).reshape(-1, 2).T
    return float(y.min()), float(x.min()), float(y.max()), float(x.max())


def pack(segmentation: Any) -> tuple[Any, ...] | None:
    """Small plain data: a height, a width and run lengths, or the bytes of each polygon. None if it is empty."""
    if isinstance(segmentation, dict) and segmentation:
        size, counts = segmentation.get("size"), segmentation.get("counts")
        if not (isinstance(size, list) and len(size) == 2 and isinstance(counts, str | list)):
            raise bad_annotation("its run lengths need a size and counts")
        return (*(int(number(side, "the size of its mask")) for side in size), counts)
    return tuple(map(_pack_polygon, _polygons(segmentation or []))) or None


def _pack_polygon(polygon: list[Any]) -> bytes:
    """The bytes in a coordinate, then the coordinates."""
    points = (_coordinates(polygon) * _STEPS + 0.5).astype("<i4")
    points -= points < 0  # it rounds as the line above does, towards zero, and must arrive at the same values
    small = points.astype("<i2")
    return b"\x02" + small.tobytes() if (small == points).all() else b"\x04" + points.tobytes()


def draw(outline: tuple[Any, ...], size: tuple[int, int]) -> np.ndarray:
    """Zeros and ones from what `pack` gave, for an image that is declared to have this height and width."""
    if isinstance(outline[0], bytes):
        polygons = [np.frombuffer(packed[1:], f"<i{packed[0]}") / _STEPS for packed in outline]
        if max(abs(polygon).max() for polygon in polygons) > 8 * max(size):  # the rasteriser walks every edge
            raise bad_annotation("a polygon lies far outside the image")
        merged = coco_masks.merge(coco_masks.frPyObjects([polygon.tolist() for polygon in polygons], *size))
        counts = merged["counts"].decode()
    else:
        height, width, counts = outline
        if (height, width) != size:
            raise bad_annotation(f"its mask is {width}x{height}, and the image {size[1]}x{size[0]}")
    runs = _read_counts(counts) if isinstance(counts, str) else [int(number(run, "a run length")) for run in counts]
    if sum(runs) != size[0] * size[1] or min(runs) < 0:
        raise bad_annotation("its run lengths do not add up to the size of the image")
    return np.repeat((np.arange(len(runs)) & 1).astype(np.uint8), runs).reshape(size[::-1]).T


def _read_counts(text: str) -> list[int]:
    """Five bits a character, lowest first; from the fourth on, each run is relative to the last of its colour.

    pycocotools is not given users' strings: it leaves the rest of a mask uninitialised if the runs fall short.
    """
    runs: list[int] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - 48
        if not 0 <= bits < 64 or shift > 60:
            raise bad_annotation("its run lengths are garbled")
        value |= (bits & 31) << shift
        shift += 5
        if bits < 32:
            value -= (bits >> 4) << shift
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = shift = 0
    return runs
