"""Parquet files with embedded images, written by pyarrow as Hugging Face's `datasets` lays them out."""

import json
import logging

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardsmith
from beam_pipelines.classification import run
from shardsmith import ShardsmithError, storage
from shardsmith.core.encoding import map_samples
from shardsmith.core.parts import Work
from shardsmith.errors import StorageError
from shardsmith.formats import parquet
from shardsmith.samples import Rejection
from shardsmith.sources.shards import parquet_rows
from tests import support
from tests.listings import listing
from tests.mini_imagenet import tar_bytes, zip_bytes

IMAGE = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
TRAIN, TEST = "data/train-00000-of-00001.parquet", "data/test-00000-of-00001.parquet"
CARD = """---
dataset_info:
- config_name: other
  features: [{name: label, dtype: {class_label: {names: [a, b]}}}]
- config_name: data
  features:
  - name: image
    dtype: image
  - name: label
    dtype:
      class_label:
        names:
          '0': no
          '1': 007
---
# Pets
"""


def images(count, first=0):
    return pa.array([{"bytes": b"%d" % n, "path": f"in/{n}.jpg"} for n in range(first, first + count)], IMAGE)


def write(path, names=None, options=None, **columns):
    """`names` are those of the classes, by column."""
    if not {"image", "img"} & columns.keys():
        columns = {"image": images(len(next(iter(columns.values()))))} | columns
    table = pa.table({name: cells for name, cells in columns.items() if cells is not None})
    if names:
        features = {column: {"names": each, "_type": "ClassLabel"} for column, each in names.items()}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, **{"row_group_size": 2} | (options or {}))
    return path


def rows(found):
    return [" ".join([sample.split, *sample.classes]) for sample in found.samples]


def contents(found):
    read = map_samples(lambda _, data: data[0], found.samples, Work())
    return [item.reason if isinstance(item, Rejection) else item for item in read]


def test_a_repository_as_downloaded(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_rows, "PIECE_ROWS", 2)
    names = {"label": ["zebra", "crane", "ant", "crane"]}
    write(tmp_path / TRAIN, names, label=[0, 2, -1, 3, 4])
    write(tmp_path / TEST, names, label=[-1, -1])
    write(tmp_path / "data/extra-00000-of-00001-8b1f.parquet", names, label=[1])
    for name in ("README.md", ".gitattributes", ".cache/huggingface/x.parquet"):
        support.put(tmp_path / name, b"")
    found = listing(tmp_path, label_offset=1)
    assert rows(found) == ["extra crane (1)", "test", "test", "train zebra", "train ant", "train crane (3)"]
    assert found.ids == {"zebra": 1, "crane (1)": 2, "ant": 3, "crane (3)": 4}
    assert contents(found) == [b"0", b"0", b"1", b"0", b"1", b"3"]
    assert [rejection[:2] for rejection in found.rejections] == [
        (f"{tmp_path}/{TRAIN}/row 2/2.jpg", "no_class"),
        (f"{tmp_path}/{TRAIN}/row 4/4.jpg", "bad_label"),
    ]
    assert (found.listed, found.unread) == (11, [])


@pytest.mark.parametrize("path", ["", TRAIN, "data/*.parquet"])
@pytest.mark.parametrize("card", [CARD.encode(), CARD.replace("\n", "\r\n").encode("utf-8-sig"), CARD.encode("utf-16")])
def test_the_readme_names_the_classes_if_the_file_does_not(tmp_path, path, card):
    write(tmp_path / TRAIN, label=[1, 0])
    support.put(tmp_path / "README.md", card)
    found = listing(tmp_path / path)
    assert (rows(found), found.ids) == (["train 007", "train no"], {"no": 0, "007": 1})


@pytest.mark.parametrize(
    ("columns", "flags", "classes", "ids"),
    [
        ({"label": [7, 2]}, {}, ["7", "2"], {"2": 2, "7": 7}),
        ({"Label": [7.0, 2.0]}, {}, ["7", "2"], {"2": 2, "7": 7}),
        ({"class": pa.array(["b", "a"]).dictionary_encode()}, {}, ["b", "a"], {"a": 0, "b": 1}),
        ({"labels": [[3, 1], []]}, {}, ["1 3", ""], {"1": 1, "3": 3}),
        ({"coarse_label": [1, 1], "fine_label": [4, 5]}, {}, ["4", "5"], {"4": 4, "5": 5}),
        ({"coarse_label": [1, 1], "fine_label": [4, 5]}, {"label_column": "coarse_label"}, ["1", "1"], {"1": 1}),
        ({"names": {"breed": ["y", "x"]}, "id": [8, 9], "breed": [1, 1]}, {}, ["x", "x"], {"y": 0, "x": 1}),
        ({"label": [1, 2]}, {"label_column": "none"}, ["", ""], {}),
        ({"img": images(2)}, {}, ["", ""], {}),
    ],
)
def test_kinds_of_label(tmp_path, columns, flags, classes, ids):
    found = listing(write(tmp_path / "a.parquet", **columns), **flags)
    assert ([" ".join(sample.classes) for sample in found.samples], found.ids) == (classes, ids)


