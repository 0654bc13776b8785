"""Reads the layouts in which one file, a document, describes many images. A download has one for each split."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from shardsmith import storage
from shardsmith.common.alerts import warn
from shardsmith.common.names import some_of, split_in_name, split_order
from shardsmith.common.text import counted
from shardsmith.common.threads import ordered_map
from shardsmith.core.class_ids import plain_spelling
from shardsmith.core.splitting import is_held_out
from shardsmith.core.statistics import ClassStats, InputStats, ObjectStats, understood
from shardsmith.errors import UsageError
from shardsmith.samples import Cells, Rejection, Statistic
from shardsmith.sources.boxes import document_splits, reading
from shardsmith.sources.boxes.annotated import AnnotatedImages, Labelled
from shardsmith.sources.boxes.document_splits import Document, Scopes
from shardsmith.sources.boxes.download import Download, download_of, spread, with_extension
from shardsmith.sources.boxes.reading import Reading, Witness
from shardsmith.sources.image_index import Found, ImageIndex, clean_name
from shardsmith.sources.layouts import Fit, Item, Pending
from shardsmith.sources.urls.described import linked
from shardsmith.storage import FileRef
from shardsmith.trees import Entry, Tree

_FILES_TRIED, _IMAGES_CHECKED = 20, 100
ClassIds = Mapping[str, int | None]  # None where an id is not a number


class Described(NamedTuple):
    name: str
    path: str  # a longer one that tells it from its namesakes, or ""
    written: Any  # for `DocumentContents.read`
    split: str = ""
    cells: Cells | None = None  # its further columns, if any are wanted
    url: str = ""  # used only if the input has no images


@dataclass
class DocumentContents:
    """Holds what is learnt from one pass over a document. The rest is left to the workers."""

    words: str  # what it is read as
    images: Mapping[Any, Described]  # by what messages call them, such as "image 7"
    read: Callable[[Reading, Any, str], Labelled]
    witnesses: Sequence[tuple[Any, Witness]]  # each with its image
    usual: str = "xyxy"
    is_named: bool = True  # the document says which number is which
    implied: reading.Told = reading.Told()  # noqa: RUF009
    class_ids: ClassIds = field(default_factory=dict)
    keypoints: int = 0  # for each object
    has_groups: bool = False  # its crowds are Open Images' groups
    faults: list[tuple[str, str]] = field(default_factory=list)  # the reasons and details of those that have no image
    also_read: Sequence[str] = ()  # the paths of further files


@dataclass(frozen=True, kw_only=True)
class Documents(AnnotatedImages):
    extensions: ClassVar[tuple[str, ...]]
    noun: ClassVar[str]

    def is_document(self, file: FileRef, download: Download) -> bool:
        raise NotImplementedError

    def read(self, file: FileRef, images: ImageIndex, download: Download) -> DocumentContents:
        raise NotImplementedError

    def candidates(self, download: Download) -> list[Entry]:
        return with_extension(download.notes(self.annotations), *self.extensions)

    def declared_ids(self, merged: ClassIds) -> ClassIds | None:
        return merged

    def fit(self, root: Tree) -> Fit:
        download = download_of(root, self.input)
        files = [self.one_file] if self.one_file else [file for _, file in self.candidates(download)]
        largest = sorted(files, key=lambda file: -file.size)[:_FILES_TRIED]
        fits = any(self.is_document(file, download) for file in largest)
        return Fit(fits, f"it has {'a' if fits else 'no'} {self.noun}")

    def _documents(self, download: Download) -> list[Document]:
        if file := self.one_file:
            inside = file.path.startswith(start := f"{self.input.path}/")
            return [Document(file, file.path.removeprefix(start) if inside else file.name)]
        candidates = self.candidates(download)
        verdicts = ordered_map(
            lambda each: self.is_document(each[1], download), candidates, storage.threads_for(self.where)
        )
        if not (found := [entry for entry, fits in zip(candidates, verdicts, strict=True) if fits]):
            raise UsageError(
                f"{self.where} holds no {self.noun}. --input_format {self.name} needs --annotations to name one."
            )
        return document_splits.assign(found, self.split)

    def list_download(self, download: Download) -> Iterator[Item]:
        documents = self._documents(download)
        entries = download.entries if self.one_file else download.files
        scopes = Scopes(ImageIndex(entries, self.input.path), by_folder=not self.annotations)
        class_ids: dict[str, ClassIds] = {}  # of each document that is read
        counts: dict[int, str] = {}  # of keypoints, each with a document
        known, held_out = set(self.read_elsewhere), set[str]()
        for document in scopes.in_order(documents):
            images = scopes.of(document)
            contents = self.read(document.file, images, download)
            if scopes.images.files or not any(each.url for each in contents.images.values()):
                folder = document.folder if self.one_file or not self.annotations else ""
                found = images.find_all(contents.images, folder)
            else:
                images = ImageIndex((), images.path)
                found, images.files = linked({image: each.url for image, each in contents.images.items()})
                yield InputStats({"The input has no images, so they are downloaded from their URLs."}, has_links=True)
            if elsewhere := scopes.in_other_folders(
                found, {image: each.name for image, each in contents.images.items()}
            ):
                found, images = found | elsewhere, scopes.images
            keys = {image: key for image, key in found.items() if isinstance(key, str)}
            scopes.claim(document, keys.values())
            if is_held_out(document.split):
                held_out.update(keys.values())
            if not document.is_wanted:
                continue
            if document.split == "train":
                found = _without_held_out(document, found, held_out)
            if not keys and len(documents) > 1:
                warn("Leaving out %s, as none of its images is in the input.", document.file.location)
                continue
            known.update([document.file.location, *contents.also_read])
            yield from self._list_document(document, contents, found, images)
            class_ids[document.file.location], counts[contents.keypoints] = contents.class_ids, document.file.location
        yield from self._statistics(class_ids, counts)
        unwanted = [each for each in documents if not each.is_wanted and each.split]
        others = [*entries, *(() if self.one_file else download.notes(self.annotations))]
        known.update(each.file.location for each in unwanted)
        yield from scopes.images.leftovers(scopes.used, others, known, is_expected=bool(unwanted))

    def _list_document(
        self, document: Document, contents: DocumentContents, found: Found, images: ImageIndex
    ) -> Iterator[Item]:
        path, split = document.file.location, document.split or self.split or ""
        read_as = self._choose_reading(contents, found, images, path)
        stated = {image: each.split for image, each in contents.images.items() if each.split}
        if not (stated or document.split or self.one_file):
            stated = document_splits.by_folders(found)
        named = {stated.get(image) or split or "train" for image in contents.images}
        is_divided = bool(named - {split or "train"})
        if self.one_file and not (split or is_divided) and (own := split_in_name(path)) not in (None, "train"):
            warn("Writing %s as the split train. To name it otherwise, give --split %s.", document.file.name, own)
        splits = f"split{'s' if len(named) > 1 else ''} {', '.join(sorted(named, key=split_order))}"
        name = document.file.name if self.one_file else document.key
        yield understood(f"Reading {name} as {contents.words}, for the {splits}: {read_as.words}.")

        yield ObjectStats(has_groups=contents.has_groups)
        read = functools.partial(contents.read, read_as)
        for image, key in found.items():
            described, where = contents.images[image], f"{image} of {path}: "
            own = stated.get(image, split) if is_divided else split
            if isinstance(key, str):
                yield Pending(read, described.written, key, images.files[key], own, where, described.cells)
            else:
                location = key.path or storage.join(images.path, clean_name(described.name))
                yield Rejection(location, key.reason, where + key.detail, own)
        yield from (Rejection(path, reason, detail, split) for reason, detail in contents.faults)

    def _choose_reading(self, contents: DocumentContents, found: Found, images: ImageIndex, path: str) -> Reading:
        told = self.told._replace(
            box_format=self.told.box_format or contents.implied.box_format,
            drawn_on=self.told.drawn_on or contents.implied.drawn_on,
        )
        seen = ((found.get(image), witness) for image, witness in contents.witnesses)
        witnesses = [witness._replace(image=images.files[key]) for key, witness in seen if isinstance(key, str)]
        return reading.choose(witnesses, contents.usual, told, path, contents.is_named)

    def _statistics(self, class_ids: Mapping[str, ClassIds], counts: Mapping[int, str]) -> Iterator[Statistic]:
        if (declared := self.declared_ids(_merged(class_ids))) is not None:
            yield ClassStats(declared)
        if self.with_keypoints and counts:
            if 0 in counts:
                self.refuse_shapes(counts[0])
            if len(counts) > 1:
                each = " and ".join(f"{counted(count, 'keypoint')} in {path}" for count, path in counts.items())
                raise UsageError(f"Objects have {each}. Give --annotations one of them.")
            yield ObjectStats(keypoints=max(counts))


def witnesses_among(images: Mapping[Any, Described], look: Callable[[Any], list[Witness]]) -> list[tuple[Any, Witness]]:
    """Gives the boxes that `look` finds in a sample of the images, by which their format is recognised."""
    return [
        (image, witness) for image in spread(list(images), _IMAGES_CHECKED) for witness in look(images[image].written)
    ]


def _without_held_out(document: Document, found: Found, held_out: Collection[str]) -> Found:
    kept = {image: key for image, key in found.items() if key not in held_out}
    if found and not kept:
        raise UsageError(
            f"All images of {document.file.location} are held out too. Give --annotations the file to read."
        )
    if len(kept) < len(found):
        message = "Leaving out of train %s that a held-out split has too, such as %s."
        warn(message, counted(len(found) - len(kept), "image"), min(str(found[image]) for image in found.keys() - kept))
    return kept


def _merged(declared: Mapping[str, ClassIds]) -> ClassIds:
    """Joins the documents' class ids. If they disagree, it warns and gives the names without ids."""
    pairs = dict.fromkeys(pair for ids in declared.values() for pair in ids.items())
    merged = dict(iter(pairs))
    distinct = {(plain_spelling(name).casefold(), label) for name, label in pairs}
    if len(declared) > 1 and None not in merged.values() and len(distinct) > len(set(merged.values())):
        warn("%s number their classes differently, so ids follow the sorted names.", some_of(list(declared)))
        return dict.fromkeys(merged)
    return merged
