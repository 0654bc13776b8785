"""Holds one version's table of samples, finds records in it, and reads them."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from shardsmith.dataset.manifest import Part
from shardsmith.dataset.snapshots import Snapshot
from shardsmith.readers.payloads import Payloads
from shardsmith.report.contents import read_contents, without_folders
from shardsmith.selection.excluding import tidy_entry


class Catalog:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.contents = read_contents(snapshot)
        self._payloads = {part.name: Payloads(snapshot.output, part, snapshot.version) for part in self.contents.parts}
        self._first_rows: dict[str, int] = {}
        firsts = (self._first_rows.setdefault(_spelling(path), row) for row, path in enumerate(self.contents.paths))
        self.files = np.fromiter(firsts, np.int64, len(self))
        """Gives each row the first with its path, as tiles share one."""
        _, firsts_alike, alike = np.unique(self.contents.digests[self.files], return_index=True, return_inverse=True)
        self.images = np.where(self.contents.digests[self.files] > 0, firsts_alike[alike], self.files)
        """Gives each row the first of its image, under any name. An edit applies to all of them."""

    def __len__(self) -> int:
        return len(self.contents.paths)

    def row_of(self, path: str) -> int | None:
        return self._first_rows.get(_spelling(path))

    def rows_of_image(self, row: int) -> np.ndarray:
        order, images = self._by_image
        return order[slice(*np.searchsorted(images, [self.images[row], self.images[row] + 1]))]

    @functools.cached_property
    def _by_image(self) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(self.images, kind="stable")
        return order, self.images[order]

    def split_sizes(self) -> Counter[str]:
        return sum((Counter({part.split: part.records}) for part in self.contents.parts), Counter())

    def class_sizes(self) -> Counter[str]:
        return sum(self.contents.class_sizes.values(), Counter())

    def in_split(self, split: str) -> np.ndarray:
        return np.array([part.split == split for part in self.contents.parts], bool)[self.contents.part_numbers]

    def in_class(self, name: str) -> np.ndarray:
        return np.array([name in labels for labels in self.contents.label_sets])[self.contents.label_numbers]

    def named(self, text: str) -> np.ndarray:
        """Says which rows have the text in their path below the input, in any letter case, or as their whole path."""
        wanted = _spelling(text).casefold()
        found = np.array([wanted in name for name in self._names], bool)
        return found | (self.files == self.row_of(text))

    @functools.cached_property
    def _names(self) -> list[str]:
        shorten = without_folders(self.contents.parts)
        return [_spelling(shorten(path)).casefold() for path in self.contents.paths]

    def in_one_read(self, rows: Iterable[int]) -> list[list[int]]:
        """Groups the rows of each compressed shard, which can only be read from its start. Others stand alone."""

        def source(row: int) -> object:
            return row if self.contents.part(row).compression == "none" else self.contents.place(row).shard.name

        return [list(group) for _, group in itertools.groupby(sorted(set(rows)), source)]

    def read(self, rows: Sequence[int]) -> Iterator[bytes]:
        """Yields the records of rows that rise, and lie in one shard."""
        part = self.contents.part(rows[0])
        start, wanted = self.contents.rows(part).start, set(rows)
        run = self._payloads[part.name].read_run(rows[0] - start, rows[-1] - start + 1)
        return (payload for row, payload in enumerate(run, rows[0]) if row in wanted)

    def read_part(self, part: Part) -> Iterator[bytes]:
        payloads = self._payloads[part.name]
        for shard in (shard for shard in part.shards if shard.records):
            yield from payloads.read_run(payloads.first_of(shard), payloads.first_of(shard) + shard.records)


def _spelling(path: str) -> str:
    """Gives one spelling to the paths that `shardsmith edit` cannot tell apart."""
    return path.strip() if path.isascii() and "\\" not in path else tidy_entry(path)
