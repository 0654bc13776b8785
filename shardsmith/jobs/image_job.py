"""Declares the flags of the jobs that store one image with its annotations, and makes their ops and their encoder."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from shardsmith import flags
from shardsmith.common.alerts import warn
from shardsmith.core.columns import Wanted, name_and_type
from shardsmith.core.parts import Step
from shardsmith.core.recipe import Recipe
from shardsmith.core.statistics import ListingStats
from shardsmith.errors import UsageError
from shardsmith.flags import flag
from shardsmith.images.options import TENSOR, ImageOptions
from shardsmith.job import make_recipe, not_both, refuse
from shardsmith.jobs.cleaning_flags import with_cleaning
from shardsmith.jobs.side_file_flags import SideFileFlags
from shardsmith.ops import Op, networks, user_function
from shardsmith.samples import Listed, Sample, Statistic
from shardsmith.sources.layouts import InputLayout

if TYPE_CHECKING:
    from shardsmith.encoders.loaders import Loader
    from shardsmith.layouts.layout import Layout

logger = logging.getLogger(__name__)
_CHANGE_VALUES = ("size", "max_side", "quality", "pixel_range", "background")


def input_format_flag(*layouts: type[InputLayout]) -> Any:
    names = flags.one_of(*(layout.name for layout in layouts))
    return flag(None, "the input's layout (default: recognised)", names, setting=False)


def private_hosts_flag() -> Any:
    return flag(False, "download listed URLs from private and loopback addresses too", flags.boolean, setting=False)


def model_flag() -> Any:
    help = "store this model's output instead of each image: a path, or a name such as ResNet50 or timm/NAME"
    return flag(None, help, networks.source_of, metavar="M")


def column_names(value: Any) -> tuple[str, ...]:
    items = tuple(str(item).strip() for item in (value if isinstance(value, list | tuple) else str(value).split(",")))
    if not items or not all(items):
        raise ValueError("expected the names of columns, such as age,site")
    if len({name_and_type(item)[0] for item in items}) < len(items):
        raise ValueError("expected each column once")
    return items


@dataclass(frozen=True, kw_only=True)
class ImageJob(SideFileFlags):
    encoding: str | None = flag("keep", "how images are stored", flags.one_of("keep", "jpeg", "png", TENSOR))
    quality: int | None = flag(None, "of the JPEGs we encode (default: 95)", flags.integer(1, 100), metavar="Q")
    max_side: int | None = flag(None, "shrink images with a longer side", flags.positive, metavar="N")
    size: tuple[int, int] | None = flag(None, "centre-crop and resize", flags.height_and_width, metavar="HxW")
    tile: tuple[int, int] | None = flag(
        None, "cut each image into tiles of this size", flags.height_and_width, metavar="HxW"
    )
    tile_overlap: int | None = flag(
        None, "pixels that neighbouring tiles share (default: 0)", flags.integer(0), metavar="N"
    )
    exif: str = flag("apply", "whether images are turned upright", flags.one_of("apply", "ignore"))
    map: Any = flag(
        None,
        "a function that is given each sample's dict, and returns it, a list of them, or None to skip it",
        user_function.parse,
        metavar="FILE.py:NAME",
    )
    columns: tuple[str, ...] | None = flag(
        None,
        "further columns to store, or all; NAME:int, :float32, :float64 or :text fixes a type",
        column_names,
        metavar="A,B|all",
    )
    decimal_mark: str | None = flag(
        None, "of numbers in columns; the other mark divides thousands", flags.one_of("comma", "point"), setting=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.encoding == TENSOR:
            refuse(self, _CHANGE_VALUES, "cannot be used with --encoding tensor, which changes no value")
        if self.encoding in ("png", "raw"):
            refuse(self, ["quality"], f"is for JPEG, and has no effect with --encoding {self.encoding}")
        if not self.tile:
            not_both(self, "size", "max_side")
            refuse(self, ["tile_overlap"], "needs --tile")
        elif (self.tile_overlap or 0) >= min(self.tile):
            raise UsageError(
                f"--tile_overlap {self.tile_overlap} must be less than the tile's sides, {min(self.tile)}."
            )
        elif self.tile[0] * self.tile[1] > self.max_pixels:
            raise UsageError("--tile {}x{} is over --max_pixels {}.".format(*self.tile, self.max_pixels))

    def ops(self) -> list[Op]:
        """Gives what is done to each example, in order. A subclass may add its own."""
        from shardsmith.ops import map, resize, tile  # late, so that `--help` loads no NumPy

        ops = (
            self.map and map.Map(self.map),
            self.max_side and resize.Resize(max_side=self.max_side),
            self.tile and tile.Tile(self.tile, self.tile_overlap or 0),
            self.size and resize.Resize(self.size),
        )
        return [op for op in ops if op]

    @property
    def wanted(self) -> Wanted | None:
        return Wanted.of(self.columns, None, self.decimal_mark)


def loading_options(job: ImageJob, encoding: str | None = None) -> ImageOptions:
    return job.image_options(
        encoding=encoding or job.encoding or "keep",
        quality=job.quality,
        apply_exif=job.exif == "apply",
        max_tensor_bytes=job.max_record_bytes,
    )


def image_recipe(job: ImageJob, loader: "Loader", layout: "Layout", steps: Sequence[Step] = (), **parts: Any) -> Recipe:
    """Does as `make_recipe`, with the encoder and the steps that the flags ask for."""
    from shardsmith.encoders import columns, examples, tensors

    encoder = examples.ExampleEncoder(loader, job.ops(), layout, columns.Columns(job.wanted) if job.wanted else None)
    steps = with_cleaning(job, steps)
    if job.encoding == TENSOR:
        steps.append(tensors.NameSpecimens())
    if job.shard_format == "webdataset" and (job.encoding or "keep") == "keep":
        steps.append(_MembersAlike())
    if job.tile and job.plan:
        steps.append(_PlanCountsImages())
    return make_recipe(job, encoder=encoder, steps=steps, **parts)


@dataclass
class _Extensions(Statistic):
    found: set[str] = field(default_factory=set)


class _MembersAlike(Step):
    """Warns of JPEGs beside PNGs. They keep their bytes, so the tars' samples differ in their members."""

    def apply(self, listed: Iterable[Listed]) -> Iterable[Listed]:
        seen = _Extensions()
        for item in listed:
            if isinstance(item, Sample):
                seen.found.add(item.location.rpartition(".")[2].lower())
            yield item
        yield seen

    def check(self, stats: ListingStats) -> None:
        if "png" in (found := stats[_Extensions].found) and found & {"jpg", "jpeg"}:
            warn(
                "The tars mix JPEG and PNG, so give Hugging Face's load_dataset the dataset's folder. For tars that it "
                "reads by themselves, give --encoding jpeg or png."
            )


class _PlanCountsImages(Step):
    def apply(self, listed: Iterable[Listed]) -> Iterable[Listed]:
        return listed

    def check(self, stats: ListingStats) -> None:
        logger.info("A plan does not know the images' sizes, so it counts each as one record, whatever its tiles.")
