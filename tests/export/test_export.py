import io
import json
import os

import numpy as np
import pytest
import tifffile
from PIL import Image
from pycocotools.coco import COCO

import shardsmith
from beam_pipelines import classification, detection, segmentation
from shardsmith import ShardsmithError, UsageError, storage
from shardsmith.common import attempts
from shardsmith.export import exporting, naming
from tests import every_job, pixel_support, support
from tests.export.support import draw_classes, draw_objects, export, files_in


def examples(dataset, split):
    samples = shardsmith.stream(dataset, split, shuffle=False, decode=False)
    return sorted(samples, key=lambda sample: sample["image"])


def assert_same(first, second, but=()):
    manifests = shardsmith.read_manifest(first), shardsmith.read_manifest(second)
    assert manifests[0].parts.keys() == manifests[1].parts.keys()
    for split, part in manifests[0].parts.items():
        assert part.classes == manifests[1].parts[split].classes
        for before, after in zip(examples(first, split), examples(second, split), strict=True):
            for name in before.keys() - set(but):
                if np.asarray(before[name]).dtype.kind == "f":
                    np.testing.assert_allclose(after[name], before[name], 1e-5, 1e-6, err_msg=name)
                else:
                    np.testing.assert_array_equal(after[name], before[name], name)


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects")
    detection.run(draw_objects(folder / "in", 0, crowds=True), folder / "dataset", masks=True, keypoints=True)
    return folder / "dataset"


@pytest.fixture
def dataset(images, tmp_path):
    classification.run(images, tmp_path / "dataset", num_shards=2)
    return tmp_path / "dataset"


@pytest.mark.parametrize("to", ["folders", "parquet"])
@pytest.mark.parametrize(
    ("seed", "flags"),
    [(0, {}), (1, {"compression": "gzip"}), (2, {"shard_format": "webdataset"}), (3, {"shard_format": "array_record"})],
)
def test_classes_and_columns_come_back(to, seed, flags, tmp_path, out):
    classification.run(draw_classes(tmp_path / "in", seed), tmp_path / "first", columns="all", num_shards=2, **flags)
    classification.run(export(tmp_path / "first", out, to), tmp_path / "second", columns="all")
    assert_same(tmp_path / "first", tmp_path / "second")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(("to", "masks"), [("coco", True), ("yolo", False)])
def test_objects_come_back(to, masks, seed, tmp_path, out):
    flags = {"masks": masks, "keypoints": True, "columns": "all"}
    detection.run(draw_objects(tmp_path / "in", seed, crowds=masks), tmp_path / "first", num_shards=2, **flags)
    detection.run(export(tmp_path / "first", out, to), tmp_path / "second", **flags)
    assert "camera" in examples(tmp_path / "first", "train")[0]
    assert_same(tmp_path / "first", tmp_path / "second", but=["source_id"] if to == "yolo" else [])


@pytest.mark.parametrize("layout", ["deeplab", "ids-jpeg"])
def test_masks_come_back(layout, tmp_path, out):
    pixel_support.make_pairs(tmp_path / "in")
    segmentation.run(tmp_path / "in", tmp_path / "first", layout=layout)
    segmentation.run(export(tmp_path / "first", out, "folders"), tmp_path / "second", layout=layout)
    assert_same(tmp_path / "first", tmp_path / "second")


