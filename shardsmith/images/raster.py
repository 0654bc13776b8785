"""Holds a file's values as they are stored, and makes the 8-bit picture that they show."""

from typing import NamedTuple

import numpy as np

from shardsmith.images import depth, signs, transparency
from shardsmith.images.header import Repair
from shardsmith.images.options import ImageOptions


class Raster(NamedTuple):
    values: np.ndarray  # of shape (height, width, 1 or 3), in any number type, with no orientation applied
    alpha: np.ndarray | None = None  # of shape (height, width)
    repairs: tuple[Repair, ...] = ()  # what of the file was left out


class Picture(NamedTuple):
    pixels: np.ndarray  # uint8 of shape (height, width, 1 or 3)
    repairs: tuple[Repair, ...] = ()  # if none, a PNG's are the pixels that TensorFlow gives
    signs: tuple[str, ...] = ()


def show(raster: Raster, options: ImageOptions) -> Picture:
    """Brings the values to 8 bits, and lays them on a background if they need one."""
    pixels, repairs, found = depth.to_eight_bits(raster.values, options.pixel_range)
    repairs = raster.repairs + repairs
    if "bands" in dict(repairs) and raster.alpha is None and not options.bands:
        found += (signs.LOST_BANDS,)
    if raster.alpha is None or options.background == "none":
        return Picture(pixels, repairs, found)
    alpha = transparency.in_eight_bits(raster.alpha)
    if (least := int(alpha.min())) == 255:
        return Picture(pixels, repairs, found)
    if background := options.background or transparency.background_needed(pixels, alpha):
        laid = Repair("transparency", f"laid on a {background} background")
        return Picture(transparency.lay_on(background, pixels, alpha), (*repairs, laid), found)
    return Picture(pixels, repairs, (*found, signs.TRANSPARENT) if least < 128 else found)
