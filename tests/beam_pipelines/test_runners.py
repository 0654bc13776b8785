"""Other runners give the default runner's bytes, summary and errors."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

import shardsmith
from beam_pipelines import classification
from shardsmith import UsageError
from shardsmith.sources.layouts import Recognised
from tests import support


@pytest.fixture
def expected(images, tmp_path):
    """The default runner's summary."""
    support.put(images / "bee" / "empty.jpg", b"")
    return classification.run(images, tmp_path / "expected", num_shards=4)


def check(out, expected):
    assert support.shard_bytes(out) == support.shard_bytes(expected.output)
    assert shardsmith.read_manifest(out) == shardsmith.read_manifest(expected.output)
    assert shardsmith.verify(out).ok
    assert not list(out.glob("_meta/summary-*"))


def test_the_summary_is_of_this_run(images, out, expected):
    def run():
        return classification.run(images, out, num_shards=4, beam_args=["--runner=FnApiRunner"])

    assert run() == replace(expected, output=str(out))
    check(out, expected)
    assert run().reused_shards == 4


def test_repeated_bundles_are_harmless(images, out, expected):
    """Beam runs every bundle twice, the commit among them, and keeps the second result."""
    beam_args = ["--runner=FnApiRunner", "--direct_runner_bundle_repeat=1"]
    assert classification.run(images, out, num_shards=4, beam_args=beam_args).counts == expected.counts
    check(out, expected)
    assert not list(out.glob("_meta/staging/*/*"))


@pytest.mark.parametrize("runner", ["DirectRunner", "FnApiRunner"])
def test_no_wait_does_not_abandon_a_run_in_this_process(images, out, runner, caplog):
    assert classification.run(images, out, beam_args=["--runner", runner, "--no_wait"]).counts.written == 24
    assert "in spite of --no_wait" in caplog.text


@pytest.mark.parametrize(
    ("runner", "message"),
    [
        ("Dataflw", "no --runner 'Dataflw'.*Prism"),
        ("apache_beam.runners.dask.dask_runner.DaskRunner", "drops branches"),
    ],
)
def test_unusable_runners_are_refused(images, out, runner, message):
    with pytest.raises(UsageError, match=message):
        classification.run(images, out, beam_args=["--runner", runner])


def test_a_job_server_that_does_not_answer_is_named(images, out):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        beam_args = ["--runner=PortableRunner", "--environment_type=LOOPBACK", "--job_server_timeout=0"]
        beam_args.append(f"--job_endpoint=127.0.0.1:{silent.getsockname()[1]}")
        with pytest.raises(shardsmith.ShardsmithError, match="No job server answers at --job_endpoint"):
            classification.run(images, out, beam_args=beam_args)


def test_ctrl_c_inside_a_step_reaches_the_caller_quietly(images, out, monkeypatch, caplog):
    def interrupt(self):
        raise KeyboardInterrupt

    monkeypatch.setattr(Recognised, "pieces", interrupt)
    with pytest.raises(KeyboardInterrupt):
        classification.run(images, out)
    assert not [record for record in caplog.records if record.exc_info]


@contextmanager
def beam_service(module, port_flag):
    port = support.free_port()
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # the pool starts plain `python`
    command = [sys.executable, "-m", f"apache_beam.runners.{module}", port_flag, str(port)]
    with subprocess.Popen(command, env=os.environ | {"PATH": path}, start_new_session=True) as service:
        try:
            support.wait_for(lambda: support.is_listening(port), module)
            yield f"localhost:{port}"
        finally:
            os.killpg(service.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def portable():
    with (
        beam_service("portability.local_job_service_main", "--port") as jobs,
        beam_service("worker.worker_pool_main", "--service_port") as pool,
    ):
        yield [
            "--runner=PortableRunner",
            f"--job_endpoint={jobs}",
            "--environment_type=EXTERNAL",
            f"--environment_config={pool}",
        ]


@pytest.fixture
def multi_processing():
    return ["--runner=FnApiRunner", "--direct_running_mode=multi_processing", "--direct_num_workers=2"]


@pytest.mark.slow
@pytest.mark.parametrize("runner", ["multi_processing", "portable"])
def test_workers_in_other_processes(images, out, expected, runner, request):
    command = ["classification", "--input", images, "--output", out, *request.getfixturevalue(runner)]
    failed = subprocess.run(
        support.command(*command, "--num_shards=4", "--max_rejected=0"), capture_output=True, text=True, timeout=600
    )
    assert failed.returncode == 1
    assert "Traceback" not in failed.stderr or runner == "multi_processing"  # those workers print their own
    (error,) = (line for line in failed.stderr.splitlines() if line.startswith("error: "))
    assert "--max_rejected allows 0" in error
    assert error.endswith("finished shards are kept.")

    done = support.cli(*command, "--num_shards=4")
    assert "25 listed = 24 written + 1 rejected" in done.stderr
    assert "4 shards reused" in done.stderr
    assert done.stdout == ""
    check(out, expected)


@pytest.mark.slow
def test_a_job_service_carries_on_after_no_wait(images, out, expected, portable):
    done = support.cli("classification", "--input", images, "--output", out, "--num_shards=4", *portable, "--no_wait")
    assert "Not waiting" in done.stderr
    support.wait_for(lambda: (out / "_meta/manifest.json").exists(), "the commit")
    assert support.shard_bytes(out) == support.shard_bytes(expected.output)


@pytest.mark.slow
def test_the_default_runner_can_repeat_the_bundles_that_make_splits(images, tmp_path, out):
    words = ["classification", "--input", images, "--splits=train=0.7,validation=0.3", "--output"]
    support.cli(*words, tmp_path / "once")
    support.cli(*words, out, "--direct_runner_bundle_repeat=1")
    assert support.shard_bytes(out) == support.shard_bytes(tmp_path / "once") != {}
