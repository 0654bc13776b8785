"""Frames and compresses records as TFRecord, and reads them with both checksums checked."""

import io
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, BinaryIO

from shardsmith.errors import ShardsmithError
from shardsmith.formats.framing import AddRecord, Fields, Frame
from shardsmith.storage import Writer

COMPRESSIONS = ("none", "gzip", "zlib")
FRAME_BYTES = 16  # the length, its checksum and the payload's checksum
PAYLOAD_OFFSET = 12
LONGEST_PAYLOAD = (1 << 31) - 1  # protobuf's limit

# Fixed headers: no time stamp, and the zlib one that format sniffers look for.
_HEADERS = {"gzip": b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\xff", "zlib": b"\x78\x9c"}
_WINDOW_BITS = {"gzip": 31, "zlib": 15, "deflate": -15}  # the last is a zip archive's
_READ_BYTES = 1 << 20


class DamagedRecord(ShardsmithError):
    def __init__(self, message: str, index: int = 0) -> None:
        super().__init__(message)
        self.index = index


@contextmanager
def compressing(file: Writer, compression: str) -> Iterator[Writer]:
    """Puts one gzip or zlib stream around a whole file. ISA-L deflates ten times faster than zlib."""
    from isal import isal_zlib

    deflate = isal_zlib.compressobj(2, wbits=-15)
    update = isal_zlib.crc32 if compression == "gzip" else isal_zlib.adler32
    checksum, size = update(b""), 0

    def write(data: bytes) -> None:
        nonlocal checksum, size
        checksum, size = update(data, checksum), size + len(data)
        file.write(deflate.compress(data))

    file.write(_HEADERS[compression])
    yield SimpleNamespace(write=write)
    ending = struct.pack("<II", checksum, size & 0xFFFFFFFF) if compression == "gzip" else checksum.to_bytes(4)
    file.write(deflate.flush() + ending)


class _Inflater(io.RawIOBase):
    """Inflates a stream. It hands out everything before a fault, so that the damaged record can be named."""

    def __init__(self, stream: BinaryIO, compression: str) -> None:
        import zlib

        self._stream = stream
        self._new = lambda: zlib.decompressobj(_WINDOW_BITS[compression])
        self._inflate = self._new()
        self._error = zlib.error
        self._fault: DamagedRecord | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._fault:
            if self._inflate.eof:  # gzip members may follow one another
                source = self._inflate.unused_data or self._stream.read(1 << 16)
                if not source:
                    return 0
                self._inflate = self._new()
            else:
                source = self._inflate.unconsumed_tail or self._stream.read(1 << 16)
            before = self._inflate.copy()
            try:
                data = self._inflate.decompress(source, len(buffer))
            except self._error as error:
                self._fault = DamagedRecord(f"the compressed stream is damaged ({error})")
                data = self._up_to_fault(before, source)[: len(buffer)]
            if data:
                buffer[: len(data)] = data
                return len(data)
            if not source and not self._inflate.eof:
                raise DamagedRecord("the compressed stream is cut off")
        raise self._fault

    def _up_to_fault(self, inflate: Any, source: bytes) -> bytes:
        """Inflates a byte at a time, because zlib drops all the output of a call that fails."""
        pieces = []
        with suppress(self._error):
            for position in range(len(source)):
                pieces.append(inflate.decompress(source[position : position + 1]))
        return b"".join(pieces)


def inflating(stream: BinaryIO, compression: str) -> BinaryIO:
    """Gives what a compressed stream holds. Reading it raises DamagedRecord at a fault."""
    return io.BufferedReader(_Inflater(stream, compression), 1 << 16)


def masked_crc(data: bytes) -> bytes:
    import google_crc32c

    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def is_head(start: bytes) -> bool:
    """Says whether these bytes begin with a record's length and its checksum."""
    return len(start) >= PAYLOAD_OFFSET and masked_crc(start[:8]) == start[8:PAYLOAD_OFFSET]


def detect_compression(start: bytes) -> str:
    """Tells a file's compression from its first 12 bytes.

    A plain file can start like a compressed one, so it is tried first.
    """
    if is_head(start):
        return "none"
    if start[:2] == b"\x1f\x8b":
        return "gzip"
    if len(start) >= 2 and start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0:
        return "zlib"
    return "none"


def starts_with_record(stream: BinaryIO, compression: str) -> bool:
    """Says whether this is a TFRecord file at all, be it damaged further on."""
    if compression != "none":
        stream = io.BufferedReader(_Inflater(stream, compression), PAYLOAD_OFFSET)
    with suppress(DamagedRecord):
        head = stream.read(PAYLOAD_OFFSET)
        return not head or is_head(head)
    return False


def _read_exactly(stream: BinaryIO, size: int) -> bytes:
    """Reads in steps, so that a false length costs no more memory than the file holds."""
    pieces = []
    while size and (piece := stream.read(min(size, 64 * _READ_BYTES))):
        pieces.append(piece)
        size -= len(piece)
    if size:
        raise DamagedRecord("the file ends inside this record")
    return b"".join(pieces)


def read_records(stream: BinaryIO, compression: str = "none") -> Iterator[bytes]:
    """Yields each payload. Raises DamagedRecord, with the record's index, at the first fault."""
    if compression != "none":
        stream = inflating(stream, compression)
    index = 0
    try:
        while head := stream.read(PAYLOAD_OFFSET):
            head += _read_exactly(stream, PAYLOAD_OFFSET - len(head))
            if masked_crc(head[:8]) != head[8:]:
                raise DamagedRecord("the checksum of its length is wrong")
            size = int.from_bytes(head[:8], "little")
            if size > LONGEST_PAYLOAD:
                raise DamagedRecord(f"it claims to be {size:,} bytes long")
            payload = _read_exactly(stream, size)
            if masked_crc(payload) != _read_exactly(stream, 4):
                raise DamagedRecord("the checksum of its content is wrong")
            yield payload
            index += 1
    except DamagedRecord as error:
        raise DamagedRecord(str(error), index) from None


def frame_record(file: Writer, payload: bytes) -> None:
    length = struct.pack("<Q", len(payload))
    file.write(b"".join((length, masked_crc(length), payload, masked_crc(payload))))


@dataclass(frozen=True)
class TFRecord:
    """Writes and reads TFRecord files.

    In a pipeline, `frame` is Beam's own sink. Training code that saves a dataset need not import Beam.
    """

    compression: str = "none"
    frame: Callable[[Writer, bytes], object] = frame_record
    name = "tfrecord"
    extension = ".tfrecord"
    needs_index = False

    @contextmanager
    def writer(self, file: Writer) -> Iterator[AddRecord]:
        end = 0

        def add(payload: bytes, fields: Fields) -> Frame:
            nonlocal end
            self.frame(target, payload)
            start, end = end, end + len(payload) + FRAME_BYTES
            return Frame(start, end - start)

        with nullcontext(file) if self.compression == "none" else compressing(file, self.compression) as target:
            yield add

    def read(self, stream: BinaryIO, frames: Iterable[Frame] = ()) -> Iterator[bytes]:
        return read_records(stream, self.compression)
