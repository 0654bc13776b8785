"""Checking a dataset against its manifest."""

import io
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

from shardsmith import storage
from shardsmith.common.threads import ordered_map, usable_cores
from shardsmith.dataset import integrity, logs, manifest, strays
from shardsmith.dataset.manifest import Manifest, Part, Shard, Task
from shardsmith.errors import NotFoundError, ShardsmithError
from shardsmith.formats import tfrecord

_Decoder = Callable[[bytes], str | None]

_STRAY = "a trainer would take it for a shard, but it is not in the manifest. Move it away"


@dataclass(frozen=True)
class Problem:
    file: str  # relative to the dataset
    message: str
    record: int | None = None  # counted from 0
    source: str | None = None  # the file that the record was made from

    def __str__(self) -> str:
        record = "" if self.record is None else f", record {self.record}"
        source = f" (from {self.source})" if self.source else ""
        return f"{self.file}{record}{source}: {self.message}"


@dataclass(frozen=True)
class Verification:
    shards: int
    records: int
    problems: tuple[Problem, ...]

    @property
    def ok(self) -> bool:
        return not self.problems


def verify(dataset: str | os.PathLike[str], *, decode: bool = False) -> Verification:
    """Checks every shard's checksums, count and digest, the files beside it, and that no stray file passes for one.

    With `decode`, TensorFlow also parses every record and decodes every image. Damage is returned; a
    folder that holds no finished dataset raises ShardsmithError.
    """
    folder = storage.normalize(dataset)
    found = manifest.read_manifest(folder)
    parts = found.parts.values()
    decoders = {part.name: _tensorflow_decoder(part) for part in parts} if decode else {}
    shards = [(part, shard) for part in parts for shard in part.shards]

    def check(item: tuple[Part, Shard]) -> list[Problem]:
        part, shard = item
        return _with_sources(folder, shard, list(_check_shard(folder, part, shard, decoders.get(part.name))))

    threads = max(usable_cores(), storage.threads_for(folder, 8))
    problems = list(itertools.chain.from_iterable(ordered_map(check, shards, threads)))
    tasks = [task for part in parts for task in part.tasks]
    problems += itertools.chain.from_iterable(ordered_map(lambda task: _check_lines(folder, task), tasks, threads))
    problems += _check_side_files(folder, found)
    problems += [Problem(name, _STRAY) for name in strays.find_strays(folder, found)]
    return Verification(len(shards), sum(part.records for part in parts), tuple(problems))


def _check_lines(folder: str, task: Task) -> list[Problem]:
    """Checks the sources and the notes, by which a later run knows what the dataset holds."""
    names = [manifest.sources_file(shard.name) for shard in task.shards]
    names += [manifest.notes_file(task.fingerprint)] * task.has_notes
    return [_fault(folder, name) for name in names if integrity.read_lines(folder, task, name) is None]


def _check_side_files(folder: str, found: Manifest) -> Iterator[Problem]:
    for name in found.side_files:
        path = storage.join(folder, name)
        # `shardsmith report` may have made these lists again. A run trusts them only if their digests hold.
        digest = None if name in (manifest.DUPLICATES, logs.FLAGGED) else found.side_digests.get(name)
        if not (integrity.has_digest(path, digest) if digest else storage.stat(path)):
            yield _fault(folder, name)


def _fault(folder: str, name: str) -> Problem:
    is_there = storage.stat(storage.join(folder, name))
    return Problem(name, "the file is not as it was written" if is_there else "the file is missing")


class _Hashing(io.RawIOBase):
    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.hasher = manifest.shard_hasher()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._stream.readinto(buffer)  # type: ignore[attr-defined]
        self.hasher.update(buffer[:size])
        return size


def _check_shard(folder: str, part: Part, shard: Shard, decoder: _Decoder | None) -> Iterator[Problem]:
    index, offset = [], 0
    try:
        with storage.open_read(storage.join(folder, shard.name)) as stream:
            hashing = _Hashing(stream)
            for number, payload in enumerate(part.format.read(io.BufferedReader(hashing))):
                index.append(b"%d %d" % (offset, len(payload) + tfrecord.FRAME_BYTES))
                offset += len(payload) + tfrecord.FRAME_BYTES
                if decoder and (complaint := decoder(payload)):
                    yield Problem(shard.name, f"TensorFlow cannot decode it: {complaint}", number)
    except NotFoundError:
        yield Problem(shard.name, "the shard is missing")
    except tfrecord.DamagedRecord as damage:
        yield Problem(shard.name, str(damage), damage.index)
    else:
        if len(index) != shard.records:
            message = f"it has {len(index):,} records, and the manifest says {shard.records:,}"
            yield Problem(shard.name, message, len(index) if len(index) < shard.records else None)
        elif hashing.hasher.hexdigest() != shard.digest:
            yield Problem(shard.name, "its digest is not the one in the manifest")
        elif not (file := storage.stat(storage.join(folder, manifest.index_file(shard.name)))):
            yield _fault(folder, manifest.index_file(shard.name))
        elif storage.read(file).splitlines() != index:
            yield Problem(manifest.index_file(shard.name), "the offsets are not those of the shard")


def _with_sources(folder: str, shard: Shard, problems: list[Problem]) -> list[Problem]:
    if all(problem.record is None for problem in problems):
        return problems
    try:
        lines = manifest.read_json_lines(storage.join(folder, manifest.sources_file(shard.name)))
        paths: dict[int | None, str] = {number: line["path"] for number, line in enumerate(lines)}
    except (ShardsmithError, KeyError, TypeError):
        return problems
    return [Problem(item.file, item.message, item.record, paths.get(item.record)) for item in problems]


def _tensorflow_decoder(part: Part) -> _Decoder:
    import tensorflow as tf

    from shardsmith.readers import tf_records

    signature = [tf.TensorSpec((), tf.string)]
    parse = tf.function(lambda payload: tf_records.parse(payload, part.schema), signature, autograph=False)
    concrete = parse.get_concrete_function()

    def complaint(payload: bytes) -> str | None:
        try:
            concrete(tf.constant(payload))
        except tf.errors.OpError as error:
            lines = [line.strip() for line in error.message.splitlines() if line.strip()]
            return next((line for line in reversed(lines) if not line.startswith("[[")), "")
        return None

    return complaint
