"""Plain images go by the batch, and are checked once. The dataset is the one that the per-sample path writes."""

import io
import itertools
import os
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import simplejpeg
from PIL import Image

from beam_pipelines.launch import recipe_of, run_job
from shardsmith import storage, wire
from shardsmith.core.parts import Work
from shardsmith.core.plain_images import PlainImages
from shardsmith.encoders.example_records import RecordMaker
from shardsmith.encoders.examples import ExampleEncoder
from shardsmith.encoders.imagenet import ImageNetExamples
from shardsmith.encoders.loaders import LabelledImages
from shardsmith.engine import planning
from shardsmith.engine.selecting import prepared
from shardsmith.errors import StorageError, Unusable
from shardsmith.formats.tfrecord import read_records
from shardsmith.images import jpeg_kernel, prepare
from shardsmith.jobs.classification import Classification
from shardsmith.jobs.imagenet import ImageNet
from shardsmith.jobs.segmentation import Segmentation
from shardsmith.samples import Sample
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


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"check": "header"},
        {"keep_location": True, "exif": "ignore"},
        {"encoding": "jpeg"},
        {"max_record_bytes": 4000},
        {"splits": HALVES},
        {"max_side": 220},
        {"job": ImageNet, "allow_partial": True, "num_shards": 2},
    ],
    ids=str,
)
def test_batches_change_no_byte(tmp_path, monkeypatch, flags):
    folder = tmp_path / "in" / "train" if "job" in flags else tmp_path / "in"
    for number, data in enumerate(every_kind()):
        support.put(folder / f"n0000000{number % 3}" / f"n0000000{number % 3}_{number}\u00e9.JPEG", data)
    finished, fill_in = [], PlainImages.fill_in

    def watched(self, batch, limit):
        fill_in(self, batch, limit)
        finished.extend(contents for _, contents in batch if contents.record)

    monkeypatch.setattr(PlainImages, "fill_in", watched)
    batched = convert(tmp_path / "in", tmp_path / "a", **flags)
    assert len(finished) > 5
    monkeypatch.setattr(PlainImages, "fill_in", lambda *_: None)
    assert convert(tmp_path / "in", tmp_path / "b", **flags) == batched


@pytest.fixture
def photos(tmp_path):
    return [support.put(tmp_path / "in" / "ab"[seed % 2] / f"{seed}.jpg", photo(seed)) for seed in range(8)]


@pytest.fixture
def work(monkeypatch):
    """Counts the checks and the digests of each file's bytes, less those for the report's pictures."""
    counts, decode = Counter(), simplejpeg.decode_jpeg
    inspect, luma, sha256 = jpeg_kernel.inspect, jpeg_kernel.checked_luma, jpeg_kernel.sha256_of_each

    def counted_decode(data, colours, **size):
        counts["checked", data] += colours == "GRAY"
        return decode(data, colours, **size)

    def counted_inspect(files, *limits):
        found = inspect(files, *limits)
        counts.update(itertools.product(("checked", "hashed"), itertools.compress(files, found)))
        return found

    def counted_luma(data):
        found = luma(data)
        counts["checked", data] += found is not None
        return found

    def counted_sha256(files):
        counts.update(("hashed", data) for data in files)
        return sha256(files)

    monkeypatch.setattr(simplejpeg, "decode_jpeg", counted_decode)
    monkeypatch.setattr(jpeg_kernel, "inspect", counted_inspect)
    monkeypatch.setattr(jpeg_kernel, "checked_luma", counted_luma)
    monkeypatch.setattr(jpeg_kernel, "sha256_of_each", counted_sha256)
    return counts


def between_the_passes(monkeypatch, action):
    all_plans = planning.all_plans
    monkeypatch.setattr(planning, "all_plans", lambda *arguments: (action(), all_plans(*arguments))[1])


@pytest.mark.parametrize("flags", [{"splits": HALVES}, {"dedupe": "near"}], ids=str)
def test_what_the_first_pass_has_checked_is_not_checked_or_hashed_again(tmp_path, photos, work, flags):
    convert(tmp_path / "in", tmp_path / "out", **flags)
    assert +work == {(verb, path.read_bytes()): 1 for verb in ("checked", "hashed") for path in photos}
    assert [path.suffix for path in (tmp_path / "out/_meta/examined").iterdir()] == [".looks"]


@pytest.mark.slow  # so that it runs on Beam, as a local run
def test_nor_is_it_for_a_bucket(tmp_path, photos, work, bucket):
    job = Classification(input=tmp_path / "in", output=bucket, splits=HALVES)
    run_job(job, ["--direct_running_mode=multi_threading"])
    assert +work == {(verb, path.read_bytes()): 1 for verb in ("checked", "hashed") for path in photos}
    assert not [file for file in storage.walk(bucket) if file.name.endswith(".prepared")]


