"""Lists images that a table beside them labels, as Hugging Face, Roboflow, Kaggle and Tiny ImageNet lay them out."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from shardsmith.common.alerts import warn
from shardsmith.common.names import some_of, split_in_name
from shardsmith.common.text import counted
from shardsmith.common.threads import batched
from shardsmith.core.columns import ColumnStats
from shardsmith.core.statistics import understood
from shardsmith.errors import ShardsmithError, StorageError, Undecided
from shardsmith.samples import Cells, Listed, Rejection, Sample, Skipped
from shardsmith.sources.captions import caption_files
from shardsmith.sources.class_folders import FolderLayout
from shardsmith.sources.folders import agreement, branches
from shardsmith.sources.folders.arrangement import Area, Arrangement
from shardsmith.sources.folders.branches import Branch
from shardsmith.sources.image_index import ImageIndex
from shardsmith.sources.layouts import Fit
from shardsmith.sources.side_files import finding, label_files
from shardsmith.sources.side_files.evidence import SideFiles
from shardsmith.sources.side_files.label_files import LabelFile, TableKind
from shardsmith.sources.table import further_columns
from shardsmith.sources.table.label_columns import NoSuchColumn
from shardsmith.sources.table.label_tables import LabelTable
from shardsmith.storage import FileRef
from shardsmith.trees import Entry, Tree, is_image

_LISTED_AT_ONCE = 10_000


class _Image(NamedTuple):
    key: str
    file: FileRef
    area: Area


class _TablesFound(NamedTuple):
    found: Arrangement
    images: Mapping[str, _Image]  # by location
    others: Sequence[tuple[Area, Entry]]  # the files that are no images
    tables: Sequence[LabelFile]
    areas: Collection[Area]  # those that the tables list
    labelled: Collection[Area]  # and label. In the others they give only further columns

    def describe(self) -> str:
        found, names = self.found, some_of(sorted({table.file.name for table in self.tables}))
        labels = f"The {'labels' if self.labelled else 'columns'} are in {names}"
        unlabelled = (area for area in found.areas if area not in self.labelled and area.has_classes)
        if classed := [area.split for area in unlabelled if area not in self.areas or found.gives_classes(area)]:
            labels += f" (the folders are classes{f' in {some_of(classed)}' if found.has_splits else ''})"
        return found.describe(labels)

    def sample(
        self,
        image: _Image,
        split: str,
        labels: tuple[str, ...] = (),
        extra: Cells | list[Cells] | None = None,
        group: str = "",
    ) -> Sample | Rejection:
        if not labels and image.area not in self.labelled and self.found.gives_classes(image.area):
            labels = (agreement.class_folder(image.area, image.key, self.found.prefix),)
            if not labels[0]:
                return Rejection(image.file.location, "no_class", "it is outside the class folders", split)
        return Sample(image.key.removeprefix(self.found.prefix), split, (image.file,), labels, extra, group)


@dataclass(frozen=True, kw_only=True)
class TablesBeside(FolderLayout):
    """Reads the labels and further columns from tables. A split that they do not label is read by its folders."""

    name: ClassVar[str] = "metadata"
    options: LabelTable
    side_files: SideFiles
    keeps_folders: bool = False  # as classes, where there are any

    def fit(self, root: Tree) -> Fit:
        found = self.arrange(root)
        wanted = self.options.wanted
        is_open = self.outright or wanted or not all(map(found.gives_classes, found.areas))
        files = [
            (file, kind)
            for file, kind in label_files.find_tables(found, self.side_files)
            if is_open or self._beats_folders(kind)
        ]
        if not (files := [(file, kind) for file, kind in files if wanted or not kind.is_for_columns]):
            return Fit(False, "no table beside its images names them")
        entries = [(area, entry) for area in found.areas for entry in area.top.walk()]
        images = {file.location: _Image(key, file, area) for area, (key, file) in entries if is_image(key)}
        read = self._read_all(
            files, found, ImageIndex.of(((each.file, each.area.split) for each in images.values()), self.path)
        )
        tables = list(filter(self._is_of_use, read))
        labelled = self._labelled_areas(found, tables, images)
        described = {images[image].area for table in tables if table.columns.further for image in table.images if image}
        if not (areas := labelled | described):
            for table in () if wanted else read:
                further_columns.mention_unused(table.file.location, table.columns)
            return Fit(False, f"{files[0][0].name} gives its images no labels")
        tables = self._without_rivals(found, tables, {at for at, image in images.items() if image.area in areas})
        others = [(area, entry) for area, entry in entries if not is_image(entry[0])]
        reading = _TablesFound(found, images, others, tables, areas, labelled)
        return Fit(True, f"{tables[0].file.name} labels its images", self._pieces(reading))

    def _beats_folders(self, kind: TableKind) -> bool:
        return kind.beats_folders and not self.keeps_folders

    def pieces(self, root: Tree) -> Iterator[Branch]:
        if not (fit := self.fit(root)).fits:
            raise ShardsmithError(f"{self.path} is not laid out as {self.name}: {fit.why}. Give the table as --input.")
        yield from fit.pieces or ()

    def list_piece(self, piece: Any) -> Iterable[Listed]:
        return piece.listed()

    def _read_all(
        self, files: Sequence[tuple[FileRef, TableKind]], found: Arrangement, index: ImageIndex
    ) -> list[LabelFile]:
        """Leaves out a table about something else, and one that cannot be read where folders give the classes."""
        wanted, read, lacking = self.options.wanted, list[LabelFile](), []
        for file, kind in files:
            home = next((area for area in found.areas if _holds(area, file)), None)
            named = [home] if home else [area for area in found.areas if area.split == split_in_name(file.name)]
            split = next((area.split for area in named if area.split), None)
            is_spare = not self.outright and any(map(found.gives_classes, [home] if home else found.areas))
            try:
                read += filter(None, [label_files.read_table(file, kind, index, self.options, split, not is_spare)])
            except NoSuchColumn as error:  # as a test set's table, or a list of a split, may well
                lacking += [] if is_spare and not wanted else [error]
            except ShardsmithError as error:
                if not is_spare or wanted or isinstance(error, StorageError):
                    error.args = (f"{error} To do without the side files, give --side_files {finding.NONE}.",)
                    raise
        if lacking and not read:
            raise lacking[0]
        if read and wanted:  # one table may lack a column, as a test set's lacks the target
            stored = _stored(read) + further_columns.captions_to_find(wanted, _stored(read))
            widest = max(read, key=lambda table: table.columns.width)
            wanted.check_found(stored, widest.file.location, widest.columns.names)
        return read

    def _is_of_use(self, table: LabelFile) -> bool:
        is_test = split_in_name(table.file.name) == "test" and (table.kind.names or table.columns.header)
        is_wanted = self.options.columns.label or table.columns.further or is_test
        return bool(is_wanted or any(table.columns.label_values()))

    def _labelled_areas(
        self, found: Arrangement, tables: Sequence[LabelFile], images: Mapping[str, _Image]
    ) -> set[Area]:
        by_folders = set() if self.outright else set(filter(found.gives_classes, found.areas))
        areas, pairs = set(), {}
        for table in tables:
            for (key, _, area), labels in ((images[image], labels) for image, labels in table.labelled()):
                if area not in by_folders and (labels or self.outright):
                    areas.add(area)
                elif labels and self._beats_folders(table.kind):
                    pairs[agreement.class_folder(area, key, found.prefix), labels, area] = table.file
        if pairs:
            labellers = set(pairs.values())
            without = finding.only(file for file in self.side_files.suspects(found.chain[0]) if file not in labellers)
            labeller = next(iter(pairs.values())).location
            if not agreement.folders_agree([pair[:2] for pair in pairs], labeller, self.name, without):
                areas |= {area for _, _, area in pairs}
        return areas

    def _without_rivals(self, found: Arrangement, tables: Sequence[LabelFile], images: set[str]) -> list[LabelFile]:
        """Keeps the tables that name some of these images. One that only lists them gives way to one that says more."""
        owners: dict[str, FileRef] = {}
        rivals: dict[FileRef, str] = {}  # each with an image
        for table in sorted(tables, key=_is_bare):
            own = images.intersection(table.images)
            if not (shared := own.intersection(owners)):
                owners |= dict.fromkeys(own, table.file)
            elif not (_is_bare(table) and shared == own):
                rivals |= dict.fromkeys([owners[min(shared)], table.file], min(shared))
        if rivals:
            first, second, *_ = rivals
            problem = f"Both {first.location} and {second.location} name {rivals[second]}."
            files = {*rivals, *self.side_files.suspects(found.chain[0])}
            raise Undecided.between(problem, finding.one_family_each(list(rivals), sorted(files)))
        kept = set(owners.values())
        return [table for table in tables if table.file in kept]

    def _pieces(self, reading: _TablesFound) -> Iterator[Branch]:
        found, images, files, tables, areas, _ = reading
        if found.strangers:
            self.settle_doubt(found)
        wanted, texts = self.options.wanted, []
        if wanted and further_columns.captions_to_find(wanted, _stored(tables)):
            texts = list(caption_files(images, (file for _, (_, file) in files)).values())
        read = frozenset(table.file.location for table in tables)
        by_folders = [area for area in found.areas if area not in areas]
        others = (branches.by_class(area, found.prefix) for area in by_folders)
        for branch in itertools.chain(branches.outside_areas(found), *others):
            yield branch._replace(read=read)

        read |= {file.location for file in texts}
        listed = itertools.chain(
            [understood(reading.describe())],
            (
                ColumnStats(without_targets={area.split: area.top.path})
                for area in by_folders
                if wanted and wanted.targets
            ),
            (branches.ignored(entry, area.split, read) for area, entry in files if area in areas),
            self._list_images(reading, texts),
        )
        yield from (branches.settled(*batch) for batch in batched(listed, _LISTED_AT_ONCE))

    def _list_images(self, reading: _TablesFound, texts: Sequence[FileRef]) -> Iterator[Listed]:
        _, images, _, tables, areas, labelled = reading
        names_give_splits = len(set(map(_split_of, tables)) - {None}) > 1
        for table in tables:
            yield from self._list_table(reading, table, _split_of(table) if names_give_splits else None, texts)
        named = {image for table in tables for image in table.images}
        unnamed = [image for at, image in images.items() if image.area in areas and at not in named]
        if self.options.wanted and not self.options.wanted.targets:  # all that these lack may be missing
            bare = (reading.sample(image, image.area.split) for image in unnamed if image.area not in labelled)
            yield from self.captions.add_to(bare, texts) if self.captions and texts else bare
            unnamed = [image for image in unnamed if image.area in labelled]
        if unnamed:
            message = "Skipping %s that no table names, such as %s."
            warn(message, counted(len(unnamed), "image"), unnamed[0].file.location)
        yield from (Skipped(1, image.area.split) for image in unnamed)

    def _list_table(
        self, reading: _TablesFound, table: LabelFile, split: str | None, texts: Sequence[FileRef]
    ) -> Iterator[Listed]:
        location, columns, images = table.file.location, table.columns, reading.images
        if not any(image and images[image].area in reading.labelled for image in table.images):
            columns = columns._replace(labels=())  # they only repeat the folders
        at = columns.path
        rows = [
            row._replace(cells=(*row.cells[:at], image, *row.cells[at + 1 :])) if image else row
            for row, image in zip(columns.rows, table.images, strict=True)
            if not image or images[image].area in reading.areas
        ]
        usual = next(images[image] for image in table.images if image and images[image].area in reading.areas)
        reader = replace(self.options, path=location, root=location.rpartition("/")[0], dataset="")
        entries, settled = reader.entries_of(
            columns._replace(rows=rows), lambda path: split or images.get(path, usual).area.split, texts
        )
        yield from settled
        for path, entry in entries.items():
            image = images.get(path)
            yield (
                reading.sample(image, entry.split, entry.labels, entry.extra, entry.group)
                if image
                else reader.missing(entry)
            )


def _holds(area: Area, file: FileRef) -> bool:
    return any(other == file for folder in area.top.descent() for _, other in folder.files)


def _is_bare(table: LabelFile) -> bool:
    return not (table.columns.further or any(table.columns.label_values()))


def _split_of(table: LabelFile) -> str | None:
    split = finding.split_of_list(table.file.name)
    return "train" if split == "trainval" else split


def _stored(tables: Sequence[LabelFile]) -> list[str]:
    return [name for table in tables for name in table.columns.further]
