"""Finding the members of a dataset again among samples that have other names or places now."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from shardsmith import storage
from shardsmith.common.threads import ordered_map, usable_cores
from shardsmith.core import encoding
from shardsmith.core.parts import ShardPlan, Work
from shardsmith.core.recipe import Recipe
from shardsmith.core.samples import Record, Sample
from shardsmith.engine.history import History, Member, read_members, stamp


class Recogniser:
    """Pairs samples with the members that nothing has claimed yet, by the surest evidence first."""

    def __init__(self, recipe: Recipe, history: History, claimed: bytearray, samples: Sequence[Sample]) -> None:
        self._recipe, self._history, self._samples = recipe, history, samples
        self._claimed = claimed  # by number; each pairing is added
        self.found: dict[int, int] = {}  # by a sample's position, its member's number
        for position, sample in enumerate(samples):
            if (number := history.find(sample, stamp(sample))) is not None and claimed[number]:
                self.found[position] = number  # its file is listed a second time, in another split
        self._members = dict(self._read_candidates())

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
        sizes = {member.size for number, member in self._members.items() if not self._claimed[number]}
        likely = {(sample.split, sample.key): at for at, sample in self._left() if _size(sample) in sizes}
        plan = ShardPlan("", [self._samples[at] for at in likely.values()])
        classes = {name: 0 for sample in self._samples for name in sample.classes}
        classes |= {name: 0 for part in self._history.parts.values() for name in part.classes}
        work = Work(self._recipe.limits, usable_cores(), classes=classes)
        outcomes = self._recipe.encoder.encode(plan, work) if likely else ()
        records = (encoding.without_pixels(outcome) for outcome in outcomes if isinstance(outcome, Record))
        marks = (
            (likely.get((sample.split, sample.key)), (_size(sample), (facts or {}).get("sha256")))
            for _, sample, _, facts, *_ in records
        )
        self._match(lambda _, member: (member.size, member.sha256) if member.sha256 else None, marks)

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

    def _match(self, mark_of: Callable[[int, Member], Hashable], marks: Iterable[tuple[int | None, Hashable]]) -> None:
        waiting = defaultdict(list)
        for number, member in reversed(self._members.items()):
            if not self._claimed[number] and (mark := mark_of(number, member)) is not None:
                waiting[mark].append(number)
        for position, mark in marks if waiting else ():
            if position is not None and position not in self.found and waiting.get(mark):
                self.found[position] = number = waiting[mark].pop()
                self._claimed[number] = True

    def _read_candidates(self) -> Iterable[tuple[int, Member]]:
        traits = {trait for _, sample in self._left() for trait in (sample.key, sample.location, _size(sample))}
        shards = [
            shard for shard in self._history.shards if traits and not all(map(self._claimed.__getitem__, shard.numbers))
        ]
        output = self._recipe.output
        read = ordered_map(lambda shard: read_members(output, shard.task) or (), shards, storage.threads_for(output))
        for shard, members in zip(shards, read, strict=True):
            for number, member in zip(shard.numbers, members, strict=False):
                if not self._claimed[number] and not traits.isdisjoint((member.key, member.path, member.size)):
                    yield number, member


def _own_name(path: str) -> str:
    """Gives a file's name. Every file of records has a record 0, so a record's name includes its file's."""
    steps = path.split("/")
    return "/".join(steps[-2:]) if re.fullmatch(r"(record|row) [0-9]+", steps[-1]) else steps[-1]


def _size(sample: Sample) -> int:
    return sample.files[0].size if sample.files else storage.UNREADABLE
