"""Writing one task's shards and side files under names that are unique to the attempt.

The receipt is written last. Files without one are debris, which the part's next commit removes.
"""

import dataclasses
import hashlib
import json
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from shardsmith import manifest, storage
from shardsmith.manifest import Counts, Shard, Task
from shardsmith.records import FRAME_BYTES, Compressor
from shardsmith.samples import NewShard, Outcome, Record, Rejection

RECEIPT_SUFFIX = ".done"
_SHARD_SUFFIXES = ("data", "offsets", "sources")  # in the order of `Shard.files`

WriteRecord = Callable[[storage.Writer, bytes], object]
"""Frames and checksums one payload onto a file handle."""


def staging_folder(part_name: str) -> str:
    return f"{manifest.STAGING}/{part_name}"


@dataclass(frozen=True)
class Staged:
    prefix: str  # relative to the dataset
    task: Task

    @property
    def places(self) -> dict[str, str]:
        """Where each of the task's files is, by its final name."""
        places = {
            name: f"{self.prefix}.{number}.{suffix}"
            for number, shard in enumerate(self.task.shards)
            for name, suffix in zip(shard.files, _SHARD_SUFFIXES, strict=True)
        }
        if self.task.has_notes:
            places[manifest.notes_file(self.task.fingerprint)] = f"{self.prefix}.notes"
        return places


class _ShardFile:
    """The handle that records are framed onto. It compresses, and measures what reaches storage."""

    def __init__(self, target: storage.Writer | None, compression: str) -> None:
        self._target = target
        self._compressor = None if compression == "none" else Compressor(compression)
        self.hasher = hashlib.sha256()
        self.size = 0
        if self._compressor:
            self._store(self._compressor.header)

    def write(self, data: bytes) -> None:
        self._store(self._compressor.compress(data) if self._compressor else data)

    def finish(self) -> None:
        if self._compressor:
            self._store(self._compressor.finish())

    def _store(self, data: bytes) -> None:
        self.hasher.update(data)
        self.size += len(data)
        if self._target:
            self._target.write(data)


class TaskWriter(ExitStack):
    """Takes a task's outcomes in order. With no `output`, it counts them and stores nothing."""

    def __init__(
        self, output: str | None, part_name: str, fingerprint: str, compression: str, write_record: WriteRecord
    ) -> None:
        super().__init__()
        self._output = output
        self._prefix = f"{staging_folder(part_name)}/{fingerprint}-{uuid.uuid4().hex[:12]}"
        self._fingerprint = fingerprint
        self._compression = compression
        self._write_record = write_record
        self._shards: list[Shard] = []
        self._counts: Counter[str] = Counter()
        self._tallies: Counter[str] = Counter()
        self.notes: list[dict[str, str]] = []

    def start_shard(self, shard: NewShard) -> None:
        manifest.check_names([shard.name])
        self.close()
        self._append = self.enter_context(self._writing(shard))

    def append(self, payload: bytes, source_line: str) -> None:
        """Adds a record that another task has accounted for already."""
        self._append(payload, source_line)

    def add(self, outcome: Outcome) -> None:
        if isinstance(outcome, Record):
            self._append(outcome.payload, _source_line(outcome))
            self._counts["written"] += 1
            if outcome.repairs:
                self._counts["repaired"] += 1
                reasons, details = zip(*outcome.repairs, strict=True)
                reason = "+".join(dict.fromkeys(reasons))
                self.notes.append(note("repaired", outcome.sample.location, reason, "; ".join(details)))
            if outcome.tallies:
                self._tallies.update(outcome.tallies)
        elif isinstance(outcome, Rejection):
            self._counts["rejected"] += 1
            self.notes.append(note("rejected", outcome.path, outcome.reason, outcome.detail))
        else:
            self._counts["skipped"] += outcome.inputs

    def finish(self) -> Staged:
        self.close()
        tallies = dict(sorted(self._tallies.items()))
        task = Task(self._fingerprint, Counts(**self._counts), tuple(self._shards), tallies)
        if self.notes:
            self._store(".notes", manifest.json_lines(self.notes))
        self._store(RECEIPT_SUFFIX, json.dumps(dataclasses.asdict(task)).encode())
        return Staged(self._prefix, task)

    @contextmanager
    def _writing(self, shard: NewShard) -> Iterator[Callable[[bytes, str], None]]:
        data, offsets, sources = (f".{len(self._shards)}.{suffix}" for suffix in _SHARD_SUFFIXES)
        sizes: list[int] = []
        source_lines: list[str] = []

        def append(payload: bytes, source_line: str) -> None:
            self._write_record(file, payload)
            sizes.append(len(payload) + FRAME_BYTES)
            source_lines.append(source_line)

        with ExitStack() as stack:
            target = stack.enter_context(storage.create(self._path(data))) if self._output else None
            file = _ShardFile(target, self._compression)
            yield append
            file.finish()
        self._store(offsets, "".join(_index_lines(sizes)).encode())
        self._store(sources, "".join(source_lines).encode())
        info = shard.info and json.loads(json.dumps(shard.info))
        self._shards.append(Shard(shard.name, len(sizes), file.size, file.hasher.hexdigest(), shard.worker, info))

    def _path(self, suffix: str) -> str:
        return storage.join(self._output or "", self._prefix + suffix)

    def _store(self, suffix: str, data: bytes) -> None:
        if self._output:
            with storage.create(self._path(suffix)) as file:
                file.write(data)


def note(kind: str, path: str, reason: str, detail: str) -> dict[str, str]:
    return {"kind": kind, "path": path, "reason": reason, "detail": detail}


def _source_line(record: Record) -> str:
    sample = record.sample
    line: dict[str, Any] = {"key": sample.key, "path": sample.location}
    if sample.files:
        line["size"], line["version"] = sample.files[0][1:3]
    if sample.labels:
        line["labels"] = sample.labels
    if record.facts:
        line.update(record.facts)
    return json.dumps(line) + "\n"


def _index_lines(sizes: list[int]) -> Iterator[str]:
    """DALI's format: where each frame starts in the uncompressed stream, and its length."""
    offset = 0
    for size in sizes:
        yield f"{offset} {size}\n"
        offset += size
