"""Layouts of public datasets. What is made of each must not depend on how many images it has."""

import gzip
import itertools
import json

import numpy as np
import pytest

import shardsmith
from tests.defaults.downloads import advised, convert, files, guess, job_lists, lines, listed, matlab, offers, refusal
from tests.defaults.support import coco, column, mask, run, sizes, stops, write

CLASSES = ("pie", "soup")
VOC = "<annotation><object><name>cat</name><bndbox><xmin>8</xmin><ymin>8</ymin><xmax>30</xmax><ymax>30</ymax></bndbox></object></annotation>"  # noqa: E501


@pytest.fixture(params=[3, pytest.param(300, marks=pytest.mark.slow)])
def n(request):
    """The number of images in a class."""
    return request.param


def in_classes(n, folder="", classes=CLASSES):
    """Gives the names without their extension: those to train on, and then one of each class to hold out."""
    names = [f"{name}/s{at}x{7 + number}" for number in range(n) for at, name in enumerate(classes)]
    files(*(f"{folder}{name}.jpg" for name in names))
    return names[len(classes) :], names[: len(classes)]


def divided(n, held_out="test", classes=CLASSES):
    return {f"{split} {name}": count for split, count in (("train", n - 1), (held_out, 1)) for name in classes}


@pytest.mark.parametrize(
    ("train", "test", "line"),
    [
        ("meta/train.txt", "meta/test.txt", "{}"),
        ("TrainImages.txt", "TestImages.txt", "{}.jpg"),
        ("annotations/trainval.txt", "annotations/test.txt", "./images/{}.jpg"),
        ("lists/trainlist01.txt", "lists/testlist01.txt", "C:\\data\\images\\{}.jpg"),
    ],
)
def test_lists_give_class_folders_their_splits(n, train, test, line):
    for path, names in zip((train, test), in_classes(n, "images/"), strict=True):
        lines(path, map(line.format, names))
    assert listed() == divided(n)


def test_json_that_repeats_the_lists_is_no_obstacle(n):
    for split, names in zip(("train", "test"), in_classes(n, "images/"), strict=True):
        lines(f"meta/{split}.txt", names)
        write(f"in/meta/{split}.json", json.dumps({c: [name for name in names if c in name] for c in CLASSES}))
    lines("meta/classes.txt", CLASSES)
    assert listed() == divided(n)


def test_json_of_splits(n):
    train, test = in_classes(n)
    write("in/splits.json", json.dumps({"train": train, "val": test}))
    assert listed() == divided(n, "validation")


def test_tables_named_after_splits(n):
    for split, names in zip(("train", "test"), in_classes(n), strict=True):
        lines(f"{split}.csv", (f"{name}.jpg,{name.partition('/')[0]}" for name in names), "Filename,Label")
    assert listed() == divided(n)


@pytest.mark.parametrize(
    ("table", "column", "values", "held_out"),
    [
        ("metadata.csv", "split", ("train", "test"), "test"),
        ("noisy.csv", "is_valid", ("False", "True"), "validation"),
        ("info.csv", "is_train", ("1", "0"), "test"),
        ("info.csv", "subset", ("train", "Public Test"), "public_test"),
    ],
)
def test_a_column_gives_the_splits(n, table, column, values, held_out):
    rows = (f"{name}.jpg,{value}" for names, value in zip(in_classes(n), values, strict=True) for name in names)
    lines(table, rows, f"path,{column}")
    assert listed() == divided(n, held_out)


def test_a_list_of_further_images_keeps_its_name(n):
    train, rest = in_classes(n)
    lines("train.txt", train)
    lines("query.txt", rest)
    assert listed() == divided(n, "query")


def test_what_no_list_holds_out_is_train_and_what_trains_list_lacks_is_skipped(n):
    train, test = in_classes(n)
    lines("testing_list.txt", test)
    assert listed() == divided(n)
    lines("training_list.txt", train[:2])
    assert listed() == divided(2)


