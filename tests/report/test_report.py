import base64
import dataclasses
import html
import io
import itertools
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

import shardsmith
from beam_pipelines import classification, detection, glow, imagenet, paired, segmentation, sequences, ssd
from benchmarks import messy
from shardsmith import storage
from shardsmith.dataset import manifest, snapshots
from shardsmith.formats import json_lines
from shardsmith.report import building, page, pictures, sampling
from tests.support import cli, encoded, make_classes, picture, put, upload

MARKUP = "\"'><b id=planted>&amp;{{ 7*7 }}<script>"


def report_of(dataset):
    return storage.read_bytes(f"{dataset}/_meta/report.html").decode()


def section(dataset, name):
    return re.search(f'<section id="{name}">.*?</section>', report_of(dataset), re.DOTALL)[0]


def text_of(markup):
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", markup)).split())


def pictures_in(markup):
    found = re.findall('src="data:image/jpeg;base64,([^"]*)"', markup)
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(data)))).astype(int) for data in found]


def boxes_in(markup):
    pattern = r'class="box" style="top:(.*?)%;left:(.*?)%;height:(.*?)%;width:(.*?)%.*?title="(.*?)"'
    return [([float(side) for side in sides], name) for *sides, name in re.findall(pattern, markup)]


def statistics_in(dataset):
    return [
        [float(value) for value in cell.split(",")] for cell in re.findall("<code>(.*?)<", section(dataset, "pixels"))
    ]


@pytest.fixture(scope="module")
def messy_dataset(tmp_path_factory):
    folder = messy.draw_dataset(tmp_path_factory.mktemp("messy") / "landscapes")
    put(folder / "validation" / MARKUP / f"{MARKUP}.jpg", encoded(picture(1)))
    put(folder / "train/desert" / os.fsdecode(b"caf\xe9\x1b\xe2\x80\xae.jpg"), encoded(picture(2)))
    classification.run(folder, folder.parent / "out", num_shards=2)
    return folder.parent / "out"


def test_each_problem_is_named_before_anything_else(messy_dataset):
    assert re.search('<section id="(.*?)"', report_of(messy_dataset))[1] == "warnings"
    warnings = text_of(section(messy_dataset, "warnings"))
    for expected in (
        "2 images leak across splits",
        "train/desert/03.jpg = validation/desert/copy.jpg",
        "train/mountains/05.jpg ≈ validation/mountains/small.jpg",
        "1 image has conflicting labels",
        "train/forest/cut_off.jpg: the JPEG has no end marker",
        "train/desert/for_print.jpg: converted from CMYK",
        "night: 2 images",
        "1 class has no images in train",
        "3 files have an unsafe name",
        messy.HOSTILE_NAME,
        r"caf\xe9\x1b\u202e.jpg",
    ):
        assert expected in warnings


def test_counts_classes_sizes_and_reasons(messy_dataset):
    assert "train 43 44 43 1 0 0 1" in text_of(section(messy_dataset, "splits"))
    assert "mountains 17 3 desert 14 3 forest 10 2 night 2 2" in text_of(section(messy_dataset, "classes"))
    assert "320 \N{MULTIPLICATION SIGN} 240 51" in text_of(section(messy_dataset, "images"))
    assert "21 to 22 records" in text_of(section(messy_dataset, "shards"))
    assert "truncated · 1 file" in text_of(section(messy_dataset, "rejected"))
    assert "cmyk · 1 file" in text_of(section(messy_dataset, "repaired"))


def test_copies_stand_side_by_side(messy_dataset):
    shown = [
        Image.fromarray(each.astype(np.uint8)).resize((16, 12))
        for each in pictures_in(section(messy_dataset, "copies"))
    ]
    differences = [np.abs(np.subtract(first, second, dtype=int)).mean() for first, second in itertools.pairwise(shown)]
    assert len(shown) == 6
    assert max(differences[::2]) < 3 < min(differences[1::2])


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_in_a_browser_names_stay_text_and_every_picture_shows(messy_dataset, tmp_path):
    probe = """<script id=probe>onload = () => { document.documentElement.textContent = JSON.stringify({
        tags: [...new Set([...document.body.querySelectorAll("*:not(#probe)")].map(node => node.localName))],
        planted: document.querySelectorAll("#planted, [onerror]").length,
        widths: [...document.images].map(image => Math.min(image.naturalWidth, image.width)),
        loaded: performance.getEntriesByType("resource").length,
        overflow: document.documentElement.scrollWidth - innerWidth,
        text: document.body.innerText,
    }) }</script>"""
    # Without its content policy, which would stop the probe and hide any fault in the escaping.
    unguarded, removed = re.subn('<meta http-equiv="Content-Security-Policy"[^>]*>', "", report_of(messy_dataset))
    assert removed == 1
    file = put(tmp_path / "report.html", unguarded.replace("</body>", probe + "</body>").encode())
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet), "--window-size=800,600"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", file.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    seen = json.loads(text_of(dom))
    assert "script" not in seen["tags"] and not seen["planted"] and not seen["loaded"]
    assert len(seen["widths"]) > 20 and min(seen["widths"]) >= 48
    assert seen["overflow"] <= 0
    assert MARKUP in seen["text"] and messy.HOSTILE_NAME in seen["text"]


