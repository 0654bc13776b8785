"""Holds a layout's listing against the side files that the layout left unread. Each is read, or stops the run."""

import functools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any

from shardsmith.common.names import some_of
from shardsmith.core.splitting import is_held_out
from shardsmith.core.statistics import understood
from shardsmith.errors import Undecided, UsageError
from shardsmith.formats import recognising, text_files
from shardsmith.samples import Ignored, Sample
from shardsmith.sources.boxes import coco, cvat, labelme, table_columns, voc, yolo_lines
from shardsmith.sources.folders.explored import Explored, explored
from shardsmith.sources.image_index import ImageIndex
from shardsmith.sources.layouts import Amender, Amendment, InputLayout, Item, Pending
from shardsmith.sources.side_files import finding, reading, splits
from shardsmith.sources.side_files.reading import SideTable
from shardsmith.storage import FileRef
from shardsmith.trees import Tree

Unreadable = dict[FileRef, str]  # the files that cannot be read, each with a sentence that says why


@dataclass(frozen=True, kw_only=True)
class SideFiles(Amender):
    """Gives samples the splits that side files state. It serves as it is where they have boxes, masks or frames."""

    input: str
    chosen: Sequence[str] | None = None  # `--side_files`
    split_values: Mapping[str, str] = field(default_factory=dict)
    offers_columns: bool = False  # the job could store further columns, and the user has asked for none
    text_encoding: str | None = None
    read_elsewhere: Collection[str | None] = ()  # the files that flags name

    def takes(self, file: FileRef) -> bool:
        is_chosen = self.chosen is None or any(_matches(file, pattern) for pattern in self.chosen)
        return is_chosen and file.location not in self.read_elsewhere

    def suspects(self, top: Explored) -> list[FileRef]:
        if self.chosen == (finding.NONE,):
            return []
        found = finding.search(top)
        for pattern in self.chosen or ():
            if not any(_matches(file, pattern) for file in (*found.candidates, *(file for _, file in top.first_files))):
                raise UsageError(f"{self.input} has no side file {pattern}. Check --side_files.")
        return list(filter(self.takes, found.suspects))

    def amendment(self, layout: InputLayout, root: Tree) -> Amendment | None:
        files = self.suspects(explored(root))
        return functools.partial(self.amend, files, layout.reads_splits) if files else None

    def amend(self, files: Sequence[FileRef], has_own_splits: bool, listed: Sequence[Item]) -> Iterator[Item]:
        samples: list[Any] = [item for item in listed if isinstance(item, Sample | Pending)]
        is_divided = any(sample.split for sample in samples)
        tables, doubts = self.read(files, listed, samples)
        for file in list(doubts):  # another task's annotations are lost to this one only if they divide the images
            if has_boxes(file) and (is_divided or not is_held_out(finding.split_of_list(file.name) or "")):
                del doubts[file]
        stated = splits.stated_in(tables)
        for table in tables:
            if columns := [table.heading(at) or str(at + 1) for at in values_in(table)]:
                said = f"{table.file.name} describes the images too: --columns takes {some_of(columns)}."
                yield from [understood(said)] if self.offers_columns else ()
            elif table.file not in stated and not (has_own_splits and is_divided):
                doubts |= partial_list(table, len(samples))
        stated = {} if has_own_splits and is_divided else stated
        splits.refuse_folds(stated)
        self.refuse(doubts, files)
        yield from others(listed, {file.location for file in stated})
        yield from splits.divide(samples, stated, self.split_values) if stated else samples

    def read(
        self, files: Sequence[FileRef], listed: Sequence[Item], samples: Sequence[Sample | Pending]
    ) -> tuple[list[SideTable], Unreadable]:
        """Gives the unread files that name the samples: those that are tables, and those that are not."""
        unread = {item.path for item in listed if isinstance(item, Ignored)}
        files = [file for file in files if file.location in unread]
        index = ImageIndex.of(((sample.files[0], sample.split) for sample in samples if files), self.input)
        tables, doubts, numbered = [], {}, dict[str, str]()
        for file in sorted(files, key=lambda file: finding.is_about_splits(file.name)):  # they may go by numbers
            rows = [] if has_boxes(file) else reading.read_cells(file, self.text_encoding)
            table = reading.match(file, rows, index, numbered if finding.is_about_splits(file.name) else {})
            if table and not table_columns.find_columns(table.header):
                tables.append(table)
                if table.name_column == 1 and _are_ids(ids := table.column(0)):
                    numbered = {number: image for image, number in ids.items()}
            elif (
                table
                or reading.names_images(file, index)
                or (finding.is_matlab(file) and finding.speaks_of_splits(file))
            ):
                doubts[file] = describe(file)
        return tables, doubts

    def refuse(
        self, doubts: Unreadable, files: Sequence[FileRef], choices: Mapping[str, Mapping[str, str]] = {}
    ) -> None:
        """Raises at the first doubt, and offers to go on with the rest of the `files`."""
        if doubts:
            names = {file.name for file in doubts}
            rest = finding.only(file for file in files if file.name not in names)
            without = f"do without {some_of(sorted(names), 3)}" if doubts.keys() <= set(files) else "do without them"
            raise Undecided.between(next(iter(doubts.values())), {**choices, without: rest})


def _matches(file: FileRef, pattern: str) -> bool:
    return fnmatchcase(file.location, f"*/{pattern}")


def has_boxes(file: FileRef) -> bool:
    """Says whether a file is in a format that `detection` reads, or is COCO's for another task."""
    start = text_files.start_of(file)
    signs = (
        coco.is_coco,
        cvat.is_cvat,
        labelme.is_labelme,
        voc.CONTENT.search,
        table_columns.has_boxes,
        yolo_lines.has_boxes,
    )
    return not finding.is_matlab(file) and (coco.PANOPTIC in start or any(sign(start) for sign in signs))


def describe(file: FileRef) -> str:
    if kind := recognising.foreign_format(file.name, text_files.start_of(file)):
        return recognising.refusal(file.location, kind)
    if has_boxes(file):
        return f"{file.location} seems to be in a format that `shardsmith detection` or `segmentation` reads."
    kind = file.name.rpartition(".")[2].upper().replace("TXT", "text")
    return f"{file.location} speaks of the images, in {kind} of a kind that no job reads. {recognising.OWN_SOURCE}"


def values_in(table: SideTable) -> list[int]:
    """Gives the columns that hold more than the images' names, numbers and splits."""
    split = splits.split_column(table)
    return [at for at in table.further() if at != split and (at > table.name_column or not _are_ids(table.column(at)))]


def partial_list(table: SideTable, images: int) -> Unreadable:
    problem = "lists some of the images, and not what for. Name it after their split, or give it to --exclude."
    return {table.file: f"{table.file.location} {problem}"} if len(dict(table.rows)) < images else {}


def _are_ids(cells: dict[str, str]) -> bool:
    return len(set(cells.values())) == len(cells) > 1 and all(map(str.isdecimal, cells.values()))


def others(listed: Sequence[Item], read: Collection[str]) -> Iterator[Any]:
    """Passes on all but the samples. The files that are now `read` are no longer named as unread."""
    for item in listed:
        if not isinstance(item, Sample | Pending):
            yield item._replace(path="") if isinstance(item, Ignored) and item.path in read else item
