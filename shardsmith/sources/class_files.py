"""Images that each have their label in a `.cls` file, as WebDataset's tars do, packed or not."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from shardsmith import storage
from shardsmith.common.names import some_of, split_in_name
from shardsmith.common.text import counted
from shardsmith.common.threads import batched, ordered_map
from shardsmith.core.class_ids import CLASSES_ARE_IDS
from shardsmith.core.samples import Listed, Rejection, Sample, understood
from shardsmith.errors import ShardsmithError, StorageError, Unusable
from shardsmith.formats.text_files import decode
from shardsmith.sources.class_folders import FolderLayout, folder_format
from shardsmith.sources.folders import agreement, branches
from shardsmith.sources.folders.arrangement import Area, Arrangement
from shardsmith.sources.folders.branches import Branch
from shardsmith.sources.folders.explored import Explored, explored
from shardsmith.sources.layouts import Fit
from shardsmith.storage import FileRef
from shardsmith.storage.trees import Archive, Entry, KnownFiles, Tree, is_hidden, is_image

_FILES_TO_TRY, _FOLDERS_TO_TRY, _LABELS_TO_TRY = 200, 8, 8
_SAMPLES_AT_ONCE = 1000
_LONGEST_LABEL = 1000  # bytes
_NO_LABEL = ("", "-1")


class _Piece(NamedTuple):
    tree: Tree
    split: str
    prefix: str = ""  # to take off keys
    shard: str = ""  # to put before them


@dataclass(frozen=True, kw_only=True)
class ClassFiles(FolderLayout):
    """A label that is a number is the class's id. A split without `.cls` files is read by its folders."""

    name: ClassVar[str] = "webdataset"
    text_encoding: str | None = None
    class_called: Callable[[str], str] | None = None  # from a number to its line of `--classes`

    def fit(self, root: Tree) -> Fit:
        if shards := _shards(explored(root)):
            try:
                fits = bool(_some_label_files(Archive(shards[0][1])))
            except ShardsmithError as error:
                if isinstance(error, StorageError):
                    raise
                fits = False
            return Fit(fits, f"{shards[0][0]} has {'' if fits else 'no '}.cls files")
        found = self.arrange(root)
        if not (areas := [area for area in found.areas if _some_label_files(area.top)]):
            return Fit(False, "its images have no .cls files")
        if all(map(found.gives_classes, areas)) and self._folders_agree(found, areas):
            return Fit(False, "its .cls files only repeat its folders")
        return Fit(True, "its images have .cls files")

    def pieces(self, root: Tree) -> Iterator[_Piece | Branch]:
        yield branches.settled(CLASSES_ARE_IDS)
        if shards := _shards(explored(root)):
            yield from _shard_pieces(root, shards)
            return
        found = self.arrange(root)
        if found.strangers:
            self.settle_doubt(found)
        yield branches.settled(understood(found.describe("The labels are in .cls files")))
        yield from branches.outside_areas(found)
        for area in found.areas:
            if _some_label_files(area.top) or (self.outright and area.split != "test"):
                yield from (_Piece(tree, area.split, found.prefix) for tree in _whole_samples(area))
            else:
                yield from branches.by_class(area, found.prefix)

    def list_piece(self, piece: Any) -> Iterator[Listed]:
        if isinstance(piece, Branch):
            yield from piece.listed()
            return
        entries = list(piece.tree.walk())
        images = _with_label_files(entries)
        read = {label_file.location for _, label_file in images if label_file}
        yield from (branches.ignored(entry, piece.split, read) for entry in entries if not is_image(entry[0]))
        threads = storage.threads_for(entries[0][1].path) if entries else 1
        yield from ordered_map(lambda image: self._sample(piece, *image), images, threads)

    def _sample(self, piece: _Piece, image: Entry, label_file: FileRef | None) -> Sample | Rejection:
        key, file = image
        try:
            label = self._read_label(label_file) if label_file else ""
        except Unusable as fault:
            return Rejection(file.location, fault.reason, f"its .cls file is unusable: {fault.detail}", piece.split)
        if not label and piece.split != "test":
            return Rejection(file.location, "no_class", "no .cls file gives it a label", piece.split)
        classes = (self.class_called(label) if self.class_called else label,) if label else ()
        return Sample(piece.shard + key.removeprefix(piece.prefix), piece.split, (file,), classes)

    def _read_label(self, file: FileRef) -> str:
        if not 0 <= file.size <= _LONGEST_LABEL:
            raise Unusable("bad_label", f"it is not a file of at most {_LONGEST_LABEL} bytes")
        data = storage.read(file)
        try:
            text = decode(file.location, data, self.text_encoding or ("ascii" if data.isascii() else None))
        except ShardsmithError as error:
            raise Unusable("bad_label", str(error)) from None
        if not (text := text.strip().removeprefix("\ufeff")).isprintable():
            raise Unusable("bad_label", f"{text[:60]!r} is not one line of text")
        number = re.fullmatch(r"0*([0-9]+)(\.0*)?", text)
        return "" if text in _NO_LABEL else number[1] if number else text

    def _folders_agree(self, found: Arrangement, areas: Sequence[Area]) -> bool:
        folders = [folder for area in areas for folder in area.inner.image_folders(_FOLDERS_TO_TRY)]
        tried = [(folder.name, file) for folder in folders for file in _some_label_files(folder)[:_LABELS_TO_TRY]]
        pairs = set()
        for name, file in tried:
            with suppress(Unusable):
                pairs.add((name, (self._read_label(file),)))
        pairs = {pair for pair in pairs if any(pair[1])}
        return agreement.folders_agree(pairs, f"A .cls file of {self.path}", (self.name, folder_format(found)))


