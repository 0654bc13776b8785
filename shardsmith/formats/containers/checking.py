"""Holds what is shared by the formats whose checksums are kept in the index."""

from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO

import xxhash

from shardsmith.formats.framing import Frame
from shardsmith.formats.tfrecord import DamagedRecord

checksum_of = xxhash.xxh3_64_intdigest


def read_frames(
    stream: BinaryIO, frames: Iterable[Frame], unframe: Callable[[bytes, Frame], bytes | None]
) -> Iterator[bytes]:
    """Yields what `unframe` makes of each frame's bytes. It gives None if their checksum is wrong."""
    for number, frame in enumerate(frames):
        data = stream.read(frame.size)
        if len(data) < frame.size:
            raise DamagedRecord("the file ends inside this record", number)
        if (payload := unframe(data, frame)) is None:
            raise DamagedRecord("its checksum is not the one in the index", number)
        yield payload
