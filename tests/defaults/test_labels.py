"""Every label and value is stored as it was meant, or the run stops."""

import json
import unicodedata

import numpy as np
import pytest

import shardsmith
from tests.defaults.support import by_name, coco, column, mask, photos, run, shards, stops, table, write
from tests.pixel_support import exr

DECOMPOSED = unicodedata.normalize("NFD", "naïve")


@pytest.mark.parametrize(
    ("one", "other"), [("naïve", DECOMPOSED), ("owl", " owl"), ("owl", "OWL"), ("Straße", "STRASSE")]
)
@pytest.mark.parametrize("runs", ["in", "in/train;in/test --split test"], ids=["together", "in_turn"])
def test_spellings_in_two_splits_are_one_class(one, other, runs):
    for seed, folder in enumerate([f"train/{one}", "train/ant", f"test/{other}", "test/ant"]):
        photos(f"in/{folder}", [seed])
    for words in runs.split(";"):
        run(f"classification --output out --input {words}")
    assert shardsmith.open("out", "test").classes.keys() == {"ant", one}
    assert by_name("label", "test")["2.jpg"] == by_name("label")["0.jpg"]
    assert by_name("class_name", "test")["2.jpg"] == one


def test_within_a_split_only_letter_case_tells_classes_apart():
    run(f"classification {table('path,label', ['a', 'A', 'naïve', DECOMPOSED])} out")
    assert shardsmith.open("out").classes.keys() == {"a", "A", "naïve"}


def test_the_classes_of_boxes_are_spelt_alike_too():
    for seed, (split, category) in enumerate([("train", "cat"), ("test", "Cat ")]):
        photos(f"in/{split}", [seed])
        coco(f"in/{split}/_annotations.coco.json", [f"{seed}.jpg"], category=category)
    run("detection in out")
    assert shardsmith.open("out", "test").classes == {"cat": 1}


@pytest.mark.parametrize("labels", [range(12), [1, 2, 10], [0, 3, 3], ["2.0", "10.0"]], ids=str)
def test_whole_numbers_in_a_table_are_their_ids(labels):
    run(f"classification {table('path,label', labels)} out")
    assert by_name("label") == {f"{number}.jpg": int(float(label)) for number, label in enumerate(labels)}


@pytest.mark.parametrize("header", ["path,label", "path,tags"])
def test_known_labels_in_one_cell_are_no_new_class(header):
    table(header, ["rain", "wind", "wind rain", "sun"])
    stops("classification t.csv out", "--label_separator")
    run("classification t.csv out --label_separator space")
    assert shardsmith.open("out").classes.keys() == {"rain", "sun", "wind"}


def test_a_name_of_two_words_is_one_class():
    run(f"classification {table('path,label', ['bear', 'polar bear', 'sea lion'])} out")
    assert len(shardsmith.open("out").classes) == 3


@pytest.mark.parametrize("wanted", ["--target rent", "--columns all", "--columns rent:float --label_column none"])
def test_a_point_beside_decimal_commas_is_asked_about(wanted):
    table("path;rent;rooms", ["1.450;2,5", "800;1"], mark=";")
    stops(f"classification t.csv out {wanted}", "'1.450'", "--decimal_mark")
    run(f"classification t.csv out {wanted} --decimal_mark comma")
    assert by_name("rent") == {"0.jpg": 1450, "1.jpg": 800}


def test_a_target_with_both_marks_is_asked_about():
    table("path;rent", ["1.450,5", "800,25"], mark=";")
    stops("classification t.csv out --target rent", "--decimal_mark")
    run("classification t.csv out --target rent --decimal_mark comma")
    assert by_name("rent") == {"0.jpg": 1450.5, "1.jpg": 800.25}


def test_a_point_without_decimal_commas_is_a_decimal_one():
    run(f"classification {table('path;rent', ['1.250', '800'], mark=';')} out --target rent")
    assert by_name("rent") == {"0.jpg": 1.25, "1.jpg": 800}


@pytest.mark.parametrize("labels", ["labels/train", "images/train"])
def test_a_yolo_image_without_a_label_file_is_background(labels):
    photos("in/images/train", range(3))
    write(f"in/{labels}/0.txt", "0 0.5 0.5 0.2 0.2")
    write(f"in/{labels}/1.txt", "0 0.4 0.5 0.2 0.2")
    run("detection in out")
    assert {name: len(boxes) for name, boxes in by_name("boxes").items()} == {"0.jpg": 1, "1.jpg": 1, "2.jpg": 0}


@pytest.mark.parametrize("depth", ["Z", "depth.Z", "ViewLayer.Depth.Z"])
def test_depth_is_an_exrs_z(depth):
    photos("in/img", [0])
    planes = {name: np.full((64, 64), value, np.float32) for value, name in enumerate(["R", "G", "B", depth])}
    write("in/depth/0.exr", exr(**planes))
    run("paired in out --keys img,depth")
    assert np.unique(column("depth")).tolist() == [3]


def test_a_stray_mask_value_does_not_change_what_white_means():
    photos("in/images", range(8))
    for seed in range(8):
        write(f"in/masks/{seed}.png", mask(255) if seed else mask(255, 7))
    stops("segmentation in out", "--mask_values", "0.png")


def test_ssd_gives_foreign_classes_no_names_of_cocos():
    photos("in", range(2))
    coco("in/boxes.json", ["0.jpg", "1.jpg"], category="weed")
    run("detection in boxes")
    write("theirs/train.record", *shards("boxes").values())
    stops("ssd theirs out -b 1 -s 1", "--label_map", "weed")


WORDS = {"cp1252": "crème", "cp1251": "ёлка", "gbk": "熊猫", "shift_jis": "ねこ"}


@pytest.mark.parametrize("encoding", WORDS)
def test_no_code_page_is_guessed(encoding):
    table("path,label", ["cat", WORDS[encoding]], encoding=encoding)
    stops("classification t.csv out", "ine 3", "--text_encoding cp1252")
    run(f"classification t.csv out --text_encoding {encoding}")
    assert by_name("class_name")["1.jpg"] == WORDS[encoding]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_unicode_needs_no_flag(encoding):
    run(f"classification {table('path,label', WORDS.values(), encoding=encoding)} out")
    assert shardsmith.open("out").classes.keys() == set(WORDS.values())


@pytest.mark.parametrize("side_file", ["classes.txt", "0.xml", "0.txt"])
def test_other_side_files_stop_at_a_code_page_too(side_file):
    photos("in", [0])
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    text = f"<annotation><object><name>ёлка</name>{box}</object></annotation>" if "xml" in side_file else "ёлка"
    if side_file == "classes.txt":
        write("in/0.txt", "0 0.5 0.5 0.2 0.2")
    write(f"in/{side_file}", text.encode("cp1251"))
    stops("classification in out --target caption" if side_file == "0.txt" else "detection in out", "--text_encoding")


@pytest.mark.parametrize("text", ["\u200bone\u200btwo\u200b", "a\xa0b\u00adc", DECOMPOSED, "two\r\nlines", " padded "])
@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_a_cell_keeps_its_characters(name, text):
    photos(".", [0])
    write(name, f'path,caption\n0.jpg,"{text}"' if "csv" in name else json.dumps({"path": "0.jpg", "caption": text}))
    run(f"classification {name} out --target caption")
    assert column("caption") == [text]
