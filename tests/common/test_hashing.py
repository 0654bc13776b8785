from typing import NamedTuple

import numpy as np
import pytest

from shardsmith.common.hashing import spell, spell_each, unnamed


class Point(NamedTuple):
    x: float
    name: str


class Spelt(NamedTuple):
    x: int
    spelling = "own"


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (("\u00e9", b"\0", 1.5, None, True, (), [(1,)]), "('\\xe9', b'\\x00', 1.5, None, True, (), [(1,)])"),
        ([(Point(1, "a"),)], "[((1, 'a'),)]"),
        (Point(1, "a"), "(1, 'a')"),
        (Spelt(1), "own"),
        (((np.int64(3), np.str_("a")),), "((3, 'a'),)"),
        ([{"b": {2, 1}}], "[{'b': {1, 2}}]"),
    ],
)
def test_values_are_spelt_alike_alone_and_in_company(value, text):
    assert spell(value) == spell(unnamed(value)) == text
    assert list(spell_each([(1,)] * 300 + [value])) == ["(1,)"] * 300 + [text]
