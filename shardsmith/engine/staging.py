"""Writes one task's shards and side files under names that are unique to the attempt.

The receipt is written last. Files without one are debris, which the next successful run removes.
"""

import dataclasses
import functools
import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from shardsmith import storage
from shardsmith.common import attempts
from shardsmith.common.text import without_secrets
from shardsmith.core.encoding import without_pixels
from shardsmith.core.parts import Description
from shardsmith.core.recipe import Recipe
from shardsmith.dataset import manifest, sample_table
from shardsmith.dataset.manifest import Counts, Note, Shard, Staged, Task, staging_folder
from shardsmith.errors import ShardsmithError
from shardsmith.formats import json_lines
from shardsmith.formats.framing import Format, Frame
from shardsmith.formats.tfrecord import TFRecord
from shardsmith.samples import NewShard, Outcome, Record, Rejection, Sample
from shardsmith.schema import Field, merge_fields

RECEIPT_SUFFIX = ".done"
PIECE_FORMAT = TFRecord()  # pieces are read again from any record's offset
_BATCH = 128  # records whose side-file lines are made together, while the code for it is in the CPU's caches

_Source = tuple[Sample, Mapping[str, Any], Any]  # with the record's row and its signature
_Further = Mapping[str, Field] | None  # the fields that a record has beyond its encoder's schema


class _Measured:
    """Passes bytes on to a file, and notes their size and their digest. With no target, it stores nothing."""

    def __init__(self, target: storage.Writer | None) -> None:
        self._target = target
        self.hasher = manifest.shard_hasher()
        self.size = 0

    def write(self, data: bytes) -> None:
        self.hasher.update(data)
        self.size += len(data)
        if self._target:
            self._target.write(data)


class _SideFiles:
    """Writes a shard's index and its sources as the records go by."""

    def __init__(self, index: storage.Writer | None, sources: storage.Writer | None) -> None:
        self._index, self._sources = index, sources
        self._pending: list[tuple[Frame, _Source | bytes]] = []
        self.records = 0

    def add(self, frame: Frame, source: _Source | bytes) -> None:
        self._pending.append((frame, source))
        if len(self._pending) == _BATCH:
            self.flush()

    def flush(self) -> None:
        pending, self._pending = self._pending, []
        self.records += len(pending)
        if not (pending and self._index and self._sources):
            return
        self._index.write("".join(frame.line for frame, _ in pending).encode())
        self._sources.write(b"".join(_source_lines(source for _, source in pending)))


class Destination(NamedTuple):
    dataset: str | None  # None if nothing is written
    format: Format
    code: str
    syncs: bool = True

    @classmethod
    def of(cls, recipe: Recipe) -> "Destination":
        return cls(recipe.output if recipe.options.writes else None, recipe.format, recipe.code, recipe.options.syncs)


