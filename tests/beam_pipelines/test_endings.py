"""How a command ends: its JSON, the line that loads the dataset, and what it says without the jobs' packages."""

import json
import os
import subprocess
import sys

import pytest

import shardsmith
from beam_pipelines import classification, cli, launch, sequences
from beam_pipelines.command import running
from beam_pipelines.runners.handover import Handover
from shardsmith.images import jpeg_kernel
from tests import every_job, support

INLINE = "--direct_num_workers=1"


@pytest.fixture(autouse=True)
def _whole_beam():
    """Keeps the command from importing the part of Beam that would not do for other tests."""
    import apache_beam  # noqa: F401


def run(capfd, *words):
    """Gives the document and the last line of stderr."""
    capfd.readouterr()
    cli._dispatch([*map(str, words), "--json", INLINE])
    said = capfd.readouterr()
    return json.loads(said.out), said.err.rstrip().rpartition("\n")[2]


def first_loaded(line):
    exec(line, names := {})
    return next(iter(names["dataset"]))


def test_only_json_is_on_stdout_whatever_a_function_prints(images, out, tmp_path):
    support.put(images / "ant/empty.jpg", b"")
    noisy = support.put(tmp_path / "noisy.py", b"def show(sample):\n print('seen')\n return sample")
    done = support.cli("classification", "--json", images, out, "--map", f"{noisy}:show", "--direct_num_workers=2")
    document = json.loads(done.stdout)
    assert (document["action"], document["job"], document["output"]) == ("wrote", "classification", str(out))
    assert document["counts"] == {"listed": 25, "written": 24, "rejected": 1, "skipped": 0, "ignored": 0, "repaired": 0}
    assert [(part["name"], part["records"]) for part in document["parts"]] == [("train", 24)]
    assert document["first_rejections"][0]["reason"] == "empty"
    assert done.stderr.endswith(f"To load it in Python:\n{document['load']}\n")


def test_a_plan_has_json_and_nothing_to_load(images, out, capfd):
    document, last = run(capfd, "classification", images, out, "--plan")
    assert (document["action"], document["counts"]["written"], document["load"]) == ("planned", 24, None)
    assert "import shardsmith" not in last


@pytest.mark.parametrize(("flag", "message"), [("--seed=0", "does not exist"), ("--seed=x", "a whole number")])
def test_a_failure_is_json_too(flag, message, tmp_path, out, capfd):
    with pytest.raises(shardsmith.ShardsmithError, match=message) as raised:
        run(capfd, "classification", tmp_path / "none", out, flag)
    document = json.loads(capfd.readouterr().out)
    assert (document["action"], document["error"]) == ("failed", str(raised.value))


def test_a_job_that_is_not_waited_for_gives_its_id(images, out, capfd, monkeypatch):
    monkeypatch.setattr(launch, "start", lambda *_: Handover("submitted", "job-7"))
    document, _ = run(capfd, "classification", images, out, "--no_wait")
    assert (document["action"], document["job_id"]) == ("submitted", "job-7")


def test_without_the_flag_stdout_stays_empty(images, out, capfd):
    running.main(classification.JOB, [str(images), str(out), "--plan", "--json=false", INLINE])
    assert capfd.readouterr().out == ""


@pytest.mark.slow
@pytest.mark.parametrize("job", every_job.JOBS)
def test_the_last_line_loads_what_each_job_wrote(job, tmp_path, out, capfd):
    _, last = run(capfd, *every_job.make_input(job, tmp_path / "in", 8)(tmp_path / "in", out))
    assert ("load_sequences(" in last) == (job == "sequences")
    assert len(first_loaded(last))


@pytest.mark.slow
@pytest.mark.parametrize("shard_format", ["array_record", "webdataset"])
def test_the_last_line_loads_every_shard_format(shard_format, images, out, capfd):
    _, last = run(capfd, "classification", images, out, "--shard_format", shard_format)
    assert "shardsmith.stream(" in last
    assert first_loaded(last)["image"].shape == (48, 64, 3)


def test_the_last_line_names_this_runs_split_and_quotes_the_path(images, tmp_path, capfd):
    out = tmp_path / 'it\'s a "set"\\\n'
    run(capfd, "classification", images, out)
    _, last = run(capfd, "classification", images, out, "--split=test")
    assert last.endswith(", split='test')")
    assert first_loaded(last)["image"].shape == (48, 64, 3)


@pytest.mark.parametrize(("heights", "call"), [((8, 8), "load_sequences("), ((8, 16), "load("), ((8,), "load(")])
def test_frames_are_loaded_as_sequences_if_they_can_be(heights, call, tmp_path, out):
    for number, height in enumerate(heights):
        support.put(tmp_path / f"in/{number}.jpg", support.encoded(support.picture(number, height)))
    line = running.say_how_to_load(sequences.run(tmp_path / "in", out, beam_args=[INLINE]))
    assert call in line
    assert len(first_loaded(line))


def test_the_version_says_whether_the_kernel_is_built(capsys, monkeypatch):
    monkeypatch.delenv(jpeg_kernel.SWITCH, raising=False)
    for kernel, said in ((object(), "The JPEG kernel is built.\n"), (None, "The JPEG kernel is not built. ")):
        monkeypatch.setattr(jpeg_kernel, "KERNEL", kernel)
        cli._dispatch(["--version"])
        assert capsys.readouterr().out.startswith(f"shardsmith {shardsmith.__version__}\n{said}")


def test_with_only_the_readers_packages_the_jobs_say_what_to_install(images, out, tmp_path):
    absent = ["apache_beam", "cloudpickle", "cv2", "jinja2", "pyarrow", "tensorflow", "tqdm"]
    support.put(tmp_path / "sitecustomize.py", f"import sys; sys.modules.update(dict.fromkeys({absent}))".encode())
    light = {"env": os.environ | {"PYTHONPATH": f"{tmp_path}:{support.ROOT}"}}
    classification.run(images, out, beam_args=[INLINE])
    assert "is whole" in support.cli("verify", out, **light).stderr
    assert "JPEG kernel" in support.cli("--version", **light).stdout
    assert "verify" in support.cli("--help", **light).stdout
    for module in (["beam_pipelines", "classification"], ["beam_pipelines.classification"]):
        command = [sys.executable, "-m", *module, images, tmp_path / "other"]
        done = subprocess.run(command, capture_output=True, text=True, **light)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
        assert "pip uninstall shardsmith-reader" in done.stderr
