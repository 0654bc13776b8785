"""The small values that jobs and the engine hand to each other."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from shardsmith.storage import FileRef

if TYPE_CHECKING:
    from shardsmith.images.likeness import Glimpse
    from shardsmith.images.prepare import Pixels, PreparedImage


class Sample(NamedTuple):
    """A reference to what becomes one record. It never holds pixels."""

    key: str  # unique in its split and relative to the input, because the shuffle is a hash of it
    split: str
    files: tuple[FileRef, ...]  # the engine reads them and hands their bytes to `Job.encode`
    classes: tuple[str, ...] = ()
    extra: Any = None  # annotations: plain data only, as its repr goes into the fingerprint
    group: str = ""  # a job that arranges its own shards is handed one group at a time
    labels: tuple[int, ...] = ()  # the ids of `classes`; the engine fills them in

    @property
    def location(self) -> str:
        return self.files[0].location if self.files else self.key


class Rejection(NamedTuple):
    """An input that cannot be used. It counts against `--max_rejected`."""

    path: str
    reason: str
    detail: str
    split: str = ""


class Ignored(NamedTuple):
    """Files that are hidden or are not named like images."""

    files: int = 1
    split: str = ""


class Skipped(NamedTuple):
    """Inputs that an option leaves out."""

    inputs: int = 1
    split: str = ""


class Fact(NamedTuple):
    """Something learnt while listing that later steps need. It turns up in `Catalog.facts`."""

    name: str
    value: Any


class Repair(NamedTuple):
    reason: str
    detail: str


class Record(NamedTuple):
    payload: bytes
    sample: Sample
    repairs: tuple[Repair, ...] = ()
    facts: Mapping[str, Any] | None = None  # JSON values for this record's line in `_meta/sources/`
    tallies: Mapping[str, int] | None = None  # summed into the part's `tallies`
    # Of the sample's first file, for statistics and duplicates. The engine shrinks it to a Glimpse.
    image: "PreparedImage | Pixels | Glimpse | None" = None
    inputs: int = 1  # how many listed inputs it accounts for; 0 if earlier records did


class NewShard(NamedTuple):
    """Closes the shard being written and starts another."""

    name: str
    worker: int | None = None
    info: dict[str, Any] | None = None  # JSON for the manifest; read when the shard closes


Listed = Sample | Rejection | Ignored | Skipped | Fact
Outcome = Record | Rejection | Skipped
