"""`shardsmith diff`."""

import json
import os
import shutil
from pathlib import Path

import pytest

from beam_pipelines import classification, launch, records
from beam_pipelines.command import arguments
from beam_pipelines.command.tools import diff
from shardsmith.errors import ShardsmithError
from tests import every_job
from tests.released.test_datasets import CASES, DATASET, FIRST, convert  # noqa: F401 - a fixture
from tests.support import cli, encoded, make_classes, picture, put, upload


@pytest.fixture
def differences(capsys):
    """Gives a function from two datasets to the JSON, with the names of each kind's files under "names"."""

    def compare(first, second):
        capsys.readouterr()
        assert diff.main([str(first), str(second), "--json"]) == 0
        found = json.loads(capsys.readouterr().out)
        kinds = [kind for kind in found["counts"] if found.get(kind)]
        return found | {"names": {kind: [Path(each["path"]).stem for each in found[kind]] for kind in kinds}}

    return compare


def run(job, input, output, words, *more):
    job_type = __import__(f"beam_pipelines.{job}", fromlist=["JOB"]).JOB
    launch.run_job(*arguments.parse(job_type, [*words(input, output)[1:], *more, "--direct_num_workers=1"]))


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    """The second is of a copy of the input with other times, and has a class that shifts every id."""
    folder = tmp_path_factory.mktemp("versions")
    make_classes(folder / "june/train", each=5)
    make_classes(folder / "june/test", each=1, first_seed=50)
    shutil.copy(folder / "june/train/cat/cat4.jpg", folder / "june/train/cat/twin.jpg")
    classification.run(folder / "june", folder / "a", num_shards=2)
    train = shutil.copytree(folder / "june", folder / "july", copy_function=shutil.copy) / "train"
    put(train / "aardvark/new\n.jpg", encoded(picture(90)))
    put(train / "ant/ant1.jpg", encoded(picture(91)))
    (train / "cat/twin.jpg").unlink()
    (train / "ant/ant2.jpg").rename(train / "bee/ant2.jpg")
    (train / "bee/bee1.jpg").rename(train.parent / "test/bee/bee1.jpg")
    (train / "bee/bee2.jpg").rename(train.parent / "test/cat/both.jpg")
    (train / "cat/cat1.jpg").rename(train / "cat/other.jpg")
    classification.run(folder / "july", folder / "b", num_shards=3, seed=1)
    for path in [*folder.glob("[ab]/*.tfrecord")]:
        path.unlink()
    for name in ("june", "july"):
        shutil.rmtree(folder / name)
    return folder / "a", folder / "b"


def test_each_kind_of_change_is_told_from_the_metadata_alone(versions, differences):
    found = differences(*versions)
    assert found["names"] == {
        "added": ["new\n"],
        "removed": ["twin"],
        "edited": ["ant1"],
        "relabelled": ["both", "ant2"],
        "moved": ["bee1", "both"],
        "renamed": ["other"],
    }
    assert (found["counts"]["unchanged"], found["counts"]["uncertain"]) == (13, 0)
    both = found["moved"][1]
    assert (both["was"]["split"], both["was"]["labels"], both["split"], both["labels"]) == (
        "train",
        ["bee"],
        "test",
        ["cat"],
    )
    assert found["class_ids"] == {"ant": [0, 1], "bee": [1, 2], "cat": [2, 3]}
    assert found["settings"] == {"num_shards": [2, 3], "seed": [0, 1]}
    assert differences(*versions[::-1])["names"]["added"] == ["twin"]


def test_the_text(versions):
    lines = cli("diff", *versions).stdout.splitlines()
    assert lines[0] == "1 added, 1 removed, 1 edited, 2 relabelled, 2 moved, 1 renamed, 13 unchanged"
    assert {r"  train/aardvark/new\n.jpg (train)", "  train/bee/ant2.jpg (ant -> bee)"} < set(lines)


def test_a_damaged_list_of_sources_is_not_taken_for_a_change(versions, out):
    sources = min(shutil.copytree(versions[0], out).glob("_meta/sources/train*"))
    sources.write_bytes(sources.read_bytes().partition(b"\n")[2])
    with pytest.raises(ShardsmithError, match=f"{sources.name} is missing or damaged"):
        diff.main([str(versions[0]), str(out)])


