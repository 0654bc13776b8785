import json
import os

import numpy as np
import pytest

from shardsmith.errors import UsageError
from shardsmith.jobs.classification import Classification
from shardsmith.jobs.detection import Detection
from shardsmith.jobs.segmentation import Segmentation
from tests import support
from tests.selection.support import photo, plant, select


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "in"


def test_the_copy_for_evaluation_stays_and_otherwise_the_largest_in_any_order(folder):
    files = {
        "train/cat/large.jpg": photo(1, 192),
        "validation/cat/middle.jpg": 1,
        "test/cat/small.jpg": photo(1, 96),
        "train/cat/b.jpg": 2,
        "validation/cat/b.jpg": 2,
        "train/dog/small.jpg": photo(3, 96, quality=100),
        "train/dog/wide but poor.jpg": photo(3, 192, quality=60),
        "train/dog/a (copy).jpg": 4,
        "train/dog/a.jpg": 4,
        "test/dog/alone.jpg": 5,
    }
    exact = {"train/cat/b.jpg": "validation/cat/b.jpg", "train/dog/a (copy).jpg": "train/dog/a.jpg"}
    assert select(plant(folder, files), dedupe="exact").dropped == exact
    found = select(folder, dedupe="near")
    assert found.dropped == exact | {
        "train/cat/large.jpg": "test/cat/small.jpg",
        "validation/cat/middle.jpg": "test/cat/small.jpg",
        "train/dog/small.jpg": "train/dog/wide but poor.jpg",
    }
    assert found.splits.keys() == files.keys() - found.dropped.keys()
    assert found.stats.skipped == {"train": 4, "validation": 1}
    assert "Dropped" not in found.warnings and "disagree" not in found.warnings
    assert select(folder, dedupe="near", backwards=True)[:2] == found[:2]


def test_copies_whose_labels_disagree_are_reported_and_stay_unless_they_would_leak(folder):
    files = {"train/cat/1.jpg": 1, "train/cat/11.jpg": 1, "train/dog/1.jpg": photo(1, 96)}
    found = select(
        plant(folder, files | {"train/cat/2.jpg": 2, "test/dog/2.jpg": 2, "test/cat/3.jpg": 3}), dedupe="near"
    )
    assert list(found.splits) == ["test/cat/3.jpg", "test/dog/2.jpg", "train/cat/1.jpg", "train/dog/1.jpg"]
    assert found.conflicts == [("test/dog/2.jpg", "train/cat/2.jpg"), ("train/cat/1.jpg", "train/dog/1.jpg")]
    flagged = [(line["labels"], line["kept_labels"]) for line in found.notes if line.get("conflict")]
    assert flagged == [(["cat"], ["dog"])]
    assert "2 pairs of copies have labels that disagree" in found.warnings


def test_copies_that_stay_for_their_labels_are_not_divided(folder):
    plant(folder, {f"{name}/{seed}.jpg": seed for name in ("cat", "dog") for seed in range(12)})
    splits = select(folder, dedupe="exact", splits="train=0.5,test=0.5").splits
    assert all(splits[f"cat/{seed}.jpg"] == splits[f"dog/{seed}.jpg"] for seed in range(12))
    assert set(splits.values()) == {"train", "test"}


def test_an_unlabelled_test_image_displaces_its_copy_without_a_conflict(folder):
    found = select(plant(folder, {"train/cat/1.jpg": 1, "train/dog/2.jpg": 2, "test/1.jpg": 1}), dedupe="exact")
    assert (found.dropped, found.conflicts) == ({"train/cat/1.jpg": "test/1.jpg"}, [])


def test_copies_with_other_targets_both_stay(folder):
    plant(
        folder,
        {"a.jpg": 1, "bb.jpg": 1, "c.jpg": photo(1, 96), "t.csv": b"path,age,site\na.jpg,3,x\nbb.jpg,3,y\nc.jpg,4,x\n"},
    )
    found = select(folder / "t.csv", dedupe="near", target="age", columns="site")
    assert (found.dropped, found.conflicts) == ({"bb.jpg": "a.jpg"}, [("a.jpg", "c.jpg")])


def test_exact_copies_with_other_boxes_both_stay_and_one_with_a_bad_box_is_never_kept(folder):
    plant(folder, {"a.jpg": 1, "aa.jpg": 1, "aaa.jpg": 1, "b.jpg": 2, "bb.jpg": 2})
    boxes = {"a.jpg": [5, 5, 40, 40], "aa.jpg": [5, 5, 40, 40], "aaa.jpg": [60, 60, 20, 20]}
    boxes |= {"b.jpg": [5, 5, 9, 9], "bb.jpg": [5, 5, 9, 9]}
    images = [
        {"id": number, "file_name": name, "height": 50 if name == "b.jpg" else 128, "width": 128}
        for number, name in enumerate(boxes)
    ]
    objects = [{"id": at, "image_id": at, "category_id": 1, "bbox": box} for at, box in enumerate(boxes.values())]
    coco = {"images": images, "annotations": objects, "categories": [{"id": 1, "name": "cat"}]}
    annotations = support.put(folder.parent / "coco.json", json.dumps(coco).encode())
    found = select(folder, Detection, annotations=annotations, dedupe="exact")
    assert (found.dropped, found.conflicts) == ({"aa.jpg": "a.jpg"}, [("a.jpg", "aaa.jpg")])


