"""Reads a JPEG's header, and tells intact files from damaged ones.

OpenCV and Pillow accept files that stop a TensorFlow input pipeline. libjpeg-turbo with every warning
treated as an error does not, so that is the check. For a flawless file, `jpeg_kernel` gives its answer sooner.
"""

import itertools
import re
from collections.abc import Iterator

import numpy as np
import simplejpeg

from shardsmith.errors import Unusable
from shardsmith.images import jpeg_kernel
from shardsmith.images.header import Header, exif_orientation

SIGNATURE = b"\xff\xd8\xff"
METADATA = (0xE1, 0xED)  # the segments of EXIF and XMP, and Photoshop's, which may repeat both
_END = b"\xff\xd9"
_START_OF_SCAN = 0xDA
_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_FRAMES_TENSORFLOW_READS = frozenset({0xC0, 0xC1, 0xC2, 0xC9, 0xCA})
_SEQUENTIAL_FRAMES = frozenset({0xC0, 0xC1, 0xC9})
_BARE_MARKERS = frozenset({0x01, *range(0xD0, 0xD9)})
_MARKER = re.compile(rb"\xff[^\x00\xff]")
_SEGMENT_AFTER_SCAN = re.compile(rb"\xff[^\x00\xff\xd0-\xd7]")
_RESTART = re.compile(rb"\xff[\xd0-\xd7]")
_STRAY = re.compile(r"(\d+) extraneous bytes before marker 0x([0-9a-f]{2})")

# libjpeg warns of these header fields, and then decodes every pixel rightly. Samsung's phones write the first.
_QUIRK = re.compile("Invalid SOS parameters|unknown JFIF revision|Unknown Adobe color transform|bad ICC marker")

# Careless encoders leave a few bytes after the last pixel. So does damage, when the decoder loses step and
# finishes early, and no count tells the two apart. This one lets through a few damaged files in a hundred,
# far fewer than those that libjpeg does not notice at all. Either way the result decodes.
_MOST_STRAY_BYTES = 16
_READ_AHEAD = 8  # libjpeg does not count the stray bytes that are in its bit buffer
_MOST_MENDS = 32

# TensorFlow fails when libjpeg reads past the end of a file. A second start marker makes any decoder fail
# there, and there are enough of them to outlast the longest segment that it might be skipping.
_TRIPWIRE = SIGNATURE[:2] * 0x8002


def segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Gives the marker, start and end of each segment up to the first scan, passing over stray bytes."""
    position, size = 2, len(data)
    while position + 4 <= size:
        start = position
        if data[start] != 0xFF or (marker := data[start + 1]) in (0, 0xFF):
            if not (found := _MARKER.search(data, start)):
                break
            position = found.start()
            continue
        position += 2 if marker in _BARE_MARKERS else 2 + max(2, data[start + 2] << 8 | data[start + 3])
        if position > size or marker == _END[1]:
            break
        yield marker, start, position
        if marker == _START_OF_SCAN:
            return
    raise Unusable("truncated", "the JPEG ends before its pixels begin")


def _later_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Gives the same for each segment after the first scan, up to the end marker."""
    position = list(segments(data))[-1][2]
    while (found := _SEGMENT_AFTER_SCAN.search(data, position)) and found[0] != _END:
        start = found.start()
        position = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        yield data[start + 1], start, position


def plain_header(height: int, width: int, components: int) -> Header:
    """Gives the header of a baseline JPEG that has no metadata."""
    return Header("JPEG", height, width, 1, True, components == 1)


def read_header(data: bytes) -> Header:
    if facts := jpeg_kernel.header_facts(data):
        return plain_header(*facts)
    frame, frame_marker, orientation, has_metadata = b"", 0, 0, False
    for marker, start, end in segments(data):
        if marker in _FRAMES and not frame:
            frame, frame_marker = data[start + 4 : end], marker
        elif marker in METADATA:
            has_metadata = True
            if marker == 0xE1 and not orientation and data.startswith(b"Exif\0", start + 4):
                orientation = exif_orientation(data[start + 10 : end])
    if data.rfind(_END, end) < 0:
        raise Unusable("truncated", "the JPEG has no end marker")
    if len(frame) < 6:
        raise Unusable("damaged", "the JPEG does not state its size")
    precision, components = frame[0], frame[5]
    if precision != 8 or components not in (1, 3, 4):
        raise Unusable("unsupported", f"a JPEG with {components} channels of {precision} bits")
    conversion = "cmyk" if components == 4 else "" if frame_marker in _FRAMES_TENSORFLOW_READS else "format"
    height, width = int.from_bytes(frame[1:3]), int.from_bytes(frame[3:5])
    return Header("JPEG", height, width, orientation or 1, True, components == 1, conversion, False, has_metadata)


def decode(data: bytes, header: Header, grey: bool, reduction: int) -> tuple[np.ndarray, bytes | None]:
    """Gives the pixels at 1/`reduction` scale, and a form of the file in which libjpeg finds no damage.

    That form is `data` itself when the file is clean, the file less its stray bytes when they could be
    cut out, and None when only the pixels can be trusted.
    """
    for _ in range(_MOST_MENDS):
        if header.needs_conversion == "format":  # lossless coding, which cannot be scaled
            return _decode_with_pillow(data, header), None
        try:
            return _decode_despite_quirks(data, header, grey, reduction), data
        except ValueError as error:
            complaint = str(error)
        if (tidied := _without_header_gaps(data)) != data:
            data = tidied
        elif "subsampling" in complaint:  # legal, but outside TurboJPEG's short list
            return _decode_with_pillow(data, header), None
        elif not (stray := _STRAY.search(complaint)):
            break
        elif 0xD0 <= (marker := int(stray[2], 16)) <= 0xD7:
            if int(stray[1]) > _MOST_STRAY_BYTES or not _restarts_are_complete(data):
                break
            return _decode_with_pillow(data, header), None
        elif (mended := _without_scan_tail(data, int(stray[1]), marker)) is None:
            break
        else:
            data = mended
    raise Unusable("damaged", complaint)


