"""Lists images with their labels in files of the same name, as in WebDataset's tars, packed or not."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from shardsmith import storage
from shardsmith.common.alerts import warn
from shardsmith.common.names import some_of
from shardsmith.common.text import counted
from shardsmith.common.threads import batched, ordered_map
from shardsmith.core.statistics import ClassStats, understood
from shardsmith.errors import ShardsmithError, StorageError, Unusable
from shardsmith.samples import Listed, Rejection, Sample, Skipped
from shardsmith.sources.class_folders import FolderLayout, folder_format
from shardsmith.sources.columns import with_columns
from shardsmith.sources.folders import agreement, branches
from shardsmith.sources.folders.arrangement import Area, Arrangement
from shardsmith.sources.folders.branches import Branch
from shardsmith.sources.folders.explored import explored
from shardsmith.sources.layouts import Fit
from shardsmith.sources.shard_names import check_complete
from shardsmith.sources.shards.finding import ShardInput, find_shards, split_of
from shardsmith.sources.shards.members import (
    CLS,
    JSON,
    TXT,
    LabelPlace,
    MemberReader,
    Members,
    sample_name,
    some_members,
    with_members,
    with_repeated_samples,
)
from shardsmith.trees import Archive, Entry, KnownFiles, Tree, is_image

_FOLDERS_TO_TRY, _LABELS_TO_TRY = 8, 8
_SAMPLES_AT_ONCE = 1000


class _MemberPiece(NamedTuple):
    tree: Tree
    split: str
    label: LabelPlace | None
    prefix: str = ""  # to take off keys
    shard: str = ""  # to put before them
    split_key: str | None = None  # of the JSON members, if the names of shards and folders give no splits


@dataclass(frozen=True, kw_only=True)
class ClassFiles(FolderLayout):
    """Reads images beside files of their labels.

    A number is the class's id, and a split without any goes by its folders.
    """

    name: ClassVar[str] = "webdataset"
    reader: MemberReader
    image_ending: str | None = None  # of the member that is the image, if samples have several

    def fit(self, root: Tree) -> Fit:
        if (tars := find_shards(explored(root), ".tar", outright=False)).shards and (fit := self._fit_tars(tars)):
            return fit
        found = self.arrange(root)
        tried = {area: some_members(KnownFiles(area.top.first_files)) for area in found.areas}
        if areas := [area for area, some in tried.items() if any(CLS in members for members in some)]:
            is_plain = not (self.reader.label_column or self.image_ending) and all(map(found.gives_classes, areas))
            if is_plain and self._folders_agree(found, areas):
                return Fit(False, "its .cls files only repeat its folders")
            return Fit(True, "its images have .cls files")
        some = [members for some in tried.values() for members in some]
        is_open = self.reader.label_column or not any(map(found.gives_classes, found.areas))
        gives_columns = self.reader.wanted and any(JSON in members for members in some)
        fits = bool(is_open and (gives_columns or self.reader.find_label(some)))
        return Fit(fits, f"its images have {'' if fits else 'no '}.cls files, or .json files with labels")

    def _fit_tars(self, tars: ShardInput) -> Fit | None:
        try:
            first = _first_tar(tars)
        except ShardsmithError as error:
            if isinstance(error, StorageError) or not tars.images:
                raise
            return None
        tried = some_members(first[1])
        if any(members.keys() & {CLS, JSON, TXT} for members in tried) or self.reader.find_label(tried):
            return Fit(True, f"{first[0]} has labels or captions", self._tar_pieces(tars, first))
        if not tars.images and any(is_image(key) for key, _ in first[1].walk()):
            raise ShardsmithError(
                f"{first[0]} of {self.path} has images, but no .cls, .json or .txt members. Unpack the tars if their "
                f"folders or names are classes, or give --input_format {self.name} to do without labels."
            )
        return None

    def pieces(self, root: Tree) -> Iterator[_MemberPiece | Branch]:
        if (tars := find_shards(explored(root), ".tar", outright=False)).shards and (
            not tars.images or self._fit_tars(tars)
        ):
            yield from self._tar_pieces(tars, _first_tar(tars))
            return
        found = self.arrange(root)
        if found.strangers:
            self.settle_doubt(found)
        tried = {area: some_members(KnownFiles(area.top.first_files)) for area in found.areas}
        label = self._find_label([members for some in tried.values() for members in some])
        labels = f"The labels are in {label}" if label else "The images have no labels"
        yield branches.settled(ClassStats(are_ids=True), understood(found.describe(labels)))
        yield from branches.outside_areas(found)
        for area, some in tried.items():
            split_key = None if area.split else self.reader.find_split(some)
            is_labelled = label and self.reader.find_label(some) == label
            if is_labelled or not (label and area.has_classes) or (self.outright and area.split != "test"):
                own = label if is_labelled or (self.outright and area.split != "test") else None
                yield from (
                    _MemberPiece(tree, area.split, own, found.prefix, split_key=split_key)
                    for tree in _whole_samples(area)
                )
            else:
                yield from branches.by_class(area, found.prefix)

    def _tar_pieces(self, tars: ShardInput, first: tuple[str, Tree]) -> Iterator[_MemberPiece | Branch]:
        label = self._find_label(some_members(first[1]))
        splits = tars.splits()
        names = sorted(set(splits.values()) - {""})
        labels = f"The labels are in {label}" if label else "The images have no labels"
        named = f", whose names give the splits {some_of(names)}" if names else ""
        said = understood(f"{labels}, in {counted(len(splits), 'tar')}{named}.")
        if storage.is_folder(self.path):  # a glob is taken as it stands
            check_complete(file.location for _, file in tars.shards)
        if not self.image_ending:
            _warn_of_several_images(first[1])
        yield branches.settled(ClassStats(are_ids=True), said, *tars.list_others())
        split_key = None if names else self.reader.find_split(some_members(first[1]))
        for key, file in tars.shards:
            yield _MemberPiece(
                first[1] if key == first[0] else Archive(file), splits[key], label, "", f"{key}/", split_key
            )

    def _find_label(self, tried: Sequence[Members]) -> LabelPlace | None:
        reader, label = self.reader, self.reader.find_label(tried)
        if not label and (reader.label_column or "none").lower() != "none":
            there = [*sorted({f".{extension}" for members in tried for extension in members}), *reader.json_keys(tried)]
            raise ShardsmithError(
                f"The first samples of {self.path} have no member or JSON key {reader.label_column!r}, only "
                f"{some_of([repr(name[:40]) for name in there], 12) or 'images'}. Check --label_column."
            )
        return label

    def list_piece(self, piece: Any) -> Iterator[Listed]:
        if isinstance(piece, Branch):
            yield from super().list_piece(piece)
            return
        entries = with_repeated_samples(list(piece.tree.walk())) if piece.shard else list(piece.tree.walk())
        images = [
            (image, self.reader.used(members, piece.label, piece.split_key)) for image, members in with_members(entries)
        ]
        read = {file.location for _, members in images for file in members.values()}
        yield from (branches.ignored(entry, piece.split, read) for entry in entries if not is_image(entry[0]))
        threads = storage.threads_for(entries[0][1].path) if entries else 1
        rows = []
        for listed, values in ordered_map(lambda image: self._sample(piece, *image), images, threads):
            if not isinstance(listed, Sample):
                yield listed
                continue
            rows.append((listed, listed.location, values))
            if piece.label and len(listed.classes) != 1 and (listed.classes or piece.split != "test"):
                yield ClassStats(are_several=True)
        yield from with_columns(self.reader.wanted, rows) if self.reader.wanted else (sample for sample, *_ in rows)

    def _sample(self, piece: _MemberPiece, image: Entry, members: Members) -> tuple[Listed, dict[str, Any]]:
        key, file = image
        if self.image_ending and not key.lower().endswith(f".{self.image_ending.lower().removeprefix('.')}"):
            return Skipped(1, piece.split), {}
        try:
            if piece.split_key:
                piece = piece._replace(split=self.reader.split_in(members, piece.split_key))
            classes, values = self.reader.read(members, piece.label)
            if classes is None and piece.label and piece.split != "test":
                raise Unusable("no_class", f"no .{piece.label.extension} file gives it a label")
        except Unusable as fault:
            return Rejection(file.location, fault.reason, fault.detail, piece.split), {}
        return Sample(piece.shard + key.removeprefix(piece.prefix), piece.split, (file,), classes or ()), values

    def _folders_agree(self, found: Arrangement, areas: Sequence[Area]) -> bool:
        pairs = set()
        for folder in (folder for area in areas for folder in area.inner.image_folders(_FOLDERS_TO_TRY)):
            for file in [members[CLS] for members in some_members(folder) if CLS in members][:_LABELS_TO_TRY]:
                with suppress(Unusable):
                    pairs.add((folder.name, (self.reader.label_text(file),)))
        pairs = {pair for pair in pairs if any(pair[1])}
        return agreement.folders_agree(
            pairs, f"A .cls file of {self.path}", self.name, found.read_as(folder_format(found))
        )


def _first_tar(tars: ShardInput) -> tuple[str, Tree]:
    """Indexes the tar that shows what all are like. A test split's may have no labels."""
    key, file = min(tars.shards, key=lambda entry: split_of(entry[0]) == "test")
    return key, KnownFiles(list(Archive(file).walk()))


def _warn_of_several_images(tar: Tree) -> None:
    seen: dict[str, str] = {}
    for key in (key for key, _ in tar.walk() if is_image(key)):
        is_numbered = key.removeprefix(sample_name(key))[1:2].isdecimal()  # as 22.05.jpg and 22.06.jpg are two samples
        if not is_numbered and (other := seen.setdefault(sample_name(key), key)) != key:
            message = "%s and %s each become a record. To keep one image of each sample, give --path_column %s."
            warn(message, other, key, other.rpartition("/")[2].partition(".")[2])
            return


def _whole_samples(area: Area) -> Iterator[Tree]:
    """Divides an area into trees, none of which parts an image from its label."""
    for folder in area.chain:
        groups = defaultdict(list)
        for entry in folder.files:
            groups[sample_name(entry[0])].append(entry)
        yield from (KnownFiles(list(itertools.chain(*batch))) for batch in batched(groups.values(), _SAMPLES_AT_ONCE))
        yield from (below.tree for below in folder.folders.values() if below not in area.chain)
