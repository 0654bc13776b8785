"""Runs a job on any runner but the default one."""

import logging
import os
import shlex
import tempfile
from pathlib import Path
from typing import Any

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import (
    DirectOptions,
    GoogleCloudOptions,
    PortableOptions,
    SetupOptions,
    StandardOptions,
    TestOptions,
    WorkerOptions,
)
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner
from apache_beam.runners.runner import PipelineState, create_runner
from google.api_core.exceptions import GoogleAPIError
from google.auth.exceptions import GoogleAuthError

from beam_pipelines.runners import billing, dataflow, failures, notebooks, preflight, shipping, summaries, worker_image
from beam_pipelines.runners.handover import Handover
from beam_pipelines.runners.runnable import Runnable, extras_of, runs_a_model, transform_of, uses_timm
from shardsmith.common.alerts import warn
from shardsmith.errors import ShardsmithError, UsageError
from transforms import beam_internals

logger = logging.getLogger(__name__)

_REFUSALS = (GoogleAPIError, GoogleAuthError, OSError, grpc.RpcError)


def run_elsewhere(job: Runnable, options: Any) -> Any:
    """Gives a Handover if the job was not waited for or not submitted, or if this account may not read its summary."""
    runner = _create_runner(options.view_as(StandardOptions).runner)
    on_dataflow = isinstance(runner, DataflowRunner)
    is_local = _works_on_this_machine(runner, options)
    if on_dataflow:
        dataflow.prepare(job, options, runner)
    elif not is_local and (paths := dataflow.local_paths(job)):
        warn("Every worker must see the same files at %s.", ", ".join(paths))
    if not is_local and (image := options.view_as(WorkerOptions).sdk_container_image):
        worker_image.check(image)
    direct = options.view_as(DirectOptions)
    if direct.direct_running_mode == "in_memory":
        direct.direct_num_workers = direct.direct_num_workers or 1
    if not on_dataflow:
        _lift_deadline(options.view_as(PortableOptions))

    waits = _waits(options, on_dataflow, is_local)
    with tempfile.TemporaryDirectory(prefix="shardsmith-") as scratch, failures.unprinted():
        if not is_local:
            _ship(job, options, Path(scratch))
            billing.send_to_workers(options)
        pipeline = _create_pipeline(runner, options)
        _check_paths(job, options, on_dataflow, is_local)
        summary_path = summaries.choose_path(job, options, scratch, is_local)
        with notebooks.hidden_from_beam():
            converted = pipeline | transform_of(job)
            if waits:
                _ = converted | "SendSummary" >> beam.Map(summaries.send, summary_path)
        result = _submit(pipeline, is_local)

        handover = _follow_on_dataflow(result, options, waits) if on_dataflow else Handover("submitted")
        if waits and not on_dataflow:
            _wait(result, "The job", "See the runner's logs.")
        if waits:
            return summaries.receive(summary_path) or handover
    if _is_submitted(options):
        check = shlex.join(["shardsmith", "verify", job.output])
        logger.info("Not waiting. Once the job is done, check it with `%s`.", check)
    return handover


def _create_runner(name: str) -> Any:
    if "dask" in name.lower():
        raise UsageError("Beam's DaskRunner drops branches of a pipeline without an error. Choose another --runner.")
    try:
        return create_runner(name)
    except (ValueError, ImportError, AttributeError):
        raise UsageError(
            f"There is no --runner {name!r}. Choose DirectRunner, DataflowRunner, FlinkRunner, SparkRunner, "
            "PortableRunner, PrismRunner or FnApiRunner, or give a runner class's full name."
        ) from None


def _works_on_this_machine(runner: Any, options: Any) -> bool:
    if isinstance(runner, DataflowRunner):
        return False
    environment = options.view_as(PortableOptions).environment_type
    return environment == "LOOPBACK" or (not environment and type(runner).__name__ in StandardOptions.LOCAL_RUNNERS)


def _is_submitted(options: Any) -> bool:
    return not (options.view_as(TestOptions).dry_run or options.view_as(GoogleCloudOptions).template_location)


def _waits(options: Any, on_dataflow: bool, is_local: bool) -> bool:
    wanted = not options.view_as(StandardOptions).no_wait_until_finish
    if on_dataflow:
        return wanted and _is_submitted(options)
    if not wanted and (is_local or not options.view_as(PortableOptions).job_endpoint):
        warn("Waiting in spite of --no_wait: on this runner the job would end with this process.")
        return True
    return wanted


