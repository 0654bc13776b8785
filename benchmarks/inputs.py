"""Makes the race's inputs. Each function takes some photos, a folder to fill, and a number of images."""

import json
import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import simplejpeg
from PIL import Image

from benchmarks import harness
from shardsmith.common.threads import batched

_HEIGHT, _WIDTH = 376, 500
_COPY_EVERY = 20
_CLASSES, _SYNSETS = 100, 1000
_PARQUET_FILES, _GROUP_ROWS = 8, 100
_DISTINCT = 2000  # tiny images; this keeps each far below any file system's limit on hard links


def classes(photos, folder, count):
    harness.link_classes(photos, folder, count, classes=min(_CLASSES, count // 50 + 1))


def collages(sources, folder, count):
    """Each is four pieces of different photos, as links to one photo would be copies. One in twenty is mirrored too."""
    photos = [np.asarray(Image.open(path).convert("RGB").resize((_WIDTH, _HEIGHT))) for path in sources[:200]]

    def make(number):
        chance = random.Random(number)
        row, column = chance.randint(100, _HEIGHT - 100), chance.randint(130, _WIDTH - 130)
        pixels = np.empty((_HEIGHT, _WIDTH, 3), np.uint8)
        for rows in (slice(row), slice(row, None)):
            for columns in (slice(column), slice(column, None)):
                photo = chance.choice(photos)[:: chance.choice((1, -1)), :: chance.choice((1, -1))]
                height, width, _ = pixels[rows, columns].shape
                top, left = chance.randint(0, _HEIGHT - height), chance.randint(0, _WIDTH - width)
                pixels[rows, columns] = photo[top : top + height, left : left + width]
        path = folder / f"class_{number % 10}" / f"{number:07d}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(simplejpeg.encode_jpeg(pixels, 94))
        if number % _COPY_EVERY == 0:
            path.with_stem(f"{path.stem}_mirrored").write_bytes(simplejpeg.encode_jpeg(pixels[:, ::-1].copy(), 90))

    with ThreadPoolExecutor() as pool:
        list(pool.map(make, range(count)))


def parquet(sources, folder, count):
    """Writes Hugging Face's layout. Bytes after each photo's end keep Parquet's dictionary from storing it once."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    photos = [path.read_bytes() for path in sources]
    names = [f"class_{label:04d}" for label in range(_CLASSES)]
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}

    def row(number):
        image = {"bytes": photos[number % len(photos)] + b"%d" % number, "path": f"{number:07d}.jpg"}
        return {"image": image, "label": number * _CLASSES // count}

    folder.mkdir()
    files = list(batched(range(count), -(-count // _PARQUET_FILES)))
    for index, numbers in enumerate(files):
        table = pa.Table.from_batches(map(pa.RecordBatch.from_pylist, batched(map(row, numbers), _GROUP_ROWS)))
        path = folder / f"train-{index:05d}-of-{len(files):05d}.parquet"
        pq.write_table(table.replace_schema_metadata(metadata), path, row_group_size=_GROUP_ROWS)


def tiny(photos, folder, count):
    """Writes ImageNet's training folders, with links to JPEGs of 32x32. Copies stay in one class."""
    chance = np.random.default_rng(0)
    sources = [photos[0].with_name(f"tiny_{number}.jpg") for number in range(_DISTINCT)]
    for path in sources:
        Image.fromarray(chance.integers(0, 256, (4, 4, 3), np.uint8)).resize((32, 32)).save(path)
    for position in range(_SYNSETS):
        synset = f"n{position:08d}"
        (target := folder / "train" / synset).mkdir(parents=True)
        for number in range(position, count, _SYNSETS):
            os.link(sources[2 * position + number // _SYNSETS % 2], f"{target}/{synset}_{number}.JPEG")
