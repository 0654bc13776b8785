"""Photos of every kind that the check tells apart, and the bytes of a dataset that is made of some."""

import numpy as np
from PIL import Image

from beam_pipelines.launch import recipe_of
from shardsmith.jobs.classification import Classification
from tests import driver, fuzz_jpeg, support

HALVES = "train=0.5,test=0.5"


def photo(seed, height=170, width=200, **options):
    return fuzz_jpeg.saved(fuzz_jpeg.picture(height, width, grain=5, seed=seed), **options)


def exif(tag, value):
    found = Image.Exif()
    found[tag] = value
    return found


def every_kind():
    yield from (photo(seed, 20 + 9 * seed, 300 - 7 * seed) for seed in range(24))
    yield from (photo(30, progressive=True), photo(31, 5, 5), photo(32, exif=exif(0x0112, 6)))
    yield from (photo(33, exif=exif(0x010F, "maker")), photo(34, exif=exif(0x8825, {2: (1.0, 2.0, 3.0)})))
    yield from (photo(35) + b"more", photo(36)[:-2] + bytes(9) + b"\xff\xd9", photo(37)[:-900], b"", b"text")
    yield fuzz_jpeg.saved(np.full((170, 200, 3), 90, np.uint8))
    yield from (support.encoded(support.picture(38), format) for format in ("PNG", "BMP"))
    yield from (data for _, data in fuzz_jpeg.mutated_files(60, seed=2, originals=[photo(39)]))


def convert(input, output, job=Classification, **flags):
    driver.run(recipe_of(job(input=input, output=output, max_rejected=99, no_sync=True, **flags)))
    names = ("train-*", "test-*", "_meta/sources/*", "_meta/index/*", "_meta/re*.jsonl", "_meta/manifest.json")
    return {path.relative_to(output): path.read_bytes() for name in names for path in output.glob(name)}
