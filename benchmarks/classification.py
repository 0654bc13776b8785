"""The main job against its floor and the usual alternatives."""

import shutil

from benchmarks import harness

_BASELINES = {
    "copy": "Copy the bytes, no check",
    "floor": "Floor: the cheapest decode on all cores, plus the copy",
    "tfds": "TensorFlow Datasets (decodes nothing)",
    "pool": "TensorFlow script on a process pool",
}
_SLOW_BASELINES = {"serial": "The same script, serial", "beam": "Textbook Beam"}
_FULL, _HEADER = "**Shardsmith**", "**Shardsmith**, `--check header`"


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--floor_only", action="store_true", help="measure only the default run and its floor")
    options = parser.parse_args()
    with harness.scratch(options.scratch) as work:
        sources = harness.source_photos(options.photos, work)
        images = harness.link_classes(sources, work / "images", options.count)
        tenth = harness.link_classes(sources, work / "tenth", options.count // 10)
        output = work / "output"

        def ours(folder, *flags):
            return harness.shardsmith("classification", "--input", folder, "--output", output, *flags)

        def theirs(ways):
            baselines = "benchmarks.classification_baselines"
            return {title: harness.module(baselines, way, images, output) for way, title in ways.items()}

        full = ours(images, "--num_shards", 16)
        if options.floor_only:
            results = harness.compare({_FULL: full} | theirs({"floor": _BASELINES["floor"]}), output, options.repeats)
            job, floor = (run.seconds for run in results.values())
            harness.print_machine()
            harness.print_measurements(results)
            print(f"Time over the floor's: {job / floor:.2f}")
            return
        commands = {_FULL: full, _HEADER: [*full, "--check", "header"]} | theirs(_BASELINES)
        results = harness.compare(commands, output, options.repeats)
        once = {"Shardsmith on one core": [*full, "--direct_num_workers", "1"]}
        once["Shardsmith, one shard"] = ours(images, "--num_shards", 1)
        once["Shardsmith, a tenth of the photos"] = ours(tenth, "--num_shards", 16)
        results |= harness.compare(once | theirs(_SLOW_BASELINES), output, 1)
        reruns, rewritten = measure_reruns(full, images, output)

    harness.print_machine()
    harness.print_measurements(results | reruns)
    harness.print_targets(targets(results, rewritten))


def measure_reruns(command, images, output):
    def versions():
        return {(path.name, path.stat().st_mtime_ns) for path in output.glob("*.tfrecord")}

    harness.measure(command, clear=output)
    results, rewritten = {}, []
    for name in ("Shardsmith again, nothing changed", "Shardsmith again, one image edited"):
        if rewritten:
            victim, other = sorted(next(images.iterdir()).iterdir())[:2]
            victim.unlink()  # it is a hard link
            shutil.copyfile(other, victim)
        before = versions()
        results[name] = harness.measure(command)
        rewritten.append(len(versions() - before))
    return results, rewritten


def targets(results, rewritten):
    seconds = {way: results[title].seconds for way, title in (_BASELINES | _SLOW_BASELINES).items()}
    full, header = results[_FULL].seconds, results[_HEADER].seconds
    yield "Time over the floor's", "at most 1.4", f"{full / seconds['floor']:.2f}", full <= 1.4 * seconds["floor"]
    for measure, way, ours, least in (
        ("Speed over TensorFlow Datasets'", "tfds", full, 1),
        ("Speed over the process pool's", "pool", full, 1.5),
        ("Speed over textbook Beam's", "beam", full, 6),
        ("`--check header`: speed over TensorFlow Datasets'", "tfds", header, 3),
    ):
        yield measure, f"at least {least}", f"{seconds[way] / ours:.2f}", seconds[way] >= least * ours
    scaling = results["Shardsmith on one core"].seconds / full
    yield "All cores over one", "at least 1.8 on two", f"{scaling:.2f}", scaling >= 1.8
    peaks = [results[name].megabytes for name in ("Shardsmith, a tenth of the photos", _FULL)]
    yield "Largest process, a tenth and all", "under 400 MB", "{:.0f} and {:.0f} MB".format(*peaks), max(peaks) < 400
    yield "Shards rewritten: no change, one edit", "0 and 1", "{} and {}".format(*rewritten), rewritten == [0, 1]


if __name__ == "__main__":
    main()
