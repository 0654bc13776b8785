"""Holds what is known of an image before it is decoded."""

import struct
from typing import NamedTuple


class Repair(NamedTuple):
    reason: str
    detail: str


class Origin(NamedTuple):
    """Holds what a converted image was made from. Copies are known by that, whatever was done to them."""

    file: bytes
    signature: bytes | None = None  # of all of it, if the conversion cropped it or left too little


class Identity(NamedTuple):
    """Holds what an image's exact and near copies are found by."""

    sha256: str
    signature: bytes  # see `likeness`
    source_sha256: str = ""  # of the file, if that is not what is stored


class Header(NamedTuple):
    format: str  # JPEG, PNG, WEBP and so on
    height: int  # as stored, before any orientation is applied
    width: int
    orientation: int = 1  # EXIF's 1 to 8
    lossy: bool = False
    grey: bool = False
    needs_conversion: str = ""  # why trainers cannot be handed these bytes: a repair's reason
    deep_or_clear: bool = False  # a PNG with 16 bits or transparency, so that only its pixels say if it can be kept
    has_metadata: bool = False  # EXIF, XMP or text, any of which may say where it was taken
    signs: tuple[str, ...] = ()  # from `images.signs`, added once it is decoded
    origin: Origin | None = None  # added if the image is not stored as the file that it came from

    @property
    def upright_size(self) -> tuple[int, int]:
        return (self.width, self.height) if self.orientation >= 5 else (self.height, self.width)


def exif_orientation(tiff: bytes) -> int:
    """Gives the orientation in an EXIF block, or 1 if it has no valid one. Pillow needs 0.1 ms a photo for this."""
    order = {b"II": "<", b"MM": ">"}.get(tiff[:2])
    if order is None:
        return 1
    try:
        (start,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, start)
        for entry in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", tiff, entry)
            if tag == 0x0112:
                (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), tiff, entry + 8)
                return value if 1 <= value <= 8 else 1
    except struct.error:
        pass
    return 1
