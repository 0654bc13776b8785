"""Shardsmith against the real peers, its floors and an earlier release, each as a ratio measured in this run."""

import compileall
import hashlib
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import append, detection, floors, harness, peers, pixels
from shardsmith.images import jpeg_kernel

_PHOTOS, _MANY_PHOTOS, _FEW_PHOTOS, _OLD_RECORDS = 20_000, 100_000, 200, 200_000
_MAX_SIDE = 256
_SSD_STEPS, _SSD_BATCH = 40, 32
_MOST_MEGABYTES = 250

_OURS, _HEADER, _SYNCED = "**Shardsmith**", "**Shardsmith**, `--check header`", "**Shardsmith**, flushed to disk"
_FLOOR = "The cheapest decode plus the copy"
_FROM_FOLDER = "import runpy, sys; sys.path[0] = sys.argv.pop(1); runpy.run_module('beam_pipelines', None, '__main__')"


@dataclass
class Race:
    """What the rows share, and every measurement so far."""

    options: object
    photos: list[Path]
    folder: Path  # for a row's input, and emptied after it
    output: Path
    results: dict[str, harness.Measurement] = field(default_factory=dict)

    def sized(self, count):
        return max(2, round(count * self.options.scale))

    def images(self, count):
        return harness.link_classes(self.photos, self.folder / "images", count, classes=min(100, count // 50 + 1))

    def ours(self, job, folder, *flags):
        return harness.shardsmith(job, "--input", folder, "--output", self.output, *flags)

    def classification(self, images, *flags):
        return self.ours("classification", images, "--num_shards", 16, "--no_sync", *flags)

    def baseline(self, way, images, *arguments):
        return harness.module("benchmarks.classification_baselines", way, images, self.output, *arguments)

    def peers(self, images, *arguments):
        def command(peer):
            words = (peer_python(self.options.peers_env), "-m", "benchmarks.peers", peer, images, self.output)
            return list(map(str, (*words, *arguments)))

        return {peers.TITLES[peer]: command(peer) for peer in self.options.peers}

    def run(self, work, commands):
        """Returns each command's seconds."""
        return self.keep(work, harness.compare(commands, self.output, self.options.repeats))

    def run_with_peers(self, work, commands, images, *arguments):
        """Each peer warms up on a few photos before it is timed."""
        few = harness.link_classes(self.photos, self.folder / "few", 32, classes=2)
        commands, warm_ups = commands | self.peers(images, *arguments), self.peers(few, *arguments)
        return self.keep(work, harness.compare(commands, self.output, self.options.repeats, warm_ups))

    def keep(self, work, measured):
        self.results |= {f"{work}: {way}": run for way, run in measured.items()}
        return {way: run.seconds for way, run in measured.items()}


def at_most(measure, limit, ratio):
    return measure, f"at most {limit}", f"{ratio:.2f}", ratio <= limit


def at_least(measure, limit, ratio):
    return measure, f"at least {limit}", f"{ratio:.2f}", ratio >= limit


def faster(measure, ratio):
    return measure, "under 1", f"{ratio:.2f}", ratio < 1


def check(race):
    images = race.images(count := race.sized(_PHOTOS))
    ours = race.classification(images)
    commands = {_OURS: ours, _HEADER: [*ours, "--check=header"], _SYNCED: [w for w in ours if w != "--no_sync"]}
    seconds = race.run_with_peers(f"{count:,} photos", commands | {_FLOOR: race.baseline("floor", images)}, images)
    yield at_most(f"{count:,} photos: time over the cheapest decode's", 0.75, seconds[_OURS] / seconds[_FLOOR])
    for peer in race.options.peers:
        title = peers.TITLES[peer]
        if peer == "webdataset":
            yield at_most(f"Time over that of {title}", 1.3, seconds[_OURS] / seconds[title])
            yield faster("The same with `--check header`", seconds[_HEADER] / seconds[title])
        else:
            yield faster(f"Time over that of {title}", seconds[_OURS] / seconds[title])


def many(race):
    images = race.images(count := race.sized(_MANY_PHOTOS))
    commands = {_OURS: race.classification(images), _FLOOR: race.baseline("floor", images)}
    ours, floor = race.run(f"{count:,} photos", commands).values()
    yield at_most(f"{count:,} photos: time over the cheapest decode's", 0.6, ours / floor)


def kernel(race):
    images = race.images(count := race.sized(_PHOTOS))
    command, digests = race.classification(images), []
    for way, switch in (("with", ""), ("without", "1")):
        race.run(
            f"{count:,} photos", {f"{_OURS}, {way} its kernel": ["env", f"{jpeg_kernel.SWITCH}={switch}", *command]}
        )
        digests.append({path.name: hashlib.sha256(path.read_bytes()).digest() for path in race.output.glob("train-*")})
    same = digests[0] == digests[1] != {}
    yield "Shards with and without the kernel", "identical", "identical" if same else "different", same


def resize(race):
    images = race.images(count := race.sized(_PHOTOS))
    commands = {
        _OURS: race.classification(images, "--max_side", _MAX_SIDE),
        "A bare OpenCV pool": race.baseline("opencv", images, _MAX_SIDE),
    }
    seconds = race.run_with_peers(f"{count:,} photos to {_MAX_SIDE} pixels", commands, images, _MAX_SIDE)
    ours, opencv = map(seconds.pop, commands)
    if seconds:
        best = min(seconds, key=seconds.get)
        yield at_least(f"`--max_side {_MAX_SIDE}`: speed over the fastest peer's ({best})", 1.8, seconds[best] / ours)
    yield at_least(f"`--max_side {_MAX_SIDE}`: speed over a bare OpenCV pool's", 1.25, opencv / ours)


def small(race):
    """Both flush to disk, which a release may have no flag to leave out."""
    images, release = race.images(_FEW_PHOTOS), race.options.release
    words = ["classification", "--input", str(images), "--output", str(race.output)]
    folders = {_OURS: harness.ROOT, release: release_folder(release, race.folder / "release")}
    commands = {way: [sys.executable, "-c", _FROM_FOLDER, str(folder), *words] for way, folder in folders.items()}
    ours, old = race.run(f"{_FEW_PHOTOS} photos", commands).values()
    yield at_most(f"{_FEW_PHOTOS} photos: time over that of {release}", 0.7, ours / old)


def glow(race):
    flags = pixels.make_glow(race.photos, race.folder, count := race.sized(pixels.COUNTS["glow"]))["Shardsmith"]
    commands = {
        _OURS: race.ours("glow", race.folder, *flags, "--no_sync"),
        "A serial TensorFlow loop": harness.module("benchmarks.pixels_baselines", "glow", race.folder, race.output),
    }
    ours, loop = race.run(f"`glow`, {count:,} PNGs", commands).values()
    yield at_least("`glow`: speed over a serial TensorFlow loop's", 3, loop / ours)


def ssd(race):
    steps, records = race.sized(_SSD_STEPS), race.folder / "records"
    harness.measure(detection.detection(detection.make_coco(race.photos, race.folder, steps * _SSD_BATCH), records))
    commands = {
        _OURS: race.ours("ssd", records, "-b", _SSD_BATCH, "-s", steps, "--no_sync"),
        "tf.data on all cores": harness.module(
            "benchmarks.detection_baseline", records, race.output, _SSD_BATCH, steps
        ),
    }
    ours, tf_data = race.run(f"`ssd`, {steps} batches", commands).values()
    yield at_least("`ssd`: speed over tf.data's", 4, tf_data / ours)


def jobs(race):
    """Each job has its own default number of shards."""
    count = race.sized(_PHOTOS)
    coco = detection.make_coco(race.photos, race.folder / "coco", count)
    imagenet = floors.link_imagenet(race.photos, race.folder / "imagenet", count)
    commands = {
        "`classification`": race.ours("classification", race.images(count), "--no_sync"),
        "`detection`": [*detection.detection(coco, race.output), "--no_sync"],
        "`imagenet`": race.ours("imagenet", imagenet, "--allow_partial", "--no_sync"),
    }
    seconds = race.run(f"{count:,} photos", {f"{_OURS} {job}": command for job, command in commands.items()})
    main_job, *others = seconds.values()
    for job, other in zip(list(commands)[1:], others, strict=True):
        yield at_most(f"{job}: time over `classification`'s", 1.25, other / main_job)


def appending(race):
    count, repeats = race.sized(_OLD_RECORDS), race.options.repeats
    results, _, _ = append.measure(race.photos, race.folder / "images", race.output, count, repeats, "--no_sync")
    race.keep(f"{count:,} photos", {f"{_OURS}: {way}": run for way, run in results.items()})
    share = (results[append.APPEND].seconds - results[append.LISTING].seconds) / results[append.FIRST].seconds
    measure = f"`--append` of 1% to {count:,} records: time beyond listing, of a first run's"
    yield measure, "at most 3%", f"{share:.1%}", share <= 0.03


_ROWS = {row.__name__: row for row in (check, many, kernel, resize, small, glow, ssd, jobs, appending)}


def peer_python(environment):
    """Returns the interpreter of the peers' environment, which it makes first if there is none."""
    python = environment.absolute() / "bin" / "python"
    if not environment.exists():
        print(f"Installing the peers in {environment} (about 10 GB) ...", file=sys.stderr)
        wanted = harness.ROOT / "benchmarks" / "peers.txt"
        try:
            subprocess.run(harness.module("uv", "venv", "--python", sys.executable, environment), check=True)
            install = ("pip", "install", "--compile-bytecode", "--python", python, "--requirement", wanted)
            subprocess.run(harness.module("uv", *install), check=True)
        except BaseException:
            shutil.rmtree(environment, ignore_errors=True)  # or the next run would take it for complete
            raise
    return python


def release_folder(release, target):
    """Returns the code of a folder or a git revision, compiled as an installed package is."""
    if os.path.isdir(release):
        shutil.copytree(release, target, ignore=shutil.ignore_patterns(".*"))
    else:
        target.mkdir()
        archive = subprocess.run(["git", "archive", release], cwd=harness.ROOT, capture_output=True)
        if archive.returncode:
            raise SystemExit(f"--release {release} is neither a folder nor a git revision of this repository.")
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=target, check=True)
    if not (target / "beam_pipelines").is_dir():
        raise SystemExit(f"--release {release} holds no Shardsmith.")
    compileall.compile_dir(target, quiet=1)
    return target


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=_ROWS, default=list(_ROWS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies every input's size but that of `small`")
    parser.add_argument("--peers", nargs="*", choices=peers.TITLES, default=list(peers.TITLES))
    parser.add_argument("--peers_env", type=Path, default=harness.ROOT / ".venv-peers", help="made if it is missing")
    parser.add_argument("--release", default="9537742", help="a git revision or a folder, for `small`")
    options = parser.parse_args()
    if notice := jpeg_kernel.slower_path_notice():
        raise SystemExit(notice)

    targets = []
    with harness.scratch(options.scratch) as work:
        race = Race(options, harness.source_photos(options.photos, work), work / "input", work / "output")
        try:
            for row in options.rows:
                race.folder.mkdir()
                targets.extend(_ROWS[row](race))
                shutil.rmtree(race.folder)
        finally:  # one failure should not cost the rows before it
            report(race.results, targets)


def report(results, targets):
    harness.print_machine()
    harness.print_measurements(results)
    if peaks := {way: run.megabytes for way, run in results.items() if _OURS in way}:
        way, peak = max(peaks.items(), key=lambda item: item[1])
        targets.append(
            (f"Largest process ({way})", f"under {_MOST_MEGABYTES} MB", f"{peak:.0f} MB", peak < _MOST_MEGABYTES)
        )
    harness.print_targets(targets)


if __name__ == "__main__":
    main()
