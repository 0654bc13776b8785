"""Writes one shard again, without its removed records and with its new labels."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from shardsmith import wire
from shardsmith.common.hashing import digest
from shardsmith.core.parts import Description
from shardsmith.dataset import sample_table
from shardsmith.dataset.manifest import Counts, Part, Staged
from shardsmith.editing.planning import Rewrite, image_of, label_fields, notes_of, task_identity
from shardsmith.engine import appending
from shardsmith.engine.staging import Destination, TaskWriter
from shardsmith.errors import ShardsmithError
from shardsmith.readers.payloads import Payloads
from shardsmith.samples import NewShard

STAGING = "_edit"  # no part's name starts so


class Rewritten(NamedTuple):
    old: tuple[str, ...]  # the identity of the task that it replaces
    staged: Staged
    is_current: bool
    removed: int  # records
    relabelled: int


def rewrite(job: Rewrite, advance: Callable[[int], None] = lambda _: None) -> Rewritten:
    dataset, part, task = job.files.output, job.part, job.task
    (shard,) = task.shards
    table = sample_table.read_file(job.files, task, shard)
    members = None if table is None else sample_table.read_samples(job.files, task, shard, table)
    if table is None or members is None:
        raise appending.overtaken(dataset)
    records = zip(Payloads(dataset, part).read_run(0, shard.records), table.splitlines(True), strict=True)
    fingerprint = digest("edited", task_identity(task), sorted(job.labels.items()))
    destination = Destination(dataset, part.format, task.code)
    gone, relabelled = [], 0
    with TaskWriter(destination, STAGING, fingerprint, describe=lambda: Description(part.schema)) as writer:
        writer.start_shard(NewShard(shard.name, shard.worker, shard.info))
        for member in members:
            own = list(itertools.islice(records, member.records))
            labels = job.labels.get(image_of(member.rows[0]).identity, ())
            if labels is None:
                gone.append(member)
                continue
            for payload, line in own:
                new = _with_labels(payload, line, part, labels) if labels else (payload, line)
                relabelled += new[1] != line
                writer.append(*new, task.fields)
        advance(shard.records)

        paths = {member.row.path for member in gone}
        notes = [line for line in notes_of(job.files, task) if "key" in line or line["path"] not in paths]
        tallies = Counter(task.tallies)
        for row in (row for member in gone for row in member.rows):
            tallies.subtract(row.tallies)
        # Of a file that was joined from pieces, those count the samples, and this task counts below zero.
        repaired = sum(line["kind"] == "repaired" for line in notes)
        counts = replace(task.counts + Counts(written=-len(gone)), repaired=repaired)
        writer.take_over(counts, +tallies, notes, task.fields)
        staged = writer.finish()
    return Rewritten(task_identity(task), staged, job.is_current, sum(each.records for each in gone), relabelled)


def _with_labels(payload: bytes, line: bytes, part: Part, labels: Sequence[str]) -> tuple[bytes, bytes]:
    """Gives a record and its row with other classes."""
    id_field, name_field = (part.schema.fields[name] for name in label_fields(part) or ())
    row, ids = json.loads(line), [part.classes[name] for name in labels]
    if len(labels) > 1 and not id_field.shape:
        raise ShardsmithError(f"{row['path']} gets several labels, and {part.name} has one for each image. Keep one.")
    if row.get("labels") == ids:
        return payload, line
    features = {id_field.key: wire.int64_list(ids), name_field.key: wire.bytes_list(labels)}
    return wire.with_features(payload, features), sample_table.serialize([row | {"labels": ids}])
