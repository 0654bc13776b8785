"""Offers a shortcut for datasets of many small RGB PNGs of one known size.

OpenCV's libpng inflates with zlib and undoes the row filters without SIMD. Here ISA-L inflates the rows, and
libspng gets them uncompressed and only undoes the filters. Whatever is unusual or damaged is left to
`prepare`, which explains it.
"""

import struct

import numpy as np
from isal import isal_zlib

from shardsmith.errors import Unusable
from shardsmith.images import png
from shardsmith.images.header import Header
from shardsmith.images.prepare import Pixels

try:
    import pyspng
except ImportError:  # it is a dependency only where it has wheels
    pyspng = None

_LONGEST_BLOCK = 0xFFFF  # of uncompressed deflate
_CHUNK_HEAD = struct.Struct(">I4s")
_WORD = struct.Struct(">I")


def _chunk(kind: bytes, body: bytes) -> bytes:
    return _CHUNK_HEAD.pack(len(body), kind) + body + _WORD.pack(isal_zlib.crc32(kind + body))


_END = _chunk(b"IEND", b"")


class SmallPngReader:
    def __init__(self, height: int, width: int) -> None:
        self._header = Header("PNG", height, width)
        self._start = png.SIGNATURE + _chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0))
        self._size = size = height * (1 + 3 * width)
        if size <= _LONGEST_BLOCK:
            block = b"\x78\x01\x01" + struct.pack("<HH", size, size ^ 0xFFFF)
            self._head = self._start + _CHUNK_HEAD.pack(len(block) + size + 4, b"IDAT") + block
            self._head_crc = isal_zlib.crc32(b"IDAT" + block)

    def read(self, data: bytes) -> Pixels | None:
        """Gives what `prepare.read_pixels` would, or None if the shortcut does not suit the file."""
        if self._size > _LONGEST_BLOCK or not data.startswith(self._start) or not data.endswith(_END):
            return None
        stream = _compressed_rows(data, len(self._start))
        inflater = isal_zlib.decompressobj()
        try:
            rows = inflater.decompress(stream, self._size + 1)
        except isal_zlib.error:  # type: ignore[misc]
            return None
        if len(rows) != self._size or not inflater.eof or inflater.unused_data:
            return None
        adler = stream[-4:]  # the inflater has checked it
        crc = isal_zlib.crc32(adler, isal_zlib.crc32(rows, self._head_crc))
        stored = b"".join((self._head, rows, adler, _WORD.pack(crc), _END))
        try:
            array = pyspng.load(stored) if pyspng else png.decode(stored, self._header)
        except (RuntimeError, Unusable):
            return None
        return Pixels(np.ascontiguousarray(array), self._header, ())


def _compressed_rows(data: bytes, position: int) -> bytes:
    """Gives the image data if the chunks are intact and no other chunk bears on the pixels, and otherwise no bytes."""
    pieces = []
    last = len(data) - len(_END)
    while position < last:
        length, kind = _CHUNK_HEAD.unpack_from(data, position)
        end = position + 8 + length
        if kind == b"IDAT":
            pieces.append(data[position + 8 : end])
            if isal_zlib.crc32(data[position + 4 : end]) != int.from_bytes(data[end : end + 4]):
                return b""
        elif kind in (b"eXIf", b"tRNS") or not kind.isalpha() or kind[:1].isupper():
            return b""
        position = end + 4
    return b"".join(pieces) if position == last else b""
