"""Leaves out the copies of another dataset's images, for `--exclude_like`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardsmith.common.arrays import find
from shardsmith.common.text import counted
from shardsmith.core.parts import Sight, WholeStep
from shardsmith.core.roster import Role, Roster
from shardsmith.errors import ShardsmithError


@dataclass(frozen=True)
class ExcludeLike(WholeStep):
    """Leaves out exact and near copies of anything in `dataset`, whatever their labels."""

    dataset: str

    @property
    def sees(self) -> Sight:
        return Sight.LIKENESS

    @property
    def compares_with(self) -> Sequence[str]:
        return [self.dataset]

    def decide(self, roster: Roster) -> None:
        theirs = roster.images(Role.FOREIGN)
        if not len(theirs):
            raise ShardsmithError(f"{self.dataset} has no images to compare with. Check --exclude_like.")
        theirs = theirs[np.argsort(roster.names["state"][theirs])]
        for sets in (roster.looks["digest"], roster.copies):  # so that the log names an exact copy if there is one
            ours = roster.images(Role.CANDIDATE)
            found = find(sets[ours], sets[theirs])
            roster.leave_out(ours[found >= 0], theirs[found[found >= 0]])
        if held := int(np.isin(roster.copies[roster.images(Role.HELD)], roster.copies[theirs]).sum()):
            roster.warnings.append(
                f"The dataset holds {counted(held, 'copy', 'copies')} of images in {self.dataset} already, which this "
                "run does not replace. Convert their splits again, without --append."
            )
