"""The shards and indexes of our own datasets. Damage must never yield a wrong record."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import shardsmith
from beam_pipelines import classification
from shardsmith.dataset import manifest
from shardsmith.formats import containers
from tests import support
from tests.fuzz import Parser, folder_of


def files_of_a_dataset(shard_format="tfrecord"):
    with tempfile.TemporaryDirectory() as folder:
        for number in range(3):
            image = support.encoded(np.full((2, 2, 3), number, np.uint8), "PNG")
            support.put(Path(folder, "in", f"class{number}", "a.png"), image)
        output, flags = Path(folder, "out"), {"shard_format": shard_format, "num_shards": 1}
        classification.run(input=f"{folder}/in", output=output, beam_args=["--direct_num_workers=1"], **flags)
        files = {str(path.relative_to(output)): path.read_bytes() for path in output.rglob("*") if path.is_file()}
        return files, _images(output)


def _images(dataset):
    return [sample["image"] for sample in shardsmith.open(dataset, decode=False)]


def _read(images, steps_up, path):
    dataset = folder_of(path, steps_up)
    shardsmith.verify(dataset)
    assert _images(dataset) == images, "a wrong record was read"
    assert shardsmith.open(dataset, decode=False)[1]["image"] == images[1], "a wrong record was read"


def parsers():
    found = {}
    for name in containers.NAMES:
        files, images = files_of_a_dataset(name)
        [shard] = [file for file in files if "/" not in file and file.endswith(containers.format_named(name).extension)]
        for kind, file in {"shard": shard, "index": manifest.index_file(shard)}.items():
            read = partial(_read, images, file.count("/") + 1)
            found[f"{name}_{kind}"] = Parser(file, files[file], read, files)
    return found
