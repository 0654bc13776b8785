"""The DAG in a real Airflow, which lives in an environment of its own."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import shardsmith
from beam_pipelines import classification
from shardsmith import storage
from tests import support
from tests.audit import support as auditing
from tests.deploy import every_flag
from tests.environments import run
from tests.fake_dataflow import JOB_ID, FakeDataflow

pytestmark = pytest.mark.slow

DAG = support.ROOT / "deploy/airflow/shardsmith_dag.py"

# Airflow's client for Dataflow cannot be given another address, so its one call is replaced.
WITHOUT_POLLING = """
from airflow.__main__ import main
from airflow.providers.google.cloud.hooks.dataflow import DataflowHook
DataflowHook.wait_for_done = lambda self, job_id, **_: print("Would poll", job_id)
main()
"""


def follow_the_manual(folder, airflow_python):
    """Runs the manual's set-up in what looks like a checkout, and gives the variables that it exports."""
    links = {".venv": sys.prefix, ".venv-airflow": airflow_python.parent.parent, "deploy": support.ROOT / "deploy"}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    blocks = re.findall("```sh\n(.*?)```", (support.ROOT / "docs/guide/airflow.md").read_text(), re.DOTALL)
    (set_up,) = (block for block in blocks if "db migrate" in block)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    run("bash", "-ec", f"{set_up}\nenv > variables", cwd=folder, env=inherited)
    exported = re.findall("^export (\\w+)=", set_up, re.MULTILINE)
    lines = (line.partition("=") for line in (folder / "variables").read_text().splitlines())
    return {name: value for name, _, value in lines if name in exported}


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    if not os.environ.get("SHARDSMITH_AIRFLOW_PYTHON"):
        pytest.skip("SHARDSMITH_AIRFLOW_PYTHON is not set")
    python = Path(os.environ["SHARDSMITH_AIRFLOW_PYTHON"]).absolute()
    folder = tmp_path_factory.mktemp("airflow")
    (folder / "transforms.py").touch()  # in the working folder, as many teams have one
    settings = follow_the_manual(folder, python) | {"SHARDSMITH_RETRIES": "0"}

    def airflow(*words, start=("-m", "airflow"), succeeds=True, **variables):
        """A variable that is given as None is unset."""
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        env = {name: value for name, value in (os.environ | settings | variables).items() if value is not None}
        done = subprocess.run([python, "-P", *start, *words], env=env, cwd=folder, timeout=900, **output)
        assert (done.returncode == 0) == succeeds, done.stdout
        return done.stdout

    return airflow


def test_a_run_appends_on_directrunner(airflow, tmp_path):
    images, out = support.make_classes(tmp_path / "it's {{ new }} $HOME"), tmp_path / "out; x"
    classification.run(images, out, num_shards=2, max_side=32)
    before = support.shard_bytes(out)
    support.put(images / "ant" / "new.jpg", support.encoded(support.picture(99)))
    (images / "_READY").touch()

    flags = json.dumps({"num_shards": 2, "max_side": 32, "overwrite": False})
    defaults = {"JOB": "classification", "INPUT": str(images), "OUTPUT": str(out), "FLAGS": flags}
    variables = {f"SHARDSMITH_{name}": value for name, value in defaults.items()}
    log = airflow("dags", "test", "shardsmith", "--conf", '{"append": true, "tag": "nightly-%Y"}', **variables)
    versions = json.loads(support.cli("versions", out, "--json").stdout)["versions"]
    assert [each["tags"] for each in versions] == [[], [f"nightly-{versions[1]['time'][:4]}"]]
    assert "is whole: 25 records" in log and "Audited" not in log
    assert before.items() < support.shard_bytes(out).items()


def test_a_run_audits_the_version_that_it_verified(airflow, tmp_path, out):
    images = auditing.make_patterns(tmp_path / "in", wrong={"dots0.jpg": "rings"})
    (images / "_READY").touch()
    conf = {"job": "classification", "input": str(images), "output": f"{out}/", "audit": True}
    conf["audit_flags"] = {"model": auditing.MODEL, "size": [128, 128]}
    variables = {name: value for name, value in auditing.environment().items() if name.startswith(("HF_", "PYTHON"))}
    variables["SHARDSMITH_PYTHON"] = str(auditing.PYTHON)
    assert "Audited 36 images" in airflow("dags", "test", "shardsmith", "--conf", json.dumps(conf), **variables)
    assert "dots0.jpg" in (out / "_meta/audit.jsonl").read_text().splitlines()[0]


