"""A table that is listed in blocks must give what it gives when it is held whole."""

import json
import random

import pytest

from beam_pipelines import classification
from beam_pipelines.runners import failures
from shardsmith.core.statistics import ClassStats
from shardsmith.errors import ShardsmithError
from shardsmith.formats import limits, tables
from shardsmith.samples import Rejection, Sample
from shardsmith.sources.table import long_tables
from shardsmith.sources.table.label_tables import TableBlock
from tests import support
from tests.listings import listing

ROWS = 600
PATHS = [f"photos/{'abc'[number * 3 // ROWS]}/{number}.jpg" for number in range(ROWS)]


def rows_of(cells):
    return [f"{path},{cells(number)}" for number, path in enumerate(PATHS)]


TABLES = {
    "plain": ["path,label", *rows_of(lambda number: f"c{number % 7}")],
    "a title and a header again": ["My labels", "", "path,label", *rows_of(lambda number: number % 3), "path,label"],
    "no header": [f"{path} {number % 5}" for number, path in enumerate(PATHS)],
    "splits that show only at the end": ["path,label,use", *rows_of(lambda n: f"x,{'test' if n == 598 else 'train'}")],
    "rows far apart for one image": ["path,label", *rows_of(lambda _: "a"), f"./{PATHS[0]},b", f"{PATHS[300]},c"],
    "gaps": [
        "path,label,split",
        *rows_of(lambda n: f"{'a' * (n != 5)},{'val' * (n != 9)}"),
        "gone.jpg,a,val",
        ",a,val",
    ],
    "groups": ["path,label,group,split", *rows_of(lambda n: f"a,g{n % 50},{('train', 'test')[n % 2] * (n >= 550)}")],
    "one name among numbers": ["path,label", *rows_of(lambda number: "x" if number == 411 else number % 2)],
    "json": [json.dumps({"path": path, "label": f"c{len(path)}"}) for path in PATHS],
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    top = tmp_path_factory.mktemp("long")
    for path in PATHS:
        support.put(top / path, b"x")
    return top


def listed(folder, lines):
    table = support.put(folder / "t.csv", "\n".join(lines).encode())
    source = classification.JOB(input=table, plan=True).recipe().source
    pieces = list(source.pieces())
    items = [item for piece in pieces for item in source.list_piece(piece)]
    classes = ClassStats()
    for item in items:
        classes = classes.absorb(item) if isinstance(item, ClassStats) else classes
    outcomes = sorted(repr(item) for item in items if isinstance(item, Sample | Rejection))
    return (outcomes, classes), sum(isinstance(piece, TableBlock) for _, piece in pieces)


def in_blocks(monkeypatch):
    for name, value in {"BLOCK_ROWS": 100, "_SAMPLED_IN_A_BLOCK": 10, "_FIRST_ROWS": 30, "_MOST_VALUES": 20}.items():
        monkeypatch.setattr(long_tables, name, value)
    monkeypatch.setattr(tables, "_CHARACTERS_AT_ONCE", 500)


@pytest.mark.parametrize("case", TABLES)
def test_blocks_give_what_the_whole_table_does(case, folder, monkeypatch):
    whole, blocks = listed(folder, TABLES[case])
    assert (len(whole[0]) >= ROWS, blocks) == (True, 0)
    in_blocks(monkeypatch)
    divided, blocks = listed(folder, TABLES[case])
    assert (divided, blocks > 4) == (whole, True)


def test_blocks_are_even_in_any_order_of_the_rows(folder, monkeypatch):
    in_blocks(monkeypatch)
    header, *rows = TABLES["plain"]
    assert listed(folder, [header, *random.Random(0).sample(rows, ROWS)]) == listed(folder, TABLES["plain"])


@pytest.mark.parametrize(("row", "words"), [(f"{PATHS[0]},a,,test", "both split"), ("z.jpg,a,g0,test", "group 'g0'")])
def test_rows_far_apart_that_disagree_stop_the_run(row, words, folder, monkeypatch):
    in_blocks(monkeypatch)
    with pytest.raises(ShardsmithError, match=f"Lines 2 and 602 .*{words}"):
        listed(folder, ["path,label,group,split", *rows_of(lambda number: f"a,g{number},train"), row])


def test_too_many_rows_are_refused(folder, monkeypatch):
    in_blocks(monkeypatch)
    monkeypatch.setattr(limits, "MOST_ROWS", 500)
    with pytest.raises(ShardsmithError, match="limit of 500 rows"):
        listed(folder, TABLES["plain"])


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("In a worker:\nTraceback\nMemoryError\n")])
def test_running_out_of_memory_ends_in_a_message(error):
    with pytest.raises(ShardsmithError, match="ran out of memory"), failures.unwrapped():
        raise error


@pytest.mark.parametrize(("limit", "most"), [("MOST_HELD_ROWS", 3), ("MOST_HELD_CELLS", 9)])
def test_a_table_that_is_held_whole_has_limits_on_its_rows_and_cells(tmp_path, monkeypatch, limit, most):
    monkeypatch.setattr(limits, limit, most)
    rows = ["path,label,age", *(f"{support.put(tmp_path / f'{at}.jpg', b'').name},cat,{at}" for at in range(3))]
    table = support.put(tmp_path / "metadata.csv", "\n".join(rows[:3]).encode())
    assert len(listing(table, columns="age").samples) == 2
    table.write_text("\n".join(rows))
    assert len(listing(table).samples) == 3
    for input in (table, tmp_path):
        with pytest.raises(ShardsmithError, match="held whole"):
            listing(input, columns="age")
