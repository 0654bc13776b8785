import json
import random
import shutil

import pytest

import shardsmith
from beam_pipelines import classification
from shardsmith import ShardsmithError, storage
from shardsmith.core.statistics import ClassStats, InputStats
from shardsmith.errors import UsageError
from shardsmith.jobs.classification import Classification
from shardsmith.samples import Rejection, Sample
from tests import support
from tests.listings import books, listing

ROWS = [(f"{name}/{name}{number}.jpg", name) for name in ("ant", "bee", "cat") for number in range(8)]


def lines(form, rows=ROWS):
    return "".join(form.format(path=path, label=label) + "\n" for path, label in rows)


def listed(table, text=None, **flags):
    if text is not None:
        support.put(table, text.encode() if isinstance(text, str) else text)
    job = Classification(input=str(table), **flags)
    items = (
        item
        for piece in job.recipe().source.pieces()
        for item in job.recipe().list_piece(piece)
        if not isinstance(item, InputStats)
    )
    return [item for item in items if item != ClassStats(are_ids=True)]


@pytest.fixture
def read(tmp_path):
    """From a table's text to each image's split and labels, and each rejection's reason."""
    for name in "abcd":
        support.put(tmp_path / f"{name}.jpg", b"")

    def read(text, **flags):
        items = listed(tmp_path / "t.csv", text, **flags)
        samples = {item.files[0].name[0]: (item.split, *item.classes) for item in items if isinstance(item, Sample)}
        return samples | {item.path.rpartition("/")[2]: item.reason for item in items if isinstance(item, Rejection)}

    return read


def test_shards_are_the_folders_wherever_and_however_the_table_is_saved(images, tmp_path):
    classification.run(images, tmp_path / "folders", num_shards=2)
    messy = "My labels;\r\n;\r\n File Name ; CLASS \r\n" + lines(' "images/{path}";{label} \r\n;\r', ROWS[::-1])
    tables = {
        images / "clean.csv": ("path,label\n" + lines("{path},{label}")).encode(),
        tmp_path / "messy.csv": messy.replace("/", "\\").encode("utf-16"),
        tmp_path / "far" / "absolute.tsv": lines(f"TRAIN\t{images}/{{path}}\t{{label}}").encode(),
        tmp_path / "far" / "up.jsonl": lines('{{"image": "../images/{path}", "label": "{label}"}}').encode(),
    }
    for table, data in tables.items():
        classification.run(support.put(table, data), tmp_path / table.stem, num_shards=2)
        assert support.shard_bytes(tmp_path / table.stem) == support.shard_bytes(tmp_path / "folders"), table


