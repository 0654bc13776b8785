"""Makes the splits of `--splits` and `--folds`, for every job. docs/copies.md gives the rules."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardsmith.common.alerts import warn
from shardsmith.common.arrays import connect, find, first_alike, number_rows
from shardsmith.common.names import same_split, some_of, split_named, split_order
from shardsmith.common.text import counted
from shardsmith.core.parts import Sight, WholeStep
from shardsmith.core.splitting import BY_NAME, in_turn, is_training, share_below
from shardsmith.core.table import NO_SPLIT, NOBODY, Role, SampleTable
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.selection.balancing import FREE, Balance
from shardsmith.selection.dedupe import best_first

BY_CONTENT = "content"

_ENOUGH_TO_JUDGE = 30  # samples that a split is owed


@dataclass(frozen=True)
class Divide(WholeStep):
    """Gives a split to each sample that has none or, if all have one, carves those that the input lacks out of train.

    A record that the dataset holds keeps its split. A unit, of samples that groups or copies tie together, goes whole:
    where any member is already, or else where its hash or `Balance` puts it.
    """

    fractions: Mapping[str, float]
    by: str | None = None  # BY_NAME looks for no copies, and BY_CONTENT hashes an image's bytes in place of its name
    stratifies: bool = False
    dedupes: bool = False  # an earlier step does. The copies that it keeps stay together, even BY_NAME
    by_rank: bool = False  # units are few, as recordings are, so they are dealt by the order of their hashes
    carves: bool = True

    @property
    def sees(self) -> Sight:
        if self.by != BY_NAME:
            return Sight.LIKENESS
        return Sight.IMAGES if self.stratifies else Sight.NAMES

    @property
    def gives_splits(self) -> Sequence[str]:
        return list(self.fractions)

    def check_names(self, table: SampleTable) -> None:
        self._shares(table)

    def decide(self, table: SampleTable) -> None:
        fractions, carved = self._shares(table)
        targets = np.array([table.splits.index(split) for split in fractions])
        rows = _largest_first(table, table.rows(Role.CANDIDATE, Role.HELD))
        if not len(rows):
            return
        groups = table.names["group_point"][rows]
        copies = (
            table.copies[rows] if self.by != BY_NAME or self.dedupes else np.zeros(len(rows), np.uint64)
        )  # 0 ties nothing
        units = connect(groups, copies)

        stated = table.names["split"][rows]
        is_free = (table.names["role"][rows] == Role.CANDIDATE) & np.isin(stated, [NO_SPLIT, carved])
        settled = np.where(is_free, _among(table.was_in[rows], targets), stated)
        is_new = is_free & (settled == NO_SPLIT)
        leads = settled if carved == NO_SPLIT else _beside_stated(table, settled, targets)
        splits = _or_else(settled, _following(leads, groups, copies, units))
        splits = _or_else(splits, _split_of_any(_among(table.namesake_in[rows], targets), units))

        is_open, is_sound = splits == NO_SPLIT, (table.scans["digest"][rows] != 0) | (self.sees == Sight.NAMES)
        points = self._points(table, rows)[units]
        if self.stratifies:
            splits = _or_else(splits, _balanced(table, rows, number_rows(points, units, splits), splits, fractions))
        splits = _or_else(splits, self._by_hash(table, points, fractions))
        if self.by != BY_NAME:
            _fill_empty_splits(splits, np.where(is_open & is_sound, units, NOBODY), is_sound, points, targets)
        table.names["split"][rows] = splits

        is_made = np.isin(settled, targets) & (is_free | (table.names["role"][rows] == Role.HELD))
        _leave_out_strays(table, rows[is_new], rows[~is_new], targets)
        if self.by != BY_NAME:
            _refuse_leaks(table, rows[(copies != 0) & is_made & ~_is_stated(table, settled)], rows[is_new])
        # A benchmark's own copies stay where they are, and are reported.
        _leave_out_bridges(table, rows[(copies != 0) & (is_made | is_new | (carved == NO_SPLIT))], rows[is_new])
        self._check_shares(table, rows[is_sound & (table.names["role"][rows] != Role.LEFT_OUT)], fractions)

    def _shares(self, table: SampleTable) -> tuple[dict[str, float], int]:
        """Gives the fractions to meet, and the input's split that they are carved out of, or NO_SPLIT."""
        stated = sorted(table.listed_splits, key=split_order)
        if "" in stated or not stated or not self.carves:
            return dict(self.fractions), NO_SPLIT
        train = next((split for split in stated if is_training(split)), "")
        others = [split for split in stated if split != train]
        lacking = [split for split in self.fractions if not any(same_split(split, other) for other in others)]
        if not train or (len(lacking) < len(self.fractions) and all(map(is_training, lacking))):
            flag = "--folds" if "fold_0" in self.fractions else "--splits"
            raise UsageError(
                f"The input has splits already: {', '.join(stated)}. Drop {flag}, or give the one to divide as --input."
            )
        total = sum(self.fractions[split] for split in lacking) if len(lacking) < len(self.fractions) else 1
        return {split: self.fractions[split] / total for split in lacking}, table.splits.index(train)

    def _points(self, table: SampleTable, rows: np.ndarray) -> np.ndarray:
        points = table.names["group_point"][rows]
        if self.by == BY_CONTENT:
            points = _or_else(points, table.scans["content_point"][rows])
        return _or_else(points, table.names["key_point"][rows])

    def _by_hash(self, table: SampleTable, points: np.ndarray, fractions: Mapping[str, float]) -> np.ndarray:
        if self.by_rank:
            distinct, ranks = np.unique(points, return_inverse=True)
            return np.array(list(map(table.splits.index, in_turn(len(distinct), fractions))))[ranks]
        edges = np.cumsum(list(fractions.values()))[:-1]
        return np.array(list(map(table.splits.index, fractions)))[edges.searchsorted(share_below(points), "right")]

    def _check_shares(self, table: SampleTable, rows: np.ndarray, fractions: Mapping[str, float]) -> None:
        sizes = np.bincount(table.names["split"][rows], minlength=len(table.splits))
        got = {split: int(sizes[table.splits.index(split)]) for split in fractions}
        total = sum(got.values())
        if total and (empty := [split for split, size in got.items() if not size]):
            problem = f"No sample goes to {some_of(empty)}. {self._why_so_few(table, rows)}"
            had = {table.splits[number] for number in np.unique(table.names["split"][table.rows(Role.ASIDE)])}
            if had.intersection(empty) or not _has_records(table, rows):
                raise UsageError(problem)
            warn(problem)  # an earlier release wrote the dataset without it
        for split, share in fractions.items():
            if not self.by_rank and share * total > max(_ENOUGH_TO_JUDGE, 2 * got[split]):
                warn(f"{split} gets only {got[split]:,} of {total:,} samples. {self._why_so_few(table, rows)}")

    def _why_so_few(self, table: SampleTable, rows: np.ndarray) -> str:
        if self.by_rank:
            return (
                "A recording goes whole into one split, with its copies. Give --split_by name if they only scan "
                "alike, or --split_by tail to cut each one."
            )
        if _has_records(table, rows):
            return "The records of the dataset keep their splits. --overwrite divides afresh."
        if self.by == BY_NAME:
            return "There are too few samples or groups to divide by name. Drop --split_by name, or that split."
        return (
            "There are too few samples, or too many are copies or in one group, and so stay together. Name fewer "
            "splits, or give --split_by name if the images only look alike."
        )