def test_a_copy_whose_mask_is_damaged_is_never_kept_and_other_masks_disagree(folder):
    masks = [support.encoded(np.tri(128, 128, shift, np.uint8) * 2, "PNG") for shift in (0, 30)]
    pairs = {"a": (photo(1, 192), b"damaged"), "b": (1, masks[0]), "bb": (1, masks[0]), "bbb": (1, masks[1])}
    for name, (image, mask) in pairs.items():
        plant(folder, {f"images/{name}.jpg": image, f"masks/{name}.png": mask})
    found = select(folder, Segmentation, dedupe="near")
    assert found.dropped == {"images/bb.jpg": "images/b.jpg"}
    assert found.conflicts == [("images/b.jpg", "images/bbb.jpg")]


@pytest.mark.parametrize("limit", [{"max_pixels": 20_000}, {"max_file_bytes": 20_000}, {"max_record_bytes": 20_000}])
def test_a_copy_that_will_be_rejected_is_never_kept(folder, limit):
    cut = photo(1, 136)[:-900]
    files = {"test/cat/large.jpg": photo(1, 400), "test/cat/cut.jpg": cut, "test/dog/cut.jpg": cut}
    found = select(plant(folder, files | {"train/cat/a.jpg": 1, "train/dog/b.jpg": 2}), dedupe="near", **limit)
    assert (len(found.splits), found.notes) == (5, [])


def test_only_new_versions_of_files_are_examined_and_a_plan_keeps_nothing(folder, out):
    plant(folder, {"cat/a.jpg": 1, "cat/bb.jpg": 1, "dog/c.jpg": 2, "dog/empty.jpg": b""})
    assert select(folder, output=out, dedupe="near", plan=True).examined == 4
    assert not out.exists()
    first, again = (select(folder, output=out, dedupe="near") for _ in range(2))
    assert (first.examined, again.examined, again[:2]) == (4, 0, first[:2])

    before = (folder / "cat/bb.jpg").stat()
    plant(folder, {"cat/bb.jpg": 3, "dog/dd.jpg": 2})
    os.utime(folder / "cat/bb.jpg", ns=(0, before.st_mtime_ns + 1))
    later = select(folder, output=out, dedupe="near")
    assert (later.examined, later.dropped) == (2, {"dog/dd.jpg": "dog/c.jpg"})
    assert select(folder, output=out, dedupe="near", max_side=64).examined == 5
    assert select(folder, output=out, dedupe="near", max_side=64, overwrite=True).examined == 5


@pytest.mark.parametrize("damage", [slice(None), slice(-8, None), slice(40, 48)], ids=["all", "the end", "a digest"])
def test_damaged_results_are_made_again_and_other_files_are_left_alone(folder, out, damage):
    plant(folder, {"cat/a.jpg": 1, "cat/bb.jpg": 1, "dog/c.jpg": 2})
    first = select(folder, output=out, dedupe="exact")
    (kept,) = (out / "_meta/examined").glob("*.looks")
    sound, mine = kept.read_bytes(), support.put(kept.with_name("mine.looks"), b"mine")
    (damaged := bytearray(sound))[damage] = bytes(8)
    kept.write_bytes(damaged)
    again = select(folder, output=out, dedupe="exact")
    assert (again.examined, again[:2]) == (3, first[:2])
    assert (kept.read_bytes(), mine.read_bytes()) == (sound, b"mine")


def test_a_limit_takes_a_lasting_sample_and_reads_no_other_image(folder):
    plant(folder, {f"{name}/{number}.jpg": b"" for name in ("cat", "dog") for number in range(50)})
    few, more = (select(folder, limit=limit, splits="train=0.5,test=0.5") for limit in (20, 40))
    assert (len(few.splits), len(more.splits), few.stats.skipped.total()) == (20, 40, 80)
    assert few.splits.items() < more.splits.items()
    assert len(few.sizes) == 4
    deduped = select(folder, limit=20, dedupe="exact", backwards=True)
    assert (deduped.examined, deduped.splits.keys()) == (20, few.splits.keys())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"stratify": True}, "--stratify needs --splits or --folds"),
        ({"split_by": "content"}, "--split_by needs --splits"),
        ({"folds": 3, "splits": "train=0.5,test=0.5"}, "--splits or --folds, not both"),
        ({"folds": 1}, "expected 2 or more"),
        ({"folds": 2, "group_pattern": "("}, "expected a regular expression"),
        ({"dedupe": "near", "check": "header"}, "--dedupe compares pixels"),
        ({"limit": 5, "append": True}, "--limit or --append, not both"),
        ({"exclude_like": "/out/"}, "names the output itself"),
    ],
)
def test_flags_that_could_not_do_as_they_say_are_refused(flags, message):
    with pytest.raises(UsageError, match=message):
        Classification(input="/in", output="/out", **flags)
