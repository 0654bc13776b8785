"""Reads one member of a zip archive with one ranged read."""

import struct
import zlib
from collections.abc import Callable

from shardsmith.errors import Unusable
from shardsmith.storage.base import FileRef

STORED, DEFLATED = 0, 8
SIGNATURE = b"PK\x03\x04"
_HEADER = struct.Struct("<4s22xHH")
LONGEST_HEADER = _HEADER.size + 2 * 0xFFFF


def read(ref: FileRef, read_range: Callable[[FileRef], bytes]) -> bytes:
    """Gives the member's own bytes, never more than `ref.size`. Raises Unusable if they fail their checksum.

    `ref.offset` is where the member's header starts. `ref.zip_entry` is the length of a range that holds the
    header and the data, the length of the data, its method and its CRC-32.
    """
    span, stored_size, method, checksum = ref.zip_entry
    stored = read_range(FileRef(ref.path, span, ref.version, ref.offset))
    if len(stored) < _HEADER.size or not stored.startswith(SIGNATURE):
        raise Unusable("damaged", "its header in the zip archive is missing", ref.location)
    _, name_size, extra_size = _HEADER.unpack_from(stored)
    start = _HEADER.size + name_size + extra_size
    data = stored[start : start + stored_size]
    if method == DEFLATED:
        try:
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, ref.size + 1)
        except zlib.error as error:
            raise Unusable("damaged", f"it cannot be unzipped: {error}", ref.location) from None
    if len(data) != ref.size or zlib.crc32(data) != checksum:
        raise Unusable("damaged", "it does not match its checksum in the zip archive", ref.location)
    return data
