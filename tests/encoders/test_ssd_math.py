"""SSD's arithmetic, against the values of Habana's loader and against TensorFlow's own ops."""

import hashlib

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from shardsmith.encoders.ssd import batches
from shardsmith.encoders.ssd.batches import WHOLE
from shardsmith.images.options import ImageOptions
from shardsmith.samples import Sample
from shardsmith.sharding import dealt
from shardsmith.ssd import boxes, classes
from tests import support
from tests.encoders import ssd_in_tensorflow

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)
seeds = st.integers(0, 1 << 32)


def random_boxes(chance, count):
    sizes = chance.uniform(0.1, 1, (count, 2)) ** 2
    origins = chance.random((count, 2)) * (1 - sizes)
    return np.hstack([origins, origins + sizes]).astype(np.float32)


def encode(rows, labels):
    return boxes.encode(np.array(rows, np.float32), np.array(labels))


def test_class_map():
    ids = classes.SsdClasses(classes.COCO).by_source_id
    assert [ids[label] for label in (1, 11, 13, 27, 90)] == [1, 11, 12, 25, 80]
    assert set(range(1, 91)) - ids.keys() == {12, 26, 29, 30, 45, 66, 68, 69, 71, 83}
    assert classes.class_map({"car": 3, "toothbrush": 90}, "x").by_source_id == ids
    assert classes.class_map({"nut": 90, "bolt": 0}, "x").ids == {"bolt": 1, "nut": 2}


def test_default_boxes():
    corners = boxes.default_boxes()
    golden = {
        0: (-0.0216667, -0.0216667, 0.0483333, 0.0483333),
        1: (-0.0379014, -0.0379014, 0.0645681, 0.0645681),
        2: (-0.0114154, -0.0361641, 0.0380821, 0.0628308),
        4: (-0.0216667, 0.005, 0.0483333, 0.075),
        5776: (-0.0483333, -0.0483333, 0.1016667, 0.1016667),
        8731: (0, 0.1924086, 1, 0.8075914),
    }
    assert_allclose(corners[list(golden)], list(golden.values()), atol=2e-7)
    assert_allclose([corners.min(), corners.max()], [-0.3350063, 1.4016730], atol=2e-7)
    firsts = corners[[0, 5776, 7942, 8542, 8692, 8728]]
    assert_allclose((firsts[:, 2] - firsts[:, 0]) * 300, [21, 45, 99, 153, 207, 261], atol=1e-4)
    digest = hashlib.sha256(corners.astype("<f4").tobytes()).hexdigest()
    assert digest == "ed3bd0cb1338be7b920a959fbc3e5205106a88b1c3818f33ef694e17d1101912"


def test_golden_targets():
    codes, targets = encode([(0.1, 0.2, 0.6, 0.9)] * 2, [5, 6])
    matched = [8584, 8585, 8586, 8588, 8708, 8709]
    assert np.flatnonzero(targets).tolist() == np.flatnonzero(codes.any(axis=1)).tolist() == matched
    assert set(targets[matched]) == {5}
    assert_allclose(codes[8584], (0.5882354, 0.3267977, -0.0990128, 1.5833483), atol=1e-5)
    assert_allclose(codes[8709], (-1.9360079, 0.6453357, -2.1899216, -0.5075603), atol=1e-5)
    assert_array_equal(encode([(0.1, 0.2, 0.6, 0.9)], [5])[0], codes)

    codes, targets = encode([(0, 0, 1, 1)], [1])
    assert np.flatnonzero(targets).tolist() == [8709, 8728, 8729, 8730, 8731]
    assert_allclose(codes[[8709, 8731]], [(0, 0, 1.2758143, 1.2758143), (0, 0, 0, 2.4291782)], atol=1e-5)


def test_golden_payloads():
    zeros = batches.Example(np.zeros((300, 300, 3)), np.zeros((8732, 4)), np.zeros(8732))
    payload = batches.serialize([zeros])
    assert (len(payload), len(batches.serialize([zeros] * 2))) == (1_254_740, 2_509_386)
    assert hashlib.sha256(payload).hexdigest() == "514ab238d47ffc20e0facf4a3cc8cd94990c86e3f65c38c8519fa4599681d4bd"