class TaskWriter(ExitStack):
    """Takes a task's outcomes in order. Without a dataset, it only counts them."""

    def __init__(
        self,
        destination: Destination,
        part_name: str,
        fingerprint: str,
        is_piece: bool = False,
        describe: Callable[[], Description] | None = None,
        ctimes: str = "",
    ) -> None:
        super().__init__()
        self._describe = describe and functools.cache(describe)
        self._output = destination.dataset
        self._will_sync = destination.syncs and not is_piece
        self._format = PIECE_FORMAT if is_piece else destination.format
        self._prefix = f"{staging_folder(part_name)}/{attempts.unique_name(fingerprint)}"
        self._fingerprint, self._code, self._ctimes = fingerprint, destination.code, ctimes
        self._shards: list[Shard] = []
        self._side_digests: list[str] = []
        self._fields: Mapping[str, Field] | None = None
        self._payload_bytes = 0
        self._counts: Counter[str] = Counter()
        self._tallies: Counter[str] = Counter()
        self.notes: list[Note] = []

    def start_shard(self, shard: NewShard) -> None:
        manifest.check_names([shard.name])
        self.close()
        self._append = self.enter_context(self._writing(shard))

    def append(self, payload: bytes, source_line: bytes, further: _Further = None) -> None:
        """Adds a record that another task has accounted for already."""
        self._append(payload, source_line, further)

    def take_over(self, counts: Counts, tallies: Mapping[str, int], notes: Iterable[Note], further: _Further) -> None:
        """Adds the counts, tallies and notes of the old task whose records were appended."""
        self._counts.update(vars(counts))
        self._tallies.update(tallies)
        self.notes += notes
        self._fields = further or None

    def add(self, outcome: Outcome, stamp: str = "") -> None:
        if isinstance(outcome, Record):
            record = without_pixels(outcome)
            row = dict(record.row or ())
            if stamp:
                row["stamp"] = stamp
            if record.tallies:
                row["tallies"] = dict(record.tallies)
            self._append(record.payload, (record.sample, row, record.image), record.fields)
            self._counts["written"] += record.inputs
            if record.fields is not None:
                self._fields = merge_fields(self._fields, record.fields, record.sample.location)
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
        task = Task(
            self._fingerprint,
            Counts(**self._counts),
            tuple(self._shards),
            tallies,
            self._code,
            tuple(self._side_digests),
            fields=dict(sorted((self._fields or {}).items())),
            payload_bytes=0 if isinstance(self._format, TFRecord) else self._payload_bytes,
            ctimes=self._ctimes,
        ).with_notes(self.notes)
        if self.notes:
            self._store(".notes", json_lines.serialize(self.notes))
        self._store(RECEIPT_SUFFIX, json.dumps(dataclasses.asdict(task)).encode())
        return Staged(self._prefix, task)

    @contextmanager
    def _writing(self, shard: NewShard) -> Iterator[Callable[[bytes, _Source | bytes, _Further], None]]:
        def append(payload: bytes, source: _Source | bytes, further: _Further) -> None:
            side_files.add(write(payload, functools.partial(self._fields_of, source, further)), source)
            self._payload_bytes += len(payload)

        with ExitStack() as stack:
            paths = (self._path(f".{len(self._shards)}.{suffix}") for suffix in manifest.STAGED_SUFFIXES)
            file, *others = (
                _Measured(stack.enter_context(storage.create(path, self._will_sync)) if self._output else None)
                for path in paths
            )
            side_files = _SideFiles(*(other if self._output else None for other in others))
            with self._format.writer(file) as write:
                yield append
            side_files.flush()
        info = shard.info and json.loads(json.dumps(shard.info))
        digest = file.hasher.hexdigest()
        self._shards.append(Shard(shard.name, side_files.records, file.size, digest, shard.worker, info))
        self._side_digests += [other.hasher.hexdigest() for other in others]

    def _fields_of(self, source: _Source | bytes, further: _Further, payload: bytes) -> dict[str, Any]:
        """Reads a record back, for a format that shows its fields. Joined and saved records have no such format."""
        from shardsmith.readers import numpy_records

        assert self._describe
        schema = self._describe().schema
        schema = dataclasses.replace(schema, fields={**schema.fields, **(further or {})})
        try:
            return numpy_records.decode(payload, schema, images=False)
        except ValueError as error:
            location = json.loads(source)["path"] if isinstance(source, bytes) else source[0].location
            raise ShardsmithError(
                f"The record of {location} does not fit the job's schema ({error}), so it cannot be "
                f"written with --shard_format {self._format.name}."
            ) from None

    def _path(self, suffix: str) -> str:
        return storage.join(self._output or "", self._prefix + suffix)

    def _store(self, suffix: str, data: bytes) -> None:
        if self._output:
            with storage.create(self._path(suffix)) as file:
                file.write(data)


def receipt_of(place: str) -> str:
    folder, _, name = place.rpartition("/")
    return f"{folder}/{name.partition('.')[0]}{RECEIPT_SUFFIX}"


def note(kind: str, path: str, reason: str, detail: str) -> Note:
    return {"kind": kind, "path": path, "reason": reason, "detail": without_secrets(detail)}


def _source_lines(sources: Iterable[_Source | bytes]) -> Iterator[bytes]:
    """Yields the records' lines of the sources file, in runs. Bytes are a finished line already."""
    for kind, alike in itertools.groupby(sources, type):
        run: list[Any] = list(alike)
        yield b"".join(run) if kind is bytes else _lines_of(*zip(*run, strict=True))


def _lines_of(samples: Sequence[Sample], rows: Sequence[Mapping[str, Any]], signatures: Sequence[Any]) -> bytes:
    hashes = [""] * len(samples)
    if any(signatures):
        from shardsmith.images.likeness import to_text

        hashes = list(map(to_text, signatures))
    columns = zip(samples, rows, hashes, strict=True)
    return sample_table.serialize(
        [sample_table.row_of(each.key, each.files, each.labels, each.group, row, phash) for each, row, phash in columns]
    )
