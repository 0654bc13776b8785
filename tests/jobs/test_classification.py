import gzip
import hashlib
import os
import shutil
import zlib
from collections import Counter

import pytest

import shardsmith
from beam_pipelines.classification import run
from shardsmith import ShardsmithError, UsageError
from shardsmith.dataset.manifest import Counts
from tests import support
from tests.support import encoded, make_classes, picture, put, read_log, shard_bytes


def records(out, split="train", compression=""):
    return support.read_examples(sorted(out.rglob(f"{split}-*.tfrecord")), compression)


def labels(out, split="train"):
    return {(row["image/class/text"][0].decode(), row["image/class/label"][0]) for row in records(out, split)}


def names(examples):
    return [row["image/filename"][0] for row in examples]


def test_records_hold_the_original_bytes_under_the_usual_keys(images, out):
    run(images, out)
    data = (images / "bee" / "bee3.jpg").read_bytes()
    assert list(shard_bytes(out)) == ["train-00000-of-00001.tfrecord"]
    assert next(row for row in records(out) if row["image/filename"] == [b"bee3.jpg"]) == {
        "image/encoded": [data],
        "image/format": [b"JPEG"],
        "image/height": [48],
        "image/width": [64],
        "image/channels": [3],
        "image/filename": [b"bee3.jpg"],
        "image/class/label": [1],
        "image/class/text": [b"bee"],
        "image/key/sha256": [hashlib.sha256(data).hexdigest().encode()],
    }


def test_split_folders_share_one_class_list(tmp_path, out):
    make_classes(tmp_path / "in" / "TRAIN", ["bee", "cat"], 2)
    make_classes(tmp_path / "in" / "Valid", ["ant", "cat"], 1, 10)
    put(tmp_path / "in" / "test" / "1.jpg", encoded(picture(20)))
    put(tmp_path / "in" / "notes" / "README.md", b"hello")

    summary = run(tmp_path / "in", out, label_offset=1)

    assert labels(out) == {("bee", 2), ("cat", 3)}
    assert labels(out, "validation") == {("ant", 1), ("cat", 3)}
    assert "image/class/label" not in records(out, "test")[0]
    assert summary.counts == Counts(written=7, ignored=1)


def test_a_class_may_be_called_train(tmp_path, out):
    run(make_classes(tmp_path / "in", ["bus", "train"], 1), out)
    assert labels(out) == {("bus", 0), ("train", 1)}


def test_splits_beside_other_image_folders_are_not_guessed_at(tmp_path, out):
    make_classes(tmp_path / "in" / "train", each=1)
    make_classes(tmp_path / "in" / "extra", each=1)
    with pytest.raises(ShardsmithError, match="train/, which looks like a split, beside extra/"):
        run(tmp_path / "in", out)


def test_a_sample_keeps_its_split_when_the_seed_and_its_neighbours_change(tmp_path):
    images = make_classes(tmp_path / "in", each=60)
    run(images, tmp_path / "a", splits="train=0.75,val=0.25")
    make_classes(images, ["dog"], 10, 500)
    run(images, tmp_path / "b", splits={"validation": 0.25, "train": 0.75}, seed=5)

    first, second = (set(names(records(tmp_path / name, "validation"))) for name in "ab")
    assert 30 <= len(first) <= 60
    assert first == {name for name in second if not name.startswith(b"dog")}
    assert len(first | set(names(records(tmp_path / "a")))) == 180


def test_splits_flag_that_names_only_the_inputs_own_is_refused(tmp_path, out):
    make_classes(tmp_path / "in" / "train", each=1)
    make_classes(tmp_path / "in" / "test", each=1, first_seed=9)
    with pytest.raises(UsageError, match="Drop --splits"):
        run(tmp_path / "in", out, splits="train=0.5,test=0.5")


def test_class_file_sets_the_ids_and_skips_other_folders(images, out, tmp_path):
    classes = put(tmp_path / "classes.txt", b"\xef\xbb\xbfcat\r\nzebra\r\nant \r\n\r\n")
    summary = run(images, out, classes=classes)
    assert labels(out) == {("cat", 0), ("ant", 2)}
    assert summary.counts == Counts(written=16, skipped=8)


def test_a_split_converted_later_keeps_the_ids(tmp_path, out):
    run(make_classes(tmp_path / "today" / "train", ["bee", "cat"], 1).parent, out)
    train = shard_bytes(out)
    run(make_classes(tmp_path / "tomorrow" / "val", ["ant", "cat"], 1, 10).parent, out, seed=3)

    assert labels(out, "validation") == {("cat", 1), ("ant", 2)}
    assert run(tmp_path / "today", out).reused_shards == 1
    assert train.items() < shard_bytes(out).items()
    assert shardsmith.verify(out).records == 4
    with pytest.raises(ShardsmithError, match="gives class 'cat' the id 0"):
        run(tmp_path / "tomorrow", out, seed=3, classes=put(tmp_path / "classes.txt", b"cat\nant\n"))


