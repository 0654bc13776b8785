"""Draws a small labelled dataset of shapes, converts it and verifies the result."""

import io
import logging
import random
from collections.abc import Sequence

from beam_pipelines import launch
from beam_pipelines.command import running
from beam_pipelines.command.arguments import Parser
from beam_pipelines.command.tools import verify
from shardsmith import storage
from shardsmith.jobs.classification import Classification

logger = logging.getLogger(__name__)

_CORNERS = {"circle": 48, "square": 4, "triangle": 3}
_IMAGES_PER_CLASS = {"train": 80, "validation": 20}


def main(words: Sequence[str]) -> int:
    parser = Parser("demo", description=__doc__)
    parser.add_argument("folder", nargs="?", default="demo", help="gets images/ and dataset/ (default: demo)")
    folder = storage.normalize(parser.parse_args(words).folder)
    images, dataset = storage.join(folder, "images"), storage.join(folder, "dataset")
    logger.info("Drawing shapes in %s", images)
    draw_dataset(images)
    summary = launch.run_job(Classification(input=images, output=dataset, num_shards={"train": 4, "validation": 1}))
    status = verify.main([dataset])
    if summary and not status:
        running.say_how_to_load(summary)
    return status


def draw_dataset(folder: str) -> None:
    """Draws the images, and leaves alone any that are there already."""
    for split, count in _IMAGES_PER_CLASS.items():
        for shape in _CORNERS:
            for number in range(count):
                key = f"{split}/{shape}/{shape}_{number:03d}.jpg"
                if not storage.stat(path := storage.join(folder, key)):
                    storage.write_bytes(path, _draw(shape, random.Random(key)))


def _draw(shape: str, chance: random.Random) -> bytes:
    from PIL import Image, ImageDraw

    def colour(least: int, most: int) -> tuple[int, ...]:
        return tuple(chance.randint(least, most) for _ in range(3))

    size = (chance.randint(96, 128), chance.randint(96, 128))
    image = Image.new("RGB", size, colour(0, 80))
    outline = (size[0] / 2 + chance.uniform(-12, 12), size[1] / 2 + chance.uniform(-12, 12), chance.uniform(26, 36))
    ImageDraw.Draw(image).regular_polygon(outline, _CORNERS[shape], chance.uniform(-20, 20), colour(150, 255))
    image.save(encoded := io.BytesIO(), "JPEG", quality=90)
    return encoded.getvalue()
