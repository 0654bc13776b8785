"""Reads samples' files ahead of need and encodes them, in order."""

import functools
import hashlib
import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import xxhash

from shardsmith import storage
from shardsmith.common.threads import IO_THREADS, ordered_map
from shardsmith.core.parts import Encoder, Examined, ShardPlan, Work
from shardsmith.core.plain_images import PlainImages
from shardsmith.core.sample_files import SampleFiles
from shardsmith.errors import Unusable
from shardsmith.samples import Outcome, Record, Rejection, Sample
from shardsmith.storage import FileRef, blocks, links
from shardsmith.storage.downloads import Downloads

ANNOTATION = "annotation"  # its name in a record's row


def annotation_digest(value: Any) -> dict[str, str]:
    """Gives a digest of bytes or of plain data without sets. A class id, path or time is no change: leave them out."""
    return {ANNOTATION: xxhash.xxh3_64_hexdigest(value if isinstance(value, bytes) else ascii(value).encode())}


R = TypeVar("R")
_Fetched = tuple[Sample, SampleFiles | Rejection]


_SLOW_READ_SECONDS = 0.0005
_SLOW_READS_IN_A_ROW = 8
_BATCH_ITEMS = 128
_BATCH_BYTES = 2 << 20


class SampleEncoder(Encoder):
    """Makes each sample's record from the bytes of its files."""

    @property
    def plain_images(self) -> PlainImages | None:
        """Lets the samples' images be checked in batches. `encode_sample` then finds each by `prepare_once`."""
        return None

    def encode_sample(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        """Makes the sample's record from its files' bytes, or raises Unusable to reject the sample."""
        raise NotImplementedError

    def examine(self, sample: Sample, contents: Sequence[bytes]) -> Examined:
        """Encodes a sample for the first pass. It raises Unusable wherever `encode` would reject."""
        return Examined(self.encode_sample(sample, contents), contents[0] if contents else b"")

    def examine_all(self, samples: Iterable[Sample], work: Work, see: Callable[[Examined], R]) -> Iterator[R | None]:
        def examine(sample: Sample, contents: SampleFiles) -> R:
            contents.prepared = [contents.first] if contents.first else []
            examined = Examined(contents.record, contents[0]) if contents.record else self.examine(sample, contents)
            return see(examined._replace(prepared=contents.prepared))

        seen = map_samples(examine, samples, work, self.plain_images)
        return (None if isinstance(each, Rejection) else each for each in seen)

    def encode(self, plan: ShardPlan, work: Work) -> Iterator[Outcome]:
        def encode(sample: Sample, contents: SampleFiles) -> Record | Rejection:
            if contents.record:
                return contents.record
            record = within_limit(self.encode_sample(sample, contents), work.limits.max_record_bytes)
            if isinstance(record, Rejection):
                return record
            if record.image is None and "sha256" not in (row := record.row or {}):  # so that exact copies show
                return record._replace(row={**row, "sha256": hashlib.sha256(record.payload).hexdigest()})
            return without_pixels(record, contents[0] if contents else None)

        outcomes = map_samples(encode, plan.samples, work, self.plain_images)
        return in_bursts(outcomes, lambda outcome: len(outcome.payload) if isinstance(outcome, Record) else 0)


def within_limit(record: Record, max_record_bytes: int) -> Record | Rejection:
    if len(record.payload) <= max_record_bytes:
        return record
    detail = f"its record of {len(record.payload)} bytes is over --max_record_bytes {max_record_bytes}"
    return Rejection(record.sample.location, "oversized", detail)


def in_bursts(items: Iterable[R], size_of: Callable[[R], int]) -> Iterator[R]:
    """Passes items on in batches, so that the producer runs many times in a row while its code is cached."""
    return itertools.chain.from_iterable(_in_batches(items, size_of))


def _in_batches(items: Iterable[R], size_of: Callable[[R], int]) -> Iterator[list[R]]:
    batch, size = [], 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= _BATCH_BYTES or len(batch) == _BATCH_ITEMS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def without_pixels(record: Record, source: bytes | None = None) -> Record:
    """Replaces the record's image with its signature, and adds its size, digests and signs to the row.

    `source` is its file.
    """
    image = record.image
    if image is None or type(image) is bytes:
        return record
    flatness, identifying, prepare = _image_modules()
    seen: Any = image
    if isinstance(image, prepare.PreparedImage):
        pixels, size, content, identity = seen.decoded, (seen.height, seen.width), seen.data, seen.identity
    else:
        pixels, size, content, identity = seen.array, seen.array.shape[:2], source, None
    row = dict(record.row or {})
    row.setdefault("image", (seen.source.format, *size))
    if size[0] * size[1] != seen.source.height * seen.source.width:  # so that resizing hides no tiny or odd image
        row["source_size"] = seen.source.upright_size
    if "sha256" not in row:
        row["sha256"] = identity.sha256 if identity else hashlib.sha256(content or pixels.tobytes()).hexdigest()
    origin = seen.source.origin
    if origin and "source_sha256" not in row:
        digest = identity.source_sha256 if identity else hashlib.sha256(origin.file).hexdigest()
        row |= {"source_sha256": digest} if digest != row["sha256"] else {}
    tallies = record.tallies
    if found := flatness.signs_of(seen):
        row["signs"], tallies = found, {**(tallies or {}), **dict.fromkeys(found, 1)}
    signature = identity.signature if identity else identifying.signature_of(seen.source, pixels, size)
    return Record(record.payload, record.sample, record.repairs, row, tallies, signature, *record[-2:])


@functools.cache
def _image_modules() -> tuple[Any, Any, Any]:
    """Imports the image modules late, so that `--help` loads no NumPy, and once, as each import costs microseconds."""
    from shardsmith.images import flatness, identifying, prepare

    return flatness, identifying, prepare


def map_samples(
    function: Callable[[Sample, SampleFiles], R],
    samples: Iterable[Sample],
    work: Work,
    plain: PlainImages | None = None,
) -> Iterator[R | Rejection]:
    """Calls `function` on each sample and its files' bytes. Unusable becomes a Rejection; I/O faults pass through."""
    max_file_bytes, threads = work.limits.max_file_bytes, work.threads
    reader = blocks.Reader(work.scratch or {})
    downloads = Downloads(max_file_bytes, work.limits.allow_private_hosts, work.spool)
    find = work.run_plan.prepared.open() if work.run_plan and work.run_plan.prepared else None

    def refusal(file: FileRef, size: int) -> Unusable:
        if size == storage.UNREADABLE:
            return Unusable("not_a_file", "a dangling link or a special file", file.location)
        return Unusable("oversized", f"{size} bytes is over --max_file_bytes {max_file_bytes}", file.location)

    def read(file: FileRef) -> bytes:
        data = downloads.read(file) if links.is_link(file) else reader.read(file)
        if len(data) > max_file_bytes:  # only now is the size of a block's item known
            raise refusal(file, len(data))
        return data

    def fetch(sample: Sample) -> _Fetched:
        try:
            for file in sample.files:
                if not file.block and (file.size == storage.UNREADABLE or file.size > max_file_bytes):
                    raise refusal(file, file.size)
            contents = SampleFiles(map(read, sample.files))
        except Unusable as fault:
            return sample, Rejection(fault.path or sample.location, fault.reason, fault.detail)
        if find:
            contents.recall = find(sample.location)
        return sample, contents

    def apply(fetched: _Fetched) -> R | Rejection:
        sample, contents = fetched
        if isinstance(contents, Rejection):
            return contents
        try:
            return function(sample, contents)
        except Unusable as fault:
            return Rejection(fault.path or sample.location, fault.reason, fault.detail)

    def fill_in(batch: list[_Fetched]) -> list[_Fetched]:
        assert plain
        plain.fill_in(
            [(sample, each) for sample, each in batch if isinstance(each, SampleFiles)], work.limits.max_record_bytes
        )
        return batch

    fetched = _prefetch(fetch, downloads.ahead(samples, lambda sample: sample.files), reader)
    batches = _in_batches(fetched, _fetched_bytes)
    if plain:
        batches = ordered_map(fill_in, batches, threads, lambda batch: sum(map(_fetched_bytes, batch)), keep_busy=True)
    return ordered_map(apply, itertools.chain.from_iterable(batches), threads, _fetched_bytes, keep_busy=True)


def _fetched_bytes(fetched: _Fetched) -> int:
    return 0 if isinstance(fetched[1], Rejection) else sum(map(len, fetched[1]))


def _input_bytes(sample: Sample) -> int:
    return sum(file.size for file in sample.files)


def _prefetch(
    fetch: Callable[[Sample], _Fetched], samples: Iterator[Sample], reader: blocks.Reader
) -> Iterator[_Fetched]:
    """Reads in line while files come from the page cache, where threads only cost, and ahead once they do not."""
    slow_reads = 0
    for sample in samples:
        if sample.files and reader.streams(sample.files[0]):  # threads would ask for them out of order
            yield fetch(sample)
            continue
        if slow_reads == _SLOW_READS_IN_A_ROW or (sample.files and storage.threads_for(sample.files[0].path) > 1):
            yield from ordered_map(fetch, itertools.chain([sample], samples), IO_THREADS, _input_bytes)
            return
        started = time.perf_counter()
        fetched = fetch(sample)
        slow_reads = slow_reads + 1 if time.perf_counter() - started > _SLOW_READ_SECONDS else 0
        yield fetched
