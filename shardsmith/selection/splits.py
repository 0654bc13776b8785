"""Giving a split to the samples that the input leaves without one."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from shardsmith.core.parts import Step
from shardsmith.core.samples import Listed, Sample
from shardsmith.core.splitting import choose_split
from shardsmith.errors import UsageError


@dataclass(frozen=True)
class AssignSplits(Step):
    """Divides them by `fractions`, or else puts them all into train."""

    fractions: Mapping[str, float] | None = None
    source_divides: bool = False  # the source was given the fractions too, so its splits do not contradict them

    def apply(self, listed: Iterable[Listed]) -> Iterator[Listed]:
        return (self._assign(item) if isinstance(item, Sample) else item for item in listed)

    def _assign(self, sample: Sample) -> Sample:
        if not sample.split:
            split = choose_split(sample.key, self.fractions) if self.fractions else "train"
            return Sample(sample.key, split, *sample[2:])
        if self.fractions and not self.source_divides:
            raise UsageError(f"The input has splits already: {sample.location} is in {sample.split}. Drop --splits.")
        return sample
