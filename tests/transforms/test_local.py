import os
import tempfile
import time
from unittest.mock import Mock

import pytest

from shardsmith.common.threads import spread
from shardsmith.errors import ShardsmithError
from shardsmith.spilling import Spill
from transforms import local, processes
from transforms.parking import collect


@pytest.fixture
def run(monkeypatch):
    """A run whose workers are spawned, as they are in a process that has threads."""
    monkeypatch.setattr(processes, "can_fork", lambda: False)
    with local.LocalRun(2, True, Mock()) as opened:
        assert sorted(opened.map(lambda item, _: item, [1, 2], 10**6, False, "")) == [1, 2]
        yield opened


def test_a_loop_is_spread_over_the_workers_in_order_and_they_can_read_what_is_parked(run):
    tickets = [local.park(bytes([number]) * 1000, run.id) for number in range(6)]
    assert list(collect([tickets[1], "as it is", tickets[1]])) == [b"\1" * 1000, "as it is", b"\1" * 1000]

    def read(ticket):
        time.sleep(0 if (first := bytes(ticket)[0]) else 0.3)
        return first, os.getpid()

    firsts, readers = zip(*spread(read, tickets), strict=True)
    assert firsts == tuple(range(6)) and len(set(readers) - {os.getpid()}) == 2


def test_a_loop_gets_no_answer_of_another_that_failed_or_is_under_way(run):
    outer = spread(lambda item: time.sleep(item / 10) or item, range(4))
    assert [(item, list(spread(str, [7, 8]))) for item in outer] == [(item, ["7", "8"]) for item in range(4)]
    with pytest.raises(ZeroDivisionError):
        list(spread(lambda item: time.sleep(item) or 1 / item, [0.2, 0]))
    assert list(spread(str, range(5))) == list("01234")


def test_a_loop_outlives_its_workers(run):
    launcher = os.getpid()
    assert list(spread(lambda item: item if os.getpid() == launcher else os._exit(1), range(5))) == [0, 1, 2, 3, 4]


def test_outside_a_run_nothing_is_parked_or_sent_away():
    assert local.park(value := object(), "") is value
    assert set(spread(lambda _: os.getpid(), range(3))) == {os.getpid()}


def test_a_temporary_folder_without_room_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda: open("/dev/full", "w+b"))  # noqa: SIM115
    with pytest.raises(ShardsmithError, match=r"No space left on device\. Set TMPDIR"):
        Spill().add(b"data")
