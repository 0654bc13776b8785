"""Inputs as other tools write them, held to what those tools mean by them."""

import json

import numpy as np
import pyarrow as pa
import pytest

import shardsmith
from tests import support
from tests.defaults.downloads import JPEG, cells, convert, files, lines, listed, offers, parquet, tar
from tests.defaults.support import by_name, coco, column, mask, photo, run, sizes, stops, write

BOX = "0 0.5 0.5 0.2 0.4\n"


def per_image(name, split="train"):
    return [
        [each.decode() if isinstance(each, bytes) else each for each in own.tolist()] for own in column(name, split)
    ]


def mask_ids(split="train"):
    return sorted(np.unique(each).tolist() for each in column("mask", split))


# Hugging Face


def card(**paths):
    entries = "".join(f"  - split: {split}\n    path: {path}\n" for split, path in paths.items())
    write("in/README.md", f"---\nconfigs:\n- config_name: default\n  data_files:\n{entries}---\n")


def test_a_card_says_which_files_are_in_which_split():
    parquet("data/part_a.parquet", range(4))
    parquet("data/part_b.parquet", range(4, 6))
    parquet("data/old_train.parquet", range(6, 9))
    card(train="data/part_a*", test="'**/part_b.parquet'")
    assert "old_train" in str(convert().warnings)
    assert sizes() == {"train": 4, "test": 2}


@pytest.mark.parametrize("names", ["gallery query", "train_clean train_noisy test_clean", "train train.noisy"])
def test_hub_splits_of_any_name_stay_apart(names):
    for place, name in enumerate(names.split()):
        parquet(f"data/{name}-00000-of-00001.parquet", range(2 * place, 2 * place + 2))
    convert()
    assert sizes() == dict.fromkeys(names.replace(".", "_").split(), 2)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([[0.0, 0.0, 1.0], [1.0, 0.0, 1.0]], ["2", "0 2"]),
        ([[0, 1, 0], [1, 1, 0]], ["1", "0 1"]),
        ([[0, 1], [1]], ["0 1", "1"]),
    ],
)
def test_a_mark_for_each_class_is_told_from_a_list_of_ids(labels, expected):
    parquet("train.parquet", range(2), labels=labels)
    assert list(listed()) == [f"train {each}" for each in expected]


def test_an_image_folders_metadata_may_be_parquet():
    files("train/0.jpg", "train/1.jpg")
    parquet("train/metadata.parquet", file_name=["0.jpg", "1.jpg"], label=["cat", "dog"])
    assert listed() == {"train cat": 1, "train dog": 1}


@pytest.mark.parametrize("by_field", [True, False])
def test_boxes_in_parquet(by_field):
    items = [{"bbox": [8.0, 16.0, 40.0, 16.0], "category": 1}, {"bbox": [0.0, 0.0, 32.0, 32.0], "category": 0}]
    objects = {field: [item[field] for item in items] for field in items[0]} if by_field else items
    features = {"objects": {"_type": "List", "feature": {"category": {"_type": "ClassLabel", "names": ["cat", "dog"]}}}}
    for split, seeds in (("train", [0, 1]), ("test", [2])):
        parquet(f"data/{split}-00000-of-00001.parquet", seeds, features, image_id=seeds, objects=[objects] * len(seeds))
    convert()
    assert sizes() == {"train": 2, "test": 1}
    assert (per_image("class_names", "test"), per_image("labels", "test")) == ([["dog", "cat"]], [[2, 1]])
    assert per_image("boxes", "test") == [[[0.25, 0.125, 0.5, 0.75], [0, 0, 0.5, 0.5]]]


def test_masks_in_parquet():
    parquet("data/train-00000-of-00001.parquet", range(2), annotation=cells([mask(1), mask(2, 3)]))
    convert()
    assert mask_ids() == [[0, 1], [0, 2, 3]]
    assert "'annotation'" in str(run("classification in other").warnings)


def test_captions_in_parquet():
    parquet("train.parquet", range(2), text=["A cat", "A dog"])
    convert()
    assert sorted(column("text")) == ["A cat", "A dog"]


def by_path(*paths, data=None):
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    return pa.array([{"bytes": None if path else data, "path": path} for path in paths], kind)


