"""Decides which split each document of a download gives, and among which images its names are looked up."""

import bisect
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from shardsmith.common.alerts import warn
from shardsmith.common.names import same_split, some_of, split_in_name, split_order, splits_among
from shardsmith.core.splitting import check_wanted, is_held_out
from shardsmith.errors import Unusable, UsageError
from shardsmith.sources.folders.names import says_annotations
from shardsmith.sources.image_index import Found, ImageIndex, clean_name, split_of
from shardsmith.storage import FileRef
from shardsmith.trees import Entry


class Document(NamedTuple):
    file: FileRef
    key: str
    split: str = ""
    is_wanted: bool = True

    @property
    def folder(self) -> str:
        return self.key.rpartition("/")[0]


def assign(entries: Sequence[Entry], wanted: str | None) -> list[Document]:
    """Gives each document the split in its name, or else in its folder's.

    An input with only train counts as undivided.
    """
    folders = splits_among({step for key, _ in entries for step in key.split("/")[:-1]})
    splits = [
        split_in_name(key) or next((folders[step] for step in key.split("/")[-2::-1] if step in folders), "")
        for key, _ in entries
    ]
    named = sorted(set(splits) - {""}, key=split_order)
    if named in ([], ["train"]):
        return [Document(file, key) for key, file in entries]
    check_wanted(wanted, named)
    if strays := [key for (key, _), split in zip(entries, splits, strict=True) if not split]:
        warn("Leaving out %s, as neither name nor folder gives a split.", some_of(strays))
    return [
        Document(file, key, split, bool(split) and same_split(wanted or split, split))
        for (key, file), split in zip(entries, splits, strict=True)
    ]


def by_folders(found: Found) -> dict[Any, str]:
    """Gives the split of each image of one document, if they all lie in the folders of two or more splits."""
    folders = {image: key.split("/")[:-1] for image, key in found.items() if isinstance(key, str)}
    named = splits_among({step for steps in folders.values() for step in steps})
    splits = {image: next(filter(None, map(named.get, steps)), "") for image, steps in folders.items()}
    return splits if len(set(splits.values())) > 1 and all(splits.values()) else {}


class Scopes:
    """Keeps the images of one split or task apart from their namesakes in the others."""

    def __init__(self, images: ImageIndex, by_folder: bool) -> None:
        """`by_folder` says that the documents lie among the images."""
        self.images = images
        self.used: set[str] = set()
        self._by_folder = by_folder
        self._keys = sorted(images.files)
        self._owners: dict[tuple[str, str], Document] = {}
        self._taken: set[str] = set()  # by any document, wanted or not

    def in_order(self, documents: Sequence[Document]) -> list[Document]:
        """Gives the documents to read.

        Those whose split has a folder come first, to have the first claim on its images.

        They are read even if unwanted when a wanted one has no folder, so that `--split` does not change what it gets.
        Train comes last, as it must not get what is held out.
        """
        with_folders = set(map(split_of, self._keys)) if len(documents) > 1 else ()
        documents = sorted(documents, key=lambda each: each.split == "train")
        housed = [each for each in documents if each.split in with_folders]
        others = [each for each in documents if each.split not in with_folders]
        needs_held_out = any(each.is_wanted and each.split == "train" for each in others)
        others = [each for each in others if each.is_wanted or (needs_held_out and is_held_out(each.split))]
        return [each for each in housed if each.is_wanted or (others and each.split)] + others

    def of(self, document: Document) -> ImageIndex:
        keys = self._near(document.folder) if self._by_folder else self._keys
        if document.split:
            splits = list(map(split_of, keys))
            # Without a folder of its own, it may have taken some images of another split's.
            shares = document.split not in splits
            keys = [
                key
                for key, split in zip(keys, splits, strict=True)
                if split in ("", document.split) or (shares and key not in self._taken)
            ]
        if len(keys) == len(self._keys):
            return self.images
        return ImageIndex(((key, self.images.files[key]) for key in keys), self.images.path)

    def in_other_folders(self, found: Found, names: Mapping[Any, str]) -> Found:
        """Finds the missing images whose names say that they lie in another split's folder, as some of LVIS's do."""
        missing = (image for image, key in found.items() if isinstance(key, Unusable) and key.reason == "missing_image")
        endings = {image: "/".join(clean_name(names[image]).split("/")[-2:]) for image in missing}
        keys = {image: self.images.candidates(ending) for image, ending in endings.items() if split_of(ending)}
        return {image: own[0] for image, own in keys.items() if len(own) == 1 and split_of(own[0])}

    def claim(self, document: Document, keys: Collection[str]) -> None:
        self._taken.update(keys)
        for key in keys if document.is_wanted else ():
            self.used.add(key)
            if (other := self._owners.setdefault((document.split, key), document)) is not document:
                raise UsageError(
                    f"Both {other.file.location} and {document.file.location} describe {key}. "
                    "Give --annotations the one to read."
                )

    def _near(self, folder: str) -> Sequence[str]:
        """Gives the images below this folder, or below the nearest one above it that has any."""
        while folder:
            start, end = (bisect.bisect_left(self._keys, folder + last) for last in "/0")  # 0 follows the slash
            if start < end and not says_annotations(folder.rpartition("/")[2]):  # whose images are masks
                return self._keys[start:end]
            folder = folder.rpartition("/")[0]
        return self._keys
