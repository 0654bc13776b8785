"""Lists the layouts of labelled images, in the order in which they are tried."""

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from shardsmith.core.parts import Source
from shardsmith.dataset import manifest
from shardsmith.errors import UsageError
from shardsmith.samples import Listed
from shardsmith.sources.class_files import ClassFiles
from shardsmith.sources.class_folders import InClasses, InSplits, SplitsInClasses, Unlabelled
from shardsmith.sources.folders.explored import ExploredInput
from shardsmith.sources.layouts import Fit, InputLayout, Recognised
from shardsmith.sources.shards.members import MemberReader
from shardsmith.sources.shards.parquet_images import ParquetImages
from shardsmith.sources.side_files.classes import ClassSideFiles, Depth
from shardsmith.sources.side_files.evidence import SideFiles
from shardsmith.sources.side_files.tables_beside import TablesBeside
from shardsmith.sources.table.label_tables import LabelTable
from shardsmith.sources.urls.url_lists import UrlList
from shardsmith.trees import Input, Tree


@dataclass(frozen=True)
class TableFile(InputLayout):
    name: ClassVar[str] = "table"
    table: LabelTable

    def fit(self, root: Tree) -> Fit:
        fits = self.table.fits()
        return Fit(fits, f"it is {'' if fits else 'not '}a .csv, .tsv, .txt or .jsonl file")

    def pieces(self, root: Tree) -> Iterable[Any]:
        return self.table.pieces()

    def list_piece(self, piece: Any) -> Iterable[Listed]:
        return self.table.list_piece(piece)


@dataclass(frozen=True)
class _NoTable(InputLayout):
    """Ends the search if a flag was given that only a table has a use for."""

    name: ClassVar[str] = ""
    path: str
    flag: str

    def fit(self, root: Tree) -> Fit:
        return Fit(True, "it is no table")

    def pieces(self, root: Tree) -> Iterable[Any]:
        raise UsageError(f"--{self.flag} is for a table, and {self.path} is not a .csv, .tsv, .txt or .jsonl file.")


@dataclass(frozen=True)
class _HeldClasses:
    """Knows the classes of the dataset that is appended to. New images may well be in just one of them."""

    dataset: str
    job: str

    @functools.cached_property
    def _names(self) -> set[str]:
        return {name for part in manifest.growing_parts(self.dataset, self.job, True).values() for name in part.classes}

    def __call__(self, name: str) -> bool:
        return name in self._names


LAYOUTS = (
    UrlList,
    TableFile,
    ParquetImages,
    TablesBeside,
    ClassFiles,
    InSplits,
    SplitsInClasses,
    InClasses,
    Unlabelled,
)


def labelled_images(
    input: Input,
    table: LabelTable,
    side_files: SideFiles,
    input_format: str | None = None,
    table_flag: str | None = None,
    class_called: Callable[[str], str] | None = None,
    split: str | None = None,
    class_depth: Depth | None = None,
) -> Source:
    """Makes the Source of images with labels. `table` holds the options, whether or not the input is one."""
    is_class = table.wants or (_HeldClasses(table.dataset, table.job) if table.appends else None)
    shared: dict[str, Any] = {"path": input.path, "outright": bool(input_format or table_flag), "is_class": is_class}
    shared["captions"] = table.captions
    sets_splits = bool(split or table.divides)
    layouts: list[InputLayout] = [
        UrlList(table, sets_splits),
        TableFile(table),
        ParquetImages(table, sets_splits, class_called),
    ]
    if not table.root or input_format == TablesBeside.name:
        layouts.append(TablesBeside(**shared, options=table, side_files=side_files, keeps_folders=bool(class_depth)))
    columns = table.columns
    if not (columns.split or columns.group or table.separator or table.root):
        reader = MemberReader(columns.label, table.wanted, table.text_encoding, class_called)
        layouts.append(ClassFiles(**shared, reader=reader, image_ending=columns.path))
    if table_flag:
        layouts.append(_NoTable(input.path, table_flag))
    else:
        layouts += [
            InSplits(**shared),
            SplitsInClasses(**shared),
            InClasses(**shared),
            Unlabelled(**shared),
        ]
    if input_format and input_format not in (layout.name for layout in layouts):
        raise UsageError(f"--{table_flag} is for a table, and has no effect with --input_format {input_format}.")
    side_files = ClassSideFiles(
        **vars(side_files),
        depth=class_depth,
        by_folders_alone=input_format not in (None, TablesBeside.name, ClassFiles.name),
    )
    return Recognised(ExploredInput(*input), layouts, input_format, side_files)
