import gzip
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import shardsmith
from beam_pipelines import classification
from beam_pipelines.command.tools import inspect
from shardsmith import ShardsmithError, UsageError
from shardsmith.readers import inspecting
from tests import support

PIXELS = support.picture(3, 12, 16)
JPEG = support.encoded(PIXELS)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    root = tmp_path_factory.mktemp("inspect")
    support.make_classes(root / "in" / "train", each=4)
    support.make_classes(root / "in" / "val", each=1, first_seed=50)
    classification.run(root / "in", root / "out", num_shards="train=3,validation=1")
    return root / "out"


@pytest.fixture
def text(capsys):
    def run(*words, status=0):
        assert inspect.main(list(map(str, words))) == status
        return capsys.readouterr().out

    return run


@pytest.fixture
def parts(text):
    return lambda *words, **options: json.loads(text("--json", *words, **options))["parts"]


def example(**features):
    kinds = {bytes: "bytes_list", int: "int64_list", float: "float_list"}
    lists = {key: {kinds[type(values[0])]: {"value": values}} if values else {} for key, values in features.items()}
    return tf.train.Example(features={"feature": lists}).SerializeToString()


def tensor(value):
    return tf.io.serialize_tensor(value).numpy()


def shown(part, key):
    return [record["features"][key]["values"][0] for record in part["shown"]]


def test_the_command_on_a_dataset(dataset):
    printed = support.cli("inspect", dataset).stdout
    for line in ("train (classification): 12 records in 3 files", "validation (classification): 3 records in 1 file"):
        assert line in printed
    assert "Classes: 0 ant, 1 bee, 2 cat" in printed
    assert "<JPEG, 64 wide, 48 high" in printed
    assert "does not exist" in support.cli("inspect", dataset / "nothing", status=1).stderr


@pytest.mark.parametrize("surveyed", [200, 2])
@pytest.mark.parametrize("compression", ["none", "zlib"])
def test_chosen_records_of_a_dataset_are_those_of_load(dataset, out, parts, monkeypatch, compression, surveyed):
    monkeypatch.setattr(inspecting, "_SURVEYED_RECORDS", surveyed)
    if compression != "none":
        classification.run(dataset.parent / "in" / "train", out, num_shards=3, compression=compression)
        dataset = out
    (part,) = parts(dataset, "--split", "train", "--records", "11,3-5,4,0")
    stored = [sample["filename"].numpy().decode() for sample in shardsmith.load(dataset)]
    assert shown(part, "image/filename") == [stored[position] for position in (0, 3, 4, 5, 11)]
    assert (part["records"], part["surveyed"]) == (12, min(12, surveyed))
    assert part["schema"]["fields"]["label"]["key"] == "image/class/label"


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_foreign_file(tmp_path, parts, text, compression):
    payloads = [
        example(id=[number], scores=[0.1] * number, **({"note": [b"x"]} if number == 2 else {}))
        for number in range(300)
    ]
    path = support.write_records(tmp_path / "data [1].bin", payloads, compression)
    (part,) = parts(path, "--records", "2,299")
    assert (part["records"], part["files"][0]["compression"]) == (300, compression.lower() or "none")
    assert shown(part, "id") == [2, 299]
    assert part["shown"][0]["features"]["scores"] == {"type": "float", "count": 2, "values": [0.1, 0.1]}
    scores = part["features"]["scores"]
    assert (scores["types"], scores["fewest"], scores["most"]) == (["float"], 0, 199)
    assert "only in 1 of 200" in text(path)


def test_records_that_are_no_example(tmp_path, parts, text):
    sequence = tf.train.SequenceExample()
    for step in range(3):
        sequence.feature_lists.feature_list["speed"].feature.add().float_list.value.extend([step, np.nan])
    batch = tensor([tensor(np.zeros((2, 4), "float32")), tensor(np.int32(5))])
    other_message = tf.train.BytesList(value=[b"(1"]).SerializeToString()
    payloads = [sequence.SerializeToString(), batch, tensor([1j]), b"plain text", b"\xff\0", other_message, b""]
    path = support.write_records(tmp_path / "mixed", payloads)

    records = parts(path, "--records", "0-9")[0]["shown"]
    assert [record["kind"] for record in records] == ["SequenceExample", *["tensor"] * 2, *["bytes"] * 3, "Example"]
    assert records[0]["features"]["speed"]["values"] == [0, "nan", 1, "nan", 2, "nan"]
    printed = text(path, "--records", "0-9")
    for piece in (
        "over 3 steps",
        "<float32 tensor [2, 4]: 0.0",
        "<int32 tensor []: 5>",
        '"plain text"',
        "bytes: ff00>",
    ):
        assert piece in printed


