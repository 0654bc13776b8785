"""An audit's files through a dataset's life. The model here is a picture's mean colours, which needs no PyTorch."""

import json
import shutil
import tarfile

import numpy as np
import pytest

import shardsmith
from beam_pipelines import classification, detection
from shardsmith import ShardsmithError
from shardsmith.audit import pictures, vectors
from shardsmith.dataset import findings, matching, snapshots
from shardsmith.ops import models
from shardsmith.ops.model_files import Model
from tests import driver, every_job, support
from tests.audit.support import CLASSES, files_of_audit, make_patterns, pattern
from tests.detection_support import annotation, image_entry
from tests.report.test_report import pictures_in, section, text_of
from tests.support import encoded, put, read_log, shard_bytes

WRONG = {"dots0.jpg": "stripes", "rings1.jpg": "dots"}
RIGHT = {"dots0.jpg": "dots", "rings1.jpg": "rings"}


@pytest.fixture(autouse=True)
def colours(monkeypatch):
    def embed(pixels):
        brightest = np.percentile(pixels, 90, axis=(1, 2))
        return np.pad(brightest - brightest.mean(1, keepdims=True), ((0, 0), (0, 1)), constant_values=200)

    monkeypatch.setattr(models, "load", lambda source, size: Model(source, size, 4, embed))


def audit(dataset, model="colours/a"):
    return driver.audit(dataset, model, (32, 32))


def suggestions(dataset):
    return {each.path.rpartition("/")[2]: each.suggested for each in findings.read(snapshots.open_version(dataset))}


def kept_vectors(dataset):
    return np.concatenate([np.load(file) for file in dataset.glob("_meta/vectors/*/*")])


@pytest.fixture
def images(tmp_path):
    return make_patterns(tmp_path / "in", wrong=WRONG)


@pytest.fixture
def audited(images, out):
    classification.run(images, out, num_shards=3)
    audit(out)
    return out


@pytest.mark.parametrize(
    "flags",
    [
        {"num_shards": 3, "splits": "train=0.7,validation=0.3"},
        {"compression": "gzip"},
        {"shard_format": "webdataset"},
        {"shard_format": "array_record"},
        {"encoding": "raw", "size": "64x64"},
        {"encoding": "tensor"},
    ],
    ids=lambda flags: str(next(iter(flags.values()))),
)
def test_wrong_labels_are_listed_with_their_evidence_and_nothing_changes(images, out, flags):
    classification.run(images, out, **flags)
    shards, manifest = shard_bytes(out), shardsmith.read_manifest(out)
    done = audit(out)
    assert suggestions(out) == RIGHT
    assert done["findings"] == {"wrong_label": 2, "outlier": 0, "blurred": 0}
    first, second = read_log(out, "audit")
    assert first["score"] >= second["score"] > 0.5 and first["label"] in WRONG.values()
    assert [each["label"] for each in first["neighbours"][:2]].count(first["suggested"]) >= 1
    assert (shard_bytes(out), shardsmith.read_manifest(out)) == (shards, manifest) and shardsmith.verify(out).ok


@pytest.mark.slow
def test_in_a_bucket(images, bucket):
    classification.run(images, f"{bucket}/records")
    assert [audit(f"{bucket}/records")["embedded"] for _ in range(2)] == [36, 0]
    assert suggestions(f"{bucket}/records") == RIGHT


def test_only_what_has_no_vector_of_this_model_is_embedded(audited, images):
    before = files_of_audit(audited)
    assert audit(audited)["embedded"] == 0 and files_of_audit(audited) == before

    make_patterns(images, 1, first=50)
    classification.run(images, audited, num_shards=3, append=True)
    assert suggestions(audited) == RIGHT
    assert [audit(audited, model)["embedded"] for model in ("colours/a", "colours/b")] == [3, 39]

    classification.run(images, audited, size="64x64", overwrite=True)
    assert suggestions(audited) == {} and audit(audited)["embedded"] == 39


