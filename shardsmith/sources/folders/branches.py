"""Divides folders into pieces that workers list."""

import itertools
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

from shardsmith.core.statistics import understood
from shardsmith.samples import Ignored, Listed, Rejection, Sample, Skipped
from shardsmith.sources.folders.arrangement import Area, Arrangement
from shardsmith.sources.folders.explored import Explored
from shardsmith.trees import Entry, KnownFiles, Tree, is_hidden, is_image

_FILES_AT_ONCE = 2000


class Branch(NamedTuple):
    """Holds files whose images all have one split and one class."""

    tree: Tree
    split: str  # "" if the folders do not say
    class_name: str | None
    needs_class: bool = False  # these files lie beside folders that are classes
    is_skipped: bool = False
    prefix: str = ""  # the wrappers, which are left out of keys so that an archive and its contents agree
    settled: Sequence[Listed] = ()
    read: frozenset[str] = frozenset()  # the locations of label files that are used

    def listed(self) -> Iterator[Listed]:
        yield from self.settled
        classes = () if self.class_name is None else (self.class_name,)
        for key, file in self.tree.walk():
            if not is_image(key):
                yield ignored((key, file), self.split, self.read)
            elif self.is_skipped:
                yield Skipped(1, self.split)
            elif self.needs_class:
                yield Rejection(file.location, "no_class", "it is outside the class folders", self.split)
            else:
                yield Sample(key.removeprefix(self.prefix), self.split, (file,), classes)


def ignored(entry: Entry, split: str, read: Container[str] = ()) -> Ignored:
    """Counts a file that is no image. It is named as unread unless it is hidden, or its location is in `read`."""
    key, file = entry
    return Ignored(1, split, "" if is_hidden(key) or file.location in read else file.location)


def settled(*listed: Listed) -> Branch:
    """Makes a piece of what is listed already."""
    return Branch(KnownFiles(()), "", None, settled=listed)


def in_batches(entries: Sequence[Entry]) -> Iterator[KnownFiles]:
    """Divides one folder's files, in the order of their names, without parting an image from its caption."""

    def stem(entry: Entry) -> str:
        return entry[0].rpartition("/")[2].partition(".")[0]

    batch: list[Entry] = []
    for _, alike in itertools.groupby(sorted(entries, key=stem), stem):
        batch += alike
        if len(batch) >= _FILES_AT_ONCE:
            yield KnownFiles(batch)
            batch = []
    if batch:
        yield KnownFiles(batch)


def contents(folder: Explored, but: Sequence[Explored], split: str = "", **fields: Any) -> Iterator[Branch]:
    """Divides all that a folder holds, bar some of its subfolders, into branches that have no class."""
    left_out = set(but)
    yield from (Branch(batch, split, None, **fields) for batch in in_batches(folder.files))
    for below in (below for below in folder.folders.values() if below not in left_out):
        branch = Branch(below.tree, split, None, **fields)
        said = understood(f"Skipping the images in {below.key}/, which are not those of the splits' lists.")
        yield branch._replace(is_skipped=True, settled=[said]) if below.is_aside else branch


def outside_areas(found: Arrangement) -> Iterator[Branch]:
    """Accounts for what lies beside the wrappers and the splits."""
    yield from _beside(found.chain, "")
    if found.has_splits:
        yield from contents(found.chain[-1], [*(area.top for area in found.areas), *found.strangers], needs_class=True)
        yield from (Branch(folder.tree, "", None, is_skipped=True) for folder in found.strangers)


def by_class(area: Area, prefix: str) -> Iterator[Branch]:
    """Takes each folder for a class. An area that has none is unlabelled."""
    if not area.has_classes:
        yield from unlabelled(area, prefix)
        return
    yield from _beside(area.chain, area.split)
    yield from (Branch(batch, area.split, None, needs_class=True) for batch in in_batches(area.inner.files))
    yield from (
        Branch(folder.tree, area.split, name, is_skipped=folder.is_aside, prefix=prefix)
        for name, folder in area.inner.folders.items()
    )


def unlabelled(area: Area, prefix: str) -> Iterator[Branch]:
    for folder in area.chain:
        yield from contents(folder, area.chain, area.split, prefix=prefix)


def _beside(chain: Sequence[Explored], split: str) -> Iterator[Branch]:
    for folder, below in itertools.pairwise(chain):
        yield from contents(folder, [below], split, needs_class=True)
