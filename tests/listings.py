"""What `classification` lists, found without a pipeline and so without looking at any pixel."""

from typing import NamedTuple

from beam_pipelines.classification import Classification
from shardsmith.core.catalog import Catalog, Census
from shardsmith.core.samples import Rejection, Sample
from shardsmith.engine.listing import list_piece, merge


class Listing(NamedTuple):
    samples: list[Sample]
    rejections: list[Rejection]
    census: Census
    ids: dict[str, int]

    @property
    def labels(self):
        """Each image's split and classes, or the reason for its rejection, by the stem of its name."""
        found = [(sample.location, " ".join([sample.split, *sample.classes])) for sample in self.samples]
        found += [(rejection.path, rejection.reason) for rejection in self.rejections]
        labels = {path.rpartition("/")[2].partition(".")[0]: label for path, label in found}
        assert len(labels) == len(found), found
        return labels

    @property
    def listed(self):
        return len(self.samples) + len(self.rejections) + self.census.skipped.total() + self.census.ignored.total()

    @property
    def unread(self):
        return sorted(path.rpartition("/")[2] for path in self.census.some_unread.values())


def listing(input, **flags):
    recipe = Classification(input=str(input), **flags).recipe()
    pieces = list(recipe.source.pieces())
    listed = [item for piece in pieces for item in recipe.list_piece(piece)]
    census = merge(list_piece(recipe, piece).census for piece in pieces)
    ids = recipe.numbering(census, {})
    for check in recipe.checks:
        check.before(Catalog({}, ids, census))
    samples, rejections = ([item for item in listed if isinstance(item, kind)] for kind in (Sample, Rejection))
    return Listing(samples, rejections, census, ids)
