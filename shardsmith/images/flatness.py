"""Notices an image that is all one colour."""

import numpy as np

from shardsmith.images import jpeg, signs
from shardsmith.images.prepare import Pixels, PreparedImage

NOISE = 3  # levels


def signs_of(image: PreparedImage | Pixels) -> tuple[str, ...]:
    """Gives the signs of its source, and that of being flat."""
    return (*image.source.signs, signs.FLAT) if is_flat(image) else image.source.signs


def is_flat(image: PreparedImage | Pixels) -> bool:
    """Says whether the stored pixels are one colour but for noise. An image that was not decoded is not."""
    if isinstance(image, Pixels):
        return is_one_colour(image.array)
    if image.decoded is None or not is_one_colour(image.decoded):
        return False
    if image.format != "JPEG" or image.decoded.shape == (image.height, image.width, 3):
        return True
    # The check saw it reduced and grey, which hides fine patterns and colours of the same brightness.
    return is_one_colour(jpeg.decode_leniently(image.data, jpeg.read_header(image.data), False, 1)[0])


def is_one_colour(pixels: np.ndarray) -> bool:
    rows, columns, _ = pixels.shape
    centre = pixels.item(rows // 2, columns // 2, 0)
    if abs(pixels.item(0, 0, 0) - centre) > NOISE or abs(pixels.item(rows // 3, columns // 3, 0) - centre) > NOISE:
        return False  # as nearly every photo does here, in under a microsecond
    return all(np.ptp(plane) <= NOISE for plane in np.moveaxis(pixels, 2, 0))