def test_images_that_are_not_embedded_are_found_by_their_paths():
    far = write("photos/far.jpg", 1).absolute()
    write("near/b.jpg", 2)
    parquet("train.parquet", image=by_path(str(far), "../near/b.jpg", None, data=photo(3, 64)), label=[0, 1, 2])
    convert()
    assert sorted(zip(column("label"), column("image", decode=False), strict=True)) == [
        (at, photo(at + 1, 64)) for at in range(3)
    ]


def test_masks_that_are_not_embedded_are_found_by_their_paths():
    write("drawn/a.png", mask(2))
    parquet("train.parquet", [0], mask=by_path("drawn/a.png"))
    convert()
    assert mask_ids() == [[0, 2]]


@pytest.mark.parametrize("path", ["a.jpg", "https://127.0.0.1:9/a.jpg", "C:\\a.jpg", "\0"])
def test_an_image_without_bytes_whose_path_leads_nowhere_is_said_to_be_so(path):
    parquet("train.parquet", image=by_path(path, path), label=[0, 1])
    stops("classification in out", "Embed")


# WebDataset


def test_captions_beside_json_in_tars_are_kept():
    members = {"jpg": JPEG, "json": b'{"status": "success"}', "txt": b"A cat"}
    tar("00000.tar", [(f"{at}.{kind}", data) for at in range(2) for kind, data in members.items()])
    convert()
    assert column("caption") == ["A cat"] * 2


def test_json_without_labels_in_tars_is_offered_as_columns():
    tar("00000.tar", [("0.jpg", JPEG), ("0.json", b'{"bbox": [1, 2, 3, 4]}')])
    assert list(offers()) == ["classification --columns all", "classification"]


@pytest.mark.parametrize(
    "objects",
    [
        {"objects": [{"bbox": [8, 16, 48, 32], "label": "dog"}, {"bbox": [32, 32, 64, 64], "label": "cat"}]},
        {"objects": {"bbox": [[8, 16, 40, 16], [32, 32, 32, 32]], "area": [640, 1024], "categories": ["dog", "cat"]}},
        {"boxes": [[0.125, 0.25, 0.75, 0.5], [0.5, 0.5, 1, 1]], "names": ["dog", "cat"]},
    ],
)
def test_boxes_in_a_tars_json(objects):
    for seed, name in enumerate(("pets-train-0", "pets-train-1", "pets-val-0")):
        samples = enumerate([{"id": 1} | objects, {"id": 2}])
        members = ({"jpg": photo(2 * seed + at, 64), "json": json.dumps(row).encode()} for at, row in samples)
        tar(f"{name}.tar", [(f"{at}.{kind}", data) for at, each in enumerate(members) for kind, data in each.items()])
    convert()
    assert sizes() == {"train": 4, "validation": 2}
    assert sorted(per_image("class_names", "validation")) == [[], ["dog", "cat"]]
    assert max(per_image("boxes", "validation")) == [[0.25, 0.125, 0.5, 0.75], [0.5, 0.5, 1, 1]]


def test_boxes_in_json_that_fit_in_two_ways_stop_the_run():
    tar("0.tar", [("0.jpg", JPEG), ("0.json", b'{"boxes": [[2, 4, 30, 40]]}')])
    stops("detection in out", "--box_format xywh", "--box_format xyxy")
    run("detection in out --box_format xywh")
    assert (per_image("class_names"), per_image("boxes")) == ([["object"]], [[[4 / 64, 2 / 64, 44 / 64, 0.5]]])


def test_masks_in_tars():
    tar("0.tar", [("a.jpg", JPEG), ("a.mask.png", mask(1)), ("b.jpg", photo(1, 64)), ("b.mask.png", mask(2))])
    convert()
    assert mask_ids() == [[0, 1], [0, 2]]


@pytest.mark.parametrize(
    ("image", "label"), [("{}.input.jpg", "{}.output.cls"), ("22.0{}.jpg", "22.0{}.cls"), ("a.jpg", "a.cls")]
)
def test_a_sample_is_a_run_of_members_whose_key_ends_at_the_first_dot(image, label):
    samples = [[(image.format(at), photo(at, 64)), (label.format(at), b"%d" % at)] for at in range(3)]
    tar("0.tar", [member for sample in samples for member in [*sample, (f"z{len(sample[0][1])}.md", b"")]])
    assert "--path_column" not in str(convert().warnings)
    assert sorted(column("label")) == [0, 1, 2]


