"""One scenario's inputs and right answers, and a trial on them."""

import shutil
from contextlib import nullcontext

from beam_pipelines import cli
from shardsmith import storage
from tests import support
from tests.stress import faults, judge
from tests.stress.reader import reading_throughout
from tests.stress.runs import Run, Tripwire

_SAMPLES = 8


class Bench:
    """Draws two inputs in `folder`, and finds what undisturbed runs make of them, there or behind a `proxy`."""

    def __init__(self, scenario, folder, proxy=None):
        self.scenario, self.folder, self.proxy = scenario, folder, proxy
        self._home = proxy.new_bucket() if proxy else str(folder)
        self._outputs = 0
        self.previous = {}
        self.reset()
        self.ignored = judge.HISTORY if not scenario.tool else () if scenario.commits else judge.VECTORS
        if scenario.tool:
            self._write_versions()
        elif scenario.over != "nothing":
            self._draw(old := "input" if scenario.over == "rerun" else "old_input", 100)
            self._start(old, ["--overwrite"], None).succeed()
            self.previous = judge.files_of(self.output)
        self._draw("input", 0)
        self.find_clean()

    def _write_versions(self):
        """Writes three versions, of which the first has a tag, and the lists for an edit."""
        self._draw("input", 0)
        for seed in range(3):
            self._start("input", ["--overwrite", f"--seed={seed}", "--keep_versions=all"], None).succeed()
        Run(cli.main, ["versions", f"{self.output}@1", "--tag=first"]).succeed()
        first, *_, last = sorted((self.folder / "input").rglob("*.jpg"))
        (self.folder / "remove.txt").write_text(f"{first.parent.name}/{first.name}")
        (self.folder / "relabel.csv").write_text(f"path,label\n{last.parent.name}/{last.name},{first.parent.name}")
        self.previous = judge.files_of(self.output)

    def _draw(self, name, seed):
        shutil.rmtree(self.folder / name, ignore_errors=True)
        self._flags = self.scenario.draw(self.folder / name, _SAMPLES, seed)
        if self.proxy:
            for file in list(storage.walk(f"{self._home}/{name}")):
                storage.delete(file.path)
            support.upload(self.folder / name, f"{self._home}/{name}")

    def find_clean(self):
        """Makes an undisturbed run in a folder of its own."""
        output, self.output = self.output, f"{self.output}_clean"
        self.restore()
        wire, requests = Tripwire(self.output), self.proxy.requests if self.proxy else []
        requests.clear()
        self.start(prepare=wire.install).succeed()
        self.requests = len(requests)
        self.writes, self.writes_before_commit = wire.writes, wire.writes_before_commit or wire.writes
        self.clean, self.output = judge.files_of(self.output), output
        assert (0 < wire.writes_before_commit < wire.writes) == self.scenario.commits and self.clean != self.previous

    def reset(self):
        """Puts the previous dataset in a new output folder."""
        shutil.rmtree(self.folder / f"output{self._outputs}", ignore_errors=True)
        self._outputs += 1
        self.output = f"{self._home}/output{self._outputs}"
        self.state, self.is_rerun = judge.PREVIOUS, False
        self.restore()

    def restore(self):
        for name, data in self.previous.items():
            storage.write_bytes(f"{self.output}/{name}", data)

    def start(self, *flags, prepare=None):
        if tool := self.scenario.tool:
            return Run(cli.main, [*tool.format(output=self.output, lists=self.folder).split(), *flags], prepare)
        over = [f"--{self.scenario.over}"] if self.scenario.over in ("append", "overwrite") else []
        return self._start("input", [*over, *flags], prepare)

    def start_old(self, prepare=None):
        """Starts the run that writes the previous dataset."""
        return self._start("old_input", ["--overwrite"], prepare)

    def _start(self, input_name, more, prepare):
        flags = ["--input={input}", *self._flags, *self.scenario.flags.split(), *more, "--direct_num_workers=2"]
        # The last value of each flag counts.
        flags = {flag.partition("=")[0]: flag.replace("{input}", f"{self._home}/{input_name}") for flag in flags}
        return Run(self.scenario.program, [self.scenario.job, f"--output={self.output}", *flags.values()], prepare)


def trial(bench, fault, chance):
    """Injects the fault, and again into the reruns if it repeats. Gives the outcome of each that struck.

    In the end an undisturbed rerun must leave the clean run's files, and no debris.
    """
    bench.reset()
    outcomes = []
    for _ in range(fault.repeats):
        with reading_throughout(bench.output) if bench.previous and fault.spares_readers else nullcontext():
            blow = fault.inject(bench, chance)
        outcome = judge.outcome if bench.scenario.commits else judge.outcome_of_adding
        bench.state, bench.is_rerun = outcome(bench.output, bench.previous, bench.clean, bench.ignored), True
        judge.check_endings(blow.runs, bench.state)
        outcomes += [bench.state] * blow.struck
        if bench.state == judge.CLEAN:
            break
    is_unfinished = judge.differences(bench.output, bench.clean, bench.ignored)
    if fault.inject is faults.source_changes:  # the table of samples has the file's ctime, which cannot be put back
        bench.find_clean()
    if is_unfinished:
        bench.start().succeed()
        assert not (left := judge.differences(bench.output, bench.clean, bench.ignored)), (
            f"after the rerun, these differ: {left}"
        )
    return outcomes