def test_the_command_rebuilds_the_same_files_without_the_input(images, out):
    shutil.copy(images / "ant/ant0.jpg", images / "bee/copy.jpg")
    classification.run(images, out)
    shutil.rmtree(images)
    files = [out / name for name in building.FILES]
    before = [file.read_bytes() for file in files]
    for file in files:
        file.unlink()
    assert {problem.file for problem in shardsmith.verify(out).problems} == set(building.FILES)
    assert "conflicting labels" in cli("report", out).stderr
    assert [file.read_bytes() for file in files] == before
    assert "not a finished Shardsmith dataset" in cli("report", out / "_meta", status=1).stderr


def test_the_report_does_not_depend_on_the_run(images, tmp_path):
    classification.run(images, tmp_path / "a", num_shards=3)
    classification.run(images, tmp_path / "b", num_shards=3, beam_args=["--direct_num_workers=1"])
    assert report_of(tmp_path / "a") == report_of(tmp_path / "b")
    assert "Nothing to warn of" in report_of(tmp_path / "a")


def test_a_failing_report_is_a_warning_and_leaves_no_stale_page(images, out, monkeypatch, caplog):
    classification.run(images, out)
    (images / "ant/ant0.jpg").unlink()
    with monkeypatch.context() as patch:
        patch.setattr(page, "render", lambda *_: 1 / 0)
        summary = classification.run(images, out)
    assert summary.counts.written == 23 and not summary.has_report
    assert "ZeroDivisionError" in caplog.text
    assert shardsmith.verify(out).ok and not (out / "_meta/report.html").exists()

    building.rebuild(out)
    assert classification.run(images, out).has_report
    assert set(building.FILES) <= set(snapshots.read_manifest(out).side_files)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_pixel_statistics_are_those_of_the_pixels(tmp_path, out, compression):
    arrays = [picture(seed, 20 + 9 * seed, 40) // (1, 2, 4) for seed in range(7)]
    for number, array in enumerate(arrays):
        put(tmp_path / f"in/{number}.png", encoded(array.astype(np.uint8), "PNG"))
    classification.run(tmp_path / "in", out, num_shards=3, compression=compression)
    pixels = np.concatenate([array.reshape(-1, 3) for array in arrays]) / 255
    np.testing.assert_allclose(statistics_in(out), [pixels.mean(0), pixels.std(0)], atol=0.0006)
    assert "7 of 7 records" in section(out, "pixels")


@pytest.mark.parametrize(("compression", "most"), [("none", 0.005), ("gzip", 0.02)])
def test_channel_means_of_many_images_lie_within_their_margin(tmp_path, out, compression, most):
    chance = np.random.default_rng(0)
    colours = (chance.uniform(40, 210, (1200, 1)) + chance.normal(0, 16, (1200, 3))).clip(0, 255).astype(np.uint8)
    for number, colour in enumerate(colours):
        pixels = np.tile(colour, (16, 16, 1))
        pixels[:8] //= 2
        put(tmp_path / f"in/{number}.png", encoded(pixels, "PNG"))
    classification.run(tmp_path / "in", out, compression=compression)
    margin = float(re.search("± ([\\d.]+), from", section(out, "pixels"))[1])
    assert margin <= most
    np.testing.assert_allclose(statistics_in(out)[0], (colours / 2 + colours // 2 / 2).mean(0) / 255, atol=margin)


def test_copies_deep_in_a_compressed_shard_are_drawn_from_their_files(images, out, monkeypatch):
    shutil.copy(images / "ant/ant0.jpg", images / "bee/copy.jpg")
    monkeypatch.setattr(sampling, "_INFLATED_BYTES", 0)
    classification.run(images, out, compression="zlib")
    assert len(pictures_in(section(out, "gallery"))) == 1
    assert len(pictures_in(section(out, "copies"))) == 2
    shutil.rmtree(images)
    building.rebuild(out)
    assert "No picture" in section(out, "copies")


def test_a_record_that_does_not_decode_is_a_problem(tmp_path, out):
    whole = encoded(picture(0, 200, 200), "PNG")
    put(tmp_path / "in/hollow.png", whole[:200] + bytes(1000) + whole[1200:])
    classification.run(tmp_path / "in", out, check="header")
    assert "1 sampled record does not decode" in section(out, "warnings")


@pytest.mark.slow
def test_on_gcs(images, bucket):
    classification.run(upload(images, f"{bucket}/in"), f"{bucket}/out", num_shards=2)
    written = report_of(f"{bucket}/out")
    assert len(pictures_in(written)) == 24
    building.rebuild(f"{bucket}/out")
    assert report_of(f"{bucket}/out") == written


def test_gallery_shows_each_label_with_its_image(tmp_path, out):
    for name, colour in {"blue": (0, 0, 255), "red": (255, 0, 0)}.items():
        put(tmp_path / f"in/{name}/a.png", encoded(np.full((8, 8, 3), colour, np.uint8), "PNG"))
    classification.run(tmp_path / "in", out, encoding="raw")
    figures = section(out, "gallery").split("<figure")[1:]
    shown = {text_of("<" + figure).split()[0]: pictures_in(figure)[0].mean((0, 1)).argmax() for figure in figures}
    assert shown == {"red": 0, "blue": 2}


def test_gallery_of_boxes_and_of_ssd_targets(tmp_path):
    pixels = np.zeros((100, 200, 3), np.uint8)
    pixels[20:80, 50:150] = 255
    put(tmp_path / "in/a.jpg", encoded(pixels))
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg", "height": 100, "width": 200}],
        "categories": [{"id": 1, "name": "<tile>"}],
        "annotations": [
            {
                "id": 1,
                "image_id": 1,
                "category_id": 1,
                "bbox": [50, 20, 100, 60],
                "segmentation": [[50, 20, 150, 20, 150, 80, 50, 80]],
            }
        ],
    }
    annotations = put(tmp_path / "coco.json", json.dumps(coco).encode())
    detection.run(tmp_path / "in", tmp_path / "boxes", annotations=str(annotations), masks=True)
    gallery = section(tmp_path / "boxes", "gallery")
    assert boxes_in(gallery) == [([20, 25, 60, 50], "&lt;tile&gt;")]
    assert np.ptp(pictures_in(gallery)[0][50, 100]) > 30, "the mask tints the white tile"

    ssd.run(tmp_path / "boxes", tmp_path / "batches", batch_size=3, steps=1, normalize=True)
    gallery = section(tmp_path / "batches", "gallery")
    assert len(boxes_in(gallery)) == 3
    for image, ((top, left, height, width), name) in zip(pictures_in(gallery), boxes_in(gallery), strict=True):
        grey = image.mean(2)
        rows, columns = np.nonzero(grey >= (grey.min() + grey.max()) / 2 if np.ptp(grey) > 20 else grey >= 0)
        bright = np.array([rows.min(), columns.min(), np.ptp(rows), np.ptp(columns)]) * 100 / len(grey)
        np.testing.assert_allclose([top, left, height, width], bright, atol=3)
        assert name == "&lt;tile&gt;"


@pytest.mark.parametrize("layout", ["deeplab", "ids-float", "ids-jpeg"])
def test_gallery_of_masks(tmp_path, out, layout):
    mask = np.zeros((40, 60), np.uint8)
    mask[:, 30:] = 3
    put(tmp_path / "in/images/a.png", encoded(np.full((40, 60, 3), 100, np.uint8), "PNG"))
    put(tmp_path / "in/masks/a.png", encoded(mask, "PNG"))
    segmentation.run(tmp_path / "in", out, layout=layout)
    (shown,) = pictures_in(section(out, "gallery"))
    assert np.abs(shown[20, 10] - 100).max() < 4 and np.ptp(shown[20, 50]) > 60


def test_gallery_and_warnings_of_planes(tmp_path, out):
    import OpenEXR

    red = np.zeros((16, 16, 3), np.float32)
    red[:, :, 0] = np.geomspace(0.1, 5000, 16)
    red[0, 0, 0] = np.nan
    for name in ("train/amp/1", "train/depth/1", "test/amp/1", "test/depth/1"):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        OpenEXR.File({}, {"RGB": red}).write(str(tmp_path / f"in/{name}.exr"))
    assert paired.run(tmp_path / "in", out, keys="amp,depth").copies.leaks == 1
    amp = pictures_in(section(out, "gallery"))[0]
    assert amp[12, 3, 0] < amp[12, 8, 0] < amp[12, 14, 0] and amp[12, 14, 2] < 20
    assert statistics_in(out)[0][:2] == [0, 0]
    assert "NaN or infinite" in section(out, "warnings")


def test_gallery_of_frames_keeps_their_order(tmp_path, out):
    for number in range(12):
        put(tmp_path / f"in/take/{number}.png", encoded(np.full((16, 16, 3), 20 * number, np.uint8), "PNG"))
    sequences.run(tmp_path / "in", out)
    strips = [pictures_in(figure) for figure in section(out, "gallery").split("<figure")[1:]]
    assert [[round(frame.mean() / 20) for frame in strip] for strip in strips] == [[*range(6)], [*range(6, 12)]]


def test_gallery_of_vectors(tmp_path, out):
    import keras

    keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Rescaling(1 / 255)]).save(tmp_path / "model.keras")
    for number in range(3):
        put(tmp_path / f"in/take/{number}.png", encoded(np.full((16, 16, 3), 100 * number, np.uint8), "PNG"))
    sequences.run(tmp_path / "in", out, model=tmp_path / "model.keras")
    first, second, third = (vector.mean() for vector in pictures_in(section(out, "gallery")))
    assert first < second < third


