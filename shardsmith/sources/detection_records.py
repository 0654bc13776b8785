"""Finding detection records, ours or anyone's, and reading images and boxes out of them."""

import glob
import logging
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shardsmith import storage
from shardsmith.core.parts import Source
from shardsmith.core.samples import Fact, Ignored, Listed, Rejection, Sample, Skipped
from shardsmith.dataset import manifest
from shardsmith.errors import ShardsmithError, Unusable, UsageError
from shardsmith.formats import label_map, tfrecord
from shardsmith.formats.detection_examples import parse_record
from shardsmith.formats.ssd.classes import CLASS_MAP, COCO, ClassMap, class_map
from shardsmith.storage import FileRef, trees
from shardsmith.storage.trees import Entry, Input

logger = logging.getLogger(__name__)

OTHER_NAME = "other_name"  # a Fact
_NOT_RECORDS = re.compile(r"(^|/)(_meta/|_SUCCESS$)|\.(jsonl?|txt|pbtxt|idx|index|csv|md|html|log|config|xml)$")


class RecordFile(NamedTuple):
    key: str
    file: FileRef
    classes: ClassMap


@dataclass(frozen=True, kw_only=True)
class DetectionRecords(Source):
    input: Input
    label_map: str | None
    max_pixels: int
    max_bytes: int

    def pieces(self) -> Iterator[RecordFile | Listed]:
        return _find_inputs(*self.input, self.label_map)

    def list_piece(self, piece: RecordFile | Listed) -> Iterable[Listed]:
        return list_records(piece, self.max_pixels, self.max_bytes) if isinstance(piece, RecordFile) else [piece]


def _find_inputs(path: str, output: str, label_map_path: str | None) -> Iterator[RecordFile | Listed]:
    if storage.stat(storage.join(path, manifest.MANIFEST)):
        entries = _training_shards(path)
    else:
        pattern = path if storage.is_folder(path) or storage.stat(path) else path + "*"
        found = sorted(trees.open_tree(pattern, output).walk())
        entries = [entry for entry in found if _may_hold_records(entry[0]) or entry[1].path == path]
        yield Ignored(len(found) - len(entries))
        if not entries:
            raise ShardsmithError(f"{path} holds no TFRecord files. Make them with `shardsmith detection`.")
        if not glob.has_magic(path) and len({"train" in key for key, _ in entries}) > 1:
            other = next(key for key, _ in entries if "train" not in key)
            logger.warning("Taking %s for training data too. To leave it out, end --input with a prefix.", other)
    classes = _classes_of(entries, output)
    if label_map_path:
        classes = class_map(label_map.read(label_map_path), label_map_path)
    elif classes is None:
        raise ShardsmithError(f"The files of {path} come from datasets with different classes. Give --label_map.")
    yield Fact(CLASS_MAP, classes)
    yield from (RecordFile(key, file, classes) for key, file in entries)


def _may_hold_records(key: str) -> bool:
    return not (trees.is_hidden(key) or trees.is_image(key) or _NOT_RECORDS.search(key))


def _training_shards(dataset: str) -> list[Entry]:
    found = manifest.read_manifest(dataset)
    if len(found.parts) > 1 and "train" not in found.parts:
        prefix = storage.join(dataset, next(iter(found.parts)))
        raise UsageError(f"{dataset} has no split called train. Choose one by its prefix, such as --input {prefix}.")
    part = found.parts.get("train") or next(iter(found.parts.values()))
    files = dict(trees.Folder(dataset, exclude=storage.join(dataset, manifest.META)).walk())
    for shard in part.shards:
        if shard.name not in files or files[shard.name].size != shard.bytes:
            raise ShardsmithError(
                f"{storage.join(dataset, shard.name)} is missing, or does not have the size that its manifest "
                "gives. Run the conversion again to restore it."
            )
    return sorted((shard.name, files[shard.name]) for shard in part.shards)


def _classes_of(entries: list[Entry], output: str) -> ClassMap | None:
    """From the manifests of the datasets that hold these files. None if they disagree."""
    roots = {file.path: re.sub(r"(/worker_\d+)?/[^/]*$", "", file.path) for _, file in entries}
    known: dict[str, int] = {}
    origin, covered = "", set()
    for root in sorted(set(roots.values())):
        if not storage.stat(path := storage.join(root, manifest.MANIFEST)):
            continue
        for part in manifest.read_manifest(root).parts.values():
            if not (own := roots.keys() & {storage.join(root, shard.name) for shard in part.shards}):
                continue
            if "boxes" not in part.schema.fields or part.job == "ssd":
                raise ShardsmithError(f"{root} was written by `{part.job}`. Give the output of `shardsmith detection`.")
            if output and storage.same_folder(root, output):
                raise UsageError(f"The batches would replace their own input in {output}. Choose another --output.")
            if any(known.setdefault(name, label) != label for name, label in part.classes.items()):
                return None
            origin = path
            covered |= own
    if not origin:
        return ClassMap(COCO)
    classes = class_map(known, origin)
    consistent = len(set(known.values())) == len(known) and (covered == roots.keys() or classes.source_ids == COCO)
    return classes if consistent else None


def list_records(source: RecordFile, max_pixels: int, max_bytes: int) -> Iterator[Listed]:
    """A sample, which is a byte range of the file, for each record that has a box."""
    from shardsmith.images.prepare import read_header

    file, classes = source.file, source.classes
    ids = classes.by_source_id
    assumed = {} if classes.origin else {label: name.encode() for name, label in COCO.items()}
    offset = tfrecord.PAYLOAD_OFFSET
    for index, payload in enumerate(_payloads(file)):
        record = FileRef(file.path, len(payload), file.version, offset, f"record {index}")
        offset += len(payload) + tfrecord.FRAME_BYTES
        labelled = parse_record(payload, record, ids, classes.origin)
        if not len(labelled.boxes):
            yield Skipped(1, "train")
            continue
        try:
            if record.size > max_bytes:
                raise Unusable("oversized", f"{record.size} bytes is over --max_file_bytes {max_bytes}")
            read_header(labelled.image, max_pixels)
        except Unusable as fault:
            yield Rejection(record.location, fault.reason, fault.detail, "train")
            continue
        for label, name in labelled.names.items():
            if assumed.get(label, name) != name:
                yield Fact(OTHER_NAME, (label, name.decode(errors="replace"), assumed[label].decode()))
        yield Sample(f"{source.key}:{index}", "train", (record,))


def _payloads(file: FileRef) -> Iterator[bytes]:
    if file.size == storage.UNREADABLE:
        raise ShardsmithError(f"{file.path} is a dangling link or a special file. Remove it, or change --input.")
    with storage.open_read(file.path) as stream:
        compression = tfrecord.detect_compression(stream.read(tfrecord.PAYLOAD_OFFSET))
        stream.seek(0)
        if compression != "none" and tfrecord.starts_with_record(stream, compression):
            raise ShardsmithError(
                f"{file.path} is compressed with {compression}, so its records cannot be read one by one. "
                "Decompress it, or write it with --compression none."
            )
        stream.seek(0)
        try:
            yield from tfrecord.read_records(stream)
        except tfrecord.DamagedRecord as damage:
            raise ShardsmithError(
                f"{file.path} is damaged at record {damage.index}, or is no TFRecord file: {damage}. "
                "Replace it, or give an --input that leaves it out."
            ) from None
