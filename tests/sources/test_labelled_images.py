"""The layouts that `classification` recognises. Every input is tried as a folder and as an archive."""

import logging
import random

import pytest

from beam_pipelines import classification
from shardsmith import ShardsmithError, UsageError
from shardsmith.formats import tables
from tests import support
from tests.listings import listing
from tests.mini_imagenet import tar_bytes, zip_bytes


def files_of(images, texts=()):
    """From paths that spaces divide, with `.jpg` implied, and the texts of other files."""
    files = {name if "." in name else f"{name}.jpg": b"" for name in images.split()}
    return files | {name: text.encode() if isinstance(text, str) else text for name, text in dict(texts).items()}


def make(folder, images, texts=()):
    for name, data in files_of(images, texts).items():
        support.put(folder / name, data)
    return folder


@pytest.fixture(params=["folder", "zip"])
def read(request, tmp_path):
    def read(images, texts=(), missing=0, **flags):
        files = files_of(images, texts)
        is_packed = request.param == "zip"
        path = support.put(tmp_path / "in.zip", zip_bytes(files)) if is_packed else make(tmp_path / "in", images, texts)
        found = listing(path, **flags)
        assert found.listed == len(files) + missing
        assert len({(sample.split, sample.key) for sample in found.samples}) == len(found.samples)
        return found

    return read


PETS = {"a": "train cat", "b": "train dog"}
SPLIT_PETS = PETS | {"c": "test cat"}
BARE = {"a": "train", "b": "test"}


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        ("Training/cat/a Training/dog/b Testing/cat/c", SPLIT_PETS),
        ("train_set/cat/a train_set/dog/b TestImages/cat/c", SPLIT_PETS),
        ("v1/pets/train/cat/a v1/pets/train/dog/b v1/pets/test/cat/c v1/README.md", SPLIT_PETS),
        ("train/train/cat/a train/train/dog/b train/test/cat/c", SPLIT_PETS),
        ("train/pets/cat/a train/pets/dog/b test/images/cat/c", SPLIT_PETS),
        ("train/cat/a train/dog/b test/cat/2020/c test/cat/2021/d", SPLIT_PETS | {"d": "test cat"}),
        ("cat/train/a dog/train/b cat/test/c cat/notes.txt", SPLIT_PETS),
        (
            "seg_train/seg_train/cat/a seg_train/seg_train/dog/b seg_test/seg_test/cat/c seg_pred/seg_pred/d",
            SPLIT_PETS | {"d": "predict"},
        ),
        ("train/cat/a train/dog/b test/unknown/c", PETS | {"c": "test"}),
        ("train/cat/a train/dog/b dev/cat/c", PETS | {"c": "dev cat"}),
        ("train/train/a test1/test1/b", BARE),
        ("train/images/a train/labels/a.txt test/images/b", BARE),
        ("images/train/a images/test/b labels/train/a.txt", BARE),
        ("PetImages/cat/a PetImages/dog/b __MACOSX/PetImages/._a docs/notes.txt", PETS),
        ("pets/cat/a pets/dog/b pets/cover logo.png", PETS | {"cover": "no_class", "logo": "no_class"}),
        ("images/a images/b", {"a": "train", "b": "train"}),
        ("a JPEGImages/b", {"a": "train", "b": "train"}),
        ("a eval/results.txt", {"a": "train"}),
        # These only look odd.
        ("cat/a", {"a": "train cat"}),
        ("cat/a cat/more/b", {"a": "train cat", "b": "train cat"}),
        ("cat/a cat/test/b", {"a": "train cat", "b": "train cat"}),
        ("cat/images/a dog/images/b", PETS),
        ("cat/train/a dog/old/b", PETS),
        ("bullet_train/a test_tube/b", {"a": "train bullet_train", "b": "train test_tube"}),
        ("training/a match/b", {"a": "train training", "b": "train match"}),
        ("dev/x/a prod/x/b", {"a": "train dev", "b": "train prod"}),
        ("photos/a drawings/b", {"a": "train photos", "b": "train drawings"}),
        ("mask/a no_mask/b", {"a": "train mask", "b": "train no_mask"}),
        ("val/cat/a valid/dog/b", {"a": "validation cat", "b": "validation dog"}),
    ],
)
def test_folders(read, images, expected):
    assert read(images).labels == expected