def test_a_card_gives_folders_their_splits(n):
    train, _ = in_classes(n)
    entries = [{"split": "train", "path": [f"{name}.jpg" for name in train]}, {"split": "test", "path": "*/s?x7.jpg"}]
    write("in/README.md", f"---\nconfigs: {json.dumps([{'config_name': 'default', 'data_files': entries}])}\n---\n")
    assert listed() == divided(n)


def test_splits_that_go_by_the_numbers_of_another_list(n):
    train, test = in_classes(n, "images/")
    lines("images.txt", (f"{id} {name}.jpg" for id, name in enumerate(train + test, 1)))
    marks = [f"{id} {int(name in train)}" for id, name in enumerate(train + test, 1)]
    lines("train_test_split.txt", marks)
    lines("bounding_boxes.txt", (f"{id} 6.0 2.0 32.0 30.0" for id in range(1, 2 * n + 1)))
    assert "train_test_split.txt seems to divide the images" in refusal()
    assert offers()["classification --split_values 0=test,1=train"] == divided(n)
    lines("train_test_split.txt", marks, "id is_train")
    assert listed() == divided(n)


def test_lists_label_images_that_have_no_folders(n):
    for split in ("trainval", "test"):
        names = [f"Breed{at}_{split}{number}" for at in (1, 2) for number in range(n)]
        files(*(f"images/{name}.jpg" for name in names))
        lines(f"annotations/{split}.txt", (f"{name} {name[5]}" for name in names))
    assert listed() == {f"{split} {at}": n for split in ("train", "test") for at in (1, 2)}


def test_folds_are_not_mixed(n):
    train, test = in_classes(n)
    for fold, (own, other) in enumerate([(train, test), (test, train)], 1):
        lines(f"labels/train{fold}.txt", own)
        lines(f"labels/test{fold}.txt", other)
    assert "divide the images in different ways" in refusal()
    assert offers()["classification --side_files test1.txt,train1.txt"] == divided(n)
    assert job_lists("classification", side_files="*1.txt") == divided(n)
    stops("classification in out --side_files train3.txt", "no side file train3.txt")


def test_the_parts_of_a_download_are_no_classes(n):
    names = {f"s_{part}{kind}{at}": (part, kind) for part in (1, 2) for kind in ("nv", "mel") for at in range(n)}
    files(*(f"skin_images_part_{part}/{name}.jpg" for name, (part, _) in names.items()))
    lines("skin_metadata.csv", (f"{name},{kind},40.5" for name, (_, kind) in names.items()), "image_id,dx,age")
    assert offers() == {"classification --label_column dx": {"train nv": 2 * n, "train mel": 2 * n}}


def test_a_table_of_any_name_outranks_the_folders(n):
    names = itertools.chain(*in_classes(n, classes=("north", "south")))
    lines("truth.csv", (f"{name}.jpg,{'ab'[name.endswith('x7')]}" for name in names), "image_name,label_name")
    assert listed() == {"train a": 2 * n - 2, "train b": 2}


NESTED = ("a/abbey", "a/airport/outdoor", "b/bakery", "b/beach/outdoor")
LEAVES = ("abbey", "a/airport/outdoor", "bakery", "b/beach/outdoor")


def test_nested_folders_need_a_depth(n):
    in_classes(n, classes=NESTED)
    assert offers() == {
        "classification --class_depth leaf": {f"train {name}": n for name in LEAVES},
        "classification --class_depth 1": {"train a": 2 * n, "train b": 2 * n},
    }


def test_a_depth_names_the_folders_of_that_level():
    in_classes(2, "train/", NESTED)
    stops("classification in out", "--class_depth", "a/abbey/")
    run("classification in out --class_depth 2")
    assert list(shardsmith.read_manifest("out").parts["train"].classes) == ["abbey", "airport", "bakery", "beach"]


