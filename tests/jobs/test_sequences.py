"""The `sequences` job on folders of frames and on videos."""

import io
import shutil

import av
import cv2
import numpy as np
import pytest
from PIL import Image

import shardsmith
from beam_pipelines import sequences
from shardsmith import ShardsmithError, UsageError, storage
from shardsmith.core.splitting import in_turn
from shardsmith.formats import video
from shardsmith.readers.sequences import windows
from shardsmith.sources.sequences import frame_labels, frame_numbers
from tests import support
from tests.recordings import frame, label, shards, shown, stored, write_frames, write_labels, write_video

IN_PROCESS = ["--direct_num_workers=1"]


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source"


def numbers(dataset, split="train"):
    """The stored frames' numbers, once it is checked that each record's picture and label are that frame's."""
    found = []
    for record in stored(dataset, split):
        (number,) = record["frame"]
        assert shown(record["image"][0]) == number
        assert tuple(record.get("label", label(number))) == label(number)
        found.append(number)
    return found


def run_lengths(dataset):
    return [len(run) for run in windows.unbroken_runs(shards(dataset))]


def test_frames_keep_their_order_across_shards(source, out):
    write_frames(source / "take10", range(1, 4))
    write_frames(source / "take2", range(12), "shot_{}.jpg")
    support.put(source / ".cache" / "1.jpg", b"hidden")
    (source / "take2" / "up").symlink_to(source)
    summary = sequences.run(source, out, frames_per_shard=5)

    assert numbers(out) == [*range(12), 1, 2, 3]
    assert [(shard.info["recording"], shard.records) for shard in shards(out)] == [
        ("take2", 5),
        ("take2", 5),
        ("take2", 2),
        ("take10", 3),
    ]
    assert stored(out)[0] == {
        "image": [(source / "take2" / "shot_0.jpg").read_bytes()],
        "label": [0, 0],
        "recording": [b"take2"],
        "frame": [0],
    }
    assert run_lengths(out) == [12, 3]
    assert (summary.counts.listed, summary.counts.ignored) == (18, 3)
    part = shardsmith.read_manifest(out).part("train")
    assert part.info["class_map"] == [[0, 0], [0, 10], [1, 0], [1, 10], [2, 0], [2, 10]]
    assert shardsmith.verify(out, decode=True).ok
    assert [int(sample["frame"]) for sample in shardsmith.load(out)] == numbers(out)


def test_gaps_and_rejected_frames_are_breaks(source, out):
    take = write_frames(source / "take", range(24))
    for number in (3, 4):
        (take / f"{number}.jpg").unlink()
    for number in (9, 18, 19, 20, 21):  # the end of one shard, and the whole of another
        (take / f"{number}.jpg").write_bytes(b"no image")
    write_labels(take / "keys.csv", set(range(24)) - {4, 13, 12}, "{}.jpg")
    support.put(take / "cover.jpg", support.encoded(frame(0)))
    sequences.run(source, out, frames_per_shard=4)

    assert numbers(out) == [0, 1, 2, 5, 6, 7, 8, 10, 11, 14, 15, 16, 17, 22, 23]
    assert run_lengths(out) == [3, 4, 2, 4, 2]
    assert [shard.info["breaks"] for shard in shards(out)] == [[3], [], [2], [], []]
    reasons = {line["path"].rpartition("/")[2]: line["reason"] for line in support.read_log(out, "rejected")}
    assert len(reasons) == 9
    assert [reasons[name] for name in ("keys.csv", "12.jpg", "cover.jpg")] == ["missing", "no_label", "no_number"]


def test_every_and_size(source, out):
    write_frames(source / "a", [*range(4), *range(5, 9), *range(10, 16)])
    write_video(source / "b.mp4", 10)
    write_labels(source / "b.csv", range(10))
    summary = sequences.run(source, out, every=3, size="8x40")

    assert numbers(out) == [0, 3, 6, 12, 15, 0, 3, 6, 9]
    assert run_lengths(out) == [3, 2, 4]  # frame 4 would have been dropped anyway, but 9 would not
    assert summary.counts.skipped == 15
    images = [Image.open(io.BytesIO(record["image"][0])) for record in stored(out)]
    assert {(image.format, image.size) for image in images} == {("JPEG", (40, 8))}
    assert {value for image in images for value in image.quantization[0]} == {1}  # quality 100