def test_a_class_list_names_bare_numbers(tmp_path):
    classes = support.put(tmp_path / "names.txt", b"dog\ncat\n")
    assert rows(listing(write(tmp_path / "a.parquet", label=[1, 0]), classes=classes)) == ["train cat", "train dog"]


@pytest.mark.parametrize("kind", [pa.binary(), pa.large_binary()])
def test_the_image_column_may_be_plain_bytes_or_be_chosen(tmp_path, kind):
    path = write(tmp_path / "a.parquet", edges=pa.array([b"x", None], kind), image=images(2), label=[0, 1])
    assert contents(listing(path)) == [b"0", b"1"]
    assert contents(listing(path, path_column="edges")) == [b"x", "missing"]


@pytest.mark.parametrize(
    ("names", "flags", "splits"),
    [
        ("valid-00000-of-00001", {}, {"validation"}),
        ("valid-00000-of-00001", {"split": "dev"}, {"dev"}),
        ("train-00000-of-00001", {"splits": "a=0.5,b=0.5"}, {"a", "b"}),
        ("data-00000-of-00002 data-00001-of-00002", {}, {"train"}),
        ("default/train/0000 default/test/0000", {}, {"train", "test"}),
        ("pets_train pets_val", {"split": "val"}, {"validation"}),
        ("train-00000-of-00001", {"split_column": "use"}, {"train", "validation"}),
    ],
)
def test_splits(tmp_path, names, flags, splits):
    for name in names.split():
        write(tmp_path / f"{name}.parquet", label=[0] * 12, use=["train", "val"] * 6)
    assert listing(tmp_path, **flags).splits.keys() == splits


def test_further_columns_and_a_test_split_that_lacks_them(tmp_path):
    write(tmp_path / TRAIN, label=[1, 0], age=[3, None], site=["007", "b"], mask=images(2))
    write(tmp_path / TEST, id=[5])
    found = listing(tmp_path, columns="all")
    assert [(sample.classes, sample.extra) for sample in found.samples] == [
        ((), {"id": "5"}),
        (("1",), {"age": "3", "site": "007"}),
        (("0",), {"site": "b"}),
    ]
    assert rows(listing(tmp_path, target="label")) == ["test", "train", "train"]
    assert rows(listing(tmp_path, label_column="label")) == ["test", "train 1", "train 0"]


@pytest.mark.parametrize(
    ("files", "flags", "message"),
    [
        ({"a": {"text": ["x"]}}, {}, "'text'. Give --label_column"),
        ({"a": {"label": [1]}}, {"label_column": "kind"}, "no column 'kind', only 'label'"),
        ({"a": {"label": [1]}}, {"columns": "age"}, "no column 'age'"),
        ({"a": {"label": [1]}}, {"path_column": "label"}, "holds no embedded images"),
        ({"a": {"label": [1]}}, {"group_column": "label"}, "no effect on Parquet"),
        ({"a": {"label": [{"x": 1}]}}, {}, "not labels"),
        ({"a": {"image": ["a.jpg"]}}, {}, "no column of embedded images"),
        ({"a": {"image": None, "left": images(1), "right": images(1)}}, {}, "Choose one with --path_column"),
        ({name: {"names": {"label": [name]}, "label": [0]} for name in "ab"}, {}, "differ in their class names"),
        ({name: {"label": [0]} for name in ("big/train", "small/train")}, {}, "in both big/ and small/"),
        ({name: {"label": [0]} for name in ("train", "more")}, {}, "more.parquet gives no split"),
    ],
)
def test_doubts_are_refused(tmp_path, files, flags, message):
    for name, columns in files.items():
        write(tmp_path / f"{name}.parquet", **columns)
    with pytest.raises(ShardsmithError, match=message):
        listing(tmp_path, **flags)


