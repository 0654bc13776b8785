"""Injects faults into conversions, and checks that nothing is lost. See docs/reliability.md."""

import argparse
import fnmatch
import functools
import gc
import importlib
import os
import random
import shutil
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from beam_pipelines import classification, cli
from tests import gcs_proxy, object_servers
from tests.audit import support as auditing
from tests.stress import judge, layouts, prism
from tests.stress.faults import FAULTS, bundles_run_twice, kill_in_the_commit, source_changes, worker_dies
from tests.stress.scenarios import SCENARIOS
from tests.stress.tally import Tally
from tests.stress.trials import Bench, trial

_IMPORTED_LATE = (
    "cv2",
    "shardsmith.storage.gcs",
    "shardsmith.storage.s3",
    "shardsmith.storage.azure",
    "beam_pipelines.runners.remote",
    "beam_pipelines.command.running",
    "beam_pipelines.command.tools.edit",
    "transforms.editing",
    "transforms.export",
    "pyarrow.parquet",
)


def _matching(names):
    def parse(patterns):
        found = [name for name in names if any(fnmatch.fnmatch(name, each) for each in patterns.split(","))]
        if not found:
            raise argparse.ArgumentTypeError(f"choose among {', '.join(names)}")
        return found

    return parse


def _options():
    parser = argparse.ArgumentParser("python -m tests.stress", description=__doc__)
    parser.add_argument("--scenarios", type=_matching(SCENARIOS), default="*", help="names or globs, with commas")
    parser.add_argument("--faults", type=_matching(FAULTS), default="*", help="names or globs, with commas")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=1, help="each takes the next seed")
    parser.add_argument("--log", type=Path, help="trials that it holds are counted, and not run again")
    return parser.parse_args()


def _warm_up(folder):
    """Loads what a run would load, so that no fork has to."""
    for name in (*_IMPORTED_LATE, *(f"beam_pipelines.{job}" for job in cli.JOBS)):
        importlib.import_module(name)
    layouts.class_folders(folder / "input", 4, 0)
    classification.run(folder / "input", folder / "output", dedupe="near", beam_args=["--direct_num_workers=1"])
    gc.freeze()


@contextmanager
def _scratch():
    """A TemporaryDirectory would be removed by the first fork that runs its exit handlers."""
    folder = Path(tempfile.mkdtemp())
    try:
        yield folder
    finally:
        shutil.rmtree(folder)


@contextmanager
def _gcs():
    with gcs_proxy.emulator() as address, gcs_proxy.GcsProxy(address) as proxy:
        proxy.page_size = 7
        with mock.patch.dict("os.environ", STORAGE_EMULATOR_HOST=proxy.address):
            yield proxy


@contextmanager
def _object_store(scheme):
    with object_servers.server(scheme) as address, object_servers.ObjectProxy(scheme, address) as proxy:
        proxy.page_size = 7
        with mock.patch.dict("os.environ", object_servers.settings(scheme, proxy.address)):
            yield proxy


_SERVICES = {"gcs": _gcs, "s3": functools.partial(_object_store, "s3"), "az": functools.partial(_object_store, "az")}


@functools.cache
def _borrow_pytorch():
    """Lets this process, and so its forks, import what only the environment for audits has."""
    os.environ.update({name: value for name, value in auditing.environment().items() if name.startswith("HF_")})
    sys.path.append(str(auditing.packages()))
    for name in ("faiss", "timm", "transforms.auditing"):
        importlib.import_module(name)


def _applies(fault, scenario):
    needs_pipeline = fault.place == "prism" or fault.inject is bundles_run_twice
    if scenario.tool and (fault.inject is source_changes or (needs_pipeline and scenario.tool.startswith("versions"))):
        return False
    if fault.inject is worker_dies and scenario.tool and not scenario.tool.startswith("export"):
        return False
    if fault.inject is kill_in_the_commit and not scenario.commits:
        return False
    if fault.needs_command and scenario.program is not cli.main:
        return False
    return fault.place == "disk" or scenario.in_the_cloud


def _run_trials(trials, bench, tally):
    for each in trials:
        try:
            outcomes = trial(bench, FAULTS[each[1]], random.Random(repr(each)))
        except AssertionError as error:
            outcomes = [judge.LOST]
            print("--scenarios={} --faults={} --seed={}: {}".format(*each, error), file=sys.stderr)
        tally.add(each, outcomes)


def main():
    options = _options()
    absent = {"prism": not prism.program(), "az": not object_servers.AZURITE}
    faults = [name for name in options.faults if not absent.get(FAULTS[name].place)]
    scenarios = [name for name in options.scenarios if name != "audit" or auditing.PYTHON.exists()]
    if left_out := [name for name in (*options.faults, *options.scenarios) if name not in (*faults, *scenarios)]:
        print(f"Leaving out {', '.join(left_out)}, for lack of what `make stress` installs.", file=sys.stderr)
    with _scratch() as scratch:
        tally = Tally(options.log or Path(scratch, "log"))
        _warm_up(Path(scratch, "warm"))
        for service in (*_SERVICES.values(), None):  # so that the audit, whose imports slow every later fork, is last
            for name in scenarios:
                trials = [
                    (name, fault, seed)
                    for seed in range(options.seed, options.seed + options.rounds)
                    for fault in faults
                    if _SERVICES.get(FAULTS[fault].place) is service and _applies(FAULTS[fault], SCENARIOS[name])
                ]
                if trials := [each for each in trials if not tally.has(each)]:
                    if name == "audit":
                        _borrow_pytorch()
                    with ExitStack() as stack:
                        stack.callback(shutil.rmtree, folder := Path(scratch, name))
                        proxy = stack.enter_context(service()) if service else None
                        _run_trials(trials, Bench(SCENARIOS[name], folder, proxy), tally)
    print(tally.table())
    return tally.lost
