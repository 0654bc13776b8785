"""Waits for the input's ready marker, converts it with Shardsmith, and verifies, tags and audits the new version.

Each parameter's default, which is what scheduled runs use, comes from the variable `SHARDSMITH_<NAME>`.
`SHARDSMITH_PYTHON` is the interpreter that has Shardsmith, which need not be Airflow's.
"""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.providers.apache.beam.operators.beam import BeamRunPythonPipelineOperator
from airflow.providers.standard.hooks.subprocess import SubprocessHook
from airflow.sdk import DAG, Param, task

try:
    from airflow.sdk.exceptions import AirflowFailException, AirflowNotFoundException
except ImportError:  # before Airflow 3.2
    from airflow.exceptions import AirflowFailException, AirflowNotFoundException

JOBS = ["classification", "imagenet", "glow", "paired", "segmentation", "detection", "ssd", "sequences", "records"]
SHARD_FORMATS = ["tfrecord", "array_record", "webdataset"]

# The operator repeats a flag for each item of a list, as Beam's flags want. These are given theirs in one word.
JOINED_BY = {
    **dict.fromkeys(["bands", "columns", "keys", "lists", "pixel_range", "side_files", "target"], ","),
    **dict.fromkeys(["expected_size", "size", "tile"], "x"),
}
BY_SPLIT = ["expected_images", "num_shards", "split_values", "splits"]


def setting(name: str, default: Any = None) -> Any:
    return os.environ.get(f"SHARDSMITH_{name.upper()}") or default


def text_param(name: str, description: str, **rules: str) -> Param:
    return Param(setting(name), type=["null", "string"], description=description, **rules)


def switch_param(name: str, description: str) -> Param:
    return Param(setting(name, "false").lower() in ("true", "yes", "1"), type="boolean", description=description)


def flags_param(name: str, description: str) -> Param:
    return Param(json.loads(setting(name, "{}")), type=["null", "object"], description=description)


# Not a parameter: whoever may trigger a run must not choose the program that it starts.
PYTHON = setting("python", sys.executable)
PYTHON_OPTIONS = ["-P", "-m"]  # -P keeps a `transforms.py` in the working folder from hiding Shardsmith's
SHARDSMITH = [PYTHON, *PYTHON_OPTIONS, "beam_pipelines"]

PATH = "^(gs://|s3://|az://|/)"
PARAMS = {
    "job": Param(setting("job", "imagenet"), enum=JOBS),
    "input": text_param("input", "An absolute, gs://, s3:// or az:// path.", pattern=PATH),
    "output": text_param("output", "The dataset's folder.", pattern=PATH),
    "ready_marker": text_param("ready_marker", "The file to wait for. By default INPUT/_READY.", pattern=PATH),
    "shard_format": Param(setting("shard_format", "tfrecord"), enum=SHARD_FORMATS),
    "append": switch_param("append", "Keep the shards that exist, and add shards for the new files."),
    "flags": flags_param("flags", 'The job\'s other flags and Beam\'s, such as {"num_shards": 64, "num_workers": 8}.'),
    "audit": switch_param("audit", "Look for wrong labels in the version, once it is verified."),
    "audit_flags": flags_param("audit_flags", "The audit's flags and Beam's, such as {\"num_workers\": 8}."),
    "tag": text_param(
        "tag",
        "A name for the version once it is verified. The run's date fills in codes, as in nightly-%Y-%m-%d.",
        pattern="^[A-Za-z0-9_.%-]+$",
    ),
    "runner": Param(setting("runner", "DirectRunner"), enum=["DirectRunner", "DataflowRunner"]),
    "project": text_param("project", "For Dataflow."),
    "region": text_param("region", "For Dataflow."),
    "temp_location": text_param("temp_location", "For Dataflow: a gs:// folder.", pattern="^gs://"),
}


def on_dataflow(params: dict[str, Any]) -> bool:
    return params["runner"] == "DataflowRunner"


def as_option(name: str, value: Any) -> Any:
    """Gives a flag's JSON value in the form that the operator turns into the right words."""
    if value is False:  # the operator would leave the flag out, and so leave on one that is on by default
        return "false"
    if isinstance(value, list) and name in JOINED_BY:
        return JOINED_BY[name].join(map(str, value))
    if isinstance(value, dict) and name in BY_SPLIT:
        return ",".join(f"{split}={number}" for split, number in value.items())
    return value


def options_of(params: dict[str, Any], flags: dict[str, Any] | None) -> dict[str, Any]:
    """Gives the user's flags for a pipeline, and those that its runner needs."""
    named = {name.lstrip("-").replace("-", "_"): value for name, value in (flags or {}).items()}
    options = {name: as_option(name, value) for name, value in named.items()}
    if on_dataflow(params):
        # The operator follows the job by its id, and stops reading the launcher's output.
        options |= {"temp_location": params["temp_location"], "no_wait": True}
    return options


