"""What belongs together stays on one side, and what the input holds out stays out of train."""

import io
import json
import re
import shutil
import tarfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests import support
from tests.defaults.support import (
    HALVES,
    are_apart,
    by_name,
    coco,
    column,
    mask,
    paths,
    photos,
    run,
    seeds,
    shards,
    sizes,
    stops,
    table,
    write,
)
from tests.detection_support import voc_object, voc_xml
from tests.selection.support import photo

CROP = "def crop(sample):\n    return sample | {'image': sample['image'][8:-8, 20:]}\n"


def with_copies(folder="in/cat", count=12):
    """Each photo has an exact copy and a larger one."""
    for seed in range(count):
        for name, side in ((f"{seed}", 64), (f"{seed}_again", 64), (f"{seed}_large", 96)):
            write(f"{folder}/{name}.jpg", photo(seed, side))
    return sorted(path.name for path in Path(folder).iterdir())


@pytest.mark.parametrize(
    "flags",
    [
        HALVES,
        "--folds 3",
        f"{HALVES} --stratify",
        f"{HALVES} --size 16x48",
        f"{HALVES} --map steps.py:crop",
        f"{HALVES} --tile 32x32",
        f"{HALVES} --shard_format webdataset",
    ],
)
def test_copies_stay_together(flags):
    write("steps.py", CROP)
    with_copies()
    summary = run(f"classification in out {flags}")
    assert are_apart(seeds())
    assert sum(map(len, map(set, paths().values()))) == 36
    assert summary.copies.leaks == 0


@pytest.mark.slow
def test_the_readmes_first_command_does_not_leak():
    with_copies("photos/cat", 40)
    photos("photos/dog", range(40, 44))
    support.cli(*re.search(r"^\$ shardsmith (.*)", (support.ROOT / "README.md").read_text(), re.MULTILINE)[1].split())
    assert are_apart(seeds("records"))


@pytest.mark.parametrize("job", ["detection", "segmentation", "records"])
def test_copies_stay_together_in_other_jobs(job):
    names = with_copies("in/images")
    if job == "segmentation":
        for name in names:
            picture = Image.open(io.BytesIO(mask(1))).resize(Image.open(f"in/images/{name}").size, 0)
            write(f"in/masks/{Path(name).stem}.png", support.encoded(picture, "PNG"))
    elif job == "detection":
        for name in names:
            write(f"in/images/{Path(name).stem}.txt", "0 0.5 0.5 0.2 0.2")
    else:
        run("classification in whole")
    run(f"{job} {'whole' if job == 'records' else 'in'} out {HALVES}")
    named = {split: {name.split(".")[0].split("_")[0] for name in column("filename", split)} for split in sizes()}
    assert are_apart(named) and sum(sizes().values()) == 36


def test_split_by_name_gives_the_division_that_photos_without_copies_get_anyway():
    photos("in/cat", range(20))
    run(f"classification in out {HALVES}")
    run(f"classification in named {HALVES} --split_by name")
    assert shards() == shards("named")
    with_copies()
    assert run(f"classification in named {HALVES} --split_by name").copies.leaks > 0


def test_a_dataset_that_leaks_is_not_built_on_in_silence():
    with_copies()
    run(f"classification in out {HALVES} --split_by name")
    stops(f"classification in out {HALVES}", "--overwrite", "--split_by")
    run(f"classification in out {HALVES} --overwrite")
    assert are_apart(seeds())


def test_a_recording_and_its_copy_stay_together():
    for take in range(6):
        for name in (f"{take}", f"{take}_again"):
            for frame in range(3):
                write(f"in/{name}/{frame}.jpg", 10 * take + frame)
    run(f"sequences in out {HALVES}")
    assert are_apart({split: {name[0] for name in column("recording", split)} for split in sizes()})


def test_a_black_frame_ties_no_recordings():
    for take in range(4):
        for frame, content in enumerate([take, support.encoded(Image.new("RGB", (64, 64))), 10 + take]):
            write(f"in/{take}/{frame}.jpg", content)
    run(f"sequences in out {HALVES}")
    assert sizes() == {"train": 6, "validation": 6}


