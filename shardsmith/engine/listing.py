"""Listing one piece of the input into packed samples and a count of what was seen."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shardsmith.core.samples import Fact, Ignored, Rejection, Sample
from shardsmith.engine import packing
from shardsmith.engine.history import UNCHANGED, History, Place
from shardsmith.jobs.job import Job

BUCKETS = 64
"""Shuffled samples are sorted in this many ranges of their hash, so no worker holds a whole split."""

HELD = "shard "

Bucket = tuple[str, str]  # a split, and a range of the hash or a group


@dataclass
class Census:
    """What the listing found. Counters are keyed by split; "" is for files outside any."""

    buckets: Counter[Bucket] = field(default_factory=Counter)
    estimated_bytes: Counter[str] = field(default_factory=Counter)
    ignored: Counter[str] = field(default_factory=Counter)
    skipped: Counter[str] = field(default_factory=Counter)
    rejected: Counter[str] = field(default_factory=Counter)
    class_sizes: Counter[tuple[str, str]] = field(default_factory=Counter)  # by split and class
    facts: dict[str, Any] = field(default_factory=dict)
    held: Counter[str] = field(default_factory=Counter)  # samples that have a shard already, and are in no bucket
    some_rejection: dict[str, Rejection] = field(default_factory=dict)  # by reason

    @property
    def classes(self) -> set[str]:
        return {name for _, name in self.class_sizes}

    def absorb(self, other: "Census") -> "Census":
        for name, counter in vars(self).items():
            counter.update(getattr(other, name))
        return self


def merge(censuses: Iterable[Census]) -> Census:
    total = Census()
    for census in censuses:
        total.absorb(census)
    return total


class Listing(NamedTuple):
    runs: dict[Bucket, bytes]
    rejections: list[Rejection]
    census: Census


def bucket_name(index: int) -> str:
    return f"{index:02d}"


def held_bucket(place: Place) -> Bucket:
    """For the samples of one shard that the dataset has already."""
    return place[0], f"{HELD}{place[1]}"


_BUCKET_BY_FIRST_BYTE = [bucket_name(byte * BUCKETS // 256) for byte in range(256)]


def list_source(job: Job, source: Any, history: History | None = None) -> Listing:
    shuffled = job.planning == "shuffled"
    census, rejections = Census(), []
    entries: dict[Bucket, list[bytes]] = defaultdict(list)
    held: dict[Place, list[bytes]] = defaultdict(list)
    for item in job.list_source(source):
        if isinstance(item, Sample):
            place, is_unchanged, is_new = history.judge(item) if history else (None, False, True)
            for name in item.classes:
                census.class_sizes[place[0] if place else item.split, name] += 1
            entry = packing.pack(Sample(item.key, item.split, (), extra=UNCHANGED) if is_unchanged else item, job.seed)
            if place:
                held[place].append(entry)
            if not is_new:
                continue
            # `ascii`, because Beam cannot encode a key with the surrogates of a name that is not UTF-8.
            entries[item.split, _BUCKET_BY_FIRST_BYTE[entry[0]] if shuffled else ascii(item.group)].append(entry)
            census.estimated_bytes[item.split] += job.estimate_bytes(item)
        elif isinstance(item, Fact):
            census.facts[item.name] = item.value
        elif isinstance(item, Rejection):
            rejections.append(item)
            census.rejected[item.split] += 1
            census.some_rejection.setdefault(item.reason, item)
        elif isinstance(item, Ignored):
            census.ignored[item.split] += item.files
        else:
            census.skipped[item.split] += item.inputs
    census.buckets.update({bucket: len(run) for bucket, run in entries.items()})
    for place, run in held.items():
        census.held[place[0]] += len(run)
        entries[held_bucket(place)] = run
    return Listing({bucket: b"".join(run) for bucket, run in entries.items()}, rejections, census)
