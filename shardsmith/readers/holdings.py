"""Reads the samples that a dataset holds, as its `_meta/sources/` files describe them."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardsmith import storage
from shardsmith.common.threads import ordered_map
from shardsmith.dataset import integrity, manifest
from shardsmith.dataset.manifest import Manifest, Note, Part, Shard, Task
from shardsmith.errors import ShardsmithError

_SHARDS_AT_ONCE = 8


class Held(NamedTuple):
    """Describes one sample. What its job or its release does not note is None."""

    part: Part
    shard: Shard
    key: str
    path: str
    labels: tuple[str, ...]  # names, sorted; one for each object if it has boxes
    content: int | None = None  # from the digest of its image
    size: int | None = None
    version: int | None = None
    annotation: str | None = None  # a digest of its boxes, mask or columns
    stamp: str | None = None

    @property
    def name(self) -> str:
        """Gives its path below the input, which stays when the input is moved."""
        folders = (batch["input"] + "/" for batch in self.part.info.get(manifest.BATCHES, ()))
        folder = next((each for each in (self.part.input + "/", *folders) if self.path.startswith(each)), None)
        return self.path.removeprefix(folder) if folder else self.key


def read_holdings(folder: str, found: Manifest) -> Iterator[Held]:
    def read(place: tuple[Part, Task, Shard]) -> list[Held]:
        part, task, shard = place
        if (lines := integrity.read_lines(folder, task, name := manifest.sources_file(shard.name))) is None:
            raise ShardsmithError(f"{storage.join(folder, name)} is missing or damaged. Convert again to restore it.")
        return list(_samples(part, shard, lines))

    places = [(part, task, shard) for part in found.parts.values() for task in part.tasks for shard in task.shards]
    batched: dict[tuple[str, str], Held] = {}  # each epoch has them again
    for samples in ordered_map(read, places, storage.threads_for(folder, _SHARDS_AT_ONCE)):
        if samples and samples[0].part.job == "ssd":
            batched |= {(sample.part.name, sample.key): sample for sample in samples}
        else:
            yield from samples
    yield from batched.values()


def source_path(line: Note) -> str:
    """Gives the path of a record's source. A video's frames share one file, so theirs end in #<number>."""
    is_video = line.get("image", ("",))[0] == "VIDEO"
    return f"{line['path']}#{line['key'].rpartition('#')[2]}" if is_video else line["path"]


def _samples(part: Part, shard: Shard, lines: Sequence[Note]) -> Iterator[Held]:
    names = {label: name for name, label in part.classes.items()}
    labels = functools.cache(lambda ids: tuple(sorted(names.get(label, str(label)) for label in ids)))
    # A sample's further records, such as its tiles, follow its first.
    for (key, path), (line, *further) in itertools.groupby(lines, lambda line: (line["key"], source_path(line))):
        if "keys" in line:  # a batch names its samples, and no more
            yield from (Held(part, shard, name, name, ()) for batch in (line, *further) for name in batch["keys"])
            continue
        get = line.get
        content = int(line["sha256"][:16], 16) if "sha256" in line else None
        annotation = "".join(sorted(each.get("annotation", "") for each in (line, *further)))
        facts = content, get("size"), get("version"), annotation or None, get("stamp")
        yield Held(part, shard, key, path, labels(tuple(get("labels", ()))), *facts)