@pytest.mark.parametrize(
    ("images", "sign", "format", "expected"),
    [
        ("Training/cat/a Training/dog/b extra/cat/c", "beside extra/", "split_folders", PETS),
        ("training/x/a match/x/b", "beside match/", "class_folders", {"a": "train training", "b": "train match"}),
        (
            "trainA/a trainB/c testA/b testB/d",
            "both name the split",
            "split_folders",
            BARE | {"c": "train", "d": "test"},
        ),
        ("images/a masks/b", "images and their masks", "class_folders", {"a": "train images", "b": "train masks"}),
    ],
)
def test_two_readings_stop_the_run_until_one_is_named(read, images, sign, format, expected):
    with pytest.raises(ShardsmithError, match=f"{sign}.*--input_format {format}"):
        read(images)
    assert read(images, input_format=format).labels == expected


def test_a_named_layout_is_taken_at_its_word(tmp_path):
    folder = make(tmp_path, "cat/young/a cat/old/b")
    assert listing(folder).labels == {"a": "train young", "b": "train old"}
    assert set(listing(folder, input_format="unlabelled").labels.values()) == {"train"}
    assert set(listing(folder, input_format="class_folders").labels.values()) == {"train cat"}
    assert set(listing(folder, classes=support.put(tmp_path / "list", b"cat")).labels.values()) == {"train cat"}
    table = support.put(tmp_path / "rows.dat", b"cat/old/b.jpg,dog")
    assert listing(table, input_format="table", splits="test=1").labels == {"b": "test dog"}
    for format, cause in [("split_folders", "no folder that is named as a split"), ("metadata", "no table beside")]:
        with pytest.raises(ShardsmithError, match=cause):
            listing(folder, input_format=format)
    with pytest.raises(UsageError, match="--label_column is for a table"):
        listing(folder, input_format="class_folders", label_column="x")


def test_a_class_of_the_dataset_is_no_wrapper_in_an_append(tmp_path, out):
    classification.run(support.make_classes(tmp_path / "old", each=1), out)
    found = listing(make(tmp_path / "new", "cat/monday/a cat/tuesday/b"), output=str(out), append=True)
    assert found.labels == {"a": "train cat", "b": "train cat"}


def test_wrappers_change_no_key(read):
    assert {sample.key for sample in read("v1/pets/train/cat/a v1/pets/val/dog/b").samples} == {
        "train/cat/a.jpg",
        "val/dog/b.jpg",
    }