def test_a_list_of_classes_chooses_the_level(n):
    in_classes(n, classes=NESTED)
    lines("ClassName.txt", (f"/{path}" for path in NESTED))
    assert listed() == {f"train {name}": n for name in LEAVES}
    lines("ClassName.txt", "ab")
    assert listed() == {"train a": 2 * n, "train b": 2 * n}


def test_a_list_of_labels_chooses_the_level(n):
    names = itertools.chain(*in_classes(n, "train/", (*NESTED, "b/beach/bar")))
    lines("train.txt", (f"train/{name}.jpg, {name.rpartition('/s')[2][0]}, {int(name[0] == 'b')}" for name in names))
    assert listed() == {f"train {name}": n for name in (*LEAVES, "bar")}


def test_folders_of_days_or_patients_leave_no_doubt(n):
    in_classes(n, classes=[f"{name}/day{day}" for name in CLASSES for day in (1, 2)])
    assert listed() == {"train pie": 2 * n, "train soup": 2 * n}


def test_the_grocery_store_has_81_classes(real_data):
    chosen, _ = guess(real_data / "grocery")
    found = listed(chosen._replace(flags={**chosen.flags, "input": real_data / "grocery"}))
    names = [line.split(",")[0] for line in (real_data / "grocery/classes.csv").read_text().splitlines()[1:]]
    assert (sorted(found), found.total()) == (sorted(f"train {name}" for name in names), 2640)


def test_masks_of_a_few_test_images_stop_the_run(n):
    for product in ("bottle", "cable"):
        files(*(f"{product}/train/good/{at}.jpg" for at in range(n)), f"{product}/test/crack/0.jpg")
        files(f"{product}/ground_truth/crack/0_mask.png", content=mask(255))
    assert offers()["classification --input_format splits_in_classes"] == divided(n + 1, classes=("bottle", "cable"))
    stops("classification in out", "ground_truth")


def test_pairs_of_two_sizes_are_no_classes(n):
    files(*(f"set_train_{name}.jpg" for at in range(1, n + 1) for name in (f"HR/{at:04}", f"LR/X4/{at:04}x4")))
    assert offers()["paired --keys set_train_HR,set_train_LR --pair_by position"] == {"train": n}


@pytest.mark.parametrize("kind", ["masks", "xml"])
def test_lists_give_the_splits_of_masks_and_boxes(n, kind):
    names = [f"k{at}" for at in range(n)]
    files(*(f"images/{name}.jpg" for name in names))
    files(
        *(f"masks/{name}.png" if kind == "masks" else f"annotations/{name}.xml" for name in names),
        content=mask(1) if kind == "masks" else VOC,
    )
    lines("train.txt", names[1:])
    lines("val.txt", names[:1])
    assert {key.split()[0]: count for key, count in listed().items()} == {"train": n - 1, "validation": 1}


def test_folders_of_masks_with_the_split_as_a_suffix(n):
    for split in ("train", "test"):
        files(*(f"images_ready_{split}/{at}.jpg" for at in range(n)))
        files(*(f"annotations_ready_{split}/{at}.png" for at in range(n)), content=mask(1))
    assert listed() == {"train": n, "test": n}


def test_two_years_of_voc_are_no_classes(n):
    for year in (2007, 2012):
        files(*(f"VOC{year}/JPEGImages/{year}_{at}.jpg" for at in range(n)))
        files(*(f"VOC{year}/Annotations/{year}_{at}.xml" for at in range(n)), content=VOC)
    assert listed() == {"train cat": 2 * n}


