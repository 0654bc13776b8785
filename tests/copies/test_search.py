import functools

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.util import assert_that, equal_to
from PIL import Image, ImageDraw

from benchmarks import messy, planted
from shardsmith.common.arrays import first_alike
from shardsmith.copies import search
from shardsmith.copies.batches import Groups, Signed
from shardsmith.copies.search import group_copies
from shardsmith.copies.signatures import Signatures
from shardsmith.copies.verdict import are_copies
from shardsmith.images import likeness
from tests.support import encoded, picture
from transforms.copies import GroupCopies


def leaders_of(signatures):
    search._last_search.clear()
    return group_copies(np.zeros(len(signatures), np.uint64), Signatures([signatures]))


def copies_of(files, kind, seed=0):
    return planted.signatures_of(planted.copy_of(data, kind, seed + number) for number, data in enumerate(files))


def recall(originals, copies):
    leaders = leaders_of(np.vstack([originals, copies]))
    photos = np.tile(np.arange(len(originals)), 2)
    assert (photos[leaders] == photos).all(), "two different images were paired"
    return (leaders[len(originals) :] < len(originals)).mean()


@functools.cache
def scenes():
    files = [encoded(messy.scene("desert", seed), quality=90) for seed in range(20)]
    return files, planted.signatures_of(files)


@functools.cache
def crowd():
    """Has more near copies of one image than any cap allows for, some copies of others, equal rows and blank ones."""
    files, originals = scenes()
    many = planted.with_noise(copies_of(files[:1] * 6, "augmented").repeat(50, 0))
    blank = np.zeros_like(originals[:3])
    return np.vstack([originals, copies_of(files[:10], "augmented"), many, originals[-2:], blank])


@pytest.mark.parametrize("kind", planted.KINDS)
def test_copies_of_drawn_scenes_are_found_and_lookalikes_are_not(kind):
    files, originals = scenes()
    assert recall(originals, copies_of(files, kind)) >= 0.95


@pytest.mark.slow
def test_copies_of_real_photos_are_found(real_data):
    files = [path.read_bytes() for path in sorted(real_data.glob("photos/*.JPEG"))]
    assert len(files) > 100
    originals, copies = planted.signatures_of(files), {kind: copies_of(files, kind) for kind in planted.KINDS}
    found = {kind: recall(originals, each) for kind, each in copies.items()}
    found["each other"] = recall(copies["augmented"], copies_of(files, "augmented", 1000))
    assert min(found.values()) >= 0.97, found


def test_small_jpegs_are_told_apart_and_their_copies_found():
    files = [encoded(picture(seed, 32, 32), quality=95) for seed in range(100)]
    assert recall(planted.signatures_of(files), copies_of(files, "quality 60")) >= 0.95


def test_blank_images_gradients_and_noise_match_nothing():
    blanks = [np.full((64, 64 + size, 3), level, np.uint8) for size in (0, 8) for level in (0, 1, 128, 255)]
    ramps = [np.tile(np.linspace(low, 255, 64).astype(np.uint8), (64, 1)) for low in (0, 30, 60)]
    noise = np.random.default_rng(0).integers(0, 256, (50, 64, 64, 3), np.uint8)
    images = [*blanks, *ramps, ramps[0].T, *noise]
    assert leaders_of(planted.signatures_of(map(encoded, images))).tolist() == list(range(len(images)))


def test_different_drawings_on_white_are_not_copies_but_smaller_ones_are():
    drawings = [planted.drawing(seed) for seed in range(100)]
    for box in [(60, 60, 190, 190), (45, 70, 185, 200), (71, 56, 211, 186)]:  # each is a crop or a turn of the others
        drawings.append(Image.new("RGB", (256, 256), "white"))
        ImageDraw.Draw(drawings[-1]).ellipse(box, "black")
    files = [planted.saved(drawing) for drawing in drawings]
    assert recall(planted.signatures_of(files), copies_of(files, "halved")) >= 0.95


