"""Gives a split to the samples that the input leaves without one."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from shardsmith.common.names import same_split
from shardsmith.core.catalog import Census
from shardsmith.core.parts import Step
from shardsmith.core.samples import Listed, Rejection, Sample, Skipped
from shardsmith.core.splitting import choose_split
from shardsmith.errors import UsageError


@dataclass(frozen=True)
class AssignSplits(Step):
    """Divides the samples without a split by `fractions`, or else puts them all into `name` or train.

    With `name`, whatever the input itself puts into another split is skipped.
    """

    name: str | None = None
    fractions: Mapping[str, float] | None = None
    source_divides: bool = False  # the source was given the fractions too, so its splits do not contradict them
    by_group: bool = False  # a sample's group chooses its split, if it has one
    defers: bool = False  # a WholeStep divides by the fractions

    def apply(self, listed: Iterable[Listed]) -> Iterator[Listed]:
        for item in listed:
            if (
                self.name
                and isinstance(item, Sample | Rejection)
                and not same_split(item.split or self.name, self.name)
            ):
                yield Skipped(1, item.split)
            else:
                yield self._assign(item) if isinstance(item, Sample) else item

    def check(self, census: Census) -> None:
        if self.name and not census.splits and (others := sorted(census.skipped.keys() - {"", self.name})):
            raise UsageError(f"The input has no samples for --split {self.name}, only for {', '.join(others)}.")

    def _assign(self, sample: Sample) -> Sample:
        if sample.split and self.fractions and not self.source_divides:
            advice = "Drop --folds, or give that split as --input" if "fold_0" in self.fractions else "Drop --splits"
            raise UsageError(f"The input has splits already: {sample.location} is in {sample.split}. {advice}.")
        if sample.split or self.defers:
            return sample
        if self.fractions and self.by_group:  # the group is spent, and a sharding must not take it for its own
            return sample._replace(split=choose_split(sample.group or sample.key, self.fractions), group="")
        split = choose_split(sample.key, self.fractions) if self.fractions else self.name or "train"
        return Sample(sample.key, split, *sample[2:])
