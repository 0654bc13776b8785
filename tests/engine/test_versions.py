"""Each commit is a version, and a reader keeps the one that it opened."""

import itertools
import json
import pickle
import shutil

import pytest

import shardsmith
from beam_pipelines import classification, records
from beam_pipelines.command.tools import report as report_tool
from beam_pipelines.command.tools import versions as versions_tool
from shardsmith import ShardsmithError, UsageError, storage
from shardsmith.dataset import versions
from shardsmith.engine import journal, versioning
from shardsmith.readers import comparing, inspecting
from tests.engine.test_commit import crash_after
from tests.support import encoded, make_classes, picture, put, read_examples, shard_bytes

READERS = ("open", "stream", "load")


def reader(kind, dataset, **options):
    samples = getattr(shardsmith, kind)(dataset, decode=False, **options)
    if kind == "stream":
        samples.set_epoch(0)  # or its next pass would have a new order
    return samples


def epoch(samples):
    values = samples.as_numpy_iterator() if hasattr(samples, "as_numpy_iterator") else samples
    return [(sample["filename"], int(sample["label"]), sample["image"]) for sample in values]


def reshuffle(images, out, seed, **flags):
    return classification.run(images, out, **{"num_shards": 3, "seed": seed, "overwrite": True} | flags)


def numbers(dataset):
    return [version.number for version, _ in versioning.describe(str(dataset))]


@pytest.fixture(params=["local", pytest.param("gcs", marks=pytest.mark.slow)])
def anywhere(request, out):
    if request.param == "local":
        return str(out)
    request.getfixturevalue("proxy")
    return f"{request.getfixturevalue('bucket')}/out"


@pytest.mark.parametrize("kind", READERS)
@pytest.mark.parametrize("flags", [{}, {"shard_format": "webdataset"}], ids=["tfrecord", "webdataset"])
def test_a_reader_keeps_its_version_in_mid_epoch_and_says_when_it_is_pruned(images, out, kind, flags):
    reshuffle(images, out, 0, **flags)
    samples, idle = reader(kind, out), reader(kind, out)
    first = epoch(samples)
    running = samples.as_numpy_iterator() if kind == "load" else iter(samples)
    begun = epoch(itertools.islice(running, 3))
    assert reshuffle(images, out, 1, **flags).version == 2
    assert begun + epoch(running) == epoch(samples) == epoch(reader(kind, out, version=1)) == first
    assert (samples.version, reader(kind, out).version) == (1, 2) and epoch(reader(kind, out)) != first

    assert "pruned 1 old version: 1" in reshuffle(images, out, 2, keep_versions=2, **flags).remarks
    for read in (lambda: epoch(idle), lambda: reader(kind, f"{out}@1")):
        with pytest.raises(Exception, match=r"Version 1 of .* has been pruned"):
            read()


@pytest.mark.slow
@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_readers_of_a_bucket_keep_their_version(images, bucket, proxy, compression):
    reshuffle(images, out := f"{bucket}/out", 0, compression=compression)
    opened = [reader(kind, out) for kind in READERS[compression != "none" :]]
    first = list(map(epoch, opened))
    reshuffle(images, out, 1, compression=compression)
    assert list(map(epoch, opened)) == first


def test_a_worker_that_starts_after_a_commit_reads_the_opened_version(images, out):
    reshuffle(images, out, 0)
    pickled, first = pickle.dumps(reader("open", out)), epoch(reader("open", out))
    reshuffle(images, out, 1)
    assert epoch(pickle.loads(pickled)) == first


def test_a_dataset_that_was_deleted_and_written_again_is_not_taken_for_the_opened_one(images, out):
    reshuffle(images, out, 0, num_shards=1)
    samples = reader("open", out)
    shutil.rmtree(out)
    reshuffle(images, out, 1, num_shards=1)  # the same name, size and number
    with pytest.raises(ShardsmithError, match="no longer has"):
        samples[0]


def test_a_portable_reader_can_be_checkpointed(images, out, tmp_path):
    import tensorflow as tf

    reshuffle(images, out, 0)
    reshuffle(images, out, 1)
    running = iter(reader("load", out, version=1, portable=True))
    next(running)
    saved = (checkpoint := tf.train.Checkpoint(running=running)).save(str(tmp_path / "saved"))
    rest = [sample["filename"].numpy() for sample in running]
    checkpoint.restore(saved)
    assert [sample["filename"].numpy() for sample in running] == rest
    assert rest == [name for name, *_ in epoch(reader("load", out, version=1))][1:]


@pytest.mark.parametrize("shards", [2, 3], ids=["other names", "the same names"])
def test_at_every_step_of_a_commit_readers_get_one_version_and_a_glob_no_record_twice(images, out, monkeypatch, shards):
    reshuffle(images, out, 0)
    held, expected = reader("open", out), {1: epoch(reader("open", out))}
    with monkeypatch.context() as patch, pytest.raises(OSError, match="crashed"):
        crash_after(patch, 0)
        reshuffle(images, out, 1, num_shards=shards)
    seen = []
    for steps in itertools.count():
        with monkeypatch.context() as patch:
            crash_after(patch, steps)
            try:
                journal.finish_pending(str(out), sync=False)
                break
            except OSError:
                pass
        names = [example["image/filename"][0] for example in read_examples(out.glob("train-*"))]
        assert len(names) == len(set(names))
        seen.append((fresh := reader("open", out)).version)
        assert epoch(fresh) == expected.setdefault(fresh.version, epoch(fresh)) and epoch(held) == expected[1]
        assert shardsmith.verify(out).ok and shardsmith.verify(out, version=1).ok
    assert seen == sorted(seen) and set(seen) == {1, 2} and epoch(reader("open", out)) == expected[2]


