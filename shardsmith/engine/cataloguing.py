"""Everything that is decided once for the whole run, between listing and planning."""

import functools
import hashlib
import importlib.metadata
import itertools
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from shardsmith.dataset.manifest import Counts, Manifest, Part, Task
from shardsmith.engine import appending, survey
from shardsmith.engine.appending import Extension
from shardsmith.engine.listing import Census
from shardsmith.engine.staging import Staged
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.jobs.job import DEFAULT_SHARD_SIZE, Job

logger = logging.getLogger(__name__)

ENCODER_REVISION = 1
"""Raise it with any change to the bytes that a job writes, so that reruns do not keep the old ones."""

_CODECS = ("simplejpeg", "pillow", "opencv-python-headless", "opencv-python", "OpenEXR", "tifffile", "isal")
_SPLIT_ORDER = {"train": 0, "validation": 1, "test": 2}


@dataclass(frozen=True)
class SplitEntry:
    part: str
    samples: int
    estimated_bytes: int
    shards: int  # if shuffled
    bucket_starts: dict[str, int]  # how many samples come before each bucket
    left_out: Counts  # by the listing
    recipe: str  # a digest of all that shapes the records, bar the samples
    committed: dict[str, Task]  # work that can be kept, by fingerprint
    staged: dict[str, Staged]
    is_whole: bool  # the part is in the dataset already, with all its files
    extension: Extension | None = None  # if the part's shards stay; the counts above are then of new samples


@dataclass(frozen=True)
class Catalog:
    splits: dict[str, SplitEntry]
    classes: dict[str, int]
    census: Census
    earlier: Mapping[str, Part] = field(default_factory=dict)  # the parts whose shards and class ids stay, by split
    hidden_inputs: str | None = None  # a digest of the job's, if it has any

    @property
    def facts(self) -> dict[str, Any]:
        return self.census.facts

    def owner(self, split: str) -> str:
        """The split that accounts for files listed under `split`, which may have no samples itself."""
        return split if split in self.splits else next(iter(self.splits))


def digest(*values: Any) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]


@functools.cache
def _codec_versions() -> dict[str, str]:
    versions = {}
    for name in _CODECS:
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def make_catalog(job: Job, census: Census, earlier: Mapping[str, Part] | None = None) -> Catalog:
    """`earlier` are the parts of the History that the listing was made against."""
    earlier = earlier or {}
    names = sorted(
        {*census.held, *(split for split, _ in census.buckets)}, key=lambda name: (_SPLIT_ORDER.get(name, 3), name)
    )
    if not names:
        raise nothing_to_write(job, census)
    if isinstance(job.num_shards, dict) and (unknown := job.num_shards.keys() - {*names, *earlier}):
        raise UsageError(f"--num_shards names {', '.join(sorted(unknown))}, but the input has {', '.join(names)}.")

    found = survey.take_survey(job, names) if job.writes else survey.Survey()
    if any(found.manifest.parts.get(part.name) != part for part in earlier.values()):
        raise appending.overtaken(job)
    if not job.plan or earlier:
        for split in names:
            survey.check_settings(job, split, found.manifest)
    if not job.plan:
        survey.check_foreign_files(job, names, found)
    classes = _number_classes(job, census, taken_class_ids(job, names, found.manifest), earlier)

    hidden_inputs = job.hidden_inputs(census)
    splits = {}
    for split in names:
        part = job.part_name(split)
        buckets = sorted((name, count) for (owner, name), count in census.buckets.items() if owner == split)
        starts = [0, *itertools.accumulate(count for _, count in buckets)]
        settings = survey.effective(job.settings(split))
        committed = {} if job.plan else survey.committed_tasks(part, found)
        size = (starts[-1], census.estimated_bytes[split])
        extension = appending.extend(job, earlier[split], *size) if split in earlier else None
        splits[split] = SplitEntry(
            part=part,
            samples=starts[-1],
            estimated_bytes=census.estimated_bytes[split],
            shards=len(extension.ends) if extension else shard_count(job, split, *size),
            bucket_starts={name: start for (name, _), start in zip(buckets, starts, strict=False)},
            left_out=_left_out(census, split, names),
            recipe=digest(job.name, part, settings, hidden_inputs, ENCODER_REVISION, _codec_versions()),
            committed=committed,
            staged={} if job.plan else survey.staged_tasks(part, found),
            is_whole=part in found.manifest.parts and len(committed) == len(found.manifest.parts[part].tasks),
            extension=extension,
        )
    catalog = Catalog(splits, classes, census, earlier, None if hidden_inputs is None else digest(hidden_inputs))
    for split in names:
        appending.check_can_extend(job, catalog, split)
    job.check_catalog(catalog)
    _warn(job, catalog, found.manifest)
    return catalog


