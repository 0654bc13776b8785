"""Which samples a dataset holds already, and in which shards, read back from the files beside them."""

import hashlib
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.hashing import spell
from shardsmith.common.threads import ordered_map
from shardsmith.core.recipe import Recipe
from shardsmith.core.samples import Sample
from shardsmith.dataset import manifest
from shardsmith.dataset.manifest import Part, Task
from shardsmith.errors import NotFoundError

UNCHANGED = "\0unchanged"
"""The `extra` of a sample that stands in, by its key alone, for one that an append has nothing to do with."""

Place = tuple[str, int]  # a split, and a shard's index


class Member(NamedTuple):
    """A sample that a shard accounts for."""

    key: str
    path: str
    stamp: str
    written: bool  # or else rejected


def stamp(sample: Sample) -> str:
    """Differs when the sample's files or annotations do, but not when its folder is moved."""
    state = ([(file.size, file.version) for file in sample.files], sample.classes, sample.extra)
    return hashlib.blake2b(spell(state).encode(), digest_size=6).hexdigest()


def read_notes(dataset: str, task: Task) -> list[dict[str, str]]:
    path = storage.join(dataset, manifest.notes_file(task.fingerprint))
    return list(manifest.read_json_lines(path)) if task.has_notes else []


def read_members(dataset: str, task: Task) -> list[Member]:
    """Without those whose files are lost: the catalog sees that the task is not whole."""
    members = []
    with suppress(NotFoundError):
        lines = manifest.read_json_lines(storage.join(dataset, manifest.sources_file(task.shards[0].name)))
        members += [Member(line["key"], line["path"], line.get("stamp", "0"), True) for line in lines]
        notes = read_notes(dataset, task)
        members += [Member(note["key"], note["path"], note["stamp"], False) for note in notes if "key" in note]
    return members


def _token(scope: str, key: str) -> int:
    return int.from_bytes(hashlib.blake2b(f"{scope}\0{key}".encode("utf-8", "surrogatepass"), digest_size=8).digest())


class Verdict(NamedTuple):
    place: Place | None  # the shard that accounts for the sample
    is_unchanged: bool = False  # known only when appending
    is_new: bool = False  # never seen, or rejected and changed since


@dataclass(frozen=True)
class History:
    """Every worker that lists is sent one, so it holds hashes and not names: at most 40 bytes a sample."""

    parts: dict[str, Part] = field(default_factory=dict)  # by split
    appends: bool = False
    places: tuple[Place, ...] = ()
    tokens: "array[int]" = field(default_factory=lambda: array("Q"))  # sorted
    owners: "array[int]" = field(default_factory=lambda: array("I"))  # for each token, an index into `places`
    stamps: "array[int]" = field(default_factory=lambda: array("Q"))  # and its stamp
    rejected: frozenset[tuple[str, str]] = frozenset()  # splits and keys

    def judge(self, sample: Sample) -> Verdict:
        if (at := self._find(_token(sample.split, sample.key))) is not None:
            if not self.appends:
                return Verdict(self.places[self.owners[at]])
            same = self.stamps[at] == int(stamp(sample), 16)
            return Verdict(self.places[self.owners[at]], same, not same and (sample.split, sample.key) in self.rejected)
        if (at := self._find(_token(sample.location, sample.key))) is not None:
            return Verdict(self.places[self.owners[at]])  # the very same file, in another split
        return Verdict(None, is_new=True)

    def _find(self, token: int) -> int | None:
        at = bisect_left(self.tokens, token)
        return at if at < len(self.tokens) and self.tokens[at] == token else None


def parts_to_extend(recipe: Recipe) -> dict[str, Part]:
    options = recipe.options
    if not options.writes or options.overwrite or recipe.sharding.why_no_append:
        return {}
    parts = manifest.growing_parts(recipe.output, recipe.job, options.append)
    return {split: part for split, part in parts.items() if part.name == recipe.part_name(split)}


def read_history(recipe: Recipe) -> History:
    parts = parts_to_extend(recipe)
    tasks = {(split, index): task for split, part in parts.items() for index, task in enumerate(part.shard_tasks)}
    threads = storage.threads_for(recipe.output)
    shards = ordered_map(lambda task: read_members(recipe.output, task), tasks.values(), threads)
    rejected = set()

    def entries() -> Iterator[int]:
        """A token, an owner and a stamp in one number, which sorts fast and is small."""
        for owner, ((split, _), members) in enumerate(zip(tasks, shards, strict=True)):
            for key, path, last_stamp, written in members:
                yield _token(split, key) << 96 | owner << 64 | int(last_stamp, 16)
                if not written:
                    rejected.add((split, key))
                elif recipe.options.append:  # a sample that was given another split must not end up in both
                    yield _token(path, key) << 96 | owner << 64

    ordered = sorted(entries())
    columns = (("Q", 96, 64), ("I", 64, 32), ("Q", 0, 64))
    tokens, owners, stamps = (
        array(kind, (item >> shift & (1 << bits) - 1 for item in ordered)) for kind, shift, bits in columns
    )
    return History(parts, recipe.options.append, tuple(tasks), tokens, owners, stamps, frozenset(rejected))
