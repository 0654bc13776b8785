"""Reading splits and classes off the names of folders."""

import logging
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from shardsmith.core.samples import Ignored, Listed, Rejection, Sample, Skipped
from shardsmith.engine import packing
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.flags import SPLIT_ALIASES
from shardsmith.storage.trees import Entry, Tree, in_batches, is_hidden, is_image

logger = logging.getLogger(__name__)


class Branch(NamedTuple):
    tree: Tree
    split: str  # "" if the folders do not say
    class_name: str | None
    needs_class: bool = False  # these files lie beside folders that are classes
    wanted: bool = True


def find_branches(root: Tree, path: str, fractions: Mapping[str, float] | None = None) -> Iterator[Branch]:
    """Divides `<class>/**`, `<split>/<class>/**` or a flat folder into pieces to list."""
    files, folders = root.children()
    named = {name: folders[name].children() for name in folders if name.lower() in SPLIT_ALIASES}
    if not _are_splits(named, folders, path):
        yield from _class_branches(files, folders, "")
        return
    if fractions:
        raise UsageError(f"{path} has split folders already ({', '.join(named)}). Drop --splits.")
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


def list_branch(branch: Branch, fractions: Mapping[str, float] | None = None) -> Iterator[Listed]:
    classes = () if branch.class_name is None else (branch.class_name,)
    for key, file in branch.tree.walk():
        if not is_image(key):
            yield Ignored(1, branch.split)
        elif not branch.wanted:
            yield Skipped(1, branch.split)
        elif branch.needs_class:
            yield Rejection(file.location, "no_class", "it is outside the class folders", branch.split)
        else:
            yield Sample(key, branch.split or choose_split(key, fractions), (file,), classes)


def choose_split(key: str, fractions: Mapping[str, float] | None) -> str:
    """By the key alone, so a sample stays in its split when the seed or the other files change."""
    if not fractions:
        return "train"
    point = int.from_bytes(packing.stable_hash("split", key)[:6]) / (1 << 48)
    for split, share in fractions.items():
        point -= share
        if point < 0:
            return split
    return split