def test_tiles_have_their_own_vectors_and_no_vote_for_each_other(images, out):
    classification.run(images, out, tile="64x64")
    assert audit(out)["embedded"] == 4 * 36
    lines = read_log(out, "audit")
    assert len(lines) == 8 and suggestions(out) == RIGHT
    assert all(each["path"] != line["path"] for line in lines for each in line["neighbours"])


def test_copies_do_not_vote_for_each_other(images, out):
    for number in range(30):
        put(images / f"stripes/copy{number}.jpg", encoded(pattern("dots", 0), quality=60 + number))
    classification.run(images, out)
    audit(out)
    assert suggestions(out) == RIGHT | {f"copy{number}.jpg": "dots" for number in range(30)}


def test_a_killed_run_is_carried_on_and_a_damaged_file_is_not_trusted(images, out, tmp_path, monkeypatch):
    classification.run(images, out, num_shards=3)
    whole = shutil.copytree(out, tmp_path / "whole")
    audit(whole)
    plan = pictures.plan_audit(str(out), "colours/a", (32, 32))
    for shard in list(pictures.shards_to_list(plan))[:2]:
        pictures.embed_pictures(plan, pictures.list_pictures(plan, *shard, int), int)
    damaged = min(out.glob("_meta/vectors/*/*"))
    damaged.write_bytes(damaged.read_bytes()[:-8] + bytes(8))
    assert suggestions(out) == {} and shardsmith.verify(out).ok
    assert audit(out)["embedded"] == 24 and files_of_audit(out) == files_of_audit(whole)


def test_the_report_shows_the_findings_that_still_hold(audited, tmp_path):
    assert text_of(section(audited, "audit")).count("looks like") == 2
    assert len(pictures_in(section(audited, "audit"))) == 6
    assert "dots rings 1 0 stripes dots 1 0" in " ".join(text_of(section(audited, "confused")).split())

    driver.edit(audited, relabel=put(tmp_path / "fix.csv", b"path,label\ndots0.jpg,dots"))
    assert "stripes" not in text_of(section(audited, "confused")) and "1 finding" in section(audited, "warnings")


@pytest.mark.slow
def test_old_versions_are_audited_apart_and_every_other_tool_still_works(audited, images, tmp_path):
    assert classification.run(images, audited, num_shards=3).counts.written == 36
    driver.edit(audited, put(tmp_path / "gone.txt", b"dots0.jpg"))
    assert audit(audited)["findings"]["wrong_label"] == 1
    assert (audit(f"{audited}@1")["embedded"], suggestions(f"{audited}@1")) == (0, RIGHT)
    assert list(suggestions(audited)) == ["rings1.jpg"]
    for words in ["--restore=1"], ["--keep=1"]:
        support.cli("versions", audited, *words)
    assert shardsmith.verify(audited).ok and audit(audited)["embedded"] == 0 and suggestions(audited) == RIGHT


def test_a_purge_erases_the_vectors_and_every_mention_and_keeps_the_rest(audited, tmp_path):
    audit(audited, "colours/b")
    witness = next(each for each in read_log(audited, "audit") if "rings1" in each["path"])["neighbours"][0]["path"]
    gone = ["dots0.jpg", witness.rpartition("/")[2]]
    driver.edit(audited, put(tmp_path / "gone.txt", "\n".join(gone).encode()))
    audit(f"{audited}@1")
    put(next(audited.glob("_meta/vectors/*")) / "unfinished", b"a killed write")

    done = driver.edit(audited, purge=True)
    assert not any("did not write" in line for line in done["purge"]["cannot_reach"])
    left = {matching.short_digest(place.row.digest) for place in findings.all_places(snapshots.open_version(audited))}
    assert sorted(kept_vectors(audited)["source"].tolist()) == sorted(2 * list(left)) and len(left) == 34
    told = b"".join(file.read_bytes() for name in ("audit.jsonl", "report.html") for file in audited.rglob(name))
    assert b"rings1.jpg" in told and not any(name.encode() in told for name in gone)
    assert audit(audited)["embedded"] == 0


