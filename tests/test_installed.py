"""Shardsmith installed away from the checkout, and Dataflow's workers with nothing but what it staged."""

import subprocess
import tomllib
import zipfile
from importlib import metadata

import pytest

from beam_pipelines import classification
from tests import environments, support
from tests.environments import run
from tests.fake_dataflow import FakeDataflow, cloud_flags

pytestmark = pytest.mark.slow

PROJECT = tomllib.loads((support.ROOT / "pyproject.toml").read_text())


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
    return {path.relative_to(folder) for path in paths if path.is_file() and "__pycache__" not in path.parts}


def test_the_job_runs(installed, images, out, tmp_path):
    (packages,) = installed.parent.glob("lib/python*/site-packages")
    origin = run(installed / "python", "-c", "import shardsmith; print(shardsmith.__file__)", cwd=tmp_path).stdout
    assert origin.startswith(str(packages))
    assert files_below(packages) == files_below(support.ROOT)

    run(installed / "shardsmith", "classification", "--input", images, "--output", out, cwd=tmp_path)
    run(installed / "shardsmith", "verify", out, cwd=tmp_path)
    classification.run(images, tmp_path / "expected")
    assert support.shard_bytes(out) == support.shard_bytes(tmp_path / "expected")


def work_in_a_clean_environment(job, folder):
    """As a worker starts: Beam's container, then the staged wheel and what it asks for."""
    (wheel,) = job.download(folder / "staged")
    (info,) = (path for path in zipfile.Path(wheel).iterdir() if path.name.endswith(".dist-info"))
    python = environments.create(folder / "venv", ["apache-beam[gcp]", *metadata.PathDistribution(info).requires])
    for absent in ("shardsmith", "tensorflow"):
        assert subprocess.run([python, "-I", "-c", f"import {absent}"], capture_output=True).returncode
    environments.install(python, wheel)
    error = job.run(python, folder)
    return "FAILED" if error else "DONE", error


def test_what_it_stages_gives_the_local_bytes(installed, bucket, images, out, tmp_path):
    support.upload(images, f"{bucket}/in")
    command = [installed / "shardsmith", "classification", f"--input={bucket}/in", f"--output={bucket}/out"]
    command += ["--num_shards=3", "--max_side=32"]  # encoded anew, so that the codecs count
    assert "Nothing was submitted" in run(*command, *cloud_flags(bucket), "--dry_run", cwd=tmp_path).stderr

    with FakeDataflow() as service:
        service.work = lambda job: work_in_a_clean_environment(job, tmp_path / "worker")
        done = run(*command, *service.flags(bucket), cwd=tmp_path)
    assert "24 listed = 24 written" in done.stderr
    assert done.stdout == ""
    classification.run(images, out, num_shards=3, max_side=32)
    assert support.shard_bytes(f"{bucket}/out") == support.shard_bytes(out)