def _number_classes(job: Job, census: Census, taken: dict[str, int], earlier: Mapping[str, Part]) -> dict[str, int]:
    kept = {name: label for part in earlier.values() for name, label in part.classes.items()}
    classes = job.class_ids(census, taken | kept)
    check_class_ids(job, classes, taken | kept)
    return dict(sorted((kept | classes).items(), key=lambda item: (item[1], item[0])))


def nothing_to_write(job: Job, census: Census) -> ShardsmithError:
    counters = {"rejected": census.rejected, "skipped": census.skipped, "ignored": census.ignored}
    seen = ", ".join(f"{counter.total():,} {name}" for name, counter in counters.items() if counter.total())
    if census.some_rejection:
        seen += "; one is {}: {}".format(*min(census.some_rejection.values())[:3:2])
    return ShardsmithError(f"Found no images to convert in {job.input} ({seen or 'it is empty'}). Check --input.")


def _left_out(census: Census, split: str, splits: list[str]) -> Counts:
    """The first split also accounts for the files that are in none."""
    totals = {}
    for name in ("rejected", "skipped", "ignored"):
        counter = getattr(census, name)
        strays = sum(count for owner, count in counter.items() if owner not in splits)
        totals[name] = counter[split] + (strays if split == splits[0] else 0)
    return Counts(**totals)


def shard_count(job: Job, split: str, samples: int, estimated_bytes: int) -> int:
    asked = job.num_shards.get(split) if isinstance(job.num_shards, dict) else job.num_shards
    if asked:
        return asked
    workers = job.workers or 1
    if not job.shard_size and (expected := job.default_shard_count(split)):
        return -(-expected // workers) * workers
    each = -(-estimated_bytes // ((job.shard_size or DEFAULT_SHARD_SIZE) * workers))
    return max(1, min(each, samples // workers)) * workers


def taken_class_ids(job: Job, splits: list[str], current: Manifest) -> dict[str, int]:
    """The ids in the parts that this job wrote earlier and that this run leaves alone."""
    own = {job.part_name(split) for split in splits}
    others = [part for part in current.parts.values() if part.name not in own and part.job == job.name]
    return {name: label for part in others for name, label in part.classes.items()}


def check_class_ids(job: Job, classes: dict[str, int], taken: dict[str, int]) -> None:
    owners = {label: name for name, label in taken.items()}
    for name, label in classes.items():
        if taken.get(name, label) != label or (name not in taken and label in owners):
            other = name if name in taken else owners[label]
            raise ShardsmithError(
                f"This run gives class {name!r} the id {label}, but {job.output} already gives "
                f"{other!r} the id {taken[other]}. Use one class list that keeps the old ids, or convert all splits "
                "in one run with --overwrite."
            )


def _warn(job: Job, catalog: Catalog, current: Manifest) -> None:
    for split, entry in catalog.splits.items():
        if entry.extension:
            held = catalog.census.held[split]
            logger.info("%s: %d samples are accounted for already, and %d are new.", entry.part, held, entry.samples)
        if job.planning == "shuffled" and entry.shards > entry.samples:
            logger.warning("%s has %d samples for %d shards: some will be empty.", split, entry.samples, entry.shards)
    for part in current.parts.values():
        if (part.job, part.input) == (job.name, job.input) and part.split not in catalog.splits:
            logger.warning("%s is no longer in the input. Its shards stay in %s as they are.", part.name, job.output)
