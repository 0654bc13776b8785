"""Says how large and how deeply nested a user's file may be. docs/limits.md lists these with all other limits.

Each lies far above what real datasets have. It is there so that a wrong or damaged file is refused at once, and does
not take the machine's memory.
"""

from collections.abc import Callable, Iterable, Sized
from typing import Any, NamedTuple

from shardsmith import storage
from shardsmith.common.text import format_bytes
from shardsmith.errors import ShardsmithError, Unusable
from shardsmith.storage import FileRef, archives

_KB, _MB, _GB = 10**3, 10**6, 10**9


class Size(NamedTuple):
    """Sets the most bytes that one kind of thing may have."""

    most: int
    kind: str
    fix: str = "Check that it is the right file"

    def __str__(self) -> str:
        return f"the limit of {format_bytes(self.most).replace('.0 ', ' ')} for {self.kind}"

    def refusal(self, what: str) -> ShardsmithError:
        return ShardsmithError(f"{what} is over {self}. {self.fix}.")

    def check(self, file: FileRef) -> None:
        if file.size > self.most:
            raise self.refusal(f"{file.location}, at {format_bytes(file.size)},")

    def read(self, file: FileRef) -> bytes:
        """Reads a file that the run cannot do without."""
        self.check(file)
        return archives.read_whole(file)

    def read_or_reject(self, file: FileRef, reason: str | None = None) -> bytes:
        """Reads a file that belongs to one sample, or raises Unusable."""
        if file.size == storage.UNREADABLE:
            raise Unusable(reason or "not_a_file", f"{file.name} is a dangling link or a special file")
        if file.size > self.most:
            raise Unusable(reason or "oversized", f"{file.name}, at {format_bytes(file.size)}, is over {self}")
        return storage.read(file)


# These stop the run.
_DIVIDE = "Check that it is the right file, or divide it and use --append"
LONG_TABLE = Size(1 * _GB, "a table of paths and labels", _DIVIDE)  # which is read in blocks
TABLE = Size(128 * _MB, "a table that is held whole", _DIVIDE)
LIST = Size(512 * _MB, "a list of files", _DIVIDE)
BOX_TABLE = Size(128 * _MB, "a table of boxes", "Divide it, and use --append")
CLASS_LIST = Size(256 * _MB, "a list of classes")
YAML = Size(16 * _MB, "a YAML file or a README")
CVAT = Size(256 * _MB, "a CVAT file", "Export it as COCO, or task by task")
IMAGENET_LABELS = Size(256 * _MB, "ImageNet's labels")
ZIPPED = Size(4 * _GB, "annotations in a zip", "Unzip it first")
MATLAB = Size(64 * _MB, "a MATLAB file of lists, unpacked")
LINE = Size(64 * _MB, "a line")
CLASS_NAME = Size(10 * _KB, "a class's name", "Write one name a line")
JSON_VALUE = Size(256 * _MB, "one JSON value")

# These reject one sample.
IMAGE_BOXES = Size(64 * _MB, "one image's boxes")
LABELME = Size(256 * _MB, "a LabelMe file")
JSON_MEMBER = Size(16 * _MB, "one sample's JSON")
CELL = Size(16 * _MB, "a stored cell")
CAPTION = Size(1 << 16, "a caption")  # captions pass through the shuffle
LABEL = Size(1 * _KB, "a label")

MOST_ROWS = 30_000_000
MOST_HELD_ROWS, MOST_HELD_CELLS = 3_000_000, 25_000_000  # a row takes up to 2.4 kB, and a stored cell 230 bytes
MOST_COLUMNS = 200_000
MOST_CELLS_A_CHARACTER = 100  # of a table's text, once its short rows are filled up
MOST_KEYPOINTS = 10_000  # of one object
MOST_GROUP_ROWS = 100_000_000  # in Parquet
MOST_LEVELS = 100
TOO_DEEP = f"it is nested more than {MOST_LEVELS} levels deep"


class TooDeep(RecursionError):
    """A value has more than MOST_LEVELS levels. Whoever catches a parser's own RecursionError catches this too."""


class TooLarge(Exception):
    """A value would be too large if each reference in it were written out."""


def _inside(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list | tuple) else ()


def check_nesting(value: Any, most_items: int = 0, inside: Callable[[Any], Iterable[Any]] = _inside) -> None:
    """Raises TooDeep, or TooLarge if there are over `most_items` items and characters.

    YAML's aliases and pickles can name one list many times, so that a small file stands for a vast value.
    """
    level, items = [value], 0
    for _ in range(MOST_LEVELS + 1):
        if most_items and (items := items + sum(len(each) for each in level if isinstance(each, Sized))) > most_items:
            raise TooLarge(f"it stands for more than {most_items:,} values")
        if not (level := [child for each in level for child in inside(each)]):
            return
    raise TooDeep
