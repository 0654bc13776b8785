"""Chooses among the layouts that a job can read, by looking at the input or by `--input_format`."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

from shardsmith import storage
from shardsmith.common.threads import batched, ordered_map
from shardsmith.core.objects import Annotation, make_sample
from shardsmith.core.parts import Source
from shardsmith.errors import ShardsmithError, StorageError, Unusable
from shardsmith.samples import Cells, Listed, Rejection
from shardsmith.storage import FileRef
from shardsmith.trees import Input, Tree


class Pending(NamedTuple):
    """Describes an image whose annotations a worker is yet to read."""

    read: Callable[[Any, str], tuple[Annotation, list[str]]]  # takes `written` and the key. It raises Unusable
    written: Any  # the file that holds them, or the image's share of a larger file
    key: str
    image: FileRef
    split: str
    where: str = ""  # starts a rejection's detail, if `written` is a share
    cells: Cells | None = None  # its further columns, if any are wanted

    @property
    def files(self) -> tuple[FileRef]:
        return (self.image,)

    @property
    def location(self) -> str:
        return self.image.location

    def listed(self) -> Listed:
        try:
            return make_sample(self.key, self.split, self.image, *self.read(self.written, self.key), self.cells)
        except Unusable as fault:
            blamed = self.image if self.where else self.written
            return Rejection(blamed.location, fault.reason, self.where + fault.detail, self.split)


Item = Listed | Pending
Amendment = Callable[[Sequence[Item]], Iterable[Item]]
"""Turns a layout's whole listing into the one that the input's side files call for."""

_AMENDED_AT_ONCE = 2000


class Fit(NamedTuple):
    fits: bool
    why: str  # a clause about the input, which says what was found or is lacking: "it has no val/images/"
    pieces: Iterable[Any] | None = None  # if finding out did most of their work, so that it is not done again


class InputLayout(Protocol):
    """Acts as a Source that is handed the opened input.

    That way an archive is indexed once, however many layouts look at it.
    """

    name: ClassVar[str]  # its value of `--input_format`
    reads_splits: ClassVar[bool] = False  # from its own lists and tables, which then outrank any other

    def fit(self, root: Tree) -> Fit:
        """Says whether the input is laid out in this way. It is not asked if the user names the layout."""

    def pieces(self, root: Tree) -> Iterable[Any]:
        """Does as `Source.pieces`."""

    def list_piece(self, piece: Any) -> Iterable[Item]:
        """Does as `Source.list_piece`."""
        return piece


@contextmanager
def unless_damaged() -> Iterator[None]:
    """Passes over a file that is tried for a layout and turns out not to be of it. A failed read still raises."""
    try:
        yield
    except ShardsmithError as error:
        if isinstance(error, StorageError):
            raise


class Amender(Protocol):
    def prepare(self, root: Tree) -> None:
        """Settles what the side files say of the folders, before any layout looks at them."""
        return

    def amendment(self, layout: InputLayout, root: Tree) -> Amendment | None: ...


@dataclass(frozen=True)
class Recognised(Source):
    """Reads the input in the layout named `input_format`, or else in the first that fits."""

    input: Input
    layouts: Sequence[InputLayout]
    input_format: str | None = None
    side_files: Amender | None = None

    def pieces(self) -> Iterator[tuple[int | None, Any]]:
        root = self.input.open()
        return self.pieces_in(root, *self.choose(root))

    def pieces_in(self, root: Tree, place: int, pieces: Iterable[Any] | None) -> Iterator[tuple[int | None, Any]]:
        layout = self.layouts[place]
        pieces = pieces or layout.pieces(root)
        if not (amend := self.side_files and self.side_files.amendment(layout, root)):
            return ((place, piece) for piece in pieces)
        lists = ordered_map(lambda piece: list(layout.list_piece(piece)), pieces, storage.threads_for(self.input.path))
        listed = [item for each in lists for item in each]
        return ((None, batch) for batch in batched(amend(listed), _AMENDED_AT_ONCE))

    def list_piece(self, piece: tuple[int | None, Any]) -> Iterator[Listed]:
        items = piece[1] if piece[0] is None else self.layouts[piece[0]].list_piece(piece[1])
        return (item.listed() if isinstance(item, Pending) else item for item in items)

    def choose(self, root: Tree) -> tuple[int, Iterable[Any] | None]:
        """Gives the place of the input's layout, and its pieces if they are made already."""
        if self.side_files:
            self.side_files.prepare(root)
        if self.input_format:
            return [layout.name for layout in self.layouts].index(self.input_format), None
        misfits = []
        for place, layout in enumerate(self.layouts):
            if (fit := layout.fit(root)).fits:
                return place, fit.pieces
            misfits.append(f"not {layout.name}, as {fit.why}")
        raise ShardsmithError(
            f"The layout of {self.input.path} is {'; '.join(misfits)}. Check --input, or give --input_format."
        )
