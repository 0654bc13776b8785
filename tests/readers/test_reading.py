import json
import shutil

import numpy as np
import pytest
from PIL import Image

import shardsmith
from beam_pipelines.classification import run
from shardsmith import ShardsmithError, UsageError
from tests import support

SHARD = "train-00001-of-00003.tfrecord"


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reading")
    support.make_classes(folder / "images")
    support.put(folder / "images" / "cat" / "grey.png", support.encoded(support.picture(50, 20, 30)[..., 0], "PNG"))
    support.put(folder / "images" / "cat" / "bad.jpg", b"")
    run(folder / "images", folder / "plain", num_shards=3)
    run(folder / "images", folder / "workers", workers=2, encoding="raw")
    return folder


@pytest.fixture
def dataset(converted, out):
    return shutil.copytree(converted / "plain", out)


def names(samples):
    found = [sample["filename"] for sample in samples.as_numpy_iterator()]
    assert len(found) == samples.cardinality()
    return found


@pytest.mark.parametrize("name", ["plain", "workers"])
def test_load_gives_the_source_pixels_and_labels(converted, name):
    samples = list(shardsmith.load(converted / name).as_numpy_iterator())
    assert len(samples) == 25
    for sample in samples:
        source = converted / "images" / sample["class_name"].decode() / sample["filename"].decode()
        np.testing.assert_array_equal(sample["image"], Image.open(source).convert("RGB"))
        assert sample["label"] == [b"ant", b"bee", b"cat"].index(sample["class_name"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "workers"), [("plain", 2), ("plain", 7), ("plain", 26), ("workers", 2), ("workers", 3)]
)
def test_shares_are_disjoint_and_cover_the_split(converted, name, workers):
    def shares(**options):
        loaded = (
            shardsmith.load(converted / name, worker_index=i, num_workers=workers, **options) for i in range(workers)
        )
        return [names(share) for share in loaded]

    whole = shares()
    assert [name for share in whole for name in share] == names(shardsmith.load(converted / name))
    shortest = min(map(len, whole))
    assert max(map(len, whole)) - shortest <= 1
    assert shares(equal_lengths=True) == [share[:shortest] for share in whole]


def test_shuffling_differs_by_pass_and_repeats_by_seed(converted):
    stored = names(shardsmith.load(converted / "plain"))
    shuffled = shardsmith.load(converted / "plain", shuffle=True, seed=1)
    first, second = names(shuffled), names(shuffled)
    assert stored != first != second
    assert sorted(first) == sorted(second) == sorted(stored)
    assert names(shardsmith.load(converted / "plain", shuffle=True, seed=1)) == first


def test_batches_and_encoded_images(converted):
    images, labels = next(iter(shardsmith.load(converted / "plain", as_supervised=True, image_size=(8, 9)).batch(25)))
    assert (images.shape, images.dtype, labels.shape) == ((25, 8, 9, 3), np.uint8, (25,))
    sample = next(shardsmith.load(converted / "plain", decode=False).as_numpy_iterator())
    assert sample["image"] == next((converted / "images").rglob(sample["filename"].decode())).read_bytes()


def test_load_says_what_is_wrong(dataset, tmp_path):
    with pytest.raises(UsageError, match=r"no split 'test'\. Choose one of: train"):
        shardsmith.load(dataset, "test")
    with pytest.raises(UsageError, match="worker_index is 2"):
        shardsmith.load(dataset, worker_index=2, num_workers=2)
    with pytest.raises(ShardsmithError, match="not a finished Shardsmith dataset"):
        shardsmith.load(tmp_path / "nothing")
    (dataset / SHARD).unlink()
    with pytest.raises(ShardsmithError, match=f"{SHARD} is missing"):
        shardsmith.load(dataset)


def test_a_newer_format_gets_a_clear_message(dataset, converted):
    manifest = dataset / "_meta" / "manifest.json"
    manifest.write_text(json.dumps({"format_version": 99}))
    for use in (shardsmith.load, shardsmith.verify, lambda folder: run(converted / "images", folder, overwrite=True)):
        with pytest.raises(ShardsmithError, match=r"format version 99.*Upgrade Shardsmith"):
            use(dataset)


def frames(dataset):
    lines = (dataset / "_meta" / "index" / f"{SHARD}.idx").read_text().splitlines()
    data = (dataset / SHARD).read_bytes()
    return [data[int(offset) :][: int(size)] for offset, size in map(str.split, lines)]


def flipped(frame, position):
    return frame[:position] + bytes([frame[position] ^ 1]) + frame[position + 1 :]


@pytest.mark.parametrize(
    ("harm", "record", "message"),
    [
        (lambda rows: [*rows[:2], flipped(rows[2], 500), *rows[3:]], 2, "checksum of its content"),
        (lambda rows: [rows[0], flipped(rows[1], 6), *rows[2:]], 1, "checksum of its length"),
        (lambda rows: [*rows[:3], rows[3][:-5]], 3, "ends inside"),
        (lambda rows: rows[:4], 4, "it has 4 records"),
        (lambda rows: rows[::-1], None, "digest"),
    ],
)
def test_verify_names_the_shard_the_record_and_its_source(dataset, harm, record, message):
    stored = support.read_examples([dataset / SHARD])
    (dataset / SHARD).write_bytes(b"".join(harm(frames(dataset))))

    (problem,) = shardsmith.verify(dataset).problems

    assert (problem.file, problem.record) == (SHARD, record)
    assert message in problem.message
    if record is not None:
        assert problem.source.endswith("/" + stored[record]["image/filename"][0].decode())


def test_verify_command(dataset):
    assert "25 records in 3 shards" in support.cli("verify", dataset).stderr
    first = support.read_examples([dataset / SHARD])[0]["image/filename"][0].decode()
    (dataset / SHARD).write_bytes(flipped((dataset / SHARD).read_bytes(), 300))
    (dataset / "train-00002-of-00003.tfrecord").unlink()
    (dataset / "_meta/index/train-00000-of-00003.tfrecord.idx").write_text("0 1\n")

    log = support.cli("verify", dataset, status=1).stderr

    assert f"{SHARD}, record 0 (from " in log
    assert first in log
    assert "train-00002-of-00003.tfrecord: the shard is missing" in log
    assert "train-00000-of-00003.tfrecord.idx: the offsets" in log


def test_decode_finds_what_a_header_check_lets_through(images, out):
    data = support.encoded(support.picture(50), "PNG")
    bad = support.put(images / "ant" / "bad.png", data[:200] + bytes(50) + data[250:])
    run(images, out, check="header")
    assert shardsmith.verify(out).ok
    (problem,) = shardsmith.verify(out, decode=True).problems
    assert problem.source == str(bad)
    assert "PNG" in problem.message
