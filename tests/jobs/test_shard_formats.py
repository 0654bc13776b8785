"""`--shard_format`: the same samples as from TFRecord, through our readers and through each format's own."""

import importlib
import json
import os
import shutil
import subprocess
import sys

import apache_beam as beam
import numpy as np
import pytest
import webdataset
from PIL import Image

import shardsmith
from beam_pipelines import classification, launch
from beam_pipelines.command import arguments
from beam_pipelines.command.tools import report
from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.jobs.classification import Classification
from shardsmith.readers import comparing, inspecting, payloads
from tests import every_job, support
from transforms import WriteDataset

OTHERS = {"array_record": ".array_record", "webdataset": ".tar"}
other_formats = pytest.mark.parametrize("format", OTHERS)
ONE_PROCESS = ["--direct_num_workers=1"]


def convert(images, out, format, **settings):
    return classification.run(images, out, shard_format=format, beam_args=ONE_PROCESS, **{"num_shards": 2} | settings)


def run_words(words):
    job, *flags = words
    job_type = importlib.import_module(f"beam_pipelines.{job}").JOB
    return launch.run_job(*arguments.parse(job_type, [*flags, *ONE_PROCESS]))


def payloads_of(dataset, split="train"):
    """Reads them singly and in runs, which must agree."""
    part = shardsmith.read_manifest(dataset).part(split)
    reader, in_runs = payloads.Payloads(str(dataset), part), []
    for shard in filter(lambda shard: shard.records, part.shards):
        start, middle = len(in_runs), len(in_runs) + shard.records // 2
        in_runs += [*reader.read_run(start, middle), *reader.read_run(middle, start + shard.records)]
    assert in_runs == [reader.read(position) for position in range(part.records)]
    return in_runs


def shard_paths(dataset, split="train"):
    return [f"{dataset}/{shard.name}" for shard in shardsmith.read_manifest(dataset).part(split).shards]


def their_samples(dataset, split="train"):
    return webdataset.WebDataset(shard_paths(dataset, split), shardshuffle=False)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    """A folder with `images`, one of which is a PNG, and their dataset in each format."""
    folder = tmp_path_factory.mktemp("formats")
    support.make_classes(folder / "images", each=4)
    support.put(folder / "images" / "ant" / "drawn.png", support.encoded(support.picture(99), "PNG"))
    for format in ("tfrecord", *OTHERS):
        convert(folder / "images", folder / format, format)
    return folder


@pytest.fixture
def copy(converted, format, out):
    return shutil.copytree(converted / format, out)


@other_formats
def test_our_readers_give_what_they_give_of_tfrecord(converted, format):
    dataset, usual = converted / format, converted / "tfrecord"
    assert list(support.shard_bytes(dataset)) == [f"train-0000{n}-of-00002{OTHERS[format]}" for n in range(2)]
    assert payloads_of(dataset) == payloads_of(usual)
    np.testing.assert_equal(list(shardsmith.open(dataset)), list(shardsmith.open(usual)))
    assert shardsmith.verify(dataset) == shardsmith.verify(usual)
    assert not any(comparing.compare(str(usual), str(dataset)).changes.values())
    request = inspecting.RecordsToShow([range(11, 13)])
    (shown,), (usually,) = (inspecting.inspect([str(each)], request) for each in (dataset, usual))
    assert [each["features"] for each in shown["shown"]] == [each["features"] for each in usually["shown"]]
    assert (shown["shard_format"], shown["features"], shown["problems"]) == (format, usually["features"], [])
    with pytest.raises(ShardsmithError, match="name the dataset's folder"):
        inspecting.inspect(shard_paths(dataset), request)


@other_formats
def test_the_report_shows_the_pictures(converted, copy):
    (page := copy / "_meta" / "report.html").unlink()
    report.main([str(copy)])
    pictures = (converted / "tfrecord" / "_meta" / "report.html").read_text().count("data:image/")
    assert page.read_text().count("data:image/") == pictures > 10


