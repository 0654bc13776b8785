"""The fault campaign: python -m tests.stress [--kills N] [--rounds N] [--seed N] [--jobs A,B]

Each trial starts from a finished dataset, converts another input over it, and injects one fault. What is
left must be the previous dataset, the clean run's exact bytes, or a commit that readers refuse. A failure
must be a message, not a traceback or a hang, and a rerun must then give the clean run's bytes.
"""

import argparse
import importlib
import itertools
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil

import shardsmith
from beam_pipelines import cli
from beam_pipelines.runners import progress
from tests import every_job, gcs_proxy, support

_SAMPLES = 24
_HANG_SECONDS = 300


class Command:
    """`shardsmith WORDS`, forked from this process so that the faults fall on the work and not on imports."""

    def __init__(self, words, prepare=None):
        self.log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        sys.stdout.flush()
        self.id = os.fork()
        if self.id == 0:
            try:
                os.dup2(self.log.fileno(), 2)
                if prepare:
                    prepare()
                cli.main([*words, "--direct_num_workers=2"])
            finally:
                os._exit(99)

    def wait(self):
        """The exit status, or minus the signal."""
        try:
            status = int(psutil.Process(self.id).wait(_HANG_SECONDS))
        except psutil.TimeoutExpired:
            os.kill(self.id, signal.SIGKILL)
            raise AssertionError("the run hung") from None
        with self.log:
            self.log.seek(0)
            self.text = self.log.read()
        assert "Traceback" not in self.text, self.text
        assert status in (0, -signal.SIGKILL) or (status == 1 and "error: " in self.text), (status, self.text)
        return status

    def succeed(self):
        assert self.wait() == 0, self.text


def once_listed(action):
    """Arranges for `action` to happen between the listing and the first read."""

    def prepare():
        start = progress.Progress.start
        progress.Progress.start = lambda *arguments: (action(), start(*arguments))

    return prepare


