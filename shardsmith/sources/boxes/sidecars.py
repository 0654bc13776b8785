"""Handles the layouts in which each image has a small file of its own, which the workers read."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from shardsmith import storage
from shardsmith.common.names import split_order
from shardsmith.common.threads import ordered_map
from shardsmith.errors import Unusable
from shardsmith.samples import Listed, Rejection, Skipped
from shardsmith.sources.boxes.annotated import AnnotatedImages, Read
from shardsmith.sources.boxes.download import Download, spread
from shardsmith.sources.image_index import ImageIndex, split_of, stem
from shardsmith.sources.layouts import Item, Pending
from shardsmith.storage import FileRef
from shardsmith.trees import Entry

T = TypeVar("T")
Pairs = dict[str, FileRef]  # the file of each image, by the image's key
_Files = Mapping[str, FileRef | None]  # as Pairs, with the images that are labelled by having no file
Faults = dict[Entry, Unusable]

_FILES_CHECKED = 100  # to see how the boxes are written


@dataclass(frozen=True, kw_only=True)
class Sidecars(AnnotatedImages):
    def without_namesake(self, entry: Entry, images: ImageIndex, download: Download) -> str | None:
        """Gives the image of a file whose name does not tell, or None if it is no annotation. Raises Unusable."""
        raise NotImplementedError

    def pair(self, files: Sequence[Entry], images: ImageIndex, download: Download) -> tuple[Pairs, Faults]:
        """Pairs each annotation file with the image of its name, and prefers the one in the closest folder."""
        claims, rest = _by_name(files, images.twins)
        further, rest = _by_name(rest, partial(namesakes, images=images, anywhere=False))
        claims += further
        if not claims:  # a bare name counts only if the files lie wholly apart from the images
            claims, rest = _by_name(rest, partial(namesakes, images=images))

        def ask(entry: Entry) -> tuple[Entry, str | Unusable | None]:
            try:
                return entry, self.without_namesake(entry, images, download)
            except Unusable as fault:
                return entry, fault.with_traceback(None)

        pairs: Pairs = {}
        faults: Faults = {}
        for entry, image in [*claims, *ordered_map(ask, rest, storage.threads_for(self.where))]:
            if isinstance(image, Unusable):
                faults[entry] = image
            elif image and (owner := pairs.setdefault(image, entry[1])) is not entry[1]:
                faults[entry] = Unusable("duplicate_image", f"{owner.location} describes {image} too")
        return pairs, faults

    def look_at_some(self, pairs: Pairs, look: Callable[[FileRef, str], list[T]]) -> list[T]:
        """Gathers what `look` sees in a sample of the files, each given with its image's key."""

        def see(pair: tuple[str, FileRef]) -> list[T]:
            with suppress(Unusable):  # it is rejected when it is listed
                return look(pair[1], pair[0])[:50]
            return []

        some = spread(sorted(pair for pair in pairs.items() if pair[1].size), _FILES_CHECKED)
        return [each for seen in ordered_map(see, some, storage.threads_for(self.where)) for each in seen]

    def list_pairs(
        self, read: Read, pairs: _Files, faults: Faults, splits: Mapping[str, Sequence[str]], images: ImageIndex
    ) -> Iterator[Item]:
        """Lists each image with its annotation file, which count as one input."""
        is_divided = bool({split for own in splits.values() for split in own} - {"train", ""})
        for key, file in sorted(pairs.items()):
            if not splits[key]:
                yield Skipped()
            for split in splits[key]:
                yield Pending(read, file, key, images.files[key], split if is_divided else "")
        has_splits = is_divided or not all(splits.values())  # so that --split passes over the others' faults
        for (key, file), fault in faults.items():
            yield Rejection(file.location, fault.reason, fault.detail, split_of(key) if has_splits else "")

    def leftovers(
        self, pairs: _Files, faults: Faults, images: ImageIndex, download: Download, read: Sequence[FileRef] = ()
    ) -> Iterator[Listed]:
        counted = {*pairs.values(), *(file for _, file in faults)}
        notes = download.notes(self.annotations) if self.annotations and not self.one_file else ()
        others = [entry for entry in (*download.files, *notes) if entry[1] not in counted]
        return images.leftovers(pairs, others, {*self.read_elsewhere, *(file.location for file in read)})


def _by_name(
    files: Sequence[Entry], find: Callable[[str], Sequence[str]]
) -> tuple[list[tuple[Entry, str]], list[Entry]]:
    """Gives the files for which `find` has just one image, each with that image, and then the other files."""
    found = [(entry, find(stem(entry[0]))) for entry in files]
    return [(entry, keys[0]) for entry, keys in found if len(keys) == 1], [
        entry for entry, keys in found if len(keys) != 1
    ]


def namesakes(name: str, images: ImageIndex, anywhere: bool = True) -> Sequence[str]:
    """Gives the images that a path may mean, with or without its extension. `anywhere` overlooks its folders."""
    keys = images.candidates(name, any_extension=True) or images.candidates(name)
    if keys or not anywhere:
        return keys
    own = split_of(name)
    keys = images.candidates(name.rpartition("/")[2], any_extension=True)
    return [key for key in keys if not own or split_of(key) in ("", own)] if len(keys) < 10 else keys


def splits_in_words(splits: Mapping[str, Sequence[str]], origin: str) -> str:
    named = ", ".join(sorted({split or "train" for own in splits.values() for split in own}, key=split_order))
    return f"which {origin} put into {named}" if origin else f"for the split {named or 'train'}"
