"""Runs a benchmark: python -m benchmarks NAME [flags]. Each has its own --help."""

import importlib
import sys

# Each is a module of this package, with a `main`.
BENCHMARKS = {
    "race": "conversions, against the peers, a bare loop and an earlier release",
    "reading": "`stream` and `load`, against other tools' readers",
    "augmenting": "random crops and flips, against ImageFolder and DALI",
    "duplicates": "the planted copies that are found, against cleanvision",
    "audit": "the planted wrong labels that are found, against cleanlab",
    "viewer": "the time to the first screen of `shardsmith view`",
    "prism_scale": "Dataflow's graph on a million images, through Prism",
    "messy": "no measurement: it draws a small dataset with every common fault",
}

if len(sys.argv) < 2 or sys.argv[1] not in BENCHMARKS:
    print(__doc__, "", *(f"  {name:<14}{purpose}" for name, purpose in BENCHMARKS.items()), sep="\n")
    sys.exit(0 if sys.argv[1:] in (["-h"], ["--help"]) else 2)
name = sys.argv.pop(1)
sys.argv[0] = f"python -m benchmarks {name}"
importlib.import_module(f"benchmarks.{name}").main()
