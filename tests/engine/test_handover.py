"""What the first pass has prepared is not prepared again, and the dataset is the same as if it were."""

import hashlib
import io
import itertools
import os
from collections import Counter

import numpy as np
import pytest
import simplejpeg
import tensorflow as tf
from PIL import Image

from beam_pipelines.launch import run_job
from shardsmith import storage
from shardsmith.encoders.example_records import RecordMaker
from shardsmith.encoders.examples import ExampleEncoder
from shardsmith.engine import planning
from shardsmith.engine.selecting import prepared
from shardsmith.errors import StorageError
from shardsmith.images import identifying, jpeg_kernel, prepare
from shardsmith.jobs.classification import Classification
from shardsmith.jobs.paired import Paired
from shardsmith.jobs.records import Records
from shardsmith.jobs.segmentation import Segmentation
from shardsmith.jobs.sequences import Sequences
from tests import driver, fuzz_jpeg, support
from tests.engine.photos import HALVES, convert, every_kind, exif, photo
from tests.record_support import example

FINE_STRIPES = np.tile(np.uint8([60, 120]), (176, 100))  # one colour at the scale of the check


def unchanged(example):
    return example


@pytest.fixture
def photos(tmp_path):
    return [support.put(tmp_path / "in" / "ab"[seed % 2] / f"{seed}.jpg", photo(seed)) for seed in range(8)]


@pytest.fixture
def work(monkeypatch):
    """Counts the checks and the digests of each file's bytes, less those for the report's pictures."""
    counts, decode, sha256 = Counter(), simplejpeg.decode_jpeg, hashlib.sha256
    inspect, luma, in_hex = jpeg_kernel.inspect, jpeg_kernel.checked_luma, jpeg_kernel._in_hex

    def counted_decode(data, colours, **size):
        counts["checked", data] += colours == "GRAY"
        return decode(data, colours, **size)

    def counted_inspect(files, *limits):
        found = inspect(files, *limits)
        counts.update(("checked", data) for data in itertools.compress(files, found))
        return found

    def counted_luma(data):
        found = luma(data)
        counts["checked", data] += found is not None
        return found

    def counted_in_hex(digest, data):
        counts["hashed", data] += digest is not None  # or else hashlib does it
        return in_hex(digest, data)

    def counted_sha256(data=b"", **options):
        counts["hashed", bytes(data)] += data[:2] == b"\xff\xd8"
        return sha256(data, **options)

    monkeypatch.setattr(hashlib, "sha256", counted_sha256)
    monkeypatch.setattr(simplejpeg, "decode_jpeg", counted_decode)
    monkeypatch.setattr(jpeg_kernel, "inspect", counted_inspect)
    monkeypatch.setattr(jpeg_kernel, "checked_luma", counted_luma)
    monkeypatch.setattr(jpeg_kernel, "_in_hex", counted_in_hex)
    return counts


def switch_off(monkeypatch):
    """Makes both passes prepare each image as a plain run does."""
    monkeypatch.setattr(prepared, "_has_files", lambda _: False)
    monkeypatch.setattr(identifying, "identified", lambda image: image)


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
    greys = fuzz_jpeg.picture(170, 200, seed=5)[..., 0], np.full((170, 200), 90, np.uint8), FINE_STRIPES
    files = [*map(photo, range(4)), *(fuzz_jpeg.saved(grey, quality=100) for grey in greys)]
    files += [photo(6, exif=exif(0x8825, {2: (1.0, 2.0, 3.0)})), fuzz_jpeg.saved(greys[1] + 9) + bytes(9000)]
    folder = with_masks(tmp_path / "in", files)

    def written(output):
        found = convert(folder, output, Segmentation, layout=layout, splits=HALVES, num_shards=1, **flags)
        return found, support.shard_bytes(output)

    handed_over = written(tmp_path / "a")
    monkeypatch.setattr(ExampleEncoder, "plain_images", None)
    monkeypatch.setattr(RecordMaker, "plain_images", None)
    switch_off(monkeypatch)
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
        pytest.param({"map": unchanged}, id="map"),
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
    switch_off(monkeypatch)
    assert convert(table, tmp_path / "b", splits=HALVES, **flags) == handed_over


