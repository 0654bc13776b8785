import shutil
import zlib

import cv2
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import shardsmith
from beam_pipelines import glow
from shardsmith import ShardsmithError, UsageError
from shardsmith.images import small_png
from shardsmith.images.options import ImageOptions
from shardsmith.images.prepare import read_pixels
from shardsmith.images.small_png import SmallPngReader
from tests import support
from tests.pixel_support import rejections
from tests.support import encoded, picture, put


def read_glow(folder, split, res):
    """As Glow's loader: the count in the first name must be the number of matches."""
    files = tf.io.gfile.glob(f"{folder}/{split}/{split}-r{int(np.log2(res)):02d}-s-*-of-*.tfrecords")
    assert len(files) == int(files[0].split("-")[-1].split(".")[0])
    features = {
        "shape": tf.io.FixedLenFeature([3], tf.int64),
        "data": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([1], tf.int64),
    }
    found = [tf.io.parse_single_example(record, features) for record in tf.data.TFRecordDataset(files)]
    assert all(list(item["shape"]) == [res, res, 3] for item in found)
    return sorted((item["data"].numpy(), int(item["label"][0])) for item in found)


def make_download(folder, res=8, counts=(("train", 7), ("valid", 3))):
    expected = {}
    for name, count in counts:
        pictures = [picture(len(expected) * 100 + number, res, res) for number in range(count)]
        for number, pixels in enumerate(pictures):
            put(folder / f"{name}_{res}x{res}" / f"{number}.png", encoded(pixels, "PNG"))
        expected[name] = sorted((pixels.tobytes(), 0) for pixels in pictures)
    return expected


@pytest.mark.slow
def test_the_old_command_writes_glows_files_empty_ones_included(tmp_path, out):
    expected = make_download(tmp_path, 32)
    support.cli("glow", "--tfrecord_dir", "out", "--write", cwd=tmp_path)
    assert (out / "train/train-r05-s-1999-of-2000.tfrecords").exists()
    assert (out / "validation/validation-r05-s-0000-of-0080.tfrecords").exists()
    assert read_glow(out, "train", 32) == expected["train"]
    assert read_glow(out, "validation", 32) == expected["valid"]


def test_resolutions_share_a_folder_and_load_by_name(tmp_path, out):
    expected = {res: make_download(tmp_path, res) for res in (8, 16)}
    for res in expected:
        glow.run(tmp_path, out, res=res, write=True, num_shards=2)
    for res in expected:
        assert read_glow(out, "train", res) == expected[res]["train"]
    loaded = shardsmith.load(out, "validation-r04", as_supervised=True).as_numpy_iterator()
    assert sorted((image.tobytes(), label) for image, label in loaded) == expected[16]["valid"]
    assert shardsmith.verify(out, decode=True).ok


def test_without_write_it_reports_and_touches_nothing(tmp_path, out):
    make_download(tmp_path)
    glow.run(tmp_path, out, res=8, write=True, num_shards=2)
    put(tmp_path / "train_8x8/large.png", encoded(picture(0, 8, 9), "PNG"))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    for output in (out, tmp_path / "new", ""):
        summary = glow.run(tmp_path, output, res=8, num_shards=3)
        assert (summary.action, summary.counts.written) == ("checked", 10)
        assert [line["reason"] for line in summary.first_rejections] == ["wrong_size"]
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_grey_alpha_and_16_bits_become_rgb_and_other_sizes_are_rejected(tmp_path, out):
    rgb, folder = picture(0, 8, 8), tmp_path / "train_8x8"
    put(folder / "grey.png", encoded(rgb[..., 0], "PNG"))
    put(folder / "alpha.PNG", encoded(np.dstack([rgb, rgb[..., 0]]), "PNG"))
    put(folder / "deep.png", cv2.imencode(".png", rgb[..., ::-1].astype(np.uint16) * 256 + 200)[1].tobytes())
    put(folder / "wide.png", encoded(picture(0, 8, 16), "PNG"))
    put(folder / "broken.png", encoded(rgb, "PNG")[:60])
    summary = glow.run(tmp_path, out, res=8, write=True, num_shards=1)
    assert read_glow(out, "train", 8) == sorted((x.tobytes(), 0) for x in (rgb, rgb, rgb[..., [0, 0, 0]]))
    assert rejections(out) == {"wide.png": "wrong_size", "broken.png": "truncated"}
    assert summary.counts.repaired == 3


def test_resize_makes_a_labelled_dataset_from_class_folders(tmp_path, out):
    expected = []
    for label, name in enumerate(("ant", "bee")):
        small = picture(label, 8, 8)
        wide = np.pad(small.repeat(3, 0).repeat(3, 1), ((0, 0), (5, 5), (0, 0)))
        for split in ("train", "val"):
            put(tmp_path / "in" / split / name / "a.png", encoded(wide, "PNG"))
        expected.append((small.tobytes(), label))
    with pytest.raises(ShardsmithError, match=r"no train_8x8/.*--resize"):
        glow.run(tmp_path / "in", out, res=8, write=True)
    glow.run(tmp_path / "in", out, res=8, write=True, resize=True, num_shards=2)
    assert read_glow(out, "train", 8) == read_glow(out, "validation", 8) == sorted(expected)


