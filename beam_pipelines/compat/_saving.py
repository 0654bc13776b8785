"""Holds what both drop-in writers need: a job for one part whose records the caller makes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from shardsmith.common.names import SPLIT_ALIASES
from shardsmith.core.catalog import Catalog
from shardsmith.core.samples import Record
from shardsmith.dataset.schema import Schema
from shardsmith.engine import saving
from shardsmith.jobs.job import Job, recipe_of


@dataclass(frozen=True, kw_only=True)
class Saved(Job):
    name = "saved"

    part: str
    patterns: Sequence[str]
    describe: Callable[[], Schema]  # called once all the records have been seen

    @property
    def split(self) -> str:
        return SPLIT_ALIASES.get(self.part.partition(".")[0].lower(), self.part)

    def save(self, records: Iterable[tuple[str, Record]], keep_other_files: bool = False) -> None:
        saving.save(recipe_of(self), self.split, records, keep_other_files)

    def why_no_append(self) -> str:
        return "its records come from the caller"

    def part_name(self, split: str) -> str:
        return self.part

    def shard_patterns(self, split: str) -> Sequence[str]:
        return self.patterns

    def schema(self, split: str, catalog: Catalog) -> Schema:
        return self.describe()
