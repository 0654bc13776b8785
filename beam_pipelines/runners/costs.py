"""Estimates a remote run's requests, bytes and core-hours, for `--plan`. See docs/guide/dataflow.md."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.text import format_bytes
from shardsmith.core.parts import Sight
from shardsmith.engine.summary import Summary
from shardsmith.engine.workload import Workload
from shardsmith.job import Job, recipe_of
from shardsmith.jobs.ssd import Ssd
from shardsmith.sharding.shuffled import DEFAULT_SHARD_SIZE


class Requests(NamedTuple):
    """Counts requests to GCS, by how they are billed. Deletions and the chunks of an upload are free."""

    reads: int  # class B
    writes: int  # class A, which takes in moves and listings


# As the GCS emulator counted them. A test compares the formula with a run.
_FOR_A_RUN = Requests(reads=70, writes=30)  # the reads include the report's pictures
_FOR_A_SHARD = Requests(reads=7, writes=7)
_PICTURED = 50  # records of a split
_FOR_MEANS = 1200  # the report's channel means take further ones, up to about so many
_FILES_IN_A_PAGE = 1000

# Core-seconds for one image, as measured on the machine of docs/performance.md: 2 cores times the seconds,
# over the images.
_PHOTO_BYTES = 110_000
_TINY = 2 * 20.4 / 100_000  # `glow`
_KEPT = 2 * 37.2 / 100_000  # `classification`
_RESIZED = 2 * 25.8 / 20_000  # the same at `--max_side 256`
_AUGMENTED = 2 * 5.4 / (40 * 32)  # `ssd`


class Estimate(NamedTuple):
    requests: Requests
    bytes_read: int
    bytes_written: int
    core_seconds: tuple[float, float]  # if images are stored as they are, and if they are encoded anew


def estimate(job: Job, summary: Summary) -> Estimate:
    """Takes the summary of `--plan`, and assumes that no shard is kept from an earlier run."""
    one_pass = summary.workload or Workload()
    work = _all_passes(job, one_pass)
    shards, size = (_shards(job, summary), sum(part.bytes for part in summary.parts)) if job.writes else (0, 0)
    reads_gcs, writes_gcs = (storage.scheme_of(path) == "gs" for path in (job.input, job.output))
    folders = min(summary.classes, one_pass.files)  # at most
    listings = folders + summary.counts.listed // _FILES_IN_A_PAGE
    of_input = Requests(work.files, listings) if reads_gcs else Requests(0, 0)
    of_output = Requests(*(once + shards * each for once, each in zip(_FOR_A_RUN, _FOR_A_SHARD, strict=True)))
    of_means = Requests(sum(max(0, min(part.records, _FOR_MEANS) - _PICTURED) for part in summary.parts), 0)
    requests = Requests(*map(sum, zip(of_input, of_output, of_means, strict=True))) if writes_gcs else of_input
    # Scratch files, and the pieces that are joined into files cut by size, are written and read once more.
    again = work.block_bytes + (size if recipe_of(job).sharding.cut else 0)
    return Estimate(requests, work.bytes + again, size + again, _core_seconds(job, work))


def _all_passes(job: Job, work: Workload) -> Workload:
    if isinstance(job, Ssd):  # it goes through its input as often as its batches need
        passes = job.workers * job.steps * job.batch_size / max(1, work.samples)
    else:
        passes = 2 if recipe_of(job).whole_steps(Sight.IMAGES, Sight.LIKENESS) else 1
    samples, files, size = (round(amount * passes) for amount in (work.samples, work.files, work.bytes))
    return work._replace(samples=samples, files=files, bytes=size)


def _shards(job: Job, summary: Summary) -> int:
    """Guesses the number where only the encoding can tell."""
    records, size = getattr(job, "frames_per_shard", None), job.shard_size or DEFAULT_SHARD_SIZE
    return sum(
        part.shards or math.ceil(part.records / records if records else part.bytes / size) for part in summary.parts
    )


def _core_seconds(job: Job, work: Workload) -> tuple[float, float]:
    if isinstance(job, Ssd):
        return work.samples * _AUGMENTED, work.samples * _AUGMENTED
    least, photos = work.samples * _TINY, work.bytes / _PHOTO_BYTES
    return max(least, photos * _KEPT), max(least, photos * _RESIZED)


def with_estimate(job: Job, summary: Summary) -> Summary:
    """Gives the summary of `--plan` with the estimate among its remarks."""
    return replace(summary, remarks=(*summary.remarks, *_lines(job, estimate(job, summary))))


def _lines(job: Job, expected: Estimate) -> Iterator[str]:
    yield "on a remote runner, if no shard is kept from an earlier run, expect about:"
    if any(expected.requests):
        reads, writes = map(_rounded, expected.requests)
        yield f"  requests to GCS: {reads} reads (class B), and {writes} writes, moves and listings (class A)"
        yield f"    from one read for each file and pass, and {sum(_FOR_A_SHARD)} requests for each shard"
    yield f"  bytes: {format_bytes(expected.bytes_read)} read and {format_bytes(expected.bytes_written)} written"
    kept, anew = (_rounded(seconds / 3600) for seconds in expected.core_seconds)
    hours = kept if kept == anew else f"{kept} if images are stored as they are, or {anew} if they are encoded anew"
    yield f"  core-hours: {hours}"
    yield "    from rates measured on a local machine, not in the cloud, where a vCPU is half a core"
    yield "    starting workers, waiting for the network, video, --map and --model come on top"


def _rounded(number: float) -> str:
    """Gives two significant digits, since it is an estimate."""
    return f"{float(f'{number:.2g}'):,.10f}".rstrip("0").rstrip(".")
