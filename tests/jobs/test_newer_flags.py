from dataclasses import dataclass

import pytest

from shardsmith import flags
from shardsmith.jobs.classification import Classification
from shardsmith.jobs.detection import Detection
from shardsmith.jobs.segmentation import Segmentation


def shape_of(job):
    recipe = job.recipe()
    return repr((recipe.source, recipe.steps, recipe.encoder))


@pytest.mark.parametrize("base", [Classification, Detection, Segmentation])
def test_a_subclass_keeps_the_flags_that_it_had_before_we_did(base, tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Mine(base):
        tile: int = flags.flag(256, "the side of my own tiles", flags.positive)
        target: str = flags.flag("tpu", "where it trains")
        map: str = flags.flag("europe", "the region")
        bands: int = flags.flag(13, "how many there are", flags.positive)
        keypoints: int = 17

    mine = Mine(input=tmp_path, tile=128)

    assert shape_of(mine) == shape_of(base(input=tmp_path))
    assert (mine.tile, mine.recipe().settings("train")["tile"]) == (128, 128)


def test_a_subclass_still_has_the_flags_that_it_inherits(tmp_path):
    class Mine(Classification):
        pass

    assert shape_of(Mine(input=tmp_path, tile=64)) == shape_of(Classification(input=tmp_path, tile=64))
    assert shape_of(Mine(input=tmp_path, tile=64)) != shape_of(Mine(input=tmp_path))
