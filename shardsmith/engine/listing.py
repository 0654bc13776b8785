"""Lists one piece of the input into packed samples and a count of what was seen."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from shardsmith.common.text import without_secrets
from shardsmith.core.recipe import Recipe
from shardsmith.core.run_plan import Noted, Place
from shardsmith.core.statistics import Bucket, ListingStats
from shardsmith.core.unread import kind_of_data
from shardsmith.engine import packing
from shardsmith.samples import Ignored, Listed, Rejection, Sample, Skipped, Statistic

HELD = "shard "  # then an index: the bucket of the samples that one old shard accounts for

_LOOSE_ENTRIES = 1000  # of a bucket. More are compressed, since one folder may hold millions of images


def merge(piece_stats: Iterable[ListingStats]) -> ListingStats:
    total = ListingStats()
    for stats in piece_stats:
        total.absorb(stats)
    return total


def with_upstream(stats: ListingStats, upstream: ListingStats) -> ListingStats:
    """Adds the rejections and counts of the `ListSamples` that fed a user's steps.

    What those dropped counts as skipped.
    """
    listed, arrived = _samples_by_split(upstream), _samples_by_split(stats)
    left_out = replace(upstream, buckets=Counter(), estimated_bytes=Counter(), class_sizes=Counter(), held=Counter())
    total = merge([stats, left_out])
    total.noted["conflict"] = stats.noted["conflict"] or upstream.noted["conflict"]  # both found the same ones
    missing = listed.total() - arrived.total()  # a sample that they gave another split is not missing
    for split, count in sorted((listed - arrived).items()):
        total.skipped[split] += max(0, min(count, missing))
        missing -= count
    return total


def _samples_by_split(stats: ListingStats) -> Counter[str]:
    samples = Counter(stats.held)
    for (split, _), count in stats.buckets.items():
        samples[split] += count
    return samples


class Listing(NamedTuple):
    runs: dict[Bucket, bytes]
    rejections: list[Rejection | Noted]
    stats: ListingStats
    batches: Sequence[Any] = ()  # of the samples that wait for the whole listing, and that nothing has counted yet


PackedSample = tuple[bytes, str, int]  # its entry, its group, and the guess of its record's size


def packed(recipe: Recipe, sample: Sample) -> PackedSample:
    group, order = recipe.sharding.place(sample)
    # `ascii`, because Beam cannot encode a key with the surrogates of a name that is not UTF-8.
    return packing.pack(sample, order), ascii(group), recipe.encoder.estimate_bytes(sample)


class Lister:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._stats = ListingStats()
        self._rejections: list[Rejection | Noted] = []
        self._entries: dict[Bucket, list[bytes]] = defaultdict(list)
        self._compressed: dict[Bucket, list[bytes]] = defaultdict(list)

    def add(self, item: Listed | Noted) -> None:
        if isinstance(item, Sample):
            self.add_packed(packed(self._recipe, item), item.split, item.classes)
        else:
            self._add_other(item)

    def add_packed(self, sample: PackedSample, split: str, classes: Sequence[str]) -> None:
        entry, group, estimated_bytes = sample
        self._put(bucket := (split, group), entry)
        self._stats.buckets[bucket] += 1
        self._stats.estimated_bytes[split] += estimated_bytes
        self._count_classes(classes, split)

    def add_held(self, sample: Sample, place: Place, order: bytes | None) -> None:
        """Counts a sample that is in an existing shard.

        With an `order`, it is also packed, to be encoded there again.
        """
        split, index = place
        if order is not None:
            self._put((split, f"{HELD}{index}"), packing.pack(sample._replace(split=split), order))
        self.count_held(split, sample.classes)

    def count_held(self, split: str, classes: Sequence[str], samples: int = 1) -> None:
        self._stats.held[split] += samples
        self._count_classes(classes, split, samples)

    def _add_other(self, item: Statistic | Rejection | Ignored | Skipped | Noted) -> None:
        stats = self._stats
        if isinstance(item, Statistic):
            stats.add(item)
        elif isinstance(item, Rejection):
            item = item._replace(path=without_secrets(item.path), detail=without_secrets(item.detail))
            self._rejections.append(item)
            stats.rejected[item.split] += 1
            stats.some_rejection.setdefault(item.reason, item)
        elif isinstance(item, Noted):
            self._rejections.append(item)
            stats.noted[item.line.get("reason") or item.line["kind"]] += 1
        elif isinstance(item, Ignored):
            stats.ignored[item.split] += item.files
            if item.files and (kind := kind_of_data(item.path)):
                stats.unread[kind] += item.files
                stats.some_unread.setdefault(kind, item.path)
        else:
            stats.skipped[item.split] += item.inputs

    def finish(self) -> Listing:
        runs = {bucket: b"".join(self._compressed[bucket] + entries) for bucket, entries in self._entries.items()}
        return Listing(runs, self._rejections, self._stats)

    def _put(self, bucket: Bucket, entry: bytes) -> None:
        entries = self._entries[bucket]
        entries.append(entry)
        if len(entries) == _LOOSE_ENTRIES:
            self._compressed[bucket].append(packing.compress(b"".join(entries)))
            entries.clear()

    def _count_classes(self, classes: Sequence[str], split: str, samples: int = 1) -> None:
        for name in classes:
            self._stats.class_sizes[split, name] += samples


def make_listing(recipe: Recipe, listed: Iterable[Listed | Noted]) -> Listing:
    lister = Lister(recipe)
    for item in listed:
        lister.add(item)
    return lister.finish()
