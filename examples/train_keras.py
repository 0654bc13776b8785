"""Trains a small classifier on a dataset that has train and validation splits.

shardsmith demo demo && python examples/train_keras.py demo/dataset
"""

import sys

import keras

import shardsmith

SIZE = 32


def main(dataset, epochs=25):
    keras.utils.set_random_seed(0)
    classes = shardsmith.read_manifest(dataset).part("train").classes

    def batches(split, shuffle):
        pairs = shardsmith.load(dataset, split, as_supervised=True, image_size=SIZE, shuffle=shuffle, seed=0)
        return pairs.batch(16).prefetch(1)

    model = keras.Sequential(
        [
            keras.Input((SIZE, SIZE, 3)),
            keras.layers.Rescaling(1 / 255),
            keras.layers.Conv2D(16, 5, strides=2, activation="relu"),
            keras.layers.Conv2D(32, 5, strides=2, activation="relu"),
            keras.layers.GlobalMaxPooling2D(),
            keras.layers.Dense(max(classes.values()) + 1, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.004), "sparse_categorical_crossentropy", metrics=["accuracy"])
    model.fit(batches("train", shuffle=True), epochs=epochs, shuffle=False, verbose=2)
    _, accuracy = model.evaluate(batches("validation", shuffle=False), verbose=0)
    print(f"validation accuracy: {accuracy:.0%}")
    return accuracy


if __name__ == "__main__":
    main(sys.argv[1])