def _has_records(table: SampleTable, rows: np.ndarray) -> bool:
    return bool(table.was_in[rows].any() or table.can_go[rows].any())


def _among(splits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    return splits * np.isin(splits, targets)


def _is_stated(table: SampleTable, splits: np.ndarray) -> np.ndarray:
    """Says which of these are held-out splits that the input itself gives."""
    numbers = [table.splits.index(split) for split in table.listed_splits if split and not is_training(split)]
    return np.isin(splits, numbers)


def _or_else(values: np.ndarray, others: np.ndarray | int) -> np.ndarray:
    return np.where(values != 0, values, others)


def _largest_first(table: SampleTable, rows: np.ndarray) -> np.ndarray:
    """Orders rows by their claim to stand for their unit: a group, or the largest image, which copies seldom outgrow.

    Ties go by the hashes' low bytes. The high ones choose the split, and the least of several would favour the first.
    """
    names, scans = table.names[rows], table.scans[rows]
    groups, contents = names["group_point"].byteswap(), scans["content_point"].byteswap()
    return rows[np.lexsort((names["key"], contents, ~scans["bytes"], ~scans["pixels"], ~groups))]


def _split_of_any(splits: np.ndarray, leaders: np.ndarray) -> np.ndarray:
    """Gives each row the first split, in the usual order, that any row with its leader has."""
    none = np.iinfo(splits.dtype).max
    first = np.full(len(splits), none, splits.dtype)
    np.minimum.at(first, leaders, _or_else(splits, none))
    return np.where(first == none, NO_SPLIT, first)[leaders]


def _beside_stated(table: SampleTable, settled: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Gives the split that each settled row passes on to its unit. A training copy of a test image passes on train."""
    train = next((number for number in targets if split_named(table.splits[number]) == "train"), NO_SPLIT)
    return np.where(np.isin(settled, [NO_SPLIT, *targets]), settled, train)


def _following(settled: np.ndarray, groups: np.ndarray, copies: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Gives each row the split of a settled row in its group or, failing that, among its copies or in its unit."""
    same_group = connect(groups)
    splits = _split_of_any(settled, same_group)
    splits = _or_else(splits, _split_of_any(_split_of_any(splits, connect(copies)), same_group))
    return _or_else(splits, _split_of_any(splits, units))


def _balanced(
    table: SampleTable, rows: np.ndarray, units: np.ndarray, splits: np.ndarray, fractions: Mapping[str, float]
) -> np.ndarray:
    """Gives each row the split that evens out the classes. What will be rejected does not count, and gets none."""
    numbers = np.array([*map(table.splits.index, fractions), NO_SPLIT])  # by place; FREE is the last
    unit_of, places = np.full(len(table.names), NOBODY), np.full(len(rows), FREE)
    for place, number in enumerate(numbers[:-1]):
        places[units[splits == number]] = place
    counts = np.isin(splits, numbers) & (table.scans["digest"][rows] != 0)
    unit_of[rows[counts]] = units[counts]
    members, classes = table.classes[unit_of[table.classes[:, 0]] != NOBODY].T
    balance = Balance(list(fractions.values()), places, units[counts], unit_of[members], classes)
    places = balance.settle()
    if missed := balance.classes_missed():
        warn(
            f"--stratify misses the fractions by more than one sample in {counted(missed, 'class', 'classes')}, "
            "because of groups, copies, several labels or samples that have a split already."
        )
    return numbers[places[units]]


def _fill_empty_splits(
    splits: np.ndarray, units: np.ndarray, is_sound: np.ndarray, points: np.ndarray, targets: np.ndarray
) -> None:
    """Moves the smallest of the `units` from the fullest split into one that chance has left empty."""
    for empty in targets[~np.isin(targets, splits[is_sound])]:
        sizes, rows = np.bincount(splits[is_sound]), np.flatnonzero(units != NOBODY)
        members = np.bincount(units[rows])[units[rows]]
        is_spare = members < sizes[splits[rows]]
        if len(rows := rows[is_spare]):
            first = rows[np.lexsort((points[rows], members[is_spare], -sizes[splits[rows]]))[0]]
            splits[points == points[first]] = empty


def _leave_out_strays(table: SampleTable, new: np.ndarray, settled: np.ndarray, targets: np.ndarray) -> None:
    """Leaves out each new sample that belongs with one in a part that this run cannot add to."""
    splits = table.names["split"]
    writable = [*targets, *map(table.splits.index, table.listed_splits), *np.unique(splits[table.can_go])]
    strays = new[~np.isin(splits[new], writable)]
    for ties in (table.copies, table.names["group_point"], splits) if len(strays) else ():
        found = find(ties[strays], ties[settled])
        is_tied = (found >= 0) & (ties[strays] != 0)
        table.leave_out(strays[is_tied], settled[found[is_tied]])
        strays = strays[~is_tied]


def _refuse_leaks(table: SampleTable, held: np.ndarray, new: np.ndarray) -> None:
    """Raises if the dataset has copies in two splits, unless only a new image links them."""
    splits = table.names["split"][held]
    exact, near = (splits != splits[first_alike(sets[held])] for sets in (table.scans["digest"], table.copies))
    is_leak = exact | (near & ~np.isin(table.copies[held], table.copies[new]))
    if leaks := len(np.unique(table.copies[held[is_leak]])):
        raise ShardsmithError(
            f"The dataset has copies of {counted(leaks, 'image')} in two splits, and its records keep their splits. "
            "Give --overwrite to divide it afresh, or --split_by name to go on with the leak."
        )


def _leave_out_bridges(table: SampleTable, tied: np.ndarray, new: np.ndarray) -> None:
    """Leaves out each new sample that has a copy in another split than the one that it must be in."""
    rows = best_first(table, tied[table.names["role"][tied] != Role.LEFT_OUT])
    rows = rows[np.argsort(np.isin(rows, new), kind="stable")]
    splits, is_new = table.names["split"][rows], np.isin(rows, new)
    first = first_alike(table.copies[rows])
    other = first.copy()  # at a set's first row: a settled copy in another split, if it has one
    strays = np.flatnonzero((splits != splits[first]) & ~is_new)
    other[first[strays]] = strays
    rivals = np.where(splits != splits[first], first, other[first])
    leaks = is_new & (splits != splits[rivals])
    table.leave_out(rows[leaks], rows[rivals[leaks]])
