"""Appending 1% more photos, against a first run and against listing alone."""

import shutil

from benchmarks import harness

FIRST, LISTING = "First run", "Listing alone (`--plan`)"
NOTHING, APPEND = "`--append`, nothing new", "`--append`, 1% more"


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--count", type=int, default=20_000)
    options = parser.parse_args()
    with harness.scratch(options.scratch) as work:
        sources = harness.source_photos(options.photos, work)
        results, before, after = measure(sources, work / "images", work / "output", options.count, options.repeats)
    harness.print_machine()
    harness.print_measurements(results)
    harness.print_targets(targets(results, before, after))


def measure(sources, images, output, count, repeats, *flags):
    """Returns the measurements, and the shards before and after the append."""
    harness.link_classes(sources, images, count, classes=min(100, count // 50 + 1))
    command = harness.shardsmith("classification", "--input", images, "--output", output, "--num_shards", 16, *flags)
    listing = harness.shardsmith("classification", "--input", images, "--plan")  # with no dataset to compare with
    late = images / "class_0000" / "late"
    runs = {name: [] for name in (FIRST, LISTING, NOTHING, APPEND)}

    def shards():
        return {(path.name, path.stat().st_mtime_ns, path.stat().st_size) for path in output.glob("*.tfrecord")}

    for _ in range(repeats):
        shutil.rmtree(late, ignore_errors=True)
        runs[FIRST].append(harness.measure(command, clear=output))
        runs[NOTHING].append(harness.measure([*command, "--append"]))
        before = shards()
        late.mkdir()
        for number in range(max(1, count // 100)):
            # A link would change the ctime of every other link to that photo, and all would be read again.
            shutil.copy(sources[number % len(sources)], late / f"{number:07d}.jpg")
        runs[LISTING].append(harness.measure(listing))
        runs[APPEND].append(harness.measure([*command, "--append"]))
    return {name: harness.median(measured) for name, measured in runs.items()}, before, shards()


def targets(results, before, after):
    seconds = {name: run.seconds for name, run in results.items()}
    work = seconds[FIRST] - seconds[LISTING]
    for measure, baseline in (("listing alone", LISTING), ("an append of nothing", NOTHING)):
        share = (seconds[APPEND] - seconds[baseline]) / work
        yield f"Time beyond {measure}, of a first run's work", "about 1%: under 2%", f"{share:.1%}", share < 0.02
    written = sum(size for *_, size in after - before) / sum(size for *_, size in before)
    yield "Shard bytes written, of a first run's", "about 1%: under 2%", f"{written:.1%}", 0 < written < 0.02
    yield "Old shards touched", "0", str(len(before - after)), before <= after


if __name__ == "__main__":
    main()
