"""Defines the Format protocol, and the index that says where a shard's records lie."""

import operator
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple, Protocol

from shardsmith.storage import Writer


class Frame(NamedTuple):
    """Says which bytes one record takes in a shard, before any compression. It is a line of the shard's index."""

    offset: int
    size: int
    checksum: int | None = None  # 64 bits, if the format keeps it in the index

    @property
    def end(self) -> int:
        return self.offset + self.size

    @property
    def line(self) -> str:
        """Gives the frame's line of the index. Without a checksum, this is DALI's format."""
        return f"{self.offset} {self.size}" + ("\n" if self.checksum is None else f" {self.checksum:016x}\n")


Fields = Callable[[bytes], Mapping[str, Any]]
"""Gives a payload's fields by name, as `shardsmith.open` does with `decode=False`."""

AddRecord = Callable[[bytes, Fields], Frame]


class Format(Protocol):
    """Says how records lie in a file. Each frame starts where the one before it ends."""

    @property
    def name(self) -> str:
        """Gives its name in `--shard_format` and in the manifest."""

    @property
    def extension(self) -> str:
        """Gives the end of its shards' names, with the dot."""

    @property
    def needs_index(self) -> bool:
        """Says whether its checksums are in the index, so that no record can be read without that."""

    def writer(self, file: Writer) -> AbstractContextManager[AddRecord]:
        """Gives a function that adds one payload to the file. The same payloads always give the same bytes."""

    def read(self, stream: BinaryIO, frames: Iterable[Frame]) -> Iterator[bytes]:
        """Yields the payloads of consecutive frames, from a stream that stands at the first.

        It checks each one's checksum, and raises DamagedRecord rather than yield a wrong one. A format that does
        not need the index ignores `frames`, and reads for as long as it is asked to.
        """


@dataclass(frozen=True)
class Index:
    """Holds a shard's frames, in 8 or 16 bytes each."""

    offsets: "array[int]"  # where each frame starts, and where the last one ends
    checksums: "array[int] | None"

    @classmethod
    def parse(cls, data: bytes, records: int, has_checksums: bool) -> "Index":
        """Reads an index file's bytes. It raises ValueError if these are not the lines of so many frames."""
        words, width = data.split(), 3 if has_checksums else 2
        if len(words) != records * width:
            raise ValueError("the index has another number of records")
        try:
            offsets = array("Q", map(int, words[::width]))
            offsets.append(offsets[-1] + int(words[1 - width]) if records else 0)
            checksums = array("Q", (int(word, 16) for word in words[2::3])) if has_checksums else None
        except OverflowError:
            raise ValueError("a number is out of range") from None
        if any(map(operator.ge, offsets, offsets[1:])):
            raise ValueError("the offsets do not rise")
        return cls(offsets, checksums)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def frame(self, number: int) -> Frame:
        start = self.offsets[number]
        return Frame(start, self.offsets[number + 1] - start, self.checksums[number] if self.checksums else None)

    def frames(self, start: int = 0, stop: int | None = None) -> Iterator[Frame]:
        return map(self.frame, range(start, len(self) if stop is None else stop))
