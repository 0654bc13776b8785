"""Poor images."""

import json
import shutil

import numpy as np
import pytest

import shardsmith
from beam_pipelines import classification, glow
from shardsmith.report import building
from tests.report.test_report import pictures_in, section, text_of
from tests.support import encoded, make_classes, picture, put, read_log


def poor_pictures():
    photo = picture(70, 120, 160)
    noise = np.random.default_rng(0).integers(-4, 5, photo.shape)
    lamp = np.zeros_like(photo)
    lamp[40:80, 60:100] = 255
    return {
        "tiny": picture(71, 12, 16),
        "odd_shape": picture(72, 40, 400),
        "blank": np.full_like(photo, 255),
        "blank-noisy": (noise + 90).astype(np.uint8),
        "very_dark": photo // 10,
        "washed_out": 225 + picture(73, 120, 160) // 10,
        "good-lamp": lamp,
        "good-panorama": picture(74, 60, 180),
        "good-dim": picture(75, 120, 160) // 2,
    }


def reasons(dataset):
    return {line["path"].rpartition("/")[2][:-4]: line["reason"] for line in read_log(dataset, "flagged")}


PLANTED = {name: name.partition("-")[0] for name in poor_pictures() if not name.startswith("good")}


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("poor")
    make_classes(folder / "in", each=4)
    for name, pixels in poor_pictures().items():
        put(folder / f"in/ant/{name}.jpg", encoded(pixels, quality=95))
    return folder, classification.run(folder / "in", folder / "out")


def test_each_kind_is_flagged_and_stays(converted):
    folder, summary = converted
    assert reasons(folder / "out") == PLANTED
    assert summary.counts.written == 21 and "6 images look poor: see" in str(summary)
    assert "1 tiny, 1 odd shape, 2 blank, 1 very dark, 1 washed out" in text_of(section(folder / "out", "warnings"))
    shown = pictures_in(section(folder / "out", "poor"))
    assert [each.shape[:2] for each in shown[:2]] == [(12, 16), (22, 224)]
    assert shown[4].mean() < 20 and shown[5].mean() > 225


def test_a_dataset_from_before_the_log_gains_it_and_verify_misses_it(converted, out):
    log = shutil.copytree(converted[0] / "out", out) / "_meta/flagged.jsonl"
    log.unlink()
    assert [problem.file for problem in shardsmith.verify(out).problems] == ["_meta/flagged.jsonl"]
    document = json.loads((out / "_meta/manifest.json").read_text())
    document["side_files"].remove("_meta/flagged.jsonl")
    del document["side_digests"]["_meta/flagged.jsonl"]
    (out / "_meta/manifest.json").write_text(json.dumps(document))
    building.rebuild(out)
    assert reasons(out) == PLANTED and shardsmith.verify(out).ok


@pytest.mark.slow
def test_the_log_leaves_them_out_for_good(converted, out):
    shutil.copytree(converted[0] / "out", out)
    for _ in range(2):
        summary = classification.run(converted[0] / "in", out, exclude=out / "_meta/flagged.jsonl")
        assert (summary.counts.written, summary.counts.skipped, reasons(out)) == (15, 6, {})
    assert "6 files were excluded" in section(out, "warnings")


@pytest.mark.slow
def test_sizes_are_judged_before_resizing_and_tones_only_if_decoded(converted, tmp_path):
    classification.run(converted[0] / "in", tmp_path / "resized", size=64)
    assert reasons(tmp_path / "resized") == PLANTED
    classification.run(converted[0] / "in", tmp_path / "unchecked", check="header")
    assert list(reasons(tmp_path / "unchecked")) == ["tiny", "odd_shape"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "draw",
    [
        lambda seed: picture(seed, 6, 6),
        lambda seed: picture(seed, 16 + seed, 16 + seed),
        lambda seed: picture(seed, 20, 200 + 10 * seed),
        lambda seed: picture(seed) // 10,
        lambda seed: 200 + picture(seed) // 8,
    ],
    ids=["minute", "small", "long", "dark", "faint"],
)
def test_what_is_usual_in_a_dataset_is_not_poor(draw, tmp_path, out):
    for seed in range(16):
        put(tmp_path / f"in/{seed}.png", encoded(draw(seed), "PNG"))
    classification.run(tmp_path / "in", out)
    assert reasons(out) == {}


@pytest.mark.slow
def test_a_small_resolution_beside_a_large_one_is_not_tiny(tmp_path, out):
    make_classes(tmp_path / "in/train", each=2)
    for res in (8, 64):
        glow.run(tmp_path / "in", out, res=res, resize=True, write=True, num_shards=1)
    assert reasons(out) == {}


@pytest.mark.slow
def test_real_photos_raise_no_alarm(real_data, out):
    assert classification.run(real_data / "photos", out).counts.written > 200
    assert reasons(out) == {}
