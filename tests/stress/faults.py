"""The faults. Each starts a run on a Bench, harms it, waits for its end, and says whether the harm really struck."""

import errno
import itertools
import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tests import gcs_proxy
from tests.stress import prism
from tests.stress.judge import CLEAN, PENDING, PREVIOUS
from tests.stress.runs import Run, Tripwire

_PAGE = 4096
_PRISM_SECONDS = 30


class Blow(NamedTuple):
    struck: bool
    runs: list[tuple[Run, str]]  # each with the outcome that it aims for


class Fault(NamedTuple):
    title: str
    inject: Callable  # takes a Bench and a Random, and gives a Blow
    place: str = "disk"  # or "gcs", "s3", "az" or "prism"
    repeats: int = 1  # how many runs in a row are harmed, each of which starts from what the last one left
    needs_command: bool = False  # a user's own pipeline lacks our workers, and our messages for signals and runners

    @property
    def spares_readers(self):
        """Says whether a reader can go on. These faults take the disk away, or fail its requests too."""
        return self.inject not in (disk_fills, service_falters, service_goes_down)


def _ended(run):
    run.wait()
    return run


def _tripped(bench, wire):
    return _ended(bench.start(prepare=wire.install))


def _any_write(bench, chance):
    """A rerun has fewer writes left, so its fault falls earlier."""
    return chance.randrange(bench.writes // 2 if bench.is_rerun else bench.writes)


def _kill(chance):
    """Kills the launcher alone, whose workers must then end by themselves, or all at once."""
    send = chance.choice([os.kill, os.killpg])
    return lambda: send(os.getpgrp(), signal.SIGKILL)


def _die():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_at_any_moment(bench, chance):
    """The kill comes up to 10 ms after a random write, so it also falls in the middle of one."""
    pause, kill = chance.uniform(0, 0.01), _kill(chance)
    run = _tripped(
        bench, Tripwire(bench.output, _any_write(bench, chance), lambda: threading.Timer(pause, kill).start())
    )
    return Blow(run.status == -signal.SIGKILL, [(run, CLEAN)])


def kill_in_the_commit(bench, chance):
    """A rerun is killed while it finishes the commit that it found."""
    steps = bench.writes - bench.writes_before_commit
    step = chance.randrange(steps)

    def is_due():
        if bench.state == PENDING:
            return wire.writes > step // 2
        return wire.writes_before_commit and wire.writes - wire.writes_before_commit > step

    wire = Tripwire(bench.output, 0, _kill(chance), is_due)
    run = _tripped(bench, wire)
    return Blow(run.status == -signal.SIGKILL, [(run, CLEAN)])


def interrupt(bench, chance):
    """A terminal sends Ctrl-C to every process, and a scheduler sends SIGTERM to the launcher."""
    send, number = chance.choice([(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
    run = _tripped(bench, Tripwire(bench.output, _any_write(bench, chance), lambda: send(os.getpgrp(), number)))
    return Blow(run.status == 128 + number, [(run, CLEAN)])


def worker_dies(bench, chance):
    at = chance.randrange(1 + bench.writes_before_commit // (8 if bench.is_rerun else 3))
    wire = Tripwire(bench.output, at, _die, when=lambda: os.getpid() != os.getpgrp())
    run = _tripped(bench, wire)
    return Blow(wire.struck, [(run, CLEAN)])


def disk_fails(bench, chance):
    """Every write fails from a random one on, as when a disk breaks or turns read-only."""
    code = chance.choice([errno.EIO, errno.EROFS])

    def fail():
        raise OSError(code, os.strerror(code))

    wire = Tripwire(bench.output, _any_write(bench, chance), fail, lasting=True)
    run = _tripped(bench, wire)
    return Blow(wire.struck, [(run, CLEAN)])


def disk_fills(bench, chance):
    """The disk, which holds the temporary files too, is a small tmpfs.

    Without the right to mount one, a limit on the size of a file stands in for it.
    """
    held = set(bench.previous.values())
    new = [data for data in bench.clean.values() if data not in held]  # what is kept is moved, and takes no more room
    used, needed = (sum(-(-len(data) // _PAGE) for data in each) for each in (bench.previous.values(), new))
    size = (used + chance.randrange(1, max(2, needed))) * _PAGE
    output = Path(bench.output)
    output.mkdir(exist_ok=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", output], capture_output=True).returncode:
        limit = chance.randrange(max(map(len, bench.clean.values())))
        run = _ended(bench.start(prepare=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))))
        return Blow(run.status != 0, [(run, CLEAN)])
    try:
        bench.restore()
        run = _ended(bench.start(prepare=lambda: setattr(tempfile, "tempdir", bench.output)))
        rescued = shutil.copytree(output, output.with_name("rescued"))
    finally:
        subprocess.run(["umount", output], check=True)
    shutil.rmtree(output)
    rescued.rename(output)
    return Blow(run.status != 0, [(run, CLEAN)])


def source_changes(bench, chance):
    """A file is deleted or rewritten at the run's first write. That misses if the run had done with the file."""
    victim = chance.choice(sorted(path for path in (bench.folder / "input").rglob("*") if path.is_file()))
    data, status = victim.read_bytes(), victim.stat()
    harm = chance.choice([lambda: victim.unlink(missing_ok=True), lambda: victim.write_bytes(data[::-1])])
    try:
        run = _tripped(bench, Tripwire(bench.output, 0, harm))
    finally:
        victim.write_bytes(data)
        os.utime(victim, ns=(status.st_atime_ns, status.st_mtime_ns))
    return Blow(run.status != 0, [(run, CLEAN)])


def bundles_run_twice(bench, chance):
    wire = Tripwire(bench.output)
    run = bench.start("--direct_runner_bundle_repeat=1", prepare=wire.install)
    run.succeed()
    return Blow(wire.writes > bench.writes, [(run, CLEAN)])


def two_runs(bench, chance):
    """The run is frozen at a random write. A rival starts, and thaws it at a random write of its own, or by ending.

    The rival is the same command, or one that writes the previous dataset afresh.
    """
    freeze = Tripwire(bench.output, _any_write(bench, chance), lambda: os.killpg(0, signal.SIGSTOP))
    run = bench.start(prepare=freeze.install)
    os.waitid(os.P_PID, run.id, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
    thaw = Tripwire(bench.output, chance.randrange(2 * bench.writes), lambda: run.signal_all(signal.SIGCONT))
    has_old_input = bench.scenario.over in ("append", "overwrite")
    start, aim = (bench.start_old, PREVIOUS) if has_old_input and chance.random() < 0.5 else (bench.start, CLEAN)
    try:
        rival = _ended(start(prepare=thaw.install))
    finally:
        run.signal_all(signal.SIGCONT)
        run.wait()
    assert 0 in (run.status, rival.status), (run.text, rival.text)
    return Blow(freeze.struck, [(run, CLEAN), (rival, aim)])


def _behind_a_faulty_proxy(bench, fault_of):
    """`fault_of` takes a request's number, and gives its fault or None."""
    numbers, given = itertools.count(), []

    def fault(*_):
        given.append(kind := fault_of(next(numbers)))
        return kind

    bench.proxy.fault = fault
    try:
        run = _ended(bench.start())
    finally:
        bench.proxy.fault = lambda *_: None
    return Blow(any(given), [(run, CLEAN)])


def service_falters(bench, chance):
    own = random.Random(chance.random())
    return _behind_a_faulty_proxy(bench, lambda _: own.choice(gcs_proxy.FAULTS) if own.random() < 0.1 else None)


def service_goes_down(bench, chance):
    first, kind = chance.randrange(bench.requests), chance.choice(["503", "reset"])
    return _behind_a_faulty_proxy(bench, lambda number: kind if number >= first else None)


def prism_worker_dies(bench, chance):
    """Prism now and then misses its worker's death, and waits for ever. The launcher is then stopped, as by a user."""
    wire = Tripwire(bench.output, _any_write(bench, chance), _die)

    def give_up():
        if wire.struck:
            print("Prism missed the death of its worker.", file=sys.stderr)
            os.kill(run.id, signal.SIGTERM)

    with prism.with_a_worker(wire.install) as flags:
        run = bench.start(*flags)
        (patience := threading.Timer(_PRISM_SECONDS, give_up)).start()
        try:
            run.wait()
        finally:
            patience.cancel()
            patience.join()
    return Blow(wire.struck, [(run, CLEAN)])


def _of_a_service(place, name):
    return {
        f"{place}_kill": Fault(f"{name}: SIGKILL at a random moment", kill_at_any_moment, place, repeats=2),
        f"{place}_kill_commit": Fault(f"{name}: SIGKILL inside the commit", kill_in_the_commit, place, repeats=3),
        f"{place}_falters": Fault(f"{name}: one request in ten is spoilt", service_falters, place),
        f"{place}_down": Fault(f"{name}: every request fails from some point on", service_goes_down, place),
        f"{place}_two_runs": Fault(f"{name}: two runs at once", two_runs, place),
    }


FAULTS = {
    "kill": Fault("SIGKILL at a random moment", kill_at_any_moment, repeats=4),
    "kill_commit": Fault("SIGKILL inside the commit", kill_in_the_commit, repeats=4),
    "interrupt": Fault("Ctrl-C or SIGTERM", interrupt, repeats=2, needs_command=True),
    "worker": Fault("A worker process dies", worker_dies, repeats=2, needs_command=True),
    "disk_fails": Fault("Every write fails from some point on", disk_fails, repeats=3),
    "disk_fills": Fault("The disk fills up", disk_fills),
    "source": Fault("A source is changed or deleted after listing", source_changes),
    "twice": Fault("Every bundle runs twice", bundles_run_twice),
    "two_runs": Fault("Two runs at once", two_runs),
    **_of_a_service("gcs", "GCS"),
    **_of_a_service("s3", "S3"),
    **_of_a_service("az", "Azure"),
    "prism_worker": Fault("Prism: the worker process is killed", prism_worker_dies, "prism", 2, needs_command=True),
}