def test_on_gcs(versions, bucket, differences):
    assert differences(versions[0], upload(versions[1], f"{bucket}/b")) == differences(*versions)


@pytest.mark.slow
def test_other_settings_edit_no_image(images, tmp_path, differences):
    classification.run(images, tmp_path / "a")
    put(images / "ant/ant1.jpg", encoded(picture(91)))
    classification.run(images, tmp_path / "b", max_side=32)
    assert differences(tmp_path / "a", tmp_path / "b")["names"] == {"edited": ["ant1"]}


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), CASES)
def test_a_released_dataset_is_the_same_as_a_new_one(convert, differences):  # noqa: F811
    released = DATASET.rename("released")
    convert()
    found = differences(released, DATASET)
    assert (found["names"], found["settings"], found["counts"]["uncertain"]) == ({}, {}, 0)
    assert found["counts"]["unchanged"]


def move_a_box(input):
    coco = json.loads((input / "instances.json").read_text())
    image = next(image["id"] for image in coco["images"] if image["file_name"].endswith("/1.jpg"))
    next(each for each in coco["annotations"] if each["image_id"] == image)["bbox"][0] += 1
    (input / "instances.json").write_text(json.dumps(coco))


def repaint_a_mask(input):
    put(input / "masks/1.png", encoded(picture(77, 16, 24)[..., 0] // 64, "PNG"))


@pytest.mark.slow
@pytest.mark.parametrize("release", [FIRST])
@pytest.mark.parametrize(("name", "change"), [("detection", move_a_box), ("deeplab", repaint_a_mask)])
def test_annotations_that_changed_since_the_release(convert, change, differences):  # noqa: F811
    released = DATASET.rename("released")
    change(Path("input"))
    convert()
    assert differences(released, DATASET)["names"] == {"relabelled": ["1"]}
    for path in Path("input").rglob("*.jpg"):
        os.utime(path)
    convert("--seed=1", "--overwrite")
    found = differences(released, DATASET)
    assert not found["names"] and found["counts"]["uncertain"]


@pytest.mark.slow
@pytest.mark.parametrize("job", every_job.JOBS)
def test_every_job_on_a_copied_input(job, tmp_path, differences):
    words = every_job.make_input(job, tmp_path / "first", 8)
    second = shutil.copytree(tmp_path / "first", tmp_path / "second", copy_function=shutil.copy)
    change = {"detection": move_a_box, "segmentation": repaint_a_mask}.get(job)
    if change:
        change(second)
    run(job, tmp_path / "first", tmp_path / "a", words)
    run(job, second, tmp_path / "b", words)
    found = differences(tmp_path / "a", tmp_path / "b")
    assert found["names"] == ({"relabelled": ["1"]} if change else {})
    assert found["counts"]["unchanged"] and not found["counts"]["uncertain"]


@pytest.mark.slow
def test_columns_show_through_tiles_several_rows_and_the_records_job(images, tmp_path, differences):
    for name, caption in {"a": "an ant", "b": "a bee"}.items():
        rows = f"path,label,caption\nant/ant1.jpg,ant,small\nant/ant1.jpg,ant,{caption}\nbee/bee1.jpg,bee,striped\n"
        rows += "cat/cat1.jpg,aardvark,new\n" * (name == "b")
        table = put(images / f"{name}.csv", rows.encode())
        classification.run(table, tmp_path / name, target="caption", label_column="label", tile="32x32")
        os.utime(images / "ant/ant1.jpg")
        classification.run(table, tmp_path / f"whole_{name}", target="caption", label_column="label")
        records.run(tmp_path / f"whole_{name}", tmp_path / f"records_{name}")
    assert differences(tmp_path / "a", tmp_path / "b")["names"] == {"added": ["cat1"], "relabelled": ["ant1"]}
    counts = differences(tmp_path / "records_a", tmp_path / "records_b")["counts"]
    assert [counts[kind] for kind in ("added", "removed", "edited", "relabelled", "uncertain")] == [1, 0, 0, 1, 0]
