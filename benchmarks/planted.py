"""Copies of every kind to plant among photos, and different images that look alike. The tests use them too."""

import io
import random
from collections.abc import Callable, Iterable

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

from shardsmith.images import likeness
from shardsmith.images.options import ImageOptions
from shardsmith.images.prepare import prepare_image

Change = Callable[[Image.Image, random.Random], Image.Image]


def opened(data: bytes) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")


def saved(image: Image.Image, quality: int = 90) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return buffer.getvalue()


def _cut(image, left, top, right, bottom):
    width, height = image.size
    return image.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


def _cropped(image, chance):
    return _cut(image, *(chance.uniform(0, 0.1) for _ in range(4)))


def _augmented(image, chance):
    """As an export with augmentations has it: cropped, flipped or turned, lit otherwise, and stretched to a square."""
    image = _cropped(image, chance)
    if (turn := chance.choice([None, *Image.Transpose])) is not None:
        image = image.transpose(turn)
    return ImageEnhance.Brightness(image).enhance(chance.uniform(0.75, 1.25)).resize((416, 416))


KINDS: dict[str, Change] = {
    "mirrored": lambda image, chance: chance.choice([ImageOps.mirror, ImageOps.flip])(image),
    "turned": lambda image, chance: image.rotate(chance.choice([90, 180, 270]), expand=True),
    "cropped": _cropped,
    "cropped by a whole tenth": lambda image, chance: _cut(image, 0.1, 0.1, 0.1, 0.1),
    "brightened by a quarter": lambda image, chance: ImageEnhance.Brightness(image).enhance(1.25),
    "halved": lambda image, chance: image.resize((image.width // 2, image.height // 2)),
    "quality 60": lambda image, chance: opened(saved(image, 60)),
    "augmented": _augmented,
}


def copy_of(data: bytes, kind: str, seed: int) -> bytes:
    return saved(KINDS[kind](opened(data), random.Random(f"{kind} {seed}")))


def signatures_of(files: Iterable[bytes]) -> np.ndarray:
    images = (prepare_image(data, ImageOptions()) for data in files)
    return likeness.stacked([likeness.signature(each.decoded, (each.height, each.width)) for each in images])


def with_noise(signatures: np.ndarray, deviation: float | np.ndarray = 0.5) -> np.ndarray:
    """Makes every row differ, by default as little as saving the image again would."""
    noisy = signatures.copy()
    waves = noisy[:, likeness.COEFFICIENTS].view(np.int8)
    noise = np.random.default_rng(0).standard_normal(waves.shape, np.float32) * np.reshape(deviation, (-1, 1))
    waves[:] = np.rint(waves + noise).clip(-127, 127)
    return noisy


def drawing(seed: int) -> Image.Image:
    """Draws strokes, shapes, a small mark, a number or a page of text on white. No two seeds give the same."""
    chance = random.Random(seed)
    image = Image.new("RGB", (256, 256), "white")
    pen = ImageDraw.Draw(image)

    def points(count, low=20, high=236):
        return [(chance.randint(low, high), chance.randint(low, high)) for _ in range(count)]

    match seed % 5:
        case 0:
            pen.line(points(chance.randint(4, 8)), "black", chance.randint(2, 6))
        case 1:
            for shape in chance.choices([pen.ellipse, pen.rectangle], k=3):
                xs, ys = map(sorted, zip(*points(2), strict=True))
                shape((xs[0], ys[0], xs[1] + 8, ys[1] + 8), chance.choice([None, "red", "blue"]), "black", 3)
        case 2:
            pen.line(points(7, 90, 166), "black", 3)
        case 3:
            pen.text((128, 128), f"{seed:04d}", "black", ImageFont.load_default(90), "mm")
        case 4:
            for top in range(20, 230, 18):
                words = ("".join(chance.choices("etaoinshrdlu", k=chance.randint(2, 8))) for _ in range(6))
                pen.text((20, top), " ".join(words)[: chance.randint(25, 36)], "black")
    return image
