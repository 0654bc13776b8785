"""Keeps only some of the input, for a quick trial with `--limit`."""

from dataclasses import dataclass

import numpy as np

from shardsmith.core.parts import Sight, WholeStep
from shardsmith.core.roster import Role, Roster


@dataclass(frozen=True)
class Limit(WholeStep):
    """Keeps the samples whose keys hash lowest, so a higher limit takes in all that a lower one did."""

    count: int

    @property
    def sees(self) -> Sight:
        return Sight.NAMES

    def decide(self, roster: Roster) -> None:
        rows = roster.rows(Role.CANDIDATE)
        order = np.lexsort((roster.names["split"][rows], roster.names["key"][rows]))
        roster.leave_out(rows[order[self.count :]])
