"""Works out which of an input's folders are wrappers, which are splits and which are classes."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.names import USUAL_SPLITS, some_of, splits_among
from shardsmith.sources.folders import names
from shardsmith.sources.folders.explored import Explored
from shardsmith.trees import is_image

IsClass = Callable[[str], bool]
"""Says whether a name is known to be a class, so that its folder is never passed over."""

_MOST_STRAYS = 3  # images beside a wrapper's folders, such as a cover picture
_FEW_CLASSES, _FILES_TRIED = 10, 100
_LAST_WORD = re.compile(r"(?s)(.*?)([-_. /]?)([A-Za-z]*)")
_MOST_SIDES = 4  # folders of images, masks, overlays and so on; among more, `photos` and `mask` are just classes


class Area(NamedTuple):
    split: str
    chain: tuple[Explored, ...]  # from that folder, through any wrappers, to the one whose subfolders are classes

    @property
    def top(self) -> Explored:
        return self.chain[0]

    @property
    def inner(self) -> Explored:
        return self.chain[-1]

    @property
    def has_classes(self) -> bool:
        return bool(self.inner.image_folders(1))

    @property
    def has_several_classes(self) -> bool:
        return len(self.inner.image_folders(2)) > 1


class FolderDoubt(NamedTuple):
    """Describes why the folders could be read in two ways, for an error message."""

    sign: str  # follows the input's path
    formats: Mapping[str, str]  # the values of `--input_format` that settle it, and what each is to do


class Arrangement(NamedTuple):
    chain: Sequence[Explored]  # from the input, through any wrappers, to the folder that holds the splits or classes
    areas: Sequence[Area]
    strangers: Sequence[Explored] = ()  # folders of images beside the splits
    doubt: FolderDoubt | None = None

    @property
    def prefix(self) -> str:
        """Gives the start of every key that comes from wrapping folders."""
        return "".join(f"{folder.name}/" for folder in self.chain[1:])

    @property
    def has_splits(self) -> bool:
        return bool(self.areas[0].split)

    def read_as(self, layout: str) -> dict[str, str]:
        """Gives the flags that name a layout. Class folders that are named outright must be at the input's top."""
        level = self.chain[-1]
        is_wrapped = layout == "class_folders" and self.prefix and level.input and storage.is_folder(level.path)
        return ({"input": level.path} if is_wrapped else {}) | {"input_format": layout}

    def gives_classes(self, area: Area) -> bool:
        """Says whether the area's folders can be classes. One folder, in the whole input, tells nothing."""
        are_parts = names.are_parts([folder.name for folder in area.inner.image_folders(_FEW_CLASSES)])
        return area.has_classes and not are_parts and any(other.has_several_classes for other in self.areas)

    def nesting(self, is_class: IsClass | None = None) -> str:
        """Gives the path of a folder in a class folder, if such folders could as well be the classes."""
        for folder in (folder for area in self.areas for folder in area.inner.image_folders(_FEW_CLASSES)):
            if folder.starts_with_image or (is_class and is_class(folder.name)):
                continue
            inner = [each.name for each in folder.image_folders(_FEW_CLASSES) if not names.says_only_images(each.name)]
            if len(inner) > 1 and not (folder.loose_images or names.are_series(inner) or split_folders(folder)):
                return f"{folder.key}/{inner[0]}"
        return ""

    def describe(self, labels: str) -> str:
        """Gives the sentence that tells the user how the folders were read.

        `labels` says where the labels come from.
        """
        inside = f", inside {self.prefix}" if self.prefix else ""
        splits = [f"{'/'.join(folder.name for folder in area.chain)}/ is {area.split}" for area in self.areas]
        return f"{labels}{inside}{f'; {some_of(splits, 8)}' if self.has_splits else ''}."


def arrange(root: Explored, is_class: IsClass | None = None, surely_splits: bool = False) -> Arrangement:
    """Gives the likeliest reading. With `surely_splits`, no folder that is named as a split is a class."""
    known = is_class or (lambda _: False)
    chain = _through_wrappers(root, "", known)
    level = chain[-1]
    splits = split_folders(level)
    strangers = [folder for folder in level.image_folders() if folder.name not in splits] if splits else []
    if not splits or (strangers and not surely_splits and not _look_like_splits(level, splits)):
        areas = [Area("", (level,))]
        return Arrangement(chain, areas, doubt=_doubt_classes(areas))

    tops = {level.folders[name]: split for name, split in splits.items()}
    areas = list(_areas(tops, known))
    return Arrangement(chain, areas, strangers, _doubt_splits(splits, strangers) or _doubt_classes(areas))