def test_folders_globs_and_gcs(tmp_path, parts, bucket):
    for number in (2, 10):
        support.write_records(
            tmp_path / "data" / "a" / f"part-{number}.tfrecord", [example(id=[number])], "GZIP" * (number == 2)
        )
    support.write_records(tmp_path / "data" / "a" / "part-11.tfrecord", [])
    for name, content in (("_SUCCESS", b""), ("README", b"These are the records."), ("x.gz", gzip.compress(b"no"))):
        support.put(tmp_path / "data" / "a" / name, content)
    remote = support.upload(tmp_path / "data", f"{bucket}/data")
    for path in (tmp_path / "data", tmp_path / "d*" / "?" / "part-*", remote, f"{remote}/*/part*"):
        (part,) = parts(path, "--records", "0-1")
        assert shown(part, "id") == [2, 10]
        assert [file["records"] for file in part["files"]] == [1, 1, 0]
    assert parts(*(tmp_path / "data" / "a").glob("part-*"))[0]["records"] == 2


def test_images_are_saved_however_they_are_stored(tmp_path, parts):
    features = {"../up": [JPEG], "masks": [JPEG, JPEG], "wrapped": [tensor(JPEG)], "shape": [12, 16, 3]}
    features |= {
        "data": [PIXELS.tobytes()],
        "floats": [tensor(PIXELS.astype("float32"))],
        "unit": [tensor(PIXELS / 255)],
    }
    path = support.write_records(tmp_path / "file", [example(**features)])
    for _ in range(2):
        assert len(parts(path, "--save_images", tmp_path / "saved")[0]["shown"][0]["saved"]) == 7
    saved = {file.name.removeprefix("record-0-"): file for file in (tmp_path / "saved").iterdir()}
    preview = np.asarray(Image.open(saved.pop("unit.preview.png")))
    assert np.abs(preview - (PIXELS - PIXELS.min()) / np.ptp(PIXELS) * 255).max() < 0.51
    assert sorted(saved) == ["_up.jpg", "data.png", "floats.png", "masks.2.jpg", "masks.jpg", "wrapped.jpg"]
    for name, file in saved.items():
        assert file.read_bytes() == JPEG if name.endswith("jpg") else np.array_equal(Image.open(file), PIXELS)

    saved["data.png"].write_bytes(b"mine")
    with pytest.raises(ShardsmithError, match="exists and holds something else"):
        parts(path, "--save_images", tmp_path / "saved")
    assert saved["data.png"].read_bytes() == b"mine"


def test_keys_and_values_cannot_drive_the_terminal(tmp_path, text):
    printed = text(
        support.write_records(tmp_path / "file", [example(**{"a\x1b[2J\nb": ["x\x9b\ny".encode(), b"\x1b[2J"]})])
    )
    assert "a\\x1b[2J\\nb" in printed
    assert not {"\x1b", "\x9b"} & set(printed)


def test_damage_is_named_and_the_rest_is_still_shown(dataset, out, parts, caplog):
    shard = shutil.copytree(dataset, out) / "train-00001-of-00003.tfrecord"
    shard.write_bytes(shard.read_bytes()[:-9])
    (part,) = parts(out / "train-*", status=1)
    assert [file["records"] for file in part["files"]] == [4, 3, 4]
    assert (
        part["problems"]
        == parts(out, status=1)[0]["problems"]
        == [f"{shard}, record 3: the file ends inside this record"]
    )
    assert part["problems"][0] in caplog.text


def test_wrong_requests(dataset, tmp_path, text):
    with pytest.raises(ShardsmithError, match="is no TFRecord file"):
        text(support.put(tmp_path / "photo.jpg", JPEG))
    with pytest.raises(ShardsmithError, match="no TFRecord files in"):
        text(tmp_path)
    for words, message in [
        ((dataset, "--records", "12"), "no record 12: there are 12"),
        ((dataset, "--records", "5-2"), "such as 0,5,10-12"),
        ((dataset, "--split", "test"), "Choose one of: train, validation"),
        ((dataset / "train-*", "--split", "train"), "--split is for a folder"),
    ]:
        with pytest.raises(UsageError, match=message):
            text(*words)
    assert "0 records in 1 file" in text(support.put(tmp_path / "empty", b""))
    assert "Record " not in text(dataset, "--records", "none")


@pytest.mark.parametrize("pattern", ["", "/**/*.tfrecord", "/*"])
def test_a_folder_or_a_glob_passes_over_hidden_and_staged_files(tmp_path, pattern):
    for name in ("a/b/one", "a/.trash/two", "a/_meta/staging/three"):
        support.put(tmp_path / f"{name}.tfrecord", b"")
    [found] = inspecting.inspect([f"{tmp_path}{pattern}"], inspecting.RecordsToShow())
    assert [file["path"] for file in found["files"]] == [str(tmp_path / "a/b/one.tfrecord")]
