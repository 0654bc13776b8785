"""Lets the steps decide on a table, and lists the samples as they were judged."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardsmith.copies.batches import Groups
from shardsmith.core.recipe import Recipe
from shardsmith.core.run_plan import Noted, Reconciled
from shardsmith.core.statistics import Excluded, ListingStats
from shardsmith.core.table import NOBODY, Role, SampleTable
from shardsmith.dataset.logs import EXACT_COPY, EXCLUDED_LIKE, NEAR_COPY, SAME_GROUP
from shardsmith.engine import leftovers, origins, packing
from shardsmith.engine.history import History
from shardsmith.engine.listing import Lister, Listing
from shardsmith.engine.selecting import tabulating
from shardsmith.engine.selecting.batches import Batch, spans
from shardsmith.engine.selecting.cache import Cache
from shardsmith.engine.selecting.placing import Placing
from shardsmith.engine.selecting.prepared import PreparedFiles
from shardsmith.engine.selecting.scanning import Scans
from shardsmith.engine.selecting.shortlisting import needs_records
from shardsmith.samples import Sample, Skipped
from shardsmith.spilling import Extent


class _Named(NamedTuple):
    """Holds a row's path, split and classes, for a log."""

    path: str
    split: str
    labels: list[str]
    dataset: str


def decide(
    recipe: Recipe,
    history: History,
    stats: ListingStats,
    waiting: Iterable[Batch],
    seen: Iterable[Scans],
    groups: Groups | None,
) -> tuple[Listing, Reconciled, PreparedFiles | None]:
    """Runs the whole steps on the table, and lists the samples that they keep.

    `stats` counts the rest of the listing.
    """
    table, batches = tabulating.of_names(recipe, waiting)
    spilled: list[Extent] = []
    tabulating.add_images(table, _noting_spills(seen, spilled), groups)
    placing = Placing(recipe, table, batches)
    for step in recipe.steps:
        for item in step.among_records(placing.unlisted(batches), stats):
            if isinstance(item, Excluded):
                stats.add(item)
    placing.exclude([each.path for each in stats[Excluded].in_order()])
    for step in filter(needs_records, recipe.whole_steps()):
        step.decide(table)

    lister, named = Lister(recipe), _name_rows(table, batches)
    paths: set[str] = set()
    for line in _conflicts(table, named):
        lister.add(line)
    has_several_inputs = any(
        {each["input"] for each in part.batches} != {recipe.input} for part in history.parts.values()
    )
    is_new, stays = placing.sort_out()
    for batch, rows in spans(batches):
        is_opened = table.kept[rows] != NOBODY
        if not batch.holding:
            _list_unopened(batch, table, rows, is_new[rows], stays[rows], lister)
            is_opened |= ~is_new[rows] & ~stays[rows]
            if has_several_inputs:
                paths.update(sample.location for sample in batch.samples(np.ones(len(batch.names), bool)))
        for row, sample in zip(_rows(rows, is_opened), batch.samples(is_opened), strict=True):
            if table.kept[row] != NOBODY:
                lister.add(_dropped(table, row, sample, named[table.kept[row]]))
            if batch.holding or is_new[row] or stays[row]:
                continue
            if table.names["role"][row] == Role.LEFT_OUT:
                lister.add(Skipped(1, sample.split))
            else:
                placing.place(row, sample._replace(split=table.splits[table.names["split"][row]]), lister)
    placing.finish()
    listing = lister.finish()
    listing.stats.held.update(dict.fromkeys(placing.splits_to_write(), 0))
    parts = history.parts if history.places_samples else {}
    carried = leftovers.of_other_inputs(recipe.output, parts, placing.covered_inputs(), paths)
    reconciled = Reconciled(placing.reviews, frozenset(map(origins.input_of, placing.moved_inputs)), carried)
    return listing, reconciled, PreparedFiles.of(Cache.of(recipe, table.splits[1:]), spilled)


def _noting_spills(seen: Iterable[Scans], spilled: list[Extent]) -> Iterator[Scans]:
    for scans in seen:
        if isinstance(scans.prepared, Extent):
            spilled.append(scans.prepared)
        yield scans


