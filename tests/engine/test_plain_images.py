"""Plain images go by the batch. The dataset is the one that the per-sample path writes."""

import io
from dataclasses import replace

import pytest

from beam_pipelines.launch import recipe_of
from shardsmith import storage, wire
from shardsmith.core.parts import Work
from shardsmith.core.plain_images import PlainImages
from shardsmith.encoders.examples import ExampleEncoder
from shardsmith.encoders.imagenet import ImageNetExamples
from shardsmith.encoders.loaders import LabelledImages
from shardsmith.errors import Unusable
from shardsmith.formats.tfrecord import read_records
from shardsmith.jobs.classification import Classification
from shardsmith.jobs.imagenet import ImageNet
from shardsmith.samples import Sample
from tests import driver, support
from tests.engine.photos import HALVES, convert, every_kind, photo


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"check": "header"},
        {"keep_location": True, "exif": "ignore"},
        {"encoding": "jpeg"},
        {"max_record_bytes": 4000},
        {"splits": HALVES},
        {"max_side": 220},
        {"job": ImageNet, "allow_partial": True, "num_shards": 2},
    ],
    ids=str,
)
def test_batches_change_no_byte(tmp_path, monkeypatch, flags):
    folder = tmp_path / "in" / "train" if "job" in flags else tmp_path / "in"
    for number, data in enumerate(every_kind()):
        support.put(folder / f"n0000000{number % 3}" / f"n0000000{number % 3}_{number}\u00e9.JPEG", data)
    finished, fill_in = [], PlainImages.fill_in

    def watched(self, batch, limit):
        fill_in(self, batch, limit)
        finished.extend(contents for _, contents in batch if contents.record)

    monkeypatch.setattr(PlainImages, "fill_in", watched)
    batched = convert(tmp_path / "in", tmp_path / "a", **flags)
    assert len(finished) > 5
    monkeypatch.setattr(PlainImages, "fill_in", lambda *_: None)
    assert convert(tmp_path / "in", tmp_path / "b", **flags) == batched


@pytest.fixture
def photos(tmp_path):
    return [support.put(tmp_path / "in" / "ab"[seed % 2] / f"{seed}.jpg", photo(seed)) for seed in range(8)]


class Renaming(LabelledImages):
    def load(self, sample, contents):
        loaded = super().load(sample, contents)
        return loaded._replace(example=loaded.example | {"filename": "mine"})


class Swapping(LabelledImages):
    def load(self, sample, contents):
        contents[0] = photo(99)
        return super().load(sample, contents)


class Refusing(ExampleEncoder):
    def encode_sample(self, sample, contents):
        raise Unusable("mine", "not wanted")


class Adding(ImageNetExamples):
    def encode_sample(self, sample, contents):
        record = super().encode_sample(sample, contents)
        return record._replace(payload=wire.with_features(record.payload, {"mine": wire.int64_feature(1)}))


@pytest.mark.parametrize(
    ("loader", "key", "value"),
    [(Renaming, "image/filename", b"mine"), (Swapping, "image/encoded", photo(99))],
    ids=["name", "bytes"],
)
def test_a_loader_of_ones_own_is_not_bypassed(tmp_path, photos, loader, key, value):
    recipe = recipe_of(Classification(input=tmp_path / "in", output=tmp_path / "out"))
    driver.run(replace(recipe, encoder=replace(recipe.encoder, loader=loader(recipe.encoder.loader.options))))
    assert [each[key] for each in features_in(tmp_path / "out")] == [[value]] * len(photos)


def test_an_encoder_of_ones_own_is_not_bypassed(tmp_path):
    support.put(tmp_path / "in/train/n00000001/n00000001_1.JPEG", photo(1))
    recipe = recipe_of(ImageNet(input=tmp_path / "in", output=tmp_path / "out", allow_partial=True, num_shards=1))
    driver.run(replace(recipe, encoder=Adding(recipe.encoder.options, False)))
    assert [list(each["mine"]) for each in features_in(tmp_path / "out")] == [[1]]

    recipe = recipe_of(Classification(input=tmp_path / "in", output=tmp_path / "other"))
    encoder = Refusing(recipe.encoder.loader, (), recipe.encoder.layout)
    samples = [Sample("a", "train", (storage.stat(str(tmp_path / "in/train/n00000001/n00000001_1.JPEG")),))]
    assert list(encoder.examine_all(samples, Work(), lambda examined: examined)) == [None]


def features_in(dataset):
    payloads = (each for path in dataset.glob("train-*") for each in read_records(io.BytesIO(path.read_bytes())))
    return list(map(wire.parse_example, payloads))