def test_several_labels_come_back(images, tmp_path, out):
    rows = [{"path": "ant/ant0.jpg", "labels": ["a b", "c"]}, {"path": "bee/bee0.jpg", "labels": ["c"]}]
    table = support.put(images / "rows.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())
    classification.run(table, tmp_path / "first")
    classification.run(export(tmp_path / "first", out, "folders"), tmp_path / "second")
    assert_same(tmp_path / "first", tmp_path / "second")


def test_files_keep_their_names_and_bytes(images, dataset, out):
    exported = files_in(export(dataset, out, "folders") / "train")
    assert exported == files_in(images)


def test_pycocotools_reads_what_went_in(objects, out):
    given = COCO(objects.parent / "in/annotations/instances_val.json")
    found = COCO(export(objects, out, "coco") / "annotations/instances_validation.json")
    assert [(each["id"], each["name"], each["keypoints"]) for each in found.cats.values()] == [
        (each["id"], each["name"], each["keypoints"]) for each in given.cats.values()
    ]
    assert found.imgs.keys() == given.imgs.keys()
    for id, image in found.imgs.items():
        assert Image.open(out / "validation" / image["file_name"]).size == (image["width"], image["height"])
        for before, after in zip(given.imgToAnns[id], found.imgToAnns[id], strict=True):
            assert (given.annToMask(before) == found.annToMask(after)).all()
            for key in ("bbox", "keypoints", "area", "iscrowd", "category_id"):
                assert after[key] == pytest.approx(before[key], abs=1e-3)


@pytest.mark.slow
def test_supervision_reads_yolo(objects, out):
    import supervision

    export(objects, out, "yolo", "--without", "masks,keypoints,crowds")
    found = supervision.DetectionDataset.from_yolo(
        *(str(out / name) for name in ("images/val", "labels/val", "data.yaml"))
    )
    given = COCO(objects.parent / "in/annotations/instances_val.json")
    assert (found.classes, len(found)) == (["ant", "no", "bée"], 4)
    for path, _, detections in found:
        due = [each for each in given.imgToAnns[int(path[-6:-4])] if not each["iscrowd"]]
        assert detections.class_id.tolist() == [each["category_id"] - 1 for each in due]
        corners = [[x, y, x + w, y + h] for x, y, w, h in (each["bbox"] for each in due)]
        np.testing.assert_allclose(detections.xyxy, np.reshape(corners, (-1, 4)), atol=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["folders"], "cannot hold boxes. Leave that out with --without boxes, or use --to coco or parquet"),
        (["yolo"], "cannot hold masks. Leave that out with --without masks,"),
        (["yolo", "--without=masks"], "cannot hold crowds. Leave that out with --without masks,crowds"),
        (["coco", "--without=mask"], "no such field. It has areas, boxes"),
        (["coco", "--without=labels"], "needs a class for each box"),
        (["coco", "--split=test"], "no split 'test'"),
        (["voc"], "expected one of folders, yolo, coco, parquet"),
    ],
)
def test_it_stops_before_it_writes(objects, out, flags, message):
    with pytest.raises(UsageError, match=message):
        export(objects, out, *flags)
    assert not out.exists()


def test_no_file_is_replaced(dataset, out):
    note = support.put(out / "train" / "ant" / "ant0.jpg", b"mine")
    with pytest.raises(UsageError, match="holds train, and export replaces nothing"):
        export(dataset, out, "folders")
    whole = files_in(export(dataset, again := out.with_name("again"), "folders"))
    with pytest.raises(UsageError, match="holds another export"):
        export(dataset, again, "parquet")
    (again / "train/bee/bee1.jpg").unlink()  # as after a kill
    assert files_in(export(dataset, again, "folders")) == whole
    edited = support.put(again / "train/bee/bee1.jpg", b"edited")
    with pytest.raises(ShardsmithError, match=r"bee1\.jpg is there with other content"):
        export(dataset, again, "folders")
    assert (note.read_bytes(), edited.read_bytes()) == (b"mine", b"edited")


def test_odd_names_stay_inside_and_apart(tmp_path):
    names = ["a/x.jpg", "b/x.jpg", "c/X.JPG", "x-2.jpg", "really_png.jpg", "a:b.jpg"]
    labels = ["../../up", "../../up", "../../up", "../../up", "..", "/root"]
    for seed, name in enumerate(names):
        support.put(tmp_path / "in" / name, support.encoded(support.picture(seed), "PNG" if "png" in name else "JPEG"))
    rows = "".join(json.dumps({"path": name, "label": label}) + "\n" for name, label in zip(names, labels, strict=True))
    classification.run(support.put(tmp_path / "in/rows.jsonl", rows.encode()), tmp_path / "dataset")
    export(tmp_path / "dataset", tmp_path / "deep/er/out", "folders")
    found = files_in(tmp_path / "deep")
    assert all(name.startswith("er/out/") for name in found)
    del found[f"er/out/{exporting.MARK}"]
    assert sorted(found.values()) == sorted((tmp_path / "in" / name).read_bytes() for name in names)
    assert len({name.lower() for name in found}) == len(names)
    assert {"er/out/train/%2E%2E/really_png.png", "er/out/train/%2Froot/a%3Ab.jpg"} < found.keys()


