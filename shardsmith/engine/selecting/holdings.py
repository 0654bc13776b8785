"""Reads the records that listed samples are compared with: the output's, and other datasets'."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from shardsmith import storage
from shardsmith.common.alerts import warn
from shardsmith.common.arrays import among
from shardsmith.common.text import counted
from shardsmith.common.threads import ordered_map, spread, usable_cores
from shardsmith.core import encoding
from shardsmith.core.parts import Sight
from shardsmith.core.recipe import Recipe
from shardsmith.core.table import Role, SampleTable
from shardsmith.dataset import manifest, matching, sample_table, snapshots
from shardsmith.dataset.manifest import Draft, Manifest, Part, Shard, Task
from shardsmith.dataset.sample_table import Member, Row
from shardsmith.engine import history, origins
from shardsmith.engine.history import History
from shardsmith.engine.selecting import batches
from shardsmith.engine.selecting.batches import Batch, Holding
from shardsmith.engine.selecting.scanning import Scan, Scans, make_scans
from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.images import likeness
from shardsmith.images.options import ImageOptions
from shardsmith.images.prepare import prepare_image
from shardsmith.samples import Record, Sample
from shardsmith.storage import FileRef

_SHARDS_AT_ONCE = 4


class _HeldShard(NamedTuple):
    holding: Holding
    part: Part
    task: Task
    shard: Shard
    files: Draft


class _Listed(NamedTuple):
    names: np.ndarray = np.zeros(0, np.uint64)
    states: np.ndarray = np.zeros(0, np.uint64)


def of_output(recipe: Recipe, past: History, current: Manifest, listed: SampleTable) -> Iterator[tuple[Batch, Scans]]:
    """Yields the output's records that a listed sample may match, and those that a step compares with."""
    is_candidate = listed.names["role"] == Role.CANDIDATE
    known = _Listed(*(np.sort(each[is_candidate]) for each in (listed.names["name"], matching.states(listed.names))))
    for part in current.parts.values():
        is_ours = origins.is_like_ours(recipe, part)
        is_written = is_ours and part.split in listed.splits
        grows = is_ours and past.places_samples and part.split in past.parts
        if is_written and recipe.options.overwrite:
            continue
        if not (grows or recipe.sees > Sight.NAMES or any(step.gives_splits for step in recipe.whole_steps())):
            continue
        may_follow = not recipe.options.append and (is_written or origins.may_go(recipe, part))
        holding = Holding(recipe.output, part.split, is_replaced=is_written and not grows, may_follow=may_follow)
        shards = [
            each._replace(holding=holding._replace(origin=origin if is_ours else "", number=index if grows else None))
            for index, (each, origin) in enumerate(zip(_shards(holding, part), origins.by_shard(part), strict=False))
        ]
        yield from _read(recipe, shards, Role.HELD, known)


def of_other(recipe: Recipe, dataset: str) -> Iterator[tuple[Batch, Scans]]:
    other = snapshots.open_version(dataset)
    for part in other.manifest.parts.values():
        if part.settings.get("check") == "header":
            warn(
                "%s of %s was written with --check header, so only exact copies of it can be found.", part.name, dataset
            )
        yield from _read(recipe, _shards(Holding(dataset, part.split), part, other), Role.FOREIGN, _Listed())


def _shards(holding: Holding, part: Part, files: Draft | None = None) -> list[_HeldShard]:
    files = files or Draft(holding.dataset)
    return [_HeldShard(holding, part, task, shard, files) for task in part.tasks for shard in task.shards]


def _read(recipe: Recipe, shards: Sequence[_HeldShard], role: Role, listed: _Listed) -> Iterator[tuple[Batch, Scans]]:
    threads = storage.threads_for(shards[0].holding.dataset, _SHARDS_AT_ONCE) if shards else 1
    unknown = 0
    for batch, scans, gone in spread(functools.partial(_read_shard, recipe.sees, role, listed), shards, threads):
        unknown += gone
        yield batch, scans
    if unknown:
        warn(
            "An earlier release wrote %s of %s with --size or --map, and %s gone. Some copies of those cannot be "
            "found. Convert it again if you can.",
            *(shards[0].part.name, shards[0].holding.dataset, counted(unknown, "source is", "sources are")),
        )


