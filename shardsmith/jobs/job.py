"""The contract between a job and the engine, and the flags that every job has."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from shardsmith import flags
from shardsmith.core import encoding
from shardsmith.core.samples import Listed, NewShard, Outcome, Record, Sample
from shardsmith.dataset.schema import Schema
from shardsmith.errors import UsageError
from shardsmith.flags import REQUIRED, flag
from shardsmith.formats.tfrecord import COMPRESSIONS, LONGEST_PAYLOAD
from shardsmith.images.options import DEFAULT_MAX_PIXELS, ImageOptions

if TYPE_CHECKING:
    from shardsmith.dataset.draft import Draft
    from shardsmith.dataset.manifest import Part
    from shardsmith.engine.cataloguing import Catalog, Census
    from shardsmith.engine.planning import ShardPlan

DEFAULT_SHARD_SIZE = 128_000_000
_RECORD_OVERHEAD = 350


@dataclass(frozen=True, kw_only=True)
class Job(ABC):
    """One kind of dataset: how to list its samples and how to encode one.

    A job is a value. It is pickled to workers, its constructor touches no storage, and its methods are
    deterministic, thread-safe and safe to repeat. Only the abstract ones are needed; see docs/extending.md.
    """

    name: ClassVar[str]

    input: str = flag(REQUIRED, "a local or gs:// path, or a glob", flags.path, setting=False)
    output: str = flag("", "the dataset's folder, local or gs://", flags.path, setting=False)
    num_shards: int | dict[str, int] | None = flag(
        None, "shards in each split, or train=N,validation=M", flags.shard_counts, metavar="N"
    )
    shard_size: int | None = flag(None, "the size to aim for (default: 128MB)", flags.byte_size, metavar="SIZE")
    seed: int = flag(0, "the shuffle", flags.integer(), metavar="N")
    workers: int | None = flag(
        None, "divide each split among W training hosts, in worker_<i>/", flags.positive, metavar="W"
    )
    compression: str = flag("none", "of each shard as a whole", flags.one_of(*COMPRESSIONS))
    check: str = flag("full", "decode every image, or only read its header", flags.one_of("full", "header"))
    max_rejected: int | str | None = flag(
        None,
        "publish nothing if more files are rejected (default: the larger of 1% and 10)",
        flags.count_or_percent,
        metavar="N|P%",
        setting=False,
    )
    max_pixels: int = flag(DEFAULT_MAX_PIXELS, "reject larger images", flags.positive, metavar="N")
    max_file_bytes: int = flag(10**9, "reject larger files", flags.byte_size, metavar="SIZE")
    max_record_bytes: int = flag(10**9, "reject larger records", flags.byte_size, metavar="SIZE")
    fail_on_leak: bool = flag(False, "publish nothing if copies of an image cross splits", flags.boolean, setting=False)
    plan: bool = flag(False, "print counts and the estimated size; write nothing", flags.boolean, setting=False)
    overwrite: bool = flag(False, "replace parts built with other settings", flags.boolean, setting=False)
    append: bool = flag(False, "add only what the dataset lacks, as further shards", flags.boolean, setting=False)

    def __post_init__(self) -> None:
        for name, (declared, default) in flags.flags_of(self).items():
            value = getattr(self, name)
            if value is None and default is REQUIRED:
                raise UsageError(f"--{name} is required.")
            try:
                unset = value is None or (value == "" == default)
                object.__setattr__(self, name, default if unset else declared.parse(value))
            except (TypeError, ValueError) as error:
                raise UsageError(f"--{name} {value!r}: {error}.") from None
        if self.num_shards and self.shard_size:
            raise UsageError("Give --num_shards or --shard_size, not both.")
        if self.max_record_bytes > LONGEST_PAYLOAD:
            raise UsageError(f"--max_record_bytes cannot be above {LONGEST_PAYLOAD}, which is protobuf's limit.")
        counts = self.num_shards.values() if isinstance(self.num_shards, dict) else [self.num_shards or 0]
        for count in counts:
            if self.workers and count % self.workers:
                raise UsageError(f"--num_shards {count} is the total, and must divide by --workers {self.workers}.")
        if self.append and self.overwrite:
            raise UsageError("Give --append or --overwrite, not both.")
        if self.append and (reason := self.why_no_append()):
            raise UsageError(f"{self.name} cannot --append: {reason}. Run without it to convert the whole input.")

    # Listing

    @abstractmethod
    def find_sources(self) -> Iterable[Any]:
        """Divides the input into picklable pieces, such as folders, that are then listed in parallel."""

    @abstractmethod
    def list_source(self, source: Any) -> Iterable[Listed]:
        """Accounts for every file of one piece."""

    def class_ids(self, census: "Census", taken: Mapping[str, int]) -> dict[str, int]:
        """An id for each class. `taken` are the ids that the dataset's other parts use already."""
        return number_classes(census.classes, taken, 0)

    def check_catalog(self, catalog: "Catalog") -> None:  # noqa: B027
        """Raises if the listing shows that the run cannot succeed."""

    # Planning

    @property
    def planning(self) -> Literal["shuffled", "joined", "arranged"]:
        """How samples become shards.

        - "shuffled": in the order of a seeded hash, cut into equal runs.
        - "joined": in `sort_key` order, encoded as pieces that `cut` then divides into files.
        - "arranged": as `arrange` says.
        """
        return "shuffled"

    def estimate_bytes(self, sample: Sample) -> int:
        return sum(file.size for file in sample.files) + _RECORD_OVERHEAD

    def forecast(self, split: str, catalog: "Catalog") -> tuple[int, int, int] | None:
        """The records, shards and bytes for `--plan` to show, if they are not one record for each sample."""
        return None

    def default_shard_count(self, split: str) -> int | None:
        """The count that this job's trainer expects, if it expects one."""
        return None

    def why_no_append(self) -> str | None:
        """Why shards cannot be added to a finished part, as a clause for the user. None if they can."""
        if self.planning != "shuffled":
            return "its trainer depends on the number and order of the files, which follow from the whole input"
        if count := self.default_shard_count("train") or self.default_shard_count("validation"):
            return f"its trainer expects a fixed number of files (such as {count}), and would not read further ones"
        return None

    def part_name(self, split: str) -> str:
        return split

    def shard_name(self, split: str, index: int, count: int) -> str:
        return f"{split}-{index:05d}-of-{count:05d}.tfrecord"

    def shard_patterns(self, split: str) -> Sequence[str]:
        """Globs, at most one folder deep, for what a trainer would read. A foreign match stops the run."""
        names = (f"{split}-*", "*.tfrecord", "*.tfrecords", "*.tfrecord-*")
        return [folder + name for folder in ("", "worker_*/") for name in names]

    def sort_key(self, sample: Sample) -> Any:
        """The order of a group's samples, unless they are shuffled."""
        return sample.key

    def arrange(self, split: str, samples: Sequence[Sample], catalog: "Catalog") -> Iterable["ShardPlan"]:
        """Plans one group's samples, which arrive sorted. Only for "arranged" planning."""
        raise NotImplementedError

    def cut(self, split: str, record_sizes: Sequence[int]) -> Iterable[tuple[str, int]]:
        """Each file's name and number of records. Only for "joined" planning."""
        raise NotImplementedError

    # Encoding

    @abstractmethod
    def encode(self, sample: Sample, contents: Sequence[bytes]) -> Record:
        """One record from the bytes of the sample's files. Raises Unusable to reject it."""

    def encode_all(self, samples: Iterable[Sample], threads: int) -> Iterator[Outcome]:
        """One outcome for each sample, in order. `threads` is how many cores this call may use."""
        return encoding.encode_samples(self, samples, threads)

    def produce(self, plan: "ShardPlan", catalog: "Catalog", threads: int) -> Iterator[NewShard | Outcome]:
        """Everything that one plan writes. Override it to write several shards, or to combine samples."""
        yield NewShard(plan.name, plan.worker)
        yield from self.encode_all(plan.samples, threads)

    def image_options(self, **options: Any) -> ImageOptions:
        return ImageOptions(check=self.check, max_pixels=self.max_pixels, **options)

    @property
    def uses_tensorflow(self) -> bool:
        """If so, workers need it installed, and a local run stays in one process."""
        return False

    @property
    def writes(self) -> bool:
        """If not, everything is checked and counted but the output is left untouched."""
        return True

    # Describing the result

    @abstractmethod
    def schema(self, split: str, catalog: "Catalog") -> Schema:
        """How `shardsmith.load` reads this split's records."""

    def settings(self, split: str) -> dict[str, Any]:
        """What a part was built with, as JSON values."""
        values = {name: getattr(self, name) for name, (kind, _) in flags.flags_of(self).items() if kind.is_setting}
        if isinstance(self.num_shards, dict):
            values["num_shards"] = self.num_shards.get(split)
        return json.loads(json.dumps(values))

    def hidden_inputs(self, census: "Census") -> Any:
        """Plain data for whatever shapes the records besides settings and samples, such as a model's digest."""
        return None

    def part_info(self, split: str, catalog: "Catalog") -> dict[str, Any]:
        """More JSON for the part's entry in the manifest."""
        return {}

    def check_parts(self, parts: Sequence["Part"]) -> None:  # noqa: B027
        """Raises if what was written must not be published."""

    def side_files(self, draft: "Draft") -> Mapping[str, bytes | None]:
        """More files to commit with the dataset, by their names relative to it. None removes one."""
        return {}


def number_classes(names: Iterable[str], taken: Mapping[str, int], first: int) -> dict[str, int]:
    """Keeps the ids that are taken and numbers the other names in sorted order."""
    new = sorted(set(names) - set(taken))
    start = max(taken.values(), default=first - 1) + 1
    return dict(taken) | {name: start + position for position, name in enumerate(new)}