def test_each_workers_folder_passes_glows_count_check(tmp_path, out):
    expected = make_download(tmp_path)
    glow.run(tmp_path, out, res=8, write=True, num_shards=4, workers=2)
    shares = [read_glow(out / f"worker_{worker}", "train", 8) for worker in range(2)]
    assert sorted(shares[0] + shares[1]) == expected["train"]


def test_counts_are_checked_on_request(tmp_path, out):
    make_download(tmp_path)
    put(tmp_path / "valid_8x8/empty.png", b"")
    settings = {"res": 8, "write": True, "num_shards": 1}
    for wrong in ("train=7,validation=4", "train=8", 9):
        with pytest.raises(ShardsmithError, match="--expected_images says"):
            glow.run(tmp_path, out, expected_images=wrong, **settings)
    assert not (out / "train").exists()
    assert glow.run(tmp_path, out, expected_images="train=7,valid=3", **settings).counts.written == 10


def test_old_shards_of_the_same_resolution_stop_the_run(tmp_path, out):
    make_download(tmp_path)
    put(out / "train/train-r05-s-0000-of-2000.tfrecords", b"another resolution")
    glow.run(tmp_path, out, res=8, write=True, num_shards=1)
    put(out / "train/train-r03-s-0000-of-2000.tfrecords", b"")
    with pytest.raises(ShardsmithError, match="did not write it"):
        glow.run(tmp_path, out, res=8, write=True, num_shards=1)


def test_wrong_usage():
    with pytest.raises(UsageError, match="power of two"):
        glow.run(res=48)
    with pytest.raises(UsageError, match="--tfrecord_dir"):
        glow.run(write=True)


@pytest.mark.slow
def test_gcs_gives_the_same_bytes(tmp_path, out, bucket):
    make_download(tmp_path / "in")
    glow.run(tmp_path / "in", out, res=8, write=True, num_shards=2)
    glow.run(support.upload(tmp_path / "in", f"{bucket}/in"), f"{bucket}/out", res=8, write=True, num_shards=2)
    assert support.shard_bytes(f"{bucket}/out") == support.shard_bytes(out)


def test_pngsuite_gives_tensorflows_pixels(real_data, tmp_path, out):
    folder = shutil.copytree(real_data / "pngsuite", tmp_path / "train_32x32")
    folder.chmod(0o755)
    (folder / "tm3n3p02.png").unlink()  # drawn in alpha alone, so it gets a background
    decoded = [tf.io.decode_png(path.read_bytes(), 3).numpy() for path in folder.glob("*.png")]
    expected = sorted((pixels.tobytes(), 0) for pixels in decoded if pixels.shape == (32, 32, 3))
    glow.run(tmp_path, out, write=True, num_shards=3, max_rejected=len(decoded) - len(expected))
    assert len(expected) > 100
    assert read_glow(out, "train", 32) == expected


@pytest.mark.parametrize("library", [small_png.pyspng, None], ids=["libspng", "opencv"])
def test_the_shortcut_agrees_with_the_usual_decoder_or_stands_aside(monkeypatch, library):
    monkeypatch.setattr(small_png, "pyspng", library)
    pixels, reader = picture(0, 8, 8), SmallPngReader(8, 8)
    data = encoded(pixels, "PNG", dpi=(72, 72))
    np.testing.assert_array_equal(reader.read(data).array, pixels)
    start = data.index(b"IDAT") + 4
    stream = data[start:-16]
    rows = zlib.decompress(stream)

    def rewrapped(*streams):
        chunks = (len(body).to_bytes(4) + b"IDAT" + body + zlib.crc32(b"IDAT" + body).to_bytes(4) for body in streams)
        return data[: start - 8] + b"".join(chunks) + data[-12:]

    np.testing.assert_array_equal(reader.read(rewrapped(stream[:9], stream[9:])).array, pixels)
    wrong = (zlib.compress(rows[:-1]), zlib.compress(rows * 999), zlib.compress(b"\x09" + rows[1:]))
    for body in (*wrong, stream[:-1], stream[:-4] + bytes(4), stream + b"x", b""):
        assert reader.read(rewrapped(body)) is None
    for position in range(len(data)):
        damaged = data[:position] + bytes([data[position] ^ 0x20]) + data[position + 1 :]
        if found := reader.read(damaged):
            np.testing.assert_array_equal(found.array, read_pixels(damaged, ImageOptions()).array)
        assert reader.read(data[:position]) is None
    exif = Image.Exif()
    exif[0x0112] = 3
    assert reader.read(encoded(pixels, "PNG", exif=exif)) is None
    assert SmallPngReader(256, 256).read(encoded(picture(0, 256, 256), "PNG")) is None