@pytest.mark.parametrize(
    ("stems", "expected"),
    [
        (["10", "2", "1"], {"1": 1, "2": 2, "10": 10}),
        (["cam3_10_v2", "cam3_9_v2"], {"cam3_9_v2": 9, "cam3_10_v2": 10}),
        (["b_1", "a_2"], {"b_1": 1, "a_2": 2}),
        (["12-00-00", "11-59-59", "11-59-58"], {"11-59-58": 0, "11-59-59": 1, "12-00-00": 2}),
        (["b", "a"], {"a": 0, "b": 1}),
        (["1", "2", "2 (1)", "poster"], {"1": 1, "2": 2}),
    ],
)
def test_numbering(stems, expected):
    assert list(frame_numbers.number_frames("take", stems).items()) == list(expected.items())


def test_regular_steps_and_jitter_are_no_gaps():
    assert frame_numbers.slots([0, 5, 10, 20]) == [0, 1, 2, 4]
    assert frame_numbers.slots([1000, 1033, 1067, 1100, 1201]) == [0, 1, 2, 3, 6]
    assert frame_numbers.slots([0, 1, 3, 5, 7]) == [0, 1, 3, 5, 7]


@pytest.mark.parametrize(
    "text",
    [
        "f1.jpg,1,-2\nf2.jpg,0,3\n",
        "file,w,a\nf2.jpg,0,3\nf1.jpg,1,-2\n",
        "frame,1,2\n1,1,-2\n2,0,3\n",
        "\ufeffframe;w;a\r\n001;1.0;-2\r\n\r\n002;FALSE;+3\r\n",
        "C:\\take\\f1.png,1,-2\nC:\\take\\f2.png,0,3",
        "1.0000e+00,1.0000e+00,-2.0000e+00\n2.000000,0.000000,3.000000\n",
        "f1,1,-2\nf2,0,3\n",
        ",frame,w,a\n0,1,1,-2\n1,2,0,3\n",
    ],
)
def test_spellings_of_labels(tmp_path, text):
    path = str(support.put(tmp_path / "keys.csv", text.encode()))
    found = frame_labels.match_files(path, frame_labels.read_labels(path)[1], {"f1": 1, "f2": 2})
    assert found == ({"f1": (1, -2), "f2": (0, 3)}, [])


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("f1.jpg,x\nf2.jpg,0\n", "Line 1 .* 'x' in column 2"),
        ("1,0\n2,0.5\n", "Line 2 .* '0.5'"),
        ("1,0\n2,1.000\n", "Line 2 .* '1.000'"),
        ("1,0,1\n2,0\n", "Line 2 "),
        ("1,0\n2,0\n1,1\n", "Lines 1 and 3"),
        ("0,0\n1,0\n", "frames 0 to 1, but the files are numbered 1 to 2"),
        ("g1.jpg,0\n", "labels none"),
        ("frame,w\n", "no labels"),
    ],
)
def test_labels_that_do_not_fit(tmp_path, text, complaint):
    path = str(support.put(tmp_path / "keys.csv", text.encode()))
    with pytest.raises(ShardsmithError, match=complaint) as caught:
        frame_labels.match_files(path, frame_labels.read_labels(path)[1], {"f1": 1, "f2": 2})
    assert path in str(caught.value)


def test_a_videos_rows_count_from_zero_or_one():
    def match(numbers):
        rows = [frame_labels.LabelRow(1, str(number), (number,)) for number in numbers]
        return frame_labels.match_video("clip.csv", rows, "clip.mp4", 3)

    assert match([0, 1, 2]) == {0: (0,), 1: (1,), 2: (2,)}
    assert match([1, 2, 3]) == {0: (1,), 1: (2,), 2: (3,)}
    for wrong in ([0, 1, 2, 3], [1, 2], [1, 2, 3, 4]):
        with pytest.raises(ShardsmithError, match=r"clip\.csv labels .* clip\.mp4 has 3 frames"):
            match(wrong)


def test_recordings_that_disagree_are_named(source, out):
    write_frames(source / "a", range(2))
    write_frames(source / "b", range(2), labelled=False)
    with pytest.raises(ShardsmithError, match=r"source/b has no labels .*a/keys\.csv has 2"):
        sequences.run(source, out)
    write_frames(source / "b", range(2), "right_{}.jpg")
    with pytest.raises(ShardsmithError, match=r"0 and right_0 in .*source/b have the same frame number"):
        sequences.run(source, out)


def test_an_archive_is_refused(source, out):
    archive = shutil.make_archive(str(source), "zip", write_frames(source, range(2)))
    with pytest.raises(UsageError, match=r"source\.zip is an archive"):
        sequences.run(archive, out)


