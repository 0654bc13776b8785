"""Finds detection records, ours or anyone's, and reads images and boxes out of them."""

import glob
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shardsmith import storage, trees
from shardsmith.common.names import same_split, split_in_name, split_order
from shardsmith.core.parts import Source
from shardsmith.core.statistics import InputStats, SsdStats, understood
from shardsmith.core.unread import kind_of_data
from shardsmith.dataset import manifest, snapshots
from shardsmith.dataset.snapshots import Snapshot
from shardsmith.errors import ShardsmithError, Unusable, UsageError
from shardsmith.formats import label_map, tfrecord
from shardsmith.formats.detection_examples import parse_record
from shardsmith.formats.salvage import Loss
from shardsmith.readers.shares import find_shards
from shardsmith.samples import Ignored, Listed, Rejection, Sample, Skipped
from shardsmith.sources.records.files import ContainerFile, TFRecordFile, sniff
from shardsmith.sources.records.finding import open_files
from shardsmith.ssd.classes import COCO, SsdClasses, class_map
from shardsmith.storage import FileRef
from shardsmith.trees import Entry, Input

_OUR_OWN = re.compile(r"(^|/)(_meta/|(dataset_info|features)\.json$|[^/]*\.labels\.txt$)")
_NOT_RECORDS = re.compile(
    r"(^|/)(_meta/|(_SUCCESS|README|LICENSE)$)|\.(jsonl?|txt|pbtxt|idx|index|csv|md|html|log|config|xml|py|sh|ipynb|zip|tar)$"
)


class DetectionFile(NamedTuple):
    key: str
    file: FileRef
    classes: SsdClasses


@dataclass(frozen=True, kw_only=True)
class DetectionRecords(Source):
    input: Input
    label_map: str | None
    max_pixels: int
    max_bytes: int
    split: str | None = None
    text_encoding: str | None = None

    def pieces(self) -> Iterator[DetectionFile | Listed]:
        path, output = self.input
        if dataset := snapshots.open_version(path) if snapshots.is_dataset(path) else None:
            split, entries = _shards_of_split(dataset, self.split)
        else:
            found = sorted(open_files(path if _names_files(self.input) else f"{path}*", output).walk())
            entries = [entry for entry in found if _may_hold_records(*entry) or entry[1].path == path]
            if not entries:
                raise ShardsmithError(f"{path} holds no TFRecord files. Make them with `shardsmith detection`.")
            split, entries = _files_of_split(entries, self.split, path)
            for key, file in sorted(set(found) - set(entries)):
                is_read = file.path == self.label_map or _OUR_OWN.search(key)
                yield Ignored(1, "", "" if is_read else file.location)
        classes = _classes_of(entries, [dataset] if dataset else _datasets_of(entries), output)
        if self.label_map:
            classes = class_map(label_map.read(self.label_map, self.text_encoding), self.label_map)
        elif classes is None:
            raise ShardsmithError(f"The files of {path} come from datasets with different classes. Give --label_map.")
        yield SsdStats(classes)
        origin = f"the classes of {classes.origin.rpartition('/')[2]}" if classes.origin else "COCO's classes assumed"
        yield understood(
            f"Reading detection records{split and f' of the split {split}'}, with {origin}: boxes are corners in "
            "fractions of the image."
        )
        yield from (DetectionFile(key, file, classes) for key, file in entries)

    def list_piece(self, piece: DetectionFile | Listed) -> Iterable[Listed]:
        return list_records(piece, self.max_pixels, self.max_bytes) if isinstance(piece, DetectionFile) else [piece]


def _names_files(input: Input) -> bool:
    """Says whether the path means something as it stands. If not, it is taken for the start of the files' names."""
    path = input.path
    return bool(storage.is_folder(path) or storage.stat(path) or (glob.has_magic(path) and trees.match_glob(*input)))


def _may_hold_records(key: str, file: FileRef) -> bool:
    if key.endswith(".tar"):
        return isinstance(sniff(file)[0], ContainerFile)
    is_other_data = kind_of_data(key) not in (None, "record file", "archive")  # as which a .gz counts
    return not (trees.is_hidden(key) or trees.is_image(key) or is_other_data or _NOT_RECORDS.search(key))


def _choose_split(splits: Collection[str], wanted: str | None, path: str) -> str:
    if len(splits) == 1 and not wanted:
        return next(iter(splits))
    matches = [split for split in splits if same_split(split, wanted or "train")]
    if not matches:
        names = ", ".join(sorted(splits, key=split_order))
        raise UsageError(f"{path} has no split called {wanted or 'train'}. Give --split one of: {names}.")
    return wanted if wanted in matches else matches[0]


