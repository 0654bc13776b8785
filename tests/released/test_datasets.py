"""What the release wrote, later code must read, keep and write again. Never change a literal here."""

import hashlib
import importlib
import importlib.metadata
import json
import shutil
import tarfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import shardsmith
from beam_pipelines import classification, launch
from beam_pipelines.command import arguments
from beam_pipelines.command.tools import report
from tests import driver, support
from tests.released.make import HERE, RELEASES

# These inputs are stored as they are or decoded without loss, so no codec's build has a say.
DIGESTS = {
    "classification": ("train-00000-of-00002.tfrecord", "d2b6918ee4f99fae409c4631210e8dcf"),
    "imagenet": ("train-00000-of-00003", "ce0847a254345f8bcc4b6203f83d1ae0"),
    "glow": ("train/train-r03-s-0000-of-0002.tfrecords", "f52115e934ed5402a1fde9664ea47ca7"),
    "paired": ("train.tfrecord", "98f4b137d47c3c9cfd5ad9b9a02e5007"),
    "segmentation": ("train-0.tfrecord", "8becdf6f9a673b6b43c3a08861f9745b"),
    "detection": ("train-00000-of-00002.tfrecord", "b8afab782fa8b02949d2e3186e9f7437"),
    "ssd": ("worker_0/train-1-000001.tfrecord", "73f6fcb418039fe6a2273260f4e1dd5a"),
    "sequences": ("train-run0-df4e69df36-00000.tfrecord", "42975c025680ebc667871d58aef97671"),
}
DATASET = Path("dataset")
INLINE = ["--direct_num_workers=1"]
FIRST, SECOND = RELEASES
CASES = [(release, name) for release, names in RELEASES.items() for name in names if name != "by_name"]


@pytest.fixture
def convert(release, name, tmp_path, monkeypatch):
    """Goes into the case's folder, with the codec versions of its day, and gives its command as a function."""
    with tarfile.open(Path(__file__).with_name(f"{release}.tar.xz")) as archive:
        archive.extractall(tmp_path, [item for item in archive if item.name.startswith(f"{name}/")], filter="data")
    monkeypatch.chdir(tmp_path / name)
    run, installed = json.loads(Path("run.json").read_text()), importlib.metadata.version
    monkeypatch.setattr(importlib.metadata, "version", lambda codec: run["codecs"].get(codec) or installed(codec))
    job, *flags = run["words"]
    job_type = importlib.import_module(f"beam_pipelines.{job}").JOB
    return lambda *more: launch.run_job(*arguments.parse(job_type, [*flags, *more, "--direct_num_workers=1"]))


def shard_files():
    parts = shardsmith.read_manifest(DATASET).parts.values()
    statuses = {shard.name: (DATASET / shard.name).stat() for part in parts for shard in part.shards}
    return {name: (status.st_ino, status.st_mtime_ns) for name, status in statuses.items()}


@pytest.mark.parametrize("release", [FIRST])
@pytest.mark.parametrize("name", DIGESTS)
def test_a_first_run_writes_the_released_bytes(name, convert):
    shutil.rmtree(DATASET)
    convert()
    shard, digest = DIGESTS[name]
    assert hashlib.sha256((DATASET / shard).read_bytes()).hexdigest()[:32] == digest


@pytest.mark.parametrize(("release", "name"), [(FIRST, "detection")])
def test_a_first_run_gives_the_released_fingerprint_and_stamp(convert):
    shutil.rmtree(DATASET)
    convert()
    assert shardsmith.read_manifest(DATASET).parts["train"].tasks[1].fingerprint == "cd4610a1bcbd9635ca80d531cfda5399"
    assert support.read_log(DATASET, "sources/train-00000-of-00002.tfrecord")[0]["stamp"] == "c67b0bc38c92"


@pytest.mark.parametrize(("release", "name"), CASES)
def test_every_reader_takes_a_released_dataset(convert):
    assert shardsmith.verify(DATASET, decode=True).problems == ()
    for part in shardsmith.read_manifest(DATASET).parts.values():
        loaded = list(shardsmith.load(DATASET, part.name).as_numpy_iterator())
        assert len(loaded) == part.records > 0
        if part.compression == "none":
            np.testing.assert_equal(list(shardsmith.open(DATASET, part.name)), loaded)
    (page := DATASET / "_meta/report.html").unlink()
    report.main([str(DATASET)])
    assert "<img" in page.read_text()


@pytest.mark.parametrize(("release", "name"), CASES)
def test_a_rerun_rewrites_no_shard(convert):
    before = shard_files()
    assert convert().reused_shards == len(before)
    assert shard_files() == before
    assert shardsmith.verify(DATASET).ok