@pytest.mark.parametrize("flags", [[], ["--max_side=220"]], ids=str)
def test_what_worker_processes_spill_for_a_bucket_changes_no_byte(tmp_path, bucket, flags):
    for number, data in enumerate(every_kind()):
        support.put(tmp_path / "in" / "ab"[number % 2] / f"{number}.jpg", data)
    words = ["classification", "--input", tmp_path / "in", "--splits", HALVES, "--max_rejected=99", *flags]
    for output in (bucket, tmp_path / "out"):
        support.cli(*words, "--output", output)
    assert support.shard_bytes(bucket) == support.shard_bytes(tmp_path / "out") != {}


def with_masks(folder, files):
    for number, data in enumerate(files):
        support.put(folder / "images" / f"{number}.jpg", data)
        ids = np.indices(Image.open(io.BytesIO(data)).size[::-1]).sum(0) // 50 % 3
        support.put(folder / "masks" / f"{number}.png", support.encoded(ids.astype(np.uint8), "PNG"))
    return folder


@pytest.mark.parametrize("layout", ["ids-jpeg", "ids-float"])
@pytest.mark.parametrize("flags", [{}, {"max_side": 100}], ids=str)
def test_nothing_changes_for_a_layout_that_converts_images_itself(tmp_path, monkeypatch, layout, flags):
    greys = fuzz_jpeg.picture(170, 200, seed=5)[..., 0], np.full((170, 200), 90, np.uint8)
    files = [*map(photo, range(4)), *(fuzz_jpeg.saved(grey, quality=100) for grey in greys)]
    files += [photo(6, exif=exif(0x8825, {2: (1.0, 2.0, 3.0)})), fuzz_jpeg.saved(greys[1] + 9) + bytes(9000)]
    folder = with_masks(tmp_path / "in", files)

    def written(output):
        found = convert(folder, output, Segmentation, layout=layout, splits=HALVES, num_shards=1, **flags)
        return found, support.shard_bytes(output)

    handed_over = written(tmp_path / "a")
    monkeypatch.setattr(ExampleEncoder, "plain_images", None)
    monkeypatch.setattr(RecordMaker, "plain_images", None)
    assert written(tmp_path / "b") == handed_over


def test_an_image_for_ids_is_checked_once_too(tmp_path, work):
    files = list(map(photo, range(4)))
    convert(with_masks(tmp_path / "in", files), tmp_path / "out", Segmentation, layout="ids-jpeg", splits=HALVES)
    assert +work == {(verb, data): 1 for verb in ("checked", "hashed") for data in files}


@pytest.mark.parametrize("flags", [{"max_side": 64}, {"size": 48}], ids=str)
def test_an_image_is_resized_in_only_one_of_the_passes(tmp_path, photos, monkeypatch, flags):
    resized, convert_file = [], prepare._convert
    monkeypatch.setattr(prepare, "_convert", lambda data, *rest: (resized.append(data), convert_file(data, *rest))[1])
    convert(tmp_path / "in", tmp_path / "out", splits=HALVES, **flags)
    assert sorted(resized) == sorted(path.read_bytes() for path in photos)


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"max_side": 100},
        {"max_side": 100, "check": "header"},
        {"size": 24},
        {"size": 16, "encoding": "raw"},
        {"encoding": "png"},
        {"max_side": 100, "columns": "all"},
    ],
    ids=str,
)
def test_the_handover_changes_no_byte(tmp_path, monkeypatch, flags):
    rows = ["path,label,age"]
    for number, data in enumerate(every_kind()):
        support.put(tmp_path / "in" / f"{number}.jpg", data)
        rows.append(f"{number}.jpg,{'ab'[number % 2]},{number}")
    table = support.put(tmp_path / "in" / "labels.csv", "\n".join(rows).encode())
    handed_over = convert(table, tmp_path / "a", splits=HALVES, **flags)
    monkeypatch.setattr(prepared, "_has_files", lambda _: False)
    assert convert(table, tmp_path / "b", splits=HALVES, **flags) == handed_over


def test_damage_between_the_passes_is_found_although_size_and_time_stay(tmp_path, photos, monkeypatch):
    def damage():
        data, before = photos[0].read_bytes(), photos[0].stat()
        photos[0].write_bytes(data[:-400] + b"\xff\xd3" + data[-398:])
        os.utime(photos[0], ns=(before.st_atime_ns, before.st_mtime_ns))

    between_the_passes(monkeypatch, damage)
    convert(tmp_path / "in", tmp_path / "out", splits=HALVES)
    assert [line["path"] for line in support.read_log(tmp_path / "out", "rejected")] == [str(photos[0])]


