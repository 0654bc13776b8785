"""Shardsmith against its peers, a bare loop and an earlier release, each as a ratio measured in this run."""

import compileall
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from benchmarks import box_inputs, harness, inputs, peers
from shardsmith.images import jpeg_kernel

_MAX_SIDE = 256
_MOST_MEGABYTES = 250
_OURS, _BARE = "**Shardsmith**", "A bare loop"
_FROM_FOLDER = "import runpy, sys; sys.path[0] = sys.argv.pop(1); runpy.run_module('beam_pipelines', None, '__main__')"

# By name, the function that makes each input, and its number of images.
_INPUTS = {
    "few": (inputs.classes, 32),
    "photos": (inputs.classes, 20_000),
    "many": (inputs.classes, 100_000),
    "old": (inputs.classes, 200_000),
    "collages": (inputs.collages, 20_000),
    "boxes": (box_inputs.write, 20_000),
    "parquet": (inputs.parquet, 20_000),
    "tiny": (inputs.tiny, 1_281_167),
}


class Result(NamedTuple):
    """A line of the last table."""

    measure: str
    value: float
    target: float
    run: harness.Measurement  # ours
    is_speed: bool = False  # so that more is better
    form: str = "{:.2f}"

    def cells(self):
        target = f"at {'least' if self.is_speed else 'most'} {self.form.format(self.target)}"
        is_met = self.value >= self.target if self.is_speed else self.value <= self.target
        seconds = f"{self.run.seconds:.1f}", f"{self.run.serial_seconds:.1f}"
        return self.measure, self.form.format(self.value), target, "yes" if is_met else "no", *seconds


class Race:
    """What the rows share, and every measurement so far."""

    def __init__(self, options, work):
        self.options, self.output = options, work / "output"
        self.inputs = (options.inputs or work).absolute()
        self.runs = {}

    def count(self, name):
        return max(32, round(_INPUTS[name][1] * self.options.scale))

    def input(self, name):
        """Makes an input unless it is there. Each has its own copies to link to, as a new link changes a ctime."""
        folder = self.inputs / f"{name}-{self.count(name)}"
        if not folder.exists():
            print(f"Making {folder} ...", file=sys.stderr)
            shutil.rmtree(draft := folder.with_suffix(".draft"), ignore_errors=True)
            draft.mkdir(parents=True)
            _INPUTS[name][0](harness.source_photos(self.options.photos, draft), draft / "input", self.count(name))
            draft.rename(folder)
        return folder / "input"

    def ours(self, input, *flags, job="classification"):
        return harness.shardsmith(job, input, self.output, "--num_shards", peers.SHARDS, "--no_sync", *flags)

    def bare(self, input):
        return harness.module("benchmarks.bare_loop", input, self.output)

    def peers(self, input, *arguments):
        def command(peer):
            python = harness.peer_python(self.options.peers_env)
            return list(map(str, (python, "-m", "benchmarks.peers", peer, input, self.output, *arguments)))

        return {peers.TITLES[peer]: command(peer) for peer in self.options.peers}

    def run(self, work, commands, warm_ups=None):
        return self.keep(work, harness.compare(commands, self.output, self.options.repeats, warm_ups))

    def keep(self, work, measured):
        print(f"{work}:\n")
        harness.print_measurements(measured)
        self.runs |= {f"{work}: {way}": run for way, run in measured.items()}
        return measured


def ratio(measure, ours, other, target):
    return Result(measure, ours.seconds / other.seconds, target, ours)


def check(race):
    photos, work = race.input("photos"), f"{race.count('photos'):,} photos"
    ours = race.ours(photos)
    commands = {
        _OURS: ours,
        f"{_OURS}, `--check header`": [*ours, "--check=header"],
        f"{_OURS}, flushed to disk": [word for word in ours if word != "--no_sync"],
        _BARE: race.bare(photos),
    }
    runs = race.run(work, commands | race.peers(photos), race.peers(race.input("few")))
    if "webdataset" in race.options.peers:
        yield ratio(f"{work}, over WebDataset on a pool", runs[_OURS], runs[peers.TITLES["webdataset"]], 0.85)
    yield ratio(f"{work}, over the bare loop", runs[_OURS], runs[_BARE], 1.4)


def many(race):
    photos, work = race.input("many"), f"{race.count('many'):,} photos"
    ours, bare = race.run(work, {_OURS: race.ours(photos), _BARE: race.bare(photos)}).values()
    yield ratio(f"{work}, over the bare loop", ours, bare, 1.2)
    share = ours.serial_seconds / ours.cpu_seconds
    yield Result("Their time on one core, of the CPU time", share, 0.05, ours, form="{:.1%}")


def cleaning(race):
    plain = race.ours(race.input("collages"))
    flags = {"`--splits`": "--splits=train=0.9,validation=0.1", "`--dedupe near`": "--dedupe=near"}
    commands = {_OURS: plain} | {f"{_OURS}, {name}": [*plain, flag] for name, flag in flags.items()}
    runs = race.run(f"{race.count('collages'):,} different photos", commands)
    for name in flags:
        yield ratio(f"{name}, over a plain run", runs[f"{_OURS}, {name}"], runs[_OURS], 1.25)