def test_gallery_of_imagenet_boxes(tmp_path, out):
    put(tmp_path / "in/train/n01440764/n01440764_1.JPEG", encoded(picture(0, 100, 200)))
    boxes = put(tmp_path / "boxes.csv", b"ImageId,PredictionString\nn01440764_1,n01440764 50 20 150 80\n")
    imagenet.run(tmp_path / "in", out, boxes=str(boxes), allow_partial=True, num_shards=1)
    ((sides, _),) = boxes_in(section(out, "gallery"))
    np.testing.assert_allclose(sides, [20, 25, 60, 50], atol=1)


def test_glow_resolutions_are_no_leak(tmp_path, out):
    make_classes(tmp_path / "in/train", each=2)
    make_classes(tmp_path / "in/validation", each=1, first_seed=50)
    for res in (16, 32):
        assert glow.run(tmp_path / "in", out, res=res, resize=True, write=True, num_shards=1).copies == (0, 0)
    assert {len(image) for image in pictures_in(section(out, "gallery"))} == {16, 32}
    assert "repeat" not in section(out, "warnings")


@pytest.mark.parametrize("value", [np.nan, np.inf, -3e38, 0, 3e38])
def test_any_floats_can_be_shown(value):
    with np.errstate(all="raise"):
        shown = pictures.tone_map(np.full((4, 4, 1), value, np.float32))
    assert (shown.shape, shown.dtype) == ((4, 4, 3), np.uint8)
    assert (shown[0, 0].tolist() == [255, 0, 255]) == (not np.isfinite(value))


