"""Reads every band of a TIFF, whether they are interleaved, lie in planes or fill a page each."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from shardsmith.errors import Unusable
from shardsmith.images import tiff
from shardsmith.images.header import Header

_UNSIGNED_BYTE = np.dtype(np.uint8)
_MOST_PAGES = 100_000


class Stack:
    """Gathers the pages that hold an image's bands. Making one checks them, and decodes nothing."""

    def __init__(self, first: Any, max_pixels: int, may_leave_pages: bool) -> None:
        if first.dtype is None or first.dtype.kind not in "buif":
            raise Unusable("unsupported", f"a TIFF of {first.dtype or 'an unknown type'}, not of real numbers")
        self.dtype = _UNSIGNED_BYTE if first.dtype.kind == "b" else np.dtype(first.dtype.name)
        self._pages = _like_pages(first, may_leave_pages)
        planes, depth, height, width, interleaved = first.shaped
        self.bands = len(self._pages) * planes * depth * interleaved
        self._pages_are_rows = self.bands == len(self._pages) and _has_bands_last(first, self.bands)
        if self._pages_are_rows:
            height, width, self.bands = self.bands, height, width
        if not height * width * self.bands:
            raise Unusable("damaged", f"it claims to be {width}x{height} pixels")
        tiff.check_pages(self._pages, (height, width, self.bands), max_pixels)
        if any(len(page.dataoffsets) < math.prod(page.chunked) for page in self._pages):  # tifffile would give zeros
            raise Unusable("damaged", "the TIFF lists too few strips or tiles for its size")
        self.header = Header("TIFF", height, width, tiff.orientation(first), grey=self.bands == 1)

    def decode(self) -> np.ndarray:
        """Gives the values in the shape (height, width, bands), maybe as a view."""
        shaped = self._pages[0].shaped
        if len(self._pages) == 1:
            stored = self._pages[0].asarray(maxworkers=1).reshape(1, *shaped).astype(self.dtype, copy=False)
        else:
            stored = np.empty((len(self._pages), *shaped), self.dtype)
            for page, place in zip(self._pages, stored, strict=True):
                place[...] = page.asarray(maxworkers=1).reshape(shaped)
        shape = self.header.height, self.header.width, self.bands
        return (stored if self._pages_are_rows else stored.transpose(3, 4, 0, 1, 2, 5)).reshape(shape)


@contextmanager
def opened(data: bytes, max_pixels: int, may_leave_pages: bool) -> Iterator[Stack]:
    with tiff.first_page(data) as first:
        yield Stack(first, max_pixels, may_leave_pages)


def _like_pages(first: Any, may_leave_pages: bool) -> list[Any]:
    """Leaves out overviews, thumbnails and GDAL's masks, which are marked as such."""
    pages = [page for page in _all_pages(first.parent) if page is first or not (page.is_reduced or page.is_mask)]
    alike = [page for page in pages if (page.shaped, page.dtype) == (first.shaped, first.dtype)]
    if len(alike) < len(pages) and not may_leave_pages:
        detail = f"only {len(alike)} of the TIFF's {len(pages)} pages have the size and type of the first"
        raise Unusable("unsupported", f"{detail}; --bands chooses among the bands of those")
    if len(pages) == 1 and (stated := _stated_pages(first)) > 1:
        raise Unusable("unsupported", f"the TIFF states {stated} pages and lists one; save it as an ordinary stack")
    return alike


def _all_pages(file: Any) -> Iterator[Any]:
    """tifffile stops without a word where the chain of pages breaks off, which would lose bands."""
    seen: set[int] = set()
    for page in file.pages:
        if page.offset in seen:
            raise Unusable("damaged", "the TIFF's pages run in a circle")
        if len(seen) == _MOST_PAGES:
            raise Unusable("oversized", f"the TIFF is over the limit of {_MOST_PAGES:,} pages")
        seen.add(page.offset)
        yield page
    file.filehandle.seek(file.pages.next_page_offset)
    if any(file.filehandle.read(file.tiff.offsetsize)):
        raise Unusable("truncated", "the TIFF lacks some of its pages")


def _stated_pages(first: Any) -> int:
    """ImageJ and tifffile can list only the first page of a stack, and leave the others to a description."""
    if first.is_imagej:
        return int(first.parent.imagej_metadata.get("images", 1))
    description = _array_description(first)
    return math.prod(description["shape"]) // first.size if description.get("truncated") else 1


def _array_description(first: Any) -> dict[str, Any]:
    """Gives what tifffile noted of the array that it saved, if it did."""
    with suppress(ValueError):
        return json.loads(first.shaped_description or "{}")
    return {}


def _has_bands_last(first: Any, pages: int) -> bool:
    """Given an array of (height, width, 13) and no hint, tifffile and scikit-image make a page of each of its rows."""
    description = _array_description(first)
    rows, columns = first.imagelength, first.imagewidth
    if pages == 1 or description.get("shape") != [pages, rows, columns]:
        return False
    if axes := description.get("axes"):
        return axes.upper().startswith("YX")
    if pages == rows != columns or 2 * columns <= min(pages, rows):
        return True
    if columns < min(pages, rows):
        fix = "save it with metadata={'axes': 'CYX'} or 'YXC'"
        raise Unusable("ambiguous", f"its {pages}x{rows}x{columns} array may have its bands first or last; {fix}")
    return False
