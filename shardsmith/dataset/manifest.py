"""Reads and writes `_meta/manifest.json`, which alone says what a dataset holds, and names the files beside it."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import xxhash

from shardsmith import storage
from shardsmith.common.names import META, SPLIT_ALIASES, same_split
from shardsmith.errors import NotFoundError, ShardsmithError, UsageError
from shardsmith.formats import containers, json_lines
from shardsmith.formats.framing import Format
from shardsmith.formats.tfrecord import COMPRESSIONS, FRAME_BYTES
from shardsmith.schema import Field, Schema

FORMAT_VERSION = 2
"""This release reads none newer. It adds a part's `shard_format`; a dataset without one is still written as 1."""

MANIFEST = f"{META}/manifest.json"
JOURNAL = f"{META}/journal.json"
REJECTED = f"{META}/rejected.jsonl"
REPAIRED = f"{META}/repaired.jsonl"
CHANGED = f"{META}/changed.jsonl"
FAILED_REJECTED = f"{META}/failed/rejected.jsonl"
REPORT = f"{META}/report.html"
DUPLICATES = f"{META}/duplicates.jsonl"
LABEL_MAP = f"{META}/label_map.pbtxt"
STAGING = f"{META}/staging"

BATCHES = "batches"
"""Once `--append` has added to a part, this key of its info holds each addition's input and number of shards."""

ANNOTATIONS = "annotations"  # in a part's info: the path of those that were given beside its input
CHOSEN = "chosen"  # in a part's info: a flag named its split, so a run without that flag leaves it alone

Note = dict[str, Any]
"""Is a line of a notes file. Its "kind" says what became of an input, if that was more than being written."""

STAGED_SUFFIXES = ("data", "offsets", "sources")  # in the order of `Shard.files`
# By the reason in CHANGED
CHANGE_TALLIES = {"changed": "changed_sources", "vanished": "vanished_sources", "held_out": "kept_held_out"}


def shard_hasher() -> xxhash.xxh3_128:
    """Gives XXH3-128. It is there to find damage, and SHA-256 would add 7% to a conversion, or more on older CPUs."""
    return xxhash.xxh3_128()


def digest_of(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def index_file(shard_name: str) -> str:
    return f"{META}/index/{shard_name}.idx"


def sources_file(shard_name: str) -> str:
    return f"{META}/sources/{shard_name}.jsonl"


def staging_folder(part_name: str) -> str:
    return f"{STAGING}/{part_name}"


def notes_file(fingerprint: str) -> str:
    return f"{META}/notes/{fingerprint}.jsonl"


@dataclass(frozen=True)
class Counts:
    """Counts what became of the inputs. `repaired` ones are among the written."""

    written: int = 0
    rejected: int = 0
    skipped: int = 0
    ignored: int = 0
    repaired: int = 0

    @property
    def listed(self) -> int:
        return self.written + self.rejected + self.skipped + self.ignored

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{name: value + getattr(other, name) for name, value in vars(self).items()})


@dataclass(frozen=True)
class Shard:
    name: str  # relative to the dataset
    records: int
    bytes: int
    digest: str  # of the file, by `shard_hasher`
    worker: int | None = None
    info: dict[str, Any] | None = None  # the job's own

    @property
    def files(self) -> tuple[str, str, str]:
        return self.name, index_file(self.name), sources_file(self.name)


@dataclass(frozen=True)
class Task:
    """Describes a finished unit of work, usually one shard. A rerun keeps it while its fingerprint and code match.

    Format version 1 has none of the fields after `tallies`.
    """

    fingerprint: str
    counts: Counts
    shards: tuple[Shard, ...] = ()
    tallies: dict[str, int] = field(default_factory=dict)
    code: str = ""  # a digest of the code that encoded it
    side_digests: tuple[str, ...] = ()  # of each shard's index and sources
    notes_digest: str = ""
    fields: dict[str, Field] = field(default_factory=dict)  # that its records have beyond their encoder's schema
    payload_bytes: int = 0  # of all its records; kept only for other formats than TFRecord
    ctimes: str = ""  # a digest of those of its samples' files, if they have any

    @property
    def has_notes(self) -> bool:
        noted = self.counts.rejected or self.counts.repaired or self.tallies.keys() & CHANGE_TALLIES.values()
        return bool(self.notes_digest or noted)

    @property
    def digests(self) -> dict[str, str]:
        """Gives each of its files' names, with the file's digest or "" if none was kept."""
        sides = iter(self.side_digests)
        digests = {
            name: shard.digest if name == shard.name else next(sides, "")
            for shard in self.shards
            for name in shard.files
        }
        return digests | ({notes_file(self.fingerprint): self.notes_digest} if self.has_notes else {})

    @property
    def files(self) -> list[str]:
        return list(self.digests)

    def without_shards(self) -> "Task":
        return dataclasses.replace(self, shards=(), side_digests=())

    def with_notes(self, notes: Sequence[Note]) -> "Task":
        return dataclasses.replace(self, notes_digest=digest_of(json_lines.serialize(notes)) if notes else "")


