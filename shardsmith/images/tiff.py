"""TIFF's first page with the values as stored, in the types and layouts that Pillow does not open."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tifffile

from shardsmith.errors import Unusable
from shardsmith.images.geometry import orient

_GREY, _RGB = 1, 2  # photometric interpretations
_ORIENTATION = 274


@contextmanager
def _first_page(data: bytes) -> Iterator[Any]:
    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            yield file.pages.first
    except (Unusable, MemoryError):
        raise
    except Exception as error:  # the bytes are in memory, so this is no I/O fault; codecs raise any type
        raise Unusable("damaged", f"the TIFF cannot be read ({error})") from None


def read_size(data: bytes, max_pixels: int) -> tuple[int, int]:
    """Also rejects, without decoding, what cannot be used."""
    with _first_page(data) as page:
        plain = page.photometric in (_GREY, _RGB) and page.dtype is not None and page.dtype.kind in "buif"
        if not plain or page.samplesperpixel > 4 or page.imagedepth != 1:
            raise Unusable("unsupported", "a TIFF that is not one grey or RGB picture")
        if page.tilewidth * page.tilelength * page.tiledepth > max_pixels:
            raise Unusable("oversized", f"the TIFF's tiles are over --max_pixels {max_pixels}")
        if any(start + size > len(data) for start, size in zip(page.dataoffsets, page.databytecounts, strict=True)):
            raise Unusable("truncated", "the TIFF lacks some of its pixels")
        return int(page.imagelength), int(page.imagewidth)


def decode(data: bytes) -> list[np.ndarray]:
    """B, G and R, or the grey plane. Call `read_size` first."""
    with _first_page(data) as page:
        if page.compression in tifffile.TIFF.DECOMPRESSORS and page.predictor in tifffile.TIFF.UNPREDICTORS:
            separate, _, height, width, interleaved = page.shaped
            stored = page.asarray(maxworkers=1).reshape(separate, height, width, interleaved)
            planes = [plane for block in stored for plane in np.moveaxis(block, 2, 0)]
            return planes[2::-1] if len(planes) >= 3 else planes[:1]
        return _decode_with_opencv(data, page)


def _decode_with_opencv(data: bytes, page: Any) -> list[np.ndarray]:
    """LZW and the floating-point predictor, for which tifffile needs the large imagecodecs package."""
    import cv2

    # In the other layouts OpenCV misplaces, blends or rescales values.
    samples = page.samplesperpixel
    wide_alpha = samples == 4 and page.bitspersample > 8
    colour = (samples == 3 or wide_alpha) and page.planarconfig == 1 and page.photometric == _RGB
    pixels = None
    if (samples == 1 or colour) and page.bitspersample == 8 * page.dtype.itemsize:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None or pixels.dtype != page.dtype:
        raise Unusable("unsupported", "the TIFF is damaged, or its compression needs `pip install imagecodecs`")
    turned = int(page.tags.valueof(_ORIENTATION, 1))  # OpenCV turns a TIFF upright whatever it is asked
    pixels = orient(np.atleast_3d(pixels), {6: 8, 8: 6}.get(turned, turned if turned <= 8 else 1))
    return list(np.moveaxis(pixels, 2, 0)[:3])
