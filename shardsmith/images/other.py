"""The formats that Pillow reads for us. Of an animation or a multi-page file, the first picture is used."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, UnidentifiedImageError

from shardsmith.errors import Unusable
from shardsmith.images.geometry import orient
from shardsmith.images.header import Header

# A closed list: some of Pillow's other plug-ins start programs.
_FORMATS = ("JPEG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "JPEG2000", "PPM")
_GREY_MODES = frozenset({"1", "L", "LA", "I", "I;16", "I;16B", "I;16L", "F"})
_UNDO_ORIENTATION = {6: 8, 8: 6}

# `--max_pixels` is checked before any decode.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# These name no file, and say nothing of the pixels.
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")


@contextmanager
def opened(data: bytes, formats: tuple[str, ...] = _FORMATS) -> Iterator[Image.Image]:
    """The image, not yet decoded. Whatever Pillow raises inside the block becomes a rejection."""
    try:
        with Image.open(io.BytesIO(data), formats=formats) as image:
            yield image
    except (Unusable, MemoryError):
        raise
    except UnidentifiedImageError:
        if data[4:12] == b"ftypavif" or data[8:12] == b"WEBP" or data[:4] in (b"II*\0", b"MM\0*", b"GIF8"):
            raise Unusable("damaged", "its header cannot be read") from None
        if data[4:8] == b"ftyp" or data[4:8] == b"JXL " or data[:2] == b"\xff\x0a":
            raise Unusable("unsupported", "HEIC, JPEG XL or a similar format; save it as JPEG") from None
        raise Unusable("not_an_image", f"no known image format starts with {data[:12]!r}") from None
    except Image.DecompressionBombError as error:
        raise Unusable("oversized", str(error)) from None
    except Exception as error:  # the bytes are in memory, so this is no I/O fault; plug-ins raise any type
        raise Unusable("truncated" if "truncated" in str(error) else "damaged", str(error)) from None


def read_header(data: bytes) -> Header:
    with opened(data) as image:
        kind = image.format or ""
        orientation = image.getexif().get(0x0112)
        orientation = orientation if isinstance(orientation, int) and 1 <= orientation <= 8 else 1
        width, height = image.size
        if kind == "TIFF" and orientation >= 5:  # Pillow turns TIFFs upright by itself
            width, height = height, width
        lossy = kind in ("AVIF", "JPEG2000") or (kind == "WEBP" and _is_lossy_webp(data))
        return Header(kind, height, width, orientation, lossy, image.mode in _GREY_MODES, "format")


def _is_lossy_webp(data: bytes) -> bool:
    position = 12
    while (chunk := data[position : position + 4]) not in (b"VP8 ", b"VP8L", b""):
        position += 8 + (int.from_bytes(data[position + 4 : position + 8], "little") + 1 & ~1)
    return chunk == b"VP8 "


def decode(data: bytes, header: Header) -> np.ndarray:
    """Grey or RGB in 8 bits, as stored: no orientation is applied."""
    with opened(data) as image:
        if image.mode in ("I", "F") or image.mode.startswith("I;16"):
            pixels = _to_eight_bits(np.asarray(image))
        else:
            image.info.pop("transparency", None)
            pixels = np.asarray(image.convert("L" if header.grey else "RGB"))
    pixels = pixels.reshape(*pixels.shape[:2], -1)
    if header.format == "TIFF":
        pixels = orient(pixels, _UNDO_ORIENTATION.get(header.orientation, header.orientation))
    if pixels.shape[:2] != (header.height, header.width):
        raise Unusable("damaged", "the pixels do not have the size that the header states")
    return pixels


def _to_eight_bits(values: np.ndarray) -> np.ndarray:
    """Scales, where Pillow's own conversion would clip."""
    floating = values.dtype.kind == "f"
    if not 0 <= values.min() <= values.max() <= (1 if floating else 0xFFFF):
        raise Unusable("unsupported", f"values from {values.min()} to {values.max()} have no 8-bit form")
    return (np.rint(values * 255) if floating else values >> 8).astype(np.uint8)
