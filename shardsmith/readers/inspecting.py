"""Finds what is in some TFRecord files, ours or not: counts, features and chosen records."""

import dataclasses
import functools
import glob
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from shardsmith import storage, trees
from shardsmith.common.names import natural_key
from shardsmith.common.threads import ordered_map
from shardsmith.dataset import manifest, snapshots
from shardsmith.dataset.manifest import Part, Shard
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.formats import tfrecord
from shardsmith.formats.containers import ArrayRecord, WebDataset
from shardsmith.readers import describing
from shardsmith.readers.payloads import Payloads

# ParsedFeatures are surveyed in the first records only: parsing costs far more than counting.
_SURVEYED_RECORDS = 200
_SURVEYED_BYTES = 64 << 20
_SURVEYED_VALUES = 8
_NOT_RECORDS = (".json", ".jsonl", ".txt", ".idx", ".pbtxt")
_OTHER_ENDS = (ArrayRecord.extension, WebDataset.extension)
_OTHER_FORMATS = " If Shardsmith wrote it with --shard_format, name the dataset's folder instead."


@dataclass(frozen=True)
class RecordsToShow:
    """Says which records to show, counted from 0, and where to save their images."""

    chosen: Sequence[range] = (range(1),)
    image_folder: str | None = None


@dataclass
class _Findings:
    """Gathers what was seen in one run of records: a part of a dataset, or loose files."""

    request: RecordsToShow
    label: str
    surveyed: int = 0
    surveyed_bytes: int = 0
    kinds: Counter[str] = field(default_factory=Counter)
    features: dict[str, dict[str, Any]] = field(default_factory=dict)
    shown: list[dict[str, Any]] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @property
    def has_seen_enough(self) -> bool:
        return self.surveyed >= _SURVEYED_RECORDS or self.surveyed_bytes >= _SURVEYED_BYTES

    def survey(self, payload: bytes) -> None:
        parsed = describing.parse(payload)
        self.surveyed += 1
        self.surveyed_bytes += len(payload)
        self.kinds[parsed.kind] += 1
        for key, values in parsed.features.items():
            new = {"types": [], "contents": [], "records": 0, "fewest": len(values), "most": 0, "sequence": False}
            seen: dict[str, Any] = self.features.setdefault(key, new)
            seen["records"] += 1
            seen["fewest"], seen["most"] = min(seen["fewest"], len(values)), max(seen["most"], len(values))
            seen["sequence"] |= key in parsed.steps
            if len(values) or not isinstance(values, list):  # an empty feature need not state its type
                seen["types"] = sorted({*seen["types"], describing.type_name(values)})
            if isinstance(values, list):
                seen["contents"] = sorted({*seen["contents"], *map(describing.content, values[:_SURVEYED_VALUES])})

    def show(self, position: int, path: str, number: int, payload: bytes) -> None:
        parsed = describing.parse(payload)
        features = {}
        for key, values in sorted(parsed.features.items()):
            steps = {"steps": parsed.steps[key]} if key in parsed.steps else {}
            kind = describing.type_name(values)
            features[key] = {"type": kind, "count": len(values), **steps, "values": describing.to_json(values)}
        record = {"position": position, "file": path, "position_in_file": number, "bytes": len(payload)}
        saved = list(self._save(position, describing.images(parsed.features))) if self.request.image_folder else []
        self.shown.append(record | {"kind": parsed.kind, "features": features, "saved": saved})

    def _save(self, position: int, images: Iterable[tuple[str, str, bytes]]) -> Iterator[str]:
        used: Counter[str] = Counter()
        for key, extension, data in images:
            stem = re.sub(r"[^\w-]+", "_", f"{self.label}-{position}-{key}", flags=re.ASCII).lower()[:150]
            used[stem] += 1
            suffix = f".{used[stem]}" if used[stem] > 1 else ""
            path = storage.join(self.request.image_folder or "", f"{stem}{suffix}.{extension}")
            if not storage.create_if_absent(path, data) and storage.read_bytes(path) != data:
                raise ShardsmithError(f"{path} exists and holds something else. Choose another --save_images folder.")
            yield path

    def to_json(self, files: list[dict[str, Any]]) -> dict[str, Any]:
        return {
            "records": sum(file["records"] for file in files),
            "bytes": sum(file["bytes"] for file in files),
            "files": files,
            "surveyed": self.surveyed,
            "kinds": dict(self.kinds.most_common()),
            "features": dict(sorted(self.features.items())),
            "shown": self.shown,
            "problems": list(dict.fromkeys(self.problems)),
        }


def inspect(paths: Sequence[str], request: RecordsToShow, split: str | None = None) -> list[dict[str, Any]]:
    """Gives one description for each part of a dataset, or one for all the files that `paths` name or match."""
    paths = [storage.normalize(path) for path in paths]
    if len(paths) == 1 and snapshots.is_dataset(paths[0]):
        dataset = snapshots.open_version(paths[0])
        parts = [dataset.manifest.part(split)] if split else dataset.manifest.parts.values()
        return [_inspect_part(dataset, part, request) for part in parts]
    if split:
        raise UsageError("--split is for a folder that Shardsmith wrote. Name the split's files instead.")
    return [_inspect_files([file for path in paths for file in _find_files(path)], request)]


