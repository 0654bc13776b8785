"""Commands as a user types them, in the test's own folder, and what the dataset `out` then holds."""

import importlib
import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import shardsmith
from beam_pipelines import launch
from beam_pipelines.command import arguments
from tests import support
from tests.selection.support import photo

HALVES = "--splits train=0.5,validation=0.5"


def run(command):
    job, *words = shlex.split(command)
    return launch.run_job(*arguments.parse(importlib.import_module(f"beam_pipelines.{job}").JOB, words))


def stops(command, *words):
    """Checks that the message has these words, and that no shard has changed."""
    before = shards()
    with pytest.raises(shardsmith.ShardsmithError) as refusal:
        run(command)
    assert [word for word in words if word not in str(refusal.value)] == [], refusal.value
    assert shards() == before


def shards(dataset="out"):
    return support.shard_bytes(dataset) if Path(dataset).exists() else {}


def write(path, content):
    """Takes bytes, text, or the seed of a photo."""
    data = photo(content, 64) if isinstance(content, int) else content
    return support.put(Path(path), data.encode() if isinstance(data, str) else data)


def photos(folder, seeds, side=64):
    for seed in seeds:
        write(f"{folder}/{seed}.jpg", photo(seed, side))


def table(header, cells, mark=",", encoding="utf-8"):
    """Writes `t.csv`, whose first column names a photo for each row."""
    photos(".", range(len(cells)))
    lines = [header, *(f"{number}.jpg{mark}{row}" for number, row in enumerate(cells))]
    return write("t.csv", "\n".join(lines).encode(encoding))


def coco(path, names, bbox=(8, 8, 24, 24), side=64, category="cat"):
    images = [{"id": id, "file_name": name, "height": side, "width": side} for id, name in enumerate(names)]
    boxes = [{"id": id, "image_id": id, "category_id": 1, "bbox": bbox} for id in range(len(names))]
    return write(
        path, json.dumps({"images": images, "annotations": boxes, "categories": [{"id": 1, "name": category}]})
    )


def mask(*values):
    """Gives a PNG with a stripe of each value on a background of 0."""
    pixels = np.zeros((64, 64), np.uint8)
    for row, value in enumerate(values):
        pixels[4 + 16 * row : 16 + 16 * row, 8:56] = value
    return support.encoded(pixels, "PNG")


def column(name, split="train", dataset="out", **options):
    values = (sample[name] for sample in shardsmith.open(dataset, split, **options))
    return [value.decode() if isinstance(value, bytes) and name != "image" else value for value in values]


def by_name(name, split="train"):
    return dict(zip(column("filename", split), column(name, split), strict=True))


def sizes(dataset="out"):
    return {name: part.records for name, part in shardsmith.read_manifest(dataset).parts.items()}


def paths(dataset="out"):
    """Gives the source of each record, below the test's folder, by split."""
    found = {}
    for name, part in shardsmith.read_manifest(dataset).parts.items():
        files = (Path(dataset, "_meta", "sources", f"{shard.name}.jsonl") for shard in part.shards)
        rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
        found[name] = sorted(row["path"].removeprefix(f"{Path.cwd()}/") for row in rows)
    return found


def seeds(dataset="out"):
    """Gives the photos of each split, if the name of each starts with its seed."""
    return {split: {int(Path(path).stem.split("_")[0]) for path in each} for split, each in paths(dataset).items()}


def are_apart(sets):
    return len(sets) > 1 and all(sets.values()) and sum(map(len, sets.values())) == len(set().union(*sets.values()))