def test_the_run_says_what_it_understood(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    found = listing(make(tmp_path, "pets/Training/cat/a pets/Training/dog/b pets/Testing/c"))
    assert found.stats.understood == [
        "The folders are classes (test has none), inside pets/; Testing/ is test, Training/ is train."
    ]
    assert caplog.messages == ["Found the splits train, test, and 2 classes: 'cat', 'dog'."]


@pytest.mark.parametrize(
    ("images", "warning"),
    [
        (" ".join(f"p{number}/{number}" for number in range(30)), "30 classes for 30 labels"),
        ("train/cat/a train/dog/b val/Cats/c", "No class of validation is in train"),
        ("train/a test/b " + " ".join(f"word{number}/c" for number in range(9)), "Taking test and train for classes"),
    ],
    ids=lambda text: text[:20],
)
def test_odd_classes_convert_with_a_warning(read, caplog, images, warning):
    assert len(read(images).samples) == len(images.split())
    assert warning in caplog.text


TWO_ROWS = "file_name,label\na.jpg,cat\nb.jpg,dog\n"
TINY_IMAGENET = {"val/val_annotations.txt": "c.JPEG\tdog\t0\t32\t44\t62\nd.JPEG\tcat\t5\t5\t57\t59\n"}


@pytest.mark.parametrize(
    ("images", "texts", "expected"),
    [
        ("a b", {"metadata.csv": TWO_ROWS}, PETS),
        ("pets/a pets/b", {"pets/Labels.csv": TWO_ROWS.replace(",", ";").encode("utf-16")}, PETS),
        ("images/a images/b", {"labels.csv": "id,label\na,cat\nb,dog"}, PETS),
        ("train/a train/b test/c", {"train/metadata.csv": TWO_ROWS}, PETS | {"c": "test"}),
        (
            "train/x/a train/x/b train/y/c",
            {"train/metadata.csv": "file_name,label\nx/a.jpg,cat\n.\\x\\b.jpg,dog\ny/c.jpg,cat"},
            PETS | {"c": "train cat"},
        ),
        (
            "train/a test/c",
            {"metadata.jsonl": '{"file_name":"train/a.jpg","label":"cat"}\n{"file_name":"test/c.jpg","label":"cat"}'},
            {"a": "train cat", "c": "test cat"},
        ),
        (
            "train/a valid/b",
            {
                "train/_classes.csv": "filename, cat, set\na.jpg, 1, 1",
                "valid/_classes.csv": "filename, cat, set\nb.jpg, 0, 1",
            },
            {"a": "train cat set", "b": "validation set"},
        ),
        (
            "images/a images/b images/c",
            {"train.csv": TWO_ROWS, "test.csv": "id,age\nc,3"},
            PETS | {"c": "test"},
        ),
        (
            "train/cat/images/a train/dog/images/b val/images/c.JPEG val/images/d.JPEG test/images/e",
            TINY_IMAGENET,
            PETS | {"c": "validation dog", "d": "validation cat", "e": "test"},
        ),
    ],
)
def test_tables_beside_the_images(read, images, texts, expected):
    found = read(images, texts)
    assert (found.labels, found.unread) == (expected, [])


def test_a_training_table_labels_the_training_image_of_a_name(read):
    texts = {"train.csv": "image_id,label\n1,cat", "sample_submission.csv": "image_id,label\n1,dog"}
    found = read("train_images/1 test_images/1", texts)
    assert {(sample.key, sample.classes) for sample in found.samples} == {
        ("train_images/1.jpg", ("cat",)),
        ("test_images/1.jpg", ()),
    }
    assert found.unread == ["sample_submission.csv"]


@pytest.mark.parametrize(
    ("images", "table", "expected"),
    [
        ("cat/a dog/b", "file_name,label\ncat/a.jpg,Cat\ndog/b.jpg,Dog", PETS),
        ("cat/a dog/b", "file_name,label\ncat/a.jpg,1\ndog/b.jpg,0", PETS),
        ("cat/a dog/b", "file_name,camera\ncat/a.jpg,x\ndog/b.jpg,y", PETS),
        ("cat/a dog/b", '"broken\nx', PETS),
        ("a", "file_name,text\na.jpg,A cat on a mat", {"a": "train"}),
        ("a", "label,legs\ncat,4", {"a": "train"}),
    ],
)
def test_a_table_that_adds_no_labels_is_named_and_not_read(read, images, table, expected):
    found = read(images, {"metadata.csv": table})
    assert (found.labels, found.unread) == (expected, ["metadata.csv"])


def test_rows_without_images_and_images_without_rows_are_accounted_for(read, caplog):
    found = read("val/a val/c val/d", {"val/metadata.csv": TWO_ROWS + "d.jpg,"}, missing=1)
    assert found.labels == {"a": "validation cat", "b": "missing", "d": "no_class"}
    assert (found.stats.rejected, found.stats.skipped) == ({"validation": 2}, {"validation": 1})
    assert "Skipping 1 image that no table names" in caplog.text


@pytest.mark.parametrize(
    ("images", "texts", "message", "flags"),
    [
        ("a b", {"metadata.csv": TWO_ROWS.replace("label", "breed")}, "--label_column", {"label_column": "breed"}),
        ("n1/a n2/b", {"metadata.csv": TWO_ROWS}, "n1/ the class 'cat'.* metadata", {"input_format": "metadata"}),
        ("n1/a n2/b", {"n1/a.cls": "cat", "n2/b.cls": "dog"}, "webdataset", {"input_format": "webdataset"}),
    ],
)
def test_labels_in_doubt_name_the_flag_that_settles_them(read, images, texts, message, flags):
    with pytest.raises(ShardsmithError, match=message):
        read(images, texts)
    assert read(images, texts, **flags).labels == PETS


def test_a_row_never_takes_the_image_of_another_split(read):
    texts = {"train/metadata.csv": TWO_ROWS, "val/metadata.csv": "file_name,label\nc.jpg,cat\nb.jpg,cat"}
    found = read("train/a train/b val/c", texts, missing=1)
    assert [(rejection.reason, rejection.split) for rejection in found.rejections] == [("missing", "validation")]


@pytest.mark.parametrize("table", ["", "file_name,label", "file_name,label\nold/b.jpg,cat"])
def test_metadata_that_names_no_image_is_refused(read, table):
    with pytest.raises(ShardsmithError, match=r"names none of the images.* --side_files none"):
        read("a", {"metadata.csv": table})


def test_a_row_that_fits_two_images_is_refused(read):
    with pytest.raises(ShardsmithError, match=r"Line 2 .* could mean a.jpg or a.png"):
        read("a.jpg a.png", {"labels.csv": "id,label\na,cat"})


def test_two_tables_of_one_image_are_refused(read):
    with pytest.raises(ShardsmithError, match=r"Both .*labels.csv and .*metadata.csv name"):
        read("a b", {"labels.csv": TWO_ROWS, "metadata.csv": TWO_ROWS})


def test_numbers_in_class_files_are_the_ids(read):
    texts = {"a.cls": "2\n", "b.CLS": "\ufeff10\r\n", "c.cls": "007", "d.cls": "1\n2", "e.cls": "", "a.json": "{}"}
    found = read("a b.input.png c d e f", texts)
    assert found.ids == {"2": 2, "7": 7, "10": 10}
    assert found.labels == {
        "a": "train 2",
        "b": "train 10",
        "c": "train 7",
        "d": "bad_label",
        "e": "no_class",
        "f": "no_class",
    }
    assert found.unread == ["a.json"]


def test_a_class_list_names_the_numbers_in_class_files(read, tmp_path):
    classes = support.put(tmp_path / "names.txt", b"dog\ncat\n")
    found = read("0/a 0/b 1/c", {"0/a.cls": "1", "0/b.cls": "0", "1/c.cls": "1"}, classes=classes)
    assert (found.labels, found.ids) == (PETS | {"c": "train cat"}, {"dog": 0, "cat": 1})


def test_class_files_that_repeat_the_folders_leave_them_their_names(read):
    assert read("cat/a dog/b", {"cat/a.cls": "1", "dog/b.cls": "0"}).labels == PETS


def test_no_image_is_parted_from_its_class_file_in_a_long_tar(tmp_path):
    files = {f"{number}.{kind}": b"3" for number in range(1500) for kind in ("jpg", "json", "cls")}
    assert set(listing(support.put(tmp_path / "a.tar", tar_bytes(files))).labels.values()) == {"train 3"}


@pytest.mark.parametrize(("pattern", "listed"), [("", 7), ("/*.tar", 6)])
def test_a_folder_or_a_glob_of_webdataset_shards(tmp_path, pattern, listed):
    shards = {"pets-train-0.tar": b"0", "pets-train-1.tar": b"1", "pets-test-0.tar": b"-1"}
    make(tmp_path, "_info.json", {name: tar_bytes({"0.cls": label, "0.jpg": b""}) for name, label in shards.items()})
    found = listing(f"{tmp_path}{pattern}")
    assert sorted(sample[:2] + sample.classes for sample in found.samples) == [
        ("pets-test-0.tar/0.jpg", "test"),
        ("pets-train-0.tar/0.jpg", "train", "0"),
        ("pets-train-1.tar/0.jpg", "train", "1"),
    ]
    assert found.listed == listed


def test_other_archives_are_named_and_not_read(tmp_path):
    make(tmp_path, "cat/a", {f"cat/{name}.tar": tar_bytes({"b.jpg": b""}) for name in "xy"})
    found = listing(tmp_path)
    assert (found.labels, found.listed, found.stats.unread) == ({"a": "train cat"}, 3, {"archive": 2})
    with pytest.raises(ShardsmithError, match="--input_format webdataset to do without labels"):
        listing(tmp_path / "cat" / "*.tar")
    assert listing(tmp_path / "cat" / "*.tar", input_format="webdataset").splits == {"train": 2}


def test_data_that_is_not_read_is_named_and_clutter_is_not(read):
    others = "source_1.parquet a.tfrecord-00000-of-00002 README.txt LICENSE-data.txt .git/lfs/x/y.json cat/Thumbs.db"
    assert read(f"cat/a {others}").unread == ["a.tfrecord-00000-of-00002", "source_1.parquet"]


def test_every_file_of_any_tree_is_listed_once(tmp_path):
    steps = ["train", "Testing", "val", "seg_pred", "images", "masks", "cat", "dog", ".git"]
    formats = [None] * 4 + ["split_folders", "splits_in_classes", "class_folders", "unlabelled", "webdataset"]
    converted = 0
    for seed in range(400):
        chance, files = random.Random(seed), {}
        some = chance.sample(steps, 4)
        for number in range(chance.randint(1, 6)):
            stem = "/".join([*chance.choices(some, k=chance.choice([0, 1, 2, 2, 2, 3])), str(number)])
            files |= {f"{stem}.{kind}": b"1" for kind in chance.choice([["jpg"]] * 6 + [["txt"], ["jpg", "cls"]])}
        if chance.random() < 0.3:
            files["metadata.csv"] = "".join(f"{name},ant\n" for name in files if name.endswith("0.jpg")).encode()
        try:
            found = listing(make(tmp_path / str(seed), "", files), input_format=chance.choice(formats))
        except ShardsmithError as error:
            assert any(flag in str(error) for flag in ("--input", "--class_depth", "--side_files")), seed
            continue
        converted += 1
        assert found.listed == len(files), seed
        assert len({sample.location for sample in found.samples}) == len(found.samples), seed
    assert converted > 250


def test_a_glob_lists_each_match_once(tmp_path):
    found = listing(f"{make(tmp_path, 'cat/a cat/x/x/b dog/c.png dog/d dog/.e.jpg')}/**/**/*.jpg")
    assert (found.labels, found.listed) == ({"a": "train cat", "b": "train cat", "d": "train dog"}, 4)


@pytest.mark.parametrize(
    ("images", "texts", "split", "expected"),
    [
        ("cat/a dog/b", {}, "val", {"a": "validation cat", "b": "validation dog"}),
        ("a b", {"metadata.csv": TWO_ROWS}, "extra", {"a": "extra cat", "b": "extra dog"}),
        ("Training/cat/a Training/dog/b Training/d Testing/cat/c", {}, "test", {"c": "test cat"}),
        ("a b", {"labels.csv": "path,label,split\na.jpg,cat,train\nb.jpg,dog,test"}, "test", {"b": "test dog"}),
    ],
)
def test_split_names_the_input_or_chooses_among_its_splits(read, images, texts, split, expected):
    assert read(images, texts, split=split).labels == expected


def test_a_split_that_the_input_lacks_is_refused(tmp_path):
    with pytest.raises(UsageError, match="nothing for --split test, only for train, validation"):
        classification.run(make(tmp_path / "in", "train/cat/a val/cat/b"), tmp_path / "out", split="test")
    with pytest.raises(UsageError, match="--split or --splits"):
        listing(tmp_path, split="test", splits="train=1")


def test_a_class_list_is_read_once_however_many_folders_there_are(tmp_path, monkeypatch):
    reads, read_names = [], tables.read_class_names
    monkeypatch.setattr(tables, "read_class_names", lambda *arguments: reads.append(1) or read_names(*arguments))
    classes = support.put(tmp_path / "classes.txt", b"ant\nbee\ncat")
    assert len(listing(make(tmp_path / "in", "ant/a bee/b cat/c"), classes=classes).samples) == 3
    assert len(reads) == 1


def test_labels_beside_the_images_reach_the_records_from_gcs(tmp_path, bucket, out):
    images = {f"{name}.jpg": support.encoded(support.picture(seed)) for seed, name in enumerate("abcd")}
    texts = {f"pets/train/{name}": data for name, data in images.items()} | {"pets/train/metadata.csv": TWO_ROWS}
    summary = classification.run(support.upload(make(tmp_path / "in", "", texts), f"{bucket}/in"), out)
    records = support.read_examples(out.glob("train-*"))
    assert {(*row["image/encoded"], *row["image/class/text"]) for row in records} == {
        (images["a.jpg"], b"cat"),
        (images["b.jpg"], b"dog"),
    }
    assert summary.counts.listed == 5


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        ("1_train/cat/a 1_train/dog/b 2_test/cat/c", SPLIT_PETS),
        ("train/cat/a train/dog/b tests/cat/c", SPLIT_PETS),
        ("training/cat/a training/dog/b evaluation/cat/c", PETS | {"c": "evaluation cat"}),
        ("01_bus/a 02_train/b 03_test/c", {"a": "train 01_bus", "b": "train 02_train", "c": "train 03_test"}),
    ],
)
def test_numbered_and_rarer_names_of_splits(read, images, expected):
    assert read(images).labels == expected