def test_only_another_format_raises_the_version_or_shows_in_the_manifest(converted, out):
    stored = {format: (converted / format / "_meta/manifest.json").read_text() for format in ("tfrecord", *OTHERS)}
    assert [json.loads(text)["format_version"] for text in stored.values()] == [1, 2, 2]
    assert "shard_format" not in stored["tfrecord"]
    assert Classification(input="/in", shard_format="tfrecord") == Classification(input="/in")


def test_webdataset_gets_the_image_and_the_label(converted):
    theirs = their_samples(converted / "webdataset").decode("pil").to_tuple("jpg;png", "cls", "json", "__key__")
    keys = set()
    for (image, label, others, key), ours in zip(theirs, shardsmith.open(converted / "tfrecord"), strict=True):
        assert isinstance(image, Image.Image)
        np.testing.assert_array_equal(image, ours["image"])
        names = {name: ours[name].decode() for name in ("filename", "class_name")}
        assert (label, others) == (ours["label"], names | {"label": label})
        keys.add(key)
    assert len(keys) == 13


@other_formats
def test_damage_is_named_and_a_rerun_mends_it(converted, copy, format):
    shard = copy / shardsmith.read_manifest(copy).parts["train"].shards[0].name
    whole = shard.read_bytes()
    at = whole.index(shardsmith.open(copy, decode=False)[2]["image"]) + 500
    shard.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
    (problem,) = shardsmith.verify(copy).problems
    assert (problem.file, problem.record) == (shard.name, 2)
    assert problem.source.startswith(str(converted / "images"))
    with pytest.raises(ShardsmithError, match=r"Record 2 of .* is damaged: its checksum"):
        shardsmith.open(copy)[2]
    with pytest.raises(ShardsmithError, match=r"Record 2 of .* is damaged: its checksum"):
        payloads_of(copy)
    convert(converted / "images", copy, format)
    assert shard.read_bytes() == whole


@other_formats
def test_verify_tells_a_damaged_index_from_a_damaged_ending_and_a_stray(copy, format):
    first, second = shardsmith.read_manifest(copy).parts["train"].shards
    index = copy / "_meta" / "index" / f"{first.name}.idx"
    index.write_text(index.read_text()[:-17] + "0" * 16 + "\n")
    (copy / second.name).write_bytes((copy / second.name).read_bytes()[:-1] + b"x")
    support.put(copy / f"other{OTHERS[format]}", b"")
    files = [problem.file for problem in shardsmith.verify(copy).problems]
    assert files == [f"_meta/index/{first.name}.idx", second.name, f"other{OTHERS[format]}"]
    index.unlink()
    with pytest.raises(ShardsmithError, match="idx is missing"):
        shardsmith.open(copy)[0]


@other_formats
def test_an_append_needs_the_same_format(converted, copy, format, tmp_path):
    before, more = payloads_of(copy), support.make_classes(tmp_path / "more", ["dog"], 2, 50)
    with pytest.raises(ShardsmithError, match=f"--shard_format was {format}.* Give --append the same"):
        convert(more, copy, None, append=True)
    convert(more, copy, format, append=True)
    after = payloads_of(copy)
    assert (after[:13], len(after), shardsmith.verify(copy).ok) == (before, 15, True)
    assert shard_paths(copy)[-1].endswith(f"train-00002-of-00003{OTHERS[format]}")


@pytest.mark.parametrize("job", ["paired", "ssd", "sequences", "segmentation"])
def test_a_job_whose_trainer_fixes_the_files_refuses(job, tmp_path, out):
    words = every_job.make_input(job, tmp_path / "in", 8)(tmp_path / "in", out)
    with pytest.raises(UsageError, match=r"(takes|reads).* TFRecord"):
        run_words([*(word for word in words if "compression" not in word), "--shard_format=webdataset"])
    assert not out.exists()