def test_a_verdict_depends_on_neither_side_nor_batch():
    files, originals = scenes()
    copies = planted.with_noise(copies_of(files, "augmented").repeat(10, 0), np.linspace(0, 6, 10 * len(files)))
    originals = originals.repeat(10, 0)
    verdicts = are_copies(originals, copies).tolist()
    assert 20 < sum(verdicts) < 180
    assert [are_copies(b[None], a[None])[0] for a, b in zip(originals, copies, strict=True)] == verdicts


def test_groups_depend_on_neither_order_nor_buckets(monkeypatch):
    expected = leaders_of(crowd())
    assert not expected[30:330].any() and expected[-5:].tolist() == [18, 19, 332, 333, 334]
    monkeypatch.setattr(search, "_IMAGES_PER_BUCKET", 20)
    order = np.random.default_rng(0).permutation(len(expected))
    assert expected[order[leaders_of(crowd()[order])]].tolist() == expected[order].tolist()
    assert len(set(leaders_of(crowd()[order]))) == len(set(expected))


@pytest.mark.parametrize(("rows", "width", "per_share"), [(None, None, 40), (None, 0, 1000), (0, None, 1000)])
def test_beam_finds_the_groups_of_one_process(rows, width, per_share):
    signatures = crowd()[:rows, :width]
    digests = np.zeros(len(signatures), np.uint64)
    digests[-2:] = digests[15:16] = 2**63 + 7
    ids = np.arange(len(signatures), dtype=np.uint64) + np.uint64(2**63 + 1)
    batches = [Signed(ids[start::3], digests[start::3], signatures[start::3]) for start in range(3 if len(ids) else 0)]
    with beam.Pipeline("FnApiRunner") as pipeline:
        groups = pipeline | beam.Create(batches) | GroupCopies(per_share)
        leaders = groups | beam.Map(Groups.leaders_of, ids) | beam.Map(np.ndarray.tolist)
        assert_that(leaders, equal_to([ids[group_copies(digests, Signatures([signatures]))].tolist()]))


def test_the_same_signatures_are_searched_once_in_whatever_order(monkeypatch):
    expected, order = leaders_of(crowd()), np.arange(len(crowd()))[::-1]
    judged = []
    monkeypatch.setattr(search, "are_copies", lambda a, b: judged.append(len(a)) or are_copies(a, b))
    again = group_copies(np.zeros(len(order), np.uint64), Signatures(np.array_split(crowd()[order], 7)))
    assert not judged and first_alike(again[order]).tolist() == expected.tolist()
    fewer = group_copies(np.zeros(len(order) - 1, np.uint64), Signatures([crowd()[1:]]))
    assert judged and fewer.tolist() == leaders_of(crowd()[1:]).tolist()


def test_thousands_of_copies_take_few_verdicts_each(monkeypatch):
    near = planted.with_noise(crowd()[30:330].repeat(10, 0))
    signatures = np.vstack([near, near[:1].repeat(50_000, 0)])
    judged = []
    monkeypatch.setattr(search, "are_copies", lambda a, b: judged.append(len(a)) or are_copies(a, b))
    assert not leaders_of(signatures).any()
    assert sum(judged) < 3 * len(near)


def test_an_old_hash_meets_old_and_new_copies_and_nothing_else():
    released = (  # for the picture of seed 3
        "6f660c14030afffbfd08fdff15f6fe07f94b0c1213c4fe22fb0405e81c1dfef1"
        "f9fdffffff010000fffefc0cf3f5000502f1fefefc07fffd01000000000100ff"
    )
    old = likeness.from_texts([released])
    files = [encoded(picture(seed, 240, 320), quality=95) for seed in range(10)]
    halved = copies_of(files, "halved")
    also_old = likeness.from_texts([row[likeness.OLD_BYTES].tobytes().hex() for row in halved])
    for others in (halved, also_old):
        assert leaders_of(np.vstack([others, old])).tolist() == [*range(10), 3]


def test_signatures_survive_as_text():
    texts = [likeness.to_text(row.tobytes()) for row in crowd()]
    assert texts[-1] == "" and np.array_equal(likeness.from_texts(texts), crowd())
    texts.insert(1, crowd()[2, likeness.OLD_BYTES].tobytes().hex())
    assert np.array_equal(likeness.tones_from_texts(texts), likeness.from_texts(texts)[:, :2])
