"""Looks into an input's folders, as far as is needed to tell its layout and no further."""

import itertools
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from shardsmith import storage, trees
from shardsmith.common.names import splits_among
from shardsmith.trees import Entry, Input, Tree, is_hidden, is_image

_MOST_WRAPPERS, _FILES_SAMPLED = 16, 999  # a bucket lists that many at once
_NUMBERED = re.compile(r"[0-9]+[-_. ]+(.+)")


class Explored:
    """Wraps a Tree and remembers what it was asked, so that every layout may ask again.

    Workers get the plain `tree`.
    """

    def __init__(self, tree: Tree, input: str = "", key: str = "") -> None:
        self.tree = tree
        self.input = input  # its path, for messages
        self.key = key  # the folder's path in the input
        self.name = key.rpartition("/")[2]
        self.is_aside = False  # the side files show that its images are no samples
        self.search: Any = None  # for its side files, once that has begun

    @property
    def path(self) -> str:
        return storage.join(self.input, self.key)

    @cached_property
    def _listing(self) -> tuple[list[Entry], dict[str, "Explored"]]:
        files, folders = self.tree.children()
        start = f"{self.key}/" if self.key else ""
        return files, {name: Explored(tree, self.input, start + name) for name, tree in folders.items()}

    @property
    def files(self) -> list[Entry]:
        return self._listing[0]

    @property
    def folders(self) -> dict[str, "Explored"]:
        return self._listing[1]

    @property
    def visible(self) -> dict[str, "Explored"]:
        return {name: folder for name, folder in self.folders.items() if not is_hidden(name)}

    def below(self, path: str) -> "Explored | None":
        name, _, rest = path.strip("/").partition("/")
        folder = self.folders.get(name)
        return folder.below(rest) if folder and rest else folder

    def children(self) -> tuple[list[Entry], dict[str, Tree]]:
        return self.files, dict(self.folders)

    def walk(self) -> Iterator[Entry]:
        if "_listing" not in vars(self):
            return self.tree.walk()
        return itertools.chain(self.files, *(_lazily_walk(folder) for folder in self.folders.values()))

    def walk_inside(self) -> Iterator[Entry]:
        """Yields every file below, named relative to this folder and not to the input."""
        start = len(self.key) + bool(self.key)
        return ((key[start:], file) for key, file in self.tree.walk())

    @cached_property
    def named_splits(self) -> dict[str, str]:
        """Gives the split of each subfolder that is named as one, or as `1_train` is beside `2_test`."""
        unnumbered = {found[1]: name for name in self.folders if (found := _NUMBERED.fullmatch(name))}
        numbered = {unnumbered[name]: split for name, split in splits_among(unnumbered).items()}
        is_whole = len(set(numbered.values())) == len(unnumbered) > 1  # else they are numbered classes
        return splits_among(self.folders) | (numbered if is_whole else {})

    @cached_property
    def _first_image(self) -> str:
        return "" if is_hidden(self.name) else next((key for key, _ in self.walk() if is_image(key)), "")

    @property
    def holds_images(self) -> bool:
        return not self.is_aside and bool(self._first_image)

    @cached_property
    def first_files(self) -> list[Entry]:
        """Lists them afresh, since in a bucket that is one request, however many folders they lie in."""
        return list(itertools.islice(self.tree.walk(), _FILES_SAMPLED))

    @property
    def starts_with_image(self) -> bool:
        """Says whether the first image that is listed lies directly in it, which costs no further listing."""
        return self._first_image.rpartition("/")[0] == self.key

    @cached_property
    def loose_images(self) -> int:
        """Counts the images that lie directly in the folder."""
        return sum(is_image(key) for key, _ in self.files)

    def image_folders(self, most: int | None = None) -> list["Explored"]:
        """Gives the first subfolders that hold images. Each costs a listing, and there may be thousands."""
        return list(itertools.islice((folder for folder in self.folders.values() if folder.holds_images), most))

    @property
    def sole_folder(self) -> "Explored | None":
        """Gives the subfolder that holds images, if there is just one."""
        found = self.image_folders(2)
        return found[0] if len(found) == 1 and self.key.count("/") < _MOST_WRAPPERS else None

    def descent(self) -> Iterator["Explored"]:
        """Yields this folder, its sole folder, that one's sole folder, and so on."""
        yield self
        if sole := self.sole_folder:
            yield from sole.descent()


def _lazily_walk(folder: Explored) -> Iterator[Entry]:
    yield from folder.walk()


def explored(tree: Tree) -> Explored:
    return tree if isinstance(tree, Explored) else Explored(tree)


class ExploredInput(Input):
    """Opens as an Explored. A glob of several archives stays as files, since they may be WebDataset's shards."""

    def open(self) -> Explored:
        tree = trees.find_files(self.path, self.output)
        return Explored(tree if len(trees.only_archives(tree)) > 1 else trees.opened(tree, self.path), self.path)
