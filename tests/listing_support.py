"""Listing a job's input in this process, without a pipeline."""

from collections import Counter
from typing import NamedTuple

from shardsmith.core.catalog import Census
from shardsmith.core.samples import Sample
from shardsmith.engine import listing


class Books(NamedTuple):
    samples: list
    rejections: list
    census: Census

    @property
    def splits(self):
        return dict(Counter(sample.split for sample in self.samples))

    @property
    def files(self):
        """How many files are accounted for, if each rejection is of one."""
        left_out = self.census.skipped.total() + self.census.ignored.total() + len(self.rejections)
        return sum(len(sample.files) for sample in self.samples) + left_out

    @property
    def said(self):
        return " ".join(self.census.understood)


def books(job):
    recipe = job.recipe()
    pieces = list(recipe.source.pieces())
    listings = [listing.list_piece(recipe, piece) for piece in pieces]
    samples = [item for piece in pieces for item in recipe.list_piece(piece) if isinstance(item, Sample)]
    rejections = [rejection for listed in listings for rejection in listed.rejections]
    return Books(samples, rejections, listing.merge(listed.census for listed in listings))
