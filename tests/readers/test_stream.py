"""`shardsmith.stream` without PyTorch. tests/pytorch has what needs a DataLoader."""

import itertools
import json
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import shardsmith
from beam_pipelines import classification
from shardsmith import ShardsmithError, UsageError
from shardsmith.readers.streaming import order, windows
from tests import support

COUNT = 45
VARIANTS = {"plain": {}, "gzip": {"compression": "gzip"}, "hosts": {"workers": 2}}
CONTAINERS = ["array_record", "webdataset"]
VARIANTS |= {name: {"shard_format": name} for name in CONTAINERS}


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streams")
    source = support.make_classes(folder / "in", each=COUNT // 3)
    for name, flags in VARIANTS.items():
        classification.run(source, folder / name, num_shards=4, **flags)
    return folder


@pytest.fixture
def dataset(datasets):
    return datasets / "plain"


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    """So that a tiny dataset spans several."""
    monkeypatch.setattr(windows, "_MOST_IN_WINDOW", 8)
    monkeypatch.setattr(windows, "_MOST_IN_STORED_ORDER", 4)


def name_of(sample):
    return sample["filename"].decode()


def names(dataset, epoch=0, **options):
    stream = shardsmith.stream(dataset, transform=name_of, decode=False, **options)
    stream.set_epoch(epoch)
    found = list(stream)
    assert len(found) == len(stream)
    return found


def test_unshuffled_it_gives_what_open_gives(datasets, dataset):
    expected = list(shardsmith.open(dataset))
    for variant in ("plain", "gzip", *CONTAINERS):
        for ours, theirs in zip(shardsmith.stream(datasets / variant, shuffle=False), expected, strict=True):
            assert ours.keys() == theirs.keys()
            assert (name_of(ours), ours["image"].tobytes()) == (name_of(theirs), theirs["image"].tobytes())


def test_each_epoch_and_seed_has_an_order_of_its_own(dataset):
    orders = [names(dataset), names(dataset, 1), names(dataset, seed=1), names(dataset, shuffle=False)]
    assert len(set(map(tuple, orders))) == 4
    assert all(sorted(each) == sorted(set(orders[0])) for each in orders)
    assert names(dataset, 1) == orders[1]


@pytest.mark.parametrize("variant", CONTAINERS)
def test_the_order_is_the_same_in_every_container(datasets, dataset, variant):
    assert names(datasets / variant, 3, seed=7) == names(dataset, 3, seed=7)
    ours, usual = (shardsmith.read_manifest(each).parts["train"] for each in (datasets / variant, dataset))
    assert ours.record_bytes == usual.record_bytes  # by which the windows of large records are sized


def test_the_order_is_pinned_because_checkpoints_rest_on_it(dataset):
    stored = names(dataset, shuffle=False)
    assert [stored.index(name) for name in names(dataset, 3, seed=7)][:6] == [28, 19, 29, 7, 6, 40]


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("world_size", [2, 4, 50])
def test_ranks_share_each_record_once(datasets, variant, world_size):
    def shares(**options):
        return [names(datasets / variant, 2, rank=rank, world_size=world_size, **options) for rank in range(world_size)]

    whole, equal = shares(equal_lengths=False), shares()
    assert sorted(itertools.chain(*whole)) == sorted(names(datasets / "plain"))
    assert {len(share) for share in equal} == {min(map(len, whole))}
    assert len(set(itertools.chain(*equal))) == world_size * len(equal[0])


def test_equal_lengths_do_not_always_cut_the_same_records(dataset):
    ranks = itertools.product(range(4), range(2))
    seen = {
        name for epoch, rank in ranks for name in names(dataset, epoch, rank=rank, world_size=2, equal_lengths=True)
    }
    assert len(seen) == COUNT


def test_a_host_needs_only_its_own_folder(datasets, out, monkeypatch):
    shutil.copytree(datasets / "hosts", out)
    shutil.rmtree(out / "worker_0")
    expected = names(datasets / "hosts", rank=1, world_size=2)
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert names(out) == expected
    with pytest.raises(ShardsmithError, match=r"worker_0.* is missing"):
        shardsmith.stream(out, rank=0, world_size=2)


@pytest.mark.parametrize(
    ("variant", "shuffle"), [("plain", False), *((variant, True) for variant in ("plain", "gzip", *CONTAINERS))]
)
def test_it_resumes_after_any_record(datasets, variant, shuffle):
    def fresh():
        return shardsmith.stream(datasets / variant, shuffle=shuffle, transform=name_of, decode=False)

    (stream := fresh()).set_epoch(5)
    states, expected = [stream.state_dict()], []
    for name in stream:
        expected.append(name)
        states.append(json.loads(json.dumps(stream.state_dict())))
    for done, state in enumerate(states):
        (resumed := fresh()).load_state_dict(state)
        resumed.set_epoch(resumed.epoch)
        assert resumed.state_dict() == state
        assert list(resumed) == expected[done:]
    assert list(resumed) == expected  # the state served one pass


def test_another_epoch_forgets_a_loaded_state(dataset):
    stream = shardsmith.stream(dataset, transform=name_of)
    next(iter(stream))
    stream.load_state_dict(stream.state_dict())
    stream.set_epoch(1)
    assert list(pickle.loads(pickle.dumps(stream))) == names(dataset, 1)


@pytest.mark.parametrize("other", [{"seed": 1}, {"shuffle": False}, {"weights": "balanced"}])
def test_the_state_of_another_order_is_refused(dataset, other):
    with pytest.raises(UsageError, match=f"saved with {next(iter(other))}="):
        shardsmith.stream(dataset, **other).load_state_dict(shardsmith.stream(dataset).state_dict())


def test_a_state_follows_the_content_and_not_the_place(datasets, dataset, out):
    state = shardsmith.stream(dataset).state_dict()
    shardsmith.stream(shutil.copytree(dataset, out)).load_state_dict(state)
    with pytest.raises(UsageError, match="saved with content="):
        shardsmith.stream(datasets / "gzip").load_state_dict(state)


@pytest.mark.parametrize("wrong", [{"rank": 1}, {"rank": 2, "world_size": 2}, {"batch_size": 0}, {"image_size": "big"}])
def test_wrong_arguments_are_refused_at_once(dataset, wrong):
    with pytest.raises(UsageError):
        shardsmith.stream(dataset, **wrong)


@pytest.mark.parametrize("variant", ["plain", "gzip", *CONTAINERS])
def test_damage_is_named(datasets, variant, out):
    shard = sorted(shutil.copytree(datasets / variant, out).glob("train-*"))[2]
    data = bytearray(shard.read_bytes())
    data[2000 if variant == "array_record" else len(data) // 2] ^= 1  # its small files are mostly padding
    shard.write_bytes(data)
    with pytest.raises(ShardsmithError, match=rf"Record \d+ of .*{shard.name} is damaged"):
        names(out)


@pytest.mark.parametrize("variant", ["plain", "gzip", *CONTAINERS])
def test_gcs_gives_the_local_order(datasets, variant, bucket):
    support.upload(datasets / variant, f"{bucket}/set")
    assert names(f"{bucket}/set", rank=1, world_size=2) == names(datasets / variant, rank=1, world_size=2)


@given(st.lists(st.integers(0, 30), max_size=6), st.integers(1, 9), st.integers(1, 7), st.integers(0, 99))
def test_shares_are_whole_batches_but_for_one(sizes, count, unit, epoch):
    stored = order.stored(sizes)
    shares = order.divide(order.shuffled(stored, epoch), count, unit)
    assert sorted(position for share in shares for run in share for position in run) == list(range(sum(sizes)))
    assert sum(order.length(share) % unit > 0 for share in shares) <= 1
    assert all(any(run[0] in shard and run[-1] in shard for shard in stored) for share in shares for run in share)


def test_each_pass_is_the_next_epoch_until_set_epoch_is_called(dataset):
    stream = shardsmith.stream(dataset, transform=name_of, decode=False)
    assert [(list(stream), stream.epoch) for _ in range(3)] == [(names(dataset, epoch), epoch) for epoch in range(3)]
    (resumed := shardsmith.stream(dataset, transform=name_of)).load_state_dict(stream.state_dict())
    assert (list(resumed), list(resumed)) == ([], names(dataset, 3))
    stream.set_epoch(1)
    assert list(stream) == list(stream) == names(dataset, 1)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_pass_that_one_rank_makes_alone_leaves_the_shares_disjoint(datasets, variant):
    ranks = [plain(variant)(datasets, rank=rank, world_size=2, equal_lengths=False) for rank in range(2)]
    next(iter(ranks[0]))
    epochs = [[*ranks[0], *ranks[1]] for _ in range(3)]
    assert [sorted(epoch) for epoch in epochs] == [sorted(names(datasets / variant))] * 3
    assert len(set(map(tuple, epochs))) == 3


def test_counted_passes_resume_on_other_ranks_and_cut_other_records(datasets):
    def on(count, **options):
        return [plain("plain")(datasets, rank=rank, world_size=count, **options) for rank in range(count)]

    ranks = on(2)
    assert len({name for _ in range(4) for rank in ranks for name in rank}) == COUNT
    seen = [name for rank in ranks for name in itertools.islice(rank, 5)]
    for rank in on(3, equal_lengths=False):
        rank.load_state_dict(json.loads(json.dumps(ranks[0].state_dict())))
        seen += rank
    assert sorted(seen) == sorted(names(datasets / "plain"))


def test_a_state_saved_between_epochs_does_not_undo_set_epoch(dataset):
    list(before := shardsmith.stream(dataset, decode=False))
    (resumed := shardsmith.stream(dataset, transform=name_of)).set_epoch(4)
    resumed.load_state_dict(before.state_dict())
    iter(resumed)  # which StatefulDataLoader drops
    assert list(resumed) == names(dataset, 4)


def test_only_splits_for_training_are_cut_to_equal_lengths(datasets, out):
    classification.run(datasets / "in", out / "folds", folds=3)
    classification.run(datasets / "in", out / "held_out", split="validation")

    def total(dataset, split):
        return sum(len(names(out / dataset, split=split, rank=rank, world_size=4)) for rank in range(4))

    assert total("held_out", "validation") == COUNT
    assert sum(total("folds", f"fold_{number}") for number in range(3)) == COUNT
    assert total("folds", ["fold_0", "fold_1", "fold_2"]) == COUNT - 1


def weighted(datasets, **options):
    return shardsmith.stream(datasets / "gzip", transform=name_of, decode=False, weights={"ant": 4}, **options)


def mixed(datasets, **options):
    first, second = (shardsmith.stream(datasets / name, transform=name_of, **options) for name in ("plain", "gzip"))
    return shardsmith.mix({first: 3, second: 1})


def plain(variant, **more):
    return lambda datasets, **options: shardsmith.stream(datasets / variant, transform=name_of, **options, **more)


@pytest.mark.parametrize(
    "make", [*map(plain, ["plain", "gzip", "hosts"]), plain("plain", shuffle=False), weighted, mixed]
)
@pytest.mark.parametrize("world_sizes", [(1, 2, 3), (2, 1, 2), (2, 2, 5), (3, 2, 1)])
@pytest.mark.parametrize("steps", [1, 5, 9])
def test_it_resumes_on_other_numbers_of_ranks(datasets, make, world_sizes, steps):
    """The last ranks read to the end, and what equal lengths had cut from the earlier ones is among it."""
    (whole := make(datasets)).set_epoch(2)
    state, seen = whole.state_dict(), []
    for stage, count in enumerate(world_sizes):
        for rank in reversed(range(count)):
            stream = make(datasets, rank=rank, world_size=count, equal_lengths=stage < 2)
            stream.load_state_dict(json.loads(json.dumps(state)))
            seen += itertools.islice(stream, steps if stage < 2 else None)
        state = stream.state_dict()
    assert sorted(seen) == sorted(whole)


def test_the_window_counts_inflated_bytes(tmp_path, out, monkeypatch):
    for number in range(12):
        support.put(tmp_path / f"in/a/{number}.png", support.encoded(np.full((200, 200, 3), number, np.uint8), "PNG"))
    classification.run(tmp_path / "in", out, encoding="raw", compression="gzip")
    monkeypatch.setattr(windows, "_WINDOW_BYTES", 400_000)
    assert shardsmith.stream(out).plan.windowing[:2] == (1, 3)
