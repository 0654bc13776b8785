"""Serial TensorFlow loops that do what the old scripts do: python -m benchmarks.pixels_baselines WAY IN OUT."""

import os
import random
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from PIL import Image

from benchmarks.pixels import GLOW_SHARDS, KEYS, RES


def serialised(**features):
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


def numbers(*values):
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def string(value):
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))


def glow(folder, output):
    """One split's shards are all open, and each image goes to a random one."""
    import resource

    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for source, count in GLOW_SHARDS.items():
        paths = list(Path(folder, f"{source}_{RES}x{RES}").iterdir())
        writers = [tf.io.TFRecordWriter(f"{output}/{source}-{index:04d}.tfrecords") for index in range(count)]
        for path, place in zip(paths, random.sample(range(len(paths)), len(paths)), strict=True):
            pixels = np.asarray(Image.open(path))
            record = serialised(shape=numbers(*pixels.shape), data=string(pixels.tobytes()), label=numbers(0))
            writers[place % count].write(record)
        for writer in writers:
            writer.close()


def paired(folder, output):
    """OpenCV 5 reads no EXR, so this decodes with the library that Shardsmith uses."""
    import OpenEXR

    with tf.io.TFRecordWriter(f"{output}/train.tfrecord") as writer:
        for paths in zip(*(sorted(Path(folder, key).iterdir()) for key in KEYS), strict=True):
            features = {}
            for key, path in zip(KEYS, paths, strict=True):
                planes = np.moveaxis(OpenEXR.File(str(path)).channels()["RGB"].pixels, 2, 0)[::-1]
                values = (planes[0] if key == "depth" else planes).astype(np.float32).flatten()
                features[key] = tf.train.Feature(float_list=tf.train.FloatList(value=values))
            writer.write(serialised(**features))


def segmentation(folder, output):
    """It streams, where the old script held each whole file in memory."""
    with tf.io.TFRecordWriter(f"{output}/train-0.tfrecord", "ZLIB") as writer:
        for path in sorted(Path(folder, "JPEGImages").iterdir()):
            image = tf.cast(tf.io.decode_jpeg(tf.io.read_file(str(path)), 3), tf.float32)
            mask = np.asarray(Image.open(Path(folder, "SegmentationClass", f"{path.stem}.png")), np.int32)[..., None]
            tensors = {"image": image, "label": mask}
            features = {key: string(tf.io.serialize_tensor(value).numpy()) for key, value in tensors.items()}
            features |= dict(zip(("height", "width", "depth"), map(numbers, image.shape), strict=True))
            writer.write(serialised(**features))


if __name__ == "__main__":
    way, folder, output = sys.argv[1:]
    os.makedirs(output)
    {"glow": glow, "paired": paired, "segmentation": segmentation}[way](folder, output)