def test_tars_that_would_mix_jpeg_and_png_get_a_warning():
    files("a/0.jpg")
    files("b/1.png", content=mask(1))
    assert "--encoding" in str(run("classification in out --shard_format webdataset").warnings)
    assert "--encoding" not in str(run("classification in other --shard_format webdataset --encoding png").warnings)


# Ultralytics


def yolo(folder, *names, line=BOX):
    for name in names:
        write(f"{folder}/{name}.jpg", sum(f"{folder}{name}".encode()))
        write(f"{folder.replace('images', 'labels')}/{name}.txt", line)


@pytest.mark.parametrize(("yaml", "root"), [("in/data.yaml", "v2"), ("project/pets.yaml", "../in/v2")])
def test_the_splits_of_a_yaml_start_from_its_path(yaml, root):
    for version in ("v1", "v2"):
        yolo(f"in/{version}/images/train", f"{version}a")
        yolo(f"in/{version}/images/val", f"{version}b")
    write(yaml, f"path: {root}\ntrain: images/train\nval: images/val\nnames: [cat]\n")
    convert(yaml)
    assert (column("filename"), column("filename", "validation")) == (["v2a.jpg"], ["v2b.jpg"])


def test_a_yaml_may_list_the_images_itself():
    yolo("in/images", *"klm")
    write("in/data.yaml", "train: [images/k.jpg, images/l.jpg]\nval: [images/m.jpg]\nnames: [cat]\n")
    assert listed() == {"train cat": 2, "validation cat": 1}


def test_a_lists_dot_slash_starts_from_the_list():
    for split in ("train", "val"):
        yolo(f"in/{split}/images", "1", "2")
        lines(f"{split}/list.txt", ["./images/1.jpg", "./images/2.jpg"])
    write("in/data.yaml", "train: train/list.txt\nval: val/list.txt\nnames: [cat]\n")
    assert listed() == {"train cat": 2, "validation cat": 2}


def test_a_track_id_ends_a_box_and_a_repeated_line_is_one_object():
    yolo("in/images/train", "a", line=f"0 0.2 0.2 0.1 0.1 7\n{BOX}{BOX}")
    write("in/data.yaml", "train: images/train\nnames: [cat]\n")
    assert "repeats a line" in str(convert().warnings)
    assert per_image("labels") == [[1, 1]]


def test_each_folder_goes_by_its_own_list_of_classes():
    for folder, names in {"day": ["cat", "dog"], "night": ["dog", "cat"]}.items():
        lines(f"{folder}/classes.txt", names)
        yolo(f"in/{folder}", folder, line=f"{names.index('cat')} 0.5 0.5 0.4 0.4\n")
    run("detection in out")
    assert per_image("class_names") == [["cat"], ["cat"]]


# CVAT and LabelMe

CAT = '<box label="cat" xtl="10" ytl="20" xbr="50" ybr="60" group_id="1"/>'


def cvat(subsets, shapes=CAT, meta=""):
    files(*(f"images/{subset}/{at}.jpg" for at, subset in enumerate(subsets)))
    images = (
        f'<image name="{at}.jpg" subset="{own}" width="64" height="64">{shapes}</image>'
        for at, own in enumerate(subsets)
    )
    write("in/annotations.xml", f"<annotations><meta><task>{meta}</task></meta>{''.join(images)}</annotations>")


def test_a_cvat_subset_of_any_name_is_a_split():
    cvat(["Train", "default", "Test set", "test_2024", "Night shots"])
    assert listed() == {"train cat": 2, "test cat": 1, "test_2024 cat": 1, "night_shots cat": 1}


def test_a_cvat_task_states_its_subset_once():
    cvat(["", ""], meta="<subset>Validation</subset>")
    assert listed() == {"validation cat": 2}


def test_a_cvat_skeleton_takes_the_box_of_its_group():
    labels = "<labels><label><name>a</name><parent>pose</parent></label></labels>"
    cvat([""], f'{CAT}<skeleton label="pose" group_id="1"><points label="a" points="32,32"/></skeleton>', labels)
    run("detection in out --keypoints")
    assert (per_image("class_names"), per_image("keypoints")) == ([["cat"]], [[[[0.5, 0.5]]]])


def labelme(name, labels=(), flags=None):
    shapes = [{"label": label, "points": [[8, 8], [24, 40]], "shape_type": "rectangle"} for label in labels]
    write(f"in/{name}.jpg", len(name))
    write(f"in/{name}.json", json.dumps({"flags": flags or {}, "shapes": shapes, "imagePath": f"{name}.jpg"}))


