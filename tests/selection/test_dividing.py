from collections import Counter, defaultdict

import numpy as np
import pytest

from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.selection.balancing import FREE, Balance
from tests.listings import listing
from tests.selection.support import photo, plant, select

HALVES = "train=0.5,test=0.5"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "in"


def tiny(seed):
    return photo(seed, 16)


def splits_by(found, group_of):
    splits = defaultdict(set)
    for path, split in found.splits.items():
        splits[group_of(path)].add(split)
    return splits


def stem(path):
    return path.rpartition("/")[2].partition("_")[0]


def test_by_content_copies_stay_together_and_names_labels_and_growth_move_nothing(folder, tmp_path):
    sides = {"cat": 128, "dog": 96}
    plant(folder, {f"{name}/{seed}_.jpg": photo(seed, side) for name, side in sides.items() for seed in range(12)})
    assert any(len(splits) > 1 for splits in splits_by(select(folder, splits=HALVES, split_by="name"), stem).values())
    before = splits_by(select(folder, splits=HALVES, split_by="content"), stem)
    assert set(map(frozenset, before.values())) == {frozenset(["train"]), frozenset(["test"])}

    other = plant(tmp_path / "other/in", {f"bird{seed % 2}/{seed}_renamed.jpg": seed for seed in range(20)})
    after = splits_by(select(other, splits=HALVES, split_by="content", max_side=100), stem)
    assert before.items() < after.items()


def test_groups_that_share_a_copy_go_together(folder):
    files = {f"{'ab'[number]}/p{patient}_{number}.jpg": patient + number for patient in range(8) for number in (0, 1)}
    flags = {"splits": HALVES, "group_pattern": r"(p\d+)_"}
    by_patient = splits_by(select(plant(folder, files), split_by="name", **flags), stem)
    assert set(map(frozenset, by_patient.values())) == {frozenset(["train"]), frozenset(["test"])}
    with pytest.raises(ShardsmithError, match=r"No sample goes to .*--split_by name"):
        select(folder, **flags)


def test_a_pattern_that_misses_is_told(folder, caplog):
    plant(folder, {"cat/p1_a.jpg": b"", "dog/other.jpg": b""})
    select(folder, splits=HALVES, group_pattern=r"p\d")
    assert "misses some paths, such as dog/other.jpg" in caplog.text
    with pytest.raises(UsageError, match="matches no path below the input"):
        select(folder, splits=HALVES, group_pattern="patient")


def test_without_copies_dedupe_leaves_the_splits_as_they_were(folder):
    rows = "".join(f"{seed}.jpg,{'ab'[seed % 2]},{seed // 3 or ''}\n" for seed in range(40))
    plant(folder, {f"{seed}.jpg": tiny(seed) for seed in range(40)} | {"t.csv": f"path,label,group\n{rows}".encode()})
    flags = {"splits": "train=0.6,validation=0.2,test=0.2", "group_column": "group"}
    plain = {sample.key: sample.split for sample in listing(folder / "t.csv", **flags).samples}
    assert select(folder / "t.csv", dedupe="exact", **flags).splits == plain
    even = select(folder / "t.csv", stratify=True, **flags)
    by_group = splits_by(even, lambda path: int(path[:-4]) // 3 or path)
    assert all(len(splits) == 1 for splits in by_group.values())
    sizes = Counter((int(path[:-4]) % 2, split) for path, split in even.splits.items())
    shares = {"train": 12, "validation": 4, "test": 4}
    assert all(abs(sizes[label, split] - share) <= 1 for label in (0, 1) for split, share in shares.items())


def test_stratify_counts_only_what_will_be_written_in_any_order(folder):
    good = {f"{name}/{seed}.jpg": tiny(seed + count) for name, count in (("a", 10), ("b", 30)) for seed in range(count)}
    plant(folder, good | {f"a/bad{number}.jpg": b"" for number in range(9)} | {"a/0 (copy).jpg": tiny(10)})
    flags = {"splits": "train=0.8,validation=0.1,test=0.1", "stratify": True, "dedupe": "exact"}
    found = select(folder, **flags)
    assert found._replace(splits={path: found.splits[path] for path in good}).sizes == {
        (name, split): count * times
        for name, times in (("a", 1), ("b", 3))
        for split, count in (("train", 8), ("validation", 1), ("test", 1))
    }
    assert select(folder, backwards=True, **flags).splits == found.splits


def test_folds_are_even_with_stratify_and_leave_an_inputs_test_split_alone(folder):
    plant(folder, {f"train/{'ab'[seed % 2]}/{seed}.jpg": tiny(seed) for seed in range(24)} | {"test/a/0.jpg": 0})
    found = select(folder / "train", folds=12, stratify=True)
    assert Counter(found.splits.values()) == {f"fold_{number}": 2 for number in range(12)}
    found = select(folder, folds=3, stratify=True)
    assert Counter(found.splits.values()) == {"fold_0": 8, "fold_1": 8, "fold_2": 8, "test": 1}


def balanced(fractions, units, labels, places=None):
    """Takes each sample's unit and classes. Gives the places, and how far each class is off in each split."""
    owners, classes = np.array([(unit, name) for unit, names in zip(units, labels, strict=True) for name in names]).T
    places = np.full(max(units) + 1, FREE) if places is None else places
    places = Balance(fractions, places, np.array(units), owners, classes).settle()
    counts = np.zeros((classes.max() + 1, len(fractions)))
    np.add.at(counts, (classes, places[owners]), 1)
    return places, abs(counts - counts.sum(1, keepdims=True) * fractions)


@pytest.mark.parametrize("fractions", [[0.8, 0.1, 0.1], [0.97, 0.03], [1 / 7] * 7, [0.45, 0.45, 0.04, 0.03, 0.03]])
def test_many_small_classes_meet_the_fractions_and_so_does_their_sum(fractions):
    chance = np.random.default_rng(0)
    labels = chance.permutation(np.repeat(np.arange(150), chance.integers(1, 9, 150)))
    places, off = balanced(fractions, range(len(labels)), labels[:, None])
    assert off.max() < 1
    assert abs(np.bincount(places) - len(labels) * np.array(fractions)).max() <= 1


def test_groups_and_several_labels_come_within_one_sample():
    chance = np.random.default_rng(1)
    units = np.repeat(np.arange(300), chance.integers(1, 6, 300))
    labels = [set(chance.zipf(1.6, chance.integers(1, 4)) % 10) for _ in units]
    assert balanced([0.7, 0.15, 0.15], units, labels)[1].max() <= 1


def test_new_samples_make_up_for_those_that_stay():
    places, off = balanced([0.5, 0.5], range(40), [[0]] * 40, np.array([0] * 18 + [FREE] * 22))
    assert (places[:18] == 0).all()
    assert off.max() == 0
