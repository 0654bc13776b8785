"""What a run costs however little it has to do, and whether a few large images keep every core busy."""

from PIL import Image

from benchmarks import harness

_HELP, _SMALL = "`--help`", "200 photos"
_LARGE, _ONE_CORE = "8 photos of 48 megapixels to PNG, one shard", "The same on one core"


def main():
    options = harness.parser(__doc__).parse_args()
    with harness.scratch(options.scratch) as work:
        sources, output = harness.source_photos(options.photos, work), work / "output"
        small = harness.link_classes(sources, work / "small", 200, classes=4)
        (large := work / "large").mkdir()
        for number, source in enumerate(sources[:8]):
            Image.open(source).convert("RGB").resize((8000, 6000)).save(large / f"{number}.jpg", quality=95)
        convert = harness.shardsmith("classification", "--output", output, "--input")
        commands = {
            _HELP: harness.shardsmith("classification", "--help"),
            _SMALL: [*convert, str(small)],
            _LARGE: [*convert, str(large), "--num_shards=1", "--encoding=png"],
        }
        commands[_ONE_CORE] = [*commands[_LARGE], "--direct_num_workers=1"]
        results = harness.compare(commands, output, options.repeats)

    seconds = {name: run.seconds for name, run in results.items()}
    scaling = seconds[_ONE_CORE] / seconds[_LARGE]
    harness.print_machine()
    harness.print_measurements(results)
    harness.print_targets(
        [
            (_HELP, "under 0.5 s", f"{seconds[_HELP]:.2f} s", seconds[_HELP] < 0.5),
            (_SMALL, "under 4 s", f"{seconds[_SMALL]:.1f} s", seconds[_SMALL] < 4),
            ("Large images: all cores over one", "every core at work: over 1.3", f"{scaling:.2f}", scaling > 1.3),
        ]
    )


if __name__ == "__main__":
    main()
