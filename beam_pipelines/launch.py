"""Runs a job on a Beam runner and reports how it went."""

import logging
import os
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from beam_pipelines.runners import beam_flags, failures, notebooks, quick_start
from beam_pipelines.runners.handover import Handover
from beam_pipelines.runners.progress import Progress
from beam_pipelines.runners.runnable import Runnable, ToolJob, runs_a_model, transform_of
from shardsmith.common.alerts import gathering, warn
from shardsmith.common.threads import usable_cores
from shardsmith.engine.summary import Summary
from shardsmith.errors import UsageError
from shardsmith.job import Job, recipe_of

logger = logging.getLogger(__name__)


def run_job(job: Job, beam_args: Sequence[str] = ()) -> Summary | None:
    """Runs any job and logs its summary. Returns None if a remote runner gave none, as after --no_wait.

    Raises ShardsmithError for every expected failure.
    """
    outcome = start(job, beam_args)
    return outcome if isinstance(outcome, Summary) else None


@notebooks.showing_the_log()
def start(job: Job, beam_args: Sequence[str] = (), warned: Sequence[str] = ()) -> Summary | Handover:
    """Does as `run_job`, but says what became of a run that gave no summary. It repeats what the caller `warned` of."""
    started = time.monotonic()
    recipe_of(job).check_output()
    options, is_default_runner = _options(beam_args, job.plan)
    with failures.unwrapped(), gathering() as warnings:
        outcome = _run(job, options, is_default_runner)
    if isinstance(outcome, Handover):
        return outcome._replace(warnings=(*warned, *warnings))
    outcome = replace(outcome, warnings=tuple(dict.fromkeys([*warned, *warnings, *outcome.warnings])))
    outcome.log(logger, time.monotonic() - started)
    return outcome


def run_tool(job: ToolJob, beam_args: Sequence[str] = ()) -> Any:
    """Runs a tool's pipeline on any runner. Gives its one element, or a Handover if it was not waited for."""
    options, is_default_runner = _options(beam_args, only_plans=False)
    with failures.unwrapped():
        if is_default_runner:
            return _run_in_process(job, options, only_plans=False)
        from beam_pipelines.runners import remote

        return remote.run_elsewhere(job, options)


def _options(beam_args: Sequence[str], only_plans: bool) -> tuple[Any, bool]:
    """Gives Beam's options, and whether they leave the runner to us."""
    checked_args = beam_flags.check_beam_args(beam_args)
    failures.check_not_shadowed()
    from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, StandardOptions, TestOptions

    options = PipelineOptions(["--direct_num_workers=0", *checked_args])  # 0 is every core
    runner = (options.view_as(StandardOptions).runner or "direct").rpartition(".")[2].lower().removesuffix("runner")
    only_describes = options.view_as(TestOptions).dry_run or options.view_as(GoogleCloudOptions).template_location
    if only_describes and "dataflow" not in runner and not only_plans:  # other runners would do the work regardless
        raise UsageError(
            "--dry_run and --template_location need --runner DataflowRunner. To write nothing, use --plan."
        )
    return options, runner in ("direct", "switchingdirect")


def _run(job: Job, options: Any, is_default_runner: bool) -> Summary | Handover:
    if is_default_runner:
        return _run_here(job, options)
    from beam_pipelines.runners import costs, remote

    return costs.with_estimate(job, _run_here(job, options)) if job.plan else remote.run_elsewhere(job, options)


def _run_here(job: Job, options: Any) -> Summary:
    from shardsmith.images import jpeg_kernel

    if not job.plan and (notice := jpeg_kernel.slower_path_notice()):
        logger.info("%s", notice)
    return _run_in_process(job, options, job.plan)


def _run_in_process(job: Runnable, options: Any, only_plans: bool) -> Any:
    """Runs the job on Beam's in-process engine. Left to choose, DirectRunner would download another one."""
    import apache_beam as beam
    from apache_beam.options.pipeline_options import DirectOptions, StandardOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    from transforms import local

    options = quick_start.with_cached_views(options)
    if options.view_as(StandardOptions).no_wait_until_finish and not only_plans:
        warn("Waiting in spite of --no_wait: on this runner the job would end with this process.")
    direct = options.view_as(DirectOptions)
    cores = direct.direct_num_workers or usable_cores()
    use_processes = direct.direct_running_mode != "multi_threading" and not runs_a_model(job)
    direct.direct_num_workers, direct.direct_running_mode = 1, "in_memory"

    with closing(Progress()) as progress, local.LocalRun(cores, use_processes, progress) as run:
        runner = FnApiRunner()
        pipeline = beam.Pipeline(runner, options)
        os.rmdir(pipeline.local_tempdir)  # only cross-language steps use it, and only `Pipeline.run` removes it
        with notebooks.hidden_from_beam():
            _ = pipeline | transform_of(job, run.id) | "Deliver" >> beam.Map(local.deliver, run.id)
        runner.run_pipeline(pipeline, options).wait_until_finish()
        return run.outcome
