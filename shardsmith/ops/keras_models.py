"""Loads a Keras network, a Keras file or a SavedModel. Importing this imports TensorFlow."""

import hashlib
import sys
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from shardsmith.errors import ShardsmithError, UsageError
from shardsmith.ops.model_files import Model, ModelFiles, Size, blaming_model, local_copy
from shardsmith.ops.networks import NETWORKS

_TRIAL_SIZES = ((224, 224), (288, 352))


def load(source: str, size: Size | None, files: ModelFiles) -> Model:
    for gpu in tf.config.list_physical_devices("GPU"):  # or the first process on a worker takes all its memory
        with suppress(RuntimeError):  # the GPU is in use already
            tf.config.experimental.set_memory_growth(gpu, True)
    digest, function, spec = _from_files(source, files) if files else _from_name(source, size)

    if spec.shape.rank != 4 or spec.shape[3] not in (None, 1, 3):
        raise ShardsmithError(
            f"--model {source} takes {spec.shape}. It must take images: (batch, height, width, 3 or 1)."
        )
    own_size = (spec.shape[1], spec.shape[2]) if spec.shape[1] and spec.shape[2] else None
    if size and own_size and size != own_size:
        raise UsageError(f"--model {source} takes images of {own_size[0]}x{own_size[1]}. Drop --size.")
    size = size or own_size
    embed = _batched(source, function, spec)
    lengths = {embed(np.zeros((1, *trial, 3), np.uint8)).shape[1] for trial in ([size] if size else _TRIAL_SIZES)}
    if len(lengths) > 1:
        raise UsageError(f"The output of --model {source} grows with the image. Give --size, or pool in the model.")
    return Model(digest, size, lengths.pop(), embed)


def _from_name(name: str, size: Size | None) -> tuple[str, Callable[..., Any], tf.TensorSpec]:
    module, side = NETWORKS[name]
    shape = (*(size or (side, side)), 3)
    fix = "Keras downloads the weights once, into ~/.keras/models. Without a network, give a saved model's path."
    with blaming_model(f"Keras could not build {name}", fix), redirect_stdout(sys.stderr):
        network = getattr(keras.applications, name)(include_top=False, pooling="avg", input_shape=shape)
    preprocess = getattr(keras.applications, module).preprocess_input
    hasher = hashlib.sha256(name.encode())
    for weights in network.get_weights():
        hasher.update(weights.tobytes())
    spec = tf.TensorSpec((None, *shape), tf.float32)
    return hasher.hexdigest(), lambda images: network(preprocess(images), training=False), spec


def _from_files(source: str, files: ModelFiles) -> tuple[str, Callable[..., Any], tf.TensorSpec]:
    fix = "Save it with model.save('m.keras'), or with model.export('m') if it has custom layers."
    with local_copy(source, files) as (digest, copy), blaming_model(f"--model {source} cannot be loaded", fix):
        function, specs = _open_saved_model(copy) if files[0][0] else _open_keras(copy)
    if len(specs) != 1:
        raise ShardsmithError(f"--model {source} has {len(specs)} inputs. It must have one, for a batch of images.")
    return digest, function, specs[0]


def _open_keras(path: str) -> tuple[Callable[..., Any], list[tf.TensorSpec]]:
    model = keras.saving.load_model(path, compile=False)
    specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in model.inputs]
    return lambda images: model(images, training=False), specs


def _open_saved_model(folder: str) -> tuple[Callable[..., Any], list[tf.TensorSpec]]:
    model = tf.saved_model.load(folder)
    if not model.signatures:
        raise ValueError("it has no signature")
    name = "serving_default" if "serving_default" in model.signatures else min(model.signatures)
    specs = model.signatures[name].structured_input_signature[1]
    # Through `model`, because a signature does not keep its variables alive.
    return lambda images: model.signatures[name](**dict.fromkeys(specs, images)), list(specs.values())


def _batched(source: str, function: Callable[..., Any], spec: tf.TensorSpec) -> Callable[[np.ndarray], np.ndarray]:
    fixed_batch, height, width, channels = spec.shape

    # Pixels travel as bytes and are cast on the device.
    @tf.function(input_signature=[tf.TensorSpec((fixed_batch, height, width, 3), tf.uint8)], autograph=False)
    def forward(pixels: tf.Tensor) -> tf.Tensor:
        images = tf.cast(pixels, tf.float32)
        if channels == 1:
            images = tf.round(tf.image.rgb_to_grayscale(images))
        outputs = tf.nest.flatten(function(tf.cast(images, spec.dtype)))
        if len(outputs) != 1:
            raise ShardsmithError(f"--model {source} has {len(outputs)} outputs. Save it with just the one to store.")
        return tf.reshape(tf.cast(outputs[0], tf.float32), (tf.shape(pixels)[0], -1))

    def embed(pixels: np.ndarray) -> np.ndarray:
        what = f"--model {source} failed on images of {pixels.shape[1]}x{pixels.shape[2]}"
        with blaming_model(what, "Give a --size that it accepts."):
            if not fixed_batch:
                return forward(pixels).numpy()
            padded = np.pad(pixels, [(0, -len(pixels) % fixed_batch), (0, 0), (0, 0), (0, 0)])
            batches = np.split(padded, len(padded) // fixed_batch)
            return np.concatenate([forward(batch).numpy() for batch in batches])[: len(pixels)]

    return embed
