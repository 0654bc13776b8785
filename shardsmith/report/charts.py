"""Computes the figures behind the page's bars. Each has a bounded number of rows, whatever the dataset's size."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shardsmith.dataset.manifest import Part
from shardsmith.report.contents import Contents
from shardsmith.report.sampling import spread

_CLASS_ROWS = 30
_CLASS_COLUMNS = 4
_COLUMNS = 120
_REASONS = 20
_FILES_A_REASON = 20
_SIDE_EDGES = [1, *(2**power for power in range(4, 14))]


class ClassBalance(NamedTuple):
    parts: list[str]
    classes: int
    rows: list[tuple[str, list[int]] | None]  # None stands for those left out
    largest: list[int]  # in each part
    profile: list[int]  # the first part's sizes, largest first, if there are too many to list


class Reason(NamedTuple):
    name: str
    files: int
    examples: Sequence[Mapping[str, str]]


class Sizes(NamedTuple):
    heights: list[int]  # least, median and greatest
    widths: list[int]
    by_longer_side: list[tuple[str, int]]
    commonest: list[tuple[str, int]]


def class_balance(contents: Contents) -> ClassBalance | None:
    sizes = dict(list(contents.class_sizes.items())[:_CLASS_COLUMNS])
    if not sizes:
        return None
    names = {name for part in contents.parts if part.name in sizes for name in (*part.classes, *sizes[part.name])}
    table = [(name, [counts[name] for counts in sizes.values()]) for name in sorted(names)]
    table.sort(key=lambda row: row[1], reverse=True)
    largest = [max(counts.values()) for counts in sizes.values()]
    if len(table) <= _CLASS_ROWS:
        return ClassBalance(list(sizes), len(table), [*table], largest, [])
    ends = _CLASS_ROWS // 3
    profile = [table[number][1][0] for number in spread(_COLUMNS, len(table))]
    return ClassBalance(list(sizes), len(table), [*table[:ends], None, *table[-ends:]], largest, profile)


def image_sizes(contents: Contents) -> Sizes | None:
    sizes = contents.sizes[contents.sizes[:, 0] > 0].astype(np.int64)
    if not len(sizes):
        return None
    ordered = np.sort(sizes, 0)[[0, len(sizes) // 2, -1]]
    bins = np.bincount(np.searchsorted(_SIDE_EDGES, sizes.max(1), "right") - 1).tolist()
    names = [f"{low:,} to {high - 1:,}" for low, high in itertools.pairwise(_SIDE_EDGES)]
    bars = list(zip([*names, f"{_SIDE_EDGES[-1]:,} or more"], bins, strict=False))
    packed, counts = np.unique(sizes[:, 0] << 32 | sizes[:, 1], return_counts=True)
    commonest = [
        (f"{packed[number] & 0xFFFFFFFF} \N{MULTIPLICATION SIGN} {packed[number] >> 32}", int(counts[number]))
        for number in np.argsort(-counts, kind="stable")[:5]
    ]
    first = next(number for number, count in enumerate(bins) if count)
    return Sizes(ordered[:, 0].tolist(), ordered[:, 1].tolist(), bars[first:], commonest)


def shard_profile(part: Part) -> list[int]:
    shards = part.shards
    return [shards[number].bytes for number in spread(_COLUMNS, len(shards))]


def by_reason(lines: Sequence[Mapping[str, str]]) -> list[Reason]:
    groups = defaultdict(list)
    for line in lines:
        groups[line["reason"]].append(line)
    counts = Counter({name: len(group) for name, group in sorted(groups.items())})
    return [Reason(name, count, groups[name][:_FILES_A_REASON]) for name, count in counts.most_common(_REASONS)]
