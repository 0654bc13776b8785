"""Images that a table beside them labels, as Hugging Face, Roboflow, Kaggle and Tiny ImageNet lay them out."""

import itertools
import logging
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from shardsmith.common.names import some_of, split_in_name
from shardsmith.common.text import counted
from shardsmith.common.threads import batched
from shardsmith.core.samples import Listed, Sample, Skipped, understood
from shardsmith.errors import ShardsmithError, StorageError, UsageError
from shardsmith.sources.class_folders import FolderLayout, folder_format
from shardsmith.sources.folders import agreement, branches, label_files
from shardsmith.sources.folders.arrangement import Area, Arrangement
from shardsmith.sources.folders.branches import Branch
from shardsmith.sources.folders.image_index import ImageIndex
from shardsmith.sources.folders.label_files import Kind, Table
from shardsmith.sources.layouts import Fit
from shardsmith.sources.table.label_tables import LabelTable
from shardsmith.storage import FileRef
from shardsmith.storage.trees import Tree

logger = logging.getLogger(__name__)

_LISTED_AT_ONCE = 10_000


@dataclass(frozen=True, kw_only=True)
class TablesBeside(FolderLayout):
    """Reads the labels from tables. A split that they do not label is read by its folders."""

    name: ClassVar[str] = "metadata"
    options: LabelTable

    def fit(self, root: Tree) -> Fit:
        found = self.arrange(root)
        is_open = self.outright or not all(map(found.gives_classes, found.areas))
        files = [(file, kind) for file, kind in label_files.find_tables(found) if is_open or kind.beats_folders]
        if not files:
            return Fit(False, "no table beside its images is named as their labels")
        index = ImageIndex(found.areas)
        tables = [table for file, kind in files if (table := self._read(file, kind, index, found))]
        if not (areas := self._labelled_areas(found, tables)):
            return Fit(False, f"{files[0][0].name} gives its images no labels")
        tables = [table for table in tables if any(image and image.area in areas for image in table.images)]
        return Fit(True, f"{tables[0].file.name} labels its images", self._pieces(found, index, tables, areas))

    def pieces(self, root: Tree) -> Iterator[Branch]:
        if not (fit := self.fit(root)).fits:
            raise ShardsmithError(f"{self.path} is not laid out as {self.name}: {fit.why}. Give the table as --input.")
        yield from fit.pieces or ()

    def _read(self, file: FileRef, kind: Kind, index: ImageIndex, found: Arrangement) -> Table | None:
        """Gives None for a table that is of no use, or that cannot be read where folders give the classes."""
        try:
            table = label_files.read_table(file, kind, index, self.options)
        except ShardsmithError as error:
            home = label_files.home_of(file, found.areas)
            is_spare = any(map(found.gives_classes, [home] if home else found.areas))
            if is_spare and not (self.outright or isinstance(error, StorageError)):
                return None
            error.args = (f"{error} To do without the table, give --input_format {folder_format(found)}.",)
            raise
        is_wanted = self.options.columns.label or split_in_name(file.name) == "test"
        return table if table and (is_wanted or any(table.columns.label_values())) else None

    def _labelled_areas(self, found: Arrangement, tables: Sequence[Table]) -> set[Area]:
        by_folders = set() if self.outright else set(filter(found.gives_classes, found.areas))
        areas, pairs = set(), {}
        for table in tables:
            for image, labels in table.labelled():
                if image.area not in by_folders and (labels or self.outright):
                    areas.add(image.area)
                elif labels and table.kind.beats_folders:
                    pairs[agreement.class_folder(image.area, image.key, found.prefix), labels, image.area] = table
        if pairs:
            labeller, formats = next(iter(pairs.values())).file.location, (self.name, folder_format(found))
            if not agreement.folders_agree([pair[:2] for pair in pairs], labeller, formats):
                areas |= {area for _, _, area in pairs}
        return areas

    def _pieces(
        self, found: Arrangement, index: ImageIndex, tables: Sequence[Table], areas: Collection[Area]
    ) -> Iterator[Branch]:
        if found.strangers:
            self.settle_doubt(found)
        read = frozenset(table.file.location for table in tables)
        by_folders = [area for area in found.areas if area not in areas]
        others = (branches.by_class(area, found.prefix) for area in by_folders)
        for branch in itertools.chain(branches.outside_areas(found), *others):
            yield branch._replace(read=read)

        labels = f"The labels are in {some_of(sorted({table.file.name for table in tables}))}"
        if classed := [area.split for area in by_folders if area.has_classes]:
            labels += f" (the folders are classes in {some_of(classed)})"
        listed = itertools.chain(
            [understood(found.describe(labels))],
            (branches.ignored(entry, area.split, read) for area, entry in index.others if area in areas),
            self._list_images(found, index, tables, areas),
        )
        yield from (branches.settled(*batch) for batch in batched(listed, _LISTED_AT_ONCE))

    def _list_images(
        self, found: Arrangement, index: ImageIndex, tables: Sequence[Table], areas: Collection[Area]
    ) -> Iterator[Listed]:
        names_give_splits = len({split_in_name(table.file.name) for table in tables} - {None}) > 1
        owners: dict[str, FileRef] = {}
        for table in tables:
            for location in (image.file.location for image in table.images if image and image.area in areas):
                if (other := owners.setdefault(location, table.file)) != table.file:
                    raise ShardsmithError(
                        f"Both {other.location} and {table.file.location} name {location}. Give one of them as --input."
                    )
            split = split_in_name(table.file.name) if names_give_splits else None
            yield from self._list_table(table, split, index, areas, found.prefix)

        unnamed = [image for at, image in index.images.items() if image.area in areas and at not in owners]
        if unnamed:
            message = "Skipping %s that no table names, such as %s."
            logger.warning(message, counted(len(unnamed), "image"), unnamed[0].file.location)
        yield from (Skipped(1, image.area.split) for image in unnamed)

    def _list_table(
        self, table: Table, split: str | None, index: ImageIndex, areas: Collection[Area], prefix: str
    ) -> Iterator[Listed]:
        location, columns = table.file.location, table.columns
        if self.options.fractions and columns.group is not None:
            raise UsageError(f"To keep the groups of {location} together under --splits, give that table as --input.")
        at = columns.path
        rows = [
            row._replace(cells=(*row.cells[:at], image.file.location, *row.cells[at + 1 :])) if image else row
            for row, image in zip(columns.rows, table.images, strict=True)
            if not image or image.area in areas
        ]
        usual = next(image for image in table.images if image and image.area in areas)
        reader = replace(
            self.options, path=location, root=label_files.folder_of(table.file), fractions=None, dataset=""
        )
        wanted, settled = reader.entries_of(
            columns._replace(rows=rows), lambda path: split or index.images.get(path, usual).area.split
        )
        yield from settled
        for path, entry in wanted.items():
            if image := index.images.get(path):
                yield Sample(image.key.removeprefix(prefix), entry.split, (image.file,), entry.labels)
            else:
                yield reader.missing(entry)
