"""What is listed, from vectors whose truth is known, and how blur is measured."""

import numpy as np
import pytest
from PIL import Image, ImageFilter

from shardsmith.audit import neighbours
from shardsmith.audit.blur import blur_of
from shardsmith.audit.judging import judge
from tests.audit.support import pattern


def clusters(sizes, spread, seed=0):
    chance = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    points = chance.normal(size=(len(sizes), 48))[labels] + spread * chance.normal(size=(len(labels), 48))
    return (points / np.linalg.norm(points, axis=1, keepdims=True)).astype(np.float16), labels


def listed(vectors, labels, groups=None, blur=None):
    groups = np.arange(len(labels)) if groups is None else groups
    verdicts = judge(vectors, labels, groups, np.full(len(labels), 0.6) if blur is None else blur)
    assert [each.score for each in verdicts] == sorted((each.score for each in verdicts), reverse=True)
    return {each.row: (each.flaw, each.suggested) for each in verdicts}


@pytest.mark.parametrize("classes", [2, 5, 30])
@pytest.mark.parametrize("is_exact", [True, False])
def test_changed_labels_are_listed_and_no_others(classes, is_exact, monkeypatch):
    monkeypatch.setattr(neighbours, "_EXACT_UP_TO", 10**6 if is_exact else 0)
    monkeypatch.setattr(neighbours, "_LIST_SIZE", 100)
    vectors, truth = clusters([1200 // classes] * classes, 0.8)
    labels = truth.copy()
    labels[::25] = (truth[::25] + 1) % classes
    found = {row: suggested for row, (flaw, suggested) in listed(vectors, labels).items() if flaw == "wrong_label"}
    assert found.items() <= {row: truth[row] for row in range(0, 1200, 25)}.items() and len(found) >= 0.8 * 48


@pytest.mark.parametrize("spread", [0.8, 2.5, 4, 100])
def test_right_labels_are_rarely_listed_however_hard_the_classes(spread):
    assert len(listed(*clusters([100] * 10, spread))) <= 5


def test_a_tiny_class_is_not_taken_for_a_mistake():
    found = listed(*clusters([60, 60, 60, 1, 2, 3, 4], 0.8))
    assert "wrong_label" not in {flaw for flaw, _ in found.values()}


@pytest.mark.parametrize("label", [0, -1])
def test_one_class_or_none_still_has_outliers_and_blur(label):
    vectors, _ = clusters([80, 1], 0.5)
    blur = np.where(np.arange(81) == 7, 3, 0.6)
    assert listed(vectors, np.full(81, label), blur=blur) == {80: ("outlier", -1), 7: ("blurred", -1)}


def test_a_dataset_of_soft_images_has_no_blurred_ones():
    assert not listed(*clusters([30, 30], 0.8), blur=np.linspace(2, 4, 60))


@pytest.mark.filterwarnings("error")
def test_equal_vectors_and_a_single_group_give_nothing():
    vectors, labels = clusters([20, 20], 0.8)
    assert not listed(vectors, labels, groups=np.zeros(40, int))
    assert not listed(vectors[[0] * 40], labels)


@pytest.mark.parametrize("side", [256, 700, 1200])
def test_blur_goes_by_the_picture_and_not_by_its_size_or_contrast(side):
    sharp = Image.fromarray(pattern("dots", 0, side))
    soft = np.asarray(sharp.filter(ImageFilter.GaussianBlur(side / 128)))
    assert blur_of(soft) == pytest.approx(2, abs=0.3) and blur_of(soft // 3) == pytest.approx(2, abs=0.4)
    assert blur_of(np.asarray(sharp)) < 0.8


def test_small_plain_and_partly_soft_images_are_not_blurred():
    soft = np.array(Image.fromarray(pattern("dots", 0, 256)).filter(ImageFilter.GaussianBlur(4)))
    soft[100:150, 100:150] = pattern("rings", 0, 256)[100:150, 100:150]
    for pixels in soft, pattern("rings", 0, 32), np.zeros((99, 99, 3), np.uint8), pattern("rings", 0)[:1]:
        assert blur_of(pixels) < 1
