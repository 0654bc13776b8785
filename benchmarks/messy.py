"""Draws a small dataset with every common fault: python -m benchmarks messy FOLDER

The README's picture is the report of this dataset. With --copies it is one to clean instead: class folders with no
splits, which hold copies of every kind and some poor images.
"""

import argparse
import io
import itertools
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from benchmarks import planted

HOSTILE_NAME = "<img src=x onerror=alert(1)>.jpg"

_SIZE = (320, 240)
_PALETTES = {  # the sky's top and horizon, then the far and the near ground
    "mountains": ((70, 120, 200), (235, 215, 200), (140, 150, 185), (40, 50, 85)),
    "desert": ((235, 130, 90), (255, 225, 160), (225, 160, 95), (140, 70, 45)),
    "forest": ((120, 185, 220), (235, 245, 225), (115, 175, 135), (20, 75, 55)),
    "night": ((12, 14, 50), (95, 75, 150), (60, 55, 115), (12, 12, 35)),
}
_JAGGEDNESS = {"mountains": 9, "desert": 4, "forest": 22, "night": 6}


def scene(kind, seed):
    chance = random.Random(f"{kind}/{seed}")
    width, height = (2 * side for side in _SIZE)
    top, horizon, far, near = (np.array(colour) + chance.uniform(-25, 25) for colour in _PALETTES[kind])
    sky = np.linspace(top, horizon, height).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(sky[:, None].repeat(width, 1))
    pen = ImageDraw.Draw(image)
    pen.circle((chance.uniform(60, width - 60), chance.uniform(50, 170)), chance.uniform(25, 60), (255, 246, 215))
    for layer, colour in enumerate(np.linspace(far, near, 3).clip(0, 255).astype(int).tolist()):
        slope = chance.uniform(-90, 90)
        ridge = [
            (x, 230 + 80 * layer + slope * (2 * x / width - 1) + chance.uniform(-55, 55))
            for x in np.linspace(0, width, _JAGGEDNESS[kind]).tolist()
        ]
        pen.polygon([*ridge, (width, height), (0, height)], tuple(colour))
    return image.reduce(2)


def draw_dataset(folder):
    def save(name, image, quality=90, keep=None):
        image.save(buffer := io.BytesIO(), "JPEG", quality=quality)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(buffer.getvalue()[:keep])

    for kind, count in {"mountains": 16, "desert": 12, "forest": 9}.items():
        for number in range(count):
            save(f"train/{kind}/{number:02d}.jpg", scene(kind, number))
    for number in range(2):
        save(f"train/night/{number:02d}.jpg", scene("night", number))
    for kind in _PALETTES:
        for number in (50, 51):
            save(f"validation/{kind}/{number}.jpg", scene(kind, number))
    save("validation/desert/copy.jpg", scene("desert", 3))
    save("validation/mountains/small.jpg", scene("mountains", 5).reduce(2), quality=60)
    save("train/mountains/misfiled.jpg", scene("forest", 1))
    save("train/forest/cut_off.jpg", scene("forest", 60), keep=2000)
    save("train/desert/for_print.jpg", scene("desert", 61).convert("CMYK"))
    save(f"train/forest/{HOSTILE_NAME}", scene("forest", 62))
    return folder


POOR = {
    "blank": lambda image: Image.new("RGB", image.size, "white"),
    "very_dark": lambda image: image.point(lambda level: level // 10),
    "washed_out": lambda image: image.point(lambda level: 225 + level // 10),
    "tiny": lambda image: image.resize((24, 18)),
    "odd_shape": lambda image: image.resize((600, 60)),
}


def draw_copies(folder, originals=None):
    """Names each file <number of its original>_<what it is>.jpg. It takes up to 125 `originals`."""
    kinds = ["mountains"] * 3 + ["desert"] * 2 + ["forest"]  # so that the classes differ in size
    scenes = (scene(kinds[number % len(kinds)], number) for number in range(65))
    images = list(itertools.islice(originals or scenes, 125))
    files = {}
    for number, image in enumerate(images):
        name = f"{kinds[number % len(kinds)]}/{number:03d}"
        if number < len(POOR):
            reason, spoil = list(POOR.items())[number]
            files[f"{name}_{reason}"] = planted.saved(spoil(image))
            continue
        files[f"{name}_original"] = data = planted.saved(image)
        if number % 2:
            kind = ["exact", *planted.KINDS][number // 2 % (len(planted.KINDS) + 1)]
            files[f"{name}_{kind.replace(' ', '_')}"] = data if kind == "exact" else planted.copy_of(data, kind, number)
    files["forest/006_misfiled"] = files["mountains/006_original"]
    files["desert/999_cut_off"] = data[:2000]
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.jpg").write_bytes(data)
    return folder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--copies", action="store_true")
    options = parser.parse_args()
    (draw_copies if options.copies else draw_dataset)(options.folder)