def test_a_file_that_is_saved_again_between_the_passes_stops_the_run(tmp_path, photos, monkeypatch):
    between_the_passes(monkeypatch, lambda: photos[0].write_bytes(photo(99)))
    with pytest.raises(StorageError, match="was changed or deleted after it was listed"):
        convert(tmp_path / "in", tmp_path / "out", splits=HALVES)


@pytest.mark.parametrize("harm", ["header", "signature", "keys", "ends", "count", "cut", "deleted"])
def test_a_damaged_handover_costs_only_time(tmp_path, photos, monkeypatch, harm):
    def damage():
        (path,) = (tmp_path / "out/_meta/examined").glob("*.prepared")
        data, before = bytearray(path.read_bytes()), path.stat()
        if harm == "keys":
            data[-40:-32], data[-24:-16] = data[-24:-16], data[-40:-32]
        else:
            data[{"header": 8, "signature": 200, "ends": -26}.get(harm, -1)] ^= 1
        path.write_bytes(data[:300] if harm == "cut" else data)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        if harm == "deleted":
            path.unlink()

    sound = convert(tmp_path / "in", tmp_path / "sound", splits=HALVES)
    between_the_passes(monkeypatch, damage)
    assert convert(tmp_path / "in", tmp_path / "out", splits=HALVES) == sound


class Renaming(LabelledImages):
    def load(self, sample, contents):
        loaded = super().load(sample, contents)
        return loaded._replace(example=loaded.example | {"filename": "mine"})


class Swapping(LabelledImages):
    def load(self, sample, contents):
        contents[0] = photo(99)
        return super().load(sample, contents)


class Refusing(ExampleEncoder):
    def encode_sample(self, sample, contents):
        raise Unusable("mine", "not wanted")


class Adding(ImageNetExamples):
    def encode_sample(self, sample, contents):
        record = super().encode_sample(sample, contents)
        return record._replace(payload=wire.with_features(record.payload, {"mine": wire.int64_feature(1)}))


@pytest.mark.parametrize(
    ("loader", "key", "value"),
    [(Renaming, "image/filename", b"mine"), (Swapping, "image/encoded", photo(99))],
    ids=["name", "bytes"],
)
def test_a_loader_of_ones_own_is_not_bypassed(tmp_path, photos, loader, key, value):
    recipe = recipe_of(Classification(input=tmp_path / "in", output=tmp_path / "out"))
    driver.run(replace(recipe, encoder=replace(recipe.encoder, loader=loader(recipe.encoder.loader.options))))
    assert [each[key] for each in features_in(tmp_path / "out")] == [[value]] * len(photos)


def test_an_encoder_of_ones_own_is_not_bypassed(tmp_path):
    support.put(tmp_path / "in/train/n00000001/n00000001_1.JPEG", photo(1))
    recipe = recipe_of(ImageNet(input=tmp_path / "in", output=tmp_path / "out", allow_partial=True, num_shards=1))
    driver.run(replace(recipe, encoder=Adding(recipe.encoder.options, False)))
    assert [list(each["mine"]) for each in features_in(tmp_path / "out")] == [[1]]

    recipe = recipe_of(Classification(input=tmp_path / "in", output=tmp_path / "other"))
    encoder = Refusing(recipe.encoder.loader, (), recipe.encoder.layout)
    samples = [Sample("a", "train", (storage.stat(str(tmp_path / "in/train/n00000001/n00000001_1.JPEG")),))]
    assert list(encoder.examine_all(samples, Work(), lambda examined: examined)) == [None]


def features_in(dataset):
    payloads = (each for path in dataset.glob("train-*") for each in read_records(io.BytesIO(path.read_bytes())))
    return list(map(wire.parse_example, payloads))


@pytest.mark.parametrize("then", ["rerun", "purge"])
def test_what_a_stopped_run_has_handed_over_does_not_last(tmp_path, photos, monkeypatch, then):
    out = tmp_path / "out"
    convert(tmp_path / "in", out, splits=HALVES)
    support.put(tmp_path / "in/a/new.jpg", photo(50))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        between_the_passes(patch, lambda: 1 / 0)
        convert(tmp_path / "in", out, splits=HALVES)
    assert list(out.rglob("*.prepared"))
    if then == "rerun":
        convert(tmp_path / "in", out, splits=HALVES)
    else:
        driver.edit(out, remove=support.put(tmp_path / "takedown.txt", b"a/0.jpg\n"), purge=True)
    assert not list(out.rglob("*.prepared"))