def _read_shard(sees: Sight, role: Role, listed: _Listed, each: _HeldShard) -> tuple[Batch, Scans, int]:
    """Gives a shard's samples, and for how many of them it needed a source that is gone."""
    members, gone = _members(each), 0
    holding = each.holding._replace(is_known=members is not None)
    if members is None and not holding.may_follow and not holding.is_replaced:
        raise _unreadable(each)
    rows = [member.row for member in members or ()]
    is_compared = sees > Sight.NAMES and not holding.is_replaced
    if is_compared and (each.part.settings.get("size") or each.part.settings.get("map")):
        gone = sum(not found for found in ordered_map(_find_source, rows, usable_cores()))
    for row in rows if each.part.settings.get("map") else ():
        row.stamp = "" if row.ctime is None else row.stamp  # so that its record and its row are made again
    names = {label: name for name, label in each.part.classes.items()}
    named = {ids: tuple([names.get(label, str(label)) for label in ids]) for ids in {row.labels for row in rows}}
    classes = [named[row.labels] for row in rows]
    batch = batches.of_records(rows, classes, role, holding, each.shard.name)
    # An untouched record is known by its path, and its file has the same signature. Any other that has a listed
    # name may be an earlier state of that file.
    is_touched = ~among(matching.states(batch.names), listed.states)
    is_signed = is_touched.copy()
    if not (is_compared and sees == Sight.LIKENESS):
        is_signed[is_touched] = among(batch.names["name"][is_touched], listed.names)
    return batch, _scans(batch, rows, classes, np.flatnonzero(is_touched | is_compared), is_signed), gone


def _members(shard: _HeldShard) -> list[Member] | None:
    if shard.holding.number is None:
        return sample_table.read_samples(shard.files, shard.task, shard.shard)
    return sample_table.read_members(shard.files, shard.task)


def _unreadable(shard: _HeldShard) -> ShardsmithError:
    if shard.holding.number is not None:
        return history.damaged(shard.holding.dataset, shard.task)
    return ShardsmithError(
        f"{shard.files.locate(manifest.sources_file(shard.shard.name))} is missing or damaged, so "
        f"no image can be compared with {shard.part.name}. Convert that part again, without --append."
    )


def _find_source(row: Row) -> bool:
    """Gives an old row, which describes a cropped image, the digest and the signature of its file if that is there."""
    if row.ctime is not None or not row.sha256:
        return True
    file = FileRef(row.path, row.size or 0, row.version or 0)
    with suppress(Unusable, ShardsmithError):
        if storage.is_current(file):
            image = prepare_image(storage.read(file), ImageOptions())
            record = encoding.without_pixels(Record(b"", Sample("", "", ()), image=image))
            seen, signature = record.row or {}, record.image
            assert signature is None or isinstance(signature, bytes)
            row.source_sha256 = seen.get("source_sha256", seen["sha256"])
            row.phash = likeness.to_text(signature)
            return True
    return False


def _scans(
    batch: Batch, rows: Sequence[Row], classes: Sequence[Sequence[str]], wanted: np.ndarray, is_signed: np.ndarray
) -> Scans:
    def scan(at: int) -> Scan:
        row = rows[at]
        height, width = row.source_size or row.image[1:]
        return Scan(row.digest, row.sha256, row.annotation, 0, height * width, row.size or 0, classes[at])

    texts = [rows[at].phash if is_signed[at] else "" for at in wanted.tolist()]
    signatures = likeness.from_texts(texts) if any(texts) else np.zeros((len(texts), 0), np.uint8)
    return make_scans(batch.names["state"][wanted], map(scan, wanted.tolist()), signatures)
