"""Reads every record's facts from `_meta/sources/` as columns, since a million dicts would not fit in a worker."""

import functools
import json
import operator
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardsmith import storage
from shardsmith.common.names import split_order
from shardsmith.common.threads import ordered_map
from shardsmith.dataset import manifest
from shardsmith.dataset.draft import Draft
from shardsmith.dataset.manifest import Part, Shard
from shardsmith.errors import ShardsmithError
from shardsmith.formats import json_lines
from shardsmith.images import likeness
from shardsmith.readers.holdings import source_path

Lines = list[dict[str, Any]]

_BATCH_BYTES = 1 << 20
_NO_IMAGE = ("", 0, 0)
_NO_DIGEST = "0" * 16


class Place(NamedTuple):
    part: Part
    shard: Shard
    position: int


@dataclass(frozen=True)
class Contents:
    """Has a row for each record, part after part in reading order."""

    parts: Sequence[Part]
    paths: Sequence[str]
    part_numbers: np.ndarray
    label_numbers: np.ndarray  # into `label_sets`
    label_sets: Sequence[tuple[str, ...]]  # the first is the empty one
    digests: np.ndarray  # the first 64 bits of the content's SHA-256, or 0
    hashes: np.ndarray  # signatures, or only their level and contrast; all zero where there is none
    sizes: np.ndarray  # height and width as stored; 0 without an image
    formats: Counter[str]  # of the source files
    source_sizes: np.ndarray  # as `sizes`, but before any resizing or tiling, where the record notes that

    def part(self, row: int) -> Part:
        return self.parts[self.part_numbers[row]]

    def labels(self, row: int) -> tuple[str, ...]:
        return self.label_sets[self.label_numbers[row]]

    def place(self, row: int) -> Place:
        shards, starts = self._shards
        number = int(np.searchsorted(starts, row, "right")) - 1
        return Place(self.part(row), shards[number], int(row - starts[number]))

    def rows(self, part: Part) -> range:
        start = sum(other.records for other in self.parts[: [each.name for each in self.parts].index(part.name)])
        return range(start, start + part.records)

    def short_path(self, row: int) -> str:
        return shorten(self.paths[row], [self.part(row)])

    @functools.cached_property
    def class_sizes(self) -> dict[str, Counter[str]]:
        """Counts the records by part and class, for the parts that have labels."""
        sizes: dict[str, Counter[str]] = {}
        for part in self.parts:
            rows = self.rows(part)
            numbers, counts = np.unique(self.label_numbers[rows.start : rows.stop], return_counts=True)
            for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
                for name in self.label_sets[number]:
                    sizes.setdefault(part.name, Counter())[name] += count
        return sizes

    @functools.cached_property
    def _shards(self) -> tuple[list[Shard], np.ndarray]:
        shards = [shard for part in self.parts for shard in part.shards]
        return shards, np.cumsum([0, *(shard.records for shard in shards)])


def shorten(path: str, parts: Sequence[Part]) -> str:
    """Gives a path from one of the parts' inputs on, or from the folder above, as where the input is a table."""
    inputs = [part.input for part in parts]
    folders = (folder + "/" for folder in (*inputs, *map(storage.parent, inputs)))
    return path.removeprefix(next((folder for folder in folders if path.startswith(folder)), ""))


def parts_in_order(draft: Draft) -> list[Part]:
    return sorted(draft.manifest.parts.values(), key=lambda part: (split_order(part.split)[0], part.name))


def read_contents(draft: Draft, whole_signatures: bool = True) -> Contents:
    """Reads the whole dataset's lines. Only the search for copies needs `whole_signatures`."""
    parts = parts_in_order(draft)
    width = likeness.SIGNATURE_BYTES if whole_signatures else likeness.CONTRAST + 1
    total = sum(part.records for part in parts)
    paths: list[str] = []
    label_sets: dict[tuple[str, ...], int] = {(): 0}
    label_numbers, digests = np.zeros(total, np.int32), np.zeros(total, np.uint64)
    hashes, sizes = np.zeros((total, width), np.uint8), np.zeros((total, 2), np.int32)
    formats: Counter[str] = Counter()
    source_sizes = np.zeros_like(sizes)

    for part in parts:
        names = {label: name for name, label in part.classes.items()}
        known: dict[tuple[int, ...], int] = {}
        for lines in _source_lines(draft, part):
            rows = slice(len(paths), len(paths) + len(lines))
            paths += map(source_path if part.job == "sequences" else operator.itemgetter("path"), lines)
            labels = [tuple(line.get("labels", ())) for line in lines]
            for ids in sorted(set(labels) - known.keys()):
                label_set = tuple(sorted({names.get(label, str(label)) for label in ids}))
                known[ids] = label_sets.setdefault(label_set, len(label_sets))
            label_numbers[rows] = [known[ids] for ids in labels]
            digests[rows] = digests_of(lines)
            if is_decoded(part.settings):
                hashes[rows] = signatures_of(lines)[:, :width]
            kinds, sizes[rows, 0], sizes[rows, 1] = zip(*[line.get("image", _NO_IMAGE) for line in lines], strict=True)
            formats.update(kinds)
            source_sizes[rows] = sizes[rows]
            if resized := {
                row: line["source_size"] for row, line in enumerate(lines, rows.start) if "source_size" in line
            }:
                source_sizes[list(resized)] = list(resized.values())
    del formats[""]
    part_numbers = np.repeat(np.arange(len(parts), dtype=np.int32), [part.records for part in parts])
    return Contents(
        parts, paths, part_numbers, label_numbers, list(label_sets), digests, hashes, sizes, formats, source_sizes
    )


def source_line(draft: Draft, place: Place) -> dict[str, Any]:
    lines = storage.read_bytes(draft.locate(manifest.sources_file(place.shard.name))).splitlines()
    return json.loads(lines[place.position])


def is_decoded(settings: Mapping[str, Any]) -> bool:
    """Says whether the images of a part with these settings have signatures."""
    return settings.get("check") != "header"


def digests_of(lines: Lines) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join([line.get("sha256", _NO_DIGEST)[:16] for line in lines])), "<u8")


def signatures_of(lines: Lines) -> np.ndarray:
    return likeness.from_texts([line.get("phash", "") for line in lines])


def parse_lines(path: str, data: bytes, records: int) -> Iterator[Lines]:
    """Yields a sources file's lines in batches, which parse twice as fast as single lines."""
    try:
        if data.count(b"\n") != records or not data.endswith(b"\n"):
            raise ValueError
        start = 0
        while start < len(data):
            end = data.index(b"\n", min(start + _BATCH_BYTES, len(data) - 1))
            yield json_lines.parse_value(b"[" + data[start:end].replace(b"\n", b",") + b"]")
            start = end + 1
    except ValueError:
        raise ShardsmithError(f"{path} is damaged. Delete the file and convert again.") from None


def _source_lines(draft: Draft, part: Part) -> Iterator[Lines]:
    shards = [shard for shard in part.shards if shard.records]
    paths = [draft.locate(manifest.sources_file(shard.name)) for shard in shards]
    longest = max((shard.records for shard in shards), default=1)
    threads = min(storage.threads_for(draft.output), 50_000 // longest)
    for shard, path, data in zip(shards, paths, ordered_map(storage.read_bytes, paths, threads), strict=True):
        yield from parse_lines(path, data, shard.records)
