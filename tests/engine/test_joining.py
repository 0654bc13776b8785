"""Files that are assembled from pieces, through reruns, edits and failures."""

import pytest

import shardsmith
from beam_pipelines import paired, segmentation
from shardsmith import ShardsmithError
from shardsmith.sharding import in_order
from tests import support
from tests.pixel_support import (
    KEYS,
    THREADS,
    assert_pairs,
    class_ids,
    make_pairs,
    make_tuples,
    palette_png,
    read_ids,
    versions,
)
from tests.support import put


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """About two pairs each, so that files of three begin and end inside pieces."""
    monkeypatch.setattr(in_order, "_PIECE_BYTES", 50_000)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "in"


def convert(folder, out, **settings):
    return segmentation.run(folder, out, **{"layout": "ids-float", "shard_size": "120kB", **settings})


def staged(out):
    return {path: path.stat().st_mtime_ns for path in (out / "_meta/staging").rglob("*.data")}


def test_a_rerun_rewrites_nothing_and_restores_what_is_missing(folder, out):
    pairs = make_pairs(folder, 8)
    convert(folder, out)
    part = shardsmith.read_manifest(out).parts["train"]
    assert [shard.records for shard in part.shards] == [3, 3, 2]
    assert 2 < sum(bool(task.counts.written) for task in part.tasks) < 8
    assert_pairs(read_ids(out), list(pairs.values()))
    assert [line["key"] for line in support.read_log(out, "sources/train-1.tfrecord")] == ["p3.jpg", "p4.jpg", "p5.jpg"]

    before, contents = versions(out), support.shard_bytes(out)
    summary = convert(folder, out)
    assert (summary.reused_shards, summary.counts.written, versions(out)) == (3, 8, before)

    (out / "train-1.tfrecord").unlink()
    assert convert(folder, out).reused_shards == 2
    assert support.shard_bytes(out) == contents
    assert shardsmith.verify(out).ok and not staged(out)


@pytest.mark.slow
def test_edits_reach_the_files_and_stale_files_go(folder, out):
    pairs = make_pairs(folder, 8)
    convert(folder, out)
    put(folder / "masks/p4.png", palette_png(class_ids(99)))
    pairs["p4"] = pairs["p4"][0], class_ids(99)
    convert(folder, out)
    assert_pairs(read_ids(out), list(pairs.values()))

    for name in ("p0", "p7"):
        put(folder / f"images/{name}.jpg", b"")
        del pairs[name]
    for _ in range(2):
        assert convert(folder, out).counts.rejected == len(support.read_log(out, "rejected")) == 2
        assert sorted(versions(out)) == ["train-0.tfrecord", "train-1.tfrecord"]
        assert_pairs(read_ids(out), list(pairs.values()))
    assert shardsmith.verify(out).ok and not staged(out)


def test_a_failed_run_keeps_the_old_dataset_and_is_resumed(folder, out):
    pairs = make_pairs(folder, 8)
    convert(folder, out)
    before = support.shard_bytes(out)
    put(folder / "masks/p2.png", b"")
    del pairs["p2"]
    with pytest.raises(ShardsmithError, match="--max_rejected"):
        convert(folder, out, max_rejected=0)
    assert support.shard_bytes(out) == before
    assert convert(folder, out).reused_shards == 3
    assert_pairs(read_ids(out), list(pairs.values()))


def test_a_damaged_piece_is_never_joined(folder, out):
    pairs = make_pairs(folder, 8)
    put(folder / "images/orphan.jpg", b"")
    with pytest.raises(ShardsmithError, match="--max_rejected"):
        convert(folder, out, max_rejected=0)
    receipts = list((out / "_meta/staging/train").glob("*.done"))
    for receipt in receipts:  # as if the run had been killed before it joined anything
        if "piece-" not in receipt.read_text():
            receipt.unlink()
    piece = next(path for path in receipts if path.exists()).with_suffix(".0.data")
    piece.write_bytes(piece.read_bytes()[:-9] + bytes(9))
    convert(folder, out)
    assert_pairs(read_ids(out), list(pairs.values()))


@pytest.mark.slow
def test_the_bytes_depend_on_neither_pieces_nor_cores_nor_storage(folder, tmp_path, bucket):
    make_pairs(folder, 8)
    outputs = [tmp_path / "one", tmp_path / "threads", f"{bucket}/out", tmp_path / "processes"]
    convert(folder, outputs[0], compression="zlib", beam_args=["--direct_num_workers=1"])
    convert(folder, outputs[1], compression="zlib", beam_args=THREADS)
    convert(support.upload(folder, f"{bucket}/in"), outputs[2], compression="zlib")
    flags = ("--layout=ids-float", "--shard_size=120kB", "--compression=zlib", "--direct_num_workers=3")
    support.cli("segmentation", "--input", folder, "--output", outputs[3], *flags)
    first, *others = map(support.shard_bytes, outputs)
    assert len(first) == 3 and others == [first] * 3


@pytest.mark.slow
def test_a_single_file_is_the_same_on_threads_and_processes(folder, tmp_path):
    make_tuples(folder, 7, (256, 192))  # more than a batch of the join
    paired.run(folder, tmp_path / "threads", keys=KEYS, single_file="a.tfrecord", beam_args=THREADS)
    flags = ("--keys", ",".join(KEYS), "--single_file", "a.tfrecord")
    support.cli("paired", "--input", folder, "--output", tmp_path / "processes", *flags)
    assert support.shard_bytes(tmp_path / "threads") == support.shard_bytes(tmp_path / "processes")
    assert shardsmith.verify(tmp_path / "threads").records == 7
