"""As many images as ImageNet's training set, but small, in 1,000 folders into 1024 shards."""

import os

import numpy as np
from PIL import Image

from benchmarks import harness

_CLASSES = 1000
_SHARDS = 1024
_DISTINCT = 2000  # also keeps each file far below any file system's limit on hard links


def small_images(folder):
    folder.mkdir()
    chance = np.random.default_rng(0)
    for number in range(_DISTINCT):
        Image.fromarray(chance.integers(0, 256, (4, 4, 3), np.uint8)).resize((32, 32)).save(folder / f"{number}.jpg")
    return [str(path) for path in sorted(folder.iterdir())]


def link_synsets(sources, folder, count):
    for position in range(_CLASSES):
        synset = f"n{position:08d}"
        (target := folder / "train" / synset).mkdir(parents=True)
        for number in range(position, count, _CLASSES):
            source = sources[(2 * position + number // _CLASSES % 2) % len(sources)]  # copies stay in one class
            os.link(source, f"{target}/{synset}_{number}.JPEG")
    return folder


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--count", type=int, default=1_281_167)
    options = parser.parse_args()
    results = {}
    with harness.scratch(options.scratch) as work:
        sources, output = small_images(work / "sources"), work / "output"
        for count in (options.count // 10, options.count):
            folder = link_synsets(sources, work / str(count), count)
            command = harness.shardsmith("imagenet", "--input", folder, "--output", output, "--allow_partial")
            results |= harness.compare({f"{count:,} images": command}, output, options.repeats)
        shards = len(list(output.glob("train-*")))
        written = sum(path.read_bytes().count(b"\n") for path in output.glob("_meta/index/*"))

    tenth, whole = results.values()
    ratio, expected = whole.seconds / tenth.seconds, (options.count, _SHARDS)
    form = "{:,} in {}".format
    harness.print_machine()
    harness.print_measurements(results)
    harness.print_targets(
        [
            ("Records and shards", form(*expected), form(written, shards), (written, shards) == expected),
            ("Largest process", "at most 1,500 MB", f"{whole.megabytes:,.0f} MB", whole.megabytes <= 1500),
            ("Time over a tenth's", "at most 12", f"{ratio:.1f}", ratio <= 12),
        ]
    )


if __name__ == "__main__":
    main()