def resize(race):
    photos = race.input("photos")
    commands = {_OURS: race.ours(photos, "--max_side", _MAX_SIDE)} | race.peers(photos, _MAX_SIDE)
    work = f"{race.count('photos'):,} photos to {_MAX_SIDE} pixels"
    ours, *others = race.run(work, commands, race.peers(race.input("few"), _MAX_SIDE)).values()
    if others:
        speed = min(run.seconds for run in others) / ours.seconds
        yield Result(f"Speed at `--max_side {_MAX_SIDE}`, over the fastest peer's", speed, 2.2, ours, is_speed=True)


def formats(race):
    boxes = race.input("boxes")
    commands = {"class folders": race.ours(race.input("photos")), "Parquet": race.ours(race.input("parquet"))}
    for name, annotations in box_inputs.FORMATS.items():
        commands[name] = race.ours(boxes / "images", "--annotations", boxes / annotations, job="detection")
    work = f"{race.count('boxes'):,} photos in each format"
    folders, *others = race.run(work, {f"{_OURS}, {name}": words for name, words in commands.items()}).values()
    for name, run in zip(list(commands)[1:], others, strict=True):
        yield ratio(f"{name}, over class folders", run, folders, 1.25)


def tiny(race):
    release, work = race.options.release, f"{race.count('tiny'):,} tiny images"
    words = [
        "imagenet",
        "--input",
        str(race.input("tiny")),
        "--output",
        str(race.output),
        "--allow_partial",
        "--no_sync",
    ]
    folders = {_OURS: harness.ROOT, release: release_folder(release, race.inputs)}
    commands = {way: [sys.executable, "-c", _FROM_FOLDER, str(folder), *words] for way, folder in folders.items()}
    yield ratio(f"{work}, over {release}", *race.run(work, commands).values(), 0.6)


def append(race):
    """Makes one first run. Each round then adds a further 1% to its dataset."""
    photos, count = race.input("old"), race.count("old")
    sources, late = sorted(photos.with_name("sources").iterdir()), photos / "class_0000" / "late"
    shutil.rmtree(late, ignore_errors=True)
    first, listings, appends = harness.measure(race.ours(photos), clear=race.output), [], []
    late.mkdir()
    for turn in range(race.options.repeats):
        for number in range(max(1, count // 100)):  # a link would change the ctime of the old photos
            shutil.copy(sources[number % len(sources)], late / f"{turn}_{number:07d}.jpg")
        listings.append(harness.measure(harness.shardsmith("classification", photos, "--plan")))
        appends.append(harness.measure(race.ours(photos, "--append")))
    shutil.rmtree(late)
    listing, more = harness.median(listings), harness.median(appends)
    runs = {"first run": first, "listing alone, with `--plan`": listing, "`--append` of 1%": more}
    race.keep(f"{count:,} photos", {f"{_OURS}, {name}": run for name, run in runs.items()})
    share = (more.seconds - listing.seconds) / first.seconds
    yield Result(f"`--append` of 1% to {count:,}, beyond listing, of a first run", share, 0.03, more, form="{:.1%}")


_ROWS = {row.__name__: row for row in (check, many, cleaning, resize, formats, tiny, append)}


def release_folder(revision, parent):
    """Gives the code of a git revision, with its kernel, and compiled as an installed package is."""
    if not (folder := parent / f"release-{revision}").exists():
        archive = subprocess.run(["git", "archive", revision], cwd=harness.ROOT, capture_output=True)
        if archive.returncode:
            raise SystemExit(f"--release {revision} is no git revision of this repository.")
        (draft := parent / "release.draft").mkdir(parents=True, exist_ok=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=draft, check=True)
        if (draft / "setup.py").exists():
            subprocess.run([sys.executable, "setup.py", "-q", "build_ext", "--inplace"], cwd=draft, check=True)
        compileall.compile_dir(draft, quiet=1)
        draft.rename(folder)
    return folder


def prepare(race):
    for name in _INPUTS:
        race.input(name)
    release_folder(race.options.release, race.inputs)
    if race.options.peers:
        harness.peer_python(race.options.peers_env)


def print_results(results):
    harness.print_table(
        ("Measure", "Measured", "Target", "Met", "Our seconds", "On one core"), map(Result.cells, results)
    )


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=_ROWS, default=list(_ROWS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies every input's size")
    parser.add_argument("--inputs", type=Path, help="where to keep the inputs for another time")
    parser.add_argument("--prepare", action="store_true", help="only make the --inputs and the peers' environment")
    parser.add_argument("--peers", nargs="*", choices=peers.TITLES, default=list(peers.TITLES))
    parser.add_argument("--peers_env", type=Path, default=harness.ROOT / ".venv-peers", help="made if it is missing")
    parser.add_argument("--release", default="eea05a8", help="the git revision that `tiny` is compared with")
    parser.set_defaults(repeats=5)
    options = parser.parse_args()
    if options.prepare and not options.inputs:
        parser.error("--prepare needs --inputs")
    if notice := jpeg_kernel.slower_path_notice():
        raise SystemExit(notice)

    with harness.scratch(options.scratch) as work:
        race, results = Race(options, work), []
        if options.prepare:
            prepare(race)
            return
        harness.print_machine()
        for row in options.rows:
            print_results(own := list(_ROWS[row](race)))
            results += own
    way, run = max((each for each in race.runs.items() if _OURS in each[0]), key=lambda each: each[1].megabytes)
    print_results([*results, Result(f"Largest process ({way})", run.megabytes, _MOST_MEGABYTES, run, form="{:.0f} MB")])


if __name__ == "__main__":
    main()