@dataclass(frozen=True)
class Staged:
    """Holds a task that is finished, and whose files wait for a commit."""

    prefix: str  # relative to the dataset
    task: Task

    @property
    def places(self) -> dict[str, str]:
        """Says where each of the task's files is, by its final name."""
        places = {
            name: f"{self.prefix}.{number}.{suffix}"
            for number, shard in enumerate(self.task.shards)
            for name, suffix in zip(shard.files, STAGED_SUFFIXES, strict=True)
        }
        if self.task.has_notes:
            places[notes_file(self.task.fingerprint)] = f"{self.prefix}.notes"
        return places


@dataclass(frozen=True)
class Part:
    name: str
    job: str
    split: str
    input: str
    settings: dict[str, Any]
    schema: Schema
    classes: dict[str, int]  # each class's id, in order of id
    tasks: tuple[Task, ...]  # in reading order
    info: dict[str, Any] = field(default_factory=dict)  # the job's own
    patterns: tuple[str, ...] = ()  # the globs by which a trainer finds its shards
    shard_format: str = containers.DEFAULT

    @property
    def shards(self) -> list[Shard]:
        return [shard for task in self.tasks for shard in task.shards]

    @property
    def records(self) -> int:
        return sum(shard.records for shard in self.shards)

    @property
    def record_bytes(self) -> int:
        """Gives a record's mean size as TFRecord stores it, so that readers shuffle alike in every format."""
        if self.shard_format == containers.DEFAULT:
            return sum(shard.bytes for shard in self.shards) // max(1, self.records)
        return sum(task.payload_bytes for task in self.tasks) // max(1, self.records) + FRAME_BYTES

    @property
    def counts(self) -> Counts:
        return sum((task.counts for task in self.tasks), Counts())

    @property
    def tallies(self) -> dict[str, int]:
        names = sorted({name for task in self.tasks for name in task.tallies})
        return {name: sum(task.tallies.get(name, 0) for task in self.tasks) for name in names}

    @functools.cached_property
    def shard_tasks(self) -> list[Task]:
        return [task for task in self.tasks if task.shards]

    @property
    def batches(self) -> list[dict[str, Any]]:
        return self.info.get(BATCHES) or [{"input": self.input, "shards": len(self.shards)}]

    @property
    def is_in_time_order(self) -> bool:
        """Says whether its records are the frames of recordings, one after another."""
        return "class_map" in self.info

    @property
    def format(self) -> Format:
        return containers.format_named(self.shard_format, self.compression)

    @property
    def compression(self) -> str:
        return self.settings["compression"]


@dataclass(frozen=True)
class Manifest:
    parts: dict[str, Part] = field(default_factory=dict)
    side_files: tuple[str, ...] = ()  # ours too, but of no one task
    side_digests: dict[str, str] = field(default_factory=dict)  # by name

    @property
    def files(self) -> set[str]:
        """Gives everything that we may replace or delete."""
        of_tasks = {name for part in self.parts.values() for task in part.tasks for name in task.files}
        return of_tasks | set(self.side_files)

    def part(self, name: str) -> Part:
        """Gives the part of that name, or the only part of that split, in any spelling."""
        if name in self.parts:
            return self.parts[name]
        matches = [part for part in self.parts.values() if part.split == SPLIT_ALIASES.get(name.lower(), name)]
        matches = matches or [part for part in self.parts.values() if same_split(part.split, name)]
        if len(matches) != 1:
            problem = f"has several parts of split {name!r}" if matches else f"has no split {name!r}"
            raise UsageError(f"The dataset {problem}. Choose one of: {', '.join(self.parts)}.")
        return matches[0]


def _counts_json(counts: Counts) -> dict[str, int]:
    return {"listed": counts.listed, **vars(counts)}


