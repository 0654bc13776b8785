"""Lists a table of millions of rows, which one worker reads through twice and never holds.

The first pass keeps a few rows that show all that the columns can hold. The second deals the entries into blocks of
neighbouring paths, so that the rows of one image meet, and workers finish the blocks in parallel.
"""

import bisect
import itertools
import marshal
import operator
import os
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from shardsmith.errors import ShardsmithError
from shardsmith.formats import limits
from shardsmith.formats.tables import TableRow
from shardsmith.sources.table import table_paths
from shardsmith.sources.table.entries import TableEntry, claim_group

BLOCK_ROWS = 100_000  # a table with fewer is listed whole
_SAMPLED_IN_A_BLOCK = 200
_FIRST_ROWS = 1000
_MOST_VALUES = 1000  # of a column. One with more is none of splits or of marks
_PACKED_AT_ONCE = 1000
_REMOTE_BLOCKS = 5  # are joined, since each may have to list the same folder of a bucket


class Excerpt(NamedTuple):
    telling: list[TableRow]  # the first rows, a sample of the others, and the first with each value of a column
    sampled: list[TableRow]  # evenly


def excerpt(table: str, rows: Iterable[TableRow]) -> Excerpt:
    step, count, width = max(1, BLOCK_ROWS // _SAMPLED_IN_A_BLOCK), 0, 0
    telling, sampled = [], []
    watched: dict[int, set[str]] = {}
    for count, row in enumerate(rows, 1):
        cells, is_new = row.cells, count <= _FIRST_ROWS
        if len(cells) > width:
            watched |= {at: set() for at in range(width, len(cells))}
            width = len(cells)
        for at, values in watched.items():
            if at < len(cells) and cells[at] not in values:
                values.add(cells[at])
                is_new = True
        if is_new:
            watched = {at: values for at, values in watched.items() if len(values) <= _MOST_VALUES}
        if not count % step:
            sampled.append(row)
            if count > limits.MOST_ROWS:
                raise ShardsmithError(
                    f"{table} is over the limit of {limits.MOST_ROWS:,} rows. Divide it, and use --append."
                )
        if is_new or not count % step:
            telling.append(row)
    return Excerpt(telling, sampled)


class Blocks:
    """Holds entries as a few bytes each, and notes those that bear on the whole table."""

    def __init__(self, table: str, root: str, sampled_paths: Sequence[str], is_remote: bool) -> None:
        self._table, self._root = table, root
        step = _SAMPLED_IN_A_BLOCK * (_REMOTE_BLOCKS if is_remote else 1)
        self._bounds = sorted(table_paths.resolve(root, path) for path in sampled_paths)[step::step]
        self._packed: dict[int, list[bytes]] = defaultdict(list)
        self.kinds: dict[tuple[tuple[str, ...], str], TableEntry] = {}  # the first entry with each labels and split
        self.leaders: dict[str, TableEntry] = {}  # of each group
        # Paths that have no more in common than all do, and whether each is near the root.
        self.outermost: dict[str, bool] = {}

    def add(self, entries: Iterable[TableEntry]) -> None:
        loose: dict[int, list[tuple[object, ...]]] = defaultdict(list)
        starts: dict[bool, str] = {}  # what all paths near the root have in common, and all that are far
        root, inside = self._root, f"{self._root}/"
        for _, repeats in itertools.groupby(entries, operator.itemgetter(1, 2, 3, 4)):
            entry = next(repeats)
            path = table_paths.resolve(root, entry.path)
            is_near = path != entry.path or path.startswith(inside)
            if is_near not in starts or not path.startswith(starts[is_near]):
                self.outermost[path] = is_near
                starts[is_near] = os.path.commonprefix([starts.get(is_near, path), path])  # noqa: RUF071
            self.kinds.setdefault((entry.labels, entry.split), entry)
            if entry.group and entry.split:
                claim_group(self._table, self.leaders, entry)
            (batch := loose[block := bisect.bisect(self._bounds, path)]).append(entry[:5])
            if len(batch) == _PACKED_AT_ONCE:
                self._packed[block].append(_pack(loose.pop(block)))
        for block, batch in loose.items():
            self._packed[block].append(_pack(batch))

    def take(self, finish: Callable[[TableEntry], TableEntry] | None) -> Iterator[list[bytes]]:
        for block in sorted(self._packed):
            packed = self._packed.pop(block)
            yield [_pack([finish(entry)[:5] for entry in unpack(packed)])] if finish else packed


def _pack(entries: Sequence[tuple[object, ...]]) -> bytes:
    return zlib.compress(marshal.dumps(entries), 1)  # type: ignore[arg-type]


def unpack(packed: Iterable[bytes]) -> list[TableEntry]:
    return [TableEntry(*values) for batch in packed for values in marshal.loads(zlib.decompress(batch))]
