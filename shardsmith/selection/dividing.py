"""Divides samples among splits once their images are known, for `--split_by content` and `--stratify`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from shardsmith.common.arrays import connect, first_alike, number_rows
from shardsmith.common.names import some_of
from shardsmith.common.text import counted
from shardsmith.core.parts import Sight, WholeStep
from shardsmith.core.roster import NO_SPLIT, NOBODY, Role, Roster
from shardsmith.core.splitting import share_below
from shardsmith.selection.balancing import FREE, Balance
from shardsmith.selection.dedupe import foremost_first


@dataclass(frozen=True)
class Divide(WholeStep):
    """Gives a split to each sample that has none. A unit, of samples that groups or copies tie together, goes whole.

    A unit follows any member that has a split, or that the dataset holds. Otherwise its hash decides, or `Balance`.
    """

    fractions: Mapping[str, float]
    by_content: bool = False  # near copies are tied, and an image's bytes are hashed in place of its name
    ties_copies: bool = False  # those that another step has looked for
    stratifies: bool = False

    @property
    def sees(self) -> Sight:
        return Sight.LIKENESS if self.by_content else Sight.IMAGES

    @property
    def gives_splits(self) -> Sequence[str]:
        return list(self.fractions)

    def decide(self, roster: Roster) -> None:
        rows = _largest_first(roster, roster.rows(Role.CANDIDATE, Role.HELD))
        given, groups = roster.names["split"][rows], roster.names["group_point"][rows]
        copies = roster.copies[rows] * (self.by_content or self.ties_copies)  # 0 ties nothing
        units = connect(groups, copies)
        targets = np.array([roster.splits.index(split) for split in self.fractions])

        splits = given
        for tied in (connect(groups), connect(copies), units):  # the nearest first, as a unit may be in two splits
            splits = _or_else(splits, _split_of_any(given, tied))
        was_in = roster.was_in[rows]
        splits = _or_else(splits, _split_of_any(was_in * np.isin(was_in, targets), units))

        points = self._points(roster, rows)[units]
        if self.stratifies:
            splits = _or_else(splits, self._balanced(roster, rows, number_rows(points, units, splits), splits))
        edges = np.cumsum(list(self.fractions.values()))[:-1]
        roster.names["split"][rows] = _or_else(splits, targets[edges.searchsorted(share_below(points), "right")])
        _drop_bridges(roster, rows[copies != 0], rows[given == NO_SPLIT])
        self._warn_of_empty_splits(roster)

    def _points(self, roster: Roster, rows: np.ndarray) -> np.ndarray:
        points = roster.names["group_point"][rows]
        if self.by_content:
            points = _or_else(points, roster.looks["content_point"][rows])
        return _or_else(points, roster.names["key_point"][rows])

    def _balanced(self, roster: Roster, rows: np.ndarray, units: np.ndarray, splits: np.ndarray) -> np.ndarray:
        """Gives each row the split that evens out the classes. What will be rejected does not count, and gets none."""
        numbers = np.array([*map(roster.splits.index, self.fractions), NO_SPLIT])  # by place; FREE is the last
        unit_of, places = np.full(len(roster.names), NOBODY), np.full(len(rows), FREE)
        for place, number in enumerate(numbers[:-1]):
            places[units[splits == number]] = place
        counts = np.isin(splits, numbers) & (roster.looks["digest"][rows] != 0)
        unit_of[rows[counts]] = units[counts]
        members, classes = roster.classes[unit_of[roster.classes[:, 0]] != NOBODY].T
        balance = Balance(list(self.fractions.values()), places, units[counts], unit_of[members], classes)
        places = balance.settle()
        if missed := balance.classes_missed():
            roster.warnings.append(
                f"--stratify misses the fractions by more than one sample in {counted(missed, 'class', 'classes')}, "
                "because of groups, copies, several labels or samples that have a split already."
            )
        return numbers[places[units]]

    def _warn_of_empty_splits(self, roster: Roster) -> None:
        numbers = np.unique(roster.names["split"][roster.images(Role.CANDIDATE, Role.HELD)])
        filled = {roster.splits[number] for number in numbers}
        if filled and (empty := [split for split in self.fractions if split not in filled]):
            roster.warnings.append(f"No sample went to {some_of(empty)}: there are too few samples or groups.")


def _or_else(values: np.ndarray, others: np.ndarray | int) -> np.ndarray:
    return np.where(values != 0, values, others)


def _largest_first(roster: Roster, rows: np.ndarray) -> np.ndarray:
    """Orders rows by their claim to stand for their unit: a group, or the largest image, which copies seldom outgrow.

    Ties go by the hashes' low bytes. The high ones choose the split, and the least of several would favour the first.
    """
    names, looks = roster.names[rows], roster.looks[rows]
    groups, contents = names["group_point"].byteswap(), looks["content_point"].byteswap()
    return rows[np.lexsort((names["lot"], contents, ~looks["bytes"], ~looks["pixels"], ~groups))]


def _split_of_any(splits: np.ndarray, leaders: np.ndarray) -> np.ndarray:
    """Gives each row the first split, in the usual order, that any row with its leader has."""
    none = np.iinfo(splits.dtype).max
    first = np.full(len(splits), none, splits.dtype)
    np.minimum.at(first, leaders, _or_else(splits, none))
    return np.where(first == none, NO_SPLIT, first)[leaders]


def _drop_bridges(roster: Roster, tied: np.ndarray, were_free: np.ndarray) -> None:
    """Leaves out each sample whose group is settled in one split and whose copy is in another, as it would leak."""
    rows = foremost_first(roster, tied)
    rows = rows[np.argsort(np.isin(rows, were_free), kind="stable")]
    foremost, splits = rows[first_alike(roster.copies[rows])], roster.names["split"]
    leaks = (splits[rows] != splits[foremost]) & np.isin(rows, were_free)
    roster.leave_out(rows[leaks], foremost[leaks])
