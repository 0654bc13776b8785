"""Images and their masks to the records that DeepLab or iDS reads."""

import functools
import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from beam_pipelines import cli, launch
from shardsmith import flags
from shardsmith.core.samples import Listed, Record, Sample
from shardsmith.dataset.schema import Schema
from shardsmith.encoders import masks
from shardsmith.engine.cataloguing import Catalog
from shardsmith.engine.summary import Summary
from shardsmith.errors import UsageError
from shardsmith.flags import flag
from shardsmith.formats import colour_tables
from shardsmith.formats.tfrecord import COMPRESSIONS
from shardsmith.images.options import ImageOptions
from shardsmith.jobs.job import DEFAULT_SHARD_SIZE, Job
from shardsmith.sharding import by_size
from shardsmith.sources import mask_folders, pairing
from shardsmith.storage import trees

logger = logging.getLogger(__name__)

_STORED_BYTES_PER_PIXEL = {"deeplab": 0.55, "ids-float": 16, "ids-jpeg": 4.5}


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
class Segmentation(Job):
    """Reads a VOC tree with its split lists, or INPUT/images/ and INPUT/masks/ paired by name."""

    name = "segmentation"

    layout: str = flag("deeplab", "the trainer's records and file names", flags.one_of(*masks.LAYOUTS))
    compression: str = flag(
        None, "of each shard as a whole (default: zlib for ids-jpeg, else none)", flags.one_of(*COMPRESSIONS)
    )
    lists: tuple[str, ...] | None = flag(
        None, "VOC's split lists to read (default: train,val)", _list_names, metavar="A,B", setting=False
    )
    mask_folder: str | None = flag(None, "in place of SegmentationClass or masks", metavar="NAME", setting=False)
    colour_table: str | None = flag(
        None,
        "rows of id,r,g,b for RGB masks",
        _table_path,
        metavar="FILE|voc",
        setting=False,
        aliases=("--color_table",),
    )
    splits: dict[str, float] | None = flag(
        None, "divide an input that has no splits", flags.fractions, metavar="train=0.9,validation=0.1"
    )
    max_side: int | None = flag(None, "shrink pairs with a longer side", flags.positive, metavar="N")
    size: tuple[int, int] | None = flag(None, "centre-crop and resize", flags.height_and_width, metavar="HxW")
    exif: str = flag("apply", "whether pairs are turned upright", flags.one_of("apply", "ignore"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size and self.max_side:
            raise UsageError("Give --size or --max_side, not both.")
        if self.mask_folder in ("images", "JPEGImages"):
            raise UsageError(f"--mask_folder {self.mask_folder} is where the images are.")
        if not self.compression:
            object.__setattr__(self, "compression", "zlib" if self.layout == "ids-jpeg" else "none")

    def find_sources(self) -> Iterator[Sequence[Listed]]:
        colours = colour_tables.read_colour_table(self.colour_table) if self.colour_table else None
        choices = mask_folders.Choices(self.input, self.mask_folder, self.lists, self.splits)
        listed = list(mask_folders.list_pairs(trees.open_tree(self.input, self.output), choices))
        ordered = self.planning == "joined"  # otherwise a position would only spoil the reuse of shards
        for index, item in enumerate(listed):
            if isinstance(item, Sample):
                listed[index] = item._replace(extra=(item.extra if ordered else 0, colours))
        return pairing.in_batches(listed)

    def list_source(self, source: Sequence[Listed]) -> Iterable[Listed]:
        return source

    @property
    def planning(self) -> Literal["shuffled", "joined"]:
        return "shuffled" if self.layout == "deeplab" or self.num_shards or self.workers else "joined"

    def estimate_bytes(self, sample: Sample) -> int:
        if self.layout == "deeplab" and not (self.size or self.max_side):
            return super().estimate_bytes(sample)
        pixels = sample.files[0].size / (1.8 if sample.key.lower().endswith(".png") else 0.5)
        pixels = self.size[0] * self.size[1] if self.size else min(pixels, (self.max_side or pixels) ** 2)
        return int(pixels * _STORED_BYTES_PER_PIXEL[self.layout]) + 350

    def why_no_append(self) -> str | None:
        return None if self.layout == "deeplab" else "iDS's files are numbered and cut from the whole input"

    def check_catalog(self, catalog: Catalog) -> None:
        for entry in catalog.splits.values():
            taken_for = [prefix for prefix in ("train", "val") if prefix in entry.part and prefix != entry.part]
            if taken_for and self.layout != "deeplab":
                logger.warning(
                    "iDS's own reader will take the files of %s for %s.", entry.part, " and ".join(taken_for)
                )

    def part_name(self, split: str) -> str:
        return "val" if split == "validation" else split  # what both trainers look for

    def shard_name(self, split: str, index: int, count: int) -> str:
        prefix = self.part_name(split)
        return super().shard_name(prefix, index, count) if self.layout == "deeplab" else f"{prefix}-{index}.tfrecord"

    def shard_patterns(self, split: str) -> Sequence[str]:
        prefix = self.part_name(split)
        if self.layout == "deeplab":
            return super().shard_patterns(prefix)
        names = (f"*{prefix}*.tfrecord*", f"*.tfrecord*{prefix}*")  # iDS takes any name with both in it
        return [folder + name for folder in ("", "worker_*/") for name in names]

    def sort_key(self, sample: Sample) -> Any:
        return sample.extra[0]

    def cut(self, split: str, record_sizes: Sequence[int]) -> Iterable[tuple[str, int]]:
        counts = by_size.records_per_file(record_sizes, self.shard_size or DEFAULT_SHARD_SIZE)
        return [(self.shard_name(split, index, len(counts)), count) for index, count in enumerate(counts)]

    @functools.cached_property
    def _image_options(self) -> ImageOptions:
        return self.image_options(max_side=self.max_side, size=self.size, apply_exif=self.exif == "apply")

    def encode(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        return masks.encode(self.layout, sample, contents, self._image_options, sample.extra[1])

    def schema(self, split: str, catalog: Catalog) -> Schema:
        return masks.schema(self.layout, self.size)


JOB = Segmentation


def run(
    input: str | os.PathLike[str], output: str | os.PathLike[str], *, beam_args: Sequence[str] = (), **settings: Any
) -> Summary | None:
    """Runs the job. `settings` are its flags, and `beam_args` Beam's."""
    return launch.run_job(Segmentation(input=os.fspath(input), output=os.fspath(output), **settings), beam_args)


if __name__ == "__main__":
    cli.main(job=Segmentation.name)
