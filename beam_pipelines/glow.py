"""Square images to the shards of raw pixels that Glow reads."""

import functools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from beam_pipelines import cli, launch
from shardsmith import flags
from shardsmith.core.samples import Listed, Record, Sample
from shardsmith.dataset.manifest import Part
from shardsmith.dataset.schema import Field, Schema
from shardsmith.engine.cataloguing import Catalog
from shardsmith.engine.summary import Summary
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.flags import flag
from shardsmith.jobs.job import Job
from shardsmith.sources import class_folders, glow_folders
from shardsmith.sources.class_folders import Branch
from shardsmith.storage import trees

if TYPE_CHECKING:
    from shardsmith.encoders.glow import GlowEncoder

logger = logging.getLogger(__name__)

_SHARDS = {"train": 2000, "validation": 80}


def _power_of_two(value: Any) -> int:
    number = flags.integer(1, 1 << 14)(value)
    if number.bit_count() != 1:
        raise ValueError("expected a power of two, because Glow finds its files by the logarithm")
    return number


@functools.cache
def _encoder(res: int, resize: bool, max_pixels: int) -> "GlowEncoder":
    from shardsmith.encoders.glow import GlowEncoder

    return GlowEncoder(res, resize, max_pixels)


@dataclass(frozen=True, kw_only=True)
class Glow(Job):
    """Reads INPUT/train_RxR/ and INPUT/valid_RxR/, or with --resize class folders. Only checks, without --write."""

    name = "glow"

    input: str = flag(".", "a local or gs:// path", flags.path, setting=False)
    output: str = flag(
        "", "the dataset's folder, local or gs://", flags.path, setting=False, aliases=("--tfrecord_dir",)
    )
    res: int = flag(32, "the images' side", _power_of_two, metavar="R")
    write: bool = flag(False, "write the dataset; otherwise nothing is touched", flags.boolean, setting=False)
    resize: bool = flag(False, "centre-crop and resize images of other sizes", flags.boolean)
    splits: dict[str, float] | None = flag(
        None, "divide class folders that have no splits", flags.fractions, metavar="train=0.9,validation=0.1"
    )
    expected_images: int | dict[str, int] | None = flag(
        None,
        "fail unless so many are usable: a total, or train=N,validation=M",
        flags.shard_counts,
        metavar="N",
        setting=False,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "input", flags.path(self.input))
        if self.write and not self.output and not self.plan:
            raise UsageError("--write needs --tfrecord_dir (or --output).")

    @property
    def writes(self) -> bool:
        return self.write

    def find_sources(self) -> Iterator[Branch]:
        root = trees.open_tree(self.input, self.output)
        return glow_folders.find_branches(root, self.input, self.res, self.resize, self.splits)

    def list_source(self, source: Branch) -> Iterable[Listed]:
        return class_folders.list_branch(source, self.splits)

    def check_catalog(self, catalog: Catalog) -> None:
        listed = {split: entry.samples for split, entry in catalog.splits.items()}
        for what, expected, found in self._counts_to_check(listed):
            if found < expected:
                raise self._miscount(what, expected, found)
        for split in _SHARDS.keys() - listed.keys():
            logger.warning("%s has no %s images. Glow needs both splits in its folder.", self.input, split)

    def check_parts(self, parts: Sequence[Part]) -> None:
        for what, expected, found in self._counts_to_check({part.split: part.records for part in parts}):
            if found != expected:
                raise self._miscount(what, expected, found)

    def _counts_to_check(self, counts: Mapping[str, int]) -> list[tuple[str, int, int]]:
        if isinstance(self.expected_images, dict):
            return [(f"{split} images", count, counts.get(split, 0)) for split, count in self.expected_images.items()]
        return [("images", self.expected_images, sum(counts.values()))] if self.expected_images else []

    def _miscount(self, what: str, expected: int, found: int) -> ShardsmithError:
        return ShardsmithError(
            f"{self.input} gives {found:,} {what}, and --expected_images says {expected:,}. Nothing was published."
        )

    def estimate_bytes(self, sample: Sample) -> int:
        return 3 * self.res**2 + 75

    def default_shard_count(self, split: str) -> int | None:
        return _SHARDS.get(split)

    def part_name(self, split: str) -> str:
        return f"{split}-r{self.res.bit_length() - 1:02d}"

    def shard_name(self, split: str, index: int, count: int) -> str:
        each = count // (self.workers or 1)  # the reader compares this with the files in one worker's folder
        return f"{split}/{self.part_name(split)}-s-{index % each:04d}-of-{each:04d}.tfrecords"

    def shard_patterns(self, split: str) -> Sequence[str]:
        return [f"{folder}{split}/{self.part_name(split)}-s-*-of-*.tfrecords" for folder in ("", "worker_*/")]

    def encode(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        return _encoder(self.res, self.resize, self.max_pixels).encode(sample, contents[0])

    def schema(self, split: str, catalog: Catalog) -> Schema:
        fields = {"image": Field("data", "uint8", (self.res, self.res, 3), "raw"), "label": Field("label", "int64")}
        return Schema(fields, supervised=("image", "label"))


JOB = Glow


def run(
    input: str | os.PathLike[str] = ".",
    output: str | os.PathLike[str] = "",
    *,
    tfrecord_dir: str | os.PathLike[str] = "",
    beam_args: Sequence[str] = (),
    **settings: Any,
) -> Summary | None:
    """Runs the job. `settings` are its flags, and `beam_args` Beam's. Nothing is written without `write=True`."""
    return launch.run_job(Glow(input=os.fspath(input), output=os.fspath(output or tfrecord_dir), **settings), beam_args)


if __name__ == "__main__":
    cli.main(job=Glow.name)
