"""What the viewer shows of each kind of dataset, and what its filters find."""

import importlib
import shutil
import tarfile

import numpy as np
import pytest
from PIL import Image

import shardsmith
from beam_pipelines import classification, detection, launch, records, segmentation
from beam_pipelines.command import arguments
from shardsmith import wire
from shardsmith.errors import ShardsmithError
from shardsmith.viewer import values
from tests import every_job, raster_support, support
from tests.dataset.test_findings import plant
from tests.detection_support import annotation, image_entry, write_coco
from tests.docs import inputs
from tests.driver import edit
from tests.released.make import RELEASES
from tests.support import encoded, make_classes, picture, put
from tests.viewer.client import carry_out, opened, pixels_of


def check_shown_and_edited(client, dataset, tmp_path):
    """Every record has a picture, and just those marks are offered which an edit carries out."""
    cards = client.cards()
    assert len(cards) == sum(part.records for part in shardsmith.read_manifest(dataset).parts.values()) > 0
    for card in [*cards, *client.cards([0], full=True)]:
        assert card["pictures"] and all(pixels_of(each).size for each in card["pictures"])
    card = cards[-1]
    if not card["may"]["relabel"]:
        client.ask("mark", 422, rows=[card["row"]], labels=["ant"])
        with pytest.raises(ShardsmithError):
            edit(dataset, relabel=put(tmp_path / "new.csv", f"path,label\n{card['path']},ant".encode()))
    else:
        other = next(name for name in client.dataset["choices"] if [name] != card["labels"])
        assert carry_out(client.ask("mark", rows=[card["row"]], labels=[other])["command"])["relabelled"]
        assert client.open()["marks"] == [] and client.cards([card["row"]])[0]["labels"] == [other]
    if not card["may"]["remove"]:
        assert "cannot be edited" in client.dataset["refusal"]
        with pytest.raises(ShardsmithError):
            edit(dataset, put(tmp_path / "gone.txt", card["path"].encode()))
    else:
        command = client.ask("mark", rows=[card["row"]], labels=None)["command"]
        assert carry_out(command)["removed"] == card["sharers"] + 1
        assert client.open()["marks"] == [] and card["path"] not in [each["path"] for each in client.cards()]


@pytest.mark.parametrize("job", every_job.JOBS)
def test_every_job(job, out, view, tmp_path):
    _, *words = every_job.make_input(job, tmp_path / "in", 8)(tmp_path / "in", out)
    launch.run_job(*arguments.parse(importlib.import_module(f"beam_pipelines.{job}").JOB, words))
    check_shown_and_edited(view(out), out, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("release", "name"), [(each, name) for each, names in RELEASES.items() for name in names])
def test_every_released_dataset(release, name, view, tmp_path):
    with tarfile.open(support.ROOT / f"tests/released/{release}.tar.xz") as archive:
        archive.extractall(tmp_path, [item for item in archive if item.name.startswith(f"{name}/")], filter="data")
    check_shown_and_edited(view(dataset := tmp_path / name / "dataset"), dataset, tmp_path)


def test_images_from_an_archive(images, out, view, tmp_path):
    classification.run(shutil.make_archive(tmp_path / "all", "zip", images), out)
    check_shown_and_edited(view(out), out, tmp_path)


def check_own_pictures(client, images):
    for rows in (client.rows(), client.rows()[::-5]):
        for card in client.cards(rows):
            source = np.asarray(Image.open(images / card["name"]))
            assert np.abs(pixels_of(card["pictures"][0]) - source).mean() < 4
            assert card["labels"] == [card["name"][:3]]


@pytest.mark.parametrize(
    "flags", [{}, {"compression": "gzip"}, {"shard_format": "array_record"}, {"shard_format": "webdataset"}], ids=str
)
def test_each_card_has_its_own_picture_in_every_container_and_version(images, out, view, tmp_path, flags):
    classification.run(images, out, splits="train=0.6,test=0.4", num_shards=2, **flags)
    edit(out, put(tmp_path / "gone.txt", b"ant/"))
    for dataset, count in ((out, 16), (f"{out}@1", 24)):
        client = view(dataset)
        assert len(client.rows()) == count
        check_own_pictures(client, images)


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["gs", "s3", "az"])
def test_every_store(scheme, images, view, request, tmp_path):
    bucket = request.getfixturevalue("bucket") if scheme == "gs" else request.getfixturevalue("open_bucket")(scheme)[0]
    classification.run(images, dataset := f"{bucket}/records", num_shards=2)
    check_own_pictures(client := view(dataset), images)
    check_shown_and_edited(client, dataset, tmp_path)
    assert len(view(f"{dataset}@2").cards()) == 24