def test_splits_take_whole_recordings(source, out):
    for take in range(4):
        write_frames(source / f"take{take}", range(3))
    with pytest.raises(ShardsmithError, match="with its copies"):
        sequences.run(source, out, splits="train=0.9,validation=0.1")
    sequences.run(source, out, split_by="name", splits="train=0.9,validation=0.1")
    train, validation = ({shard.info["recording"] for shard in shards(out, split)} for split in ("train", "val"))
    assert (len(train), len(validation), len(train | validation)) == (3, 1, 4)
    with pytest.raises(UsageError, match="--split_by tail"):
        sequences.run(source / "take0", out / "other", splits="train=0.9,validation=0.1")


def test_dividing():
    assert "".join(name[1] for name in in_turn(10, {"test": 0.1, "train": 0.7, "validation": 0.2})) == "rrrrrrraae"
    assert list(in_turn(1, {"train": 0.9, "validation": 0.1})) == ["train"]


def test_split_folders_and_a_later_split_share_a_class_map(source, out):
    write_frames(source / "first" / "train" / "take", [2, 3])
    write_frames(source / "second" / "val" / "take", [0, 1, 2])
    sequences.run(source / "first", out)
    sequences.run(source / "second", out)
    for split, expected in (("train", [1, 0]), ("validation", [2, 3, 1])):
        ((_, targets, _),) = shardsmith.load_sequences(out, split, len(expected), 1, 1, 0)
        np.testing.assert_array_equal(targets[0], np.eye(4)[expected])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.webm", "libvpx-vp9"), ("a.avi", "mpeg4"), ("a.mts", "libx264")],
)
def test_the_tail_of_a_video_follows_its_head(source, out, name, codec):
    clip = write_video(source / name, 50, codec)
    write_labels(source / "a.csv", range(50), header="frame,w,a\n")
    sequences.run(clip, out, splits="train=0.76,validation=0.24", split_by="tail", frames_per_shard=16)
    assert (numbers(out), numbers(out, "validation")) == (list(range(38)), list(range(38, 50)))
    assert "label" in stored(out)[0]
    assert [shard.records for shard in shards(out)] == [16, 16, 6]
    assert run_lengths(out) == [38]


def test_any_frame_of_open_groups_can_be_sought(source):
    file = storage.stat(str(write_video(source / "a.mp4", 35, **{"x264-params": "open-gop=1:b-adapt=0:bframes=3"})))
    listed, _ = video.list_frames(file, 10**6)
    for first in range(35):
        decoded = video.decode(file, listed[first:])
        assert [shown(video.to_pixels(found).array) for found in decoded] == list(range(first, 35))


def test_a_video_is_decoded_once(source, out, monkeypatch):
    write_video(source / "a.mp4", 100)
    fed, original = [], video._by_timestamp
    monkeypatch.setattr(video, "_by_timestamp", lambda packets: original(fed.append(1) or one for one in packets))
    settings = {"frames_per_shard": 5, "splits": "train=0.5,test=0.5", "split_by": "tail", "beam_args": IN_PROCESS}
    sequences.run(source, out, **settings)
    assert 100 <= len(fed) <= 115  # a few frames round the cut serve both splits
    fed.clear()
    assert sequences.run(source, out, **settings).reused_shards == 20
    assert not fed


def test_a_turned_video_is_stored_as_players_show_it(source, out):
    clip = write_video(source / "a.mp4", 4, rotation=90)
    sequences.run(source, out)
    capture = cv2.VideoCapture(str(clip))
    for sample in shardsmith.load(out):
        assert sample["image"].shape == (48, 32, 3)
        assert np.abs(sample["image"].numpy() - capture.read()[1][..., ::-1].astype(int)).mean() < 3


def test_damage_in_a_video_costs_the_frames_up_to_the_next_key_frame(source, out):
    clip = write_video(source / "a.mp4", 40, bf="0")
    write_labels(source / "a.csv", range(40))
    with av.open(str(clip)) as container:
        position, size = [(packet.pos, packet.size) for packet in container.demux()][14]
    data = clip.read_bytes()
    clip.write_bytes(data[:position] + b"\xff" * size + data[position + size :])
    sequences.run(source, out)
    assert numbers(out) == [*range(14), *range(20, 40)]
    assert run_lengths(out) == [14, 20]
    assert {(line["path"], line["reason"]) for line in support.read_log(out, "rejected")} == {(str(clip), "damaged")}