@other_formats
def test_compression_is_refused(format):
    with pytest.raises(UsageError, match="--compression is for TFRecord"):
        Classification(input="/in", shard_format=format, compression="gzip")


@pytest.mark.slow
@pytest.mark.parametrize("job", ["imagenet", "glow", "segmentation", "detection", "records"])
def test_every_shuffled_job_writes_the_same_records_in_each_format(job, tmp_path):
    words = every_job.make_input(job, tmp_path / "in", 6)
    for format in ("tfrecord", *OTHERS):
        given = words(tmp_path / "in", tmp_path / format)
        run_words([*(given[:3] if job == "segmentation" else given), f"--shard_format={format}"])
        assert shardsmith.verify(tmp_path / format).ok
        assert payloads_of(tmp_path / format) == payloads_of(tmp_path / "tfrecord")
        assert all(path.endswith(OTHERS.get(format, "")) for path in shard_paths(tmp_path / format))
    theirs = their_samples(tmp_path / "webdataset").decode("rgb8")
    for sample, ours in zip(theirs, shardsmith.open(tmp_path / "tfrecord"), strict=True):
        np.testing.assert_array_equal(sample["npy" if job == "glow" else "jpg"], ours["image"])
        assert sample.get("cls") == ours.get("label")
        if job == "segmentation":
            np.testing.assert_array_equal(sample["mask.png"][..., :1], ours["mask"])
        if job == "detection":
            assert (sample["json"]["boxes"], sample["json"]["class_names"]) == (ours["boxes"].tolist(), ["car"])
    if job == "detection":
        import tensorflow_datasets as tfds

        record = tfds.builder_from_directory(tmp_path / "array_record").as_data_source("train")[0]
        assert list(record["image/object/class/label"]) == [3]


@pytest.mark.slow
def test_grain_and_tensorflow_datasets_read_array_records(converted):
    import grain
    import tensorflow_datasets as tfds

    dataset = converted / "array_record"
    source = grain.sources.ArrayRecordDataSource(shard_paths(dataset))
    assert list(grain.MapDataset.source(source)) == payloads_of(converted / "tfrecord")
    builder = tfds.builder_from_directory(dataset)
    theirs = builder.as_data_source("train")
    assert builder.info.features["image/class/label"].names == ["ant", "bee", "cat"]
    assert len(theirs) == 13
    for position, ours in enumerate(shardsmith.open(dataset)):
        np.testing.assert_array_equal(theirs[position]["image/encoded"], ours["image"])
        assert theirs[position]["image/class/label"] == ours["label"]
    assert not (converted / "webdataset" / "dataset_info.json").exists()


@pytest.mark.slow
@other_formats
def test_load_gives_the_same_order_and_shares(converted, format):
    for options in ({}, {"shuffle": True, "seed": 3}, {"worker_index": 1, "num_workers": 3}):
        given, usual = (shardsmith.load(converted / name, **options) for name in (format, "tfrecord"))
        np.testing.assert_equal(list(given.as_numpy_iterator()), list(usual.as_numpy_iterator()))
    assert shardsmith.verify(converted / format, decode=True).ok


@pytest.mark.slow
def test_formats_may_differ_between_parts_with_a_warning_until_both_are_replaced(converted, out, caplog):
    images = converted / "images"
    convert(images, out, "array_record")
    convert(images, out, None, split="validation")
    assert "train stays array_record, and this run writes tfrecord" in caplog.text
    assert (shardsmith.verify(out).ok, (out / "dataset_info.json").exists()) == (True, False)
    with pytest.raises(UsageError, match="differ in their shard format"):
        shardsmith.open(out, ["train", "validation"])
    with pytest.raises(ShardsmithError, match="Add --overwrite"):
        convert(images, out, None, split="train")
    convert(images, out, None, split="train", overwrite=True)
    assert all(name.endswith(".tfrecord") for name in support.shard_bytes(out))
    assert json.loads((out / "_meta/manifest.json").read_text())["format_version"] == 1


