"""Tells masks that were drawn for the eye, in black and white, from masks of ids where 255 means "ignore"."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shardsmith.common.names import some_of
from shardsmith.errors import ShardsmithError

_WHITES = (255, 0xFFFF)
_OR_IDS = "If the values are the ids, give --mask_values ids."


class Histogram(NamedTuple):
    """Counts how many pixels of one mask have each value. A value may be there twice."""

    location: str
    values: np.ndarray
    counts: np.ndarray
    white: int  # the largest value that its file can hold, if it is grey

    @property
    def levels(self) -> set[int]:
        return set(self.values.tolist()) - {0}

    @property
    def has_soft_edges(self) -> bool:
        """Tells whether the mask is black and white, with a little of some greys that are too bright for likely ids."""
        between = (self.values > 0) & (self.values < 255)
        white = self.counts[self.values == 255].sum()
        is_rare = between.any() and 2 * self.counts[between].max() < white
        return bool(is_rare and 3 * self.counts[between].sum() < self.counts.sum() and self.values[between].max() > 100)


def foreground(histograms: Sequence[Histogram], is_alpha: bool) -> int:
    """Gives the value that is class 1 if the masks have only two tones, or else 0. It raises if it cannot tell."""
    marked = [mask for mask in histograms if mask.levels and mask.white != 1]
    levels = sorted(set().union(*(mask.levels for mask in marked)))
    has_background = any(not mask.values.all() for mask in histograms)
    if len(levels) == 1 and (is_alpha or (levels[0] in _WHITES and has_background)):
        return levels[0]

    white = [mask for mask in marked if mask.levels == {255}]
    soft = [mask for mask in marked if mask.has_soft_edges]
    if soft and 2 * (len(soft) + len(white)) > len(marked):
        raise ShardsmithError(
            f"{soft[0].location} has 0 and 255 with soft edges between them, and each shade would become a class. "
            f"For one class, give --mask_values binary. {_OR_IDS}"
        )
    if levels == [1, 255] and all(len(mask.levels) == 1 for mask in marked) and 4 * len(white) >= len(marked):
        ones = next(mask for mask in marked if mask.levels == {1})
        raise ShardsmithError(
            f"{ones.location} is drawn in 1 and {white[0].location} in 255, which trainers ignore. If both are one "
            f"class, give --mask_values binary. {_OR_IDS}"
        )
    steps = np.diff([0, *levels])
    if len(levels) > 1 and levels[-1] in (254, 255) and steps.min() >= 16 and np.ptp(steps) <= 2:
        raise ShardsmithError(
            f"{marked[0].location} and the masks like it have the evenly spaced greys 0, "
            f"{some_of([*map(str, levels)], 8)}. If these show classes 0 to {len(levels)}, give --colour_table a "
            f"file of id,r,g,b with rows such as 1,{levels[0]},{levels[0]},{levels[0]}. {_OR_IDS}"
        )
    if len(marked) > len(white) > len(marked) / 2:
        odd = next(mask for mask in marked if mask.levels != {255})
        raise ShardsmithError(
            f"Most masks, such as {white[0].location}, have nothing but 255, which trainers ignore; {odd.location} has "
            f"{some_of([*map(str, sorted(odd.levels))], 8)}. For one class, give --mask_values binary. {_OR_IDS}"
        )
    return 0
