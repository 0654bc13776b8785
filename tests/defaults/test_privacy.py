"""A dataset that is shared gives away no position, no password and no home folder."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from shardsmith import ShardsmithError
from tests import record_support, support
from tests.defaults.support import coco, column, mask, photos, run, shards, table, write

GPS, MAKE = 0x8825, 0x010F
SECONDS = 54321  # of the latitude, over 1000
XMP = (
    b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description exif:GPSLatitude="51,28.54321N" dc:format="kept">'
    b"<exif:GPSLongitude>0,7.54321W</exif:GPSLongitude></rdf:Description></x:xmpmeta>"
)
TRACES = [SECONDS.to_bytes(4, "big"), SECONDS.to_bytes(4, "little"), b".54321"]


def located(format="JPEG", where="exif"):
    exif = Image.Exif()
    exif[MAKE], exif[GPS] = "Maker", {1: "N", 2: (51.0, 28.0, SECONDS / 1000), 3: "W", 4: (0.0, 7.0, 1.0)}
    options = {"exif": exif} if where == "exif" else {"xmp": XMP}
    if (format, where) == ("PNG", "xmp"):
        options = {"pnginfo": PngImagePlugin.PngInfo()}
        options["pnginfo"].add_itxt("XML:com.adobe.xmp", XMP.decode())
    data = support.encoded(support.picture(0, 64, 64), format, **options)
    assert tells_position(data)
    return data


def tells_position(data):
    return any(trace in data for trace in TRACES)


def files_with(text):
    return [path.name for path in Path("out").rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.mark.parametrize("flags", ["", "--check header"])
@pytest.mark.parametrize("where", ["exif", "xmp"])
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_the_position_goes_and_the_pixels_and_the_rest_stay(format, where, flags):
    source = write(f"in/cat/a.{format}", located(format, where))
    run(f"classification in out {flags}")
    (stored,) = column("image", decode=False)
    assert not tells_position(stored)
    assert np.array_equal(image := Image.open(io.BytesIO(stored)), Image.open(source))
    assert where == "xmp" or image.getexif()[MAKE] == "Maker"
    assert [line["reason"] for line in support.read_log("out", "repaired")] == ["location"]

    run(f"classification in kept --keep_location {flags}")
    assert column("image", dataset="kept", decode=False) == [source.read_bytes()]


@pytest.mark.parametrize(
    ("format", "command"),
    [
        ("WEBP", "classification in/images"),
        ("JPEG", "classification in/images --max_side 32"),
        ("JPEG", "classification in/images --tile 64x64"),
        ("JPEG", "classification in/images --map steps.py:same"),
        ("JPEG", "classification in/images --shard_format webdataset"),
        ("JPEG", "detection in"),
        ("JPEG", "segmentation in"),
        ("JPEG", "sequences in/images"),
        ("JPEG", "records theirs"),
    ],
)
def test_no_job_stores_a_position(format, command):
    write(name := f"in/images/0.{format}", data := located(format))
    write("steps.py", "def same(sample):\n    return sample\n")
    write("in/masks/0.png", mask(1)) if "segmentation" in command else coco("in/boxes.json", [name[3:]])
    support.write_records(Path("theirs/train.tfrecord"), [record_support.example({"image": data})])
    assert run(f"{command} --output out").counts.written == 1
    assert not any(map(tells_position, shards().values()))


def test_imagenet_stores_no_position():
    write("in/train/n01440764/n01440764_1.JPEG", located())
    assert run("imagenet in out --allow_partial --split train --num_shards 1").counts.written == 1
    assert not any(map(tells_position, shards().values()))


def test_encoding_anew_leaves_no_metadata():
    write("in/cat/a.jpg", located())
    run("classification in out --encoding jpeg --quality 95")
    assert files_with("Maker") == []


def test_a_photo_without_a_position_keeps_every_byte():
    exif = Image.Exif()
    exif[MAKE], exif[GPS] = "Maker", {0: b"\2\2\0\0"}
    source = write("in/cat/a.jpg", support.encoded(support.picture(), exif=exif))
    run("classification in out")
    assert column("image", decode=False) == [source.read_bytes()]


URLS = ["https://host.invalid/{}.jpg?sig=HUSH&se=1", "https://me:HUSH@host.invalid/{}.jpg"]


@pytest.mark.parametrize("url", URLS)
@pytest.mark.parametrize("is_here", [True, False])
@pytest.mark.parametrize("job", ["detection", "classification"])
def test_a_urls_secret_reaches_no_file_and_no_log(job, url, is_here, caplog):
    caplog.set_level("INFO")
    photos("in", range(2 + is_here))
    names = ["0.jpg", "1.jpg", url.format(2)]
    coco("in/boxes.json", names)
    write("in/t.csv", "path,label\n" + "".join(f"{name},cat\n" for name in names))
    try:
        said = str(run(f"{job} {'in/boxes.json' if job == 'detection' else 'in/t.csv'} out").to_json())
    except ShardsmithError as refusal:
        said = str(refusal)
    assert "HUSH" not in said + caplog.text and files_with("HUSH") == []


@pytest.mark.parametrize("input", ["photos", "t.csv"])
def test_the_report_shows_paths_below_the_input(input, monkeypatch):
    Path("private").mkdir()
    monkeypatch.chdir("private")
    photos("photos/cat", range(3))
    write("photos/cat/copy.jpg", 0)
    write("photos/cat/broken.jpg", "broken")
    table("path,label", ["cat", "cat", "dog\nphotos/cat/broken.jpg,dog\nlost.jpg,dog"])
    run(f"classification {input} out")
    page = Path("out/_meta/report.html").read_text()
    assert "broken.jpg" in page and "private" not in page