def test_labelmes_ignore_is_no_class_and_its_rectangles_fill_their_masks():
    labelme("a", ["__ignore__", "tree"])
    write("labels.txt", "__ignore__\n_background_\ntree\nbush\n")
    run("detection in out --masks --classes labels.txt")
    assert per_image("labels") == [[1]]
    assert np.count_nonzero(column("masks")[0]) == 16 * 32


def test_labelmes_flags_are_classes():
    labelme("a", flags={"cat": True, "dog": False})
    labelme("bb", flags={"cat": False, "dog": True})
    convert()
    assert by_name("class_name") == {"a.jpg": "cat", "bb.jpg": "dog"}


# COCO, Open Images and records


def test_an_image_may_lie_in_the_folder_of_another_split():
    files("train2017/1.jpg", "train2017/2.jpg", "val2017/3.jpg")
    coco("in/lvis_train.json", ["http://a.example/train2017/1.jpg"])
    coco("in/lvis_val.json", ["http://a.example/train2017/2.jpg", "http://a.example/val2017/3.jpg"])
    assert listed() == {"train cat": 1, "validation cat": 2}


def test_a_path_of_another_machine_finds_the_only_image_of_its_name():
    files("images/5c1d-k.jpg")
    coco("in/result.json", ["..\\..\\studio\\media\\upload\\4\\5c1d-k.jpg"])
    assert listed() == {"train cat": 1}


def panoptic():
    pixels = np.zeros((64, 64, 3), np.uint8)
    pixels[:20], pixels[20:40] = (7, 0, 0), (1, 2, 0)
    for seed, split in enumerate(("train", "val")):
        write(f"in/{split}2017/{seed}.jpg", seed)
        write(f"in/annotations/panoptic_{split}2017/{seed}.png", support.encoded(pixels, "PNG"))
        segments = [{"id": 7, "category_id": 1 + seed}, {"id": 513, "category_id": 9}]
        drawn = [{"image_id": seed, "file_name": f"{seed}.png", "segments_info": segments}]
        document = {"images": [{"id": seed, "file_name": f"{seed}.jpg"}], "annotations": drawn}
        write(f"in/annotations/panoptic_{split}2017.json", json.dumps(document))


def test_panoptic_segments_get_their_categories():
    panoptic()
    convert()
    assert (mask_ids(), mask_ids("val")) == ([[1, 9, 255]], [[2, 9, 255]])


def test_boxes_are_read_beside_panoptic_masks():
    panoptic()
    for seed, split in enumerate(("train", "val")):
        coco(f"in/annotations/instances_{split}2017.json", [f"{seed}.jpg"])
    assert offers() == {
        "detection": {"train cat": 1, "validation cat": 1},
        "segmentation": {"train": 1, "validation": 1},
    }


@pytest.mark.parametrize(("columns", "source"), [("Source,LabelName", "xclick,"), ("LabelName", "")])
def test_open_images_has_names_for_its_codes_and_a_key_for_its_groups(columns, source):
    files("train/0a.jpg")
    rows = (f"{at:02x},{source}/m/01,0.1,0.5,0.2,0.6,1" for at in range(40))
    lines("train-bbox.csv", rows, f"ImageID,{columns},XMin,XMax,YMin,YMax,IsGroupOf")
    lines("oidv6-class-descriptions.csv", ["/m/01,Fish"], "LabelName,DisplayName")
    convert()
    assert (per_image("class_names"), per_image("group_of")) == ([["Fish"]], [[1]])
    assert shardsmith.read_manifest("out").parts["train"].schema.fields["group_of"].key == "image/object/group_of"


@pytest.mark.parametrize("box", [(20, 10, 110, 120), (0.5, 0.1, 0.2, 0.3), (0.1, 0.1, float("nan"), 0.3)])
def test_records_with_boxes_that_no_trainer_can_use_are_rejected(box):
    import tensorflow as tf

    example = tf.train.Example()
    example.features.feature["image/encoded"].bytes_list.value.append(JPEG)
    for side, value in zip(("ymin", "xmin", "ymax", "xmax"), box, strict=True):
        example.features.feature[f"image/object/bbox/{side}"].float_list.value.append(value)
    with tf.io.TFRecordWriter("train.record") as writer:
        writer.write(example.SerializeToString())
    stops("records train.record out", "its box from")