def _files_of_split(entries: list[Entry], wanted: str | None, path: str) -> tuple[str, list[Entry]]:
    """Leaves out the files whose names or folders say another split. A glob is taken as it stands."""
    named = {key: next(filter(None, map(split_in_name, key.split("/"))), "") for key, _ in entries}
    splits = set(named.values()) - {""}
    if not splits or (not wanted and (glob.has_magic(path) or len(splits) == 1)):
        return "", entries
    split = _choose_split(splits, wanted, path)
    return split, [entry for entry in entries if named[entry[0]] == split or not (wanted or named[entry[0]])]


def _shards_of_split(dataset: Snapshot, wanted: str | None) -> tuple[str, list[Entry]]:
    parts = dataset.manifest.parts
    part = parts[name := _choose_split(parts, wanted, dataset.output)]
    return name, sorted(find_shards(dataset.output, part.shards, dataset.version).items())


def _datasets_of(entries: list[Entry]) -> list[Snapshot]:
    roots = {re.sub(r"(/worker_\d+)?/[^/]*$", "", file.path) for _, file in entries}
    return [snapshots.open_settled(root) for root in sorted(roots) if snapshots.is_dataset(root or "/")]


def _classes_of(entries: list[Entry], datasets: list[Snapshot], output: str) -> SsdClasses | None:
    """Gives the classes in the manifests of the datasets that hold these files, or None if they disagree."""
    paths = {file.path for _, file in entries}
    known: dict[str, int] = {}
    origin, covered = "", set()
    for dataset in datasets:
        root, path = dataset.output, storage.join(dataset.output, manifest.MANIFEST)
        for part in dataset.manifest.parts.values():
            if not (own := paths & {dataset.locate(shard.name) for shard in part.shards}):
                continue
            if "boxes" not in part.schema.fields or part.schema.container != "example":
                raise ShardsmithError(f"{root} was written by `{part.job}`. Give the output of `shardsmith detection`.")
            if output and storage.same_folder(root, output):
                raise UsageError(f"The batches would replace their own input in {output}. Choose another --output.")
            if (
                all(name == str(label) for name, label in part.classes.items())
                and "class_names" not in part.schema.fields
            ):
                continue  # its input had no names to give
            if any(known.setdefault(name, label) != label for name, label in part.classes.items()):
                return None
            origin = path
            covered |= own
    if not origin:
        return SsdClasses(COCO)
    classes = class_map(known, origin)
    consistent = len(set(known.values())) == len(known) and (covered == paths or classes.source_ids == COCO)
    return classes if consistent else None


def list_records(source: DetectionFile, max_pixels: int, max_bytes: int) -> Iterator[Listed]:
    from shardsmith.images.prepare import read_header

    (stored, _), classes = sniff(source.file), source.classes
    if stored.needs_unpacking:
        yield InputStats(has_blocks=True)
    ids = classes.by_source_id
    assumed = {} if classes.origin else {label: name.encode() for name, label in COCO.items()}
    has_real_box = False
    for index, (record, payload) in enumerate(_records(stored)):
        labelled = parse_record(payload, record, ids, classes.origin)
        if not len(labelled.boxes):
            yield Skipped(1, "train")
            continue
        try:
            if record.size > max_bytes:
                raise Unusable("oversized", f"{record.size} bytes is over --max_file_bytes {max_bytes}")
            header = read_header(labelled.image, max_pixels)
        except Unusable as fault:
            yield Rejection(record.location, fault.reason, fault.detail, "train")
            continue
        if not has_real_box and (labelled.boxes[:, 2:] * (header.height, header.width)).max() > 1.001:
            has_real_box = True
            yield SsdStats(has_real_box=True)
        for label, name in labelled.names.items():
            if assumed.get(label, name).lower() != name.lower():
                yield SsdStats(other_name=(label, name.decode(errors="backslashreplace"), assumed[label].decode()))
        yield Sample(f"{source.key}:{index}", "train", (record,))


def _records(stored: TFRecordFile | ContainerFile) -> Iterator[tuple[FileRef, bytes]]:
    """Yields each record. It raises at any damage, since leaving a record out would change every batch."""
    file = stored.file
    if file.size == storage.UNREADABLE:
        raise ShardsmithError(f"{file.path} is a dangling link or a special file. Remove it, or change --input.")
    for index, found in enumerate(stored.scan(tfrecord.LONGEST_PAYLOAD)):
        if isinstance(found, Loss):
            raise ShardsmithError(
                f"{file.path} is damaged at record {index}, or is no TFRecord file: {found.detail}. "
                "Replace it, or save its sound records with `shardsmith records`."
            )
        yield stored.reference(found, index, index, tfrecord.LONGEST_PAYLOAD), found.payload