def test_cocos_labels_of_whole_images(n):
    names = [f"k{at}.jpg" for at in range(n)]
    files(*names)
    path = coco("in/traps.json", names, bbox=None)
    write(path, path.read_text().replace(', "bbox": null', ""))
    assert listed() == {"train cat": n}


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("label_2/{}.txt", "Car 0.00 0 -1.5 5 6 20 30 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5\n", "KITTI"),
        ("labelTxt/{}.txt", "gsd:0.1\n1 2 9 2 9 8 1 8 small-vehicle 0\n", "DOTA"),
        ("images/{}.json", '{"image": {"file_name": "a.jpg"}, "annotations": [{"bbox": [1, 2, 3, 4]}]}', "Segment Any"),
        ("via.json", '{"k0.jpg1": {"filename": "k0.jpg", "regions": [{"shape_attributes": {}}]}}', "(VIA)"),
    ],
)
def test_annotations_that_no_job_reads_are_called_by_their_format(n, name, content, words):
    files(*(f"images/k{at}.jpg" for at in range(n)))
    files(*(name.format(f"k{at}") for at in range(n)), content=content)
    assert words in refusal() and "write a source" in refusal()
    stops("detection in out", words, "write a source")
    message, ways = advised("classification")
    assert words in message and ways == {"--side_files none": {"train": n}}


@pytest.mark.parametrize(
    ("name", "words"), [("train-images-idx3-ubyte.gz", "MNIST"), ("a/1.dcm", "DICOM"), ("brain.nii.gz", "NIfTI")]
)
def test_images_that_no_job_reads_are_called_by_their_format(name, words):
    files(name, content=gzip.compress(bytes(100)))
    assert words in refusal() and "unpack" not in refusal()


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("parts.xml", '<set><image file="pie/s0x7.jpg"><part x="1"/></image></set>', "in XML of a kind"),
        ("some.txt", "pie/s0x7.jpg\n", "lists some of the images"),
        ("test_list.mat", b"MATLAB 5.0 MAT-file\0\1IM\x78\x9c\xff", "MATLAB"),
        ("datasplits.mat", b"MATLAB 5.0 MAT-file\0\1IM\x78\x9c\xff", "MATLAB"),
        ("marks.txt", "pie/s0x7.jpg 4\npie/s0x8.jpg 5\nsoup/s1x7.jpg 4\n", "--label_column 2"),
    ],
)
def test_a_file_that_names_the_images_and_is_not_understood_stops_the_run(name, content, words):
    in_classes(3)
    write(f"in/{name}", content)
    message = refusal()
    assert name in message and words in message
    assert "--side_files none to do without" in message
    run("classification in out --side_files none")
    assert sizes() == {"train": 6}


def test_matlabs_lists_of_splits_stop_the_job_as_they_stop_convert():
    in_classes(3, "Images/")
    write("in/lists/test_list.mat", b"MATLAB 5.0 MAT-file\0\1IM\x78\x9c\xff")
    stops("classification in out", "test_list.mat", "MATLAB", "write a source")


def test_the_file_of_a_flag_is_no_side_file():
    in_classes(3)
    lines("bad.txt", ["pie/s0x7.jpg"])
    run("classification in out --exclude in/bad.txt")
    assert sizes() == {"train": 5}


def test_files_about_something_else_are_no_evidence(n):
    files(*(f"{name}/{at}{place}.jpg" for place, name in enumerate(CLASSES, 1) for at in range(n)))
    lines("history.csv", (f"{at},0.5" for at in range(30)), "epoch,loss")
    lines("classes.txt", ["11 pie", "12 soup"])
    lines("sample_submission.csv", ["11.jpg,0"], "image,label")
    assert listed() == {"train pie": n, "train soup": n}


def test_class_folders_of_videos_label_their_recordings(real_data):
    for name in ("Archery", "Biking"):
        files(f"{name}/a.mp4", content=(real_data / "video/cutBunny.mp4").read_bytes())
    assert set(listed()) == {"train 0", "train 1"}
    convert()
    assert "Archery is 0, Biking is 1" in str(shardsmith.read_manifest("out"))


