"""Puts batches and looks together into one Roster, and finds the dataset's records among its samples."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from shardsmith.common.arrays import find, number_rows, turns
from shardsmith.common.names import split_order
from shardsmith.core.recipe import Recipe
from shardsmith.core.roster import NAME, Role, Roster
from shardsmith.engine.selecting.batches import Batch, KnownBy
from shardsmith.engine.selecting.looks import Looks


def spans(batches: Iterable[Batch]) -> Iterator[tuple[Batch, slice]]:
    """Gives each batch with its rows in their roster."""
    start = 0
    for batch in batches:
        yield batch, slice(start, start := start + len(batch.names))


def of_names(recipe: Recipe, batches: Sequence[Batch]) -> Roster:
    """Makes a roster of which no image has been seen."""
    named = {split for batch in batches for split in batch.splits}
    named |= {split for step in recipe.whole_steps() for split in step.gives_splits}
    splits = ["", *sorted(named - {""}, key=split_order)]
    names = np.empty(sum(len(batch.names) for batch in batches), NAME)
    for batch, rows in spans(batches):
        names[rows] = batch.names
        names["split"][rows] = np.array(list(map(splits.index, batch.splits)))[batch.names["split"]]
    return Roster(splits, names)


def of_images(
    recipe: Recipe,
    batches: list[Batch],
    seen: Iterable[Looks],
    leaders_of: Callable[[np.ndarray], np.ndarray] | None,
) -> Roster:
    """Makes a roster whose images have been seen.

    `leaders_of` gives the states of near copies one value, if they were looked for.

    To save memory, the batches are left with views of the roster's names in place of their own.
    """
    roster = of_names(recipe, batches)
    batches[:] = [batch._replace(names=roster.names[rows]) for batch, rows in spans(batches)]
    _add_looks(roster, seen)
    _forget_strays(roster.looks)
    digests = roster.looks["digest"]
    roster.copies = np.where(digests == 0, digests, leaders_of(roster.names["state"]) if leaders_of else digests)
    known_by = np.array([batch.known_by for batch in batches], np.uint8)
    _recognise(roster, known_by.repeat([len(batch.names) for batch in batches]))
    return roster


def _add_looks(roster: Roster, seen: Iterable[Looks]) -> None:
    """Adds the looks one by one, so that none is in memory twice. Rows that have one state get one look."""
    states, firsts, owners = np.unique(roster.names["state"], return_index=True, return_inverse=True)
    pieces = [np.zeros((0, 2), np.uint64)]
    for each in seen:
        roster.looks[firsts[states.searchsorted(each.states)]] = each.looks
        pieces.append(each.classes)
    repeats = np.flatnonzero(firsts[owners] != np.arange(len(owners)))
    roster.looks[repeats] = roster.looks[firsts[owners[repeats]]]
    classes = np.concatenate(pieces)
    roster.classes = np.column_stack([firsts[states.searchsorted(classes[:, 0])], number_rows(classes[:, 1])])


def _forget_strays(looks: np.ndarray) -> None:
    """Keeps a sample that will be rejected for its kind, such as a scene's quicklook, from displacing its copy."""
    kinds, counts = np.unique(looks["kind"][looks["kind"] > 0], return_counts=True)
    if len(kinds) > 1:
        looks[(looks["kind"] > 0) & (looks["kind"] != kinds[counts.argmax()])] = 0


def _recognise(roster: Roster, known_by: np.ndarray) -> None:
    """Pairs samples with their own records, by the surest evidence first, so that none is its own copy."""
    names, looks = roster.names, roster.looks
    samples, records = roster.rows(Role.CANDIDATE), np.flatnonzero(known_by)
    # Sorted, so that it is settled which of several equal files takes a record.
    samples, records = (rows[np.lexsort((names["split"][rows], names["lot"][rows]))] for rows in (samples, records))
    for keys, least, is_unchanged in (
        ((names["file"], names["split"]), KnownBy.PATH, True),
        ((names["file"],), KnownBy.PATH, True),
        ((names["place"], looks["digest"]), KnownBy.PATH, True),
        ((names["lot"], looks["digest"]), KnownBy.CONTENT, True),
        ((looks["digest"],), KnownBy.CONTENT, True),
        ((names["place"],), KnownBy.PATH, False),
    ):
        sample_rows, record_rows = _pairs(keys, samples, records[known_by[records] >= least])
        _join(roster, sample_rows, record_rows, is_unchanged)
        samples, records = samples[~np.isin(samples, sample_rows)], records[~np.isin(records, record_rows)]


def _pairs(keys: Sequence[np.ndarray], left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs rows that agree in all the keys, each at most once."""
    if not len(left) or not len(right):
        return left[:0], right[:0]
    rows = np.concatenate([left, right])
    sides = np.split(number_rows(*(key[rows] for key in keys)), [len(left)])
    partners = find(*(numbers * len(rows) + turns(numbers) for numbers in sides))
    return left[partners >= 0], right[partners[partners >= 0]]


def _join(roster: Roster, samples: np.ndarray, records: np.ndarray, is_unchanged: bool) -> None:
    """Leaves one row of each pair to take part: the sample, unless its record stays and shows another image."""
    role, split = roster.names["role"], roster.names["split"]
    roster.was_in[samples] = split[records]
    stays = role[records] == Role.HELD
    samples, records = samples[stays], records[stays]
    split[samples] = split[records]
    role[samples], role[records] = (Role.HELD, Role.ASIDE) if is_unchanged else (Role.ASIDE, Role.HELD)
