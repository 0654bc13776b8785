"""What every benchmark shares: inputs of a chosen size, whole-process measurement, and result tables."""

import argparse
import compileall
import importlib.metadata
import itertools
import os
import platform
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
_ENVIRONMENT = {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}

# A virtual machine hands freed memory back to its host within seconds, and writing to such memory is several
# times slower. Without a pause, a command that starts writing at once gets the last run's pages for nothing.
_SETTLE_SECONDS = 4
_LARGEST_CACHED_SHARD = 200e6  # an append reads no old shard, and they would push its input out of the cache


class Measurement(NamedTuple):
    seconds: float
    megabytes: float  # peak resident memory of the largest process
    log: str
    cpu_seconds: float  # of all its processes
    serial_seconds: float  # in which at most one core was busy


def parser(description: str | None) -> argparse.ArgumentParser:
    result = argparse.ArgumentParser(description=description)
    result.add_argument("--photos", type=Path, help="a folder of JPEGs (default: generated ones)")
    result.add_argument("--scratch", type=Path, help="where to work (default: the temporary folder)")
    result.add_argument("--repeats", type=int, default=3, help="runs of each command; the median is reported")
    return result


@contextmanager
def scratch(parent: Path | None) -> Iterator[Path]:
    for package in ("beam_pipelines", "shardsmith", "transforms"):  # as an installed package is
        compileall.compile_dir(ROOT / package, quiet=1)
    with tempfile.TemporaryDirectory(prefix="shardsmith-benchmark-", dir=parent) as folder:
        yield Path(folder)


def source_photos(photos: Path | None, work: Path) -> list[Path]:
    """Copies in `work`, so that they can be hard-linked there."""
    folder = work / "sources"
    folder.mkdir()
    if photos:
        for path in photos.iterdir():
            if path.suffix.lower() in (".jpg", ".jpeg"):
                shutil.copyfile(path, folder / path.name)
    else:
        import numpy as np
        from PIL import Image

        for number in range(200):  # smooth colour plus grain, which comes to about 110 kB like a photo
            chance = np.random.default_rng(number)
            smooth = Image.fromarray(chance.integers(0, 256, (12, 16, 3), np.uint8)).resize((500, 375))
            pixels = np.clip(np.asarray(smooth) + chance.normal(0, 14, (375, 500, 1)), 0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{number:03d}.jpg", quality=94)
    return sorted(folder.iterdir())


def link_classes(sources: Sequence[Path], folder: Path, count: int, classes: int = 100) -> Path:
    for number in range(count):
        source = sources[number % len(sources)]
        target = folder / f"class_{number * classes // count:04d}" / f"{number:07d}{source.suffix.lower()}"
        target.parent.mkdir(parents=True, exist_ok=True)
        os.link(source, target)
    return folder


def module(name: str, *arguments: object) -> list[str]:
    return [sys.executable, "-m", name, *map(str, arguments)]


def shardsmith(*arguments: object) -> list[str]:
    return module("beam_pipelines", *arguments)


# A child's peak memory starts from its parent's, so a small process stands between us and the command.
_WAITER = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=2).pid, 0)
print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
sys.exit(status != 0)
"""


def read_into_cache(root: str) -> None:
    below = (os.path.join(parent, name) for parent, _, names in os.walk(root) for name in names)
    paths = {os.stat(path).st_ino: path for path in itertools.chain([root], below) if os.path.isfile(path)}
    for path in paths.values():
        if path.endswith(".tfrecord") and os.path.getsize(path) > _LARGEST_CACHED_SHARD:
            continue
        with open(path, "rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def run(command: Sequence[str], through: Sequence[str] = ()) -> subprocess.CompletedProcess[str]:
    """Runs a command for its output, `through` another if one is given, and ends the benchmark if it fails."""
    words = [*through, *command]
    done = subprocess.run(words, cwd=ROOT, env=os.environ | _ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr[-3000:]}")
    return done


def measure(command: Sequence[str], clear: Path | None = None, warm_up: Sequence[str] = ()) -> Measurement:
    """One whole process, start-up included, after deleting `clear`.

    A virtual machine may drop idle files from its cache, and then the disk would be what is measured. So the input
    and our libraries are read first. A command from another environment gives a `warm_up` that loads its own.
    """
    if clear:
        shutil.rmtree(clear, ignore_errors=True)
    if warm_up:
        subprocess.run(warm_up, cwd=ROOT, env=os.environ | _ENVIRONMENT, capture_output=True)
        shutil.rmtree(clear, ignore_errors=True)
    else:
        read_into_cache(sysconfig.get_path("purelib"))
    for path in filter(os.path.isabs, command[1:]):
        read_into_cache(path)
    os.sync()  # or this run pays for writing out the last one
    time.sleep(_SETTLE_SECONDS)
    started = time.perf_counter()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run, command, through=[sys.executable, "-S", "-c", _WAITER])
        serial_seconds = _serial_seconds(running)
    seconds, done = time.perf_counter() - started, running.result()
    peak, cpu_seconds = map(float, done.stdout.split())
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return Measurement(seconds, megabytes, done.stderr, cpu_seconds, serial_seconds)


def _serial_seconds(running: Future) -> float:
    """Waits for a command, and adds up the time in which all the machine's cores but one stand idle."""
    import psutil

    def now() -> tuple[float, float]:
        times = psutil.cpu_times()
        return time.perf_counter(), (times.idle + getattr(times, "iowait", 0)) / max(1, os.cpu_count() - 1)

    marks = [now()]
    while not running.done():
        wait([running], 0.2)
        marks.append(now())
    return sum(min(end[0] - start[0], end[1] - start[1]) for start, end in itertools.pairwise(marks))


