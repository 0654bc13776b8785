"""Pairs PASCAL VOC's XML files with the images."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from shardsmith import storage, trees
from shardsmith.common.threads import ordered_map
from shardsmith.core.objects import VOC
from shardsmith.core.statistics import ObjectStats, understood
from shardsmith.errors import Unusable, UsageError
from shardsmith.samples import Rejection, Skipped
from shardsmith.sources.boxes import cvat, reading, voc_files, voc_splits
from shardsmith.sources.boxes.annotated import AnnotatedImages, Labelled
from shardsmith.sources.boxes.download import Download, download_of, spread, with_extension
from shardsmith.sources.boxes.reading import Reading, Witness
from shardsmith.sources.boxes.sidecars import splits_in_words
from shardsmith.sources.image_index import Found, ImageIndex, clean_name, stem, without_roles
from shardsmith.sources.layouts import Fit, Item, Pending
from shardsmith.storage import FileRef
from shardsmith.trees import Entry, Tree

_FILES_CHECKED = 200  # to see how the boxes are written
CONTENT = re.compile(r"<(\w+:)?annotation[\s/>]", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Voc(AnnotatedImages):
    name = VOC

    def fit(self, root: Tree) -> Fit:
        download = download_of(root, self.input)
        xml = with_extension(download.notes(self.annotations), ".xml")
        stems = {stem(key).rpartition("/")[2] for key, _ in download.entries if trees.is_image(key)} if xml else ()
        own = [entry for entry in xml if stem(entry[1].name) in stems]  # such a file is VOC's even if it is damaged
        starts = (download.start_of(file) for _, file in spread(own or xml))
        fits = any(not cvat.is_cvat(start) if own or self.one_file else CONTENT.search(start) for start in starts)
        return Fit(fits, f"it has {'' if fits else 'no '}VOC XML files")

    def list_download(self, download: Download) -> Iterator[Item]:
        entries = list(download.entries)
        images, notes, lists = self._take_apart(entries, download)
        if not (xml := with_extension(notes, ".xml")):
            raise UsageError(f"{self.where} holds no VOC XML files. Give --annotations a folder of them.")
        self.refuse_shapes("VOC's XML")
        files = {stem(key): file for key, file in xml}
        membership = voc_splits.assign(files, lists, self.split, self.text_encoding)
        splits = membership.splits
        found, used = self._find_images(files, images, splits)
        pairs = [(files[name], images.files[key]) for name, key in sorted(found.items()) if isinstance(key, str)]
        read_as = self._choose_reading(pairs)

        yield ObjectStats(is_voc=True)
        divided = splits_in_words(splits, membership.origin)
        yield understood(f"Reading VOC XML files, {divided}: classes are the objects' names, and {read_as.words}.")
        yield from membership.missing
        annotate = partial(_annotate, read_as, self.text_encoding)
        is_divided = any(split != "train" for own in splits.values() for split in own)  # if not, --splits may do it
        for key, file in xml:
            own, image = splits[name := stem(key)], found.get(name)
            if files[name] is not file:
                image = Unusable("duplicate_image", f"{files[name].name} has the same name")
            if not own or image is None:
                yield Skipped()
            elif isinstance(image, Unusable):
                yield Rejection(file.location, image.reason, image.detail, own[0])
            else:
                yield from (
                    Pending(annotate, file, image, images.files[image], (split if is_divided else "")) for split in own
                )
        read = {file.location for _, file in xml} | {file.location for own in lists.values() for file in own.values()}
        others = [entry for entry in (*entries, *notes) if entry[1].location not in read]
        yield from images.leftovers(used, others, self.read_elsewhere)

    def _take_apart(
        self, entries: list[Entry], download: Download
    ) -> tuple[ImageIndex, Sequence[Entry], dict[str, voc_splits.Lists]]:
        """Gives the images, the files among which the XML is, and the lists by what their files' names start with."""
        path, lists = self.input.path, voc_splits.find_lists(entries)
        notes = download.notes(self.annotations) if self.annotations else _below(entries, "Annotations/")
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
        """Gives the image that the file's <path>, <folder> and <filename> name.

        `keys` are the likeliest by its own name.
        """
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

        looks = ordered_map(look, spread(pairs, _FILES_CHECKED), storage.threads_for(self.where))
        witnesses = [witness for seen in looks for witness in seen]
        return reading.choose(witnesses, voc_files.USUAL, self.told, self.where, is_named=True)


def _annotate(read_as: Reading, encoding: str | None, file: FileRef, key: str) -> Labelled:
    return voc_files.read_annotation(voc_files.read(file, encoding), key, read_as)


def _below(entries: Sequence[Entry], start: str) -> list[Entry]:
    return [(key.removeprefix(start), file) for key, file in entries if key.startswith(start)]


def _namesakes(name: str, images: ImageIndex) -> Sequence[str]:
    keys = images.candidates(name, any_extension=True)
    return keys if len(keys) == 1 and stem(keys[0]) == name else images.twins(name) or keys


def _is_sure(name: str, keys: Sequence[str], images: ImageIndex) -> bool:
    """Says whether a file's name singles out its image, which it does not if another folder has a namesake."""
    if len(keys) != 1:
        return False
    return all("/" in without_roles(path) for path in (name, keys[0])) or not images.has_namesakes(keys[0])
