"""Finds what differs between two datasets, from their metadata alone. docs/updates.md gives the rules."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from shardsmith.common.names import same_split, split_order
from shardsmith.dataset import matching
from shardsmith.dataset.manifest import Draft, Manifest, Part
from shardsmith.dataset.snapshots import open_version
from shardsmith.errors import ShardsmithError
from shardsmith.readers.holdings import Held, read_holdings
from shardsmith.schema import FeatureType

KINDS = ("added", "removed", "edited", "relabelled", "moved", "renamed")

_PLACE = re.compile(r".*\brow \d+/?")
# They say which samples go where, and change no record.
_LAYOUT_SETTINGS = {"seed", "num_shards", "shard_size", "workers", "compression", "label_offset", "limit", "dedupe"}
_LAYOUT_SETTINGS |= {"splits", "split_by", "stratify", "folds", "group_pattern", "shard_format"}


class ChangedRecord(NamedTuple):
    old: Held | None
    new: Held | None

    @property
    def latest(self) -> Held:
        return self.new or self.old  # type: ignore[return-value]


@dataclass
class Comparison:
    """A sample may be under several kinds at once. Each pair of values is the first dataset's, then the second's."""

    records: dict[str, tuple[int, int]]  # by part
    class_ids: dict[str, tuple[int, int]]  # of the classes whose id differs
    settings: dict[str, tuple[Any, Any]]  # that differ
    has_same_shards: bool
    changes: dict[str, list[ChangedRecord]] = field(default_factory=lambda: {kind: [] for kind in KINDS})
    unchanged: int = 0
    uncertain: int = 0  # among the unchanged, those of which the metadata does not tell all


def compare(first: str, second: str) -> Comparison:
    """Takes two datasets, each as DATASET or DATASET@VERSION."""
    old, new = open_version(first), open_version(second)
    comparison = _compare_manifests(old.manifest, new.manifest)
    for change in _pair(*read_holdings(old), *read_holdings(new)):
        kinds = list(_kinds(*change))
        for kind in kinds:
            comparison.changes[kind].append(change)
        if not kinds and change.old and change.new:
            comparison.unchanged += 1
            comparison.uncertain += not (comparison.has_same_shards or _is_certain(change.old, change.new))
    for changes in comparison.changes.values():
        changes.sort(key=lambda change: (change.latest.path, change.latest.part.name))
    return comparison


def count_changes(old: Draft, new: Draft) -> tuple[int | None, int | None, int | None]:
    """Counts the records that were added, removed and changed. It reads the rows of only the shards that differ."""
    old, new = _without_shards_of(old, new), _without_shards_of(new, old)
    before, after = (sum(part.records for part in each.manifest.parts.values()) for each in (old, new))
    if not (before and after):
        return after, before, 0
    try:
        pairs = _pair(*read_holdings(old), *read_holdings(new))
    except ShardsmithError:  # a run may be mending these very rows
        return None, None, None
    added = removed = changed = 0
    for was, now in pairs:
        grown = (now.records if now else 0) - (was.records if was else 0)
        added, removed = added + max(0, grown), removed + max(0, -grown)
        if was and now and (was.stored != now.stored or any(_kinds(was, now))):
            changed += min(was.records, now.records)
    return added, removed, changed


def _without_shards_of(dataset: Draft, other: Draft) -> Draft:
    shared = {(part.name, shard.digest) for part in other.manifest.parts.values() for shard in part.shards}

    def differing(part: Part) -> Part:
        tasks = (task for task in part.tasks if any((part.name, shard.digest) not in shared for shard in task.shards))
        return replace(part, tasks=tuple(tasks))

    parts = {name: differing(part) for name, part in dataset.manifest.parts.items()}
    return replace(dataset, manifest=Manifest(parts))


def _compare_manifests(old: Manifest, new: Manifest) -> Comparison:
    both = (old.parts, new.parts)
    names = sorted({*old.parts, *new.parts}, key=split_order)
    records = {name: tuple(parts[name].records if name in parts else 0 for parts in both) for name in names}
    ids = [{name: label for part in parts.values() for name, label in part.classes.items()} for parts in both]
    renumbered = {name: pair for name, pair in _differing(*ids).items() if None not in pair}
    shared = [(old.parts[name], new.parts[name]) for name in names if name in old.parts and name in new.parts]
    settings: dict[str, tuple[Any, Any]] = {}
    for pair in shared or zip(old.parts.values(), new.parts.values(), strict=False):
        settings = _differing(*({"job": part.job, **part.settings} for part in pair)) | settings
    digests = [{name: [shard.digest for shard in part.shards] for name, part in parts.items()} for parts in both]
    return Comparison(records, renumbered, settings, digests[0] == digests[1])  # type: ignore[arg-type]


def _differing(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """A setting that a release did not have yet is the same as one that is off."""
    pairs = {name: (old.get(name), new.get(name)) for name in sorted({*old, *new})}
    return {
        name: pair
        for name, pair in pairs.items()
        if pair[0] != pair[1] and not all(value is None or value is False for value in pair)
    }


def _pair(old: Sequence[Held], old_table: Any, new: Sequence[Held], new_table: Any) -> Iterator[ChangedRecord]:
    """Gives each sample once, with its counterpart if it has one."""
    partners = matching.match(old_table, new_table).partners.tolist()
    for at, held in zip(partners, new, strict=True):
        yield ChangedRecord(None if at == matching.NOBODY else old[at], held)
    yield from (ChangedRecord(old[at], None) for at in sorted(set(range(len(old))).difference(partners)))


def _kinds(old: Held | None, new: Held | None) -> Iterator[str]:
    if old is None or new is None:
        yield "added" if new else "removed"
        return
    is_moved = old.part.split != new.part.split and not same_split(old.part.split, new.part.split)
    if _is_edited(old, new):
        yield "edited"
    if old.labels != new.labels or _annotations_differ(old, new):
        yield "relabelled"
    elif not is_moved and _is_renamed(old, new):
        yield "renamed"
    if is_moved:
        yield "moved"


def _is_renamed(old: Held, new: Held) -> bool:
    """A record's or a row's place in its file is no name."""
    first, second = (_PLACE.sub("", held.name) for held in (old, new))
    has_names = "records" not in (old.part.job, new.part.job)
    return has_names and old.path != new.path and old.key != new.key and first != second


def _is_same_file(old: Held, new: Held) -> bool:
    return old.size is not None and (old.size, old.version) == (new.size, new.version)


def _is_edited(old: Held, new: Held) -> bool:
    if old.content is None or new.content is None:
        return None not in (old.size, new.size) and old.size != new.size
    # An earlier release kept only the digest of the image as stored, which other settings change.
    is_unsure = (old.content == old.stored or new.content == new.stored) and _is_converted_otherwise(old, new)
    return not (_has_same_image(old, new) or (is_unsure and old.size == new.size))


def _has_same_image(old: Held, new: Held) -> bool:
    return old.content is not None and (old.content == new.content or old.stored == new.stored)


def _is_converted_otherwise(old: Held, new: Held) -> bool:
    differing = _differing(old.part.settings, new.part.settings).keys() - _LAYOUT_SETTINGS
    return bool(differing) or old.part.job != new.part.job


def _annotations_differ(old: Held, new: Held) -> bool | None:
    """Gives None if the metadata does not tell."""
    if old.annotation and old.annotation == new.annotation:
        return False
    if old.annotation and new.annotation and not _is_converted_otherwise(old, new):
        return True
    if old.stamp and old.stamp == new.stamp:
        return False
    if not (old.annotation or new.annotation or old.part.schema.names(FeatureType.MASK, FeatureType.OBJECTS)):
        return False
    # A stamp also covers the sizes and times of files, so it speaks of annotations only where those are the same.
    if old.stamp and new.stamp and _is_same_file(old, new) and not _is_converted_otherwise(old, new):
        return True
    return None


def _is_certain(old: Held, new: Held) -> bool:
    """Says whether two samples that show no difference are known to have none."""
    if old.shard.digest == new.shard.digest:
        return True
    has_same_image = _has_same_image(old, new) or _is_same_file(old, new)
    return has_same_image and _annotations_differ(old, new) is not None