@pytest.mark.parametrize("scale", [1, 20])
def test_boxes_masks_and_keypoints_lie_where_they_were_drawn(out, view, tmp_path, scale):
    outline, point = [scale * n for n in (8, 12, 40, 12, 40, 36, 8, 36)], [16 * scale, 24 * scale, 2]
    drawn = annotation(1, 1, [scale * n for n in (8, 12, 32, 24)], segmentation=[outline], keypoints=point)
    entry, black = image_entry(1, None, 48 * scale, 64 * scale), np.zeros((48 * scale, 64 * scale, 3), np.uint8)
    write_coco(
        tmp_path / "in", [entry], [drawn], [{"id": 1, "name": "cat", "keypoints": ["nose"]}], {"1.jpg": encoded(black)}
    )
    detection.run(tmp_path / "in", out, masks=True, keypoints=True)
    client = view(out)
    for full, width in ((False, min(256, 64 * scale)), (True, 64 * scale)):
        (shown,) = client.cards(full=full)[0]["pictures"]
        (box,), (point,) = shown["boxes"], shown["points"]
        assert [box[key] for key in ("top", "left", "height", "width", "name")] == [25, 12.5, 50, 50, "cat"]
        assert (point["top"], point["left"], shown["width"]) == (50, 25, width)
        painted = np.argwhere(pixels_of(shown).max(2) > 80) / (shown["height"], width)
        np.testing.assert_allclose([painted.min(0), painted.max(0)], [[0.25, 0.125], [0.75, 0.625]], atol=0.03)
    assert client.cards(full=True)[0]["legend"] == [["cat", box["colour"]]]
    (plain,) = client.cards(overlays=False)[0]["pictures"]
    assert not (plain["boxes"] or plain["points"] or pixels_of(plain).any())


def test_a_large_images_mask_is_drawn_at_both_sizes(out, view, tmp_path):
    mask = np.zeros((600, 900), np.uint8)
    mask[:, 600:] = 3
    put(tmp_path / "in/images/a.jpg", encoded(np.zeros((600, 900, 3), np.uint8)))
    put(tmp_path / "in/masks/a.png", encoded(mask, "PNG"))
    segmentation.run(tmp_path / "in", out)
    for full in (False, True):
        (shown,) = view(out).cards(full=full)[0]["pictures"]
        assert (pixels_of(shown).max(2) > 80).mean() == pytest.approx(1 / 3, abs=0.01)


@pytest.mark.parametrize("exif", ["apply", "ignore"])
def test_an_exif_orientation_does_not_part_an_image_from_its_box(out, view, tmp_path, exif):
    stored, tags = np.zeros((48, 64, 3), np.uint8), Image.Exif()
    stored[12:36, 8:40], tags[0x112] = 255, 6
    write_coco(tmp_path / "in", [image_entry(1)], [annotation(1, 1)], files={"1.jpg": encoded(stored, exif=tags)})
    detection.run(tmp_path / "in", out, exif=exif)
    (shown,) = view(out).cards(full=True)[0]["pictures"]
    (box,), size = shown["boxes"], (shown["height"], shown["width"])
    white = np.argwhere(pixels_of(shown)[..., 0] > 128)
    corners = [[box["top"], box["left"]], [box["top"] + box["height"], box["left"] + box["width"]]]
    np.testing.assert_allclose(100 * np.array([white.min(0), white.max(0) + 1]) / size, corners, atol=0.1)
    assert size == ((64, 48) if exif == "apply" else (48, 64))
    assert not opened(shown).getexif()  # or the browser would turn it


def test_values_that_no_browser_shows_become_a_picture(out, view, tmp_path):
    put(tmp_path / "in/sea/a.tif", raster_support.tiff(raster_support.values(np.uint16, 5, height=700, width=800)))
    classification.run(tmp_path / "in", out, encoding="tensor")
    (small,), (full,) = (view(out).cards(full=full)[0]["pictures"] for full in (False, True))
    assert (small["width"], full["width"], full["caption"]) == (256, 800, "bands 1 to 3 of 5, uint16, stretched")
    assert pixels_of(small).std() > 10


def test_a_damaged_record_says_so_and_the_others_show(images, out, view):
    classification.run(images, out, num_shards=1)
    shard = next(out.glob("*.tfrecord"))
    shard.write_bytes(shard.read_bytes()[:-100] + bytes(100))
    *good, bad = view(out).cards()
    assert all(card["pictures"] for card in good) and "is damaged" in bad["error"] and bad["name"]


def test_split_class_and_name_narrow_each_other(out, view, tmp_path):
    make_classes(tmp_path / "pets/train", each=3)
    make_classes(tmp_path / "pets/test", ["ant"], 2, 50)
    classification.run(tmp_path / "pets", out)
    client = view(out)
    assert client.dataset["splits"] == [["train", 9], ["test", 2]]
    assert client.dataset["classes"] == [["ant", 5], ["bee", 3], ["cat", 3]]
    assert client.names(split="test") == ["ant0.jpg", "ant1.jpg"]
    assert client.names(label="bee") == ["bee0.jpg", "bee1.jpg", "bee2.jpg"]
    assert client.names(name="T1.JP") == ["ant1.jpg", "ant1.jpg", "cat1.jpg"]
    assert client.names(name="t1.jp", split="train", label="ant") == ["ant1.jpg"]
    assert client.names(name="pets") == [] and client.names(name=f"{tmp_path}/pets/test/ant/ant0.jpg") == ["ant0.jpg"]


