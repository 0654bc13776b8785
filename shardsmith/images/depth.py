"""Brings values of more than 8 bits, or floats, to 8 bits."""

import numpy as np

from shardsmith.errors import Unusable
from shardsmith.images import signs
from shardsmith.images.header import Repair
from shardsmith.images.options import KEEPS_VALUES, PixelRange

_Result = tuple[np.ndarray, tuple[Repair, ...], tuple[str, ...]]


def to_eight_bits(values: np.ndarray, wanted: PixelRange | None) -> _Result:
    """Gives the pixels, what was done to them beyond the usual, and their signs.

    The range is never guessed from one image, or a dark frame would come out as bright as the others.
    """
    if values.dtype == np.uint8:
        return values, (), ()
    floating, repairs = values.dtype.kind == "f", []
    known = values
    if floating and not (finite := np.isfinite(values)).all():
        known = values[finite]
        repairs.append(Repair("not_finite", "NaN became black, and infinity black or white"))
    least, most = (known.min().item(), known.max().item()) if known.size else (0, 0)

    usual = (0, 1) if floating else (0, 0xFFFF)
    fits = usual[0] <= least and most <= usual[1]
    if not fits and wanted is None:
        raise Unusable(
            "unsupported",
            f"its {values.dtype.name} values run from {least:g} to {most:g}, outside 0 to {usual[1]}; say which are "
            f"black and white with --pixel_range LOW:HIGH. {KEEPS_VALUES} keeps the values",
        )
    if fits and wanted in (None, usual):
        if floating:
            return _scaled(values, *usual), tuple(repairs), ()
        used = next(sign for bits, sign in signs.USED_BITS.items() if most < 1 << bits)
        return (values >> 8).astype(np.uint8), (), (used,) if most and wanted is None else ()

    low, high = wanted if isinstance(wanted, tuple) else (least, most)
    clipped = f", which clipped its {least:g} to {most:g}" if least < low or most > high else ""
    repairs.append(Repair("range", f"scaled {low:g} to {high:g} to 8 bits{clipped}"))
    return _scaled(values, low, high), tuple(repairs), ()


def _scaled(values: np.ndarray, low: float, high: float) -> np.ndarray:
    with np.errstate(all="ignore"):
        levels = values.astype(np.promote_types(values.dtype, np.float32))
        levels -= low
        levels *= 255 / (high - low or 1)
        return np.rint(np.nan_to_num(levels, copy=False).clip(0, 255, levels), levels).astype(np.uint8)