CAT_AND_DOG = {"a": ("train", "cat"), "b": ("train", "dog")}
SEVERAL = {"a": ("train", "cat", "dog"), "b": ("train", "dog")}
TWO_SPLITS = {"a": ("train", "cat"), "b": ("validation", "dog")}


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("a.jpg,cat\nb.jpg,dog", {}, CAT_AND_DOG),
        ("cat,a.jpg\ndog,./x/../b.jpg", {}, CAT_AND_DOG),
        ("a.jpg cat\nb.jpg dog", {}, CAT_AND_DOG),
        ("Labels\na.jpg,cat\nb.jpg,dog", {}, CAT_AND_DOG),
        (",file,label\n0,a.jpg,cat\n,file,label\n1,b.jpg,dog", {}, CAT_AND_DOG),
        ("id,breed\na,cat\nb,dog", {"label_column": "Breed"}, CAT_AND_DOG),
        ("photo,kind\na.jpg,cat\nb.jpg,dog", {"label_column": 2}, CAT_AND_DOG),
        ("a.jpg,cat,640\nb.jpg,dog,480", {"label_column": 2}, CAT_AND_DOG),
        ("TRAIN,a.jpg,cat\nVALIDATION,b.jpg,dog", {}, TWO_SPLITS),
        ("a.jpg,cat,training\nb.jpg,dog,val", {}, TWO_SPLITS),
        ("path,label,fold\na.jpg,cat,Train\nb.jpg,dog,valid", {"split_column": "fold"}, TWO_SPLITS),
        ("a.jpg,train\nb.jpg,bus", {}, {"a": ("train", "train"), "b": ("train", "bus")}),
        ("path,label\na.jpg,007\nb.jpg,NA", {}, {"a": ("train", "007"), "b": ("train", "NA")}),
        ('path,label\na.jpg,"tench, Tinca"', {}, {"a": ("train", "tench, Tinca")}),
        ("path,label\na.jpg,x;y", {"label_separator": "none"}, {"a": ("train", "x;y")}),
        ("path\na.jpg", {}, {"a": ("train",)}),
        ("path,width\na.jpg,3", {"label_column": "none"}, {"a": ("train",)}),
        ("path,label,split\na.jpg,cat,train\nb.jpg,,test", {}, {"a": ("train", "cat"), "b": ("test",)}),
        ("path,label\na.jpg,dog\nb.jpg,dog\na.jpg,cat", {}, SEVERAL),
        ("path,labels\na.jpg,dog; cat\nb.jpg,dog", {}, SEVERAL),
        ("path,label\na.jpg,\"['dog', 'cat']\"\nb.jpg,['dog']", {}, SEVERAL),
        ("path,label\na.jpg,['dog' 'cat']\nb.jpg,['dog']", {}, SEVERAL),
        ("path,tags\na.jpg,dog cat\nb.jpg,dog", {"label_separator": "space"}, SEVERAL),
        ("path,label\na.jpg,dog,cat\nb.jpg,dog", {"label_separator": ","}, SEVERAL),
        ("path,cat,dog\na.jpg,1,1\nb.jpg,0,1", {"label_column": "cat,dog"}, SEVERAL),
        *[
            (f"path;cat;dog\na.jpg;{yes};{yes}\nb.jpg;{no};{yes}", {"label_column": "cat,dog"}, SEVERAL)
            for yes, no in [("1.0", "0.0"), ("1,00", "0,00"), ("TRUE", "FALSE"), ("yes", "no"), ("x", ""), ("1", "-1")]
        ],
        ('{"path": "a.jpg", "cat": true, "dog": false}\n{"path": "b.jpg", "dog": true}', {}, CAT_AND_DOG),
        ("image,cat,dog\na,1.0,0.0\nb,0.0,1.0", {}, CAT_AND_DOG),
        ("path,first,second\na.jpg,1,7", {"label_column": "first,second"}, {"a": ("train", "1", "7")}),
        ("path,label,category\na.jpg,,cat\nb.jpg,,dog", {}, CAT_AND_DOG),
        ("path,label,class\na.jpg,,cat\nb.jpg,,dog", {}, CAT_AND_DOG),
        ("path,label\na.jpg,", {}, {"a": ("train",)}),
        ("path,label,Usage\na.jpg,cat,Training\nb.jpg,dog,validate", {}, TWO_SPLITS),
        ("path,label,Usage\na.jpg,cat,train\nb.jpg,dog,test", {"split_column": "none"}, CAT_AND_DOG),
        ("TRAIN,a.jpg,dog,cat\nUNASSIGNED,b.jpg,dog", {"splits": "train=1"}, SEVERAL | {"b": ("", "dog")}),
        ('{"path": "a.jpg", "label": ["dog", "cat"]}\n{"path": "b.jpg", "label": "dog"}', {}, SEVERAL),
        (
            "path,label,split\na.jpg,cat,train\nb.jpg,,train\nc.jpg,cat,\nx.jpg,cat,train\n,cat,train",
            {},
            {"a": ("train", "cat"), "b.jpg": "no_class", "c.jpg": "no_split", "x.jpg": "missing", "t.csv:6": "no_path"},
        ),
        ("path,split,group\na.jpg,,p1\nb.jpg,test,p1", {}, {"a": ("test",), "b": ("test",)}),
    ],
)
def test_forms(read, text, flags, expected):
    assert read(text, **flags) == expected


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("path,label\n", {}, "lists no image"),
        ("x,y\n1,2", {}, "Line 1 .* --path_column"),
        ("\npath,species\na.jpg,cat", {}, "Line 2 .* 'species'.* --label_column"),
        ("path,label,species\na.jpg,,cat", {}, r"'label' is empty.* 'species'.* --label_column"),
        ("path,blurry,dark\na.jpg,1,1\nb.jpg,0,0", {}, "'blurry', 'dark'.* --label_column"),
        ("path,cat,dog\na.jpg,1,0\nb.jpg,-1.0,1", {"label_column": "cat,dog"}, "Line 3 .* '-1.0' under 'cat'"),
        ("path,cat,dog\na.jpg,0.9,0.1", {"label_column": "cat,dog"}, "Line 2 .* neither yes nor no"),
        ("path,cat,dog\na.jpg,1,0\nb.jpg,#N/A,1", {"label_column": "cat,dog"}, "Line 3 .* '#N/A' under 'cat'"),
        ("path,label,class\na.jpg,1,cat", {}, "Line 1 .* both 'label' .* and 'class'"),
        ("path,label\na.jpg,cat", {"group_column": "patient"}, "no column 'patient'.* 'path', 'label'"),
        ("path,label\na.jpg,cat\nb.jpg,tench, Tinca", {}, "Line 3 .* 3 cells"),
        ("path,label\na.jpg,cat;dog", {}, "Line 2 .* one label or several.* --label_separator ';'"),
        ('path,label\na.jpg,cat\nb.jpg,dog\nc.jpg,"cat,dog"', {}, "Line 4 .* one label or several"),
        ('path,label\na.jpg,"cat\nb.jpg,dog"', {}, "Line 2 .* line break"),
        ("a.jpg,cat,640,480", {}, "Line 1 .* '640'"),
        ("0,a.jpg,cat", {}, "Line 1 .* not a split"),
        ("path,split\na.jpg,../x", {}, "Line 2 .* split's name"),
        ("path,split\na.jpg,train\n./a.jpg,test", {}, "Lines 2 and 3 .* both split"),
        ("path,split,group\na.jpg,train,p\nb.jpg,test,p", {}, "Lines 2 and 3 .* group 'p' in both"),
        ("path\nC:\\data\\gone.jpg", {}, "Line 2 .* relative to the table"),
    ],
)
def test_what_is_ambiguous_names_the_line_and_the_cause(read, text, flags, message):
    with pytest.raises(ShardsmithError, match=message):
        read(text, **flags)


