"""Folders whose files belong together, such as images and masks, and how they divide into splits."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.names import SPLIT_ALIASES, split_order, splits_among
from shardsmith.core.samples import Ignored, Rejection
from shardsmith.errors import ShardsmithError
from shardsmith.storage.trees import Entry, Tree, is_hidden, is_image


@dataclass(frozen=True)
class Directory:
    """A folder of the input that knows where it lies, and is listed once."""

    tree: Tree
    input: str
    key: str = ""  # its path in the input

    @functools.cached_property
    def _children(self) -> tuple[list[Entry], dict[str, Tree]]:
        return self.tree.children()

    @property
    def files(self) -> list[Entry]:
        return self._children[0]

    @functools.cached_property
    def folders(self) -> dict[str, "Directory"]:
        below = self._children[1].items()
        return {name: Directory(tree, self.input, f"{self.key}/{name}".removeprefix("/")) for name, tree in below}

    @property
    def visible(self) -> dict[str, "Directory"]:
        return {name: folder for name, folder in self.folders.items() if not is_hidden(name)}

    @property
    def path(self) -> str:
        return storage.join(self.input, self.key)

    def below(self, path: str) -> "Directory | None":
        name, _, rest = path.strip("/").partition("/")
        folder = self.folders.get(name)
        return folder.below(rest) if folder and rest else folder

    def walk(self) -> Iterator[Entry]:
        """Yields every file below, named relative to this folder."""
        start = len(self.key) + bool(self.key)
        return ((key[start:], file) for key, file in self.tree.walk())

    def split_folders(self, is_wanted: Callable[["Directory"], object] = bool) -> dict[str, "Directory"]:
        """Gives the folders in this one that are named as splits, by split."""
        named = splits_among(self.visible)
        return self.one_for_each({name: split for name, split in named.items() if is_wanted(self.folders[name])})

    def one_for_each(self, splits: Mapping[str, str]) -> dict[str, "Directory"]:
        """Turns the splits of some folders in this one, by name, into those folders by split."""
        names: dict[str, str] = {}
        for name, split in splits.items():
            if names.setdefault(split, name) != name:
                raise ShardsmithError(
                    f"{self.path} has two folders for one split ({names[split]}, {name}). Merge or move them."
                )
        return {split: self.folders[names[split]] for split in sorted(names, key=split_order)}


class Place(NamedTuple):
    """The folders whose files are paired with each other."""

    split: str  # "" if the folders do not say
    sides: Mapping[str, Directory | None]  # by what messages call them; None for one that is missing


def divide_sides(sides: Mapping[str, Directory]) -> list[Place]:
    """Finds the splits in `<side>/<split>/`. Other folders, and `train/` between `bus/` and `truck/`, are none."""
    first = next(iter(sides.values()))
    named = splits_among(first.visible)
    splits = set(named.values())
    # A lone training_set/ is train either way, and its name is part of the samples' keys.
    is_plain = splits != {"train"} or all(name.lower() in SPLIT_ALIASES for name in named)
    if len(splits) < 2 and not (named and is_plain and len(named) == len(first.visible)):
        return [Place("", sides)]
    divided = {name: side.split_folders() for name, side in sides.items()}
    return [
        Place(split, {name: found.get(split) for name, found in divided.items()}) for split in first.split_folders()
    ]


def folders_of(places: Iterable[Place]) -> list[Directory]:
    return [folder for place in places for folder in place.sides.values() if folder]


def strays(
    sides: Iterable[Directory], places: Sequence[Place], extensions: frozenset[str]
) -> Iterator[Rejection | Ignored]:
    """Accounts for the files that `divide_sides` left outside the splits."""
    used = {folder.key for folder in folders_of(places)}
    for side in (side for side in sides if side.key not in used):
        others = (folder.tree.walk() for folder in side.folders.values() if folder.key not in used)
        for key, file in (entry for entries in [side.files, *others] for entry in entries):
            if is_image(key, extensions):
                yield Rejection(file.location, "no_split", f"it is outside the split folders of {side.key}/")
            else:
                yield Ignored(1, "", file.location)


def describe(places: Iterable[Place]) -> str:
    """Words where each split lies, as in "train from a/train/ and b/train/"."""
    clauses = []
    for place in places:
        folders = dict.fromkeys(f"{folder.key or '.'}/" for folder in folders_of([place]))
        clauses.append(f"{place.split} from " * bool(place.split) + " and ".join(folders))
    return "; ".join(clauses)
