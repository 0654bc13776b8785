"""Puts batches and scans together into one SampleTable."""

from collections.abc import Iterable

import numpy as np

from shardsmith.common.arrays import connect, number_rows
from shardsmith.common.names import split_order
from shardsmith.copies.batches import Groups
from shardsmith.copies.search import group_copies
from shardsmith.copies.signatures import Signatures
from shardsmith.core.recipe import Recipe
from shardsmith.core.table import NAME, SampleTable
from shardsmith.engine.selecting.batches import Batch, spans
from shardsmith.engine.selecting.scanning import Scans


def of_names(recipe: Recipe, listed: Iterable[Batch]) -> tuple[SampleTable, list[Batch]]:
    """Makes a table of which no image has been seen.

    It gives the batches back with views of its names, so that none need be in memory twice.
    """
    joined, batches = bytearray(), []
    for batch in listed:
        joined += batch.names.tobytes()
        batches.append(batch._replace(names=np.empty((len(batch.names), 0))))
    names = np.frombuffer(joined, NAME)
    named = {split for batch in batches for split in batch.splits}
    named |= {split for step in recipe.whole_steps() for split in step.gives_splits}
    splits = ["", *sorted(named - {""}, key=split_order)]
    for batch, rows in spans(batches):
        names["split"][rows] = np.array(list(map(splits.index, batch.splits)), int)[names["split"][rows]]
    views = [batch._replace(splits=tuple(splits), names=names[rows]) for batch, rows in spans(batches)]
    given = {number for view in views if not view.holding for number in np.unique(view.names["split"]).tolist()}
    return SampleTable(splits, names, frozenset(splits[number] for number in given)), views


def add_images(table: SampleTable, seen: Iterable[Scans], groups: Groups | None = None) -> None:
    """Adds all that has been seen of the table's images. It searches for copies, unless `groups` has them."""
    signed, signatures = _add_scans(table, seen)
    digests = table.scans["digest"]
    if groups is None:
        leaders = group_copies(digests[signed], signatures)
        ids = table.names["state"][signed]
        order = np.argsort(ids)
        groups = Groups(ids[order], ids[leaders][order])
    _forget_strays(table.scans)
    copies = connect(digests, groups.leaders_of(table.names["state"]) * (digests != 0)) if len(digests) else digests
    table.copies = (copies.astype(np.uint64) + 1) * (digests != 0)


def _add_scans(table: SampleTable, seen: Iterable[Scans]) -> tuple[np.ndarray, Signatures]:
    """Adds the scans one by one, so that none is in memory twice, and gives the rows and the signatures that they have.

    Rows that have one state get one scan.
    """
    states, firsts, owners = np.unique(table.names["state"], return_index=True, return_inverse=True)
    pieces, signed = [np.zeros((0, 2), np.uint64)], [np.zeros(0, int)]
    signatures = Signatures()
    for each in seen:
        table.scans[rows := firsts[states.searchsorted(each.states)]] = each.scans
        pieces.append(each.classes)
        if each.signatures.size:
            signed.append(rows)
            signatures.add(each.signatures)
    repeats = np.flatnonzero(firsts[owners] != np.arange(len(owners)))
    table.scans[repeats] = table.scans[firsts[owners[repeats]]]
    classes = np.concatenate(pieces)
    table.classes = np.column_stack([firsts[states.searchsorted(classes[:, 0])], number_rows(classes[:, 1])])
    return np.concatenate(signed), signatures


def _forget_strays(scans: np.ndarray) -> None:
    """Keeps a sample that will be rejected for its kind, such as a scene's quicklook, from displacing its copy."""
    kinds, counts = np.unique(scans["kind"][scans["kind"] > 0], return_counts=True)
    if len(kinds) > 1:
        scans[(scans["kind"] > 0) & (scans["kind"] != kinds[counts.argmax()])] = 0