def test_an_audit_that_a_purge_overtakes_leaves_nothing_of_the_erased(images, out, tmp_path, monkeypatch):
    classification.run(images, out)

    def write(*arguments):
        monkeypatch.setattr(vectors, "write", original)
        driver.edit(out, put(tmp_path / "gone.txt", b"dots0.jpg"), purge=True)
        original(*arguments)

    original = vectors.write
    monkeypatch.setattr(vectors, "write", write)
    with pytest.raises(ShardsmithError, match="purged"):
        audit(out)
    assert len(kept_vectors(out)) == 35


def test_each_box_is_judged_by_its_crop(tmp_path, out):
    files, boxes = {}, []
    for number in range(12):
        files[f"{number}.jpg"] = encoded(np.hstack([pattern(kind, number) for kind in CLASSES]), quality=90)
        boxes += [annotation(len(boxes) + at, number, (128 * at, 0, 128, 128), at + 1) for at in range(3)]
    boxes[4]["category_id"] = 3
    boxes += [annotation(90, 0, (0, 0, 128, 128), 3, iscrowd=1), annotation(91, 0, (0, 0, 4, 4), 3)]
    entries = [image_entry(number, f"{number}.jpg", 128, 384) for number in range(12)]
    categories = [{"id": at + 1, "name": kind} for at, kind in enumerate(CLASSES)]
    for name, data in files.items():
        put(tmp_path / "in" / name, data)
    put(tmp_path / "a.json", json.dumps({"images": entries, "annotations": boxes, "categories": categories}).encode())
    detection.run(tmp_path / "in", out, annotations=tmp_path / "a.json")

    assert audit(out)["boxes"] == 36
    (line,) = read_log(out, "audit")
    assert (line["key"], line["label"], line["suggested"], line["box_index"]) == ("1.jpg", "stripes", "rings", 1)
    np.testing.assert_allclose(line["box"], [0, 1 / 3, 1, 2 / 3], atol=1e-4)
    assert pictures_in(section(out, "audit"))[0].shape[:2] == (128, 128)


def test_an_image_that_does_not_decode_is_counted_and_left_out(images, out):
    whole = encoded(pattern("dots", 77), "PNG")
    put(images / "dots/bad.png", whole[:60] + bytes(len(whole) - 72) + whole[-12:])
    classification.run(images, out, check="header")
    assert audit(out)["undecodable"] == 1 and suggestions(out) == RIGHT


@pytest.mark.parametrize("count", [1, 2, 5])
def test_a_handful_of_unlabelled_images_has_no_findings(tmp_path, out, count):
    for number in range(count):
        put(tmp_path / f"in/{number}.jpg", encoded(pattern(CLASSES[number % 3], number)))
    classification.run(tmp_path / "in", out)
    assert audit(out)["images"] == count and (out / "_meta/audit.jsonl").read_bytes() == b""


@pytest.mark.slow
@pytest.mark.parametrize("job", every_job.JOBS)
def test_every_jobs_dataset_is_audited_or_refused(job, tmp_path, out):
    support.cli(*every_job.make_input(job, tmp_path / "in", 8)(tmp_path / "in", out))
    if job in ("paired", "ssd"):
        with pytest.raises(ShardsmithError, match="nothing to audit"):
            audit(out)
    else:
        done = audit(out)
        assert done["images"] + done["boxes"] >= 8 and not done["undecodable"] and shardsmith.verify(out).ok


def test_records_without_images_are_refused(images, out):
    classification.run(images, out, model="colours/a", size="32x32")
    with pytest.raises(ShardsmithError, match="nothing to audit"):
        audit(out)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("release", "name"),
    [("9537742", "classification"), ("9537742", "detection"), ("eea05a8", "tiles"), ("eea05a8", "mapped")],
)
def test_a_dataset_of_an_earlier_release_is_audited_and_stays_sound(release, name, tmp_path):
    with tarfile.open(support.ROOT / f"tests/released/{release}.tar.xz") as archive:
        archive.extractall(tmp_path, [item for item in archive if item.name.startswith(f"{name}/")], filter="data")
    done = audit(dataset := tmp_path / name / "dataset")
    assert done["images"] + done["boxes"] > 0 and shardsmith.verify(dataset).ok
