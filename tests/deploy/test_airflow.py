"""The DAG in a real Airflow, which lives in an environment of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import shardsmith
from beam_pipelines import classification
from shardsmith import storage
from tests import support
from tests.fake_dataflow import JOB_ID, FakeDataflow

pytestmark = pytest.mark.slow

# Airflow's client for Dataflow cannot be given another address, so its one call is replaced.
WITHOUT_POLLING = """
from airflow.__main__ import main
from airflow.providers.google.cloud.hooks.dataflow import DataflowHook
DataflowHook.wait_for_done = lambda self, job_id, **_: print("Would poll", job_id)
main()
"""


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    if not os.environ.get("SHARDSMITH_AIRFLOW_PYTHON"):
        pytest.skip("SHARDSMITH_AIRFLOW_PYTHON is not set")
    python = Path(os.environ["SHARDSMITH_AIRFLOW_PYTHON"]).absolute()
    home = tmp_path_factory.mktemp("airflow")
    (home / "transforms.py").touch()  # in the working folder, as many teams have one
    settings = {
        "AIRFLOW_HOME": str(home),
        "AIRFLOW__CORE__DAGS_FOLDER": str(support.ROOT / "deploy" / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": "google-cloud-platform://",
        "SHARDSMITH_PYTHON": sys.executable,
        "SHARDSMITH_RETRIES": "0",
    }

    def airflow(*words, start=("-m", "airflow"), succeeds=True, **variables):
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        env = os.environ | settings | variables
        done = subprocess.run([python, "-P", *start, *words], env=env, cwd=home, timeout=900, **output)
        assert (done.returncode == 0) == succeeds, done.stdout
        return done.stdout

    airflow("db", "migrate")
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
    log = airflow("dags", "test", "shardsmith", "--conf", '{"append": true}', **variables)
    assert "is whole: 25 records" in log
    assert before.items() < support.shard_bytes(out).items()


def test_a_run_hands_the_job_to_dataflow(airflow, bucket, images):
    support.upload(images, f"{bucket}/in")
    storage.write_bytes(f"{bucket}/ready", b"")
    with FakeDataflow() as service:
        service.work = lambda job: ("DONE", job.run(sys.executable, images))
        conf = {"job": "classification", "runner": "DataflowRunner", "project": "my-project", "region": "us-central1"}
        conf |= {name: f"{bucket}/{path}" for name, path in (("input", "in"), ("output", "out"))}
        conf |= {"temp_location": f"{bucket}/tmp", "ready_marker": f"{bucket}/ready"}
        conf["flags"] = {"no_auth": True, "dataflow_endpoint": service.endpoint, "use_public_ips": False}
        log = airflow("dags", "test", "shardsmith", "--conf", json.dumps(conf), start=("-c", WITHOUT_POLLING))
    assert f"Would poll {JOB_ID}" in log
    assert "is whole: 24 records" in log
    assert service.submissions[0].options["use_public_ips"] is False
    assert shardsmith.verify(f"{bucket}/out").ok


CHECK_TASKS = """
import runpy, sys
from airflow.sdk.exceptions import AirflowFailException

dag = runpy.run_path(sys.argv[1])["dag"]
assert (dag.schedule, dag.max_active_runs, dag.catchup) == ("@daily", 1, False)
assert [(task.task_id, task.retries) for task in dag.topological_sort()] == [
    ("wait_for_input", 2), ("convert", 2), ("verify", 2)
]
wait, verify = (dag.get_task(name).python_callable for name in ("wait_for_input", "verify"))
params = dag.params.dump() | {"input": sys.argv[2], "output": sys.argv[3]}
assert wait(params=params) is False
for call, given, kind in ((wait, dag.params.dump(), AirflowFailException), (verify, params, RuntimeError)):
    try:
        call(params=given)
    except kind as error:
        print("Raised:", error)
"""


def test_tasks_hold_back_what_is_not_ready_or_not_whole(airflow, images, out):
    classification.run(images, out)
    next(out.glob("train-*")).write_bytes(b"damaged")
    dag = support.ROOT / "deploy/airflow/shardsmith_dag.py"
    log = airflow(dag, images, out, start=("-c", CHECK_TASKS), SHARDSMITH_RETRIES="")
    assert "Raised: Give the run input, output, or set SHARDSMITH_INPUT, SHARDSMITH_OUTPUT." in log
    assert f"Raised: Verifying {out} failed" in log
