"""Tests that test_pytorch.py runs in PyTorch's environment, on the datasets that it made."""

import copy
import itertools
import os
from pathlib import Path

import pytest
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import shardsmith
from shardsmith import UsageError

DATASETS = Path(os.environ["DATASETS"])
COUNT = 45


def name_of(sample):
    return sample["filename"].decode()


def fresh(variant="plain", **options):
    return shardsmith.stream(DATASETS / variant, transform=name_of, decode=False, **options)


def flat(batches):
    return list(itertools.chain.from_iterable(batches))


@pytest.mark.parametrize("variant", ["plain", "gzip"])
@pytest.mark.parametrize("workers", [0, 1, 3])
def test_workers_give_each_record_once_in_as_many_batches_as_len_says(variant, workers):
    loader = DataLoader(fresh(variant, batch_size=4), 4, num_workers=workers)
    batches = list(loader)
    assert len(batches) == len(loader) == 12
    assert len(flat(batches)) == len(set(flat(batches))) == COUNT


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_persistent_workers_follow_set_epoch_and_a_loaded_state(method):
    stream = copy.deepcopy(fresh())
    loader = DataLoader(stream, 4, num_workers=2, persistent_workers=True, multiprocessing_context=method)
    first = list(loader)
    stream.set_epoch(1)
    seen = [(batch, stream.state_dict()) for batch in stream.follow(loader)]
    second = [batch for batch, _ in seen]
    assert flat(first) != flat(second)
    assert sorted(flat(first)) == sorted(flat(second))
    stream.load_state_dict(seen[2][1])
    assert list(stream.follow(loader)) == second[3:]
    assert list(loader) == second


@pytest.mark.parametrize(
    ("hint", "options"),
    [
        (1, {"num_workers": 0}),
        (1, {"num_workers": 2}),
        (7, {"num_workers": 3}),
        (1, {"num_workers": 2, "drop_last": True}),
    ],
    ids=str,
)
def test_it_resumes_after_any_batch_and_again(hint, options):
    def run(state, most=None):
        stream = fresh(batch_size=hint)
        stream.load_state_dict(state)
        batches = list(itertools.islice(stream.follow(DataLoader(stream, 7, **options)), most))
        return batches, stream.state_dict()

    (stream := fresh(batch_size=hint)).set_epoch(2)
    start, expected = stream.state_dict(), list(DataLoader(stream, 7, **options))
    for done in range(1, len(expected) + 1):
        before, state = run(start, done)
        between, state = run(state, 1)
        assert before + between + run(state)[0] == expected


def test_a_loader_that_is_not_followed_neither_saves_nor_resumes_in_silence():
    loader = DataLoader(stream := fresh(), 4, num_workers=2)
    next(iter(loader))
    with pytest.raises(UsageError, match=r"stream\.follow"):
        stream.state_dict()
    next(stream.follow(loader))
    stream.load_state_dict(stream.state_dict())
    with pytest.raises(UsageError, match=r"stream\.follow"):
        next(iter(loader))
    with pytest.raises(UsageError, match="begun with 2 loader"):
        next(stream.follow(DataLoader(stream, 4, num_workers=1)))


@pytest.mark.parametrize("workers", [0, 2])
def test_torchdatas_loader_resumes_it(workers):
    (stream := fresh()).set_epoch(3)
    loader = StatefulDataLoader(stream, 4, num_workers=workers)
    seen = [(batch, copy.deepcopy(loader.state_dict())) for batch in loader]
    resumed = StatefulDataLoader(fresh(), 4, num_workers=workers)
    resumed.load_state_dict(seen[4][1])
    assert list(resumed) == [batch for batch, _ in seen[5:]]
    assert len(flat(resumed)) == COUNT


@pytest.mark.parametrize("reader", [shardsmith.open, shardsmith.stream])
def test_boxes_and_text_are_batched(reader):
    samples = reader(DATASETS / "boxes", image_size=16)
    batch = next(iter(DataLoader(samples, 3, num_workers=1, collate_fn=shardsmith.collate)))
    first = list(itertools.islice(samples, 3))
    assert (batch["image"].shape, batch["image"].dtype) == ((3, 16, 16, 3), torch.uint8)
    assert all(torch.equal(ours, torch.tensor(each["boxes"])) for ours, each in zip(batch["boxes"], first, strict=True))
    assert batch["filename"] == [sample["filename"] for sample in first]


def test_a_transform_may_give_views_and_tensors():
    def flip(pair):
        return pair[0][:, ::-1], torch.tensor(pair[1])

    samples = shardsmith.open(DATASETS / "plain", as_supervised=True, transform=flip)
    images, labels = shardsmith.collate([samples[0], samples[1]])
    assert (images.shape, labels.shape, labels.dtype) == ((2, 48, 64, 3), (2,), torch.int64)