def test_photos_and_mask_are_classes_among_many(read):
    assert len(read("cap/a hat/b mask/c photos/d wig/e").ids) == 5


def test_metadata_that_joins_class_folders_needs_the_flag(tmp_path):
    table = {"metadata.csv": "file_name,category\ncat/a.jpg,pet\ndog/b.jpg,pet\n"}
    with pytest.raises(ShardsmithError, match="--input_format metadata to take its names"):
        listing(make(tmp_path / "classes", "cat/a dog/b", table))
    table = {"metadata.csv": "file_name,category\npart1/a.jpg,pet\npart2/b.jpg,pet\n"}
    assert listing(make(tmp_path / "batches", "part1/a part2/b", table)).ids == {"pet": 0}


@pytest.mark.parametrize(
    ("first", "second", "warnings"),
    [("cat", "Cat", 1), ("cat", "cat:", 1), ("caf\xe9", "cafe\u0301", 1), ("a", "A", 0), ("C", "C++", 0)],
)
def test_classes_that_look_alike_get_one_warning(tmp_path, caplog, first, second, warnings):
    listing(make(tmp_path / "folders", f"train/{first}/a train/dog/b test/{second}/c test/dog/d"))
    assert caplog.text.count("look alike") == warnings
    listing(make(tmp_path / "table", "a b", {"labels.csv": f"path,label\na.jpg,{first}\nb.jpg,{second}\n"}))
    assert caplog.text.count("look alike") == 2 * warnings


def test_labels_that_pandas_made_floats_are_ids_like_other_whole_numbers(tmp_path):
    found = listing(make(tmp_path, "a b", {"labels.csv": "id_code,label\na,2.0\nb,10.0\n"}))
    assert found.ids == {"2.0": 2, "10.0": 10}


def test_a_missing_value_that_became_a_class_is_warned_of(tmp_path, caplog):
    listing(make(tmp_path, "a b", {"labels.csv": "path,label\na.jpg,cat\nb.jpg,NA\n"}))
    assert "'NA' is taken for a class" in caplog.text
