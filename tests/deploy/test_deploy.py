"""The Flex Template's files. No image is built and gcloud is never run."""

import ast
import json
import re
import runpy
import shlex
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import shardsmith
from beam_pipelines import classification, cli
from beam_pipelines.runners import worker_image
from shardsmith import storage
from shardsmith.formats import containers
from tests import support
from tests.deploy import every_flag
from tests.environments import run
from tests.fake_dataflow import FakeDataflow, Submission

DEPLOY = support.ROOT / "deploy"
PARAMETERS = {item["name"]: item for item in json.loads((DEPLOY / "metadata.json").read_text())["parameters"]}
DAG = (DEPLOY / "airflow/shardsmith_dag.py").read_text()
COMMON = ["--project=my-project", "--image=example.invalid/shardsmith:1", "--template=gs://bucket/template.json"]


def pins(path):
    lines = (line for line in path.read_text().splitlines() if not line.startswith("#"))
    return dict(line.split("==") for line in lines)


def script(*words, **options):
    command = [sys.executable, DEPLOY / "template.py", *words]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def printed(action, *words):
    return [shlex.split(line) for line in script(action, "--print", *COMMON, *words).stdout.splitlines()]


def submitted_parameters(bucket, *words):
    paths = [f"--input={bucket}/in", f"--output={bucket}/out", f"--temp_location={bucket}/tmp"]
    (command,) = printed("submit", "--region=us-central1", "--job=classification", *paths, *words)
    assert command[:4] == ["gcloud", "dataflow", "flex-template", "run"]
    (text,) = (word for word in command if word.startswith("--parameters="))
    _, divider, pairs = text.split("^", 2)
    return dict(pair.split("=", 1) for pair in pairs.split(divider))


def test_the_image_pins_every_dependency():
    pinned = pins(DEPLOY / "requirements.txt")
    project = tomllib.loads((support.ROOT / "pyproject.toml").read_text())
    for item in map(Requirement, project["project"]["dependencies"]):
        version = pinned.get(canonicalize_name(item.name))
        assert version and version in item.specifier, f"{item}: run the command at the top of deploy/requirements.txt"


