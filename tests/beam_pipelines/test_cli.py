import fcntl
import json
import os
import pty
import signal
import struct
import subprocess
import sys
import termios
from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest

import shardsmith
from beam_pipelines import cli
from beam_pipelines.classification import run
from beam_pipelines.command import arguments
from beam_pipelines.runners.progress import Progress
from shardsmith import UsageError
from shardsmith.images import jpeg_kernel
from shardsmith.jobs.classification import Classification
from tests import support


def parse(line):
    return arguments.parse(Classification, ["--input=/in", *line.split()])


def test_flags_take_dashes_booleans_and_beams_own():
    job, beam_args = parse(
        "--num-shards train=4,val=2 --overwrite=False --plan --size 20x30 --max_rejected 2% --max_file_bytes 1.5MiB "
        "--labels=team=ml --direct-num-workers 3 --save_main_session=False --no_auth=True"
    )
    assert (job.num_shards, job.overwrite, job.plan) == ({"train": 4, "validation": 2}, False, True)
    assert (job.size, job.max_rejected, job.max_file_bytes) == ((20, 30), "2%", 1_572_864)
    assert beam_args == ["--labels=team=ml", "--direct_num_workers=3", "--no_auth"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--num_shard 4", "no flag --num_shard. Did you mean --num_shards"),
        ("--runer x", "Did you mean --runner"),
        ("--num_shards 0", "expected 1 or more"),
        ("--num_shards 6 --workers 4", "must divide by --workers 4"),
        ("--num_shards 6 --shard_size 1MB", "not both"),
        ("--splits train=0.9,test=0.2", "add up to 1"),
        ("--splits ../x=1", "a split's name"),
        ("--encoding gif", "one of keep, jpeg, png, raw"),
        ("--max_rejected many", "a number of files or a percentage"),
        ("--output s4://bucket/x", "neither a local path, gs://"),
        ("a.jpg b.jpg", "put the glob in quotes"),
    ],
)
def test_wrong_usage_is_explained(line, message):
    with pytest.raises(UsageError, match=message):
        parse(line)


def test_exit_statuses_and_streams(images, out, tmp_path):
    support.put(images / "ant" / "\x1b[2Jbad.jpg", b"")
    module = [sys.executable, "-m", "beam_pipelines.classification", f"--input={images}", f"--output={out}"]
    done = subprocess.run(module, capture_output=True, text=True, check=True)
    assert done.stdout == ""
    assert "25 listed = 24 written + 1 rejected + 0 skipped + 0 ignored" in done.stderr
    assert "\\x1b[2Jbad.jpg (empty" in done.stderr

    failed = support.cli("classification", "--input", tmp_path / "none", "--output", out, status=1)
    said = failed.stderr.removeprefix(f"{jpeg_kernel.slower_path_notice()}\n")
    assert said == f"error: The input {tmp_path}/none does not exist. Check --input.\n"
    assert "--output is required" in support.cli("classification", "--input", images, status=2).stderr
    assert "Did you mean classification?" in support.cli("clasification", status=2).stderr


