"""Converts images in class folders, or in a table of paths and labels, to sharded TFRecords."""

import os
from dataclasses import dataclass, replace
from typing import Any

from shardsmith import flags
from shardsmith.checks.classes import ReviewClasses
from shardsmith.core.columns import ALL, Wanted
from shardsmith.core.recipe import Recipe
from shardsmith.errors import UsageError
from shardsmith.flags import flag
from shardsmith.images.options import ENCODINGS, TENSOR
from shardsmith.job import input_of
from shardsmith.jobs.image_job import (
    ImageJob,
    column_names,
    image_recipe,
    input_format_flag,
    loading_options,
    model_flag,
    private_hosts_flag,
)
from shardsmith.jobs.side_file_flags import side_files_of
from shardsmith.ops import Op
from shardsmith.selection import numbering
from shardsmith.selection.class_lists import KeepClasses
from shardsmith.selection.spellings import merge_spellings
from shardsmith.sources.labelled_images import LAYOUTS, labelled_images
from shardsmith.sources.side_files.classes import LEAF
from shardsmith.sources.table.label_columns import Choices
from shardsmith.sources.table.label_tables import LabelTable

_TABLE_FLAGS = ("path_column", "label_column", "split_column", "group_column", "label_separator", "image_root")


def _targets(value: Any) -> tuple[str, ...]:
    if ALL in (items := column_names(value)):
        raise ValueError("expected the targets' names, in the order of their vector")
    return items


def _column_flag(holds: str) -> Any:
    return flag(None, f"the table's column of {holds}, by name or number", metavar="COLUMN", setting=False)


@dataclass(frozen=True, kw_only=True)
class Classification(ImageJob):
    """Reads INPUT/<class>/**, INPUT/<split>/<class>/**, a table of paths or URLs, labelled images, or Parquet."""

    name = "classification"

    input_format: str | None = input_format_flag(*LAYOUTS)
    model: str | None = model_flag()
    classes: str | None = flag(
        None, "class names, one a line, in the order of their ids", flags.path, metavar="FILE", setting=False
    )
    class_depth: int | str | None = flag(
        None,
        "which of nested folders are the classes: those so deep, or the deepest (default: recognised)",
        lambda value: LEAF if value == LEAF else flags.positive(value),
        metavar="N|leaf",
        setting=False,
    )
    label_offset: int = flag(0, "the first class's id", flags.integer(0), metavar="N")
    encoding: str = flag("keep", "how images are stored", flags.one_of(*ENCODINGS, TENSOR))
    path_column: str | None = _column_flag("paths")
    label_column: str | None = _column_flag("labels")
    split_column: str | None = _column_flag("splits")
    group_column: str | None = _column_flag("groups that must not straddle splits")
    target: tuple[str, ...] | None = flag(
        None,
        "the columns to predict, for regression or captioning; `caption` also reads NAME.txt",
        _targets,
        metavar="A[,B]",
    )
    label_separator: str | None = flag(
        None, "what divides the labels in a cell: any text, space or none", metavar="TEXT", setting=False
    )
    image_root: str | None = flag(
        None, "where the table's relative paths start (default: its folder)", flags.path, setting=False
    )
    allow_private_hosts: bool = private_hosts_flag()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model and (self.quality or self.encoding != "keep"):
            raise UsageError("--model stores no image, so --encoding and --quality have no effect.")

    def ops(self) -> list[Op]:
        from shardsmith.ops.embed import Embed

        return [*super().ops(), Embed(self.model, self.size)] if self.model else super().ops()

    @property
    def wanted(self) -> Wanted | None:
        return Wanted.of(self.columns, self.target, self.decimal_mark)

    def recipe(self) -> Recipe:
        from shardsmith.encoders.loaders import LabelledImages
        from shardsmith.layouts.trainers import CLASSIFICATION

        listed, table = _class_list(self), label_table(self)
        table_flag = next((name for name in _TABLE_FLAGS if getattr(self, name)), None)
        return image_recipe(
            self,
            LabelledImages(loading_options(self)),
            CLASSIFICATION,
            source=labelled_images(
                input_of(self),
                table,
                side_files_of(self, self.classes),
                self.input_format,
                table_flag,
                listed.class_called if listed else None,
                self.split,
                self.class_depth,
            ),
            steps=[listed] if listed else [],
            checks=[ReviewClasses()],
            respell=merge_spellings,
            numbering=listed.number if listed else numbering.FromOffset(self.label_offset, self.output),
        )


def _class_list(job: Classification) -> KeepClasses | None:
    return KeepClasses(job.classes, job.label_offset, job.text_encoding) if job.classes else None


def label_table(job: Classification) -> LabelTable:
    listed = _class_list(job)
    return LabelTable(
        path=job.input,
        columns=Choices(job.path_column, job.label_column, job.split_column, job.group_column),
        separator=job.label_separator,
        root=job.image_root,
        text_encoding=job.text_encoding,
        divides=bool(job.fractions),
        wants=listed.wants if listed else None,
        dataset="" if job.overwrite else job.output,
        job=job.name,
        appends=job.append,
        wanted=job.wanted,
    )


_INPUT = "the rows"  # stands in the manifest and in messages, where a path would
_NOT_FOR_ROWS = {
    "input",
    "output",
    "input_format",
    "text_encoding",
    "side_files",
    "split_values",
    "allow_private_hosts",
}


def recipe_for_rows(output: str, **settings: Any) -> Recipe:
    """Makes the recipe, whose source is a LabelTable without a file.

    Relative paths start at `image_root`, or in the working folder.
    """
    if unknown := sorted(settings.keys() - (flags.flags_of(Classification).keys() - _NOT_FOR_ROWS)):
        raise UsageError(
            f"WriteDataset takes no {unknown[0]!r}. See `shardsmith classification --help` for its keywords."
        )
    root = settings.pop("image_root", None) or os.getcwd()
    job = Classification(input=root, image_root=root, output=output, input_format="table", **settings)
    return replace(job.recipe(), input=_INPUT, source=replace(label_table(job), path=_INPUT))