@pytest.mark.parametrize("text", ["", ".", "..", "a/../..", "\0", "x" * 999, "é" * 999, "\udcff", "C:\\x", "a\n"])
def test_a_safe_name_is_one_plain_step(text, tmp_path):
    (tmp_path / naming.safe(text)).touch()
    assert [name for name in os.listdir(tmp_path) if not name.startswith(".")] == [naming.safe(text)]


def test_arrays_keep_every_value(tmp_path, out):
    bands = np.random.default_rng(0).integers(0, 1 << 16, (9, 7, 5), np.uint16)
    (tmp_path / "in/a").mkdir(parents=True)
    tifffile.imwrite(tmp_path / "in/a/x.tif", bands, photometric="minisblack", planarconfig="contig")
    classification.run(tmp_path / "in", tmp_path / "dataset", encoding="tensor")
    stored = (export(tmp_path / "dataset", out, "folders") / "train/a/x.tif").read_bytes()
    np.testing.assert_array_equal(tifffile.imread(io.BytesIO(stored)), bands)


@pytest.mark.slow
@pytest.mark.parametrize("job", every_job.JOBS)
def test_parquet_takes_any_job(job, tmp_path, out):
    import pyarrow.parquet as pq

    support.cli(*every_job.make_input(job, tmp_path / "in", 8)(tmp_path / "in", tmp_path / "dataset"))
    records = sum(part.records for part in shardsmith.read_manifest(tmp_path / "dataset").parts.values())
    export(tmp_path / "dataset", out, "parquet")
    assert sum(len(pq.read_table(path)) for path in out.glob("data/*")) == records


@pytest.mark.slow
@pytest.mark.parametrize("runner", [[], ["--runner=FnApiRunner"]])
def test_the_command_runs_on_beam(objects, out, runner, tmp_path):
    printed = json.loads(support.cli("export", objects, out, "--to=coco", "--json", *runner).stdout)
    assert (printed["action"], printed["records"]) == ("exported", {"train": 8, "validation": 4})
    assert files_in(out) == files_in(export(objects, tmp_path / "plain", "coco"))
    refused = support.cli("export", objects, tmp_path / "yolo", "--to=yolo", "--without=masks", *runner, status=2)
    assert "--without masks,crowds" in refused.stderr
    assert not (tmp_path / "yolo").exists()


@pytest.mark.slow
def test_from_a_bucket_to_a_bucket(images, dataset, bucket, tmp_path):
    support.cli("export", support.upload(dataset, f"{bucket}/dataset"), f"{bucket}/out", "--to=folders")
    assert storage.stat(f"{bucket}/out/{exporting.MARK}")
    assert files_in(support.download(f"{bucket}/out/train", tmp_path / "back")) == files_in(images)


def test_an_earlier_version_is_exported_as_it_was(images, dataset, out):
    before = files_in(images)
    support.put(images / "ant/ant0.jpg", support.encoded(support.picture(99)))
    classification.run(images, dataset, num_shards=2)
    assert files_in(export(f"{dataset}@1", out / "old", "folders") / "train") == before
    assert files_in(export(dataset, out / "new", "folders") / "train") == files_in(images)


def test_only_the_drafts_of_ended_processes_are_cleared(tmp_path):
    running = f".{attempts.unique_name('a' * 32)}.tmp"
    ended, foreign = running.replace(f"by{os.getpid()}-", "by999999999-"), f".{'a' * 32}.tmp"
    for name in (running, ended, foreign):
        support.put(tmp_path / "train/ant" / name, b"half")
    storage.clear_drafts(str(tmp_path))
    assert set(os.listdir(tmp_path / "train/ant")) == {running, foreign}
