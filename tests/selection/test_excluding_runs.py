"""`--exclude` in whole runs."""

import shutil

import pytest

import shardsmith
from beam_pipelines import classification
from shardsmith import storage
from shardsmith.errors import ShardsmithError
from tests.support import make_classes, put, read_log, shard_bytes, upload


def test_the_datasets_own_log_keeps_its_files_out_on_every_rerun(images, out):
    put(images / "ant/broken.jpg", b"broken")
    with pytest.raises(ShardsmithError, match="max_rejected"):
        classification.run(images, out, max_rejected=0)
    for reused in (0, 1):
        summary = classification.run(images, out, max_rejected=0, exclude=out / "_meta/failed/rejected.jsonl")
        assert (summary.counts.written, summary.counts.skipped, summary.reused_shards) == (24, 1, reused)
    assert [line["path"] for line in read_log(out, "excluded")] == [f"{images}/ant/broken.jpg"]
    assert shardsmith.verify(out).ok
    with pytest.raises(ShardsmithError, match=r"typo\.jsonl is not a file"):
        classification.run(images, out, exclude=out / "_meta/typo.jsonl")


@pytest.mark.slow
def test_an_append_and_a_rerun_count_what_is_excluded(images, out, tmp_path):
    classification.run(images, out)
    make_classes(images, ["dog"], 2, first_seed=50)
    listed = put(tmp_path / "list.txt", b"ant/ant1.jpg\ndog/dog0.jpg")
    for flags in ({"exclude": listed, "append": True}, {"exclude": listed}, {}):
        counts = classification.run(images, out, **flags).counts
        assert (counts.listed, counts.written, counts.skipped) == (26, 24, 2)
    assert classification.run(images, out, overwrite=True).counts.written == 26
    assert not (out / "_meta/excluded.jsonl").exists()


@pytest.mark.slow
def test_a_split_that_is_all_excluded_is_not_left_behind_in_silence(tmp_path, out, caplog):
    make_classes(tmp_path / "in/train", each=2)
    make_classes(tmp_path / "in/test", each=1, first_seed=50)
    classification.run(tmp_path / "in", out)
    classification.run(tmp_path / "in", out, exclude=put(tmp_path / "list.txt", b"test/"))
    assert "no longer gives test, so it was removed" in caplog.text


@pytest.mark.slow
def test_on_gcs_it_is_as_if_the_files_were_gone(images, bucket, out):
    storage.write_bytes(f"{bucket}/list.txt", f"{bucket}/in/ant/ant1.jpg\nbee2.jpg\ncat/".encode())
    classification.run(upload(images, f"{bucket}/in"), f"{bucket}/out", exclude=f"{bucket}/list.txt")
    (images / "ant/ant1.jpg").unlink()
    (images / "bee/bee2.jpg").unlink()
    shutil.rmtree(images / "cat")
    classification.run(images, out)
    assert shard_bytes(f"{bucket}/out") == shard_bytes(out)


@pytest.mark.slow
def test_what_another_input_had_left_out_stays_in_the_log(tmp_path, out):
    days = [make_classes(tmp_path / day, each=2, first_seed=10 * at) for at, day in enumerate(["monday", "tuesday"])]
    classification.run(days[0], out, exclude=put(tmp_path / "list.txt", f"{days[0]}/ant/ant1.jpg".encode()))
    counts = classification.run(days[1], out, exclude=tmp_path / "list.txt", append=True).counts
    assert (counts.written, counts.skipped) == (11, 1)
    assert [line["path"] for line in read_log(out, "excluded")] == [f"{days[0]}/ant/ant1.jpg"]
