"""ImageNet's usual training input by the manual's recipe, against ImageFolder with Pillow and DALI on the CPU."""

import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

from benchmarks import harness
from benchmarks.reading import peers_with_reader, rate_of

_TITLES = {
    "recipe": "`stream` with `random_resized_crop`",
    "image_folder": "`ImageFolder` with Pillow",
    "dali": "DALI on the CPU, from our shards",
}
_TARGETS = {"image_folder": 1.5, "dali": 1.1}


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--count", type=int, default=6400)
    parser.add_argument("--peers_env", type=Path, default=harness.ROOT / ".venv-peers", help="made if it is missing")
    options = parser.parse_args()
    python, runs = peers_with_reader(options.peers_env), defaultdict(list)
    with harness.scratch(options.scratch) as work:
        photos = harness.link_classes(harness.source_photos(options.photos, work), work / "photos", options.count)
        convert = harness.shardsmith("classification", photos, work / "ours", "--num_shards", 8)
        subprocess.run(convert, cwd=harness.ROOT, check=True, capture_output=True)
        for name in [*_TITLES] * options.repeats:  # in turns, so that a slow spell falls on every reader alike
            folder = photos if name == "image_folder" else work / "ours"
            runs[name].append(rate_of([str(python), "-m", "benchmarks.augmenters", name, str(folder)], options.count))
            print(f"{name}: {runs[name][-1]:,.0f} a second", file=sys.stderr)
    rates = {name: statistics.median(measured) for name, measured in runs.items()}
    harness.print_machine()
    harness.print_table(
        ("Reader", "Images a second"), [(_TITLES[name], f"{rate:,.0f}") for name, rate in rates.items()]
    )
    ratios = {name: rates["recipe"] / rates[name] for name in _TARGETS}
    harness.print_targets(
        (f"The recipe over {_TITLES[name]}", f"at least {least}", f"{ratios[name]:.2f}", ratios[name] >= least)
        for name, least in _TARGETS.items()
    )