TABLE = f"""path,label,weight,legs,id,caption,seen
ant/ant0.jpg,ant,0.1,6,9007199254740993,{"A long story. " * 40}The End,2024-01-05
ant/ant1.jpg,ant,2.5,,9007199254740992,An end,2024-03-01
ant/ant2.jpg,ant,-10,4,1,,2023-12-31
"""


def test_columns_are_shown_and_searched(images, out, view, monkeypatch):
    classification.run(put(images / "labels.csv", TABLE.encode()), out, columns="all", compression="gzip", num_shards=2)
    client = view(out)
    assert sorted(client.dataset["columns"]) == ["caption", "id", "legs", "seen", "weight"]
    shown = client.by_name(full=True)["ant0.jpg"]["values"]
    assert (shown["weight"], shown["id"], shown["caption"][-14:]) == ("0.1", "9007199254740993", "story. The End")
    monkeypatch.setattr(values, "_SECONDS_A_STEP", 0)
    assert client.ask("rows", column="weight", condition="> 0")["searched"] == 1 / 3
    found = {
        "weight": {"> 0": "01", "0.1": "0", "<=0.1": "02", "-10..1": "02", "= 2.5": "1", " ": "012"},
        "legs": {"=": "1", "< 5": "2"},
        "id": {"9007199254740993": "0"},
        "caption": {"END": "01", "= an end": "1", "=": "2"},
        "seen": {">= 2024": "01"},
    }
    for column, conditions in found.items():
        for condition, numbers in conditions.items():
            assert client.names(column=column, condition=condition) == [f"ant{n}.jpg" for n in numbers], condition
    assert "holds numbers" in client.ask("rows", 422, column="weight", condition="heavy")["error"]


def test_findings_and_copies_come_with_their_evidence(out, view, tmp_path):
    images = make_classes(tmp_path / "in/train")
    put(tmp_path / "in/test/ant/leak.jpg", encoded(picture(0), quality=95))
    shutil.copy(images / "bee/bee5.jpg", images / "cat/twin.jpg")
    put(images / "cat/blank.jpg", encoded(np.full((48, 64, 3), 128, np.uint8)))
    classification.run(tmp_path / "in", out)
    client = view(out)
    plant(out, {"bee3.jpg": ["cat1.jpg", "leak.jpg"], "ant7.jpg": []})
    client.open()
    counts = {"wrong_label": 2, "leak": 2, "conflict": 2, "exact_copy": 2, "blank": 1}
    assert dict(client.ask("findings")["findings"]) == counts
    assert [card["name"] for card in client.cards(client.rows(finding="wrong_label"))] == [
        "train/bee/bee3.jpg",
        "train/ant/ant7.jpg",
    ]
    assert len(client.rows(finding="any")) == 7 and client.names(finding="leak", split="test") == ["leak.jpg"]
    cards = client.by_name()
    names = {card["row"]: name for name, card in cards.items()}

    def evidence(name):
        return {each["reason"]: [names[own["row"]] for own in each["evidence"]] for each in cards[name]["findings"]}

    assert evidence("bee3.jpg") == {"wrong_label": ["cat1.jpg", "leak.jpg"]}
    assert evidence("leak.jpg") == {"leak": ["ant0.jpg"]}
    assert evidence("twin.jpg") == {"conflict": ["bee5.jpg"], "exact_copy": ["bee5.jpg"]}
    edit(out, put(tmp_path / "gone.txt", b"leak.jpg"))
    assert view(out).names(finding="leak") == [] and len(view(f"{out}@1").names(finding="leak")) == 2


def test_a_dataset_whose_records_were_all_removed_opens(images, out, view, tmp_path):
    classification.run(images, out)
    edit(out, put(tmp_path / "gone.txt", b"ant/\nbee/\ncat/"))
    client = view(out)
    assert client.rows(name="a", split="train", finding="any") == client.rows() == []
    assert client.ask("findings") == {"findings": []}


def test_rows_of_parquet(out, view, tmp_path):
    inputs.parquet(tmp_path / "in")
    classification.run(tmp_path / "in", out)
    check_shown_and_edited(view(out), out, tmp_path)


@pytest.mark.parametrize("kind", ["vector", "bytes"])
def test_a_record_without_an_image_shows_what_it_has(out, view, tmp_path, kind):
    payload = wire.example({"vector": wire.float_list(np.arange(64.0))}) if kind == "vector" else b"\xff\0any"
    put(tmp_path / "in/train-0.tfrecord", every_job._framed([payload]))
    records.run(tmp_path / "in", out)
    (card,) = view(out).cards(full=True)
    shown = "float32 of shape (64,)" if kind == "vector" else "binary, 5 bytes"
    assert (len(card["pictures"]), list(card["values"].values())) == (kind == "vector", [shown])
