"""A download in ImageNet's form, with any number of small images that all differ, but for some planted copies."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import simplejpeg

COPY_EVERY = 100  # such an image is a copy of the one before it: in turn an exact one and a mirrored one
BOXES = "LOC_train_solution.csv"

_CLASSES = 1000
_BOXED_SHARE = 0.425  # as in ILSVRC2012's training set
_SIDE, _WAVES = 32, 16
_COSINES = np.cos(np.pi * np.outer(np.arange(_SIDE) + 0.5, np.arange(_WAVES)) / _SIDE).astype(np.float32)
_AMPLITUDES = (30 / np.hypot(*np.indices((_WAVES, _WAVES))).clip(min=1)).astype(np.float32)  # fall as a photo's do


def _jpegs(seed: int, count: int) -> Iterator[bytes]:
    waves = np.random.default_rng(seed).standard_normal((count, _WAVES, _WAVES), np.float32) * _AMPLITUDES
    pixels = (128 + _COSINES @ waves @ _COSINES.T).clip(0, 255).astype(np.uint8)[..., None].repeat(3, 3)
    for turn, number in enumerate(range(COPY_EVERY - 1, count, COPY_EVERY)):
        pixels[number] = pixels[number - 1, :, :: -1 if turn % 2 else 1]
    return (simplejpeg.encode_jpeg(image, 80, colorsubsampling="420") for image in pixels)


def write(folder: Path, count: int) -> None:
    """Writes a folder for each class in `train`, and last a table of boxes as Kaggle's."""
    classes = min(_CLASSES, -(-count // 1000))
    rows = ["ImageId,PredictionString\n"]
    for position in range(classes):
        synset, size = f"n{position:08d}", len(range(position, count, classes))
        (images := folder / "train" / synset).mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(_jpegs(position, size)):
            (images / f"{synset}_{number}.JPEG").write_bytes(data)
        rows += [f"{synset}_{number},{synset} 2 3 28 29\n" for number in range(int(size * _BOXED_SHARE))]
    (folder / BOXES).write_text("".join(rows))
