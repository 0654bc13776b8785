"""Lets the steps decide on a roster, and lists the samples as they were judged."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardsmith.core.catalog import WARNING, Noted
from shardsmith.core.parts import WholeStep
from shardsmith.core.recipe import Recipe
from shardsmith.core.roster import NOBODY, Role, Roster
from shardsmith.core.samples import Fact, Listed, Sample, Skipped
from shardsmith.dataset.cleaning_logs import EXACT_COPY, EXCLUDED_LIKE, NEAR_COPY
from shardsmith.engine.history import History
from shardsmith.engine.listing import Listing, make_listing
from shardsmith.engine.selecting.batches import Batch
from shardsmith.engine.selecting.rosters import spans


class _Named(NamedTuple):
    """Holds what a log says of a row."""

    path: str
    split: str
    labels: list[str]
    dataset: str


def decide(
    recipe: Recipe, steps: Sequence[WholeStep], roster: Roster, batches: Sequence[Batch], history: History
) -> Iterator[Listing]:
    for step in steps:
        step.decide(roster)
    named = _name_rows(roster, batches)
    yield make_listing(recipe, (Fact(WARNING + sentence, None) for sentence in roster.warnings), history)
    yield make_listing(recipe, _conflicts(roster, named), history)
    for batch, rows in spans(batches):
        if not batch.dataset:
            yield make_listing(recipe, _as_judged(recipe, roster, batch, rows, named), history)


def _name_rows(roster: Roster, batches: Sequence[Batch]) -> dict[int, _Named]:
    """Unpacks only the rows that others refer to, and those in conflict."""
    is_wanted = roster.disagrees_with != NOBODY
    for others in (roster.kept, roster.disagrees_with):
        is_wanted[others[others != NOBODY]] = True
    named = {}
    for batch, rows in spans(batches):
        if places := np.flatnonzero(is_wanted[rows]).tolist():
            samples = batch.samples()
            for row, sample in ((rows.start + place, samples[place]) for place in places):
                split = roster.splits[roster.names["split"][row]]
                named[row] = _Named(sample.location, split, sorted(set(sample.classes)), batch.dataset)
    return named


def _as_judged(
    recipe: Recipe, roster: Roster, batch: Batch, rows: slice, named: dict[int, _Named]
) -> Iterator[Listed | Noted]:
    verdicts = roster.names[["role", "split"]][rows].tolist()
    for row, (sample, (role, split)) in enumerate(zip(batch.samples(), verdicts, strict=True), rows.start):
        if role == Role.LEFT_OUT:
            yield Skipped(1, sample.split)
            if roster.kept[row] != NOBODY:
                yield _dropped(roster, row, sample, named[roster.kept[row]])
        elif sample.split:
            yield sample
        else:
            # A later append needs the group. A sharding that keeps an order would take it for its own.
            group = "" if recipe.sharding.why_no_append else sample.group
            yield sample._replace(split=roster.splits[split], group=group)


def _dropped(roster: Roster, row: int, sample: Sample, kept: _Named) -> Noted:
    kept_row = roster.kept[row]
    is_exact = roster.looks["digest"][row] == roster.looks["digest"][kept_row]
    reason, copy = (EXACT_COPY, "an exact copy") if is_exact else (NEAR_COPY, "a near copy")
    where = kept.split
    if roster.names["role"][kept_row] == Role.FOREIGN:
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
        "conflict": bool(roster.disagrees_with[row] == kept_row),
    }
    if sample.files and not sample.files[0].stretch:  # the report draws it from there
        file = sample.files[0]
        line["file"] = [file.path, file.size, file.version, file.offset, file.member, list(file.zip_entry)]
    return Noted(line, sample.split)


def _conflicts(roster: Roster, named: dict[int, _Named]) -> Iterator[Noted]:
    for row in np.flatnonzero(roster.disagrees_with != NOBODY).tolist():
        other = roster.disagrees_with[row]
        differs = {name: roster.looks[name][row] != roster.looks[name][other] for name in ("labels", "targets")}
        what = "classes" if differs["labels"] else "targets" if differs["targets"] else "boxes or masks"
        outcome = "the second was dropped" if roster.kept[row] != NOBODY else "both stay"
        paths, splits, labels, _ = map(list, zip(named[other], named[row], strict=True))
        line = {"paths": paths, "splits": splits, "labels": labels, "detail": f"their {what} differ; {outcome}"}
        yield Noted({"kind": "conflict", **line}, named[other].split)
