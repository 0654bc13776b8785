"""`stream` against other tools' readers on their own formats, and `load` against tf.data tuned by hand."""

import os
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks import harness, peers

_PEERS = ("litdata", "mosaic", "webdataset")
_WORKS = ("undecoded", "decoded")
_ROUND = ("undecoded", "decoded", "undecoded", "undecoded")  # the short runs are the noisy ones
_TITLES = peers.TITLES | {
    "stream": "`shardsmith.stream`",
    "webdataset": "WebDataset",
    "load": "`shardsmith.load`",
    "by_hand": "`tf.data`, tuned by hand",
}


def write_datasets(photos, work, python):
    """Gives each reader's command, less its last word."""
    ours = work / "ours"
    writers = [harness.shardsmith("classification", "--input", photos, "--output", ours, "--num_shards", peers.SHARDS)]
    writers += [[python, "-m", "benchmarks.peers", peer, photos, work / peer] for peer in _PEERS]
    for command in writers:
        subprocess.run(command, cwd=harness.ROOT, check=True, capture_output=True)
    folders = {"stream": ours, **{peer: work / peer for peer in _PEERS}}
    in_pytorch = {name: [str(python), "-m", "benchmarks.peer_readers", name, str(at)] for name, at in folders.items()}
    return in_pytorch | {name: harness.module("benchmarks.tf_readers", name, ours) for name in ("load", "by_hand")}


def rate_of(command, count):
    records, rate = harness.run(command).stdout.split()[-2:]
    if int(records) != count:
        raise SystemExit(f"{' '.join(command)} gave {records} records, not {count}.")
    return float(rate)


def peers_with_reader(folder):
    """Gives the Python of the peers' environment, with what our reader needs."""
    python = harness.peer_python(folder)
    reader = ("pip", "install", "--quiet", "--python", python, "--requirement", harness.ROOT / "reader/pyproject.toml")
    if subprocess.run([python, "-c", "import shardsmith, simplejpeg, google_crc32c"], cwd=harness.ROOT).returncode:
        subprocess.run(harness.module("uv", *reader), check=True)
    return python


def targets(rates):
    for work, least in zip(_WORKS, (1, 1.5), strict=True):
        for peer in _PEERS:
            ratio = rates["stream", work] / rates[peer, work]
            yield f"`stream` over {_TITLES[peer]}, {work}", f"above {least}", f"{ratio:.2f}", ratio > least
        ratio = rates["load", work] / rates["by_hand", work]
        yield f"`load` over `tf.data`, {work}", "at least 1", f"{ratio:.2f}", ratio >= 1


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--count", type=int, default=20_000)
    parser.add_argument("--peers_env", type=Path, default=harness.ROOT / ".venv-peers", help="made if it is missing")
    options = parser.parse_args()
    python = peers_with_reader(options.peers_env)

    runs = defaultdict(list)
    with harness.scratch(options.scratch) as work:
        photos = harness.link_classes(harness.source_photos(options.photos, work), work / "photos", options.count)
        commands = write_datasets(photos, work, python)
        os.sync()
        for kind in _ROUND * options.repeats:  # in turns, so that a slow spell falls on every reader alike
            for name, command in commands.items():
                runs[name, kind].append(rate_of([*command, kind], options.count))
                print(f"{name}, {kind}: {runs[name, kind][-1]:,.0f} a second", file=sys.stderr)
    rates = {key: statistics.median(measured) for key, measured in runs.items()}
    harness.print_machine()
    rows = [(_TITLES[name], *(f"{rates[name, kind]:,.0f}" for kind in _WORKS)) for name in commands]
    harness.print_table(("Reader", "Undecoded, a second", "Decoded to 224x224, a second"), rows)
    harness.print_targets(targets(rates))
