"""Checks an image that cannot be converted or mended, because the record that holds it keeps its bytes."""

from shardsmith.errors import Unusable
from shardsmith.images import jpeg, png
from shardsmith.images.options import ImageOptions
from shardsmith.images.prepare import PreparedImage, read_header

_TENSORFLOW_MAX_PIXELS = (1 << 29) // 3
_SIDE_TO_HASH = 20  # as in `prepare_image`, so that an image has one perceptual hash whichever job stored it


def check_image(data: bytes, options: ImageOptions) -> PreparedImage:
    """Raises Unusable unless it is a JPEG or a PNG that TensorFlow decodes."""
    header = read_header(data, options.max_pixels)
    size = header.height, header.width
    if header.needs_conversion == "format" or header.format not in ("JPEG", "PNG"):
        kind = "lossless JPEG" if header.format == "JPEG" else header.format
        raise Unusable("unsupported", f"it is in {kind} format, and readers decode only ordinary JPEG and PNG")
    if size[0] * size[1] > _TENSORFLOW_MAX_PIXELS:
        raise Unusable("oversized", f"TensorFlow does not decode {size[1]}x{size[0]} pixels")
    decoded, warning = None, ""
    if options.check != "header" and header.format == "PNG":
        decoded = png.decode(data, header)
    elif options.check != "header":
        reduction = next((factor for factor in (8, 4, 2) if min(size) >= _SIDE_TO_HASH * factor), 1)
        decoded, warning = jpeg.decode_leniently(data, header, grey=True, reduction=reduction)
    return PreparedImage(data, header.format, *size, header, (), decoded, warning)
