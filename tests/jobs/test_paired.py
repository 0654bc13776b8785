import io
import struct

import cv2
import numpy as np
import OpenEXR
import pytest
import tifffile

import shardsmith
from beam_pipelines import paired
from shardsmith import ShardsmithError, UsageError
from shardsmith.errors import Unusable
from shardsmith.images import planes
from shardsmith.sources import pairing
from shardsmith.storage import FileRef
from tests import support
from tests.pixel_support import KEYS, exr, fingerprints, make_tuples, noise, read_planes, rejections, same_bits
from tests.support import put

BGR = noise(0, 3, 6, 8)
LAST = np.moveaxis(BGR, 0, 2)  # as OpenCV holds it
HALF = BGR.astype(np.float16)
BYTES, SHORTS = (np.random.default_rng(0).integers(0, np.iinfo(t).max, (6, 8, 4), t) for t in (np.uint8, np.uint16))


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def opencv(extension, values, *options):
    return cv2.imencode(extension, np.ascontiguousarray(values), options)[1].tobytes()


def decode(data, count=3, max_pixels=10**7):
    return planes.read_planes(data, planes.read_size(data, max_pixels), count)[0]


FORMATS = {
    "float RGB EXR": (exr(B=BGR[0], G=BGR[1], R=BGR[2]), BGR),
    "half RGBA EXR": (exr(B=HALF[0], G=HALF[1], R=HALF[2], A=HALF[0] * 2), HALF),
    "EXR with RGB and Z": (exr(B=BGR[0], G=BGR[1], R=BGR[2], Z=BGR[0] + 1), BGR),
    "Y EXR": (exr(Y=HALF[1]), HALF[[1, 1, 1]]),
    "Z EXR": (exr(Z=BGR[2]), BGR[[2, 2, 2]]),
    "8-bit RGBA PNG": (opencv(".png", BYTES), np.moveaxis(BYTES, 2, 0)[:3]),
    "16-bit RGB PNG": (opencv(".png", SHORTS[..., :3]), np.moveaxis(SHORTS, 2, 0)[:3]),
    "16-bit grey PNG": (opencv(".png", SHORTS[..., 0]), np.stack([SHORTS[..., 0]] * 3)),
    "BMP": (opencv(".bmp", BYTES[..., :3]), np.moveaxis(BYTES, 2, 0)[:3]),
    "float RGB TIFF": (tiff(LAST[..., ::-1], photometric="rgb"), BGR),
    "planar big-endian TIFF": (tiff(BGR[::-1], photometric="rgb", planarconfig="separate", byteorder=">"), BGR),
    "deflated half TIFF": (tiff(HALF[0], compression="zlib"), HALF[[0, 0, 0]]),
    "double TIFF that fits": (tiff(BGR[0].astype(np.float64)), BGR[[0, 0, 0]]),
    "LZW TIFF with the float predictor": (opencv(".tiff", LAST, cv2.IMWRITE_TIFF_COMPRESSION, 5), BGR),
    "LZW grey TIFF": (opencv(".tiff", BGR[0], cv2.IMWRITE_TIFF_COMPRESSION, 5), BGR[[0, 0, 0]]),
    "LZW TIFF marked as turned": (
        support.encoded(BGR[0], "TIFF", compression="tiff_lzw", tiffinfo={274: 6}),
        BGR[[0, 0, 0]],
    ),
}


@pytest.mark.parametrize("name", FORMATS)
def test_values_are_kept_bit_for_bit(name):
    data, expected = FORMATS[name]
    assert same_bits(decode(data), expected.astype(np.float32))
    assert same_bits(decode(data, 1), expected[:1].astype(np.float32))


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 0xFF]) + data[position + 1 :]


def with_window(data, side):
    start = data.index(b"dataWindow\0box2i\0") + 21
    return data[:start] + struct.pack("<4i", 0, 0, side - 1, side - 1) + data[start + 16 :]


