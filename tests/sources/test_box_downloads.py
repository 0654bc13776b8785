"""Whole downloads: every split in one run, from a folder or a zip, and the same boxes from every format."""

import json

import numpy as np
import pytest

from beam_pipelines import detection
from shardsmith.errors import UsageError
from shardsmith.jobs.detection import Detection
from tests import listings, mini_imagenet, support
from tests.detection_support import (
    JPEG,
    YOLO_LINE,
    annotation,
    boxes_of,
    corners,
    image_entry,
    records,
    write_coco,
    write_files,
)

FOLDERS = {"train": "train", "valid": "validation", "test": "test"}


def listed(folder, files=(), **flags):
    return listings.listing(write_files(folder, dict(files)), Detection, **flags)


def splits(found):
    return sorted((sample.key, sample.split, *sample.classes) for sample in found.samples)


def coco(*names, label="cat", id=1):
    images = [image_entry(number, name) for number, name in enumerate(names)]
    objects = [annotation(number, number, category_id=id) for number in range(len(names))]
    return json.dumps({"images": images, "annotations": objects, "categories": [{"id": id, "name": label}]})


def zipped(path, folder, wrapper=""):
    files = {wrapper + str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*.*")}
    return support.put(path, mini_imagenet.zip_bytes(files))


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    """One dataset as Roboflow lays out each format. Every split has an a.jpg, with a box of its own."""
    import supervision as sv

    root = tmp_path_factory.mktemp("exports")
    image = str(support.put(root / "a.jpg", JPEG))
    for number, split in enumerate(FOLDERS):
        boxes = sv.Detections(np.array([[8.0 + number, 12, 40, 36]]), class_id=np.array([number % 2]))
        data = sv.DetectionDataset(["cat", "dog"], [image], {image: boxes})
        folder = {name: str(root / name / split) for name in ("coco", "voc", "yolo", "labelme")}
        data.as_coco(folder["coco"], folder["coco"] + "/_annotations.coco.json")
        data.as_pascal_voc(folder["voc"], folder["voc"])
        data.as_labelme(folder["labelme"], folder["labelme"])
        data.as_yolo(folder["yolo"] + "/images", folder["yolo"] + "/labels", str(root / "yolo/data.yaml"))
        row = f"a.jpg,64,48,{data.classes[number % 2]},{8 + number},12,40,36"
        table = {"a.jpg": JPEG, "_annotations.csv": f"filename,width,height,class,xmin,ymin,xmax,ymax\n{row}"}
        write_files(root / "table" / split, table)
    with open(root / "yolo/data.yaml", "a") as file:
        file.write("train: ../train/images\nval: ../valid/images\ntest: ../test/images\n")
    for name in ("coco", "voc", "yolo", "labelme", "table"):
        support.put(root / name / "README.roboflow.txt", b"Pets - v1")
    return root


@pytest.mark.parametrize("wrapper", [None, "", "pets test.v1/"], ids=["folder", "zip", "zipped folder"])
@pytest.mark.parametrize("name", ["coco", "voc", "yolo", "labelme", "table"])
def test_a_roboflow_export_is_read_as_it_comes(exports, tmp_path, name, wrapper):
    input = exports / name if wrapper is None else zipped(tmp_path / "pets.zip", exports / name, wrapper)
    found = listings.listing(input, Detection)
    assert [each[1:] for each in splits(found)] == [("test", "cat"), ("train", "cat"), ("validation", "dog")]
    shift = name == "voc"  # that writer counts the first pixel from 1
    assert corners(input) == [[left + shift, 12 + shift, 40, 36] for left in (10, 8, 9)]
    sidecars = 3 * (name in ("voc", "yolo", "labelme"))
    assert (found.listed + sidecars, found.unread) == (len(list((exports / name).rglob("*.*"))), [])
    one = listings.listing(input, Detection, split="val")
    assert (one.splits, one.listed, one.unread) == ({"validation": 1}, found.listed, [])
    with pytest.raises(UsageError, match="splits already"):
        listings.listing(input, Detection, splits="train=0.5,test=0.5")


@pytest.mark.parametrize("name", ["coco", "voc", "yolo", "labelme", "table"])
def test_splits_divides_an_export_that_has_only_train(exports, tmp_path, name):
    files = {str(file.relative_to(exports / name)): file.read_bytes() for file in (exports / name).glob("train/**/*.*")}
    assert listed(tmp_path, files, splits="a=1").splits == {"a": 1}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coco", "yolo", "labelme", "table"])
def test_a_folder_a_zip_and_gcs_give_the_same_shards(exports, tmp_path, bucket, name):
    detection.run(exports / name, tmp_path / "a")
    detection.run(zipped(tmp_path / "pets.zip", exports / name, "pets/"), tmp_path / "b")
    detection.run(support.upload(exports / name, f"{bucket}/in"), f"{bucket}/c")
    first, *others = map(support.shard_bytes, (tmp_path / "a", tmp_path / "b", f"{bucket}/c"))
    assert len(first) == 3 and others == [first, first]


COCO_DOWNLOAD = {
    "train2017/1.jpg": JPEG,
    "val2017/1.jpg": JPEG,
    "test2017/1.jpg": JPEG,
    "annotations/instances_train2017.json": coco("1.jpg"),
    "annotations/instances_val2017.json": coco("1.jpg", label="dog", id=18),
    "annotations/captions_val2017.json": coco("1.jpg"),
    "annotations/person_keypoints_val2017.json": coco("1.jpg"),
}


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_coco_download_is_read_as_it_comes(tmp_path, is_packed):
    input = write_files(tmp_path / "in", COCO_DOWNLOAD)
    if is_packed:
        for folder in input.iterdir():
            name = folder.name.replace("annotations", "annotations_trainval2017")
            zipped(tmp_path / f"zips/{name}.zip", folder, f"{folder.name}/")
    found = listed(tmp_path / "zips" if is_packed else input)
    assert splits(found) == [("train2017/1.jpg", "train", "cat"), ("val2017/1.jpg", "validation", "dog")]
    assert (found.ids, found.listed) == ({"cat": 1, "dog": 18}, len(COCO_DOWNLOAD))


def test_a_split_whose_images_were_not_fetched_takes_no_namesakes(tmp_path, caplog):
    found = listed(tmp_path, {name: data for name, data in COCO_DOWNLOAD.items() if name[0] in "av"})
    assert (splits(found), found.rejections) == ([("val2017/1.jpg", "validation", "dog")], [])
    assert "instances_train2017.json, as none of its images is in the input" in caplog.text
    alone = listed(tmp_path, split="train")
    assert (alone.samples, alone.listed) == ([], found.listed)


def test_categories_that_share_a_name_are_called_the_same_in_every_split(tmp_path):
    categories = [{"id": id, "name": "crane"} for id in (0, 1, 2)]
    files = {}
    for split, id in (("train", 1), ("test", 2)):
        document = json.loads(coco("a.jpg", id=id)) | {"categories": categories}
        files |= {f"{split}/a.jpg": JPEG, f"{split}/_annotations.coco.json": json.dumps(document)}
    found = listed(tmp_path, files)
    assert splits(found) == [("test/a.jpg", "test", "crane (2)"), ("train/a.jpg", "train", "crane")]
    assert found.ids == {"crane": 1, "crane (2)": 2}


def test_documents_may_share_a_folder_of_images_and_differ_in_their_ids(tmp_path, caplog):
    files = {"train/a.jpg": JPEG, "train/b.jpg": JPEG, "all.json": coco("a.jpg", "b.jpg")}
    found = listed(tmp_path, files | {"train.json": coco("a.jpg", label="dog"), "val.json": coco("b.jpg")})
    assert (found.labels, found.ids) == ({"a": "train dog", "b": "validation cat"}, {"cat": 1, "dog": 2})
    assert "Leaving out all.json" in caplog.text


def test_each_task_has_its_own_images_and_no_image_has_two_documents(tmp_path):
    files = {f"{task}/images/1.jpg": JPEG for task in "ab"}
    files |= {f"{task}/annotations/default.json": coco("1.jpg", label=task) for task in "ab"}
    assert splits(listed(tmp_path, files)) == [("a/images/1.jpg", "train", "a"), ("b/images/1.jpg", "train", "b")]
    with pytest.raises(UsageError, match=r"describe a/images/1\.jpg\. Give --annotations"):
        listed(tmp_path, {"a/old.json": coco("1.jpg")})


def test_one_document_for_the_folders_of_several_splits_keeps_them_apart(tmp_path):
    files = {"train/a.jpg": JPEG, "test/b.jpg": JPEG, "boxes.json": coco("train/a.jpg", "b.jpg")}
    assert listed(tmp_path, files).labels == {"a": "train cat", "b": "test cat"}
    assert listed(tmp_path, split="test").labels == {"b": "test cat"}
    assert listed(tmp_path, annotations=tmp_path / "boxes.json").splits == {"train": 2}


def test_a_cvat_project_has_its_splits_in_subsets(tmp_path):
    image = '<image name="1.jpg" subset="{0}"><box label="{0}" xtl="1" ytl="1" xbr="9" ybr="9"/></image>'
    files = {"annotations.xml": f"<annotations><meta/>{image.format('Test')}{image.format('Train')}</annotations>"}
    found = listed(tmp_path, files | {"images/Train/1.jpg": JPEG, "images/Test/1.jpg": JPEG})
    assert splits(found) == [("images/Test/1.jpg", "test", "Test"), ("images/Train/1.jpg", "train", "Train")]


@pytest.mark.parametrize(
    "files, expected",
    [
        ({"data.yaml": "path: ../sets/pets\ntrain: images/x\nval: images/y\ntest:"}, "train validation"),
        ({"data.yaml": "train: [/content/pets/images/y/]\ntest: 'D:\\pets\\images\\x'"}, "test train"),
        ({"data.yaml": "train: images\nval: images/y\ntest: ../test/images"}, "train validation"),
        ({"data.yaml": "train: images\nval: images"}, "train train"),
        ({"data.yaml": "train: images/y"}, "train"),
        (
            {"obj.data": "train = data/1.txt\nvalid = data/2.txt", "1.txt": "data/images/y/b.jpg", "2.txt": "a.jpg"},
            "validation train",
        ),
        ({"train.txt": "./images/x/a.jpg", "test.txt": "/home/me/b.jpg"}, "train test"),
    ],
)
def test_yolo_splits_follow_the_description(tmp_path, files, expected):
    files = files | {"images/x/a.jpg": JPEG, "images/y/b.jpg": JPEG, "labels/x/a.txt": YOLO_LINE, "labels/y/b.txt": ""}
    found = listed(tmp_path / "in", files)
    assert ([each[1] for each in splits(found)], found.listed, found.unread) == (expected.split(), len(files) - 2, [])
    assert splits(listed(zipped(tmp_path / "in.zip", tmp_path / "in", "pets/"))) == splits(found)
    if "data.yaml" in files:
        assert splits(listed(tmp_path / "in/data.yaml")) == splits(found)


def test_a_label_never_takes_the_image_of_another_split(tmp_path):
    files = {
        "images/train/1.jpg": JPEG,
        "images/val/2.jpg": JPEG,
        "labels/val/1.txt": YOLO_LINE,
        "labels/val/2.txt": "",
    }
    assert listed(tmp_path, files).labels == {"1": "missing_image", "2": "validation"}


@pytest.mark.parametrize(
    "mode, bbox, more",
    [
        (0, (8, 12, 20, 24), {}),
        ("BoxMode.XYWH_ABS", (8, 12, 12, 12), {}),
        (2, (0.125, 0.25, 0.3125, 0.5), {}),
        (4, (14, 18, 12, 12, 90), {}),
        (0, (8, 12, 12, 12), {"segmentation": [[8, 12, 20, 12, 20, 24]]}),
    ],
    ids=["corners", "by name", "fractions", "turned", "belied by the polygon"],
)
def test_detectrons_bbox_mode_says_how_boxes_are_written(tmp_path, mode, bbox, more):
    write_coco(tmp_path, [image_entry(1)], [annotation(1, 1, bbox, bbox_mode=mode, **more)])
    assert corners(tmp_path) == [[8, 12, 20, 24]]


def test_mixed_bbox_modes_are_refused(tmp_path):
    write_coco(tmp_path, [image_entry(1)], [annotation(mode, 1, bbox_mode=mode) for mode in (0, 1)])
    with pytest.raises(UsageError, match=r"bbox_mode, but 0, 1\. Give --box_format"):
        corners(tmp_path)


@pytest.mark.parametrize(
    "name",
    ["coco/instances_default.json", "coco/instances_v2.json", "cvat", "cvat-voc", "labelme", "openimages", "yolo"],
)
def test_real_annotations_give_the_same_boxes_in_every_format(real_data, name):
    def objects(annotations):
        found = []
        for key, features in records(real_data / "annotations/images", annotations=annotations).items():
            pixels = np.rint(boxes_of(features) * ([features["image/height"][0], features["image/width"][0]] * 2))
            found += [(key, *each) for each in zip(features["image/object/class/text"], pixels.tolist(), strict=True)]
        return sorted(found)

    expected = objects(real_data / "annotations/voc")
    assert len(expected) == 28 and objects(real_data / "annotations" / name) == expected
