"""Defines the protocols of a recipe's parts.

Format and Store lie lower, in `formats.framing` and `storage`, for readers.

Every part is a frozen value that is pickled to workers, so its constructor touches no storage. Its methods are
deterministic and thread-safe, and may be called twice for the same work. A method with a body is optional.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from shardsmith.core.naming import Naming
from shardsmith.core.run_plan import RunPlan
from shardsmith.core.sample_files import Prepared
from shardsmith.core.statistics import ListingStats
from shardsmith.dataset.manifest import Part
from shardsmith.formats.framing import Format as Format
from shardsmith.samples import Listed, NewShard, Outcome, Record, Sample
from shardsmith.schema import Schema
from shardsmith.storage.blocks import Scratch
from shardsmith.storage.downloads import Spool

if TYPE_CHECKING:
    from shardsmith.core.table import SampleTable

R = TypeVar("R")

RECORD_OVERHEAD = 350


class Source(Protocol):
    """Says which samples there are, with their labels or annotations. It reads no pixels."""

    def pieces(self) -> Iterable[Any]:
        """Divides the input into picklable pieces, such as folders. It runs on one worker."""

    def list_piece(self, piece: Any) -> Iterable[Listed]:
        """Accounts for every file of one piece, in parallel with the others.

        A sample's split is "" unless the input itself gives it one. By default, a piece is listed already.
        """
        return piece


class Step(Protocol):
    """Chooses which samples are kept, and in which split."""

    def apply(self, listed: Iterable[Listed]) -> Iterable[Listed]:
        """Passes on one piece's listing. A sample that it leaves out must be passed on as Skipped."""

    def among_records(self, records: Iterable[Sample], stats: ListingStats) -> Iterable[Listed]:
        """Yields Excluded for the records that it takes out of the dataset, of those that this run does not list."""
        return ()

    def check(self, stats: ListingStats) -> None:
        """Raises or warns if the whole listing shows that the step was a mistake."""
        return


class Sight(IntEnum):
    """Says how much a WholeStep must see. Each level takes in the one before."""

    NAMES = 0  # the listing alone
    IMAGES = 1  # each sample's scan, which samples are exact copies, and what the dataset holds
    LIKENESS = 2  # which are near copies


class WholeStep(Step):
    """Acts as a step that must see the whole listing. It decides on one worker, once every step's `apply` has run.

    Those that see only names and give no splits go first, so that no image is read in vain. The others follow
    in the recipe's order. By the end, every sample that is kept must have a split.
    """

    @property
    def sees(self) -> Sight:
        return Sight.IMAGES

    @property
    def compares_with(self) -> Sequence[str]:
        """Gives the other datasets whose records the table is to have."""
        return ()

    @property
    def gives_splits(self) -> Sequence[str]:
        """Gives the splits that it may put samples into."""
        return ()

    def apply(self, listed: Iterable[Listed]) -> Iterable[Listed]:
        return listed

    def check_names(self, table: "SampleTable") -> None:
        """Raises if the listing alone shows that the step cannot be done. It runs before any image is read."""

    def decide(self, table: "SampleTable") -> None:
        """Leaves candidates out, or gives them splits. The result must not depend on the order of the rows."""
        raise NotImplementedError


@dataclass(frozen=True)
class ShardPlan:
    """Describes a unit of work: the samples that one worker encodes, in order."""

    name: str  # of its shard, or any unique name if it writes other shards than that one
    samples: Sequence[Sample]
    worker: int | None = None
    step: int = 0  # its training step, or the index of its first shard in a recording
    inputs: int | None = None  # that it accounts for, if that is not the number of its samples
    number: int | None = None  # its place in the split, if several groups each give it some samples


class Group(NamedTuple):
    split: str
    samples: Sequence[Sample]  # sorted by the bytes that `Sharding.place` gave
    start: int = 0  # how many of the split's samples are in groups whose names sort before this one's


class Forecast(NamedTuple):
    records: int
    shards: int | None  # None if only the encoding can tell
    bytes: int


Cut = Callable[[str, Sequence[int]], Iterable[tuple[str, int]]]
"""Gives each file's name and number of records, from a split and the sizes of its records."""


