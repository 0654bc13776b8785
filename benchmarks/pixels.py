"""The glow, paired and segmentation jobs, each beside a serial TensorFlow loop that does what the old script does."""

import os
import shutil

import numpy as np
from PIL import Image

from benchmarks import harness

RES = 64
GLOW_SHARDS = {"train": 2000, "valid": 80}
KEYS = ("amp", "phs", "img", "depth")

COUNTS = {"glow": 100_000, "paired": 200, "segmentation": 500}
_SPEEDUPS = {"glow": 2.5, "paired": 8, "segmentation": 3}
_MEGABYTES = 600
_OLD = "old loop"


def place(target):
    target.parent.mkdir(parents=True, exist_ok=True)
    return target


def make_glow(photos, folder, count):
    """Each file is a mosaic of four crops, so that all differ, as in the real dataset."""
    import cv2

    shrunk = [cv2.resize(cv2.imread(str(path)), (RES, RES), interpolation=cv2.INTER_AREA) for path in photos]
    half, chance = RES // 2, np.random.default_rng(0)
    for split in GLOW_SHARDS:
        (folder / f"{split}_{RES}x{RES}").mkdir(parents=True)
    for number in range(count):
        places = chance.integers(0, (len(shrunk), half, half), (4, 3))
        crops = [shrunk[photo][top : top + half, left : left + half] for photo, top, left in places]
        pixels = np.vstack([np.hstack(crops[:2]), np.hstack(crops[2:])])
        split = "valid" if number % 27 == 0 else "train"
        target = folder / f"{split}_{RES}x{RES}" / f"{number:07d}.png"
        cv2.imwrite(str(target), pixels, [cv2.IMWRITE_PNG_COMPRESSION, 6])
    return {"Shardsmith": ("--res", RES, "--write")}


def make_paired(photos, folder, count):
    """Float32 with ZIP compression. Grain fills the low bits, as in a rendering."""
    import OpenEXR

    distinct = []
    for number, path in enumerate(photos[:41]):
        levels = np.asarray(Image.open(path).convert("RGB").resize((384, 384)), np.float32)
        pixels = (levels + np.random.default_rng(number).random(levels.shape, np.float32)) / 256
        distinct.append(place(folder / "sources" / f"{number}.exr"))
        header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
        OpenEXR.File(header, {"RGB": pixels}).write(str(distinct[-1]))
    for number in range(count):
        for column, key in enumerate(KEYS):
            source = distinct[(number + column * (1 + number // len(distinct))) % len(distinct)]
            os.link(source, place(folder / key / f"{number:05d}.exr"))
    keys = ("--keys", ",".join(KEYS))
    return {"Shardsmith": keys, "Shardsmith, `--single_file`": (*keys, "--single_file", "train.tfrecord")}


def make_segmentation(photos, folder, count):
    for number in range(count):
        source = photos[number % len(photos)]
        os.link(source, place(folder / "JPEGImages" / f"{number:05d}.jpg"))
        blobs = Image.fromarray(np.random.default_rng(number).integers(0, 256, (3, 4), np.uint8))
        with Image.open(source) as photo:
            mask = blobs.resize(photo.size, Image.Resampling.BICUBIC).point(lambda level: level // 52 * 5).convert("P")
        mask.save(place(folder / "SegmentationClass" / f"{number:05d}.png"))
    return {"Shardsmith": ("--layout", "ids-float", "--compression", "zlib")}


MAKERS = {"glow": make_glow, "paired": make_paired, "segmentation": make_segmentation}


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--scale", type=float, default=1, help=f"multiplies the input sizes, {COUNTS}")
    parser.add_argument("--jobs", nargs="+", choices=COUNTS, default=list(COUNTS))
    options = parser.parse_args()
    results, targets = {}, []
    with harness.scratch(options.scratch) as work:
        photos = harness.source_photos(options.photos, work)
        folder, output = work / "input", work / "output"
        for job in options.jobs:
            count = max(2, round(COUNTS[job] * options.scale))
            commands = {
                title: harness.shardsmith(job, "--input", folder, "--output", output, *flags)
                for title, flags in MAKERS[job](photos, folder, count).items()
            }
            commands[_OLD] = harness.module("benchmarks.pixels_baselines", job, folder, output)
            measured = harness.compare(commands, output, options.repeats)
            shutil.rmtree(folder)
            results |= {f"{job}, {count:,} samples: {title}": run for title, run in measured.items()}
            old = measured.pop(_OLD)
            for title, run in measured.items():
                name, speed = title.replace("Shardsmith", job), old.seconds / run.seconds
                least, peak = _SPEEDUPS[job], run.megabytes
                targets.append(
                    (f"{name}: speed over the old loop's", f"at least {least}", f"{speed:.2f}", speed >= least)
                )
                targets.append(
                    (f"{name}: largest process", f"at most {_MEGABYTES} MB", f"{peak:.0f} MB", peak <= _MEGABYTES)
                )

    harness.print_machine()
    harness.print_measurements(results)
    harness.print_targets(targets)


if __name__ == "__main__":
    main()