def test_a_first_run_stores_nothing_twice_and_versions_share_their_shards(images, out, tmp_path):
    classification.run(images, out, num_shards=4)
    assert classification.run(images, out, num_shards=4).version == 1 and not (out / versions.KEPT).exists()
    before = shard_bytes(out)
    put(images / "bee" / "bee0.jpg", encoded(picture(77)))
    classification.run(images, out, num_shards=4)
    kept = {path.read_bytes() for path in (out / versions.KEPT).iterdir()}
    assert kept & set(before.values()) == set(before.values()) - set(shard_bytes(out).values()) != set()

    classification.run(make_classes(tmp_path / "more", each=1, first_seed=50), out, num_shards=4, append=True)
    described = versioning.describe(str(out))
    assert [(each.added, each.removed, each.changed) for each, _ in described] == [(24, 0, 0), (0, 0, 1), (3, 0, 0)]
    assert described[0][1] > max(map(len, kept & set(before.values()))) and described[2][0].command.endswith("--append")


def test_by_default_the_tagged_the_previous_and_those_that_fit_are_kept(tmp_path, out):
    images = make_classes(tmp_path / "many", each=30)
    reshuffle(images, out, 0)
    versioning.tag(str(out), "paper")
    for seed in (1, 2, 3):
        reshuffle(images, out, seed)
    assert numbers(out) == [1, 3, 4]
    for seed in (500, 501):
        classification.run(make_classes(tmp_path / f"{seed}", ["ant"], 1, seed), out, num_shards=3, seed=3, append=True)
    assert numbers(out) == [1, 4, 5, 6]
    assert all(shardsmith.verify(out, version=number).ok for number in (1, 4, 5, 6, "paper"))
    assert versioning.prune(str(out), 1).pruned == [4, 5]
    versioning.untag(str(out), "paper")
    assert versioning.prune(str(out), 1).pruned == [1] and not (out / versions.KEPT).exists()


def test_the_command_tags_restores_and_prunes(images, anywhere, capsys):
    def command(*words):
        versions_tool.main([anywhere, "--json", *words])
        return json.loads(capsys.readouterr().out)

    reshuffle(images, anywhere, 0)
    first, held = shard_bytes(anywhere), reader("open", anywhere)
    command("--tag", "good")
    reshuffle(images, anywhere, 1, num_shards=2, keep_versions="all")
    listed = command("--restore", "good")
    assert [(each["number"], each["tags"]) for each in listed["versions"]] == [(1, ["good"]), (2, []), (3, [])]
    assert shard_bytes(anywhere) == first and epoch(held) == epoch(reader("open", anywhere))
    assert all(shardsmith.verify(f"{anywhere}@{number}").ok for number in (1, 2, 3))
    assert command("--keep", "1")["pruned"] == [2]
    assert [file.size < 20_000 for file in storage.walk(f"{anywhere}/{versions.KEPT}")] == [True]  # a manifest
    versions_tool.main([anywhere])
    assert "versions --restore 1" in capsys.readouterr().out.splitlines()[-1]
    for words, message in (
        (["--tag", "good"], "names version 1"),
        (["--tag", "7"], "not be a number"),
        (["--restore", "9"], "no version"),
    ):
        with pytest.raises(UsageError, match=message):
            command(*words)


@pytest.mark.parametrize("shard_format", ["tfrecord", "array_record"])
def test_every_tool_and_input_takes_a_version(images, out, tmp_path, shard_format):
    reshuffle(images, out, 0, shard_format=shard_format)
    shutil.rmtree(images / "cat")
    reshuffle(images, out, 0, shard_format=shard_format)
    assert shardsmith.verify(f"{out}@1").records == 24
    assert len(comparing.compare(f"{out}@1", str(out)).changes["removed"]) == 8
    assert inspecting.inspect([f"{out}@1"], inspecting.RecordsToShow([range(20, 24)]))[0]["problems"] == []
    report_tool.main([f"{out}@1"])
    assert b"cat" in next((out / versions.KEPT).rglob("report.html")).read_bytes()

    records.run(f"{out}@1", tmp_path / "copy")
    assert sorted(epoch(reader("open", tmp_path / "copy"))) == sorted(epoch(reader("open", out, version=1)))
    cats = make_classes(tmp_path / "cats", ["cat"], 9, 16)
    for _ in range(2):  # the second run recalls the flag
        assert classification.run(cats, tmp_path / "new", exclude_like=f"{out}@1").counts.written == 1


def test_a_folder_with_an_at_sign_is_no_version(images, out):
    reshuffle(images, out, 0)
    reshuffle(images / "ant", f"{out}@1", 0)
    assert len(reader("open", f"{out}@1")) == 8


def test_a_dataset_without_a_log_is_version_1(images, out):
    reshuffle(images, out, 0)
    (out / versions.LOG).unlink()
    first = epoch(samples := reader("open", out))
    assert (samples.version, reshuffle(images, out, 1).version) == (1, 2) and epoch(samples) == first


def test_a_damaged_log_stops_a_run_before_it_prunes_anything(images, out):
    reshuffle(images, out, 0)
    (out / versions.LOG).write_bytes(b"{")
    with pytest.raises(ShardsmithError, match=r"versions\.json is damaged. Restore it, or delete it"):
        reshuffle(images, out, 1)
