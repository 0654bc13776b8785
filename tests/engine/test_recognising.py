"""An append knows an image by its content, wherever it has gone, and never by its name alone."""

import os
import shutil

import pytest
from PIL import Image

import shardsmith
from shardsmith import ShardsmithError
from shardsmith.dataset.manifest import Counts
from tests import support
from tests.engine.test_appending import add, append, changes, convert, labels, part, shards


def stored(out):
    """Gives each record's image digest, with each only once."""
    digests = [row["image/key/sha256"][0] for row in support.read_examples(sorted(out.glob("*.tfrecord")))]
    assert len(digests) == len(set(digests))
    return set(digests)


def encoded_again(path):
    return support.encoded(Image.open(path), quality=98)


def copy_without_times(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(source, target)


@pytest.mark.parametrize("flags", [{}, {"max_side": 32}], ids=["kept", "resized"])
def test_an_image_that_is_moved_renamed_or_given_another_split_is_not_stored_again(images, out, flags):
    convert(images, out, **flags)
    before = stored(out)
    for name in ("ant", "bee", "cat"):
        os.renames(images / name, images / "train" / name)
    (images / "train/ant/ant0.jpg").rename(images / "train/bee/ant0.jpg")
    for old, new in (("train/ant/ant1.jpg", "train/cat/renamed.jpg"), ("train/ant/ant2.jpg", "test/ant/other.jpg")):
        copy_without_times(images / old, images / new)
        (images / old).unlink()

    append(images, out, **flags)
    assert stored(out) == before
    assert (labels(out)["ant0.jpg"], labels(out)["renamed.jpg"], labels(out, "test")) == (1, 2, {"other.jpg": 0})
    assert changes(out) == dict.fromkeys(["ant0.jpg", "ant1.jpg", "ant2.jpg"], "changed")


def test_a_copy_beside_its_original_is_a_new_sample(images, out):
    convert(images, out)
    shutil.copy2(images / "ant/ant0.jpg", images / "bee/ant0.jpg")
    assert append(images, out).counts == Counts(written=25)


def test_a_copy_of_the_input_and_the_folder_above_it_add_nothing(tmp_path, out):
    source = support.make_classes(tmp_path / "all/train")
    convert(source, out)
    before = shards(out)
    for again in (shutil.copytree(source, tmp_path / "copy", copy_function=shutil.copy), source.parent):
        assert append(again, out).counts == Counts(written=24)
    assert shards(out) == before


@pytest.mark.slow
@pytest.mark.parametrize("first_stays", [True, False])
def test_namesakes_in_another_input_are_other_images_even_at_the_same_size(tmp_path, out, first_stays):
    for seed, day in enumerate(("monday", "tuesday")):
        for number in range(3):
            support.put(
                tmp_path / day / f"ant/{number}.bmp", support.encoded(support.picture(seed * 9 + number), "BMP")
            )
    convert(tmp_path / "monday", out)
    mondays = stored(out)
    if not first_stays:
        shutil.rmtree(tmp_path / "monday")
    for run in (append, convert, append):
        assert all("TensorFlow Datasets" in warning for warning in run(tmp_path / "tuesday", out).warnings)
        assert mondays < stored(out) and len(stored(out)) == 6


@pytest.mark.slow
def test_a_moved_input_is_followed_with_its_edits(images, out, tmp_path):
    convert(images, out)
    add(images, "ant/new.jpg")
    append(images, out)
    moved = images.rename(tmp_path / "moved")
    support.put(moved / "bee/bee0.jpg", encoded_again(moved / "bee/bee0.jpg"))
    (moved / "cat/cat0.jpg").unlink()
    assert append(moved, out).tallies == {"changed_sources": 1, "vanished_sources": 1}
    assert {batch["input"] for batch in part(out).batches} == {str(moved)}

    (out / "train-00000-of-00002.tfrecord").unlink()
    convert(moved, out)
    convert(moved, tmp_path / "fresh")
    assert stored(out) == stored(tmp_path / "fresh")


@pytest.mark.slow
def test_each_inputs_books_are_kept_until_it_is_listed_again(tmp_path, out):
    monday, tuesday = (support.make_classes(tmp_path / day, each=1, first_seed=len(day) * 5) for day in ("mon", "tues"))
    for folder in (monday, tuesday):
        support.put(folder / "no_class.jpg", b"")
        support.put(folder / "ant/notes.md", b"")
    convert(monday, out)
    for source, run in ((tuesday, append), (tuesday, append), (monday, convert), (monday, append)):
        assert run(source, out).counts == Counts(written=6, rejected=2, ignored=2)
        assert len(support.read_log(out, "rejected")) == 2
    (monday / "no_class.jpg").unlink()
    assert append(monday, out).counts == Counts(written=6, rejected=1, ignored=2)
    assert shardsmith.verify(out).ok


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["sources", "notes"])
def test_an_append_stops_where_it_cannot_tell_what_a_shard_holds(images, out, folder):
    support.put(images / "ant/bad.jpg", b"")
    convert(images, out)
    add(images, "ant/new.jpg")
    append(images, out)
    whole, before = stored(out), shards(out)
    min((out / "_meta" / folder).iterdir()).write_bytes(b"")
    with pytest.raises(ShardsmithError, match="missing or damaged"):
        append(images, out)
    assert shards(out) == before
    assert convert(images, out).counts == Counts(written=25, rejected=1)
    assert stored(out) == whole and shardsmith.verify(out).ok


@pytest.mark.slow
def test_renumbered_files_are_known_by_their_content_and_not_their_paths(images, out, tmp_path):
    convert(images, out)
    for number in reversed(range(8)):
        (images / f"ant/ant{number}.jpg").rename(images / f"ant/ant{number + 1}.jpg")
    support.put(images / "ant/ant0.jpg", support.encoded(support.picture(99, 96, 96)))
    convert(images, tmp_path / "fresh")
    for run in (append, append, convert):
        assert run(images, out).counts == Counts(written=25)
        assert stored(out) == stored(tmp_path / "fresh")
