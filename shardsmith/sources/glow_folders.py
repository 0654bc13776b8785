"""Finding Glow's input: the downsampled ImageNet download, or class folders to be resized."""

import re
from collections.abc import Iterator, Mapping

from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.flags import SPLIT_ALIASES
from shardsmith.sources import class_folders
from shardsmith.sources.class_folders import Branch
from shardsmith.storage import trees

_DOWNLOAD = re.compile(r"(train|val|valid|validation)_([0-9]+)x\2")


def find_branches(
    root: trees.Tree, path: str, res: int, resize: bool, fractions: Mapping[str, float] | None
) -> Iterator[Branch]:
    _, folders = root.children()
    downloads = {found: int(found[2]) for name in folders if (found := _DOWNLOAD.fullmatch(name))}
    if res not in downloads.values() and not resize:
        others = f", only {', '.join(found[0] for found in downloads)}" if downloads else ""
        raise ShardsmithError(
            f"{path} has no train_{res}x{res}/ or valid_{res}x{res}/{others}. Check --input and --res, or add "
            "--resize to read other sizes or class folders."
        )
    if not downloads:
        yield from class_folders.find_branches(root, path, fractions)
        return
    if fractions:
        raise UsageError(f"{path} has split folders already. Drop --splits.")
    side = res if res in downloads.values() else max(downloads.values())
    for found in (found for found in downloads if downloads[found] == side):
        files, below = folders[found[0]].children()
        for tree in [*trees.in_batches(files), *below.values()]:
            yield Branch(tree, SPLIT_ALIASES[found[1]], None)
