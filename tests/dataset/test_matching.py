import hashlib

import numpy as np
import pytest

from shardsmith.dataset import matching
from shardsmith.dataset.sample_table import Row


def table(text, input="/in"):
    """Takes words such as `cat/1.jpg=x`, in which x stands for the content. An empty one has not been read."""
    rows = []
    for key, _, content in (word.partition("=") for word in text.split()):
        digest = hashlib.sha256(content.encode()).hexdigest() if content else ""
        rows.append(Row(key, f"{input}/{key}", size=10, version=1, sha256=digest))
    return matching.identities(rows, input, "train")


@pytest.mark.parametrize(
    ("old", "new", "partners"),
    [
        ("a=x b=y", "b=y a=x", [1, 0]),
        ("a=x b=y", "a=y b=x", [1, 0]),  # renumbered
        ("cat/a=x", "dog/b=x", [0]),  # relabelled and renamed
        ("a=x", "a=y", [0]),  # edited
        ("a=x", "b=x a=x", [-1, 0]),  # a copy beside its original
        ("a=x", "b=y", [-1]),
        ("a=x b=y", "b= c=", [1, -1]),  # as in a plan
        ("", "a=x", [-1]),
    ],
)
def test_content_decides_and_then_the_name(old, new, partners):
    assert matching.match(table(old), table(new)).partners.tolist() == partners


def test_another_input_has_namesakes_unless_it_is_the_old_one_moved():
    old, new = table("a=x b=y c=z", "/old"), table("a=x b=y c=edited")
    for gone, expected in (((), [0, 1, -1]), ({"/old"}, [0, 1, 2])):
        partners, moved = matching.match(old, new, {"/in"}, gone)
        assert (partners.tolist(), moved) == (expected, frozenset(gone))
    partners, moved = matching.match(old, table("a=x b=v c=w"), {"/in"}, {"/old"})
    assert (partners.tolist(), moved) == ([0, -1, -1], frozenset())


def test_the_order_of_the_rows_changes_no_pair():
    old, new = table("a=x b=x c=y d=z"), table("e=x f=x g=x c=z")
    expected = matching.match(old, new).partners
    for seed in range(8):
        olds, news = (np.random.default_rng([seed, side]).permutation(4) for side in range(2))
        partners = matching.match(old[olds], new[news]).partners
        assert np.where(partners < 0, -1, olds[partners]).tolist() == expected[news].tolist()
