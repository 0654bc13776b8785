"""Finds the members of a dataset again among samples that have other names or places now.

There may be millions of either on this one worker, so members stay compressed and are compared by hashes.
"""

import itertools
import pickle
import re
import zlib
from array import array
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import numpy as np
import xxhash

from shardsmith import storage
from shardsmith.common.threads import batched, ordered_map, usable_cores
from shardsmith.core import encoding
from shardsmith.core.parts import ShardPlan, Work
from shardsmith.core.recipe import Recipe
from shardsmith.core.samples import Record, Sample
from shardsmith.engine.history import History, Member, read_members, stamp

_CONVERTED_AT_ONCE = 10_000


class _Waiting:
    """Hands out the numbers of members by their marks, each once and the lowest first."""

    def __init__(self, marked: Iterable[tuple[int, Hashable]]) -> None:
        rows = np.fromiter(((_token(mark), number) for number, mark in marked), "u8, u8")
        rows = rows[np.argsort(rows["f0"], kind="stable")]
        self._tokens, self._numbers = (array("Q", rows[column].tobytes()) for column in ("f0", "f1"))
        self._taken = array("I", [0]) * len(rows)  # at the first place of each token

    def __len__(self) -> int:
        return len(self._tokens)

    def take(self, mark: Hashable) -> int | None:
        first = bisect_left(self._tokens, token := _token(mark))
        if first == len(self) or (place := first + self._taken[first]) == len(self) or self._tokens[place] != token:
            return None
        self._taken[first] += 1
        return self._numbers[place]


class Recogniser:
    """Pairs samples with the members that nothing has claimed yet, by the surest evidence first."""

    def __init__(self, recipe: Recipe, history: History, claimed: bytearray, samples: Sequence[Sample]) -> None:
        self._recipe, self._history, self._samples = recipe, history, samples
        self._claimed = claimed  # by number; each pairing is added
        self.found: dict[int, int] = {}  # by a sample's position, its member's number
        for position, sample in enumerate(samples):
            if (number := history.find(sample, stamp(sample))) is not None and claimed[number]:
                self.found[position] = number  # its file is listed a second time, in another split
        self._candidates = list(self._read_candidates())

    def by_path(self, same_size: bool) -> None:
        """The key may differ, as when the input is now the folder above. It decides only if a file has several."""
        for same_key in (True, False):
            self._match_parts((True, same_size, same_key))

    def by_size_and_time(self) -> None:
        """Moving a file keeps both. Files out of one archive may share them, so the name counts too."""
        inputs = {self._recipe.input, *self._history.gone_inputs}

        def mark(number: int, member: Member) -> Hashable:
            is_near = self._history.shard_of(number).input in inputs
            return (_own_name(member.path), member.size, member.version) if is_near else None

        files = ((at, sample.files[0]) for at, sample in self._left() if sample.files)
        self._match(mark, ((at, (_own_name(file.location), file.size, file.version)) for at, file in files))

    def by_content(self) -> None:
        """The dataset has the digests of images as they were stored, so a file of a likely size is converted."""
        sizes = {member.size for _, member in self._unclaimed()}
        likely = ((at, sample) for at, sample in self._left() if _size(sample) in sizes)
        self._match(lambda _, member: (member.size, member.sha256) if member.sha256 else None, self._converted(likely))

    def by_key(self, own_inputs: set[str]) -> None:
        """A name says that it is the same sample, edited, only within one input."""

        def mark(number: int, member: Member) -> Hashable:
            shard = self._history.shard_of(number)
            return (shard.place[0], member.key) if shard.input in own_inputs else None

        self._match(mark, ((at, (sample.split, sample.key)) for at, sample in self._left()))

    def _left(self) -> Iterable[tuple[int, Sample]]:
        return ((at, sample) for at, sample in enumerate(self._samples) if at not in self.found)

    def _match_parts(self, wanted: tuple[bool, bool, bool]) -> None:
        def mark(*path_size_and_key: Hashable) -> Hashable:
            return tuple(itertools.compress(path_size_and_key, wanted))

        marks = ((at, mark(sample.location, _size(sample), sample.key)) for at, sample in self._left())
        self._match(lambda _, member: mark(member.path, member.size, member.key), marks)

    def _converted(self, likely: Iterable[tuple[int, Sample]]) -> Iterator[tuple[int | None, Hashable]]:
        """Yields, for each record that these samples become, its sample's position and its mark."""
        classes = {name: 0 for sample in self._samples for name in sample.classes}
        classes |= {name: 0 for part in self._history.parts.values() for name in part.classes}
        work = Work(self._recipe.limits, usable_cores(), classes=classes)
        for some in batched(likely, _CONVERTED_AT_ONCE):
            positions = {(sample.split, sample.key): at for at, sample in some}
            plan = ShardPlan("", [self._samples[at] for at in positions.values()])
            for outcome in self._recipe.encoder.encode(plan, work):
                if isinstance(outcome, Record):
                    _, sample, _, facts, *_ = encoding.without_pixels(outcome)
                    yield positions.get((sample.split, sample.key)), (_size(sample), (facts or {}).get("sha256"))

    def _match(self, mark_of: Callable[[int, Member], Hashable], marks: Iterable[tuple[int | None, Hashable]]) -> None:
        marked = ((number, mark_of(number, member)) for number, member in self._unclaimed())
        waiting = _Waiting((number, mark) for number, mark in marked if mark is not None)
        for position, mark in marks if waiting else ():
            if position is not None and position not in self.found and (number := waiting.take(mark)) is not None:
                self.found[position] = number
                self._claimed[number] = True

    def _unclaimed(self) -> Iterator[tuple[int, Member]]:
        members = (each for packed in self._candidates for each in pickle.loads(zlib.decompress(packed)))
        return ((number, member) for number, member in members if not self._claimed[number])

    def _read_candidates(self) -> Iterator[bytes]:
        """Yields, shard by shard, the unclaimed members that have a key, a path or a size in common with a sample."""
        shards = [shard for shard in self._history.shards if not all(map(self._claimed.__getitem__, shard.numbers))]
        left = self._left() if shards else ()
        traits = {hash(trait) for _, sample in left for trait in (sample.key, sample.location, _size(sample))}
        shards, output = shards if traits else [], self._recipe.output
        read = ordered_map(lambda shard: read_members(output, shard.task) or (), shards, storage.threads_for(output))
        for shard, members in zip(shards, read, strict=True):
            candidates = [
                (number, member)
                for number, member in zip(shard.numbers, members, strict=False)
                if not self._claimed[number]
                and not traits.isdisjoint(map(hash, (member.key, member.path, member.size)))
            ]
            yield zlib.compress(pickle.dumps(candidates, 5), 1)


def _token(mark: Hashable) -> int:
    return xxhash.xxh3_64_intdigest(ascii(mark).encode())


def _own_name(path: str) -> str:
    """Gives a file's name. Every file of records has a record 0, so a record's name includes its file's."""
    steps = path.split("/")
    return "/".join(steps[-2:]) if re.fullmatch(r"(record|row) [0-9]+", steps[-1]) else steps[-1]


def _size(sample: Sample) -> int:
    return sample.files[0].size if sample.files else storage.UNREADABLE