def _list_unopened(
    batch: Batch, table: SampleTable, rows: slice, is_new: np.ndarray, stays: np.ndarray, lister: Lister
) -> None:
    """Lists a batch's samples that are simply new, and counts those that simply stay."""
    splits, classes = [table.splits[number] for number in table.names["split"][rows].tolist()], batch.classes()
    if is_new.any():
        new = itertools.compress(zip(batch.packed(), splits, classes, strict=True), is_new.tolist())
        for (entry, group, estimated_bytes), split, own in new:
            lister.add_packed((packing.with_split(entry, split), group, estimated_bytes), split, own)
    held = Counter(itertools.compress(zip(splits, classes, strict=True), stays.tolist()))
    for (split, own), samples in held.items():
        lister.count_held(split, own, samples)


def _rows(span: slice, is_wanted: np.ndarray) -> list[int]:
    return (span.start + np.flatnonzero(is_wanted)).tolist()


def _name_rows(table: SampleTable, batches: Sequence[Batch]) -> dict[int, _Named]:
    """Unpacks the rows that the logs will name: the copies that were kept, and those whose labels conflict."""
    is_wanted = table.disagrees_with != NOBODY
    for others in (table.kept, table.disagrees_with):
        is_wanted[others[others != NOBODY]] = True
    named = {}
    for batch, rows in spans(batches):
        dataset = batch.holding.dataset if batch.holding else ""
        for row, sample in zip(_rows(rows, is_wanted[rows]), batch.samples(is_wanted[rows]), strict=True):
            split = table.splits[table.names["split"][row]]
            named[row] = _Named(sample.location, split, sorted(set(sample.classes)), dataset)
    return named


def _dropped(table: SampleTable, row: int, sample: Sample, kept: _Named) -> Noted:
    kept_row = table.kept[row]
    is_exact = table.scans["digest"][row] == table.scans["digest"][kept_row]
    reason, copy = (EXACT_COPY, "an exact copy") if is_exact else (NEAR_COPY, "a near copy")
    if table.copies[row] != table.copies[kept_row]:
        reason, copy = SAME_GROUP, "in the group"
    where = kept.split
    if table.names["role"][kept_row] == Role.FOREIGN:
        reason, where = EXCLUDED_LIKE, f"{kept.split} of {kept.dataset}"
    line = {
        "kind": "dropped",
        "path": sample.location,
        "kept": kept.path,
        "reason": reason,
        "detail": f"it is {copy} of an image in {where}",
        "split": sample.split,
        "kept_split": kept.split,
        "labels": sorted(set(sample.classes)),
        "kept_labels": kept.labels,
        "digest": _content(table, row),
        "kept_digest": _content(table, kept_row),
        "conflict": bool(table.disagrees_with[row] == kept_row),
    }
    if sample.files and not sample.files[0].block:  # the report draws it from there
        file = sample.files[0]
        line["file"] = [file.path, file.size, file.version, file.offset, file.member, list(file.zip_entry)]
    return Noted(line, sample.split)


def _content(table: SampleTable, row: int) -> str:
    """Gives the start of an image's SHA-256, by which an edit knows a dropped copy under any name."""
    return int(table.scans["digest"][row]).to_bytes(8, "little").hex()


def _conflicts(table: SampleTable, named: dict[int, _Named]) -> Iterator[Noted]:
    for row in np.flatnonzero(table.disagrees_with != NOBODY).tolist():
        other = table.disagrees_with[row]
        differs = {name: table.scans[name][row] != table.scans[name][other] for name in ("labels", "targets")}
        what = "classes" if differs["labels"] else "targets" if differs["targets"] else "boxes or masks"
        outcome = "the second was dropped" if table.kept[row] != NOBODY else "both stay"
        paths, splits, labels, _ = map(list, zip(named[other], named[row], strict=True))
        line = {"paths": paths, "splits": splits, "labels": labels, "detail": f"their {what} differ; {outcome}"}
        yield Noted({"kind": "conflict", **line}, named[other].split)
