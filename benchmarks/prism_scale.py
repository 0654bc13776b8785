"""`imagenet` and `classification --dedupe near` on as many images as ImageNet has, through Prism.

The launcher, Prism and the worker are three processes. Prism is reached as a job service, so the graph is the one that
Dataflow gets. For each stage, this prints the time, the worker's memory, and the largest element and side input.
Flags that it does not know go to the jobs.
"""

import json
import os
import shlex
import socket
import subprocess
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

from apache_beam.runners.worker.worker_pool_main import BeamFnExternalWorkerPoolServicer

from benchmarks import harness, scale_input, watched_worker


@contextmanager
def prism(program):
    """Gives the address of a new Prism. It holds every shuffle in memory, so Go is told to free that sooner."""
    with socket.create_server(("localhost", 0)) as unused:
        port = unused.getsockname()[1]
    command = [program, f"--job_port={port}", "--serve_http=false", "--log_level=warn"]
    with subprocess.Popen(command, env=os.environ | {"GOGC": "20"}) as server:
        try:
            yield f"localhost:{port}"
            print(f"Prism's peak was {watched_worker.memory('VmHWM', server.pid) / 1e6:,.0f} MB.")
        finally:
            server.kill()


@contextmanager
def worker_pool(log):
    """Gives the address at which Prism can ask for a worker that writes to this log."""
    script, command = log.with_suffix(".sh"), harness.module(watched_worker.__name__, "--log", log)
    script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    script.chmod(0o755)
    address, server = BeamFnExternalWorkerPoolServicer.start(use_process=True, container_executable=str(script))
    try:
        yield address
    finally:
        server.stop(None)
        print_stages(log)


def print_stages(log):
    stages = defaultdict(list)
    for bundle in map(json.loads, log.read_text().splitlines() if log.exists() else ()):
        stages[", ".join(step.removeprefix("ConvertDataset/") for step in bundle["steps"])].append(bundle)

    def row(steps, bundles):
        seconds = max(each["end"] for each in bundles) - min(each["start"] for each in bundles)
        cpu = sum(each["cpu"] for each in bundles)
        sizes = (max(each[name] for each in bundles) for name in ("memory_before", "memory", "element", "side_input"))
        return (f"{seconds:.1f}", f"{cpu:.1f}", *(f"{size / 1e6:,.2f}" for size in sizes), steps)

    header = ("Seconds", "Of CPU", "MB before", "Peak MB", "Element MB", "Side input MB", "Steps")
    harness.print_table(header, (row(*stage) for stage in stages.items() if stage[0]))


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
        for job in options.jobs:
            with prism(options.prism) as endpoint, worker_pool(work / f"{job}.jsonl") as pool:
                runner = ["--runner=PortableRunner", f"--job_endpoint={endpoint}"]
                workers = ["--environment_type=EXTERNAL", f"--environment_config={pool}"]
                command = harness.shardsmith(job, *flags[job], "--output", work / job, *runner, *workers)
                subprocess.run([*command, *further_flags], cwd=harness.ROOT, check=True)
