"""Feeds damaged files to the parsers that we wrote: python -m tests.fuzz [--cases N] [--seed N] [PARSER ...]

Each case must be read or refused with one of our own errors, within a cap on memory and on processor time. A parser
also fails if it refuses every case, or none.
"""

import argparse
import logging
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import psutil

from shardsmith.errors import ShardsmithError, Unusable
from tests.detection_support import write_files
from tests.fuzz import binaries, bookkeeping, boxes, containers, lists, side_files
from tests.fuzz.damage import mutate

_MORE_BYTES = 512 << 20
_SECONDS = 10
_CASES_FOR_BOTH_VERDICTS = 1000  # a checksum lets about one case in a hundred through


class TooSlow(BaseException):
    """It is no Exception, since some parsers turn any of those into a refusal."""


def give_up(*_):
    raise TooSlow(f"over {_SECONDS} s")


def outcome(read, path, faults_seen):
    """Shows only the first case of each fault."""
    signal.setitimer(signal.ITIMER_PROF, _SECONDS)
    try:
        read(str(path))
    except (ShardsmithError, Unusable):
        return "refused"
    except (Exception, TooSlow) as error:
        places = [f"{Path(step.filename).name}:{step.lineno}" for step in traceback.extract_tb(error.__traceback__)]
        if (fault := (type(error), places[-1])) not in faults_seen:
            faults_seen.add(fault)
            print(f"{error!r:.200} at {' > '.join(places[-4:])} on {path.read_bytes()!r:.600}", file=sys.stderr)
        return "failed"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "read"


def fuzz(parser, cases, chance):
    sound = parser.sound.encode() if isinstance(parser.sound, str) else parser.sound
    counts, faults_seen = Counter(), set()
    with tempfile.TemporaryDirectory() as folder:
        path = write_files(Path(folder), {**parser.beside, parser.file: sound}) / parser.file
        parser.read(str(path))
        usual = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + _MORE_BYTES, usual[1]))
        for _ in range(cases):
            path.write_bytes(mutate(sound, chance))
            counts[outcome(parser.read, path, faults_seen)] += 1
        resource.setrlimit(resource.RLIMIT_AS, usual)
    return counts


def main():
    logging.disable(logging.WARNING)
    modules = (lists, side_files, boxes, binaries, containers, bookkeeping)
    parsers = {name: parser for module in modules for name, parser in module.parsers().items()}
    arguments = argparse.ArgumentParser(usage=__doc__)
    arguments.add_argument("names", nargs="*", metavar="PARSER", help=f"some of: {', '.join(parsers)}")
    arguments.add_argument("--cases", type=int, default=1000, help="for each parser")
    arguments.add_argument("--seed", type=int, default=0)
    options = arguments.parse_args()
    signal.signal(signal.SIGPROF, give_up)

    failures = 0
    print("| Parser | Read | Refused | Anything else | Seconds |\n|---|---|---|---|---|")
    for name in options.names or parsers:
        start = time.process_time()
        counts = fuzz(parsers[name], options.cases, random.Random(f"{options.seed}{name}"))
        figures = " | ".join(f"{counts[verdict]:,}" for verdict in ("read", "refused", "failed"))
        print(f"| {name} | {figures} | {time.process_time() - start:.1f} |", flush=True)
        failures += counts["failed"]
        one_sided = not counts["read"] or not (counts["refused"] or parsers[name].reads_anything)
        if one_sided and options.cases >= _CASES_FOR_BOTH_VERDICTS:
            print(f"{name}: every case had the same verdict, so little was tested", file=sys.stderr)
            failures += 1
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
