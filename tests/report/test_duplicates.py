import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageOps

import shardsmith
from beam_pipelines import classification
from benchmarks import messy
from shardsmith.errors import ShardsmithError
from shardsmith.images import likeness
from shardsmith.images.options import ImageOptions
from shardsmith.images.prepare import prepare_image
from shardsmith.report.matching import group_copies
from tests.support import encoded, make_classes, picture, put, read_log, shard_bytes


def hashes_of(files):
    images = [prepare_image(data, ImageOptions()) for data in files]
    texts = likeness.perceptual_hashes([likeness.glimpse(each.decoded, (each.height, each.width)) for each in images])
    return np.array([list(bytes.fromhex(text) or bytes(64)) for text in texts], np.uint8)


def leaders_of(files):
    return group_copies(np.arange(1, len(files) + 1, dtype=np.uint64), hashes_of(files))


def copy_of(data, divisor=1, format="JPEG", quality=90):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    return encoded(image.resize((image.width // divisor, image.height // divisor)), format, quality=quality)


def recall(originals, **change):
    leaders = leaders_of([*originals, *(copy_of(data, **change) for data in originals)])
    photos = np.tile(np.arange(len(originals)), 2)
    assert (photos[leaders] == photos).all(), "two different images were paired"
    return (leaders[len(originals) :] < len(originals)).mean()


def groups(dataset, folder, log="duplicates"):
    lines = read_log(dataset, log)
    return [line | {"paths": sorted(path.removeprefix(f"{folder}/") for path in line["paths"])} for line in lines]


@pytest.fixture
def leaky(tmp_path):
    folder = tmp_path / "leaky"
    make_classes(folder / "train", each=3)
    make_classes(folder / "validation", each=1, first_seed=100)
    shutil.copy(folder / "train/ant/ant0.jpg", folder / "validation/ant/exact.jpg")
    photo = put(folder / "train/bee/large.jpg", encoded(picture(50, 375, 500)))
    put(folder / "validation/bee/near.jpg", copy_of(photo.read_bytes(), 2, quality=60))
    return folder


@pytest.mark.parametrize("change", [{"divisor": 2}, {"quality": 60}, {"divisor": 3, "format": "PNG"}])
def test_copies_of_drawn_scenes_are_found_and_lookalikes_are_not(change):
    scenes = [encoded(messy.scene("desert", seed), quality=90) for seed in range(40)]
    assert recall(scenes, **change) >= 0.95


@pytest.mark.parametrize("change", [{"divisor": 2}, {"quality": 60}])
def test_copies_of_real_photos_are_found(real_data, change):
    photos = [path.read_bytes() for path in sorted(real_data.glob("photos/*.JPEG"))]
    assert len(photos) > 100
    assert recall(photos, **change) >= 0.98


def test_small_jpegs_are_told_apart_and_their_copies_found():
    assert recall([encoded(picture(seed, 32, 32), quality=95) for seed in range(100)], quality=60) >= 0.95


def test_blank_images_and_noise_match_nothing():
    blanks = [encoded(np.full((64, 64 + size, 3), level, np.uint8)) for size in (0, 8) for level in (0, 1, 128, 255)]
    noise = [encoded(pixels) for pixels in np.random.default_rng(0).integers(0, 256, (50, 64, 64, 3), np.uint8)]
    assert leaders_of(blanks + noise).tolist() == list(range(58))


def test_a_million_copies_collapse():
    digests = np.full(1_000_000, 7, np.uint64)
    digests[-20_000:] = np.arange(100, 20_100)  # other bytes, the same picture
    hashes = np.repeat(hashes_of([encoded(picture())]), len(digests), 0)
    assert not group_copies(digests, hashes).any()


def test_copies_are_found_among_many_others():
    chance = np.random.default_rng(0)
    directions = chance.normal(0, 16, (50_000, 62))
    directions[-500:] = directions[:500] + chance.normal(
        0, 1.6, (500, 62)
    )  # cosines around 0.995, as of the worst real copies
    hashes = np.column_stack([np.full((50_000, 2), 100), directions.round()]).astype(np.int16).astype(np.uint8)
    leaders = group_copies(np.zeros(len(hashes), np.uint64), hashes)
    assert (leaders[:-500] == np.arange(49_500)).all()
    assert (leaders[-500:] == np.arange(500)).mean() >= 0.98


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