class Trials:
    """One job's inputs and right answers. Each fault's method returns the exit status."""

    def __init__(self, job, folder, chance, proxy):
        self.chance, self.proxy = chance, proxy
        self.input, self.old_input, self.previous = folder / "input", folder / "old_input", folder / "previous"
        self.words = every_job.make_input(job, self.input, _SAMPLES)
        every_job.make_input(job, self.old_input, _SAMPLES, seed=100)
        self.home = self.output = folder / "output"
        Command(self.words(self.old_input, self.previous)).succeed()
        started = time.monotonic()
        self.convert().succeed()
        self.seconds = time.monotonic() - started
        self.answers = {"previous": support.shard_bytes(self.previous), "clean": support.shard_bytes(self.output)}
        assert self.answers["previous"] != self.answers["clean"]
        self.files = len(shardsmith.read_manifest(self.output).files)

    def convert(self, *flags, prepare=None):
        return Command([*self.words(self.source, self.output), *flags], prepare)

    @property
    def source(self):
        return f"{self.output.rpartition('/')[0]}/input" if isinstance(self.output, str) else self.input

    def state(self):
        try:
            problems = shardsmith.verify(self.output).problems
        except shardsmith.ShardsmithError as error:
            assert "unfinished commit" in str(error), error
            return "refused"
        assert not problems, problems
        found = support.shard_bytes(self.output)
        return next((name for name, answer in self.answers.items() if answer == found), "mixed")

    def run(self, fault):
        self.output = self.home
        shutil.rmtree(self.home, ignore_errors=True)
        shutil.copytree(self.previous, self.home)
        self.undo = lambda: None
        try:
            status = fault(self)
            state = self.state()
        finally:
            self.undo()
        assert state != "mixed"
        assert status or state == "clean" or fault is Trials.two_runs, state
        self.convert().succeed()
        assert self.state() == "clean"
        return state

    def sigkill_at_any_moment(self):
        command = self.convert()
        time.sleep(self.chance.uniform(0.2, 1.1) * self.seconds)
        os.kill(command.id, signal.SIGKILL)
        return command.wait()

    def sigkill_inside_the_commit(self):
        steps = iter(range(self.chance.randrange(self.files)))

        def watch(event, _):
            committing = event in ("os.rename", "os.remove") and os.path.exists(f"{self.output}/_meta/journal.json")
            if committing and next(steps, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)

        assert self.convert(prepare=lambda: sys.addaudithook(watch)).wait() == -signal.SIGKILL
        return -signal.SIGKILL

    def gcs_faults(self):
        bucket = gcs_proxy.new_bucket(self.proxy.address)
        self.output = f"{bucket}/output"
        support.upload(self.input, self.source)
        support.upload(self.previous, self.output)
        chance, faults = random.Random(self.chance.random()), itertools.cycle(gcs_proxy.FAULTS)
        self.proxy.fault = lambda *_: next(faults) if chance.random() < 0.1 else None
        status = self.convert().wait()
        self.proxy.fault = lambda *_: None
        return status

    def full_disk(self):
        """A small file system where we may mount one, and otherwise a limit on the size of a file."""
        used = sum(-(-path.stat().st_size // 4096) * 4096 for path in self.previous.rglob("*") if path.is_file())
        room = int(used * self.chance.uniform(0.05, 0.95))
        mount = ["mount", "-t", "tmpfs", "-o", f"size={used + room}", "tmpfs", self.home]
        if subprocess.run(mount, capture_output=True).returncode:
            limit = max(4096, room // 4)
            return self.convert(prepare=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))).wait()

        def move_to_a_larger_disk():
            rescued = shutil.copytree(self.home, self.home.with_name("rescued"))
            subprocess.run(["umount", self.home], check=True)
            shutil.rmtree(self.home)
            rescued.rename(self.home)

        self.undo = move_to_a_larger_disk
        shutil.copytree(self.previous, self.home, dirs_exist_ok=True)
        return self.convert().wait()

    def source_changed_or_deleted(self):
        sources = (path for path in self.input.rglob("*.*") if path.suffix not in (".json", ".csv"))
        victim = self.chance.choice(sorted(sources))
        data = victim.read_bytes()
        self.undo = lambda: victim.write_bytes(data)
        harm = self.chance.choice([victim.unlink, lambda: victim.write_bytes(data[::-1])])
        return self.convert(prepare=once_listed(harm)).wait()

    def worker_dies(self):
        return self.convert(prepare=once_listed(lambda: psutil.Process().children()[0].kill())).wait()

    def bundles_run_twice(self):
        self.convert("--direct_runner_bundle_repeat=1").succeed()
        return 0

    def two_runs(self):
        shutil.rmtree(self.home)
        rivals = [self.convert(), Command(self.words(self.old_input, self.output))]
        statuses = [rival.wait() for rival in rivals]
        assert 0 in statuses, [rival.text for rival in rivals]
        return statuses[0]


_KILLS = (Trials.sigkill_at_any_moment, Trials.sigkill_at_any_moment, Trials.sigkill_inside_the_commit)
_OTHER_FAULTS = (
    Trials.gcs_faults,
    Trials.full_disk,
    Trials.source_changed_or_deleted,
    Trials.worker_dies,
    Trials.bundles_run_twice,
    Trials.two_runs,
)


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="in all")
    parser.add_argument("--rounds", type=int, default=2, help="of every other fault, on every job")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", default=",".join(every_job.JOBS))
    options = parser.parse_args()
    gcs_proxy.keep_google_clients_on_loopback()
    os.environ["SHARDSMITH_GCS_TIMEOUT"] = "1.5"  # shorter than the proxy's stall
    for module in ("transforms", "apache_beam.runners.portability.fn_api_runner", "cv2"):
        importlib.import_module(module)

    jobs, chance, outcomes = options.jobs.split(","), random.Random(options.seed), defaultdict(Counter)
    schedule = [(jobs[number % len(jobs)], _KILLS[number % 3]) for number in range(options.kills)]
    schedule += [(job, fault) for _ in range(options.rounds) for job in jobs for fault in _OTHER_FAULTS]
    with tempfile.TemporaryDirectory() as folder, gcs_proxy.emulator() as address, gcs_proxy.GcsProxy(address) as proxy:
        os.environ["STORAGE_EMULATOR_HOST"] = proxy.address
        proxy.page_size = 7
        trials = {job: Trials(job, Path(folder, job), chance, proxy) for job in jobs}
        for job, fault in schedule:
            try:
                state = trials[job].run(fault)
            except AssertionError as error:
                state = "lost"
                print(f"{job}, {fault.__name__}: {error!r}", file=sys.stderr)
            outcomes[fault.__name__.replace("_", " ")][state] += 1

    states = ("previous", "clean", "refused", "lost")
    print("| Fault | Trials | Previous dataset | Clean run's bytes | Commit pending | Anything else |")
    print("|---" * 6 + "|")
    for fault, counts in outcomes.items():
        print(f"| {fault} | {counts.total()} | " + " | ".join(str(counts[state]) for state in states) + " |")
    return any(counts["lost"] for counts in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
