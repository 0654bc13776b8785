"""A table with further columns and a target, and captions beside the images, against plain class folders."""

import csv
import random

from benchmarks import harness

FOLDERS = "Class folders"
MOST = 1.3  # times the folders' time
_WORDS = ("a", "dog", "child", "runs", "on", "the", "beach", "near", "two", "red", "boats,", "café")


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    options = parser.parse_args()
    with harness.scratch(options.scratch) as work:
        sources, output = harness.source_photos(options.photos, work), work / "output"
        images = harness.link_classes(sources, work / "images", options.count)
        captioned = harness.link_classes(sources, work / "captioned", options.count)
        describe(captioned, captioned / "table.csv")
        inputs = {
            FOLDERS: [images],
            "A table, `--columns all --target price`": [captioned / "table.csv", "--columns=all", "--target=price"],
            "NAME.txt, `--target caption`": [captioned, "--target=caption"],
        }
        commands = {
            name: harness.shardsmith("classification", "--output", output, "--input", *arguments)
            for name, arguments in inputs.items()
        }
        results = harness.compare(commands, output, options.repeats)
    harness.print_machine()
    harness.print_measurements(results)
    ratios = {name: run.seconds / results[FOLDERS].seconds for name, run in results.items() if name != FOLDERS}
    harness.print_targets((name, f"at most {MOST}", f"{ratio:.2f}", ratio <= MOST) for name, ratio in ratios.items())


def describe(images, table):
    """Writes a caption beside each image, and a table with a column of each type and some gaps."""
    chance, paths = random.Random(0), sorted(images.glob("*/*"))
    with table.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["path", "label", "price", "age", "latitude", "site", "caption"])
        for path in paths:
            caption = " ".join(chance.choices(_WORDS, k=12))
            path.with_suffix(".txt").write_text(caption, encoding="utf-8")
            age = chance.randrange(90) if chance.random() < 0.9 else ""
            numbers = (f"{chance.uniform(1, 999):.2f}", age, chance.uniform(-90, 90), f"{chance.randrange(40):03d}")
            rows.writerow([path.relative_to(images), path.parent.name, *numbers, caption])


if __name__ == "__main__":
    main()
