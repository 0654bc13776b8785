"""Follows each record of the shards that a run replaces into those that replace them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from shardsmith.core.samples import Sample
from shardsmith.dataset import integrity, manifest
from shardsmith.dataset.draft import Draft
from shardsmith.dataset.manifest import Task


class Trace(NamedTuple):
    """Holds what a record or a sample can be known by."""

    split: str
    path: str
    marks: tuple[int, ...]  # hashes that stay when the file moves; any one will do


@dataclass
class Losses:
    dropped: int = 0
    moved: int = 0  # to another split
    some_dropped: str = ""
    some_moved: str = ""


def _trace(split: str, path: str, size: int | None, version: int | None, content: Hashable) -> Trace:
    marks = [(path.rpartition("/")[2], size, version)] * (size is not None) + [content] * (content is not None)
    return Trace(split, path, tuple(map(hash, marks)))


def of_tasks(draft: Draft, tasks: Iterable[tuple[str, Task]], by_content: bool = True) -> Iterator[Trace]:
    """Gives the traces of records. A plan knows no content, so it takes a key and a size in its place."""
    for split, task in tasks:
        for shard in task.shards:
            digest = None
            for line in integrity.read_lines(draft.output, task, manifest.sources_file(shard.name), draft.places) or ():
                if "keys" not in line:  # a batch of many samples has no one path
                    digest = line.get("sha256", digest if "tile" in line else None)  # only the first tile has one
                    content = digest if by_content else (line["key"], line.get("size"))
                    yield _trace(split, line["path"], line.get("size"), line.get("version"), content)


def of_sample(sample: Sample) -> Trace:
    size, version = sample.files[0][1:3] if sample.files else (None, None)
    return _trace(sample.split, sample.location, size, version, (sample.key, size))


def compare(old: Iterable[Trace], new: Iterable[Trace]) -> dict[str, Losses]:
    """Says, by split, which of the old records have no successor there."""
    by_path: dict[str, list[Trace]] = defaultdict(list)
    for trace in new:
        if all(trace.split != other.split for other in by_path[trace.path]):  # a video's frames share a path
            by_path[trace.path].append(trace)
    losses: dict[str, Losses] = defaultdict(Losses)
    elsewhere, followed = [], set()
    for trace in old:
        if trace.path in by_path:
            followed.add(trace.path)
            _note(losses[trace.split], trace, {each.split for each in by_path[trace.path]})
        else:
            elsewhere.append(trace)

    by_mark: dict[int, set[str]] = defaultdict(set)
    for path in by_path.keys() - followed if elsewhere else ():
        for split, _, marks in by_path[path]:
            for mark in marks:
                by_mark[mark].add(split)
    for trace in elsewhere:
        _note(losses[trace.split], trace, {split for mark in trace.marks for split in by_mark.get(mark, ())})
    return losses


def _note(losses: Losses, trace: Trace, splits_now: set[str]) -> None:
    if not splits_now:
        losses.dropped += 1
        losses.some_dropped = min(losses.some_dropped or trace.path, trace.path)
    elif trace.split not in splits_now:
        losses.moved += 1
        losses.some_moved = min(losses.some_moved or trace.path, trace.path)