class Sharding(Protocol):
    """Decides which shard each record goes into, in what order and under what name, from references alone."""

    naming: Naming
    why_no_append: str | None  # why shards cannot be added to a finished part, as a clause for the user
    cut: Cut | None = None  # if given, the plans are only pieces, whose records are then cut into files

    def place(self, sample: Sample) -> tuple[str, bytes]:
        """Gives the sample's group, and up to 12 bytes that order it there. One worker holds a whole group.

        It may be asked before the sample has its final split.
        """
        return sample.group, b""

    def arrange(self, group: Group, run_plan: RunPlan) -> Iterable[ShardPlan]:
        """Plans one group. Plans that have the same `number` are joined, in the order of their groups."""

    def divide(self, plan: ShardPlan, outcomes: Iterable[NewShard | Outcome]) -> Iterator[NewShard | Outcome]:
        """Passes on what a plan's samples became, with a NewShard before each shard's first record."""
        yield NewShard(plan.name, plan.worker)
        yield from outcomes

    def forecast(self, split: str, run_plan: RunPlan) -> Forecast:
        """Says what the split will come to, for `--plan`."""
        return Forecast(run_plan.splits[split].samples, None, run_plan.splits[split].estimated_bytes)


class Limits(NamedTuple):
    max_file_bytes: int = 10**9
    max_record_bytes: int = 10**9
    allow_private_hosts: bool = False


class Work(NamedTuple):
    """Holds the limits, threads and run plan that an encoder works with."""

    limits: Limits = Limits()
    threads: int = 1  # how many cores it may use
    run_plan: RunPlan | None = None  # None outside the engine, as in EncodeExamples
    scratch: Scratch | None = None  # where the items of blocks have been unpacked
    spool: Spool | None = None  # where a first pass keeps what it downloads


class Description(NamedTuple):
    schema: Schema
    info: Mapping[str, Any] = {}  # more JSON for the part's entry in the manifest


class Fitting(NamedTuple):
    """Holds what an encoder or an op may learn from: the whole listing, and what the job has written before."""

    stats: ListingStats
    limits: Limits = Limits()
    growing: Sequence[Part] = ()  # the parts that the run adds to
    others: Sequence[Part] = ()  # and those that it leaves alone
    overwrites: bool = False


class Examined(NamedTuple):
    """Holds a sample's record and what the first pass compares: its image file, its targets and its tensor type."""

    record: Record  # its `image` is the whole one, and its `sample` has the classes
    image_file: bytes  # the image as the input has it
    targets: Any = None  # plain data that copies must agree on, besides their classes
    kind: str = ""  # if given, the encoder will reject the samples that are not of the usual one
    prepared: Sequence[Prepared] = ()  # its images, which the write need not make again


def file_bytes(sample: Sample) -> int:
    """Gives the size of a record that holds the sample's files as they are."""
    return sum([file.size for file in sample.files]) + RECORD_OVERHEAD


class Encoder(Protocol):
    """Turns samples into records. Most do so one by one, and build on `SampleEncoder`."""

    uses_tensorflow: bool = False  # if so, workers need it installed, and a local run stays in one process

    def fit(self, fitting: Fitting) -> "Encoder":
        """Gives the encoder with what only the whole listing can tell, such as the types of columns.

        It runs once, before anything is written. The first pass and `EncodeExamples` use the encoder unfitted.
        """
        return self

    @property
    def fingerprint(self) -> object:
        """Gives plain data for what shapes the records besides settings and samples, such as a model's digest."""
        return None

    @property
    def growth(self) -> float:
        """Gives the factor by which `fit` has found `estimate_bytes` to be off."""
        return 1

    @property
    def understood(self) -> Sequence[str]:
        """Tells the user what `fit` has decided."""
        return ()

    def encode(self, plan: ShardPlan, work: Work) -> Iterator[NewShard | Outcome]:
        """Reads the plan's samples and accounts for each, in order. Bad content is a Rejection; faults are raised."""

    def examine_all(self, samples: Iterable[Sample], work: Work, see: Callable[[Examined], R]) -> Iterator[R | None]:
        """Gives what `see` makes of each sample before there are class ids, or None for one that has no record."""
        plan = ShardPlan("", list(samples))
        firsts = (each for each in self.encode(plan, work) if isinstance(each, Record) and each.inputs)
        seen = {record.sample[:2]: see(Examined(record, b"")) for record in firsts}
        return (seen.get(sample[:2]) for sample in plan.samples)

    def describe(self, split: str, run_plan: RunPlan) -> Description:
        """Says how the split's records are read back."""

    def estimate_bytes(self, sample: Sample) -> int:
        """Guesses the size of the sample's record. Shard counts follow from it, so a change rebuilds datasets."""
        return file_bytes(sample)
