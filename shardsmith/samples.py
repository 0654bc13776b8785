"""Defines the small values that a recipe's parts and the engine hand to each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

from shardsmith.images.header import Repair
from shardsmith.schema import Field
from shardsmith.storage import FileRef

if TYPE_CHECKING:
    from shardsmith.images.prepare import Pixels, PreparedImage


A = TypeVar("A")
Cells = Mapping[str, str]  # one row of a table as it is written, by column


class Sample(NamedTuple):
    """Refers to what becomes one record. It never holds pixels."""

    key: str  # unique in its split and relative to the input, because the shuffle is a hash of it
    split: str
    files: tuple[FileRef, ...]  # the engine reads them and hands their bytes to the encoder
    classes: tuple[str, ...] = ()
    extra: Cells | list[Cells] | None = None  # its further columns; a list if it has several rows
    group: str = ""  # such as a patient or a recording. A group stays in one split
    labels: tuple[int, ...] = ()  # the ids of `classes`; the engine fills them in
    split_key: str = ""  # what chooses its split, if the key may change with the input's other files
    annotation: "NamedTuple | None" = None  # its objects, how to read its mask, its place in a recording or the like

    @property
    def location(self) -> str:
        return self.files[0].location if self.files else self.key

    @property
    def rows(self) -> Sequence[Cells]:
        return self.extra if isinstance(self.extra, list) else [self.extra or {}]

    @property
    def details(self) -> Any:
        """Gives its annotation and its columns in the form that stamps and fingerprints hash."""
        if self.annotation is None or self.extra is None:
            return self.annotation or self.extra
        return self.annotation, self.extra

    def annotated(self, kind: type[A]) -> A:
        """Gives its annotation, which must be of this kind."""
        if not isinstance(self.annotation, kind):
            raise TypeError(f"{self.key} has no {kind.__name__}: the job's source and its encoder do not fit")
        return self.annotation


class FramePlace(NamedTuple):
    """Says where a frame lies in its recording. It is the frame's annotation."""

    slot: int  # in the thinned recording; frames follow one another when their slots do
    number: int  # in the file's name, or from 0 in a video
    video_bytes: int = 0  # about how large its JPEG will be, if it is in a video
    timestamp: int | None = None
    fault: tuple[str, str] | None = None  # this stands for a whole video, which cannot be read
    is_middle: bool = False  # it stands for its recording when copies are looked for


class PlaneSize(NamedTuple):
    """Says what size a tuple's images must have. It is the tuple's annotation."""

    height: int
    width: int


class Rejection(NamedTuple):
    """Describes an input that cannot be used. It counts against `--max_rejected`."""

    path: str
    reason: str
    detail: str
    split: str = ""


class Ignored(NamedTuple):
    """Counts files that are hidden or are not named like images."""

    files: int = 1
    split: str = ""
    path: str = ""  # of one of them, if all are of its kind, so that the summary can name data that is not read


class Skipped(NamedTuple):
    """Counts inputs that an option leaves out."""

    inputs: int = 1
    split: str = ""


@dataclass
class Statistic:
    """Holds something that is learnt while listing, such as the types of columns.

    A subclass gives each field an empty default. All that are listed of one type are merged, and `stats[Type]` gives
    the result.
    """

    def absorb(self, other: Self) -> Self:
        """Joins dicts and sets, and adds Counters. Any other field takes the value that is set."""
        for name, value in vars(other).items():
            if isinstance(own := getattr(self, name), dict | set):
                own.update(value or ())
            elif value is not None and value is not False:
                setattr(self, name, value)
        return self


class Record(NamedTuple):
    payload: bytes
    sample: Sample
    repairs: tuple[Repair, ...] = ()
    row: Mapping[str, Any] | None = None  # JSON values for its row in the table of samples
    tallies: Mapping[str, int] | None = None  # summed into the part's `tallies`
    # Of the sample's first file, for statistics and duplicates. The engine leaves only its signature.
    image: "PreparedImage | Pixels | bytes | None" = None
    inputs: int = 1  # how many listed inputs it accounts for; 0 if earlier records did
    fields: Mapping[str, Field] | None = None  # features beyond the encoder's schema; the part's schema gains them


class NewShard(NamedTuple):
    """Closes the shard being written and starts another."""

    name: str
    worker: int | None = None
    info: dict[str, Any] | None = None  # JSON for the manifest; read when the shard closes


Listed = Sample | Rejection | Ignored | Skipped | Statistic
Outcome = Record | Rejection | Skipped