@pytest.mark.parametrize(
    ("release", "name"),
    [(FIRST, name) for name in ("classification", "appended", "compressed", "workers", "table", "deeplab", "detection")]
    + [(SECOND, name) for name in ("array_record", "webdataset", "mapped", "resized", "deduped", "folds", "appended")],
)
def test_an_append_adds_the_new_image_alone(name, convert):
    before, records = shard_files(), shardsmith.verify(DATASET).records
    source, pixels = Path("input"), support.picture(99)
    new = {"table": "bee/lost.jpg", "deeplab": "images/new.jpg", "detection": "images/new.jpg"}.get(name, "bee/new.jpg")
    support.put(source / new, support.encoded(pixels))
    if name == "deeplab":
        support.put(source / "masks/new.png", support.encoded(pixels[..., 0] // 64, "PNG"))
    if name == "detection":
        coco = json.loads((source / "instances.json").read_text())
        coco["images"].append({"id": 99, "file_name": new})
        (source / "instances.json").write_text(json.dumps(coco))

    assert "changed_sources" not in convert("--append").tallies
    assert shard_files().items() > before.items()
    assert (checked := shardsmith.verify(DATASET)).ok and checked.records == records + 1
    assert (first := shardsmith.verify(DATASET, version=1)).ok and first.records == records


def stored(split="train"):
    return sorted(sample["filename"].decode() for sample in shardsmith.open(DATASET, split))


@pytest.mark.parametrize(("release", "name"), [(SECOND, "by_name")])
def test_a_released_leak_stops_a_rerun_and_either_flag_settles_it(convert):
    before = shard_files()
    assert shardsmith.verify(DATASET, decode=True).ok
    with pytest.raises(shardsmith.ShardsmithError, match=r"3 images in two splits.*--overwrite.*--split_by name"):
        convert()
    assert convert("--split_by=name").copies.leaks == 3 and shard_files() == before
    shutil.rmtree(DATASET)
    convert("--split_by=name")
    assert shard_files().keys() == before.keys() and convert("--overwrite").copies.leaks == 0


@pytest.mark.parametrize(("release", "name"), [(SECOND, "by_name")])
def test_split_by_name_gives_the_released_bytes(convert):
    before = support.shard_bytes(DATASET)
    convert("--split_by=name", "--overwrite")
    assert support.shard_bytes(DATASET) == before


@pytest.mark.parametrize(("release", "name"), [(SECOND, "excluded")])
def test_what_a_release_excluded_stays_out(convert):
    classification.run(f"{HERE}/input", DATASET, num_shards=2, beam_args=INLINE)
    assert len(stored()) == 5 and "ant1.jpg" not in stored()


@pytest.mark.parametrize(("release", "name"), [(SECOND, "resized"), (SECOND, "mapped")])
def test_the_sources_of_a_released_cropped_dataset_are_known_while_they_exist(convert):
    shutil.copytree("input", "mine")
    support.put(Path("mine/ant/new.jpg"), support.encoded(support.picture(99)))
    summary = classification.run("mine", "out", exclude_like=DATASET, beam_args=INLINE)
    assert (summary.counts.written, summary.warnings) == (1, ())
    shutil.rmtree("input")
    summary = classification.run("mine", "other", exclude_like=DATASET, beam_args=INLINE)
    assert any("6 sources are gone" in warning for warning in summary.warnings)


@pytest.mark.parametrize(("release", "name"), [(SECOND, "tiles"), (SECOND, "mapped"), (SECOND, "webdataset")])
def test_an_append_corrects_a_label_of_a_released_dataset_whose_other_sources_are_gone(convert):
    before = Counter(sample["class_name"] for sample in shardsmith.open(DATASET))
    Path("input/ant/ant0.jpg").rename("input/bee/ant0.jpg")
    for path in Path("input").glob("*/*[12].jpg"):
        path.unlink()
    convert("--append", "--input_format=class_folders")
    after = Counter(sample["class_name"] for sample in shardsmith.open(DATASET))
    assert (after.total(), after[b"ant"]) == (before.total(), before[b"ant"] * 2 // 3)
    assert shardsmith.verify(DATASET, decode=True).ok


@pytest.mark.parametrize(
    ("release", "name"), [(FIRST, "classification"), (FIRST, "appended"), (SECOND, "resized"), (SECOND, "webdataset")]
)
def test_a_released_dataset_is_version_1_and_can_be_edited_and_purged(convert):
    held, before = shardsmith.open(DATASET), stored()
    part = shardsmith.read_manifest(DATASET).part("train")
    path = support.read_log(DATASET, f"sources/{part.shards[0].name}")[0]["path"]
    takedown = support.put(Path("takedown.txt").absolute(), path.encode())
    left = [name for name in before if name != Path(path).name]

    assert (held.version, driver.edit(DATASET.absolute(), takedown)["version"]) == (1, 2)
    assert sorted(sample["filename"].decode() for sample in held) == before != stored() == left
    assert shardsmith.verify(DATASET, version=1).ok
    convert("--append", "--keep_versions=all")
    assert stored() == left
    driver.edit(DATASET.absolute(), purge=True, keep_versions="all")
    assert shardsmith.verify(DATASET).ok and shardsmith.verify(DATASET, version=1).ok
    assert len(shardsmith.open(DATASET, version=1)) == len(left)
