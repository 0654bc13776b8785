"""How many planted copies are found, how many false pairs, and what the report and the hashes cost."""

import itertools
import json
import shutil
import sys

from PIL import Image, ImageOps

from benchmarks import harness

_COPIES = {  # the divisor of each side, the format and the quality
    "halved": (2, "JPEG", 90),
    "quality 60": (1, "JPEG", 60),
    "halved at quality 60": (2, "JPEG", 60),
    "quartered": (4, "JPEG", 75),
    "as PNG": (1, "PNG", None),
}
_TARGETED = ("halved", "quality 60")

# The product has no switch for this. Its workers are forked, so they inherit the change.
_WITHOUT_REPORT = """
import sys
from beam_pipelines import cli
from shardsmith.core import encoding
from shardsmith.engine import staging
from shardsmith.report import building
encoding.without_pixels = staging.without_pixels = lambda record, source=None: record._replace(image=None)
building.make_report = lambda draft, notes: building.Report()
cli.main(sys.argv[1:])
"""


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--count", type=int, default=20_000, help="files to time; 0 leaves the timing out")
    options = parser.parse_args()
    with harness.scratch(options.scratch) as work:
        sources = harness.source_photos(options.photos, work)
        found = {kind: plant_and_find(sources, work / "planted", *recipe) for kind, recipe in _COPIES.items()}
        times = measure_cost(sources, work, options.count, options.repeats) if options.count else {}

    harness.print_machine()
    rows = [(kind, f"{hits} of {len(sources)}", false) for kind, (hits, false) in found.items()]
    harness.print_table(("Planted copy", "Found", "False pairs"), rows)
    recalls = {kind: found[kind][0] / len(sources) for kind in _TARGETED}
    targets = [(f"Copies found: {kind}", "at least 95%", f"{part:.1%}", part >= 0.95) for kind, part in recalls.items()]
    false_pairs = sum(false for _, false in found.values())
    targets.append(("False pairs", "none", str(false_pairs), not false_pairs))
    if times:
        harness.print_measurements(times)
        full, bare = (run.seconds for run in times.values())
        share = (full - bare) / full
        targets.append(("Report and hashes, share of the time", "at most 10%", f"{share:.1%}", share <= 0.1))
    harness.print_targets(targets)


def plant_and_find(sources, folder, divisor, format, quality):
    """Each photo is a class of its own, so a false pair shows as a conflict even inside one split."""
    shutil.rmtree(folder, ignore_errors=True)
    for number, source in enumerate(sources):
        original, copy = (folder / "images" / split / str(number) for split in ("train", "validation"))
        original.mkdir(parents=True)
        copy.mkdir(parents=True)
        shutil.copyfile(source, original / "original.jpg")
        with Image.open(source) as photo:
            image = ImageOps.exif_transpose(photo).convert("RGB")
        image = image.resize((image.width // divisor, image.height // divisor))
        image.save(copy / f"copy.{format.lower()}", format, quality=quality, compress_level=1)
    harness.measure(harness.shardsmith("classification", "--input", folder / "images", "--output", folder / "out"))
    groups = [json.loads(line) for line in (folder / "out/_meta/duplicates.jsonl").read_text().splitlines()]
    same = [first == second for group in groups for first, second in itertools.combinations(group["labels"], 2)]
    return same.count(True), same.count(False)


def measure_cost(sources, work, count, repeats):
    images, output = harness.link_classes(sources, work / "images", count), work / "output"
    words = list(map(str, ("classification", "--input", images, "--output", output, "--num_shards", 16)))
    commands = {
        "With report and hashes": harness.shardsmith(*words),
        "Without": [sys.executable, "-c", _WITHOUT_REPORT, *words],
    }
    times = harness.compare(commands, output, repeats)
    lines = next(output.glob("_meta/sources/*.jsonl")).read_text()
    if "phash" in lines or (output / "_meta/report.html").exists():
        raise SystemExit("The hashes could not be switched off, which needs Linux's fork. Use --count 0.")
    return times


if __name__ == "__main__":
    main()