@pytest.mark.parametrize(
    ("first", "unit"),
    [
        ("in whole --tile 32x32", lambda name: name),
        ("t.csv whole", lambda name: int(name[:-4]) // 3),
        ("in whole --group_pattern '([0-9])[.]jpg' --splits train=1", lambda name: name[-5]),
    ],
    ids=["tiles", "table", "pattern"],
)
def test_records_keeps_what_belonged_together(first, unit):
    photos("in/cat", range(24))
    table("path,label,group", [f"cat,ward {number // 3}" for number in range(24)])
    run(f"classification {first}")
    run(f"records whole out {HALVES}")
    assert are_apart({split: set(map(unit, column("filename", split))) for split in sizes()})


@pytest.mark.parametrize("flags", ["", "--stratify", "--append"])
def test_a_record_keeps_its_split_whatever_becomes_of_its_name_and_label(flags):
    photos("in/cat", range(16))
    photos("in/dog", range(16, 24))
    run(command := f"classification in out {HALVES} {flags}")
    before = seeds()
    for seed in range(12):
        Path(f"in/cat/{seed}.jpg").rename(f"in/dog/{seed}_renamed.jpg")
    run(command)
    assert seeds() == before
    assert sum(column("class_name", split).count("dog") for split in before) == 20


@pytest.mark.parametrize("flags", ["", "--size 16x48", "--map steps.py:crop", "--tile 32x32"])
def test_a_later_copy_joins_its_original(flags):
    write("steps.py", CROP)
    photos("monday/cat", range(12))
    run(f"classification monday out {HALVES} {flags}")
    shutil.rmtree("monday")
    for seed in range(12):
        write(f"tuesday/cat/{seed}_large.jpg", photo(seed, 96))
    run(f"classification tuesday out {HALVES} {flags} --append")
    assert are_apart(seeds()) and sum(map(len, map(set, paths().values()))) == 24


@pytest.mark.parametrize("flags", ["--size 16x48", "--map steps.py:crop", "--tile 32x32"])
def test_the_cleaning_flags_see_the_source_of_a_changed_image(flags):
    write("steps.py", CROP)
    photos("benchmark/cat", range(4))
    run(f"classification benchmark out --split test {flags}")
    shutil.rmtree("benchmark")
    photos("in/cat", range(2, 7))
    run("classification in unlike --exclude_like out")
    assert seeds("unlike") == {"train": {4, 5, 6}}
    stops("classification in out --fail_on_leak", "leak")
    run("classification in out --dedupe exact")
    assert seeds()["train"] == {4, 5, 6}


def test_splits_carves_what_the_input_lacks_out_of_its_train():
    photos("in/train/cat", range(20))
    photos("in/test/cat", range(20, 24))
    run(f"classification in out {HALVES}")
    found = seeds()
    assert are_apart(found) and found["test"] == {20, 21, 22, 23}
    assert found["train"] | found["validation"] == set(range(20))


def test_copies_across_the_inputs_own_splits_stay_and_are_reported():
    photos("in/train/cat", range(4))
    photos("in/test/cat", range(3, 6))
    assert run("classification in out").copies.leaks == 1
    assert sizes() == {"train": 4, "test": 3}


@pytest.mark.parametrize("name", ["valid", "Test", "data_val", "dev/images"])
def test_an_input_named_as_held_out_is_not_appended_to_train(name):
    photos("data/train/cat", range(3))
    photos(f"data/{name}/cat", range(3, 5))
    run("classification data/train out")
    stops(f"classification data/{name} out --append", "--split")


def test_an_append_never_moves_a_held_out_image_into_train():
    photos("in/train/cat", range(3))
    photos("in/test/cat", range(3, 6))
    run("classification in out")
    Path("in/test/cat/3.jpg").rename("in/train/cat/3.jpg")
    Path("in/train/cat/0.jpg").rename("in/test/cat/0.jpg")
    assert "test keeps 1 sample" in run("classification in out --append").warnings[0]
    assert seeds() == {"train": {1, 2}, "test": {0, 3, 4, 5}}


def parquet(splits):
    images = [photo(seed, 32) for seed in range(len(splits))]
    pq.write_table(pa.table({"image": images, "label": ["cat"] * len(splits), "Split": splits}), "data.parquet")
    return "data.parquet"


def webdataset(splits):
    with tarfile.open("data.tar", "w") as archive:
        for seed, split in enumerate(splits):
            archive.add(write(f"{seed}.jpg", seed))
            archive.add(write(f"{seed}.json", json.dumps({"label": "cat", "split": split})))
    return "data.tar"


@pytest.mark.parametrize("container", [parquet, webdataset])
def test_a_containers_split_column_counts(container):
    run(f"classification {container(['train', 'train', 'TEST', 'val', 'train'])} out")
    assert sizes() == {"train": 3, "validation": 1, "test": 1}


@pytest.mark.parametrize("layout", ["voc", "masks", "yolo", "coco"])
def test_a_name_on_two_lists_is_held_out(layout):
    lists = {"train": [0, 1, 2], "val": [2, 3]}
    photos("in/JPEGImages" if layout in ("voc", "masks") else "in/images", range(4))
    for seed in range(4):
        name, content = {
            "voc": (f"Annotations/{seed}.xml", voc_xml(voc_object(), size=(64, 64))),
            "masks": (f"SegmentationClass/{seed}.png", mask(1)),
            "yolo": (f"labels/{seed}.txt", "0 0.5 0.5 0.2 0.2"),
        }.get(layout, ("README", ""))
        write(f"in/{name}", content)
    for split, members in lists.items():
        if layout == "coco":
            coco(f"in/{split}.json", [f"images/{seed}.jpg" for seed in members])
        elif layout == "yolo":
            write(f"in/{split}.txt", "\n".join(f"./images/{seed}.jpg" for seed in members))
            write("in/data.yaml", "train: train.txt\nval: val.txt\nnames: [cat]")
        else:
            task = "Main" if layout == "voc" else "Segmentation"
            write(f"in/ImageSets/{task}/{split}.txt", "\n".join(map(str, members)))
    summary = run(f"{'segmentation' if layout == 'masks' else 'detection'} in out")
    assert sorted(seeds().values(), key=min) == [{0, 1}, {2, 3}]
    assert "Leaving out of train 1 image" in "".join(summary.warnings)


def test_splits_are_not_taken_for_classes_or_mixed_inside_them():
    for number, folder in enumerate(["flat/train", "flat/test", "flat/extra"]):
        photos(folder, [number])
    stops("classification flat out", "--input_format")
    for number, folder in enumerate(["cat/train", "cat/test", "dog/train", "dog/test", "dog/spare"]):
        photos(f"in/{folder}", [number])
    stops("classification in out", "cat/test/", "--input_format splits_in_classes")
    run("classification in out --input_format splits_in_classes")
    assert by_name("class_name", "test") == {"1.jpg": "cat", "3.jpg": "dog"}