def test_a_column_of_labels_that_only_some_tables_have(n):
    files(*(f"images_00{part}/images/k{part}x{at}.jpg" for part in (1, 2) for at in range(n)))
    names = [f"k{part}x{at}.jpg" for at in range(n) for part in (1, 2)]
    lines("Data_Entry.csv", (f"{name},{'Mass' if 'k1' in name else 'None'}" for name in names), "Image Index,Finding")
    lines("train_val_list.txt", names[2:])
    lines("test_list.txt", names[:2])
    assert offers() == {"classification --label_column Finding": divided(n, classes=("Mass", "None"))}


def test_one_of_several_numbers_on_a_line_is_the_label():
    files(*(f"images/pet_{at}.jpg" for at in range(4)))
    rows = [f"pet_{at} {at % 2 + 1} 1 7" for at in range(4)]
    lines("annotations/list.txt", ["#Image CLASS SPECIES BREED", *rows])
    lines("annotations/trainval.txt", rows[:2])
    lines("annotations/test.txt", rows[2:])
    assert "--label_column" in refusal()
    run("classification in out --label_column 2")
    assert (sorted(column("label")), sorted(column("label", "test"))) == ([1, 2], [1, 2])


def test_a_table_labels_the_split_that_has_no_class_folders(n):
    train, _ = in_classes(n + 1, "Train/", ("0", "1"))
    files("Test/t1.jpg", "Test/t2.jpg")
    lines("Test.csv", ["64,1,Test/t1.jpg", "64,0,Test/t2.jpg"], "Width,ClassId,Path")
    assert listed() == divided(len(train) // 2 + 2, classes="01")


def test_a_held_out_list_counts_though_most_of_its_images_are_absent(n):
    lines("test.txt", [*in_classes(n)[1], *(f"pie/gone{at}" for at in range(4 * n))])
    assert listed() == divided(n)


def test_a_table_of_any_name_gives_masks_their_splits(n):
    files(*(f"images/k{at}.jpg" for at in range(n)))
    files(*(f"masks/k{at}.png" for at in range(n)), content=mask(1))
    lines("info.csv", (f"k{at},{'train' if at else 'test'}" for at in range(n)), "id,split")
    assert listed() == {"train": n - 1, "test": 1}


def test_folders_for_retrieval_are_splits(n):
    for split in ("train", "gallery", "query"):
        in_classes(n, f"{split}/")
    assert listed() == {f"{split} {name}": n for split in ("train", "gallery", "query") for name in CLASSES}


KITTI = "Car 0.00 0 -1.5 5 6 20 30 1.6 1.6 3.6 -0.6 1.7 46.7 -1.5\n"


def test_going_on_without_one_side_file_keeps_the_others(n):
    train, test = in_classes(n, "download/images/")
    lines("download/train.txt", train)
    lines("download/test.txt", test)
    files(*(f"download/label_2/{name.partition('/')[2]}.txt" for name in train + test), content=KITTI)
    assert advised("classification")[1] == {"--side_files test.txt,train.txt": divided(n)}


@pytest.mark.parametrize(("ending", "content"), [("xml", VOC), ("txt", "A pie on a plate"), ("jpg.json", "{}")])
def test_class_folders_are_read_beside_a_file_for_each_image(n, ending, content):
    files(*(f"{name}.{ending}" for name in itertools.chain(*in_classes(n))), content=content)
    assert job_lists("classification") == {"train pie": n, "train soup": n}


def test_images_whose_only_labels_are_boxes_are_not_written_without(n):
    files(*(f"images/k{at}.jpg" for at in range(n)))
    files(*(f"labels/k{at}.txt" for at in range(n)), content="0 0.5 0.5 0.2 0.2")
    message, ways = advised("classification")
    assert "shardsmith detection" in message and ways == {"--side_files none": {"train": n}}


@pytest.mark.parametrize("row", ["{}.jpg\n1\n4 3 12 14 0 0", "{}.jpg 8,8,30,30,0 9,9,20,20,1"])
def test_a_list_with_boxes_of_another_kind_stops_the_run(n, row):
    lines("train_boxes.txt", map(row.format, itertools.chain(*in_classes(n))))
    assert "train_boxes.txt" in refusal()
    assert offers() == {"classification --side_files none": {"train pie": n, "train soup": n}}


def test_matlabs_lists_give_splits(n):
    for split, names in zip(("train", "test"), in_classes(n, "Images/"), strict=True):
        matlab(f"{split}_list.mat", file_list=np.array([f"{name}.jpg" for name in names], object), note="v1")
    assert listed() == divided(n)


def test_matlabs_structs_give_labels_and_splits(n):
    rows = [(f"cars/{kind}{at:05}.jpg", 4, kind, int(not at)) for kind in (1, 2) for at in range(n)]
    files(*(path for path, *_ in rows))
    matlab("annos.mat", annotations=np.array(rows, [(name, object) for name in ("im_path", "x1", "class", "test")]))
    assert listed() == divided(n, classes="12")


def test_matlabs_labels_by_position_stop_the_run(n):
    files(*(f"jpg/image_{at:05}.jpg" for at in range(n)))
    matlab("imagelabels.mat", labels=np.arange(n))
    message, ways = advised("classification")
    assert "MATLAB" in message and ways == {"--side_files none": {"train": n}}


def test_a_list_gives_a_folder_its_split_and_another_splits_numbers_their_classes(n):
    names = itertools.chain(*in_classes(n, "data_256/", (*NESTED, "b/beach/bar")))
    lines("scenes_train_standard.txt", (f"/{name}.jpg {name.rpartition('/s')[2][0]}" for name in names))
    files("val_256/v1.jpg", "val_256/v2.jpg", "test_256/t1.jpg")
    lines("scenes_val.txt", ["v1.jpg 0", "v2.jpg 4"])
    expected = {f"train {name}": n for name in (*LEAVES, "bar")}
    assert listed() == expected | {"validation abbey": 1, "validation bar": 1, "test": 1}


def test_a_folder_that_no_splits_table_names_is_skipped(n):
    names = itertools.chain(*in_classes(n - 1, "Train/", ("00", "01")))
    lines("Train.csv", (f"{name[1]},Train/{name}.jpg" for name in names), "ClassId,Path")
    files("Test/t1.jpg", "Test/t2.jpg", "Meta/0.jpg", "Meta/1.jpg")
    lines("Test.csv", ["1,Test/t1.jpg", "0,Test/t2.jpg"], "ClassId,Path")
    lines("Test.test.csv", ["Test/t1.jpg", "Test/t2.jpg"], "Path")
    assert listed() == divided(n, classes=("00", "01"))


def test_each_of_several_sets_of_labels_is_offered(n):
    kinds = [("707-320", "Boeing"), ("Cessna 172", "Cessna")]
    for split, numbers in (("train", range(1, n)), ("test", [0])):
        rows = [(f"{34309 + 2 * at + place:07}", kind) for at in numbers for place, kind in enumerate(kinds)]
        files(*(f"data/images/{name}.jpg" for name, _ in rows))
        for at, level in enumerate(("variant", "maker")):
            lines(f"data/images_{level}_{split}.txt", (f"{name} {kind[at]}" for name, kind in rows))
    assert offers() == {
        f"classification --side_files images_{level}_test.txt,images_{level}_train.txt": divided(n, classes=classes)
        for level, classes in zip(("variant", "maker"), zip(*kinds, strict=True), strict=True)
    }


def test_a_header_below_a_count_and_splits_by_number(n):
    names = [f"{at:06}.jpg" for at in range(2 * n)]
    files(*(f"faces/{name}" for name in names))
    lines("list_attr.txt", (f"{name} -1 {at % 2 * 2 - 1:2}" for at, name in enumerate(names)), f"{2 * n}\nBald Young")
    lines("list_eval_partition.txt", (f"{name} {max(0, 2 - at // 2)}" for at, name in enumerate(names)))
    assert offers()["classification --label_column Young --split_values 0=train,1=validation,2=test"] == {
        f"{split} {label}": count
        for split, count in (("train", n - 2), ("validation", 1), ("test", 1))
        for label in (1, -1)
    }


def test_lists_label_images_beside_their_masks(n):
    for split, numbers in (("trainval", range(1, n)), ("test", [0])):
        names = [f"Breed{kind}_{at}" for kind in (1, 2) for at in numbers]
        files(*(f"images/{name}.jpg" for name in names))
        files(*(f"annotations/trimaps/{name}.png" for name in names), content=mask(1))
        lines(f"annotations/{split}.txt", (f"{name} {name[5]} 1 7" for name in names))
    assert job_lists("classification", label_column="2") == divided(n, classes="12")
    assert listed() == {"train": 2 * n - 2, "test": 2}


def test_masks_in_class_folders_are_no_samples(n):
    files(*(f"{name}_mask.png" for name in itertools.chain(*in_classes(n))), content=mask(255))
    stops("classification in out", "their masks")
    assert list(offers()) == ["segmentation", "classification --input_format class_folders"]


def test_advice_to_take_folders_for_classes_looks_through_a_wrapper(n):
    in_classes(n, "download/", ("box_train", "box_test", "extra"))
    assert list(advised("classification")[1].values())[1] == {
        f"train {name}": n for name in ("box_train", "box_test", "extra")
    }


@pytest.fixture(params=["segmentation", "detection"])
def annotated(request, n):
    """The job for `n` images `k0`, `k1` and so on, which have masks or boxes."""
    files(*(f"images/k{at}x0.jpg" for at in range(n)))
    name, content = ("masks/k{}x0.png", mask(1)) if request.param == "segmentation" else ("annotations/k{}x0.xml", VOC)
    files(*map(name.format, range(n)), content=content)
    return request.param


def test_json_of_any_name_divides_masks_and_boxes(n, annotated):
    write("in/sets.json", json.dumps({"train": [f"k{at}x0.jpg" for at in range(1, n)], "test": ["k0x0.jpg"]}))
    assert {key.split()[0]: count for key, count in listed().items()} == {"train": n - 1, "test": 1}


@pytest.mark.parametrize(
    ("name", "content"),
    [("dataset.json", '{"sets": {"test": [{"image": "k0x0.jpg"}]}}'), ("splits.mat", "MATLAB"), ("a.txt", "k0x0.jpg")],
)
def test_a_file_that_is_not_understood_stops_masks_and_boxes_too(n, annotated, name, content):
    write(f"in/{name}", content)
    message, ways = advised(annotated)
    assert name in message and ways["--side_files none"].total() == n


def test_any_table_gives_masks_and_boxes_their_columns(annotated, n, caplog):
    caplog.set_level("INFO")
    lines("scenes.txt", (f"k{at}x0 {'bath' if at else 'hall'}" for at in range(n)))
    run(f"{annotated} in out --plan")
    assert "--columns takes 2" in caplog.text
    run(f"{annotated} in out --columns 2")
    assert sorted(column("2")) == ["bath"] * (n - 1) + ["hall"]


def test_lists_divide_videos(real_data):
    names = [f"{label}/v{at}.mp4" for at in range(2) for label in ("Archery", "Biking")]
    files(*(f"videos/{name}" for name in names), content=(real_data / "video/cutBunny.mp4").read_bytes())
    for fold, (train, test) in enumerate([(names[:2], names[2:]), (names[2:], names[:2])], 1):
        lines(f"lists/trainlist0{fold}.txt", (f"{name} {1 + ('Biking' in name)}" for name in train))
        lines(f"lists/testlist0{fold}.txt", test)
    found = advised("sequences")[1]["--side_files testlist01.txt,trainlist01.txt"]
    assert set(found) == {"train 0", "train 1", "test 0", "test 1"}
