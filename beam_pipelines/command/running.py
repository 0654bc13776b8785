"""Runs a job from its command line, and says how it ended and how to load what it wrote."""

import logging
import sys
import time
from collections.abc import Sequence
from typing import Any

from beam_pipelines import launch
from beam_pipelines.command import arguments, json_output
from beam_pipelines.runners import quick_start
from beam_pipelines.runners.handover import Handover
from beam_pipelines.runners.runnable import ToolJob
from shardsmith import flags
from shardsmith.common.alerts import gathering
from shardsmith.common.names import split_order
from shardsmith.dataset.manifest import Part
from shardsmith.dataset.snapshots import read_manifest
from shardsmith.engine.summary import Summary
from shardsmith.errors import ShardsmithError
from shardsmith.formats.tfrecord import TFRecord
from shardsmith.job import Job
from shardsmith.readers.sequences import windows

logger = logging.getLogger(__name__)


def main(job_type: type[Job], words: Sequence[str]) -> None:
    has_own_flag = "json" in flags.flags_of(job_type)
    with json_output.document(not has_own_flag and json_output.is_asked_for(words)) as document:
        run(job_type, words, document)


def run(job_type: type[Job], words: Sequence[str], document: json_output.Document, warned: Sequence[str] = ()) -> None:
    """Runs the job, and adds to `document` what `--json` prints."""
    started = time.monotonic()
    document["job"] = job_type.name
    quick_start.prepare_for(words)
    with gathering() as warnings:
        job, beam_args = arguments.parse(job_type, words)
    document |= {"input": job.input, "output": job.output}
    outcome = launch.start(job, beam_args, [*warned, *warnings])
    if isinstance(outcome, Summary):
        document |= outcome.to_json() | {"load": say_how_to_load(outcome)}
    else:
        document |= outcome._asdict()
    document["seconds"] = round(time.monotonic() - started, 2)


def run_tool(job: ToolJob, beam_args: Sequence[str], document: json_output.Document) -> Any:
    """Gives what the tool's pipeline gave, or None if it was not waited for, which `document` then says."""
    outcome = launch.run_tool(job, beam_args)
    if isinstance(outcome, Handover):
        document |= outcome._asdict()
        return None
    return outcome


def say_how_to_load(summary: Summary) -> str | None:
    if line := load_line(summary):
        logger.info("To load it in Python:")
        print(line, file=sys.stderr)  # the log would shorten a long path
    return line


_SEQUENCE_LENGTH, _BATCH_SIZE = 16, 4


def load_line(summary: Summary) -> str | None:
    """Gives the line for the run's training part, or else its first. Gives None if there is nothing to load."""
    if summary.action != "wrote":
        return None
    try:
        parts = read_manifest(summary.output).parts
    except ShardsmithError:  # this account may only submit jobs
        return None
    filled = [parts[part.name] for part in summary.parts if part.records and part.name in parts]
    if not filled:
        return None
    part = min(filled, key=lambda part: split_order(part.split))
    arguments = f"{summary.output!r}, split={part.name!r}"
    if window := _window(part):
        call = f"load_sequences({arguments}, {window})"
    else:  # whoever chooses another container than TFRecord does not train in TensorFlow
        call = f"{'load' if part.shard_format == TFRecord.name else 'stream'}({arguments})"
    return f"import shardsmith; dataset = shardsmith.{call}"


def _window(part: Part) -> str | None:
    """Gives arguments of `load_sequences` that the recordings are long enough for, if they can be batched at all."""
    if not part.is_in_time_order or not all(shard.info for shard in part.shards):
        return None
    sizes = {tuple(size) for shard in part.shards if shard.info for size in shard.info["sizes"]}
    longest = max(map(len, windows.unbroken_runs(part.shards)))
    if longest < 2 or (len(sizes) > 1 and "model" not in part.info):
        return None
    return f"sequence_length={min(_SEQUENCE_LENGTH, longest - 1)}, batch_size={_BATCH_SIZE}, stride=1"
