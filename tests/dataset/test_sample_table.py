"""The table of samples is ASCII, with a line for each row, whatever the files are called."""

import json

import pytest

from shardsmith.dataset import sample_table
from shardsmith.errors import ShardsmithError

NAMES = ["plain.jpg", "caf\u00e9.jpg", "line\u2028break\n.jpg", "not utf-8 \udcff.jpg", 'quote"\\.jpg']


def lines_of(*names):
    return sample_table.serialize([{"key": name, "path": name, "labels": (1,)} for name in names])


@pytest.mark.parametrize("name", NAMES, ids=ascii)
def test_a_row_reads_back_and_has_the_same_bytes_in_any_company(name):
    data = lines_of("plain.jpg", name)
    assert data.isascii() and data == lines_of("plain.jpg") + lines_of(name)
    assert [json.loads(line)["key"] for line in data.decode().splitlines()] == ["plain.jpg", name]
    assert [(row.key, row.labels) for row in next(sample_table.parse("table", data, 2))][1] == (name, (1,))


@pytest.mark.parametrize(
    "data",
    [
        lines_of("a") + b"\n",
        b"\n" + lines_of("a"),
        lines_of("a")[:-1] + lines_of("b", "c"),
        lines_of("a", "b")[:-1],
        lines_of("a", "b", "c"),
        lines_of("a") + b"[]\n",
    ],
)
def test_a_table_that_is_not_two_lines_of_one_row_each_is_damaged(data):
    with pytest.raises(ShardsmithError, match="table is damaged"):
        list(sample_table.parse("table", data, 2))
