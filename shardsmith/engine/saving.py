"""Committing records that the caller's own process makes. Only the Beam pipeline is left out of the engine."""

import itertools
import logging
import struct
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from shardsmith import storage
from shardsmith.common.threads import run_all
from shardsmith.core.samples import Listed, NewShard, Record, Sample
from shardsmith.dataset import manifest
from shardsmith.dataset.schema import Schema
from shardsmith.engine.cataloguing import Catalog, digest, make_catalog
from shardsmith.engine.commit import commit
from shardsmith.engine.listing import Census
from shardsmith.engine.staging import Staged, TaskWriter, staging_folder
from shardsmith.engine.summary import Summary
from shardsmith.engine.tasks import TaskResult
from shardsmith.errors import ShardsmithError, StorageError
from shardsmith.flags import SPLIT_ALIASES
from shardsmith.formats.tfrecord import masked_crc
from shardsmith.jobs.job import Job

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Saved(Job):
    """Describes one part to the engine. Its records are handed to `save`, so it lists and encodes nothing."""

    name = "saved"

    part: str
    patterns: Sequence[str]
    describe: Callable[[], Schema]  # called once all the records have been seen

    @property
    def split(self) -> str:
        return SPLIT_ALIASES.get(self.part.partition(".")[0].lower(), self.part)

    def find_sources(self) -> Iterable[Any]:
        raise NotImplementedError

    def list_source(self, source: Any) -> Iterable[Listed]:
        raise NotImplementedError

    def encode(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        raise NotImplementedError

    def why_no_append(self) -> str | None:
        return "its records come from the caller"

    def part_name(self, split: str) -> str:
        return self.part

    def shard_patterns(self, split: str) -> Sequence[str]:
        return self.patterns

    def schema(self, split: str, catalog: Catalog) -> Schema:
        return self.describe()


def _write_record(file: storage.Writer, payload: bytes) -> None:
    """Beam's sink does this for the jobs. Training code that saves a dataset should not need to import Beam."""
    length = struct.pack("<Q", len(payload))
    file.write(b"".join((length, masked_crc(length), payload, masked_crc(payload))))


def save(job: Saved, records: Iterable[tuple[str, Record]], keep_other_files: bool = False) -> Summary:
    """Streams each record into the file named beside it, then commits. A failure leaves the dataset as it was."""
    census = Census(buckets=Counter({(job.split, ""): 1}))  # how many there are is known only at the end
    catalog = make_catalog(job, census)  # now, so that a foreign file stops us before the work
    attempt = uuid.uuid4().hex
    try:
        results = list(_stage(job, records, attempt))
        if not results:
            raise ShardsmithError(f"There are no records to save as {job.part} in {job.output}. Nothing was changed.")
    except BaseException:
        _discard(job, attempt)
        raise
    if keep_other_files:
        results += _other_files(job, results)
    summary = commit(job, catalog, results, [])
    for line in summary.lines():
        logger.info("%s", line)
    return summary


def _stage(job: Saved, records: Iterable[tuple[str, Record]], attempt: str) -> Iterator[TaskResult]:
    for name, members in itertools.groupby(records, lambda item: item[0]):
        with TaskWriter(job.output, job.part, attempt, job.compression, _write_record) as writer:
            writer.start_shard(NewShard(name))
            for _, record in members:
                writer.add(record)
            staged = writer.finish()
        # Nothing but the result says what the input was.
        task = replace(staged.task, fingerprint=digest(job.part, name, staged.task.shards[0].digest))
        yield TaskResult(job.split, (name, 0), task, Staged(staged.prefix, task), reused=False)


def _other_files(job: Saved, results: Sequence[TaskResult]) -> list[TaskResult]:
    stored = manifest.read_stored(job.output)
    parts = manifest.parse(stored, storage.join(job.output, manifest.MANIFEST)).parts if stored else {}
    written = {result.task.shards[0].name for result in results}
    return [
        TaskResult(job.split, (task.shards[0].name, 0), task, None, reused=True)
        for task in (parts[job.part].tasks if job.part in parts else ())
        if task.shards and task.shards[0].name not in written and storage.stat(storage.join(job.output, task.files[0]))
    ]


def _discard(job: Saved, attempt: str) -> None:
    """No later run could resume from these files."""
    folder = storage.join(job.output, staging_folder(job.part))
    with suppress(StorageError):
        run_all(storage.delete, [file.path for file in storage.list_folder(folder)[0] if file.name.startswith(attempt)])
        for name in (staging_folder(job.part), manifest.STAGING, manifest.META):
            storage.remove_empty_folder(storage.join(job.output, name))