def test_a_run_hands_the_job_to_dataflow(airflow, bucket, images):
    support.upload(images, f"{bucket}/in")
    storage.write_bytes(f"{bucket}/ready", b"")
    with FakeDataflow() as service:
        service.work = lambda job: ("DONE", job.run(sys.executable, images))
        conf = {"job": "classification", "runner": "DataflowRunner", "project": "my-project", "region": "us-central1"}
        conf |= {name: f"{bucket}/{path}" for name, path in (("input", "in"), ("output", "out"))}
        conf |= {"temp_location": f"{bucket}/tmp", "ready_marker": f"{bucket}/ready"}
        conf["shard_format"] = "webdataset"
        conf["flags"] = {"no_auth": True, "dataflow_endpoint": service.endpoint, "use_public_ips": False}
        log = airflow("dags", "test", "shardsmith", "--conf", json.dumps(conf), start=("-c", WITHOUT_POLLING))
    assert f"Would poll {JOB_ID}" in log
    assert "is whole: 24 records" in log
    assert service.submissions[0].options["use_public_ips"] is False
    assert shardsmith.verify(f"{bucket}/out").ok
    assert shardsmith.read_manifest(f"{bucket}/out").parts["train"].shard_format == "webdataset"


CHECK_TASKS = """
import runpy, sys

module = runpy.run_path(sys.argv[1])
dag, failure = module["dag"], module["AirflowFailException"]
assert (dag.schedule, dag.max_active_runs, dag.catchup) == ("@daily", 1, False)
assert [(task.task_id, task.retries) for task in dag.topological_sort()] == [
    ("wait_for_input", 2), ("convert", 2), ("verify", 2), ("wants_audit", 2), ("audit", 2)
]
wait, verify = (dag.get_task(name).python_callable for name in ("wait_for_input", "verify"))
params = dag.params.dump() | {"input": sys.argv[2], "output": sys.argv[3], "tag": "good"}
assert wait(params=params) is False
assert wait(params=params | {"input": f"{sys.argv[4]}/in"}) is False
assert wait(params=params | {"input": f"{sys.argv[4]}/ready"}) is True
in_a_bucket = params | {"input": "gs://bucket/in"}
calls = [(wait, dag.params.dump(), failure), (wait, in_a_bucket, failure), (verify, params, RuntimeError)]
for call, given, kind in calls:
    try:
        call(params=given)
    except kind as error:
        print("Raised:", error)
"""


def test_tasks_hold_back_what_is_not_ready_or_not_whole(airflow, images, out, open_bucket):
    bucket, _ = open_bucket("s3")
    storage.write_bytes(f"{bucket}/ready/_READY", b"")
    classification.run(images, out)
    next(out.glob("train-*")).write_bytes(b"damaged")
    unset = {"SHARDSMITH_RETRIES": None, "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": None}
    log = airflow(DAG, images, out, bucket, start=("-c", CHECK_TASKS), **unset)
    assert "Raised: Give the run input, output, or set SHARDSMITH_INPUT, SHARDSMITH_OUTPUT." in log
    assert "Raised: Airflow has no connection google_cloud_default." in log
    assert f"Raised: Verifying {out} failed" in log
    assert "good" not in support.cli("versions", out).stdout


SPELL_FLAGS = """
import json, pathlib, runpy, sys
from airflow.providers.apache.beam.hooks.beam import beam_options_to_args

module, file = runpy.run_path(sys.argv[1]), pathlib.Path(sys.argv[2])
params = module["dag"].params.dump()
contexts = ({"params": params | {"flags": flags}} for flags in json.loads(file.read_text()))
file.write_text(json.dumps([beam_options_to_args(module["pipeline_options"](each, None)) for each in contexts]))
"""


def test_every_flag_of_every_job_arrives_with_its_value(airflow, tmp_path):
    examples = every_flag.examples(tmp_path)
    (file := tmp_path / "flags.json").write_text(json.dumps([{each.name: each.value} for each in examples]))
    airflow(DAG, file, start=("-c", SPELL_FLAGS))
    for example, words in zip(examples, json.loads(file.read_text()), strict=True):
        assert example.arrives_in(words), f"{example} became {words}: see JOINED_BY and BY_SPLIT in the DAG"
