"""Converts images and their masks to the records that DeepLab or iDS reads."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from shardsmith import flags
from shardsmith.checks.trainers import TrainerReads
from shardsmith.common.alerts import warn
from shardsmith.core.naming import Naming
from shardsmith.core.parts import Source
from shardsmith.core.recipe import Check, Recipe
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.statistics import MaskStats
from shardsmith.dataset import manifest, upgrades
from shardsmith.dataset.manifest import Part
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.flags import flag
from shardsmith.formats import colour_tables
from shardsmith.formats.tfrecord import COMPRESSIONS
from shardsmith.images.mask_reading import COLOURS, IS_CLASS, IS_KEPT, WHITE, MaskAnnotation
from shardsmith.images.options import TENSOR
from shardsmith.job import input_of, limits_of, refuse, shuffled
from shardsmith.jobs.image_job import ImageJob, image_recipe, input_format_flag, loading_options
from shardsmith.jobs.side_file_flags import side_files_of
from shardsmith.schema import FeatureType
from shardsmith.sharding.in_order import InOrder, cut_by_size
from shardsmith.sharding.shuffled import DEFAULT_SHARD_SIZE
from shardsmith.sources.image_columns import WithColumns
from shardsmith.sources.layouts import Recognised
from shardsmith.sources.masks.layouts import LAYOUTS
from shardsmith.sources.masks.options import MaskOptions

_RECORD_LAYOUTS = ("deeplab", "ids-float", "ids-jpeg")
_DEEPLAB_NAMING = Naming(spellings={"validation": "val"})
# iDS takes any name with both the prefix and the extension in it.
_IDS_NAMING = replace(
    _DEEPLAB_NAMING, shard="{part}-{index}.tfrecord", patterns=["*{part}*.tfrecord*", "*.tfrecord*{part}*"]
)
_MEANINGS = {IS_CLASS: "as class 1", IS_KEPT: "as an id, which trainers ignore"}
_IDS_NO_APPEND = "iDS's files are numbered and cut from the whole input"


def _list_names(value: Any) -> tuple[str, ...]:
    names = tuple(
        str(name).strip().removesuffix(".txt") for name in (value.split(",") if isinstance(value, str) else value)
    )
    if len(set(map(flags.split_name, names))) < len(names):
        raise ValueError("expected each list once")
    return names


def _table_path(value: Any) -> str:
    return value if value == colour_tables.VOC else flags.path(value)


@dataclass(frozen=True, kw_only=True)
class Segmentation(ImageJob):
    """Reads a VOC tree, Cityscapes, CamVid, or INPUT/images/ and INPUT/masks/ paired by name."""

    name = "segmentation"

    input_format: str | None = input_format_flag(*LAYOUTS)
    layout: str = flag("deeplab", "the trainer's records and file names", flags.one_of(*_RECORD_LAYOUTS))
    compression: str = flag(
        None, "of each shard as a whole (default: zlib for ids-jpeg, else none)", flags.one_of(*COMPRESSIONS)
    )
    lists: tuple[str, ...] | None = flag(
        None, "VOC's split lists to read (default: train,val)", _list_names, metavar="A,B", setting=False
    )
    mask_folder: str | None = flag(None, "in place of SegmentationClass or masks", metavar="NAME", setting=False)
    mask_suffix: str | None = flag(None, "how the masks' stems end, such as _mask", metavar="TEXT", setting=False)
    mask_values: str | None = flag(
        None,
        "take the stored values as ids, or whatever is bright as class 1 (default: recognised)",
        flags.one_of("ids", "binary"),
        setting=False,
    )
    colour_table: str | None = flag(
        None,
        "rows of id,r,g,b for masks in colours or greys",
        _table_path,
        metavar="FILE|voc",
        setting=False,
        aliases=("--color_table",),
    )
    encoding: str | None = flag(None, "how images are stored (default: kept)", flags.one_of("jpeg", "png", TENSOR))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.layout != "deeplab":
            refuse(self, ["encoding"], f"cannot be used with --layout {self.layout}, which has its own")
            refuse(self, ["shard_format"], f"cannot be used with --layout {self.layout}: iDS reads TFRecord")
        if self.mask_values == "binary" and self.colour_table:
            raise UsageError("Give --mask_values binary or --colour_table, not both.")
        if self.mask_folder in ("images", "JPEGImages"):
            raise UsageError(f"--mask_folder {self.mask_folder} is where the images are.")
        if not self.compression:
            object.__setattr__(self, "compression", "zlib" if self.layout == "ids-jpeg" else "none")

    def _source(self, keeps_order: bool) -> Source:
        options = MaskOptions(
            input=input_of(self),
            mask_folder=self.mask_folder,
            mask_suffix=self.mask_suffix,
            lists=self.lists,
            split=self.split,
            colour_table=self.colour_table,
            as_stored=self.mask_values == "ids",
            threshold=self.mask_values == "binary",
            text_encoding=self.text_encoding,
            keeps_order=keeps_order,
            max_pixels=self.max_pixels,
            limits=limits_of(self),
        )
        side_files = side_files_of(self)
        source = Recognised(options.input, [layout(options) for layout in LAYOUTS], self.input_format, side_files)
        return WithColumns(source, self.wanted, side_files) if self.wanted else source

    def recipe(self) -> Recipe:
        from shardsmith.encoders.loaders import MaskedImages
        from shardsmith.layouts.trainers import DEEPLAB, IDS

        for_ids = self.layout != "deeplab"
        is_cut_by_size = for_ids and not (self.num_shards or self.workers)
        checks: list[Check] = [
            _MasksReadAlike(self.output, self.overwrite or bool(self.mask_values or self.colour_table))
        ]
        if for_ids:
            sharding = shuffled(self, naming=_IDS_NAMING, why_no_append=_IDS_NO_APPEND)
            checks += [_IdsPrefixes(), TrainerReads("iDS", self.compression, ("none", "zlib"))]
        else:
            sharding = shuffled(self, naming=_DEEPLAB_NAMING)
            checks.append(TrainerReads("DeepLab", self.compression))
        recipe = image_recipe(
            self,
            MaskedImages(loading_options(self, "raw" if self.layout == "ids-float" else None), for_ids),
            IDS if for_ids else DEEPLAB,
            source=self._source(keeps_order=is_cut_by_size),
            sharding=sharding,
            checks=checks,
            chosen_splits=[self.split] if self.split else list(map(flags.split_name, self.lists or ())),
        )
        if not is_cut_by_size:
            return recipe
        in_order = InOrder(
            sort_key=lambda sample: sample.annotated(MaskAnnotation).position,
            size_of=recipe.encoder.estimate_bytes,
            cut=functools.partial(cut_by_size, _IDS_NAMING, self.shard_size or DEFAULT_SHARD_SIZE),
            naming=_IDS_NAMING,
            why_no_append=_IDS_NO_APPEND,
        )
        return replace(recipe, sharding=in_order)


@dataclass(frozen=True)
class _MasksReadAlike(Check):
    """Stops a run whose masks, judged alone, give a value another meaning than it has in the dataset."""

    output: str
    may_change: bool  # what the parts that the run replaces have said

    def before(self, run_plan: RunPlan) -> None:
        for part in manifest.read_current(self.output).parts.values():
            is_replaced = part.split in run_plan.splits and part.split not in run_plan.earlier
            is_silent = upgrades.took_masks_as_stored(part)
            if part.schema.names(FeatureType.MASK) and not (is_replaced and (self.may_change or is_silent)):
                _check_white(
                    part, part.info.get(WHITE, IS_KEPT if is_silent else None), run_plan.stats[MaskStats].white
                )
                _check_colours(part, run_plan.stats[MaskStats].colours)


def _check_white(part: Part, before: str | None, now: str | None) -> None:
    if now and before and now != before:
        raise ShardsmithError(
            f"The masks in {part.name} were read with 255 {_MEANINGS[before]}, but these would be read with it "
            f"{_MEANINGS[now]}. Give --mask_values {'ids' if before == IS_KEPT else 'binary'} to read them alike, or "
            "convert all splits in one run with --overwrite."
        )


def _check_colours(part: Part, now: Mapping[str, int]) -> None:
    for colour, label in part.info.get(COLOURS, {}).items():
        if now.get(colour, label) != label:
            raise ShardsmithError(
                f"The colour ({colour}) is class {label} in {part.name}, but would be class {now[colour]} in these "
                "masks. Give both one --colour_table, or convert all splits in one run with --overwrite."
            )


class _IdsPrefixes(Check):
    def before(self, run_plan: RunPlan) -> None:
        for part in (entry.part for entry in run_plan.splits.values()):
            if taken_for := [prefix for prefix in ("train", "val") if prefix in part and prefix != part]:
                warn("iDS's own reader will take the files of %s for %s.", part, " and ".join(taken_for))
