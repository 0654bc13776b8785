"""Finds the tables that lie beside an input's images, and the image of each of their rows."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardsmith.common.names import USUAL_SPLITS, split_in_name
from shardsmith.errors import ShardsmithError
from shardsmith.formats.tables import TableRow
from shardsmith.sources.folders.arrangement import Arrangement
from shardsmith.sources.image_index import ImageIndex
from shardsmith.sources.side_files import finding, reading
from shardsmith.sources.side_files.evidence import SideFiles, has_boxes
from shardsmith.sources.table.label_columns import (
    ROBOFLOW_TABLE,
    Choices,
    LabelColumns,
    NoLabelColumn,
    names_image,
)
from shardsmith.sources.table.label_tables import LabelTable
from shardsmith.storage import FileRef


class TableKind(NamedTuple):
    names: str  # a pattern, in lower case; "" for a table that is known by its content
    beats_folders: bool = False  # it is read even where the folders could be classes
    is_sure: bool = False  # its name says that it is about these images
    columns: Choices | None = None
    is_for_columns: bool = False  # it is read only for `--columns` or `--target`


_SPLIT = "(train|training|val|valid|validation|test|testing|dev)"
_KINDS = (
    TableKind(r"metadata\.(csv|jsonl|parquet)", beats_folders=True, is_sure=True),  # Hugging Face
    TableKind(re.escape(ROBOFLOW_TABLE), beats_folders=True, is_sure=True),
    TableKind(r"val_annotations\.txt", columns=Choices(path="1", label="2", split="none")),  # Tiny ImageNet
    TableKind(
        rf"({_SPLIT}[-_ ]?(labels?|set|data)?|labels?([-_ ]?{_SPLIT})?)\.(csv|tsv|jsonl)", beats_folders=True
    ),  # Kaggle
    TableKind(r"captions\.(csv|tsv|txt|jsonl)", is_for_columns=True),  # Flickr8k
)
_ANY_KIND = re.compile("|".join(kind.names for kind in _KINDS))
_NEVER_LABELS = re.compile(r"text|captions?|prompt|description|objects|(.*_)?file_?name|image|id|width|height|split|")
_LISTS = (".txt", ".mat")


class LabelFile(NamedTuple):
    file: FileRef
    kind: TableKind
    columns: LabelColumns
    images: Sequence[str]  # the location for each row, or "" if it names none

    def labelled(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Yields each image that is found, with those of its label cells that are filled."""
        for (_, cells), image in zip(self.columns.rows, self.images, strict=True):
            if image:
                yield image, tuple(cells[at] for at in self.columns.labels if at < len(cells) and cells[at])


def find_tables(found: Arrangement, side_files: SideFiles) -> list[tuple[FileRef, TableKind]]:
    """Finds the tables that have a usual name, or else those that seem to name the images."""
    tops = [found.chain[0], *(area.top for area in found.areas)]
    folders = dict.fromkeys(folder for top in tops for folder in top.descent())
    files = [file for folder in folders for _, file in folder.files if _ANY_KIND.fullmatch(file.name.lower())]
    if files := list(filter(side_files.takes, files)):
        return [(file, kind) for file in files for kind in _KINDS if re.fullmatch(kind.names, file.name.lower())]
    tables = list(filter(_may_hold_labels, side_files.suspects(found.chain[0])))
    splits = {file: finding.split_of_list(file.name) for file in tables}
    if {"train", "validation"} <= set(splits.values()):  # which trainval repeats
        tables = [file for file in tables if splits[file] != "trainval"]
    if len(set(splits.values()) - {None}) > 1:  # a list of all the images repeats those of the splits
        tables = [file for file in tables if splits[file] or not file.name.lower().endswith(_LISTS)]
    return [(file, TableKind("", beats_folders=not file.name.lower().endswith(_LISTS))) for file in tables]


def _may_hold_labels(file: FileRef) -> bool:
    is_table = file.name.lower().endswith((*finding.TABLES, ".json", ".mat"))
    is_of_splits = finding.is_about_splits(file.name) and split_in_name(file.name) not in USUAL_SPLITS
    return is_table and not is_of_splits and not has_boxes(file)


def read_table(
    file: FileRef, kind: TableKind, index: ImageIndex, options: LabelTable, split: str | None, needs_labels: bool = True
) -> LabelFile | None:
    """Reads a table about the images of `split`, or of any, and finds the image of each row.

    It gives None for a table that is about something else than these images, such as a list of classes.
    """
    written = reading.read_cells(file, options.text_encoding, typed=bool(options.wanted))
    if not (found := reading.find_names(file, written, index)):
        if kind.is_sure and index.files and (len(written) < 2 or any(map(names_image, written[-1].cells))):
            raise ShardsmithError(f"{file.location} names none of the images beside it. Mend its paths.")
        return None
    (rows, at), choices = found, kind.columns or options.columns
    first = "".join(rows[0].cells[at : at + 1])
    if not (choices.path or names_image(first)) and first and index.meant(first, file.location):
        choices = choices._replace(path=str(at + 1))  # it has no header, though its names have no extension
    columns = _find_columns(file, rows, choices, options, needs_labels)
    images = reading.images_of(file, columns.rows, columns.path, index, split)
    return LabelFile(file, kind, columns, [each if split in (None, index.splits.get(each)) else "" for each in images])


def _find_columns(
    file: FileRef, rows: Sequence[TableRow], choices: Choices, options: LabelTable, needs_labels: bool
) -> LabelColumns:
    """Finds the table's columns. A test set's table may lack labels, and so may one of captions or boxes."""
    try:
        return options.columns_of(file.location, rows, choices)
    except NoLabelColumn:
        columns = options.columns_of(file.location, rows, choices._replace(label="none"))
        stored = set(columns.further.values())
        may_be_labels = (
            not _NEVER_LABELS.fullmatch(name.lower()) for at, name in enumerate(columns.names) if at not in stored
        )
        if split_in_name(file.name) == "test" or not (needs_labels and any(may_be_labels)):
            return columns
        raise
