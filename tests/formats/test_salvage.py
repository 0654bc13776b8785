"""Reading on past damage, in files that TensorFlow wrote."""

import itertools
import random
import struct

import pytest

from shardsmith.formats import salvage, tfrecord
from shardsmith.formats.salvage import Loss, Sound
from tests.support import write_records

PAYLOADS = [random.Random(number).randbytes(200 + number) for number in range(12)]
STARTS = list(itertools.accumulate((len(payload) + 16 for payload in PAYLOADS), initial=0))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_records(tmp_path_factory.mktemp("salvage") / "file", PAYLOADS).read_bytes()


def scan(data, longest=10**9):
    found = list(salvage.scan((data[at : at + 500] for at in range(0, len(data), 500)), longest))
    assert all(data.startswith(each.payload, each.offset) for each in found if isinstance(each, Sound))
    return found


def outline(found):
    return [PAYLOADS.index(each.payload) if isinstance(each, Sound) else f"lost {each.records}" for each in found]


@pytest.mark.parametrize("record", [0, 5, 11])
def test_any_flipped_byte_costs_its_own_record_and_no_other(data, record):
    for at in range(STARTS[record], STARTS[record + 1]):
        found = scan(data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :])
        assert outline(found) == [*range(record), "lost 1", *range(record + 1, 12)]
        assert f"at byte {STARTS[record]:,}" in found[record].detail


@pytest.mark.parametrize(
    ("start", "end", "filling", "expected"),
    [
        (STARTS[2] + 50, STARTS[5] + 5, None, [0, 1, "lost 4", *range(6, 12)]),
        (0, STARTS[3], None, ["lost 3", *range(3, 12)]),
        (STARTS[2] + 50, STARTS[2] + 150, b"", [0, 1, "lost 1", *range(3, 12)]),
        (STARTS[2], STARTS[2], b"stray", [0, 1, "lost 1", *range(2, 12)]),
        (STARTS[10] + 20, STARTS[12], None, [*range(10), "lost 2"]),
    ],
    ids=["wiped", "wiped start", "bytes missing", "bytes added", "wiped end"],
)
def test_a_damaged_stretch_costs_the_records_that_it_touches(data, start, end, filling, expected):
    assert outline(scan(data[:start] + (bytes(end - start) if filling is None else filling) + data[end:])) == expected


def test_a_cut_anywhere_keeps_what_came_before(data):
    for at in range(STARTS[3] + 1, STARTS[4]):
        found = scan(data[:at])
        assert (outline(found), found[-1].reason) == ([0, 1, 2, "lost 1"], "truncated")


def test_a_record_is_found_wherever_it_lies_in_the_searched_pieces(data):
    for gap in [*range(1000, 1050), 3_000_000]:
        assert outline(scan(b"\1" * gap + data))[1:] == list(range(12))


def test_records_inside_a_damaged_one_are_not_taken_for_the_files_own(data, tmp_path):
    outer = bytearray(write_records(tmp_path / "outer", [b"x" + data, PAYLOADS[0]]).read_bytes())
    outer[12] ^= 1
    assert outline(scan(bytes(outer))) == ["lost 1", 0]


def test_a_long_record_is_passed_over(data):
    assert [each.reason for each in scan(data, 209) if isinstance(each, Loss)] == ["oversized"] * 2


def test_false_lengths_cost_linear_work(monkeypatch):
    length = struct.pack("<Q", 60_001)
    data, checked = (length + tfrecord.masked_crc(length)) * 10_000, []
    monkeypatch.setattr(salvage, "masked_crc", lambda data: checked.append(len(data)) or tfrecord.masked_crc(data))
    assert all(isinstance(each, Loss) for each in scan(data))
    assert len(data) / 2 < sum(checked) < 8 * len(data)