def split_folders(folder: Explored) -> dict[str, str]:
    """Gives the split of each subfolder that is named as one and holds images."""
    splits = {name: split for name, split in folder.named_splits.items() if folder.folders[name].holds_images}
    if splits:
        further = {name: names.further_split(name) for name in folder.folders if name not in splits}
        splits |= {name: split for name, split in further.items() if split and folder.folders[name].holds_images}
    return splits


def _look_like_splits(level: Explored, splits: Mapping[str, str]) -> bool:
    """A folder called `train` is a class when it holds just images and stands between `bus` and `truck`.

    Only a long list of words has both `train` and `test`.
    """
    if len(set(splits.values()) & set(USUAL_SPLITS)) > 1 and len(level.image_folders(_FEW_CLASSES + 1)) <= _FEW_CLASSES:
        return True
    surest = [name for name, split in splits.items() if split in USUAL_SPLITS or len(splits) > 1]
    return any(level.folders[name].image_folders(1) for name in surest)


def _areas(tops: Mapping[Explored, str], known: IsClass) -> Iterator[Area]:
    """Makes an Area of each split. A sole folder in one counts as a class if another split has that class."""
    areas = [Area(split, _through_wrappers(top, split, known)) for top, split in tops.items()]
    classes = {name for area in areas if area.has_several_classes for name in area.inner.folders}
    for top, split in tops.items():
        yield Area(split, _through_wrappers(top, split, lambda name: name in classes or known(name)))


def _through_wrappers(folder: Explored, split: str, is_class: IsClass) -> tuple[Explored, ...]:
    """Goes down through sole folders, where they lead to splits or several classes, or cannot be classes."""
    sole = folder.sole_folder
    if sole is None or is_class(sole.name) or folder.loose_images > _MOST_STRAYS:
        return (folder,)
    below = _through_wrappers(sole, split, is_class)
    splits_below = set() if split else set(split_folders(below[-1]).values())
    if not split and splits_among([sole.name]):  # one split, unless it is called so by chance and holds the real ones
        wraps = len(splits_below) > 1
    else:
        divides = len(splits_below) > below[-1].loose_images or len(splits_below) > 1 or _branches(below[-1])
        wraps = divides or names.says_no_class(sole.name, split)
    return (folder, *below) if wraps else (folder,)


def _branches(folder: Explored) -> bool:
    needed = max(2, folder.loose_images + 1)
    return folder.loose_images <= _MOST_STRAYS and len(folder.image_folders(needed)) == needed


def _doubt_splits(splits: Mapping[str, str], strangers: Sequence[Explored]) -> FolderDoubt | None:
    as_classes = {"class_folders": "take them all for classes"}
    if strangers:
        return FolderDoubt(
            f"holds {next(iter(splits))}/, which looks like a split, beside {strangers[0].name}/, which has images "
            "but is not named as one",
            {"split_folders": "skip the folders that are not splits", **as_classes},
        )
    if rivals := names.rivals_for_a_split(splits.keys(), splits.values()):
        return FolderDoubt(
            f"holds {rivals[0]}/ and {rivals[1]}/, which both name the split {splits[rivals[0]]}",
            {"split_folders": "join them", **as_classes},
        )
    return None


def _doubt_classes(areas: Sequence[Area]) -> FolderDoubt | None:
    """Looks for images beside their masks: among the folders that would be classes, and in the first of those."""
    for area in areas:
        first = area.inner.image_folders(1)
        pairs = itertools.chain(_mask_folders(area.inner), *map(_masks_inside, first if area is areas[0] else ()))
        for images, masks in pairs:
            return FolderDoubt(
                f"holds {images} and {masks}, which look like images and their masks. Convert them with "
                "`segmentation`, or give just the images as --input",
                {"split_folders" if area.split else "class_folders": "take the folders for classes"},
            )
    return None


def _mask_folders(parent: Explored) -> Iterator[tuple[str, str]]:
    if len(folders := parent.image_folders(_MOST_SIDES + 1)) <= _MOST_SIDES:
        images = (f"{folder.name}/" for folder in folders if names.says_only_images(folder.name))
        yield from itertools.product(images, (f"{each.name}/" for each in folders if names.says_annotations(each.name)))


def _masks_inside(folder: Explored) -> Iterator[tuple[str, str]]:
    """Yields `a.jpg` with `a_mask.png`, or `image.png` with `mask.png`, or else folders of them."""
    keys = {key.rpartition(".")[0]: key for key, _ in folder.first_files[:_FILES_TRIED] if is_image(key)}
    for own, key in keys.items():
        start, mark, word = _LAST_WORD.fullmatch(own).groups()  # type: ignore[union-attr]
        if names.says_annotations(word) and (image := keys.get(f"{start}/image" if mark == "/" else start)):
            yield image, key
    if not folder.starts_with_image and not split_folders(folder):
        yield from _mask_folders(folder)
