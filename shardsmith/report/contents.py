"""Reads every record's row from `_meta/sources/` as columns, since a million dicts would not fit in a worker."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from shardsmith import storage
from shardsmith.common.names import split_order
from shardsmith.common.threads import spread
from shardsmith.copies.search import group_copies
from shardsmith.copies.signatures import Signatures
from shardsmith.dataset import manifest, sample_table
from shardsmith.dataset.manifest import Draft, Part, Shard
from shardsmith.dataset.sample_table import Row
from shardsmith.images import likeness
from shardsmith.report.paths import Block, Paths, packed

Lines = list[Row]

_NO_DIGEST = "0" * 16
SHELL_SIGNS = '<>"`|*?\\$;'
_TONES = likeness.CONTRAST + 1


class RecordPlace(NamedTuple):
    part: Part
    shard: Shard
    position: int


@dataclass(frozen=True)
class Contents:
    """Has a row for each record, part after part in reading order."""

    parts: Sequence[Part]
    paths: Paths
    part_numbers: np.ndarray
    label_numbers: np.ndarray  # into `label_sets`
    label_sets: Sequence[tuple[str, ...]]  # the first is the empty one
    digests: np.ndarray  # the first 64 bits of the content's SHA-256, or 0
    tones: np.ndarray  # the level and contrast of its signature; zero where there is none
    sizes: np.ndarray  # height and width as stored; 0 without an image
    formats: Counter[str]  # of the source files
    source_sizes: np.ndarray  # as `sizes`, but before any resizing or tiling, where the record notes that
    odd_names: Sequence[int]  # the rows whose paths have a shell sign or a character that does not print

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
            own = Counter[str]()
            for number, count in zip(numbers.tolist(), counts.tolist(), strict=True):
                for name in self.label_sets[number]:
                    own[name] += count
            sizes |= {part.name: own} if own else {}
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


class _File(NamedTuple):
    path: str
    records: int
    is_decoded: bool


class _Columns(NamedTuple):
    """Holds some rows of Contents."""

    paths: list[Block]
    label_ids: list[tuple[int, ...]]  # each once
    label_numbers: np.ndarray  # into `label_ids`
    digests: np.ndarray
    signatures: np.ndarray  # or only their tones
    sizes: np.ndarray
    formats: Counter[str]
    source_sizes: np.ndarray | None  # if any differs
    odd_names: list[int]


def read_grouped(draft: Draft) -> tuple[Contents, np.ndarray]:
    """Gives the dataset's contents, and for each row the first of its group of copies."""
    contents = read_contents(draft, signatures := Signatures())
    return contents, group_copies(contents.digests, signatures)


def read_contents(draft: Draft, signatures: Signatures | None = None) -> Contents:
    """Reads the whole dataset's lines, and adds each record's signature to any `signatures`."""
    parts = parts_in_order(draft)
    counts = [part.records for part in parts]
    total, start = sum(counts), 0
    blocks, odd_names, formats = list[Block](), list[int](), Counter[str]()
    label_sets: dict[tuple[str, ...], int] = {(): 0}
    label_numbers, digests = np.zeros(total, np.int32), np.zeros(total, np.uint64)
    tones = np.zeros((total, _TONES), np.uint8)
    sizes = source_sizes = np.zeros((total, 2), np.int32)
    for part in parts:
        number_of = _label_numbering(part, label_sets)
        for some in _read_part(draft, part, signatures is not None):
            rows = slice(start, start := start + len(some.digests))
            if some.source_sizes is not None and source_sizes is sizes:
                source_sizes = sizes.copy()
            blocks += some.paths
            label_numbers[rows] = np.array(list(map(number_of, some.label_ids)))[some.label_numbers]
            digests[rows], tones[rows], sizes[rows] = some.digests, some.signatures[:, :_TONES], some.sizes
            source_sizes[rows] = some.sizes if some.source_sizes is None else some.source_sizes
            formats += some.formats
            odd_names += [rows.start + row for row in some.odd_names]
            if signatures is not None:
                signatures.add(some.signatures)
    del formats[""]
    part_numbers = np.repeat(np.arange(len(parts), dtype=np.min_scalar_type(len(parts))), counts)
    columns = label_numbers, list(label_sets), digests, tones, sizes, formats, source_sizes, odd_names
    return Contents(parts, Paths(blocks), part_numbers, *columns)


def _label_numbering(part: Part, label_sets: dict[tuple[str, ...], int]) -> Callable[[tuple[int, ...]], int]:
    """Gives a function from a part's class ids to their number in `label_sets`, to which it adds."""
    names = {label: name for name, label in part.classes.items()}

    @functools.cache
    def number_of(ids: tuple[int, ...]) -> int:
        return label_sets.setdefault(tuple(sorted({names.get(label, str(label)) for label in ids})), len(label_sets))

    return number_of


def _read_part(draft: Draft, part: Part, whole_signatures: bool) -> Iterator[_Columns]:
    files = [
        _File(draft.locate(manifest.sources_file(shard.name)), shard.records, is_decoded(part.settings))
        for shard in part.shards
        if shard.records
    ]
    longest = max((file.records for file in files), default=1)
    threads = min(storage.threads_for(draft.output), 50_000 // longest)
    return itertools.chain.from_iterable(spread(functools.partial(_read_file, whole_signatures), files, threads))


def _read_file(whole_signatures: bool, file: _File) -> list[_Columns]:
    from_texts = likeness.from_texts if whole_signatures else likeness.tones_from_texts
    batches = sample_table.parse(file.path, storage.read_bytes(file.path), file.records)
    return [_columns(lines, from_texts([line.phash for line in lines]) * file.is_decoded) for lines in batches]


def _columns(lines: Lines, signatures: np.ndarray) -> _Columns:
    paths, labels = [line.location for line in lines], [line.labels for line in lines]
    numbers = {ids: number for number, ids in enumerate(sorted(set(labels)))}
    kinds, *sides = zip(*[line.image for line in lines], strict=True)
    source_sizes = None
    if any(line.source_size for line in lines):
        source_sizes = np.array([line.source_size or line.image[1:] for line in lines], np.int32)
    return _Columns(
        paths=packed(paths),
        label_ids=list(numbers),
        label_numbers=np.array(list(map(numbers.get, labels)), np.int32),
        digests=digests_of(lines),
        signatures=signatures,
        sizes=np.array(sides, np.int32).T,
        formats=Counter(kinds),
        source_sizes=source_sizes,
        odd_names=[row for row, path in enumerate(paths) if _is_odd(path)] if _is_odd("".join(paths)) else [],
    )


def _is_odd(text: str) -> bool:
    return not text.isprintable() or any(sign in text for sign in SHELL_SIGNS)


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