def numbered(values):
    return "path;target\n" + "".join(f"{number}.jpg;{value}\n" for number, value in enumerate(values))


@pytest.mark.parametrize(
    "values",
    [
        [f"{number / 7:.3f}" for number in range(12)],
        [f"{number / 7:.2f}".replace(".", ",") for number in range(40)] + ["", "NaN"],
        [f"{number / 7:e}" for number in range(40)],
        [f"{number % 90 / 10}" for number in range(2000)],
    ],
)
def test_measurements_are_refused_unless_they_are_listed_as_classes(values, tmp_path):
    with pytest.raises(ShardsmithError, match=r"'target' of .*t.csv holds \d+ different numbers.* --classes"):
        listed(tmp_path / "t.csv", numbered(values))
    assert listed(tmp_path / "t.csv", classes=support.put(tmp_path / "classes.txt", values[1].encode()))


@pytest.mark.parametrize("values", [[number % 10 / 2 for number in range(40)], range(99), map(float, range(99))])
def test_grades_and_whole_numbers_are_classes(values, tmp_path):
    assert {item.reason for item in listed(tmp_path / "t.csv", numbered(values))} == {"missing"}


def test_a_table_says_which_column_is_which(tmp_path):
    said = books(Classification(input=support.put(tmp_path / "t.csv", b"file,age,class,set\na.jpg,3,cat,test"))).said
    assert "t.csv gives paths in column 'file'; labels in column 'class'; splits in column 'set'." in said


