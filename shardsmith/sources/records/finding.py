"""Finds the files of records of an input by their content, with what our manifests say of them."""

import functools
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from shardsmith import storage, trees
from shardsmith.common.names import META, natural_key
from shardsmith.common.threads import ordered_map
from shardsmith.dataset import manifest, snapshots, versions
from shardsmith.dataset.manifest import Manifest, Shard, Task
from shardsmith.dataset.snapshots import Snapshot
from shardsmith.errors import UsageError
from shardsmith.readers.shares import find_shards
from shardsmith.schema import Schema
from shardsmith.sources.records.files import ContainerFile, TFRecordFile, holds_records, shard_of, sniff
from shardsmith.storage import FileRef, archives
from shardsmith.trees import Entry, Input

_NAMED_LIKE_RECORDS = re.compile(
    r"(\.(tfrecords?|tfrec|records?)(-[\d_of-]+)?|\d-of-\d+)(\.(gz|gzip|zlib|zz|z))?$", re.IGNORECASE
)
_INDEX = re.compile(rb"0 \d+\r?\n")  # DALI's index files have the names of their shards


class Ours(NamedTuple):
    dataset: str
    split: str
    schema: Schema
    classes: Mapping[str, int]
    places: Mapping[str, str] = {}  # of the shard's files, if they are of an old version

    @property
    def label_key(self) -> str | None:
        field = self.schema.fields.get("label") or self.schema.fields.get("labels")
        return field.key if field else None


class RecordFile(NamedTuple):
    key: str
    stored: TFRecordFile | ContainerFile
    ours: Ours | None = None
    task: Task | None = None  # that wrote it, if it is ours
    shard: Shard | None = None
    table: FileRef | None = None  # its share of the table of samples, if the input's listing has that
    split: str = ""
    names: Mapping[int, str] = {}  # of its classes, by id, if something beside it gives them

    @property
    def records(self) -> int:
        return self.shard.records if self.shard else 0

    @property
    def location(self) -> str:
        return self.stored.file.location

    @property
    def folder(self) -> str:
        return self.location.rpartition("/")[0]


@dataclass
class RecordInput:
    records: list[RecordFile] = field(default_factory=list)
    others: dict[str, FileRef] = field(default_factory=dict)  # by location

    def beside(self, file: RecordFile, name: str) -> FileRef | None:
        """Gives a file in the same folder, also if the input is a glob that leaves it out."""
        path = f"{file.folder}/{name}"
        is_loose = not file.stored.file.member and storage.can_exist(path)
        return self.others.get(path) or (storage.stat(path) if is_loose else None)


def paths_in(input: str) -> list[str]:
    """Divides several absolute paths that commas join."""
    return re.split(r",(?=/|[a-z0-9]+://)", input)


def find(input: Input) -> RecordInput:
    entries: dict[str, Entry] = {}
    found = RecordInput()
    for path, prefix in _prefixed(paths_in(input.path)):
        folder, version = snapshots.split_version(path)
        _refuse_own_output(folder, input.output)
        if version:
            found.records += _shards_of_version(snapshots.open_version(folder, version), prefix)
        else:
            listed = sorted(open_files(path, input.output).walk(), key=lambda entry: natural_key(entry[0]))
            entries |= {file.location: (prefix + key, file) for key, file in listed}
    for root, dataset in _datasets(entries).items():
        _refuse_own_output(root, input.output)
        found.records += _take_shards(root, dataset, entries)

    candidates = [entry for entry in entries.values() if _may_hold_records(entry[0]) or len(entries) == 1]
    sniffed = list(ordered_map(lambda entry: sniff(entry[1]), candidates, storage.threads_for(input.path)))
    patterns = {_without_numbers(stored.file) for stored, start in sniffed if holds_records(stored, start)}
    for (key, file), (stored, start) in zip(candidates, sniffed, strict=True):
        # One that is damaged at its very start is known by its name, by its neighbours' or by being asked for.
        is_meant = _NAMED_LIKE_RECORDS.search(key) or _without_numbers(file) in patterns
        if (
            holds_records(stored, start)
            or (is_meant and not _INDEX.match(start))
            or file.location in paths_in(input.path)
        ):
            found.records.append(RecordFile(key, stored))
            del entries[file.location]
    found.others = {location: file for location, (_, file) in entries.items()}
    return found


