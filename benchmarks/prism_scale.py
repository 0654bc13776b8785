"""`imagenet` and `classification --dedupe near` on as many images as ImageNet has, through Prism.

The launcher, Prism and the worker are three processes. For each stage of the pipeline, this prints the time, the
worker's peak memory, the largest element that it sent and the largest side input that it read.
"""

import json
import shlex
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

from benchmarks import harness, scale_input


@contextmanager
def worker_pool(log):
    """Gives the address at which Prism can ask for a worker that writes to this log."""
    script, command = log.with_suffix(".sh"), harness.module("benchmarks.watched_worker", "--log", log)
    script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    script.chmod(0o755)
    address, server = BeamFnExternalWorkerPoolServicer.start(use_process=True, container_executable=str(script))
    try:
        yield address
    finally:
        server.stop(None)


def print_stages(log):
    stages = defaultdict(list)
    for bundle in map(json.loads, log.read_text().splitlines()):
        stages[", ".join(step.removeprefix("ConvertDataset/") for step in bundle["steps"])].append(bundle)

    def row(steps, bundles):
        seconds = max(each["end"] for each in bundles) - min(each["start"] for each in bundles)
        sizes = (max(each[name] for each in bundles) for name in ("memory_before", "memory", "element", "side_input"))
        cpu = sum(each["cpu"] for each in bundles)
        return (f"{seconds:.1f}", f"{cpu:.1f}", *(f"{size / 1e6:,.2f}" for size in sizes), steps)

    header = ("Seconds", "Of CPU", "MB before", "Peak MB", "Element MB", "Side input MB", "Steps")
    harness.print_table(header, (row(*stage) for stage in stages.items()))


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--prism", required=True, type=Path, help="Prism's program, of Beam's version")
    parser.add_argument("--count", type=int, default=1_281_167)
    parser.add_argument("--input", type=Path, help="where to keep the generated images for another time")
    parser.add_argument("--jobs", nargs="+", default=["imagenet", "classification"])
    options, further_flags = parser.parse_known_args()
    harness.print_machine()
    with harness.scratch(options.scratch) as work:
        folder = (options.input or work / "input").resolve()
        if not (folder / scale_input.BOXES).exists():
            scale_input.write(folder, options.count)
        flags = {
            "imagenet": ["--input", folder, "--boxes", folder / scale_input.BOXES, "--allow_partial"],
            "classification": ["--input", folder / "train", "--dedupe", "near", "--num_shards", 1024],
        }
        on_prism = ["--runner=PrismRunner", f"--prism_location={options.prism}", "--environment_type=EXTERNAL"]
        for job in options.jobs:
            command = harness.shardsmith(job, *flags[job], "--output", work / job, *on_prism, *further_flags)
            with worker_pool(log := work / f"{job}.jsonl") as pool:
                run = harness.measure([*command, f"--environment_config={pool}"])
            print(run.log[run.log.rindex("Wrote ") :])
            print(
                f"{job} took {run.seconds:.0f} s. The larger of the launcher and Prism had {run.megabytes:,.0f} MB.\n"
            )
            print_stages(log)


if __name__ == "__main__":
    main()
