"""Reads which samples a dataset holds already, and in which shards, from the files beside those shards."""

import functools
import hashlib
from array import array
from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field
from typing import NamedTuple

import xxhash

from shardsmith import storage
from shardsmith.common.hashing import spell
from shardsmith.common.threads import ordered_map
from shardsmith.core.catalog import Place
from shardsmith.core.recipe import Recipe
from shardsmith.core.samples import Sample
from shardsmith.dataset import integrity, manifest
from shardsmith.dataset.manifest import Part, Task
from shardsmith.errors import ShardsmithError
from shardsmith.storage import braces

_NUMBER_BITS = 32


class Member(NamedTuple):
    """Describes a sample that a shard accounts for. Only one that was written has the last three fields."""

    key: str
    path: str
    stamp: str
    is_written: bool = False
    size: int | None = None
    version: int | None = None
    sha256: str | None = None  # of its image as stored


def stamp(sample: Sample) -> str:
    """Gives a digest that differs when the sample's files or annotations do, but not when its folder is moved."""
    state = ([(file.size, file.version) for file in sample.files], sample.classes, sample.extra)
    return hashlib.blake2b(spell(state).encode(), digest_size=6).hexdigest()


def read_members(dataset: str, task: Task) -> list[Member] | None:
    """Gives the members of a task's shard, or None if the files that name them are missing or damaged."""
    lines = integrity.read_lines(dataset, task, manifest.sources_file(task.shards[0].name))
    notes = integrity.read_notes(dataset, task)
    if lines is None or notes is None:
        return None
    members: list[Member] = []
    for line in lines:
        key, path, get = line["key"], line["path"], line.get
        if not members or members[-1].key != key or members[-1].path != path:  # or it is a sample's further record
            members.append(Member(key, path, get("stamp", "0"), True, get("size"), get("version"), get("sha256")))
    return members + [Member(note["key"], note["path"], note["stamp"]) for note in notes if "key" in note]


def damaged(dataset: str, task: Task) -> ShardsmithError:
    return ShardsmithError(
        f"{storage.join(dataset, task.shards[0].name)}, or a file of it in {manifest.META}, is missing or damaged. "
        "To mend it, run without --append on the input that it came from, or rebuild all with --overwrite."
    )


class HeldShard(NamedTuple):
    place: Place
    task: Task
    input: str  # that it was made from
    numbers: range  # of its members
    is_known: bool  # its members could be read


def _token(*words: str) -> int:
    return xxhash.xxh3_64_intdigest("\0".join(words).encode("utf-8", "surrogatepass"))


@dataclass(frozen=True)
class History:
    """Numbers the members. Every worker that lists is sent one, so it holds hashes and not names: 33 bytes each."""

    parts: dict[str, Part] = field(default_factory=dict)  # by split
    shards: tuple[HeldShard, ...] = ()
    gone_inputs: frozenset[str] = frozenset()
    stamps: "array[int]" = field(default_factory=lambda: array("Q"))  # by number
    is_written: bytes = b""  # by number
    tokens: "array[int]" = field(default_factory=lambda: array("Q"))  # sorted
    numbers: "array[int]" = field(default_factory=lambda: array("I"))  # by token

    def find(self, sample: Sample, its_stamp: str) -> int | None:
        """Gives the member that is this very file, or this file before its whole input was moved."""
        found = self._numbers_of(sample.location, sample.key) or self._numbers_of(sample.split, sample.key, its_stamp)
        if len(found) > 1:  # a file may be listed in two splits, and a path may have held two images
            found.sort(key=lambda number: not self.is_unchanged(number, sample, its_stamp))
        return found[0] if found else None

    def is_unchanged(self, number: int, sample: Sample, its_stamp: str) -> bool:
        return self.stamps[number] == int(its_stamp, 16) and self.shard_of(number).place[0] == sample.split

    def shard_of(self, number: int) -> HeldShard:
        return self.shards[bisect_right(self._ends, number)]

    @functools.cached_property
    def _ends(self) -> list[int]:
        return [shard.numbers.stop for shard in self.shards]

    def _numbers_of(self, *words: str) -> list[int]:
        token = _token(*words)
        start = end = bisect_left(self.tokens, token)
        while end < len(self.tokens) and self.tokens[end] == token:
            end += 1
        return self.numbers[start:end].tolist()


def parts_to_extend(recipe: Recipe) -> dict[str, Part]:
    options = recipe.options
    if not options.writes or options.overwrite or recipe.sharding.why_no_append:
        return {}
    parts = manifest.growing_parts(recipe.output, recipe.job, options.append)
    return {split: part for split, part in parts.items() if part.name == recipe.part_name(split)}


def read_history(recipe: Recipe) -> History:
    parts = parts_to_extend(recipe)
    held = [
        ((split, index), task, input)
        for split, part in parts.items()
        for index, (task, input) in enumerate(zip(part.shard_tasks, inputs_by_shard(part), strict=False))
    ]
    gone = frozenset(filter(is_gone, {input for *_, input in held} - {recipe.input}))
    read = ordered_map(lambda shard: read_members(recipe.output, shard[1]), held, storage.threads_for(recipe.output))
    shards, stamps, is_written = [], array("Q"), bytearray()
    entries = []  # a token and a number in one, which sorts fast and is small
    for (place, task, input), members in zip(held, read, strict=True):
        if members is None and recipe.options.append:
            raise damaged(recipe.output, task)
        numbers = range(len(stamps), len(stamps) + len(members or ()))
        shards.append(HeldShard(place, task, input, numbers, members is not None))
        may_have_moved = input == recipe.input or input in gone
        for number, member in zip(numbers, members or (), strict=True):
            stamps.append(int(member.stamp, 16))
            is_written.append(member.is_written)
            entries.append(_token(member.path, member.key) << _NUMBER_BITS | number)
            if may_have_moved:
                entries.append(_token(place[0], member.key, member.stamp) << _NUMBER_BITS | number)
    entries.sort()
    tokens = array("Q", (entry >> _NUMBER_BITS for entry in entries))
    owners = array("I", (entry % (1 << _NUMBER_BITS) for entry in entries))
    return History(parts, tuple(shards), gone, stamps, bytes(is_written), tokens, owners)


def inputs_by_shard(part: Part) -> list[str]:
    return [batch["input"] for batch in part.batches for _ in range(batch["shards"])]


def is_gone(input: str) -> bool:
    path = fixed_start(input)
    return not (storage.stat(path) or storage.is_folder(path))


def fixed_start(input: str) -> str:
    """Gives the input without the steps from its first wildcard on."""
    starts = [input.find("*"), input.find("?"), braces.start_of(input) or -1]
    wildcard = min((start for start in starts if start >= 0), default=None)
    return input if wildcard is None else storage.parent(input[: wildcard + 1])
