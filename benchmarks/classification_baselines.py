"""Other ways to turn class folders into TFRecords: python -m benchmarks.classification_baselines WAY IN OUT."""

import functools
import multiprocessing
import os
import sys
from pathlib import Path

SHARDS = 16
QUALITY = 95  # Shardsmith's default, for whatever encodes a JPEG


def list_images(folder):
    classes = sorted(path for path in Path(folder).iterdir())
    return [(str(path), label) for label, parent in enumerate(classes) for path in sorted(parent.iterdir())]


def shard_jobs(folder, output):
    images = list_images(folder)
    return [(images[index::SHARDS], f"{output}/train-{index:05d}-of-{SHARDS:05d}") for index in range(SHARDS)]


def copy_shard(images, target, decode=None):
    with open(target, "wb") as shard:
        for path, _ in images:
            with open(path, "rb") as file:
                data = file.read()
            if decode:
                decode(data)
            shard.write(data)


def floor_shard(images, target):
    import simplejpeg

    copy_shard(images, target, lambda data: simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1))


def opencv_shard(max_side, images, target):
    """Decodes, shrinks and encodes, with no framing. Like Shardsmith, it copies what is small enough."""
    import cv2
    import numpy as np

    cv2.setNumThreads(1)
    with open(target, "wb") as shard:
        for path, _ in images:
            data = np.fromfile(path, np.uint8)
            pixels = cv2.imdecode(data, cv2.IMREAD_COLOR)
            if (scale := max_side / max(pixels.shape[:2])) < 1:
                pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
                _, data = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])
            shard.write(data)


def tensorflow_example(path, label):
    import tensorflow as tf

    data = Path(path).read_bytes()
    height, width, _ = tf.io.decode_jpeg(data, channels=3).shape
    numbers = {"image/height": height, "image/width": width, "image/class/label": label}
    strings = {"image/encoded": data, "image/filename": os.path.basename(path).encode()}
    features = {key: tf.train.Feature(int64_list=tf.train.Int64List(value=[value])) for key, value in numbers.items()}
    features |= {key: tf.train.Feature(bytes_list=tf.train.BytesList(value=[value])) for key, value in strings.items()}
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


def tensorflow_shard(images, target):
    import tensorflow as tf

    with tf.io.TFRecordWriter(target) as writer:
        for image in images:
            writer.write(tensorflow_example(*image))


def on_all_cores(write_shard, folder, output):
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.starmap(write_shard, shard_jobs(folder, output), chunksize=1)
        pool.close()
        pool.join()


def copy(folder, output):
    on_all_cores(copy_shard, folder, output)


def floor(folder, output):
    on_all_cores(floor_shard, folder, output)


def opencv(folder, output, max_side):
    on_all_cores(functools.partial(opencv_shard, int(max_side)), folder, output)


def pool(folder, output):
    on_all_cores(tensorflow_shard, folder, output)


def serial(folder, output):
    for job in shard_jobs(folder, output):
        tensorflow_shard(*job)


def tfds(folder, output, load=None):
    import tensorflow_datasets

    # Otherwise it looks for published copies of the dataset on GCS.
    tensorflow_datasets.core.utils.gcs_utils._is_gcs_disabled = True
    images = list_images(folder)
    features = tensorflow_datasets.features

    class Photos(tensorflow_datasets.core.GeneratorBasedBuilder):
        VERSION = tensorflow_datasets.core.Version("1.0.0")
        code_path = None
        pkg_dir_path = Path(output)

        def _info(self):
            label = features.ClassLabel(num_classes=images[-1][1] + 1)
            schema = features.FeaturesDict({"image": features.Image(), "label": label})
            return tensorflow_datasets.core.DatasetInfo(builder=self, features=schema)

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            return ((path, {"image": load(path) if load else path, "label": label}) for path, label in images)

    config = tensorflow_datasets.download.DownloadConfig(try_download_gcs=False, num_shards=SHARDS)
    Photos(data_dir=output).download_and_prepare(download_config=config)


def beam(folder, output):
    import apache_beam
    from apache_beam.options.pipeline_options import PipelineOptions

    flags = ["--runner=FnApiRunner", "--direct_running_mode=multi_processing", "--direct_num_workers=0"]
    with apache_beam.Pipeline(options=PipelineOptions(flags)) as pipeline:
        _ = (
            pipeline
            | apache_beam.Create(list_images(folder))
            | apache_beam.MapTuple(tensorflow_example)
            | apache_beam.io.WriteToTFRecord(f"{output}/train", num_shards=SHARDS)
        )


if __name__ == "__main__":
    way, folder, output, *more = sys.argv[1:]
    os.makedirs(output)
    ways = {function.__name__: function for function in (copy, floor, opencv, pool, serial, tfds, beam)}
    ways[way](folder, output, *more)
