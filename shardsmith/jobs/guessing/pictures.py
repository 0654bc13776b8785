"""Looks into a few images, for what their names cannot tell: whether two show one scene, and of what kind they are."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from shardsmith import storage
from shardsmith.errors import Unusable
from shardsmith.images.options import ImageOptions
from shardsmith.storage import FileRef

PAIRS = 5
_LARGEST, _SIDE = 16 << 20, 16
_MOST_TONES = 12  # of a mask
_ALIKE = 0.6  # as a correlation


class ImageTraits(NamedTuple):
    size: tuple[int, int]
    is_grey: bool
    is_drawn: bool  # in a few flat tones
    is_deep: bool  # a grey PNG of 16 bits, whose values are likely to be measurements
    pattern: Any  # its thumbnail, with a mean of 0 and a length of 1


def look_at(file: FileRef) -> ImageTraits:
    """An image that cannot be read here is like no other."""
    import numpy as np

    from shardsmith.images.prepare import read_pixels

    data = storage.read(file) if 0 < file.size <= _LARGEST else b""
    is_deep = data[1:4] == b"PNG" and data[24:26] == b"\x10\0"
    try:
        pixels = read_pixels(data, ImageOptions(pixel_range="each" if is_deep else None)).array
    except Unusable:
        return ImageTraits((0, 0), False, False, is_deep, np.zeros(_SIDE * _SIDE))
    rows, columns = (np.linspace(0, side - 1, 4 * _SIDE).astype(int) for side in pixels.shape[:2])
    grey = (some := pixels[rows][:, columns]).mean(2)
    pattern = grey.reshape(_SIDE, 4, _SIDE, 4).mean((1, 3)).ravel() - grey.mean()
    is_grey, is_drawn = not np.ptp(some, axis=2).any(), len(np.unique(grey)) <= _MOST_TONES
    return ImageTraits(pixels.shape[:2], is_grey, is_drawn, is_deep, pattern / (np.linalg.norm(pattern) or 1))


def show_the_same(firsts: Sequence[ImageTraits], seconds: Sequence[ImageTraits]) -> bool:
    """Says whether the images of each pair are alike, and more so than either is like those of the other pairs."""
    likeness = [[float(first.pattern @ second.pattern) for second in seconds] for first in firsts]
    matches = sum(row[at] > max(_ALIKE, *row[:at], *row[at + 1 :], 0) for at, row in enumerate(likeness))
    return matches >= max(2, 0.8 * len(firsts))
