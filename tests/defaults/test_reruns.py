"""A second run loses nothing, leaves nothing stale, and follows every correction."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import shardsmith
from tests import support
from tests.defaults.support import (
    HALVES,
    are_apart,
    by_name,
    coco,
    column,
    mask,
    photos,
    run,
    seeds,
    shards,
    sizes,
    stops,
    table,
    write,
)
from tests.selection.support import photo

CONTAINERS = ["", "--compression gzip", "--shard_format webdataset", "--shard_format array_record"]


def bitmap(path, seed):
    """All have one size and one time."""
    os.utime(write(path, support.encoded(support.picture(seed), "BMP")), (1e9, 1e9))


@pytest.mark.parametrize(
    ("first", "second", "parts"),
    [
        ("--splits train=0.4,validation=0.3,test=0.3", HALVES, {"train", "validation"}),
        ("--folds 4", "--folds 2", {"fold_0", "fold_1"}),
        ("--folds 2", HALVES, {"train", "validation"}),
        (HALVES, "", {"train"}),
    ],
)
def test_a_split_that_is_no_longer_made_goes(first, second, parts):
    photos("in/cat", range(16))
    run(f"classification in out {first}")
    stops(f"classification in out {second}", "--overwrite")
    summary = run(f"classification in out {second} --overwrite")
    assert (sizes().keys(), sum(sizes().values())) == (parts, 16)
    assert {name.split("-")[0] for name in shards()} == parts
    assert "no longer gives" in "".join(summary.warnings)


def test_a_split_that_left_the_input_goes_and_one_from_another_input_stays():
    photos("in/train/cat", range(3))
    photos("in/val/cat", range(3, 5))
    photos("benchmark/cat", range(5, 7))
    run("classification in out")
    run("classification benchmark out --split test")
    Path("in/val/cat").rename("in/train/dog")
    run("classification in out")
    assert seeds() == {"train": set(range(5)), "test": {5, 6}}


def test_another_input_replaces_nothing_unasked():
    photos("monday/cat", range(4))
    photos("tuesday/cat", range(4, 9))
    run("classification monday out")
    stops("classification tuesday out", "--append", "--overwrite")
    shutil.rmtree("monday")
    stops("classification tuesday out", "--append", "--overwrite")
    run("classification tuesday out --overwrite")
    assert seeds() == {"train": set(range(4, 9))}


def test_an_input_that_moved_and_lost_a_file_goes_on():
    photos("here/cat", range(5))
    run("classification here out")
    Path("here").rename("there")
    Path("there/cat/0.jpg").unlink()
    assert "lost 1 of its 5 records" in run("classification there out").warnings[0]


@pytest.mark.parametrize("flags", CONTAINERS)
def test_an_append_corrects_a_label_in_its_shard_and_keeps_what_has_left_the_input(flags):
    table("path,label", ["cat", "dog"] * 4)
    run(command := f"classification t.csv out --append --num_shards 2 {flags}")
    before = shards()
    write("t.csv", "path,label\n2.jpg,owl\n")
    for number in (0, 1, *range(3, 8)):
        Path(f"{number}.jpg").unlink()
    run(command)
    labels = {sample["filename"]: sample["class_name"] for sample in shardsmith.stream("out")}
    assert labels == {b"%d.jpg" % n: b"owl" if n == 2 else (b"cat", b"dog")[n % 2] for n in range(8)}
    assert shards().keys() == before.keys() and len(shards().items() - before.items()) == 1
    assert shardsmith.verify("out", decode=True).ok


def test_an_append_corrects_a_column():
    table("path,age", ["30", "40"])
    run(command := "classification t.csv out --target age --append")
    write("t.csv", "path,age\n0.jpg,30\n1.jpg,41")
    run(command)
    assert by_name("age") == {"0.jpg": 30, "1.jpg": 41}


@pytest.mark.parametrize("flags", ["", "--tile 32x32"])
def test_an_append_corrects_a_box(flags):
    photos("in", range(2))
    for bbox in ([2, 2, 8, 8], [40, 40, 16, 16]):
        coco("in/boxes.json", ["0.jpg", "1.jpg"], bbox)
        run(f"detection in out --append {flags}")
    run(f"detection in fresh {flags}")
    assert shards() == shards("fresh")


def test_an_append_corrects_a_mask():
    photos("in/images", [0])
    for value in (2, 3):
        write("in/masks/0.png", mask(1, value))
        run("segmentation in out --append")
    assert [np.unique(each).tolist() for each in column("mask")] == [[0, 1, 3]]


def test_an_append_replaces_a_picture_that_was_mended_and_adds_another_under_its_name():
    for data in (photo(0, 64, quality=40), better := photo(0, 96), other := photo(1, 96)):
        write("inbox/cat/DSC_1.jpg", data)
        run("classification inbox out --append")
    assert column("image", decode=False) == [better, other]


@pytest.mark.parametrize("second", ["monday", "tuesday"])
def test_an_append_tells_pictures_of_one_name_size_and_time_apart(second):
    for number in range(3):
        bitmap(f"monday/cat/{number}.bmp", number)
    run("classification monday out --append")
    shutil.rmtree("monday")
    for number in range(3):
        bitmap(f"{second}/cat/{number}.bmp", 3 + number)
    run(f"classification {second} out --append")
    assert len(set(column("image", decode=False))) == 6


def test_a_rerun_checks_a_touched_file_by_its_digest():
    for number in range(4):
        bitmap(f"in/cat/{number}.bmp", number)
    run(command := "classification in out --num_shards 2")
    for path in Path("in/cat").iterdir():
        path.chmod(0o600)
    assert run(command).reused_shards == 2
    bitmap("in/cat/0.bmp", 9)
    assert run(command).reused_shards == 1
    assert np.array_equal(by_name("image")["0.bmp"], support.picture(9))


@pytest.mark.parametrize("flags", ["", "--append"])
def test_class_ids_never_move(flags):
    photos("in/bee", [0])
    photos("in/owl", [1, 2])
    run("classification in out")
    photos("in/ant", [3])
    shutil.rmtree("in/bee")
    run(f"classification in out {flags}")
    assert shardsmith.open("out").classes == {"bee": 0, "owl": 1, "ant": 2}


@pytest.mark.parametrize("later", ["", "--append"])
@pytest.mark.parametrize("flag", ["--exclude bad.txt", "--exclude_like benchmark"])
def test_exclusions_are_remembered_until_overwrite(flag, later):
    photos("in/cat", range(4))
    photos("theirs/cat", [0], side=96)
    run("classification theirs benchmark --split test")
    write("bad.txt", "cat/0.jpg")
    run(f"classification in out {flag}")
    Path("bad.txt").unlink()
    for seed in (4, 5):
        photos("in/cat", [seed])
        run(f"classification in out {later}")
        assert seeds() == {"train": set(range(1, seed + 1))}
    run("classification in out --overwrite")
    assert sizes() == {"train": 6}


def test_an_append_takes_out_what_is_now_excluded():
    photos("in/cat", range(4))
    run("classification in out")
    run(f"classification in out --append --exclude {write('bad.txt', 'cat/2.jpg')}")
    assert seeds() == {"train": {0, 1, 3}}


def test_a_tiled_image_is_compared_by_the_classes_of_all_its_tiles():
    for day, members, side in (("monday", [0, 1], 64), ("tuesday", [1, 2], 62)):
        photos(day, members, side)
        coco(f"{day}/boxes.json", [f"{seed}.jpg" for seed in members], [40, 40, 12, 12], side)
        run(f"detection {day} out --tile 32x32 --dedupe near --append")
    assert sizes() == {"train": 12} and not Path("out/_meta/conflicts.jsonl").exists()


def test_an_input_that_was_held_out_is_not_trained_on_when_the_flag_is_forgotten():
    photos("in/cat", range(3))
    run("classification in out --split test")
    stops("classification in out", "--split test")


def test_a_mask_value_means_the_same_in_all_parts():
    for folder, seed, values in (("first", 0, (1, 255)), ("second", 1, (255,))):
        photos(f"{folder}/images", [seed])
        write(f"{folder}/masks/{seed}.png", mask(*values))
    run("segmentation first out")
    stops("segmentation second out --split validation", "--mask_values")
    run("segmentation second out --split validation --mask_values ids")
    assert np.unique(column("mask", "validation")).tolist() == [0, 255]
    assert are_apart(seeds())
