"""`--model`, against calling the same model directly."""

import io
import urllib.request

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import shardsmith
from beam_pipelines import classification, sequences
from shardsmith import ShardsmithError, UsageError
from shardsmith.ops import keras_models, models, networks
from tests import support
from tests.recordings import frame, shown, stored, write_labels, write_video

SHAPE = (32, 48, 3)


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch, tmp_path):
    """Keras finds its cache here, and fails instead of fetching what is not in it."""

    def refuse(*_):
        raise urllib.error.URLError("the tests download nothing")

    monkeypatch.setattr("keras.src.utils.file_utils.urlretrieve", refuse)
    monkeypatch.setattr("keras.src.backend.config._KERAS_DIR", str(tmp_path))


def build(seed=0, shape=SHAPE, batch_size=None):
    keras.utils.set_random_seed(seed)
    layers = keras.layers
    stack = [layers.Rescaling(1 / 255), layers.Conv2D(6, 3), layers.BatchNormalization(), layers.Dropout(0.5)]
    return keras.Sequential([keras.Input(shape, batch_size), *stack, layers.GlobalMaxPooling2D()])


@pytest.fixture(scope="module")
def model():
    return build()


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "m.keras")
    return tmp_path / "m.keras"


@pytest.fixture
def pictures(tmp_path):
    """More than one batch of frames, in tmp_path/frames."""
    pixels = np.array([support.picture(seed, *SHAPE[:2]) for seed in range(40)])
    for number, picture in enumerate(pixels):
        support.put(tmp_path / "frames" / f"{number}.png", support.encoded(picture, "PNG"))
    write_labels(tmp_path / "frames" / "keys.csv", range(40))
    return pixels


def assert_close(vectors, expected):
    np.testing.assert_allclose(vectors, expected, rtol=1e-4, atol=1e-5)


def test_vectors_stay_with_their_frames(model, saved, pictures, tmp_path, out):
    (tmp_path / "frames" / "20.png").write_bytes(b"no image")
    sequences.run(tmp_path / "frames", out, model=saved)
    expected = model(pictures).numpy()
    assert_close([record["image"] for record in stored(out)], np.delete(expected, 20, 0))
    inputs, _, reset = next(iter(shardsmith.load_sequences(out, "train", 3, 2)))
    assert_close(inputs, expected[[[0, 2, 4], [21, 23, 25]]])
    assert reset.numpy().all()
    assert shardsmith.verify(out, decode=True).ok


def test_a_video_is_resized_to_the_models_input(tmp_path, out):
    keras.Sequential([keras.Input((4, 16, 3)), keras.layers.Identity()]).save(tmp_path / "m.keras")
    sequences.run(write_video(tmp_path / "a.mp4", 12), out, model=tmp_path / "m.keras", every=2)
    assert [shown(np.reshape(record["image"], (4, 16, 3))) for record in stored(out)] == [0, 2, 4, 6, 8, 10]


def test_it_is_loaded_once_batched_and_in_the_fingerprint(saved, pictures, tmp_path, out, monkeypatch):
    loads, batches = [], []
    load_model, batched = keras.saving.load_model, keras_models._batched

    def watched(*arguments):
        embed = batched(*arguments)
        return lambda pixels: batches.append(len(pixels)) or embed(pixels)

    monkeypatch.setattr(keras.saving, "load_model", lambda *a, **k: loads.append(1) or load_model(*a, **k))
    monkeypatch.setattr(keras_models, "_batched", watched)

    def run():
        return sequences.run(tmp_path / "frames", out, model=saved, frames_per_shard=36).reused_shards

    assert run() == 0
    assert (len(loads), sorted(batches)) == (1, [1, 4, 4, 32])  # the 1 is a trial, for the vector's length
    saved.write_bytes(saved.read_bytes())
    assert run() == 2
    (other := build(seed=1)).save(saved)
    assert run() == 0
    assert_close([record["image"] for record in stored(out)], other(pictures))


@pytest.mark.parametrize("kind", ["h5", "saved_model", "gcs_keras", "gcs_saved_model", "fixed_batch"])
def test_kinds_of_file(model, pictures, tmp_path, request, kind):
    (folder := tmp_path / "models").mkdir()
    name = "m" if kind.endswith("saved_model") else "m.h5" if kind == "h5" else "m.keras"
    if name == "m":
        model.export(str(folder / name), verbose=False)
    else:
        (build(batch_size=3) if kind == "fixed_batch" else model).save(folder / name)
    if kind.startswith("gcs"):
        folder = support.upload(folder, request.getfixturevalue("bucket"))
    loaded = models.load(f"{folder}/{name}", None)
    assert (loaded.size, loaded.length) == (SHAPE[:2], 6)
    assert_close(loaded.embed(pictures), model(pictures))


