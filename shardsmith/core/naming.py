"""Says what a trainer expects a dataset's files to be called."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

USUAL_PATTERNS = ("{part}-*", "*.tfrecord", "*.tfrecords", "*.tfrecord-*")
_TFRECORD = re.compile(r"\.tfrecords?")


def literal(text: str) -> str:
    """Makes a template that gives just this text."""
    return text.replace("{", "{{").replace("}", "}}")


@dataclass(frozen=True)
class Naming:
    """Names shards and parts by templates for `str.format`.

    In a template, `own_index` and `own_count` number the shards within one worker's folder.
    """

    shard: str = "{part}-{index:05d}-of-{count:05d}.tfrecord"
    patterns: Sequence[str] = USUAL_PATTERNS  # what a trainer would read, at the top or in a worker's folder
    part: str = "{split}"
    spellings: Mapping[str, str] = field(default_factory=dict)  # the trainer's own names for splits
    workers: int = 1
    folders: Sequence[str] = ("", "worker_*/")

    def with_extension(self, extension: str) -> "Naming":
        """Gives the same names for shards of another format than TFRecord."""
        patterns = dict.fromkeys(_TFRECORD.sub(extension, pattern) for pattern in self.patterns)
        return replace(self, shard=_TFRECORD.sub("", self.shard) + extension, patterns=tuple(patterns))

    def part_name(self, split: str) -> str:
        return self.part.format(split=self.spellings.get(split, split))

    def shard_name(self, split: str, index: int, count: int) -> str:
        each = max(1, count // self.workers)
        numbers = {"index": index, "count": count, "own_index": index % each, "own_count": each}
        return self.shard.format(split=split, part=self.part_name(split), **numbers)

    def shard_patterns(self, split: str) -> Sequence[str]:
        """Gives globs, at most two folders deep, for what a trainer would read. A foreign match stops the run."""
        names = [pattern.format(split=split, part=self.part_name(split)) for pattern in self.patterns]
        return [folder + name for folder in self.folders for name in names]
