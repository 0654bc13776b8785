"""Trains a stateful LSTM from `shardsmith.load_sequences`, on a task that one window cannot solve.

Each recording is a run of red, green and blue frames, and every frame's label is the colour that the recording
began with. After the first window only the LSTM's state holds the answer, and a state left over from the row's
last recording holds a wrong one. So the model needs both rows that continue and `reset`.

    python examples/stateful_lstm.py
"""

import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image

import shardsmith
from beam_pipelines import sequences

COLOURS = ("red", "lime", "blue")
RECORDINGS, FRAMES, SIDE = 128, 17, 2
LENGTH, BATCH = 4, 16


def draw_recordings(folder):
    chance = np.random.default_rng(0)
    for number in range(RECORDINGS):
        recording = folder / f"take_{number}"
        recording.mkdir(parents=True)
        colours = chance.integers(len(COLOURS), size=FRAMES)
        for frame, colour in enumerate(colours):
            Image.new("RGB", (SIDE, SIDE), COLOURS[colour]).save(recording / f"{frame}.png")
        (recording / "labels.csv").write_text("".join(f"{frame}.png,{colours[0]}\n" for frame in range(FRAMES)))


def build_model():
    lstm = keras.layers.LSTM(32, stateful=True, return_sequences=True)
    model = keras.Sequential(
        [
            keras.Input(batch_shape=(BATCH, LENGTH, SIDE, SIDE, 3)),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Reshape((LENGTH, -1)),
            lstm,
            keras.layers.Dense(len(COLOURS)),
        ]
    )
    return model, lstm


def clear_rows(lstm, reset):
    """Keras's `reset_state` clears every row, but rows begin their recordings at different times."""
    for state in lstm.states:
        state.assign(tf.where(reset[:, None], 0.0, state))


def train(model, lstm, batches, epochs):
    optimizer = keras.optimizers.Adam(0.01, clipnorm=1.0)

    @tf.function
    def step(inputs, targets, reset):
        clear_rows(lstm, reset)
        with tf.GradientTape() as tape:
            logits = model(inputs, training=True)
            # An idle row's targets are all zero, so it adds nothing to the loss.
            loss = -tf.reduce_mean(targets * tf.nn.log_softmax(logits))
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)

    for batch in batches.cache().repeat(epochs):
        step(*batch)


def accuracy(model, lstm, batches, rows_to_clear):
    """Gives the accuracy on the windows that continue a recording, where the answer is not in the frames."""
    right = []
    for inputs, targets, reset in batches:
        clear_rows(lstm, rows_to_clear(reset))
        right.append((np.argmax(model(inputs), -1) == np.argmax(targets, -1))[~reset.numpy()])
    return float(np.concatenate(right).mean())


def main(epochs=40):
    keras.utils.set_random_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        frames, dataset = Path(folder, "frames"), Path(folder, "dataset")
        draw_recordings(frames)
        sequences.run(frames, dataset, splits="train=0.625,validation=0.375")
        training, validation = (
            shardsmith.load_sequences(dataset, split, LENGTH, BATCH, stride=1) for split in ("train", "validation")
        )
        model, lstm = build_model()
        train(model, lstm, training, epochs)
        ways = {"where reset says": lambda reset: reset, "before every window": tf.ones_like, "never": tf.zeros_like}
        scores = {when: accuracy(model, lstm, validation, rows) for when, rows in ways.items()}
    for when, score in scores.items():
        print(f"Clearing the state {when}: {score:.0%} right")
    return scores


if __name__ == "__main__":
    main()