def test_table_flags_need_a_table(images):
    with pytest.raises(UsageError, match="--label_column is for a table"):
        listed(images, label_column="x")


def test_a_group_never_straddles_splits(images):
    text = "path,patient\n" + "".join(f"{path},p{number // 2}\n" for number, (path, _) in enumerate(ROWS))
    table = support.put(images / "t.csv", text.encode())
    samples = listing(table, group_column="patient", splits="train=0.5,test=0.5").samples
    splits = [sample.split for sample in sorted(samples)]
    assert splits[::2] == splits[1::2]
    assert set(splits) == {"train", "test"}


def test_a_sample_keeps_its_split_when_rows_are_added(images):
    def splits(rows):
        samples = listed(images / "t.csv", lines("{path},{label}", rows), splits="train=0.5,test=0.5")
        return {(sample.location, sample.split) for sample in samples}

    assert splits(ROWS[:8]) < splits(ROWS)


def test_paths_may_start_elsewhere(images, tmp_path):
    text = lines("{path},{label}")
    above = listed(images / "lists" / "t.csv", text)
    assert above == listed(tmp_path / "t.csv", text, image_root=images) == listed(images / "t.csv", text)
    support.put(tmp_path / "other/t.csv", text.encode())
    with pytest.raises(ShardsmithError, match=r"24 rejected.*ant0.jpg: line 1 .* no such file"):
        classification.run(tmp_path / "other/t.csv", tmp_path / "out")


@pytest.mark.parametrize("name", ["{}", "{}.jpg", "C:\\data\\photos\\{}.jpg", "/home/ann/photos/{}.JPG"])
def test_a_table_finds_the_same_images_as_the_input_and_beside_them(tmp_path, name):
    for path in ("part_1/photos/k1.jpg", "part_2/photos/k2.jpg"):
        support.put(tmp_path / path, b"")
    table = support.put(tmp_path / "t.csv", f"image,label\n{name.format('k1')},a\n{name.format('k2')},b".encode())
    assert listing(table).labels == listing(tmp_path).labels == {"k1": "train a", "k2": "train b"}


def test_accents_are_found_in_either_spelling(tmp_path):
    support.put(tmp_path / "e\u0301.jpg", b"")
    [sample] = listed(tmp_path / "t.csv", "é.jpg,cat")
    assert sample.files[0].name == "e\u0301.jpg"
    assert listed(tmp_path / "t.csv", "e\u0301.jpg,cat") == [sample]


def test_labels_that_look_alike_stay_apart_with_a_warning(read, caplog):
    assert read("a.jpg,big cat\nb.jpg,Big\xa0cat") == {"a": ("train", "big cat"), "b": ("train", "Big\xa0cat")}
    assert "'big cat' (line 1) and 'Big\\xa0cat' (line 2)" in caplog.text


def test_several_labels_a_class_list_and_a_missing_file_reach_the_dataset(images, out):
    text = "path,labels\nant/ant0.jpg,007|NA\nant/ant1.jpg,NA|x\nant/ant2.jpg,\nant/ant3.jpg,x\ngone.jpg,NA\n"
    classes = support.put(images / "classes.txt", b"NA\n007\n")
    summary = classification.run(support.put(images / "t.csv", text.encode()), out, classes=classes)

    assert (summary.counts.written, summary.counts.skipped, summary.counts.rejected) == (3, 1, 1)
    [rejection] = support.read_log(out, "rejected")
    assert (rejection["path"], rejection["reason"]) == (str(images / "gone.jpg"), "missing")
    assert "line 6" in rejection["detail"]
    loaded = {
        sample["filename"]: (list(sample["labels"]), list(sample["class_names"]))
        for sample in shardsmith.load(out).as_numpy_iterator()
    }
    assert loaded == {b"ant0.jpg": ([1, 0], [b"007", b"NA"]), b"ant1.jpg": ([0], [b"NA"]), b"ant2.jpg": ([], [])}