def _part_json(part: Part) -> dict[str, Any]:
    """Gives a part's JSON. Shards stand in one plain list for other programs, and each task has a count of its own."""
    return {
        "job": part.job,
        "split": part.split,
        "input": part.input,
        **({} if part.shard_format == containers.DEFAULT else {"shard_format": part.shard_format}),
        "settings": part.settings,
        "schema": dataclasses.asdict(part.schema),
        "classes": part.classes,
        "info": part.info,
        "patterns": part.patterns,
        "records": part.records,
        "counts": _counts_json(part.counts),
        "tallies": part.tallies,
        "shards": [vars(shard) for shard in part.shards],
        "tasks": [_task_json(task) for task in part.tasks],
    }


def _task_json(task: Task) -> dict[str, Any]:
    fields = {name: vars(field) for name, field in task.fields.items()}
    values = vars(task) | {"counts": vars(task.counts), "shards": len(task.shards), "fields": fields}
    return {name: value for name, value in values.items() if value or name in ("shards", "tallies")}


def _part_from_json(name: str, data: Mapping[str, Any]) -> Part:
    tasks, start = [], 0
    for task in data["tasks"]:
        tasks.append(task | {"shards": data["shards"][start : start + task["shards"]]})
        start += task["shards"]
    if start != len(data["shards"]):
        raise ValueError(f"part {name} lists {len(data['shards'])} shards, but its tasks wrote {start}")
    part = msgspec.convert({**data, "name": name, "tasks": tasks}, Part)
    if part.shard_format not in containers.NAMES:
        raise ValueError(f"part {name} has the shard format {part.shard_format!r}")
    if part.compression not in COMPRESSIONS:
        raise ValueError(f"part {name} has the compression {part.compression!r}")
    return part


def serialize(manifest: Manifest) -> bytes:
    is_all_tfrecord = all(part.shard_format == containers.DEFAULT for part in manifest.parts.values())
    document = {
        "format_version": 1 if is_all_tfrecord else 2,
        "counts": _counts_json(sum((part.counts for part in manifest.parts.values()), Counts())),
        "parts": {name: _part_json(part) for name, part in sorted(manifest.parts.items())},
        "side_files": sorted(manifest.side_files),
        "side_digests": dict(sorted(manifest.side_digests.items())),
    }
    return json.dumps(document, indent=1).encode() + b"\n"


def check_names(names: Iterable[str]) -> None:
    """Raises ValueError for a name that leads out of the dataset, since we move and delete by these names."""
    for name in names:
        if {"", ".", ".."} & set(name.split("/")) or "\0" in name:
            raise ValueError(f"{name!r} is not inside the dataset")


def parse(data: bytes, path: str) -> Manifest:
    try:
        document = json.loads(data)
        if document["format_version"] > FORMAT_VERSION:
            raise ShardsmithError(
                f"{path} has format version {document['format_version']}, and this Shardsmith reads up to "
                f"version {FORMAT_VERSION}. Upgrade Shardsmith."
            )
        parts = {name: _part_from_json(name, part) for name, part in document["parts"].items()}
        manifest = msgspec.convert({**document, "parts": parts}, Manifest)
        check_names(manifest.files)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise ShardsmithError(
            f"{path} is damaged or is not Shardsmith's ({type(error).__name__}: {error}). "
            "Restore it, or convert into an empty folder."
        ) from None
    return manifest


def read_stored(dataset: str) -> bytes | None:
    try:
        return storage.read_bytes(storage.join(dataset, MANIFEST))
    except NotFoundError:
        return None


def read_current(dataset: str) -> Manifest:
    """Gives what a run finds in its output, which is an empty manifest at first."""
    stored = read_stored(dataset) if dataset else None
    return Manifest() if stored is None else parse(stored, storage.join(dataset, MANIFEST))


def growing_parts(dataset: str, job: str, appends: bool) -> dict[str, Part]:
    """Gives, by split, the parts of a job whose samples stay in the shards that they are in."""
    parts = read_current(dataset).parts.values()
    return {part.split: part for part in parts if part.job == job and (appends or BATCHES in part.info)}


@dataclass(frozen=True)
class Draft:
    output: str
    manifest: Manifest = field(default_factory=Manifest)
    places: Mapping[str, str] = field(default_factory=dict)  # of the files that are not under their own names

    def locate(self, name: str) -> str:
        """Gives the path at which the file that will be called `name` can be read now."""
        return storage.join(self.output, self.places.get(name, name))