def test_no_frame_that_leans_on_a_damaged_one_is_kept(real_data, tmp_path):
    def decoded(path):
        file = storage.stat(str(path))
        found = video.decode(file, video.list_frames(file, 10**6)[0][:20])
        return [frame and video.to_pixels(frame).array.tobytes() for frame in found]

    clip = real_data / "video" / "cutBunny.mp4"
    whole = decoded(clip)
    with av.open(str(clip)) as container:
        middles = [packet.pos + packet.size // 2 for packet in container.demux(video=0) if packet.size > 400]
    for middle in middles[1:4]:
        data = bytearray(clip.read_bytes())
        data[middle : middle + 30] = np.random.default_rng(0).bytes(30)
        kept = decoded(support.put(tmp_path / "a.mp4", data))
        assert kept[0] and None in kept
        assert all(frame in (None, original) for frame, original in zip(kept, whole, strict=True))


def test_broken_videos_are_named(source, out):
    support.put(source / "empty.mp4", b"")
    support.put(source / "text.mov", b"this is no video" * 100)
    for name, codec, options in (
        ("no_index.mp4", "libx264", None),
        ("half.mp4", "libx264", {"movflags": "faststart"}),
        ("half.mkv", "libx264", None),
        ("half.avi", "mpeg4", None),
    ):
        data = write_video(source / name, 200, codec, options=options).read_bytes()
        (source / name).write_bytes(data[: len(data) * 2 // 3])
    with pytest.raises(ShardsmithError, match=r"6 were rejected.*empty\.mp4"):
        sequences.run(source, out)
    write_video(source / "whole.mp4", 3)
    sequences.run(source, out, max_rejected=6)
    assert numbers(out) == [0, 1, 2]
    assert {line["path"].rpartition("/")[2]: line["reason"] for line in support.read_log(out, "rejected")} == {
        "empty.mp4": "empty",
        **dict.fromkeys(("text.mov", "no_index.mp4"), "damaged"),
        **dict.fromkeys(("half.mp4", "half.mkv", "half.avi"), "truncated"),
    }


def test_a_failed_read_of_a_video_is_no_rejection(source, monkeypatch):
    clip = write_video(source / "a.mp4", 20)
    file = storage.stat(str(clip))
    listed, _ = video.list_frames(file, 10**6)

    class FailingDisk(io.BytesIO):
        def read(self, size):
            raise OSError("Input/output error")

    monkeypatch.setattr(storage, "open_read", lambda _: FailingDisk(clip.read_bytes()))
    with pytest.raises(ShardsmithError, match=r"a\.mp4 failed: Input/output"):
        list(video.decode(file, listed))


@pytest.mark.slow
def test_same_bytes_anywhere_and_only_new_recordings_are_converted(source, out, tmp_path, bucket):
    write_frames(source / "b", range(12))
    write_video(source / "c.mp4", 12)
    write_labels(source / "c.csv", range(12))
    sequences.run(source, out, frames_per_shard=5)
    sequences.run(support.upload(source, f"{bucket}/in"), f"{bucket}/out", frames_per_shard=5, beam_args=IN_PROCESS)
    assert support.shard_bytes(f"{bucket}/out") == support.shard_bytes(out)
    local, remote = (shardsmith.load_sequences(path, "train", 2, 3) for path in (out, f"{bucket}/out"))
    for ours, theirs in zip(local.as_numpy_iterator(), remote.as_numpy_iterator(), strict=True):
        np.testing.assert_equal(ours, theirs)

    shutil.copytree(source / "b", source / "a")
    assert sequences.run(source, out, frames_per_shard=5).reused_shards == 6


@pytest.mark.parametrize("flags", [{"num_shards": 2}, {"workers": 2}, {"split_by": "tail"}, {"every": 0}])
def test_flags_that_cannot_apply(flags):
    with pytest.raises(UsageError, match=f"--{next(iter(flags))}"):
        sequences.Sequences(input="frames", output="out", **flags)


@pytest.mark.slow
def test_a_real_video_reads_back_in_order(real_data, out):
    support.cli("sequences", "--input", real_data / "video", "--output", out, "--frames_per_shard", 100)
    assert [shard.records for shard in shards(out)] == [100, 100, 40]
    capture = cv2.VideoCapture(str(real_data / "video" / "cutBunny.mp4"))
    expected = np.array([capture.read()[1][::4, ::4, ::-1] for _ in range(240)], np.int16)
    batches = shardsmith.load_sequences(out, "train", 8, 1, stride=1, target_offset=0)
    loaded = np.concatenate([inputs[0, :, ::4, ::4] for inputs, _, _ in batches.as_numpy_iterator()])
    errors = np.abs(loaded - expected).mean(axis=(1, 2, 3))
    assert errors.max() < 2
    assert errors.mean() < np.abs(loaded[1:] - expected[:-1]).mean() / 2