@pytest.mark.parametrize("name", ["convert", *cli.JOBS, *cli.TOOLS])
def test_help_loads_nothing_heavy(name):
    done = support.cli(name, "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert f"usage: shardsmith {name}" in done.stdout
    assert "argparse" in imported
    assert not imported & {"apache_beam", "tensorflow", "cv2", "google.cloud.storage", "numpy"}


def test_a_local_run_spares_itself_beams_extras_but_leaves_them_to_users(images, out):
    script = (
        "import sys; from beam_pipelines import cli; cli._dispatch(sys.argv[1:]); print(*sys.modules); "
        "import httplib2; httplib2.Http"
    )
    command = [sys.executable, "-c", script, "classification", f"--input={images}", f"--output={out}"]
    imported = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "apache_beam" in imported
    assert not imported & {"IPython", "httplib2", "pandas", "pyarrow", "requests"}


@pytest.mark.slow
def test_conversion_needs_no_tensorflow_and_reading_no_beam(images, out):
    def modules_after(code):
        script = f"import sys; {code}; print(*sys.modules)"
        return subprocess.run(
            [sys.executable, "-c", script, images, out], capture_output=True, text=True, check=True
        ).stdout.split()

    convert = "from beam_pipelines.classification import run; run(*sys.argv[1:], beam_args=['--direct_num_workers=1'])"
    assert "tensorflow" not in modules_after(convert)
    assert not {"apache_beam", "transforms", "tensorflow"} & set(
        modules_after("import shardsmith; shardsmith.verify(sys.argv[2])")
    )


def test_a_transforms_module_of_the_users_is_named(images, out, tmp_path):
    theirs = support.put(tmp_path / "transforms.py", b"")
    done = support.cli("classification", "--input", images, "--output", out, cwd=tmp_path, status=1)
    assert f"{theirs} hides Shardsmith's own" in done.stderr


def test_progress_lines_give_rate_and_time_left(monkeypatch, caplog):
    clock = iter([0.0, 1.0, 20.0])
    monkeypatch.setattr(
        sys.modules[Progress.__module__], "time", type("Clock", (), {"monotonic": staticmethod(lambda: next(clock))})
    )
    caplog.set_level("INFO")
    progress = Progress()
    progress.start(5000)
    progress.advance(400)
    progress.advance(600)
    assert caplog.messages[1:] == ["1,000 of 5,000 samples (20%), 50/s, 1:20 left"]


@pytest.fixture(scope="module")
def long_job(tmp_path_factory):
    """An input that takes some seconds, the command's arguments bar the output, and the right shards."""
    folder = tmp_path_factory.mktemp("long")
    noise = np.random.default_rng(0).integers(0, 256, (400, 400, 3), np.uint8)
    source = support.put(folder / "source.jpg", support.encoded(noise, quality=95, progressive=True))
    (folder / "in").mkdir()
    for number in range(240):
        os.link(source, folder / "in" / f"{number}.jpg")
    run(folder / "in", folder / "clean", num_shards=12, size=210)
    flags = ["classification", "--input", folder / "in", "--num_shards=12", "--size=210", "--direct_num_workers=2"]
    return flags, support.shard_bytes(folder / "clean")


@contextmanager
def midway(flags, out):
    """The running command and its workers, once it has finished a shard."""
    command = support.command(*flags, "--output", out)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            support.wait_for(lambda: list(out.glob("_meta/staging/*/*.done")), "a first shard")
            workers = psutil.Process(process.pid).children(recursive=True)
            assert len(workers) == 2
            yield process, workers
        finally:
            process.kill()


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.slow
@pytest.mark.parametrize(
    ("how", "status", "message"),
    [("sigkill", -9, ""), ("ctrl-c", 130, "Stopped."), ("sigterm", 143, ""), ("worker dies", 1, "died")],
)
def test_a_stopped_run_leaves_no_process_and_a_rerun_gives_the_same_shards(long_job, out, how, status, message):
    flags, clean = long_job
    with midway(flags, out) as (process, workers):
        {
            "sigkill": process.kill,
            "ctrl-c": lambda: os.killpg(process.pid, signal.SIGINT),
            "sigterm": process.terminate,
            "worker dies": workers[0].kill,
        }[how]()
        _, log = process.communicate(timeout=120)
    assert process.returncode == status
    assert message in log
    assert "Traceback" not in log
    support.wait_for(lambda: all(map(is_gone, workers)), "the workers to end")
    assert not support.shard_bytes(out)

    assert run(flags[2], out, num_shards=12, size=210).reused_shards >= 1
    assert support.shard_bytes(out) == clean
    assert shardsmith.verify(out).ok
    assert not (out / "_meta" / "staging").exists()


@pytest.mark.slow
def test_a_stopped_run_says_so_in_its_json(long_job, out, capfd):
    with midway([*long_job[0], "--json"], out) as (process, _):
        process.terminate()
        process.communicate(timeout=120)
    document = json.loads(capfd.readouterr().out)
    assert (process.returncode, document["action"], document["error"]) == (143, "failed", "Stopped.")


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar(long_job, out):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    with subprocess.Popen(support.command(*long_job[0], "--output", out), stderr=theirs):
        os.close(theirs)
        screen = b""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert b"/240 [00:0" in screen
    assert b" samples/s]" in screen
    assert b"240 records in 12 shards" in screen


def test_a_run_leaves_nothing_in_the_temporary_folder(images, out, tmp_path):
    (temporary := tmp_path / "temporary").mkdir()
    support.cli("classification", images, out, env=os.environ | {"TMPDIR": str(temporary)})
    assert os.listdir(temporary) == []