def decode_leniently(data: bytes, header: Header, grey: bool, reduction: int) -> tuple[np.ndarray, str]:
    """Gives the pixels of any file that TensorFlow decodes, and what libjpeg warns of in it, if anything."""
    if header.needs_conversion == "format":
        return _decode_with_pillow(data, header), ""
    try:
        return decode_strictly(data, header, grey, reduction), ""
    except ValueError as error:
        complaint = str(error)
    from PIL import Image

    # Straight to libjpeg, as in TensorFlow: Pillow's own parser refuses some headers that both accept.
    mode = "CMYK" if header.needs_conversion == "cmyk" else "RGB"
    layout = "CMYK;I" if mode == "CMYK" else mode
    try:
        image = Image.frombytes(mode, (header.width, header.height), data + _TRIPWIRE, "jpeg", layout, "")
    except (ValueError, OSError):
        raise Unusable("damaged", complaint) from None
    return np.asarray(image.convert("RGB")), "" if "subsampling" in complaint else complaint


def decode_strictly(data: bytes, header: Header, grey: bool, reduction: int) -> np.ndarray:
    """Raises ValueError at anything that libjpeg so much as warns of."""
    if grey and reduction == 8 and (luma := jpeg_kernel.checked_luma(data)) is not None:
        return luma
    height, width = -(-header.height // reduction), -(-header.width // reduction)
    colours = "GRAY" if grey and header.needs_conversion != "cmyk" else "RGB"
    return simplejpeg.decode_jpeg(data, colours, min_height=height, min_width=width)


def _decode_despite_quirks(data: bytes, header: Header, grey: bool, reduction: int) -> np.ndarray:
    """Decodes a corrected copy after a harmless warning, which would otherwise hide any damage behind it."""
    try:
        return decode_strictly(data, header, grey, reduction)
    except ValueError as error:
        if not _QUIRK.search(str(error)):
            raise
    return decode_strictly(_without_quirks(data, header), header, grey, reduction)


def _without_quirks(data: bytes, header: Header) -> bytes:
    """Writes into each odd field what libjpeg assumes of it."""
    copy, is_sequential = bytearray(data), False
    for marker, start, end in itertools.chain(segments(data), _later_segments(data)):
        body = memoryview(copy)[start + 4 : end]
        is_sequential |= marker in _SEQUENTIAL_FRAMES
        if marker == _START_OF_SCAN and is_sequential and len(body) > 3:
            body[-3:] = b"\x00\x3f\x00"  # all 64 coefficients, in full
        elif marker == 0xE0 and body[:5] == b"JFIF\0" and len(body) > 5:
            body[5] = 1
        elif marker == 0xEE and body[:5] == b"Adobe" and len(body) > 11 and body[11]:
            body[11] = 2 if header.needs_conversion == "cmyk" else 1  # YCCK or YCbCr
        elif marker == 0xE2:
            copy[start + 1] = 0xFE  # a colour profile, which no trainer applies, becomes a comment
    return bytes(copy)


def _without_header_gaps(data: bytes) -> bytes:
    spans = [(start, end) for _, start, end in segments(data)]
    return b"".join([data[:2], *(data[start:end] for start, end in spans), data[spans[-1][1] :]])


def _without_scan_tail(data: bytes, count: int, marker: int) -> bytes | None:
    """Cuts the `count` bytes between a scan and the next such marker, if they look like padding."""
    position = list(segments(data))[-1][2]
    while found := _SEGMENT_AFTER_SCAN.search(data, position):
        start = found.start()
        if data[start + 1] == marker:
            # A longer run of one value is padding, unless it starts among the pixels, as a wiped block does.
            run = start - len(data[:start].rstrip(data[start - 1 : start]))
            harmless = (count <= _MOST_STRAY_BYTES or count <= run) and run <= count + _READ_AHEAD
            return data[: start - count] + data[start:] if harmless and start - count > position else None
        position = start + 2 + int.from_bytes(data[start + 2 : start + 4])
    return None


def _restarts_are_complete(data: bytes) -> bool:
    """Says whether a baseline scan has every restart marker, in order. Some cameras pad before each of them."""
    bodies = {marker: data[start + 4 : end] for marker, start, end in segments(data)}
    frame, interval = bodies.get(0xC0), int.from_bytes(bodies.get(0xDD, b""))
    if not frame or not interval:
        return False
    factors = frame[7::3] if frame[5] > 1 else b"\x11"
    rows = -(-int.from_bytes(frame[1:3]) // (8 * max(factor & 15 for factor in factors)))
    columns = -(-int.from_bytes(frame[3:5]) // (8 * max(factor >> 4 for factor in factors)))
    start = list(segments(data))[-1][2]
    found = _RESTART.findall(data, start, data.find(_END, start))
    in_order = all(marker[1] == due for marker, due in zip(found, itertools.cycle(range(0xD0, 0xD8))))
    return in_order and len(found) >= (rows * columns - 1) // interval


def _decode_with_pillow(data: bytes, header: Header) -> np.ndarray:
    from shardsmith.images import other

    return other.decode(data, header)


def encode(pixels: np.ndarray, quality: int) -> bytes:
    """Encodes without chroma subsampling, which blurs coloured edges for little gain at training qualities."""
    colours, sampling = ("GRAY", "Gray") if pixels.shape[2] == 1 else ("RGB", "444")
    return simplejpeg.encode_jpeg(np.ascontiguousarray(pixels), quality, colours, sampling, fastdct=False)