def test_files_that_cannot_be_read_are_named(tmp_path):
    good = write(tmp_path / "good.parquet", label=[1]).read_bytes()
    assert contents(listing(support.put(tmp_path / "a.tar", tar_bytes({"a.parquet": good})))) == [b"0"]
    for name, data, message in [
        ("cut.parquet", good[:-9], "cut.parquet is cut short"),
        ("empty.parquet", b"", "empty.parquet is cut short"),
        ("lfs.parquet", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.zip", zip_bytes({"a.parquet": good}), "Unzip"),
    ]:
        with pytest.raises(ShardsmithError, match=message):
            listing(support.put(tmp_path / name, data))
    support.put(tmp_path / "README.md", b"---\ndataset_info:\n  a: [\n---\n")
    with pytest.raises(ShardsmithError, match=r"README.md is malformed at line 4"):
        listing(tmp_path / "good.parquet")


def test_an_illustration_is_remarked_on(tmp_path, caplog):
    write(tmp_path / "data/train-00000-of-00001.parquet", label=[1, 2])
    support.put(tmp_path / "assets/cover.png", b"")
    with caplog.at_level(logging.WARNING):
        found = listing(tmp_path)
    assert (len(found.samples), found.listed) == (2, 3)
    assert "cover.png" in caplog.text


def test_folders_of_images_are_not_given_up_for_a_parquet_file(images_folder):
    write(images_folder / "all.parquet", label=[1] * 30)
    assert listing(images_folder).unread == ["all.parquet"]
    assert len(listing(images_folder, input_format="parquet").samples) == 30


@pytest.fixture
def images_folder(tmp_path):
    for number in range(24):
        support.put(tmp_path / "ab"[number % 2] / f"{number}.jpg", b"")
    return tmp_path


def test_damage_costs_one_row_group_and_a_failed_read_is_no_damage(tmp_path, monkeypatch):
    path = write(tmp_path / "a.parquet", label=[1] * 6)
    start = pq.read_metadata(path).row_group(1).column(0).dictionary_page_offset
    data = path.read_bytes()
    path.write_bytes(data[:start] + b"\xff" * 8 + data[start + 8 :])
    assert contents(listing(path)) == [b"0", b"1", "damaged", "damaged", b"4", b"5"]

    cells = parquet.images(storage.stat(str(path)), "image.bytes", 0, 3)
    assert next(cells) == b"0"
    path.write_bytes(data[:start])
    with pytest.raises(StorageError, match="changed"):
        list(cells)


def test_a_large_row_group_is_read_a_few_pages_at_a_time(tmp_path):
    cells = [b"%08d" % number * 10_000 for number in range(500)]
    options = {"row_group_size": 500, "write_batch_size": 10, "compression": "none"}
    file = storage.stat(str(write(tmp_path / "a.parquet", options=options, image=cells)))
    before = pa.total_allocated_bytes()
    assert max(pa.total_allocated_bytes() - before for _ in parquet.images(file, "image", 0, 1)) < file.size / 3


def convert_pets(source, out):
    summary = run(source, out, num_shards=2, columns="age")
    records = {record["filename"].decode(): record for record in shardsmith.open(out, "train")}
    assert (summary.counts.written, summary.counts.rejected) == (5, 1)
    for number in range(5):
        record = records[f"{number}.png"]
        assert (record["label"], record["class_name"].decode(), record["age"]) == (number % 2, "yx"[number % 2], number)
        assert (record["image"] == support.picture(number)).all()
    assert support.read_log(out, "rejected")[0]["path"] == f"{source}/{TRAIN}/row 5/5.png"
    assert not list(storage.walk(f"{out}/_meta/staging"))
    assert run(source, out, num_shards=2, columns="age").reused_shards == 2


@pytest.fixture
def pets(tmp_path):
    cells = [{"bytes": support.encoded(support.picture(n), "PNG") * (n < 5), "path": f"{n}.png"} for n in range(6)]
    write(tmp_path / "pets" / TRAIN, {"label": ["y", "x"]}, image=cells, label=[0, 1] * 3, age=range(6))
    return tmp_path / "pets"


def test_from_a_download_to_records(pets, out):
    convert_pets(pets, out)


@pytest.mark.slow
def test_on_gcs_it_gives_the_same_shards(pets, out, bucket):
    convert_pets(support.upload(pets, f"{bucket}/pets"), f"{bucket}/out")
    run(pets, out, num_shards=2, columns="age")
    assert support.shard_bytes(out) == support.shard_bytes(f"{bucket}/out")