def test_every_file_of_a_messy_folder_is_accounted_for(images, out):
    odd = ["with space.jpg", "é[1].JPEG", "#50%.Jpg", "new\nline.jpg", os.fsdecode(b"caf\xe9.jpg"), "deep/er/x.jpg"]
    for seed, name in enumerate(odd, 100):
        put(images / "ant" / name, encoded(picture(seed)))
    put(images / os.fsdecode(b"d\xf6g") / "png.JPEG", encoded(picture(110), "PNG"))
    webp = put(images / "bee" / "a.webp", encoded(picture(111), "WEBP"))
    for name in (".DS_Store", "ant/._a.jpg", ".git/x/a.jpg", "__MACOSX/ant/a.jpg", "bee/Thumbs.db", "docs/notes.txt"):
        put(images / name, b"clutter")
    bad = {
        put(images / "cat" / "empty.jpg", b""): "empty",
        put(images / "cat" / "cut.jpg", encoded(picture(112))[:700]): "truncated",
        put(images / "cat" / "page.png", b"<html>"): "not_an_image",
        put(images / "cat" / "wide.png", encoded(picture(113, 10, 1000), "PNG")): "oversized",
        put(images / "cat" / "heavy.jpg", bytes(100_001)): "oversized",
        put(images / "loose.jpg", encoded(picture(114))): "no_class",
        images / "cat" / "dangling.jpg": "not_a_file",
        images / "cat" / "pipe.jpg": "not_a_file",
    }
    (images / "cat" / "dangling.jpg").symlink_to("nowhere")
    os.mkfifo(images / "cat" / "pipe.jpg")

    summary = run(images, out, max_pixels=5000, max_file_bytes="100kB", num_shards=3)

    assert summary.counts == Counts(written=32, rejected=8, ignored=6, repaired=1)
    assert summary.counts.listed == sum(len(files) for _, _, files in os.walk(images))
    rejected = read_log(out, "rejected")
    assert {line["path"]: line["reason"] for line in rejected} == {str(path): why for path, why in bad.items()}
    assert all(set(line) == {"path", "reason", "detail"} for line in rejected)
    assert read_log(out, "repaired") == [{"path": str(webp), "reason": "format", "detail": "converted from WEBP"}]
    written = {row["image/filename"][0]: row for row in records(out)}
    assert {os.fsencode(os.path.basename(name)) for name in odd} < written.keys()
    assert written[b"png.JPEG"]["image/format"] == [b"PNG"]
    assert written[b"png.JPEG"]["image/class/text"] == [b"d\xf6g"]
    assert shardsmith.verify(out, decode=True).ok


def test_large_records_are_rejected(images, out):
    large = put(images / "ant" / "large.jpg", encoded(picture(50, 100, 100)))
    run(images, out, encoding="raw", max_record_bytes=20_000)
    assert [(line["path"], line["reason"]) for line in read_log(out, "rejected")] == [(str(large), "oversized")]


def test_links_are_followed_and_loops_end(tmp_path, out):
    images = make_classes(tmp_path / "in", ["ant", "bee"], 1)
    make_classes(tmp_path / "elsewhere", ["cat"], 1, 10)
    (images / "cat").symlink_to(tmp_path / "elsewhere" / "cat")
    (images / "ant" / "file.jpg").symlink_to(put(tmp_path / "x.jpg", encoded(picture(20))))
    for link, target in {"ant/self": ".", "ant/root": "..", "ant/above": "../..", "cat/back": images}.items():
        (images / link).symlink_to(target)
    (images / "ant" / "across").symlink_to("../bee")
    (images / "bee" / "across").symlink_to("../ant")

    run(images, out)

    assert Counter(names(records(out))) == {b"ant0.jpg": 2, b"file.jpg": 2, b"bee0.jpg": 2, b"cat0.jpg": 1}


@pytest.mark.parametrize("inside", ["records", "ant/records", "."])
def test_an_output_inside_the_input_is_not_input(images, inside):
    run(images, images / inside)
    put(images / inside / "_meta" / "preview.jpg", encoded(picture(50)))
    summary = run(images, images / inside)
    assert (summary.counts.written, summary.classes, summary.reused_shards) == (24, 3, 1)


