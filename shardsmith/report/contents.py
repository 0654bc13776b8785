"""Reads every record's row from `_meta/sources/` as columns, since a million dicts would not fit in a worker."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardsmith import storage
from shardsmith.common.names import split_order
from shardsmith.common.threads import ordered_map
from shardsmith.dataset import manifest, sample_table
from shardsmith.dataset.manifest import Draft, Part, Shard
from shardsmith.dataset.sample_table import Row
from shardsmith.images import likeness

Lines = list[Row]

_NO_DIGEST = "0" * 16


class RecordPlace(NamedTuple):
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

    def place(self, row: int) -> RecordPlace:
        shards, starts = self._shards
        number = int(np.searchsorted(starts, row, "right")) - 1
        return RecordPlace(self.part(row), shards[number], int(row - starts[number]))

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
    """Gives a path relative to the input, or to the nearest folder above it. Of any other path it gives the end."""
    short = without_folders(parts)(path)
    return "/".join(short.split("/")[-2:]) if storage.root(short) else short


def without_folders(parts: Sequence[Part]) -> Callable[[str], str]:
    """Gives a function that takes out of a text the inputs and the folders above them, which may name people."""
    paths = [
        path for part in parts for batch in part.batches for path in re.split(",(?=/|[a-z0-9]+://)", batch["input"])
    ]
    paths += [storage.parent(part.info[manifest.ANNOTATIONS]) for part in parts if manifest.ANNOTATIONS in part.info]
    return functools.partial(_folders(tuple(paths)).sub, "")


@functools.lru_cache(8)
def _folders(paths: tuple[str, ...]) -> re.Pattern[str]:
    folders = set()
    for path in filter(storage.root, paths):
        while path not in folders and path != "/":
            folders.add(path)
            path = storage.parent(path)
    longest_first = sorted(folders, key=len, reverse=True)
    return re.compile(rf"(?<![\w/.-])(?:{'|'.join(map(re.escape, longest_first)) or '(?!)'})/")


def parts_in_order(draft: Draft) -> list[Part]:
    return sorted(draft.manifest.parts.values(), key=lambda part: (split_order(part.split)[0], part.name))


def read_contents(draft: Draft, whole_signatures: bool = True) -> Contents:
    """Reads the whole dataset's lines. Only the search for copies needs `whole_signatures`."""
    parts = parts_in_order(draft)
    width = likeness.SIGNATURE_BYTES if whole_signatures else likeness.CONTRAST + 1
    from_texts = likeness.from_texts if whole_signatures else likeness.tones_from_texts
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
            paths += (line.location for line in lines)
            labels = [line.labels for line in lines]
            for ids in sorted(set(labels) - known.keys()):
                label_set = tuple(sorted({names.get(label, str(label)) for label in ids}))
                known[ids] = label_sets.setdefault(label_set, len(label_sets))
            label_numbers[rows] = [known[ids] for ids in labels]
            digests[rows] = digests_of(lines)
            if is_decoded(part.settings):
                hashes[rows] = from_texts([line.phash for line in lines])
            kinds, sizes[rows, 0], sizes[rows, 1] = zip(*[line.image for line in lines], strict=True)
            formats.update(kinds)
            source_sizes[rows] = sizes[rows]
            if resized := {row: line.source_size for row, line in enumerate(lines, rows.start) if line.source_size}:
                source_sizes[list(resized)] = list(resized.values())
    del formats[""]
    part_numbers = np.repeat(np.arange(len(parts), dtype=np.int32), [part.records for part in parts])
    return Contents(
        parts, paths, part_numbers, label_numbers, list(label_sets), digests, hashes, sizes, formats, source_sizes
    )


def source_row(draft: Draft, place: RecordPlace) -> Row:
    path = draft.locate(manifest.sources_file(place.shard.name))
    line = storage.read_bytes(path).splitlines(keepends=True)[place.position]
    return next(sample_table.parse(path, line, 1))[0]


def is_decoded(settings: Mapping[str, Any]) -> bool:
    """Says whether the images of a part with these settings have signatures."""
    return settings.get("check") != "header"


def digests_of(lines: Lines) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join([line.digest[:16] or _NO_DIGEST for line in lines])), "<u8")


def signatures_of(lines: Lines) -> np.ndarray:
    return likeness.from_texts([line.phash for line in lines])


def _source_lines(draft: Draft, part: Part) -> Iterator[Lines]:
    shards = [shard for shard in part.shards if shard.records]
    paths = [draft.locate(manifest.sources_file(shard.name)) for shard in shards]
    longest = max((shard.records for shard in shards), default=1)
    threads = min(storage.threads_for(draft.output), 50_000 // longest)
    for shard, path, data in zip(shards, paths, ordered_map(storage.read_bytes, paths, threads), strict=True):
        yield from sample_table.parse(path, data, shard.records)
