"""Segmentation masks as class ids. Pillow alone gives a palette's indices; OpenCV and TensorFlow give colours."""

import functools

import numpy as np

from shardsmith.errors import Unusable
from shardsmith.images import geometry, other, prepare
from shardsmith.images.header import Header
from shardsmith.images.options import ImageOptions

_LOSSLESS = ("PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_ID_MODES = frozenset({"1", "L", "LA", "P", "PA", "I", "I;16", "I;16B", "I;16L"})
_PNG_BITS = 24


def read_mask(
    data: bytes, image: Header, size: tuple[int, int], options: ImageOptions, colours: bytes | None
) -> np.ndarray:
    """The ids, turned, cropped and resized to `size` as their image was. `colours` is a packed colour table."""
    header = prepare.read_header(data, options.max_pixels)
    if header.lossy or header.format not in _LOSSLESS:
        raise Unusable("lossy_mask", f"{header.format} does not keep class ids exact; save masks as PNG")
    orientation = _orientation(header, image, options.apply_exif)
    ids = geometry.orient(_decode(data, header, colours), orientation)
    return geometry.resize_nearest(geometry.centre_crop(ids, size) if options.size else ids, size)


def _orientation(mask: Header, image: Header, apply_exif: bool) -> int:
    stored, image_stored = (mask.height, mask.width), (image.height, image.width)
    if not apply_exif:
        choices = [(stored == image_stored, 1)]
    elif mask.orientation != 1:
        choices = [(mask.upright_size == image.upright_size, mask.orientation)]
    else:  # a mask that fits only the upright image was drawn on it
        choices = [(stored == image_stored, image.orientation), (stored == image.upright_size, 1)]
    for fits, orientation in choices:
        if fits:
            return orientation
    raise Unusable(
        "shape_mismatch", f"the mask is {mask.width}x{mask.height}, and its image {image.width}x{image.height}"
    )


def _decode(data: bytes, header: Header, colours: bytes | None) -> np.ndarray:
    if header.format == "PNG":
        with other.opened(data, _LOSSLESS) as image:
            image.verify()  # decoding skips the checksums
    with other.opened(data, _LOSSLESS) as image:
        if image.mode in _ID_MODES:
            values = np.asarray(image)
            ids = values[..., 0] if values.ndim == 3 else values
            if image.mode == "1":
                ids = ids.astype(np.uint8)
            elif image.mode == "L" and header.format == "PNG" and data[_PNG_BITS] < 8:
                ids = ids // (255 // ((1 << data[_PNG_BITS]) - 1))  # Pillow stretched them to 0..255
        elif image.mode not in ("RGB", "RGBA"):
            raise Unusable("unsupported", f"a mask in mode {image.mode} holds no class ids")
        elif header.format == "PNG" and header.grey:  # 16 bits with alpha, of which Pillow keeps the high byte
            raise Unusable("unsupported", "a 16-bit mask with alpha; save it without")
        elif colours is None:
            raise Unusable("rgb_mask", "an RGB mask needs a colour table: give --colour_table FILE, or voc")
        else:
            ids = _look_up(np.asarray(image), colours)
    if header.format == "TIFF":  # Pillow turns TIFFs upright by itself
        ids = geometry.orient(ids, {6: 8, 8: 6}.get(header.orientation, header.orientation))
    if ids.shape != (header.height, header.width):
        raise Unusable("damaged", "the pixels do not have the size that the header states")
    return ids


@functools.lru_cache(maxsize=4)
def _sorted_table(colours: bytes) -> tuple[np.ndarray, np.ndarray]:
    table = np.frombuffer(colours, "<u4").reshape(-1, 2)
    table = table[np.argsort(table[:, 0])]
    return table[:, 0].copy(), table[:, 1].astype(np.uint16)


def _look_up(pixels: np.ndarray, colours: bytes) -> np.ndarray:
    known, ids = _sorted_table(colours)
    codes = pixels[..., 0].astype(np.uint32) << 16 | pixels[..., 1].astype(np.uint32) << 8 | pixels[..., 2]
    rows = np.searchsorted(known, codes).clip(max=len(known) - 1)
    if (strange := known[rows] != codes).any():
        y, x = np.unravel_index(strange.argmax(), strange.shape)
        colour = ",".join(map(str, pixels[y, x, :3]))
        raise Unusable("unknown_colour", f"the colour {colour} at x={x}, y={y} is not in the colour table")
    return ids[rows]
