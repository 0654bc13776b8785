import numpy as np
import pytest

from shardsmith.common import arrays


@pytest.mark.parametrize("count", [0, 1, 300])
def test_grouping_agrees_with_plain_python(count):
    first, second = np.random.default_rng(0).integers(0, 9, (2, count), np.uint64)
    rows = list(zip(first.tolist(), second.tolist(), strict=True))
    assert arrays.first_alike(first, second).tolist() == list(map(rows.index, rows))
    assert arrays.number_rows(first, second).tolist() == list(map(sorted(set(rows)).index, rows))
    assert arrays.turns(first, second).tolist() == [rows[:at].count(row) for at, row in enumerate(rows)]
    assert arrays.among(first, np.sort(second[:4])).tolist() == [value in second[:4] for value in first]


def test_shared_keys_chain_and_zero_is_shared_with_none():
    keys = np.array([[0, 5, 0, 5, 6, 6, 0], [0, 0, 7, 8, 8, 7, 0]], np.uint64)
    assert arrays.connect(*keys).tolist() == [0, 1, 1, 1, 1, 1, 6]
    assert arrays.connect(keys[0]).tolist() == [0, 1, 2, 1, 4, 4, 6]
