"""`--encoding tensor` and `--tile`, each beside a bare pool of processes that decodes and writes as much."""

import os
import shutil

import numpy as np
import tifffile
from PIL import Image

from benchmarks import harness

TILE, OVERLAP = 512, 64
COUNTS = {"tensors": 600, "tiles": 32, "tiled_tensors": 12}
_DISTINCT = 4
_BARE = "bare pool"


def mosaic(photos, side, number):
    """Large pixels with a photo's detail."""
    canvas = Image.new("RGB", (side, side))
    corners = [(left, top) for top in range(0, side, 256) for left in range(0, side, 256)]
    for place, corner in enumerate(corners):
        with Image.open(photos[(number * len(corners) + place) % len(photos)]) as photo:
            canvas.paste(photo.resize((256, 256)), corner)
    return np.asarray(canvas)


def write_scene(path, pixels, bands):
    """Twelve bits in each band, compressed as GDAL's users do."""
    grain = np.random.default_rng(0).integers(0, 16, (*pixels.shape[:2], bands), np.uint16)
    scene = pixels[..., np.arange(bands) % 3] * np.uint16(16) + grain
    options = {"photometric": "minisblack", "planarconfig": "contig", "tile": (256, 256)}
    tifffile.imwrite(path, scene, compression="lzw", predictor=True, **options)


def link(originals, folder, count):
    folder.mkdir(parents=True)
    for number in range(count):
        original = originals[number % len(originals)]
        os.link(original, folder / f"{number:05d}{original.suffix}")


def make_tensors(photos, work, count):
    originals = [work / f"{number}.tif" for number in range(_DISTINCT)]
    for number, path in enumerate(originals):
        write_scene(path, mosaic(photos, 256, number), 13)
    link(originals, work / "input" / "field", count)
    return "classification", "--encoding", "tensor"


def make_tiles(photos, work, count, suffix=".jpg", side=4096):
    images, masks = ([work / f"{number}{ending}" for number in range(_DISTINCT)] for ending in (suffix, ".png"))
    for number, (image, mask) in enumerate(zip(images, masks, strict=True)):
        pixels = mosaic(photos, side, number)
        if suffix == ".tif":
            write_scene(image, pixels, 4)
        else:
            Image.fromarray(pixels).save(image, quality=92)
        Image.fromarray(pixels[::32, ::32, 0] // 43).resize((side, side), Image.Resampling.NEAREST).save(mask)
    link(images, work / "input" / "images", count)
    link(masks, work / "input" / "masks", count)
    return "segmentation", "--tile", TILE, "--tile_overlap", OVERLAP


def make_tiled_tensors(photos, work, count):
    return *make_tiles(photos, work, count, ".tif", 3072), "--encoding", "tensor"


MAKERS = {"tensors": make_tensors, "tiles": make_tiles, "tiled_tensors": make_tiled_tensors}


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--scale", type=float, default=1, help=f"multiplies the numbers of images, {COUNTS}")
    parser.add_argument("--ways", nargs="+", choices=COUNTS, default=list(COUNTS))
    parser.set_defaults(repeats=1)
    options = parser.parse_args()
    results, ratios = {}, []
    with harness.scratch(options.scratch) as work:
        photos = harness.source_photos(options.photos, work)
        for way in options.ways:
            count, folder, output = max(2, round(COUNTS[way] * options.scale)), work / way, work / "output"
            folder.mkdir()
            job, *flags = MAKERS[way](photos, folder, count)
            commands = {
                "Shardsmith": harness.shardsmith(job, "--input", folder / "input", "--output", output, *flags),
                _BARE: harness.module("benchmarks.rasters_baseline", way, folder / "input", output),
            }
            ours, bare = (measured := harness.compare(commands, output, options.repeats)).values()
            shutil.rmtree(folder)
            results |= {f"{way}, {count:,} images: {title}": run for title, run in measured.items()}
            ratios.append((way, f"{ours.seconds / bare.seconds:.2f}", f"{ours.megabytes / bare.megabytes:.2f}"))

    harness.print_machine()
    harness.print_measurements(results)
    harness.print_table(("Way", f"Time over the {_BARE}'s", "Largest process over its"), ratios)


if __name__ == "__main__":
    main()
