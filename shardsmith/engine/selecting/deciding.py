"""Lets the steps decide on a roster, and lists the samples as they were judged."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shardsmith.copies.batches import Groups
from shardsmith.core.catalog import Census, Noted, Reconciled
from shardsmith.core.exclusions import exclusions_in
from shardsmith.core.recipe import Recipe
from shardsmith.core.roster import NOBODY, Role, Roster
from shardsmith.core.samples import Sample, Skipped
from shardsmith.dataset.cleaning_logs import EXACT_COPY, EXCLUDED_LIKE, NEAR_COPY, SAME_GROUP
from shardsmith.engine import leftovers, origins
from shardsmith.engine.history import History
from shardsmith.engine.listing import Lister, Listing
from shardsmith.engine.selecting import rosters
from shardsmith.engine.selecting.batches import Batch, spans
from shardsmith.engine.selecting.looks import Looks
from shardsmith.engine.selecting.placing import Placing
from shardsmith.engine.selecting.shortlisting import needs_records


class _Named(NamedTuple):
    """Holds what a log says of a row."""

    path: str
    split: str
    labels: list[str]
    dataset: str


def decide(
    recipe: Recipe, history: History, census: Census, batches: list[Batch], seen: Iterable[Looks], groups: Groups | None
) -> tuple[Listing, Reconciled]:
    """Lists the samples that have waited for a roster. `census` counts all else."""
    roster = rosters.of_images(recipe, batches, seen, groups)
    placing = Placing(recipe, roster, batches)
    placing.exclude([each.path for each in exclusions_in(census)])
    for step in filter(needs_records, recipe.whole_steps()):
        step.decide(roster)

    lister, named, paths = Lister(recipe), _name_rows(roster, batches), set()
    for line in _conflicts(roster, named):
        lister.add(line)
    has_several_inputs = any(
        {each["input"] for each in part.batches} != {recipe.input} for part in history.parts.values()
    )
    for batch, rows in spans(batches):
        if batch.holding and not (roster.kept[rows] != NOBODY).any():
            continue
        verdicts = roster.names[["role", "split"]][rows].tolist()
        for row, (sample, (role, split)) in enumerate(zip(batch.samples(), verdicts, strict=True), rows.start):
            if roster.kept[row] != NOBODY:
                lister.add(_dropped(roster, row, sample, named[roster.kept[row]]))
            if batch.holding:
                continue
            if has_several_inputs:
                paths.add(sample.location)
            if role == Role.LEFT_OUT:
                lister.add(Skipped(1, sample.split))
            else:
                placing.place(row, sample._replace(split=roster.splits[split], split_key=""), lister)
    placing.finish()
    listing = lister.finish()
    listing.census.held.update(dict.fromkeys(placing.splits_to_write(), 0))
    parts = history.parts if history.places_samples else {}
    carried = leftovers.of_other_inputs(recipe.output, parts, placing.covered_inputs(), paths)
    return listing, Reconciled(placing.reviews, frozenset(map(origins.input_of, placing.moved_inputs)), carried)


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
                named[row] = _Named(
                    sample.location, split, sorted(set(sample.classes)), batch.holding.dataset if batch.holding else ""
                )
    return named


def _dropped(roster: Roster, row: int, sample: Sample, kept: _Named) -> Noted:
    kept_row = roster.kept[row]
    is_exact = roster.looks["digest"][row] == roster.looks["digest"][kept_row]
    reason, copy = (EXACT_COPY, "an exact copy") if is_exact else (NEAR_COPY, "a near copy")
    if roster.copies[row] != roster.copies[kept_row]:
        reason, copy = SAME_GROUP, "in the group"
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
