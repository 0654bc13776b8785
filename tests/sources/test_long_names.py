"""Names and patterns of absurd depth cost little."""

import pytest

from shardsmith import UsageError
from shardsmith.sources import image_index
from shardsmith.storage import braces


def test_only_the_last_steps_of_a_very_deep_name_are_tried():
    endings = image_index.endings_of(name := "up/" * 30_000 + "a.jpg")
    assert (endings[0], endings[-2:]) == (name, ["up/a.jpg", "a.jpg"])
    assert sum(map(len, endings)) < 2 * len(name)


def test_a_pattern_of_very_many_braces_is_refused():
    with pytest.raises(UsageError, match="more than 20 braces"):
        braces.expand("{a,b}" + "{" * 30_000)
