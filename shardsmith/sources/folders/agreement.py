"""Decides between class folders and the labels that files beside the images give."""

from collections.abc import Collection, Mapping

from shardsmith.errors import Undecided
from shardsmith.sources.folders.arrangement import Area

Pair = tuple[str, tuple[str, ...]]  # an image's class folder, and its labels


def class_folder(area: Area, key: str, prefix: str) -> str:
    """Gives the folder that would be the class of the image with this key."""
    depth = prefix.count("/") + (len(area.chain) if area.split else 0)
    return "".join(key.split("/")[:-1][depth : depth + 1])


def folders_agree(pairs: Collection[Pair], labeller: str, layout: str, by_folders: Mapping[str, str]) -> bool:
    """Says whether the labels only repeat the folders, by name or by number, so that the folders can be read.

    If they rename or join the folders' classes, it raises and offers the labels' `layout` and the flags `by_folders`.
    """
    pairs = set(pairs)
    if all(len(labels) == 1 and folder.casefold() == labels[0].casefold() for folder, labels in pairs):
        return True
    folders, labellings = map(set, zip(*pairs, strict=True))
    if not len(pairs) == len(folders) > 1 or any(len(labels) != 1 for labels in labellings):
        return False
    if len(labellings) < len(folders):
        if all(any(map(str.isdigit, folder)) for folder in folders):  # batches, such as part1/ and part2/
            return False
    elif all(labels[0].isdecimal() for labels in labellings):
        return True
    folder, (label,) = min(pair for pair in pairs if pair[0].casefold() != pair[1][0].casefold())
    raise Undecided.between(
        f"{labeller} gives the images in {folder}/ the class {label[:60]!r}.",
        {"take its names": {"input_format": layout}, "take the folders'": by_folders},
    )
