"""Other tools, writing class folders on all cores: python -m benchmarks.peers PEER IN OUT [MAX_SIDE].

This runs in the peers' environment, so it imports nothing of Shardsmith's. Each peer gets plain bytes, which is
its fastest way, and so checks nothing. With MAX_SIDE they shrink with Pillow, as their own examples do.
"""

import functools
import io
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import classification_baselines
from benchmarks.classification_baselines import QUALITY, SHARDS, list_images, on_all_cores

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
    "HF_HUBOFFLINE": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "NO_GCE_CHECK": "true",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # keeps Ray on loopback, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
}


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
    classification_baselines.tfds(folder, output, None if load is untouched else lambda path: io.BytesIO(load(path)))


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