def test_classification(tmp_path, images, out):
    (flexible := build(shape=(None, None, 3))).save(tmp_path / "m.keras")
    support.put(images / "ant" / "small.png", support.encoded(support.picture(99, 9, 9)[..., 0], "PNG"))
    support.put(images / "ant" / "broken.jpg", b"no image")
    summary = classification.run(images, out, model=tmp_path / "m.keras", num_shards=2)
    assert (summary.counts.written, summary.counts.rejected) == (25, 1)
    samples = list(shardsmith.load(out).as_numpy_iterator())
    assert len(samples) == 25
    for sample in samples:
        data = (images / sample["class_name"].decode() / sample["filename"].decode()).read_bytes()
        assert_close(sample["image"], flexible(np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))[None])[0])
    assert "image/encoded" not in stored(out)[0]
    with pytest.raises(ShardsmithError, match=r"--model .*--overwrite"):
        classification.run(images, out, num_shards=2)

    support.put(images / "ant" / "new.jpg", support.encoded(support.picture(100)))
    assert classification.run(images, out, model=tmp_path / "m.keras", num_shards=2, append=True).counts.written == 26
    build(1, (None, None, 3)).save(tmp_path / "m.keras")
    with pytest.raises(ShardsmithError, match="model"):
        classification.run(images, out, model=tmp_path / "m.keras", num_shards=2, append=True)


def test_every_keras_network_is_known_with_its_own_preprocessing():
    assert set(networks.NETWORKS) == {name for name in dir(keras.applications) if name[0].isupper()}
    for name, (module, _) in networks.NETWORKS.items():
        builder, preprocess = getattr(keras.applications, name), getattr(keras.applications, module).preprocess_input
        assert builder.__module__ == preprocess.__module__
    spellings = ("ResNet-50", "mobilenet_v2", "/models/resnet50")
    assert [sequences.Sequences(input="in", model=text).model for text in spellings] == [
        "ResNet50",
        "MobileNetV2",
        "/models/resnet50",
    ]


def test_a_name_brings_its_preprocessing(monkeypatch):
    def stand_in(include_top, pooling, input_shape):
        return keras.Sequential([keras.Input(input_shape), keras.layers.GlobalAveragePooling2D()])

    monkeypatch.setattr(keras.applications, "ResNet50", stand_in)
    loaded = models.load("ResNet50", None)
    models._load.cache_clear()
    assert loaded.size == (224, 224)
    red = np.broadcast_to(np.array([255, 0, 0], np.uint8), (1, 224, 224, 3))
    np.testing.assert_allclose(loaded.embed(red), [[-103.939, -116.779, 255 - 123.68]], rtol=1e-3)  # BGR, centred


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*input_shape")
def test_a_named_network_from_kerass_cache(tmp_path):
    import h5py
    from keras.src.legacy.saving import legacy_h5_format

    with pytest.raises(ShardsmithError, match=r"could not build MobileNet.*the tests download nothing"):
        models.load("MobileNet", (128, 128))
    network = keras.applications.MobileNet((128, 128, 3), include_top=False, pooling="avg", weights=None)
    for layer in network.layers:  # or the activations of an untrained network die away
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    pixels = np.array([support.picture(seed, 128, 128) for seed in range(4)])
    network(pixels / 127.5 - 1, training=True)
    with h5py.File(tmp_path / "models" / "mobilenet_1_0_128_tf_no_top.h5", "w") as file:
        legacy_h5_format.save_weights_to_hdf5_group(file, network)
    expected = network(pixels / 127.5 - 1).numpy()
    assert expected.std(axis=0).mean() > 0.05
    np.testing.assert_allclose(models.load("MobileNet", (128, 128)).embed(pixels), expected, atol=5e-3)


def test_unusable_models_are_named(saved, tmp_path):
    def load(name, size=None):
        return models.load(str(tmp_path / name), size)

    with pytest.raises(ShardsmithError, match="Did you mean ResNet50"):
        load("ResNet5")
    with pytest.raises(UsageError, match="takes images of 32x48"):
        load(saved.name, (64, 64))
    support.put(tmp_path / "broken.keras", saved.read_bytes()[:200])
    image = keras.Input((None, None, 3))
    keras.Model(image, [image * 2, image * 3]).save(tmp_path / "two.keras")
    keras.Model(image, image * 2).save(tmp_path / "unpooled.keras")
    keras.Sequential([keras.Input((5,)), keras.layers.Dense(1)]).save(tmp_path / "flat.keras")
    tf.saved_model.save(tf.Module(), str(tmp_path / "bare"))
    for name, complaint in {
        "broken.keras": "cannot be loaded",
        "two.keras": "has 2 outputs",
        "unpooled.keras": "grows with the image",
        "flat.keras": "It must take images",
        "bare": "no signature",
    }.items():
        with pytest.raises(ShardsmithError, match=f"{name}.*{complaint}"):
            load(name)
    assert load("unpooled.keras", (2, 8)).embed(frame(1, (2, 8))[None]).shape == (1, 48)
