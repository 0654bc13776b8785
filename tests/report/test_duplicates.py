import json
import shutil

import numpy as np
import pytest

import shardsmith
from beam_pipelines import classification
from benchmarks import messy, planted
from shardsmith.errors import ShardsmithError
from shardsmith.report import building, duplicates
from tests.support import encoded, put, read_log, shard_bytes


def groups(dataset, folder, log="duplicates"):
    lines = read_log(dataset, log)
    return [line | {"paths": sorted(path.removeprefix(f"{folder}/") for path in line["paths"])} for line in lines]


def test_leaks_and_conflicts_are_listed_and_harmless_copies_are_not(leaky, out):
    shutil.copy(leaky / "train/cat/cat0.jpg", leaky / "train/ant/misfiled.jpg")
    shutil.copy(leaky / "train/cat/cat1.jpg", leaky / "train/cat/again.jpg")
    summary = classification.run(leaky, out, num_shards=2)
    found = {tuple(group["paths"]): (group["match"], group["leak"], group["conflict"]) for group in groups(out, leaky)}
    assert found == {
        ("train/ant/ant0.jpg", "validation/ant/exact.jpg"): ("exact", True, False),
        ("train/bee/large.jpg", "validation/bee/near.jpg"): ("near", True, False),
        ("train/ant/misfiled.jpg", "train/cat/cat0.jpg"): ("exact", False, True),
    }
    for run in (summary, classification.run(leaky, out, num_shards=2)):
        assert run.copies == (2, 1)
        assert any("2 images leak" in line and "duplicates.jsonl" in line for line in run.lines())
    assert "1 record repeats" in (out / "_meta/report.html").read_text()


@pytest.mark.parametrize("rows_at_once", [1, 4])
def test_the_report_is_the_same_when_groups_are_judged_a_few_at_a_time(leaky, out, monkeypatch, rows_at_once):
    classification.run(input=leaky, output=out)
    files = {name: (out / name).read_bytes() for name in building.FILES}
    monkeypatch.setattr(duplicates, "_ROWS_AT_ONCE", rows_at_once)
    assert building.rebuild(out).leaks > 1
    assert files == {name: (out / name).read_bytes() for name in building.FILES}


def test_a_large_group_lists_100_paths_and_every_split(tmp_path, out):
    blank = encoded(np.zeros((16, 16, 3), np.uint8))
    for name in [*(f"train/class{number}/blank.jpg" for number in range(130)), "validation/class99/blank.jpg"]:
        put(tmp_path / "in" / name, blank)
    classification.run(tmp_path / "in", out)
    (group,) = read_log(out, "duplicates")
    assert (group["count"], len(set(group["paths"]))) == (131, 100)
    assert group["splits"][:2] == ["train", "validation"]


def test_check_header_finds_exact_copies_only(leaky, out):
    classification.run(leaky, out, check="header")
    assert [group["match"] for group in groups(out, leaky)] == ["exact"]
    assert 'id="pixels"' not in (out / "_meta/report.html").read_text()


def test_fail_on_leak_publishes_nothing_until_the_leaks_are_gone(leaky, out):
    with pytest.raises(ShardsmithError, match=r"2 images leak.*train/.* and .*validation/.*failed/duplicates\.jsonl"):
        classification.run(leaky, out, fail_on_leak=True)
    assert not shard_bytes(out) and not (out / "_meta/manifest.json").exists()
    assert len(groups(out, leaky, "failed/duplicates")) == 2
    assert (out / "_meta/failed/report.html").exists()

    (leaky / "validation/ant/exact.jpg").unlink()
    (leaky / "validation/bee/near.jpg").rename(leaky / "train/cat/conflict.jpg")
    assert classification.run(leaky, out, fail_on_leak=True).copies == (0, 1)
    assert not (out / "_meta/failed").exists()


def test_fail_on_leak_stops_a_rerun_with_nothing_to_rewrite(leaky, out):
    classification.run(leaky, out)
    (out / "_meta/duplicates.jsonl").write_text("")
    with pytest.raises(ShardsmithError, match="2 images leak"):
        classification.run(leaky, out, fail_on_leak=True)
    assert shardsmith.verify(out).ok


def test_parts_of_earlier_runs_count_although_their_input_is_gone(leaky, tmp_path, out):
    (tmp_path / "later").mkdir()
    (leaky / "validation").rename(tmp_path / "later/validation")
    assert classification.run(leaky, out).copies == (0, 0)
    shutil.rmtree(leaky)
    with pytest.raises(ShardsmithError, match="2 images leak"):
        classification.run(tmp_path / "later", out, fail_on_leak=True)
    assert list(json.loads((out / "_meta/manifest.json").read_text())["parts"]) == ["train"]

    next(out.glob("_meta/sources/train*")).write_text("{\n")
    with pytest.raises(ShardsmithError, match=r"cannot look for leaks.*sources/train.* is damaged"):
        classification.run(tmp_path / "later", out, fail_on_leak=True)


def test_an_appended_copy_is_a_leak(leaky, out):
    held_back = (leaky / "validation/ant/exact.jpg").rename(leaky.parent / "exact.jpg")
    classification.run(leaky, out)
    held_back.rename(leaky / "validation/ant/exact.jpg")
    assert classification.run(leaky, out, append=True).copies.leaks == 2


def test_an_augmented_copy_is_a_leak(tmp_path, out):
    photo = put(tmp_path / "in/train/sand/photo.jpg", encoded(messy.scene("desert", 0), quality=90))
    put(tmp_path / "in/validation/sand/copy.jpg", planted.copy_of(photo.read_bytes(), "augmented", 0))
    with pytest.raises(ShardsmithError, match="1 image leaks"):
        classification.run(tmp_path / "in", out, fail_on_leak=True)
