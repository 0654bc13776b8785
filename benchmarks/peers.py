"""Other tools, writing class folders on all cores: python -m benchmarks.peers PEER IN OUT [MAX_SIDE].

This runs in the peers' environment, so it imports nothing of Shardsmith's. Each peer gets plain bytes, which is
its fastest way, and so checks nothing. With MAX_SIDE they shrink with Pillow, as their own examples do.
"""

import functools
import io
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

SHARDS = 16
QUALITY = 95  # Shardsmith's default

TITLES = {
    "tfds": "TensorFlow Datasets",
    "litdata": "LitData",
    "mosaic": "MosaicML Streaming",
    "ray": "Ray Data",
    "webdataset": "WebDataset on a process pool",
}

# Several would otherwise report their use, or look for updates.
OFFLINE = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "NO_GCE_CHECK": "true",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
}


def list_images(folder):
    classes = sorted(path for path in Path(folder).iterdir())
    return [(str(path), label) for label, parent in enumerate(classes) for path in sorted(parent.iterdir())]


def shard_jobs(folder, output):
    images = list_images(folder)
    return [(images[index::SHARDS], f"{output}/train-{index:05d}-of-{SHARDS:05d}") for index in range(SHARDS)]


def on_all_cores(write_shard, folder, output):
    with multiprocessing.get_context("fork").Pool() as pool:
        pool.starmap(write_shard, shard_jobs(folder, output), chunksize=1)
        pool.close()
        pool.join()


def shrunk(max_side, path):
    from PIL import Image

    with Image.open(path) as image:
        if max(image.size) <= max_side:
            return Path(path).read_bytes()
        image.thumbnail((max_side, max_side))  # which decodes at a reduced scale where it can
        image.save(file := io.BytesIO(), "JPEG", quality=QUALITY)
    return file.getvalue()


def untouched(path):
    return Path(path).read_bytes()


def tfds(load, folder, output):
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
            return (
                (path, {"image": path if load is untouched else io.BytesIO(load(path)), "label": label})
                for path, label in images
            )

    config = tensorflow_datasets.download.DownloadConfig(try_download_gcs=False, num_shards=SHARDS)
    Photos(data_dir=output).download_and_prepare(download_config=config)


def _litdata_sample(load, image):
    return {"image": load(image[0]), "label": image[1]}


def litdata(load, folder, output):
    from litdata import optimize

    sample = functools.partial(_litdata_sample, load)
    settings = {"chunk_bytes": "64MB", "num_workers": os.cpu_count(), "reorder_files": False, "start_method": "fork"}
    optimize(sample, list_images(folder), output, **settings)


def _mosaic_shard(load, images, target):
    from streaming import MDSWriter

    with MDSWriter(out=target, columns={"image": "bytes", "label": "int"}) as writer:
        for path, label in images:
            writer.write({"image": load(path), "label": label})


def mosaic(load, folder, output):
    from streaming.base.util import merge_index  # before the fork, so that the workers need not import it

    on_all_cores(functools.partial(_mosaic_shard, load), folder, output)
    merge_index(output, keep_local=True)


def _webdataset_shard(load, images, target):
    from webdataset import TarWriter

    with TarWriter(f"{target}.tar", encoder=False) as writer:
        for path, label in images:
            writer.write({"__key__": Path(path).stem, "jpg": load(path), "cls": b"%d" % label})


def webdataset(load, folder, output):
    import webdataset  # noqa: F401 (before the fork, as above)

    on_all_cores(functools.partial(_webdataset_shard, load), folder, output)


def ray(load, folder, output):
    import numpy as np
    import ray

    def read(batch):  # `read_binary_files` takes ten times the processor for small files
        return {"image": np.array([load(path) for path in batch["path"]], object), "label": batch["label"]}

    ray.init(address="local", include_dashboard=False, _node_ip_address="127.0.0.1")
    rows = [{"path": path, "label": label} for path, label in list_images(folder)]
    ray.data.from_items(rows, override_num_blocks=SHARDS).map_batches(read).write_parquet(output, compression="none")
    ray.shutdown()


def main(peer, folder, output, max_side=None):
    load = functools.partial(shrunk, int(max_side)) if max_side else untouched
    os.makedirs(output)
    with tempfile.TemporaryDirectory() as home:
        # Without this file, Ray asks the clouds' metadata servers where it is, whatever else is switched off.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(OFFLINE, HOME=home, RAY_TMPDIR=home)
        os.environ.update(DATA_OPTIMIZER_CACHE_FOLDER=f"{home}/chunks", DATA_OPTIMIZER_DATA_CACHE_FOLDER=f"{home}/data")
        {way.__name__: way for way in (tfds, litdata, mosaic, ray, webdataset)}[peer](load, folder, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
