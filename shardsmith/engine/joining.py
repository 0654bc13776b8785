"""Assembles files whose limits depend on their records' sizes, or that are too large to encode on one core.

The samples are encoded in parallel into uncompressed pieces. The Sharding then cuts the sequence of records
into files, and each file is assembled from ranges of pieces.
"""

import itertools
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.hashing import digest
from shardsmith.common.threads import ordered_map
from shardsmith.core.recipe import Recipe
from shardsmith.core.run_plan import RunPlan
from shardsmith.engine.planning import join_fingerprint
from shardsmith.engine.staging import PIECE_FORMAT, Destination, TaskWriter
from shardsmith.engine.tasks import TaskContext, TaskResult, earlier_work, is_committed_already
from shardsmith.errors import ShardsmithError
from shardsmith.formats.tfrecord import FRAME_BYTES, DamagedRecord
from shardsmith.samples import NewShard

_BATCH_BYTES = 4 << 20

_Batch = list[tuple[bytes, bytes]]


class PieceRange(NamedTuple):
    data: str
    sources: str
    first: int
    offset: int
    records: int


class JoinPlan(NamedTuple):
    split: str
    number: int
    fingerprint: str
    name: str = ""
    ranges: tuple[PieceRange, ...] = ()
    ctimes: str = ""


def plan_joins(recipe: Recipe, split: str, results: Iterable[TaskResult], run_plan: RunPlan) -> Iterator[JoinPlan]:
    cut = recipe.sharding.cut
    assert cut
    by_position = {result.position: result for result in results}
    pieces = [by_position[position] for position in sorted(by_position)]
    piece_keys = [piece.task.fingerprint for piece in pieces]
    keys = (join_fingerprint(piece_keys, number) for number in itertools.count())
    if not any(piece.staged for piece in pieces):
        kept = itertools.takewhile(run_plan.splits[split].committed.__contains__, keys)
        yield from (JoinPlan(split, number, key) for number, key in enumerate(kept))
        return

    def read_index(piece: TaskResult) -> list[tuple[PieceRange, int]]:
        assert piece.staged
        places = piece.staged.places
        data, index, sources = (storage.join(recipe.output, places[name]) for name in piece.task.shards[0].files)
        frames = (map(int, line.split()) for line in storage.read_bytes(index).splitlines())
        return [(PieceRange(data, sources, row, offset, 1), size) for row, (offset, size) in enumerate(frames)]

    records = list(itertools.chain.from_iterable(ordered_map(read_index, pieces)))
    files = list(cut(split, [size - FRAME_BYTES for _, size in records]))
    if sum(count for _, count in files) != len(records):
        raise RuntimeError(f"{recipe.job} did not cut all {len(records)} records of {split} into files")
    ctimes = digest([piece.task.ctimes for piece in pieces]) if pieces[0].task.ctimes else ""
    remaining = (record for record, _ in records)
    for number, ((name, count), key) in enumerate(zip(files, keys, strict=False)):
        runs = (list(run) for _, run in itertools.groupby(itertools.islice(remaining, count), lambda row: row.data))
        yield JoinPlan(split, number, key, name, tuple(run[0]._replace(records=len(run)) for run in runs), ctimes)


def run_join(recipe: Recipe, plan: JoinPlan, context: TaskContext, run_plan: RunPlan) -> TaskResult:
    entry = run_plan.splits[plan.split]
    position = ("joined", plan.number)
    if not plan.name:  # the planning has found the whole part intact
        return TaskResult(plan.split, position, entry.committed[plan.fingerprint], None, reused=True)
    if earlier := earlier_work(recipe, entry, plan.fingerprint, lambda _, task: task.ctimes == plan.ctimes):
        return TaskResult(plan.split, position, *earlier, reused=True)
    with TaskWriter(Destination.of(recipe), entry.part, plan.fingerprint, ctimes=plan.ctimes) as writer:
        writer.start_shard(NewShard(plan.name))
        batches = _read_batches(plan.ranges)
        for batch in _one_ahead(batches) if context.threads > 1 else batches:
            for payload, line in batch:
                writer.append(payload, line)
            context.advance(0)
        staged = writer.finish()
    same = is_committed_already(recipe, entry, staged.task)
    return TaskResult(plan.split, position, staged.task, staged, reused=same, keeps_shards=same)


def _read_batches(ranges: Iterable[PieceRange]) -> Iterator[_Batch]:
    """Yields each record with its line of the sources file."""
    batch: _Batch = []
    size = 0
    for piece in ranges:
        lines = storage.read_bytes(piece.sources).splitlines(keepends=True)[piece.first :][: piece.records]
        copied = 0
        with storage.open_read(piece.data) as stream, suppress(DamagedRecord):
            stream.seek(piece.offset)
            for line, payload in zip(lines, PIECE_FORMAT.read(stream), strict=False):
                batch.append((payload, line))
                copied, size = copied + 1, size + len(payload)
                if size >= _BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
        if copied != piece.records:
            storage.delete(piece.data)  # or every later run would take it for finished work
            raise ShardsmithError(f"The staged file {piece.data} was damaged, and has been dropped. Run again.")
    yield batch


def _one_ahead(batches: Iterator[_Batch]) -> Iterator[_Batch]:
    """Yields the batches, reading the next on a second core while the first hashes and compresses."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = pool.submit(next, batches, None)
            yield batch