@pytest.mark.slow
@other_formats
def test_workers_empty_shards_and_a_mapped_feature(converted, format, tmp_path):
    function = support.put(tmp_path / "more.py", b"def add(sample):\n    return sample | {'weight': 0.5}\n")
    for name in (format, "tfrecord"):
        convert(converted / "images", tmp_path / name, name, workers=2, num_shards=16, map=f"{function}:add")
    dataset = tmp_path / format
    assert shardsmith.verify(dataset).ok
    assert payloads_of(dataset) == payloads_of(tmp_path / "tfrecord")
    assert shard_paths(dataset)[-1] == f"{dataset}/worker_1/train-00015-of-00016{OTHERS[format]}"
    if format == "webdataset":
        assert [sample["json"]["weight"] for sample in their_samples(dataset).decode()] == [0.5] * 13


@pytest.mark.slow
@other_formats
def test_write_dataset_takes_the_format(converted, format, out):
    rows = [{"path": str(path), "label": path.parent.name} for path in sorted(converted.glob("images/*/*"))]
    with beam.Pipeline(runner="FnApiRunner") as pipeline:
        pipeline | beam.Create(rows) | WriteDataset(str(out), shard_format=format)
    assert shard_paths(out) == [f"{out}/train-00000-of-00001{OTHERS[format]}"]
    assert sorted(payloads_of(out)) == sorted(payloads_of(converted / "tfrecord"))


@pytest.mark.slow
@other_formats
def test_a_bucket_and_several_processes_give_the_same_bytes(converted, format, bucket, monkeypatch):
    dataset = f"{bucket}/out"
    flags = [f"--shard_format={format}", "--num_shards=2", "--direct_num_workers=2"]
    support.cli("classification", f"--input={converted / 'images'}", f"--output={dataset}", *flags)
    assert support.shard_bytes(dataset) == support.shard_bytes(converted / format)
    monkeypatch.setattr(payloads, "_REQUEST_BYTES", 3000)
    assert payloads_of(dataset) == payloads_of(converted / "tfrecord")
    assert shardsmith.verify(dataset).ok


@pytest.mark.slow
def test_the_first_release_refuses_them_by_their_version(converted, tmp_path):
    archive = subprocess.run(["git", "archive", "9537742", "shardsmith"], cwd=support.ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the history of the first release")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=tmp_path, check=True)

    def count_records(format):
        words = [sys.executable, "-c", "import shardsmith as s, sys; print(s.verify(sys.argv[1]).records)"]
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path)}, "text": True}
        return subprocess.run([*words, converted / format], capture_output=True, **options)

    assert count_records("tfrecord").stdout == "13\n"
    for format in OTHERS:
        assert "has format version 2, and this Shardsmith reads up to version 1" in count_records(format).stderr


@pytest.mark.slow
@other_formats
def test_a_rerun_keeps_the_shards_that_a_failed_run_staged(converted, format, tmp_path, out):
    images = shutil.copytree(converted / "images", tmp_path / "images")
    support.put(images / "ant" / "broken.jpg", b"broken")
    with pytest.raises(ShardsmithError, match="max_rejected"):
        convert(images, out, format, max_rejected=0)
    staged = {path.stat().st_ino for path in out.glob("_meta/staging/train/*.data")}
    convert(images, out, format)
    assert {os.stat(path).st_ino for path in shard_paths(out)} == staged
    assert payloads_of(out) == payloads_of(converted / "tfrecord")


@pytest.mark.slow
def test_reading_imports_neither_formats_library(converted):
    program = """
import sys, shardsmith
for dataset in sys.argv[1:]:
    assert shardsmith.verify(dataset).ok and len(list(shardsmith.open(dataset))) == 13
assert not {"array_record", "webdataset", "tensorflow", "apache_beam"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program, *(converted / format for format in OTHERS)], check=True)
