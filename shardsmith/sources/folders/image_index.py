"""Finding the image that a row means, among those of an input."""

import functools
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from shardsmith import storage
from shardsmith.sources.folders.arrangement import Area
from shardsmith.storage import FileRef
from shardsmith.storage.trees import is_image

_LONGEST_ENDING = 4  # steps


class Image(NamedTuple):
    key: str
    file: FileRef
    area: Area


class ImageIndex:
    def __init__(self, areas: Sequence[Area]) -> None:
        self.images: dict[str, Image] = {}  # by location
        self.others: list[tuple[Area, FileRef]] = []  # the files that are no images
        for area in areas:
            for key, file in area.top.walk():
                if is_image(key):
                    self.images[file.location] = Image(key, file, area)
                else:
                    self.others.append((area, file))

    def find(self, written: str, folder: str, split: str) -> Image | None:
        """Takes the path from `folder`, or else the one image whose path ends so, in `split` if there are several."""
        path = storage.tidy(written.replace("\\", "/") or ".")
        if exact := self.images.get(path if storage.root(path) else storage.tidy(storage.join(folder, path))):
            return exact
        path = unicodedata.normalize("NFC", path)
        for ending in (f"{folder}/{path}", path):
            for found in (self._by_ending.get((ending, split)), self._by_ending.get((ending, None))):
                if found and len(found) == 1:
                    return found[0]
        return None

    @functools.cached_property
    def _by_ending(self) -> dict[tuple[str, str | None], list[Image]]:
        """Tables leave out the images' folder, or their extension, or both."""
        index = defaultdict(list)
        for location, image in self.images.items():
            steps = unicodedata.normalize("NFC", location).split("/")
            for ending in {"/".join(steps[-count:]) for count in (0, *range(1, _LONGEST_ENDING + 1))}:
                for spelling in (ending, ending.rpartition(".")[0]):
                    index[spelling, image.area.split].append(image)
                    index[spelling, None].append(image)
        return index
