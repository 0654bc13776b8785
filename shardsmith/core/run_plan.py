"""Holds what is known about a whole run once its input is listed."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from shardsmith.core.sample_files import Recall
from shardsmith.core.statistics import ListingStats
from shardsmith.dataset.exclusions import Exclusions
from shardsmith.dataset.manifest import Counts, Note, Part, Staged, Task
from shardsmith.samples import Sample
from shardsmith.storage import FileRef

Place = tuple[str, int]  # a split, and a shard's index


class Noted(NamedTuple):
    """Holds a line for `dropped.jsonl` or `conflicts.jsonl`. It travels with the listing's rejections."""

    line: Note
    split: str


@dataclass(frozen=True)
class SplitEntry:
    """Describes one split. If its shards stay as they are, the counts are of its new samples only."""

    part: str
    samples: int
    estimated_bytes: int
    bucket_starts: dict[str, int]  # how many samples come before each bucket
    left_out: Counts  # by the listing
    digest: str  # of all that shapes the records, bar the samples
    committed: dict[str, Task]  # work that may be kept, by fingerprint
    staged: dict[str, Staged]
    is_whole: bool  # the part is in the dataset already, with all its files
    touched: frozenset[str] = frozenset()  # the files that are newer than the manifest
    is_chosen: bool = False  # only runs that named its split have written it


class Review(NamedTuple):
    """Lists, by position, the samples of an existing shard that have vanished, moved, changed or been removed."""

    vanished: list[int]
    misplaced: list[int]  # the input now puts them into train, and they stay held out
    withdrawn: list[int]  # they have no record, and the shard no longer accounts for them
    corrected: list[int]  # their records are made again, from the plan's samples in this order
    removed: dict[int, str]  # their records go, and why

    @property
    def rewrites(self) -> bool:
        return bool(self.corrected or self.removed)


class Leftovers(NamedTuple):
    """Counts the files of one input that no shard accounts for."""

    notes: Sequence[Note] = ()  # of rejections, dropped copies and conflicts
    skipped: int = 0
    ignored: int = 0

    @property
    def counts(self) -> Counts:
        return Counts(0, sum(line["kind"] == "rejected" for line in self.notes), self.skipped, self.ignored)

    @property
    def paths(self) -> set[str]:
        return {line["path"] for line in self.notes if "path" in line}

    def without(self, paths: Collection[str]) -> "Leftovers":
        """Drops the notes of files that are accounted for anew."""
        return self._replace(notes=[line for line in self.notes if line.get("path") not in paths])


class Reconciled(NamedTuple):
    """Holds the result of matching the listing with the records of the parts that the run adds to."""

    reviews: Mapping[Place, Review] = {}  # a shard without one follows the input
    moved_inputs: frozenset[str] = frozenset()  # where this run's input used to be
    leftovers: Mapping[str, Mapping[str, Leftovers]] = {}  # of other inputs, by split and input


class Handover(Protocol):
    """Stands for the files in which the first pass has left the images that it has prepared."""

    @property
    def files(self) -> Sequence[FileRef]: ...

    def open(self) -> Callable[[str], Recall | None]:
        """Gives a function that finds a sample's images by its location."""


@dataclass(frozen=True)
class RunPlan:
    """Holds what is decided once, between listing and planning."""

    splits: dict[str, SplitEntry]
    classes: dict[str, int]
    stats: ListingStats
    earlier: Mapping[str, Part] = field(default_factory=dict)  # the parts whose shards and class ids stay, by split
    fitted: bytes = b""  # what `Encoder.fit` gave, if that is another encoder. Beam's coders might not carry it
    reconciled: Reconciled = field(default_factory=Reconciled)
    spellings: Mapping[str, str] = field(default_factory=dict)  # the class that each further spelling of one means
    excluded: Mapping[str, Exclusions] = field(default_factory=dict)  # what each split is to remember
    edits: str | None = None  # the digest of those that the listing has repeated
    removed: frozenset[str] = frozenset()  # the digests of removed images, if only a download can show a sample's
    prepared: Handover | None = None

    @functools.cached_property
    def ids(self) -> dict[str, int]:
        return self.classes | {spelling: self.classes[name] for spelling, name in self.spellings.items()}

    def respelt(self, sample: Sample) -> Sample:
        if self.spellings.keys().isdisjoint(sample.classes):
            return sample
        return sample._replace(classes=tuple(self.spellings.get(name, name) for name in sample.classes))

    def owner(self, split: str) -> str:
        """Gives the split that accounts for files listed under `split`, which may have no samples itself."""
        return split if split in self.splits else next(iter(self.splits))
