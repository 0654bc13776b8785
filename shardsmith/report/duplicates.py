"""Finds the groups of copies that harm a dataset: those that cross splits, and those whose labels disagree."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from shardsmith.common.arrays import turns
from shardsmith.dataset.logs import Copies
from shardsmith.report.contents import Contents

_MOST_PATHS = 100
_ROWS_AT_ONCE = 200_000  # judging them takes over a dozen columns


class CopyGroup(NamedTuple):
    rows: list[int]  # at most 100, in which each split and label comes as early as it can
    size: int
    exact: bool
    leak: bool
    conflict: bool


@dataclass(frozen=True)
class Duplicates:
    groups: list[CopyGroup]  # leaks first, then the largest
    harmless: int  # further records that repeat one of the same part and label

    @property
    def copies(self) -> Copies:
        return Copies(sum(group.leak for group in self.groups), sum(group.conflict for group in self.groups))


def find_duplicates(contents: Contents, leaders: np.ndarray) -> Duplicates:
    """Finds the groups of copies that harm the dataset. `leaders` are the first row of each row's group."""
    has_copy = np.zeros(len(leaders), bool)
    has_copy[leaders[leaders != np.arange(len(leaders))]] = True
    has_copy = has_copy[leaders]
    shares = -(-int(has_copy.sum()) // _ROWS_AT_ONCE)
    found = [_among(contents, leaders, np.flatnonzero(has_copy & (leaders % shares == each))) for each in range(shares)]
    groups = [group for each in found for group in each.groups]
    groups.sort(key=lambda group: (not group.leak, -group.size, leaders[group.rows[0]]))
    return Duplicates(groups, sum(each.harmless for each in found))


def _among(contents: Contents, leaders: np.ndarray, rows: np.ndarray) -> Duplicates:
    """Takes the rows of some whole groups, and gives those in any order."""
    _, owners, counts = np.unique(leaders[rows], return_inverse=True, return_counts=True)
    split_names = [part.split for part in contents.parts]
    parts, labels = contents.part_numbers[rows], contents.label_numbers[rows]
    splits = np.array([split_names.index(name) for name in split_names])[parts]

    def kinds(values: np.ndarray, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Counts how many different values each group has."""
        groups = owners[among]
        return np.bincount(groups[turns(groups, values[among]) == 0], minlength=len(counts))

    # A frame's label says what happens next, so frames that look alike may well differ in it.
    is_frame = np.array([part.is_in_time_order for part in contents.parts])[parts]
    leaks, conflicts = kinds(splits) > 1, kinds(labels, (labels > 0) & ~is_frame) > 1
    exact = kinds(contents.digests[rows]) == 1
    harmful = leaks | conflicts
    harmless = int((counts - kinds(parts))[~harmful & (kinds(parts, is_frame) == 0)].sum())

    # A lone validation copy among a million training ones must be among the paths that are listed.
    in_kind = turns(owners, splits, labels)
    by_turn = np.argsort(in_kind, kind="stable")
    in_split = np.empty_like(in_kind)
    in_split[by_turn] = turns(owners[by_turn], splits[by_turn])
    ordered = rows[np.lexsort((splits, in_split, in_kind, owners))]
    starts = np.cumsum(counts) - counts
    columns = (column[harmful].tolist() for column in (starts, counts, exact, leaks, conflicts))
    groups = [
        CopyGroup(ordered[start : start + min(count, _MOST_PATHS)].tolist(), count, *traits)
        for start, count, *traits in zip(*columns, strict=True)
    ]
    return Duplicates(groups, harmless)


def to_json_lines(duplicates: Duplicates, contents: Contents) -> bytes:
    splits = [part.split for part in contents.parts]
    paths = contents.paths.of(row for group in duplicates.groups for row in group.rows)

    def lines() -> Iterator[bytes]:
        for group in duplicates.groups:
            line = {
                "count": group.size,
                "match": "exact" if group.exact else "near",
                "leak": group.leak,
                "conflict": group.conflict,
                "paths": [paths[row] for row in group.rows],
                "splits": [splits[number] for number in contents.part_numbers[group.rows].tolist()],
                "labels": [contents.label_sets[number] for number in contents.label_numbers[group.rows].tolist()],
            }
            yield json.dumps(line).encode() + b"\n"

    return b"".join(lines())
