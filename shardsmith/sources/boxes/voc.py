"""PASCAL VOC's XML files, paired with the images."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.names import split_order
from shardsmith.common.threads import batched, ordered_map
from shardsmith.core.objects import DIALECT, VOC, make_sample
from shardsmith.core.samples import Fact, Listed, Rejection, Skipped, understood
from shardsmith.errors import ShardsmithError, Unusable, UsageError
from shardsmith.sources.boxes import reading, voc_files, voc_splits
from shardsmith.sources.boxes.annotated import AnnotatedImages
from shardsmith.sources.boxes.finding import ImageIndex, clean_name, stem, without_roles
from shardsmith.sources.boxes.reading import Reading, Witness
from shardsmith.sources.layouts import Fit
from shardsmith.storage import FileRef, trees
from shardsmith.storage.trees import Entry, Tree

_FILES_CHECKED = 200  # to see how the boxes are written
Found = dict[str, str | Unusable]  # the key of each XML file's image, or why it has none


class Pair(NamedTuple):
    """An XML file that is yet to be read, and its image."""

    xml: FileRef
    key: str
    image: FileRef
    split: str
    read_as: Reading


@dataclass(frozen=True, kw_only=True)
class Voc(AnnotatedImages):
    name = VOC

    def fit(self, root: Tree) -> Fit:
        fits = not self.has_one_document()
        return Fit(fits, f"--annotations names {'no' if fits else 'a'} JSON file")

    def pieces(self, root: Tree) -> Iterator[list[Listed | Pair]]:
        return batched(self._list(list(root.walk())), 500)

    def list_piece(self, piece: list[Listed | Pair]) -> Iterator[Listed]:
        return (self._list_pair(item) if isinstance(item, Pair) else item for item in piece)

    def _list_pair(self, pair: Pair) -> Listed:
        try:
            root = voc_files.read(pair.xml, self.text_encoding)
            return make_sample(
                pair.key, pair.split, pair.image, *voc_files.read_annotation(root, pair.key, pair.read_as)
            )
        except Unusable as fault:
            return Rejection(pair.xml.location, fault.reason, fault.detail, pair.split)

    def _list(self, entries: list[Entry]) -> Iterator[Listed | Pair]:
        images, notes, lists = self._take_apart(entries)
        xml = sorted(entry for entry in notes if entry[0].lower().endswith(".xml") and not trees.is_hidden(entry[0]))
        self._check(xml, notes)
        files = {stem(key): file for key, file in xml}
        membership = voc_splits.assign(files, lists, self.split, self.text_encoding)
        splits = membership.splits
        found, used = self._find_images(files, images, splits)
        pairs = [(files[name], images.files[key]) for name, key in sorted(found.items()) if isinstance(key, str)]
        read_as = self._choose_reading(pairs)

        yield Fact(DIALECT, VOC)
        named = ", ".join(sorted({own or "train" for each in splits.values() for own in each}, key=split_order))
        divided = f"which {membership.origin} put into {named}" if membership.origin else f"for the split {named}"
        yield understood(f"Reading VOC XML files, {divided}: classes are the objects' names, and {read_as.words}.")
        yield from membership.missing
        for key, file in xml:
            own, image = splits[name := stem(key)], found.get(name)
            if files[name] is not file:
                image = Unusable("duplicate_image", f"{files[name].name} has the same name")
            if not own or image is None:
                yield Skipped()
            elif isinstance(image, Unusable):
                yield Rejection(file.location, image.reason, image.detail, own[0])
            else:
                yield from (Pair(file, image, images.files[image], split, read_as) for split in own)
        read = {file.location for _, file in xml} | {file.location for own in lists.values() for file in own.values()}
        others = [entry for entry in (*entries, *notes) if entry[1].location not in read]
        yield from images.leftovers(used, others, self.read_elsewhere)

    def _take_apart(self, entries: list[Entry]) -> tuple[ImageIndex, list[Entry], dict[str, voc_splits.Lists]]:
        """Gives the images, the files among which the XML is, and the lists by what their files' names start with."""
        path, lists = self.input.path, voc_splits.find_lists(entries)
        notes = self._walk(self.annotations) if self.annotations else _below(entries, "Annotations/")
        if notes and (images := _below(entries, "JPEGImages/")) and storage.is_folder(path):
            return ImageIndex(images, storage.join(path, "JPEGImages")), notes, {"": lists.get("", {})}
        if self.annotations:
            return ImageIndex(entries, path), notes, {}
        starts = {f"{start}Annotations/": own for start, own in lists.items()}
        return (
            ImageIndex(entries, path),
            entries,
            {start: own for start, own in starts.items() if _below(entries, start)},
        )

    def _walk(self, path: str) -> list[Entry]:
        try:
            return list(trees.open_tree(path, self.input.output).walk())
        except ShardsmithError as error:  # the path is not --input's
            if type(error) is not ShardsmithError or storage.stat(path):
                raise
            problem = "matches no file" if glob.has_magic(path) else "does not exist"
            raise ShardsmithError(f"{path} {problem}. Check --annotations.") from None

    def _check(self, xml: Sequence[Entry], notes: Sequence[Entry]) -> None:
        if not xml:
            documents = (file.location for key, file in notes if re.search(r"(instances|coco|result).*\.json$", key))
            example = next(documents, "")
            raise UsageError(
                f"{self.annotations or self.input.path} holds no VOC XML files. Give --annotations a folder of them, "
                f"or a COCO JSON file{example and ' such as '}{example}."
            )
        if self.with_masks:
            raise UsageError("--masks needs COCO annotations: VOC's XML holds none.")

    def _find_images(
        self, files: Mapping[str, FileRef], images: ImageIndex, splits: Mapping[str, list[str]]
    ) -> tuple[Found, dict[str, str]]:
        """Gives the image of each file that has a split, and the file of each image that is spoken for.

        A file's own name comes before what it says of its image, which goes stale when a dataset is renamed.
        """
        namesakes = {name: _namesakes(name, images) for name in files}
        sure = {name: keys[0] for name, keys in namesakes.items() if _is_sure(name, keys, images)}
        taken = set(sure.values())

        def find(name: str) -> str | Unusable:
            try:
                return sure.get(name) or self._stated_image(files[name], name, namesakes[name], images, taken)
            except Unusable as fault:
                return fault.with_traceback(None)

        def claim(name: str) -> tuple[bool, bool, str]:
            keys = namesakes[name]
            return len(keys) != 1 or stem(keys[0]) != name, not keys, name

        unsure = [name for name in files if name not in sure and splits[name]]
        stated = dict(zip(unsure, ordered_map(find, unsure, storage.threads_for(images.path)), strict=True))
        found: Found = {}
        owners: dict[str, str] = {}
        for name in sorted(files, key=claim):
            if not splits[name]:
                for key in namesakes[name] if len(namesakes[name]) == 1 else ():
                    owners.setdefault(key, name)
                continue
            found[name] = image = sure.get(name) or stated[name]
            if isinstance(image, str) and owners.setdefault(image, name) != name:
                found[name] = Unusable("duplicate_image", f"{files[owners[image]].name} describes {image} too")
        return found, owners

    def _stated_image(self, file: FileRef, name: str, keys: Sequence[str], images: ImageIndex, taken: set[str]) -> str:
        """Goes by <path>, <folder> and <filename>. `keys` are the images that are named most like the file."""
        try:
            root = voc_files.read(file, self.text_encoding)
        except Unusable:
            if len(keys) == 1:
                return keys[0]  # so that it is rejected together with its image
            raise
        filename = clean_name(voc_files.text_of(root, "filename"))
        beside = clean_name(f"{name.rpartition('/')[0]}/{filename}")
        own = [beside] if filename and "/" in name and images.candidates(beside) else []
        best = images.best_of([*own, *voc_files.stated_paths(root)])
        if len(keys) == 1:
            is_namesake = best and stem(best).rpartition("/")[2] == stem(keys[0]).rpartition("/")[2]
            return best if best and is_namesake and best not in taken else keys[0]
        return best or images.find((own and beside) or filename or name)

    def _choose_reading(self, pairs: Sequence[tuple[FileRef, FileRef]]) -> Reading:
        def look(pair: tuple[FileRef, FileRef]) -> list[Witness]:
            with suppress(Unusable):  # it is rejected when it is listed
                return voc_files.witnesses(voc_files.read(pair[0], self.text_encoding), pair[1])[:50]
            return []

        where = self.annotations or self.input.path
        looks = ordered_map(look, pairs[:: 1 + len(pairs) // _FILES_CHECKED], storage.threads_for(where))
        witnesses = [witness for seen in looks for witness in seen]
        return reading.choose(witnesses, voc_files.USUAL, self.told, where, is_named=True)


def _below(entries: Sequence[Entry], start: str) -> list[Entry]:
    return [(key.removeprefix(start), file) for key, file in entries if key.startswith(start)]


def _namesakes(name: str, images: ImageIndex) -> Sequence[str]:
    keys = images.candidates(name, any_extension=True)
    return keys if len(keys) == 1 and stem(keys[0]) == name else images.twins(name) or keys


def _is_sure(name: str, keys: Sequence[str], images: ImageIndex) -> bool:
    """A name alone does not settle it if an image in another folder has that name too."""
    if len(keys) != 1:
        return False
    return all("/" in without_roles(path) for path in (name, keys[0])) or not images.has_namesakes(keys[0])
