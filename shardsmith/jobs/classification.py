"""Converts images in class folders, or in a table of paths and labels, to sharded TFRecords."""

from dataclasses import dataclass
from typing import Any

from shardsmith import flags
from shardsmith.core.columns import Wanted
from shardsmith.core.recipe import Recipe
from shardsmith.encoders.labelled import LabelledExamples, LabelledVectors
from shardsmith.encoders.mapping.mapped import mapped
from shardsmith.encoders.vectors.embedding import Embedding
from shardsmith.errors import UsageError
from shardsmith.flags import flag
from shardsmith.images.options import ENCODINGS, TENSOR
from shardsmith.jobs import column_flags, layout_flags, raster_flags, shared_flags
from shardsmith.jobs.cleaning_flags import CleaningFlags, with_cleaning
from shardsmith.jobs.common_flags import input_of, make_recipe, not_both, refuse
from shardsmith.jobs.newer_flags import as_asked
from shardsmith.selection import numbering
from shardsmith.selection.class_checks import ReviewClasses
from shardsmith.selection.class_lists import KeepClasses
from shardsmith.selection.spellings import merge_spellings
from shardsmith.sources.labelled_images import LAYOUTS, labelled_images
from shardsmith.sources.table.label_columns import Choices
from shardsmith.sources.table.label_tables import LabelTable

_TABLE_FLAGS = ("path_column", "label_column", "split_column", "group_column", "label_separator", "image_root")


def _column_flag(holds: str) -> Any:
    return flag(None, f"the table's column of {holds}, by name or number", metavar="COLUMN", setting=False)


@dataclass(frozen=True, kw_only=True)
class Classification(CleaningFlags):
    """Reads INPUT/<class>/**, INPUT/<split>/<class>/**, a table of paths, images beside their labels, or Parquet."""

    name = "classification"

    input_format: str | None = layout_flags.input_format(*LAYOUTS)
    model: str | None = shared_flags.model()
    split: str | None = shared_flags.split()
    splits: dict[str, float] | None = shared_flags.splits()
    classes: str | None = flag(
        None, "class names, one a line, in the order of their ids", flags.path, metavar="FILE", setting=False
    )
    label_offset: int = flag(0, "the first class's id", flags.integer(0), metavar="N")
    encoding: str = flag("keep", "how images are stored", flags.one_of(*ENCODINGS, TENSOR))
    quality: int | None = shared_flags.quality()
    max_side: int | None = shared_flags.max_side()
    size: tuple[int, int] | None = shared_flags.size()
    tile: tuple[int, int] | None = raster_flags.tile()
    tile_overlap: int | None = raster_flags.tile_overlap()
    exif: str = shared_flags.exif()
    map: Any = shared_flags.map_function()
    path_column: str | None = _column_flag("paths")
    label_column: str | None = _column_flag("labels")
    split_column: str | None = _column_flag("splits")
    group_column: str | None = _column_flag("groups that must not straddle splits")
    columns: tuple[str, ...] | None = column_flags.columns()
    target: tuple[str, ...] | None = column_flags.target()
    label_separator: str | None = flag(
        None, "what divides the labels in a cell: any text, space or none", metavar="TEXT", setting=False
    )
    decimal_mark: str | None = flag(
        None, "of numbers in columns; the other mark divides thousands", flags.one_of("comma", "point"), setting=False
    )
    image_root: str | None = flag(
        None, "where the table's relative paths start (default: its folder)", flags.path, setting=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        raster_flags.check(as_asked(self))
        not_both(self, "split", "splits")
        not_both(self, "size", "max_side")
        not_both(as_asked(self), "model", "map")
        if self.encoding in ("png", "raw"):
            refuse(self, ["quality"], f"is for JPEG, and has no effect with --encoding {self.encoding}")
        if self.model and (self.quality or self.encoding != "keep"):
            raise UsageError("--model stores no image, so --encoding and --quality have no effect.")

    def recipe(self) -> Recipe:
        job = as_asked(self)
        listed = _class_list(job)
        table = label_table(job)
        table_flag = next((name for name in _TABLE_FLAGS if getattr(job, name)), None)
        images = job.image_options(
            encoding=job.encoding,
            quality=job.quality,
            max_side=job.max_side,
            size=job.size,
            apply_exif=job.exif == "apply",
        )
        encoder = (
            LabelledVectors(images, Embedding(job.model, job.size))
            if job.model
            else raster_flags.encoder(job, mapped(LabelledExamples(images), job.map))
        )
        steps = with_cleaning(job, [listed] if listed else [])
        return make_recipe(
            self,
            source=labelled_images(
                input_of(job),
                table,
                job.input_format,
                table_flag,
                listed.class_called if listed else None,
                job.split,
            ),
            steps=steps + raster_flags.steps(job),
            checks=[ReviewClasses()],
            respell=merge_spellings,
            numbering=listed.number if listed else numbering.FromOffset(job.label_offset, job.output),
            encoder=column_flags.with_columns(encoder, table.wanted, job),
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
        wanted=Wanted.of(job.columns, job.target, job.decimal_mark),
    )
