"""Reading splits and classes off the names of folders."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from shardsmith.common.names import SPLIT_ALIASES
from shardsmith.core.parts import Source
from shardsmith.core.samples import Ignored, Listed, Rejection, Sample
from shardsmith.errors import ShardsmithError
from shardsmith.storage.trees import Entry, Input, Tree, in_batches, is_hidden, is_image

logger = logging.getLogger(__name__)


class Branch(NamedTuple):
    tree: Tree
    split: str  # "" if the folders do not say
    class_name: str | None
    needs_class: bool = False  # these files lie beside folders that are classes


@dataclass(frozen=True)
class ClassFolders(Source):
    input: Input

    def pieces(self) -> Iterator[Branch]:
        return find_branches(self.input.open(), self.input.path)

    def list_piece(self, piece: Branch) -> Iterator[Listed]:
        classes = () if piece.class_name is None else (piece.class_name,)
        for key, file in piece.tree.walk():
            if not is_image(key):
                yield Ignored(1, piece.split, file.location)
            elif piece.needs_class:
                yield Rejection(file.location, "no_class", "it is outside the class folders", piece.split)
            else:
                yield Sample(key, piece.split, (file,), classes)


def find_branches(root: Tree, path: str) -> Iterator[Branch]:
    """Divides `<class>/**`, `<split>/<class>/**` or a flat folder into pieces to list."""
    files, folders = root.children()
    named = {name: folders[name].children() for name in folders if name.lower() in SPLIT_ALIASES}
    if not _are_splits(named, folders, path):
        yield from _class_branches(files, folders, "")
        return
    others = [tree for name, tree in folders.items() if name not in named]
    yield from (Branch(tree, "", None, needs_class=True) for tree in [*in_batches(files), *others])
    for name, (split_files, split_folders) in named.items():
        yield from _class_branches(split_files, split_folders, SPLIT_ALIASES[name.lower()])


def _has_images(tree: Tree) -> bool:
    return any(is_image(key) for key, _ in tree.walk())


def _any_has_images(folders: Mapping[str, Tree]) -> bool:
    return any(_has_images(tree) for name, tree in folders.items() if not is_hidden(name))


def _are_splits(
    named: Mapping[str, tuple[list[Entry], dict[str, Tree]]], folders: Mapping[str, Tree], path: str
) -> bool:
    """A folder called `train` is a class when it stands between `bus` and `truck`."""
    if not named:
        return False
    rivals = (name for name, tree in folders.items() if name not in named and not is_hidden(name))
    rival = next((name for name in rivals if _has_images(folders[name])), None)
    if rival is None:
        return True
    nested = [name for name, (_, below) in named.items() if _any_has_images(below)]
    if nested:
        raise ShardsmithError(
            f"{path} holds {nested[0]}/, which looks like a split, beside {rival}/, which has images but is "
            "not called train, val, valid, validation or test. Move or rename one of them, or give a glob "
            "that leaves it out."
        )
    if len(named) > 1:
        logger.warning("Taking %s for classes, because %s/ is beside them.", " and ".join(named), rival)
    return False


def _class_branches(files: list[Entry], folders: Mapping[str, Tree], split: str) -> Iterator[Branch]:
    needs_class = any(is_image(key) for key, _ in files) and _any_has_images(folders)
    yield from (Branch(batch, split, None, needs_class) for batch in in_batches(files))
    yield from (Branch(tree, split, name) for name, tree in folders.items())