def _ship(job: Runnable, options: Any, scratch: Path) -> None:
    setup = options.view_as(SetupOptions)
    packages = setup.extra_packages or []
    if any(os.path.basename(path).startswith("shardsmith-") for path in packages):
        return
    # A user's own image has its versions already, and its workers may have no way to fetch others.
    pinned = not options.view_as(WorkerOptions).sdk_container_image or bool(setup.prebuild_sdk_container_engine)
    paths = [value for value in vars(job).values() if isinstance(value, str)]
    tensorflow = runs_a_model(job) and not uses_timm(job)
    wheel = shipping.build_wheel(scratch, shipping.worker_requirements(tensorflow, pinned, paths, extras_of(job)))
    setup.extra_packages = [str(wheel), *packages]  # first, since the others may depend on it


def _create_pipeline(runner: Any, options: Any) -> beam.Pipeline:
    setup = options.view_as(SetupOptions)
    named = [("requirements_file", setup.requirements_file), ("setup_file", setup.setup_file)]
    for name, path in [*named, *(("extra_package", path) for path in setup.extra_packages or ())]:
        if path and "://" not in path and not os.path.isfile(path):
            raise UsageError(f"--{name} {path}: there is no such file.")
    try:
        return beam.Pipeline(runner, options)
    except ValueError as error:
        _, _, problems = str(error).partition("\n")  # the first line is a heading
        raise UsageError(f"Beam refuses its options: {' '.join((problems or str(error)).split())}") from None


def _check_paths(job: Runnable, options: Any, on_dataflow: bool, is_local: bool) -> None:
    preflight.check_inputs(job, shares_disks=is_local)
    if is_local or options.view_as(TestOptions).dry_run:  # the other checks write
        return
    preflight.check_output(job)
    if on_dataflow:
        dataflow.check_staging(options)


def _lift_deadline(portable: Any) -> None:
    """Keeps --job_server_timeout for reaching the server. Beam would apply it to the whole run, which it would end."""
    if portable.job_endpoint not in (None, "embed"):
        try:
            grpc.channel_ready_future(grpc.insecure_channel(portable.job_endpoint)).result(portable.job_server_timeout)
        except grpc.FutureTimeoutError:
            raise ShardsmithError(f"No job server answers at --job_endpoint {portable.job_endpoint}.") from None
    portable.job_server_timeout = None


def _submit(pipeline: beam.Pipeline, is_local: bool) -> Any:
    try:
        return pipeline.run()
    except Exception as error:
        if is_local or not (isinstance(error, _REFUSALS) or beam_internals.is_duplicate_job(error)):
            raise
        raise ShardsmithError(f"The job could not be submitted: {_last_line(error)}") from None


def _follow_on_dataflow(result: Any, options: Any, waits: bool) -> Handover:
    if options.view_as(TestOptions).dry_run:
        logger.info("The options and the job graph are valid. Nothing was submitted.")
        return Handover("described")
    if template := options.view_as(GoogleCloudOptions).template_location:
        logger.info("Wrote the job's description to %s.", template)
        return Handover("described")
    job_id = result.job_id()
    url = dataflow.console_url(options, job_id)
    logger.info("Follow the job at %s", url)
    logger.info("Created job with id: [%s]", job_id)  # Airflow looks for these very words, and reads no further
    if waits:
        _wait_on_dataflow(result, options, job_id, url)
    return Handover("submitted", job_id, url)


def _wait_on_dataflow(result: Any, options: Any, job_id: str, url: str) -> None:
    progress = logging.getLogger(DataflowRunner.__module__)
    level = progress.level
    progress.setLevel(level or logger.getEffectiveLevel())
    try:
        _wait(result, f"Dataflow job {job_id}", f"See {url}")
    except KeyboardInterrupt:
        logger.warning("The job is still running. To stop it: %s", dataflow.cancel_command(options, job_id))
        raise
    finally:
        progress.setLevel(level)


def _wait(result: Any, name: str, advice: str) -> None:
    try:
        state = result.wait_until_finish()
    except (AssertionError, *_REFUSALS) as error:  # Beam asserts when its polling thread has died
        cause = "" if isinstance(error, AssertionError) else f" ({_last_line(error)})"
        raise ShardsmithError(f"{name} no longer reports its state{cause}, and may be running. {advice}") from None
    except Exception as error:
        if ours := failures.recover(error):
            raise ours from None
        state = result.state
        if state == PipelineState.FAILED:
            raise ShardsmithError(
                f"{name} failed: {_last_line(error)} Finished shards are kept for the next run. {advice}"
            ) from None
    if state != PipelineState.DONE:
        raise ShardsmithError(f"{name} ended as {state}. Finished shards are kept for the next run. {advice}")


def _last_line(error: BaseException) -> str:
    text = error.details() if isinstance(error, grpc.Call) else str(error)
    return (text.strip().splitlines() or [type(error).__name__])[-1].strip().rstrip(".") + "."
