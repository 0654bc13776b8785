"""`load`, or a tf.data pipeline tuned by hand: python -m benchmarks.tf_readers READER DATASET WORK.

It prints the records a second after the first batches. Both shuffle, and give the same pixels.
"""

import sys
import time

import tensorflow as tf

import shardsmith
from benchmarks.harness import read_into_cache
from benchmarks.peer_readers import BATCH, SIDE

_FEATURES = {
    "image/encoded": tf.io.FixedLenFeature((), tf.string),
    "image/class/label": tf.io.FixedLenFeature((), tf.int64),
}


def load(folder, decodes):
    options = {"image_size": SIDE} if decodes else {"decode": False}
    return shardsmith.load(folder, shuffle=True, as_supervised=True, **options).batch(BATCH)


def by_hand(folder, decodes):
    """Follows TensorFlow's performance guide. It parses only two features, and gives up a repeatable order."""

    def parse(payloads):
        example = tf.io.parse_example(payloads, _FEATURES)
        return example["image/encoded"], example["image/class/label"]

    def decode(payload):
        file, label = parse(payload)
        image = tf.image.resize(tf.io.decode_jpeg(file, 3, dct_method="INTEGER_ACCURATE"), (SIDE, SIDE), antialias=True)
        return tf.saturate_cast(tf.round(image), tf.uint8), label

    parallel = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False}
    files = tf.data.Dataset.list_files(f"{folder}/train-*")
    records = files.interleave(lambda path: tf.data.TFRecordDataset(path, buffer_size=256 << 10), 8, **parallel)
    records = records.shuffle(1024)
    return records.map(decode, **parallel).batch(BATCH) if decodes else records.batch(BATCH).map(parse, **parallel)


def main(reader, folder, work):
    batches = {"load": load, "by_hand": by_hand}[reader](folder, work == "decoded").prefetch(tf.data.AUTOTUNE)
    for _ in batches.take(4):
        pass
    read_into_cache(folder)
    started = time.perf_counter()
    records = sum(len(labels) for _, labels in batches)
    print(records, records / (time.perf_counter() - started))


if __name__ == "__main__":
    main(*sys.argv[1:])
