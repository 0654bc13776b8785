"""Generated planes and masks, and readers written from each trainer's contract in plain TensorFlow."""

import io
from pathlib import Path

import numpy as np
import OpenEXR
import tensorflow as tf
from PIL import Image

from tests.support import encoded, picture, put, read_log

KEYS = ("amp", "phs", "img", "depth")
THREADS = ["--direct_running_mode=multi_threading", "--direct_num_workers=2"]


def rejections(dataset):
    return {Path(line["path"]).name: line["reason"] for line in read_log(dataset, "rejected")}


def versions(dataset):
    return {path.name: path.stat().st_mtime_ns for path in Path(dataset).glob("*.tfrecord")}


def same_bits(first, second):
    first, second = np.asarray(first), np.asarray(second)
    return (first.dtype, first.shape, first.tobytes()) == (second.dtype, second.shape, second.tobytes())


def exr(**channels):
    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
    arrays = {name: np.ascontiguousarray(values) for name, values in channels.items()}
    OpenEXR.File(header, arrays).write(buffer := io.BytesIO())
    return buffer.getvalue()


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(0, 100, shape).astype(np.float32)


def make_tuples(folder, count=5, size=(6, 8), name="{number}.exr", keys=KEYS):
    """Returns the planes that each tuple's record must hold."""
    expected = []
    for number in range(count):
        expected.append({})
        for column, key in enumerate(keys):
            blue, green, red = planes = noise(number * 10 + column, 3, *size)
            put(folder / key / name.format(key=key, number=number), exr(R=red, G=green, B=blue))
            expected[-1][key] = planes[:1] if key.startswith("depth") else planes
    return expected


def read_planes(paths, size, keys=KEYS):
    features = {key: tf.io.FixedLenFeature((1 if key.startswith("depth") else 3, *size), tf.float32) for key in keys}
    records = tf.data.TFRecordDataset(list(map(str, paths)))
    return [{k: v.numpy() for k, v in tf.io.parse_single_example(record, features).items()} for record in records]


def fingerprints(tuples):
    return [b"".join(planes[key].tobytes() for key in sorted(planes)) for planes in tuples]


def class_ids(seed, height=48, width=64):
    coarse = np.random.default_rng(seed).choice(np.array([0, 9, 15, 18, 255], np.uint8), (height // 4, width // 4))
    return coarse.repeat(4, 0).repeat(4, 1)


def palette_png(ids, **options):
    image = Image.fromarray(ids).convert("P")
    image.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
    return encoded(image, "PNG", **options)


def make_pairs(folder, count=4, images="images", masks="masks"):
    """Returns each pair's pixels, as Pillow decodes them, and its ids, by name."""
    expected = {}
    for number in range(count):
        path = put(folder / images / f"p{number}.jpg", encoded(picture(number)))
        put(folder / masks / f"p{number}.png", palette_png(class_ids(number)))
        expected[f"p{number}"] = np.asarray(Image.open(path)), class_ids(number)
    return expected


def read_deeplab(folder, split="train"):
    strings = ("encoded", "filename", "format", "segmentation/class/encoded", "segmentation/class/format")
    features = {f"image/{key}": tf.io.FixedLenFeature((), tf.string) for key in strings}
    features |= {f"image/{key}": tf.io.FixedLenFeature((), tf.int64) for key in ("height", "width", "channels")}
    pairs = {}
    for record in tf.data.TFRecordDataset(tf.io.gfile.glob(f"{folder}/{split}-*")):
        found = {key[6:]: value.numpy() for key, value in tf.io.parse_single_example(record, features).items()}
        image = tf.io.decode_jpeg(found["encoded"], 3, dct_method="INTEGER_ACCURATE").numpy()
        mask = tf.io.decode_png(found["segmentation/class/encoded"]).numpy()
        assert image.shape == (found["height"], found["width"], found["channels"])
        assert mask.shape == (found["height"], found["width"], 1)
        assert found["format"] == (b"jpeg" if tf.io.is_jpeg(found["encoded"]) else b"png")
        assert found["segmentation/class/format"] == b"png"
        pairs[found["filename"].decode()] = image, mask[..., 0]
    return pairs


def parse_ids(record, is_encoded=False):
    features = {key: tf.io.FixedLenFeature((), tf.string) for key in ("image", "label")}
    features |= {key: tf.io.FixedLenFeature((), tf.int64) for key in ("height", "width", "depth")}
    found = tf.io.parse_single_example(record, features)
    image = tf.io.parse_tensor(found["image"], tf.string if is_encoded else tf.float32)
    if is_encoded:
        image = tf.io.decode_jpeg(image, dct_method="INTEGER_ACCURATE")  # with the file's own channels
    image = tf.reshape(image, (found["height"], found["width"], found["depth"]))
    return image, tf.ensure_shape(tf.io.parse_tensor(found["label"], tf.int32), (None, None, 1))[..., 0]


def read_ids(folder, prefix="train", is_encoded=False, compression=""):
    paths = [path for path in Path(folder).iterdir() if prefix in path.name and ".tfrecord" in path.name]
    paths.sort(key=lambda path: int(path.stem.rpartition("-")[2]))
    records = tf.data.TFRecordDataset(list(map(str, paths)), compression)
    return [tuple(value.numpy() for value in parse_ids(record, is_encoded)) for record in records]


def assert_pairs(found, expected):
    assert len(found) == len(expected)
    for pair, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(pair[0], wanted[0])
        np.testing.assert_array_equal(pair[1], wanted[1])
