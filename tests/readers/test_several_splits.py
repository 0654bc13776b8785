"""`load` and `open` with a list of splits."""

from dataclasses import replace

import pytest

import shardsmith
from beam_pipelines import classification
from shardsmith import UsageError
from shardsmith.dataset.manifest import Manifest
from shardsmith.readers.shares import choose
from tests import support


@pytest.fixture(scope="module")
def folds(tmp_path_factory):
    folder = tmp_path_factory.mktemp("folds")
    images = support.make_classes(folder / "in")
    classification.run(images, folder / "out", splits="a=0.3,b=0.3,c=0.4", num_shards=2, workers=2)
    return folder / "out"


def names(samples):
    return [sample["filename"] for sample in samples]


def loaded(*arguments, **options):
    return names(shardsmith.load(*arguments, **options).as_numpy_iterator())


def test_they_are_read_in_the_order_given(folds):
    expected = names(shardsmith.open(folds, "c")) + names(shardsmith.open(folds, "a"))
    both = shardsmith.open(folds, ["c", "a"])
    assert names(both) == expected == loaded(folds, ("c", "a"))
    assert both.classes == {"ant": 0, "bee": 1, "cat": 2}
    assert repr(shardsmith.open(folds, ["a"])) == repr(shardsmith.open(folds, "a")) != repr(both)


@pytest.mark.parametrize("workers", [2, 3])
def test_shuffled_shares_cover_them_all(folds, workers):
    shares = [loaded(folds, ["a", "b"], worker_index=at, num_workers=workers, shuffle=True) for at in range(workers)]
    assert sorted(name for share in shares for name in share) == sorted(names(shardsmith.open(folds, ["a", "b"])))


def test_splits_that_are_not_alike_are_refused(folds):
    first, second, _ = shardsmith.read_manifest(folds).parts.values()
    unlabelled = replace(second.schema, fields={"image": second.schema.fields["image"]})
    for change, complaint in [
        ({"schema": unlabelled}, r"fields \(.*label"),
        ({"classes": {"bee": 0, "ant": 1}}, "class ids"),
        ({"classes": {"dog": 0}}, "class ids"),
        ({"settings": {"compression": "gzip"}}, "compression"),
    ]:
        with pytest.raises(UsageError, match=f"a and b differ in their {complaint}"):
            choose(Manifest({"a": first, "b": replace(second, **change)}), ["a", "b"])
    for splits in ([], ["a", "a"], ["a", "d"]):
        with pytest.raises(UsageError, match="a, b, c"):
            shardsmith.open(folds, splits)
