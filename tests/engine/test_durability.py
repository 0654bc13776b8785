"""Damage is found and mended, debris is cleared, and what a run calls done is on the disk."""

import errno
import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest

import shardsmith
from beam_pipelines import classification
from shardsmith import ShardsmithError
from shardsmith.dataset import manifest, versions
from shardsmith.engine import journal
from shardsmith.storage import local
from tests import support
from tests.engine.test_commit import crash_after, interrupt_once


def convert(source, out, **flags):
    return classification.run(source, out, beam_args=["--direct_num_workers=1"], **flags)


def contents(out):
    return {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*") if path.is_file()}


def spoil(path):
    """Changes one character, and keeps the size and the time."""
    status, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("flags", [{}, {"overwrite": True}], ids=["rerun", "overwrite"])
@pytest.mark.slow
def test_verify_names_every_spoilt_file_and_a_run_mends_them(images, out, flags):
    for name in ("ant/bad.jpg", "no_class.jpg"):
        support.put(images / name, b"")
    convert(images, out)
    whole = contents(out)
    names = {name for name, data in whole.items() if data}
    names -= {manifest.MANIFEST, versions.LOG, manifest.REPORT, manifest.DUPLICATES}
    assert {name.split("/")[1] for name in names if name.count("/") == 2} == {"index", "sources", "notes"}
    for name in names:
        spoil(out / name)
        assert {problem.file for problem in shardsmith.verify(out).problems} == {name}
        convert(images, out, **flags)
        assert contents(out) == whole


@pytest.mark.parametrize("name", ["train-00000-of-00009.tfrecord", "old.tfrecord", "worker_3/train-1"])
def test_verify_names_a_stray_shard(images, out, name):
    convert(images, out)
    support.put(out / "NOTES.md", b"")
    support.put(out / name, b"")
    assert [problem.file for problem in shardsmith.verify(out).problems] == [name]


def test_a_shard_whose_deletion_was_cut_short_is_not_read_and_a_rerun_clears_it(images, out):
    convert(images, out)
    whole, count = contents(out), len(shardsmith.open(out))
    shutil.copy(next(out.glob("train-*")), out / f".{'0' * 32}.tmp")
    assert shardsmith.verify(out).ok and len(shardsmith.open(out)) == count
    convert(images, out)
    assert contents(out) == whole


def test_an_overwrite_that_changes_nothing_clears_the_drafts_of_ended_processes_only(images, out):
    convert(images, out)
    program = "import sys; from shardsmith.storage import local; print(end=local._draft_beside(sys.argv[1]))"
    beside = str(out / manifest.STAGING / "train/any")
    ended = support.put(Path(subprocess.check_output([sys.executable, "-c", program, beside], text=True)), b"")
    running = support.put(Path(local._draft_beside(beside)), b"")
    assert convert(images, out, overwrite=True).version == 1
    assert running.exists() and not ended.exists()


@pytest.mark.parametrize("refusal", [None, errno.ENOTSUP, errno.EIO])
def test_on_macos_the_drive_is_flushed_too_where_the_mount_can(refusal, tmp_path, monkeypatch):
    asked = []

    def control(descriptor, command):
        asked.append((os.readlink(f"/proc/self/fd/{descriptor}"), command))
        if refusal:
            raise OSError(refusal, os.strerror(refusal))

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setitem(sys.modules, "fcntl", SimpleNamespace(F_FULLFSYNC=51, fcntl=control))
    path = str(support.put(tmp_path / "shard", b"bytes"))
    with pytest.raises(ShardsmithError, match="Cannot write") if refusal == errno.EIO else nullcontext():
        local.sync([path])
    assert refusal == errno.EIO or sorted(asked) == [(str(tmp_path), 51), (path, 51)]


def test_a_spoilt_staged_shard_is_not_reused(images, out):
    support.put(images / "ant/bad.jpg", b"")
    with pytest.raises(ShardsmithError, match="--max_rejected"):
        convert(images, out, num_shards=2, max_rejected=0)
    spoil(next(out.glob("_meta/staging/train/*.data")))
    assert convert(images, out, num_shards=2).reused_shards == 1
    assert shardsmith.verify(out).ok


def test_a_killed_commit_is_finished_in_a_copy_that_has_other_times(images, out, tmp_path, monkeypatch):
    convert(images, out, num_shards=2)
    with monkeypatch.context() as patch, pytest.raises(Exception, match="crashed"):
        crash_after(patch, 0)
        convert(images, out, num_shards=3, overwrite=True)
    assert journal.finish_pending(str(copy := shutil.copytree(out, tmp_path / "copy", copy_function=shutil.copy)))
    assert len(support.shard_bytes(copy)) == 3
    assert shardsmith.verify(copy).ok and not (copy / manifest.STAGING).exists()


@pytest.mark.slow
def test_a_run_that_changes_nothing_still_clears_what_failed_ones_staged(images, out, tmp_path):
    convert(images, out)
    other = support.make_classes(tmp_path / "other", first_seed=50)
    support.put(other / "ant/bad.jpg", b"")
    with pytest.raises(ShardsmithError, match="--max_rejected"):
        convert(other, out, max_rejected=0)
    support.cli("classification", "--input", other, "--output", out, "--split=test", "--max_rejected=0", status=1)
    assert {path.name for path in (out / manifest.STAGING).iterdir()} == {"train", "test"}
    assert convert(images, out).reused_shards == 1
    assert not (out / manifest.STAGING).exists()


def test_a_commit_whose_work_was_cleared_away_moves_nothing(images, out, monkeypatch):
    convert(images, out)
    whole = contents(out)
    interrupt_once(monkeypatch, journal, "claim", lambda: convert(images, out))
    with pytest.raises(ShardsmithError, match="Another run changed"):
        convert(images, out, seed=1, overwrite=True)
    assert contents(out) == whole


_TRACED = """
import os, sys
from beam_pipelines import classification

def traced(name, call, describe):
    def wrapper(*arguments):
        said = describe(*arguments)
        call(*arguments)
        os.write(1, f"{name} {said}\\n".encode())
    return wrapper

os.fsync = traced("sync", os.fsync, lambda descriptor: os.readlink(f"/proc/self/fd/{descriptor}"))
os.replace = traced("move", os.replace, lambda old, new: f"{old} {new}")
for out, no_sync in ((sys.argv[2], False), (sys.argv[3], True)):
    classification.run(sys.argv[1], out, num_shards=2, no_sync=no_sync, beam_args=["--direct_num_workers=1"])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names descriptors through /proc")
def test_files_reach_the_disk_before_their_names_and_the_manifest_comes_last(images, tmp_path):
    out, hasty = tmp_path / "new/out", tmp_path / "hasty"
    done = subprocess.run(
        [sys.executable, "-c", _TRACED, images, out, hasty], capture_output=True, text=True, check=True
    )
    events = [tuple(line.split()) for line in done.stdout.splitlines()]
    moves = {event[2]: at for at, event in enumerate(events) if event[0] == "move"}
    last = moves[str(out / manifest.MANIFEST)]
    for name in shardsmith.read_manifest(out).files:
        at = moves[str(out / name)]
        assert ("sync", events[at][1]) in events[:at]
        assert ("sync", str((out / name).parent)) in events[at:last]
    assert ("sync", events[last][1]) in events[:last]
    assert ("sync", str(out / "_meta")) in events[last:]
    assert {("sync", str(tmp_path)), ("sync", str(out.parent))} <= set(events)
    assert not [event for event in events if event[0] == "sync" and str(hasty) in event[1]]