def test_gcs_paths_are_checked_by_one_listing(images, tmp_path, bucket, proxy):
    support.upload(images, f"{bucket}/in")
    rows = [*ROWS, ("ant/gone.jpg", "ant")]
    table = support.put(tmp_path / "t.csv", lines(f"TRAIN,{bucket}/in/{{path}},{{label}}", rows).encode())
    proxy.requests.clear()
    assert [item.reason for item in listed(table) if isinstance(item, Rejection)] == ["missing"]
    assert len(proxy.requests) == 1

    storage.write_bytes(f"{bucket}/lists/t.csv", lines("../in/{path},{label}", rows).encode())
    classification.run(f"{bucket}/lists/t.csv", tmp_path / "remote")
    classification.run(images, tmp_path / "local")
    assert support.shard_bytes(tmp_path / "remote") == support.shard_bytes(tmp_path / "local")


def test_a_few_rows_do_not_list_a_huge_folder(images, tmp_path, bucket, proxy, monkeypatch):
    support.upload(images, f"{bucket}/in")
    monkeypatch.setattr("shardsmith.sources.table.table_paths._LEAST_LISTED", 4)
    monkeypatch.setattr("shardsmith.sources.table.table_paths._LISTED_PER_PATH", 1)
    proxy.page_size = 5
    proxy.requests.clear()
    items = listed(tmp_path / "t.csv", f"{bucket}/in/ant/ant0.jpg\n{bucket}/in/cat/cat7.jpg\n{bucket}/in/cat/x.jpg\n")
    assert [type(item) for item in items] == [Sample, Sample, Rejection]
    assert len(proxy.requests) == 3  # one page, and the two paths that were not on it


def test_real_tables(real_data, out):
    summary = classification.run(real_data / "csv/tfrecorder/test_data/data.csv", out)
    assert {part.name: part.records for part in summary.parts} == {"train": 2, "validation": 2, "test": 2}
    assert json.loads((out / "_meta/manifest.json").read_text())["parts"]["test"]["classes"] == {"cat": 0, "goat": 1}
    shutil.rmtree(out)
    with pytest.raises(ShardsmithError, match="no such file"):
        classification.run(real_data / "csv/samples/data.csv", out)


def test_damaged_tables_give_a_result_or_a_message(read):
    seeds = [
        b'Title\nsplit,path,labels,group\nTRAIN,a.jpg,"x;y",p\nTEST,b.jpg,"[\'y\']",q\n',
        b"TRAIN;a.jpg;x;y\r\nTEST;b.jpg;y\r\n",
        b'{"path": "a.jpg", "label": ["x", 1]}\n{"path": "b", "label": "y", "split": "test"}\n',
        "path\tlabel\na.jpg\tx\n".encode("utf-16"),
    ]
    pieces = [bytes([byte]) for byte in b'",;|\t\r\n\0 []{}\\/.\xff\xe9'] + [b"sep=", b"../", b"\\ud800", b"x" * 300]
    outcomes = set()
    for seed in range(800):
        chance = random.Random(seed)
        data = bytearray(chance.choice(seeds))
        for _ in range(chance.randrange(1, 5)):
            start = chance.randrange(len(data) + 1)
            data[start : start + chance.choice([0, 0, 1, 8])] = chance.choice([b"", *pieces])
        try:
            outcomes.add(type(read(bytes(data))))
        except ShardsmithError as error:
            assert "t.csv" in str(error), seed
            outcomes.add(ShardsmithError)
    assert outcomes == {dict, ShardsmithError}
