"""Removes the GPS position from a JPEG or a PNG, and leaves its pixels and its other metadata as they are."""

import re
import struct
import zlib
from contextlib import suppress

from shardsmith.images import jpeg, png

_TIFF = re.compile(rb"\*(?:(?<=II\*)\0|(?<=MM\0\*))")  # a search that starts with one literal is ten times faster
_GPS_DIRECTORY = 0x8825
_COORDINATES = (2, 4, 20, 22)  # the tags of the camera's latitude and longitude, and of its subject's
_TYPE_BYTES = {3: 2, 4: 4, 5: 8, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8}  # the other types take one
_XMP_COORDINATE = re.compile(rb":(?:gps\w{0,8})?(?:latitude|longt?itude)\b", re.IGNORECASE)
_XMP_NAME = rb"(?<![\w-])[\w-]{1,40}:(?:gps\w{0,40}|latitude|longitude)"
_XMP_PROPERTY = re.compile(
    rb"<(%s)>[^<]*</\1>|%s\s*=\s*(?:\"[^\"<]*\"|'[^'<]*')" % (_XMP_NAME, _XMP_NAME), re.IGNORECASE
)
_VIDEO_POSITION = re.compile(rb"[-+]\d\d\.\d{2,12}[-+]\d{3}\.\d{2,12}")  # ISO 6709, in a motion photo's clip
_LONGEST_TEXT = 1 << 22  # that is inflated to look into it


def removed(data: bytes) -> bytes:
    """Gives a file without its position. One that has none keeps every byte."""
    return _from_jpeg(data) if data.startswith(jpeg.SIGNATURE) else _from_png(data)


def _from_jpeg(data: bytes) -> bytes:
    segments = list(jpeg.segments(data))
    spans = [(start, end) for marker, start, end in segments if marker in jpeg.METADATA]
    blanked = {(start, end): new for start, end in spans if (new := _blanked(old := data[start:end])) != old}
    if not blanked:
        return data
    copy = bytearray(data)
    for (start, end), new in blanked.items():
        copy[start:end] = new
    # Phones put further pictures and a clip after the image, each with the position again.
    end = data.index(b"\xff\xd9", segments[-1][2])
    copy[end:] = _VIDEO_POSITION.sub(lambda found: re.sub(rb"\d", b"0", found[0]), _blanked(data[end:]))
    return bytes(copy)


def _from_png(data: bytes) -> bytes:
    pieces, done = [], 0
    for kind, start, end in png.chunks(data):
        if kind not in png.METADATA:
            continue
        body = data[start + 8 : end - 4]
        if kind == b"eXIf" and (new := _blanked(body)) != body:
            pieces += [data[done : start + 8], new, zlib.crc32(kind + new).to_bytes(4)]
            done = end
        elif kind != b"eXIf" and _tells_position(kind, body):
            pieces.append(data[done:start])
            done = end
    return b"".join([*pieces, data[done:]]) if pieces else data


def _tells_position(kind: bytes, body: bytes) -> bool:
    """Looks into a PNG's text, which may be one property, XMP, or ImageMagick's hexadecimal copy of a profile."""
    name, _, text = body.partition(b"\0")
    is_deflated = kind == b"zTXt" or (kind == b"iTXt" and text.startswith(b"\1"))
    text = text[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else text[1:] if is_deflated else text
    with suppress(zlib.error, ValueError):
        if is_deflated:
            text = zlib.decompressobj().decompress(text, _LONGEST_TEXT)
        if name.startswith(b"Raw profile type"):
            text = bytes.fromhex(text.split(None, 2)[-1].decode())
    return bool(_XMP_COORDINATE.search(name)) or _blanked(text) != text


def _blanked(metadata: bytes) -> bytes:
    """Overwrites the position in EXIF and in XMP. The length stays, since offsets point past it."""
    copy = bytearray(metadata)
    for found in _TIFF.finditer(metadata):
        with suppress(struct.error):
            _empty_gps_directory(memoryview(copy)[found.end() - 4 :])
    if b"ude" in metadata and _XMP_COORDINATE.search(metadata):
        return _XMP_PROPERTY.sub(lambda found: b" " * len(found[0]), bytes(copy))
    return bytes(copy)


def _empty_gps_directory(tiff: memoryview) -> None:
    order = "<" if tiff[:2] == b"II" else ">"

    def entries(start: int) -> list[tuple[int, ...]]:
        (count,) = struct.unpack_from(order + "H", tiff, start)
        count = min(count, (len(tiff) - start - 2) // 12)
        return list(struct.iter_unpack(order + "HHII", tiff[start + 2 : start + 2 + 12 * count]))

    (first,) = struct.unpack_from(order + "I", tiff, 4)
    for start in [offset for tag, _, _, offset in entries(first) if tag == _GPS_DIRECTORY][:1]:
        listed = entries(start)
        sizes = ((tag, offset, count * _TYPE_BYTES.get(kind, 1)) for tag, kind, count, offset in listed)
        values = {tag: tiff[offset : offset + size] for tag, offset, size in sizes if size > 4}
        # A camera without a fix writes zeros, each over a denominator.
        if any(any(values[tag][at : at + 4]) for tag in _COORDINATES if tag in values for at in (0, 8, 16)):
            for span in (*values.values(), tiff[start : start + 2 + 12 * len(listed)]):
                span[:] = bytes(len(span))
