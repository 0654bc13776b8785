"""Images as float32 planes, with no scaling, colour conversion or orientation. Bad content raises Unusable."""

from types import ModuleType

import numpy as np

from shardsmith.errors import Unusable
from shardsmith.images import png, prepare
from shardsmith.images.options import ImageOptions

_EXR_SIGNATURE = b"\x76\x2f\x31\x01"
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def _float_codec(data: bytes) -> ModuleType | None:
    if data.startswith(_EXR_SIGNATURE):
        from shardsmith.images import exr

        return exr
    if data.startswith(_TIFF_SIGNATURES):
        from shardsmith.images import tiff

        return tiff
    return None


def read_size(data: bytes, max_pixels: int) -> tuple[int, int]:
    """The height and width, from the header alone."""
    if not (codec := _float_codec(data)):
        header = prepare.read_header(data, max_pixels)
        return header.height, header.width
    height, width = codec.read_size(data, max_pixels)
    if height <= 0 or width <= 0:
        raise Unusable("damaged", f"it claims to be {width}x{height} pixels")
    if height * width > max_pixels:
        raise Unusable("oversized", f"{width}x{height} pixels is over --max_pixels {max_pixels}")
    return height, width


def read_planes(data: bytes, size: tuple[int, int], count: int) -> np.ndarray:
    """B, G and R if `count` is 3, and B if it is 1. A lone channel stands for each. `size` is from `read_size`."""
    sources = _decode(data, size)
    planes = np.empty((count, *size), np.float32)
    for index, plane in enumerate(planes):
        source = sources[index % len(sources)]
        if source.shape != size:
            raise Unusable("damaged", "the pixels do not have the size that the header states")
        with np.errstate(all="ignore"):
            plane[...] = source
            exact = np.can_cast(source.dtype, np.float32) or np.array_equal(plane, source, equal_nan=True)
        if not exact:
            raise Unusable("unsupported", f"float32 cannot hold its {source.dtype} values; save it as float32")
    return planes


def _decode(data: bytes, size: tuple[int, int]) -> list[np.ndarray]:
    if codec := _float_codec(data):
        return codec.decode(data)
    if not data.startswith(png.SIGNATURE):
        options = ImageOptions(apply_exif=False, max_pixels=size[0] * size[1])
        return list(np.moveaxis(prepare.read_pixels(data, options).array, 2, 0)[::-1])
    import cv2

    try:
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    except cv2.error:
        pixels = None
    if pixels is None:
        raise Unusable("damaged", "the PNG's pixels do not decode")
    return list(np.moveaxis(np.atleast_3d(pixels), 2, 0)[:3])