def test_the_dockerfile_agrees_with_the_repository():
    text = (DEPLOY / "Dockerfile").read_text()
    python = re.search(r"^FROM python:(\d+\.\d+)", text, re.MULTILINE)[1]
    sdk = f"apache/beam_python{python}_sdk:{pins(DEPLOY / 'requirements.txt')['apache-beam']}"
    assert f"--from={sdk} " in text and f'LABEL {worker_image.LABEL}="{sdk}"' in text
    let_in = re.findall("^!(.+)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.MULTILINE)
    sources = [name for line in re.findall(r"^COPY (?!--)(.+) \S+$", text, re.MULTILINE) for name in line.split()]
    assert {"beam_pipelines", "shardsmith", "transforms", "deploy/flex_main.py"} <= set(sources)
    for name in sources:
        assert (support.ROOT / name).exists()
        assert name.split("/")[0] in let_in


@pytest.mark.parametrize(("name", "choices"), [("job", cli.JOBS), ("shard_format", containers.NAMES)])
def test_the_template_and_the_dag_offer_every_choice(name, choices):
    tools = runpy.run_path(str(DEPLOY / "flex_main.py"))["PIPELINE_TOOLS"] if name == "job" else ()
    assert set(re.findall(r"\w+", PARAMETERS[name]["regexes"][0])) == {*choices, *tools}
    assert set(json.loads(re.search(f"^{name.upper()}S = (.+)", DAG, re.MULTILINE)[1])) == set(choices)


def test_every_flag_of_every_job_passes_through_the_template(tmp_path):
    command_of = runpy.run_path(str(DEPLOY / "flex_main.py"))["command_of"]
    plain = (each for each in every_flag.examples(tmp_path) if not isinstance(each.value, list | dict))
    for example in {(each.job, each.name): each for each in plain}.values():
        assert example.name not in ("job", "flags"), "the template has a parameter of this name"
        text = shlex.join([f"--{example.name}", str(example.value)])
        job, *words, last = command_of([f"--job={example.job}", f"--flags={text}"])
        assert (job, last) == (example.job, "--no_wait")
        assert example.arrives_in(words), example


def test_the_dag_insists_only_on_names_that_airflow_3_1_has():
    """Before adding a name, run test_airflow.py with SHARDSMITH_AIRFLOW_PYTHON in an environment of Airflow 3.1."""
    imports = (node for node in ast.parse(DAG).body if isinstance(node, ast.ImportFrom))
    names = {f"{node.module}.{each.name}" for node in imports for each in node.names if "airflow" in node.module}
    assert names == {
        "airflow.providers.apache.beam.operators.beam.BeamRunPythonPipelineOperator",
        "airflow.providers.standard.hooks.subprocess.SubprocessHook",
        *("airflow.sdk.DAG", "airflow.sdk.Param", "airflow.sdk.task"),
    }


def test_build_runs_the_commands_that_it_prints_and_stops_at_a_failure(tmp_path):
    for name, status in (("docker", 0), ("gcloud", 3)):
        recorder = f'#!/bin/sh\necho {name} "$@" >> "$LOG"\nexit {status}\n'
        support.put(tmp_path / name, recorder.encode()).chmod(0o755)
    assert script("build", *COMMON, env={"PATH": str(tmp_path), "LOG": str(tmp_path / "log")}).returncode == 3
    commands = printed("build")
    assert [command[:2] for command in commands] == [["docker", "build"], ["docker", "push"], ["gcloud", "dataflow"]]
    assert (tmp_path / "log").read_text().splitlines() == [" ".join(command) for command in commands]


def test_build_can_add_the_extra_for_audits():
    assert "--build-arg=EXTRA=audit" in printed("build", "--with_audit")[0]
    assert "\nARG EXTRA\n" in (DEPLOY / "Dockerfile").read_text()


@pytest.mark.parametrize("words", [["--job=glow"], ["--job=audit", "--input=gs://bucket/in"]])
def test_submit_wants_an_input_only_where_the_job_has_one(words):
    paths = ["--output=gs://bucket/out", "--temp_location=gs://bucket/tmp"]
    assert "give --input for every" in script("submit", "--print", *COMMON, "--region=r", *paths, *words).stderr


def test_a_missing_program_is_named(tmp_path):
    assert "docker is not installed" in script("build", *COMMON, env={"PATH": str(tmp_path)}).stderr


def test_submit_passes_declared_parameters_and_keeps_their_text():
    flags = ["--num_shards", "train=8,validation=2", "--classes", "gs://bucket/it's; a ;~ list.txt"]
    parameters = submitted_parameters("gs://bucket", "--shard_format=array_record", "--", *flags)
    assert parameters.keys() == PARAMETERS.keys()
    assert shlex.split(parameters["flags"]) == flags
    for name, value in parameters.items():
        assert all(re.fullmatch(pattern, value) for pattern in PARAMETERS[name].get("regexes", ()))


def test_submit_takes_every_store_that_the_template_does():
    parameters = submitted_parameters("gs://bucket", "--input=s3://bucket/in", "--output=az://container/out")
    for name, scheme in (("input", "s3:"), ("output", "az:")):
        assert parameters[name].startswith(scheme) and re.fullmatch(PARAMETERS[name]["regexes"][0], parameters[name])


@pytest.mark.parametrize("words", [[], ["--job=verify"], ["--job=glow", "--flags=--seed '1"]])
def test_the_entry_point_refuses_bad_parameters(words):
    done = subprocess.run([sys.executable, DEPLOY / "flex_main.py", *words], capture_output=True, text=True)
    assert (done.returncode, done.stderr[:7], done.stderr.count("\n")) == (2, "error: ", 1)


@pytest.mark.slow
def test_the_entry_point_writes_a_job_that_runs_without_it(bucket, images, out):
    """Called as the template's launcher calls it, which then submits the file at --template_location."""
    support.upload(images, f"{bucket}/in")
    parameters = submitted_parameters(bucket, "--shard_format=webdataset", "--", "--num_shards", "train=3")
    words = [f"--{name}={value}" for name, value in parameters.items()]
    with FakeDataflow() as service:
        words += [*service.flags(bucket), "--job_name=nightly", f"--template_location={bucket}/tmp/job_object"]
        run(sys.executable, DEPLOY / "flex_main.py", *words)
    assert not service.submissions
    job = Submission(json.loads(storage.read_bytes(f"{bucket}/tmp/job_object")))
    assert (job.request["name"], job.options["sdk_container_image"]) == ("nightly", "example.invalid/shardsmith:1")
    assert job.run(sys.executable, images) is None
    classification.run(images, out, num_shards=3, shard_format="webdataset")
    assert support.shard_bytes(f"{bucket}/out") == support.shard_bytes(out)


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["audit", "edit", "export"])
def test_the_entry_point_writes_each_tools_job(tool, bucket, images):
    classification.run(images, f"{bucket}/in")
    storage.write_bytes(f"{bucket}/remove.txt", b"ant/")
    words = {
        "audit": [f"--output={bucket}/in@1"],
        "edit": [f"--output={bucket}/in", f"--flags=--remove {bucket}/remove.txt"],
        "export": [f"--input={bucket}/in", f"--output={bucket}/out", "--flags=--to folders"],
    }[tool]
    words += [f"--job={tool}", "--sdk_container_image=example.invalid/shardsmith:1"]
    with FakeDataflow() as service:
        words += [*service.flags(bucket), f"--template_location={bucket}/tmp/job_object"]
        run(sys.executable, DEPLOY / "flex_main.py", *words)
    job = Submission(json.loads(storage.read_bytes(f"{bucket}/tmp/job_object")))
    assert job.request["name"].startswith(f"shardsmith-{tool}-")
    if tool != "audit":  # which needs a model
        assert job.run(sys.executable, images) is None
        left = (
            len(shardsmith.open(f"{bucket}/in")) if tool == "edit" else len(list(storage.walk(f"{bucket}/out/train")))
        )
        assert left == {"edit": 16, "export": 24}[tool]
