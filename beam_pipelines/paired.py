"""Tuples of EXR, PNG or TIFF images to Examples of float32 planes, as Tensor Holography reads them."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from beam_pipelines import cli, launch
from shardsmith import flags
from shardsmith.core.samples import Fact, Ignored, Listed, Record, Sample
from shardsmith.dataset.schema import Schema
from shardsmith.encoders import planes
from shardsmith.engine.cataloguing import Catalog
from shardsmith.engine.summary import Summary
from shardsmith.errors import UsageError
from shardsmith.flags import REQUIRED, flag
from shardsmith.jobs.job import Job
from shardsmith.sources import pairing
from shardsmith.storage import trees


def _plain_name(value: Any) -> str:
    name = str(value)
    if not name or "/" in name or name.startswith(".") or name == "_meta" or not name.isprintable():
        raise ValueError(f"expected a plain name with no folder in it, not {name!r}")
    return name


def _keys(value: Any) -> tuple[str, ...]:
    keys = tuple(_plain_name(str(key).strip()) for key in (value.split(",") if isinstance(value, str) else value))
    if not keys or len(set(keys)) < len(keys):
        raise ValueError("expected different folder names, such as amp,phs,img,depth")
    return keys


@dataclass(frozen=True, kw_only=True)
class Paired(Job):
    """Reads INPUT/<key>/<image> or INPUT/<split>/<key>/<image>, and writes one Example for each tuple."""

    name = "paired"

    keys: tuple[str, ...] = flag(REQUIRED, "the folders; depth* gets one plane, others three", _keys, metavar="A,B")
    pair_by: str = flag("name", "how files are matched", flags.one_of("name", "position"))
    single_file: str | None = flag(None, "write just this file, in name order", _plain_name, metavar="NAME")
    expected_size: tuple[int, int] | None = flag(
        None, "reject other sizes (default: the usual one)", flags.height_and_width, metavar="HxW", setting=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.single_file and (self.num_shards or self.shard_size or self.workers):
            raise UsageError("--single_file does not go with --num_shards, --shard_size or --workers.")

    def find_sources(self) -> Iterator[Sequence[Listed]]:
        splits = planes.find_splits(trees.open_tree(self.input, self.output), self.keys, self.input)
        if self.single_file and len(splits) > 1:
            raise UsageError(f"--single_file holds one split, and {self.input} has several. Give each as --input.")
        for split, place in splits.items():
            samples, rejections, others = planes.list_split(self, split, *place, self.pair_by == "position")
            size = self.expected_size or planes.usual_size(samples, self)
            sized = (sample._replace(extra=size) for sample in samples)
            yield from pairing.in_batches([Fact(f"size/{split}", size), Ignored(others, split), *rejections, *sized])

    def list_source(self, source: Sequence[Listed]) -> Iterable[Listed]:
        return source

    @property
    def planning(self) -> Literal["shuffled", "joined"]:
        return "joined" if self.single_file else "shuffled"

    def estimate_bytes(self, sample: Sample) -> int:
        return planes.record_bytes(self.keys, sample.extra) + 40 * len(self.keys)

    def why_no_append(self) -> str | None:
        return "a new file would shift the positions" if self.pair_by == "position" else super().why_no_append()

    def part_name(self, split: str) -> str:
        return self.single_file or split

    def shard_patterns(self, split: str) -> Sequence[str]:
        return [glob.escape(self.single_file)] if self.single_file else super().shard_patterns(split)

    def sort_key(self, sample: Sample) -> Any:
        return sample.key if self.pair_by == "position" else trees.natural_key(sample.key)

    def cut(self, split: str, record_sizes: Sequence[int]) -> Iterable[tuple[str, int]]:
        return [(self.part_name(split), len(record_sizes))]

    def encode(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        return planes.encode(sample, contents, self.keys, sample.extra, self)

    def schema(self, split: str, catalog: Catalog) -> Schema:
        return planes.schema(self.keys, catalog.facts[f"size/{split}"])


JOB = Paired


def run(
    input: str | os.PathLike[str], output: str | os.PathLike[str], *, beam_args: Sequence[str] = (), **settings: Any
) -> Summary | None:
    """Runs the job. `settings` are its flags, and `beam_args` Beam's."""
    settings.setdefault("keys", None)  # so that leaving it out is explained
    return launch.run_job(Paired(input=os.fspath(input), output=os.fspath(output), **settings), beam_args)


if __name__ == "__main__":
    cli.main(job=Paired.name)
