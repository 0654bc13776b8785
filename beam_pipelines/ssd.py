"""Converts detection records to augmented SSD300 batches, one file for each worker and step."""

import os
from collections.abc import Sequence
from typing import Any

from beam_pipelines import cli, launch
from shardsmith.engine.summary import Summary
from shardsmith.jobs.ssd import Ssd

JOB = Ssd


def run(
    input: str | os.PathLike[str], output: str | os.PathLike[str], *, beam_args: Sequence[str] = (), **settings: Any
) -> Summary | None:
    """Runs the job. `settings` are its flags, and `beam_args` Beam's."""
    required: dict[str, Any] = {"batch_size": None, "steps": None}  # so that leaving one out is a UsageError
    return launch.run_job(Ssd(input=os.fspath(input), output=os.fspath(output), **required | settings), beam_args)


if __name__ == "__main__":
    cli.main(job=Ssd.name)