@seeded
@given(seeds, st.integers(1, 12))
def test_targets_agree_with_tensorflow_and_decode_to_their_boxes(seed, count):
    corners, labels = random_boxes(np.random.default_rng(seed), count), np.arange(1, count + 1, dtype=np.int32)
    codes, targets = boxes.encode(corners, labels)
    expected_codes, expected_targets = ssd_in_tensorflow.encode(corners, labels)
    assert_array_equal(targets, expected_targets)
    assert_allclose(codes, expected_codes, atol=1e-5)
    assert targets.max() > 0
    assert_allclose(boxes.decode(codes)[targets > 0], corners[targets[targets > 0] - 1], atol=1e-5)


def test_golden_resampling():
    pixels = np.arange(12, dtype=np.uint8).reshape(3, 4, 1)
    assert_allclose(batches.resample(pixels, WHOLE, (2, 3)).ravel(), [0, 1.5, 3, 8, 9.5, 11], atol=1e-5)


@seeded
@given(seeds, st.integers(1, 700), st.integers(1, 700), st.booleans())
def test_resampling_agrees_with_tensorflow(seed, height, width, flip):
    chance = np.random.default_rng(seed)
    pixels, crops = chance.integers(0, 256, (height, width, 3), np.uint8), random_boxes(chance, 1)
    expected = tf.image.crop_and_resize(pixels[None], crops, [0], (300, 300))[0].numpy()
    resampled = batches.resample(pixels, crops[0], (300, 300), flip)
    assert abs(resampled - (expected[:, ::-1] if flip else expected)).max() < 0.06  # levels: float32 places, on noise


@pytest.mark.parametrize("side", [301, 400, 433])
def test_the_last_row_and_column_are_not_black(side):
    assert batches.resample(np.full((side, side, 3), 200, np.uint8), WHOLE, (300, 300)).min() > 199.99


def test_golden_colours():
    pixel = np.array([[[1.1, 0.5, -0.1]]], np.float32) * 255
    assert_allclose(batches.jitter(pixel, 0, 1, 1.3, 0).ravel(), (1.1, 0.55, 0), atol=1e-5)
    # Lifted by 0.1 and lowered again, or the saturation step before it would raise the last channel to 0.
    assert_allclose(batches.jitter(pixel, 0.1, 1, 1, 0.05).ravel() - 0.1, (1.1, 0.86, -0.1), atol=1e-5)


@seeded
@given(seeds, st.floats(-0.125, 0.125), st.floats(0.5, 1.5), st.floats(0.5, 1.5), st.floats(-0.05, 0.05))
def test_colours_agree_with_tensorflow(seed, brightness, contrast, saturation, hue):
    pixels = np.random.default_rng(seed).uniform(0, 255, (41, 37, 3)).astype(np.float32)
    pixels[:5], pixels[5], pixels[6], pixels[7] = pixels[:5] / 12, 0, 255, 90
    expected = tf.image.adjust_contrast(tf.image.adjust_brightness(pixels / 255, brightness), contrast)
    expected = tf.image.adjust_hue(tf.image.adjust_saturation(expected, saturation), hue)
    assert_allclose(batches.jitter(pixels, brightness, contrast, saturation, hue), expected, atol=1e-5)


@pytest.mark.parametrize("mode, format", [("RGB", "JPEG"), ("L", "JPEG"), ("RGB", "PNG"), ("L", "PNG")])
def test_images_decode_as_in_tensorflow(mode, format):
    pixels = np.random.default_rng(0).integers(0, 256, (37, 51, 3), np.uint8)
    data = support.encoded(pixels if mode == "RGB" else pixels[..., 0], format)
    assert_array_equal(batches.decode_image(data, ImageOptions(apply_exif=False)), tf.io.decode_jpeg(data, 3))