def damage_unseen(path):
    data, before = path.read_bytes(), path.stat()
    path.write_bytes(data[:-400] + b"\xff\xd3" + data[-398:])
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_damage_between_the_passes_is_found_although_size_and_time_stay(tmp_path, photos, monkeypatch):
    between_the_passes(monkeypatch, lambda: damage_unseen(photos[0]))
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


def as_tuples(folder, files):
    """Gives each file a turn as a tuple's first image, and one as its second."""
    for number, data in enumerate(files):
        for name, first, second in (
            (f"{number}a", data, photo(1000 + number)),
            (f"{number}b", photo(2000 + number), data),
        ):
            support.put(folder / "left" / f"{name}.jpg", first)
            support.put(folder / "right" / f"{name}.jpg", second)
    return {"job": Paired, "keys": "left,right", "encoding": "keep"}


def as_examples(folder, files):
    rows = [
        {"image/encoded": data, "image/class/label": number % 2, "depth/encoded": photo(1000 + number)}
        for number, data in enumerate(files)
    ]
    support.write_records(folder / "train.tfrecord", map(example, rows))
    return {"job": Records}


def as_clips(folder, files):
    clips = [tf.train.SequenceExample() for _ in files]
    for number, (clip, data) in enumerate(zip(clips, files, strict=True)):
        for frame in [data, photo(1000 + number), photo(2000 + number)][: 1 + number % 3]:
            clip.feature_lists.feature_list["frames"].feature.add().bytes_list.value.append(frame)
    support.write_records(folder / "train.tfrecord", [clip.SerializeToString() for clip in clips])
    return {"job": Records}


def as_recordings(folder, files):
    for number, data in enumerate(files):
        for place, frame in enumerate([photo(1000 + number), data, photo(2000 + number)]):
            support.put(folder / f"take{number}" / f"{place}.jpg", frame)
    return {"job": Sequences}


SEVERAL_IMAGES = pytest.mark.parametrize("make", [as_tuples, as_examples, as_clips, as_recordings])


@SEVERAL_IMAGES
def test_each_of_several_images_is_checked_and_hashed_once(tmp_path, work, make):
    files = list(map(photo, range(6)))
    convert(tmp_path / "in", tmp_path / "out", splits=HALVES, **make(tmp_path / "in", files))
    uses = 2 if make is as_tuples else 1
    assert {work[verb, data] for verb in ("checked", "hashed") for data in files} == {uses}
    assert {count for (_, data), count in (+work).items() if data not in files} == {1}


@SEVERAL_IMAGES
def test_handing_over_several_images_changes_no_byte(tmp_path, monkeypatch, make):
    files = list(every_kind())
    flags = make(tmp_path / "in", files[20:60]) | {"splits": HALVES}
    handed_over = convert(tmp_path / "in", tmp_path / "a", **flags), support.shard_bytes(tmp_path / "a")
    switch_off(monkeypatch)
    assert (convert(tmp_path / "in", tmp_path / "b", **flags), support.shard_bytes(tmp_path / "b")) == handed_over


def test_damage_to_a_second_image_between_the_passes_is_found(tmp_path, monkeypatch):
    flags = as_tuples(tmp_path / "in", list(map(photo, range(4))))
    between_the_passes(monkeypatch, lambda: damage_unseen(tmp_path / "in/right/0a.jpg"))
    convert(tmp_path / "in", tmp_path / "out", splits=HALVES, **flags)
    assert [line["path"] for line in support.read_log(tmp_path / "out", "rejected")] == [
        str(tmp_path / "in/right/0a.jpg")
    ]


def test_nothing_is_handed_over_that_the_write_must_resize_anew(tmp_path, photos, monkeypatch):
    sizes = []
    between_the_passes(monkeypatch, lambda: sizes.extend(path.stat().st_size for path in tmp_path.rglob("*.prepared")))
    convert(tmp_path / "in", tmp_path / "out", splits=HALVES, max_side=64, map=unchanged)
    assert set(sizes) == {8}  # the count of no rows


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
