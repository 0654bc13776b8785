"""Finding Glow's input: the downsampled ImageNet download, or class folders to be resized."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from shardsmith.common.names import SPLIT_ALIASES
from shardsmith.errors import ShardsmithError
from shardsmith.sources.class_folders import Branch, ClassFolders, find_branches
from shardsmith.storage import trees

_DOWNLOAD = re.compile(r"(train|val|valid|validation)_([0-9]+)x\2")


@dataclass(frozen=True)
class GlowFolders(ClassFolders):
    res: int
    resize: bool

    def pieces(self) -> Iterator[Branch]:
        root, res = self.input.open(), self.res
        _, folders = root.children()
        downloads = {found: int(found[2]) for name in folders if (found := _DOWNLOAD.fullmatch(name))}
        if res not in downloads.values() and not self.resize:
            others = f", only {', '.join(found[0] for found in downloads)}" if downloads else ""
            raise ShardsmithError(
                f"{self.input.path} has no train_{res}x{res}/ or valid_{res}x{res}/{others}. Check --input and --res, "
                "or add --resize to read other sizes or class folders."
            )
        if not downloads:
            yield from find_branches(root, self.input.path)
            return
        side = res if res in downloads.values() else max(downloads.values())
        for found in (found for found in downloads if downloads[found] == side):
            files, below = folders[found[0]].children()
            for tree in [*trees.in_batches(files), *below.values()]:
                yield Branch(tree, SPLIT_ALIASES[found[1]], None)
