"""Appending 1% more photos, against a first run and against listing alone."""

import os
import shutil

from benchmarks import harness

_FIRST, _LISTING = "First run", "Listing alone (`--plan`)"
_NOTHING, _APPEND = "`--append`, nothing new", "`--append`, 1% more"


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--count", type=int, default=20_000)
    options = parser.parse_args()
    more = max(1, options.count // 100)
    runs = {name: [] for name in (_FIRST, _LISTING, _NOTHING, _APPEND)}
    with harness.scratch(options.scratch) as work:
        sources = harness.source_photos(options.photos, work)
        images, output = harness.link_classes(sources, work / "images", options.count), work / "output"
        command = harness.shardsmith("classification", "--input", images, "--output", output, "--num_shards", 16)
        late = images / "class_0000" / "late"

        def shards():
            return {(path.name, path.stat().st_mtime_ns, path.stat().st_size) for path in output.glob("*.tfrecord")}

        for _ in range(options.repeats):
            shutil.rmtree(late, ignore_errors=True)
            runs[_FIRST].append(harness.measure(command, clear=output))
            runs[_NOTHING].append(harness.measure([*command, "--append"]))
            before = shards()
            late.mkdir()
            for number in range(more):
                os.link(sources[number % len(sources)], late / f"{number:07d}.jpg")
            runs[_LISTING].append(harness.measure([*command, "--plan"]))
            runs[_APPEND].append(harness.measure([*command, "--append"]))
            after = shards()

    results = {name: harness.median(measured) for name, measured in runs.items()}
    harness.print_machine()
    harness.print_measurements(results)
    harness.print_targets(targets(results, before, after))


def targets(results, before, after):
    seconds = {name: run.seconds for name, run in results.items()}
    work = seconds[_FIRST] - seconds[_LISTING]
    for measure, baseline in (("listing alone", _LISTING), ("an append of nothing", _NOTHING)):
        share = (seconds[_APPEND] - seconds[baseline]) / work
        yield f"Time beyond {measure}, of a first run's work", "about 1%: under 2%", f"{share:.1%}", share < 0.02
    written = sum(size for *_, size in after - before) / sum(size for *_, size in before)
    yield "Shard bytes written, of a first run's", "about 1%: under 2%", f"{written:.1%}", 0 < written < 0.02
    yield "Old shards touched", "0", str(len(before - after)), before <= after


if __name__ == "__main__":
    main()