@pytest.mark.parametrize(
    ("pattern", "written", "classes"),
    [("*/*[01].jpg", 6, 3), ("[ab]*", 16, 2), ("cat/*.jpg", 8, 0), ("**/bee1*", 1, 1)],
)
def test_globs(tmp_path, out, pattern, written, classes):
    images = make_classes(tmp_path / "photos [2024]")
    summary = run(f"{images}/{pattern}", out)
    assert (summary.counts.written, summary.classes) == (written, classes)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (None, "does not exist"),
        ({}, r"no images .* \(it is empty\)"),
        ({"a/notes.txt": b"x"}, r"no images .* \(1 ignored\)"),
        ({"a/bad.jpg": b"x"}, "Nothing to write.*bad.jpg"),
    ],
)
def test_an_input_without_images_is_an_error_and_keeps_the_dataset(images, out, tmp_path, files, message):
    run(images, out)
    before = shard_bytes(out)
    if files is not None:
        (tmp_path / "in").mkdir()
        for name, data in files.items():
            put(tmp_path / "in" / name, data)
    with pytest.raises(ShardsmithError, match=message):
        run(tmp_path / "in", out)
    assert shard_bytes(out) == before
    assert shardsmith.verify(out).ok


def test_the_bytes_depend_on_neither_place_nor_cores_nor_runner(images, tmp_path):
    run(images, tmp_path / "a", num_shards=5, beam_args=["--direct_num_workers=1"])
    moved = shutil.copytree(images, tmp_path / "some" / "where", copy_function=shutil.copyfile)
    support.cli(
        "classification", "--input", moved, "--output", tmp_path / "b", "--num_shards=5", "--direct_num_workers=2"
    )
    run(images, tmp_path / "c", num_shards=5, beam_args=["--runner=FnApiRunner", "--direct_runner_bundle_repeat=1"])
    run(images, tmp_path / "d", num_shards=5, seed=1)

    first, *others, reseeded = (shard_bytes(tmp_path / name) for name in "abcd")
    assert others == [first, first]
    assert reseeded.keys() == first.keys()
    assert reseeded != first


@pytest.mark.parametrize(("compression", "inflate"), [("gzip", gzip.decompress), ("zlib", zlib.decompress)])
def test_compression_wraps_the_same_bytes(images, tmp_path, out, compression, inflate):
    run(images, tmp_path / "plain", num_shards=2)
    run(images, out, num_shards=2, compression=compression)
    assert {name: inflate(data) for name, data in shard_bytes(out).items()} == shard_bytes(tmp_path / "plain")
    assert len(records(out, compression=compression.upper())) == len(list(shardsmith.load(out))) == 24
    assert shardsmith.verify(out).ok


def test_workers_get_disjoint_even_shares(images, out):
    run(images, out, workers=5, num_shards=10)
    shares = [names(records(out / f"worker_{worker}")) for worker in range(5)]
    assert sorted(map(len, shares)) == [4, 5, 5, 5, 5]
    assert len({name for share in shares for name in share}) == 24
    assert [len(list(folder.iterdir())) for folder in out.glob("worker_*")] == [2] * 5


@pytest.mark.parametrize(
    ("settings", "shards"), [({"shard_size": 1}, 24), ({"shard_size": "13kB"}, 3), ({"num_shards": 30}, 30)]
)
def test_shards_are_empty_only_on_request(images, out, settings, shards):
    run(images, out, **settings)
    counts = [shard.records for shard in shardsmith.read_manifest(out).part("train").shards]
    assert len(counts) == len(shard_bytes(out)) == shards
    assert max(counts) - min(counts) <= 1
    assert sum(counts) == 24


def test_plan_writes_nothing(images, out):
    summary = run(images, out, plan=True, num_shards=4)
    size = sum(path.stat().st_size for path in images.rglob("*.jpg"))
    assert (summary.parts[0].records, summary.parts[0].shards) == (24, 4)
    assert size < summary.parts[0].bytes < 1.5 * size
    assert not out.exists()


@pytest.mark.slow
def test_real_photos_locally_and_on_gcs(real_data, tmp_path, out, bucket):
    photos = sorted((real_data / "photos").glob("*.JPEG"))
    for photo in photos:
        put(tmp_path / "in" / photo.name[:3] / photo.name, photo.read_bytes())
    run(tmp_path / "in", out, num_shards=4)
    run(support.upload(tmp_path / "in", f"{bucket}/in"), f"{bucket}/out", num_shards=4)

    assert shard_bytes(f"{bucket}/out") == shard_bytes(out)
    stored = {row["image/filename"][0].decode(): row["image/encoded"][0] for row in records(out)}
    changed = [photo.name for photo in photos if stored[photo.name] != photo.read_bytes()]
    assert changed == ["n02951585_can_opener.JPEG"]  # the one that is stored on its side
    assert shardsmith.verify(out, decode=True).ok