def median(runs: Iterable[Measurement]) -> Measurement:
    seconds, megabytes, logs, *others = zip(*runs, strict=True)
    return Measurement(statistics.median(seconds), max(megabytes), logs[-1], *map(statistics.median, others))


def compare(
    commands: dict[str, Sequence[str]], clear: Path, repeats: int, warm_ups: dict[str, Sequence[str]] | None = None
) -> dict[str, Measurement]:
    """Takes turns, so that a slow spell of the machine falls on every command alike."""
    runs: dict[str, list[Measurement]] = {name: [] for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            runs[name].append(measure(command, clear, (warm_ups or {}).get(name, ())))
            print(f"{name}: {runs[name][-1].seconds:.1f} s", file=sys.stderr)
    return {name: median(measured) for name, measured in runs.items()}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for row in (header, ["---"] * len(header), *rows):
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def print_measurements(results: dict[str, Measurement]) -> None:
    rows = [
        (
            name,
            *(f"{each:.1f}" for each in (run.seconds, run.cpu_seconds, run.serial_seconds)),
            f"{run.megabytes:,.0f} MB",
        )
        for name, run in results.items()
    ]
    print_table(("Way", "Seconds", "Of CPU", "On one core", "Largest process"), rows)


def print_targets(targets: Iterable[tuple[str, str, str, bool]]) -> None:
    """Each is a measure, its target, the measured figure, and whether the target was met."""
    print_table(("Measure", "Target", "Measured", "Met"), [(*row, "yes" if met else "no") for *row, met in targets])


def print_machine() -> None:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    model = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("apache-beam", "tensorflow"))
    print(f"{os.cpu_count()} cores of {model}, Python {platform.python_version()}, {versions}\n")


def peer_python(environment: Path) -> Path:
    """Returns the interpreter of the peers' environment, which it makes first if there is none."""
    python = environment.absolute() / "bin" / "python"
    if not environment.exists():
        print(f"Installing the peers in {environment} (about 10 GB) ...", file=sys.stderr)
        wanted = ROOT / "benchmarks" / "peers.txt"
        try:
            subprocess.run(module("uv", "venv", "--python", sys.executable, environment), check=True)
            install = ("pip", "install", "--compile-bytecode", "--python", python, "--requirement", wanted)
            subprocess.run(module("uv", *install), check=True)
        except BaseException:
            shutil.rmtree(environment, ignore_errors=True)  # or the next run would take it for complete
            raise
    return python