def _sample_name(key: str) -> str:
    """WebDataset groups the files that agree up to the first dot of their names."""
    folder, _, name = key.rpartition("/")
    return f"{folder}/{name.partition('.')[0]}"


def _with_label_files(entries: Sequence[Entry]) -> list[tuple[Entry, FileRef | None]]:
    """Pairs each image with its label: that of `a.b.jpg` is `a.b.cls`, `a.b.jpg.cls` or else `a.cls`."""
    labels = {f"/{key[:-4]}": file for key, file in entries if key.lower().endswith(".cls") and not is_hidden(key)}

    def label_file(key: str) -> FileRef | None:
        stems = (f"/{key.rpartition('.')[0]}", f"/{key}", f"/{_sample_name(key).removeprefix('/')}")
        return next((labels[stem] for stem in stems if stem in labels), None)

    return [(entry, label_file(entry[0])) for entry in entries if is_image(entry[0])]


def _some_label_files(tree: Tree) -> list[FileRef]:
    """Gives the label files of the first few images."""
    walk = (entry for entry in tree.walk() if is_image(entry[0]) or entry[0].lower().endswith(".cls"))
    shown = (entry for entry in walk if not is_hidden(entry[0]))
    return [file for _, file in _with_label_files(list(itertools.islice(shown, _FILES_TO_TRY))) if file]


def _whole_samples(area: Area) -> Iterator[Tree]:
    """Divides an area into trees, none of which parts an image from its label."""
    for folder in area.chain:
        groups = defaultdict(list)
        for entry in folder.files:
            groups[_sample_name(entry[0])].append(entry)
        yield from (KnownFiles(list(itertools.chain(*batch))) for batch in batched(groups.values(), _SAMPLES_AT_ONCE))
        yield from (below.tree for below in folder.folders.values() if below not in area.chain)


def _shards(root: Explored) -> list[Entry]:
    """Gives the tars of an input that has no images outside them."""
    if root.holds_images:
        return []
    return [(key, file) for key, file in root.walk() if key.lower().endswith(".tar") and not is_hidden(key)]


def _shard_pieces(root: Tree, shards: Iterable[Entry]) -> Iterator[_Piece | Branch]:
    """A tar's name, or its folder's, gives its split if they name several."""
    files = dict(shards)
    splits = {key: next(filter(None, map(split_in_name, reversed(key.split("/")))), "") for key in files}
    if len(names := sorted(set(splits.values()) - {""})) < 2:
        splits, names = dict.fromkeys(files, ""), []
    named = f", whose names give the splits {some_of(names)}" * bool(names)
    yield branches.settled(understood(f"The labels are in .cls files, in {counted(len(files), 'tar')}{named}."))
    yield Branch(KnownFiles([entry for entry in root.walk() if entry[0] not in files]), "", None)
    yield from (_Piece(Archive(file), splits[key], shard=f"{key}/") for key, file in files.items())