LARGE = exr(Y=np.tile(noise(0, 64, 8), 8))
FAULTS = {
    "EXR cut in half": (LARGE[: len(LARGE) // 2], "truncated"),
    "EXR less its last byte": (LARGE[:-1], "damaged"),
    "EXR with a flipped byte": (flipped(LARGE, len(LARGE) - 100), "damaged"),
    "EXR without its header": (LARGE[:40], "damaged"),
    "EXR that claims to be huge": (with_window(LARGE, 30_000), "oversized"),
    "EXR of other channels": (exr(U=BGR[0], V=BGR[1]), "unsupported"),
    "TIFF cut short": (tiff(BGR[0])[:-20], "truncated"),
    "TIFF without its header": (b"II*\0\xff\xff\0\0", "damaged"),
    "huge TIFF": (tiff(np.zeros((4000, 4000), np.uint8), compression="zlib"), "oversized"),
    "TIFF too precise": (tiff(np.full((2, 2), 0.1)), "unsupported"),
    "PNG with a flipped byte": (flipped(opencv(".png", BYTES), 100), "damaged"),
    "text": (b"not an image", "not_an_image"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_bad_files_are_unusable_and_print_nothing_on_stdout(name, capsys):
    data, reason = FAULTS[name]
    with pytest.raises(Unusable) as fault:
        decode(data)
    assert fault.value.reason == reason
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ({"a": "2.exr 10.exr", "b": "10.png 2.png"}, ["2.exr 2.png", "10.exr 10.png"]),
        (
            {"amp_4": "amp_4_007.exr amp_4_8.exr", "b": "img8.exr img7.exr"},
            ["amp_4_007.exr img7.exr", "amp_4_8.exr img8.exr"],
        ),
        ({"a": "999.exr 1000.exr", "b": "0999.exr 1000.exr"}, ["999.exr 0999.exr", "1000.exr 1000.exr"]),
        ({"a": "cat.jpg dog.jpg", "b": "dog_mask.png cat_mask.png"}, ["cat.jpg cat_mask.png", "dog.jpg dog_mask.png"]),
        ({"a": "x_1.jpg x_2.jpg cat_3.jpg", "b": "x_1.png x_2.png dog_3.png"}, ["x_1.jpg x_1.png", "x_2.jpg x_2.png"]),
        ({"a": "a1.exr a2.exr old2.exr", "b": "b1.exr b2.exr"}, ["a1.exr b1.exr", "a2.exr b2.exr"]),
        ({"a": "s/a1.exr t/a1.exr", "b": "t/b1.exr s/b1.exr"}, ["s/a1.exr s/b1.exr", "t/a1.exr t/b1.exr"]),
        ({"a": "1.exr 1.png 2.exr", "b": "1.exr 2.exr"}, ["2.exr 2.exr"]),
        ({"a": "caf\u00e9.jpg", "b": "cafe\u0301.png"}, ["caf\u00e9.jpg cafe\u0301.png"]),
        ({"a": "1.exr", "b": ""}, []),
    ],
)
def test_names_pair_by_stem_ending_or_number(folders, expected):
    entries = {folder: [(name, FileRef(name, 0, 0)) for name in names.split()] for folder, names in folders.items()}
    matches = pairing.by_name(entries)
    assert [" ".join(name for name, _ in match.entries) for match in matches if match.is_whole] == expected
    assert sum(len(match.entries) for match in matches) == sum(map(len, entries.values()))


def test_shards_hold_the_source_planes_and_load(tmp_path, out):
    expected = make_tuples(tmp_path / "in", name="{key}_{number:03d}.exr")
    support.cli("paired", "--input", tmp_path / "in", "--output", out, "--keys", ",".join(KEYS), "--num_shards", 2)
    shards = sorted(out.glob("train-0000?-of-00002.tfrecord"))
    found = read_planes(shards, (6, 8))
    assert sorted(fingerprints(found)) == sorted(fingerprints(expected))
    assert set(support.read_examples(shards)[0]) == set(KEYS)
    assert fingerprints(shardsmith.load(out).as_numpy_iterator()) == fingerprints(found)
    assert shardsmith.verify(out, decode=True).ok


def test_single_files_keep_name_order_beside_their_input(tmp_path):
    expected = make_tuples(tmp_path, 12)
    paired.run(tmp_path, tmp_path, keys=KEYS, single_file="train.tfrecord")
    paired.run(tmp_path, tmp_path, keys=KEYS, single_file="old.tfrecord", pair_by="position")
    assert fingerprints(read_planes([tmp_path / "train.tfrecord"], (6, 8))) == fingerprints(expected)
    as_strings = [expected[number] for number in sorted(range(12), key=str)]
    assert fingerprints(read_planes([tmp_path / "old.tfrecord"], (6, 8))) == fingerprints(as_strings)
    assert shardsmith.verify(tmp_path).ok


def test_orphans_mismatches_and_damage_are_rejected_by_name(tmp_path, out):
    folder = tmp_path / "in"
    expected = make_tuples(folder, 7, name="{key}{number}.exr")
    put(folder / "amp/amp0.exr", exr(Y=noise(0, 8, 6)))
    (folder / "phs/phs1.exr").unlink()
    put(folder / "depth/depth2.exr", b"")
    for key in KEYS:
        put(folder / key / f"{key}3.exr", exr(Y=noise(0, 4, 4)))
    put(folder / "img/img4.png", opencv(".png", BYTES))
    put(folder / "img/._img5.exr", b"hidden")
    summary = paired.run(folder, out, keys=KEYS, single_file="all.tfrecord", max_rejected=5)
    assert rejections(out) == {
        "amp0.exr": "shape_mismatch",
        "amp1.exr": "orphan",
        "depth2.exr": "empty",
        "amp3.exr": "shape_mismatch",
        "img4.exr": "ambiguous",
    }
    assert fingerprints(read_planes([out / "all.tfrecord"], (6, 8))) == fingerprints(expected[5:])
    assert (summary.counts.listed, summary.counts.ignored) == (8, 1)
    with pytest.raises(ShardsmithError, match="phs/ has 6"):
        paired.run(folder, tmp_path / "other", keys=KEYS, pair_by="position")
    assert paired.run(folder, tmp_path / "other", keys=KEYS, expected_size=4, max_rejected=6).counts.written == 1


def test_nan_and_infinity_are_kept_and_counted(tmp_path, out):
    values = np.array([[0x7FC01234, 0xFF800001, 0x7F800000], [0xFF800000, 0x80000000, 1]], np.uint32).view(np.float32)
    put(tmp_path / "in/depth/a.exr", exr(Z=values))
    summary = paired.run(tmp_path / "in", out, keys="depth")
    assert same_bits(read_planes(out.glob("train-*"), (2, 3), ["depth"])[0]["depth"][0], values)
    assert summary.tallies == {"nan_values": 2, "infinite_values": 2}


def test_split_folders_and_gcs(tmp_path, out, bucket):
    for split, count in (("train", 3), ("validate", 2)):
        make_tuples(tmp_path / "in" / split, count, keys=["img", "depth"])
    summary = paired.run(tmp_path / "in", out, keys="img,depth")
    assert {part.name: part.records for part in summary.parts} == {"train": 3, "validation": 2}
    paired.run(support.upload(tmp_path / "in", f"{bucket}/in"), f"{bucket}/out", keys="img,depth")
    assert support.shard_bytes(f"{bucket}/out") == support.shard_bytes(out)


def test_appended_tuples_must_have_the_datasets_size(tmp_path, out):
    make_tuples(tmp_path / "in", 1, keys=["img"])
    paired.run(tmp_path / "in", out, keys="img")
    make_tuples(tmp_path / "in", 2, (4, 4), "new{number}.exr", ["img"])
    put(tmp_path / "in/img/fits.exr", exr(Y=BGR[0]))
    put(tmp_path / "in/img/new2.exr", exr(Y=noise(0, 4, 4)))
    with pytest.raises(ShardsmithError, match="would differ"):
        paired.run(tmp_path / "in", out, keys="img", append=True)
    paired.run(tmp_path / "in", out, keys="img", append=True, expected_size="6x8", max_rejected=3)
    assert len(list(shardsmith.load(out))) == 2


def test_wrong_usage(tmp_path, out):
    make_tuples(tmp_path / "in", 1)
    with pytest.raises(ShardsmithError, match=r"no folder phase\. It has amp, depth, img, phs"):
        paired.run(tmp_path / "in", out, keys="amp,phase")
    for settings in (
        {},
        {"keys": "a,a"},
        {"keys": "a", "single_file": "../x"},
        {"keys": "a", "single_file": "x", "workers": 2},
    ):
        with pytest.raises(UsageError):
            paired.run(tmp_path / "in", out, **settings)


@pytest.mark.slow
def test_real_exr_files(real_data, tmp_path):
    for number, path in enumerate(sorted((real_data / "exr").glob("*.exr"))):
        folder = tmp_path / str(number)
        put(folder / "img/a.exr", path.read_bytes())
        if path.stem in ("Trunks", "Rec709_YC"):  # deep, and subsampled
            with pytest.raises(ShardsmithError, match="unsupported"):
                paired.run(folder, folder / "out", keys="img")
            continue
        channels = OpenEXR.File(str(path), separate_channels=True).channels()
        expected = np.stack([channels[name].pixels for name in (list(channels) * 3 if len(channels) == 1 else "BGR")])
        paired.run(folder, folder / "out", keys="img")
        (found,) = read_planes((folder / "out").glob("train-*"), expected.shape[1:], ["img"])
        assert same_bits(found["img"], expected.astype(np.float32)), path.name
