"""Turns what a mask's file holds into class ids. Every function here works on pixels in any shape."""

import functools
from typing import NamedTuple

import numpy as np

from shardsmith.errors import Unusable
from shardsmith.images.mask_reading import MaskReading

GREY = 0x010101
IGNORE = 255
_DARK = 64  # nobody draws in colours below this, so they are ids


class Drawing(NamedTuple):
    values: np.ndarray  # grey levels or a palette's indices, as stored, or else colours as 0xRRGGBB
    white: int = 0  # the value of white, if they are grey levels
    palette: np.ndarray | None = None  # the colour of each of 256 indices
    alpha: np.ndarray | None = None

    @property
    def is_rgb(self) -> bool:
        return not self.white and self.palette is None

    @property
    def colours(self) -> np.ndarray:
        """Gives the pixels as a viewer shows them. Grey of more than 8 bits has no colours."""
        if self.palette is not None:
            return self.palette[self.values]
        return self.values.astype(np.uint32) * (255 // self.white * GREY) if self.white else self.values

    @property
    def has_transparency(self) -> bool:
        return self.alpha is not None and not is_flat(self.alpha)


def is_flat(values: np.ndarray) -> bool:
    return bool(values.min() == values.max())


def is_grey(colours: np.ndarray) -> bool:
    return bool(((colours & 0xFF) * GREY == colours).all())


def colour_name(colour: int) -> str:
    return ",".join(map(str, int(colour).to_bytes(3)))


def class_ids(drawing: Drawing, reading: MaskReading) -> np.ndarray:
    """Raises Unusable if the mask is not drawn in the way that `reading` says."""
    values = _alpha(drawing) if reading.in_alpha else _painted(drawing, reading)
    if reading.threshold:
        half = 128 if reading.in_alpha else max(drawing.white, 255) // 2 + 1
        return (values >= (half if values.max() >= half else 1)).astype(np.uint8)
    if not reading.foreground or 0 <= values.min() <= values.max() <= 1:
        return values
    ids = values == reading.foreground
    if (other := values[~ids & (values != 0)]).size:
        detail = f"it holds {other[0]}, and other masks only 0 and {reading.foreground}; see --mask_values"
        raise Unusable("unlike_other_masks", detail)
    return ids.astype(np.uint8)


def _alpha(drawing: Drawing) -> np.ndarray:
    if drawing.alpha is None:
        raise Unusable("unlike_other_masks", "it has no alpha channel, which is where the other masks are drawn")
    return drawing.alpha


def _painted(drawing: Drawing, reading: MaskReading) -> np.ndarray:
    """Clear pixels are background, unless the value beneath them is a class that is painted nowhere."""
    if drawing.alpha is None or drawing.alpha.all() or (drawing.palette is not None and not looks_up(drawing, reading)):
        return _values(drawing, reading)
    clear = drawing.alpha == 0
    ids = np.zeros(clear.shape, np.uint16)
    if not clear.all():
        ids[~clear] = _values(drawing._replace(values=drawing.values[~clear]), reading)
    if reading.threshold:
        return ids
    try:
        beneath = _values(drawing._replace(values=drawing.values[clear]), reading)
    except Unusable:
        return ids
    is_painted = np.isin(beneath, ids[~clear])
    if looks_up(drawing, reading):
        is_painted &= beneath != IGNORE
    ids[clear] = np.where(is_painted, 0, beneath)
    return ids


def looks_up(drawing: Drawing, reading: MaskReading) -> bool:
    if reading.colours is None or drawing.is_rgb:
        return reading.colours is not None
    return not (
        reading.indices_are_ids if drawing.palette is not None else reading.greys_are_ids or drawing.white > 255
    )


def _values(drawing: Drawing, reading: MaskReading) -> np.ndarray:
    if reading.colours and looks_up(drawing, reading):
        return _look_up(drawing, reading.colours)
    if drawing.white:
        return drawing.values
    if reading.threshold:
        colours = drawing.colours
        return np.maximum.reduce([colours >> 16, colours >> 8 & 0xFF, colours & 0xFF])
    if drawing.palette is None or reading.palettes_are_grey:
        return _one_channel(drawing.colours)
    if difference := palette_difference(drawing, reading.palette):
        raise Unusable("unlike_other_masks", f"in its palette {difference}; see --colour_table and --mask_values")
    return drawing.values


def _one_channel(colours: np.ndarray) -> np.ndarray:
    """Ids may be saved in three equal channels, or in red alone."""
    if is_grey(colours) or (colours.max() < _DARK << 16 and not (colours & 0xFFFF).any()):
        return (colours >> 16).astype(np.uint8)
    raise Unusable("rgb_mask", "a mask in colours needs a colour table: give --colour_table FILE, or voc")


def palette_difference(drawing: Drawing, others: bytes) -> str | None:
    """Says how the mask's palette contradicts the colours that indices have in other masks."""
    colours, indices = unpack(others)
    if drawing.palette is None or not (differs := drawing.palette[indices] != colours).any():
        return None
    used = np.flatnonzero(np.bincount(drawing.values.ravel()))
    for colour, index in zip(colours[differs], indices[differs], strict=True):
        if index in used:
            own = colour_name(drawing.palette[index])
            return f"index {index} is {own}, which is {colour_name(colour)} in other masks"
        if (moved := used[drawing.palette[used] == colour]).size:
            return f"{colour_name(colour)} is index {moved[0]}, which is {index} in other masks"
    return None


@functools.lru_cache(maxsize=4)
def unpack(table: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Gives a packed table's colours, sorted, and their ids."""
    pairs = np.frombuffer(table, "<u4").reshape(-1, 2)
    pairs = pairs[np.argsort(pairs[:, 0])]
    return pairs[:, 0].copy(), pairs[:, 1].astype(np.uint16)


def _look_up(drawing: Drawing, table: bytes) -> np.ndarray:
    known, ids = unpack(table)
    colours = drawing.colours
    rows = np.searchsorted(known, colours).clip(max=len(known) - 1)
    found, strange = ids[rows], known[rows] != colours
    if drawing.palette is not None:  # tables seldom list the colour of "ignore"
        ignored = strange & (drawing.values == IGNORE)
        found[ignored], strange[ignored] = IGNORE, False
    if strange.any():
        position = np.unravel_index(strange.argmax(), strange.shape)
        at = " at x={1}, y={0}".format(*position) if len(position) == 2 else ""
        raise Unusable(
            "unknown_colour", f"the colour {colour_name(colours.item(position))}{at} is not in the colour table"
        )
    return found