def _prefixed(paths: list[str]) -> Iterator[tuple[str, str]]:
    """Gives each input with how its files' keys start, which is with its name if there are several."""
    names = Counter[str]()
    for path in paths:
        names[name := path.rpartition("/")[2]] += 1
        yield path, f"{name}{f' ({names[name]})' if names[name] > 1 else ''}/" if len(paths) > 1 else ""


def _shards_of_version(dataset: Snapshot, prefix: str) -> Iterator[RecordFile]:
    for part in dataset.manifest.parts.values():
        files = find_shards(dataset.output, part.shards, dataset.version)
        for task, shard in ((each, shard) for each in part.tasks for shard in each.shards if shard.records):
            places = {name: dataset.places[name] for name in shard.files if name in dataset.places}
            ours = Ours(dataset.output, part.split, part.schema, part.classes, places)
            index = storage.stat(dataset.locate(manifest.index_file(shard.name))) if places else None
            stored = shard_of(dataset.output, part, shard, files[shard.name], index)
            yield RecordFile(prefix + shard.name, stored, ours, task, shard)


def open_files(path: str, output: str) -> trees.Tree:
    """Does as `trees.open_tree`, but takes tars that are our WebDataset shards for files of records."""
    tree = trees.find_files(path, output)
    tars = trees.only_archives(tree)
    return tree if tars and isinstance(sniff(tars[0][1])[0], ContainerFile) else trees.opened(tree, path)


def _refuse_own_output(folder: str, output: str) -> None:
    if output and storage.same_folder(folder, output):
        raise UsageError(f"The records would replace their own input in {output}. Choose another --output.")


def _may_hold_records(key: str) -> bool:
    is_log = ".tfevents." in key  # TensorBoard's are framed as records too
    return not (is_log or trees.is_hidden(key) or trees.is_image(key) or META in key.split("/"))


def _without_numbers(file: FileRef) -> str:
    return re.sub(r"\d+", "0", file.location)


def _datasets(entries: Mapping[str, Entry]) -> dict[str, Manifest]:
    """Gives the manifest of each folder of ours that these files lie in."""
    roots = {}
    for location, (key, file) in entries.items():
        if _may_hold_records(key) or (location.endswith(f"/{manifest.MANIFEST}") and not trees.is_hidden(key)):
            roots[re.sub(rf"(/worker_\d+|/{META})?/[^/]*$", "", location)] = bool(file.member)
    datasets = {}
    for root, is_packed in roots.items():
        path = f"{root}/{manifest.MANIFEST}"
        if is_packed and path in entries:
            datasets[root] = manifest.parse(archives.read_whole(entries[path][1]), path)
        elif not is_packed and (path in entries or storage.stat(path)):
            datasets[root] = snapshots.open_settled(root or "/").manifest
    return datasets


def _take_shards(root: str, dataset: Manifest, entries: dict[str, Entry]) -> list[RecordFile]:
    """Gives a dataset's shards, and takes all its files out of `entries`.

    A missing shard counts if all of it is the input.
    """
    whole = entries.get(f"{root}/{manifest.MANIFEST}")
    listed = []
    for part in dataset.parts.values():
        ours = Ours(root, part.split, part.schema, part.classes)
        for task, shard in ((each, shard) for each in part.tasks for shard in each.shards):
            entry = entries.get(path := f"{root}/{shard.name}")
            if whole and not entry:
                entry = whole[0].removesuffix(manifest.MANIFEST) + shard.name, FileRef(path, storage.UNREADABLE, 0)
            if entry and shard.records:
                _, table = entries.get(f"{root}/{manifest.sources_file(shard.name)}", ("", None))
                _, index = entries.get(f"{root}/{manifest.index_file(shard.name)}", ("", None))
                describe = functools.partial(shard_of, root, part, shard, entry[1], index)
                listed.append((describe, RecordFile(entry[0], TFRecordFile(entry[1]), ours, task, shard, table)))
    for name in (*dataset.files, manifest.MANIFEST, versions.LOG):
        entries.pop(f"{root}/{name}", None)
    for location in [each for each in entries if each.startswith(f"{root}/{versions.KEPT}/")]:
        del entries[location]
    return list(ordered_map(lambda each: each[1]._replace(stored=each[0]()), listed, storage.threads_for(root)))
