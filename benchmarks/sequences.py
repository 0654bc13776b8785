"""The stateful loader against `window` and `flat_map`, and `--model` against the bare model."""

import os
import statistics
import sys
import time

import numpy as np
from PIL import Image

from benchmarks import harness

_LENGTH, _STREAMS, _CLASSES, _BATCH = 10, 8, 47, 32
_CLASS_MAP = [tuple(number >> bit & 1 for bit in range(7)) for number in range(_CLASSES)]

# Prints how long the model took over frames that are decoded and in memory already.
_BARE_MODEL = """
import sys, time, keras, numpy as np, tensorflow as tf
model = keras.saving.load_model(sys.argv[1])
batch = np.random.default_rng(0).uniform(0, 255, (int(sys.argv[3]), 224, 224, 3)).astype("float32")
call = tf.function(lambda images: model(images, training=False))
call(batch)
started = time.perf_counter()
for _ in range(int(sys.argv[2]) // len(batch)):
    call(batch).numpy()
print("seconds", time.perf_counter() - started)
"""


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--records", type=int, default=65_536, help="of 2048 floats, for the loader")
    parser.add_argument("--frames", type=int, default=1024, help="for ResNet-50, in batches of 32; 0 leaves it out")
    options = parser.parse_args()
    os.environ.update(NO_GCE_CHECK="true", TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="")
    with harness.scratch(options.scratch) as work:
        loaders = measure_loaders(write_vectors(work, options.records), max(3, options.repeats))
        models = measure_models(work, options) if options.frames else {}

    harness.print_machine()
    harness.print_table(("Loader", "Windows a second"), [(name, f"{rate:,.0f}") for name, rate in loaders.items()])
    ours, theirs = loaders.values()
    targets = [("Loader over `window` + `flat_map`", "at least 3", f"{ours / theirs:.2f}", ours >= 3 * theirs)]
    if models:
        harness.print_table(("ResNet-50", "Frames a second"), [(name, f"{rate:.1f}") for name, rate in models.items()])
        ours, bare, *_ = models.values()
        targets.append(("`--model` over the bare model", "at least 85%", f"{ours / bare:.0%}", ours >= 0.85 * bare))
    harness.print_targets(targets)


def write_vectors(work, records):
    """Through the real job, with a model of one layer."""
    import keras

    keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(2048)]).save(work / "d.keras")
    chance = np.random.default_rng(0)
    for stream in range(_STREAMS):
        folder = work / "tiny" / f"player{stream}"
        folder.mkdir(parents=True)
        rows = []
        for number in range(records // _STREAMS):
            Image.fromarray(chance.integers(0, 256, (4, 4, 3), np.uint8)).save(folder / f"{number}.png")
            rows.append(",".join(map(str, (number, *_CLASS_MAP[number % _CLASSES]))))
        (folder / "labels.csv").write_text("\n".join(rows))
    flags = ("--input", work / "tiny", "--output", work / "vectors", "--model", work / "d.keras")
    harness.measure(harness.shardsmith("sequences", *flags))
    return work / "vectors"


def textbook_loader(dataset):
    """Parses each record, then windows them. Its batches are not stateful, which only makes its work lighter."""
    import tensorflow as tf

    features = {"image": tf.io.FixedLenFeature([2048], tf.float32), "label": tf.io.FixedLenFeature([7], tf.int64)}
    table = tf.constant(_CLASS_MAP, tf.int64)

    def parse(payload):
        record = tf.io.parse_single_example(payload, features)
        return record["image"], tf.cast(tf.reduce_all(table == record["label"], axis=1), tf.float32)

    def gather(*parts):
        return tf.data.Dataset.zip(tuple(part.batch(_LENGTH + 1, drop_remainder=True) for part in parts))

    return (
        tf.data.TFRecordDataset(sorted(map(str, dataset.glob("*.tfrecord"))))
        .map(parse, num_parallel_calls=tf.data.AUTOTUNE)
        .window(_LENGTH + 1, shift=2 * _LENGTH, stride=2, drop_remainder=True)
        .flat_map(gather)
        .map(lambda vectors, labels: (vectors[:-1], labels[1:]), num_parallel_calls=tf.data.AUTOTUNE)
        .batch(_STREAMS)
        .prefetch(tf.data.AUTOTUNE)
    )


def measure_loaders(dataset, repeats):
    from shardsmith.readers.sequences.sequence_loading import load_sequences

    loaders = {
        "**`load_sequences`**": load_sequences(dataset, "train", _LENGTH, _STREAMS),
        "`window` + `flat_map`, parsing each record": textbook_loader(dataset),
    }
    rates = {name: [] for name in loaders}
    for _ in range(repeats + 1):  # the first pass warms up
        for name, loader in loaders.items():
            started = time.perf_counter()
            windows = sum(batch[0].shape[0] for batch in loader)
            rates[name].append(windows / (time.perf_counter() - started))
    return {name: statistics.median(measured[1:]) for name, measured in rates.items()}


def measure_models(work, options):
    """Random weights cost what trained ones do. Start-up is taken off both: ours by a run of a single batch."""
    import keras

    model, output = work / "resnet50.keras", work / "output"
    keras.applications.ResNet50(include_top=False, pooling="avg", weights=None, input_shape=(224, 224, 3)).save(model)
    photos = harness.source_photos(options.photos, work)
    frames = max(1, options.frames // _BATCH) * _BATCH

    def ours(count):
        folder = harness.link_classes(photos, work / f"frames{count}", count, classes=1)
        return harness.shardsmith("sequences", "--input", folder, "--output", output, "--model", model)

    bare = [sys.executable, "-c", _BARE_MODEL, str(model), str(frames), str(_BATCH)]
    runs = harness.compare({"one batch": ours(_BATCH), "all": ours(_BATCH + frames)}, output, options.repeats)
    bare_runs = [harness.measure(bare) for _ in range(options.repeats)]
    bare_seconds = statistics.median(float(run.log.rpartition("seconds ")[2].split()[0]) for run in bare_runs)
    return {
        "**`--model`**, from JPEG files to shards": frames / (runs["all"].seconds - runs["one batch"].seconds),
        "The bare model, on one batch in memory": frames / bare_seconds,
        "`--model`, start-up included": (_BATCH + frames) / runs["all"].seconds,
        "The bare model, start-up included": (_BATCH + frames) / harness.median(bare_runs).seconds,
    }


if __name__ == "__main__":
    main()
