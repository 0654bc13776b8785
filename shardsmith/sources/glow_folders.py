"""Finding Glow's input: the downsampled ImageNet download, or class folders to be resized."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from shardsmith.common.names import split_named
from shardsmith.core.parts import Source
from shardsmith.core.samples import Ignored, Listed, Sample, understood
from shardsmith.errors import ShardsmithError
from shardsmith.sources import leftovers, places
from shardsmith.sources.places import Directory, Place
from shardsmith.storage.trees import Input, Tree, in_batches, is_image

_DOWNLOAD = re.compile(r"([a-z]+)_([0-9]{1,9})x\2", re.IGNORECASE)


@dataclass(frozen=True)
class _Unlabelled:
    """A piece that lists itself."""

    tree: Tree
    split: str

    def __iter__(self) -> Iterator[Listed]:
        for key, file in self.tree.walk():
            yield Sample(key, self.split, (file,)) if is_image(key) else Ignored(1, self.split, file.location)


class _OfClasses(NamedTuple):
    piece: Any


@dataclass(frozen=True)
class GlowFolders(Source):
    input: Input
    res: int
    resize: bool
    class_folders: Source  # of the same input

    def pieces(self) -> Iterator[Iterable[Listed] | _OfClasses]:
        root, res = Directory(self.input.open(), self.input.path), self.res
        downloads = {
            name: (split, int(found[2]))
            for name in root.folders
            if (found := _DOWNLOAD.fullmatch(name)) and (split := split_named(found[1]))
        }
        sides = {side for _, side in downloads.values()}
        if res not in sides and not self.resize:
            others = f", only {', '.join(downloads)}" if downloads else ""
            raise ShardsmithError(
                f"{root.path} has no train_{res}x{res}/ or valid_{res}x{res}/{others}. Check --input and --res, "
                "or add --resize to read other sizes or class folders."
            )
        if not downloads:
            yield from map(_OfClasses, self.class_folders.pieces())
            return
        wanted = res if res in sides else max(sides)
        chosen = [Place(split, {"": root.folders[name]}) for name, (split, side) in downloads.items() if side == wanted]
        yield [understood(f"Images without labels: {places.describe(chosen)}.")]
        for place in chosen:
            (folder,) = places.folders_of([place])
            for tree in [*in_batches(folder.files), *(below.tree for below in folder.folders.values())]:
                yield _Unlabelled(tree, place.split)
        yield leftovers.outside(self.input, root, places.folders_of(chosen))

    def list_piece(self, piece: Iterable[Listed] | _OfClasses) -> Iterable[Listed]:
        return self.class_folders.list_piece(piece.piece) if isinstance(piece, _OfClasses) else piece
