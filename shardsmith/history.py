"""Which samples a dataset holds already, and in which shards, read back from the files beside them."""

import hashlib
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from shardsmith import manifest, storage
from shardsmith.errors import NotFoundError
from shardsmith.job import Job
from shardsmith.manifest import Part, Task
from shardsmith.samples import Sample
from shardsmith.threads import IO_THREADS, ordered_map

BATCHES = "batches"
"""In a part's info once `--append` has added to it: the input and the number of shards of each addition."""

Place = tuple[str, int]  # a split, and a shard's index


class Member(NamedTuple):
    """A sample that a shard accounts for."""

    key: str
    path: str
    stamp: str
    written: bool  # or else rejected


def stamp(sample: Sample) -> str:
    """Differs when the sample's files or annotations do, but not when its folder is moved."""
    state = ([file[1:3] for file in sample.files], sample.classes, sample.extra)
    return hashlib.blake2b(ascii(state).encode(), digest_size=6).hexdigest()


def shard_tasks(part: Part) -> list[Task]:
    """One for each shard, in order of index."""
    return [task for task in part.tasks if task.shards]


def read_notes(dataset: str, task: Task) -> list[dict[str, str]]:
    path = storage.join(dataset, manifest.notes_file(task.fingerprint))
    return list(manifest.read_json_lines(path)) if task.has_notes else []


def read_members(dataset: str, task: Task) -> list[Member]:
    """Without those whose files are lost: the catalog sees that the task is not whole."""
    members = []
    with suppress(NotFoundError):
        lines = manifest.read_json_lines(storage.join(dataset, manifest.sources_file(task.shards[0].name)))
        members += [Member(line["key"], line["path"], line.get("stamp", ""), True) for line in lines]
        notes = read_notes(dataset, task)
        members += [Member(note["key"], note["path"], note["stamp"], False) for note in notes if "key" in note]
    return members


def _token(scope: str, key: str) -> int:
    return int.from_bytes(hashlib.blake2b(f"{scope}\0{key}".encode("utf-8", "surrogatepass"), digest_size=8).digest())


@dataclass(frozen=True)
class History:
    """Every worker that lists is sent one, so a sample takes 24 bytes here: hashes, not names."""

    parts: dict[str, Part] = field(default_factory=dict)  # by split
    places: tuple[Place, ...] = ()
    tokens: "array[int]" = field(default_factory=lambda: array("Q"))  # sorted
    owners: "array[int]" = field(default_factory=lambda: array("I"))  # for each token, an index into `places`
    retry_unless: dict[tuple[str, str], str] = field(default_factory=dict)  # rejected stamps, by split and key

    def place_of(self, sample: Sample) -> Place | None:
        """The shard that accounts for the sample. In another split, it must be the very same file."""
        return self._find(_token(sample.split, sample.key)) or self._find(_token(sample.location, sample.key))

    def is_mended(self, sample: Sample) -> bool:
        """Whether it was rejected and has changed since, so that an append should try it again."""
        rejected = self.retry_unless.get((sample.split, sample.key))
        return rejected is not None and rejected != stamp(sample)

    def _find(self, token: int) -> Place | None:
        at = bisect_left(self.tokens, token)
        return self.places[self.owners[at]] if at < len(self.tokens) and self.tokens[at] == token else None


def parts_to_extend(job: Job) -> dict[str, Part]:
    """By split: the parts whose samples must stay in the shards that they are in."""
    if not job.output or not job.writes or job.overwrite or job.why_no_append():
        return {}
    stored = manifest.read_stored(job.output)
    if stored is None:
        return {}
    return {
        part.split: part
        for part in manifest.parse(stored, storage.join(job.output, manifest.MANIFEST)).parts.values()
        if (part.job, part.name) == (job.name, job.part_name(part.split)) and (job.append or BATCHES in part.info)
    }


def read_history(job: Job) -> History:
    parts = parts_to_extend(job)
    tasks = {(split, index): task for split, part in parts.items() for index, task in enumerate(shard_tasks(part))}
    threads = IO_THREADS if storage.is_remote(job.output) else 1
    shards = ordered_map(lambda task: read_members(job.output, task), tasks.values(), threads)
    retry_unless = {}

    def entries() -> Iterator[int]:
        for owner, ((split, _), members) in enumerate(zip(tasks, shards, strict=True)):
            for key, path, last_stamp, written in members:
                yield _token(split, key) << 32 | owner
                if job.append and written:  # a sample that was given another split must not be in both
                    yield _token(path, key) << 32 | owner
                elif job.append:
                    retry_unless[split, key] = last_stamp

    ordered = sorted(entries())
    tokens, owners = array("Q", (item >> 32 for item in ordered)), array("I", (item & 0xFFFFFFFF for item in ordered))
    return History(parts, tuple(tasks), tokens, owners, retry_unless)