# Functions and not Jinja, so that values keep their types and a path is never read as a template.


def pipeline_options(context: Any, jinja_env: Any) -> dict[str, Any]:
    params = context["params"]
    options = options_of(params, params["flags"]) | {"input": params["input"], "output": params["output"]}
    if params["shard_format"] != SHARD_FORMATS[0]:
        options["shard_format"] = params["shard_format"]
    if params["append"]:
        options["append"] = True
    return options


def audit_options(context: Any, jinja_env: Any) -> dict[str, Any]:
    params, number = context["params"], context["ti"].xcom_pull(task_ids="verify")
    return options_of(params, params["audit_flags"]) | {"output": f"{params['output'].rstrip('/')}@{number}"}


def dataflow_config(context: Any, jinja_env: Any) -> dict[str, Any]:
    params = context["params"]
    job = "audit" if context["task"].task_id == "audit" else params["job"]
    return {"job_name": f"shardsmith-{job}", "project_id": params["project"], "location": params["region"]}


def check_params(params: dict[str, Any]) -> None:
    """Fails at once and without retries, rather than after hours of waiting for the marker."""
    needed = ["input", "output", *(["project", "region", "temp_location"] if on_dataflow(params) else [])]
    if missing := [name for name in needed if not params[name]]:
        variables = ", ".join(f"SHARDSMITH_{name.upper()}" for name in missing)
        raise AirflowFailException(f"Give the run {', '.join(missing)}, or set {variables}.")
    if on_dataflow(params):
        cloud_storage()  # `convert` needs the same connection


def cloud_storage() -> Any:
    from airflow.providers.google.cloud.hooks.gcs import GCSHook

    try:
        return GCSHook()
    except AirflowNotFoundException:
        raise AirflowFailException(
            "Airflow has no connection google_cloud_default. Create it, or to use this machine's credentials set "
            "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT=google-cloud-platform://"
        ) from None


def exists(path: str) -> bool:
    if path.startswith("/"):
        return os.path.exists(path)
    if not path.startswith("gs://"):  # asked of Shardsmith, which has the client and the job's credentials
        program = "import sys; from shardsmith import storage; print(storage.stat(sys.argv[1]) is not None)"
        return subprocess.check_output([PYTHON, "-P", "-c", program, path], text=True).strip() == "True"
    bucket, _, name = path.removeprefix("gs://").partition("/")
    return cloud_storage().exists(bucket, name)


def run_tool(doing: str, *words: str) -> None:
    result = SubprocessHook().run_command([*SHARDSMITH, *words])
    if result.exit_code:
        raise RuntimeError(f"{doing} failed: {result.output}")


with DAG(
    dag_id="shardsmith",
    doc_md=__doc__,
    schedule=setting("schedule", "@daily"),
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": int(setting("retries", 2)), "retry_delay": timedelta(minutes=5)},
    params=PARAMS,
    tags=["shardsmith"],
) as dag:

    @task.sensor(mode="reschedule", poke_interval=300, timeout=timedelta(hours=12))
    def wait_for_input(**context: Any) -> bool:
        params = context["params"]
        check_params(params)
        marker = params["ready_marker"] or f"{params['input'].rstrip('/')}/_READY"
        print(f"Looking for {marker}")
        return exists(marker)

    convert = BeamRunPythonPipelineOperator(
        task_id="convert",
        py_interpreter=PYTHON,
        py_options=PYTHON_OPTIONS,
        py_file="beam_pipelines.{{ params.job }}",
        runner="{{ params.runner }}",
        pipeline_options=pipeline_options,
        dataflow_config=dataflow_config,
    )

    @task
    def verify(**context: Any) -> int:
        """Gives the version's number. It is fixed first, so that no later commit gets the tag unverified."""
        output = context["params"]["output"].rstrip("/")
        number = json.loads(subprocess.check_output([*SHARDSMITH, "versions", output, "--json"]))["current"]
        run_tool(f"Verifying {output}", "verify", f"{output}@{number}")
        if pattern := context["params"]["tag"]:
            tag = context["dag_run"].run_after.strftime(pattern)
            run_tool(f"Tagging {output}", "versions", f"{output}@{number}", f"--tag={tag}")
        return number

    @task.short_circuit
    def wants_audit(**context: Any) -> bool:
        return context["params"]["audit"]

    audit = BeamRunPythonPipelineOperator(
        task_id="audit",
        py_interpreter=PYTHON,
        py_options=SHARDSMITH[1:],
        py_file="audit",
        runner="{{ params.runner }}",
        pipeline_options=audit_options,
        dataflow_config=dataflow_config,
    )

    wait_for_input() >> convert >> verify() >> wants_audit() >> audit
