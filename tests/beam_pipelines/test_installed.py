"""Shardsmith installed away from the checkout, and Dataflow's workers with nothing but what it staged."""

import importlib
import os
import shutil
import subprocess
import tomllib

import pytest

from beam_pipelines import classification, imagenet, launch
from beam_pipelines.command import arguments
from tests import environments, every_job, mini_imagenet, support
from tests.audit import support as auditing
from tests.environments import run
from tests.fake_dataflow import NO_PIP_FREEZE, FakeDataflow, cloud_flags, requirements_of

pytestmark = pytest.mark.slow

PROJECT = tomllib.loads((support.ROOT / "pyproject.toml").read_text())
EXTRAS = PROJECT["project"]["optional-dependencies"]


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    """The `bin` folder of an environment with Shardsmith and only its declared dependencies."""
    folder = tmp_path_factory.mktemp(request.param)
    source = (environments.build_wheel if request.param == "wheel" else environments.commit_source)(folder / "made")
    python = environments.create(
        folder / "venv", PROJECT["project"]["dependencies"] + PROJECT["build-system"]["requires"]
    )
    environments.install(python, source)
    return python.parent


def files_below(folder):
    paths = (path for name in ("beam_pipelines", "shardsmith", "transforms") for path in (folder / name).rglob("*"))
    return {path.relative_to(folder) for path in paths if path.is_file() and path.suffix not in (".pyc", ".so")}


def test_the_job_runs(installed, images, out, tmp_path):
    (packages,) = installed.parent.glob("lib/python*/site-packages")
    origin = run(installed / "python", "-c", "import shardsmith; print(shardsmith.__file__)", cwd=tmp_path).stdout
    assert origin.startswith(str(packages))
    assert files_below(packages) == files_below(support.ROOT)

    run(installed / "shardsmith", "classification", "--input", images, "--output", out, cwd=tmp_path)
    run(installed / "shardsmith", "verify", out, cwd=tmp_path)
    classification.run(images, tmp_path / "expected")
    assert support.shard_bytes(out) == support.shard_bytes(tmp_path / "expected")


@pytest.mark.parametrize(("extra", "scheme"), [("s3", "s3"), ("azure", "az")])
def test_the_job_runs_on_each_extras_store(extra, scheme, installed, open_bucket, images, out, tmp_path):
    bucket, _ = open_bucket(scheme)
    support.upload(images, f"{bucket}/in")
    variables = environments.with_extra(tmp_path / "extra", EXTRAS[extra])
    run(installed / "shardsmith", "classification", f"{bucket}/in", f"{bucket}/out", cwd=tmp_path, env=variables)
    classification.run(images, out)
    assert support.shard_bytes(f"{bucket}/out") == support.shard_bytes(out)


def test_an_audit_runs_with_its_extra_and_names_it_without(installed, out, tmp_path):
    model = {name: value for name, value in auditing.environment().items() if name.startswith("HF_")}
    classification.run(auditing.make_patterns(tmp_path / "in", 4), out)
    command = [installed / "shardsmith", "audit", out, f"--model={auditing.MODEL}", "--size=32x32"]
    without = subprocess.run(command, cwd=tmp_path, env=os.environ | model, capture_output=True, text=True)
    assert without.returncode and "its extra `audit`" in without.stderr and "Traceback" not in without.stderr

    variables = environments.with_extra(tmp_path / "extra", EXTRAS["audit"], auditing.packages())
    done = run(*command, cwd=tmp_path, env=variables | model | {"PYTHONDONTWRITEBYTECODE": ""})
    assert "Audited 12 images" in done.stderr


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_installing_builds_the_kernel(installed, tmp_path):
    run(installed / "python", "-c", "import shardsmith.images.jpeg_kernel._native", cwd=tmp_path)


def test_without_a_compiler_it_installs_and_says_that_it_is_slower(images, out, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", os.devnull)
    needed = PROJECT["project"]["dependencies"] + PROJECT["build-system"]["requires"]
    python = environments.create(tmp_path / "venv", needed)
    environments.install(python, environments.copy_source(tmp_path / "source"))
    done = run(python.with_name("shardsmith"), "classification", "--input", images, "--output", out, cwd=tmp_path)
    assert done.stderr.count("C extension is not built") == 1


@pytest.fixture(scope="module")
def clean_worker(tmp_path_factory):
    """Starts as a real one does: Beam's container, then the staged wheel and what it asks for."""
    interpreters = {}

    def work(job):
        folder = tmp_path_factory.mktemp("worker")
        (wheel,) = job.download(folder / "staged")
        if (key := wheel.read_bytes()) not in interpreters:
            python = environments.create(folder / "venv", ["apache-beam[gcp]", *requirements_of(wheel)])
            for absent in ("shardsmith", "tensorflow"):
                assert subprocess.run([python, "-I", "-c", f"import {absent}"], capture_output=True).returncode
            environments.install(python, wheel)
            interpreters[key] = python
        error = job.run(interpreters[key], folder)
        return "FAILED" if error else "DONE", error

    return work


def test_imagenets_tars_give_the_local_bytes(installed, clean_worker, bucket, out, tmp_path):
    pictures = [support.encoded(support.picture(seed)) for seed in range(6)]
    train = {f"n0144076{number % 2}_{number}.JPEG": pictures[number] for number in range(4)}
    train["n01440760_9.JPEG"] = support.encoded(support.picture(9), "PNG")  # encoded anew, so that the codecs count
    download = mini_imagenet.Miniature(train, {1: pictures[4], 2: pictures[5]}, ["n01440761", "n01440760"])
    support.upload(mini_imagenet.write(tmp_path / "download", download.tars()), f"{bucket}/in")
    command = [installed / "shardsmith", "imagenet", f"--input={bucket}/in", f"--output={bucket}/out"]
    command += ["--allow_partial", "--num_shards=2"]
    assert "Nothing was submitted" in run(*command, *cloud_flags(bucket), "--dry_run", cwd=tmp_path).stderr

    with FakeDataflow() as service:
        service.work = clean_worker
        done = run(*command, *service.flags(bucket), cwd=tmp_path)
    assert "= 7 written" in done.stderr
    assert "binary-compatible" not in done.stderr
    assert done.stdout == ""
    imagenet.run(tmp_path / "download", out, allow_partial=True, num_shards=2)
    assert support.shard_bytes(f"{bucket}/out") == support.shard_bytes(out)


@pytest.mark.parametrize("name", every_job.JOBS)
def test_every_job_runs_on_what_it_stages(name, clean_worker, bucket, out, tmp_path):
    def launch_job(words):
        return launch.run_job(*arguments.parse(importlib.import_module(f"beam_pipelines.{name}").JOB, words[1:]))

    words = every_job.make_input(name, tmp_path / "in", 8)
    support.upload(tmp_path / "in", f"{bucket}/in")
    with FakeDataflow() as service:
        service.work = clean_worker
        launch_job([*words(f"{bucket}/in", f"{bucket}/out"), *service.flags(bucket), NO_PIP_FREEZE, "--no_wait"])
    assert service.outcome == ("DONE", None), service.outcome[1]
    launch_job(words(tmp_path / "in", out))
    assert support.shard_bytes(f"{bucket}/out") == support.shard_bytes(out) != {}