def _inspect_part(dataset: snapshots.Snapshot, part: Part, request: RecordsToShow) -> dict[str, Any]:
    """Counts come from the manifest, so that a dataset of any size answers at once."""
    findings = _Findings(request, part.name)
    files, start = [], 0
    indexed = functools.cache(lambda: Payloads(dataset.output, part, dataset.version))
    for shard in part.shards:
        path = dataset.locate(shard.name)
        files.append({"path": path, "records": shard.records, "bytes": shard.bytes, "compression": part.compression})
        wanted = _positions(request.chosen, start, start + shard.records)
        try:
            if not findings.has_seen_enough or (wanted and part.compression != "none"):
                for number, payload in enumerate(_read_shard(path, part, shard, indexed)):
                    if not findings.has_seen_enough:
                        findings.survey(payload)
                    if wanted and wanted[-1] == start + number:
                        findings.show(wanted.pop(), path, number, payload)
                    if findings.has_seen_enough and (not wanted or part.compression == "none"):
                        break
        except tfrecord.DamagedRecord as damage:
            findings.problems.append(f"{path}, record {damage.index}: {damage}")
        else:
            for position in reversed(wanted if part.compression == "none" else []):
                findings.show(position, path, position - start, indexed().read(position))
        start += shard.records
    schema = dataclasses.asdict(part.schema)
    about = {"name": part.name, "job": part.job, "split": part.split, "classes": part.classes, "schema": schema}
    return about | {"shard_format": part.shard_format} | findings.to_json(files)


def _positions(chosen: Sequence[range], start: int, stop: int) -> list[int]:
    """Gives the chosen positions in this span, the last first."""
    found = {position for span in chosen for position in range(max(start, span.start), min(stop, span.stop))}
    return sorted(found, reverse=True)


def _inspect_files(found: Sequence[tuple[storage.FileRef, str]], request: RecordsToShow) -> dict[str, Any]:
    findings = _Findings(request, "record")
    files, position = [], 0
    for file, compression in found:
        start = position
        try:
            for payload in _read(file.path, compression):
                if not findings.has_seen_enough:
                    findings.survey(payload)
                if any(position in span for span in request.chosen):
                    findings.show(position, file.path, position - start, payload)
                position += 1
        except tfrecord.DamagedRecord as damage:
            findings.problems.append(f"{file.path}, record {damage.index}: {damage}")
        files.append({"path": file.path, "records": position - start, "bytes": file.size, "compression": compression})
    return findings.to_json(files)


def _read_shard(path: str, part: Part, shard: Shard, indexed: Callable[[], Payloads]) -> Iterator[bytes]:
    frames = list(indexed().index_of(shard).frames()) if part.format.needs_index else []
    with storage.open_read(path) as stream:
        stream.seek(frames[0].offset if frames else 0)
        yield from part.format.read(stream, frames)


def _read(path: str, compression: str) -> Iterator[bytes]:
    with storage.open_read(path) as stream:
        yield from tfrecord.read_records(stream, compression)


def _compression_of(file: storage.FileRef) -> str | None:
    """Gives None if this is no TFRecord file."""
    with storage.open_read(file.path) as stream:
        compression = tfrecord.detect_compression(stream.read(tfrecord.PAYLOAD_OFFSET))
        stream.seek(0)
        return compression if tfrecord.starts_with_record(stream, compression) else None


def _find_files(path: str) -> list[tuple[storage.FileRef, str]]:
    """Gives each with its compression. In a folder or a glob, what is no TFRecord file is passed over."""
    if file := storage.stat(path):
        if (compression := _compression_of(file)) is None:
            raise ShardsmithError(
                f"{path} is no TFRecord file, or is damaged at its very start: plain or decompressed, "
                "it does not begin with a record's length and checksum."
                + (_OTHER_FORMATS if file.name.endswith(_OTHER_ENDS) else "")
            )
        return [(file, compression)]
    if storage.is_folder(path):
        entries = list(trees.Folder(path, exclude=storage.join(path, manifest.META)).walk())
    elif glob.has_magic(path):
        entries = trees.match_glob(path)
    else:
        raise ShardsmithError(f"{path} does not exist.")
    # As in a job's input, hidden folders hold no data. Nor do the shards that a dataset has staged.
    candidates = [file for key, file in entries if not trees.is_hidden(key) and manifest.META not in key.split("/")]
    candidates = sorted(filter(_may_hold_records, candidates), key=lambda file: natural_key(file.path))
    compressions = ordered_map(_compression_of, candidates, storage.threads_for(path, 8))
    found = [(file, compression) for file, compression in zip(candidates, compressions, strict=True) if compression]
    if not found:
        raise ShardsmithError(f"There are no TFRecord files in {path}.")
    return found


def _may_hold_records(file: storage.FileRef) -> bool:
    if file.size == 0:  # an empty shard, or a marker such as _SUCCESS
        return bool(re.search(r"tfrec|\.record|\d-of-\d", file.name))
    return file.size > 0 and not file.name.startswith(".") and not file.name.endswith(_NOT_RECORDS)
