"""`--splits` and `--dedupe near` against a plain run, and at two sizes, on photos that really differ."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import simplejpeg
from PIL import Image

from benchmarks import harness

PLAIN, NEAR, TENTH, AGAIN = "Plain run", "`--dedupe near`", "`--dedupe near`, a tenth as many", "`--dedupe near` again"
SPLITS = "`--splits`"

_HEIGHT, _WIDTH = 376, 500
_COPY_EVERY = 20


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    options = parser.parse_args()
    with harness.scratch(options.scratch) as work:
        sources = harness.source_photos(options.photos, work)
        make_collages(sources, work / "images", options.count)
        make_collages(sources, work / "tenth", options.count // 10)
        results = measure(work, options.repeats)
    harness.print_machine()
    harness.print_measurements(results)
    harness.print_targets(targets(results, options.count))


def make_collages(sources, folder, count):
    """Each is four pieces of different photos, as links to one photo would be copies. One in twenty is mirrored too."""
    photos = [np.asarray(Image.open(path).convert("RGB").resize((_WIDTH, _HEIGHT))) for path in sources[:200]]

    def make(number):
        chance = random.Random(number)
        row, column = chance.randint(100, _HEIGHT - 100), chance.randint(130, _WIDTH - 130)
        pixels = np.empty((_HEIGHT, _WIDTH, 3), np.uint8)
        for rows in (slice(row), slice(row, None)):
            for columns in (slice(column), slice(column, None)):
                photo = chance.choice(photos)[:: chance.choice((1, -1)), :: chance.choice((1, -1))]
                height, width, _ = pixels[rows, columns].shape
                top, left = chance.randint(0, _HEIGHT - height), chance.randint(0, _WIDTH - width)
                pixels[rows, columns] = photo[top : top + height, left : left + width]
        path = folder / f"class_{number % 10}" / f"{number:07d}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(simplejpeg.encode_jpeg(pixels, 94))
        if number % _COPY_EVERY == 0:
            path.with_stem(f"{path.stem}_mirrored").write_bytes(simplejpeg.encode_jpeg(pixels[:, ::-1].copy(), 90))

    with ThreadPoolExecutor() as pool:
        list(pool.map(make, range(count)))


def measure(work, repeats):
    def command(input, *flags):
        return harness.shardsmith("classification", "--input", work / input, "--output", work / "output", *flags)

    commands = {TENTH: command("tenth", "--dedupe=near"), PLAIN: command("images")}
    commands[SPLITS] = command("images", "--splits=train=0.9,validation=0.1")
    results = harness.compare(commands | {NEAR: command("images", "--dedupe=near")}, work / "output", repeats)
    return results | {AGAIN: harness.measure(command("images", "--dedupe=near"))}


def targets(results, count):
    for measure, baseline, most in (("a plain run's", PLAIN, 2), ("that for a tenth as many", TENTH, 12)):
        ratio = results[NEAR].seconds / results[baseline].seconds
        yield f"Time of `--dedupe near`, to {measure}", f"at most {most}", f"{ratio:.2f}", ratio <= most
    planted = -(-count // _COPY_EVERY)
    dropped = int(re.search(r"([\d,]+) skipped", results[NEAR].log)[1].replace(",", ""))
    yield "Images dropped", f"the {planted:,} planted, less 5% at most", f"{dropped:,}", 0.95 <= dropped / planted <= 1


if __name__ == "__main__":
    main()
