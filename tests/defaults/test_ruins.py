"""What is mostly lost is not published."""

import json
import re
from pathlib import Path

import pytest

from tests import support
from tests.defaults.support import HALVES, coco, photos, run, shards, sizes, stops, write


@pytest.mark.parametrize(("sound", "broken"), [(1, 2), (0, 1)])
def test_a_split_that_is_mostly_rejected(sound, broken):
    photos("in/train/cat", range(12))
    photos("in/test/cat", range(12, 12 + sound))
    for number in range(broken):
        write(f"in/test/cat/broken{number}.jpg", "<html>Not Found</html>")
    stops("classification in out", "test", f"--max_rejected {broken}")
    assert "were rejected" in run(f"classification in out --max_rejected {broken}").warnings[-1]


def test_a_split_that_is_half_rejected_is_published():
    photos("in/cat", range(2))
    for number in range(2):
        write(f"in/cat/broken{number}.jpg", b"")
    assert run("classification in out").counts.rejected == 2


def test_a_split_that_would_be_empty():
    for name in "abcd":
        write(f"in/cat/{name}.jpg", 0)
    stops(f"classification in out {HALVES}", "No sample goes to")


def test_chance_leaves_no_split_empty():
    photos("in/cat", range(3))
    run("classification in out --splits train=0.98,validation=0.01,test=0.01")
    assert sizes() == {"train": 1, "validation": 1, "test": 1}


@pytest.mark.parametrize("bbox", [[300, 200, 90, 90], [40, 70, 90, 90], [30, 40, 90, 70]], ids=str)
def test_boxes_that_were_drawn_on_larger_images(bbox):
    photos("in", range(6))
    coco("in/boxes.json", [f"{seed}.jpg" for seed in range(6)], bbox)
    stops("detection in out", "--box_format")


@pytest.mark.parametrize(
    ("job", "flags"),
    [("records", ""), ("classification", "--shard_format webdataset"), ("records", "--compression gzip")],
)
@pytest.mark.parametrize("lost", [0, 2])
def test_a_folder_that_lacks_a_numbered_shard(job, flags, lost):
    photos("in/cat", range(6))
    run(f"classification in whole --num_shards 3 {flags}")
    for name, data in shards("whole").items():
        write(f"download/{name}", data)
    sorted(Path("download").iterdir())[lost].unlink()
    stops(f"{job} download out", "only 2 of the 3 files")
    assert run(f"{job} 'download/train-*' out").counts.written == 4


@pytest.mark.slow
def test_json_and_the_closing_lines_have_every_warning():
    photos("in/cat", range(2))
    photos("in/nan", [2])
    write("bad.txt", "nothing.jpg")
    flags = "--num_shards 9 --num_shards 4 --exclude bad.txt --no_wait --json"
    done = support.cli("classification", "in", "out", *flags.split())
    warnings = json.loads(done.stdout)["warnings"]
    for topic in ("given twice", "--no_wait", "nothing.jpg", "taken for a class", "will be empty"):
        assert sum(topic in warning for warning in warnings) == 1, topic
    assert re.findall("warning: (.*)", done.stderr.partition("  took ")[2]) == warnings