def test_a_thumbnail_of_noise_is_small():
    noise = np.random.default_rng(0).integers(0, 2, (224, 224, 3), np.uint8) * 255
    assert len(pictures.draw(noise).uri) < 33_000


@pytest.mark.slow
def test_a_million_records_make_a_small_page(tmp_path, out):
    """One real shard stands for a thousand, each with made-up facts. One record in a hundred is a leak."""
    make_classes(tmp_path / "in", ["only"], each=1000)
    classification.run(tmp_path / "in", out, num_shards=1)
    (part,) = snapshots.read_manifest(out).parts.values()
    (real,) = part.shards
    chance, parts = np.random.default_rng(0), {}
    for split, numbers in {"train": range(1250), "validation": range(1250, 1300)}.items():
        shards = [dataclasses.replace(real, name=f"{split}-{number}") for number in numbers]
        for number, shard in zip(numbers, shards, strict=True):
            os.link(out / real.name, out / shard.name)
            os.link(out / manifest.index_file(real.name), out / manifest.index_file(shard.name))
            hashes = np.column_stack([chance.normal(110, 20, (1000, 2)), chance.normal(0, 16, (1000, 62))])
            lines = (
                {
                    "key": f"{shard.name}/{row}",
                    "path": f"{part.input}/{shard.name}/n0144076{row}_12345678.JPEG",
                    "labels": [number * 16 + row % 16],
                    "image": ["JPEG", 200 + row, 200 + number],
                    "sha256": f"{1 + row + 1000 * (number % 1250 if row < 260 else number):016x}",
                    "phash": phash.tobytes().hex(),
                }
                for row, phash in enumerate(hashes.astype(np.int16).astype(np.uint8))
            )
            (out / manifest.sources_file(shard.name)).write_bytes(json_lines.serialize(lines))
        task = dataclasses.replace(part.tasks[1], shards=tuple(shards))
        parts[split] = dataclasses.replace(part, name=split, split=split, tasks=(task,))
    (out / manifest.MANIFEST).write_bytes(manifest.serialize(manifest.Manifest(parts)))
    assert building.rebuild(out).leaks == 13_000
    assert "<b>1,300,000</b> records" in report_of(out)
    assert len(report_of(out).encode()) < 1_000_000
