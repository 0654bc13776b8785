"""A messy dataset, cleaned by one command, and what the report shows of that."""

import re
import shutil
from collections import Counter, defaultdict

import numpy as np
import pytest

import shardsmith
from beam_pipelines import classification
from benchmarks import messy, planted
from shardsmith.dataset.manifest import Counts
from shardsmith.report import building
from tests.report.test_report import pictures_in, report_of, section, text_of
from tests.support import cli, encoded, make_classes, picture, put, read_log

pytestmark = pytest.mark.slow

FRACTIONS = {"train": 0.6, "validation": 0.2, "test": 0.2}


def stem(path):
    return path.rpartition("/")[2].removesuffix(".jpg")


def groups_shown(dataset):
    return section(dataset, "dropped").split("<h3>")[1:]


@pytest.mark.parametrize("originals", ["drawn", "photos"])
def test_one_command_leaves_no_leak_and_balanced_splits(originals, request, tmp_path, out):
    photos = originals == "photos" and sorted((request.getfixturevalue("real_data") / "photos").glob("*.JPEG"))
    input = messy.draw_copies(tmp_path / "in", photos and (planted.opened(path.read_bytes()) for path in photos))
    splits = ",".join(f"{split}={share}" for split, share in FRACTIONS.items())
    flags = ["--dedupe=near", "--split_by=content", "--stratify", "--fail_on_leak"]
    cli("classification", "--input", input, "--output", out, "--splits", splits, *flags)

    # The files' names say which are copies, so nothing here takes the search's word.
    places, sizes = defaultdict(list), defaultdict(Counter)
    for split in FRACTIONS:
        for sample in shardsmith.open(out, split, decode=False):
            places[stem(sample["filename"].decode())[:3]].append(split)
            sizes[sample["class_name"]][split] += 1
    files = [stem(str(path)) for path in input.rglob("*.jpg")]
    assert places.keys() == {name[:3] for name in files} - {"999"}
    assert {number: len(found) for number, found in places.items() if len(found) > 1} == {"006": 2}
    assert len(set(places["006"])) == 1, "both labels of the misfiled image stay, on one side"
    for counts in sizes.values():
        assert all(abs(counts[split] - share * counts.total()) <= 1 for split, share in FRACTIONS.items())

    dropped = read_log(out, "dropped")
    assert all(stem(line["path"])[:3] == stem(line["kept"])[:3] for line in dropped)
    counts = sum((part.counts for part in shardsmith.read_manifest(out).parts.values()), Counts())
    assert (counts.listed, counts.rejected, counts.skipped) == (len(files), 1, len(dropped))
    assert {stem(line["path"])[4:]: line["reason"] for line in read_log(out, "flagged")} == {
        name: name for name in messy.POOR
    }
    assert shardsmith.verify(out).ok

    assert f"{len(dropped)} copies were dropped" in section(out, "warnings")
    assert "006_misfiled" in section(out, "copies")
    assert len(groups_shown(out)) == 12
    for group in groups_shown(out):
        kept, copy = re.findall(r"(kept|dropped) .*?/(\d+)_", text_of(group))
        assert (kept[0], copy[0], kept[1], len(pictures_in(group))) == ("kept", "dropped", copy[1], 2)


def test_a_dropped_copy_is_drawn_as_it_was_and_disagreeing_labels_come_first(tmp_path, out):
    first, second = picture(70, 120, 160), picture(71, 120, 160)
    make_classes(tmp_path / "in/train", each=1)
    for name, image in {
        "test/ant/a": first,
        "train/ant/a": first[:, ::-1],
        "test/ant/z": second,
        "train/bee/z": second,
    }.items():
        put(tmp_path / f"in/{name}.jpg", encoded(image))
    classification.run(tmp_path / "in", out, dedupe="near")
    disputed, mirrored = groups_shown(out)
    assert text_of(disputed).startswith(
        "labels disagree 1 exact copy kept test · ant test/ant/z.jpg dropped train · bee"
    )
    assert "1 pair of copies disagrees" in section(out, "warnings")
    kept, copy = pictures_in(mirrored)
    assert np.abs(kept - copy[:, ::-1]).mean() < 8 < np.abs(kept - copy).mean()

    page = report_of(out)
    building.rebuild(out)
    assert report_of(out) == page
    shutil.rmtree(tmp_path / "in")
    building.rebuild(out)
    assert [len(pictures_in(group)) for group in groups_shown(out)] == [2, 1]
