"""Reads the layouts in which the names of folders give the splits and the classes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from shardsmith import trees
from shardsmith.common.alerts import warn
from shardsmith.common.names import some_of
from shardsmith.core.statistics import understood
from shardsmith.errors import ShardsmithError, Undecided
from shardsmith.samples import Listed
from shardsmith.sources.captions import Captions
from shardsmith.sources.folders import branches
from shardsmith.sources.folders.arrangement import Area, Arrangement, IsClass, arrange, split_folders
from shardsmith.sources.folders.branches import Branch
from shardsmith.sources.folders.explored import Explored, explored
from shardsmith.sources.layouts import Fit, InputLayout
from shardsmith.trees import Tree


@dataclass(frozen=True, kw_only=True)
class FolderLayout(InputLayout):
    """Is the base of the layouts that read class and split folders."""

    path: str
    outright: bool = False  # the user named the layout, which settles any doubt
    is_class: IsClass | None = None
    captions: Captions | None = None

    def arrange(self, root: Tree) -> Arrangement:
        return arrange(explored(root), self.is_class)

    def settle_doubt(self, found: Arrangement) -> None:
        if found.doubt and not self.outright:
            choices = {does: found.read_as(name) for name, does in found.doubt.formats.items()}
            raise Undecided.between(f"{self.path} {found.doubt.sign}.", choices)
        if found.strangers:
            skipped = some_of([f"{folder.name}/" for folder in found.strangers])
            warn("Skipping the images in %s, outside the splits.", skipped)

    def list_piece(self, piece: Any) -> Iterable[Listed]:
        if self.captions is None:
            return piece.listed()
        entries = list(piece.tree.walk())
        listed = piece._replace(tree=trees.KnownFiles(entries)).listed()
        return self.captions.add_to(listed, (file for _, file in entries))


class InSplits(FolderLayout):
    """Reads `<split>/<class>/**`. A split that has no class folders is unlabelled."""

    name: ClassVar[str] = "split_folders"

    def fit(self, root: Tree) -> Fit:
        fits = self.arrange(root).has_splits
        return Fit(fits, f"its top folders are {'' if fits else 'not '}named as splits")

    def pieces(self, root: Tree) -> Iterator[Branch]:
        found = arrange(explored(root), self.is_class, surely_splits=True)
        if not found.has_splits:
            raise ShardsmithError(f"{self.path} has no folder that is named as a split. Check --input_format.")
        self.settle_doubt(found)
        return _by_class(found)


class SplitsInClasses(FolderLayout):
    """Reads `<class>/<split>/**`."""

    name: ClassVar[str] = "splits_in_classes"

    def fit(self, root: Tree) -> Fit:
        found = self.arrange(root)
        level = found.chain[-1]
        first = level.image_folders(2)
        if found.doubt or len(first) < 2 or not all(map(_holds_only_splits, first)):
            return Fit(False, "its top folders do not hold splits")
        classes = level.image_folders()
        if not all(map(_holds_only_splits, classes)):
            return Fit(False, "only some of its top folders hold splits")
        splits = {split for folder in classes for split in split_folders(folder).values()}
        return Fit(len(splits) > 1, f"its top folders hold the splits {some_of(sorted(splits))}")

    def pieces(self, root: Tree) -> Iterator[Branch]:
        found = self.arrange(root)
        level = found.chain[-1]
        found = Arrangement(found.chain, [Area("", (level,))])
        yield branches.settled(understood(found.describe("The folders are classes, and those in them are splits")))
        yield from branches.outside_areas(found)
        yield from (Branch(batch, "", None, needs_class=True) for batch in trees.in_batches(level.files))
        for folder in level.folders.values():
            splits = {folder.folders[name]: split for name, split in split_folders(folder).items()}
            yield from (Branch(top.tree, split, folder.name, prefix=found.prefix) for top, split in splits.items())
            yield from branches.contents(folder, list(splits), is_skipped=True)


class InClasses(FolderLayout):
    """Reads `<class>/**`. Named outright, it takes every top folder for a class, whatever its name."""

    name: ClassVar[str] = "class_folders"

    def fit(self, root: Tree) -> Fit:
        fits = self.arrange(root).areas[0].has_classes
        return Fit(fits, f"it has {'' if fits else 'no '}folders of images")

    def pieces(self, root: Tree) -> Iterator[Branch]:
        top = explored(root)
        found = Arrangement([top], [Area("", (top,))]) if self.outright else self.arrange(top)
        self.settle_doubt(found)
        if not self.outright:
            _check_classes(self.path, found)
        return _by_class(found)


class Unlabelled(FolderLayout):
    """Reads images without labels, in their splits if they have any."""

    name: ClassVar[str] = "unlabelled"

    def fit(self, root: Tree) -> Fit:
        return Fit(True, "any images can be read without labels")

    def pieces(self, root: Tree) -> Iterator[Branch]:
        top = explored(root)
        trees.refuse_several_archives(top.tree, self.path)
        found = self.arrange(top)
        if found.strangers or not found.has_splits:
            found = Arrangement([top], [Area("", tuple(found.chain))])
        yield branches.settled(understood(found.describe("The images have no labels")))
        yield from branches.outside_areas(found)
        for area in found.areas:
            yield from branches.unlabelled(area, found.prefix)


def find_branches(root: Tree, path: str) -> Iterator[Branch]:
    """Divides `<class>/**`, `<split>/<class>/**` or a flat folder into pieces to list."""
    found = arrange(explored(root))
    if found.doubt:
        raise ShardsmithError(f"{path} {found.doubt.sign}.")
    return _by_class(found)


def folder_format(found: Arrangement) -> str:
    """Gives the `--input_format` that reads these folders by their names alone."""
    return (InSplits if found.has_splits else InClasses if found.areas[0].has_classes else Unlabelled).name


def _by_class(found: Arrangement) -> Iterator[Branch]:
    bare = [area.split for area in found.areas if not area.has_classes]
    labels = "The folders are classes" + (f" ({some_of(bare)} has none)" if bare else "")
    yield branches.settled(
        understood(found.describe("The images have no labels" if len(bare) == len(found.areas) else labels))
    )
    yield from branches.outside_areas(found)
    for area in found.areas:
        yield from branches.by_class(area, found.prefix)


def _holds_only_splits(folder: Explored) -> bool:
    return not folder.loose_images and split_folders(folder).keys() == {below.name for below in folder.image_folders()}


def _check_classes(path: str, found: Arrangement) -> None:
    level = found.chain[-1]
    if len(splits := list(split_folders(level))) > 1:
        other = next(folder.name for folder in level.image_folders() if folder.name not in splits)
        message = "Taking %s for classes, because %s/ is beside them. If they are splits, give --input_format %s."
        warn(message, " and ".join(splits), other, InSplits.name)
    first = level.image_folders(2)
    for folder in first:
        if len(set((inner := split_folders(folder)).values())) > 1:
            beside = [f", as in {each.key}/," for each in folder.image_folders() if each.name not in inner]
            raise Undecided.between(
                f"{path} holds {some_of([f'{folder.name}/{name}/' for name in inner])}, which look like splits, but "
                f"other images{''.join(beside[:1])} lie in no such folder.",
                {
                    "skip those": found.read_as(SplitsInClasses.name),
                    "put all into one split": found.read_as(InClasses.name),
                },
            )