def test_what_makes_a_crop_valid():
    def valid(crop, rows, threshold):
        return batches.valid_crops(np.array([crop], np.float32), np.array(rows, np.float32), threshold)[0]

    corner, far = (0, 0, 0.5, 0.5), (0.75, 0.75, 1, 1)
    assert valid(corner, [corner], 0.9)
    assert not valid(corner, [corner, far], 0), "it must overlap every box"
    assert not valid(corner, [(0, 0, 0.25, 0.5)], 0.5), "strictly above the threshold"
    assert not valid(corner, [(0.25, 0.25, 0.75, 0.75)], 0), "a centre on the edge is outside"
    assert not valid((0, 0, 0.5, 1), [corner], 0) and not valid((0, 0, 1, 0.5), [corner], 0), "twice as long"


def test_the_whole_image_is_one_choice_in_seven():
    """A central box this size lets the lowest thresholds succeed, and the others never."""
    chance, box = np.random.default_rng(0), np.array([(0.45, 0.45, 0.55, 0.55)], np.float32)
    crops = np.array([batches.choose_crop(box, chance) for _ in range(1500)])
    whole = (crops == WHOLE).all(axis=1)
    assert 0.44 < whole.mean() < 0.53  # one of the two choices that succeed; 0.1 very rarely does
    sizes = crops[~whole, 2:] - crops[~whole, :2]
    assert 0.3 <= sizes.min() < 0.32 and 0.98 < sizes.max() < 1 and 0 <= crops.min() <= crops.max() <= 1


@seeded
@given(seeds)
def test_boxes_stay_on_their_pixels(seed):
    chance = np.random.default_rng(seed)
    (top, left), (height, width) = chance.integers(0, 200, 2), chance.integers(60, 200, 2)
    pixels = np.zeros((400, 420, 3), np.uint8)
    pixels[top : top + height, left : left + width] = 255
    box = np.array([(top / 400, left / 420, (top + height) / 400, (left + width) / 420)], np.float32)
    image, (moved,), labels = batches.augment(pixels, box, np.array([7]), chance, False)
    rows, columns = np.nonzero(image[..., 0] > (image.min() + image.max()) / 2 - 1e-4)
    assert_allclose(moved * 300, (rows.min(), columns.min(), rows.max() + 1, columns.max() + 1), atol=3)
    assert labels.tolist() == [7]


def test_each_draw_covers_its_range(monkeypatch):
    draws, flips = [], []
    monkeypatch.setattr(batches, "resample", lambda pixels, crop, size, flip: flips.append(flip))
    monkeypatch.setattr(batches, "jitter", lambda image, *drawn: draws.append(drawn))
    chance = np.random.default_rng(0)
    for _ in range(600):
        batches.augment(None, WHOLE[None], np.array([1]), chance, False)
    assert_allclose(np.min(draws, axis=0), (-0.125, 0.5, 0.5, -0.05), rtol=0.03)
    assert_allclose(np.max(draws, axis=0), (0.125, 1.5, 1.5, 0.05), rtol=0.03)
    assert 0.44 < np.mean(flips) < 0.56


@seeded
@given(st.integers(1, 5), st.integers(0, 30), st.integers(1, 9), seeds)
def test_workers_get_disjoint_shares_and_see_each_image_once_an_epoch(workers, more, batch_size, seed):
    samples = [Sample(str(number), "train", ()) for number in range(workers + more)]
    batches = list(dealt.deal(samples, seed, workers, batch_size, 70))
    streams = [
        [sample.key for batch in batches if batch.worker == own for sample in batch.samples] for own in range(workers)
    ]
    shares = [set(stream) for stream in streams]
    assert sorted(key for share in shares for key in share) == sorted(sample.key for sample in samples)
    assert max(map(len, shares)) - min(map(len, shares)) <= 1
    assert sum(batch.new for batch in batches) == len(samples)
    for stream, share in zip(streams, shares, strict=True):
        first, second = stream[: len(share)], stream[len(share) : 2 * len(share)]
        assert set(first) == set(second) == share
        assert len(share) < 10 or first != second
    assert list(dealt.deal(samples[::-1], seed, workers, batch_size, 3)) == [b for b in batches if b.step <= 3]
