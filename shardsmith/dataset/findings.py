"""Reads and writes `_meta/audit.jsonl`, the doubts that `shardsmith audit` has about a dataset's records.

The file belongs to no version. Each line names the state of its record, so `read` gives only what still holds.
"""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple, TypeVar

import msgspec

from shardsmith import storage
from shardsmith.common.hashing import digest
from shardsmith.common.names import META
from shardsmith.dataset import sample_table, snapshots
from shardsmith.dataset.manifest import Draft, Part, Shard, Task
from shardsmith.dataset.sample_table import Row
from shardsmith.errors import NotFoundError, ShardsmithError
from shardsmith.formats import json_lines

AUDIT = f"{META}/audit.jsonl"


class Flaw(StrEnum):
    WRONG_LABEL = "wrong_label"
    OUTLIER = "outlier"
    BLURRED = "blurred"


class Subject(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Names a record, or one box of it."""

    path: str
    label: str | None  # the class's name; None unless there is exactly one
    part: str
    position: int  # of the record in its part
    key: str
    state: str  # by `PlacedRow.state`
    box: tuple[float, float, float, float] | None = None  # top, left, bottom and right, in 0..1
    box_index: int | None = None  # among the record's objects


class Neighbour(Subject, frozen=True, kw_only=True):
    similarity: float  # a cosine


class Finding(Subject, frozen=True, kw_only=True):
    reason: Flaw
    score: float  # in 0..1; the higher, the more doubtful
    suggested: str | None  # a class's name, for a wrong label
    neighbours: tuple[Neighbour, ...]  # the nearest first


S = TypeVar("S", bound=Subject)


class PlacedRow(NamedTuple):
    """Holds what the table of samples says of one record."""

    part: Part
    position: int
    row: Row
    first: Row  # of its sample, which alone describes the source
    number: int  # among its sample's records

    def state(self, class_names: Mapping[int, str]) -> str:
        """Gives a digest that changes with the record's image or annotations, but not when it merely moves."""
        row, labels = self.row, [class_names.get(label) for label in self.row.labels]
        image = self.first.digest, row.sha256, row.image, json.dumps(self.part.settings, sort_keys=True)
        return digest(self.part.name, row.key, self.number, image, labels, row.annotation)[:16]


def class_names(part: Part) -> dict[int, str]:
    return {label: name for name, label in part.classes.items()}


def places_in(part: Part, rows: Iterable[Row], start: int = 0) -> Iterator[PlacedRow]:
    """Takes the rows of whole shards, of which the first is at the position `start`."""
    positions = itertools.count(start)
    for _, run in itertools.groupby(rows, lambda row: (row.key, row.path)):
        own = list(run)
        yield from (PlacedRow(part, next(positions), row, own[0], number) for number, row in enumerate(own))


def all_places(version: Draft) -> Iterator[PlacedRow]:
    for part in version.manifest.parts.values():
        start = 0
        for task in part.tasks:
            for shard in task.shards:
                yield from places_in(part, _rows(version, task, shard), start)
                start += shard.records


def _rows(version: Draft, task: Task, shard: Shard) -> Iterator[Row]:
    """Parses a few at a time, since a shard of small images may have 100,000."""
    if data := sample_table.read_file(version, task, shard):
        yield from itertools.chain.from_iterable(sample_table.parse(shard.name, data, shard.records))


def path_of(version: Draft) -> str:
    """Says where an audit of this version is written."""
    return storage.join(snapshots.report_folder(version), AUDIT)


def read(version: Draft) -> list[Finding]:
    """Gives the findings that hold for a version, most doubtful first. There are none before an audit.

    An old version without an audit of its own gets what holds of the dataset's.
    """
    for path in dict.fromkeys([path_of(version), storage.join(version.output, AUDIT)]):
        if (stored := read_file(path)) is not None:
            return holding(stored, all_places(version)) if stored else []
    return []


def read_file(path: str) -> list[Finding] | None:
    """Gives all that a file says, outdated or not, or None if there is no file."""
    try:
        lines = storage.read_bytes(path).splitlines()
        return [msgspec.convert(json_lines.parse_value(line), Finding) for line in lines if line.strip()]
    except NotFoundError:
        return None
    except ValueError:
        raise ShardsmithError(f"{path} is damaged. Delete it, or run `shardsmith audit` again.") from None


def holding(findings: Sequence[Finding], places: Iterable[PlacedRow]) -> list[Finding]:
    """Leaves out the findings and neighbours whose records are gone or changed, and says where the others are now."""
    keys = {subject.key for finding in findings for subject in (finding, *finding.neighbours)}
    now: dict[str, tuple[str, int]] = {}  # the path and the position, by state
    for part, own in itertools.groupby((each for each in places if each.row.key in keys), lambda each: each.part):
        names = class_names(part)
        now |= {place.state(names): (place.row.location, place.position) for place in own}

    def found(subjects: Iterable[S]) -> Iterator[S]:
        for subject in subjects:
            if place := now.get(subject.state):
                yield msgspec.structs.replace(subject, path=place[0], position=place[1])

    return [msgspec.structs.replace(each, neighbours=tuple(found(each.neighbours))) for each in found(findings)]


def write(path: str, findings: Iterable[Finding]) -> None:
    opening = dict.fromkeys(("path", "reason", "score", "label", "suggested"))  # what people read comes first
    storage.write_bytes(path, json_lines.serialize(opening | msgspec.to_builtins(each) for each in findings))
